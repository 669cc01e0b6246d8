"""Validating, sorting and merging a list of entries, on the host or on a GPU.

A list of entries holds one array of indices for each mode, and then the values.
"""

from collections.abc import Sequence
from typing import Any

from polyad.algebra.arguments import are_together, as_array
from polyad.algebra.coordinates import differs_from_previous, stable_order
from polyad.backend import Array, backend_of

MAX_ENTRY_COUNT = 2**31 - 2**16
"""The limit on the number of entries and on each size, so that indices take 32 bits."""


def _find_first(flags: Array) -> int | None:
    xp = backend_of(flags).xp
    return int(xp.nonzero(flags)[0][0]) if bool(xp.any(flags)) else None


def _validate_column(coords: Array, mode: int, size: int) -> Array:
    """Return a copy of the indices of `mode`, as 32-bit integers."""
    backend = backend_of(coords)
    xp = backend.xp
    column = backend.contiguous(coords[:, mode])
    is_floating = xp.isdtype(column.dtype, "real floating")
    if column.dtype != xp.int32:
        # `size` may not be representable in a narrower dtype.
        kind = "real floating" if is_floating else "signed integer"
        column = xp.astype(column, backend.widest(kind, column), copy=False)
    is_invalid = ~((column >= 0) & (column < size))
    if is_floating:
        is_invalid |= column != xp.floor(column)
    if (entry := _find_first(is_invalid)) is not None:
        raise ValueError(
            f"entry {entry} has the coordinates "
            f"{tuple(backend.to_numpy(coords[entry, :]).tolist())}, but indices of mode {mode} "
            f"must be whole numbers from 0 to {size - 1}"
        )
    return xp.astype(column, xp.int32)


def validate_entries(
    coords: Any, values: Array, shape: tuple[int, ...], *, allows_nan: bool
) -> list[Array]:
    """Return the list of entries, on the device of `values`."""
    coords = as_array(coords, "coords")
    is_together = are_together(coords, values)
    coords = coords if is_together else backend_of(coords).to_numpy(coords)
    backend = backend_of(values)
    xp = backend_of(coords).xp
    count = values.shape[0]
    if count == 0 and 0 in coords.shape:
        coords = xp.reshape(coords, (0, len(shape)))
    if tuple(coords.shape) != (count, len(shape)):
        raise ValueError(
            f"coords must have shape ({count}, {len(shape)}), a row for each value and a column "
            f"for each mode; got {tuple(coords.shape)}"
        )
    if not xp.isdtype(coords.dtype, ("integral", "real floating")) or count > MAX_ENTRY_COUNT:
        raise ValueError(
            f"coords must be at most {MAX_ENTRY_COUNT:,} rows of integers; got {coords.dtype}"
        )
    columns = [_validate_column(coords, mode, size) for mode, size in enumerate(shape)]
    if not is_together:
        columns = [backend.indices(column, values) for column in columns]
    is_invalid = backend.xp.isinf(values) if allows_nan else ~backend.xp.isfinite(values)
    if (entry := _find_first(is_invalid)) is not None:
        raise ValueError(
            f"entry {entry}, at {tuple(int(column[entry]) for column in columns)}, is "
            f"{backend.to_numpy(values[entry])}; values must be finite, or NaN with "
            "unlisted='missing'"
        )
    return [*columns, values]


def _merge_duplicates(values: Array, is_first: Array, *, averages: bool) -> Array:
    """Return `values`, which the caller owns, with each run's sum or mean in its first entry."""
    backend = backend_of(values)
    xp = backend.xp
    duplicates = xp.nonzero(~is_first)[0]
    follows_first = xp.take(is_first, duplicates - 1)
    firsts = duplicates[follows_first] - 1
    run_indices = xp.cumulative_sum(xp.astype(follows_first, duplicates.dtype)) - 1
    kind = "complex floating" if backend.is_complex(values) else "real floating"
    terms = xp.astype(xp.take(values, duplicates), backend.widest(kind, values))[:, None]
    sums = backend.segment_sum(terms, run_indices, firsts.shape[0])
    sums = sums + xp.take(values, firsts)[:, None]
    if averages:
        sums = sums / (backend.segment_sum(xp.ones_like(terms), run_indices, firsts.shape[0]) + 1)
    sums = xp.astype(sums, values.dtype)
    if not bool(xp.all(xp.isfinite(sums))):
        raise ValueError(f"the sum of a repeated entry overflows {values.dtype}")
    return backend.put_rows(values[:, None], firsts, sums)[:, 0]


def canonicalize_entries(entries: list[Array], shape: Sequence[int], unlisted: str) -> None:
    """Replace the arrays in `entries` by sorted copies, with one entry for each coordinate.

    Entries that are equal to the `unlisted` ones, which are zero or NaN, are dropped.
    """
    backend = backend_of(entries[-1])
    xp = backend.xp
    order = stable_order(entries[:-1], shape)
    if unlisted == "missing" and bool(xp.any(is_missing := xp.isnan(entries[-1]))):
        order = order[~xp.take(is_missing, order)]
    # Each array is replaced in turn, so that only one is held twice.
    for position in range(len(entries)):
        entries[position] = xp.take(entries[position], order)
    del order
    is_kept = differs_from_previous(entries[:-1])
    if not bool(xp.all(is_kept)):
        entries[-1] = _merge_duplicates(entries[-1], is_kept, averages=unlisted == "missing")
    if unlisted == "zero":
        is_kept &= entries[-1] != 0
    if not bool(xp.all(is_kept)):
        for position in range(len(entries)):
            entries[position] = entries[position][is_kept]
