"""Multiplicative updates for the Poisson (Lee and Seung, 2001) and the gamma loss."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from polyad.algebra.tree import others_sums
from polyad.backend import Array, backend_of, record, static
from polyad.constraints.stack import Stack
from polyad.data.dense import Dense
from polyad.data.entrywise import parts, squared_error
from polyad.data.intake import is_complete
from polyad.engine.stopping import Advance
from polyad.models.cp import CPTensor

Factors = tuple[Array, ...]

# Each step goes this much further than the plain one; any power below two is stable.
_POWER = 1.5


def _lifted(factor: Array, share: Any) -> Array:
    """Keep entries above zero, from where no multiplication would move them."""
    xp = backend_of(factor).xp
    return xp.maximum(
        factor, share * xp.max(factor, axis=0) + float(xp.finfo(factor.dtype).eps) ** 2
    )


def lifted(model: CPTensor, stacks: Sequence[Stack], share: float) -> CPTensor:
    """Raise entries to a share of their column's mean, as far as the constraints allow."""
    xp, factors = model.backend.xp, []
    for factor, stack in zip(model.factors, stacks, strict=True):
        ones = xp.ones_like(factor[0, :])
        factors.append(stack.project(xp.maximum(factor, share * xp.mean(factor, axis=0)), ones))
    return CPTensor(xp.maximum(model.weights, xp.max(model.weights) * 1e-3), tuple(factors))


def _positive(start: CPTensor) -> Factors:
    start = start.rescaled()
    factors = (start.factors[0] * start.weights, *start.factors[1:])
    return tuple(_lifted(factor, 1e-3) for factor in factors)


def _tiny(data: Any) -> float:
    return math.sqrt(data.backend.xp.finfo(data.like.dtype).smallest_normal)


def _ratio(data: Any, factors: Sequence[Array], mode: int, gamma: bool) -> tuple[Array, Array]:
    """Return the negative part of a gradient over its positive part, and the latter."""
    backend, tiny, summed = data.backend, _tiny(data), is_complete(data) and not gamma
    above = backend.xp.zeros_like(factors[mode])
    below = above + others_sums(factors, mode) if summed else above * 0
    for part in parts(data, CPTensor._of(factors)):
        fitted = backend.at_least(part.fitted, tiny)
        ratios = part.weighted(part.values / fitted / fitted if gamma else part.values / fitted)
        above = data.add_contracted(above, ratios, part.block, factors, mode, {})
        if not summed:
            own = part.weighted(1 / fitted) if gamma else None
            below = data.add_contracted(below, own, part.block, factors, mode, {})
    return (above + tiny) / (below + tiny), below


def _moved(mass: Array, old: Array, new: Array) -> Array:
    """Return about what the loss gains by a step, given the positive part of its gradient."""
    xp = backend_of(mass).xp
    return xp.sum(mass * (new - old) ** 2 / xp.maximum(old, new))


@record
class Multiplicative:
    """For the Poisson loss, without a visit to any unlisted zero.

    The model stays positive wherever the data is, which ADMM's does only in the limit.
    """

    mean: float  # The size of a typical entry.
    name: str = static()

    def init(self, data: Any, start: CPTensor) -> tuple[Factors, Array]:
        """Return positive factors, and their squared error."""
        factors = _positive(start)
        return factors, squared_error(data, CPTensor._of(factors))

    def step(
        self, data: Any, state: tuple[Factors, Array]
    ) -> tuple[tuple[Factors, Array], Advance]:
        """Update each factor once."""
        xp, factors, unrest = data.backend.xp, list(state[0]), 0
        for mode, factor in enumerate(factors):
            ratio, mass = _ratio(data, factors, mode, False)
            # Far from the minimum, a step beyond the plain one would overshoot.
            further = xp.clip(ratio, 0.5, 2.0) ** (_POWER - 1)
            # An entry near zero that ought to grow would take thousands of steps to, unless lifted.
            # A lift beyond a share of the row's own counts would be undone, again and again.
            own = xp.sum(factor * mass, axis=1, keepdims=True) / (mass + _tiny(data))
            lift = xp.clip(ratio - 1, 0.0, 1.0) / 100 * xp.minimum(own, xp.max(factor, axis=0))
            least = float(xp.finfo(factor.dtype).eps) ** 0.75
            factors[mode] = _lifted(xp.maximum(factor * ratio * further, lift), least)
            unrest = unrest + _moved(mass, factor, factors[mode]) * self.mean
        if isinstance(data, Dense):
            # One product, in place of a pass through the model's entries.
            loss = data.energy + data.quadratic(factors, 0, {}).value(factors[0])
        else:
            loss = squared_error(data, CPTensor._of(factors))
        return (tuple(factors), loss), Advance(loss, state[1] - loss, 10 * unrest)

    def model(self, state: tuple[Factors, Array]) -> CPTensor:
        """Return the model."""
        return CPTensor._of(state[0])


class State(NamedTuple):
    """The factors, those before their extrapolation, and the sweeps since the loss last rose."""

    factors: Factors
    plain: Factors
    run: Array
    loss: Array
    error: Array


def _measured(data: Any, factors: Sequence[Array]) -> tuple[Array, Array]:
    """Return the gamma loss above its least, and the squared error."""
    xp, loss, error = data.backend.xp, 0, 0
    for part in parts(data, CPTensor._of(factors)):
        ratios = part.values / data.backend.at_least(part.fitted, _tiny(data))
        loss = loss + xp.sum(part.weighted(ratios - 1 - xp.log(ratios)))
        error = error + part.squared_error()
    return loss, error


@record
class Proportional:
    """For the gamma loss, with momentum in the logarithms of the factors.

    The smallest entries count as much as the largest, so steps must be in proportion to each.
    """

    name: str = static()

    def init(self, data: Any, start: CPTensor) -> State:
        """Return the state before the first sweep."""
        factors = _positive(start)
        loss, error = _measured(data, factors)
        return State(factors, factors, error * 0, loss, error)

    def step(self, data: Any, state: State) -> tuple[State, Advance]:
        """Update each factor once."""
        xp, factors, plain, unrest = data.backend.xp, list(state.factors), list[Array](), 0
        for mode, (factor, before) in enumerate(zip(state.factors, state.plain, strict=True)):
            ratio, mass = _ratio(data, factors, mode, True)
            plain.append(_lifted(factor * ratio, 0.0))
            trend = xp.clip(plain[mode] / before, 0.5, 2.0)
            factors[mode] = plain[mode] * trend ** (state.run / (state.run + 3))
            unrest = unrest + _moved(mass, factor, factors[mode])
        loss, error = _measured(data, factors)
        run = xp.where(loss > state.loss, 0.0, state.run + 1)
        # The squared error is about twice the mean loss of an entry.
        advance = Advance(error, state.error - error, 20 * unrest / data.count)
        return State(tuple(factors), tuple(plain), run, loss, error), advance

    def model(self, state: State) -> CPTensor:
        """Return the model."""
        return CPTensor._of(state.factors)
