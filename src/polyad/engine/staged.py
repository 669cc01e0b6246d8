"""Fits whose values cannot be read while they run: under ``jit`` or ``vmap``, or in a batch.

The loop and its test run on the device, and what would be an error about values is a status.
"""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any, NamedTuple, cast

import numpy as np

from polyad.backend import Array, backend_of, compiled, map_arrays, record, replaced
from polyad.engine.fit import Fit, M
from polyad.engine.stopping import at_rest
from polyad.errors import Status
from polyad.optim.branchless import either

HISTORY = 256
"""How many iterations a history has room for."""

_PATIENCE = 12
_REFUSED = Status.BAD_DATA | Status.BAD_MASK
_FAILED = _REFUSED | Status.UNCONVERGED | Status.INFEASIBLE


@record
class StagedFit(Fit[M]):
    """A `Fit` whose numbers are arrays. With a leading axis on each, it is a batch of fits."""

    status: Array = dataclasses.field(default=None)
    iterations: Array = dataclasses.field(default=None)

    def __len__(self) -> int:
        if not self.status.ndim:
            raise TypeError("this is one fit, and not a batch of them")
        return int(self.status.shape[0])

    def __bool__(self) -> bool:
        return True

    def __getitem__(self, index: int | slice) -> "StagedFit[M]":
        """Return one fit of a batch, or a run of them."""
        at = index if isinstance(index, slice) else range(len(self))[index]
        return map_arrays(lambda array: array[at, ...], self)  # type: ignore[no-any-return]

    def _described(self) -> str:
        backend = backend_of(self.status)
        if backend.hides_values(self.status):
            return "see the status"
        status, converged = map(backend.to_numpy, (self.status, self.converged))
        if status.ndim:
            return f"{np.count_nonzero(converged)} of {converged.size} fits have converged"
        return Status(int(status) & _FAILED).text or str(vars(self)["reason"])

    def _facts(self) -> list[tuple[str, str]]:
        if not hasattr(self.status, "ndim") or self.model.backend.hides_values(self.status):
            return []
        return [("fits", self.reason)] if self.status.ndim else Fit._facts(self)

    __repr__ = Fit.__repr__


# The text follows from the status, which is known only once the fit has left the trace.
StagedFit.reason = property(  # type: ignore[assignment]
    StagedFit._described, lambda self, text: vars(self).update(reason=text)
)


def flagged(fit: Any, conditions: Mapping[Status, Array]) -> Any:
    """Return a fit with each flag set where its condition holds."""
    xp, status = backend_of(fit.status).xp, fit.status
    for flag, condition in conditions.items():
        status = status | xp.astype(condition, xp.int32) * int(flag)
    return fit._with(status=status, converged=fit.converged & (status & int(_FAILED) == 0))


def as_staged(fit: Fit[M], data: Any) -> StagedFit[M]:
    """Return a fit that was computed directly, with the faults of its data."""
    if isinstance(fit, StagedFit):
        return fit
    zero = data.dense.faults * 0
    history = data.backend.from_numpy(np.empty(0), data.scale)
    own = {"converged": zero == 0, "history": history, "status": zero, "iterations": zero}
    return StagedFit(**{**vars(fit), **own})


class _Run(NamedTuple):
    state: Any
    history: Array
    iterations: Array
    calmest: Array  # The least unrest so far, and the steps since.
    waited: Array
    settled: Array
    broken: Array


def _without_memo(state: Any) -> Any:
    """Drop the partial products, whose shapes alternate from step to step."""
    return state._replace(memo={}) if hasattr(state, "memo") else state


@compiled(3, 4)
def _run(data: Any, solver: Any, start: Any, tol: float, most: int) -> tuple[Any, _Run]:
    backend = data.backend
    xp, eps = backend.xp, float(backend.xp.finfo(data.like.dtype).eps)

    def done(run: _Run) -> Array:
        return run.settled | run.broken

    def step(index: Any, run: _Run, fixed: Any) -> _Run:
        after, advance = fixed[0].step(fixed[1], run.state)
        broken = ~xp.isfinite(advance.loss)
        stays, unrest = done(run) | broken, advance.unrest + advance.loss * 0
        loss, waited = backend.at_least(advance.loss, 0.0), (run.waited + 1)
        waited = xp.where(unrest < run.calmest, waited * 0, waited)
        # A loss this low is rounding, so the steps must themselves come to rest.
        stalled = (loss < 1000 * eps) & (waited >= _PATIENCE) & (unrest <= eps)
        certain = backend.at_least(loss - 30 * eps, 0.0)
        settled = stalled | (unrest <= (30 * eps) ** 2) | at_rest(unrest, certain, tol, eps)
        at = index + (HISTORY - index) * (index > HISTORY)
        return _Run(
            either(stays, run.state, _without_memo(after)),
            backend.assign(run.history, at, xp.where(stays, math.nan, xp.sqrt(loss))),
            run.iterations + xp.astype(~stays, xp.int32),
            xp.minimum(run.calmest, unrest),
            waited,
            run.settled | (~stays & settled & (tol > 0)),
            run.broken | (~run.settled & broken),
        )

    zero, nothing = data.energy * 0, data.dense.faults * 0
    history = zero + backend.from_numpy(np.full(min(most, HISTORY) + 1, math.nan), zero)
    state = _without_memo(solver.init(data, start))
    run = _Run(
        state, history, nothing, zero + math.inf, nothing, nothing != 0, data.dense.faults != 0
    )
    run = backend.iterate(most, done, step, run, (solver, data))
    return solver.model(run.state), run._replace(state=None, history=run.history[:-1])


def run_staged(solver: Any, data: Any, start: M, tol: float, most: int) -> StagedFit[M]:
    """Run a solver until it converges, as `drive` does."""
    model, run = _run(data, solver, start, tol, most)
    reason = f"the steps came to rest, within tol={tol:g}" if tol else f"reached max_iter={most}"
    fit = StagedFit(
        *(model, math.nan, run.settled, reason, run.history, math.nan, solver.name),
        status=run.iterations * 0,
        iterations=run.iterations,
    )
    return flagged(fit, {Status.UNCONVERGED: run.broken | (~run.settled & (tol > 0))})  # type: ignore[no-any-return]


def deliver_staged(fit: Fit[M], data: Any) -> StagedFit[M]:
    """Measure the error, and restore the data's scale. Bad data gives a model of NaN."""
    fit, xp, faults = as_staged(fit, data), data.backend.xp, data.dense.faults
    refused = faults != 0
    error = xp.where(refused, math.nan, xp.sqrt(data.loss(fit.model)))
    model = fit.model.scaled(data.scale)._mapped(lambda array: xp.where(refused, math.nan, array))
    loss, status = (error * data.scale) ** 2 * data.heaviest, xp.where(refused, faults, fit.status)
    # Every number becomes an array, so that a batch has its axis on all of them.
    one, scorer = xp.ones_like(error), cast(Any, fit.scorer)
    scorer = replaced(scorer, heaviest=one * scorer.heaviest, mean=one * scorer.mean)
    numbers = {"seconds": one * math.nan, "agreeing": faults * 0 + fit.agreeing, "scorer": scorer}
    fit = fit._with(model=model, error=error, loss=loss, status=status, **numbers)
    conditions = {Status.UNCONVERGED: fit.converged & ~refused & ~(error <= 1.001)}
    if hasattr(data, "seen_by_mode"):
        unseen = xp.stack([~xp.all(seen) for seen in data.seen_by_mode()])
        conditions[Status.UNOBSERVED] = xp.any(unseen) & ~refused
    return flagged(fit, conditions)  # type: ignore[no-any-return]
