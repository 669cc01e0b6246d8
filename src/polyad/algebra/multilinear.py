"""The sequentially truncated higher-order SVD (Vannieuwenhoven, Vandebril and Meerbergen, 2012)."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import TypeAlias

from polyad.algebra.implicit import Unfolding, adjoint
from polyad.algebra.projection import Projection
from polyad.backend import Array

BasisFinder: TypeAlias = Callable[[Unfolding, int], Array]
"""Gives orthonormal columns, at most so many, for the leading subspace of an unfolding."""


def cheapest_order(shape: Sequence[int], ranks: Mapping[int, int]) -> list[int]:
    """Order the modes by the cost of each step, for the share of the tensor that it removes."""

    def price(mode: int) -> float:
        size, rank = shape[mode], ranks[mode]
        cost = min(size, math.prod(shape) // size, 8 * (rank + 16)) + 2 * rank + 50
        return cost / (1 - rank / size) if rank < size else math.inf

    return sorted(ranks, key=price)


def truncate_in_turn(
    projection: Projection, ranks: Mapping[int, int], find: BasisFinder
) -> tuple[Array, tuple[Array | None, ...]]:
    """Shrink the modes of `ranks` in turn. Return the core, and a factor or None for each mode."""
    factors: list[Array | None] = [None] * len(projection.axes)
    rotations = {}
    for mode, rank in ranks.items():
        basis = factors[mode] = find(projection.unfolding(mode), rank)
        if basis.shape[0] == basis.shape[1]:
            # A rotation changes no other mode's subspace, so it waits until the core is small.
            rotations[mode] = adjoint(basis)
        else:
            projection = projection.times({mode: adjoint(basis)})
    return projection.deferring(rotations).dense(), tuple(factors)
