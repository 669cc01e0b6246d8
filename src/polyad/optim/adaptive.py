"""Adam (Kingma and Ba, 2015) and Adagrad (Duchi et al., 2011), with a clock for each row."""

from typing import NamedTuple

from polyad.backend import Array, backend_of, record
from polyad.constraints.base import squares


class Moments(NamedTuple):
    """Running sums of a table's gradients and their squares, and each row's count of updates."""

    first: Array
    second: Array
    count: Array

    @classmethod
    def at_rest(cls, table: Array) -> "Moments":
        """Return the moments before the first update."""
        backend = backend_of(table)
        zeros, real = backend.xp.zeros_like, backend.real(table)
        return cls(zeros(table), zeros(real), zeros(real[:, :1]))


@record
class Adam:
    """Averages that forget."""

    name = "adam"
    rate = 0.1

    def __call__(self, moments: Moments, gradient: Array) -> tuple[Moments, Array, Array]:
        """Return the new moments, the direction, and the square of what to divide it by."""
        first = moments.first * 0.8 + gradient * 0.2
        second, count = moments.second * 0.99 + squares(gradient) * 0.01, moments.count + 1
        return Moments(first, second, count), first / (1 - 0.8**count), second / (1 - 0.99**count)


@record
class Adagrad:
    """A sum of squares that only grows."""

    name = "adagrad"
    rate = 0.6

    def __call__(self, moments: Moments, gradient: Array) -> tuple[Moments, Array, Array]:
        """Return the new moments, the direction, and the square of what to divide it by."""
        second = moments.second + squares(gradient)
        return Moments(moments.first, second, moments.count + 1), gradient, second
