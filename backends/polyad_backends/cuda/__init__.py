"""CUDA kernels and graphs, shared by the CuPy, torch and JAX backends."""
