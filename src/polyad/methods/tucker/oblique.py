"""Alternating least squares for a Tucker model whose factors are not orthogonal."""

from typing import Any

from polyad.algebra.contractions import multiply_axes
from polyad.algebra.implicit import adjoint
from polyad.algebra.unfolding import unfold
from polyad.backend import Array, backend_of, record, static
from polyad.constraints.stack import Stack
from polyad.data.base import Quadratic
from polyad.data.dense import Dense
from polyad.engine.stopping import Advance
from polyad.methods.tucker.iterative import State, current, worth_keeping
from polyad.models.tucker import TuckerTensor
from polyad.optim.even import evenly
from polyad.optim.least_squares import LeastSquares
from polyad.optim.momentum import Momentum

_FREE = LeastSquares(uniform=True)
_CORE_PASSES = 15


def _times(tensor: Array, matrices: dict[int, Array]) -> Array:
    return multiply_axes(backend_of(tensor).contiguous(tensor), matrices)


def _non_negative_core(core: Array, target: Array, grams: dict[int, Array]) -> Array:
    """Run accelerated projected gradient, with a step for each entry that cannot overshoot."""
    backend, bound = backend_of(core), 1
    xp, eps = backend.xp, float(backend.xp.finfo(core.dtype).eps)
    for mode, gram in grams.items():
        lengths = xp.sqrt(xp.linalg.diagonal(gram)) + eps
        sums = lengths * (xp.abs(gram) @ (1 / lengths)) + eps * eps
        bound = bound * sums[(..., *[None] * (core.ndim - 1 - mode))]

    def iterate(index: Any, pair: tuple[Array, Array]) -> tuple[Array, Array]:
        last, ahead = pair
        now = backend.at_least(ahead + (target - _times(ahead, grams)) / bound, 0.0)
        return now, now + (now - last) * index / (index + 3)

    return backend.loop(_CORE_PASSES, iterate, (core, core))[0]


@record
class Oblique:
    """Least squares over each factor, with any constraints, and then over the core."""

    updates: dict[int, Any]  # For the modes that have constraints.
    non_negative_core: bool = static()
    name: str = static()
    extrapolates: bool = static()

    def init(self, data: Dense, start: TuckerTensor) -> State:
        """Return the state before the first sweep."""
        carries = {m: self.updates.get(m, _FREE).init(f) for m, f in start.matrices.items()}
        resting = Momentum.at_rest(data.backend.dot(start.core, start.core) * 0)
        return State(start.core, start.matrices, carries, {}, (resting, start.core, start.matrices))

    def _update(
        self, mode: int, problem: Quadratic, factor: Array, carry: Any
    ) -> tuple[Array, Any, Any]:
        if mode not in self.updates:
            return _FREE.solve(problem, factor, None, carry)
        return evenly(self.updates[mode], problem, factor, carry)

    def _best_core(
        self, core: Array, target: Array, slope: Array, grams: dict[int, Array]
    ) -> Array:
        if self.non_negative_core:
            return _non_negative_core(core, target, grams)
        inverses = {m: _FREE.damped_inverse(g, LeastSquares().init(g)) for m, g in grams.items()}
        return core + _times(slope, inverses)

    def step(self, data: Dense, state: State) -> tuple[State, Advance]:
        """Update each factor once, and then the core."""
        backend, core = data.backend, state.core
        factors, carries, memo = dict(state.factors), dict(state.carries), dict(state.memo)
        grams, decrease, unrest = {m: adjoint(each) @ each for m, each in factors.items()}, 0, 0
        momentum, plain_core, plain = state.trail[0], state.trail[1], dict(state.trail[2])
        for mode in sorted(factors):
            others = {other: adjoint(each) for other, each in factors.items() if other != mode}
            projected = data.project(others, mode, memo).dense()
            before, right = factors[mode], adjoint(unfold(core, mode))
            gram = unfold(_times(core, {other: grams[other] for other in others}), mode) @ right
            problem = Quadratic(gram, unfold(projected, mode) @ right * data.gain)
            factors[mode], carries[mode], gap = self._update(mode, problem, before, carries[mode])
            if self.extrapolates:
                stack = getattr(self.updates.get(mode), "stack", Stack())
                previous, plain[mode] = plain[mode], factors[mode]
                factors[mode] = stack.extrapolated(plain[mode], previous, momentum.now)
            fall, motion = problem.fall(problem.rhs - problem.times(before), factors[mode] - before)
            grams[mode] = adjoint(factors[mode]) @ factors[mode]
            decrease, unrest = decrease + fall, unrest + motion + gap
        target = _times(projected, {mode: adjoint(factors[mode])}) * data.gain
        slope = target - _times(core, grams)
        after = self._best_core(core, target, slope, grams)
        if self.extrapolates:
            after, plain_core = after + momentum.now * (after - plain_core), after
            after = backend.at_least(after, 0.0) if self.non_negative_core else after
        change, pushed = after - core, _times(after - core, grams)
        motion = backend.dot(change, pushed)
        loss = data.energy - backend.dot(after, target + slope - pushed)
        advance = Advance(loss, decrease + 2 * backend.dot(change, slope) - motion, unrest + motion)
        trail = (momentum.after(advance.decrease), plain_core, plain)
        return State(after, factors, carries, worth_keeping(memo, data), trail), advance

    current = staticmethod(current)

    def model(self, state: State) -> TuckerTensor:
        """Return the model: without constraints, with orthonormal factors and fixed signs."""
        free = not (self.updates or self.non_negative_core)
        return current(state).orthogonalized().signed() if free else current(state)
