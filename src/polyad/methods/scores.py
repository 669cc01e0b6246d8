"""The scores of new samples under a fitted model."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

from polyad.algebra.arguments import as_mode, require_memory
from polyad.algebra.labels import labels_of, numbered
from polyad.backend import Array, record, replaced, static
from polyad.constraints.base import Constraint
from polyad.constraints.stack import Stack, arrange
from polyad.data.base import Data
from polyad.data.intake import AnyData, gaps
from polyad.data.labelled import Labelled, aligned
from polyad.data.masked import Masked
from polyad.data.sparse import Listed
from polyad.engine.driver import Controls, announce, drive, precision
from polyad.engine.stopping import Advance
from polyad.losses import Loss
from polyad.losses.base import SplitLoss
from polyad.methods.cp.alternating import State
from polyad.methods.cp.box import Box, unsuited
from polyad.methods.cp.constrained import with_stack
from polyad.methods.cp.feasible import exactly_within, with_misses
from polyad.methods.cp.settling import work_of
from polyad.methods.cp.solvers import descent
from polyad.methods.measures import check_data, typical_size
from polyad.methods.options import Method
from polyad.methods.samples import as_samples
from polyad.methods.surrogate import LossSplitting
from polyad.models.base import Model
from polyad.models.cp import CPTensor
from polyad.optim.directions import QuasiNewton


@record
class _OneFactor:
    """Update one factor of a CP model whose others have unit columns."""

    update: Any
    scales: Array
    ridge: Any
    mode: int = static()
    name = "scores"

    def init(self, data: Data, start: CPTensor) -> State:
        return State(start.factors, (self.update.init(start.factors[self.mode]),), {})

    def step(self, data: Data, state: State) -> tuple[State, Advance]:
        factors, before = list(state.factors), state.factors[self.mode]
        problem = data.quadratic(factors, self.mode, {})
        factors[self.mode], carry, gap = self.update.solve(
            problem.ridged(self.ridge), before, self.scales, state.carries[0]
        )
        fall, motion = problem.fall(
            problem.rhs - problem.times(before), factors[self.mode] - before
        )
        loss = data.energy + problem.value(factors[self.mode])
        return State(tuple(factors), (carry,), {}), Advance(loss, fall, motion + gap)

    def with_penalties_times(self, multiplier: Any) -> "_OneFactor":
        stack = getattr(self.update, "stack", Stack()).times(multiplier)
        update = with_stack(self.update, stack)
        return dataclasses.replace(self, update=update, ridge=self.ridge * multiplier)

    def current(self, state: State) -> CPTensor:
        return CPTensor._of(state.factors)

    model = current


@record
class Scorer:
    """What `Fit.transform` needs to know of how a model was fitted."""

    scale: float
    constraints: Sequence[Sequence[Constraint]] = static(default=())
    loss: Loss | None = static(default=None)
    ridges: Sequence[Any] = ()  # For each mode: the other penalties, as a ridge on its block.
    heaviest: float = 1.0  # The largest weight of an entry.
    mean: float = 1.0  # The size of a typical entry, at unit norm.

    def __post_init__(self) -> None:
        vars(self)["constraints"] = tuple(map(tuple, self.constraints))

    def __call__(self, model: Model, samples: Any, mode: Any, mask: Any, weights: Any) -> Array:
        """Return the rows that new samples would have in one mode's factor."""
        if model.batch_shape or model.backend.hides_values(model.arrays[0]):
            raise ValueError("transform takes one fit, outside jit and vmap; of a batch, fit[i]")
        numbers = {name: float(vars(self)[name]) for name in ("scale", "heaviest", "mean")}
        mode, own = as_mode(numbered(mode, model.labels), model.ndim), labels_of(samples)
        if own is not None:
            mask, weights = (
                Labelled(aligned(v, own, "mask or weights"), own) if labels_of(v) else v
                for v in (mask, weights)
            )
        given = (
            aligned(each, model.labels, "new_samples", mode) for each in (samples, mask, weights)
        )
        model = model._mapped(model.backend.detach)
        return replaced(self, **numbers)._scores(model, mode, *given)

    def _scores(self, model: Model, mode: int, samples: Any, mask: Any, weights: Any) -> Array:
        backend = model.backend
        with backend.numerics(model.arrays[0]):
            data, known, at, sizes = as_samples(model, samples, mode, mask, weights, self.loss)
            shape, like = (data.shape[at], sizes.shape[0]), data.like
            if isinstance(data, Masked | Listed):
                require_memory((*shape, shape[1]), like, "transform")
            if self.loss is not None:
                check_data(data, self.loss)
            stack = self._stack(mode, data, shape)
            scales = backend.at_least(sizes / data.scale, precision(data) ** 2)
            ridge = (self.ridges[mode] if self.ridges else 0.0) * (self.heaviest / data.heaviest)
            known.insert(at, backend.from_numpy(np.zeros(shape), like))
            splits = isinstance(self.loss, SplitLoss) and not data.has_unlisted_zeros
            way = self._by_sweeps if self.loss is None or splits else self._by_descent
            solver, start = way(data, CPTensor(None, tuple(known)), at, stack, scales, ridge)
            tol = 1e-6 if splits else 1e-12
            native = stack.calls_user or bool(self.loss and self.loss.calls_user)
            fit = drive(solver, data, start, Controls(), tol=tol, max_iter=2000, native=native)
            block = fit.model.factors[at] * fit.model.weights
            scores, gap = exactly_within(block / scales, stack)
        announce([*with_misses(fit, {mode: gap}).warnings, *gaps(data, {at: mode})])
        return scores

    def _by_sweeps(
        self, data: AnyData, start: CPTensor, at: int, stack: Stack, scales: Array, ridge: Any
    ) -> tuple[Any, CPTensor]:
        method = Method(extrapolate=False, passes=20)
        stack = stack.times(self.heaviest / data.heaviest)
        update = method.update(stack, at, data.shape, start.rank, work_of(data))
        solver = _OneFactor(update, scales, ridge, at)
        if not isinstance(self.loss, SplitLoss):
            return solver, start
        loss, mean = self.loss.in_units(data.scale), self.mean * self.scale / data.scale
        return LossSplitting(solver, loss, typical_size(data, loss), loss.unit(mean)), start

    def _by_descent(
        self, data: AnyData, start: CPTensor, at: int, stack: Stack, scales: Array, ridge: Any
    ) -> tuple[Any, CPTensor]:
        assert self.loss is not None
        if others := unsuited([stack]):
            raise ValueError(f"transform cannot take {others} with the {self.loss.name} loss")
        factors, mean = list(start.factors), self.mean * self.scale / data.scale
        stacks = [stack if mode == at else Stack() for mode in range(start.ndim)]
        box = Box.of(stacks, data.shape, start.rank, data.like).only(at, data.shape)
        if self.loss.nonnegative:
            # Equal scores, for a model about as large as the data.
            factors[at] = factors[at] + data.shape[at] ** -0.5 / start.rank / scales
        factors[at] = stack.project(factors[at], scales * 0 + 1)
        solver = descent(data, box, (), self.loss, mean, QuasiNewton(8))
        objective = dataclasses.replace(solver.objective, ridge=ridge * scales * scales, mode=at)
        return dataclasses.replace(solver, objective=objective), CPTensor(scales, tuple(factors))

    def _stack(self, mode: int, data: Data, shape: tuple[int, int]) -> Stack:
        """Return the constraints on new rows. Penalties keep the units of the fitted data."""
        fitted = self.constraints[mode] if self.constraints else ()
        terms = [
            new.in_units(self.scale / data.scale) for old in fitted for new in old.for_new_rows()
        ]
        # Ridges are left out, since `ridges` has them.
        return Stack(arrange(terms, shape, data.like, relax=False).chains)
