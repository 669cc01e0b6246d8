"""Tensor trains, as lists of cores."""

import itertools
import math
from typing import Any

import array_api_extra as xpx

import polyad as pa
from polyad.backend import Array
from polyad.compat.tensorly._factorized import Chain, budget, listed, root, rounded


class TTTensor(Chain):
    """The cores of a train, in `factors`."""

    _KIND = pa.TensorTrain


def validate_tt_rank(
    tensor_shape: Any,
    rank: Any = "same",
    constant_rank: bool = False,
    rounding: str = "round",
    allow_overparametrization: bool = True,
) -> list[int]:
    """Return ranks, with the outer ones. A float is a share of the tensor's entries."""
    first, *middle, last = shape = list(tensor_shape)
    if (allowed := budget(shape, rank)) is not None:
        widths = [1 if constant_rank else (a + b) / 2 for a, b in itertools.pairwise(shape)]
        squares = sum(a * size * b for a, size, b in zip(widths, middle, widths[1:], strict=False))
        share = root({1: first * widths[0] + last * widths[-1], 2: squares}, allowed)
        rank = [1, *(rounded(share * width, rounding) for width in widths), 1]
    ranks = (
        listed(rank, len(shape) + 1)
        if hasattr(rank, "__len__")
        else [1, *listed(rank, len(shape) - 1), 1]
    )
    if ranks[0] != 1 or ranks[-1] != 1:
        raise ValueError(f"the first and the last rank of a train must be 1; got {rank}")
    for at in () if allow_overparametrization else range(1, len(shape)):
        ranks[at] = min(ranks[at], ranks[at - 1] * shape[at - 1], math.prod(shape[at:]))
    return ranks


def tt_to_tensor(factors: Any) -> Array:
    """Build the full tensor."""
    return TTTensor(factors).to_tensor()


def tt_to_unfolded(factors: Any, mode: int) -> Array:
    """Build one unfolding."""
    return TTTensor(factors).to_unfolded(mode)


def tt_to_vec(factors: Any) -> Array:
    """Build the tensor as a vector."""
    return TTTensor(factors).to_vec()


def pad_tt_rank(factor_list: Any, n_padding: int = 1, pad_boundaries: bool = False) -> list[Array]:
    """Raise the ranks with zeros. A ring needs `pad_boundaries`."""
    outer = n_padding * bool(pad_boundaries)
    widths = itertools.pairwise([outer, *[n_padding] * (len(factor_list) - 1), outer])
    return [
        xpx.pad(core, [(0, left), *[(0, 0)] * (core.ndim - 2), (0, right)])
        for core, (left, right) in zip(factor_list, widths, strict=True)
    ]
