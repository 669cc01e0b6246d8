"""How far to truncate: ranks, an error bound, or both."""

import math
import numbers
from collections.abc import Iterable, Mapping, Sequence, Set
from typing import Any

import numpy as np

from polyad.algebra.arguments import as_count, as_number
from polyad.algebra.implicit import Unfolding
from polyad.algebra.subspace import Subspace, leading_subspace

Ranks = tuple[int | None, ...]


def as_ranks(rank: Any, count: int, what: str) -> Ranks:
    """Return `count` ranks, from one for all or one for each. None is no limit."""
    if rank is None:
        return (None,) * count
    if (
        isinstance(rank, str | Mapping | Set)
        or not isinstance(rank, Iterable)
        or getattr(rank, "ndim", 1) == 0
    ):
        return (as_count(rank, "rank"),) * count
    ranks = tuple(as_count(each, "each rank") for each in rank)
    if len(ranks) != count:
        raise ValueError(f"rank must be one integer, or {count}: one for each {what}; got {ranks}")
    return ranks


def as_bond_ranks(rank: Any, order: int) -> Ranks:
    """Return the ranks between the cores of a train. The outer two, which are 1, may be given."""
    listed = isinstance(rank, Sequence | np.ndarray) and np.ndim(rank) == 1
    if listed and len(rank) == order + 1 and all(isinstance(r, numbers.Integral) for r in rank):
        if (rank[0], rank[-1]) != (1, 1):
            raise ValueError(f"the first and last rank of a train must be 1; got {tuple(rank)}")
        rank = rank[1:-1]
    return as_ranks(rank, order - 1, "pair of neighbouring modes")


def as_error(error: Any) -> float | None:
    """Return a bound on the relative error, or None."""
    return None if error is None else as_number(error, "error", below=1)


def require_target(rank: Any, error: Any) -> None:
    """Refuse a call that says neither how small nor how accurate."""
    if rank is None and error is None:
        raise ValueError("give a rank, or a bound on the relative error such as error=0.01")


def feasible_ranks(ranks: Sequence[int | None], shape: Sequence[int]) -> tuple[int, ...]:
    """Clip Tucker ranks: none can exceed its mode's size, or the product of the others."""
    clipped = [min(rank or size, size) for rank, size in zip(ranks, shape, strict=True)]
    return tuple(min(rank, math.prod(clipped) // rank) for rank in clipped)


class Budget:
    """A squared error, to be spent over several truncations whose errors are orthogonal.

    Each gets an equal share of what the earlier ones left. With no bound, only ranks limit them.
    """

    def __init__(self, error: float | None, norm: float, cuts: int, eps: float) -> None:
        self._cuts, self._left = cuts, None
        if error is not None:
            # Rounding in the products takes its part first; nothing below it is worth keeping.
            rounding = (3 * eps) ** 2 * cuts
            self._left = max(error**2 - rounding, min(error**2 / 2, rounding), eps**2) * norm**2
            self._equal_share = self._left / max(cuts, 1)

    @property
    def share(self) -> float | None:
        """What the next truncation may discard."""
        return None if self._left is None else max(self._left / self._cuts, self._equal_share)

    def spend(self, amount: float) -> None:
        """Take something off what is left."""
        if self._left is not None:
            self._left -= amount

    def cut(
        self,
        unfolding: Unfolding,
        rank: int | None,
        generator: np.random.Generator | None = None,
        **options: Any,
    ) -> Subspace:
        """Make the next truncation."""
        found = leading_subspace(unfolding, generator, rank=rank, budget=self.share, **options)
        if self._left is not None:
            self.spend(found.discarded(found.basis.shape[1]))
        self._cuts -= 1
        return found
