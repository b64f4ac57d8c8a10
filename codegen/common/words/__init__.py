"""What both targets know of products whose operands are narrow, and packed in words."""
