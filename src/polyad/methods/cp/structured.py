"""Setting up a `Structure` from a rough model, and putting its result in standard form."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from polyad.algebra.scaling import leading_phases, phases_of, unit_columns
from polyad.algebra.tree import others_gram
from polyad.backend import Array, backend_of
from polyad.constraints.base import Constraint
from polyad.constraints.custom_form import Parametric
from polyad.constraints.form import Form
from polyad.constraints.known import Fixed
from polyad.constraints.parametric import Toeplitz, UnitModulus, Vandermonde
from polyad.data.intake import is_complete
from polyad.data.partitioned.base import Partitioned
from polyad.losses.residuals import Squares
from polyad.methods.cp.box import Box, limits
from polyad.methods.cp.descent import row_coverage
from polyad.methods.cp.objective import Objective, unstacked
from polyad.methods.cp.problem import Problem
from polyad.methods.cp.structure import Structure
from polyad.methods.cp.symmetry import Group
from polyad.models.base import take_rows
from polyad.models.cp import CPTensor
from polyad.optim.least_squares import LeastSquares


def _rebased(group: Group, given: Sequence[Sequence[Constraint]]) -> Group:
    """Put first, and unconjugated, the mode whose constraint does not hold for the conjugate."""
    own = [pair for pair in group if any(isinstance(t, Fixed | Parametric) for t in given[pair[0]])]
    if len({flip for _, flip in own}) > 1:
        raise ValueError("give Fixed or Parametric for a factor or for its conjugate, not for both")
    first = (own or group)[0]
    return tuple(
        (mode, flip != first[1]) for mode, flip in (first, *(p for p in group if p != first))
    )


def split_forms(
    given: Sequence[Sequence[Constraint]], groups: Sequence[Group], data: Any, rank: int
) -> tuple[list[list[Constraint]], tuple[Group, ...], tuple[Form | None, ...]]:
    """Return each mode's other constraints, which a group shares; the groups; and their forms."""
    others, forms = [list(terms) for terms in given], []
    groups = tuple(_rebased(group, given) for group in groups)
    for group in groups:
        modes = [mode for mode, _ in group]
        every = (term for mode in modes for term in given[mode])
        plain = (Vandermonde, Toeplitz, UnitModulus)
        terms = list({repr(t) if isinstance(t, plain) else id(t): t for t in every}.values())
        own = [term for term in terms if isinstance(term, Form)]
        form, name = (own[0], type(own[0]).__name__) if own else (None, "")
        if own and len(terms) > 1:
            raise ValueError(f"{name} on mode {modes[0]} takes no other constraint; got {terms}")
        if form is not None and form.needs_complex and not data.backend.is_complex(data.like):
            raise ValueError(f"{name} needs complex data here; convert the data to complex")
        if isinstance(form, Parametric):
            form.check((data.shape[modes[0]], rank), data.like)
        forms.append(form)
        for mode in modes if own or len(modes) > 1 else ():
            others[mode] = [] if own else terms
    return others, groups, tuple(forms)


def _best_weights(data: Any, factors: Sequence[Array]) -> Any:
    """Return on the host the weights that suit some factors."""
    units, lengths = zip(*map(unit_columns, factors), strict=True)
    small, to_numpy = data.quadratic(units, 0, {}).along(units[0]), data.backend.to_numpy
    sizes = np.prod(list(map(to_numpy, lengths)), axis=0) + 1e-30
    return np.linalg.lstsq(to_numpy(small.gram).T, to_numpy(small.rhs)[0], 1e-10)[0] / sizes


def _signal(factors: Sequence[Array], mode: int) -> Any:
    """Return on the host a matrix with the Gram matrix of a model's unfolding."""
    to_numpy = backend_of(factors[0]).to_numpy
    squares, vectors = np.linalg.eigh(to_numpy(others_gram(factors, mode, {})))
    return to_numpy(factors[mode]) @ (vectors * np.sqrt(np.maximum(squares, 0)))


def _following(
    data: Any, factors: Sequence[Array], group: Group, block: Array, loose: Sequence[int]
) -> list[Array]:
    """Return the factors with a group's replaced, and the `loose` ones fitted to that."""
    backend, factors, update = data.backend, list(factors), LeastSquares(firm=True)
    for mode, flip in group:
        factors[mode] = backend.conj(block) if flip else block
    if loose:
        weights = backend.from_numpy(_best_weights(data, factors), data.like)
        factors[loose[0]] = factors[loose[0]] * weights
    for mode in [*loose, *loose]:
        problem = data.quadratic(factors, mode, {})
        factors[mode] = update(problem, factors[mode], update.init(block))[0]
    return factors


def _least_loss(data: Any, factors: Sequence[Array]) -> float:
    weights = data.backend.from_numpy(_best_weights(data, factors), data.like)
    return float(np.nan_to_num(data.loss(CPTensor(weights, tuple(factors))), nan=np.inf))


