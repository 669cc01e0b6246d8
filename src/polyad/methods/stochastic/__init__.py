"""Stochastic gradient descent, for every model."""
