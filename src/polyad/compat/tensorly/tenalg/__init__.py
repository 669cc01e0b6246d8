"""Products of tensors."""

import functools
import math
import numbers
from typing import Any

import polyad as pa
from polyad.algebra.arguments import as_choice, as_companions, as_count, as_modes
from polyad.backend import Array, backend_of
from polyad.compat.tensorly.backend._functions import narrowed, reshape, transpose
from polyad.compat.tensorly.tenalg import proximal, svd
from polyad.compat.tensorly.tenalg.svd import SVD_FUNS, svd_interface, truncated_svd


def get_backend() -> str:
    """Return "core": there is one implementation."""
    return "core"


def set_backend(backend: str, local_threadsafe: bool = False) -> None:
    """Accept either of TensorLy's implementations, which give the same results."""
    as_choice(backend, ("core", "einsum"), "backend")


def _without(items: Any, skipped: int | None) -> list[Any]:
    return [item for at, item in enumerate(items) if skipped is None or at != skipped % len(items)]


def mode_dot(tensor: Array, matrix_or_vector: Array, mode: int, transpose: bool = False) -> Array:
    """Multiply one mode by a matrix or its adjoint, or contract it with a vector."""
    return multi_mode_dot(tensor, [matrix_or_vector], [mode], None, transpose)


def multi_mode_dot(
    tensor: Array,
    matrix_or_vec_list: Any,
    modes: Any = None,
    skip: int | None = None,
    transpose: bool = False,
) -> Array:
    """Do so along several modes, but for the operand at `skip`."""
    modes = range(len(matrix_or_vec_list)) if modes is None else modes
    operands = _without(matrix_or_vec_list, skip)
    if transpose:
        operands = [backend_of(each).conj(each.mT) if each.ndim == 2 else each for each in operands]
    modes = _without(modes, skip)
    if len(set(modes)) < len(modes) and operands[0].ndim == 2:
        return multi_mode_dot(mode_dot(tensor, operands[0], modes[0]), operands[1:], modes[1:])
    return narrowed(pa.mode_product(tensor, operands, modes), tensor) if operands else tensor


def kronecker(matrices: Any, skip_matrix: int | None = None, reverse: bool = False) -> Array:
    """Return the Kronecker product."""
    kept = _without(matrices, skip_matrix)[:: -1 if reverse else 1]
    product = narrowed(pa.kron([m[None, :] if m.ndim == 1 else m for m in kept]), kept[0])
    return product[0, :] if all(m.ndim == 1 for m in kept) else product


def khatri_rao(
    matrices: Any, weights: Any = None, skip_matrix: int | None = None, mask: Any = None
) -> Array:
    """Return the column-wise Kronecker product, with any weights on columns and mask on rows."""
    product = pa.khatri_rao(
        [m[:, None] if m.ndim == 1 else m for m in _without(matrices, skip_matrix)]
    )
    product = narrowed(product, matrices[0])
    product = product if weights is None else product * reshape(weights, (1, -1))
    return product if mask is None else product * reshape(mask, (-1, 1))


def unfolding_dot_khatri_rao(tensor: Array, cp_tensor: Any, mode: int) -> Array:
    """Multiply an unfolding by the conjugate Khatri-Rao product of the other modes' factors."""
    weights, factors = cp_tensor
    conj = backend_of(tensor).conj
    product = pa.mttkrp(tensor, list(map(conj, factors)), mode)
    return product if weights is None else product * conj(weights)


def _paired(modes: Any, orders: tuple[int, int], name: str) -> list[tuple[int, ...]]:
    sides = modes if not isinstance(modes, numbers.Integral) and len(modes) == 2 else (modes, modes)
    return [
        as_modes(side, n, name) if side != () else () for side, n in zip(sides, orders, strict=True)
    ]


def tensordot(tensor1: Array, tensor2: Array, modes: Any, batched_modes: Any = ()) -> Array:
    """Contract pairs of modes. Each pair of `batched_modes` stays, at its place in the first."""
    a, b = as_companions([tensor1, tensor2], "the tensors")
    if isinstance(modes, numbers.Integral):
        modes = tuple(range(a.ndim - int(modes), a.ndim)), tuple(range(int(modes)))
    summed, shared = (_paired(each, (a.ndim, b.ndim), "modes") for each in (modes, batched_modes))
    groups, sizes, matrices = [], [], []
    for tensor, batch, inner in zip((a, b), shared, summed, strict=True):
        groups.append([batch, [m for m in range(tensor.ndim) if m not in (*batch, *inner)], inner])
        sizes.append([[tensor.shape[m] for m in group] for group in groups[-1]])
        moved = transpose(tensor, [m for group in groups[-1] for m in group])
        matrices.append(reshape(moved, list(map(math.prod, sizes[-1]))))
    if sizes[0][::2] != sizes[1][::2]:
        raise ValueError(
            f"batched and contracted sizes differ: {sizes[0][::2]} and {sizes[1][::2]}"
        )
    product = reshape(matrices[0] @ matrices[1].mT, [*sizes[0][0], *sizes[0][1], *sizes[1][1]])
    places = [*groups[0][0], *groups[0][1], *(a.ndim + m for m in groups[1][1])]
    return narrowed(
        transpose(product, sorted(range(len(places)), key=places.__getitem__)), tensor1
    )[()]


def inner(tensor1: Array, tensor2: Array, n_modes: int | None = None) -> Array:
    """Contract all modes, or one tensor's last with another's first, without conjugating."""
    if n_modes is None and tensor1.shape != tensor2.shape:
        raise ValueError(f"the shapes {tensor1.shape} and {tensor2.shape} differ; give n_modes")
    return tensordot(tensor1, tensor2, tensor1.ndim if n_modes is None else n_modes)


def outer(tensors: Any) -> Array:
    """Return the outer product."""
    return pa.outer(tensors)


def batched_outer(tensors: Any) -> Array:
    """Return the outer product for each index of a common first mode."""
    return functools.reduce(lambda a, b: tensordot(a, b, (), 0), tensors)


def higher_order_moment(tensor: Array, order: int) -> Array:
    """Return the mean outer power of the samples, which the first mode lists."""
    xp, half = backend_of(tensor).xp, as_count(order, "order") // 2
    if not half:
        return xp.mean(tensor, axis=0)
    left, right = (batched_outer([tensor] * count) for count in (half, order - half))
    return tensordot(left, right, (0, 0)) / tensor.shape[0]
