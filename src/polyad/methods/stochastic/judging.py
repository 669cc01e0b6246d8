"""Epochs on samples, with a rate that falls whenever the held-out loss does not."""

import functools
import math
import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

from polyad.backend import Array, backend_of, map_arrays, record, static
from polyad.constraints.base import squares
from polyad.constraints.stack import Stack
from polyad.data.sampling import Sample
from polyad.engine.stopping import Advance
from polyad.losses.base import Rescaled
from polyad.losses.residuals import typical_residual
from polyad.methods.cp.constrained import penalty_of
from polyad.methods.stochastic.tables import CPTables
from polyad.optim.adaptive import Moments
from polyad.optim.branchless import either


class Judged(NamedTuple):
    """Tables, their model's values on the held-out sample, and their penalty."""

    tables: tuple[Array, ...]
    fitted: Array
    penalty: Array


class State(NamedTuple):
    """Where the descent stands, and the best model that it has passed."""

    now: Judged
    best: Judged
    moments: tuple[Moments, ...]
    clock: Array
    share: Array  # Of the first rate.
    misses: Array  # The epochs since the best model, or since the rate last fell.


@record
class Judging:
    """A step is an epoch, and its data are that epoch's samples."""

    kind: Any
    loss: Rescaled
    judge: Sample
    stacks: tuple[Stack, ...]  # For each table.
    name: str = static()
    verdict = "the held-out loss no longer falls"

    def _blocks(self, tables: Sequence[Array]) -> tuple[list[Array], list[Any], Any]:
        """Return the tables' scales and ridges, and the penalty. Only CP has those."""
        backend = backend_of(tables[0])
        lengths = [backend.xp.sqrt(backend.xp.sum(squares(table), axis=0)) for table in tables]
        if not isinstance(self.kind, CPTables) or not any(
            s.chains or s.ridges for s in self.stacks
        ):
            return [each * 0 + 1 for each in lengths], [None] * len(tables), 0.0
        lengths = [backend.at_least(each, 1e-12) for each in lengths]
        sizes = functools.reduce(operator.mul, lengths)
        scales = [sizes / each for each in lengths]
        units = list(map(operator.truediv, tables, lengths))
        if not any(stack.penalized for stack in self.stacks):
            return scales, [None] * len(tables), 0.0
        found = [penalty_of(self.stacks, units, sizes, own) for own in range(len(tables))]
        return scales, [ridge for _, ridge in found], found[-1][0]

    def _judged(self, tables: Sequence[Array]) -> Judged:
        fitted = self.kind.model(tables)._at(self.judge.columns)
        zero = backend_of(fitted).real(fitted[0]) * 0
        return Judged(tuple(tables), fitted, zero + self._blocks(tables)[2])

    def init(self, data: Any, start: Any) -> State:
        """Return the state before the first epoch."""
        first = self._judged(self.kind.of(start))
        zero, moments = first.penalty * 0, tuple(map(Moments.at_rest, first.tables))
        return State(first, first, moments, zero, zero + 1, zero)

    def _epoch(self, samples: Any, state: State, loss: Rescaled) -> Any:
        """Return the tables, the moments and the clock after an epoch."""
        raise NotImplementedError

    def step(self, samples: Any, state: State) -> tuple[State, Advance]:
        """Go through the samples, and judge the result."""
        xp, judge, loss = samples.backend.xp, self.judge, self.loss
        if loss.loss.adapts:
            shares = xp.where(judge.values == 0, 0.0, judge.weights)
            misses = judge.values - state.best.fitted
            loss = loss.adapted(typical_residual(misses, shares / xp.sum(shares)))
        tables, moments, clock = self._epoch(samples, state, loss)
        now = self._judged(tables)
        new, last, least = (
            xp.sum(judge.weights * loss.value(judge.values, each.fitted)) + each.penalty
            for each in (now, state.now, state.best)
        )

        def energy(values: Array) -> Array:
            return xp.sum(judge.weights * squares(values))

        # Early on, the noise of the steps can hide progress that a lower rate would only slow.
        leeway = xp.abs(least) * state.share
        gained = new < xp.minimum(last, least + leeway) - 3e-4 * leeway
        misses = xp.where(gained, state.misses, state.misses + 1)
        share = xp.where(misses >= 2, state.share / 3, state.share)
        best, finite = either(new < least, now, state.best), xp.isfinite(new)
        error, motion = energy(judge.values - best.fitted), energy(now.fitted - state.now.fitted)
        moments = map_arrays(lambda array: xp.where(finite, array, 0.0), moments)
        # Steps that were far too long have lost what the best model had.
        lost = ~finite | ((misses >= 2) & (new > least + xp.abs(least)))
        after = State(either(lost, best, now), best, moments, clock, share, misses % 2)
        unrest = xp.where(finite & (state.share < 0.05), motion, math.inf)
        return after, Advance(error, energy(judge.values - state.best.fitted) - error, unrest)

    def model(self, state: State) -> Any:
        """Return the best model."""
        return self.kind.model(state.best.tables)
