"""Products of a tensor with matrices and vectors along its modes."""

from collections.abc import Mapping, Sequence

from polyad.algebra.arguments import as_companions, as_mode, as_modes, require_memory
from polyad.algebra.labels import labels_of, numbered
from polyad.algebra.products import shapes_of
from polyad.algebra.tree import tree_mttkrp
from polyad.algebra.unfolding import fibres, inverse_permutation
from polyad.backend import Array, backend_of, compiled


def in_storage_order(tensor: Array) -> tuple[Array, tuple[int, ...]]:
    """Return a C-ordered tensor, and the mode that each of its axes is.

    Any transpose of a contiguous array, Fortran order included, is viewed and not copied.
    """
    backend = backend_of(tensor)
    axes = backend.storage_order(tensor)
    if axes != tuple(range(tensor.ndim)):
        tensor = backend.xp.permute_dims(tensor, axes)
    return backend.contiguous(tensor), axes


@compiled(2)
def multiply_axis(tensor: Array, matrix: Array, axis: int) -> Array:
    """Multiply each fibre along one axis of a C-ordered tensor by a matrix."""
    backend, shape = backend_of(tensor), tuple(tensor.shape)
    product = backend.product(matrix, fibres(tensor, axis))
    return backend.xp.reshape(product, (*shape[:axis], matrix.shape[0], *shape[axis + 1 :]))


def cheapest_first(matrices: Mapping[int, Array]) -> list[int]:
    """Return the axes in the order in which their products take the fewest operations."""

    def saving(axis: int) -> float:
        rows, columns = matrices[axis].shape
        return float(1 / max(columns, 1) - 1 / max(rows, 1))

    return sorted(matrices, key=saving)


def multiply_axes(tensor: Array, matrices: Mapping[int, Array]) -> Array:
    """Multiply a C-ordered tensor by a matrix along each of several axes."""
    for axis in cheapest_first(matrices):
        tensor = multiply_axis(tensor, matrices[axis], axis)
    return tensor


def mode_product(
    tensor: Array, operands: Array | Sequence[Array], modes: int | Sequence[int] | None = None
) -> Array:
    """Multiply a tensor by matrices or vectors along its modes.

    Parameters
    ----------
    tensor : array
    operands : array or sequence of arrays
        A (new size, size) matrix changes the size of its mode; a vector removes the mode. Nothing
        is conjugated.
    modes : int or sequence of int, optional
        One mode for a single operand, or one for each operand. By default, all modes in turn.

    Examples
    --------
    >>> X = np.ones((2, 3, 4))
    >>> pa.mode_product(X, np.ones((7, 3)), 1).shape
    (2, 7, 4)
    >>> pa.mode_product(X, [np.ones(2), np.ones((5, 4))], [0, 2]).shape
    (3, 5)
    """
    modes = numbered(modes, labels_of(tensor))
    single = modes is not None and not hasattr(modes, "__len__")
    tensor, *arrays = as_companions([tensor, *([operands] if single else operands)], "the operands")
    modes = as_modes(range(tensor.ndim) if modes is None else modes, tensor.ndim)
    if len(arrays) != len(modes):
        raise ValueError(f"got {len(arrays)} operands for the modes {modes}; give one for each")
    sizes, matrices = dict(enumerate(tensor.shape)), {}
    for mode, array in zip(modes, arrays, strict=True):
        if array.ndim not in (1, 2) or array.shape[-1] != sizes[mode]:
            raise ValueError(
                f"mode {mode} has size {sizes[mode]}, so its operand must have shape "
                f"({sizes[mode]},) or (any, {sizes[mode]}); got {tuple(array.shape)}"
            )
        matrices[mode] = array if array.ndim == 2 else array[None, :]
        sizes[mode] = array.shape[0]
        if array.ndim == 1:
            del sizes[mode]
    require_memory(tuple(sizes.values()), tensor, "mode_product")
    backend = backend_of(tensor)
    stored, axes = in_storage_order(tensor)
    with backend.numerics(tensor):
        stored = multiply_axes(stored, {axes.index(mode): matrices[mode] for mode in modes})
    result = backend.xp.permute_dims(stored, inverse_permutation(axes))
    return result[tuple(slice(None) if mode in sizes else 0 for mode in range(tensor.ndim))]


@compiled(1, 3)
def _mttkrp(tensor: Array, axes: tuple[int, ...], factors: list[Array], mode: int) -> Array:
    return tree_mttkrp(tensor, axes, factors, mode, {})


def mttkrp(tensor: Array, factors: Sequence[Array], mode: int) -> Array:
    """Return ``unfold(tensor, mode) @ khatri_rao(other factors)``, forming neither operand.

    Parameters
    ----------
    tensor : array
    factors : sequence of arrays
        One (size, rank) matrix for each mode. That of `mode` is not used. Nothing is conjugated.
    mode : int

    Examples
    --------
    >>> pa.mttkrp(np.ones((2, 3, 4)), [np.ones((n, 1)) for n in (2, 3, 4)], 0)
    array([[12.],
           [12.]])
    """
    mode = numbered(mode, labels_of(tensor))
    tensor, *factors = as_companions([tensor, *factors], "the tensor and factors")
    mode = as_mode(mode, tensor.ndim)
    rank = factors[0].shape[-1:] if factors else ()
    expected = [(size, *rank) for size in tensor.shape]
    if tensor.ndim < 2 or shapes_of(factors) != expected or any(0 in each for each in expected):
        raise ValueError(
            "mttkrp needs a non-empty tensor of order 2 or more and one (size, rank) factor for "
            f"each mode; got shape {tuple(tensor.shape)} and factors {shapes_of(factors)}"
        )
    with backend_of(tensor).numerics(tensor):
        return _mttkrp(*in_storage_order(tensor), factors, mode)
