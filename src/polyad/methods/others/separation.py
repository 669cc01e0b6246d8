"""Algebraic starts for block terms, on a compressed core on the host."""

import functools
import itertools
import operator
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from polyad.algebra.contractions import mode_product
from polyad.algebra.unfolding import matricize, unfold
from polyad.data.dense import Dense
from polyad.engine.driver import Controls, inner
from polyad.methods.cp.api import fit_cp
from polyad.methods.options import Method
from polyad.models.cp import column_gram
from polyad.models.tucker import TuckerTensor

Ranks = tuple[tuple[int, ...], ...]

_MOST_UNKNOWNS = 2000


def spans_of(ranks: Sequence[Sequence[int]]) -> list[tuple[slice, ...]]:
    """Return each term's place in the core of all terms."""
    edges = np.cumsum([[0] * len(ranks[0]), *ranks], axis=0).tolist()
    return [tuple(map(slice, *pair)) for pair in itertools.pairwise(edges)]


def clustered(core: Dense, sizes: Sequence[int], pattern: Any, generator: Any) -> TuckerTensor:
    """Return a start for terms of rank (L, L, 1): CP, with its last modes' columns in groups."""
    controls = Controls(1e-6, 9, False)
    model = inner(fit_cp(core, sum(sizes), Method(), None, None, "auto", generator, controls)).model
    first, second, *rest = model.factors
    cosines = functools.reduce(operator.mul, map(column_gram, rest))
    left, groups = list(range(model.rank)), {}
    for term in np.argsort(sizes)[::-1]:
        likeness = np.abs(cosines[np.ix_(left, left)]) + np.eye(len(left))
        nearest = np.argsort(-likeness, axis=1)[:, : sizes[term]]
        best = nearest[np.take_along_axis(likeness, nearest, 1)[:, -1].argmax()]
        groups[term], left = np.take(left, best), np.delete(left, best).tolist()
    order = np.concat([groups[term] for term in range(len(sizes))])
    leaders = [groups[term][0] for term in range(len(sizes))]
    first = (first * model.weights)[:, order] * cosines[order, np.repeat(leaders, sizes)]
    return TuckerTensor(pattern, (first, second[:, order], *(f[:, leaders] for f in rest)))


def _commuting(core: Any, count: int) -> list[Any]:
    """Return, for each mode, some matrices whose products with the core are nearly equal.

    Multiplying each term by its own number can be done in any mode, so their eigenspaces are the
    terms' subspaces. The core's unfoldings have orthogonal rows.
    """
    order, sizes = core.ndim, core.shape
    lengths = [np.linalg.norm(unfold(core, mode), axis=1) + 1e-12 for mode in range(order)]
    blocks = [[np.zeros((m * m, n * n), core.dtype) for n in sizes] for m in sizes]
    for m, n in itertools.combinations(range(order), 2):
        rows = matricize(core, (m, n))
        products = (rows.conj() @ rows.T).reshape(sizes[m], sizes[n], sizes[m], sizes[n])
        products = products / lengths[m][:, None, None, None] / lengths[n]
        blocks[m][n] = products.transpose(2, 0, 1, 3).reshape(sizes[m] ** 2, -1)
        blocks[n][m] = blocks[m][n].conj().T
    vectors = np.linalg.eigh(np.block(blocks))[1][:, -count:].T
    parts = np.split(vectors, np.cumsum(np.square(sizes))[:-1], axis=1)
    return [
        part.reshape(count, len(own), -1) / own for part, own in zip(parts, lengths, strict=True)
    ]


def _best_order(values: Sequence[Any], ranks: Ranks, orders: Any) -> Any:
    """Return the order of the terms that cuts each mode's sorted eigenvalues most evenly."""
    sizes, centre = np.array(ranks)[orders], np.mean(values[0])
    edges = np.cumulative_sum(sizes, axis=1, include_initial=True)
    running = (np.cumulative_sum(each - centre, include_initial=True) for each in values)
    sums = sum(np.diff(own[edges[..., mode]]) for mode, own in enumerate(running))
    # The most variance between the terms leaves the least within them.
    return orders[np.sum(abs(sums) ** 2 / sizes.sum(axis=2), axis=1).argmax()]


def separated(
    core: Dense, ranks: Ranks, pattern: Any, free: bool, generator: np.random.Generator
) -> Iterator[TuckerTensor]:
    """Yield starts from the eigenvectors of random such matrices, if the terms are independent.

    Unless its core is `free`, each term has an identity for one.
    """
    if core.shape != pattern.shape or sum(np.square(core.shape)) > _MOST_UNKNOWNS:
        return
    array, real = core.array * core.gain, not np.iscomplexobj(core.array)
    matrices, count = _commuting(array, len(ranks)), len(ranks)
    listed = list(itertools.permutations(range(count))) if count <= 5 else []
    orders = np.array(listed or [tuple(generator.permutation(count)) for _ in range(120)])
    while True:
        mixture = generator.normal(size=count)
        pairs = [np.linalg.eig(np.tensordot(mixture, each, 1)) for each in matrices]
        places = [np.argsort(values.real) for values, _ in pairs]
        values = [own[place] for (own, _), place in zip(pairs, places, strict=True)]
        order = _best_order(values, ranks, orders)
        spans, factors = spans_of([ranks[at] for at in order]), []
        for mode, ((own, vectors), place) in enumerate(zip(pairs, places, strict=True)):
            vectors = (np.where(own.imag < 0, vectors.imag, vectors.real) if real else vectors)[
                :, place
            ]
            parts = (np.linalg.qr(vectors[:, spans[at][mode]])[0] for at in np.argsort(order))
            factors.append(np.concat(list(parts), axis=1))
        inside = mode_product(array, [np.linalg.pinv(f, rtol=1e-6) for f in factors])
        for span in () if free else spans_of(ranks):
            factors[0][:, span[0]] @= inside[span].reshape(inside[span].shape[:2])
        yield TuckerTensor(inside * pattern if free else pattern, tuple(factors))
