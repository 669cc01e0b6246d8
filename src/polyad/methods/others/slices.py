"""PARAFAC2 with constrained profiles: the CP sweep, with those of all slices as one factor."""

import dataclasses
import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from polyad.algebra.implicit import adjoint
from polyad.algebra.scaling import phases_of
from polyad.algebra.subspace import eigenpairs
from polyad.algebra.tree import Memo, forget
from polyad.backend import Array, backend_of, record, static
from polyad.constraints.base import Constraint, Penalty, Regular
from polyad.constraints.form import Form
from polyad.constraints.known import Fixed, Linear
from polyad.constraints.stack import Stack
from polyad.data.base import Quadratic
from polyad.data.dense import Dense
from polyad.engine.stopping import Advance
from polyad.methods.cp.alternating import State
from polyad.methods.cp.constrained import Constrained
from polyad.models.base import take_rows
from polyad.models.cp import CPTensor, column_gram
from polyad.models.parafac2 import Parafac2Tensor


def stacked(block: Array, count: int) -> Array:
    """Return the rows of so many slices as a stack of matrices."""
    return backend_of(block).reshape(block, (count, -1, block.shape[-1]))


def flat(stack: Array) -> Array:
    """Undo `stacked`."""
    return backend_of(stack).reshape(stack, (-1, stack.shape[-1]))


def flattened(model: Parafac2Tensor) -> CPTensor:
    """Return the factors as the sweep holds them."""
    scores, profiles, loadings = model.factors
    weights = model.weights
    return CPTensor(abs(weights), (scores * phases_of(weights), flat(profiles), loadings))


def folded(model: CPTensor, lengths: tuple[int, ...]) -> Parafac2Tensor:
    """Undo `flattened`."""
    scores, profiles, loadings = model.factors
    return Parafac2Tensor(
        model.weights, (scores, stacked(profiles, len(lengths)), loadings), lengths
    )


def polar(matrices: Array) -> Array:
    """Return the nearest matrices with orthonormal columns."""
    left, _, right = backend_of(matrices).compute_svd(matrices)
    return left @ right


def common_root(stack: Array) -> Array:
    """Return a square matrix with the mean of the slices' Gram matrices."""
    vectors, roots = eigenpairs(adjoint(flat(stack)) @ flat(stack) / stack.shape[0])
    return adjoint(vectors * roots)


class _BySlice(Quadratic):
    """The problem of the profiles, with one Gram matrix for each slice."""

    __slots__ = ()

    def times(self, factor: Array) -> Array:
        return flat(stacked(factor, self.gram.shape[0]) @ self.gram)


@record
class Slices:
    """A tensor of padded slices, in the order of its modes."""

    dense: Dense
    energy: float

    def quadratic(self, factors: Sequence[Array], mode: int, memo: Memo) -> Quadratic:
        """Return the problem of the scores, the profiles or the loadings."""
        backend, array, (scores, profiles, loadings) = self.dense.backend, self.dense.array, factors
        forget(memo, mode)
        stack, weighted = stacked(profiles, array.shape[0]), scores[:, None, :]
        if mode == 2:
            whole = flat(stack * weighted)
            return Quadratic(
                column_gram(whole), flat(array).mT @ backend.conj(whole) * self.dense.gain
            )
        if ("projected", (2,)) not in memo:
            memo["projected", (2,)] = stacked(
                flat(array) @ (backend.conj(loadings) * self.dense.gain), array.shape[0]
            )
        projected, shared = memo["projected", (2,)], column_gram(loadings)
        if mode == 0:
            return Quadratic(
                column_gram(stack) * shared, backend.xp.sum(projected * backend.conj(stack), axis=1)
            )
        return _BySlice(column_gram(weighted) * shared, flat(projected * backend.conj(weighted)))


