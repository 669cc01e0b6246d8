"""From a caller's indices to checked ones on the host."""

from typing import Any

import array_api_compat
import numpy as np

from polyad.algebra.arguments import as_array
from polyad.backend import backend_of


def as_indices(values: Any, sizes: Any, name: str) -> Any:
    """Return host indices from zero. `sizes` broadcasts against the values."""
    array = as_array(values, name)
    indices = backend_of(array).to_numpy(array)
    if indices.size and indices.dtype.kind not in "iu":
        raise TypeError(f"{name} must be integers, got dtype {indices.dtype}")
    outside = (indices < -np.asarray(sizes)) | (indices >= sizes)
    if outside.any():
        where = tuple(np.argwhere(outside)[0])
        size = np.broadcast_to(sizes, indices.shape)[where]
        raise IndexError(f"{name} holds {indices[where]}, outside a mode of size {size}")
    narrow = np.max(sizes, initial=0) < 2**31
    indices = indices.astype(np.int32 if narrow else np.int64, order="F")
    return indices % np.asarray(sizes, indices.dtype) if (indices < 0).any() else indices


def _rows(part: Any, mode: int, size: int) -> Any:
    if isinstance(part, slice):
        return np.arange(*part.indices(size))
    on_device = array_api_compat.is_array_api_obj(part)
    part = backend_of(part).to_numpy(part) if on_device else np.asarray(part)
    if part.ndim > 1 or (part.dtype == bool and part.shape != (size,)):
        raise IndexError(f"an index of shape {part.shape} does not fit mode {mode}, of {size}")
    if part.dtype == bool:
        return np.flatnonzero(part)
    return np.asarray(as_indices(part, size, f"the index of mode {mode}"))


def selection(key: Any, shape: tuple[int, ...]) -> tuple[list[Any], int]:
    """Return what a NumPy index takes of each mode, and which axis of the result comes first."""
    parts = list(key) if isinstance(key, tuple) else [key]
    dots = [at for at, part in enumerate(parts) if part is Ellipsis]
    given = len(parts) - len(dots)
    if len(dots) > 1 or given > len(shape) or any(part is None for part in parts):
        raise IndexError(f"give at most {len(shape)} indices and one ellipsis; got {key!r}")
    at = dots[0] if dots else len(parts)
    parts[at : at + 1] = [slice(None)] * (len(shape) - given)
    rows = [_rows(part, mode, shape[mode]) for mode, part in enumerate(parts)]
    picked = [mode for mode, part in enumerate(parts) if not isinstance(part, slice)]
    listed = [mode for mode in picked if rows[mode].ndim]
    if len(listed) > 1:
        raise IndexError("only one mode can take an array of indices; use .at(coords)")
    # NumPy puts the indexed axis first when slices separate it from an integer index.
    separated = listed and picked[-1] - picked[0] >= len(picked)
    return rows, listed[0] - picked.index(listed[0]) if separated else 0
