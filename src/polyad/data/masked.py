"""A dense tensor with missing entries, or with a weight for each entry."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from polyad.algebra.blocks import spans
from polyad.algebra.tree import Memo, forget, tree_mttkrp
from polyad.backend import Array, map_arrays, record, static
from polyad.data.base import Quadratic
from polyad.data.dense import Dense, Wrapped, blockwise_loss
from polyad.models.base import Model, take_rows


@record
class Masked(Wrapped):
    """Data whose residuals count by a weight from 0 to 1, and whose weighted norm is one.

    It takes a byte for each entry. The weights become numbers only a slab at a time.

    Attributes
    ----------
    dense : Dense
        The tensor, with anything where it is missing, or with zeros if `zeroed`.
    observed : array of bool
    weights : array or None
        The caller's weights, which are `heaviest` times ours where an entry is observed.
    coverage : float
        The mean weight, over all entries.
    seen_share : float
        The share of entries that are observed.
    typical_weight : float
        The geometric mean of the weights, where an entry is observed.
    """

    dense: Dense
    observed: Array
    weights: Array | None
    heaviest: float
    coverage: float
    seen_share: float
    zeroed: bool = static()
    typical_weight: float = 1.0

    has_unlisted_zeros = False

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of the caller's tensor."""
        return self.dense.shape

    @property
    def count(self) -> float:
        """The sum of the entries' weights."""
        return self.dense.count * self.coverage

    def with_zeros(self) -> "Masked":
        """Return the data with a zero-filled copy of the tensor, which makes `quadratic` quick."""
        if self.zeroed:
            return self
        array = self.backend.contiguous(self.values_in(...))
        return dataclasses.replace(
            self, dense=dataclasses.replace(self.dense, array=array), zeroed=True
        )

    def values_in(self, block: Any) -> Array:
        """Return a block of the array, with zeros where it is missing."""
        values = self.like[block]
        return values if self.zeroed else self.backend.xp.where(self.observed[block], values, 0.0)

    def weights_in(self, block: Any) -> Array:
        """Return the weights of a block of the array, as real numbers."""
        xp, observed = self.backend.xp, self.observed[block]
        dtype = self.backend.real_like(self.like).dtype
        if self.weights is None:
            return xp.astype(observed, dtype)
        return xp.astype(xp.where(observed, self.weights[block], 0.0) / self.heaviest, dtype)

    def fitted_in(self, model: Model, block: Any) -> Array:
        """Return a model's values in a block."""
        return self.dense.fitted_in(model, block)

    def index_of(self, block: Any, offsets: Sequence[int]) -> tuple[int, ...]:
        """Return the caller's index of a place within a block."""
        return self.dense.index_of(block, offsets)

    def with_values(self, array: Array) -> Dense:
        """Return complete data with other values, which are taken at their own scale."""
        return self.dense.with_values(array)

    def add_contracted(self, total: Array, entries: Array | None, block: Any, *rest: Any) -> Array:
        """Add the MTTKRP of numbers for a block's entries, or of its weights, to a total."""
        entries = self.weights_in(block) if entries is None else entries
        return self.dense.add_contracted(total, entries, block, *rest)

    def _weighted_mttkrp(
        self, kind: str, factors: Sequence[Array], mode: int, memo: Memo, rank: int
    ) -> Array:
        """Contract the weights ("pairs") or the weighted "values", a slab at a time."""
        xp, axes, array = self.backend.xp, self.dense.axes, self.like
        entries, parts, kept = math.prod(array.shape), [], 0
        budget = max(entries * (0.6 - 2 * rank / max(self.shape)), 2**18)
        slabs = max(8, 10 * factors[0].shape[1] // max(self.shape))
        slab_size = max(entries // slabs, 2**16, self.backend.get_min_block_size(array))
        for span in spans(array.shape[0], array.shape[0] * slab_size // entries):
            block = (span, ...)

            def read(block: Any = block) -> Array:
                weights = xp.astype(self.weights_in(block), array.dtype, copy=False)
                return weights * self.values_in(block) if kind == "values" else weights

            tag = f"{kind} {span.start}"
            own = {("partial", key[1]): memo[key] for key in memo if key[0] == tag}
            sliced = [f[span, :] if at == axes[0] else f for at, f in enumerate(factors)]
            parts.append(tree_mttkrp(read, axes, sliced, mode, own))
            # Partial products get the memory that the values' own leave, until the sweep ends.
            kept += sum(math.prod(partial.shape) for partial in own.values())
            if mode < len(axes) - 1 and kept <= budget:
                memo.update({(tag, key[1]): partial for key, partial in own.items()})
            if mode != axes[0]:
                parts = [sum(parts[1:], parts[0])]
        if mode == len(axes) - 1:
            for key in [key for key in memo if key[0].startswith(kind)]:
                del memo[key]
        return parts[0] if len(parts) == 1 else xp.concat(parts, axis=0)

    def quadratic(self, factors: Sequence[Array], mode: int, memo: Memo) -> Quadratic:
        """Return the problem of one CP factor, with one Gram matrix for each row."""
        backend, rank = self.backend, factors[0].shape[1]
        forget(memo, mode)
        conjugates = [backend.conj(factor) for factor in factors]
        if self.weights is None and self.zeroed:
            rhs = tree_mttkrp(self.like, self.dense.axes, conjugates, mode, memo)
        else:
            rhs = self._weighted_mttkrp("values", conjugates, mode, memo, rank)
        # The Gram matrices are one more contraction: of the weights, with products of two columns.
        first, second, places, upper = backend.triangle(rank, self.like)
        pairs = [
            take_rows(factor, first, 1) * take_rows(conjugate, second, 1)
            for factor, conjugate in zip(factors, conjugates, strict=True)
        ]
        packed = self._weighted_mttkrp("pairs", pairs, mode, memo, rank)
        if mode == len(factors) - 1 and 8 * rank > max(self.shape):
            memo.clear()  # Too large to hold beside the next sweep's.
        grams = backend.reshape(take_rows(packed, places, 1), (-1, rank, rank))
        if backend.is_complex(grams):
            grams = backend.xp.where(upper, grams, backend.conj(grams))
        return Quadratic(grams, rhs * self.dense.gain)

    def loss(self, model: Model) -> float:
        """Return the weighted sum of squared residuals."""
        return blockwise_loss(self.dense, model, self.values_in, self.weights_in)

    def seen_by_mode(self) -> list[Array]:
        """Return, for each mode, which of its slices have an observed entry."""
        axes, order = self.dense.axes, len(self.shape)
        others = (tuple(a for a in range(order) if a != axes.index(mode)) for mode in range(order))
        return [self.backend.xp.any(self.observed, axis=each) for each in others]

    def seen_slices(self) -> list[Any]:
        """Return the same on the host."""
        return [np.asarray(self.backend.to_numpy(each)) for each in self.seen_by_mode()]


def as_if_complete(data: Dense | Masked) -> Dense:
    """Return the zero-filled tensor, scaled to equal the data on average over random masks."""
    return dataclasses.replace(data.with_zeros().dense, gain=data.dense.gain / data.seen_share)


def reordered(data: Any, axes: tuple[int, ...]) -> Any:
    """Return dense or masked data with its modes in some order in memory, copied if need be."""
    dense, backend = data.dense, data.backend
    if axes == dense.axes:
        return data
    moves = tuple(dense.axes.index(mode) for mode in axes)
    data = map_arrays(
        lambda a: backend.contiguous(backend.permute(a, moves)) if a.ndim else a, data
    )
    dense = dataclasses.replace(data.dense, axes=axes)
    return dataclasses.replace(data, dense=dense) if isinstance(data, Masked) else dense
