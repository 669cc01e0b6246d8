"""The singular values of each mode, which show how many components the data can hold."""

import dataclasses
from typing import Any

import numpy as np
from numpy.typing import NDArray

from polyad.algebra.arguments import as_count
from polyad.algebra.coordinates import group_numbers
from polyad.algebra.subspace import leading_subspace
from polyad.data.intake import as_data, is_complete
from polyad.data.labelled import dense_values
from polyad.data.sparse import Sparse
from polyad.engine.driver import quietly
from polyad.methods.calls import Given
from polyad.methods.tucker.api import tucker


def _of_sparse(data: Sparse, mode: int, count: int) -> Any:
    from scipy.sparse import coo_array
    from scipy.sparse.linalg import svds

    columns, shape = data.host_columns(), list(data.shape)
    rows, size = columns.pop(mode), shape.pop(mode)
    fibres = group_numbers(columns, shape)
    values = data.backend.to_numpy(data.like) * data.gain
    matrix = coo_array((values, (rows, fibres)), (size, int(fibres.max()) + 1)).tocsr()
    if min(matrix.shape) > max(count + 1, 200):
        return np.sort(svds(matrix, count, return_singular_vectors=False, rng=0))[::-1]
    matrix = matrix if matrix.shape[0] < matrix.shape[1] else matrix.T
    return np.sqrt(np.abs(np.linalg.eigvalsh((matrix @ matrix.conj().T).toarray())))[::-1][:count]


def _filled(given: Given, count: int) -> Any:
    """Return the data with its holes filled from a Tucker model with far fewer unknowns."""
    array = dense_values(given.data)
    data = as_data(array, given.mask)
    rank = max(min(count, int((data.count / 20) ** (1 / array.ndim))), 1)
    with quietly():
        ranks = [max(min(rank, size - 1), 1) for size in data.shape]
        model = tucker(array, ranks, mask=given.mask, tol=1e-4, max_iter=100).model
    guess = model.scaled(1 / (data.dense.gain * data.scale))._transposed(data.dense.axes).to_dense()
    whole = data.backend.xp.where(data.observed, data.like, guess)  # type: ignore[union-attr]
    return dataclasses.replace(data.dense, array=data.backend.contiguous(whole))


def singular_values(data: Any, count: int = 20, *, mask: Any = None) -> list[NDArray[np.float64]]:
    """Return the largest singular values of each mode's unfolding.

    Missing entries are first filled in from a small Tucker model.

    Examples
    --------
    >>> pa.diagnostics.singular_values(np.diag([4.0, 3.0]))[0].round(6)
    array([4., 3.])
    """
    count, given = as_count(count, "count"), Given.of(data, mask, None)
    tensor: Any = given.checked()
    modes = range(len(tensor.shape))
    with tensor.backend.numerics(tensor.like):
        if isinstance(tensor, Sparse):
            return [_of_sparse(tensor, mode, count) * tensor.scale for mode in modes]
        tensor = tensor if is_complete(tensor) else _filled(given, count)
        whole = tensor.whole()
        found = (
            leading_subspace(whole.unfolding(m), None, rank=count, complete=True) for m in modes
        )
        return [each.values[:count] * tensor.gain * tensor.scale for each in found]
