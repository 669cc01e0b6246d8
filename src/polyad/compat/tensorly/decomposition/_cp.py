"""CP decompositions."""

import functools
import math
from collections.abc import Mapping
from typing import Any

import numpy as np

import polyad as pa
from polyad.algebra.arguments import as_count, as_mode, as_modes
from polyad.algebra.scaling import phases_of
from polyad.backend import Array, backend_of
from polyad.compat.tensorly._hidden import guarded
from polyad.compat.tensorly._options import checked, controls, errors_of, for_fit
from polyad.compat.tensorly.backend import check_random_state
from polyad.compat.tensorly.cp_tensor import CPTensor, cp_normalize, validate_cp_rank
from polyad.compat.tensorly.decomposition._penalties import (
    SETTING_SCALE,
    as_constraints,
    is_penalty,
)
from polyad.compat.tensorly.tenalg.proximal import by_mode, hard_thresholding
from polyad.data.intake import as_data
from polyad.models.base import take_rows

Named = Mapping[int, tuple[str, Any]]


def spread(weights: Array, factors: Any, modes: Any) -> CPTensor:
    """Return a tensor with its weights shared among some modes, if there are any."""
    factors, modes = list(factors), list(modes)
    for mode in modes:
        factors[mode] = factors[mode] * abs(weights) ** (1 / len(modes))
    for mode in modes[:1]:
        factors[mode] = factors[mode] * phases_of(weights)
    return CPTensor((None if modes else weights, factors))


def _start(init: Any, tensor: Array, fixed: tuple[int, ...]) -> tuple[Any, dict[int, Any]]:
    """Return a given start, and the constraints that hold its fixed factors."""
    if isinstance(init, str):
        if fixed:
            raise ValueError("fixed_modes needs a CP tensor as init")
        return None, {}
    start = CPTensor(init)._native()
    # One free factor follows from the others, so it may be that of other samples.
    usable = start.shape == tuple(tensor.shape) or len(fixed) != tensor.ndim - 1
    return start if usable else None, {mode: [pa.Fixed(start.factors[mode])] for mode in fixed}


def _fit(
    arguments: Mapping[str, Any], named: Named, non_negative: Any = ()
) -> tuple[CPTensor, list[Any]]:
    """Fit as a call's arguments say, with each mode's `named` constraint."""
    tensor, mask, data = for_fit(arguments["tensor"], arguments.get("mask"))
    rank, given = validate_cp_rank(tensor.shape, arguments["rank"]), arguments.get("fixed_modes")
    fixed = (
        as_modes(list(given), tensor.ndim, "fixed_modes")
        if given is not None and len(given)
        else ()
    )
    start, held = _start(arguments["init"], tensor, fixed)
    named = {mode: each for mode, each in named.items() if mode not in fixed}
    penalized = [mode for mode, (name, _) in named.items() if is_penalty(name)]
    constraints = as_constraints(named, as_data(data, mask).scale if penalized else 1.0)
    for mode in non_negative:
        constraints.setdefault(as_mode(mode, tensor.ndim), []).append(pa.NonNegative())
    setters = [mode for mode, (name, _) in named.items() if name in SETTING_SCALE]
    free = penalized or [mode for mode in range(tensor.ndim) if mode not in (*fixed, *setters)]

    def shown(model: pa.CPTensor) -> CPTensor:
        sums = {mode: value for mode, (name, value) in named.items() if name == "simplex"}
        factors = [f * sums[mode] if mode in sums else f for mode, f in enumerate(model.factors)]
        return spread(model.weights / math.prod(sums.values()), factors, free)

    options: dict[str, Any] = controls(arguments, shown) | {
        "init": "auto" if start is None else start
    }
    plain = functools.partial(
        pa.cp, data, rank, constraints=constraints | held, mask=mask, **options
    )
    careful = functools.partial(
        pa.complete, tensor, rank, constraints=constraints, mask=mask, seed=options["seed"]
    )
    fit = plain() if held or named else guarded(plain, careful, tensor, mask)
    model = (
        cp_normalize(shown(fit.model)) if arguments.get("normalize_factors") else shown(fit.model)
    )
    return model, errors_of(fit, arguments["verbose"])


def parafac(
    tensor: Any,
    rank: Any,
    n_iter_max: int = 100,
    init: Any = "svd",
    svd: Any = "truncated_svd",
    normalize_factors: bool = False,
    orthogonalise: Any = False,
    tol: float | None = 1e-8,
    random_state: Any = None,
    verbose: int = 0,
    return_errors: bool = False,
    sparsity: Any = None,
    l2_reg: float = 0,
    mask: Any = None,
    cvg_criterion: str = "abs_rec_error",
    fixed_modes: Any = None,
    svd_mask_repeats: int = 5,
    linesearch: bool = False,
    callback: Any = None,
) -> Any:
    """Fit CP, by `polyad.cp`. With `sparsity`, so many of the largest residuals come with it."""
    arguments = dict(locals())
    model: Any
    model, errors = _fit(
        arguments,
        dict.fromkeys(range(np.ndim(tensor) if l2_reg else 0), ("l2_square_reg", l2_reg / 2)),
    )
    if sparsity:
        (tensor, mask), count = (
            checked(tensor, mask),
            sparsity * (math.prod(model.shape) if isinstance(sparsity, float) else 1),
        )
        misses = tensor - model.to_tensor()
        model = (
            model,
            hard_thresholding(
                misses if mask is None else backend_of(misses).xp.where(mask, misses, 0.0), count
            ),
        )
    return (model, errors) if return_errors else model


