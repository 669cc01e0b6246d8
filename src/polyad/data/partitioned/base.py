"""What dense and sparse data in blocks share.

Each block becomes a kind of data that is in memory, at the scale of the whole, and runs that kind's
contractions. The functions at the top of this module run on the workers.
"""

import functools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from polyad.algebra.arguments import require_memory
from polyad.algebra.implicit import Unfolding
from polyad.algebra.projection import Projection, allowance
from polyad.algebra.scaling import scaled_to_one
from polyad.algebra.subspace import Subspace, leading_subspace, random_matrix
from polyad.algebra.tree import Memo, forget, others_gram
from polyad.backend import Array, Backend, backend_of
from polyad.data.base import Quadratic
from polyad.data.partitioned.blocks import Blocks, Index, Sums, assembled, slices
from polyad.data.partitioned.scheduler import Scheduler
from polyad.errors import NothingObservedError
from polyad.models.base import Model
from polyad.models.cp import CPTensor

Local = Callable[[Any], Any]
"""Turns a block's part into a kind of data."""


class Facts(NamedTuple):
    """What one pass has found. `rows` has, for each mode, the sum of each slice's weights."""

    scale: float
    energy: float
    heaviest: float
    seen: float
    rows: list[Any] | None  # None for complete data.


def rows_of(factors: Sequence[Array], index: Index) -> list[Array]:
    """Return the rows of each factor that a block meets."""
    return [factor[span, :] for factor, span in zip(factors, slices(index), strict=True)]


def surveyed(index: Index, data: Any, rows: Sequence[Any] | None) -> Sums:
    """Return a block's share of the facts. `rows` are for one that is incomplete."""
    norm = data.scale * data.energy * math.sqrt(data.heaviest)
    seen = data.seen_share * math.prod(map(len, index))
    found: Sums = {("blocks", ()): [(norm, data.heaviest, seen, rows is None)]}
    if rows is None and not data.has_unlisted_zeros:
        rows = [np.full(len(span), seen / len(span)) for span in index]
    return found | {(("rows", m), (index[m],)): own for m, own in enumerate(rows or ())}


def facts_from(sums: Sums, shape: Sequence[int]) -> Facts:
    """Add the blocks' facts up, or raise the fault of one."""
    if faults := sums.get(("faults", ())):
        raise faults[0]
    if ("blocks", ()) not in sums:
        raise NothingObservedError
    norms, heavy, seen, whole = zip(*sums["blocks", ()], strict=True)
    norm, rows = math.hypot(*sorted(norms)) / math.sqrt(max(heavy)), None
    if not all(whole) or ("holes", ()) in sums:
        like, sizes = np.empty(0), enumerate(shape)
        rows = [assembled(sums, ("rows", m), (n,), like) / max(heavy) for m, n in sizes]
    return Facts(norm or 1.0, float(norm > 0), max(heavy), math.fsum(seen), rows)


def sketched(index: Index, data: Any, factors: Sequence[Array], unit: float = 1.0) -> Sums:
    """Return a block's MTTKRP in every mode, with zeros for what is missing, times a unit."""
    rows, memo = rows_of(factors, index), Memo()
    source = data if hasattr(data, "rhs") else data.with_zeros().dense
    return {(m, (index[m],)): source.rhs(rows, m, memo) * unit for m in range(len(rows))}


def _sketch(index: Index, part: Any, local: Local, factors: Sequence[Array]) -> Sums:
    return sketched(index, local(part), factors)


def _restricted(factors: Sequence[Array | None], index: Index, mode: int) -> list[Array]:
    """Return a block's rows, with zeros for the factor that was not sent."""
    other = factors[mode - 1]
    assert other is not None
    backend, shape = backend_of(other), (index[mode].stop, other.shape[1])
    own = backend.xp.broadcast_to(other[:1, :] * 0, shape)
    return rows_of([own if each is None else each for each in factors], index)


def _problem(index: Index, part: Any, local: Local, factors: Any, mode: int, whole: bool) -> Sums:
    data, rows, place = local(part), _restricted(factors, index, mode), (index[mode],)
    if whole:
        return {("rhs", place): data.rhs(rows, mode, {})}
    gram, rhs, _ = data.quadratic(rows, mode, {})
    return {("gram", place): gram, ("rhs", place): rhs}


