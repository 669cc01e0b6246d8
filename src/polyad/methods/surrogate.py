"""Missing entries and other losses, through least-squares sweeps on a stand-in for the data.

Each step builds a tensor from the data and the model, and runs one sweep of any solver
on it. The inner solver is one sweep ahead of the model that is reported, whose loss comes free with
the building.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

from polyad.backend import Array, record
from polyad.constraints.base import squares
from polyad.data.dense import Dense
from polyad.data.masked import Masked
from polyad.data.sparse import Listed
from polyad.engine.stopping import Advance
from polyad.losses.base import SplitLoss
from polyad.models.base import Model
from polyad.optim.momentum import Momentum

Stored: TypeAlias = Dense | Masked | Listed


class State(NamedTuple):
    """The inner states of the reported model and of the next, and the method's own variables."""

    reported: Any
    ahead: Any
    loss: Array
    penalties: tuple[Array, Array]
    own: Any


class Duals(NamedTuple):
    """The variables of ADMM on the model's tensor."""

    dual: Array
    spread: Array  # The size of a typical residual.
    brake: Array  # On the step.
    gap: Array  # The squared distance of the copy from the model.


@record
class _Surrogate:
    inner: Any

    def _begin(self, data: Stored, start: Model, own: Callable[[Array], Any]) -> State:
        backend, first = data.backend, self.inner.init(data.dense, start)
        zero = backend.real(backend.xp.sum(start.arrays[0])) * 0
        return self.step(data, State(first, first, zero, (zero, zero), own(zero)))[0]

    def step(self, data: Stored, state: State) -> tuple[State, Advance]:
        """Build the stand-in, and sweep once."""
        raise NotImplementedError

    def _advance(
        self, data: Stored, state: State, fill: Callable[..., Array], solver: Any
    ) -> tuple[State, Advance]:
        """Sweep on a tensor whose blocks are ``fill(block, values, weights, model, change)``."""
        dense, backend = data.dense, data.backend
        models = [self.inner.current(each) for each in (state.ahead, state.reported)]
        target, loss, motion = backend.xp.empty_like(dense.array), 0, 0
        for block in data.blocks():
            now, before = (data.fitted_in(model, block) for model in models)
            values, change = data.values_in(block) * dense.gain, now - before
            weights = data.weights_in(block) if isinstance(data, Masked) else 1.0
            loss = loss + backend.xp.sum(weights * squares(values - now))
            motion = motion + backend.dot(change, change)
            target = backend.assign(target, block, fill(block, values, weights, now, change))
        ahead, inner = solver.step(data.with_values(target), state.ahead)
        penalties = (state.penalties[1], loss * 0 + inner.penalty)
        after = State(state.ahead, ahead._replace(memo={}), loss, penalties, state.own)
        return after, Advance(loss, state.loss - loss, motion)

    def model(self, state: State) -> Any:
        """Return the model whose loss was last reported."""
        return self.inner.model(state.reported)


@record
class Imputing(_Surrogate):
    """Expectation maximisation: what is missing is filled in from the model, with momentum."""

    @property
    def name(self) -> str:
        """The name that `Fit.method` gives."""
        return f"{self.inner.name} with imputation"

    def init(self, data: Masked, start: Model) -> State:
        """Return the state before the first step."""
        return self._begin(data, start, Momentum.at_rest)

    def step(self, data: Stored, state: State) -> tuple[State, Advance]:
        """Fill in the missing entries, and sweep once."""

        def fill(_: Any, values: Array, weights: Array, now: Array, change: Array) -> Array:
            guess = now + state.own.now * change
            return guess + weights * (values - guess)

        after, advance = self._advance(data, state, fill, self.inner)
        fall = advance.decrease + state.penalties[0] - state.penalties[1]
        # An entry moves only its weight's share of the way in a step.
        advance = advance._replace(unrest=advance.unrest / data.typical_weight**2)
        return after._replace(own=state.own.after(fall)), advance


@record
class LossSplitting(_Surrogate):
    """ADMM on a copy of the model's tensor, for any loss (Huang, Sidiropoulos and Liavas, 2016)."""

    loss: SplitLoss
    mean: float  # The size of a typical entry.
    unit: float  # What the loss is multiplied by in the objective.

    @property
    def name(self) -> str:
        """The name that `Fit.method` gives."""
        return f"{self.inner.name} with ADMM for the {self.loss.name} loss"

    def init(self, data: Stored, start: Model) -> State:
        """Return the state before the first step."""
        dual = data.backend.xp.zeros_like(data.like)
        return self._begin(data, start, lambda z: Duals(dual, z + self.mean, z + 1, z + 1))

    def step(self, data: Stored, state: State) -> tuple[State, Advance]:
        """Update the copy and the dual, and sweep once."""
        backend, (old_dual, spread, brake, old_gap) = data.backend, state.own
        xp, step = backend.xp, self.loss.step(spread, self.mean) * brake
        dual, gap, bulk = xp.empty_like(old_dual), 0, 0

        def fill(block: Any, values: Array, weights: Any, now: Array, _: Array) -> Array:
            nonlocal dual, gap, bulk
            guess = now - old_dual[block] * step
            copy = self.loss.prox(guess, values, step * weights, spread)
            dual = backend.assign(dual, block, (copy - guess) / step)
            gap = gap + backend.dot(copy - now, copy - now)
            bulk = bulk + xp.sum(weights * xp.minimum(xp.abs(values - now), 3 * spread))
            return 2 * copy - guess

        # The sweep's least squares stand for the loss times the step, and so must its penalties.
        inner = self.inner.with_penalties_times(step / self.unit)
        after, advance = self._advance(data, state, fill, inner)
        count = data.count
        # A spread that shrank while the model still moved would freeze it there.
        moving = xp.minimum(2 * xp.sqrt(advance.unrest / count), 1.2 * spread)
        floor = self.mean * float(xp.finfo(data.like.dtype).eps) ** 0.5
        spread = backend.at_least(xp.maximum(xp.maximum(bulk / count, moving), 0.8 * spread), floor)
        # Outliers swell the squared error, so the unrest is judged against the bulk of residuals.
        unrest = (advance.unrest + gap) * advance.loss / (count * spread * spread)
        # Where the curvature has no bound the iterates can cycle, so a rising gap brakes the step.
        least = 1.0 if self.loss.robust else 1e-3
        eased = xp.clip(xp.where(gap > old_gap, brake * 0.9, brake * 1.02), least, 1.0)
        advance = advance._replace(unrest=unrest / (brake * brake))
        return after._replace(own=Duals(dual, spread, eased, gap)), advance
