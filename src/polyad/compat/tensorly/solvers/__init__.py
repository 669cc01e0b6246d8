"""Constrained least squares from normal equations."""

from polyad.compat.tensorly.solvers import admm, nnls, penalizations
from polyad.compat.tensorly.solvers.nnls import hals_nnls
