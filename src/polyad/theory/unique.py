"""Whether a CP decomposition is unique, but for the order and the scaling of its components."""

import functools
import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from polyad.algebra.arguments import as_count
from polyad.algebra.products import khatri_rao_rows
from polyad.diagnostics.subjects import as_model
from polyad.models.cp import CPTensor
from polyad.theory.generic import balance, essential
from polyad.theory.kruskal import kruskal_bounds, unit_matrix

_MOST_COMPOUND, _CHECKED_ENTRIES = 70, 15_000


class Verdict(NamedTuple):
    """The `answer`, which is "proved", "disproved" or "unknown"; its `condition`; and the `detail`.

    It is true only if it is proved.
    """

    answer: str
    condition: str
    detail: str

    def __bool__(self) -> bool:
        return self.answer == "proved"


def _joined(factors: Sequence[Any]) -> Any:
    """Return a small matrix with the Gram matrix of a Khatri-Rao product."""

    def join(a: Any, b: Any) -> Any:
        return np.linalg.qr(khatri_rao_rows([a, b]).T)[1]

    return functools.reduce(join, (np.linalg.qr(factor)[1] for factor in factors))


def _independent(matrix: Any, tol: float) -> bool:
    return bool(len(matrix) >= matrix.shape[1] and np.linalg.svdvals(matrix)[-1] > tol)


def _by_kruskal(ranks: Sequence[int], rank: int) -> Verdict | None:
    needed = 2 * rank + len(ranks) - 1
    name = "Kruskal" if len(ranks) == 3 else "Sidiropoulos-Bro"
    detail = f"the Kruskal ranks, of at least {list(ranks)}, sum to {needed} or more"
    return Verdict("proved", name, detail) if sum(ranks) >= needed else None


def _violation(factors: dict[int, Any], tol: float) -> str | None:
    """Return a necessary condition that fails."""
    apart: Any = 0
    for factor in factors.values():
        # What is left of each column beside each other one.
        small = np.linalg.qr(factor)[1]
        sines = [np.linalg.norm(small - np.outer(c, c.conj() @ small), axis=0) for c in small.T]
        apart = apart + (np.array(sines) > tol)
    if len(pairs := np.argwhere(np.triu(np.less(apart, 3), 1))):
        return f"components {pairs[0][0]} and {pairs[0][1]} differ in fewer than three modes"
    for mode in factors:
        if not _independent(_joined([f for at, f in factors.items() if at != mode]), tol):
            return f"without mode {mode}, the factors' Khatri-Rao product has dependent columns"
    return None


def _compound_gram(factor: Any) -> Any:
    """Return the Gram matrix of the second compound matrix, with unit diagonal where it has any."""
    gram, (i, j) = factor.conj().T @ factor, np.triu_indices(factor.shape[1], 1)
    return gram[np.ix_(i, i)] * gram[np.ix_(j, j)] - gram[np.ix_(i, j)] * gram[np.ix_(j, i)]


def _by_full_rank(factors: dict[int, Any], tol: float) -> Verdict | None:
    """Apply the condition of Jiang and Sidiropoulos (2004), with the other modes in two groups."""
    for mode in itertools.islice((m for m, f in factors.items() if _independent(f, tol)), 3):
        rest = [factor for at, factor in factors.items() if at != mode]
        gram = _compound_gram(_joined(rest[::2])) * _compound_gram(_joined(rest[1::2]))
        if np.linalg.eigvalsh(gram)[0] > max(tol**2, 1e-12):
            detail = (
                f"mode {mode} has full column rank, and so has the product of the others' compounds"
            )
            return Verdict("proved", "full rank in one mode", detail)
    return None


