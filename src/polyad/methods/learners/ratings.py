"""Penalised least squares for ratings: biases plus a CP or Tucker model, one block at a time.

Column 0 holds users, column 1 items, and any others contexts. Every table has a last row for ids
that were not seen. A block takes a few steps of conjugate gradients, so a sweep costs in proportion
to the ratings times the rank, and no row needs a Gram matrix.
"""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from polyad.algebra.blocks import spans
from polyad.backend import Picks, backend_of
from polyad.optim.conjugate import conjugate_gradients

_KERNELS = backend_of(np.zeros(1))
_INNER_STEPS = 4


class Taste(NamedTuple):
    """The parameters. Without a core the model is CP."""

    biases: Sequence[Any]  # One for each mode, then one for each context's pairs with users.
    factors: Sequence[Any]
    core: Any
    mean: float = 0.0


class Entries:
    """For each rating, its row in each table of biases. The first `order` also index factors."""

    def __init__(self, rows: Sequence[Any], sizes: Sequence[int], order: int) -> None:
        self.rows, self.sizes = [np.asarray(each, np.int32) for each in rows], sizes
        self.order, self.count = order, len(rows[0])

    def part(self, chosen: Any) -> "Entries":
        """Return some of the ratings."""
        return Entries([each[chosen] for each in self.rows], self.sizes, self.order)

    @functools.cached_property
    def counts(self) -> list[Any]:
        """The ratings of each row of each table."""
        return [np.bincount(r, minlength=n) for r, n in zip(self.rows, self.sizes, strict=True)]

    @functools.cached_property
    def by_mode(self) -> list[tuple[Any, Any, list[Any]]]:
        """For each mode: the order that sorts by it, the starts of its rows, the sorted columns."""
        columns = self.rows[: self.order]
        orders = (np.argsort(column, kind="stable") for column in columns)
        starts = (np.append(0, np.cumsum(each)).astype(np.int32) for each in self.counts)
        return [(o, s, [c[o] for c in columns]) for o, s in zip(orders, starts, strict=False)]


def _kronecker(columns: Sequence[Any], factors: Sequence[Any], span: slice) -> Any:
    rows = (factor[column[span]] for column, factor in zip(columns, factors, strict=True))
    return functools.reduce(lambda a, b: np.einsum("ni,nj->nij", a, b).reshape(len(a), -1), rows)


def _without(items: Sequence[Any], mode: int) -> list[Any]:
    return [*items[:mode], *items[mode + 1 :]]