def projected(index: Index, data: Any, matrices: Mapping[int, Array], skip: int | None) -> Sums:
    """Return a block of the unit-norm data times matrices along their modes, but for one."""
    own = {mode: matrix[:, slices(index)[mode]] for mode, matrix in matrices.items()}
    data = data if hasattr(data, "project") else data.dense
    tensor = (
        data.core(own) * data.seen_share if skip is None else data.project(own, skip, {}).dense()
    )
    done = matrices.keys() - {skip}
    place = tuple(range(n) if m in done else index[m] for m, n in enumerate(tensor.shape))
    return {("tensor", place): tensor * data.gain}


def _project(index: Index, part: Any, local: Local, *rest: Any) -> Sums:
    return projected(index, local(part), *rest)


def _loss(index: Index, part: Any, local: Local, model: Model) -> Sums:
    return {("loss", ()): local(part).loss(model._restricted(slices(index)))}


def _sketch_and_loss(index: Index, part: Any, local: Local, factors: Sequence[Array]) -> Sums:
    return _sketch(index, part, local, factors) | _loss(index, part, local, CPTensor._of(factors))


class Partitioned:
    """A tensor in blocks, divided by its norm. It is first read when a fact is first needed."""

    gain = 1.0
    has_unlisted_zeros = False
    is_sparse = False
    held = True  # Else each pass reads the blocks anew.
    _rounds = 2

    is_replayable = False  # A step submits tasks to the scheduler.

    def __init__(self, shape: tuple[int, ...], like: Array, scheduler: Scheduler) -> None:
        self.shape, self.like, self.scheduler, self._nearly_exact = shape, like, scheduler, False
        self._measured: tuple[list[Array], float] | None = None

    @functools.cached_property
    def _prepared(self) -> tuple[Blocks, Local]:
        """The blocks, and what makes each a kind of data."""
        raise NotImplementedError

    @functools.cached_property
    def facts(self) -> Facts:
        """The norm, and what is observed."""
        raise NotImplementedError

    scale = property(lambda self: self.facts.scale, doc="The norm of the caller's tensor.")
    energy = property(lambda self: self.facts.energy, doc="The squared norm as solvers see it.")
    heaviest = property(lambda self: self.facts.heaviest, doc="The largest weight of an entry.")
    complete = property(lambda self: self.facts.rows is None, doc="Whether nothing is missing.")

    @property
    def backend(self) -> Backend:
        """The backend of the blocks."""
        return backend_of(self.like)

    @property
    def work(self) -> int:
        """The size of a dense tensor whose contractions cost as much."""
        return math.prod(self.shape)

    def _share(self, count: float) -> float:
        return max(count / float(min(math.prod(self.shape), 10**300)), 1e-300)

    @property
    def seen_share(self) -> float:
        """The share of entries that are observed."""
        return 1.0 if self.complete else self._share(self.facts.seen)

    @property
    def coverage(self) -> float:
        """The mean weight, over all entries."""
        return 1.0 if self.facts.rows is None else self._share(float(self.facts.rows[0].sum()))

    def slice_coverage(self) -> list[Array]:
        """Return for each mode, as a column, the mean weight in each slice."""
        real, rows = self.backend.real_like(self.like), self.facts.rows or ()
        return [self.backend.from_numpy(r[:, None] * len(r) * self._share(1), real) for r in rows]

    def seen_slices(self) -> list[Any]:
        """Return, for each mode, which of its slices have an observed entry, on the host."""
        return [each > 0 for each in self.facts.rows or ()]

    def _total(self, function: Callable[..., Sums], *arguments: Any) -> Sums:
        blocks, local = self._prepared
        return blocks.total(function, local, *arguments)

    def _problem_parts(self, factors: Sequence[Array], mode: int, memo: Memo) -> Sums:
        others = [None if at == mode else factor for at, factor in enumerate(factors)]
        return self._total(_problem, others, mode, self.complete)

    def quadratic(self, factors: Sequence[Array], mode: int, memo: Memo) -> Quadratic:
        """Return the problem of one CP factor, with the others held."""
        forget(memo, mode)
        size, rank = factors[mode].shape
        if not self.complete:
            require_memory((4, size, rank, rank), self.like, "a Gram matrix for each row")
        sums = self._problem_parts(factors, mode, memo)
        rhs = assembled(sums, "rhs", (size, rank), self.like)
        if self.complete:
            return Quadratic(others_gram(factors, mode, memo), rhs)
        return Quadratic(assembled(sums, "gram", (size, rank, rank), self.like), rhs)

    def quadratics(self, factors: Sequence[Array], memo: Memo) -> Iterator[Quadratic]:
        """Yield the problem of each CP factor. Of complete data, they take one pass in all."""
        if not self.complete:
            yield from (self.quadratic(factors, mode, memo) for mode in range(len(factors)))
            return
        # Near an exact fit the driver asks for the residual next, which would take another read.
        measured = self._nearly_exact and not self.held
        sums = self._total(_sketch_and_loss if measured else _sketch, factors)
        self._measured = (list(factors), float(sums["loss", ()])) if measured else None
        for mode, factor in enumerate(factors):
            rhs = assembled(sums, mode, factor.shape, self.like)
            problem = Quadratic(others_gram(factors, mode, memo), rhs)
            loss, eps = self.energy + problem.value(factor), self.backend.xp.finfo(rhs.dtype).eps
            self._nearly_exact = bool(loss < 1000 * eps)
            yield problem

    def _projected_parts(self, matrices: Mapping[int, Array], skip: Any, memo: Memo) -> Sums:
        return self._total(_project, matrices, skip)

    def _projected(self, matrices: Mapping[int, Array], skip: int | None, memo: Memo) -> Array:
        matrices = {mode: matrix for mode, matrix in matrices.items() if mode != skip}
        shape = [matrices[m].shape[0] if m in matrices else n for m, n in enumerate(self.shape)]
        require_memory((3, *shape), self.like, "the rank")
        return assembled(self._projected_parts(matrices, skip, memo), "tensor", shape, self.like)

    def project(self, matrices: Mapping[int, Array], skip: int, memo: Memo) -> Projection:
        """Multiply by matrices along their modes, but for one."""
        forget(memo, skip)
        tensor = self.backend.contiguous(self._projected(matrices, skip, memo))
        return Projection.of(tensor, allowance(tensor))

    def core(self, matrices: Mapping[int, Array]) -> Array:
        """Multiply by matrices along their modes, as if no entry were missing."""
        return self._projected(matrices, None, {}) / self.seen_share

    def loss(self, model: Model) -> float:
        """Return the squared norm of the residual."""
        if self._measured is not None and isinstance(model, CPTensor):
            (factors, loss), xp = self._measured, self.backend.xp
            pairs = zip((model.weights, *model.factors), (1, *factors), strict=True)
            if all(bool(xp.all(own == other)) for own, other in pairs):
                return loss
        return float(self._total(_loss, model)["loss", ()])

    def _sketches(self, factors: Sequence[Array]) -> Sums:
        return self._total(_sketch, factors)

    def subspaces(self, ranks: Sequence[int], generator: np.random.Generator) -> list[Subspace]:
        """Return each mode's leading subspace, with some spare directions.

        A pass contracts the other modes with random mixtures of their subspaces so far. That
        serves all modes at once, and nothing larger than a factor leaves a block.
        """
        wanted = [min(rank + 6, size) for rank, size in zip(ranks, self.shape, strict=True)]
        width, found = 2 * max(wanted), list[Subspace]()
        for _ in range(self._rounds):
            sizes = [each.basis.shape[1] for each in found] or self.shape
            mixtures = [random_matrix(generator, (n, width), self.like) * n**-0.5 for n in sizes]
            factors = [each.basis @ m for each, m in zip(found, mixtures, strict=False)] or mixtures
            sums = self._sketches(factors)
            images = (assembled(sums, m, (n, width), self.like) for m, n in enumerate(self.shape))
            views = (Unfolding.of(self.backend.contiguous(scaled_to_one(y)[0]), 0) for y in images)
            found = [leading_subspace(u, None, rank=k) for u, k in zip(views, wanted, strict=True)]
        return found
