"""What a kernel is: the nodes that it matches, its candidates, launches and arguments."""
