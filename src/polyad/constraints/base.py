"""What a constraint tells the solvers."""

import abc
import copy
from typing import Any, ClassVar

from polyad.algebra.arguments import as_number
from polyad.backend import Array, backend_of


class Constraint(abc.ABC):
    """A set that a factor must lie in, or a penalty on it.

    Solvers work on a block: the factor with each column scaled to the size of its whole component,
    in units of the data's norm. Penalties apply to the block, so none can be escaped by moving
    scale to another mode.

    The qualities below are promises that let the solvers take shortcuts. By default none is made.
    """

    hard: ClassVar[bool] = True
    """Whether it is a set, and not a penalty."""
    scale_free: ClassVar[bool] = False
    """Whether it still holds when columns are multiplied by positive numbers."""
    sign_free: ClassVar[bool] = False
    """Whether it still holds when columns change sign."""
    columnwise: ClassVar[bool] = False
    """Whether it treats each column on its own."""
    entrywise: ClassVar[bool] = False
    """Whether it treats each entry on its own."""
    convex: ClassVar[bool] = False
    real_only: ClassVar[bool] = False
    tells_columns_apart: ClassVar[bool] = True
    """Whether the order of the components matters to it."""
    calls_user: ClassVar[bool] = False
    """Whether it runs the user's code, which must see the arrays of the user's library."""
    stage: ClassVar[int] = 0
    """Its place when operators are applied in turn."""
    follows: ClassVar[tuple[str, ...]] = ()
    """The classes after whose operator its own gives the exact operator of both."""

    @abc.abstractmethod
    def prox(self, block: Array, step: Any, scales: Array) -> Array:
        """Return the minimiser of ``step * penalty + ‖result − block‖² / 2``.

        The factor itself is ``block / scales``.
        """

    def prepared(self, shape: tuple[int, int], like: Array) -> "Constraint":
        """Check the constraint against a factor's shape, and put its arrays on the device."""
        return self

    def relaxed(self) -> "tuple[Constraint, ...] | None":
        """Return scale-free constraints that `gauge` turns into this one, if there are any."""
        return None

    def gauge(self, factor: Array) -> Array:
        """Rescale unit columns that meet the relaxed constraints, so that they meet this one."""
        return factor

    def column(self, index: Any) -> "Constraint":
        """Return the constraint on one column."""
        return self

    def in_units(self, ratio: float) -> "Constraint":
        """Return the same constraint, for blocks that are `ratio` times as large."""
        return self

    def times(self, multiplier: Any) -> "Constraint":
        """Return the constraint with any strength multiplied."""
        return self

    def for_new_rows(self) -> "tuple[Constraint, ...]":
        """Return what the constraint asks of new samples along its mode."""
        return (self,)


class Regular(Constraint):
    """A convex constraint that treats each column alone and alike, at any scale and sign.

    A subclass withdraws the promises that it cannot keep.
    """

    scale_free: ClassVar[bool] = True
    sign_free: ClassVar[bool] = True
    columnwise: ClassVar[bool] = True
    convex: ClassVar[bool] = True
    tells_columns_apart: ClassVar[bool] = False


class Penalty(Constraint):
    """A penalty that grows as a power of the block's scale."""

    hard: ClassVar[bool] = False
    scale_free: ClassVar[bool] = True
    degree: ClassVar[int] = 1
    """That power."""
    strength: float

    def __post_init__(self) -> None:
        vars(self)["strength"] = as_number(self.strength, f"the strength of {type(self).__name__}")

    def in_units(self, ratio: float) -> Constraint:
        """Return the same penalty, for blocks that are `ratio` times as large."""
        return self.times(ratio ** (2 - self.degree))

    def times(self, multiplier: Any) -> Constraint:
        """Return the penalty with its strength multiplied."""
        penalty = copy.copy(self)
        vars(penalty)["strength"] = self.strength * multiplier
        return penalty

    @abc.abstractmethod
    def shares(self, block: Array) -> Array:
        """Return the penalty's derivative by the logarithm of each column's scale."""


def shrunk(values: Array, sizes: Array, amount: Any) -> Array:
    """Lower the sizes of values by an amount, down to zero, and keep their directions."""
    xp = backend_of(values).xp
    left = sizes - amount
    alive = left > 0
    return values * xp.where(alive, left / xp.where(alive, sizes, 1.0), 0.0)


def squares(values: Array) -> Array:
    """Return squared magnitudes."""
    backend = backend_of(values)
    return backend.real(values * backend.conj(values))
