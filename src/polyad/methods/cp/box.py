"""The constraints that methods on all factors at once can take: bounds, and entries held fixed."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from polyad.backend import Array, backend_of, record
from polyad.constraints.known import Held
from polyad.constraints.ranges import Bounds, NonNegative
from polyad.constraints.stack import Stack, public_names


def unsuited(stacks: Sequence[Stack]) -> list[str]:
    """Return the names of the constraints that are no box, and no ridge."""
    terms = (term for stack in stacks for term in stack.terms)
    return public_names(t for t in terms if not isinstance(t, NonNegative | Bounds | Held))


def limits(stack: Stack, rank: int) -> list[float]:
    """Return a factor's lower and upper bound, and then for each column 1 if it may move."""
    lows = [0.0 if isinstance(t, NonNegative) else getattr(t, "low", None) for t in stack.terms]
    highs = [getattr(term, "high", None) for term in stack.terms]
    held = stack.held.columns if stack.held else ()
    return [
        max((each for each in lows if each is not None), default=-math.inf),
        min((each for each in highs if each is not None), default=math.inf),
        *(float(column not in held) for column in range(rank)),
    ]


@record
class Box:
    """For a model's stacked matrix: 1 where an entry may move, and any bounds of each row."""

    free: Array
    low: Array | None = None
    high: Array | None = None

    @classmethod
    def of(cls, stacks: Sequence[Stack], shape: Sequence[int], rank: int, like: Array) -> "Box":
        """Return the box of constraints that suit. The weights move only if no factor can scale."""
        rows = [limits(stack, rank) for stack in stacks]
        scalable = any(stack.all("scale_free") and stack.held is None for stack in stacks)
        rows.append([-math.inf if scalable else 0.0, math.inf, *[not scalable] * rank])
        return cls.of_table(np.repeat(np.array(rows, float), (*shape, 1), axis=0), like)

    @classmethod
    def of_table(cls, table: Any, like: Array) -> "Box":
        """Return the box of a host table, whose rows are as `limits` gives them."""
        backend = backend_of(like)
        real = backend.real_like(like)
        low, high, free = (
            backend.from_numpy(part, real) for part in np.split(table, [1, 2], axis=1)
        )
        bounded = np.isfinite(table[:, :2]).any() and not backend.is_complex(like)
        return cls(free, low, high) if bounded else cls(free)

    def only(self, mode: int, shape: Sequence[int]) -> "Box":
        """Return the box in which no more than one factor moves."""
        own = np.repeat(np.arange(len(shape) + 1) == mode, (*shape, 1))[:, None]
        free = self.free * backend_of(self.free).from_numpy(own, self.free)
        return Box(free, self.low, self.high)

    def clipped(self, matrix: Array) -> Array:
        """Return the nearest matrix within the bounds."""
        xp = backend_of(matrix).xp
        return matrix if self.low is None else xp.minimum(xp.maximum(matrix, self.low), self.high)

    def open(self, matrix: Array, gradient: Array) -> Array:
        """Return 1 where a descent can move an entry, and else 0."""
        if self.low is None:
            return self.free
        blocked = ((matrix <= self.low) & (gradient > 0)) | ((matrix >= self.high) & (gradient < 0))
        return backend_of(matrix).xp.where(blocked, 0.0, self.free)
