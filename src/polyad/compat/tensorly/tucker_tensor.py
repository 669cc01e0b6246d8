"""Tucker tensors, as pairs of a core and factors."""

import math
from typing import Any, Self

import polyad as pa
from polyad.algebra.scaling import unit_columns
from polyad.backend import Array
from polyad.compat.tensorly._factorized import FactorizedTensor, budget, listed, root, rounded
from polyad.compat.tensorly.backend._functions import copy
from polyad.compat.tensorly.base import tensor_to_vec, unfold
from polyad.compat.tensorly.tenalg import mode_dot, multi_mode_dot


class TuckerTensor(FactorizedTensor):
    """The pair ``(core, factors)``."""

    _FIELDS = ("core", "factors")
    core: Array
    factors: list[Array]

    def __init__(self, tucker_tensor: Any) -> None:
        super().__init__(tucker_tensor)

    @classmethod
    def _of(cls, model: pa.TuckerTensor) -> Self:
        pairs = zip(model.factors, model.shape, strict=True)
        return cls(
            (model.core, [model.backend.eye(n, model.core) if f is None else f for f, n in pairs])
        )

    def _native(self) -> pa.TuckerTensor:
        return pa.TuckerTensor(self.core, tuple(self.factors))

    def tucker_copy(self) -> "TuckerTensor":
        """Return a copy with arrays of its own."""
        return TuckerTensor((copy(self.core), list(map(copy, self.factors))))

    def mode_dot(
        self, matrix_or_vector: Array, mode: int, keep_dim: bool = False, copy: bool = False
    ) -> "TuckerTensor":
        """Return `tucker_mode_dot` of this tensor."""
        return tucker_mode_dot(self, matrix_or_vector, mode, keep_dim, copy)

    def normalize(self) -> None:
        """Give the columns length one, in place."""
        self.core, self.factors = tucker_normalize(self)


def validate_tucker_rank(
    tensor_shape: Any, rank: Any = "same", rounding: str = "round", fixed_modes: Any = None
) -> Any:
    """Return ranks. A float is a share of the entries, and `fixed_modes` keep their size."""
    fixed, allowed = set(fixed_modes or ()), budget(tensor_shape, rank)
    if allowed is not None:
        free = [size for mode, size in enumerate(tensor_shape) if mode not in fixed]
        squares = sum(size**2 for size in tensor_shape)
        share = root(
            {1: squares} | {len(free): math.prod(tensor_shape) + squares * (len(free) == 1)},
            allowed,
        )
        ranks = [rounded(share * size, rounding) for size in tensor_shape]
    elif hasattr(rank, "__len__"):
        return rank
    else:
        ranks = listed(rank, len(tensor_shape))
    return [tensor_shape[mode] if mode in fixed else each for mode, each in enumerate(ranks)]


def tucker_to_tensor(
    tucker_tensor: Any,
    skip_factor: int | None = None,
    transpose_factors: bool = False,
    modes: Any = None,
) -> Array:
    """Build the full tensor."""
    core, factors = tucker_tensor
    return multi_mode_dot(core, factors, modes, skip_factor, transpose_factors)


def tucker_to_unfolded(
    tucker_tensor: Any,
    mode: int = 0,
    skip_factor: int | None = None,
    transpose_factors: bool = False,
) -> Array:
    """Build one unfolding."""
    return unfold(tucker_to_tensor(tucker_tensor, skip_factor, transpose_factors), mode)


def tucker_to_vec(
    tucker_tensor: Any, skip_factor: int | None = None, transpose_factors: bool = False
) -> Array:
    """Build the tensor as a vector."""
    return tensor_to_vec(tucker_to_tensor(tucker_tensor, skip_factor, transpose_factors))


def tucker_normalize(tucker_tensor: Any) -> TuckerTensor:
    """Return the same tensor with columns of length one."""
    model = TuckerTensor(tucker_tensor)._native()
    units, lengths = zip(*map(unit_columns, model.factors), strict=True)
    return TuckerTensor((model.core * pa.outer(lengths), units))


def tucker_mode_dot(
    tucker_tensor: Any,
    matrix_or_vector: Array,
    mode: int,
    keep_dim: bool = False,
    copy: bool = False,
) -> TuckerTensor:
    """Multiply one mode by a matrix, or contract it with a vector. The input is never changed."""
    core, factors = (
        TuckerTensor(tucker_tensor).tucker_copy() if copy else TuckerTensor(tucker_tensor)
    )
    product = mode_dot(factors[mode], matrix_or_vector, 0)
    if product.ndim == 2 or keep_dim:
        factors[mode] = product if product.ndim == 2 else product[None, :]
    else:
        core = mode_dot(core, product, mode)
        del factors[mode]
    return TuckerTensor((core, factors))
