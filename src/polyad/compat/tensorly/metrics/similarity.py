"""The CorrIndex of two decompositions (Sobhani and others, 2022)."""

from typing import Any

import numpy as np

from polyad.algebra.arguments import as_choice
from polyad.compat.tensorly.backend import to_numpy
from polyad.compat.tensorly.metrics.factors import cosines

_SUMMARIES: dict[str, Any] = {
    "stacked": max,
    "max_score": max,
    "min_score": min,
    "avg_score": np.mean,
}


def correlation_index(
    factors_1: Any, factors_2: Any, tol: float = 5e-16, method: str = "stacked"
) -> float:
    """Return 0 for factors that differ only in their columns' order and scale, and at most 1."""
    summary, scores = _SUMMARIES[as_choice(method, _SUMMARIES, "method")], []
    if method == "stacked":
        factors_1, factors_2 = (
            [np.concat(list(map(to_numpy, each)))] for each in (factors_1, factors_2)
        )
    for pair in zip(factors_1, factors_2, strict=True):
        sizes = np.abs(cosines(*pair))
        scores.append(np.mean(np.abs(1 - np.array([sizes.max(axis=0), sizes.max(axis=1)]))))
    return float(summary([score * (score >= tol) for score in scores]))
