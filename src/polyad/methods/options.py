"""Alternating methods with their options, and the choice of an update for each mode."""

import dataclasses
import math
from typing import Any, ClassVar

from polyad.algebra.arguments import as_choice, as_count
from polyad.constraints.stack import Stack, public_names
from polyad.optim.admm import Splitting
from polyad.optim.hals import ColumnWise
from polyad.optim.least_squares import LeastSquares


@dataclasses.dataclass(frozen=True)
class Method:
    """The options of a method that updates one factor at a time."""

    extrapolate: bool = True
    missing: str = "auto"
    passes: int | None = None
    name: ClassVar[str] = "auto"

    def __post_init__(self) -> None:
        if not isinstance(self.extrapolate, bool):
            raise TypeError(f"extrapolate must be True or False; got {self.extrapolate!r}")
        as_choice(self.missing, ("auto", "rows", "impute"), "missing")
        if self.passes is not None and as_count(self.passes, "passes") and self.name == "als":
            raise ValueError("als solves each factor in one pass; leave passes out")

    def update(
        self, stack: Stack, mode: int, shape: tuple[int, ...], rank: int, work: int | None = None
    ) -> Any:
        """Return the update of one mode. `work` is the data's size, if not that of the shape."""
        if not stack.chains:
            return LeastSquares(firm=self.extrapolate)
        names = public_names([*stack.terms, *stack.gauges])
        by_column = len(stack.chains) == 1 and stack.all("columnwise")
        if self.name == "als" and any(stack.chains):
            raise ValueError(f"method 'als' cannot take {names} on mode {mode}; use 'auto'")
        if self.name == "hals" and not by_column:
            raise ValueError(
                f"method 'hals' cannot take {names} on mode {mode}: it needs one exact operator "
                "for each column; use 'auto' or 'admm'"
            )
        # With many columns, passes over them one at a time converge slowly and cost many calls.
        many = self.name == "auto" and rank >= 8 and stack.all("convex") and any(stack.chains)
        # Costs are in nanoseconds. The passes may take about a third of the mode's contraction.
        allowed, size = (work or math.prod(shape)) * max(rank, 8) / 120, shape[mode]
        if self.name == "admm" or many or not by_column:
            affordable = round(allowed / (30_000 + size * rank * (8 + rank / 15)))
            return Splitting(stack, self.passes or min(max(affordable, 5 * len(stack.chains)), 30))
        affordable = round(allowed / (rank * (10_000 + size * (5 + rank / 3))))
        return ColumnWise(stack, self.passes or min(max(affordable, 2), 5))


@dataclasses.dataclass(frozen=True)
class ALS(Method):
    """Alternating least squares, for the `method` of `cp`.

    Parameters
    ----------
    extrapolate : bool
        Whether to go beyond each update, with restarts (Ang, Cohen, Gillis and Hien, 2021).
    missing : {"auto", "rows", "impute"}
        Missing entries are left out of each row's least-squares problem, or are filled in from the
        model. By default the cheaper way is taken.

    Examples
    --------
    >>> pa.cp([[1, 2], [2, np.nan]], 1, method=pa.ALS(missing="impute")).method
    'als with imputation'
    """

    extrapolate: bool = False
    name: ClassVar[str] = "als"


@dataclasses.dataclass(frozen=True)
class HALS(Method):
    """Hierarchical ALS, which updates one column at a time, for the `method` of `cp`.

    Parameters
    ----------
    extrapolate, missing
        As for `ALS`.
    passes : int, optional
        How often an update goes through the columns.

    Examples
    --------
    >>> pa.cp([[1, 2], [2, 4]], 1, method=pa.HALS(passes=1), constraints=pa.NonNegative()).converged
    True
    """

    name: ClassVar[str] = "hals"


@dataclasses.dataclass(frozen=True)
class ADMM(Method):
    """AO-ADMM (Huang, Sidiropoulos and Liavas, 2016), for the `method` of `cp`.

    Parameters
    ----------
    extrapolate, missing
        As for `ALS`.
    passes : int, optional
        The ADMM iterations of an update.

    Examples
    --------
    >>> pa.cp([[1, 2], [2, 4]], 1, method=pa.ADMM(passes=9), constraints=pa.NonNegative()).converged
    True
    """

    name: ClassVar[str] = "admm"
