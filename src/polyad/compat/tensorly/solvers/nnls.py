"""Non-negative least squares. One solver serves all three functions."""

from typing import Any

import numpy as np

import polyad as pa
from polyad.algebra.arguments import as_companions
from polyad.backend import Array, backend_of
from polyad.compat.tensorly._options import refuse, stopping
from polyad.compat.tensorly.backend._functions import norm, reshape
from polyad.data.base import Quadratic
from polyad.engine.driver import Controls
from polyad.methods.quadratic import minimiser


def _solved(
    UtM: Any,
    UtU: Any,
    start: Any,
    penalties: tuple[Any, Any],
    least: float,
    tol: float,
    n_iter_max: int,
    callback: Any = None,
) -> Array:
    """Minimise half the squared error, plus multiples of the L1 norm and of the squared norm."""
    if isinstance(UtU, list):
        UtU = pa.kron(UtU)
    rhs, gram, start = as_companions([UtM, UtU, UtM * 0 if start is None else start], "the arrays")
    shape, (sparsity, ridge) = tuple(rhs.shape), (each or 0.0 for each in penalties)
    rhs, start = (reshape(each, (gram.shape[0], -1)).mT for each in (rhs, start))
    gram, latest = gram.mT + 2 * ridge * backend_of(gram).eye(gram.shape[0], gram), [start]
    if least == -np.inf:
        problem, constraints, least = Quadratic(gram, rhs), [pa.L1(sparsity)] * bool(sparsity), 0.0
    else:
        shifted = rhs - sparsity - least * backend_of(gram).xp.sum(gram, axis=0)
        problem, constraints = Quadratic(gram, shifted), [pa.NonNegative()]  # type: ignore[list-item]

    def report(fit: Any) -> Any:
        before, latest[0] = latest[0], fit.model.core + least
        return callback(reshape(latest[0].mT, shape), norm(latest[0] - before) ** 2)

    controls = Controls(**stopping(tol**2, n_iter_max), callback=callback and report)
    return reshape(minimiser(problem, constraints, start - least, controls).mT + least, shape)


def hals_nnls(
    UtM: Array,
    UtU: Array,
    V: Any = None,
    n_iter_max: int = 500,
    tol: float = 1e-8,
    sparsity_coefficient: Any = None,
    ridge_coefficient: Any = None,
    nonzero_rows: bool = False,
    exact: bool = False,
    epsilon: float = 0.0,
    callback: Any = None,
) -> Array:
    """Return the V of at least `epsilon` that brings ``U @ V`` nearest to M."""
    refuse(nonzero_rows=nonzero_rows)
    tol, n_iter_max = (1e-16, 50_000) if exact else (tol, n_iter_max)
    return _solved(
        UtM, UtU, V, (sparsity_coefficient, ridge_coefficient), epsilon, tol, n_iter_max, callback
    )


def fista(
    UtM: Array,
    UtU: Any,
    x: Any = None,
    n_iter_max: int = 100,
    non_negative: bool = True,
    sparsity_coef: Any = 0,
    ridge_coef: Any = 0,
    lr: Any = None,
    tol: float = 1e-8,
    epsilon: float = 1e-8,
) -> Array:
    """Return the same, with or without the bound. `UtU` may list a Gram matrix for each mode."""
    return _solved(
        UtM,
        UtU,
        x,
        (sparsity_coef, ridge_coef),
        epsilon if non_negative else -np.inf,
        tol,
        n_iter_max,
    )


def active_set_nnls(
    Utm: Array, UtU: Array, x: Any = None, n_iter_max: int = 100, tol: float = 1e-7
) -> Array:
    """Return the same for one vector."""
    return _solved(Utm, UtU, x, (0, 0), 0.0, tol, 20 * n_iter_max)
