"""The canonical polyadic decomposition."""
