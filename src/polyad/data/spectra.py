"""The leading subspace of a sparse tensor's unfolding, found at a bounded cost."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from polyad.algebra.arguments import as_like
from polyad.algebra.coordinates import (
    counting_order,
    differs_from_previous,
    hashed,
    stable_order,
)
from polyad.algebra.implicit import adjoint
from polyad.algebra.scaling import scaled_to_one
from polyad.algebra.subspace import OVERSAMPLING, random_matrix
from polyad.backend import Array, Picks, backend_of
from polyad.data.sparse import Entries

# The entries that are used, times the width of the basis. A GPU holds 1 GB of fibre sums at most.
_MAX_HOST_WORK = 2**24
_MAX_DEVICE_WORK = 2**28


class _SharedFibres(NamedTuple):
    """The entries of those columns of an unfolding that have several, among a `fraction` of all."""

    rows: Array
    values: Array
    fraction: float
    multiply_by_gram: Callable[[Array], Array]


def _find_fibres_on_host(
    columns: list[Any], values: Any, mode: int, size: int, max_entry_count: int
) -> _SharedFibres:
    """Group about `max_entry_count` entries at most by a hash of their fibre."""
    from scipy.sparse import csr_array

    keys, rows = hashed(columns[:mode] + columns[mode + 1 :]), columns[mode]
    fraction = min(max_entry_count / len(keys), 1.0)
    if fraction < 1:
        kept = np.flatnonzero(keys < np.uint64(fraction * 2.0**64))[: 2 * max_entry_count]
        keys, rows, values = keys[kept], rows[kept], values[kept]
    places = np.uint64(2 ** len(keys).bit_length() - 1)
    keys = np.sort(keys & ~places | np.arange(len(keys), dtype=np.uint64))
    fresh = differs_from_previous([keys & ~places])
    shared = ~(fresh & np.roll(fresh, -1))
    order = (keys[shared] & places).astype(np.intp)
    starts = np.append(np.flatnonzero(fresh[shared]), len(order))
    fibres = csr_array((values[order], rows[order], starts), (len(starts) - 1, size))
    conjugate = fibres.conj()
    return _SharedFibres(
        fibres.indices, fibres.data, fraction, lambda basis: fibres.T @ (conjugate @ basis)
    )


def _find_fibres_on_device(
    data: Entries, values: Array, mode: int, max_entry_count: int
) -> _SharedFibres:
    """Group about `max_entry_count` entries at most by sorting their other coordinates."""
    backend = data.backend
    xp = backend.xp
    others = [other for other in range(len(data.shape)) if other != mode]
    order = stable_order([data.columns[m] for m in others], [data.shape[m] for m in others])
    is_first = differs_from_previous([xp.take(data.columns[m], order) for m in others])
    is_kept = ~(is_first & xp.roll(is_first, -1))
    fraction = min(max_entry_count / values.shape[0], 1.0)
    if fraction < 1:
        # Multiples of the golden ratio, in 16-bit fixed point, are evenly spread.
        fibre_indices = xp.cumulative_sum(xp.astype(is_first, order.dtype))
        is_kept &= fibre_indices * 40503 % 2**16 < round(fraction * 2**16)
    kept = xp.nonzero(is_kept)[0]
    order, is_first = xp.take(order, kept), xp.take(is_first, kept)
    rows, values = xp.take(data.columns[mode], order), xp.take(values, order)
    if not kept.shape[0]:
        return _SharedFibres(rows, values, fraction, xp.zeros_like)
    fibre_offsets = xp.nonzero(xp.concat([is_first, is_first[:1]]))[0]
    by_row, values_by_row, row_offsets = counting_order(rows, data.shape[mode], values)
    fibres_by_row = xp.take(xp.cumulative_sum(xp.astype(is_first, order.dtype)) - 1, by_row)

    def multiply_by_gram(basis: Array) -> Array:
        sums = backend.row_sums(fibre_offsets, backend.conj(values), Picks([rows], [basis]))
        return backend.row_sums(row_offsets, values_by_row, Picks([fibres_by_row], [sums]))

    return _SharedFibres(rows, values, fraction, multiply_by_gram)


def _sum_squares_by_row(rows: Array, values: Array, size: int) -> Array:
    backend = backend_of(values)
    squares = backend.xp.abs(values)[:, None] ** 2
    return backend.segment_sum(squares, rows, size) if rows.shape[0] else 0.0


def _compute_small_eigenpairs(gram: Array) -> tuple[Any, Any]:
    values, vectors = np.linalg.eigh(backend_of(gram).to_numpy(gram))
    return values, vectors


def _orthonormal(matrix: Array) -> Array:
    """Return a basis by way of the Gram matrix, which is quick, and leave out what that loses."""
    squares, vectors = _compute_small_eigenpairs(adjoint(matrix) @ matrix)
    kept = squares > 1e-13 * squares[-1]
    return matrix @ backend_of(matrix).take_over(vectors[:, kept] / np.sqrt(squares[kept]), matrix)


def sparse_subspace(
    data: Entries, mode: int, rank: int, generator: np.random.Generator, rounds: int = 3
) -> Array:
    """Return up to `rank` nearly orthonormal columns. There are fewer if the data's rank is lower.

    Where entries are missing, the diagonal of the Gram matrix is far better observed than the rest,
    and is weighed down to match.
    """
    backend, size = data.backend, data.shape[mode]
    xp = backend.xp
    width = min(rank + OVERSAMPLING, size)
    kind = "complex floating" if backend.is_complex(data.like) else "real floating"
    # Squaring the singular values needs double precision, which JAX may have disabled.
    if backend.is_on_gpu(data.like) and backend.widest("real floating", data.like) == xp.float64:
        rows = data.columns[mode]
        values = xp.astype(data.like, backend.widest(kind, data.like)) * data.dense.gain
        fibres = _find_fibres_on_device(data, values, mode, _MAX_DEVICE_WORK // width)
    else:
        columns = data.host_columns()
        rows = columns[mode]
        values = backend.to_numpy(data.like) * data.dense.gain
        values = values.astype(np.result_type(values, float))
        max_entry_count = max(
            _MAX_HOST_WORK // width * (1 if data.has_unlisted_zeros else 4), 2**16
        )
        fibres = _find_fibres_on_host(columns, values, mode, size, max_entry_count)
    diagonal = _sum_squares_by_row(rows, values, size) * (data.seen_share * fibres.fraction)
    diagonal = diagonal - _sum_squares_by_row(fibres.rows, fibres.values, size)

    def gram_times(basis: Array) -> Array:
        image = fibres.multiply_by_gram(basis) + diagonal * basis
        return scaled_to_one(image)[0]

    basis = random_matrix(generator, (size, width), values)
    for _ in range(rounds * bool(data.energy)):
        basis = _orthonormal(gram_times(basis))
    basis = _orthonormal(basis)
    squares, vectors = _compute_small_eigenpairs(adjoint(basis) @ gram_times(basis))
    count = max(int(np.sum(squares > 1e-10 * squares[-1])), 1)
    leading = backend_of(basis).take_over(vectors[:, ::-1][:, : min(rank, count)], basis)
    return as_like(basis @ leading, data.like, "the subspace")
