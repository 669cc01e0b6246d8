"""Tensor rings, as lists of cores."""

from typing import Any

import polyad as pa
from polyad.backend import Array
from polyad.compat.tensorly._factorized import Chain, budget, listed, rounded


class TRTensor(Chain):
    """The cores of a ring, in `factors`."""

    _KIND = pa.TensorRing

    def __init__(self, factors: Any) -> None:
        super().__init__(factors)


def validate_tr_rank(tensor_shape: Any, rank: Any = "same", rounding: str = "round") -> list[int]:
    """Return ranks, with the first again at the end. A float is a share of the tensor's entries."""
    if (allowed := budget(tensor_shape, rank)) is not None:
        rank = rounded((allowed / sum(tensor_shape)) ** 0.5, rounding)
    if (ranks := listed(rank, len(tensor_shape) + 1))[0] != ranks[-1]:
        raise ValueError(f"the first and the last rank of a ring must be equal; got {rank}")
    return ranks


def tr_to_tensor(factors: Any) -> Array:
    """Build the full tensor."""
    return TRTensor(factors).to_tensor()


def tr_to_unfolded(factors: Any, mode: int) -> Array:
    """Build one unfolding."""
    return TRTensor(factors).to_unfolded(mode)


def tr_to_vec(factors: Any) -> Array:
    """Build the tensor as a vector."""
    return TRTensor(factors).to_vec()
