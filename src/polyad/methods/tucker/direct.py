"""Tucker decompositions that find each mode's subspace once."""

import dataclasses
import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from polyad.algebra.implicit import Unfolding, adjoint
from polyad.algebra.multilinear import BasisFinder, cheapest_order, truncate_in_turn
from polyad.algebra.ritz import improved_basis
from polyad.algebra.subspace import OVERSAMPLING, leading_subspace, orthonormal, random_matrix
from polyad.algebra.truncation import Budget, feasible_ranks
from polyad.backend import Array
from polyad.data.spectra import sparse_subspace
from polyad.engine.driver import direct, kept_by, precision
from polyad.engine.fit import Fit
from polyad.models.tucker import TuckerTensor


@dataclasses.dataclass(frozen=True)
class Task:
    """Data, the highest rank of each mode to compress, and any bound on the error."""

    data: Any  # Dense, or sparse for the iterative methods and their starts.
    ranks: Mapping[int, int]
    error: float | None
    generator: np.random.Generator

    def budget(self) -> Budget:
        """Return a fresh budget, in the units of the data's array."""
        return Budget(self.error, 1 / self.data.gain, len(self.ranks), precision(self.data))

    def with_ranks(self, limits: Mapping[int, int | None]) -> "Task":
        """Return the task with other ranks, clipped to what the shape allows."""
        shape = self.data.shape
        ranks = feasible_ranks([limits.get(mode) for mode in range(len(shape))], shape)
        return dataclasses.replace(self, ranks={mode: ranks[mode] for mode in sorted(limits)})

    def fit_of(
        self, core: Array, factors: tuple[Array | None, ...], name: str
    ) -> Fit[TuckerTensor]:
        """Return the fit for orthonormal factors, and the array's projection on them."""
        model = TuckerTensor(core, factors).scaled(self.data.gain).signed()
        return kept_by(model, model.core, name, self.data)

    def projected_on(self, bases: Mapping[int, Array], name: str) -> Fit[TuckerTensor]:
        """Return the best fit with the given orthonormal factors."""
        core = self.data.core({mode: adjoint(basis) for mode, basis in bases.items()})
        return self.fit_of(core, tuple(map(bases.get, range(core.ndim))), name)

    @property
    def order(self) -> list[int]:
        """The modes, as they are shrunk."""
        # Under a bound the ranks are not known beforehand, and so neither is the cheapest order.
        known = self.error is None
        return cheapest_order(self.data.shape, self.ranks) if known else list(self.ranks)

    def in_turn(self, find: BasisFinder, name: str) -> Fit[TuckerTensor]:
        """Shrink one mode after another."""
        ranks = {mode: self.ranks[mode] for mode in self.order}
        return self.fit_of(*truncate_in_turn(self.data.whole(), ranks, find), name)


def hosvd(task: Task) -> Fit[TuckerTensor]:
    """Truncate each mode of the whole tensor (De Lathauwer, De Moor and Vandewalle, 2000)."""
    data, budget = task.data, task.budget()
    found = {
        mode: budget.cut(data.whole().unfolding(mode), rank, complete=True)
        for mode, rank in task.ranks.items()
    }
    fit = task.projected_on({mode: each.basis for mode, each in found.items()}, "hosvd")
    values = {mode: each.values * data.gain * data.scale for mode, each in found.items()}
    return dataclasses.replace(fit, singular_values=values)


def st_hosvd(task: Task) -> Fit[TuckerTensor]:
    """Truncate each mode of what the earlier truncations left."""
    budget = task.budget()
    return task.in_turn(lambda u, rank: budget.cut(u, rank, task.generator).basis, "st-hosvd")


def randomized(task: Task, rounds: int = 2) -> Fit[TuckerTensor]:
    """Find each subspace from a random projection, improved by some rounds of iteration."""

    def find(unfolding: Unfolding, rank: int) -> Array:
        return leading_subspace(unfolding, task.generator, rank=rank, rounds=rounds).basis

    return task.in_turn(find, "randomized")


def spectral(task: Task) -> Fit[TuckerTensor]:
    """Find each subspace of sparse data, and fill it up at random where its rank runs out."""
    data, bases = task.data, {}
    for mode, rank in task.ranks.items():
        found = sparse_subspace(data, mode, rank, task.generator)
        spare = random_matrix(task.generator, (data.shape[mode], rank), data.like)
        # Some noise keeps the modes from settling on entries that have nothing in common.
        spare = spare * (0.03 / math.sqrt(data.shape[mode]))
        columns = (slice(None), slice(found.shape[1]))
        bases[mode] = orthonormal(data.backend.assign(spare, columns, spare[columns] + found))
    return task.projected_on(bases, "svd")


def sketched(task: Task) -> Fit[TuckerTensor]:
    """Find the subspaces of data in blocks, all in the same few passes."""
    ranks = [task.ranks.get(mode, max(task.ranks.values())) for mode in range(len(task.data.shape))]
    found = task.data.subspaces(ranks, task.generator)
    bases = {mode: found[mode].basis[:, :rank] for mode, rank in task.ranks.items()}
    return task.projected_on(bases, "sketch")


def krylov(task: Task) -> Fit[TuckerTensor]:
    """Find each subspace within a block Krylov space of the mode's Gram matrix."""

    def find(unfolding: Unfolding, rank: int) -> Array:
        shape = (unfolding.size, min(rank + OVERSAMPLING, unfolding.size))
        start = orthonormal(random_matrix(task.generator, shape, unfolding.like))
        # The restart sorts the vectors by size, so that small ones are not lost beside large.
        start = improved_basis(unfolding, start, 1, precise=True)[0]
        return improved_basis(unfolding, start, 2, precise=True)[0][:, :rank]

    return task.in_turn(find, "krylov")


def grown_to_bound(method: Callable[[Task], Fit[TuckerTensor]], task: Task) -> Fit[TuckerTensor]:
    """Meet a bound with a method that needs ranks: double them until it is met well, then round."""
    assert task.error is not None
    # Rounding after a rougher fit than this would need noticeably higher ranks.
    goal, most = max(task.error / 8, 10 * precision(task.data)), 8
    while True:
        trial = task.with_ranks({mode: min(rank, most) for mode, rank in task.ranks.items()})
        fit = method(dataclasses.replace(trial, error=None))
        loss = task.data.loss(fit.model)
        if loss <= goal**2 or trial.ranks == task.ranks:
            break
        most *= 2
    # What rounding drops lies within the subspaces, and so is orthogonal to the error so far.
    return direct(fit.model.rounded(error=math.sqrt(max(task.error**2 - loss, 0))), fit.method)
