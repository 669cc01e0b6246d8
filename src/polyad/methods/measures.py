"""Data beside a loss: whether they suit, the size of an entry, and the loss of a model."""

import math

import numpy as np

from polyad.algebra.blocks import blocks
from polyad.backend import Array, map_arrays
from polyad.data.entrywise import first_where, parts
from polyad.data.intake import AnyData
from polyad.data.sampling import Zeros
from polyad.data.sparse import Sparse
from polyad.losses import Loss, is_built_in
from polyad.losses.custom import check_derivative
from polyad.losses.residuals import typical_residual
from polyad.models.base import Model

_MOST_VISITED = 2**26
_SAMPLE = 2**20


def check_data(data: AnyData, loss: Loss) -> None:
    """Refuse data that is impossible under a loss, and name the entry."""
    backend, needs = data.backend, f"the {loss.name} loss needs real data"
    if backend.is_complex(data.like) and not loss.takes_complex:
        raise ValueError(f"{needs}, and the data is complex")
    # The stored values are the caller's, unless they were near the limits of their dtype.
    ratio = data.dense.gain * data.scale
    ratio = 1.0 if math.isclose(ratio, 1) else ratio
    if loss.wants and (found := first_where(data, lambda values: loss.refuses(values * ratio))):
        raise ValueError(f"{needs} with {loss.wants}; it holds {found[0] * ratio:g} at {found[1]}")
    zeros = data.has_unlisted_zeros and math.prod(data.like.shape) < data.count
    if zeros and loss.refuses(np.zeros(1))[0]:
        raise ValueError(f"{needs} with {loss.wants}, and unlisted entries are zero")
    if not is_built_in(loss):
        values = backend.reshape(data.values_in(next(data.blocks())), (-1,))
        values = values[:: -(-values.shape[0] // 200)] * ratio
        check_derivative(loss, values, typical_size(data, loss) * data.scale)


def typical_size(data: AnyData, loss: Loss) -> float:
    """Return the mean size of the non-zero entries at unit norm, less any outliers."""
    dense, xp = data.with_zeros().dense, data.backend.xp
    if not data.energy:
        return 1.0
    # Each entry is capped at three times that mean.
    count, limit = int(xp.count_nonzero(dense.array)), math.inf
    for _ in range(12 if loss.robust else 1):
        sums = (xp.sum(xp.clip(xp.abs(dense.array[b]), max=3 * limit)) for b in dense.blocks())
        limit, before = float(sum(sums)) / count, limit
        if limit > 0.8 * before:
            break
    return limit * dense.gain


def residual_size(data: AnyData, model: Model) -> float:
    """Return the size of a typical residual at the stored entries, at unit norm."""
    backend, step, found = data.backend, math.prod(data.like.shape) // _SAMPLE | 1, []
    for part in parts(data, model):
        misses = part.values - part.fitted
        if part.weights is None:
            found.append(backend.to_numpy(backend.reshape(misses, (-1,))[::step]))
        else:
            found.append(backend.to_numpy(misses)[backend.to_numpy(part.weights > 0)][::step])
    return float(typical_residual(np.concatenate(found)))


def total_loss(
    data: AnyData,
    model: Model,
    loss: Loss,
    generator: np.random.Generator,
    mean: float | None = None,
) -> float:
    """Return the loss of a model of the unit-norm data, in the caller's units.

    Given the `mean` size of an entry, it is in the units of the penalties instead.
    A sum over very many unlisted zeros that has no closed form is estimated from a sample.
    """
    backend, scale = data.backend, data.scale
    if loss.adapts:
        loss = loss.adapted(residual_size(data, model) * scale)

    own = loss if mean is None else loss.for_gradients(scale, mean)
    scale, heaviest = (scale, data.heaviest) if mean is None else (1.0, 1.0)

    def summed(values: Array, fitted: Array, weighted: Array = None) -> float:
        each = own.value(values * scale, fitted * scale)
        return float(backend.xp.sum(each if weighted is None else weighted(each)))

    def as_zeros(fitted: Array, weighted: Array = None) -> float:
        return summed(backend.xp.zeros_like(fitted), fitted, weighted)

    listed = list(parts(data, model)) if isinstance(data, Sparse) else parts(data, model)
    total = sum(summed(part.values, part.fitted, part.weighted) for part in listed) * heaviest
    if not isinstance(data, Sparse):
        return total
    if loss.linear_at_zero:
        ones = (backend.from_numpy(np.ones((1, size)), data.like) for size in data.shape)
        whole = as_zeros(model._multiplied(dict(enumerate(ones))).to_dense())
    elif data.count <= _MOST_VISITED:
        whole = sum(as_zeros(model._restricted(b).to_dense()) for b in blocks(data.shape, 2**18))
    else:
        zeros = Zeros(map_arrays(backend.to_numpy, data)).draw(generator, (_SAMPLE,))
        zeros = zeros.on_device(data.like)
        return total + as_zeros(model._at(zeros.columns), lambda each: each * zeros.weights)
    return total + whole - sum(as_zeros(part.fitted) for part in listed)
