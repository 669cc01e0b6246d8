"""The unknowns of Gauss-Newton where factors are shared, parametric or bounded, or data is missing.

They are one column: the parameters of each group of modes, and then the weights.
"""

import itertools
from collections.abc import Callable, Sequence
from typing import Any

from polyad.algebra.tree import Memo, others_gram
from polyad.backend import Array, backend_of, record, static
from polyad.constraints.form import Form, Linearised
from polyad.methods.cp.box import Box
from polyad.methods.cp.normal import curvature
from polyad.methods.cp.objective import Objective, Point
from polyad.methods.cp.symmetry import Group
from polyad.models.cp import CPTensor
from polyad.optim.conjugate import conjugate_gradients


def _plain(factor: Array) -> Linearised:
    xp = backend_of(factor).xp
    return Linearised(
        lambda step: xp.reshape(step, factor.shape),
        lambda gradient: xp.reshape(gradient, (-1,)),
        lambda weights: xp.reshape(xp.broadcast_to(weights, factor.shape), (-1,)),
    )


def _block_scaling(
    slope: Linearised, gram: Array, seen: Array, damping: Array, plain: bool
) -> tuple[Array, Callable[[Array], Array]]:
    """Return one group's damping, and its preconditioner: the Gram matrix if `plain`."""
    backend = backend_of(gram)
    own = backend.real(backend.xp.linalg.diagonal(gram))
    tiny = float(backend.xp.finfo(own.dtype).smallest_normal) ** 0.7
    own = own + tiny
    pull = slope.diagonal(damping * own * seen)
    if plain:
        inverse = backend.inverse(gram + damping * own * backend.eye(gram.shape[0], gram))
        return pull, lambda residual: slope.backward(slope.forward(residual) @ inverse / seen)
    whole = slope.diagonal(own * seen) + pull
    return pull, lambda residual: residual / (whole + tiny)


