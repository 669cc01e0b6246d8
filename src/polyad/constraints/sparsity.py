"""Constraints that set entries to zero."""

from typing import Any, ClassVar

from polyad.algebra.arguments import as_choice, as_count
from polyad.backend import Array, backend_of, record, static
from polyad.constraints.base import Penalty, Regular, shrunk, squares


@record
class L1(Regular, Penalty):
    """A penalty on the sum of the entries' magnitudes.

    Parameters
    ----------
    strength : float
        Roughly, entries that explain less than this share of the data's norm become zero.

    Examples
    --------
    >>> fit = pa.cp([[1, 2], [100, 200]], 1, constraints={0: pa.L1(0.05)})
    >>> abs(fit.model.factors[0]).ravel()
    array([0., 1.])
    """

    strength: float

    entrywise: ClassVar[bool] = True
    stage: ClassVar[int] = 3
    follows: ClassVar[tuple[str, ...]] = ("TotalVariation", "L1")

    def prox(self, block: Array, step: Any, scales: Array) -> Array:
        """Shrink each entry."""
        return shrunk(block, backend_of(block).xp.abs(block), step * self.strength)

    def shares(self, block: Array) -> Array:
        """Return each column's penalty."""
        xp = backend_of(block).xp
        return self.strength * xp.sum(xp.abs(block), axis=0)


@record
class GroupSparse(Regular, Penalty):
    """A penalty on the sum of the rows' lengths, which sets whole rows to zero.

    Parameters
    ----------
    strength : float
        Roughly, rows that explain less than this share of the data's norm become zero.

    Examples
    --------
    >>> fit = pa.cp([[1, 2], [100, 200]], 1, constraints={0: pa.GroupSparse(0.05)})
    >>> bool(fit.model.factors[0][0].any())
    False
    """

    strength: float

    columnwise: ClassVar[bool] = False
    stage: ClassVar[int] = 6
    follows: ClassVar[tuple[str, ...]] = ("L1", "NonNegative")

    def prox(self, block: Array, step: Any, scales: Array) -> Array:
        """Shrink each row."""
        return shrunk(block, _row_lengths(block), step * self.strength)

    def shares(self, block: Array) -> Array:
        """Split each row's penalty among the columns, by their squares."""
        xp, lengths = backend_of(block).xp, _row_lengths(block)
        return self.strength * xp.sum(squares(block) / xp.where(lengths > 0, lengths, 1.0), axis=0)


def _row_lengths(block: Array) -> Array:
    xp = backend_of(block).xp
    return xp.sqrt(xp.sum(squares(block), axis=1, keepdims=True))


@record
class Cardinality(Regular):
    """At most so many non-zero entries.

    Parameters
    ----------
    count : int
    each : {"column", "row"}

    Examples
    --------
    >>> fit = pa.cp([[1, 2], [3, 6], [2, 4]], 1, constraints={0: pa.Cardinality(2)})
    >>> (fit.model.factors[0] != 0).ravel()
    array([False,  True,  True])
    """

    count: int = static()
    each: str = static(default="column")

    convex: ClassVar[bool] = False
    stage: ClassVar[int] = 7
    follows: ClassVar[tuple[str, ...]] = ("L1", "NonNegative")

    def __post_init__(self) -> None:
        vars(self)["count"] = as_count(self.count, "Cardinality's count")
        each = self.each.removesuffix("s") if isinstance(self.each, str) else self.each
        vars(self)["each"] = as_choice(each, ("column", "row"), "Cardinality's each")

    @property
    def columnwise(self) -> bool:  # type: ignore[override]
        """Whether it treats each column on its own."""
        return self.each == "column"

    def prox(self, block: Array, step: Any, scales: Array) -> Array:
        """Keep the largest entries."""
        xp, axis = backend_of(block).xp, 0 if self.each == "column" else 1
        places = xp.argsort(xp.argsort(-xp.abs(block), axis=axis), axis=axis)
        return xp.where(places < self.count, block, xp.zeros_like(block))
