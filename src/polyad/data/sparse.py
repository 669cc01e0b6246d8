"""Lists of entries, of which the rest are zero (`Sparse`) or missing (`Listed`)."""

import dataclasses
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from polyad.algebra.arguments import require_memory
from polyad.algebra.coordinates import counting_order, gathered
from polyad.algebra.projection import Projection, allowance
from polyad.algebra.tree import Memo, forget, halve, others_gram, others_sums
from polyad.backend import Array, Picks, backend_of, compiled, record, static
from polyad.data.base import Quadratic
from polyad.data.dense import Dense, Wrapped
from polyad.data.entrywise import parts, squared_error
from polyad.data.unlisted import energy_beyond, listed_energy
from polyad.models.base import Model, take_rows
from polyad.models.cp import with_multiplier


class ByRow(NamedTuple):
    """The entries sorted by one mode, as `Backend.row_sums` takes them."""

    starts: Array
    columns: tuple[Array, ...]  # Of the other modes, the shortest first.
    values: Array
    order: Array | None  # Each entry's place in the main list, once that is needed.


def _other_modes(shape: Sequence[int], mode: int) -> list[int]:
    return sorted((other for other in range(len(shape)) if other != mode), key=shape.__getitem__)


def _sorted_by(
    columns: Sequence[Array], values: Array, shape: Sequence[int], mode: int
) -> tuple[Array | None, Array, Array]:
    """Return the order by one mode, or None if the list has it; the values; and the starts."""
    backend = backend_of(values)
    xp = backend.xp
    second = _other_modes(shape, mode)[0]
    # Long runs of a second index let a kernel read that factor once for each run.
    runs = shape[second] if 16 * shape[mode] * shape[second] < values.shape[0] else 1
    if mode == 0 and (runs == 1 or second == 1):
        rows = xp.arange(shape[0] + 1, dtype=xp.int32, device=backend.device(values))
        return None, values, xp.astype(xp.searchsorted(columns[0], rows), xp.int32)
    keys = columns[mode] if runs == 1 else columns[mode] * runs + columns[second]
    order, values, starts = counting_order(keys, shape[mode] * runs, values)
    return order, values, xp.astype(starts[::runs], xp.int32)


def _move_indices(indices: Array, like: Array) -> Array:
    """Return `indices`, which are on the host or on the device of `like`, on that device."""
    return backend_of(like).indices(indices, like) if isinstance(indices, np.ndarray) else indices


def move_values(values: Array, like: Array) -> Array:
    """Return `values`, which are on the host or on the device of `like`, on that device."""
    return backend_of(like).take_over(values, like) if isinstance(values, np.ndarray) else values


_squared_error = compiled()(squared_error)


def scattered(
    columns: Sequence[Any], values: Any, shape: tuple[int, ...], like: Array, rest: float = 0
) -> Array:
    """Return host entries as a dense array beside `like`, which holds `rest` elsewhere."""
    require_memory(shape, like, "the dense tensor")
    array = np.full(shape, rest, values.dtype)
    array[tuple(columns)] = values
    return backend_of(like).take_over(array, like)


def is_rounding(loss: float, model: Model) -> bool:
    """Return whether a loss over unlisted zeros, which is a difference, has lost its digits."""
    return bool(loss < 1e4 * float(model.backend.xp.finfo(model.dtype).eps) * model._mass())