@record
class Tied:
    """ADMM with a copy of the profiles for their common Gram matrix, and one for each chain."""

    stack: Stack
    count: int = static()

    def init(self, block: Array) -> Any:
        """Return the dual variables."""
        return (stacked(block * 0, self.count),) * (1 + len(self.stack.chains))

    def solve(
        self, problem: Quadratic, block: Array, scales: Array, carry: Any
    ) -> tuple[Array, Any, Any]:
        """Return the new block, the dual variables, and the squared distance from feasibility."""
        backend, rho, first = backend_of(block), 2 * problem.curvature, stacked(block, self.count)
        inverse = backend.inverse(
            problem.gram + rho * len(carry) * backend.eye(block.shape[1], block)
        )
        base = stacked(problem.rhs, self.count) @ inverse

        def iterate(_: Any, state: Any) -> Any:
            _, copies, duals = state
            free = base + functools.reduce(operator.add, (*copies, *duals)) @ inverse * rho
            aim, *aims = (free - dual for dual in duals)
            bases = polar(aim @ adjoint(common_root(copies[0])))
            common = bases @ (adjoint(flat(bases)) @ flat(aim) / self.count)
            others = (
                self.stack.prox(k, flat(each), 1 / rho, scales) for k, each in enumerate(aims)
            )
            copies = (common, *(stacked(each, self.count) for each in others))
            return free, copies, tuple(map(operator.sub, copies, (aim, *aims)))

        free, copies, duals = backend.loop(3, iterate, (first, (first,) * len(carry), carry))
        gap = sum(backend.dot(copy - free, copy - free) for copy in copies)
        return flat(copies[-1]), duals, rho * gap


class _OnEachSlice(Regular):
    """A constraint on columns, applied to the slices of each length side by side."""

    term: Any
    groups: tuple[Array, ...]  # For each length, the rows of its slices: (length, slices).
    places: Array  # Each row's place among all of those, or their count for padding.

    def _each(self, function: Callable[[Array], Array], block: Array) -> list[Array]:
        xp = backend_of(block).xp
        picked = (
            (take_rows(block, xp.reshape(rows, (-1,))), rows.shape[0]) for rows in self.groups
        )
        return [function(xp.reshape(rows, (length, -1))) for rows, length in picked]

    def prox(self, block: Array, step: Any, scales: Array) -> Array:
        xp = backend_of(block).xp
        parts = self._each(
            lambda part: self.term.prox(part, step, xp.ones_like(abs(part[0, :]))), block
        )
        rows = [xp.reshape(part, (-1, block.shape[1])) for part in parts]
        return take_rows(xp.concat([*rows, block[:1, :] * 0]), self.places)

    hard = property(operator.attrgetter("term.hard"))
    sign_free = property(operator.attrgetter("term.sign_free"))


@record
class _SetOnEach(_OnEachSlice):
    term: Any
    groups: tuple[Array, ...]
    places: Array


@record
class _PenaltyOnEach(_SetOnEach, Penalty):
    degree = property(operator.attrgetter("term.degree"))

    def __post_init__(self) -> None:
        pass

    def shares(self, block: Array) -> Array:
        xp = backend_of(block).xp
        parts = (
            xp.reshape(part, (-1, block.shape[1])) for part in self._each(self.term.shares, block)
        )
        return xp.sum(xp.concat(list(parts)), axis=0)


def by_slice(
    stack: Stack, given: Sequence[Constraint], lengths: Sequence[int], like: Array
) -> Stack:
    """Return the constraints of the varying mode, on the profiles of all slices."""
    untaken = (
        t
        for t in given
        if not (t.columnwise and t.scale_free) or isinstance(t, Fixed | Linear | Form)
    )
    if names := sorted({type(term).__name__ for term in untaken}):
        raise ValueError(f"the varying mode cannot take {names}; put them on mode 0 or 2")
    rows = np.arange(len(lengths) * max(lengths)).reshape(len(lengths), -1)
    groups = [rows[np.equal(lengths, length), :length].T for length in sorted(set(lengths))]
    order = np.concat([group.ravel() for group in groups])
    places = np.full(rows.size, len(order))
    places[order] = np.arange(len(order))
    *on_device, places = (backend_of(like).indices(each, like) for each in (*groups, places))

    def wrapped(term: Constraint) -> Constraint:
        if term.entrywise:
            return term
        return (_PenaltyOnEach if isinstance(term, Penalty) else _SetOnEach)(
            term, tuple(on_device), places
        )

    return dataclasses.replace(
        stack, chains=tuple(tuple(map(wrapped, chain)) for chain in stack.chains)
    )


@record
class Parafac2Sweep:
    """The constrained CP sweep, between the forms that the driver and that sweep use."""

    inner: Constrained
    lengths: tuple[int, ...] = static()
    name: str = static(default="als")

    def init(self, data: Dense, start: Parafac2Tensor) -> State:
        """Return the state before the first sweep."""
        return self.inner.init(data, flattened(start))

    def step(self, data: Dense, state: State) -> tuple[State, Advance]:
        """Update the scores, the profiles and the loadings."""
        return self.inner.step(Slices(data, data.energy), state)  # type: ignore[arg-type]

    def model(self, state: State) -> Parafac2Tensor:
        """Return the model."""
        return folded(self.inner.current(state), self.lengths)

    current = model