def non_negative_parafac(
    tensor: Any,
    rank: Any,
    n_iter_max: int = 100,
    init: Any = "svd",
    svd: Any = "truncated_svd",
    tol: float | None = 1e-6,
    random_state: Any = None,
    verbose: int = 0,
    normalize_factors: bool = False,
    return_errors: bool = False,
    mask: Any = None,
    cvg_criterion: str = "abs_rec_error",
    fixed_modes: Any = None,
) -> Any:
    """Fit non-negative CP, by `polyad.cp`."""
    found = _fit(locals(), {}, range(np.ndim(tensor)))
    return found if return_errors else found[0]


def non_negative_parafac_hals(
    tensor: Any,
    rank: Any,
    n_iter_max: int = 100,
    init: Any = "svd",
    svd: Any = "truncated_svd",
    tol: float | None = 1e-7,
    random_state: Any = None,
    sparsity_coefficients: Any = None,
    fixed_modes: Any = None,
    nn_modes: Any = "all",
    exact: bool = False,
    normalize_factors: bool = False,
    verbose: bool = False,
    return_errors: bool = False,
    cvg_criterion: str = "abs_rec_error",
) -> Any:
    """Fit CP that is non-negative in some modes, with any L1 penalties, by `polyad.cp`."""
    arguments, order = dict(locals()), np.ndim(tensor)
    strengths = enumerate(np.broadcast_to(np.array(sparsity_coefficients, object), order))
    named = {mode: ("l1_reg", float(each)) for mode, each in strengths if each}
    found = _fit(arguments, named, modes_in(nn_modes, order))
    return found if return_errors else found[0]


def modes_in(nn_modes: Any, order: int) -> list[int]:
    """Return the modes that "all", None or a collection means."""
    if isinstance(nn_modes, str) and nn_modes == "all":
        return list(range(order))
    return [
        as_mode(mode, order, "each of nn_modes") for mode in (() if nn_modes is None else nn_modes)
    ]


def constrained_parafac(
    tensor: Any,
    rank: Any,
    n_iter_max: int = 100,
    n_iter_max_inner: int = 10,
    init: Any = "svd",
    svd: Any = "truncated_svd",
    tol_outer: float | None = 1e-8,
    tol_inner: float = 1e-6,
    random_state: Any = None,
    verbose: int = 0,
    return_errors: bool = False,
    cvg_criterion: str = "abs_rec_error",
    fixed_modes: Any = None,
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
) -> Any:
    """Fit CP with at most one constraint on each mode, by `polyad.cp`."""
    arguments = dict(locals(), tol=tol_outer)
    found = _fit(arguments, by_mode(arguments, np.ndim(tensor)))
    return found if return_errors else found[0]


def randomised_parafac(
    tensor: Any,
    rank: Any,
    n_samples: int,
    n_iter_max: int = 100,
    init: Any = "random",
    svd: Any = "truncated_svd",
    tol: float | None = 1e-8,
    max_stagnation: int = 20,
    random_state: Any = None,
    verbose: int = 0,
    callback: Any = None,
    sampling: str = "leverage",
    n_samples_fit: int | None = 16384,
) -> CPTensor:
    """Fit CP, by `polyad.cp`. The work is saved by compression, and nothing is sampled."""
    arguments = dict(locals())
    as_count(1 if n_samples_fit is None else n_samples_fit, "n_samples_fit")
    as_count(n_samples, "n_samples", validate_cp_rank(np.shape(tensor), rank))
    return _fit(arguments, {})[0]


def sample_khatri_rao(
    matrices: Any,
    n_samples: int,
    skip_matrix: int | None = None,
    indices_list: Any = None,
    return_sampled_rows: bool = False,
    random_state: Any = None,
) -> Any:
    """Return random rows of a Khatri-Rao product, each matrix's indices, and if asked the rows'."""
    kept = [matrix for at, matrix in enumerate(matrices) if at != skip_matrix]
    backend, sizes = backend_of(kept[0]), [matrix.shape[0] for matrix in kept]
    if indices_list is None:
        state = check_random_state(random_state)
        indices_list = [state.randint(0, size, n_samples) for size in sizes]
    picks = (backend.indices(np.array(each), kept[0]) for each in indices_list)
    found = pa.hadamard(list(map(take_rows, kept, picks))), indices_list
    return (*found, np.ravel_multi_index(indices_list, sizes)) if return_sampled_rows else found
