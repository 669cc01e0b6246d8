"""CPU kernels on NumPy arrays, shared by every backend whose arrays can live on the host."""
