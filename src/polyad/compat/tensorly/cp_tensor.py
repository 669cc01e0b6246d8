"""CP tensors, as pairs of weights and factors."""

from typing import Any, Self

import numpy as np

import polyad as pa
from polyad.algebra.arguments import as_companions, as_count, as_mode
from polyad.algebra.scaling import phases_of, unit_columns
from polyad.backend import Array, backend_of
from polyad.compat.tensorly._factorized import FactorizedTensor, budget, rounded
from polyad.compat.tensorly.backend._functions import copy, namespace, reshape
from polyad.compat.tensorly.metrics.factors import congruence_coefficient
from polyad.compat.tensorly.tenalg import mode_dot, unfolding_dot_khatri_rao
from polyad.models.base import take_rows


class CPTensor(FactorizedTensor):
    """The pair ``(weights, factors)``. Weights of None become ones."""

    _FIELDS = ("weights", "factors")
    weights: Array
    factors: list[Array]

    def __init__(self, cp_tensor: Any) -> None:
        super().__init__(cp_tensor)
        self.factors = [f if np.ndim(f) != 1 else reshape(f, (-1, 1)) for f in self.factors]
        self.weights = self._native().weights if self.weights is None else self.weights

    @classmethod
    def _of(cls, model: pa.CPTensor) -> Self:
        return cls((model.weights, model.factors))

    def _native(self) -> pa.CPTensor:
        factors = [f if np.ndim(f) != 1 else reshape(f, (-1, 1)) for f in self.factors]
        # A vector is held as a matrix of one column.
        return pa.CPTensor(
            self.weights, (*factors, *[factors[0][:1, :] * 0 + 1] * (len(factors) == 1))
        )

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of the full tensor."""
        return tuple(factor.shape[0] for factor in self.factors)

    def to_tensor(self) -> Array:
        """Build the full tensor."""
        return reshape(super().to_tensor(), self.shape)

    def cp_copy(self) -> "CPTensor":
        """Return a copy with arrays of its own."""
        return CPTensor((copy(self.weights), list(map(copy, self.factors))))

    def mode_dot(
        self, matrix_or_vector: Array, mode: int, keep_dim: bool = False, copy: bool = True
    ) -> "CPTensor":
        """Return `cp_mode_dot` of this tensor."""
        return cp_mode_dot(self, matrix_or_vector, mode, keep_dim, copy)

    def normalize(self, inplace: bool = True) -> "CPTensor":
        """Give the columns length one, here or in a copy."""
        found = cp_normalize(self)
        if inplace:
            self.weights, self.factors = found
        return self if inplace else found


def validate_cp_rank(tensor_shape: Any, rank: Any = "same", rounding: str = "round") -> int:
    """Return a rank. A float is a share of the tensor's entries, and "same" all of them."""
    allowed = budget(tensor_shape, rank)
    return (
        as_count(rank, "rank")
        if allowed is None
        else rounded(allowed / sum(tensor_shape), rounding)
    )


def cp_normalize(cp_tensor: Any) -> CPTensor:
    """Return the same tensor with columns of length one, in the same order."""
    own = CPTensor(cp_tensor)
    weights, factors = own._native().weights, list[Array]()
    for unit, lengths in map(unit_columns, own._native().factors[: len(own.factors)]):
        weights, factors = weights * lengths, [*factors, unit]
    return CPTensor((abs(weights), [factors[0] * phases_of(weights), *factors[1:]]))


def cp_flip_sign(cp_tensor: Any, mode: int = 0, func: Any = None) -> CPTensor:
    """Make the weights, and `func` of each column, positive. One mode takes the signs."""
    weights, factors = CPTensor(cp_tensor)
    mode, func = as_mode(mode, len(factors)), func or namespace(factors).mean
    for other in set(range(len(factors))) - {mode}:
        signs = phases_of(func(factors[other], axis=0))
        factors[other], factors[mode] = factors[other] / signs, factors[mode] * signs
    factors[mode] = factors[mode] * phases_of(weights)
    return CPTensor((abs(weights), factors))


def cp_to_tensor(cp_tensor: Any, mask: Any = None) -> Array:
    """Build the full tensor, times any mask."""
    tensor = CPTensor(cp_tensor).to_tensor()
    return tensor if mask is None else tensor * mask


def cp_to_unfolded(cp_tensor: Any, mode: int) -> Array:
    """Build one unfolding."""
    return CPTensor(cp_tensor).to_unfolded(mode)


def cp_to_vec(cp_tensor: Any) -> Array:
    """Build the tensor as a vector."""
    return CPTensor(cp_tensor).to_vec()


def cp_norm(cp_tensor: Any) -> Array:
    """Return the Frobenius norm."""
    return CPTensor(cp_tensor).norm()


def cp_mode_dot(
    cp_tensor: Any, matrix_or_vector: Array, mode: int, keep_dim: bool = False, copy: bool = False
) -> CPTensor:
    """Multiply one mode by a matrix, or contract it with a vector. The input is never changed."""
    own = CPTensor(cp_tensor).cp_copy() if copy else CPTensor(cp_tensor)
    product, mode = (
        mode_dot(own.factors[mode], matrix_or_vector, 0),
        as_mode(mode, len(own.factors)),
    )
    if product.ndim == 2 or keep_dim:
        own.factors[mode] = reshape(product, (-1, own.rank))
    else:
        del own.factors[mode]
        own.factors[max(mode - 1, 0)] = own.factors[max(mode - 1, 0)] * product
    return own


def cp_lstsq_grad(
    cp_tensor: Any, tensor: Array, return_loss: bool = False, mask: Any = None
) -> Any:
    """Return the gradient of half the squared error by the factors, and if asked that loss."""
    own = CPTensor(cp_tensor)
    fitted, tensor = as_companions([own.to_tensor(), tensor], "the model and the tensor")
    misses = fitted - tensor if mask is None else (fitted - tensor) * mask
    gradient = CPTensor(
        (None, [unfolding_dot_khatri_rao(misses, own, m) for m in range(misses.ndim)])
    )
    return (gradient, backend_of(misses).dot(misses, misses) / 2) if return_loss else gradient


def cp_permute_factors(ref_cp_tensor: Any, tensors_to_permute: Any) -> tuple[Any, list[Array]]:
    """Put the components of one tensor or a list in the order of a reference's."""
    several, tensors, orders = isinstance(tensors_to_permute, list), [], []
    for weights, factors in map(CPTensor, tensors_to_permute if several else [tensors_to_permute]):
        order = congruence_coefficient(CPTensor(ref_cp_tensor).factors, factors)[1]
        orders.append(order := backend_of(weights).indices(np.array(order), weights))
        tensors.append(
            CPTensor((take_rows(weights, order), [take_rows(f, order, 1) for f in factors]))
        )
    return tensors if len(tensors) > 1 else tensors[0], orders
