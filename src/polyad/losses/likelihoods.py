"""Negative log-likelihoods of counts, and of binary and positive data (Hong et al., 2020)."""

import math
from typing import Any, ClassVar

from polyad.backend import Array, backend_of, record
from polyad.losses.base import Loss, SplitLoss


def _times_log(weight: Array, values: Array) -> Array:
    """Return ``weight * log(values)``, which is zero where the weight is."""
    xp = backend_of(values).xp
    return weight * xp.log(xp.where(weight > 0, values, 1.0))


@record
class Poisson(SplitLoss):
    """``m − x log m``, for counts with mean ``m``."""

    name: ClassVar[str] = "poisson"
    nonnegative = scale_free = predicts_data = True
    linear_at_zero: ClassVar[bool] = True
    wants: ClassVar[str] = "no negative entry"

    def value(self, data: Array, model: Array) -> Array:
        """Return the loss of each entry."""
        return model - _times_log(data, model)

    def derivative(self, data: Array, model: Array) -> Array:
        """Return the derivative."""
        return 1 - data / model

    def least(self, data: Array) -> Any:
        """Return the loss where the model equals the data."""
        return self.value(data, data)

    def refuses(self, data: Array) -> Array:
        """Refuse negative entries."""
        return data < 0

    def prox(self, guess: Array, data: Array, step: Any, spread: Array) -> Array:
        """Return the positive root of a quadratic."""
        half = (guess - step) / 2
        return half + backend_of(guess).xp.sqrt(half * half + step * data)

    def step(self, spread: Array, mean: Any) -> Any:
        """Return the reciprocal of a typical curvature."""
        return spread * 0 + mean / 2


@record
class KullbackLeibler(Poisson):
    """``x log(x / m) − x + m``, which differs from the Poisson loss by a constant."""

    name: ClassVar[str] = "kl"

    def value(self, data: Array, model: Array) -> Array:
        """Return the loss of each entry."""
        return model - data + _times_log(data, data / model)

    def least(self, data: Array) -> Any:
        """Return zero."""
        return 0.0


@record
class Gamma(Loss):
    """``x / m + log m``, for positive data whose noise is in proportion to its mean ``m``."""

    name: ClassVar[str] = "gamma"
    nonnegative = scale_free = predicts_data = True
    wants: ClassVar[str] = "positive entries"

    def value(self, data: Array, model: Array) -> Array:
        """Return the loss of each entry."""
        return data / model + backend_of(model).xp.log(model)

    def derivative(self, data: Array, model: Array) -> Array:
        """Return the derivative."""
        return (1 - data / model) / model

    def least(self, data: Array) -> Any:
        """Return the loss where the model equals the data."""
        return 1 + backend_of(data).xp.log(data)

    def refuses(self, data: Array) -> Array:
        """Refuse entries of zero or less."""
        return data <= 0


def _odds(share: float) -> float:
    return max(share, 1e-15) / max(1 - share, 1e-15)


class _Binary(Loss):
    wants: ClassVar[str] = "entries from 0 to 1"

    def refuses(self, data: Array) -> Array:
        """Refuse what is no outcome and no share of outcomes."""
        return (data < 0) | (data > 1)


@record
class Bernoulli(_Binary):
    """``log(1 + m) − x log m``, for binary data with the odds ``m``."""

    name: ClassVar[str] = "bernoulli"
    nonnegative = True

    def value(self, data: Array, model: Array) -> Array:
        """Return the loss of each entry."""
        return backend_of(model).xp.log1p(model) - _times_log(data, model)

    def derivative(self, data: Array, model: Array) -> Array:
        """Return the derivative."""
        return 1 / (1 + model) - data / model

    def certain(self, square: float) -> float:
        """Return a hundred times the odds of the data as a whole, or of a coin."""
        return 100 * max(_odds(square), 1)


@record
class Logistic(_Binary):
    """``log(1 + exp m) − x m``, for binary data with the log-odds ``m``."""

    name: ClassVar[str] = "bernoulli-logit"

    def value(self, data: Array, model: Array) -> Array:
        """Return the loss of each entry."""
        backend = backend_of(model)
        rest = backend.xp.log1p(backend.xp.exp(-backend.xp.abs(model)))
        return backend.at_least(model, 0.0) - data * model + rest

    def derivative(self, data: Array, model: Array) -> Array:
        """Return the derivative."""
        return 1 / (1 + backend_of(model).xp.exp(-model)) - data

    def certain(self, square: float) -> float:
        """Return log-odds far beyond those of the data as a whole."""
        return 15 + abs(math.log(_odds(square)))
