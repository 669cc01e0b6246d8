"""Going through the entries that any kind of data stores, beside a model's."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from polyad.backend import Array, backend_of
from polyad.models.base import Model


class Part(NamedTuple):
    """A block of the unit-norm data, and the model's values there."""

    block: Any
    values: Array
    fitted: Array
    weights: Array | None

    def weighted(self, entries: Array) -> Array:
        """Return numbers for the entries times their weights. Any number of no weight gives 0."""
        if self.weights is None:
            return entries
        return backend_of(entries).xp.where(self.weights > 0, entries * self.weights, 0.0)

    def squared_error(self) -> Array:
        """Return the weighted sum of squared residuals."""
        miss = self.values - self.fitted
        return backend_of(miss).dot(miss, miss if self.weights is None else miss * self.weights)


def parts(data: Any, model: Model) -> Iterator[Part]:
    """Yield the stored entries, a block at a time. Unlisted zeros are not among them."""
    for block in data.blocks():
        values = data.values_in(block) * data.dense.gain
        yield Part(block, values, data.fitted_in(model, block), data.weights_in(block))


def unlisted_energy(data: Any, model: Model, part: Part) -> Any:
    """Return the model's squared norm over the unlisted zeros, to within rounding of the whole."""
    if not data.has_unlisted_zeros:
        return 0.0
    return model._squared_norm() - data.backend.dot(part.fitted, part.fitted)


def squared_error(data: Any, model: Model) -> Array:
    """Return the loss of least squares, on the device."""
    return sum(p.squared_error() + unlisted_energy(data, model, p) for p in parts(data, model))


def slice_means(data: Any, entries_in: Callable[[Any], Array | None]) -> list[Array]:
    """Return for each mode, as a column, each slice's mean of the numbers for each block.

    None stands for the block's weights. Sparse data must have its orders.
    """
    backend = data.backend
    shares = [backend.from_numpy(np.full((size, 1), 1 / size), data.like) for size in data.shape]
    sums = [each * 0 for each in shares]
    for block in data.blocks():
        own = entries_in(block)
        sums = [data.add_contracted(s, own, block, shares, m, {}) for m, s in enumerate(sums)]
    return [backend.real(each) for each in sums]


def first_where(data: Any, test: Callable[[Array], Array]) -> tuple[Any, tuple[int, ...]] | None:
    """Return the stored value and the index of the first observed entry that passes a test."""
    backend = data.backend
    for block in data.blocks():
        values, weights = data.values_in(block), data.weights_in(block)
        passed = test(values) if weights is None else test(values) & (weights > 0)
        if bool(backend.xp.any(passed)):
            offsets = tuple(np.argwhere(backend.to_numpy(passed))[0])
            return backend.to_numpy(values)[offsets], data.index_of(block, offsets)
    return None
