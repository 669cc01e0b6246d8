"""Regression whose coefficients are a CP or Tucker model (Zhou, Li and Zhu, 2013)."""

import dataclasses
import math
from collections.abc import Iterable
from typing import Any

import numpy as np

from polyad.algebra.arguments import as_count, require_memory
from polyad.algebra.contractions import multiply_axes
from polyad.algebra.implicit import Unfolding
from polyad.algebra.scaling import unit_columns
from polyad.algebra.subspace import leading_subspace, random_matrix
from polyad.algebra.truncation import as_ranks
from polyad.backend import Array, backend_of, record
from polyad.data.intake import as_data
from polyad.engine.driver import Controls, announce, drive, inner
from polyad.engine.fit import Fit
from polyad.engine.stopping import Advance
from polyad.methods.cp.opening import rough_fit
from polyad.methods.others.sweep import State, Sweep
from polyad.methods.supervised.layouts import CPLayout, TuckerLayout
from polyad.methods.supervised.pairs import Pairs
from polyad.models.cp import CPTensor
from polyad.models.tucker import TuckerTensor
from polyad.optim.least_squares import LeastSquares


@record
class _FewRows(LeastSquares):
    """With one row, or a few, a solve takes a quarter of the time of an inverse."""

    def solve(
        self, problem: Any, block: Array, scales: Array, carry: Any
    ) -> tuple[Array, Any, Any]:
        slope = problem.rhs - problem.times(block)
        step = backend_of(block).solve(problem.gram * carry[0] + carry[1], slope.mT)
        return block + step.mT, carry, 0


@record
class _Balancing(Sweep):
    """Share the scale among the blocks after each sweep, which a small ridge would take ages to."""

    def step(self, data: Any, state: State) -> tuple[State, Advance]:
        state, advance = Sweep.step(self, data, state)
        layout: Any = self.layout
        (blocks, solved), saved = layout.balanced(state.blocks, state.solved)
        fall = saved * (data.ridge * data.share)
        state = State(tuple(blocks), tuple(solved), state.carries, {}, state.loss - fall, state[-1])
        return state, Advance(state.loss, advance.decrease + fall, advance.unrest + fall)


def _has_lost_a_column(model: Any) -> bool:
    xp = model.backend.xp
    squares = (xp.sum(f * f, axis=0) for f in model.factors if f is not None)
    return any(bool(xp.min(each) <= 1e-3 * xp.max(each)) for each in squares)


def _best(pairs: Pairs, layout: Any, starts: Iterable[Any], controls: Controls) -> Fit[Any]:
    def run(data: Any, start: Any, controls: Controls) -> Fit[Any]:
        return inner(drive(solver, data, start, controls, tol=1e-6, max_iter=1000))

    fits = []
    with pairs.backend.numerics(pairs.like):
        for start in starts:
            blocks = layout.blocks(start)
            widest = max(block.shape[1] for block in blocks)
            require_memory((6, widest, max(widest, pairs.like.shape[0])), pairs.like, "the rank")
            solver = _Balancing(layout, (_FewRows(uniform=True, firm=True),) * len(blocks), "als")
            # The first update ignores its block, and the loss of a zero model costs no pass.
            start = layout.model([blocks[0] * 0, *blocks[1:]])
            fits.append(run(pairs, start, controls))
            # With three blocks or more, zero is a local minimum of every component, and the ridge
            # can push a weak one there before it finds its direction.
            trap = pairs.centred and pairs.ridge and len(blocks) > 2
            if trap and _has_lost_a_column(fits[-1].model):
                gentle = dataclasses.replace(pairs, ridge=pairs.ridge / 1000)
                fits.append(
                    run(pairs, run(gentle, start, Controls(1e-3, 20, False)).model, controls)
                )
    best = min(fits, key=lambda fit: np.nan_to_num(fit.error, nan=math.inf))
    announce(best.warnings)
    return best


def _bases(tensor: Array, ranks: Iterable[int], generator: np.random.Generator) -> list[Array]:
    """Return the first modes' leading singular vectors, and random ones where those run out."""
    xp, bases = backend_of(tensor).xp, []
    for mode, rank in enumerate(ranks):
        unfolding = Unfolding.of(tensor, mode, mode + 1)
        basis = leading_subspace(unfolding, None, rank=rank, rough=True).basis
        if lacking := rank - basis.shape[1]:
            more = unit_columns(random_matrix(generator, (basis.shape[0], lacking), tensor))[0]
            basis = xp.concat([basis, more], axis=1)
        bases.append(basis)
    return bases


def _random(pairs: Pairs, shape: tuple[int, ...], generator: np.random.Generator) -> Array:
    # In standard units the coefficients have a norm near one.
    return random_matrix(generator, shape, pairs.like) / (shape[0] ** 0.5 if pairs.centred else 1)


def _cp_start(pairs: Pairs, rank: int, generator: np.random.Generator) -> CPTensor:
    """Return a rough CP of the covariance, which for white samples estimates the coefficients."""
    covariance, xp = pairs.covariance(), pairs.backend.xp
    if sum(size > 1 for size in covariance.shape) < 3 or not bool(xp.any(covariance != 0)):
        return CPTensor(None, tuple(_bases(covariance, [rank] * covariance.ndim, generator)))
    model = rough_fit(generator, as_data(covariance), rank, "svd", 20)
    return CPTensor(None, tuple(unit_columns(factor)[0] for factor in model.factors))


def fit_cp(
    pairs: Pairs, rank: Any, generator: np.random.Generator, controls: Controls, starts: int = 1
) -> Fit[CPTensor]:
    """Minimise the squared residuals plus the ridge times the factors' squared entries.

    The model has the samples' modes and then the targets'. The fit's error includes the penalty.
    Centred pairs take their first start from the covariance; other starts are random.
    """
    rank = as_count(rank, "rank")
    if len(shape := (*pairs.samples.shape[1:], *pairs.targets.shape[1:])) < 2:
        raise ValueError(f"the coefficients must have two modes or more; got the shape {shape}")

    def start(index: int) -> CPTensor:
        if pairs.centred and not index:
            return _cp_start(pairs, rank, generator)
        return CPTensor(None, tuple(_random(pairs, (n, rank), generator) for n in shape))

    return _best(pairs, CPLayout(rank, pairs.samples.ndim - 1), map(start, range(starts)), controls)


def fit_tucker(
    pairs: Pairs, rank: Any, generator: np.random.Generator, controls: Controls, starts: int = 1
) -> Fit[TuckerTensor]:
    """Do the same with a Tucker model whose core is penalised too. Targets share the factors."""
    shape, outputs = tuple(pairs.samples.shape[1:]), tuple(pairs.targets.shape[1:])
    ranks = tuple(as_count(each, "each rank") for each in as_ranks(rank, len(shape), "mode"))

    def start(index: int) -> TuckerTensor:
        if pairs.centred and not index:
            factors = _bases(covariance := pairs.covariance(), ranks, generator)
            core = multiply_axes(covariance, {mode: f.mT for mode, f in enumerate(factors)})
            core = core / (float(pairs.backend.dot(core, core)) ** 0.5 or 1)
        else:
            core = _random(pairs, (*ranks, *outputs), generator)
            factors = [_random(pairs, each, generator) for each in zip(shape, ranks, strict=True)]
        return TuckerTensor(core, (*factors, *[None] * len(outputs)))

    return _best(pairs, TuckerLayout(ranks, outputs), map(start, range(starts)), controls)
