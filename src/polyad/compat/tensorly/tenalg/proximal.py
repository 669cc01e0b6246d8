"""Proximal operators, which are those of polyad's constraints."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

import polyad as pa
from polyad.algebra.arguments import as_floating, as_mode
from polyad.algebra.scaling import phases_of, scaled_to_one, unit_columns
from polyad.backend import Array, backend_of
from polyad.compat.tensorly.backend._functions import norm, reshape
from polyad.constraints.base import Constraint, shrunk
from polyad.methods.others.slices import polar


def _columns(tensor: Array) -> Array:
    return reshape(as_floating(tensor, "tensor"), (tensor.shape[0], -1))


def _applied(constraint: Constraint, matrix: Array) -> Array:
    ones = backend_of(matrix).xp.ones_like(abs(matrix[0, :]))
    return constraint.prepared(tuple(matrix.shape), matrix).prox(matrix, 1.0, ones)


def soft_thresholding(tensor: Array, threshold: Any) -> Array:
    """Lower each entry's magnitude by an amount, or by its own."""
    tensor = as_floating(tensor, "tensor")
    return shrunk(tensor, abs(tensor), threshold)


def hard_thresholding(tensor: Array, number_of_non_zero: int) -> Array:
    """Keep so many of the largest entries."""
    flat, count = _columns(reshape(tensor, -1)), int(number_of_non_zero)
    return reshape(_applied(pa.Cardinality(count), flat) if count else flat * 0, tensor.shape)


def normalized_sparsity_prox(tensor: Array, threshold: int) -> Array:
    """Keep so many of the largest entries, at a norm of one."""
    return reshape(
        unit_columns(reshape(hard_thresholding(tensor, threshold), (-1, 1)))[0], tensor.shape
    )


def l2_prox(tensor: Array, regularizer: float) -> Array:
    """Lower the norm by an amount."""
    return shrunk(as_floating(tensor, "tensor"), norm(tensor), regularizer)


def l2_square_prox(tensor: Array, regularizer: float) -> Array:
    """Apply the operator of a multiple of the squared norm."""
    return tensor / (1 + 2 * regularizer)


def group_lasso_prox(tensor: Array, regularizer: float) -> Array:
    """Lower each row's length by an amount."""
    return reshape(_applied(pa.GroupSparse(regularizer), _columns(tensor)), tensor.shape)


def simplex_prox(tensor: Array, parameter: float) -> Array:
    """Project each column on the non-negative vectors with some sum."""
    return reshape(_applied(pa.Simplex(), _columns(tensor) / parameter) * parameter, tensor.shape)


def soft_sparsity_prox(tensor: Array, threshold: float) -> Array:
    """Project each column on the L1 ball of some radius."""
    xp, tensor = backend_of(tensor).xp, as_floating(tensor, "tensor")
    inside = xp.sum(abs(tensor), axis=0) <= threshold
    return xp.where(inside, tensor, simplex_prox(abs(tensor), threshold) * phases_of(tensor))


def monotonicity_prox(tensor: Array, decreasing: bool = False) -> Array:
    """Project each column on the monotone vectors. A vector becomes a column."""
    return _applied(pa.Monotone(not decreasing), _columns(tensor))


def unimodality_prox(tensor: Array) -> Array:
    """Project each column on the vectors with one peak. A vector becomes a column."""
    return _applied(pa.Unimodal(), _columns(tensor))


def smoothness_prox(tensor: Array, regularizer: float) -> Array:
    """Penalise half the squared steps between rows, with zeros beyond both ends."""
    xp, columns = backend_of(tensor).xp, _columns(tensor)
    zero, size = columns[:1, :] * 0, columns.shape[0]
    # Mirrored with the opposite sign, the columns pass through zero there.
    odd = xp.concat([columns, zero, -xp.flip(columns, axis=0), zero])
    steps = xp.fft.fft(xp.astype(odd, xp.result_type(odd.dtype, xp.complex64)), axis=0)
    angles = backend_of(odd).from_numpy(
        np.arange(2 * size + 2)[:, None] * np.pi / (size + 1), abs(zero)
    )
    smooth = xp.fft.ifft(steps / (1 + regularizer * (2 - 2 * xp.cos(angles))), axis=0)[:size, :]
    return reshape(smooth if backend_of(odd).is_complex(odd) else xp.real(smooth), tensor.shape)


