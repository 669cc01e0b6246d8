"""Plots of fits, with matplotlib. Each returns its figure, or draws on the one that it is given."""

from polyad.plot.figures import convergence, factors, rank_selection, residuals, singular_values

__all__ = ["convergence", "factors", "rank_selection", "residuals", "singular_values"]