def uniqueness(model: Any, tol: float | None = None) -> Verdict:
    """Decide, where a known condition can, whether a CP model is the only one of its rank.

    Parameters
    ----------
    model : CPTensor or Fit
        Any constraints are not taken into account.
    tol : float, optional
        As in `kruskal_rank`. For a fit to noisy data, give about the accuracy of its factors.

    Examples
    --------
    >>> pa.theory.uniqueness(pa.CPTensor(None, [np.eye(2)] * 3))[:2]
    ('proved', 'Kruskal')
    """
    own = as_model(model, CPTensor).to("numpy").rescaled()
    rank, tol = own.rank, unit_matrix(own.factors[0], tol)[1]
    factors = {m: unit_matrix(f, tol)[0] for m, f in enumerate(own.factors) if len(f) > 1}
    if not own.weights.min() > np.finfo(own.dtype).eps * own.weights.max():
        return Verdict(
            "disproved", "necessary conditions", f"component {own.weights.argmin()} is zero"
        )
    if rank == 1:
        return Verdict("proved", "rank one", "a tensor of rank one determines its vectors")
    cause = _violation(factors, tol) if len(factors) > 2 else "a matrix's factors can be rotated"
    if cause:
        return Verdict("disproved", "necessary conditions", cause)
    ranks = [kruskal_bounds(factor, tol).lower for factor in factors.values()]
    found = _by_kruskal(ranks, rank) or (
        _by_full_rank(factors, tol) if rank <= _MOST_COMPOUND else None
    )
    detail = f"the necessary conditions hold, but the Kruskal ranks are only known to reach {ranks}"
    return found or Verdict("unknown", "none", detail)


def _is_checked(sizes: list[int], rank: int) -> bool:
    """Return whether Chiantini, Ottaviani and Vannieuwenhoven (2014) found a case unique."""
    below = rank * (sum(sizes) - len(sizes) + 1) < math.prod(sizes) <= _CHECKED_ENTRIES
    return below and not _is_exception(sizes, rank) and not sizes[0] > balance(sizes[1:]) <= rank


def _is_exception(sizes: list[int], rank: int) -> bool:
    listed = (sizes, rank) in [([4, 4, 3], 5), ([4, 4, 4], 6), ([6, 6, 3], 8), ([2] * 5, 5)]
    return listed or (sizes[1:] == [sizes[0], 2, 2] and rank == 2 * sizes[0] - 1)


def generic_uniqueness(shape: Sequence[int], rank: int) -> Verdict:
    """Decide whether almost every tensor of a shape and rank has one decomposition.

    What is proved holds for real tensors too. What is disproved is so among complex decompositions.

    Examples
    --------
    >>> [pa.theory.generic_uniqueness((4, 4, 4), rank).answer for rank in (5, 6, 7)]
    ['proved', 'disproved', 'disproved']
    """
    sizes, rank = essential(shape), as_count(rank, "rank")
    if rank == 1:
        return Verdict("proved", "rank one", "a tensor of rank one determines its vectors")
    unknowns = rank * (sum(sizes) - len(sizes) + 1)
    if len(sizes) < 3 or unknowns > math.prod(sizes):
        detail = f"{unknowns} unknowns exceed {math.prod(sizes)} entries"
        return Verdict(
            "disproved",
            "necessary conditions",
            detail if len(sizes) > 2 else "a matrix's factors can be rotated",
        )
    if found := _by_kruskal([min(size, rank) for size in sizes], rank):
        return found
    # A tensor of this rank lies within a core that has no larger size.
    sizes = [min(size, rank) for size in sizes]
    if sizes[0] == rank:
        limit = balance(sizes[1:]) - 1
        answer = "proved" if rank <= limit else "disproved"
        return Verdict(answer, "full rank in one mode", f"the other modes allow a rank of {limit}")
    if _is_exception(sizes, rank) or sizes[0] > balance(sizes[1:]) <= rank:
        return Verdict("disproved", "known exceptions", "this shape and rank are a known exception")
    # What is unique in a shape is so in any larger one.
    caps = (
        sorted((min(size, cap) for size in sizes), reverse=True)
        for cap in range(2, min(sizes[0], 4000) + 1)
    )
    if any(_is_checked(smaller, rank) for smaller in caps):
        detail = "it is below the generic rank of a shape within this, of at most 15,000 entries"
        return Verdict("proved", "Chiantini-Ottaviani-Vannieuwenhoven", detail)
    return Verdict("unknown", "none", "no known condition decides it")
