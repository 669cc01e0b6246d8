"""The tensor ring model."""

from collections.abc import Mapping, Sequence
from typing import Any, Self

from polyad.algebra.arguments import as_companions, require_memory
from polyad.algebra.labels import Labels
from polyad.algebra.products import shapes_of
from polyad.algebra.train import chain
from polyad.algebra.tree import halve
from polyad.backend import Array, backend_of, record, static
from polyad.models.base import plain_scalar, take_rows
from polyad.models.derived import Derived
from polyad.models.train import TensorTrain, as_rows


def carrying(core: Array, count: int) -> Array:
    """Return a core whose two ranks also pass on an index of some size, which varies slowest."""
    backend, (left, size, right) = backend_of(core), core.shape
    shape = (count * left, size, count * right)
    require_memory(shape, core, "the train")
    eye = backend.eye(count, core)[:, None, None, :, None]
    return backend.reshape(eye * core[:, :, None, :], shape)


@record
class TensorRing(Derived):
    """A tensor whose entries are traces of products of matrices (Zhao and others, 2016).

    Parameters
    ----------
    cores : sequence of arrays
        One (left rank, size, right rank) array for each mode. The last rank equals the first.

    Examples
    --------
    >>> float(pa.TensorRing([np.ones((2, 5, 2))] * 3)[0, 0, 0])
    8.0
    """

    cores: tuple[Array, ...]
    labels: Labels | None = static(default=None, kw_only=True)

    def __post_init__(self) -> None:
        cores = as_companions(self.cores, "cores")
        shapes = shapes_of(cores)
        regular = len(shapes) > 1 and all(len(shape) == 3 and 0 not in shape for shape in shapes)
        if not regular or any(shapes[at - 1][2] != shape[0] for at, shape in enumerate(shapes)):
            raise ValueError(
                "cores must be two or more, of shape (left rank, size, right rank), with "
                f"neighbouring ranks equal and the last equal to the first; got {shapes}"
            )
        vars(self).update(cores=tuple(cores))

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of the dense tensor."""
        return tuple(core.shape[1] for core in self.cores)

    @property
    def rank(self) -> tuple[int, ...]:
        """The ranks on either side of each core. The first and the last are one bond."""
        return (self.cores[0].shape[0], *(core.shape[2] for core in self.cores))

    def scaled(self, multiplier: Any) -> Self:
        """Return the model times a scalar."""
        cores = (*self.cores[:-1], self.cores[-1] * plain_scalar(multiplier))
        return type(self)(cores, labels=self.labels)

    def to_train(self) -> TensorTrain:
        """Return the same tensor as a train, whose ranks are these times the first."""
        backend, (first, *middle, last) = self.backend, self.cores
        last = backend.reshape(backend.permute(last, (2, 0, 1)), (-1, last.shape[1], 1))
        middle = [carrying(core, self.rank[0]) for core in middle]
        return TensorTrain((as_rows(first)[None, ...], *middle, last), labels=self.labels)

    _basic = to_train

    def _transposed(self, axes: Sequence[int]) -> Any:
        if list(axes) != sorted(axes, reverse=True):
            return super()._transposed(axes)
        return self._with(cores=tuple(self.backend.permute(c, (2, 1, 0)) for c in self.cores[::-1]))

    def _multiplied(self, matrices: Mapping[int, Array]) -> Self:
        cores = (matrices[at] @ c if at in matrices else c for at, c in enumerate(self.cores))
        return self._with(cores=tuple(cores))

    def _patterns(self, mode: int) -> Self:
        backend, (left, _, right) = self.backend, self.cores[mode].shape
        eye = backend.reshape(backend.eye(left * right, self.cores[0]), (-1, left, right))
        cores = (*self.cores[:mode], backend.permute(eye, (1, 0, 2)), *self.cores[mode + 1 :])
        return self._with(cores=cores)

    def _factor(self, mode: int) -> Array:
        return as_rows(self.cores[mode])

    def _split(self, mode: int) -> Any:
        return self._patterns(mode), self._factor(mode)

    def _restricted(self, rows: Sequence[slice | Array]) -> Self:
        pairs = zip(self.cores, rows, strict=True)
        return self._with(cores=tuple(take_rows(core, each, 1) for core, each in pairs))

    def _dense(self) -> Array:
        at = halve(self.shape)
        right = self.backend.permute(chain(self.cores[at:]), (2, 1, 0))
        return as_rows(chain(self.cores[:at])) @ as_rows(right).mT

    def _entries(self, columns: Sequence[Array]) -> Array:
        backend, product = self.backend, None
        for core, column in zip(self.cores, columns, strict=True):
            picked = take_rows(backend.permute(core, (1, 0, 2)), column)
            product = picked if product is None else product @ picked
        return backend.xp.sum(backend.xp.linalg.diagonal(product), axis=1)

    @property
    def _entry_cost(self) -> int:
        return max(self.rank) ** 2
