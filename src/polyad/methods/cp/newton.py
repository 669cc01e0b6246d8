"""Gauss-Newton with the damping of Levenberg and Marquardt, adapted by Nielsen's rule (1999)."""

import itertools
from typing import Any, NamedTuple

from polyad.algebra.tree import Memo
from polyad.backend import Array, record, static
from polyad.engine.driver import precision
from polyad.engine.stopping import Advance
from polyad.methods.cp.descent import true_fall
from polyad.methods.cp.normal import free_step
from polyad.methods.cp.objective import Point, least_squares
from polyad.models.cp import CPTensor
from polyad.optim.branchless import either, ratio
from polyad.optim.least_squares import LeastSquares


class State(NamedTuple):
    """The best point, and the next trial with the fall that it promises."""

    point: Point
    step: Array
    promised: Array
    damping: Array
    growth: Array  # Of the damping, should the trial fail.


@record
class FreeFactors:
    """Unconstrained factors of complete data, one above the other.

    With `sweeps`, ALS corrects each trial. A straight step leaves the floor of a curved valley, and
    a sweep returns to it, so that far longer steps succeed.
    """

    shape: tuple[int, ...] = static()
    sweeps: int = static(default=0)

    def _parts(self, matrix: Array) -> list[Array]:
        edges = itertools.pairwise((0, *itertools.accumulate(self.shape)))
        return [matrix[first:stop, :] for first, stop in edges]

    def variables(self, start: CPTensor) -> Array:
        """Return the unknowns of a model."""
        return start.backend.xp.concat([start.factors[0] * start.weights, *start.factors[1:]])

    def point(self, data: Any, variables: Array) -> Point:
        """Evaluate a model."""
        factors, memo, update = self._parts(variables), Memo(), LeastSquares(firm=True)
        damping = update.init(variables)
        for mode in [*range(len(factors))] * self.sweeps:
            factors[mode] = update(data.quadratic(factors, mode, memo), factors[mode], damping)[0]
        value, gradients, error = least_squares(data, factors, memo)
        return Point(
            data.backend.xp.concat(factors), value, data.backend.xp.concat(gradients), error
        )

    def planned(self, data: Any, point: Point, damping: Array) -> tuple[Array, Array]:
        """Return a damped step, and the fall that it promises."""
        factors, gradients = self._parts(point.stacked), self._parts(point.gradient)
        error = data.backend.at_least(point.error, 0.0)
        steps, promised = free_step(
            factors, gradients, damping, error, 0.02 if self.sweeps else 1e-3
        )
        return data.backend.xp.concat(steps), promised

    def model(self, variables: Array) -> CPTensor:
        """Return the model of some unknowns."""
        return CPTensor._of(self._parts(variables))


@record
class LevenbergMarquardt:
    """A step tries one point. `unknowns` is `FreeFactors`, or a `Structure`."""

    unknowns: Any
    name: str = static(default="gauss-newton")

    @property
    def eager(self) -> bool:
        """Whether a step calls the user's code on the host, and so cannot be compiled."""
        return getattr(self.unknowns, "eager", False)

    def init(self, data: Any, start: CPTensor) -> State:
        """Return the state before the first trial."""
        begin = _begin if self.eager else data.backend.compile(_begin)
        return begin(self, data, self.unknowns.variables(start))

    def step(self, data: Any, state: State) -> tuple[State, Advance]:
        """Try the planned step, and plan the next."""
        xp, here, eps = data.backend.xp, state.point, precision(data)
        trial = self.unknowns.point(data, here.stacked + state.step)
        fall = true_fall(here, trial, eps)
        good, gain = fall > 0, 2 * xp.minimum(ratio(fall, state.promised), state.growth / 2) - 1
        change = xp.where(good, data.backend.at_least(1 - gain * gain * gain, 0.2), state.growth)
        damping = data.backend.at_least(state.damping * change, 30 * eps)
        point = either(good, trial, here)
        step, promised = self.unknowns.planned(data, point, damping)
        after = State(point, step, promised, damping, xp.where(good, 2.0, 2 * state.growth))
        # Heavy damping promises little, however far the minimum.
        unrest = 2 * xp.abs(promised) * xp.minimum(1 + damping, 1e3 + damping * 0)
        return after, Advance(point.error, xp.where(good, 2 * fall, 0.0), unrest)

    def model(self, state: State) -> CPTensor:
        """Return the model."""
        return self.unknowns.model(state.point.stacked)  # type: ignore[no-any-return]


def _begin(solver: LevenbergMarquardt, data: Any, variables: Array) -> State:
    point = solver.unknowns.point(data, variables)
    damping = data.backend.at_least(point.error / (30 + point.error), 1e3 * precision(data) ** 0.7)
    step, promised = solver.unknowns.planned(data, point, damping)
    return State(point, step, promised, damping, damping * 0 + 2)
