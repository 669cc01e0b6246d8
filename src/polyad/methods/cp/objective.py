"""The objective of a CP model and its gradient, as functions of one matrix.

That matrix is the factors, one above the other, with the weights as a last row.
"""

import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

from polyad.algebra.scaling import unit_columns
from polyad.algebra.tree import Memo, others_sums
from polyad.backend import Array, backend_of, record, static
from polyad.constraints.base import squares
from polyad.constraints.stack import Stack
from polyad.data.entrywise import parts, unlisted_energy
from polyad.data.partitioned.base import Partitioned
from polyad.losses.base import Rescaled
from polyad.methods.cp.constrained import penalty_of
from polyad.models.cp import CPTensor


class Point(NamedTuple):
    """A model, the objective and its gradient there, and the squared error."""

    stacked: Array
    value: Array
    gradient: Array
    error: Array


def stacked(model: CPTensor) -> Array:
    """Return the matrix of a model."""
    xp = model.backend.xp
    return xp.concat([*model.factors, xp.astype(model.weights, model.dtype)[None, :]])


def unstacked(matrix: Array, shape: Sequence[int]) -> tuple[list[Array], Array]:
    """Return the factors and the weights in a matrix."""
    edges = itertools.pairwise((0, *itertools.accumulate(shape)))
    return [matrix[a:b, :] for a, b in edges], backend_of(matrix).real(matrix[-1, :])


def folded(matrix: Array, shape: Sequence[int]) -> list[Array]:
    """Return the factors in a matrix, the first of them times the weights."""
    (first, *others), weights = unstacked(matrix, shape)
    return [first * weights, *others]


def least_squares(data: Any, factors: list[Array], memo: Memo) -> tuple[Array, list[Array], Array]:
    """Return half the squared error, its gradients, and that error, from each factor's problem."""
    each = (data.quadratic(factors, mode, memo) for mode in range(len(factors)))
    problems, gradients = (
        data.quadratics(factors, memo) if isinstance(data, Partitioned) else each,
        [],
    )
    for problem, factor in zip(problems, factors, strict=True):
        gradients.append(problem.times(factor) - problem.rhs)
    error = data.energy + data.backend.dot(factors[-1], gradients[-1] - problem.rhs)
    return error / 2, gradients, error


@record
class Objective:
    """The sum of a loss over the entries, with any ridges. No loss means half the squares.

    A `ridge` is a fixed one on the columns of one `mode`.
    """

    loss: Rescaled | None
    stacks: tuple[Stack, ...]
    ridge: Array | None = None
    mode: int = static(default=0)

    def _by_entry(
        self, data: Any, factors: list[Array], loss: Rescaled
    ) -> tuple[Array, list[Array], Array]:
        backend, model = data.backend, CPTensor._of(factors)
        gradients, value, error = list(map(backend.xp.zeros_like, factors)), 0, 0
        conjugates = list(map(backend.conj, factors))
        for part in parts(data, model):
            values = part.weighted(loss.value(part.values, part.fitted))
            slopes, memo = part.weighted(loss.derivative(part.values, part.fitted)), Memo()
            if data.has_unlisted_zeros:
                # The loss is linear at zero: take every entry as a zero, and correct the listed.
                values, slopes = values - part.fitted / loss.ratio, slopes - 1 / loss.ratio
                value = value + backend.xp.sum(others_sums(factors, None)) / loss.ratio
                sums = (others_sums(factors, mode) / loss.ratio for mode in range(len(factors)))
                gradients = [each + own for each, own in zip(gradients, sums, strict=True)]
            value = value + backend.xp.sum(values)
            error = error + part.squared_error() + unlisted_energy(data, model, part)
            for mode, total in enumerate(gradients):
                where = (part.block, conjugates, mode, memo)
                gradients[mode] = data.add_contracted(total, slopes, *where)
        return value, gradients, error

    def by_factor(self, data: Any, factors: list[Array]) -> tuple[Array, list[Array], Array]:
        """Return the loss of a model without weights, its gradients, and the squared error."""
        return (
            least_squares(data, factors, {})
            if self.loss is None
            else self._by_entry(data, factors, self.loss)
        )

    def __call__(self, data: Any, matrix: Array) -> Point:
        """Evaluate a model."""
        backend, factors = data.backend, folded(matrix, data.shape)
        xp, (plain, weights) = backend.xp, unstacked(matrix, data.shape)
        value, gradients, error = self.by_factor(data, factors)
        if any(stack.penalized for stack in self.stacks):
            units, lengths = zip(*map(unit_columns, factors), strict=True)
            sizes = xp.prod(xp.stack(lengths), axis=0)
            penalty, ridge = penalty_of(self.stacks, units, sizes, None)
            pulls = (ridge * squares(sizes / backend.at_least(own, 1e-30)) for own in lengths)
            gradients = [g + pull * f for g, pull, f in zip(gradients, pulls, factors, strict=True)]
            value = value + penalty
        along = backend.real(xp.sum(backend.conj(plain[0]) * gradients[0], axis=0, keepdims=True))
        rows = [gradients[0] * weights, *gradients[1:], xp.astype(along, matrix.dtype)]
        if self.ridge is not None:
            pull = plain[self.mode] * self.ridge
            rows[self.mode] = rows[self.mode] + pull
            value = value + backend.dot(pull, plain[self.mode]) / 2
        return Point(matrix, value, xp.concat(rows), error)
