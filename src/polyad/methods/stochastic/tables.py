"""Each model as tables of which an entry reads one row, with the derivatives by those rows.

There is a table for each mode, and then one whose only row every entry reads.
"""

import math
from collections.abc import Callable, Sequence

from polyad.backend import Array, backend_of, record, static
from polyad.models.cp import CPTensor
from polyad.models.train import TensorTrain
from polyad.models.tucker import TuckerTensor

Slopes = Callable[[Array], Array]
"""Gives the multipliers of a batch's derivatives, from the model's values."""


def _outer(first: Array, second: Array) -> Array:
    """Return the flattened outer product of each pair of rows."""
    return backend_of(first).reshape(first[:, :, None] * second[:, None, :], (first.shape[0], -1))


@record
class CPTables:
    """The factors, and the weights."""

    def of(self, model: CPTensor) -> tuple[Array, ...]:
        """Return a model's tables."""
        return (*model.factors, model.weights[None, :])

    def model(self, tables: Sequence[Array]) -> CPTensor:
        """Return the model of some tables."""
        return CPTensor(tables[-1][0, :], tuple(tables[:-1]))

    def derivatives(self, rows: Sequence[Array], slopes: Slopes) -> list[Array]:
        """Return each entry's weighted derivative by its rows, summed for the last table."""
        xp, prefixes = backend_of(rows[0]).xp, [rows[-1]]
        for row in rows[:-1]:
            prefixes.append(prefixes[-1] * row)
        suffix, found = slopes(prefixes.pop() @ xp.ones_like(rows[0][0, :]))[:, None], []
        for prefix, row in zip(prefixes[::-1], rows[-2::-1], strict=True):
            found.append(prefix * suffix)
            suffix = suffix * row
        return [*found[::-1], backend_of(suffix).real(xp.ones_like(suffix[:, :1]).mT @ suffix)]


@record
class TuckerTables:
    """The factors, and the core."""

    def of(self, model: TuckerTensor) -> tuple[Array, ...]:
        """Return a model's tables."""
        return (*model.matrices.values(), model.backend.reshape(model.core, (1, -1)))

    def model(self, tables: Sequence[Array]) -> TuckerTensor:
        """Return the model of some tables."""
        *factors, core = tables
        ranks = tuple(factor.shape[1] for factor in factors)
        return TuckerTensor(backend_of(core).reshape(core, ranks), tuple(factors))

    def derivatives(self, rows: Sequence[Array], slopes: Slopes) -> list[Array]:
        """Return each entry's weighted derivative by its rows, summed for the last table."""
        backend, (first, *others, core) = backend_of(rows[0]), rows
        core = backend.reshape(core, (first.shape[1], -1))
        partial, partials = first @ core, []
        for row in others:
            partials.append(backend.reshape(partial, (*row.shape, -1)))
            partial = backend.matvec(partials[-1].mT, row)
        suffix, found = slopes(partial[:, 0])[:, None], []
        for partial, row in zip(partials[::-1], others[::-1], strict=True):
            found.append(backend.matvec(partial, suffix))
            suffix = _outer(row, suffix)
        return [suffix @ core.mT, *found[::-1], backend.reshape(first.mT @ suffix, (1, -1))]


@record
class TrainTables:
    """The cores, with a slice in each row, and a scale."""

    ranks: tuple[int, ...] = static()

    def of(self, model: TensorTrain) -> tuple[Array, ...]:
        """Return a model's tables."""
        backend = model.backend
        cores = (backend.contiguous(backend.permute(core, (1, 0, 2))) for core in model.cores)
        tables = [
            backend.reshape(core, (core.shape[0], math.prod(core.shape[1:]))) for core in cores
        ]
        return (*tables, backend.xp.ones_like(tables[0][:1, :1]))

    def _slices(self, tables: Sequence[Array]) -> list[Array]:
        shapes = zip(self.ranks, self.ranks[1:], strict=False)
        reshape = backend_of(tables[0]).reshape
        return [reshape(table, (-1, *shape)) for table, shape in zip(tables, shapes, strict=False)]

    def model(self, tables: Sequence[Array]) -> TensorTrain:
        """Return the model of some tables."""
        cores = (backend_of(each).permute(each, (1, 0, 2)) for each in self._slices(tables))
        return TensorTrain(tuple(cores)).scaled(tables[-1][0, 0])

    def derivatives(self, rows: Sequence[Array], slopes: Slopes) -> list[Array]:
        """Return each entry's weighted derivative by its rows, summed for the last table."""
        backend, slices = backend_of(rows[0]), self._slices(rows)
        prefixes = [backend.xp.broadcast_to(rows[-1], (rows[0].shape[0], 1))]
        for matrices in slices:
            prefixes.append(backend.matvec(matrices.mT, prefixes[-1]))
        suffix, found = slopes(prefixes.pop()[:, 0])[:, None], []
        for prefix, matrices in zip(prefixes[::-1], slices[::-1], strict=True):
            found.append(_outer(prefix, suffix))
            suffix = backend.matvec(matrices, suffix)
        return [*found[::-1], backend.xp.sum(suffix, axis=0, keepdims=True)]
