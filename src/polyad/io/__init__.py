"""Files that other programs write and read, and long tables."""
