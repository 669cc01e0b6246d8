"""TensorLy's common options, as polyad's."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from polyad.algebra.arguments import as_choice, as_floating, as_like
from polyad.backend import Array, backend_of
from polyad.compat.tensorly.backend import check_random_state
from polyad.data.intake import as_data, is_complete
from polyad.engine.fit import Fit

SVD_FUNS = ["truncated_svd", "symeig_svd", "randomized_svd"]

_ROUTES = {
    "svd": SVD_FUNS,
    "cvg_criterion": ["abs_rec_error", "rec_error"],
    "algorithm": ["fista", "active_set"],
    "ls_solve": ["lstsq", "normal_eq"],
    "sampling": ["leverage", "uniform"],
}
"""The choices that only say how to reach the answer. They are checked, and have no effect."""


def checked(tensor: Any, mask: Any = None, name: str = "tensor") -> tuple[Array, Array | None]:
    """Return a floating tensor and a boolean mask. NaN must be masked out."""
    array = as_floating(tensor, name)
    backend, xp = backend_of(array), backend_of(array).xp
    hidden = backend.hides_values(array)
    if mask is not None:
        mask = as_floating(mask, "mask") if not hasattr(mask, "dtype") else mask
        if not hidden and not bool(backend_of(mask).xp.all((mask == 0) | (mask == 1))):
            raise ValueError("mask must hold only 0 and 1; for weights, use polyad's own functions")
        mask = mask != 0 if backend_of(mask) is backend else as_like(mask, array, "mask") != 0
    with backend.numerics(array):
        suspect = not hidden and math.isnan(abs(complex(xp.sum(backend.detach(array)))))
    if suspect and bool(xp.any(xp.isnan(array) if mask is None else xp.isnan(array) & mask)):
        raise ValueError(
            f"{name} holds NaN; give a mask that is 0 there, or use polyad's own functions"
        )
    return array, mask


def for_fit(tensor: Any, mask: Any = None) -> tuple[Array, Array | None, Any]:
    """Return `checked`, and what to fit. Where it can, the pass for the norm finds any NaN too."""
    array = as_floating(tensor, "tensor")
    backend = backend_of(array)
    # A fit needs the array itself to trace it, to differentiate it, or to view it as NumPy's.
    watched = backend.hides_values(array) or backend.tracks(array)
    plain = mask is None and not watched and backend.stand_in(array) is None
    if plain and is_complete(data := as_data(array)):
        return array, None, data
    return *checked(array, mask), array


def generator_of(random_state: Any, draws: bool = True) -> np.random.Generator:
    """Return a generator. Where TensorLy `draws` nothing, None leaves NumPy's global stream be."""
    fixed = random_state is None and not draws
    return np.random.default_rng(0 if fixed else check_random_state(random_state).randint(2**31))


def check_routes(arguments: Mapping[str, Any]) -> None:
    """Refuse a misspelt choice."""
    for name in _ROUTES.keys() & arguments.keys():
        if not callable(arguments[name]):
            as_choice(arguments[name], _ROUTES[name], name)


def refuse(**options: Any) -> None:
    """Refuse the options that are set, since polyad has nothing like them."""
    for name, value in options.items():
        if value is not None and any(np.ravel(value)):
            raise NotImplementedError(f"polyad does not support {name}; got {value!r}")


def stopping(tol: float | None, n_iter_max: int) -> dict[str, Any]:
    """Return the keywords that end a fit."""
    return {"tol": min(max(tol or 0, 0), 0.1), "max_iter": n_iter_max}


def controls(
    arguments: Mapping[str, Any], shown: Callable[[Any], Any] | None = None
) -> dict[str, Any]:
    """Return polyad's keywords for a call's arguments. A callback sees the model as `shown`."""
    check_routes(arguments)
    init, callback = arguments.get("init", "random"), arguments.get("callback")
    draws = isinstance(init, str) and as_choice(init, ("svd", "random"), "init") == "random"
    found = stopping(arguments["tol"], arguments["n_iter_max"])
    found["seed"] = generator_of(arguments.get("random_state"), draws)
    if callback is not None and shown is not None:
        found["callback"] = lambda fit: callback(shown(fit.model), np.float64(fit.error))
    return found | {"init": "random" if draws else "auto"}


def errors_of(fit: Fit[Any], verbose: Any = False) -> list[Any]:
    """Return the relative error after each iteration, and if `verbose` print the fit."""
    if verbose:
        print(fit)
    if not isinstance(fit.history, np.ndarray) or not isinstance(fit.error, float):
        return [fit.error]
    return [*fit.history[:-1], np.float64(fit.error)]
