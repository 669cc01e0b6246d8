"""Faults that a CP model can have even when its error is low."""

import functools
import operator

import numpy as np
from numpy.typing import NDArray

from polyad.backend import Array
from polyad.errors import DegeneracyWarning
from polyad.models.cp import CPTensor, column_gram

OPPOSED = -0.85
"""The cosine below which two components count as cancelling."""


def cosines_of(model: CPTensor) -> Array:
    """Return the cosines between the components of a model with unit columns."""
    return model.backend.real(functools.reduce(operator.mul, map(column_gram, model.factors)))


def component_cosines(model: CPTensor) -> NDArray[np.float64]:
    """Return the same on the host."""
    return np.asarray(model.backend.to_numpy(cosines_of(model)), float)


def diverging(model: CPTensor, norm: float) -> tuple[int, int, float] | None:
    """Return two components that exceed the data's norm and nearly cancel, and their cosine."""
    large = model.backend.to_numpy(model.weights) > norm
    if large.sum() < 2:
        return None
    cosines = component_cosines(model) * np.outer(large, large)
    first, second = map(int, np.unravel_index(np.argmin(cosines), cosines.shape))
    return (first, second, cosines[first, second]) if cosines[first, second] < OPPOSED else None


def vanished(model: CPTensor, eps: float) -> list[int]:
    """Return the components of a model with unit columns that have no weight."""
    return np.flatnonzero(model.backend.to_numpy(model.weights) <= 100 * eps).tolist()


def faults(model: CPTensor, eps: float, norm: float, *, exact: bool) -> list[DegeneracyWarning]:
    """Return warnings about a model, with unit columns, of data whose whole has about some norm.

    An `exact` model is the data's own decomposition, so its components cannot be diverging.
    """
    found = []
    if lost := vanished(model, eps):
        found.append(f"components {lost} have vanished; use a lower rank or another start")
    if not exact and (pair := diverging(model, norm)):
        found.append(
            f"components {pair[0]} and {pair[1]} are degenerate: each is larger than the data, "
            f"and they nearly cancel (cosine {pair[2]:.3f}). A best fit may not "
            "exist at this rank; use another rank, or constraints such as NonNegative"
        )
    return [DegeneracyWarning(text) for text in found]
