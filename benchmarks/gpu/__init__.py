"""Every check and benchmark that needs a GPU, as one command that uses no network."""