def svd_thresholding(matrix: Array, threshold: Any) -> Array:
    """Lower each singular value by an amount."""
    left, values, right = backend_of(matrix).compute_svd(_columns(matrix))
    return left * soft_thresholding(values, threshold) @ right


def procrustes(matrix: Array) -> Array:
    """Return the nearest matrix with orthonormal columns, or rows."""
    return polar(_columns(matrix))


OPERATORS: dict[str, Callable[[Array, Any], Array]] = {
    "non_negative": lambda tensor, _: backend_of(tensor).at_least(
        as_floating(tensor, "tensor"), 0.0
    ),
    "l1_reg": soft_thresholding,
    "group_lasso": group_lasso_prox,
    "l2_reg": l2_prox,
    "l2_square_reg": l2_square_prox,
    "unimodality": lambda tensor, _: unimodality_prox(tensor),
    "normalize": lambda tensor, _: scaled_to_one(as_floating(tensor, "tensor"))[0],
    "simplex": simplex_prox,
    "normalized_sparsity": normalized_sparsity_prox,
    "soft_sparsity": soft_sparsity_prox,
    "smoothness": smoothness_prox,
    "monotonicity": lambda tensor, _: monotonicity_prox(tensor),
    "hard_sparsity": hard_thresholding,
}


def by_mode(arguments: Mapping[str, Any], count: int) -> dict[int, tuple[str, Any]]:
    """Return the name and the parameter of each mode's constraint, from a call's arguments."""
    found: dict[int, tuple[str, Any]] = {}
    for name in OPERATORS:
        given = arguments[name]
        given = dict(enumerate(given)) if isinstance(given, list | tuple) else given
        for mode, value in (
            given if isinstance(given, Mapping) else dict.fromkeys(range(count), given)
        ).items():
            if value and found.setdefault(as_mode(mode, count), (name, value))[0] != name:
                raise ValueError(
                    f"mode {mode} has both {found[mode % count][0]} and {name}; give one"
                )
    return found


def validate_constraints(
    non_negative: Any = None,
    l1_reg: Any = None,
    group_lasso: Any = None,
    l2_reg: Any = None,
    l2_square_reg: Any = None,
    unimodality: Any = None,
    normalize: Any = None,
    simplex: Any = None,
    normalized_sparsity: Any = None,
    soft_sparsity: Any = None,
    smoothness: Any = None,
    monotonicity: Any = None,
    hard_sparsity: Any = None,
    n_const: int = 1,
    order: int = 0,
) -> tuple[str | None, Any]:
    """Return the name and the parameter of the constraint on mode `order`, of `n_const` modes."""
    return by_mode(locals(), n_const).get(order, (None, None))


def proximal_operator(
    tensor: Array,
    non_negative: Any = None,
    l1_reg: Any = None,
    group_lasso: Any = None,
    l2_reg: Any = None,
    l2_square_reg: Any = None,
    unimodality: Any = None,
    normalize: Any = None,
    simplex: Any = None,
    normalized_sparsity: Any = None,
    soft_sparsity: Any = None,
    smoothness: Any = None,
    monotonicity: Any = None,
    hard_sparsity: Any = None,
    n_const: int | None = 1,
    order: int = 0,
) -> Array:
    """Apply the operator of that constraint."""
    found = {} if n_const is None else by_mode(locals(), n_const)
    return OPERATORS[found[order][0]](tensor, found[order][1]) if order in found else tensor
