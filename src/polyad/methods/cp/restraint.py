"""A start for incomplete data that stays small in the missing entries.

With twice the components and a light ridge, the problem has few false minima.
"""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

from polyad.constraints.norms import Ridge
from polyad.constraints.stack import arrange_modes, by_mode
from polyad.data.dense import Dense
from polyad.engine.driver import Controls, inner
from polyad.engine.fit import Fit
from polyad.methods.cp.opening import Opening
from polyad.methods.cp.policy import best_fit
from polyad.methods.cp.problem import Problem
from polyad.methods.cp.solvers import solve
from polyad.methods.options import Method
from polyad.models.base import take_rows
from polyad.models.cp import CPTensor

_SHRINKAGES = (0.03, 0.01, 0.003)  # What the ridge takes from each of equal components.


def _held_back(
    data: Any, rank: int, given: Sequence[Sequence[Any]], generator: np.random.Generator
) -> CPTensor:
    """Return a model of twice a rank, under the `given` constraints and a fading ridge."""
    shapes, model = [(size, 2 * rank) for size in data.shape], None
    unit = (data.coverage * rank) ** (2 / len(shapes)) / rank
    for share in _SHRINKAGES:
        ridged = {mode: [*own, Ridge(share * unit)] for mode, own in enumerate(given)}
        stacks = arrange_modes(by_mode(ridged, len(shapes)), shapes, data.like)
        controls = Controls(1e-4, 50, False)
        problem = Problem(data, 2 * rank, Method(), stacks, None, generator, controls)
        model = inner(solve(problem, model or Opening(problem, "random").first())).model
    assert model is not None
    return model.rescaled()


def _trial(problem: Problem, given: Sequence[Sequence[Any]]) -> Fit[CPTensor]:
    """Sweep a little from the heaviest components of such a model."""
    model = _held_back(problem.data, problem.rank, given, problem.generator)
    kept = np.argsort(-model.backend.to_numpy(model.weights))[: problem.rank]
    kept = model.backend.indices(kept, model.weights)
    factors = tuple(take_rows(factor, kept, 1) for factor in model.factors)
    start = CPTensor(take_rows(model.weights, kept), factors)
    return inner(solve(dataclasses.replace(problem, controls=Controls(1e-4, 30, False)), start))


def restarted(
    problem: Problem, given: Sequence[Sequence[Any]], controls: Controls
) -> Fit[CPTensor]:
    """Fit from the best of a few trials."""
    start = min((_trial(problem, given) for _ in range(3)), key=lambda fit: fit.error).model
    problem = dataclasses.replace(problem, controls=controls)
    return best_fit(problem, start.scaled(problem.data.scale), 1)


def filled_in(data: Any, rank: int, generator: np.random.Generator) -> Dense:
    """Return the unit-norm masked data, with such a model's values where it is missing."""
    model, backend = _held_back(data, rank, [()] * len(data.shape), generator), data.backend
    whole = backend.xp.empty_like(data.like)
    for block in data.blocks():
        values, guesses = data.values_in(block) * data.dense.gain, data.fitted_in(model, block)
        whole = backend.assign(
            whole, block, backend.xp.where(data.observed[block], values, guesses)
        )
    return Dense.of(whole, data.dense.axes)
