"""The ranks that a shape alone decides."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from polyad.algebra.arguments import as_count


def essential(shape: Any) -> list[int]:
    """Return the sizes above one, the largest first."""
    if np.ndim(shape) != 1:
        raise TypeError(f"shape must list the sizes of the modes; got {shape!r}")
    sizes = (as_count(size, "each size in shape") for size in shape)
    return sorted((size for size in sizes if size > 1), reverse=True)


def balance(others: Sequence[int]) -> int:
    """Return the size beyond which one mode outweighs some others."""
    return math.prod(others) - sum(others) + len(others)


def generic_rank(shape: Sequence[int]) -> int:
    """Return the rank of almost every complex tensor of a shape, and the least typical real rank.

    It is the count of entries over that of a component's unknowns, but for unbalanced shapes and
    3 × n × n with n odd. That no other shape is an exception is a conjecture (Abo, Ottaviani and
    Peterson, 2009), which has been checked for small ones.

    Examples
    --------
    >>> [pa.theory.generic_rank(shape) for shape in [(2, 2, 2), (3, 3, 3), (4, 4, 3), (9, 3, 3)]]
    [2, 5, 6, 9]
    """
    largest, *others = sizes = essential(shape) or [1]
    if largest >= balance(others):
        return min(largest, math.prod(others))
    defective = len(sizes) == 3 and sizes[1:] == [largest, 3] and largest % 2
    return -(-math.prod(sizes) // (sum(sizes) - len(sizes) + 1)) + defective


def symmetric_generic_rank(size: int, order: int) -> int:
    """Return the symmetric rank of almost every complex symmetric tensor.

    It is given by the theorem of Alexander and Hirschowitz (1995).

    Examples
    --------
    >>> pa.theory.symmetric_generic_rank(5, 3)
    8
    """
    size, order = as_count(size, "size"), as_count(order, "order")
    defective = (order, size) in ((3, 5), (4, 3), (4, 4), (4, 5))
    return size if order == 2 else -(-math.comb(size + order - 1, order) // size) + defective


def maximal_rank(shape: Sequence[int]) -> int | None:
    """Return the highest rank of a real tensor of a shape, or None where we know of no result.

    Examples
    --------
    >>> [pa.theory.maximal_rank(shape) for shape in [(2, 2, 2), (3, 3, 3), (5, 5, 5)]]
    [3, 5, None]
    """
    largest, *others = sizes = essential(shape) or [1]
    if largest >= math.prod(others):
        return math.prod(others)
    if len(sizes) == 3 and sizes[2] == 2:
        return sizes[1] + min(sizes[1], largest // 2)
    return 5 if sizes == [3, 3, 3] else None


def typical_ranks(shape: Sequence[int]) -> tuple[int, ...] | None:
    """Return the ranks that a random real tensor may have, or None where we know of no result.

    Examples
    --------
    >>> [pa.theory.typical_ranks(shape) for shape in [(3, 3, 2), (5, 3, 2), (5, 5, 5)]]
    [(3, 4), (5,), None]
    """
    largest, *others = sizes = essential(shape) or [1]
    if len(sizes) == 3 and others == [largest, 2]:
        return largest, largest + 1
    tall = len(sizes) == 3 and largest > math.prod(others) - others[0]
    known = tall or largest >= math.prod(others) or sizes == [3, 3, 3]
    return (generic_rank(shape),) if known else None
