"""The CP sweep for factors so tall that passes over them cost as much as passes over the data.

That is the rule for sparse data. This sweep neither normalises the factors nor forms their steps,
and takes the fall of the loss as a difference until that is too rough.
"""

from typing import Any, NamedTuple

from polyad.algebra.tree import Memo, own_gram
from polyad.backend import Array, backend_of, record, static
from polyad.data.base import Data, Quadratic
from polyad.engine.driver import precision
from polyad.engine.stopping import Advance
from polyad.models.cp import CPTensor
from polyad.optim.least_squares import LeastSquares
from polyad.optim.momentum import Momentum


class State(NamedTuple):
    """The factors as the next sweep reads them, and as they were solved."""

    factors: tuple[Array, ...]
    solved: tuple[Array, ...]
    memo: Memo
    loss: Array
    momentum: Momentum


def _solved(update: Any, problem: Quadratic, factor: Array) -> Array:
    """Return a factor after an update: by one product, where the Gram matrix allows that."""
    if not isinstance(update, LeastSquares):
        return update.solve(problem, factor, factor[0, :] * 0 + 1, ())[0]
    backend, damping = backend_of(factor), update.init(factor)
    xp, inverse = backend.xp, update.damped_inverse(problem.gram, damping)
    condition = xp.max(xp.abs(xp.linalg.diagonal(inverse * problem.gram)))
    easy = condition < float(xp.finfo(factor.dtype).eps) ** -0.2
    # A round of Newton's iteration takes the damping out again.
    quick = problem.rhs @ (2 * inverse - inverse @ problem.gram @ inverse)

    def careful(_: Any, __: Array) -> Array:
        return xp.where(easy, quick, update(problem, factor, damping)[0])

    return backend.loop_until(1, lambda _: easy, careful, quick)


def _beyond(solved: Array, previous: Array, momentum: Array, clipped: bool) -> Array:
    moved = solved - previous
    moved *= momentum
    moved += solved
    return backend_of(moved).at_least(moved, 0.0) if clipped else moved


@record
class Tall:
    """Least squares or non-negative HALS on each factor in turn, whose rows share a Gram matrix."""

    updates: tuple[Any, ...]
    name: str = static()
    extrapolates: bool = static()

    def init(self, data: Data, start: CPTensor) -> State:
        """Return the state before the first sweep."""
        factors = (start.factors[0] * start.weights, *start.factors[1:])
        zero = data.backend.real(start.weights[0]) * 0
        return State(factors, factors, {}, zero + 1e3, Momentum.at_rest(zero))

    def step(self, data: Data, state: State) -> tuple[State, Advance]:
        """Update each factor once."""
        backend, memo, grams = data.backend, dict(state.memo), []
        factors, solved, last = list(state.factors), list(state.solved), len(state.factors) - 1
        for mode, update in enumerate(self.updates):
            problem = data.quadratic(factors, mode, memo)
            factors[mode] = solved[mode] = _solved(update, problem, factors[mode])
            grams.append(problem.gram)
            if mode == last:
                energy = backend.dot(backend.conj(problem.gram), own_gram(factors, mode, memo))
                loss = data.energy + energy - 2 * backend.dot(solved[mode], problem.rhs)
            elif self.extrapolates:
                clipped = not isinstance(update, LeastSquares)
                factors[mode] = _beyond(
                    solved[mode], state.solved[mode], state.momentum.now, clipped
                )
        fall = state.loss - loss
        clear = backend.xp.abs(fall) > 1e3 * precision(data) + 1e-4 * self.extrapolates * loss

        def motion(_: Any, __: Array) -> Array:
            steps = (new - old for new, old in zip(solved, state.factors, strict=True))
            exact = sum(backend.dot(s, s @ gram) for s, gram in zip(steps, grams, strict=True))
            return backend.xp.where(clear, backend.xp.abs(fall), exact)

        unrest = backend.loop_until(1, lambda _: clear, motion, backend.xp.abs(fall))
        fall = backend.xp.where(backend.xp.abs(fall) > 30 * precision(data), fall, unrest)
        after = State(tuple(factors), tuple(solved), memo, loss, state.momentum.after(fall))
        return after, Advance(loss, fall, unrest)

    def model(self, state: State) -> CPTensor:
        """Return the model."""
        return CPTensor._of(state.factors)
