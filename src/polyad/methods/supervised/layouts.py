"""The least-squares problem of each block of a regression's coefficients.

A sweep reads the samples twice: once for the first half of their modes, and once for the rest.
"""

import functools
import operator
from collections.abc import Sequence
from typing import Any

from polyad.algebra.contractions import mttkrp, multiply_axes, multiply_axis
from polyad.algebra.implicit import as_matrix
from polyad.algebra.products import khatri_rao_rows
from polyad.algebra.tree import halve
from polyad.algebra.unfolding import fibres, unfold
from polyad.backend import Array, backend_of, record, static
from polyad.data.base import Quadratic
from polyad.methods.supervised.pairs import Pairs
from polyad.models.cp import CPTensor
from polyad.models.tucker import TuckerTensor


def _half(samples: Array, mode: int) -> range:
    """Return the modes that share a pass over the samples with this one."""
    order = samples.ndim - 1
    cut = halve(tuple(samples.shape[1:])) if order > 2 else 1
    return range(cut) if mode < cut else range(cut, order)


def _by_component(samples: Array, factors: Sequence[Array], half: range) -> Array:
    """Contract the modes outside a half with each component, leaving (samples, rank, entries)."""
    backend, count = backend_of(samples), samples.shape[0]
    xp, others = backend.xp, [f for mode, f in enumerate(factors) if mode not in half]
    if not others:
        return xp.broadcast_to(samples[:, None, :], (count, *factors[0].mT.shape))
    rows = khatri_rao_rows(others)
    if half.start:
        return backend.product(rows, backend.reshape(samples, (count, rows.shape[1], -1)))
    part = backend.product(rows, backend.reshape(samples, (-1, rows.shape[1], 1)), rank_first=True)
    return xp.permute_dims(xp.reshape(part[:, :, 0].mT, (rows.shape[0], count, -1)), (1, 0, 2))


def _but_for(part: Array, factors: Sequence[Array], mode: int) -> Array:
    """Contract the rest of a half too, but for one mode, leaving (samples, rank, size)."""
    xp, front = backend_of(part).xp, part.shape[:2]
    if before := factors[:mode]:
        rows = khatri_rao_rows(before)[:, None, :]
        part = (rows @ xp.reshape(part, (*front, rows.shape[2], -1)))[:, :, 0, :]
    if after := factors[mode + 1 :]:
        columns = khatri_rao_rows(after)[:, :, None]
        part = (xp.reshape(part, (*front, -1, columns.shape[1])) @ columns)[..., 0]
    return part


def _squares(matrix: Array) -> Array:
    return backend_of(matrix).xp.vecdot(matrix, matrix)


def _evening(squares: Sequence[Array]) -> tuple[list[Array], Array]:
    """Return multipliers with a product of one that equal some lengths, and the squares saved."""
    xp = backend_of(squares[0]).xp
    stacked = xp.stack(list(squares))
    common = xp.prod(stacked ** (1 / len(squares)), axis=0)
    alive = xp.min(stacked, axis=0) > xp.finfo(stacked.dtype).smallest_normal ** 0.5
    ratios = xp.where(alive, common / stacked, 1.0)
    return list(xp.unstack(xp.sqrt(ratios))), xp.sum(stacked * (1 - ratios))


def _mixing(left: Array, right: Array) -> tuple[Array, Array, Array]:
    """Return the matrix and its inverse that leave ``left.T @ right`` the fewest squares.

    They go between the two. The third result is the squares saved.
    """
    backend, grams = backend_of(left), (left @ left.mT, right @ right.mT)
    xp, limits = backend.xp, backend.xp.finfo(left.dtype)
    before = backend.dot(left, left) + backend.dot(right, right)
    # A floor keeps the matrix invertible where a direction has vanished.
    floor = (before * limits.eps**0.5 + limits.eps**2) * backend.eye(left.shape[0], left)
    lower = xp.linalg.cholesky(grams[0] + floor)
    values, vectors = xp.linalg.eigh(lower.mT @ (grams[1] + floor) @ lower)
    roots = xp.maximum(values, floor[0, 0] ** 2) ** 0.25
    inner = (lower @ vectors / roots).mT
    outer = xp.linalg.inv(inner)
    after = backend.dot(outer, grams[0] @ outer) + backend.dot(inner, inner @ grams[1])
    return outer, inner, before - after


