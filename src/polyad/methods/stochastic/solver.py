"""Stochastic gradient descent on mini-batches."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from polyad.backend import Array, map_arrays, record, static
from polyad.constraints.base import squares
from polyad.constraints.stack import Stack
from polyad.data.intake import AnyData
from polyad.data.sampling import Sample, Sampler
from polyad.engine.driver import Controls, drive
from polyad.engine.fit import Fit, M
from polyad.losses.base import Loss, Rescaled
from polyad.losses.residuals import Squares
from polyad.methods.named import SGD
from polyad.methods.stochastic.judging import Judging, State
from polyad.methods.stochastic.rows import Stride
from polyad.methods.stochastic.tables import CPTables
from polyad.models.base import take_rows
from polyad.optim.adaptive import Adagrad, Adam


@record
class Stochastic(Judging):
    """Adam or Adagrad, from a first `rate`."""

    rule: Any
    rate: float
    positive: tuple[bool, ...] = static()  # For each table.

    @property
    def calls_user(self) -> bool:
        """Whether the loss or a constraint runs the user's own code."""
        return self.loss.loss.calls_user or any(stack.calls_user for stack in self.stacks)

    def _strides(self, tables: Sequence[Array], share: Array, calm: Any) -> list[Stride]:
        xp, strides = self.judge.backend.xp, []
        for at, (scales, ridge) in enumerate(zip(*self._blocks(tables)[:2], strict=True)):
            sizes = xp.mean(squares(tables[at]), axis=0)
            sizes = xp.sqrt(sizes + xp.mean(sizes) / 10)
            rate, own = self.rate * share * calm, (self.stacks[at], self.positive[at])
            strides.append(Stride(self.rule, own[0], rate, sizes, scales, ridge, own[1]))
        return strides

    def _calm(self, state: State) -> Any:
        """Return what slows each CP component that is far larger than the residual."""
        judge, xp = self.judge, self.judge.backend.xp
        plain = self.loss.loss.name == "gaussian" and all(s.all("entrywise") for s in self.stacks)
        if not (plain and isinstance(self.kind, CPTables)):
            return 1.0
        sizes = math.prod(xp.sum(squares(table), axis=0) for table in state.now.tables)
        error = xp.sum(judge.weights * squares(judge.values - state.best.fitted))
        share = xp.sqrt(10 * error * xp.sum(sizes) / (sizes + 1e-30 * xp.max(sizes) + 1e-30))
        return xp.clip(share, 1e-3, 1.0)

    def _epoch(self, batches: Sample, state: State, loss: Rescaled) -> Any:
        backend, calm = batches.backend, self._calm(state)
        first = self._strides(state.now.tables, state.share, calm)
        # Penalties tie the modes together, so they are kept current wherever that is cheap.
        short = sum(table.shape[0] for table in state.now.tables) <= 2 * batches.values.shape[1]
        current = any(s.penalized and (short or not s.all("entrywise")) for s in self.stacks)

        def descend(batch: Sample, carried: Any) -> Any:
            tables, moments, clock = carried
            strides = self._strides(tables, state.share, calm) if current else first
            terms = self.kind.derivatives(
                [*map(take_rows, tables, batch.columns), tables[-1]],
                lambda fitted: backend.conj(loss.derivative(batch.values, fitted) * batch.weights),
            )
            each = zip(strides, tables, moments, terms, (*batch.columns, None), strict=True)
            moved = [go(t, m, backend.conj(g), rows, clock + 1) for go, t, m, g, rows in each]
            return *map(tuple, zip(*moved, strict=True)), clock + 1

        own = map_arrays(lambda array: array * 1, (state.now.tables, state.moments))
        return backend.scan(
            descend, batches, (*own, state.clock), is_replayable=not self.calls_user
        )


def descend(
    data: AnyData,
    start: M,
    kind: Any,
    options: SGD,
    generator: np.random.Generator,
    controls: Controls,
    stacks: Sequence[Stack] = (),
    loss: Loss | None = None,
    mean: float = 1.0,
) -> Fit[M]:
    """Fit a model by SGD. `stacks` are its tables' constraints, and `mean` is an entry's size."""
    order, stored, loss = len(data.shape), math.prod(data.like.shape), loss or Squares()
    size = options.batch_size or min(max(2 ** (stored.bit_length() - 3), 256), 4096)
    # An epoch is long enough to move every row, and to outweigh the judging.
    count = min(max(-(-min(40 * max(data.shape), 3 * stored) // size), 60), max(2**22 // size, 1))
    sampler = Sampler.of(data, options.held_out, max(2**15, count * size // 8), generator)
    rule = Adam() if options.optimizer == "adam" else Adagrad()
    stacks = (*stacks, *[Stack()] * (order + 1 - len(stacks)))
    solver = Stochastic(
        kind,
        loss.for_gradients(data.scale, mean),
        sampler.judge.on_device(data.like),
        stacks,
        f"sgd with {rule.name}" + f" for the {loss.name} loss" * (loss.name != "gaussian"),
        rule,
        options.learning_rate or rule.rate / (1 if all(s.all("entrywise") for s in stacks) else 3),
        (*[loss.nonnegative] * order, isinstance(kind, CPTables)),
    )
    native = solver.calls_user
    feed = functools.partial(sampler.batches, count, size)
    fit = drive(solver, data, start, controls, tol=1e-3, max_iter=500, native=native, feed=feed)
    return fit._unmeasured()
