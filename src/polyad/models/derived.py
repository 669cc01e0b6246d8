"""Models that leave most of the shared interface to an equal model of a basic kind."""

import abc
from collections.abc import Mapping, Sequence
from typing import Any

from polyad.backend import Array, arrays_in
from polyad.models.base import Model


class Derived(Model):
    """A model that is a CP, Tucker or train model with more structure."""

    @abc.abstractmethod
    def _basic(self) -> Any:
        """Return the same tensor as a `CPTensor`, `TuckerTensor` or `TensorTrain`."""

    @property
    def arrays(self) -> tuple[Array, ...]:
        """Every array of the model."""
        return tuple(arrays_in(self))

    @property
    def batch_shape(self) -> tuple[int, ...]:
        """Empty: these models come one at a time."""
        return ()

    def _norm(self) -> Array:
        return self._basic()._norm()

    def _transposed(self, axes: Sequence[int]) -> Any:
        return self if list(axes) == sorted(axes) else self._basic()._transposed(axes)

    def _multiplied(self, matrices: Mapping[int, Array]) -> Any:
        return self._basic()._multiplied(matrices)

    def _patterns(self, mode: int) -> Any:
        return self._basic()._patterns(mode)

    def _factor(self, mode: int) -> Array | None:
        return self._basic()._factor(mode)

    def _split(self, mode: int) -> Any:
        return self._basic()._split(mode)

    def _restricted(self, rows: Sequence[slice | Array]) -> Any:
        return self._basic()._restricted(rows)

    def _dense(self) -> Array:
        return self._basic()._dense()

    def _entries(self, columns: Sequence[Array]) -> Array:
        return self._basic()._at(columns)

    @property
    def _entry_cost(self) -> int:
        return 1
