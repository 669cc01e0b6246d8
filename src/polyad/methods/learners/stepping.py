"""Running a learner's steps on the library's driver, and choosing its penalty."""

import math
from collections.abc import Callable
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np

from polyad.backend import backend_of
from polyad.engine.driver import Controls, drive, inner
from polyad.engine.stopping import Advance

S = TypeVar("S")
_FLOOR = 1e-10  # Objectives are near one at the start, so nothing below this matters.
_FEWEST_TO_SPLIT = 50


class Run(NamedTuple, Generic[S]):
    """The last state, and the objective after each step."""

    state: S
    objectives: Any
    converged: bool


class _Steps:
    """A step function in the roles of the driver's solver and of its data."""

    name, eager, like = "learning", True, np.zeros(1)

    def __init__(self, advance: Callable[[Any], tuple[Any, float]], window: int) -> None:
        self.advance, self.window, self.backend = advance, window, backend_of(self.like)

    def init(self, data: Any, start: Any) -> Any:
        return start, (math.inf,) * self.window

    def step(self, data: Any, state: Any) -> tuple[Any, Advance]:
        after, objective = self.advance(state[0])
        objective = max(objective, _FLOOR)
        fall = (state[1][0] - objective) / self.window
        return (after, (*state[1][1:], objective)), Advance(objective, fall, fall)

    def model(self, state: Any) -> Any:
        return state[0]


def iterate(
    step: Callable[[S], tuple[S, float]], start: S, tol: float, max_iter: int, window: int
) -> Run[S]:
    """Step until the objective falls by under `tol` of itself, on average over a `window`."""
    steps: Any = _Steps(step, window)
    fit: Any = inner(drive(steps, steps, start, Controls(tol), tol=tol, max_iter=max_iter))
    if "non-finite" in fit.reason:
        raise ValueError(f"{fit.reason}; scale the input, or take a smaller step")
    return Run(fit.model, fit.history**2, fit.converged)


def held_out(count: int, generator: np.random.Generator) -> Any:
    """Mark the samples that judge a penalty, or return None if too few could be spared."""
    if count < _FEWEST_TO_SPLIT:
        return None
    return generator.permutation(count) < max(count // 10, min(count // 5, 1000))


class Trial(NamedTuple):
    """A fit at one penalty. It is `alive` unless the penalty has removed every interaction."""

    loss: float
    penalty: float
    state: Any
    alive: bool


def best_penalty(
    attempt: Callable[[float, Any], Trial], largest: float, ratio: float, count: int
) -> Trial:
    """Lower a penalty until the held-out loss rises, and return the best trial.

    `attempt` takes the penalty, and the state of the last trial if that was alive. The penalty
    returned is the vertex of a parabola through the best loss and its neighbours.
    """
    best = last = attempt(largest, None)
    losses, worse = [best.loss], 0
    for index in range(1, count):
        last = attempt(largest / ratio**index, last.state if last.alive else None)
        losses.append(last.loss)
        best, worse = (last, 0) if last.loss < best.loss else (best, worse + last.alive)
        if worse > 1:
            break
    at = losses.index(best.loss)
    if not 0 < at < len(losses) - 1:
        return best
    above, below = losses[at - 1] - best.loss, losses[at + 1] - best.loss
    return best._replace(penalty=best.penalty * ratio ** ((below - above) / (below + above) / 2))
