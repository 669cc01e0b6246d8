"""Starts that take a preliminary fit, or a look at the loss."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from polyad.backend import Array
from polyad.data.entrywise import Part, parts
from polyad.data.masked import Masked
from polyad.data.sparse import Listed, Sparse
from polyad.methods.cp.problem import Problem
from polyad.methods.measures import residual_size, total_loss
from polyad.models.cp import CPTensor

Rough = Callable[[Any, int, Any, int], CPTensor]
"""Gives the model after some sweeps of least squares, for data, a rank and an `init`."""


def _replaced(data: Any, model: CPTensor, new: Callable[[Part], Array]) -> Any:
    """Return data of the same kind, with other values where it is observed."""
    backend, array = data.backend, data.backend.xp.empty_like(data.like)
    for part in parts(data, model):
        values = (
            new(part)
            if part.weights is None
            else backend.xp.where(part.weights > 0, new(part), 0.0)
        )
        array = backend.assign(array, part.block, values)
    if isinstance(data, Masked):
        return dataclasses.replace(data, dense=data.with_values(array), zeroed=True)
    return data.with_values(array)


def past_outliers(problem: Problem, init: str, rough: Rough) -> CPTensor:
    """Fit by least squares, to data that is drawn in towards ever better models.

    Outliers would take over the leading subspaces, and a component that sits on one stays there.
    """
    data, backend = problem.data, problem.data.backend
    data = data.with_orders() if isinstance(data, Sparse | Listed) else data

    def near(model: CPTensor, limit: float) -> Any:
        def clipped(part: Part) -> Array:
            miss = part.values - part.fitted
            return part.fitted + miss / backend.at_least(backend.xp.abs(miss) / limit, 1.0)

        return _replaced(data, model, clipped)

    zero = CPTensor._of([backend.from_numpy(np.zeros((size, 1)), data.like) for size in data.shape])
    model = rough(near(zero, 4 * problem.mean), 1, "auto", 4)
    for turn in range(3):
        limit = 3 * residual_size(data, model) + 1e-6 * problem.mean
        model = rough(near(model, limit), problem.rank, model if turn else init, 8)
    return model.normalized()


def mean_dominates(data: Any) -> bool:
    """Return whether a constant would explain most of a list of observed entries."""
    if not isinstance(data, Listed):
        return False
    return abs(complex(data.backend.xp.mean(data.like * data.gain))) ** 2 * data.count > 0.7


def past_the_mean(problem: Problem, rough: Rough) -> CPTensor:
    """Fit one component, and start the others on its residual.

    Seen through a sparse sample, a dominant component is noise that buries all the rest.
    """
    data, xp = problem.data.with_orders(), problem.data.backend.xp
    first = rough(data, 1, "auto", 5).rescaled()
    rest = rough(_replaced(data, first, lambda p: p.values - p.fitted), problem.rank - 1, "auto", 0)
    factors = (xp.concat(pair, axis=1) for pair in zip(first.factors, rest.factors, strict=True))
    size = min(math.sqrt(data.loss(first) / data.coverage) / (float(rest.norm()) or 1), 1.0)
    return CPTensor(xp.concat([first.weights, rest.weights * size]), tuple(factors))


def least_loss(problem: Problem, models: list[CPTensor]) -> CPTensor:
    """Return the model with the least loss."""
    assert problem.loss is not None
    losses = [
        total_loss(problem.data, m, problem.loss, problem.generator, problem.mean) for m in models
    ]
    return models[int(np.argmin(np.nan_to_num(losses, nan=np.inf)))]


def at_its_own_scale(problem: Problem, model: CPTensor) -> CPTensor:
    """Return the best multiple of a model, for a loss whose model need not be like the data."""
    typical = problem.mean * problem.data.scale
    multipliers = [1.0, 1 / 4, 1 / 16, *(size / typical for size in (2.0, 0.5, 0.1))]
    return least_loss(problem, [model.scaled(each) for each in multipliers])
