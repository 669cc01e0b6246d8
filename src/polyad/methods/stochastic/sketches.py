"""Least-squares updates from samples of a dense tensor: of its fibres, or of its blocks."""

import functools
import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from polyad.backend import Array, Backend, backend_of, record
from polyad.constraints.stack import Stack
from polyad.data.base import Quadratic
from polyad.data.dense import Dense
from polyad.data.sampling import Sampler
from polyad.engine.driver import drive
from polyad.engine.fit import Fit
from polyad.losses.residuals import Squares
from polyad.methods.cp.problem import Problem
from polyad.methods.named import BlockSampling, FibreSampling
from polyad.methods.stochastic.judging import Judging, State
from polyad.methods.stochastic.tables import CPTables
from polyad.models.base import take_rows
from polyad.models.cp import CPTensor, column_gram
from polyad.optim.hals import ColumnWise
from polyad.optim.least_squares import LeastSquares


@record
class Draws:
    """The data, and an epoch's random numbers for each mode, by sweep."""

    data: Dense
    numbers: tuple[Array, ...]

    @property
    def backend(self) -> Backend:
        """The backend of the arrays."""
        return self.data.backend

    def gathered(self, indices: Sequence[Array]) -> Array:
        """Return the unit-norm data at indices for each mode, which broadcast together."""
        xp, array, axes = self.backend.xp, self.data.array, self.data.axes
        strides = [math.prod(array.shape[axes.index(mode) + 1 :]) for mode in range(len(axes))]
        flat = functools.reduce(operator.add, map(operator.mul, indices, strides))
        values = xp.take(self.backend.reshape(array, (-1,)), xp.reshape(flat, (-1,)))
        return xp.reshape(values, flat.shape) * self.data.gain


def _by_leverage(factor: Array, uniform: Array) -> tuple[Array, Array]:
    """Draw rows by their leverage, mixed with a little of every row. Also return their chances."""
    backend, update = backend_of(factor), LeastSquares(firm=True)
    xp, inverse = backend.xp, update.damped_inverse(column_gram(factor), update.init(factor))
    scores = xp.abs(xp.sum(backend.conj(factor) @ inverse * factor, axis=1))
    chances = scores + xp.mean(scores) / 10 + 1e-30
    chances = chances / xp.sum(chances)
    rows = xp.clip(xp.searchsorted(xp.cumulative_sum(chances), uniform), 0, factor.shape[0] - 1)
    return rows, xp.take(chances, rows)


@record
class _Sketched(Judging):
    """Each update goes a share of the way to its sample's solution, and that share falls."""

    updates: tuple[Any, ...]

    def _sweep(self, draws: Draws, index: Any, factors: list[Array], share: Array) -> list[Array]:
        raise NotImplementedError

    def _moved(self, mode: int, problem: Quadratic, rows: Array, share: Array) -> Array:
        update = self.updates[mode]
        solved = update.solve(problem, rows, rows[0, :] * 0 + 1, update.init(rows))[0]
        return rows + share * (solved - rows)

    def _epoch(self, draws: Draws, state: State, loss: Any) -> Any:
        *factors, weights = state.now.tables
        factors = [factors[0] * weights, *(each * 1 for each in factors[1:])]
        factors = draws.backend.loop(
            draws.numbers[0].shape[0],
            lambda at, own: self._sweep(draws, at, own, state.share),
            factors,
        )
        return (*factors, draws.backend.xp.ones_like(weights)), state.moments, state.clock


@record
class Fibres(_Sketched):
    """ALS on fibres drawn by leverage scores (Larsen and Kolda, 2022)."""

    def _sweep(self, draws: Draws, index: Any, factors: list[Array], share: Array) -> list[Array]:
        backend, factors = draws.backend, list(factors)
        for mode, factor in enumerate(factors):
            others = [at for at in range(len(factors)) if at != mode]
            drawn = {
                at: _by_leverage(factors[at], draws.numbers[at][index, mode, :]) for at in others
            }
            rows = functools.reduce(
                operator.mul, (take_rows(factors[at], drawn[at][0]) for at in others)
            )
            chances = functools.reduce(operator.mul, (chance for _, chance in drawn.values()))
            weighted = backend.conj(rows) / (chances[:, None] * chances.shape[0])
            along = backend.xp.arange(factor.shape[0], device=backend.device(factor))[:, None]
            fibres = draws.gathered(
                [drawn[at][0] if at in drawn else along for at in range(len(factors))]
            )
            factors[mode] = self._moved(
                mode, Quadratic(rows.mT @ weighted, fibres @ weighted), factor, share
            )
        return factors


@record
class Blocks(_Sketched):
    """ALS on the rows of a random block (Vervliet and De Lathauwer, 2016)."""

    def _sweep(self, draws: Draws, index: Any, factors: list[Array], share: Array) -> list[Array]:
        order, picked = len(factors), [each[index, :] for each in draws.numbers]
        spread = [rows[(..., *[None] * (order - 1 - mode))] for mode, rows in enumerate(picked)]
        block = Dense(draws.gathered(spread), 1.0, 1.0, 1.0, tuple(range(order)))
        memo = dict[Any, Any]()
        parts = list(map(take_rows, factors, picked))
        for mode, rows in enumerate(parts):
            parts[mode] = self._moved(mode, block.quadratic(parts, mode, memo), rows, share)
        return list(map(draws.backend.put_rows, factors, picked, parts))


def by_sampling(
    problem: Problem, method: FibreSampling | BlockSampling, start: CPTensor
) -> Fit[CPTensor]:
    """Fit dense data from samples."""
    data, rank, generator, order = problem.data, problem.rank, problem.generator, start.ndim
    assert isinstance(data, Dense)

    def draws(dense: Dense) -> Draws:
        backend, like = dense.backend, dense.like
        if isinstance(method, FibreSampling):
            shape = (3, order, method.fibres or 200 + 40 * rank)
            real = backend.real_like(like)
            return Draws(
                dense, tuple(backend.take_over(generator.random(shape), real) for _ in data.shape)
            )
        width = method.size or max(2 * rank, round(2 ** (15 / order)))
        count, picks = 2 * -(-max(data.shape) // width) + 2, []
        for size in data.shape:
            # Whole shuffles, so that every row has its turn.
            own = min(size, width)
            shuffles = (
                np.resize(generator.permutation(size), (-(-size // own), own)) for _ in range(count)
            )
            picks.append(backend.indices(np.concatenate(list(shuffles))[:count], like))
        return Draws(dense, tuple(picks))

    solver = (Fibres if isinstance(method, FibreSampling) else Blocks)(
        CPTables(),
        Squares().for_gradients(1.0, 1.0),
        Sampler.of(data, 0, 2**15, generator).judge.on_device(data.like),
        (Stack(),) * (order + 1),
        "als on sampled fibres" if isinstance(method, FibreSampling) else "als on sampled blocks",
        tuple(
            ColumnWise(stack, 5) if stack.terms else LeastSquares(firm=True)
            for stack in problem.stacks
        ),
    )
    return drive(
        solver, data, start, problem.controls, tol=1e-3, max_iter=500, feed=draws
    )._unmeasured()
