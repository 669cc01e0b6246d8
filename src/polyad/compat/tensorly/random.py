"""Random tensors, with entries uniform from 0 to 1. A seed gives TensorLy's numbers."""

from typing import Any

import numpy as np

from polyad.backend import Array
from polyad.compat.tensorly.backend import check_random_state, tensor
from polyad.compat.tensorly.cp_tensor import CPTensor, cp_normalize, validate_cp_rank
from polyad.compat.tensorly.parafac2_tensor import Parafac2Tensor
from polyad.compat.tensorly.tr_tensor import TRTensor, validate_tr_rank
from polyad.compat.tensorly.tt_matrix import TTMatrix, digit_pairs, validate_tt_matrix_rank
from polyad.compat.tensorly.tt_tensor import TTTensor, validate_tt_rank
from polyad.compat.tensorly.tucker_tensor import TuckerTensor, validate_tucker_rank


def _matrix(state: Any, shape: tuple[int, int], orthogonal: bool) -> Any:
    if orthogonal and shape[1] > shape[0]:
        raise ValueError(f"{shape[1]} columns of size {shape[0]} cannot be orthogonal")
    values = state.random_sample(shape)
    return np.linalg.qr(values)[0] if orthogonal else values


def _cores(sizes: Any, ranks: list[int], random_state: Any, context: dict[str, Any]) -> list[Array]:
    state, shapes = check_random_state(random_state), zip(ranks, sizes, ranks[1:], strict=False)
    return [random_tensor((a, *np.ravel(size), b), state, **context) for a, size, b in shapes]


def random_tensor(shape: Any, random_state: Any = None, **context: Any) -> Array:
    """Return a full tensor."""
    return tensor(check_random_state(random_state).random_sample(shape), **context)


def random_cp(
    shape: Any,
    rank: Any,
    full: bool = False,
    orthogonal: bool = False,
    random_state: Any = None,
    normalise_factors: bool = True,
    **context: Any,
) -> Any:
    """Return a CP tensor, or its `full` tensor."""
    state, rank = check_random_state(random_state), validate_cp_rank(shape, rank)
    model = CPTensor(
        (None, [tensor(_matrix(state, (n, rank), orthogonal), **context) for n in shape])
    )
    return model.to_tensor() if full else cp_normalize(model) if normalise_factors else model


def random_tucker(
    shape: Any,
    rank: Any,
    full: bool = False,
    orthogonal: bool = False,
    random_state: Any = None,
    non_negative: bool = False,
    **context: Any,
) -> Any:
    """Return a Tucker tensor, or its `full` tensor."""
    state, ranks = check_random_state(random_state), validate_tucker_rank(shape, rank)
    factors = [
        _matrix(state, (n, max(n * orthogonal, r)), orthogonal)[:, :r]
        for n, r in zip(shape, ranks, strict=True)
    ]
    factors = [tensor(abs(each) if non_negative else each, **context) for each in factors]
    model = TuckerTensor((random_tensor(ranks, state, **context), factors))
    return model.to_tensor() if full else model


def random_tt(
    shape: Any, rank: Any, full: bool = False, random_state: Any = None, **context: Any
) -> Any:
    """Return a train, or its `full` tensor."""
    model = TTTensor(_cores(shape, validate_tt_rank(shape, rank), random_state, context))
    return model.to_tensor() if full else model


def random_tr(
    shape: Any, rank: Any, full: bool = False, random_state: Any = None, **context: Any
) -> Any:
    """Return a ring, or its `full` tensor."""
    model = TRTensor(_cores(shape, validate_tr_rank(shape, rank), random_state, context))
    return model.to_tensor() if full else model


def random_tt_matrix(
    shape: Any, rank: Any, full: bool = False, random_state: Any = None, **context: Any
) -> Any:
    """Return a TT-matrix, or its `full` tensor."""
    ranks = validate_tt_matrix_rank(shape, rank)
    model = TTMatrix(_cores(digit_pairs(shape), ranks, random_state, context))
    return model.to_tensor() if full else model


def random_parafac2(
    shapes: Any,
    rank: int,
    full: bool = False,
    random_state: Any = None,
    normalise_factors: bool = False,
    **context: Any,
) -> Any:
    """Return a PARAFAC2 tensor for slices of some shapes, or its `full` tensor."""
    if len({columns for _, columns in shapes}) != 1:
        raise ValueError(f"the slices must have one number of columns; got {shapes}")
    state, shape = check_random_state(random_state), (len(shapes), rank, shapes[0][1])
    projections = [tensor(_matrix(state, (rows, rank), True), **context) for rows, _ in shapes]
    small = random_cp(
        shape, rank, random_state=state, normalise_factors=normalise_factors, **context
    )
    model = Parafac2Tensor((*small, projections))
    return model.to_tensor() if full else model
