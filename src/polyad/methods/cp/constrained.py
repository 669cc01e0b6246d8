"""The CP sweep with constraints, penalties and extrapolation.

The factors are held with unit columns, and the weights hold each component's size. A mode is
updated as a block, its factor times the weights, whose Gram matrix therefore has a unit diagonal.
"""

import dataclasses
import functools
import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

from polyad.backend import Array, backend_of, record, static
from polyad.constraints.base import squares
from polyad.constraints.ranges import NonNegative
from polyad.constraints.stack import Stack
from polyad.data.base import Data, Quadratic
from polyad.engine.stopping import Advance
from polyad.methods.cp.alternating import Alternating, State
from polyad.models.cp import CPTensor
from polyad.optim.hals import ColumnWise
from polyad.optim.least_squares import LeastSquares
from polyad.optim.momentum import Momentum


class Carry(NamedTuple):
    """What one mode keeps from sweep to sweep."""

    inner: Any
    lengths: Array  # Of the columns of the factor that meets the constraints.
    previous: Array  # That factor before its last extrapolation.


class Shared(NamedTuple):
    """What the modes share."""

    weights: Array
    momentum: Momentum
    penalty: Array
    # The model that is reported has the last mode as it was solved, and not extrapolated.
    last: Array
    last_scales: Array
    overshoot: Array  # What that extrapolation then adds to the fall of the loss.


def with_stack(update: Any, stack: Stack) -> Any:
    """Return an update with other constraints, if it takes any."""
    return dataclasses.replace(update, stack=stack) if stack.chains else update


def _lengths(block: Array) -> Array:
    # A product sums the rows several times faster than a reduction does.
    xp, each = backend_of(block).xp, squares(block)
    return xp.sqrt(xp.ones_like(each[:, 0]) @ each)


def _split(block: Array, fallback: Array) -> tuple[Array, Array]:
    """Return unit columns and their lengths. A vanished one keeps its direction, and may revive."""
    xp, lengths = backend_of(block).xp, _lengths(block)
    alive = lengths > 0
    return xp.where(alive, block / xp.where(alive, lengths, 1.0), fallback), lengths


def _scales(weights: Array, lengths: Array) -> Array:
    """Return the ratio of a block's columns to its factor's, kept above zero."""
    backend = backend_of(weights)
    return backend.at_least(weights, float(backend.xp.finfo(weights.dtype).eps)) / lengths


def penalty_of(
    stacks: Sequence[Stack], factors: Sequence[Array], weights: Array, own: int | None
) -> tuple[Any, Any]:
    """Return the penalty, and the ridge on each component that majorises it.

    The penalties in the chains of the mode `own` are left to its proximal operators.
    """
    backend, value, shares = backend_of(weights), 0, 0
    weights = backend.at_least(weights, float(backend.xp.finfo(weights.dtype).eps))
    for mode, stack in enumerate(stacks):
        if stack.penalized:
            more = stack.penalty(factors[mode] * weights, chained=mode != own)
            value, shares = value + more[0], shares + more[1]
    return value, shares / (weights * weights)


def ridges_by_mode(model: CPTensor, stacks: Sequence[Stack]) -> list[Array]:
    """Return the ridge on each mode's block, for a model with unit columns."""
    return [penalty_of(stacks, model.factors, model.weights, mode)[1] for mode in range(model.ndim)]


