"""Least squares without constraints: ALS while it converges quickly, and then Gauss-Newton."""

import dataclasses
import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

from polyad.data.implicit import Contracted
from polyad.data.partitioned.base import Partitioned
from polyad.data.sparse import Entries
from polyad.engine.driver import HANDOVER, SETTLED, Controls, continued, drive, precision
from polyad.engine.fit import Fit
from polyad.engine.stopping import Advance
from polyad.methods.cp.alternating import Alternating
from polyad.methods.cp.health import diverging
from polyad.methods.cp.newton import FreeFactors, LevenbergMarquardt
from polyad.models.cp import CPTensor
from polyad.optim.least_squares import LeastSquares

Watch = Callable[[list[float], Advance, Callable[[], CPTensor]], str | None]


def work_of(data: Any) -> int:
    """Return the size of a dense tensor whose contractions cost as much as the data's."""
    if isinstance(data, Partitioned | Contracted):
        return data.work
    return math.prod(data.like.shape) * (12 if isinstance(data, Entries) else 1)


def _planning(data: Any, rank: int) -> float:
    """Return about how many sweeps cost as much as solving for one step of Gauss-Newton."""
    order, rows = len(data.shape), sum(data.shape)
    # In microseconds.
    sweep = 22 * order + work_of(data) * max(rank, 8) / 25e3 + rows * rank**2 / 5e3
    return (350 + rank * 60 + order * rank**3 / 100 + rows * rank**2 / 1e3) / sweep


def _while_quick(affordable: float, tol: float) -> Watch:
    """Return a watch that ends ALS once it would take more than so many further sweeps."""
    before = math.inf

    def watch(errors: list[float], advance: Advance, _: Any) -> str | None:
        nonlocal before
        unrest = max(float(advance.unrest), 1e-300)
        rate, before = unrest / before, unrest
        if len(errors) < 3:
            return None
        left = math.log(max(tol * errors[-1] ** 2, 1e-32) / unrest) / math.log(min(rate, 0.999))
        return HANDOVER if left > affordable or len(errors) > 3 * affordable else None

    return watch


def spike_size(shape: Sequence[int]) -> float:
    """Return the squared norm that a single component can take from noise of variance one."""
    return sum(map(math.sqrt, shape)) ** 2


def noise_spike(shape: Sequence[int]) -> float:
    """Return the share of the squared norm of pure noise that a single component can take."""
    return spike_size(shape) / float(min(math.prod(shape), 10**300))


def until_crawling(data: Any, shape: Sequence[int] | None = None) -> Watch:
    """Return a watch that ends a fit once it gains far less than it could from noise.

    Components that noise has buried, or that grow without bound, would keep Gauss-Newton going for
    thousands of iterations. `shape` is that of the data, where it has been compressed.
    """
    least = min(noise_spike(shape or data.shape) / 20, 1e-5)

    def watch(errors: list[float], _: Advance, model: Callable[[], CPTensor]) -> str | None:
        if len(errors) < 12 or errors[-12] ** 2 > (1 + least) * errors[-1] ** 2:
            return None
        # Steps that failed say nothing of what is left to gain.
        if len(set(errors[-12:])) < 6 or errors[-1] ** 2 < 1e4 * precision(data):
            return None
        found = diverging(model().rescaled(), data.coverage**-0.5)
        return SETTLED if found is None else "components diverge while the error hardly falls"

    return watch


def settle(
    data: Any,
    start: CPTensor,
    controls: Controls,
    tol: float = 1e-8,
    most: int = 2000,
    shape: Sequence[int] | None = None,
) -> Fit[CPTensor]:
    """Fit complete data from a start. `tol` and `most` iterations are the defaults."""

    def newton(sweeps: int, name: str, controls: Controls, model: CPTensor) -> Fit[CPTensor]:
        solver = LevenbergMarquardt(FreeFactors(data.shape, sweeps), name)
        watch = until_crawling(data, shape) if controls.tol is None else None
        return drive(solver, data, model, controls, tol=tol, max_iter=most, watch=watch)

    if isinstance(data, Partitioned) and not data.held:
        # A step reads the data once, and a sweep more often.
        return newton(0, "gauss-newton", controls, start)
    solver = Alternating((LeastSquares(),) * len(data.shape), "als")
    goal = max(tol if controls.tol is None else controls.tol, 8 * precision(data))
    planning = _planning(data, start.rank)
    watch = _while_quick(3 * (2 + planning), goal)
    fit = drive(solver, data, start, controls, tol=tol, max_iter=most, watch=watch)
    if fit.reason != HANDOVER:
        return fit
    run = functools.partial(newton, min(max(round(planning), 1), 4), "als, then gauss-newton")
    return continued(dataclasses.replace(fit, model=fit.model.rescaled()), run, controls)
