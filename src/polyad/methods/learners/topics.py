"""The span of the topics in Tucker form, and the documents' proportions of known topics."""

import itertools
from typing import Any

import numpy as np

from polyad.engine.driver import announce
from polyad.errors import ConvergenceWarning
from polyad.methods.learners.cooccurrence import Cooccurrence

# In the Tucker form, pairs count this much more than triples. Alone, triples follow the few
# documents that repeat a word many times.
_PAIR_WEIGHT = 10.0


def tucker_basis(moments: Cooccurrence, basis: Any) -> Any:
    """Refine an orthonormal basis by symmetric orthogonal iteration on the pairs and triples."""
    fitted = 0.0
    for _ in range(200):
        image, energy = np.zeros_like(basis), 0.0
        for slab in itertools.chain(
            [_PAIR_WEIGHT**0.5 * moments.pairs(basis)], moments.slabs(basis)
        ):
            core = basis.T @ slab
            image += slab @ core.T
            energy += np.vdot(core, core)
        if energy - fitted <= 1e-5 * energy:
            return basis
        basis, fitted = np.linalg.qr(image)[0], energy
    message = "the Tucker form has not converged; try fewer topics"
    announce([ConvergenceWarning(message)])
    return basis


def word_chances(counts: Any, proportions: Any, topics: Any) -> Any:
    """Return the model's probability of each listed word in its document."""
    lengths, words = np.diff(counts.indptr), counts.indices.astype(np.intp)
    chances = np.zeros(counts.nnz)
    for shares, topic in zip(proportions.T, topics, strict=True):
        chances += np.repeat(shares, lengths) * topic[words]
    return chances


def proportions_of(counts: Any, topics: Any, weights: Any) -> Any:
    """Run EM on each document until it settles, with one more word shared out as a prior."""
    proportions = np.tile(weights, (counts.shape[0], 1))
    moving = np.arange(counts.shape[0])
    for _ in range(1000):
        old, ratios = proportions[moving], counts.copy()
        ratios.data /= word_chances(counts, old, topics)
        new = old * (ratios @ topics.T) + weights
        new /= new.sum(axis=1, keepdims=True)
        proportions[moving] = new
        unsettled = np.abs(new - old).max(axis=1) > 1e-3
        if not unsettled.any():
            break
        moving, counts = moving[unsettled], counts[unsettled]
    return proportions
