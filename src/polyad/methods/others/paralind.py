"""The entry point for PARALIND, which is a Tucker model with a known core."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np

from polyad.algebra.arguments import as_count, as_floating, as_generator, as_mode
from polyad.algebra.labels import numbered
from polyad.backend import backend_of
from polyad.engine.driver import Callback, Controls
from polyad.engine.fit import Fit
from polyad.methods.calls import Given
from polyad.methods.given import by_labels
from polyad.methods.others.patterned import Pattern, factor_limits, fit_from, searched
from polyad.methods.others.trials import call
from polyad.models.cp import CPTensor


def _as_dependencies(dependencies: Any, order: int) -> list[Any]:
    if not isinstance(dependencies, Mapping) or not dependencies:
        raise TypeError(f"dependencies must be a dict from modes to matrices; got {dependencies!r}")
    found = {}
    for mode, matrix in dependencies.items():
        array = as_floating(matrix, f"the dependencies of mode {mode}")
        found[as_mode(mode, order)] = backend_of(array).to_numpy(array)
    shapes = [each.shape for each in found.values()]
    regular = all(
        h.ndim == 2 and h.size and np.isfinite(h).all() and np.isrealobj(h) for h in found.values()
    )
    if not regular or len({shape[1] for shape in shapes}) > 1:
        raise ValueError(
            f"dependencies must be real and finite, with one number of columns; got {shapes}"
        )
    return [found.get(mode, np.eye(shapes[0][1])) for mode in range(order)]


def paralind(
    data: Any,
    dependencies: Mapping[int | str, Any],
    *,
    constraints: Any = None,
    mask: Any = None,
    weights: Any = None,
    starts: int | None = None,
    seed: int | np.random.Generator | None = 0,
    tol: float | None = None,
    max_iter: int | None = None,
    progress: bool | None = None,
    callback: Callback | None = None,
) -> Fit[CPTensor]:
    """Fit CP with known linear dependencies among a factor's columns (Bro and others, 2009).

    Parameters
    ----------
    data : array or sparse tensor
    dependencies : dict
        For some modes, a matrix H of shape (profiles, rank). That factor is ``profiles @ H``.
    constraints, mask, weights, starts, seed, tol, max_iter, progress, callback
        As in `block_term`. Constraints apply to the profiles.

    Returns
    -------
    Fit
        Its model is a `CPTensor` with weights of one. `Fit.parameters` has the profiles.

    Examples
    --------
    >>> rng = np.random.default_rng(0)
    >>> A, B, C = (rng.normal(size=shape) for shape in [(5, 2), (8, 3), (7, 3)])
    >>> H = [[1, 1, 0], [0, 0, 1]]
    >>> pa.paralind(pa.CPTensor(None, [A @ H, B, C]).to_dense(), {0: H}).parameters[0].shape
    (5, 2)
    """
    given, generator = Given.of(data, mask, weights), as_generator(seed)
    constraints = by_labels(constraints, given.labels)
    dependencies = numbered(dependencies, given.labels)
    count = None if starts is None else as_count(starts, "starts")

    def fit(data: Any, _: Any, controls: Controls) -> Fit[CPTensor]:
        matrices = _as_dependencies(dependencies, len(data.shape))
        core = CPTensor(None, tuple(matrices)).to_dense()
        if not core.any():
            raise ValueError("these dependencies leave only a model of zeros")
        limits = factor_limits(constraints, data, core.shape, generator)
        pattern, limits = Pattern(core, False), dataclasses.replace(limits, holds_core=True)
        start, counts = searched(data, pattern, (), count, generator)
        found = fit_from(data, pattern, limits, start, controls)._with(**counts)
        profiles = found.model.matrices
        factors = (
            profiles[m] @ data.backend.from_numpy(h, data.like) for m, h in enumerate(matrices)
        )
        return found._with(model=CPTensor(None, tuple(factors)), parameters=profiles)  # type: ignore[return-value]

    controls = Controls(tol, max_iter, progress, callback)
    return call("paralind", fit, given, controls, constraints, sparse=True)._with(scorer=None)
