"""Block coordinate descent over the factors of a CP model."""

from typing import Any, NamedTuple

from polyad.algebra.tree import Memo
from polyad.backend import Array, record, static
from polyad.data.base import Data, Quadratic
from polyad.engine.stopping import Advance
from polyad.models.cp import CPTensor


class State(NamedTuple):
    """The factors, what each update carries to the next sweep, and what the updates share."""

    factors: tuple[Array, ...]
    carries: tuple[Any, ...]
    memo: Memo
    shared: Any = None


@record
class Alternating:
    """A sweep that updates each factor once, holding the others. On its own, it is plain ALS."""

    updates: tuple[Any, ...]
    name: str = static()

    def init(self, data: Data, start: CPTensor) -> State:
        """Return the state before the first sweep."""
        factors = (start.factors[0] * start.weights, *start.factors[1:])
        carries = (update.init(each) for update, each in zip(self.updates, factors, strict=True))
        return State(factors, tuple(carries), {})

    def step(self, data: Data, state: State) -> tuple[State, Advance]:
        """Update each factor once."""
        factors, carries, memo = list(state.factors), list(state.carries), dict(state.memo)
        shared, decrease, unrest = state.shared, 0, 0
        for mode in range(len(factors)):
            problem = data.quadratic(factors, mode, memo)
            factors[mode], carries[mode], shared, fall, motion = self.update(
                mode, problem, factors, carries[mode], shared
            )
            decrease, unrest = decrease + fall, unrest + motion
        after = State(tuple(factors), tuple(carries), memo, shared)
        # The last subproblem already holds the fit, so the data is not read again.
        loss = data.energy + problem.value(self.block(after))
        return self.close(after, state.shared, Advance(loss, decrease, unrest))

    def update(
        self, mode: int, problem: Quadratic, factors: list[Array], carry: Any, shared: Any
    ) -> tuple[Array, Any, Any, Any, Any]:
        """Return a mode's new factor and carry, what is shared, the loss's fall, and the unrest."""
        factor, carry, fall = self.updates[mode](problem, factors[mode], carry)
        return factor, carry, shared, fall, fall

    def close(self, state: State, before: Any, advance: Advance) -> tuple[State, Advance]:
        """End a sweep."""
        return state, advance

    def with_penalties_times(self, multiplier: Any) -> "Alternating":
        """Return the solver with every penalty's strength multiplied."""
        return self

    def block(self, state: State) -> Array:
        """Return the solution of the last subproblem."""
        return state.factors[-1]

    def current(self, state: State) -> CPTensor:
        """Return the model as it stands."""
        return CPTensor._of(state.factors)

    def model(self, state: State) -> CPTensor:
        """Return the model."""
        return self.current(state)
