"""A dense tensor with every entry observed."""

import dataclasses
import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from polyad.algebra.blocks import blocks
from polyad.algebra.projection import Projection, allowance
from polyad.algebra.tree import Memo, forget, others_gram, others_sums, tree_mttkrp
from polyad.algebra.unfolding import inverse_permutation
from polyad.backend import Array, Backend, backend_of, compiled, record, static
from polyad.data.base import Quadratic
from polyad.data.entrywise import first_where
from polyad.errors import NotFiniteError
from polyad.models.base import Model


@compiled()
def sum_squares(array: Array) -> Array:
    """Return the squared norm of a C-ordered array."""
    return backend_of(array).sum_squares(array)


@compiled()
def _block_loss(block: Array, model: Model, weights: Array | None) -> Array:
    residual, backend = model.to_dense(), backend_of(block)
    residual -= block
    if weights is not None:
        residual *= backend.xp.sqrt(weights)
    return backend.sum_squares(residual)


def _refuse_non_finite(data: "Dense") -> None:
    if found := first_where(data, lambda values: ~data.backend.xp.isfinite(values)):
        raise NotFiniteError(*found)


def is_moderate(square: float, like: Array, entries: int) -> bool:
    """Return whether, at a squared norm, even squared rounding errors are normal numbers."""
    limits = backend_of(like).xp.finfo(like.dtype)
    least = entries * float(limits.smallest_normal) / float(limits.eps) ** 2
    return least < square < float(limits.max) / 2**20


