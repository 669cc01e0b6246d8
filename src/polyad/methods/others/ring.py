"""Tensor rings, by SVD and by ALS (Zhao and others, 2016)."""

import functools
import itertools
import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from polyad.algebra.arguments import as_choice, as_count, as_generator, require_memory
from polyad.algebra.implicit import Unfolding, adjoint
from polyad.algebra.projection import Projection, allowance
from polyad.algebra.subspace import leading_subspace, random_matrix
from polyad.algebra.train import chain, tt_svd
from polyad.algebra.tree import Memo, forget, halve
from polyad.algebra.truncation import Budget, as_ranks
from polyad.backend import Array, backend_of, record, static
from polyad.data.base import Quadratic
from polyad.data.dense import Dense
from polyad.engine.driver import SETTLED, Callback, Controls, direct, precision
from polyad.engine.fit import Fit
from polyad.methods.calls import Given
from polyad.methods.given import adopted, check_init
from polyad.methods.others.sweep import Sweep
from polyad.methods.others.trials import Compressed, Run, call, in_mode_order, swept
from polyad.models.ring import TensorRing
from polyad.models.train import as_rows
from polyad.optim.least_squares import LeastSquares


def _transfer(core: Array) -> Array:
    """Return the sum of each slice's Kronecker product with its conjugate."""
    backend, (left, _, right), rows = backend_of(core), core.shape, as_rows(core)
    gram = backend.reshape(rows.mT @ backend.conj(rows), (left, right, left, right))
    return backend.reshape(backend.permute(gram, (0, 2, 1, 3)), (left * left, right * right))


@record
class Ring:
    """The layout of a ring: each core is a matrix with a row for each index."""

    ranks: tuple[int, ...] = static()

    def blocks(self, model: TensorRing) -> list[Array]:
        """Return a model's matrices."""
        return list(map(as_rows, model.cores))

    def _cores(self, blocks: Sequence[Array]) -> list[Array]:
        backend = backend_of(blocks[0])
        pairs = zip(blocks, itertools.pairwise(self.ranks), strict=True)
        return [backend.permute(backend.reshape(b, (-1, *ranks)), (1, 0, 2)) for b, ranks in pairs]

    def model(self, blocks: Sequence[Array]) -> TensorRing:
        """Return the model of some matrices."""
        return TensorRing(tuple(self._cores(blocks)))

    def _half(self, data: Dense, cores: list[Array], others: range) -> Array:
        """Contract half of the modes, leaving the rest's (left rank, modes, right rank)."""
        backend, merged = data.backend, chain([cores[mode] for mode in others])
        right, size, left = merged.shape
        rows = backend.conj(backend.reshape(backend.permute(merged, (2, 0, 1)), (-1, size)))
        view = backend.reshape(data.array, (1, size, -1) if 0 in others else (-1, size, 1))
        product = backend.permute(backend.product(rows, view, True), (1, 0, 2))
        return backend.permute(backend.reshape(product, (left, right, -1)), (0, 2, 1)) * data.gain

    def quadratic(self, data: Dense, blocks: Sequence[Array], at: int, memo: Memo) -> Quadratic:
        """Return the problem of one core. The data is read twice in a sweep."""
        backend = data.backend
        cores = self._cores(blocks)
        order = len(blocks)
        cut = halve(data.shape)
        own, others = (range(cut), range(cut, order))[:: 1 if at < cut else -1]
        forget(memo, at)
        around = [(at + step) % order for step in range(1, order)]
        for mode in around:
            if ("transfer", (mode,)) not in memo:
                memo["transfer", (mode,)] = _transfer(cores[mode])
        left, size, right = cores[at].shape
        gram = functools.reduce(operator.matmul, (memo["transfer", (mode,)] for mode in around))
        gram = backend.permute(backend.reshape(gram, (right, right, left, left)), (2, 0, 3, 1))
        if ("half", tuple(others)) not in memo:
            memo["half", tuple(others)] = self._half(data, cores, others)
        rest = memo["half", tuple(others)]
        for mode in range(own.start, at):
            matrix = backend.reshape(cores[mode], (-1, self.ranks[mode + 1]))
            rest = adjoint(matrix) @ backend.reshape(rest, (matrix.shape[0], -1))
        for mode in range(own.stop - 1, at, -1):
            matrix = backend.reshape(cores[mode], (self.ranks[mode], -1))
            rest = backend.reshape(rest, (-1, matrix.shape[1])) @ adjoint(matrix)
        rhs = as_rows(backend.reshape(rest, (left, size, right)))
        return Quadratic(backend.reshape(gram, (left * right, -1)), rhs)


