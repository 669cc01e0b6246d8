"""The von Neumann entropy of a density matrix, in bits."""

import math
from typing import Any

import polyad as pa
from polyad.algebra.arguments import as_floating
from polyad.backend import Array, backend_of


def vonneumann_entropy(tensor: Array) -> Array:
    """Return the entropy of a tensor whose entries, in C order, form a square matrix."""
    tensor = as_floating(tensor, "tensor")
    xp, size = backend_of(tensor).xp, math.isqrt(math.prod(tensor.shape))
    values = xp.linalg.eigvalsh(xp.reshape(tensor, (size, size)))
    values = xp.where(values > xp.finfo(values.dtype).eps, values, 1.0)
    return -xp.sum(values * xp.log2(values))


def tt_vonneumann_entropy(tensor: Any) -> Array:
    """Return the entropy of a train's full tensor."""
    return vonneumann_entropy(pa.TensorTrain(tuple(tensor)).to_dense())


def cp_vonneumann_entropy(tensor: Any) -> Array:
    """Return the entropy of a CP's full tensor, whose weights need not be its eigenvalues."""
    return vonneumann_entropy(pa.CPTensor(*tensor).to_dense())
