"""The Tucker decomposition."""
