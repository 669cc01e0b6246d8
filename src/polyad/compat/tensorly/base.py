"""Unfolding and folding, in C order."""

import math
from typing import Any

import polyad as pa
from polyad.backend import Array
from polyad.compat.tensorly.backend._functions import namespace, reshape


def tensor_to_vec(tensor: Array) -> Array:
    """Return the entries as a vector."""
    return reshape(tensor, -1)


def vec_to_tensor(vec: Array, shape: Any) -> Array:
    """Undo `tensor_to_vec`."""
    return reshape(vec, shape)


def unfold(tensor: Array, mode: int) -> Array:
    """Return the matrix whose columns are one mode's fibres."""
    return pa.unfold(tensor, mode)


def fold(unfolded_tensor: Array, mode: int, shape: Any) -> Array:
    """Undo `unfold`."""
    return partial_fold(unfolded_tensor, mode, shape, 0)


def matricize(tensor: Array, row_modes: Any, column_modes: Any = None) -> Array:
    """Return the matrix with some modes on its rows."""
    return pa.matricize(tensor, row_modes, column_modes)


def partial_unfold(
    tensor: Array,
    mode: int = 0,
    skip_begin: int = 1,
    skip_end: int = 0,
    ravel_tensors: bool = False,
) -> Array:
    """Unfold the modes between some first and last ones. `mode` counts from the first of those."""
    moved = namespace(tensor).moveaxis(tensor, mode + skip_begin, skip_begin)
    shape, stop = tuple(moved.shape), moved.ndim - skip_end
    first, *others = shape[skip_begin:stop]
    middle = (first * math.prod(others),) if ravel_tensors else (first, math.prod(others))
    return reshape(moved, (*shape[:skip_begin], *middle, *shape[stop:]))


def partial_fold(
    unfolded: Array, mode: int, shape: Any, skip_begin: int = 1, skip_end: int = 0
) -> Array:
    """Undo `partial_unfold`."""
    sizes = list(shape)
    sizes.insert(skip_begin, sizes.pop(mode + skip_begin))
    return namespace(unfolded).moveaxis(reshape(unfolded, sizes), skip_begin, mode + skip_begin)


def partial_tensor_to_vec(tensor: Array, skip_begin: int = 1, skip_end: int = 0) -> Array:
    """Merge the modes between some first and last ones."""
    return partial_unfold(tensor, 0, skip_begin, skip_end, True)


def partial_vec_to_tensor(
    matrix: Array, shape: Any, skip_begin: int = 1, skip_end: int = 0
) -> Array:
    """Undo `partial_tensor_to_vec`."""
    return reshape(matrix, shape)
