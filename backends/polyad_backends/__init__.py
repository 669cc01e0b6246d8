"""The built-in backends of polyad, one module for each array library."""
