"""From launches to object files, and the C that the CPU runtime calls them by."""