@record
class Dense:
    """A dense tensor, viewed in the order of its memory and never changed.

    Axis ``i`` of `array` is mode ``axes[i]``. The unit-norm tensor is ``gain * array``; the gain
    is applied to small results, so that the array is not copied.
    """

    array: Array
    gain: float
    scale: float
    energy: float
    axes: tuple[int, ...] = static()
    faults: Array | None = None  # The status of staged data, whose scale and energy are arrays.

    # As masked data has them, for every entry observed with a weight of one.
    heaviest = coverage = seen_share = typical_weight = 1.0
    has_unlisted_zeros = False

    @classmethod
    def of(cls, array: Array, axes: tuple[int, ...], square: float | None = None) -> "Dense":
        """Check a C-ordered floating-point array, and measure its squared norm unless given."""
        backend = backend_of(array)
        limits = backend.xp.finfo(array.dtype)
        square, peak = float(sum_squares(array)) if square is None else square, 1.0
        if not is_moderate(square, array, math.prod(array.shape)):
            _refuse_non_finite(cls(array, 1.0, 1.0, 1.0, axes))
            parts = blocks(array.shape, backend.block_size(array))
            peak = max(float(backend.xp.max(backend.xp.abs(array[part]))) for part in parts)
            if peak == 0:
                return cls(array, 1.0, 1.0, 0.0, axes)
            # In two steps, since the reciprocal of the peak may not be representable.
            array = array * peak**-0.5
            array *= peak**-0.5
            square = float(sum_squares(array))
        norm = math.sqrt(square)
        if not norm * peak < float(limits.max):
            raise ValueError(f"the norm of data overflows {array.dtype}; divide it by {peak:.0e}")
        return cls(array, 1 / norm, norm * peak, 1.0, axes)

    @property
    def backend(self) -> Backend:
        """The backend of the array."""
        return backend_of(self.array)

    @property
    def like(self) -> Array:
        """An array with the library, device and dtype of the data."""
        return self.array

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of the caller's tensor."""
        return tuple(self.array.shape[axis] for axis in inverse_permutation(self.axes))

    @property
    def count(self) -> float:
        """The sum of the entries' weights."""
        return math.prod(self.array.shape)

    @property
    def dense(self) -> "Dense":
        """The data itself."""
        return self

    def with_zeros(self) -> "Dense":
        """Return the data itself, since nothing is missing."""
        return self

    def blocks(self) -> Iterator[tuple[slice, ...]]:
        """Yield the indices of contiguous blocks that cover the array."""
        return blocks(self.array.shape, self.backend.block_size(self.array))

    def values_in(self, block: Any) -> Array:
        """Return a block of the array."""
        return self.array[block]

    def weights_in(self, block: Any) -> None:
        """Return no weights."""

    def fitted_in(self, model: Model, block: Any) -> Array:
        """Return a model's values in a block."""
        return model._transposed(self.axes)._restricted(block).to_dense()

    def index_of(self, block: Any, offsets: Sequence[int]) -> tuple[int, ...]:
        """Return the caller's index of a place within a block."""
        index = [int(span.start + offset) for span, offset in zip(block, offsets, strict=True)]
        return tuple(index[axis] for axis in inverse_permutation(self.axes))

    def with_values(self, array: Array) -> "Dense":
        """Return complete data with other values, which are taken at their own scale."""
        return dataclasses.replace(self, array=array, gain=1.0)

    def add_contracted(
        self,
        total: Array,
        entries: Array | None,
        block: Any,
        factors: Sequence[Array],
        mode: int,
        memo: Memo,
    ) -> Array:
        """Add the MTTKRP of numbers for a block's entries, or of ones, to the caller's total."""
        parts = [factor[block[self.axes.index(at)], :] for at, factor in enumerate(factors)]
        forget(memo, mode)
        if entries is None:
            part = others_sums(parts, mode)
        else:
            entries = self.backend.xp.astype(entries, parts[0].dtype, copy=False)
            part = tree_mttkrp(entries, self.axes, parts, mode, memo)
        rows = (block[self.axes.index(mode)], ...)
        return self.backend.assign(total, rows, total[rows] + part)

    def rhs(self, factors: Sequence[Array], mode: int, memo: Memo) -> Array:
        """Return the right-hand side of `quadratic`."""
        backend = self.backend
        forget(memo, mode)
        if backend.is_complex(self.array):
            factors = [backend.conj(factor) for factor in factors]
        return tree_mttkrp(self.array, self.axes, factors, mode, memo) * self.gain

    def quadratic(self, factors: Sequence[Array], mode: int, memo: Memo) -> Quadratic:
        """Return the problem of one CP factor, with the others held."""
        rhs = self.rhs(factors, mode, memo)
        return Quadratic(others_gram(factors, mode, memo), rhs)

    def whole(self) -> Projection:
        """Return `array` with no mode projected. It is ``1 / gain`` times the unit-norm tensor."""
        return Projection(self.array, self.axes, allowance(self.array))

    def core(self, matrices: Mapping[int, Array]) -> Array:
        """Return `array` times matrices along their modes."""
        return self.whole().deferring(matrices).dense()

    def project(self, matrices: Mapping[int, Array], skip: int, memo: Memo) -> Projection:
        """Multiply `array` by matrices along their modes, but for one.

        `memo` is as in `quadratic`, for callers that go through the modes of `matrices` in turn.
        """
        forget(memo, skip)
        projection, order = self.whole(), len(self.axes)
        used = max((key[1] for key in memo if key[0] == "projected"), key=len, default=())
        if used:
            projection = dataclasses.replace(projection, tensor=memo["projected", used])

        def price(mode: int) -> float:
            rank, size = matrices[mode].shape
            # A product is reused until its own mode comes round.
            return float((rank + 8) * (1 + 4 * rank / size) / ((mode - skip) % order))

        for mode in sorted(matrices.keys() - {skip, *used}, key=price):
            projection, used = projection.times({mode: matrices[mode]}), (*used, mode)
            if not projection.due:
                memo["projected", used] = projection.tensor
        return projection

    def loss(self, model: Model) -> float:
        """Return the squared norm of the residual, a block at a time."""
        return blockwise_loss(self, model, self.values_in, lambda _: None)


class Wrapped:
    """A kind of data that keeps its values, and their scale, in a `Dense`."""

    dense: Dense

    @property
    def backend(self) -> Backend:
        """The backend of the arrays."""
        return self.dense.backend

    @property
    def like(self) -> Array:
        """An array with the library, device and dtype of the data."""
        return self.dense.array

    @property
    def scale(self) -> float:
        """The norm of the caller's tensor, with any weights."""
        return self.dense.scale

    @property
    def energy(self) -> float:
        """The squared norm as solvers see it."""
        return self.dense.energy

    def blocks(self) -> Iterator[tuple[slice, ...]]:
        """Yield the indices of contiguous blocks that cover the values."""
        return self.dense.blocks()


def blockwise_loss(
    data: Dense, model: Model, values_in: Callable[[Any], Array], weights_in: Callable[[Any], Array]
) -> float:
    """Return the weighted sum of squared residuals, given each block's values and weights."""
    model = model._transposed(data.axes).scaled(1 / data.gain)
    parts = ((values_in(b), model._restricted(b), weights_in(b)) for b in data.blocks())
    total: Any = sum(itertools.starmap(_block_loss, parts))
    return (float(total) if data.faults is None else total) * data.gain * data.gain
