"""Sorting, comparing and hashing coordinates, without ever flattening them."""

import functools
import operator
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from polyad.backend import Array, backend_of, compiled

Columns: TypeAlias = Sequence[NDArray[np.int32]]
"""Coordinates, as one array of indices for each mode."""

_BLOCK = 2**16  # Keys are built in blocks that stay in the cache.


def _sorted_keys(columns: Columns, bits: Sequence[int], place_bits: int) -> Any:
    """Return sorted keys: the leading bits of the coordinates, and then each entry's place."""
    count = len(columns[0])
    keys = np.zeros(count, np.int64)
    for start in range(0, count, _BLOCK):
        span, room = slice(start, min(start + _BLOCK, count)), 63 - place_bits
        key = keys[span]
        for column, width in zip(columns, bits, strict=True):
            key <<= (taken := min(width, room))
            key |= column[span] >> (width - taken)
            room -= taken
        key <<= place_bits
        key |= np.arange(span.start, span.stop)
    # NumPy sorts bare integers with vector instructions, several times faster than it orders them.
    keys.sort()
    return keys


@compiled(1)
def _sort_on_device(columns: Sequence[Array], sizes: tuple[int, ...]) -> Array:
    """Return `stable_order` by stable sorts of packed keys, the last columns first."""
    backend = backend_of(columns[0])
    xp = backend.xp
    widest_dtype = backend.widest("signed integer", columns[0])
    order = None
    unsorted = list(zip(columns, sizes, strict=True))
    while unsorted:
        keys, key_count = unsorted.pop()
        while unsorted and key_count * unsorted[-1][1] <= xp.iinfo(widest_dtype).max:
            column, size = unsorted.pop()
            keys = xp.astype(column, widest_dtype) * key_count + keys
            key_count *= size
        if order is None:
            order = xp.argsort(keys, stable=True)
        else:
            order = xp.take(order, xp.argsort(xp.take(keys, order), stable=True))
    return order


def stable_order(columns: Sequence[Array], sizes: Sequence[int]) -> Array:
    """Return the order that sorts entries by the first column, then the second, and so on."""
    if not isinstance(columns[0], np.ndarray):
        return _sort_on_device(list(columns), tuple(sizes))
    bits, place_bits = [(size - 1).bit_length() for size in sizes], len(columns[0]).bit_length()
    keys, whole = _sorted_keys(columns, bits, place_bits), 0
    while whole < len(bits) and sum(bits[: whole + 1]) + place_bits <= 63:
        whole += 1
    tied = np.zeros(len(keys) + 1, bool)
    for start in range(1, len(keys) * (whole < len(bits)), _BLOCK):
        block = keys[start - 1 : start + _BLOCK] >> place_bits
        tied[start : start + len(block) - 1] = block[1:] == block[:-1]
    keys &= (1 << place_bits) - 1
    if len(unsettled := np.flatnonzero(tied[:-1] | tied[1:])):
        # Each run of equal keys is numbered, and sorted by the columns that did not fit.
        runs, places = np.cumsum(~tied[unsettled], dtype=np.int32), keys[unsettled]
        rest = [column.take(places) for column in columns[whole:]]
        if whole > 1:
            keys[unsettled] = places[
                stable_order([runs, *rest], [int(runs[-1]) + 1, *sizes[whole:]])
            ]
        else:
            keys[unsettled] = places[np.lexsort([*rest[::-1], runs])]
    return keys


@compiled(1)
def _group_on_device(keys: Array, size: int, values: Array) -> tuple[Array, Array, Array]:
    backend = backend_of(keys)
    xp = backend.xp
    order = xp.astype(xp.argsort(keys, stable=True), xp.int32)
    all_keys = xp.arange(size + 1, dtype=keys.dtype, device=backend.device(keys))
    starts = xp.searchsorted(xp.take(keys, order), all_keys)
    return order, xp.take(values, order), xp.astype(starts, xp.int32)


def counting_order(keys: Array, size: int, values: Array) -> tuple[Array, Array, Array]:
    """Return the stable order by keys below a size, the values in it, and where each key starts."""
    if not isinstance(keys, np.ndarray):
        return _group_on_device(keys, size, values)
    from scipy.sparse import csc_array

    # Transposing a sparse matrix is a counting sort, which carries the values along.
    places = np.arange(len(keys) + 1, dtype=np.int32)
    matrix = csc_array((values, keys, places), (size, len(keys))).tocsr()
    return matrix.indices, matrix.data, matrix.indptr


def gathered(array: Any, order: Any) -> Any:
    """Return ``array[order]``, in blocks, since NumPy would widen all the indices first."""
    if not isinstance(array, np.ndarray):
        return backend_of(array).xp.take(array, order)
    result = np.empty(len(order), array.dtype)
    for start in range(0, len(order), _BLOCK):
        array.take(order[start : start + _BLOCK], out=result[start : start + _BLOCK], mode="wrap")
    return result


@compiled()
def differs_from_previous(columns: Sequence[Array]) -> Array:
    """Return which of some sorted entries begin a run of equal coordinates."""
    xp = backend_of(columns[0]).xp
    if columns[0].shape[0] < 2:
        return xp.ones_like(columns[0], dtype=xp.bool)
    differs = functools.reduce(operator.or_, (column[1:] != column[:-1] for column in columns))
    return xp.concat([xp.ones_like(differs[:1]), differs])


def group_numbers(columns: Columns, sizes: Sequence[int]) -> NDArray[np.int64]:
    """Return a number for each entry that is equal where the coordinates are."""
    order = stable_order(columns, sizes)
    numbers: NDArray[np.int64] = np.empty_like(order)
    numbers[order] = np.cumsum(differs_from_previous([column[order] for column in columns])) - 1
    return numbers


def hashed(columns: Columns) -> NDArray[np.uint64]:
    """Return 64 well-mixed bits for each entry."""
    keys = np.zeros(len(columns[0]), np.uint64)
    for column in columns:
        keys += column.view(np.uint32)
        keys *= np.uint64(0x9E3779B97F4A7C15)
        keys ^= keys >> np.uint64(29)
    return keys * np.uint64(0xBF58476D1CE4E5B9)
