"""Block coordinate descent for any model that is linear in each of some matrices."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

from polyad.backend import Array, record, static
from polyad.constraints.stack import Stack
from polyad.data.base import Quadratic
from polyad.engine.stopping import Advance
from polyad.optim.even import evenly
from polyad.optim.momentum import Momentum


class Layout(Protocol):
    """The mathematics of one such model."""

    def blocks(self, model: Any) -> list[Array]:
        """Return a model's matrices."""

    def model(self, blocks: Sequence[Array]) -> Any:
        """Return the model of some matrices."""

    def quadratic(self, data: Any, blocks: Sequence[Array], at: int, memo: Any) -> Quadratic:
        """Return the problem of one matrix, with the others held."""


class State(NamedTuple):
    """The matrices, as the next sweep reads them and before their extrapolation."""

    blocks: tuple[Array, ...]
    solved: tuple[Array, ...]
    carries: tuple[Any, ...]
    memo: Any
    loss: Array
    momentum: Momentum


@record
class Sweep:
    """Update each matrix once, but for those whose update is None, and go on beyond it."""

    layout: Layout
    updates: tuple[Any, ...]
    name: str = static()
    extrapolates: bool = static(default=True)

    def init(self, data: Any, start: Any) -> State:
        """Return the state before the first sweep."""
        blocks = tuple(self.layout.blocks(start))
        carries = tuple(u and u.init(block) for u, block in zip(self.updates, blocks, strict=True))
        zero = data.backend.real_like(blocks[0]) * 0
        return State(blocks, blocks, carries, {}, zero + data.loss(start), Momentum.at_rest(zero))

    def step(self, data: Any, state: State) -> tuple[State, Advance]:
        """Update each matrix once."""
        blocks, solved, carries = map(list, state[:3])
        memo, decrease, unrest = dict(state.memo), data.backend.xp.zeros_like(state.loss), 0
        for at, update in enumerate(self.updates):
            if update is None:
                continue
            problem, before = self.layout.quadratic(data, blocks, at, memo), blocks[at]
            blocks[at], carries[at], gap = evenly(update, problem, before, carries[at])
            if self.extrapolates:
                stack = getattr(update, "stack", Stack())
                previous = solved[at]
                solved[at] = blocks[at]
                blocks[at] = stack.extrapolated(blocks[at], previous, state.momentum.now)
            fall, motion = problem.fall(problem.rhs - problem.times(before), blocks[at] - before)
            decrease, unrest = decrease + fall, unrest + motion + gap
        loss, momentum = state.loss - decrease, state.momentum.after(decrease)
        after = State(tuple(blocks), tuple(solved), tuple(carries), memo, loss, momentum)
        return after, Advance(loss, decrease, unrest)

    def model(self, state: State) -> Any:
        """Return the model."""
        return self.layout.model(state.blocks)

    current = model
