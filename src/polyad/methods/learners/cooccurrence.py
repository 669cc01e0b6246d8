"""The probabilities of pairs and triples of words, as products with the sparse counts."""

from typing import Any

import numpy as np

from polyad.methods.learners.moments import leading_eigenpairs


class Cooccurrence:
    """The chances that two or three words, drawn from one document, are given ones.

    A document counts in proportion to its length. Words are drawn without replacement, which makes
    the estimates unbiased however short the documents are; fractional counts stand for frequencies,
    and are drawn with replacement. Each word's axis is divided by its `spread`, so that common
    words and rare ones have about the same sampling noise.
    """

    def __init__(self, counts: Any, order: int, *, whole: bool) -> None:
        self._removed = float(whole)
        lengths = counts.sum(axis=1)
        usable = lengths > self._removed * (order - 1)
        if not usable.any():
            raise ValueError(f"X must have a document of at least {order} words")
        self._counts, self._lengths = counts[usable], lengths[usable]
        total = self._lengths.sum()
        self.frequencies = self._counts.sum(axis=0) / total
        # The added mean keeps a rare word that one document repeats from passing for a topic.
        self.spread = np.sqrt(self.frequencies + 1 / np.count_nonzero(self.frequencies))
        self._counts.data /= self.spread[self._counts.indices]
        self._transposed = self._counts.T
        self._pair_weights = 1 / (total * (self._lengths - self._removed))[:, None]
        self._repeats = self._removed / self.spread[:, None]
        self._diagonal = self._repeats * (self._transposed @ self._pair_weights)

    def pairs(self, matrix: Any) -> Any:
        """Multiply the words × words matrix of pairs by a thin one."""
        sums = self._counts @ matrix
        return self._transposed @ (self._pair_weights * sums) - self._diagonal * matrix

    def slabs(self, matrix: Any) -> Any:
        """Yield the triples, contracted in one mode with a matrix and in one with each column."""
        weights = self._pair_weights / (self._lengths[:, None] - 2 * self._removed)
        sums = self._counts @ matrix
        once, each = self._transposed @ (weights * sums), self._transposed @ weights
        repeated = self._repeats * matrix
        for j in range(matrix.shape[1]):
            twice = repeated[:, [j]] * matrix
            slab = self._transposed @ (weights * (sums[:, [j]] * sums - self._counts @ twice))
            slab -= repeated[:, [j]] * once + once[:, [j]] * repeated
            yield slab + 2 * self._repeats * each * twice

    def cube(self, matrix: Any) -> Any:
        """Return the triples, contracted with a thin matrix in all three modes."""
        return np.stack([matrix.T @ slab for slab in self.slabs(matrix)])

    def subspace(self, count: int, random: np.random.RandomState) -> tuple[Any, Any]:
        """Return up to `count` leading positive eigenvalues of the pairs, and their vectors."""
        values, vectors = leading_eigenpairs(self.pairs, len(self.spread), count, random)
        kept = values > 1e-9 * values[0]
        return values[kept], vectors[:, kept]

    def noise(self) -> float:
        """Estimate the largest eigenvalue that sampling alone gives the pairs.

        It is the edge of the Marchenko-Pastur law, for documents of independent words.
        """
        variances = self.frequencies / self.spread**2
        shares = self._pair_weights[:, 0] * self._lengths
        power = shares @ shares * variances.sum()
        typical = variances @ variances / variances.sum()
        return float(self._removed * (2.3 * np.sqrt(power * typical) + power / shares.sum()))
