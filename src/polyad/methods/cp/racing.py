"""Several starts as one model of a higher rank, so that they share each pass over the data."""

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from polyad.algebra.tree import Memo
from polyad.backend import Array, Backend, record, static
from polyad.data.base import Quadratic
from polyad.data.intake import is_complete
from polyad.engine.driver import Controls, drive, inner
from polyad.methods.cp.problem import Problem
from polyad.methods.cp.solvers import sweep_of
from polyad.methods.options import Method
from polyad.models.cp import CPTensor

_ROUND = 8
_MOST_COLUMNS = 96

AGREEMENT = 1e-4
"""Objectives that differ by less than this share count as one."""


class Start(NamedTuple):
    """A model to fit from, and how many of the starts that were asked for have led to it."""

    model: CPTensor
    votes: int = 1


@record
class _Together:
    """Data for several models side by side, each of which is to fit all of it."""

    data: Any
    apart: Array  # 1 between columns of one model, and else 0.
    energy: float  # More than the models can explain, so that no loss is taken for rounding.
    shape: tuple[int, ...] = static()

    @property
    def backend(self) -> Backend:
        return self.data.backend  # type: ignore[no-any-return]

    @property
    def like(self) -> Array:
        return self.data.like

    def quadratic(self, factors: Sequence[Array], mode: int, memo: Memo) -> Quadratic:
        problem = self.data.quadratic(factors, mode, memo)
        return Quadratic(problem.gram * self.apart, problem.rhs)


def can_race(problem: Problem) -> bool:
    """Return whether the problem's sweeps can take several models side by side."""
    sweeps = isinstance(problem.method, Method) and is_complete(problem.data)
    return sweeps and problem.columns_alike and 2 * problem.rank <= _MOST_COLUMNS


def swept_together(
    data: Any, models: Sequence[CPTensor], solver: Any, sweeps: int, native: bool = False
) -> list[tuple[CPTensor, float]]:
    """Return models after some shared sweeps of a solver, with their squared errors."""
    rank, count = models[0].rank, len(models)
    backend, xp = data.backend, data.backend.xp
    apart = backend.from_numpy(np.kron(np.eye(count), np.ones((rank, rank))), data.like)
    together: Any = _Together(data, apart, count + 1.0, data.shape)
    factors = (xp.concat(each, axis=1) for each in zip(*(m.factors for m in models), strict=True))
    model = CPTensor(xp.concat([each.weights for each in models]), tuple(factors))
    controls = Controls(0, sweeps, False)
    fit = drive(solver, together, model, controls, tol=0, max_iter=sweeps, native=native)
    model = inner(fit).model.rescaled()
    first = model.factors[0] * model.weights
    own = together.quadratic([first, *model.factors[1:]], 0, {})
    terms = backend.real(backend.conj(first) * (own.times(first) - 2 * own.rhs))
    losses = data.energy + backend.to_numpy(xp.sum(terms, axis=0)).reshape(count, rank).sum(axis=1)
    spans = [slice(at * rank, (at + 1) * rank) for at in range(count)]
    found = (
        model._with(weights=model.weights[s], factors=tuple(f[:, s] for f in model.factors))
        for s in spans
    )
    return list(zip(found, losses.tolist(), strict=True))


def merged(
    starts: Sequence[Start], losses: Sequence[float], slack: float, floor: float
) -> list[Start]:
    """Return starts by ascending loss, with those of nearly equal loss as the least cancelling."""
    found: list[Start] = []
    first = -np.inf
    for at in np.argsort(losses, kind="stable"):
        if found and losses[at] <= first * (1 + slack) + floor:
            found[-1] = Start(
                min(found[-1].model, starts[at].model, key=CPTensor._mass),
                found[-1].votes + starts[at].votes,
            )
        else:
            found, first = [*found, starts[at]], max(losses[at], 0.0)
    return found


def race(problem: Problem, starts: Sequence[Start], sweeps: int, eps: float) -> list[Start]:
    """Sweep on starts together, until each has settled. Return those that may still be the best."""
    starts, losses, running = list(starts), [np.inf] * len(starts), list(range(len(starts)))
    width, tol = _MOST_COLUMNS // problem.rank, max(problem.controls.tol or 0, 1e-7)
    method = problem.method
    assert isinstance(method, Method)
    while len(running) > 1 and sweeps > 0:
        count, moving = min(_ROUND, sweeps), []
        for group in np.array_split(running, -(-len(running) // width)):
            wide = dataclasses.replace(problem, rank=problem.rank * len(group))
            solver = sweep_of(wide, method, method.extrapolate)
            models = [starts[at].model for at in group]
            found = swept_together(problem.data, models, solver, count, problem.native)
            for at, (model, loss) in zip(group, found, strict=True):
                moving += [at] * (losses[at] - loss > count * tol * loss + 100 * eps)
                starts[at], losses[at] = Start(model, starts[at].votes), loss
        running, sweeps = moving, sweeps - count
    settled = [at for at in range(len(starts)) if at not in running]
    best = merged(
        [starts[at] for at in settled], [losses[at] for at in settled], AGREEMENT, 1e3 * eps
    )
    return best[:1] + [starts[at] for at in running]
