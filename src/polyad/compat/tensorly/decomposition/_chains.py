"""Trains, TT-matrices and rings."""

import math
from collections.abc import Mapping
from typing import Any

import polyad as pa
from polyad.algebra.arguments import as_mode
from polyad.compat.tensorly._options import (
    check_routes,
    checked,
    controls,
    errors_of,
    for_fit,
    generator_of,
)
from polyad.compat.tensorly.backend._functions import reshape, transpose
from polyad.compat.tensorly.tr_tensor import TRTensor, validate_tr_rank
from polyad.compat.tensorly.tt_matrix import TTMatrix, digit_pairs, validate_tt_matrix_rank
from polyad.compat.tensorly.tt_tensor import TTTensor, validate_tt_rank


def tensor_train(
    input_tensor: Any,
    rank: Any,
    svd: Any = "truncated_svd",
    verbose: bool = False,
    random_state: Any = None,
) -> TTTensor:
    """Compress a tensor, by `polyad.tensor_train`."""
    check_routes(locals())
    tensor, _, data = for_fit(input_tensor)
    fit = pa.tensor_train(
        data, validate_tt_rank(tensor.shape, rank), seed=generator_of(random_state, False)
    )
    errors_of(fit, verbose)
    return TTTensor._of(fit.model)


def tensor_train_matrix(
    tensor: Any,
    rank: Any,
    svd: Any = "truncated_svd",
    verbose: bool = False,
    random_state: Any = None,
) -> TTMatrix:
    """Compress a tensor of a matrix's row and column digits, by `polyad.tt_matrix`."""
    check_routes(locals())
    tensor = checked(tensor)[0]
    rows, columns = zip(*digit_pairs(tensor.shape), strict=True)
    if len(rows) == 1:
        return TTMatrix([tensor[None, ..., None] * 1])
    matrix, ranks = (
        reshape(tensor, (math.prod(rows), -1)),
        validate_tt_matrix_rank(tensor.shape, rank),
    )
    fit = pa.tt_matrix(
        matrix, ranks, row_shape=rows, column_shape=columns, seed=generator_of(random_state, False)
    )
    errors_of(fit, verbose)
    return TTMatrix._of(fit.model)


def tensor_ring(
    input_tensor: Any,
    rank: Any,
    mode: int = 0,
    svd: Any = "truncated_svd",
    verbose: bool = False,
    random_state: Any = None,
) -> TRTensor:
    """Compress a tensor by SVDs that begin at one mode, by `polyad.tensor_ring`."""
    check_routes(locals())
    tensor = checked(input_tensor)[0]
    ranks, mode = validate_tr_rank(tensor.shape, rank), as_mode(mode, tensor.ndim)
    order = [(mode + step) % tensor.ndim for step in range(tensor.ndim)]
    fit = pa.tensor_ring(
        transpose(tensor, order),
        [ranks[m] for m in order],
        method="svd",
        seed=generator_of(random_state, False),
    )
    errors_of(fit, verbose)
    return TRTensor([fit.model.cores[order.index(m)] for m in range(tensor.ndim)])


def _by_als(arguments: Mapping[str, Any]) -> TRTensor:
    tensor, options = checked(arguments["tensor"])[0], controls(arguments, TRTensor._of)
    options["init"] = "auto"
    fit = pa.tensor_ring(tensor, validate_tr_rank(tensor.shape, arguments["rank"]), **options)
    errors_of(fit, arguments["verbose"])
    return TRTensor._of(fit.model)


def tensor_ring_als(
    tensor: Any,
    rank: Any,
    ls_solve: str = "lstsq",
    n_iter_max: int = 100,
    tol: float | None = 1e-6,
    random_state: Any = None,
    verbose: bool = False,
    callback: Any = None,
) -> TRTensor:
    """Fit a ring, by `polyad.tensor_ring`."""
    return _by_als(locals())


def tensor_ring_als_sampled(
    tensor: Any,
    rank: Any,
    n_samples: Any,
    n_iter_max: int = 100,
    tol: float | None = 1e-6,
    uniform_sampling: bool = False,
    randomized_error: bool = False,
    random_state: Any = None,
    verbose: bool = False,
    callback: Any = None,
) -> TRTensor:
    """Do the same. The work is saved by compression, and nothing is sampled."""
    return _by_als(locals())
