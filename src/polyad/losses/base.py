"""What a loss tells the solvers."""

import abc
import math
from typing import Any, ClassVar

from polyad.backend import Array, record


class Loss(abc.ABC):
    """A loss of a model's entry against the data's."""

    name: ClassVar[str]
    robust: ClassVar[bool] = False
    """Whether it expects outliers."""
    nonnegative: bool = False
    """Whether it needs non-negative factors."""
    scale_free: ClassVar[bool] = False
    """Whether scaling the data only scales the best model."""
    linear_at_zero: ClassVar[bool] = False
    """Whether its value for a zero of the data is the model's entry."""
    takes_complex: ClassVar[bool] = False
    predicts_data: ClassVar[bool] = False
    """Whether the model's entry estimates the data's, and not such a thing as its log-odds."""
    calls_user: ClassVar[bool] = False
    """Whether it runs code that must see the arrays of the user's library."""
    wants: ClassVar[str] = ""
    """What the data's entries must be, if `refuses` has any to refuse."""

    @abc.abstractmethod
    def value(self, data: Array, model: Array) -> Array:
        """Return the loss of each entry."""

    @abc.abstractmethod
    def derivative(self, data: Array, model: Array) -> Array:
        """Return the derivative by each of the model's entries."""

    def least(self, data: Array) -> Any:
        """Return the part of the loss that no model can remove."""
        return 0.0

    def refuses(self, data: Array) -> Array:
        """Return which entries of the data are impossible."""
        return data != data

    def certain(self, square: float) -> float:
        """Return the typical size of a model whose odds run off, given the data's mean square."""
        return math.inf

    def in_units(self, scale: float) -> "Loss":
        """Return the loss for data that has been divided by a scale."""
        return self

    def adapted(self, spread: Array) -> "Loss":
        """Return the loss with any threshold set from the size of a typical residual."""
        return self

    @property
    def adapts(self) -> bool:
        """Whether it must be `adapted` before its value is asked for."""
        return False

    def for_gradients(self, scale: float, mean: float) -> "Rescaled":
        """Return the loss for unit-norm data, whose typical entry has the size `mean`."""
        if self.scale_free:
            return Rescaled(self.in_units(scale * mean), 1 / mean)
        return Rescaled(self, scale)


class SplitLoss(Loss):
    """A loss that ADMM can take, by its proximal operator."""

    @abc.abstractmethod
    def prox(self, guess: Array, data: Array, step: Any, spread: Array) -> Array:
        """Return the minimiser of ``step * loss + |result − guess|² / 2``.

        `spread` is the size of a typical residual.
        """

    @abc.abstractmethod
    def step(self, spread: Array, mean: Any) -> Any:
        """Return a step that suits the loss's curvature, given the data's mean magnitude."""

    def unit(self, mean: float) -> float:
        """Return the multiplier that makes the loss a square, as penalties expect."""
        return mean

    def in_units(self, scale: float) -> "SplitLoss":
        """Return the loss for data that has been divided by a scale."""
        return self


@record
class Rescaled:
    """A loss of entries times `ratio`, in the squared units that penalties expect."""

    loss: Loss
    ratio: float

    def _own(self, data: Array, model: Array) -> tuple[Array, Array]:
        # The likelihoods divide by the model, and take its logarithm.
        floor = 1e-10 if self.loss.nonnegative else 0.0
        return data * self.ratio, model * self.ratio + floor

    def value(self, data: Array, model: Array) -> Array:
        """Return the loss of each entry, above the least that is possible."""
        data, model = self._own(data, model)
        return (self.loss.value(data, model) - self.loss.least(data)) / self.ratio / self.ratio

    def derivative(self, data: Array, model: Array) -> Array:
        """Return the derivative by each of the model's entries."""
        return self.loss.derivative(*self._own(data, model)) / self.ratio

    def adapted(self, spread: Array) -> "Rescaled":
        """Return the loss with any threshold set from the size of a typical residual."""
        return Rescaled(self.loss.adapted(spread * self.ratio), self.ratio)
