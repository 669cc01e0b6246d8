"""Decomposed tensors: frozen records of arrays, with no fitting code."""
