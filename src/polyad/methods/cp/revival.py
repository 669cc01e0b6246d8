"""Replacing a component that does nothing with one that the residual holds."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from polyad.algebra.scaling import phases_of, unit_columns
from polyad.algebra.subspace import random_matrix
from polyad.algebra.tree import Memo, others_gram
from polyad.backend import Array
from polyad.constraints.stack import Stack
from polyad.models.base import take_rows
from polyad.models.cp import CPTensor


def with_one_more(
    data: Any,
    model: CPTensor,
    generator: np.random.Generator,
    stacks: Sequence[Stack] = (),
    guess: Sequence[Array] = (),
) -> tuple[CPTensor, float]:
    """Add the residual's leading component, by the power method. Also return its gain."""
    backend, memo, gain = data.backend, Memo(), 0.0
    xp, rank = backend.xp, model.rank
    old = [model.factors[0] * model.weights, *model.factors[1:]]
    draws = guess or [random_matrix(generator, (size, 1), data.like) for size in data.shape]
    new = [unit_columns(xp.abs(each) if stacks else each)[0] for each in draws]
    factors = [xp.concat(pair, axis=1) for pair in zip(old, new, strict=True)]
    for _ in range(8):
        before = gain
        for mode, factor in enumerate(factors):
            problem = data.quadratic(factors, mode, memo)
            others = xp.concat([old[mode], new[mode] * 0], axis=1)
            slope = (problem.rhs - problem.times(others))[:, rank:]
            column = slope / backend.at_least(backend.real(problem.gram[..., rank, rank:]), 1e-30)
            column = (
                stacks[mode].project(column, backend.real(column[0, :]) * 0 + 1)
                if stacks
                else column
            )
            unit, size = unit_columns(column)
            new[mode] = xp.where(size > 0, unit, factor[:, rank:])
            factors[mode] = xp.concat([old[mode], new[mode]], axis=1)
        gain = float(backend.dot(column, slope))
        if gain < 1.02 * before:
            break
    weights = xp.concat([xp.ones_like(backend.real(model.weights)), size])
    return CPTensor(weights, tuple(factors)), gain


def costs_of_dropping(model: CPTensor) -> tuple[Any, Any]:
    """Return what each component's loss would cost if one mode of the others made up for it.

    The model has unit columns. Also return the inverse of each mode's Gram matrix, on the host.
    """
    backend, memo = model.backend, Memo()
    grams = (backend.to_numpy(others_gram(model.factors, m, memo)) for m in range(model.ndim))
    inverses = np.linalg.inv(np.array(list(grams)) + 1e-7 * np.eye(model.rank))
    return backend.to_numpy(model.weights) ** 2 / np.abs(np.linalg.diagonal(inverses)), inverses


def without_the_idlest(model: CPTensor) -> CPTensor:
    """Drop the component for which one factor of the others can best make up, and let it."""
    model, backend = model.rescaled(), model.backend
    costs, inverses = costs_of_dropping(model)
    mode, idlest = map(int, np.unravel_index(np.argmin(costs), costs.shape))
    kept, like = np.delete(np.arange(model.rank), idlest), model.factors[0]
    factors = [take_rows(each, backend.indices(kept, like), 1) for each in model.factors]
    shares = np.eye(model.rank)[:, kept]
    shares = (
        shares
        - np.eye(model.rank)[:, [idlest]]
        * inverses[mode, idlest, kept]
        / inverses[mode, idlest, idlest]
    )
    factors[mode] = (model.factors[mode] * model.weights) @ backend.from_numpy(shares, like)
    return CPTensor._of(factors).rescaled()


def with_a_pair_merged(model: CPTensor) -> CPTensor:
    """Merge, in a host model, the two components that are most like halves of one."""
    model = model.rescaled()
    cosines = np.array([factor.conj().T @ factor for factor in model.factors])
    sines, weights = 1 - np.abs(cosines) ** 2, model.weights
    # Averaging the two in every mode loses the terms of second order in their differences.
    costs = (sines.sum(axis=0) ** 2 - np.sum(sines**2, axis=0)) * (weights * weights[:, None]) ** 2
    costs = (
        costs
        / ((weights + weights[:, None]) ** 2 + 1e-300)
        / (np.abs(cosines.prod(axis=0)) + 1e-30) ** 2
    )
    np.fill_diagonal(costs, np.inf)
    kept, other = np.unravel_index(np.argmin(costs), costs.shape)
    turns, factors = phases_of(cosines[:, other, kept]), []
    for factor, turn in zip(model.factors, turns, strict=True):
        own = factor.copy()
        own[:, kept] = weights[kept] * factor[:, kept] + weights[other] * turn * factor[:, other]
        factors.append(np.delete(unit_columns(own)[0], other, axis=1))
    merged = weights + (np.arange(model.rank) == kept) * weights[other] / turns.prod()
    return CPTensor(np.delete(merged, other), tuple(factors)).rescaled()
