"""A list of entries in partitions, each of which is prepared once and stays on its worker."""

import dataclasses
import functools
import math
from typing import Any

import numpy as np

from polyad.algebra.twofold import Twofold
from polyad.data.entrywise import parts
from polyad.data.partitioned import base
from polyad.data.partitioned.blocks import Blocks, Index, Sums
from polyad.data.partitioned.scheduler import Scheduler
from polyad.data.sparse import Entries, is_rounding
from polyad.data.sparse_tensor import SparseTensor
from polyad.data.unlisted import energy_beyond, listed_energy
from polyad.errors import TooLargeError
from polyad.models.base import Model

_ENTRIES = 2**23  # In a partition.


def _prepare(index: Index, part: Any, unlisted: str, counted: bool) -> Entries | ValueError | None:
    *columns, values = (part[0][name].to_numpy() for name in part[0].columns)
    shape = tuple(map(len, index))
    try:
        tensor = SparseTensor._taking([*columns, values], shape, "zero" if counted else unlisted)
    except ValueError as error:
        return error
    if counted and unlisted == "missing":
        tensor = SparseTensor._taking([*tensor._columns, tensor._values], shape, unlisted)
    return tensor._prepared if tensor.nnz else None


def _survey(index: Index, data: Any) -> Sums:
    if not isinstance(data, Entries):
        return {("faults", ()): [data]}
    counts = (np.diff(rows.starts).astype(float) for rows in data.by_mode)
    found = base.surveyed(index, data, None if data.has_unlisted_zeros else list(counts))
    return found | {("entries", ()): data.like.shape[0]}


def _at_scale(scale: float, data: Entries) -> Entries:
    """Return a partition as a part of the unit-norm whole."""
    dense = dataclasses.replace(data.dense, gain=data.gain * (data.scale / scale))
    return dataclasses.replace(data, dense=dense)


def _listed(index: Index, part: Any, local: base.Local, model: Model, exact: bool) -> Sums:
    data = local(part)
    (own,) = parts(data, model)
    energy = listed_energy(model, data.columns) if exact else data.backend.dot(*[own.fitted] * 2)
    return {("loss", ()): float(own.squared_error()), ("energies", ()): [energy]}


class PartitionedTensor:
    """A sparse tensor whose entries are the rows of a Dask DataFrame. `from_table` makes one.

    The first fit prepares it, for all later fits on the same scheduler.
    """

    def __init__(
        self, frame: Any, shape: tuple[int, ...], rows: int, unlisted: str, counted: bool
    ) -> None:
        self.shape, self.ndim, self.unlisted = shape, len(shape), unlisted
        self.dtype, self.rows = frame.dtypes.iloc[-1], rows
        self._frame, self._counted, self._data = frame, counted, list[PartitionedEntries]()

    def as_data(self, scheduler: Scheduler) -> "PartitionedEntries":
        """Return the tensor as a kind of data."""
        if not self._data or self._data[0].scheduler.client is not scheduler.client:
            self._data = [PartitionedEntries(self, scheduler)]
        return self._data[0]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        raise TypeError(
            "only cp and tucker take a partitioned table; for the rest, compute() the DataFrame"
        )

    def __repr__(self) -> str:
        return (
            f"PartitionedTensor(shape={self.shape}, rows={self.rows}, unlisted={self.unlisted!r})"
        )


class PartitionedEntries(base.Partitioned):
    """The partitions of a sparse tensor. No coordinate is in two of them."""

    is_sparse = True
    _rounds = 4

    def __init__(self, tensor: PartitionedTensor, scheduler: Scheduler) -> None:
        super().__init__(tensor.shape, np.zeros(1, tensor.dtype), scheduler)
        self.has_unlisted_zeros = tensor.unlisted == "zero"
        self._frame, self._rows, self._count = tensor._frame, tensor.rows, 0
        self._options = (tensor.unlisted, tensor._counted)
        # There is a copy of the entries for each mode. A cluster can spill them to its disks.
        needed = tensor.rows * tensor.ndim * (4 * tensor.ndim + tensor.dtype.itemsize)
        if scheduler.client is None and needed > 1.5 * scheduler.budget:
            raise TooLargeError(
                f"the prepared entries need {needed / 1e9:,.1f} GB; start a distributed.Client, "
                "whose workers can spill them to disk"
            )

    @functools.cached_property
    def _blocks(self) -> Blocks:
        scheduler, threads = self.scheduler, sum(self.scheduler.threads.values())
        count = threads * math.ceil(self._rows / _ENTRIES / threads)
        # Rows of one coordinate must meet, or the norm would not be that of their sum.
        longest = self._frame.columns[int(np.argmax(self.shape))]
        frame = self._frame
        frame = (
            frame.repartition(npartitions=1)
            if count == 1
            else frame.shuffle(
                longest, npartitions=count, ignore_index=True, shuffle_method="tasks"
            )
        )
        own = frame.to_delayed()
        indices, keys = [tuple(map(range, self.shape))] * len(own), [[each.key] for each in own]
        blocks = Blocks.of(scheduler, self.like, indices, keys, dict(own[0].dask), False)
        return blocks.mapped(_prepare, *self._options)

    @functools.cached_property
    def facts(self) -> base.Facts:
        """The norm, and what is observed."""
        sums = self._blocks.total(_survey)
        self._count = sums.get(("entries", ()), 0)
        if not sums and self.has_unlisted_zeros:
            return base.Facts(1.0, 0.0, 1.0, 0.0, None)
        return base.facts_from(sums, self.shape)

    @functools.cached_property
    def _prepared(self) -> tuple[Blocks, base.Local]:
        return self._blocks, functools.partial(_at_scale, self.scale)

    @property
    def work(self) -> int:
        """The size of a dense tensor whose contractions cost as much."""
        return 12 * self._count if self.energy else 1

    def loss(self, model: Model) -> float:
        """Return the squared norm of the residual, over any unlisted zeros too."""
        if not self.has_unlisted_zeros:
            return super().loss(model)
        sums = self._total(_listed, model, False)
        beyond = model._squared_norm() - sum(sums.get(("energies", ()), ()))
        loss = float(sums.get(("loss", ()), 0.0) + beyond)
        if not (sums and is_rounding(loss, model)):
            return loss
        sums = self._total(_listed, model, True)
        listed = functools.reduce(Twofold.plus, sums["energies", ()])
        return float(sums["loss", ()] + energy_beyond(model, listed))
