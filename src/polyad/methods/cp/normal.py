"""The Gauss-Newton system of a CP model, which the factors' Gram matrices describe in full."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

from polyad.algebra.implicit import adjoint
from polyad.algebra.tree import Memo
from polyad.backend import Array, backend_of
from polyad.data.intake import is_complete
from polyad.data.partitioned.base import Partitioned
from polyad.models.cp import CPTensor, column_gram
from polyad.optim.conjugate import conjugate_gradients

_LARGEST_DIRECT = 110


def others_products(grams: Array) -> tuple[Array, Array]:
    """Return the products of a stack of Gram matrices that leave out each one, and each pair.

    Those of a pair are zero where the two are the same.
    """
    backend = backend_of(grams)
    xp, modes = backend.xp, backend.xp.arange(grams.shape[0], device=backend.device(grams))
    same = (modes == modes[:, None])[:, :, None, None]
    pairs = xp.prod(xp.where(same[:, None, ...] | same[None, ...], 1.0, grams), axis=2)
    singles = xp.sum(xp.where(same, pairs, 0.0), axis=1)
    return singles, xp.where(same, 0.0, pairs)


def curvature(data: Any, factors: Sequence[Array]) -> Callable[[Sequence[Array]], list[Array]]:
    """Return the product with JᴴJ, where J is the model's derivative at the observed entries."""
    backend = data.backend
    xp, conjugates = backend.xp, list(map(backend.conj, factors))

    def by_entries(steps: Sequence[Array]) -> list[Array]:
        terms = (
            xp.concat([steps[mode] if at == mode else factor for at in range(len(steps))], axis=1)
            for mode, factor in enumerate(factors)
        )
        change, totals = CPTensor(None, tuple(terms)), list(map(xp.zeros_like, factors))
        for block in data.blocks():
            entries, weights, memo = data.fitted_in(change, block), data.weights_in(block), Memo()
            entries = entries if weights is None else entries * weights
            for mode, total in enumerate(totals):
                totals[mode] = data.add_contracted(total, entries, block, conjugates, mode, memo)
        return totals

    if not (is_complete(data) or isinstance(data, Partitioned)):
        return by_entries
    singles, pairs = others_products(xp.stack(list(map(column_gram, factors))))
    if not is_complete(data):
        # The mean over all patterns of holes costs no pass over the blocks. The gradient is exact.
        singles, pairs = singles * data.coverage, pairs * data.coverage

    def by_grams(steps: Sequence[Array]) -> list[Array]:
        overlaps = xp.stack([step.mT @ own for step, own in zip(steps, conjugates, strict=True)])
        mixed = xp.sum(pairs * overlaps, axis=1)
        return [steps[m] @ singles[m, ...] + f @ mixed[m, ...] for m, f in enumerate(factors)]

    return by_grams


def _within_spans(
    units: Array, pairs: Array, damped: Array, inverses: Array, rhs: Array, slack: float
) -> Array:
    """Solve the system of square factors, which are stacked."""
    backend, (order, rank, _) = backend_of(units), units.shape
    xp, conjugates, size = backend.xp, backend.conj(units), order * rank * rank
    if size > _LARGEST_DIRECT:

        def times(steps: Array) -> Array:
            return steps @ damped + units @ xp.sum(pairs * (steps.mT @ conjugates), axis=1)

        return conjugate_gradients(times, lambda each: each @ inverses, rhs, 30 + 3 * rank, slack)
    # The axes are (mode, row, column) of the result, and then of the step.
    left = (
        units[:, :, None, None, None, :]
        * backend.permute(pairs, (0, 3, 1, 2))[:, None, :, :, None, :]
    )
    matrix = left * backend.permute(conjugates, (2, 0, 1))[:, :, :, None]
    eye = backend.reshape(backend.eye(order * rank, units), (order, rank, 1, order, rank, 1))
    matrix = matrix + eye * damped.mT[:, None, :, None, None, :]
    solution = backend.solve(backend.reshape(matrix, (size, size)), backend.reshape(rhs, (size, 1)))
    return backend.reshape(solution, rhs.shape)


def free_step(
    factors: Sequence[Array],
    gradients: Sequence[Array],
    damping: Array,
    error: Array,
    slack: float = 1e-3,
) -> tuple[list[Array], Array]:
    """Return the damped step of unconstrained factors of complete data, and the fall it promises.

    The part of a step outside its factor's span is coupled to nothing, so the system that remains
    is that of square factors, whatever the sizes. It is solved for unit columns.
    """
    backend, rank = backend_of(factors[0]), factors[0].shape[1]
    xp, eye = backend.xp, backend.eye(rank, factors[0])
    # A basis of each span: the factor's own rows, padded, where there are no more than the rank.
    pairs = (
        backend.compute_qr(f) if f.shape[0] > rank else (eye[: f.shape[0], :], None)
        for f in factors
    )
    bases, squares = zip(*pairs, strict=True)
    squares = xp.stack(
        [b.mT @ f if s is None else s for b, s, f in zip(bases, squares, factors, strict=True)]
    )
    lengths = xp.sqrt(xp.sum(backend.real(squares * backend.conj(squares)), axis=1, keepdims=True))
    lengths = backend.at_least(lengths, float(xp.finfo(lengths.dtype).eps))
    units, weights = squares / lengths, xp.prod(lengths, axis=0)
    singles, couplings = others_products(column_gram(units))
    # A step may be as large as the residual, and would be far from linear in a smaller component.
    pull = damping * (1 + error / (weights * weights + 1e-4 * error + 1e-30))
    damped, scales = singles + pull * eye, lengths / weights
    inverses = backend.inverse(damped)
    inside = xp.stack([adjoint(b) @ g for b, g in zip(bases, gradients, strict=True)]) * scales
    solved = _within_spans(units, couplings, damped, inverses, -inside, slack)
    # The whole gradient takes the step of the outside, and the inside is then corrected.
    corrections, outside = (solved + inside @ inverses) * scales, scales.mT * inverses * scales
    steps = [b @ corrections[m, ...] - gradients[m] @ outside[m, ...] for m, b in enumerate(bases)]
    held = pull / (scales * scales)
    falls = (backend.dot(s, s * held[m, ...] - gradients[m]) for m, s in enumerate(steps))
    return steps, functools.reduce(xp.add, falls) / 2