@record
class Constrained(Alternating):
    """The sweep of HALS and AO-ADMM, and of extrapolated ALS."""

    stacks: tuple[Stack, ...] = ()
    extrapolates: bool = static(default=True)

    def init(self, data: Data, start: CPTensor) -> State:
        """Return the state before the first sweep, from a start that meets the constraints."""
        backend, weights = data.backend, start.weights
        factors, carries = list[Array](), []
        for update, stack, factor in zip(self.updates, self.stacks, start.factors, strict=True):
            unit, lengths = _split(factor, backend.xp.full_like(factor, factor.shape[0] ** -0.5))
            weights, factors = weights * lengths, [*factors, unit]
            if stack.all("scale_free"):
                factor, lengths = unit, backend.xp.ones_like(lengths)
            carries.append(
                Carry(update.init(unit), backend.xp.where(lengths > 0, lengths, 1.0), factor)
            )
        zero, scales = weights[0] * 0, _scales(weights, carries[-1].lengths)
        shared = Shared(weights, Momentum.at_rest(zero), zero, factors[-1] * weights, scales, zero)
        return State(tuple(factors), tuple(carries), {}, shared)

    def _ridged(
        self, problem: Quadratic, factors: list[Array], weights: Array, own: int | None
    ) -> Quadratic:
        if not any(stack.penalized for stack in self.stacks):
            return problem
        return problem.ridged(penalty_of(self.stacks, factors, weights, own)[1])

    def _best_weights(self, problem: Quadratic, unit: Array, weights: Array) -> Array:
        """Refit the weights alone, for when every mode's constraints hold its scale."""
        small = Quadratic(*map(backend_of(unit).real, problem.along(unit)[:2]))
        update = ColumnWise(Stack(((NonNegative(),),)), 3)
        return update.solve(small, weights[None, :], weights, ())[0][0, :]

    def update(
        self, mode: int, problem: Quadratic, factors: list[Array], carry: Carry, shared: Shared
    ) -> tuple[Array, Carry, Shared, Any, Any]:
        """Return a mode's new factor and carry, what is shared, the loss's fall, and the unrest."""
        stack, unit, weights = self.stacks[mode], factors[mode], shared.weights
        backend, free = backend_of(unit), stack.all("scale_free")
        xp, before = backend.xp, unit * weights
        problem = problem._replace(rhs=backend.contiguous(problem.rhs))
        if not any(each.all("scale_free") for each in self.stacks):
            weights = self._best_weights(
                self._ridged(problem, factors, weights, None), unit, weights
            )
        scales = _scales(weights, carry.lengths)
        ridged = self._ridged(problem, factors, weights, mode)
        block, inner, gap = self.updates[mode].solve(ridged, unit * weights, scales, carry.inner)
        slope = problem.rhs - problem.times(before)
        unit, weights = _split(block, unit)
        plain = unit if free else block / scales
        if self.extrapolates:
            factor = stack.extrapolated(plain, carry.previous, shared.momentum.now)
            unit, lengths = _split(factor, unit)
            weights = weights if free else lengths * scales
        fall, motion = problem.fall(slope, unit * weights - before)
        if mode == len(factors) - 1:
            solved = problem.fall(slope, block - before)[0] if self.extrapolates else fall
            fall, overshoot = solved + shared.overshoot, fall - solved
            shared = shared._replace(last=block, last_scales=scales, overshoot=overshoot)
        lengths = carry.lengths if free else xp.where(weights > 0, weights / scales, carry.lengths)
        return (
            unit,
            Carry(inner, lengths, plain),
            shared._replace(weights=weights),
            fall,
            motion + gap,
        )

    def close(self, state: State, before: Shared, advance: Advance) -> tuple[State, Advance]:
        """Set the momentum by the fall of the objective."""
        shared, penalty = state.shared, state.shared.penalty
        if any(stack.penalized for stack in self.stacks):
            unit, weights = _split(shared.last, state.factors[-1])
            penalty = 2 * penalty_of(self.stacks, (*state.factors[:-1], unit), weights, None)[0]
        fall = advance.decrease + before.penalty - penalty
        momentum = shared.momentum.after(fall) if self.extrapolates else shared.momentum
        shared = shared._replace(momentum=momentum, penalty=penalty)
        return state._replace(shared=shared), advance._replace(penalty=penalty)

    def with_penalties_times(self, multiplier: Any) -> Alternating:
        """Return the solver with every penalty's strength multiplied."""
        stacks = tuple(stack.times(multiplier) for stack in self.stacks)
        return dataclasses.replace(
            self, stacks=stacks, updates=tuple(map(with_stack, self.updates, stacks))
        )

    def block(self, state: State) -> Array:
        """Return the solution of the last subproblem."""
        return state.shared.last

    def current(self, state: State) -> CPTensor:
        """Return the model, with each factor at the scale that its constraints hold."""
        shared, lengths = state.shared, [carry.lengths for carry in state.carries[:-1]]
        last, weights = _split(shared.last, state.factors[-1])
        if not self.stacks[-1].all("scale_free"):
            last, weights = shared.last / shared.last_scales, shared.last_scales
        factors = map(operator.mul, state.factors, lengths)
        return CPTensor(functools.reduce(operator.truediv, lengths, weights), (*factors, last))


def extrapolated_als(order: int) -> Constrained:
    """Return the sweep without constraints."""
    return Constrained((LeastSquares(firm=True),) * order, "als", (Stack(),) * order)
