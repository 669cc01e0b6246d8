"""The update of one table from a batch."""

import functools
from typing import Any

from polyad.backend import Array, backend_of, map_arrays, record, static
from polyad.constraints.base import squares
from polyad.constraints.stack import Stack
from polyad.models.base import take_rows
from polyad.optim.adaptive import Moments


@record
class Stride:
    """How one table moves during an epoch.

    Attributes
    ----------
    rule : Adam or Adagrad
    stack : Stack
    rate : array
        The size of a step, relative to `sizes` or, for `positive` tables, to each entry.
    sizes : array
        The size of a typical entry in each column.
    scales, ridge : array
        What turns the table into the block on which constraints act, and any ridge on that.
    positive : bool
        Whether entries stay above zero. They then move by multiplication, which suits the
        likelihoods: their gradients have no bound near zero.
    """

    rule: Any
    stack: Stack
    rate: Array
    sizes: Array
    scales: Array
    ridge: Array | None
    positive: bool = static()

    def _moved(self, rows: Array, moments: Moments, gradient: Array, clock: Array) -> Any:
        """Return rows and their moments after a step."""
        backend, stack, scales = backend_of(rows), self.stack, self.scales
        xp, tiny = backend.xp, float(backend.xp.finfo(rows.dtype).smallest_normal)
        # A row that is seldom in a batch must take the penalties of the batches that it missed.
        missed = clock / (moments.count + 1)
        if self.ridge is not None:
            gradient = gradient + missed * (self.ridge * scales * scales) * rows
        multiplies, floor = self.positive and stack.all("entrywise"), self.sizes * 1e-4
        moments, direction, second = self.rule(moments, gradient * rows if multiplies else gradient)
        if multiplies:
            # A penalty too may take only a share of an entry, or a column could never recover.
            steps = self.rate / xp.sqrt(second + tiny)
            floor = xp.maximum(rows / 2, self.sizes * 1e-9)
            rows, steps = rows * xp.exp(-steps * direction), steps * rows * rows
            if not stack.chains or (stack.only_non_negative and not stack.penalized):
                return xp.maximum(rows, floor), moments
        elif stack.all("entrywise"):
            steps = self.rate * self.sizes / xp.sqrt(second + tiny)
            rows = rows - steps * direction
        else:
            # An operator that couples entries needs one step for all of the block.
            step = self.rate * xp.mean(self.sizes * scales)
            step = step / xp.sqrt(xp.mean(second / (scales * scales)) + tiny)
            rows = rows - step / (scales * scales) * direction
        if stack.chains:
            step = steps * scales * scales * missed if stack.all("entrywise") else step
            # As the steps shrink, operators taken in turn approach the operator of them all.
            block = rows * scales
            for chain in range(len(stack.chains)):
                block = stack.prox(chain, block, step, scales)
            rows = block / scales
        return xp.maximum(rows, floor) if self.positive else rows, moments

    def __call__(
        self, table: Array, moments: Moments, terms: Array, indices: Array | None, clock: Array
    ) -> tuple[Array, Moments]:
        """Update, in place if possible, the rows that have terms of the gradient."""
        backend, size = backend_of(table), table.shape[0]
        xp, separate = backend.xp, self.stack.all("entrywise")
        if indices is None:
            return self._moved(table, moments, terms, clock)  # type: ignore[no-any-return]
        if size <= indices.shape[0] or not separate:
            gradient = backend.segment_sum(terms, indices, size)
            new, own = self._moved(table, moments, gradient, clock)
            if not separate:
                return new, own
            touched = (squares(gradient) @ xp.ones_like(self.sizes) > 0)[:, None]
            kept = map(functools.partial(xp.where, touched), (new, *own), (table, *moments))
            return next(kept), Moments(*kept)
        order = xp.argsort(indices)
        indices = xp.take(indices, order)
        slots = xp.searchsorted(indices, indices)
        sums = backend.segment_sum(take_rows(terms, order), slots, indices.shape[0])
        rows, own = map_arrays(lambda each: take_rows(each, indices), (table, moments))
        rows, own = self._moved(rows, own, take_rows(sums, slots), clock)
        pairs = zip((table, *moments), (rows, *own), strict=True)
        table, *own = (backend.put_rows(whole, indices, part) for whole, part in pairs)
        return table, Moments(*own)
