"""Descent on all factors at once: L-BFGS, conjugate gradients, or the gradient alone.

A step evaluates one trial point, and keeps it or not, so a search along a line spans steps.
"""

from typing import Any, NamedTuple

from polyad.algebra.tree import Memo, others_gram, others_sums, own_gram
from polyad.backend import Array, backend_of, record, static
from polyad.data.entrywise import slice_means
from polyad.data.intake import is_complete
from polyad.data.partitioned.base import Partitioned
from polyad.engine.driver import precision
from polyad.engine.stopping import Advance
from polyad.methods.cp.box import Box
from polyad.methods.cp.objective import Objective, Point, stacked, unstacked
from polyad.models.cp import CPTensor
from polyad.optim.branchless import either, ratio
from polyad.optim.directions import Scaling


class State(NamedTuple):
    """The best point, and the next trial."""

    point: Point
    memory: Any
    direction: Array
    length: Array
    recent: Array  # The fall that recent trials promised.


def true_fall(here: Point, trial: Point, eps: float) -> Array:
    """Return the fall of the objective: from the two gradients, if rounding would hide it."""
    backend, fall = backend_of(here.stacked), here.value - trial.value
    by_slopes = backend.dot(here.gradient + trial.gradient, here.stacked - trial.stacked) / 2
    hidden = backend.xp.abs(fall) < 100 * eps * (1 + backend.xp.abs(here.value))
    return backend.xp.where(hidden, by_slopes, fall)


@record
class Descent:
    """A rule for directions, preconditioned by each factor's own curvature.

    `coverage` is the share of each row's entries that are observed, as a column.
    """

    objective: Objective
    rule: Any
    box: Box
    coverage: Array
    shape: tuple[int, ...] = static()
    name: str = static()

    def _scaling(self, point: Point) -> Scaling:
        """Return an approximate inverse of the curvature, on the entries that can move."""
        backend, memo = backend_of(point.stacked), Memo()
        xp, loss, order = backend.xp, self.objective.loss, len(self.shape)
        factors, weights = unstacked(point.stacked, self.shape)
        factors, weights = [*factors, weights[None, :]], None
        moves = self.box.open(point.stacked, point.gradient)
        reach = moves / self.coverage
        if loss is not None and loss.loss.nonnegative:
            # The steps of multiplicative updates, but an entry at zero can leave it.
            rows = (
                (f + xp.mean(f, axis=0) / 20)
                * ratio(f[0, :] * 0 + loss.ratio, others_sums(factors, m))
                for m, f in enumerate(factors)
            )
            diagonal = xp.concat(list(rows)) * reach / order
            return lambda gradient: gradient * diagonal
        grams = [others_gram(factors, mode, memo) for mode in range(order + 1)]
        eye = backend.eye(grams[0].shape[0], grams[0])
        floor = 1e-12 * xp.max(xp.abs(grams[0] * own_gram(factors, 0, memo))) + 1e-30
        # Bounds need a diagonal scaling, or the projection could undo the descent.
        coupling = 0.0 if self.box.low is not None else 1 - 1e-3
        inverses = [
            backend.inverse(g * (coupling + (1 - coupling) * eye) + floor * eye) for g in grams
        ]

        def scaled(gradient: Array) -> Array:
            parts, last = unstacked(gradient * moves, self.shape)
            last = xp.astype(last, gradient.dtype)[None, :]
            return xp.concat(list(map(xp.matmul, (*parts, last), inverses))) * (reach / order)

        return scaled

    def _planned(self, point: Point, memory: Any, pair: tuple[Array, Array]) -> tuple[Any, Array]:
        moves = self.box.open(point.stacked, point.gradient)
        pair = (pair[0] * moves, pair[1] * moves)
        memory, direction = self.rule(memory, pair, point.gradient * moves, self._scaling(point))
        return memory, direction * moves

    def init(self, data: Any, start: CPTensor) -> State:
        """Return the state before the first trial."""
        point = self.objective(data, stacked(start))
        zeros = point.gradient * 0
        memory, direction = self._planned(point, self.rule.init(zeros), (zeros, zeros))
        return State(point, memory, direction, point.error * 0 + 1, point.error * 0)

    def length(self, data: Any, state: State) -> Array:
        """Return how far to go along the direction."""
        return state.length

    def step(self, data: Any, state: State) -> tuple[State, Advance]:
        """Try a point."""
        backend, here, eps = data.backend, state.point, precision(data)
        xp, length = backend.xp, self.length(data, state)
        trial = self.objective(data, self.box.clipped(here.stacked + length * state.direction))
        promised = backend.dot(here.gradient, here.stacked - trial.stacked)
        fall = true_fall(here, trial, eps)
        good = (fall >= 1e-4 * promised) & (promised > 0)
        point = either(good, trial, here)
        pair = (point.stacked - here.stacked, point.gradient - here.gradient)
        memory, direction = self._planned(point, state.memory, pair)
        shorter = xp.clip(ratio(promised, 2 * (promised - fall)), 0.1, 0.5)
        # A step whose slope hardly changed was too short, and teaches L-BFGS no curvature.
        longer = xp.where(backend.dot(*pair) > 0, xp.ones_like(length), 2 * state.length)
        length = xp.where(good, longer, state.length * xp.where(xp.isfinite(shorter), shorter, 0.1))
        recent = xp.maximum(xp.abs(promised), state.recent / 2)
        after = State(point, memory, direction, length, recent)
        if self.objective.loss is None or self.objective.loss.loss.name == "gaussian":
            return after, Advance(point.error, xp.where(good, 2 * fall, 0.0), 2 * recent)
        unrest = recent * point.error / (xp.abs(point.value) + eps)
        return after, Advance(point.error, here.error - point.error, unrest)

    def model(self, state: State) -> CPTensor:
        """Return the model."""
        factors, weights = unstacked(state.point.stacked, self.shape)
        return CPTensor(weights, tuple(factors))


def row_coverage(data: Any) -> Array:
    """Return, as a column, the mean weight of the entries of each row of the stacked matrix."""
    backend = data.backend
    whole = backend.from_numpy([[data.coverage]], backend.real_like(data.like))
    if is_complete(data):
        return whole
    blocks = isinstance(data, Partitioned)
    means = data.slice_coverage() if blocks else slice_means(data, lambda _: None)
    rows = backend.xp.concat([*means, whole])
    return backend.at_least(rows, data.coverage * 1e-3)
