"""Kronecker, Khatri-Rao, Hadamard, outer and inner products."""

import functools
import math
import operator
from collections.abc import Sequence

from polyad.algebra.arguments import as_companions, require_memory
from polyad.algebra.blocks import blocks
from polyad.backend import Array, backend_of


def shapes_of(arrays: Sequence[Array]) -> list[tuple[int, ...]]:
    """Return the arrays' shapes in a form fit for a message."""
    return [tuple(array.shape) for array in arrays]


def as_matrices(values: Sequence[Array], name: str, *, same_columns: bool) -> list[Array]:
    """Return matrices of one library and dtype."""
    matrices = as_companions(values, name)
    if any(matrix.ndim != 2 for matrix in matrices):
        raise ValueError(f"{name} must each have two axes; got shapes {shapes_of(matrices)}")
    if same_columns and len({matrix.shape[1] for matrix in matrices}) > 1:
        raise ValueError(f"{name} must have equal numbers of columns; got {shapes_of(matrices)}")
    return matrices


def _as_equals(values: Sequence[Array], name: str) -> list[Array]:
    arrays = as_companions(values, name)
    if len(set(shapes_of(arrays))) > 1:
        raise ValueError(f"{name} must have one shape; got {shapes_of(arrays)}")
    return arrays


def each_row_times(rows: Array, matrices: Array) -> Array:
    """Multiply rows by one matrix, or each by its own."""
    return rows @ matrices if matrices.ndim == 2 else backend_of(rows).matvec(matrices.mT, rows)


def khatri_rao_rows(matrices: Sequence[Array]) -> Array:
    """Return the transposed Khatri-Rao product, (rank, product of sizes), of checked matrices."""
    result = matrices[-1].mT
    if len(matrices) > 1:
        backend = backend_of(result)
        result = backend.contiguous(result)
        # Growing to the left keeps the long axis innermost.
        for matrix in reversed(matrices[:-1]):
            product = backend.contiguous(matrix.mT)[:, :, None] * result[:, None, :]
            shape = (result.shape[0], matrix.shape[0] * result.shape[1])
            result = backend.xp.reshape(product, shape)
    return result


def khatri_rao(matrices: Sequence[Array]) -> Array:
    """Return the column-wise Kronecker product. The first matrix varies slowest.

    Parameters
    ----------
    matrices : sequence of arrays
        Matrices with equal numbers of columns.

    Examples
    --------
    >>> pa.khatri_rao([[[1], [10]], [[1], [2]]]).ravel()
    array([ 1.,  2., 10., 20.])
    """
    matrices = as_matrices(matrices, "matrices", same_columns=True)
    shape = (math.prod(matrix.shape[0] for matrix in matrices), matrices[0].shape[1])
    require_memory(shape, matrices[0], "khatri_rao")
    return khatri_rao_rows(matrices).mT


def kron(matrices: Sequence[Array]) -> Array:
    """Return the Kronecker product. The first matrix varies slowest.

    Parameters
    ----------
    matrices : sequence of arrays

    Examples
    --------
    >>> pa.kron([[[1, 10]], [[1, 2]]])
    array([[ 1.,  2., 10., 20.]])
    """
    matrices = as_matrices(matrices, "matrices", same_columns=False)
    shape = [math.prod(sizes) for sizes in zip(*shapes_of(matrices), strict=True)]
    require_memory(shape, matrices[0], "kron")
    result = matrices[-1]
    for matrix in reversed(matrices[:-1]):
        blocks = matrix[:, None, :, None] * result[None, :, None, :]
        sizes = (matrix.shape[0] * result.shape[0], matrix.shape[1] * result.shape[1])
        result = backend_of(blocks).xp.reshape(blocks, sizes)
    return result


def hadamard(tensors: Sequence[Array]) -> Array:
    """Return the entry-wise product of arrays of one shape."""
    return functools.reduce(operator.mul, _as_equals(tensors, "tensors"))


def outer(tensors: Sequence[Array]) -> Array:
    """Return the outer product, whose modes are those of all the tensors in turn.

    Parameters
    ----------
    tensors : sequence of arrays

    Examples
    --------
    >>> pa.outer([np.ones(2), np.ones(3), np.ones((4, 5))]).shape
    (2, 3, 4, 5)
    """
    tensors = as_companions(tensors, "tensors")
    xp = backend_of(tensors[0]).xp
    shape = tuple(size for tensor in tensors for size in tensor.shape)
    require_memory(shape, tensors[0], "outer")
    return xp.reshape(kron([xp.reshape(tensor, (1, -1)) for tensor in tensors]), shape)


def inner(a: Array, b: Array) -> Array:
    """Return the sum of ``conj(a) * b``, for arrays of one shape."""
    a, b = _as_equals((a, b), "a and b")
    backend = backend_of(a)
    if math.prod(a.shape) <= (most := backend.block_size(a)):
        return backend.xp.sum(backend.conj(a) * b)
    terms = [backend.xp.sum(backend.conj(a[at]) * b[at]) for at in blocks(a.shape, most)]
    return backend.xp.sum(backend.xp.stack(terms))
