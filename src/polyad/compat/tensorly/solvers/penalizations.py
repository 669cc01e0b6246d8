"""The strengths of penalties by mode."""

import warnings
from typing import Any

import numpy as np


def process_regularization_weights(
    ridge_coefficients: Any, sparsity_coefficients: Any, n_modes: int
) -> tuple[list[float], list[float]]:
    """Return both kinds for each mode. Where some are sparse, a mode with none gets a ridge."""
    ridges, sparsities = (
        [each or 0 for each in np.broadcast_to(np.array(given, object), n_modes)]
        for given in (ridge_coefficients, sparsity_coefficients)
    )
    for mode in range(n_modes):
        if any(sparsities) and not (ridges[mode] or sparsities[mode]):
            warnings.warn(
                f"mode {mode} gets a ridge, since it would absorb the penalties", stacklevel=2
            )
            ridges[mode] = max(sparsities)
    return ridges, sparsities