@record
class Structure:
    """How factors follow from the unknowns. A group without a form has a factor's entries.

    `coverage` is the share of the entries that are observed, for each group's rows or for all.
    """

    objective: Objective
    forms: tuple[Form | None, ...]
    box: Box
    coverage: tuple[Array, ...]
    first: Array  # The unknowns of the start.
    groups: tuple[Group, ...] = static()
    counts: tuple[int, ...] = static()
    shape: tuple[int, ...] = static()
    real_weights: bool = static()
    eager: bool = static()

    def variables(self, start: CPTensor) -> Array:
        """Return the unknowns of the start."""
        return self.first

    def parts(self, variables: Array) -> list[Array]:
        """Return each group's parameters, and the weights."""
        edges = itertools.pairwise((0, *itertools.accumulate(self.counts)))
        return [variables[first:stop, 0] for first, stop in edges]

    def blocks(self, variables: Array) -> tuple[list[Array], Array]:
        """Return each group's factor, and the weights."""
        *parts, weights = self.parts(variables)
        xp = backend_of(weights).xp
        shapes = [(self.shape[g[0][0]], self.counts[-1]) for g in self.groups]
        each = zip(self.forms, parts, shapes, strict=True)
        return [
            xp.reshape(p, s) if form is None else form.factor(p, s) for form, p, s in each
        ], weights

    def by_mode(self, blocks: Sequence[Array]) -> list[Array]:
        """Return each mode's factor, from each group's."""
        conj, pairs = backend_of(blocks[0]).conj, zip(self.groups, blocks, strict=True)
        found = {
            mode: conj(block) if flip else block for group, block in pairs for mode, flip in group
        }
        return [found[mode] for mode in range(len(self.shape))]

    def _linearised(self, variables: Array) -> tuple[list[Array], Any, Any, list[Linearised]]:
        """Return the factors, the first with the weights; their derivative; and its adjoint."""
        backend, (blocks, weights) = backend_of(variables), self.blocks(variables)
        each = zip(self.forms, self.parts(variables), blocks, strict=False)
        slopes = [_plain(b) if form is None else form.linearised(p, b) for form, p, b in each]
        xp, (first, *others) = backend.xp, self.by_mode(blocks)

        def forward(step: Array) -> list[Array]:
            *parts, along = self.parts(step)
            head, *rest = self.by_mode([s.forward(p) for s, p in zip(slopes, parts, strict=True)])
            return [head * weights + first * along, *rest]

        def backward(gradients: Sequence[Array]) -> Array:
            along = xp.sum(backend.conj(first) * gradients[0], axis=0)
            along = xp.astype(backend.real(along), along.dtype) if self.real_weights else along
            gradients = [gradients[0] * backend.conj(weights), *gradients[1:]]
            sums = (
                sum(backend.conj(gradients[m]) if flip else gradients[m] for m, flip in g)
                for g in self.groups
            )
            parts = (slope.backward(total) for slope, total in zip(slopes, sums, strict=True))
            return xp.concat([*parts, along])[:, None]

        return [first * weights, *others], forward, backward, slopes

    def point(self, data: Any, variables: Array) -> Point:
        """Evaluate a model."""
        variables = self.box.clipped(variables)
        factors, _, backward, _ = self._linearised(variables)
        value, gradients, error = self.objective.by_factor(data, factors)
        return Point(variables, value, backward(gradients), error)

    def _scaling(
        self, point: Point, slopes: Sequence[Linearised], damping: Array
    ) -> tuple[Array, Callable[[Array], Array]]:
        """Return what damps each unknown, and an approximate inverse of the damped system."""
        backend, (blocks, weights), memo = backend_of(damping), self.blocks(point.stacked), Memo()
        xp, factors = backend.xp, [*self.by_mode(blocks), weights[None, :]]
        grams = [others_gram(factors, mode, memo) for mode in range(len(factors))]
        groups = (*self.groups, ((len(self.shape), False),))
        grams = [sum(backend.conj(grams[m]) if flip else grams[m] for m, flip in g) for g in groups]
        energy = backend.real(xp.linalg.diagonal(grams[-1]) * weights * backend.conj(weights))
        # As for free factors, components below the residual take more damping.
        error = backend.at_least(point.error, 0.0) / xp.mean(self.coverage[-1])
        extra = 1 + error / (energy + 1e-4 * error + 1e-30)
        forms, slopes = (*self.forms, None), (*slopes, _plain(factors[-1]))
        dampings = [*[damping * extra] * len(self.groups), damping]
        plain = [form is None and self.box.low is None for form in forms]
        pulls, solves = zip(
            *map(_block_scaling, slopes, grams, self.coverage, dampings, plain), strict=True
        )

        def precondition(residual: Array) -> Array:
            *parts, along = (
                solve(p) for solve, p in zip(solves, self.parts(residual), strict=True)
            )
            along = xp.astype(backend.real(along), along.dtype) if self.real_weights else along
            return xp.concat([*parts, along])[:, None]

        return xp.concat(pulls)[:, None], precondition

    def planned(self, data: Any, point: Point, damping: Array) -> tuple[Array, Array]:
        """Return a damped step within the bounds, and the fall that it promises."""
        backend, moves = data.backend, self.box.open(point.stacked, point.gradient)
        factors, forward, backward, slopes = self._linearised(point.stacked)
        curved = curvature(data, factors)
        pull, precondition = self._scaling(point, slopes, damping)
        step = conjugate_gradients(
            lambda step: (backward(curved(forward(step))) + pull * step) * moves,
            lambda residual: precondition(residual) * moves,
            -point.gradient * moves,
            60,
            1e-3,
        )
        # What the bounds cut off is still promised, so that a step which they spoil is no end.
        return step, backend.dot(step, pull * step - point.gradient) / 2

    def model(self, variables: Array) -> "Structured":
        """Return the model of some unknowns."""
        blocks, weights = self.blocks(variables)
        return Structured(weights, tuple(self.by_mode(blocks)), variables)


@record
class Structured(CPTensor):
    """A model that remembers its unknowns."""

    variables: Array