@record
class Entries(Wrapped):
    """What both kinds share. There is a copy of the entries sorted by each mode.

    Attributes
    ----------
    dense : Dense
        The values, as a vector.
    columns : tuple of arrays
        Their indices in each mode, sorted by the first mode, then the second, and so on.
    by_mode : tuple of ByRow
    """

    dense: Dense
    columns: tuple[Array, ...]
    by_mode: tuple[ByRow, ...]
    shape: tuple[int, ...] = static()
    has_orders: bool = static(default=False)

    heaviest = typical_weight = 1.0
    has_unlisted_zeros = True

    @property
    def coverage(self) -> float:
        """The share of entries that are observed."""
        return (
            1.0
            if self.has_unlisted_zeros
            else max(self.like.shape[0] / math.prod(self.shape), 1e-300)
        )

    seen_share = coverage

    @classmethod
    def of(
        cls, columns: Sequence[Array], values: Array, shape: tuple[int, ...], like: Array
    ) -> Self:
        """Prepare sorted, distinct entries for the device of `like`, there or on the host."""
        dense = Dense.of(values, (0,))
        main = tuple(_move_indices(column, like) for column in columns)
        on_device, by_mode = move_values(dense.array, like), []
        for mode in range(len(shape)):
            order, ordered, starts = _sorted_by(columns, dense.array, shape, mode)
            others = _other_modes(shape, mode)
            own, own_values = tuple(main[other] for other in others), on_device
            if order is not None:
                own = tuple(_move_indices(gathered(columns[m], order), like) for m in others)
                own_values = move_values(ordered, like)
            del order
            by_mode.append(ByRow(_move_indices(starts, like), own, own_values, None))
        return cls(dataclasses.replace(dense, array=on_device), main, tuple(by_mode), shape)

    def with_orders(self) -> Self:
        """Return the data able to contract other numbers than its values."""
        if self.has_orders:
            return self
        columns = self.columns if self.backend.is_on_gpu(self.like) else self.host_columns()
        xp = backend_of(columns[0]).xp
        placeholders = xp.zeros_like(columns[0], dtype=xp.bool)
        orders = (_sorted_by(columns, placeholders, self.shape, m)[0] for m in range(len(columns)))
        by_mode = (
            rows if order is None else rows._replace(order=_move_indices(order, self.like))
            for rows, order in zip(self.by_mode, orders, strict=True)
        )
        return dataclasses.replace(self, by_mode=tuple(by_mode), has_orders=True)

    @property
    def gain(self) -> float:
        """What the values are multiplied by, for a norm of one."""
        return self.dense.gain

    def host_columns(self) -> list[Any]:
        """Return the indices on the host."""
        return [self.backend.to_numpy(column) for column in self.columns]

    def with_zeros(self) -> Self:
        """Return the data itself, since it stores nothing that is missing."""
        return self

    def blocks(self) -> Iterator[tuple[slice, ...]]:
        """Yield the one block, of all the entries."""
        yield (slice(None),)

    def values_in(self, block: Any) -> Array:
        """Return the values."""
        return self.like

    def weights_in(self, block: Any) -> None:
        """Return no weights."""

    def fitted_in(self, model: Model, block: Any) -> Array:
        """Return a model's values at the entries."""
        return model._at(self.columns)

    def index_of(self, block: Any, offsets: Sequence[int]) -> tuple[int, ...]:
        """Return the coordinates of an entry."""
        return tuple(int(column[offsets[0]]) for column in self.host_columns())

    def _by_row(self, entries: Array, mode: int) -> Array:
        assert self.has_orders
        order = self.by_mode[mode].order
        return entries if order is None else take_rows(entries, order)

    def with_values(self, array: Array) -> Self:
        """Return the data, which has its orders, with other values at their own scale."""
        by_mode = (r._replace(values=self._by_row(array, m)) for m, r in enumerate(self.by_mode))
        return dataclasses.replace(
            self, dense=self.dense.with_values(array), by_mode=tuple(by_mode)
        )

    def _picks(self, factors: Sequence[Array], mode: int, multiplier: Any = None) -> Picks:
        others = [factors[other] for other in _other_modes(self.shape, mode)]
        others = others if multiplier is None else with_multiplier(others, multiplier)
        return Picks(self.by_mode[mode].columns, others)

    def add_contracted(
        self, total: Array, entries: Array, block: Any, factors: Any, mode: int, memo: Memo
    ) -> Array:
        """Add the MTTKRP of numbers for the entries to a total. The data must have its orders."""
        starts, picks = self.by_mode[mode].starts, self._picks(factors, mode)
        return total + self.backend.row_sums(starts, self._by_row(entries, mode), picks)

    def rhs(self, factors: Sequence[Array], mode: int, memo: Memo) -> Array:
        """Return the right-hand side of `quadratic`."""
        rows, conjugates = self.by_mode[mode], [self.backend.conj(each) for each in factors]
        picks = self._picks(conjugates, mode, self.dense.gain)
        return self.backend.row_sums(rows.starts, rows.values, picks)

    def core(self, matrices: Mapping[int, Array]) -> Array:
        """Return the values times matrices along their modes, as if no entry were missing."""
        skip = min(range(len(self.shape)), key=lambda mode: (mode in matrices, self.shape[mode]))
        last = {skip: matrices[skip]} if skip in matrices else {}
        return self.project(matrices, skip, {}).deferring(last).dense() / self.seen_share

    def project(self, matrices: Mapping[int, Array], skip: int, memo: Memo) -> Projection:
        """Multiply the zero-filled values by matrices along their modes, but for one."""
        backend, rows, others = self.backend, self.by_mode[skip], _other_modes(self.shape, skip)
        ranks = tuple(matrices[m].shape[0] if m in matrices else self.shape[m] for m in others)
        require_memory((3, self.shape[skip], *ranks), self.like, "the rank")
        factors = [
            matrices[mode].mT if mode in matrices else backend.eye(self.shape[mode], self.like)
            for mode in others
        ]
        if len(others) == 1:
            tensor = backend.row_sums(rows.starts, rows.values, Picks(rows.columns, factors))
        else:
            sides = (slice(halve(ranks)), slice(halve(ranks), None))
            left, right = (Picks(rows.columns[side], _spread(factors[side])) for side in sides)
            tensor = backend.row_outers(rows.starts, rows.values, left, right)
        tensor = backend.reshape(tensor, (self.shape[skip], *ranks))
        return Projection(tensor, (skip, *others), allowance(tensor))


