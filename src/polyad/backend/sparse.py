"""The hooks that work on lists of entries, with defaults that go through them in bounded chunks."""

import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from polyad.backend.records import Array


class Picks(NamedTuple):
    """For each entry, the product of one row from each of some factors."""

    columns: Sequence[Array]  # For each factor, the row that each entry takes.
    factors: Sequence[Array]


class SparseHooks:
    """The part of `Backend` that serves sparse tensors.

    Where a hook takes `starts`, the entries are sorted by a row of the result, and those of row
    ``i`` run from ``starts[i]`` to ``starts[i + 1]``. Nothing is conjugated.
    """

    xp: Any
    device: Callable[..., Any]
    loop: Callable[..., Any]

    def sparse_parts(self, array: Any) -> tuple[Array, Array] | None:
        """Return the (n, order) coordinates and the values, if an array is a sparse one."""
        return None

    def chunk_size(self, like: Array) -> int:
        """Return how many numbers a temporary may hold while going through entries."""
        return 2**24

    def segment_sum(self, terms: Array, rows: Array, size: int) -> Array:
        """Return `size` rows, each the sum of the rows of `terms` that are sent to it."""
        xp, count = self.xp, rows.shape[0]
        order = xp.argsort(rows, stable=True)
        rows, terms, shift = xp.take(rows, order), xp.take(terms, order, axis=0), 1
        # A running sum within each run, by doubling. One over all runs would cancel.
        while shift < count:
            earlier = xp.where((rows[shift:] == rows[:-shift])[:, None], terms[:-shift, :], 0.0)
            terms, shift = xp.concat([terms[:shift, :], terms[shift:, :] + earlier]), 2 * shift
        return self._placed(terms, rows, size, 0.0)

    def put_rows(self, array: Array, rows: Array, values: Array) -> Array:
        """Return a matrix, which the caller owns, with some rows replaced. Repeats must agree."""
        order = self.xp.argsort(rows)
        values, rows = self.xp.take(values, order, axis=0), self.xp.take(rows, order)
        return self._placed(values, rows, array.shape[0], array)

    def _placed(self, values: Array, rows: Array, size: int, otherwise: Any) -> Array:
        """Put the last of each run of values in its row."""
        xp = self.xp
        every = xp.arange(size, dtype=rows.dtype, device=self.device(rows))
        last = xp.clip(xp.searchsorted(rows, every, side="right") - 1, 0, None)
        found = (xp.take(rows, last) == every)[:, None]
        return xp.where(found, xp.take(values, last, axis=0), otherwise)

    def _products(self, picks: Picks, select: Callable[[Array], Array]) -> Array:
        rows = (self.xp.take(f, select(c), axis=0) for c, f in zip(*picks, strict=True))
        return functools.reduce(operator.mul, rows)

    def entry_values(self, columns: Sequence[Array], factors: Sequence[Array]) -> Array:
        """Return the entries of a CP model without weights."""
        count, picks = columns[0].shape[0], Picks(columns, factors)
        step = max(self.chunk_size(factors[0]) // factors[0].shape[1], -(-count // 64))
        spans = (slice(start, min(start + step, count)) for start in range(0, count, step))
        terms = (self._products(picks, operator.itemgetter(span)) for span in spans)
        return self.xp.concat([self.xp.sum(each, axis=1) for each in terms])

    def _by_rows(
        self, starts: Array, values: Array, shape: tuple[int, ...], terms: Callable[..., Array]
    ) -> Array:
        """Sum ``terms(weights, select)`` by row, a chunk of entries at a time."""
        xp, count, width = self.xp, values.shape[0], math.prod(shape[1:])
        # A chunk as large as the result keeps the cost of adding them up linear.
        chunks = -(-count // max(self.chunk_size(values) // width, shape[0]))
        step, device = -(-count // chunks), self.device(values)
        offsets = xp.arange(step, dtype=starts.dtype, device=device)

        def add(index: Any, total: Array) -> Array:
            wanted = offsets + index * step
            at = xp.clip(wanted, 0, count - 1)
            weights = xp.where(wanted < count, xp.take(values, at), 0.0)[:, None]
            found = xp.reshape(terms(weights, lambda column: xp.take(column, at)), (step, width))
            rows = xp.searchsorted(starts, at, side="right") - 1
            return total + self.segment_sum(found, rows, shape[0])

        zeros = xp.zeros((shape[0], width), dtype=values.dtype, device=device)
        return xp.reshape(self.loop(chunks, add, zeros), shape)

    def row_sums(self, starts: Array, values: Array, picks: Picks) -> Array:
        """Sum each entry's value times its product, by row: the MTTKRP."""
        shape = (starts.shape[0] - 1, picks.factors[0].shape[1])
        return self._by_rows(starts, values, shape, lambda v, at: v * self._products(picks, at))

    def row_outers(self, starts: Array, values: Array, left: Picks, right: Picks) -> Array:
        """Sum each entry's value times the outer product of two products, by row."""

        def terms(weights: Array, select: Callable[[Array], Array]) -> Array:
            first = weights * self._products(left, select)
            return first[:, :, None] * self._products(right, select)[:, None, :]

        shape = (starts.shape[0] - 1, left.factors[0].shape[1], right.factors[0].shape[1])
        return self._by_rows(starts, values, shape, terms)
