"""PARAFAC2, a tensor coupled with a matrix, and robust PCA."""

import warnings
from typing import Any

import polyad as pa
from polyad.algebra.arguments import as_companions, as_number
from polyad.backend import Array, backend_of
from polyad.compat.tensorly._options import checked, controls, errors_of, stopping
from polyad.compat.tensorly.backend._functions import norm
from polyad.compat.tensorly.cp_tensor import CPTensor, cp_normalize, validate_cp_rank
from polyad.compat.tensorly.decomposition._cp import modes_in, spread
from polyad.compat.tensorly.parafac2_tensor import Parafac2Tensor


def parafac2(
    tensor_slices: Any,
    rank: int,
    n_iter_max: int = 2000,
    init: Any = "random",
    svd: Any = "truncated_svd",
    normalize_factors: bool = False,
    tol: float | None = 1e-8,
    nn_modes: Any = None,
    random_state: Any = None,
    verbose: Any = False,
    return_errors: bool = False,
    n_iter_parafac: int = 5,
    linesearch: bool = True,
    mask: Any = None,
) -> Any:
    """Fit PARAFAC2, by `polyad.parafac2`."""
    options, modes = controls(locals()), modes_in(nn_modes, 3)
    if getattr(tensor_slices, "ndim", 1) == 1:
        masks = [None] * len(tensor_slices) if mask is None else mask
        pairs = [
            checked(*pair, f"slice {at}")
            for at, pair in enumerate(zip(tensor_slices, masks, strict=True))
        ]
        slices, mask = (
            [pair[0] for pair in pairs],
            None if mask is None else [pair[1] for pair in pairs],
        )
    else:
        slices, mask = checked(tensor_slices, mask)
    if 1 in modes:
        warnings.warn(
            "nn_modes leaves the profiles of mode 1 free; polyad.parafac2 can constrain them",
            stacklevel=2,
        )
    if not isinstance(init, str):
        options["init"] = Parafac2Tensor.from_CPTensor(init, True)._native()
    elif init == "random":
        # A random start alone often ends in a false minimum, so it races with the default.
        options |= {"init": "auto", "starts": 3}
    constraints = {mode: pa.NonNegative() for mode in modes if mode != 1}
    fit = pa.parafac2(slices, rank, constraints=constraints, mask=mask, **options)
    weights, factors, projections = Parafac2Tensor._of(fit.model)
    small = cp_normalize((weights, factors)) if normalize_factors else spread(weights, factors, [0])
    model, errors = Parafac2Tensor((*small, projections)), errors_of(fit, verbose)
    return (model, errors) if return_errors else model


def coupled_matrix_tensor_3d_factorization(
    tensor_3d: Any,
    matrix: Any,
    rank: Any,
    init: str = "svd",
    n_iter_max: int = 100,
    tol: float | None = 1e-6,
    normalize_factors: bool = False,
) -> tuple[CPTensor, CPTensor, list[Any]]:
    """Fit two CPs with one first factor, by `polyad.coupled`. The errors are sums of squares."""
    options = controls(locals())
    given = (
        CPTensor(each).to_tensor() if isinstance(each, tuple | CPTensor) else each
        for each in (tensor_3d, matrix)
    )
    arrays = as_companions([checked(each)[0] for each in given], "the tensor and the matrix")
    named = list(zip(arrays, (["first", "second", "third"], ["first", "columns"]), strict=True))
    fit = pa.coupled(named, validate_cp_rank(arrays[0].shape, rank), **options)
    parts = [spread(part.weights, part.factors, range(1, part.ndim)) for part in fit.model.parts]
    first, second = map(cp_normalize, parts) if normalize_factors else parts
    energy = sum(float(norm(each)) ** 2 for each in arrays)
    return first, second, [error**2 * energy for error in errors_of(fit)]


def robust_pca(
    X: Any,
    mask: Any = None,
    tol: float = 1e-6,
    reg_E: float = 1.0,
    reg_J: float = 1.0,
    mu_init: float = 1e-4,
    mu_max: float = 1e10,
    learning_rate: float = 1.1,
    n_iter_max: int = 100,
    return_errors: bool = False,
    verbose: int = 1,
) -> Any:
    """Split a tensor into a low-rank and a sparse part, by `polyad.robust_pca`."""
    (tensor, mask), errors = checked(X, mask, "X"), list[Array]()

    def record(fit: Any) -> None:
        # The sparse part takes all that is left where it is not zero.
        free, misses = fit.model.sparse == 0, tensor - fit.model.low_rank.to_dense()
        errors.append(
            norm(backend_of(misses).xp.where(free if mask is None else free & mask, misses, 0.0))
        )

    strength = as_number(reg_E, "reg_E", 1e-300) / as_number(reg_J, "reg_J", 1e-300) / tensor.ndim
    options = stopping((tol or 0) ** 2, n_iter_max)
    options["callback"] = record if return_errors else None
    model = pa.robust_pca(tensor, strength=strength, mask=mask, **options).model
    low, xp = model.low_rank.to_dense(), model.backend.xp
    found = (
        low,
        model.sparse
        if mask is None
        else xp.where(mask | xp.isnan(tensor), model.sparse, tensor - low),
    )
    return (*found, errors) if return_errors else found
