"""The distributions within a subspace that lie farthest apart."""

from typing import Any

import numpy as np
import scipy.linalg
from scipy.optimize import minimize

from polyad.algebra.pivots import most_independent
from polyad.engine.driver import announce
from polyad.errors import ConvergenceWarning

# The price of a unit of negative probability. Without noise the penalty is exact, if each topic
# has about the reciprocal of this on words that another lacks. With noise, a hard constraint would
# let the one worst word set each face.
_PRICE = 8.0
# Each stage rounds the penalty's corner over this share of a word's typical probability.
_ROUNDINGS = (0.1, 0.003)
_STARTS = 3


def widest_mixing(basis: Any, spread: Any, random: np.random.RandomState) -> Any:
    """Return the square `A` of largest determinant that makes distributions of ``words @ A``.

    Here ``words = spread[:, None] * basis``. The topics' own co-occurrence matrix then has the
    least determinant, which is the criterion of Huang, Fu and Sidiropoulos (2016).
    """
    count, words = basis.shape[1], spread[:, None] * basis
    sums = words.sum(axis=0)
    centre, free = (sums / (sums @ sums))[:, None], scipy.linalg.null_space(sums[None])
    if count == 1:
        return centre

    def objective(unknowns: Any, rounding: float) -> tuple[float, Any]:
        mixing = centre + free @ unknowns.reshape(-1, count)
        topics = words @ mixing
        corner = rounding * spread[:, None] ** 2
        slopes = np.clip(topics / corner, -1, 0)
        penalty = np.vdot(slopes, topics - corner * slopes / 2)
        gradient = _PRICE * (words.T @ slopes) - np.linalg.inv(mixing).T
        return _PRICE * penalty - np.linalg.slogdet(mixing)[1], (free.T @ gradient).ravel()

    def descend(unknowns: Any, rounding: float) -> Any:
        options = {"maxiter": 5000, "ftol": 1e-8}
        return minimize(objective, unknowns, (rounding,), "L-BFGS-B", jac=True, options=options)

    # One start has a topic for each of the most distinct words, and the others are random.
    distinct = most_independent(basis.T, count)
    anchored = np.linalg.inv(basis[distinct])
    starts = [free.T @ anchored / np.maximum(sums @ anchored, 1e-3)]
    starts += [0.3 * random.randn(count - 1, count) for _ in range(_STARTS - 1)]
    best = min((descend(start.ravel(), _ROUNDINGS[0]) for start in starts), key=lambda r: r.fun)
    best = descend(best.x, _ROUNDINGS[1])
    if best.status == 1:
        message = "the search for the least volume has not converged; try fewer topics"
        announce([ConvergenceWarning(message)])
    return centre + free @ best.x.reshape(-1, count)
