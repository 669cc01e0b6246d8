"""TT-SVD (Oseledets, 2011), reading a large tensor as few times as possible.

Several small modes share one pass: the square root of their joint Gram matrix has the same left
singular vectors as the tensor in each of their unfoldings, and stands in for it.
"""

import dataclasses
import math
from collections.abc import Sequence

import numpy as np

from polyad.algebra.arguments import as_like
from polyad.algebra.implicit import Unfolding, adjoint
from polyad.algebra.projection import Projection
from polyad.algebra.subspace import orthonormal_image, spectrum
from polyad.algebra.truncation import Budget, Ranks
from polyad.backend import Array, backend_of


def chain(cores: Sequence[Array]) -> Array:
    """Multiply neighbouring cores out, into one of shape (left rank, all sizes, right rank)."""
    backend, result = backend_of(cores[0]), cores[0]
    for core in cores[1:]:
        left, right = (-1, core.shape[0]), (core.shape[0], -1)
        product = backend.reshape(result, left) @ backend.reshape(core, right)
        result = backend.reshape(product, (cores[0].shape[0], -1, core.shape[2]))
    return result


def split_off(
    matrix: Array, sizes: Sequence[int], left: int, ranks: Ranks, budget: Budget
) -> tuple[list[Array], Array]:
    """Split cores off a small matrix, whose rows are the left rank and modes of some sizes."""
    backend, cores = backend_of(matrix), []
    for size, rank in zip(sizes, ranks, strict=True):
        matrix = backend.contiguous(backend.reshape(matrix, (left * size, -1)))
        basis = budget.cut(Unfolding.of(matrix, 0), rank).basis
        cores.append(backend.reshape(basis, (left, size, -1)))
        matrix, left = adjoint(basis) @ matrix, basis.shape[1]
    return cores, matrix


@dataclasses.dataclass(frozen=True)
class _Remainder:
    """What is left to decompose: a tensor of shape ``(rank, *sizes)``.

    `whole` is in C order or, if `mirrored`, holds the modes in reverse. With an `interface`, its
    first mode is still to be multiplied by that matrix's adjoint, which would take too much memory.
    """

    whole: Projection
    mirrored: bool
    rank: int
    sizes: tuple[int, ...]
    interface: Array | None = None

    def grouped(self, count: int) -> Projection:
        """View the modes as three: the rank, the next `count` modes, and the rest."""
        shape = (-1, math.prod(self.sizes[:count]), math.prod(self.sizes[count:]))
        step = -1 if self.mirrored else 1
        due = {} if self.interface is None else {0: adjoint(self.interface)}
        return self.whole.reshaped(shape[::step], (0, 1, 2)[::step]).deferring(due)

    def reordered(self, matrix: Array, sizes: tuple[int, ...], *, to_memory: bool) -> Array:
        """Convert a matrix's rows, which run over modes, between their order and memory's."""
        if not self.mirrored:
            return matrix
        backend, count = backend_of(matrix), len(sizes)
        tensor = backend.reshape(matrix, (*(sizes if to_memory else sizes[::-1]), -1))
        return backend.reshape(backend.permute(tensor, (*range(count)[::-1], count)), matrix.shape)

    def after(self, cores: Sequence[Array]) -> "_Remainder":
        """Return what is left once some orthonormal cores are split off."""
        backend, count, rank = backend_of(cores[0]), len(cores), cores[-1].shape[2]
        merged = chain(cores)
        if self.interface is not None:
            merged = self.interface @ backend.reshape(merged, (self.rank, -1))
        sizes = (merged.shape[0], *self.sizes[:count])
        interface = self.reordered(backend.reshape(merged, (-1, rank)), sizes, to_memory=True)
        rest = dataclasses.replace(self, rank=rank, sizes=self.sizes[count:], interface=interface)
        if rank * math.prod(rest.sizes) > max(self.whole.limit, math.prod(interface.shape)):
            return rest
        whole = Projection.of(rest.grouped(0).stored(), self.whole.limit)
        return dataclasses.replace(rest, whole=whole, interface=None)


def _modes_to_merge(rest: _Remainder, ranks: Ranks) -> int:
    """Return how many modes to take in one pass, so that the pass shrinks the tensor well."""
    entries, count = rest.rank * math.prod(rest.sizes), 1
    while entries > 2**15 and count < len(ranks):
        rows = rest.rank * math.prod(rest.sizes[:count])
        more = rows * rest.sizes[count]
        enough = rows >= 5 * (ranks[count - 1] or max(rest.rank, 10))
        if enough or more > 256 or 4 * more * more > entries:
            break
        count += 1
    return count


def _wide_step(
    rest: _Remainder, ranks: Ranks, budget: Budget, generator: np.random.Generator
) -> tuple[list[Array], _Remainder]:
    backend, count = backend_of(rest.whole.like), _modes_to_merge(rest, ranks)
    unfolding, sizes = rest.grouped(count).unfolding(0, 1), (rest.rank, *rest.sizes[:count])
    if count == 1:
        basis = budget.cut(unfolding, ranks[0], generator).basis
        cores = [backend.reshape(rest.reordered(basis, sizes, to_memory=False), (*sizes, -1))]
    else:
        found = spectrum(unfolding, rank=ranks[count - 1], budget=budget.share)
        budget.spend(found.doubt)
        root = found.basis * as_like(found.values, found.basis, "values")
        root = rest.reordered(root, sizes, to_memory=False)
        cores = split_off(root, sizes[1:], rest.rank, ranks[:count], budget)[0]
    return cores, rest.after(cores)


def _tall_step(
    rest: _Remainder, ranks: Ranks, budget: Budget, generator: np.random.Generator
) -> tuple[list[Array], _Remainder]:
    """Split off one core by the right singular vectors, which are the shorter ones here."""
    backend, grouped = backend_of(rest.whole.like), rest.grouped(1)
    found = budget.cut(grouped.unfolding(2), ranks[0], generator)
    image = grouped.deferring({2: adjoint(found.basis)}).dense()
    image = backend.reshape(image, (rest.rank * rest.sizes[0], -1))
    basis = orthonormal_image(image, found.values)
    tensor = (adjoint(basis) @ image) @ found.basis.mT
    tensor = backend.contiguous(tensor.mT if rest.mirrored else tensor)
    core = backend.reshape(basis, (rest.rank, rest.sizes[0], -1))
    whole = Projection.of(tensor, rest.whole.limit)
    return [core], _Remainder(whole, rest.mirrored, basis.shape[1], rest.sizes[1:])


def tt_svd(
    whole: Projection, ranks: Ranks, budget: Budget, generator: np.random.Generator
) -> list[Array]:
    """Return cores, orthonormal but for the last. The modes lie forwards or backwards in memory."""
    rest, cores = _Remainder(whole, whole.axes[0] > 0, 1, whole.shape), list[Array]()
    while len(rest.sizes) > 1:
        tall = rest.rank * rest.sizes[0] > math.prod(rest.sizes[1:])
        more, rest = (_tall_step if tall else _wide_step)(
            rest, ranks[len(cores) :], budget, generator
        )
        cores += more
    return [*cores, rest.grouped(1).dense()]
