"""Preconditioned conjugate gradients, for the steps of Newton-like methods."""

from typing import Any, NamedTuple

from polyad.backend import Array, Operator, backend_of


class _State(NamedTuple):
    solution: Array
    residual: Array
    direction: Array
    size: Array  # The residual's squared norm, under the preconditioner. Zero once done.
    gained: Array  # The fall of the quadratic so far, and in recent iterations.
    recent: Array


def conjugate_gradients(
    times: Operator,
    precondition: Operator,
    rhs: Array,
    most: int,
    slack: float,
    waits: bool = False,
) -> Array:
    """Solve a positive-definite system, until iterations gain under `slack` of all so far.

    Only if it `waits` may it ask the device whether it is done.
    """
    backend = backend_of(rhs)
    tiny = float(backend.xp.finfo(rhs.dtype).smallest_normal)

    def iterate(_: Any, state: _State, _fixed: Any = None) -> _State:
        image = times(state.direction)
        length = state.size / (abs(backend.dot(state.direction, image)) + tiny)
        residual, gain = state.residual - length * image, length * state.size
        scaled = precondition(residual)
        size, gained = backend.dot(residual, scaled), state.gained + gain
        # Progress comes in bursts, so one idle iteration does not end it.
        share = backend.xp.where(state.size > 0, size / (state.size + tiny), 0.0)
        recent = gain + state.recent / 2 * share / (share + 1e-4)
        direction = scaled + share * state.direction
        size = backend.xp.where(recent > slack * gained, size, 0.0)
        solution = state.solution + length * state.direction
        return _State(solution, residual, direction, size, gained, recent)

    first = precondition(rhs)
    size = backend.dot(rhs, first)
    state = _State(rhs * 0, rhs, first, size, size * 0, size * 0)
    loop = backend.iterate if waits else backend.loop_until
    return loop(most, lambda state: state.size <= 0, iterate, state).solution
