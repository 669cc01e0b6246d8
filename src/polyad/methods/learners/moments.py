"""What the learners by moments share: leading eigenvectors, and the CP of a small cube."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.sparse.linalg import LinearOperator, eigsh

from polyad.engine.driver import announce
from polyad.errors import DegeneracyWarning
from polyad.methods.cp.api import cp
from polyad.models.cp import CPTensor

_MIXES = 16


def leading_eigenpairs(
    times: Callable[[Any], Any], size: int, count: int, random: np.random.RandomState
) -> tuple[Any, Any]:
    """Return the largest eigenvalues, and their vectors, of a symmetric linear map."""
    if size <= max(4 * count, 32):
        values, vectors = np.linalg.eigh(times(np.eye(size)))
    else:
        operator = LinearOperator((size, size), lambda v: times(v.reshape(-1, 1)), dtype=float)
        values, vectors = eigsh(operator, count, which="LA", v0=random.randn(size), tol=1e-8)
    order = np.argsort(-values)[:count]
    return values[order], vectors[:, order]


def symmetric_terms(cube: Any, random: np.random.RandomState) -> tuple[Any, Any]:
    """Return the weights and the factor of a whitened third moment, whose rank is its size."""
    if len(cube) == 1:
        return cube.reshape(1), np.ones((1, 1))
    # Whitening makes the terms orthogonal but for noise, so they are near the eigenvectors of any
    # mix of the slices. The start is the mix whose eigenvectors explain the most.
    bases = np.linalg.eigh(np.tensordot(random.randn(_MIXES, len(cube)), cube, 1))[1]
    sizes = np.array([np.einsum("ijr,ir,jr->r", cube @ basis, basis, basis) for basis in bases])
    best = np.argmax(np.linalg.norm(sizes, axis=1))
    start = CPTensor(np.abs(sizes[best]), (bases[best] * np.copysign(1, sizes[best]),) * 3)
    model = cp(cube, len(cube), symmetric=True, init=start, progress=False).model
    return model.weights, model.factors[0]


def warn_unidentified(count: int, things: str, why: str) -> None:
    """Say that the moments do not determine the model."""
    announce([DegeneracyWarning(f"the moments do not identify {count} {things}: {why}")])
