"""Number formats, the integer network and its file, and its Lava process graphs."""