def _spread(factors: Sequence[Array]) -> list[Array]:
    """Repeat columns, so that the product of rows becomes the Kronecker product of the given."""
    xp, ranks = backend_of(factors[0]).xp, [factor.shape[1] for factor in factors]
    spread = []
    for at, factor in enumerate(factors):
        shape = (factor.shape[0], math.prod(ranks[:at]), ranks[at], math.prod(ranks[at + 1 :]))
        spread.append(xp.reshape(xp.broadcast_to(factor[:, None, :, None], shape), (shape[0], -1)))
    return spread


@record
class Sparse(Entries):
    """A tensor that is zero but for some entries."""

    @property
    def count(self) -> float:
        """The number of entries, with the zeros."""
        return float(min(math.prod(self.shape), 10**300))

    def add_contracted(
        self, total: Array, entries: Array | None, block: Any, factors: Any, mode: int, memo: Memo
    ) -> Array:
        """Add the MTTKRP of numbers for the listed entries, or of ones for all, to a total."""
        if entries is None:
            return total + others_sums(factors, mode)
        return super().add_contracted(total, entries, block, factors, mode, memo)

    def densified(self) -> Dense:
        """Return the same data as a dense array."""
        values = self.backend.to_numpy(self.like)
        array = scattered(self.host_columns(), values, self.shape, self.like)
        return dataclasses.replace(self.dense, array=array, axes=tuple(range(array.ndim)))

    def quadratic(self, factors: Sequence[Array], mode: int, memo: Memo) -> Quadratic:
        """Return the problem of one CP factor, with the others held."""
        forget(memo, mode)
        return Quadratic(others_gram(factors, mode, memo), self.rhs(factors, mode, memo))

    def loss(self, model: Model) -> float:
        """Return the squared norm of the residual."""
        loss, backend = float(_squared_error(self, model)), self.backend
        if not is_rounding(loss, model):
            return loss
        listed = float(sum(part.squared_error() for part in parts(self, model)))
        model = model._mapped(backend.to_numpy)
        return listed + energy_beyond(model, listed_energy(model, self.host_columns()))


@record
class Listed(Entries):
    """A tensor of which only some entries are observed."""

    has_unlisted_zeros = False

    @property
    def count(self) -> float:
        """The number of observed entries."""
        return int(self.like.shape[0])

    def add_contracted(self, total: Array, entries: Array | None, *rest: Any) -> Array:
        """Add the MTTKRP of numbers for the entries, or of ones, to a total."""
        entries = self.backend.xp.ones_like(self.like) if entries is None else entries
        return super().add_contracted(total, entries, *rest)

    def quadratic(self, factors: Sequence[Array], mode: int, memo: Memo) -> Quadratic:
        """Return the problem of one CP factor, with one Gram matrix for each row."""
        backend = self.backend
        left, right = (self._picks(f, mode) for f in (factors, list(map(backend.conj, factors))))
        ones = backend.xp.ones_like(self.like)
        grams = backend.row_outers(self.by_mode[mode].starts, ones, left, right)
        return Quadratic(grams, self.rhs(factors, mode, memo))

    def loss(self, model: Model) -> float:
        """Return the sum of squared residuals."""
        return float(_squared_error(self, model))

    def seen_slices(self) -> list[Any]:
        """Return, for each mode, which of its slices have an entry, on the host."""
        return [np.diff(self.backend.to_numpy(rows.starts)) > 0 for rows in self.by_mode]
