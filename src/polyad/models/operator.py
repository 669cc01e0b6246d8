"""A matrix in the form of a tensor train."""

import math
from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from polyad.algebra.arguments import as_companions, require_memory
from polyad.algebra.labels import Labels
from polyad.algebra.products import shapes_of
from polyad.algebra.train import chain
from polyad.backend import Array, backend_of, compiled, record, static
from polyad.models.base import plain_scalar
from polyad.models.derived import Derived
from polyad.models.train import TensorTrain
from polyad.models.tucker import TuckerTensor


@record
class TTMatrix(Derived):
    """A matrix whose row and column numbers are split into digits, one pair for each core.

    ``matrix @ vectors`` takes an array of shape (columns,) or (columns, any), and never forms the
    matrix.

    Parameters
    ----------
    cores : sequence of arrays
        Of shape (left rank, rows, columns, right rank). The first digit varies slowest.

    Examples
    --------
    >>> doubling = pa.TTMatrix([np.eye(2)[None, :, :, None]] * 20).scaled(2)
    >>> doubling.shape, float((doubling @ np.ones(2**20)).mean())
    ((1048576, 1048576), 2.0)
    """

    cores: tuple[Array, ...]
    labels: Labels | None = static(default=None, kw_only=True)

    __array_ufunc__ = None

    def __post_init__(self) -> None:
        cores = as_companions(self.cores, "cores")
        if any(core.ndim != 4 for core in cores):
            raise ValueError(f"cores must each have four axes; got shapes {shapes_of(cores)}")
        vars(self).update(cores=tuple(cores))
        self.to_train()

    @property
    def row_shape(self) -> tuple[int, ...]:
        """The sizes of the rows' digits."""
        return tuple(core.shape[1] for core in self.cores)

    @property
    def column_shape(self) -> tuple[int, ...]:
        """The sizes of the columns' digits."""
        return tuple(core.shape[2] for core in self.cores)

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of the matrix."""
        return math.prod(self.row_shape), math.prod(self.column_shape)

    @property
    def rank(self) -> tuple[int, ...]:
        """The ranks on either side of each core, beginning and ending with 1."""
        return (1, *(core.shape[3] for core in self.cores))

    @property
    def T(self) -> Self:
        """The transpose."""
        cores = tuple(self.backend.permute(core, (0, 2, 1, 3)) for core in self.cores)
        return self._with(cores=cores, labels=self.labels and self.labels.of_modes([1, 0]))

    def scaled(self, multiplier: Any) -> Self:
        """Return the model times a scalar."""
        cores = (*self.cores[:-1], self.cores[-1] * plain_scalar(multiplier))
        return type(self)(cores, labels=self.labels)

    def to_train(self) -> TensorTrain:
        """Return the train whose modes are the pairs of digits."""
        reshape = self.backend.reshape
        return TensorTrain(tuple(reshape(c, (c.shape[0], -1, c.shape[3])) for c in self.cores))

    def __matmul__(self, vectors: Any) -> Array:
        if hasattr(vectors, "n_parameters"):
            return NotImplemented
        *cores, array = as_companions([*self.cores, vectors], "the matrix and the vectors")
        if array.ndim not in (1, 2) or array.shape[0] != self.shape[1]:
            raise ValueError(
                f"the vectors must have shape ({self.shape[1]},) or ({self.shape[1]}, any); "
                f"got {tuple(array.shape)}"
            )
        with self.backend.numerics(array):
            return _times(self._with(cores=tuple(cores)), array)

    def __rmatmul__(self, vectors: Any) -> Array:
        array = as_companions([self.cores[0], vectors], "the matrix and the vectors")[1]
        return self.T @ array if array.ndim == 1 else (self.T @ array.mT).mT

    def _basic(self) -> TuckerTensor:
        return TuckerTensor(self.to_dense(), (None, None))

    def _norm(self) -> Array:
        return self.to_train()._norm()

    def _square_by_grams(self) -> Array:
        return self.to_train()._square_by_grams()

    def _factor(self, mode: int) -> None:
        return None

    def _dense(self) -> Array:
        backend, count = self.backend, len(self.cores)
        pairs = backend.reshape(
            self.to_train()._dense(), sum((c.shape[1:3] for c in self.cores), ())
        )
        return backend.permute(pairs, (*range(0, 2 * count, 2), *range(1, 2 * count, 2)))

    def _restricted(self, rows: Sequence[slice | Array]) -> Any:
        backend, like = self.backend, self.cores[0]
        picks = [
            backend.indices(np.arange(*each.indices(size)), like)
            if isinstance(each, slice)
            else each
            for each, size in zip(rows, self.shape, strict=True)
        ]
        grid = backend.xp.broadcast_arrays(picks[0][:, None], picks[1][None, :])
        entries = self._at([backend.xp.reshape(each, (-1,)) for each in grid])
        return TuckerTensor(backend.reshape(entries, tuple(grid[0].shape)), (None, None))

    def _entries(self, columns: Sequence[Array]) -> Array:
        (row, column), digits = columns, list[Array]()
        for core in self.cores[::-1]:
            _, height, width, _ = core.shape
            digits.append(row % height * width + column % width)
            row, column = row // height, column // width
        return self.to_train()._at(digits[::-1])


@compiled()
def _times(model: TTMatrix, array: Array) -> Array:
    """Apply one core at a time to (rows done, rank and digit, columns to come)."""
    backend, rest, done, cores = model.backend, array, 1, list(model.cores)
    while cores:
        core = cores.pop(0)
        # Small cores are taken together, since each pass costs as much as a few multiplications.
        while cores and core.shape[1] * core.shape[2] * math.prod(cores[0].shape[1:3]) <= 256:
            core = _merged(core, cores.pop(0))
        left, height, width, right = core.shape
        matrix = backend.reshape(
            backend.permute(core, (1, 3, 0, 2)), (height * right, left * width)
        )
        rest = backend.reshape(backend.contiguous(rest), (done, left * width, -1))
        require_memory((2, done, height * right, rest.shape[2]), array, "the product")
        rest, done = backend.product(matrix, rest), done * height
    return backend.reshape(rest, (done, *array.shape[1:]))


def _merged(first: Array, second: Array) -> Array:
    backend, (left, height, width, _), right = backend_of(first), first.shape, second.shape[3]
    flat = [backend.reshape(core, (core.shape[0], -1, core.shape[3])) for core in (first, second)]
    both = backend.reshape(chain(flat), (left, height, width, *second.shape[1:]))
    both = backend.permute(both, (0, 1, 3, 2, 4, 5))
    return backend.reshape(both, (left, height * second.shape[1], -1, right))
