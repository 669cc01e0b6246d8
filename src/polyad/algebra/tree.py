"""The dimension tree: MTTKRPs that share partial products.

A partial product is the tensor contracted with the factors of some modes, one rank-one term at a
time; its axes are the rank and the remaining modes. Only the first contraction reads the tensor.
At order three it takes a single mode, so that it serves two updates, across the end of a sweep if
need be; at higher orders it takes about half the modes.
"""

import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias

from polyad.algebra.blocks import spans
from polyad.algebra.products import khatri_rao_rows
from polyad.backend import Array, backend_of

Memo: TypeAlias = dict[tuple[str, tuple[int, ...]], Array]
"""Intermediate results, by their kind and the modes whose factors went into them."""


def forget(memo: Memo, mode: int) -> None:
    """Drop what a change to one mode's factor would outdate."""
    for key in [key for key in memo if mode in key[1]]:
        del memo[key]


def own_gram(factors: Sequence[Array], mode: int, memo: Memo) -> Array:
    """Return ``factor.T @ conj(factor)`` for one mode."""
    gram = memo.get(("gram", (mode,)))
    if gram is None:
        factor = factors[mode]
        gram = memo["gram", (mode,)] = factor.mT @ backend_of(factor).conj(factor)
    return gram


def others_gram(factors: Sequence[Array], mode: int, memo: Memo) -> Array:
    """Return the Gram matrix of the Khatri-Rao product of all factors but one."""
    grams = [own_gram(factors, other, memo) for other in range(len(factors)) if other != mode]
    return functools.reduce(operator.mul, grams)


def others_sums(factors: Sequence[Array], mode: int | None) -> Array:
    """Return the column sums of the Khatri-Rao product of all factors but one."""
    xp = backend_of(factors[0]).xp
    sums = (xp.ones_like(f[:, 0]) @ f for at, f in enumerate(factors) if at != mode)
    return functools.reduce(operator.mul, sums)


@functools.lru_cache(maxsize=1024)
def first_contraction(
    shape: tuple[int, ...],
    axes: tuple[int, ...],
    mode: int,
    rank: int,
    room: int | None = None,
    fetch: float = 0.0,
) -> tuple[tuple[int, ...], tuple[int, int, int], int]:
    """Return the modes to contract first, that view of the tensor, and the most terms at a time.

    A partial product has at most `room` entries. `fetch` is the cost of getting an entry to memory.
    """
    order, size = len(shape), math.prod(shape)
    room = max(size // 2, 2**19) if room is None else room
    options = []
    for first in range(order):
        for stop in range(first + 1, order + 1):
            if mode in axes[first:stop]:
                break
            served = min((other - mode) % order for other in axes[first:stop])
            left, right = math.prod(shape[:first]), math.prod(shape[stop:])
            depth = size // (left * right)
            terms = max(1, room // max(depth, left * right))
            # In units of the time to read one entry from memory.
            cost = size * (fetch + max(1.3 * -(-rank // terms), rank / 7))
            cost += rank * (6 * left * right + (8 if stop - first > 1 else 2) * depth)
            cost += (1500 * left + (size if right < 8 else 0)) * (left > 1 and right > 1)
            cost /= served if terms >= rank else 1
            options.append((cost, axes[first:stop], (left, depth, right), terms))
    return min(options)[1:]


@functools.lru_cache(maxsize=1024)
def halve(sizes: tuple[int, ...]) -> int:
    """Return where to cut a run of modes, so that its two sides are nearest in size."""
    return min(range(1, len(sizes)), key=lambda at: math.prod(sizes[:at]) + math.prod(sizes[at:]))


class _Descent(NamedTuple):
    """One contraction of a partial product, viewed as `shape`, with the factors of some modes."""

    key: tuple[str, tuple[int, ...]]
    shape: tuple[int, int, int]
    dropped: tuple[int, ...]
    keeps_leading: bool


@functools.lru_cache(maxsize=1024)
def _descents(
    shape: tuple[int, ...], axes: tuple[int, ...], used: tuple[int, ...], mode: int
) -> tuple[_Descent, ...]:
    """Plan the way from the partial product that has used some modes down to a single mode."""
    kept = tuple(other for other in axes if other not in used)
    if len(kept) == 1:
        return ()
    sizes = tuple(shape[axes.index(other)] for other in kept)
    at = halve(sizes)
    leading = mode in kept[:at]
    dropped = kept[at:] if leading else kept[:at]
    view = (-1, math.prod(sizes[:at]), math.prod(sizes[at:]))
    descent = _Descent(("partial", used), view, dropped, leading)
    return (descent, *_descents(shape, axes, used + dropped, mode))


def first_partial(view: Array, factors: Sequence[Array]) -> Array:
    """Contract the middle of a (left, n, right) view with the factors of the modes in it."""
    backend = backend_of(view)
    return backend.permute(backend.product(khatri_rao_rows(factors), view, True), (1, 0, 2))


def tree_mttkrp(
    tensor: Array | Callable[[], Array],
    axes: tuple[int, ...],
    factors: Sequence[Array],
    mode: int,
    memo: Memo,
) -> Array:
    """Contract a tensor with the factors of all modes but one, giving (size, rank).

    `tensor` is in C order and its axis ``i`` is mode ``axes[i]``; a function that makes it is
    called only if need be. `memo` gains the partial products that
    the following modes can use; it must hold none that involves the factor of `mode`.
    """
    backend = backend_of(factors[0])
    shape, rank = tuple([factors[each].shape[0] for each in axes]), factors[0].shape[1]
    used: tuple[int, ...] = ()
    for kind, modes in memo:
        if kind == "partial" and len(modes) > len(used):
            used, partial = modes, memo[kind, modes]
    if not used:
        tensor = tensor() if callable(tensor) else tensor
        used, view, terms = first_contraction(shape, axes, mode, rank)
        if terms < rank:
            groups = ([factor[:, group] for factor in factors] for group in spans(rank, terms))
            parts = [tree_mttkrp(tensor, axes, group, mode, {}) for group in groups]
            return backend.xp.concat(parts, axis=1)
        partial = first_partial(backend.reshape(tensor, view), [factors[other] for other in used])
    for key, view, dropped, keeps_leading in _descents(shape, axes, used, mode):
        memo[key] = partial = backend.reshape(partial, view)
        rows = khatri_rao_rows([factors[other] for other in dropped])
        partial = backend.matvec(partial if keeps_leading else partial.mT, rows)
    return backend.reshape(partial, (rank, -1)).mT