def _pieces(columns: Sequence[Any], core: Any) -> Any:
    return spans(len(columns[0]), max(2**20 // core.size, 256))


def features(taste: Taste, columns: Sequence[Any], mode: int) -> Picks:
    """Return, for each entry, what multiplies its row of one factor."""
    others = Picks(_without(columns, mode), _without(taste.factors, mode))
    if taste.core is None:
        return others
    unfolded = np.moveaxis(taste.core, mode, -1).reshape(-1, taste.core.shape[mode])
    parts = [_kronecker(*others, span) @ unfolded for span in _pieces(columns, taste.core)]
    return Picks([np.arange(len(columns[0]), dtype=np.int32)], [np.concatenate(parts)])


def _times(picks: Picks, column: Any, factor: Any) -> Any:
    return _KERNELS.entry_values([column, *picks.columns], [factor, *picks.factors])


def interactions(taste: Taste, entries: Entries) -> Any:
    """Return the low-rank part of each rating."""
    columns = entries.rows[: entries.order]
    return _times(features(taste, columns, 0), columns[0], taste.factors[0])


def offsets(taste: Taste, entries: Entries) -> Any:
    """Return the rest of each rating."""
    return taste.mean + sum(b[rows] for b, rows in zip(taste.biases, entries.rows, strict=True))


class Prior(NamedTuple):
    """A table's penalty: a ridge about a centre, and a weight on changes from row to row."""

    ridge: float
    centre: Any = 0.0
    links: float = 0.0

    def times(self, table: Any) -> Any:
        """Apply the penalty's matrix."""
        image = self.ridge * table
        if self.links:
            changes = self.links * np.diff(table[:-1], axis=0)
            image[1:-1] += changes
            image[:-2] -= changes
        return image

    def value(self, table: Any) -> float:
        """Return the penalty."""
        return float(np.vdot(table - self.centre, self.times(table - self.centre)))

    def step(self, table: Any, pull: Any, gram: Callable[[Any], Any], diagonal: Any) -> Any:
        """Return a move towards the minimum, given the data's downhill slope and curvature."""
        pull, scales = pull - self.times(table - self.centre), diagonal + self.ridge
        if self.links:
            precondition = functools.partial(self._along_chain, scales)
        else:
            precondition = functools.partial(np.multiply, 1 / scales)
        return conjugate_gradients(
            lambda move: gram(move) + self.times(move), precondition, pull, _INNER_STEPS, 1e-3
        )

    def _along_chain(self, scales: Any, pull: Any) -> Any:
        """Solve with a diagonal plus the links: one tridiagonal system for all columns."""
        from scipy.linalg import solveh_banded

        ties = np.zeros(pull.shape)
        ties[1:-1] = self.links
        bands = np.stack([-ties.T.ravel(), (scales + ties + np.roll(ties, -1, axis=0)).T.ravel()])
        return solveh_banded(bands, pull.T.ravel()).reshape(pull.T.shape).T


@dataclasses.dataclass(frozen=True)
class Sweep:
    """Update each block that has a prior, and hold the others."""

    entries: Entries
    ratings: Any
    biases: Sequence[Prior | None]
    factors: Sequence[Prior | None]
    core: Prior | None = None
    whole: bool = True  # Whether the mean moves too, and the scale between users and items.

    def _bias(self, at: int, prior: Prior, bias: Any, misses: Any) -> Any:
        rows, counts = self.entries.rows[at], self.entries.counts[at]
        move = prior.step(bias, np.bincount(rows, misses, len(bias)), counts.__mul__, counts)
        misses -= move[rows]
        return bias + move

    def _factor(self, mode: int, prior: Prior, taste: Taste, misses: Any) -> Any:
        order, starts, columns = self.entries.by_mode[mode]
        picks, factor = features(taste, columns, mode), taste.factors[mode]
        fitted = functools.partial(_times, picks, columns[mode])
        squared = Picks(picks.columns, [each * each for each in picks.factors])
        move = prior.step(
            factor,
            _KERNELS.row_sums(starts, misses[order], picks),
            lambda move: _KERNELS.row_sums(starts, fitted(move), picks),
            _KERNELS.row_sums(starts, np.ones(len(order)), squared),
        )
        misses[order] -= fitted(move)
        return factor + move

    def _core(self, prior: Prior, taste: Taste, misses: Any) -> Any:
        users, *columns = self.entries.rows[: self.entries.order]

        def gathered(weights: Any, power: int = 1) -> Any:
            first, *rest = (each**power for each in taste.factors)
            terms = (
                (first[users[span]].T * weights[span]) @ _kronecker(columns, rest, span)
                for span in _pieces(columns, taste.core)
            )
            return np.reshape(sum(terms), taste.core.shape)

        def fitted(core: Any) -> Any:
            return interactions(taste._replace(core=core), self.entries)

        diagonal = gathered(np.ones(len(users)), 2)
        move = prior.step(taste.core, gathered(misses), lambda m: gathered(fitted(m)), diagonal)
        misses -= fitted(move)
        return taste.core + move

    def misses(self, taste: Taste) -> Any:
        """Return the residuals."""
        return self.ratings - offsets(taste, self.entries) - interactions(taste, self.entries)

    def shift(self, taste: Taste, misses: Any) -> Taste:
        """Update the biases and the mean, and the residuals in place."""
        biases, mean = list(taste.biases), taste.mean
        for at, prior in enumerate(self.biases):
            if prior is not None:
                biases[at] = self._bias(at, prior, biases[at], misses)
                if self.whole:  # What all rows share costs nothing in the mean.
                    mean += (shared := biases[at][:-1].mean())
                    biases[at][:-1] -= shared
        if self.whole:
            mean += (shared := misses.mean())
            misses -= shared
        return taste._replace(biases=biases, mean=mean)

    def __call__(self, taste: Taste) -> tuple[Taste, float]:
        """Return better parameters, and half the objective for each rating."""
        misses = self.misses(taste)
        taste, factors = self.shift(taste, misses), list(taste.factors)
        for mode, prior in enumerate(self.factors):
            if prior is not None:
                factors[mode] = self._factor(mode, prior, taste._replace(factors=factors), misses)
        if self.whole and taste.core is None:
            users, items = (np.einsum("ir,ir->r", f, f) + 1e-30 for f in factors[:2])
            even = (items / users) ** 0.25
            factors[:2] = factors[0] * even, factors[1] / even
        taste = taste._replace(factors=factors)
        if self.core is not None:
            taste = taste._replace(core=self._core(self.core, taste, misses))
        priors = (*self.biases, *self.factors, self.core)
        tables = zip(priors, (*taste.biases, *factors, taste.core), strict=True)
        penalty = sum(prior.value(table) for prior, table in tables if prior is not None)
        return taste, float(misses @ misses + penalty) / (2 * len(misses))
