"""Tucker decompositions."""

import functools
from collections.abc import Mapping
from typing import Any

import array_api_extra as xpx
import numpy as np

import polyad as pa
from polyad.algebra.arguments import as_modes
from polyad.algebra.subspace import orthonormal, random_matrix
from polyad.backend import Array
from polyad.compat.tensorly._factorized import listed
from polyad.compat.tensorly._hidden import guarded, stopped_early
from polyad.compat.tensorly._options import controls, errors_of, for_fit, refuse
from polyad.compat.tensorly.tenalg import multi_mode_dot
from polyad.compat.tensorly.tucker_tensor import (
    TuckerTensor,
    tucker_normalize,
    validate_tucker_rank,
)


def _start(init: Any, tensor: Array, modes: tuple[int, ...]) -> pa.TuckerTensor:
    """Return a start, from a core and factors or from factors alone."""
    core, factors = init if len(init) == 2 and isinstance(init[1], list | tuple) else (None, init)
    if core is None:
        core = multi_mode_dot(xpx.nan_to_num(tensor), factors, modes, transpose=True)
    return pa.TuckerTensor(
        core, tuple(map(dict(zip(modes, factors, strict=True)).get, range(tensor.ndim)))
    )


def _widened(
    model: pa.TuckerTensor, ranks: dict[int, int], orthogonal: bool
) -> tuple[Array, list[Array]]:
    """Return the core and the factors at the ranks asked for, with zeros in the core if need be."""
    more, factors = {mode: rank - model.rank[mode] for mode, rank in ranks.items()}, []
    for mode, count in more.items():
        factor, xp = model.matrices[mode], model.backend.xp
        if count:
            extra = random_matrix(np.random.default_rng(0), (factor.shape[0], count), factor)
            extra = orthonormal(xp.concat([factor, extra], axis=1))[:, -count:]
            factor = xp.concat([factor, extra * float(orthogonal)], axis=1)
        factors.append(factor)
    widths = [(0, more.get(mode, 0)) for mode in range(model.ndim)]
    return xpx.pad(model.core, widths) if any(more.values()) else model.core, factors


def _fit(
    arguments: Mapping[str, Any], fixed: Any = None, non_negative: bool = False
) -> tuple[tuple[Array, list[Array]], list[Any]]:
    tensor, mask, data = for_fit(arguments["tensor"], arguments.get("mask"))
    modes, rank, init = (arguments.get(name) for name in ("modes", "rank", "init"))
    modes = as_modes(range(tensor.ndim) if modes is None else modes, tensor.ndim)
    sizes, options = [tensor.shape[mode] for mode in modes], controls(arguments)
    if not (rank is None or hasattr(rank, "__iter__")) or isinstance(rank, str):
        whole = [mode for mode in range(tensor.ndim) if mode not in modes]
        rank = [validate_tucker_rank(tensor.shape, rank, fixed_modes=whole)[mode] for mode in modes]
    ranks = dict(
        zip(
            modes, map(min, listed(sizes if rank is None else rank, len(modes)), sizes), strict=True
        )
    )
    constraints: Any = dict.fromkeys([*modes, "core"], pa.NonNegative()) if non_negative else {}
    if not isinstance(init, str):
        options["init"] = _start(init, tensor, modes)
    if fixed is not None and len(fixed):
        if isinstance(init, str):
            raise ValueError("fixed factors need a Tucker tensor as init")
        constraints |= {
            m: pa.Fixed(options["init"].factors[m]) for m in as_modes(list(fixed), tensor.ndim)
        }
    options |= {"modes": modes, "constraints": constraints or None, "mask": mask}
    plain = functools.partial(pa.tucker, data, list(ranks.values()), **options)
    fit = guarded(plain, lambda: stopped_early(plain, tensor, mask), tensor, mask)
    return _widened(fit.model, ranks, not non_negative), errors_of(fit, arguments["verbose"])


def _whole(arguments: Mapping[str, Any], fixed: Any = None, non_negative: bool = False) -> Any:
    parts, errors = _fit(arguments, fixed, non_negative)
    model = tucker_normalize(parts) if arguments.get("normalize_factors") else TuckerTensor(parts)
    return (model, errors) if arguments["return_errors"] else model


def tucker(
    tensor: Any,
    rank: Any,
    fixed_factors: Any = None,
    n_iter_max: int = 100,
    init: Any = "svd",
    return_errors: bool = False,
    svd: Any = "truncated_svd",
    tol: float | None = 1e-4,
    random_state: Any = None,
    mask: Any = None,
    verbose: bool = False,
) -> Any:
    """Fit a Tucker decomposition, by `polyad.tucker`."""
    return _whole(locals(), fixed_factors)


def partial_tucker(
    tensor: Any,
    rank: Any,
    modes: Any = None,
    n_iter_max: int = 100,
    init: Any = "svd",
    tol: float | None = 1e-4,
    svd: Any = "truncated_svd",
    random_state: Any = None,
    verbose: bool = False,
    mask: Any = None,
    svd_mask_repeats: int = 5,
) -> tuple[tuple[Array, list[Array]], list[Any]]:
    """Compress some modes, by `polyad.tucker`. Return ``((core, factors), errors)``."""
    return _fit(locals())


def non_negative_tucker(
    tensor: Any,
    rank: Any,
    n_iter_max: int = 10,
    init: Any = "svd",
    tol: float | None = 1e-4,
    random_state: Any = None,
    verbose: bool = False,
    return_errors: bool = False,
    normalize_factors: bool = False,
) -> Any:
    """Fit a Tucker decomposition with no negative entry, by `polyad.tucker`."""
    return _whole(locals(), None, True)


def non_negative_tucker_hals(
    tensor: Any,
    rank: Any,
    n_iter_max: int = 100,
    init: Any = "svd",
    svd: Any = "truncated_svd",
    tol: float | None = 1e-8,
    sparsity_coefficients: Any = None,
    core_sparsity_coefficient: Any = None,
    fixed_modes: Any = None,
    random_state: Any = None,
    verbose: bool = False,
    normalize_factors: bool = False,
    return_errors: bool = False,
    exact: bool = False,
    algorithm: str = "fista",
) -> Any:
    """Do the same, with any fixed factors. Sparsity is not supported."""
    refuse(
        sparsity_coefficients=sparsity_coefficients,
        core_sparsity_coefficient=core_sparsity_coefficient,
    )
    return _whole(locals(), fixed_modes, True)
