"""Finding which entries of a dense tensor are observed, and with what weights."""

import dataclasses
import math
from collections.abc import Sequence

from polyad.algebra.arguments import as_floating
from polyad.backend import Array, backend_of
from polyad.data.dense import Dense, sum_squares
from polyad.data.masked import Masked
from polyad.errors import NothingObservedError


def as_mask(mask: Array) -> Array:
    """Return a mask as booleans."""
    xp = backend_of(mask).xp
    if mask.dtype == xp.bool:
        return mask
    if not bool(xp.all((mask == 0) | (mask == 1))):
        raise ValueError("mask must be True or 1 where observed, else False or 0; or use weights=")
    return mask == 1


def _masked(
    stored: Array, axes: tuple[int, ...], observed: Array, weights: Array | None
) -> Dense | Masked:
    backend = backend_of(stored)
    xp, heaviest = backend.xp, 1.0
    if weights is not None:
        weights = as_floating(weights, "weights")
        if not bool(xp.all(((weights >= 0) & xp.isfinite(weights)) | ~observed)):
            raise ValueError("weights must be finite, and 0 or more, wherever data is observed")
        observed = observed & (weights > 0)
        heaviest = float(xp.max(xp.where(observed, weights, 0.0)))
    observed, entries = backend.contiguous(observed), math.prod(stored.shape)
    count = int(xp.count_nonzero(observed))
    if count == 0:
        raise NothingObservedError
    if count == entries and weights is None:
        return Dense.of(stored, axes)
    filled = Dense.of(backend.contiguous(xp.where(observed, stored, 0.0)), axes)
    # The copy is dropped, unless it had to be rescaled.
    zeroed = not math.isclose(filled.gain * filled.scale, 1)
    filled = filled if zeroed else dataclasses.replace(filled, array=stored)
    data = Masked(filled, observed, weights, heaviest, count / entries, count / entries, zeroed)
    if weights is None or not filled.energy:
        return data
    total = square = logs = 0.0
    for block in filled.blocks():
        own, values = data.weights_in(block), data.values_in(block) * filled.gain
        total = total + float(xp.sum(own))
        square = square + float(backend.dot(values, own * values))
        logs += float(xp.sum(xp.log(xp.where(own > 0, own, 1.0))))
    norm = math.sqrt(square)
    filled = dataclasses.replace(filled, gain=filled.gain / norm, scale=filled.scale * norm)
    return dataclasses.replace(
        data,
        dense=filled,
        coverage=total / entries,
        typical_weight=max(math.exp(logs / count), 1e-15),
    )


def dense_or_masked(
    stored: Array, axes: tuple[int, ...], masks: Sequence[Array], weights: Array | None
) -> Dense | Masked:
    """Check a C-ordered floating-point array, with masks and weights in the same order."""
    if not masks and weights is None and not math.isnan(square := float(sum_squares(stored))):
        return Dense.of(stored, axes, square)
    observed = ~backend_of(stored).xp.isnan(stored)
    for each in masks:
        observed = observed & as_mask(each)
    return _masked(stored, axes, observed, weights)
