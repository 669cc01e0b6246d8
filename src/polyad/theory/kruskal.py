"""The Kruskal rank of a matrix, which takes time exponential in its size."""

import itertools
import math
from typing import Any

import numpy as np

from polyad.algebra.arguments import as_floating, as_number
from polyad.algebra.scaling import unit_columns
from polyad.backend import backend_of
from polyad.theory.ranks import Bounds

WORK = 10**9
"""The most work, as sets of columns times (their number + 6) cubed. It takes a few seconds."""


def unit_matrix(matrix: Any, tol: float | None) -> tuple[Any, float]:
    """Return a host matrix with columns of length one or zero, and what counts as zero."""
    array = as_floating(matrix, "matrix")
    host = backend_of(array).to_numpy(array)
    if host.ndim != 2 or not host.size or not np.isfinite(host).all():
        raise ValueError(
            f"matrix must have two axes, and be finite and not empty; got {host.shape}"
        )
    tol = float(np.finfo(host.dtype).eps) ** 0.7 if tol is None else as_number(tol, "tol", below=1)
    return unit_columns(host.astype(np.result_type(host, float)))[0], tol


def _all_independent(matrix: Any, count: int, tol: float) -> bool:
    sets = itertools.combinations(range(matrix.shape[1]), count)
    while chunk := list(itertools.islice(sets, max(2**18 // (count * len(matrix)), 1))):
        if np.linalg.svdvals(matrix.T[np.array(chunk)])[:, -1].min() <= tol:
            return False
    return True


def kruskal_bounds(matrix: Any, tol: float | None = None) -> Bounds:
    """Return bounds on the Kruskal rank, within a few seconds. For small matrices they are equal.

    Examples
    --------
    >>> pa.theory.kruskal_bounds([[1, 0, 1, 0], [0, 1, 1, 0], [0, 0, 0, 1]])
    Bounds(lower=2, upper=2)
    """
    unit, tol = unit_matrix(matrix, tol)
    _, values, right = np.linalg.svd(unit, full_matrices=False)
    upper, columns = int(np.sum(values > tol)), unit.shape[1]
    if upper == columns or not unit.any(axis=0).all():
        return Bounds(*[upper * (upper == columns)] * 2)
    small, lower, work = values[:upper, None] * right[:upper], 1, WORK

    def cost(count: int) -> int:
        return math.comb(columns, count) * (count + 6) ** 2 * (len(small) + 6)

    while lower < upper and min(cost(upper), cost(lower + 1)) <= work:
        # Most matrices have the highest possible, so that is tried first.
        count = upper if cost(upper) <= work / 2 or cost(lower + 1) > work else lower + 1
        work -= cost(count)
        lower, upper = (count, upper) if _all_independent(small, count, tol) else (lower, count - 1)
    return Bounds(lower, upper)


def kruskal_rank(matrix: Any, tol: float | None = None) -> int:
    """Return the largest k for which every k columns are independent.

    Columns count as dependent if, at length one, they have a singular value of at most `tol`: by
    default 1e-11, or 1e-5 in single precision.

    Raises
    ------
    ValueError
        If that needs over about 100,000 sets of 10 columns. Full column rank is always decided.

    Examples
    --------
    >>> pa.theory.kruskal_rank([[1, 0, 2], [0, 1, 0]])
    1
    """
    lower, upper = kruskal_bounds(matrix, tol)
    if lower < upper:
        raise ValueError(
            f"the Kruskal rank lies from {lower} to {upper}, and has too many sets of columns to "
            "decide; use kruskal_bounds"
        )
    return lower
