"""Dense data whose values cannot be read: its norm is an array, and so are its faults."""

import math
from typing import Any

from polyad.backend import Array, backend_of, compiled
from polyad.data.dense import Dense
from polyad.data.masked import Masked
from polyad.errors import Status


def is_staged(data: Any) -> bool:
    """Return whether a fit of some data may read no value."""
    return getattr(getattr(data, "dense", None), "faults", None) is not None


def _as_weights(tensor: Array, mask: Array | None, weights: Array | None) -> tuple[Array, Array]:
    """Return each entry's weight, and whether the mask or the weights are wrong."""
    backend = backend_of(tensor)
    xp, real = backend.xp, backend.real_like(tensor).dtype
    marks = xp.astype(~xp.isnan(tensor), real)
    marks = marks if mask is None else marks * xp.astype(mask, real)
    given = marks if weights is None else xp.where(marks == 1, xp.astype(weights, real), 0.0)
    right = ((marks == 0) | (marks == 1)) & (given >= 0) & xp.isfinite(given)
    wrong = ~xp.all(right) | ~xp.any(given > 0)
    return xp.where(wrong, 1.0, given), wrong


@compiled(1)
def staged_data(
    tensor: Array, axes: tuple[int, ...], mask: Array | None, weights: Array | None
) -> Dense | Masked:
    """Return a copy with a norm of one. Without a mask or weights, NaN is a fault."""
    backend, complete = backend_of(tensor), mask is None and weights is None
    xp, faults = backend.xp, 0
    if not complete:
        given, wrong = _as_weights(tensor, mask, weights)
        heaviest, faults = xp.max(given), xp.astype(wrong, backend.xp.int32) * int(Status.BAD_MASK)
        tensor = xp.where((given > 0) & ~wrong, tensor, 0.0)
    finite = xp.isfinite(tensor)
    tensor = xp.where(finite, tensor, 0.0)
    peak = xp.max(xp.abs(tensor))
    # In two steps, since the reciprocal of the peak may not be representable.
    root = xp.sqrt(xp.where(peak > 0, peak, 1.0))
    tensor = tensor / root / root
    norm = xp.sqrt(backend.dot(tensor, tensor if complete else tensor * (given / heaviest)))
    energy, norm = xp.astype(norm > 0, norm.dtype), xp.where(norm > 0, norm, 1.0)
    scale = norm * root * root
    bad = ~xp.all(finite) | ~xp.isfinite(scale)
    faults = faults + xp.astype(bad, xp.int32) * int(Status.BAD_DATA)
    dense = Dense(backend.contiguous(tensor / norm), 1.0, scale, energy, axes, faults)
    if complete:
        return dense
    observed, entries = given > 0, math.prod(tensor.shape)
    count = xp.sum(xp.astype(observed, norm.dtype))
    typical = xp.exp(xp.sum(xp.log(xp.where(observed, given / heaviest, 1.0))) / count)
    coverage, own = xp.sum(given / heaviest) / entries, None if weights is None else given
    return Masked(
        dense,
        observed,
        own,
        heaviest,
        coverage,
        count / entries,
        True,
        backend.at_least(typical, 1e-15),
    )
