"""Bringing a CP model within its constraints: before a fit, and exactly after it."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from polyad.algebra.implicit import adjoint
from polyad.algebra.scaling import leading_phases, unit_columns
from polyad.backend import Array, backend_of, compiled
from polyad.constraints.base import squares
from polyad.constraints.form import matching
from polyad.constraints.known import Held
from polyad.constraints.ranges import Real
from polyad.constraints.sparsity import Cardinality
from polyad.constraints.stack import Stack
from polyad.engine.driver import failed
from polyad.engine.fit import Fit, M
from polyad.engine.staged import StagedFit, flagged
from polyad.errors import Status
from polyad.models.base import take_rows
from polyad.models.cp import CPTensor
from polyad.optim.branchless import either


def _ones(factor: Array) -> Array:
    backend = backend_of(factor)
    return backend.xp.ones_like(backend.real(factor[0, :]))


def _permuted(model: CPTensor, order: Any) -> CPTensor:
    factors = tuple(take_rows(factor, order, 1) for factor in model.factors)
    return CPTensor(take_rows(model.weights, order), factors)


def _matched(model: CPTensor, stacks: Sequence[Stack]) -> CPTensor:
    """Order the components so that those most like the fixed columns take their places."""
    held = [(m, t) for m, stack in enumerate(stacks) for t in stack.terms if isinstance(t, Held)]
    if not held:
        return model
    likeness = np.zeros((model.rank, model.rank))
    for mode, term in held:
        cosines = adjoint(unit_columns(term.values)[0]) @ unit_columns(model.factors[mode])[0]
        rows = list(term.columns)
        likeness[rows] += np.abs(model.backend.to_numpy(cosines))[rows]
    return _permuted(model, model.backend.indices(matching(likeness), model.factors[0]))


@compiled()
def nearest_side(factor: Array, stack: Stack) -> tuple[Array, Array]:
    """Project each column, or its negative where that keeps more. Return it and the signs."""
    backend = backend_of(factor)
    xp, ones = backend.xp, _ones(factor)
    turns = 1 / leading_phases(factor)
    sides = [unit_columns(stack.project(factor * turn, ones))[0] for turn in (turns, -turns)]
    kept = [backend.real(xp.sum(backend.conj(side) * factor * turns, axis=0)) for side in sides]
    turns = xp.where(kept[0] >= -kept[1], turns, -turns)
    projected = stack.project(factor * turns, ones)
    spare = stack.project(xp.full_like(factor, factor.shape[0] ** -0.5), ones)
    return xp.where(xp.sum(squares(projected), axis=0) > 0, projected, spare), turns


def within(model: CPTensor, stacks: Sequence[Stack], *, given: bool) -> CPTensor:
    """Return a start near a model that meets the constraints. A `given` one keeps its order."""
    if not any(stack.terms for stack in stacks):
        return model
    model = model if given else _matched(model, stacks)
    backend, weights, factors, turns = model.backend, model.weights, list(model.factors), 1
    for mode, stack in enumerate(stacks):
        if stack.terms:
            factor = factors[mode]
            factors[mode], own = nearest_side(factor, stack)
            turns = turns * own
            if not stack.all("scale_free"):
                lengths = backend.at_least(unit_columns(factors[mode])[1], 1e-12)
                weights = weights * unit_columns(factor)[1] / lengths
    absorber = _sign_absorber(stacks)
    if absorber is not None:
        factors[absorber] = factors[absorber] / turns
    return CPTensor(weights, tuple(factors))


def _sign_absorber(stacks: Sequence[Stack]) -> int | None:
    """Return the first mode whose columns may take any sign or phase."""
    free = (s.all("sign_free") and not any(isinstance(t, Real) for t in s.terms) for s in stacks)
    return next((mode for mode, is_free in enumerate(free) if is_free), None)


def _project(factor: Array, stack: Stack) -> tuple[Array, Array]:
    """Project on each set in turn. Return the result, and how far it is from the farthest set."""
    xp, ones = backend_of(factor).xp, _ones(factor)
    factor = stack.project(factor, ones)
    others = (stack.prox(k, factor, 1.0, ones, hard=True) for k in range(len(stack.chains)))
    gaps = xp.stack([xp.max(xp.abs(other - factor)) for other in others])
    return factor, xp.max(gaps) / (xp.max(xp.abs(factor)) + xp.finfo(factor.dtype).smallest_normal)


@compiled()
def exactly_within(factor: Array, stack: Stack) -> tuple[Array, Array]:
    """Project a nearly feasible factor until it meets all its constraints, to rounding.

    The second result is by how much it misses them, or zero.
    """
    backend = backend_of(factor)
    xp, eps = backend.xp, float(backend.xp.finfo(factor.dtype).eps)

    def project(_: Any, state: Any, _fixed: Any) -> Any:
        (moved, gap), before = _project(state[0], stack), state[1]
        stuck = (xp.abs(gap - before) <= 1e-6 * gap) | ((before <= gap) & (gap <= 100 * eps))
        return either(state[2], state, (moved, gap, ~(gap > 4 * eps) | stuck))

    zero = xp.zeros_like(backend.real_like(factor))
    if not stack.chains:
        return factor, zero
    factor, gap, _ = backend.iterate(
        5000, lambda state: state[2], project, (factor, zero, zero > 0)
    )
    met = gap <= 1000 * eps
    # A count of non-zeros cannot be missed by rounding.
    for term in stack.terms:
        if isinstance(term, Cardinality):
            factor = xp.where(met, term.prox(factor, 1.0, factor), factor)
    return factor, xp.where(met, zero, gap)


def with_misses(fit: Fit[M], gaps: Mapping[int, Array]) -> Fit[M]:
    """Return a fit as not converged, if it misses the constraints of some mode."""
    for mode, gap in gaps.items():
        if isinstance(fit, StagedFit):
            fit = flagged(fit, {Status.INFEASIBLE: gap != 0})
        elif gap := float(gap):
            text = f"the constraints of mode {mode} are missed by {gap:.1g}"
            fit = failed(fit, f"{text}; they may contradict each other")
    return fit


def standard_form(fit: Fit[CPTensor], stacks: Sequence[Stack]) -> Fit[CPTensor]:
    """Meet the constraints exactly, and normalise as far as they allow."""
    if not any(stack.terms or stack.gauges for stack in stacks):
        return fit._with(model=fit.model.normalized())
    model, gaps = _standard_form(fit.model, tuple(stacks))
    return with_misses(fit._with(model=model), gaps)


@compiled()
def _standard_form(model: CPTensor, stacks: Sequence[Stack]) -> tuple[CPTensor, dict[int, Array]]:
    backend, weights, factors, gaps = model.backend, model.weights, list(model.factors), {}
    absorber = _sign_absorber(stacks)
    for mode, stack in enumerate(stacks):
        factor, gaps[mode] = exactly_within(factors[mode], stack)
        if stack.all("scale_free"):
            factor, lengths = unit_columns(factor)
            for gauge in stack.gauges:
                factor = gauge.gauge(factor)
            weights = weights * lengths / backend.at_least(unit_columns(factor)[1], 1e-30)
        if stack.all("sign_free") and absorber is not None and absorber != mode:
            phases = leading_phases(factor)
            factor, factors[absorber] = factor / phases, factors[absorber] * phases
        factors[mode] = factor
    model = CPTensor(weights, tuple(factors))
    if not any(term.tells_columns_apart for stack in stacks for term in stack.terms):
        model = _permuted(model, backend.xp.argsort(-weights, stable=True))
    return model, gaps