def _by_svd(data: Dense, ranks: tuple[int, ...], generator: np.random.Generator) -> TensorRing:
    """Split the first mode's subspace between two bonds; the rest is a train."""
    backend, (size, *sizes), first = data.backend, data.shape, ranks[0]
    most = min(size, math.prod(sizes))
    if first > most:
        raise ValueError(f"'svd' needs a first rank of at most {most}; got {first}. Use 'als'")
    second = min(ranks[1], most // first)
    unfolding = Unfolding.of(data.array, 0)
    basis = leading_subspace(unfolding, generator, rank=first * second).basis
    rest = backend.reshape(unfolding.premultiplied(adjoint(basis)), (first, second, -1))
    head = backend.permute(backend.reshape(basis, (size, first, second)), (1, 0, 2))
    rest, cores = backend.contiguous(backend.permute(rest, (1, 2, 0))), []
    if len(sizes) > 1:
        rest = backend.reshape(rest, (second * sizes[0], *sizes[1:-1], sizes[-1] * first))
        budget = Budget(None, 1, 1, precision(data))
        cores = tt_svd(Projection.of(rest, allowance(rest)), ranks[2:-1], budget, generator)
        cores[0] = backend.reshape(cores[0], (second, sizes[0], -1))
        cores[-1] = backend.reshape(cores[-1], (-1, sizes[-1], first))
    return TensorRing((head, *(cores or [rest]))).scaled(data.gain)


def _run_on(data: Any, ranks: tuple[int, ...], momentum: bool = True, beyond: float = 0.0) -> Run:
    """Return the fit from a start. For a core, `beyond` is the squared error outside it."""

    def crawling(errors: list[float], *_: Any) -> str | None:
        # An inexact ring often has no best fit, and gains a little for thousands of sweeps.
        before, now = (errors[at] ** 2 + beyond for at in (max(len(errors) - 41, 0), -1))
        return SETTLED if len(errors) > 40 and before < 1.002 * now else None

    updates = (LeastSquares(uniform=True, firm=True),) * len(data.shape)
    return swept(
        lambda far: Sweep(Ring(ranks), updates, "ring als", far and momentum), data, watch=crawling
    )


def _random(data: Any, ranks: tuple[int, ...], generator: np.random.Generator) -> TensorRing:
    shapes = zip(ranks, data.shape, ranks[1:], strict=False)
    return TensorRing(
        tuple(random_matrix(generator, s, data.like) / math.sqrt(s[0] * s[1]) for s in shapes)
    )


def _by_als(
    data: Any,
    ranks: tuple[int, ...],
    init: Any,
    starts: int | None,
    generator: Any,
    controls: Controls,
) -> Fit[TensorRing]:
    widths = list(map(operator.mul, ranks, ranks[1:]))
    require_memory((8, max(widths), max(*widths, *data.shape)), data.like, "the rank")
    run = _run_on(data, ranks)
    if isinstance(init, TensorRing):
        return run(controls, adopted(init, data.like).scaled(1 / data.scale))
    if init == "random":
        return run(controls, _random(data, ranks, generator))
    compressed = Compressed.of(data, widths, generator)
    tries = (_random(compressed.core, ranks, generator) for _ in itertools.count())
    # A good start converges in a few sweeps, and momentum only delays that.
    trial = _run_on(compressed.core, ranks, momentum=False)
    cheaper = 8 * compressed.core.count < data.count and controls.max_iter is None
    beyond = max(1 - compressed.core.scale**2 * data.coverage, 0)
    finish = _run_on(compressed.core, ranks, beyond=beyond) if cheaper else None
    start, counts = compressed.best(trial, tries, starts, max(widths), finish)
    return run(controls, start)._with(**counts)


def tensor_ring(
    data: Any,
    rank: int | Sequence[int],
    *,
    method: str = "auto",
    mask: Any = None,
    weights: Any = None,
    init: str | TensorRing = "auto",
    starts: int | None = None,
    seed: int | np.random.Generator | None = 0,
    tol: float | None = None,
    max_iter: int | None = None,
    progress: bool | None = None,
    callback: Callback | None = None,
) -> Fit[TensorRing]:
    """Fit a tensor ring.

    Parameters
    ----------
    data : array
    rank : int or sequence of int
        One for all bonds, or the left rank of each core. The first may be repeated at the end.
    method : {"auto", "als", "svd"}
        "auto" is "als". "svd" does not iterate and clips the ranks to what the shape allows, but in
        general needs higher ones, even for an exact ring.
    init : {"auto", "random"} or TensorRing
    starts : int, optional
        How many "auto" tries, on the compressed data. By default as in `block_term`.
    mask, weights, seed, tol, max_iter, progress, callback
        As in `cp`, for "als". `max_iter` defaults to 5000. Without a `tol`, the fit also stops once
        40 sweeps lower the error by less than 0.1%.

    Examples
    --------
    >>> rng = np.random.default_rng(0)
    >>> X = pa.TensorRing([rng.normal(size=(2, 7, 2)) for _ in range(4)]).to_dense()
    >>> pa.tensor_ring(X, 2).error < 1e-10
    True
    """
    method, generator = as_choice(method, ("auto", "als", "svd"), "method"), as_generator(seed)
    count = None if starts is None else as_count(starts, "starts")
    if count and not (isinstance(init, str) and init == "auto"):
        raise ValueError("starts needs init='auto'; leave one of them out")

    def fit(data: Any, init: Any, controls: Controls) -> Fit[TensorRing]:
        order, closed = len(data.shape), np.ndim(rank) == 1 and np.size(rank) == len(data.shape) + 1
        ranks: Any = as_ranks(1 if rank is None else rank, order + closed, "core")
        if rank is None or (closed and ranks[0] != ranks[-1]):
            raise ValueError(f"a ring needs ranks, whose first and last are equal; got {rank}")
        ranks, data = (*ranks[:order], ranks[0]), in_mode_order(data)
        check_init(init, ("auto", "random"), TensorRing, data.shape, ranks)
        if method != "svd":
            return _by_als(data, ranks, init, count, generator, controls)
        controls.refuse("svd", init=None if init == "auto" else init, starts=count)
        if not isinstance(data, Dense):
            raise ValueError("'svd' cannot take missing entries or weights; use 'als'")
        return direct(_by_svd(data, ranks, generator), "ring svd")

    return call(
        "tensor_ring",
        fit,
        Given.of(data, mask, weights, init),
        Controls(tol, max_iter, progress, callback),
        chained=True,
    )
