"""Least squares under one of TensorLy's constraints."""

from typing import Any

import polyad as pa
from polyad.algebra.arguments import as_companions
from polyad.backend import Array
from polyad.compat.tensorly._options import stopping
from polyad.compat.tensorly.decomposition._penalties import is_penalty
from polyad.compat.tensorly.tenalg.proximal import OPERATORS, by_mode
from polyad.data.base import Quadratic
from polyad.engine.driver import Controls
from polyad.methods.quadratic import minimiser


def admm(
    UtM: Array,
    UtU: Array,
    x: Array,
    dual_var: Array,
    n_iter_max: int = 100,
    n_const: int | None = None,
    order: int | None = None,
    non_negative: Any = None,
    l1_reg: Any = None,
    group_lasso: Any = None,
    l2_reg: Any = None,
    l2_square_reg: Any = None,
    unimodality: Any = None,
    normalize: Any = None,
    simplex: Any = None,
    normalized_sparsity: Any = None,
    soft_sparsity: Any = None,
    smoothness: Any = None,
    monotonicity: Any = None,
    hard_sparsity: Any = None,
    tol: float = 1e-4,
) -> tuple[Array, Array, Array]:
    """Return the x that best solves ``x @ UtU = UtM``, its transpose, and the scaled dual."""
    found = by_mode(locals(), n_const or 1).get(order or 0)
    (rhs, gram, start), constraints = as_companions([UtM, UtU, x], "the arrays"), []
    if found is not None:
        name, value = found
        constraints = [
            pa.Proximal(
                lambda v, step: OPERATORS[name](v, value * step if is_penalty(name) else value)
            )
        ]
    problem = Quadratic(gram, rhs)
    best = minimiser(problem, constraints, start, Controls(**stopping(tol**2 / 100, n_iter_max)))
    return best, best.mT, (problem.times(best) - rhs) / problem.curvature
