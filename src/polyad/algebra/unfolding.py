"""Tensors laid out as matrices."""

import math
from collections.abc import Sequence
from typing import Any, Literal

from polyad.algebra.arguments import as_array, as_choice, as_count, as_mode, as_modes
from polyad.algebra.labels import labels_of, numbered
from polyad.backend import Array, backend_of

Order = Literal["C", "F"]


def fibres(tensor: Array, first: int, stop: int | None = None) -> Array:
    """View a C-ordered tensor as (left, n, right), where n spans one mode or a run of modes."""
    shape, stop = tensor.shape, first + 1 if stop is None else stop
    sizes = (math.prod(shape[:first]), math.prod(shape[first:stop]), math.prod(shape[stop:]))
    return backend_of(tensor).reshape(tensor, sizes)


def inverse_permutation(axes: Sequence[int]) -> tuple[int, ...]:
    """Return the permutation that undoes another."""
    return tuple(sorted(range(len(axes)), key=axes.__getitem__))


def _arrange(
    rows: tuple[int, ...], columns: Any, count: int, order: Order
) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """Return the modes of the rows and of the columns, each with the slowest first."""
    rest = tuple(mode for mode in range(count) if mode not in rows)
    columns = rest if columns is None else as_modes(columns, count, "columns")
    if tuple(sorted(columns)) != rest:
        raise ValueError(f"columns must list the modes {rest} that are not in rows; got {columns}")
    step = 1 if as_choice(order, ("C", "F"), "order") == "C" else -1
    return rows[::step], columns[::step]


def matricize(
    tensor: Array,
    rows: int | Sequence[int],
    columns: int | Sequence[int] | None = None,
    *,
    order: Order = "C",
) -> Array:
    """Lay a tensor out as a matrix, with some modes on the rows and the rest on the columns.

    Parameters
    ----------
    tensor : array
    rows, columns : int or sequence of int
        The modes of each side. By default the columns take the other modes, in ascending order.
    order : {"C", "F"}
        Whether the last or the first mode of each side varies fastest.

    Examples
    --------
    >>> pa.matricize(np.zeros((2, 3, 4, 5)), rows=(0, 2)).shape
    (8, 15)
    """
    rows, columns = numbered([rows, columns], labels_of(tensor))
    tensor = as_array(tensor, "tensor")
    xp = backend_of(tensor).xp
    sides = _arrange(as_modes(rows, tensor.ndim, "rows"), columns, tensor.ndim, order)
    shape = tuple(math.prod(tensor.shape[mode] for mode in side) for side in sides)
    return xp.reshape(xp.permute_dims(tensor, sides[0] + sides[1]), shape)


def unfold(tensor: Array, mode: int, *, order: Order = "C") -> Array:
    """Return the matrix whose columns are the fibres of one mode.

    Parameters
    ----------
    tensor : array
    mode : int
    order : {"C", "F"}
        With "C" the last of the other modes varies fastest; with "F", as in Kolda and Bader
        (2009), the first.

    Examples
    --------
    >>> pa.unfold(np.arange(8).reshape(2, 2, 2), 1)
    array([[0, 1, 4, 5],
           [2, 3, 6, 7]])
    """
    mode, tensor = numbered(mode, labels_of(tensor)), as_array(tensor, "tensor")
    return matricize(tensor, as_mode(mode, tensor.ndim), order=order)


def fold(
    matrix: Array,
    mode: int | Sequence[int],
    shape: Sequence[int],
    *,
    columns: int | Sequence[int] | None = None,
    order: Order = "C",
) -> Array:
    """Undo `unfold` or `matricize`.

    Parameters
    ----------
    matrix : array
    mode : int or sequence of int
        The mode, or modes, on the rows.
    shape : sequence of int
        The shape of the tensor.
    columns, order
        As given to `matricize`.

    Examples
    --------
    >>> X = np.arange(24).reshape(2, 3, 4)
    >>> bool((pa.fold(pa.unfold(X, 2), 2, X.shape) == X).all())
    True
    """
    matrix = as_array(matrix, "matrix")
    xp = backend_of(matrix).xp
    shape = tuple(as_count(size, "each size in shape", 0) for size in shape)
    sides = _arrange(as_modes(mode, len(shape), "mode"), columns, len(shape), order)
    expected = tuple(math.prod(shape[mode] for mode in side) for side in sides)
    if tuple(matrix.shape) != expected:
        raise ValueError(
            f"matrix has shape {tuple(matrix.shape)}, but a tensor of shape {shape} unfolds "
            f"along {mode} to {expected}"
        )
    axes = sides[0] + sides[1]
    tensor = xp.reshape(matrix, tuple(shape[axis] for axis in axes))
    return xp.permute_dims(tensor, inverse_permutation(axes))
