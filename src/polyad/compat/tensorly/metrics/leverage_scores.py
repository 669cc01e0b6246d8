"""The leverages of a matrix's rows."""

from polyad.backend import Array, backend_of
from polyad.compat.tensorly.tenalg.svd import truncated_svd


def leverage_score_dist(matrix: Array) -> Array:
    """Return each row's share of the leverage, in the widest precision."""
    (left, values, _), backend = truncated_svd(matrix), backend_of(matrix)
    xp = backend.xp
    kept = values > values[0] * max(matrix.shape) * xp.finfo(values.dtype).eps
    sizes = xp.astype(xp.where(kept, abs(left), 0.0), backend.widest("real floating", values))
    return xp.sum(sizes**2, axis=1) / xp.sum(sizes**2)
