"""The algebraic CP solution, by a generalised eigendecomposition of two slices."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from polyad.algebra.implicit import Unfolding, adjoint
from polyad.algebra.multilinear import cheapest_order, truncate_in_turn
from polyad.algebra.subspace import leading_subspace
from polyad.algebra.truncation import feasible_ranks
from polyad.backend import Array, backend_of
from polyad.data.dense import Dense
from polyad.models.cp import CPTensor


def is_solvable(shape: tuple[int, ...], rank: int) -> bool:
    """Return whether two modes are as long as the rank, and the others give two slices."""
    sizes = sorted(shape)
    return sizes[-2] >= rank and math.prod(sizes[:-2]) >= 2


class Compression(NamedTuple):
    """A core on the host, and the bases on the device that expand it. None expands nothing."""

    core: Any
    bases: Sequence[Array | None]

    def expanded(self, model: CPTensor, like: Array) -> CPTensor:
        """Return a host model of the core as a model of the data, on its device."""
        backend = backend_of(like)
        pairs = zip(self.bases, (backend.from_numpy(f, like) for f in model.factors), strict=True)
        factors = tuple(factor if basis is None else basis @ factor for basis, factor in pairs)
        weights = backend.real(backend.from_numpy(model.weights, like))
        return model._with(weights=weights, factors=factors)


def _is_noise(values: Any, rank: int, unfolding: Unfolding) -> bool:
    """Return whether the singular values after so many are as flat as those of white noise."""
    tail, sides = values[rank:] ** 2, sorted((unfolding.size, unfolding.columns))
    if len(tail) < 4:
        return False
    edge = (1 + math.sqrt(sides[0] / sides[1])) ** 2  # Of the law of Marchenko and Pastur.
    return bool(tail[0] <= 1.2 * edge * tail.mean() + 100 * unfolding.eps * values[0] ** 2)


def compress(
    data: Any,
    rank: int,
    generator: np.random.Generator,
    bases: Any = None,
    lean: bool = True,
    spare: int = 0,
) -> Compression:
    """Return a Tucker model that can hold a CP rank. Data that is not dense comes with `bases`.

    Unless `lean`, a temporary may have over half the data's size. Each mode has so many `spare`
    directions after the leading ones, unless those hold only noise.
    """
    ranks = dict(enumerate(feasible_ranks([rank + spare] * len(data.shape), data.shape)))

    def find(unfolding: Unfolding, most: int) -> Array:
        found = leading_subspace(unfolding, generator, rank=most, rounds=1, rough=True)
        if (
            found.values[min(rank, most, len(found.values)) - 1]
            < unfolding.eps**0.35 * found.values[0]
        ):
            # The Gram matrix has blurred the weakest components.
            found = leading_subspace(unfolding, generator, rank=most, rounds=1)
        return found.basis[:, :rank] if _is_noise(found.values, rank, unfolding) else found.basis

    if bases is not None:
        core = data.core(dict(enumerate(map(adjoint, bases))))
    else:
        # A product that is too large to keep is computed anew for each use, at a pass each.
        whole = data.whole()
        whole = whole if lean else dataclasses.replace(whole, limit=max(3 * whole.limit, 2**21))
        modes = (
            m for m in cheapest_order(data.shape, ranks) if min(rank, ranks[m]) < data.shape[m]
        )
        core, bases = truncate_in_turn(whole, {mode: ranks[mode] for mode in modes}, find)
    core = data.backend.to_numpy(core * data.gain)
    return Compression(np.ascontiguousarray(core, np.result_type(core, np.float64)), bases)


def _rank_one_factors(terms: Any) -> list[Any]:
    """Split each of a stack of nearly rank-one tensors into vectors. The last keeps the scale."""
    factors = []
    while terms.ndim > 2:
        matrices = terms.reshape(*terms.shape[:2], -1)
        # Two rounds of the power method, from each matrix's longest column.
        longest = np.linalg.norm(matrices, axis=1).argmax(axis=1)
        vectors = np.take_along_axis(matrices, longest[:, None, None], axis=2)
        for _ in range(2):
            vectors = matrices @ (matrices.conj().mT @ vectors)
            vectors /= np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-300)
        factors.append(vectors[:, :, 0].T)
        terms = (vectors.conj().mT @ matrices).reshape(len(terms), *terms.shape[2:])
    return [*factors, terms.T]


def solve_core(core: Any, rank: int, generator: np.random.Generator) -> CPTensor:
    """Decompose a host tensor with two modes as long as the rank, from a random pair of slices."""
    axes = np.argsort([-size for size in core.shape], kind="stable")
    ordered = core.transpose(axes)
    slices = ordered.reshape(rank, rank, -1)
    # Mixtures of the strongest slices are least disturbed by noise.
    energies = np.linalg.norm(slices, axis=(0, 1))
    first, second = np.moveaxis(
        slices @ (generator.normal(size=(2, len(energies))) * energies).T, 2, 0
    )
    values, vectors = np.linalg.eig(first @ np.linalg.pinv(second))
    if not np.iscomplexobj(core):
        # A complex pair spans the plane of its two real components.
        vectors = np.where(values.imag < 0, vectors.imag, vectors.real)
    terms = (np.linalg.pinv(vectors, rtol=1e-8) @ ordered.reshape(rank, -1)).reshape(ordered.shape)
    factors = [vectors, *_rank_one_factors(terms)]
    return CPTensor._of([factors[at] for at in np.argsort(axes)])


def pencil_start(
    core: Dense, rank: int, generator: np.random.Generator, tries: int, least: float = 1e-7
) -> CPTensor | None:
    """Return the best of some algebraic solutions of a core, unless a weight is under `least`."""
    if rank < 2 or not is_solvable(core.shape, rank):
        return None
    leading, trials = core.array[(slice(rank),) * core.array.ndim], []
    for _ in range(tries):
        pairs = zip(solve_core(leading, rank, generator).factors, core.shape, strict=True)
        factors = [f if len(f) == size else np.eye(size, len(f)) @ f for f, size in pairs]
        trials.append(CPTensor._of(factors).scaled(core.gain))
    model = min(trials, key=core.loss) if tries > 1 else trials[0]
    sizes = math.prod(np.linalg.norm(factor, axis=0) for factor in model.factors) * core.gain
    # Otherwise the data's rank is lower, or the pencil is defective.
    return model if np.min(sizes) >= least and np.max(sizes) <= 1e3 else None
