"""Losses of the residual alone."""

import copy
from typing import Any, ClassVar

from polyad.algebra.arguments import as_number
from polyad.algebra.scaling import phases_of
from polyad.backend import Array, backend_of, record
from polyad.losses.base import Loss, SplitLoss

# The threshold of 1.35 standard deviations, over the mean magnitude of a Gaussian.
_THRESHOLD = 1.7


def typical_residual(misses: Array, shares: Array | None = None) -> Array:
    """Return the mean magnitude, with each capped at three times that mean.

    `shares` are the residuals' weights, and sum to one.
    """
    xp = backend_of(misses).xp
    sizes = capped = xp.abs(misses)
    for _ in range(10):
        spread = xp.mean(capped) if shares is None else xp.sum(capped * shares)
        capped = xp.minimum(sizes, 3 * spread)
    return spread + xp.max(sizes) * float(xp.finfo(sizes.dtype).eps)


def _clipped(values: Array, limit: Any) -> Array:
    xp = backend_of(values).xp
    sizes = xp.abs(values)
    return values * xp.where(sizes > limit, limit / xp.where(sizes > 0, sizes, 1.0), 1.0)


@record
class Squares(Loss):
    """Half the squared residual, for solvers that go entry by entry."""

    name: ClassVar[str] = "gaussian"
    takes_complex = scale_free = predicts_data = True

    def value(self, data: Array, model: Array) -> Array:
        """Return the loss of each entry."""
        return backend_of(model).xp.abs(model - data) ** 2 / 2

    def derivative(self, data: Array, model: Array) -> Array:
        """Return the residual."""
        return model - data


@record
class Absolute(SplitLoss):
    """The magnitude of the residual."""

    name: ClassVar[str] = "l1"
    robust: ClassVar[bool] = True
    takes_complex = scale_free = predicts_data = True

    def value(self, data: Array, model: Array) -> Array:
        """Return the loss of each entry."""
        return backend_of(model).xp.abs(model - data)

    def derivative(self, data: Array, model: Array) -> Array:
        """Return the residual's sign, or phase."""
        return backend_of(model).xp.where(model == data, 0.0, phases_of(model - data))

    def prox(self, guess: Array, data: Array, step: Any, spread: Array) -> Array:
        """Move towards the data, by at most the step."""
        return guess + _clipped(data - guess, step)

    def step(self, spread: Array, mean: Any) -> Any:
        """Return the size of a typical residual."""
        return spread


@record
class Huber(SplitLoss):
    """Half the squared residual up to a threshold, and linear beyond it.

    Parameters
    ----------
    threshold : float, optional
        In the units of the data. By default it follows the residuals, at 1.35 standard deviations
        of their bulk.

    Examples
    --------
    >>> X = np.ones((9, 8, 7))
    >>> X[0, 0, 0] = 1000
    >>> float(pa.cp(X, 1, loss=pa.Huber(0.01)).model[0, 0, 0].round(2))
    1.0
    """

    threshold: Any = None
    name: ClassVar[str] = "huber"
    robust: ClassVar[bool] = True
    takes_complex = scale_free = predicts_data = True

    def __post_init__(self) -> None:
        if self.threshold is not None and as_number(self.threshold, "Huber's threshold") == 0:
            raise ValueError("Huber's threshold must be above 0; for 0, use loss='l1'")

    def value(self, data: Array, model: Array) -> Array:
        """Return the loss of each entry."""
        xp = backend_of(model).xp
        sizes = xp.abs(model - data)
        within = xp.where(sizes > self.threshold, self.threshold, sizes)
        return within * (sizes - within / 2)

    def derivative(self, data: Array, model: Array) -> Array:
        """Return the residual, clipped."""
        return _clipped(model - data, self.threshold)

    @property
    def adapts(self) -> bool:
        """Whether the threshold follows the residuals."""
        return self.threshold is None

    def adapted(self, spread: Array) -> Loss:
        """Return the loss with a threshold."""
        loss = copy.copy(self)
        vars(loss)["threshold"] = _THRESHOLD * spread if self.adapts else self.threshold
        return loss

    def prox(self, guess: Array, data: Array, step: Any, spread: Array) -> Array:
        """Move part of the way to the data, by at most the step times the threshold."""
        threshold = _THRESHOLD * spread if self.adapts else self.threshold
        return guess + _clipped((data - guess) * (step / (1 + step)), step * threshold)

    def step(self, spread: Array, mean: Any) -> Any:
        """Return the reciprocal of the curvature, or more where most residuals are beyond it."""
        ratio = spread * 0 if self.adapts else spread / self.threshold
        return backend_of(spread).at_least(ratio, 1.0)

    def unit(self, mean: float) -> float:
        """Return one, since the loss is a square already."""
        return 1.0

    def in_units(self, scale: float) -> SplitLoss:
        """Divide the threshold."""
        return self if self.adapts else Huber(float(self.threshold) / scale)
