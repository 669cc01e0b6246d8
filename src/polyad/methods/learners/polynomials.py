"""Low-rank polynomials of sparse features, and L-BFGS on a penalised loss of them.

Each product with the features costs their non-zeros times the rank. The parameters are one matrix,
with a row for each feature and a last for the constant 1. Its columns are the linear weights of
each output, and then the factors, each with `rank` columns for each output.
"""

import dataclasses
import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy.special import log_softmax

from polyad.optim.directions import QuasiNewton

PullBack = Callable[[Any], list[Any]]
Loss = Callable[[Any, Any], tuple[float, Any]]


class Anova:
    """Products of 2 to `degree` distinct features, with one factor for each degree."""

    def __init__(self, degree: int) -> None:
        self.factors, self.powers, self.constant = degree - 1, degree, 0.0

    def __call__(self, powers: Sequence[Any], factors: Sequence[Any]) -> tuple[Any, PullBack]:
        """Return each component's value, and what turns a gradient by those into the factors'."""
        found = [self._symmetric(powers[: at + 2], f[:-1]) for at, f in enumerate(factors)]

        def pull_back(slope: Any) -> list[Any]:
            gradients = [np.zeros(factor.shape) for factor in factors]
            for gradient, factor, sums in zip(gradients, factors, found, strict=True):
                for at, lower in enumerate(sums[-2::-1]):
                    gradient[:-1] += (powers[at].T @ (slope * lower)) * _power(-factor[:-1], at)
            return gradients

        return sum(sums[-1] for sums in found), pull_back

    @staticmethod
    def _symmetric(powers: Sequence[Any], factor: Any) -> list[Any]:
        """Return the elementary symmetric polynomials of the terms, by Newton's identities."""
        signed = [each @ (factor * _power(-factor, at)) for at, each in enumerate(powers)]
        sums: list[Any] = [1.0]
        for degree in range(1, len(powers) + 1):
            sums.append(sum(p * e for p, e in zip(signed, sums[::-1], strict=False)) / degree)
        return sums


def _power(array: Any, exponent: int) -> Any:
    return math.prod([array] * exponent)  # Several times faster than NumPy's general power.


class Multilinear:
    """A CP model of the weights of the outer power of ``[x, 1]``."""

    def __init__(self, degree: int) -> None:
        self.factors, self.powers, self.constant = degree, 1, 1.0

    def __call__(self, powers: Sequence[Any], factors: Sequence[Any]) -> tuple[Any, PullBack]:
        """Return each component's value, and what turns a gradient by those into the factors'."""
        forms = [powers[0] @ factor[:-1] + factor[-1] for factor in factors]

        def pull_back(slope: Any) -> list[Any]:
            rests = (math.prod(forms[:at] + forms[at + 1 :]) * slope for at in range(len(forms)))
            return [_transposed(powers[0], rest) for rest in rests]

        return math.prod(forms), pull_back


def _transposed(features: Any, slope: Any) -> Any:
    return np.vstack([features.T @ slope, slope.sum(axis=0)])


@dataclasses.dataclass(frozen=True)
class Polynomial:
    """A linear function plus a sum of `rank` components, for each output."""

    terms: Anova | Multilinear
    outputs: int
    rank: int

    @property
    def width(self) -> int:
        """The columns of the parameters."""
        return self.outputs * (1 + self.terms.factors * self.rank)

    def powers(self, features: Any) -> list[Any]:
        """Return the entrywise powers that the terms need, of a dense or a sparse array."""
        return [features] + [features**power for power in range(2, self.terms.powers + 1)]

    def split(self, parameters: Any) -> list[Any]:
        """Return the linear weights, and then the factors."""
        return np.split(parameters, range(self.outputs, self.width, self.outputs * self.rank), 1)

    def __call__(self, powers: Sequence[Any], parameters: Any) -> tuple[Any, Callable[[Any], Any]]:
        """Return the outputs, and what turns a gradient by those into the parameters'."""
        linear, *factors = self.split(parameters)
        components, pull_back = self.terms(powers, factors)
        outputs = powers[0] @ linear[:-1] + linear[-1]
        outputs += components.reshape(-1, self.outputs, self.rank) @ np.ones(self.rank)

        def gradient(slope: Any) -> Any:
            spread = slope if self.outputs == 1 else np.repeat(slope, self.rank, axis=1)
            return np.hstack([_transposed(powers[0], slope), *pull_back(spread)])

        return outputs, gradient


def squared(outputs: Any, targets: Any) -> tuple[float, Any]:
    """Return half the sum of squared errors, and its gradient."""
    misses = outputs - targets[:, None]
    return float(np.vdot(misses, misses)) / 2, misses


def log_probabilities(outputs: Any) -> Any:
    """Return those of each class. A single output is the log-odds of the second of two."""
    if outputs.shape[1] == 1:
        return -np.logaddexp(0, outputs * (1, -1))
    return log_softmax(outputs, axis=1)


def logistic(outputs: Any, classes: Any) -> tuple[float, Any]:
    """Return the summed cross-entropy, and its gradient."""
    logs, right = log_probabilities(outputs), (np.arange(len(classes)), classes)
    slope = np.exp(logs)
    slope[right] -= 1
    return -float(logs[right].sum()), slope[:, -outputs.shape[1] :]


class Point(NamedTuple):
    """Parameters, with the objective and its gradient, and what L-BFGS plans next."""

    parameters: Any
    value: float
    gradient: Any
    memory: Any = None
    direction: Any = None


@dataclasses.dataclass(frozen=True)
class Descent:
    """L-BFGS on the summed loss plus ``alpha / 2`` times the squares of all but the intercept."""

    polynomial: Polynomial
    loss: Loss
    powers: Sequence[Any]
    targets: Any
    alpha: float
    rule = QuasiNewton(8)

    def at(self, parameters: Any) -> Point:
        """Return the objective and its gradient."""
        with np.errstate(over="ignore", invalid="ignore"):  # A trial may overshoot.
            outputs, gradient = self.polynomial(self.powers, parameters)
            (value, slope), pull = self.loss(outputs, self.targets), self.alpha * parameters
            pull[-1, : self.polynomial.outputs] = 0
            return Point(parameters, value + np.vdot(pull, parameters) / 2, gradient(slope) + pull)

    @functools.cached_property
    def _steps(self) -> Any:
        """The inverse of each row's rough curvature, so that rare features move as readily."""
        squares = np.append((self.powers[0] ** 2).sum(axis=0), len(self.targets))
        return 1 / (squares[:, None] + self.alpha)

    def _planned(self, point: Point, memory: Any, pair: tuple[Any, Any]) -> Point:
        memory, direction = self.rule(memory, pair, point.gradient, self._steps.__mul__)
        return point._replace(memory=memory, direction=direction)

    def start(self, parameters: Any) -> Point:
        """Return the state before the first step."""
        zeros = np.zeros(parameters.shape)
        return self._planned(self.at(parameters), self.rule.init(zeros), (zeros, zeros))

    def __call__(self, here: Point) -> tuple[Point, float]:
        """Take a step, shortened until it gains, and return the objective for each sample."""
        promised, length = np.vdot(here.gradient, here.direction), 1.0
        for _ in range(30):
            trial = self.at(here.parameters + length * here.direction)
            if trial.value <= here.value + 1e-4 * length * promised:
                pair = trial.parameters - here.parameters, trial.gradient - here.gradient
                here = self._planned(trial, here.memory, pair)
                break
            length *= 0.3
        return here, here.value / len(self.targets)
