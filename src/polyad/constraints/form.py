"""What a parametric factor tells Gauss-Newton."""

import abc
from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple

import numpy as np

from polyad.backend import Array, backend_of
from polyad.constraints.base import Constraint, Regular

Shape = tuple[int, int]


class Linearised(NamedTuple):
    """A factor's derivative by its parameters, its adjoint, and the diagonal of their product.

    The last takes a weight for each of the factor's columns.
    """

    forward: Callable[[Array], Array]
    backward: Callable[[Array], Array]
    diagonal: Callable[[Array], Array]


def real_part(array: Array) -> Array:
    """Return the real part, in the same dtype."""
    backend = backend_of(array)
    return backend.xp.astype(backend.real(array), array.dtype)


def matching(likeness: Any) -> Any:
    """Return for each row the column that it takes, so that the total likeness is greatest."""
    from scipy.optimize import linear_sum_assignment

    return linear_sum_assignment(np.nan_to_num(np.abs(likeness)), maximize=True)[1]


def unit_on_host(matrix: Any) -> Any:
    """Return a host matrix with columns of length one, or zero."""
    return matrix / np.maximum(np.linalg.norm(matrix, axis=0), 1e-300)


class Form(Regular):
    """A factor given by a vector of parameters, which has the model's dtype even if it is real."""

    needs_complex: ClassVar[bool] = False

    @abc.abstractmethod
    def estimate(self, factor: Any, signal: Any) -> Any:
        """Return parameters that suit a host factor, whose columns have any scale.

        The columns of `signal` combine the factor's as the model's fibres do.
        """

    def estimates(self, factor: Any, signal: Any) -> list[Any]:
        """Return rival estimates. The fit starts from the one that suits the data best."""
        return [self.estimate(factor, signal)]

    @abc.abstractmethod
    def factor(self, parameters: Array, shape: Shape) -> Array:
        """Return the factor."""

    @abc.abstractmethod
    def linearised(self, parameters: Array, factor: Array) -> Linearised:
        """Return the derivative."""

    @abc.abstractmethod
    def reported(self, parameters: Array, factor: Array) -> Array:
        """Return the parameters for the user, given the factor with its columns in final order."""

    def arrangement(self, factor: Any) -> Any:
        """Return the order in which the columns of a host factor suit the form."""
        return np.arange(factor.shape[1])

    def prox(self, block: Array, step: Any, scales: Array) -> Array:
        """Refuse, since there is no projection on a form."""
        raise NotImplementedError

    def prepared(self, shape: Shape, like: Array) -> Constraint:
        """Refuse a method that would project."""
        raise ValueError(f"{type(self).__name__} is for cp alone")
