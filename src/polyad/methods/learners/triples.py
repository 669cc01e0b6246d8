"""Scores of triples, and an epoch of Adagrad on their softmax loss."""

import dataclasses
from typing import Any, NamedTuple

import numpy as np

from polyad.algebra.blocks import spans
from polyad.backend import backend_of
from polyad.optim.adaptive import Adagrad, Moments


class Trilinear:
    """The CP score. Each score is the product of a tail's row with a query of head and relation."""

    roles = 2  # An entity has one row as a tail, and another as a head.

    def widths(self, rank: int) -> tuple[int, int]:
        """Return the real numbers in a row of an entity, and of a relation."""
        return rank, rank

    def query(self, heads: Any, relations: Any) -> Any:
        """Return what multiplies the tails."""
        return heads * relations

    def pull_back(self, slope: Any, heads: Any, relations: Any) -> tuple[Any, Any]:
        """Turn a gradient by the query into those by the heads and the relations."""
        return slope * relations, slope * heads

    def moduli(self, rows: Any) -> Any:
        """Return, for each real number, the modulus of the entry that it belongs to."""
        return np.abs(rows)


def _complex(rows: Any) -> Any:
    return rows.view(np.result_type(rows, np.complex64))


class Hermitian(Trilinear):
    """The ComplEx score, with real and imaginary parts side by side."""

    roles = 1

    def widths(self, rank: int) -> tuple[int, int]:
        """Count each complex number as two."""
        return 2 * rank, 2 * rank

    def query(self, heads: Any, relations: Any) -> Any:
        """Multiply as complex numbers."""
        return (_complex(heads) * _complex(relations)).view(heads.dtype)

    def pull_back(self, slope: Any, heads: Any, relations: Any) -> tuple[Any, Any]:
        """Multiply by the conjugates."""
        first, second = (_complex(each).conj() for each in (relations, heads))
        return self.query(slope, first), self.query(slope, second)

    def moduli(self, rows: Any) -> Any:
        """Give both parts the modulus of their number."""
        return (np.abs(_complex(rows)) * (1 + 1j)).view(rows.dtype)


class Bilinear(Trilinear):
    """The RESCAL score, with a matrix for each relation."""

    roles = 1

    def widths(self, rank: int) -> tuple[int, int]:
        """Give each relation a square matrix."""
        return rank, rank * rank

    def query(self, heads: Any, relations: Any) -> Any:
        """Multiply each head by its relation's matrix."""
        return np.vecmat(heads, relations.reshape(*heads.shape, -1))

    def pull_back(self, slope: Any, heads: Any, relations: Any) -> tuple[Any, Any]:
        """Give each matrix an outer product."""
        outers = (heads[:, :, None] * slope[:, None, :]).reshape(relations.shape)
        return np.matvec(relations.reshape(*heads.shape, -1), slope), outers


SCORES = {"cp": Trilinear(), "complex": Hermitian(), "rescal": Bilinear()}


class Tables(NamedTuple):
    """The rows of the tails, then of the heads if those differ; and the rows of the relations."""

    entities: Any
    relations: Any


class Slope(NamedTuple):
    """A gradient that is zero but for some distinct rows of a table."""

    rows: Any
    values: Any


def _summed(rows: Any, terms: Any) -> Slope:
    distinct, at = np.unique(rows, return_inverse=True)
    return Slope(distinct, backend_of(terms).segment_sum(terms, at, len(distinct)))


@dataclasses.dataclass(frozen=True)
class Softmax:
    """The cross-entropy of each triple's tail among `size` entities, with the N3 penalty."""

    score: Trilinear
    size: int
    n3: float
    negatives: int

    def candidates(self, batch: Any, generator: np.random.Generator) -> tuple[Any, int, float]:
        """Return entities, how many of the first count once, and what each other stands for.

        The batch's own entities are the likeliest to score highly, so they all count, and the rest
        are sampled. That estimates the softmax's denominator without bias.
        """
        own = np.unique(batch[:, ::2])
        rest = self.size - len(own)
        if rest <= self.negatives:
            return np.arange(self.size), self.size, 1.0
        drawn = np.sort(generator.choice(rest, self.negatives, replace=False, shuffle=False))
        drawn += np.searchsorted(own - np.arange(len(own)), drawn, side="right")
        return np.concatenate([own, drawn]), len(own), rest / self.negatives

    def __call__(
        self, tables: Tables, batch: Any, generator: np.random.Generator
    ) -> tuple[float, Slope, Slope]:
        """Return the objective summed over a batch, and its gradient by each table."""
        chosen, exact, weight = self.candidates(batch, generator)
        head_rows = batch[:, 0] + (self.score.roles - 1) * self.size
        heads, relations = tables.entities[head_rows], tables.relations[batch[:, 1]]
        queries, tails = self.score.query(heads, relations), tables.entities[chosen]
        right = np.searchsorted(chosen[:exact], batch[:, 2]), np.arange(len(batch))

        odds = tails @ queries.T
        odds[exact:] += float(np.log(weight))
        odds -= odds.max(axis=0)
        loss = -float(odds[right].sum())
        np.exp(odds, out=odds)
        totals = np.ones(len(odds), odds.dtype) @ odds
        loss += float(np.log(totals).sum())
        # Dividing the thin matrices by the totals saves a pass over the wide one.
        odds[right] -= totals
        by_tails = odds @ (queries / totals[:, None])
        slopes = self.score.pull_back(odds.T @ tails / totals[:, None], heads, relations)

        terms = []
        for rows, slope in zip((heads, relations, tails[right[0]]), (*slopes, 0), strict=True):
            cubic = self.score.moduli(rows) * rows
            loss += self.n3 * float(np.vdot(cubic, rows))
            terms.append(slope + 3 * self.n3 * cubic)
        touched = np.concatenate([chosen, head_rows, batch[:, 2]])
        by_entities = _summed(touched, np.concatenate([by_tails, terms[0], terms[2]]))
        return loss, by_entities, _summed(batch[:, 1], terms[1])


@dataclasses.dataclass(frozen=True)
class Epoch:
    """One pass over the triples, which moves only the rows that each batch touches, in place."""

    objective: Softmax
    triples: Any
    batch_size: int
    rate: float
    generator: np.random.Generator

    def __call__(self, state: tuple[Tables, Tables]) -> tuple[tuple[Tables, Tables], float]:
        """Take and return the tables and their sums of squared gradients; give the mean loss."""
        triples, total = self.triples[self.generator.permutation(len(self.triples))], 0.0
        for span in spans(len(triples), self.batch_size):
            loss, *slopes = self.objective(state[0], triples[span], self.generator)
            for table, sums, (rows, slope) in zip(*state, slopes, strict=True):
                moments, direction, squares = Adagrad()(Moments(0, sums[rows], 0), slope)
                sums[rows] = moments.second
                table[rows] -= self.rate * direction / np.sqrt(squares + 1e-16)
            total += loss
        return state, total / len(triples)