def _first_guess(problem: Problem, rough: CPTensor, given: bool) -> list[Any]:
    """Return each group's parameters on the host, and the weights."""
    data, backend, groups, forms = problem.data, problem.data.backend, problem.groups, problem.forms
    factors = list(rough.factors)
    weighted = next((m for m, stack in enumerate(problem.stacks) if not stack.terms), None)
    if weighted is not None:
        factors[weighted] = factors[weighted] * rough.weights
    for group, form in zip(groups, forms, strict=True):
        if (
            form
            and form.tells_columns_apart
            and not given
            and not any(s.held for s in problem.stacks)
        ):
            order = backend.indices(
                form.arrangement(backend.to_numpy(factors[group[0][0]])), data.like
            )
            factors, given = [take_rows(each, order, 1) for each in factors], True
    loose, found = [mode for mode, stack in enumerate(problem.stacks) if not stack.terms], {}
    # One group after another takes its structure, and the modes that are still free follow it.
    for at, (group, form) in enumerate(zip(groups, forms, strict=True)):
        if form is None and len(group) == 1:
            continue
        block, loose = factors[group[0][0]], [m for m in loose if m not in dict(group)]
        if form is None:
            block = block if problem.stacks[group[0][0]].terms else unit_columns(block)[0]
            factors = _following(data, factors, group, block, loose)
            continue
        guesses = form.estimates(np.array(backend.to_numpy(block)), _signal(factors, group[0][0]))
        blocks = (
            form.factor(backend.from_numpy(g, data.like), tuple(block.shape)) for g in guesses
        )
        rivals = [_following(data, factors, group, each, loose) for each in blocks]
        best = int(np.argmin([_least_loss(data, each) for each in rivals])) if rivals[1:] else 0
        found[at], factors = guesses[best], rivals[best]
    for mode in loose:
        factors[mode] = unit_columns(factors[mode])[0]
    parts = [
        found.get(at, backend.to_numpy(factors[g[0][0]]).ravel()) for at, g in enumerate(groups)
    ]
    return [*parts, _best_weights(data, factors)]


def structure_of(problem: Problem, rough: CPTensor, *, given: bool) -> Structure:
    """Return the unknowns of a problem, started near a model. Sparse data has its orders."""
    data, rank, groups, forms = problem.data, problem.rank, problem.groups, problem.forms
    backend, (*parts, weights), tables = data.backend, _first_guess(problem, rough, given), []
    stacks = [problem.stacks[group[0][0]] for group in groups]
    for stack, part in zip(stacks, parts, strict=True):
        low, high, *free = limits(stack, rank)
        tables.append(np.column_stack(np.broadcast_arrays(low, high, np.resize(free, len(part)))))
    # Weights are positive where no factor could take over their sign, and a constraint means that.
    positive = not any(f is None and s.all("sign_free") for f, s in zip(forms, stacks, strict=True))
    positive = (
        positive and any(stack.terms for stack in stacks) and not backend.is_complex(data.like)
    )
    tables.append(np.tile([0.0 if positive else -math.inf, math.inf, 1.0], (rank, 1)))
    hermitian = all(2 * sum(flip for _, flip in group) == len(group) for group in groups)
    weights = np.abs(weights) if positive else weights.real if hermitian else weights
    if is_complete(data):
        loss = None
        coverage = [backend.real(backend.from_numpy([1.0], data.like))] * (len(groups) + 1)
    else:
        loss = None if isinstance(data, Partitioned) else Squares().for_gradients(1.0, 1.0)
        rows, whole = unstacked(row_coverage(data), data.shape)
        coverage = [whole if form else rows[g[0][0]] for g, form in zip(groups, forms, strict=True)]
        coverage.append(whole)
    return Structure(
        Objective(loss, ()),
        forms,
        Box.of_table(np.concatenate(tables), data.like),
        tuple(coverage),
        backend.from_numpy(np.concatenate([*parts, weights])[:, None], data.like),
        tuple(groups),
        (*map(len, parts), rank),
        data.shape,
        hermitian,
        any(isinstance(form, Parametric) for form in forms),
    )


def finished(
    problem: Problem, structure: Structure, variables: Array
) -> tuple[CPTensor, dict[int, Array]]:
    """Return the model, normalised as far as its structure allows, and the forms' parameters."""
    backend, (blocks, weights) = backend_of(variables), structure.blocks(variables)
    xp, absorbers = backend.xp, []
    for at, (group, form) in enumerate(zip(problem.groups, problem.forms, strict=True)):
        stack, net = problem.stacks[group[0][0]], sum(1 - 2 * flip for _, flip in group)
        if form is None and stack.all("scale_free"):
            blocks[at], lengths = unit_columns(blocks[at])
            weights = weights * lengths ** len(group)
        if form is None and stack.all("sign_free"):
            phases = leading_phases(blocks[at])
            blocks[at], weights = blocks[at] / phases, weights * phases**net
            if net % 2 or (net and backend.is_complex(weights)):
                absorbers.append((len(group), group[0][0], at, net))
    if absorbers:
        *_, at, net = min(absorbers)
        phases = phases_of(weights)
        blocks[at] = blocks[at] * (phases ** (1 / net) if backend.is_complex(weights) else phases)
    weights = (
        xp.abs(weights)
        if absorbers
        else backend.real(weights)
        if structure.real_weights
        else weights
    )
    terms = (*filter(None, problem.forms), *(t for stack in problem.stacks for t in stack.terms))
    if not any(term.tells_columns_apart for term in terms):
        order = xp.argsort(-xp.abs(weights), stable=True)
        blocks = [take_rows(block, order, 1) for block in blocks]
        weights = take_rows(weights, order)
    each = zip(problem.groups, problem.forms, structure.parts(variables), blocks, strict=False)
    parameters = {
        mode: form.reported(*(backend.conj(own) if flip else own for own in (part, block)))
        for group, form, part, block in each
        if form is not None
        for mode, flip in group
    }
    return CPTensor(weights, tuple(structure.by_mode(blocks))), parameters