@record
class CPLayout:
    """The factors of the samples' modes, each as one row, and then those of the targets'."""

    rank: int = static()
    inputs: int = static()

    def _packed(self, factors: Sequence[Array]) -> list[Array]:
        rows = (backend_of(f).xp.reshape(f.mT, (1, -1)) for f in factors[: self.inputs])
        return [*rows, *factors[self.inputs :]]

    def _factors(self, blocks: Sequence[Array]) -> list[Array]:
        rows = (backend_of(b).xp.reshape(b, (self.rank, -1)).mT for b in blocks[: self.inputs])
        return [*rows, *blocks[self.inputs :]]

    def blocks(self, model: CPTensor) -> list[Array]:
        """Return a model's matrices. Its weights are ones."""
        return self._packed(model.factors)

    def model(self, blocks: Sequence[Array]) -> CPTensor:
        """Return the model of some matrices."""
        return CPTensor(None, tuple(self._factors(blocks)))

    def balanced(self, *sets: Sequence[Array]) -> tuple[list[list[Array]], Array]:
        """Rescale sets of blocks so that the first has fewer squares. Return those saved too."""
        each = [self._factors(blocks) for blocks in sets]
        scales, saved = _evening([_squares(factor.mT) for factor in each[0]])
        return [self._packed(list(map(operator.mul, f, scales))) for f in each], saved

    def quadratic(self, data: Pairs, blocks: Sequence[Array], at: int, memo: Any) -> Quadratic:
        """Return the problem of one matrix, with the others held."""
        xp, factors, count = data.backend.xp, self._factors(blocks), data.samples.shape[0]
        inputs, outputs = factors[: self.inputs], factors[self.inputs :]
        if at < self.inputs:
            half = _half(data.samples, at)
            if at == half.start:
                memo["part"] = _by_component(data.samples, inputs, half)
            design = _but_for(memo["part"], inputs[half.start : half.stop], at - half.start)
            memo["design"] = data.treated(xp.reshape(design, (count, -1)))
        flat = memo["design"]
        if not outputs:
            return data.problem(flat.mT @ flat, data.targets[None, :] @ flat)
        design, own = xp.reshape(flat, (count, self.rank, -1)), max(at - self.inputs + 1, 0)
        parts = [xp.vecdot(design, inputs[min(at, self.inputs - 1)].mT), *outputs]
        grams = (each.mT @ each for index, each in enumerate(parts) if index != own)
        gram, rhs = functools.reduce(operator.mul, grams), mttkrp(data.targets, parts, own)
        if own:
            return data.problem(gram, rhs)
        products = xp.reshape(flat.mT @ flat, design.shape[1:] * 2) * gram[:, None, :, None]
        rhs = xp.reshape(xp.sum(design * rhs[:, :, None], axis=0), (1, -1))
        return data.problem(xp.reshape(products, (flat.shape[1], -1)), rhs)


@record
class TuckerLayout:
    """The factors, each as one row, and then the core, with a row for each target."""

    ranks: tuple[int, ...] = static()
    outputs: tuple[int, ...] = static()

    def _packed(self, core: Array, factors: Sequence[Array]) -> list[Array]:
        reshape = backend_of(core).xp.reshape
        return [*(reshape(f, (1, -1)) for f in factors), reshape(core, (core.shape[0], -1))]

    def _parts(self, blocks: Sequence[Array]) -> tuple[Array, list[Array]]:
        """Return the core, with the targets first, and the factors."""
        reshape = backend_of(blocks[0]).xp.reshape
        factors = [reshape(b, (-1, rank)) for b, rank in zip(blocks, self.ranks, strict=False)]
        return reshape(blocks[-1], (-1, *self.ranks)), factors

    def blocks(self, model: TuckerTensor) -> list[Array]:
        """Return a model's matrices."""
        xp = model.backend.xp
        core = xp.moveaxis(xp.reshape(model.core, (*self.ranks, -1)), -1, 0)
        return self._packed(core, list(model.matrices.values()))

    def model(self, blocks: Sequence[Array]) -> TuckerTensor:
        """Return the model of some matrices. The targets' modes have no factors."""
        xp, factors = backend_of(blocks[0]).xp, self._parts(blocks)[1]
        core = xp.reshape(blocks[-1].mT, (*self.ranks, *self.outputs))
        return TuckerTensor(core, (*factors, *[None] * len(self.outputs)))

    def balanced(self, *sets: Sequence[Array]) -> tuple[list[list[Array]], Array]:
        """Rescale sets of blocks so that the first has fewer squares. Return those saved too."""
        each, saved = list(map(self._parts, sets)), 0
        for mode in range(len(self.ranks)):
            core, factors = each[0]
            outer, inner, gain = _mixing(factors[mode].mT, as_matrix(fibres(core, mode + 1)))
            saved = saved + gain
            each = [
                (multiply_axis(c, inner, mode + 1), [*f[:mode], f[mode] @ outer, *f[mode + 1 :]])
                for c, f in each
            ]
        return [self._packed(*parts) for parts in each], saved

    def quadratic(self, data: Pairs, blocks: Sequence[Array], at: int, memo: Any) -> Quadratic:
        """Return the problem of one matrix, with the others held."""
        xp, (core, factors), count = data.backend.xp, self._parts(blocks), data.samples.shape[0]
        half, targets = _half(data.samples, min(at, len(factors) - 1)), data.targets
        targets = xp.reshape(targets, (count, -1)).mT
        if at == half.start:
            others = {mode + 1: f.mT for mode, f in enumerate(factors) if mode not in half}
            memo["part"] = data.treated(multiply_axes(data.samples, others))
        design = multiply_axes(memo["part"], {m + 1: factors[m].mT for m in half if m != at})
        if at == len(factors):
            flat = xp.reshape(design, (count, -1))
            return data.problem(flat.mT @ flat, targets @ flat)
        rows = xp.reshape(xp.moveaxis(design, at + 1, 1), (count * factors[at].shape[0], -1))
        gram, rhs = 0, 0
        for target in range(core.shape[0]):
            flat = xp.reshape(rows @ unfold(core[target, ...], at).mT, (count, -1))
            gram, rhs = gram + flat.mT @ flat, rhs + targets[target : target + 1, :] @ flat
        return data.problem(gram, rhs)
