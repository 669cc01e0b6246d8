"""Samples and their targets, as the data of a fit."""

import math
from typing import Any, NamedTuple

from polyad.algebra.arguments import as_companions, as_number
from polyad.algebra.scaling import scaled_to_one
from polyad.backend import Array, Backend, backend_of, record, static
from polyad.data.base import Quadratic
from polyad.models.cp import CPTensor


def as_pairs(samples: Any, targets: Any) -> tuple[Array, Array]:
    """Return real samples and their targets, which the first axis lists."""
    samples, targets = as_companions([samples, targets], "X and y")
    backend, shapes = backend_of(samples), (tuple(samples.shape), tuple(targets.shape))
    if samples.ndim < 2 or shapes[0][:1] != shapes[1][:1] or 0 in sum(shapes, ()):
        raise ValueError(f"X and y must list the same samples first; got the shapes {shapes}")
    if backend.is_complex(samples):
        raise TypeError("regression needs real data")
    return backend.contiguous(samples), backend.contiguous(targets)


def predicted(samples: Array, coefficients: Array) -> Array:
    """Contract each sample with the first modes of the coefficients."""
    samples, coefficients = as_companions([samples, coefficients], "X and the coefficients")
    order = samples.ndim - 1
    if not order or samples.shape[1:] != coefficients.shape[:order]:
        raise ValueError(
            f"samples of shape {tuple(samples.shape[1:])} do not suit coefficients of shape "
            f"{tuple(coefficients.shape)}"
        )
    return backend_of(samples).xp.tensordot(samples, coefficients, axes=order)


def _require_finite(array: Array, name: str) -> None:
    xp = backend_of(array).xp
    if not bool(xp.all(xp.isfinite(array))):
        raise ValueError(f"{name} holds NaN or inf")


def _mean(array: Array) -> Array:
    """Return the mean along the first axis, by a product, which is quicker than a sum."""
    xp, count = backend_of(array).xp, array.shape[0]
    flat = xp.reshape(array, (count, -1))
    return xp.reshape(xp.ones_like(flat[:, 0]) @ flat / count, array.shape[1:])


class Standard(NamedTuple):
    """Values with their mean along the first axis, and their root mean square about it.

    `stored`, less its own mean and times `gain`, has a root mean square of one. It is the caller's
    array wherever that loses no accuracy, since a copy costs as much as several sweeps.
    """

    stored: Array
    gain: float
    mean: Array
    spread: float

    @classmethod
    def of(cls, values: Array, name: str) -> "Standard":
        """Measure values, and refuse any that are not finite."""
        backend, shift, peak = backend_of(values), 0.0, 1.0

        def moments() -> tuple[Array, float, float]:
            mean, squares = _mean(values), backend.sum_squares(values)
            level = float(backend.dot(mean, mean)) / math.prod(mean.shape)
            return mean, level, float(squares) / math.prod(values.shape) - level

        with backend.numerics(values):
            mean, level, variance = moments()
            if not (1e-12 < variance < 1e12 and level < 100 * variance):
                _require_finite(values, name)
                # A sample, unlike the mean, leaves exact zeros where nothing varies.
                shift = values[0, ...]
                values, peak = scaled_to_one(values - shift)
                mean, level, variance = moments()
        spread = math.sqrt(variance) if variance > 0 else 1.0
        return cls(values, 1 / spread, mean * peak + shift, spread * float(peak))

    def values(self) -> Array:
        """Return the values, centred and scaled."""
        return (self.stored - _mean(self.stored)) * self.gain


@record
class Pairs:
    """The squared residuals plus a ridge, as a share of the targets' squared norm."""

    samples: Array
    targets: Array
    ridge: float
    share: float
    gain: float = 1.0
    centred: bool = static(default=False)

    scale = 1.0

    @classmethod
    def plain(cls, samples: Any, targets: Any, ridge: Any) -> "Pairs":
        """Return the problem in the caller's units, without an intercept."""
        samples, targets = as_pairs(samples, targets)
        _require_finite(samples, "X")
        _require_finite(targets, "y")
        energy = float(backend_of(targets).dot(targets, targets)) or 1.0
        return cls(samples, targets, as_number(ridge, "the ridge"), 1 / energy)

    @classmethod
    def standard(cls, samples: Standard, targets: Standard, ridge: float) -> "Pairs":
        """Return the problem of centred and scaled values."""
        share = 1 / math.prod(targets.stored.shape)
        return cls(samples.stored, targets.values(), ridge, share, samples.gain, True)

    @property
    def backend(self) -> Backend:
        """The backend of the arrays."""
        return backend_of(self.samples)

    @property
    def like(self) -> Array:
        """An array with the library, device and dtype of the data."""
        return self.samples

    def treated(self, image: Array) -> Array:
        """Return a linear image of each stored sample as that of the centred and scaled sample."""
        return (image - _mean(image)) * self.gain if self.centred else image

    def covariance(self) -> Array:
        """Return the sum of the samples' outer products with their targets, at any scale."""
        xp, count = self.backend.xp, self.samples.shape[0]
        total = xp.reshape(self.targets, (count, -1)).mT @ xp.reshape(self.samples, (count, -1))
        shape = (*self.samples.shape[1:], *self.targets.shape[1:])
        return xp.reshape(self.backend.contiguous(scaled_to_one(total)[0].mT), shape)

    def loss(self, model: Any) -> float:
        """Return the objective, from the residuals."""
        penalized = model.factors if isinstance(model, CPTensor) else model.arrays
        squares = [float(self.backend.dot(each, each)) for each in penalized]
        misses = self.targets
        if all(squares):
            misses = misses - self.treated(predicted(self.samples, model.to_dense()))
        return (float(self.backend.dot(misses, misses)) + self.ridge * sum(squares)) * self.share

    def problem(self, gram: Array, rhs: Array) -> Quadratic:
        """Return the problem of one block, from its normal equations."""
        return Quadratic(gram * self.share, rhs * self.share).ridged(self.ridge * self.share)
