"""Sparse inputs, and plain-NumPy checks of models of them."""

import os
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from benchmarks import inputs
from benchmarks.platform import Platform


class Entries(NamedTuple):
    """Distinct entries, and a rank."""

    coords: Any
    values: Any
    shape: tuple[int, ...]
    rank: int

    def start(self, seed: int = 1) -> list[Any]:
        """Return the factors from which every contender starts."""
        rng = np.random.default_rng(seed)
        return [rng.random((size, self.rank)) for size in self.shape]

    def for_polyad(self, platform: Platform, unlisted: str = "zero") -> Any:
        """Return a SparseTensor on a platform."""
        import polyad as pa

        return pa.SparseTensor(self.coords, platform.put(self.values), self.shape, unlisted)

    def for_pyttb(self) -> Any:
        """Return an sptensor."""
        import pyttb

        return pyttb.sptensor(self.coords, self.values[:, None], self.shape)

    def for_genten(self) -> tuple[Any, Any]:
        """Return pygenten, with its threads bound as it asks, and its own tensor."""
        os.environ.update(OMP_PROC_BIND="spread", OMP_PLACES="threads")
        import pygenten

        return pygenten, pygenten.make_gt_sptensor(self.for_pyttb(), copy=True)

    def fitted(self, weights: Any, factors: Sequence[Any], coords: Any = None) -> Any:
        """Return a CP model's values at the entries."""
        coords = self.coords if coords is None else coords
        blocks = np.array_split(coords, len(coords) // 10**5 + 1)
        rows = ([f[column] for f, column in zip(factors, b.T, strict=True)] for b in blocks)
        return np.concatenate([np.prod(each, axis=0) @ weights for each in rows])

    def relative_error(self, answer: Any) -> float:
        """Return a CP model's error over all entries, zeros included."""
        weights, factors = answer
        whole = weights @ np.prod([f.T @ f for f in factors], axis=0) @ weights
        square = self.values @ self.values
        return float(np.sqrt((square - 2 * self.values @ self.fitted(*answer) + whole) / square))

    def deviance(self, answer: Any) -> float:
        """Return a CP model's Kullback-Leibler divergence from the counts."""
        mass = np.prod([factor.sum(axis=0) for factor in answer[1]], axis=0) @ answer[0]
        logs = np.log(self.values / (self.fitted(*answer) + 1e-10))
        return float(mass - self.values.sum() + self.values @ logs)


def power_law(shape: tuple[int, ...], count: int, rank: int, distinct: bool = True) -> Entries:
    """Draw entries whose indices, before they are shuffled, have a density of ``i ** (-2 / 3)``."""
    rng = np.random.default_rng(0)
    coords = np.empty((count + count // 4 * distinct, len(shape)), np.int64)
    for block in np.array_split(coords, 50):
        block[:] = rng.random(block.shape) ** 3 * shape
    for column, size in zip(coords.T, shape, strict=True):
        column[:] = rng.permutation(size)[column]
    if distinct:
        first = np.unique(np.ravel_multi_index(tuple(coords.T), shape), return_index=True)[1]
        coords = coords[np.sort(first)[:count]]
    return Entries(coords, rng.random(len(coords)) + 1, shape, rank)


def counts(name: str, rank: int) -> Entries:
    """Read a real tensor of counts."""
    table = np.loadtxt(inputs.data_file(f"sparse/{name}.tns.gz"), dtype=int)
    shape = tuple(table[:, :-1].max(axis=0).tolist())
    return Entries(table[:, :-1] - 1, table[:, -1].astype(float), shape, rank)
