"""Benchmarks of polyad beside its peers. Run them with ``python -m benchmarks``."""
