"""A tensor times matrices along some modes, carried out only once the result is small."""

import dataclasses
import math
from collections.abc import Iterator, Mapping
from typing import Any

from polyad.algebra.blocks import spans
from polyad.algebra.contractions import cheapest_first, multiply_axes
from polyad.algebra.implicit import Unfolding
from polyad.algebra.unfolding import fibres, inverse_permutation
from polyad.backend import Array, backend_of


def allowance(tensor: Array) -> int:
    """Return the most entries of an intermediate result. Two stay under half a large tensor."""
    entries = math.prod(tensor.shape)
    min_entries = max(2**17, backend_of(tensor).get_min_block_size(tensor))
    return max(entries // 5, min(entries // 3, 2**20), min_entries)


def _slab(axis: int, span: slice) -> Any:
    return (*[slice(None)] * axis, span, ...)


@dataclasses.dataclass(frozen=True)
class Projection:
    """A C-ordered tensor, whose axis ``i`` is mode ``axes[i]``, and products that are still due.

    While products are due, the tensor is read in pieces that are computed and dropped, so that no
    intermediate result has more than `limit` entries.
    """

    tensor: Array
    axes: tuple[int, ...]
    limit: int
    due: Mapping[int, Array] = dataclasses.field(default_factory=dict)  # By axis.

    @classmethod
    def of(cls, tensor: Array, limit: int) -> "Projection":
        """Return a C-ordered tensor with its modes in order."""
        return cls(tensor, tuple(range(tensor.ndim)), limit)

    @property
    def like(self) -> Array:
        """An array with the library, device and dtype of the tensor."""
        return self.tensor

    def reshaped(self, shape: tuple[int, ...], axes: tuple[int, ...]) -> "Projection":
        """Return the tensor, with no product due, in another shape and with other modes."""
        return Projection(backend_of(self.tensor).reshape(self.tensor, shape), axes, self.limit)

    @property
    def _sizes(self) -> tuple[int, ...]:
        shape = enumerate(self.tensor.shape)
        return tuple(self.due[axis].shape[0] if axis in self.due else n for axis, n in shape)

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape after the products, by mode."""
        return tuple(self._sizes[axis] for axis in inverse_permutation(self.axes))

    def deferring(self, matrices: Mapping[int, Array]) -> "Projection":
        """Return the projection with more modes multiplied, computing nothing."""
        more = {self.axes.index(mode): matrix for mode, matrix in matrices.items()}
        return dataclasses.replace(self, due={**self.due, **more})

    def times(self, matrices: Mapping[int, Array]) -> "Projection":
        """Return the projection with more modes multiplied, computed if it is small enough."""
        result = self.deferring(matrices)
        if math.prod(result.shape) > self.limit:
            return result
        return Projection(result.stored(), self.axes, self.limit)

    def stored(self) -> Array:
        """Carry out the products, and return the tensor in the order of `axes`."""
        if not self.due:
            return self.tensor
        backend, axis = backend_of(self.tensor), cheapest_first(self.due)[0]
        if len(self.due) == 1 or len(self._spans(axis)) == 1:
            return backend.contiguous(multiply_axes(self.tensor, self.due))
        device = backend.device(self.tensor)
        result = backend.xp.empty(self._sizes, dtype=self.tensor.dtype, device=device)
        for span in self._spans(axis):
            result = backend.assign(result, _slab(axis, span), self._piece(axis, span))
        return result

    def dense(self) -> Array:
        """Carry out the products, and return the tensor with its modes in order."""
        return backend_of(self.tensor).permute(self.stored(), inverse_permutation(self.axes))

    def unfolding(self, *modes: int) -> Unfolding:
        """Return the unfolding along modes that are neighbours in memory, in that order."""
        rows = sorted(self.axes.index(mode) for mode in modes)
        first, stop = rows[0], rows[-1] + 1
        if not self.due:
            return Unfolding.of(self.tensor, first, stop)
        size = math.prod(self._sizes[first:stop])
        candidates = [*cheapest_first(self.due), *range(len(self.axes))]
        cut = next(axis for axis in candidates if axis not in rows)

        def pieces() -> Iterator[Array]:
            return (fibres(self._piece(cut, span), first, stop) for span in self._spans(cut))

        return Unfolding(size, math.prod(self._sizes) // size, self.tensor, pieces)

    def _spans(self, axis: int) -> list[slice]:
        """Cut one axis of the result, so that the first product of each slab is small."""
        size, others = self._sizes[axis], math.prod(self.tensor.shape) // self.tensor.shape[axis]
        return list(spans(size, size if size * others <= self.limit else self.limit // 4 // others))

    def _piece(self, axis: int, span: slice) -> Array:
        if axis in self.due:
            first = multiply_axes(self.tensor, {axis: self.due[axis][span, :]})
        else:
            first = self.tensor[_slab(axis, span)]
        return multiply_axes(first, {at: matrix for at, matrix in self.due.items() if at != axis})
