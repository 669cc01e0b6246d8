"""The leading left singular subspace of an unfolding, by the cheapest way that is accurate enough.

There are three ways. A sketch (subspace iteration) is cheapest when the rank is far below the
size. The Gram matrix takes one pass, but blurs singular values below the square root of the
machine epsilon. Where those matter, a second pass gives the factor of a blocked QR decomposition.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from polyad.algebra.implicit import Unfolding, adjoint
from polyad.algebra.scaling import scaled_to_one
from polyad.backend import Array, backend_of, compiled

OVERSAMPLING = 8


class Subspace(NamedTuple):
    """Orthonormal columns, and the singular values that were found, descending, on the host.

    Where the values are hidden they stay on the device, and the shapes alone choose the way.
    `doubt` bounds what the values' squares leave out of any tail.
    """

    basis: Array
    values: Any
    doubt: float

    def discarded(self, rank: int) -> float:
        """Return a bound on the squared error of a cut to a rank."""
        tail = self.values[rank:]
        return float(tail @ tail + self.doubt) if len(tail) else 0.0

    def least_rank(self, budget: float) -> int:
        """Return the lowest rank whose squared error is within a budget."""
        tails = np.cumsum(self.values[::-1] ** 2)[::-1] + self.doubt
        return max(1, int(np.sum(tails > budget)))


def random_matrix(generator: np.random.Generator, shape: tuple[int, ...], like: Array) -> Array:
    """Return Gaussian entries, drawn on the host so that every backend gets the same."""
    backend = backend_of(like)
    values: Any = generator.standard_normal(shape)
    if backend.is_complex(like):
        values = values + 1j * generator.standard_normal(shape)
    return backend.from_numpy(values, like)


@compiled()
def eigenpairs(gram: Array) -> tuple[Array, Array]:
    """Return a Gram matrix's eigenvectors and the roots of its eigenvalues, largest first."""
    backend = backend_of(gram)
    xp = backend.xp
    # Some libraries' solvers square the entries.
    peak = xp.max(xp.abs(gram)) + xp.finfo(gram.dtype).smallest_normal
    values, vectors = backend.compute_eigh(gram / peak)
    roots = xp.sqrt(xp.maximum(values, xp.zeros_like(values))) * xp.sqrt(peak)
    return backend.contiguous(vectors), roots


@compiled()
def orthonormal(matrix: Array) -> Array:
    """Return an orthonormal basis whose leading columns span those of a tall matrix."""
    return backend_of(matrix).compute_qr(matrix)[0]


@compiled()
def factor_graded(gram: Array) -> tuple[Array, Array]:
    """Return the singular pairs of a matrix whose rows are nearly orthogonal, from its Gram matrix.

    However the rows' lengths differ, nothing is lost once they are scaled to one:
    this is the second round of Cholesky QR, in the form that allows any rank.
    """
    backend = backend_of(gram)
    xp = backend.xp
    lengths = xp.sqrt(backend.real(xp.linalg.diagonal(gram)))
    safe = xp.where(lengths > 0, lengths, xp.ones_like(lengths))
    vectors, roots = eigenpairs(gram / safe / safe[:, None])
    left, values, _ = backend.compute_svd(lengths[:, None] * vectors * roots)
    return left, values


@compiled()
def _nystroem(basis: Array, image: Array) -> tuple[Array, Array, Array]:
    """Return singular pairs from the Gram matrix's image of a basis, and the basis's values."""
    backend = backend_of(basis)
    xp = backend.xp
    limits = xp.finfo(basis.dtype)
    vectors, roots = eigenpairs(adjoint(basis) @ image)
    floor = roots[0] * math.sqrt(4 * limits.eps) + limits.smallest_normal
    left, values, _ = backend.compute_svd(image @ vectors / xp.maximum(roots, floor))
    return left, values, roots


def _on_host(values: Array) -> Any:
    """Return singular values on the host, unless they are hidden."""
    backend = backend_of(values)
    return values if backend.hides_values(values) else backend.to_numpy(values).astype(np.float64)


def _are_hidden(values: Any) -> bool:
    return not isinstance(values, np.ndarray)


def _blurred(values: Any, rank: int, eps: float) -> bool:
    """Return whether rounding in the Gram matrix would add noticeably to the error at a rank."""
    if rank >= len(values) or values[0] == 0:
        return False
    squares, noise = (values / values[0]) ** 2, 4 * eps
    excess = float(np.sum(noise**2 / np.maximum(squares[:rank], noise)))
    tail = float(np.sum(np.maximum(squares[rank:] - noise, 0)))
    return excess > max(1e-3 * tail, (100 * eps) ** 2)


def spectrum(
    unfolding: Unfolding, *, rank: int | None, budget: float | None, complete: bool = False
) -> Subspace:
    """Return all left singular pairs, accurately enough to cut at a rank or a squared error.

    If `complete`, every singular value is accurate to rounding of the largest. With neither that,
    nor a rank, nor a budget, the Gram matrix is enough.
    """
    basis, roots = eigenpairs(unfolding.gram())
    values, eps = _on_host(roots), unfolding.eps
    if _are_hidden(values):
        doubt, too_coarse = 0.0, complete or rank is not None
    else:
        doubt = 4 * eps * math.sqrt(unfolding.size) * math.hypot(*values**2)
        too_coarse = (
            _blurred(values, rank or len(values), eps) if budget is None else doubt > budget / 200
        ) or (complete and values[-1] ** 2 < 1e4 * doubt)
    if not too_coarse:
        return Subspace(basis, values, doubt)
    vectors, roots = factor_graded(unfolding.gram(adjoint(basis)))
    return Subspace(basis @ vectors, _on_host(roots), 0.0)


def _affordable_rounds(unfolding: Unfolding, width: int) -> int:
    """Return how many rounds of a sketch cost as much as the Gram matrix and its eigenvectors."""
    size, columns = unfolding.size, unfolding.columns
    round_ = 4 * size * (width + 8) * (columns + 20 * width) + 2**24
    return size * size * (columns + 20 * size) // round_ if 2 * width <= size else 0


def _iterated(unfolding: Unfolding, basis: Array, rounds: int) -> Array:
    """Return a basis after some rounds, each of which resolves weaker directions."""
    for _ in range(rounds):
        basis = orthonormal(scaled_to_one(unfolding.gram_times(basis))[0])
    return basis


def _within(unfolding: Unfolding, basis: Array, doubt: float) -> Subspace:
    """Return the singular pairs within a subspace, whose basis is nearly of singular vectors."""
    vectors, values = factor_graded(unfolding.gram(adjoint(basis)))
    return Subspace(basis @ vectors, _on_host(values), doubt)


def _sharpened(unfolding: Unfolding, basis: Array, values: Any, rank: int) -> Subspace | None:
    """Go on from a sketch that rounding has blurred, if the spectrum falls steeply past a rank."""
    rounds = 1 if values[rank - 1] > unfolding.eps**0.25 * values[0] else 3
    found = _within(unfolding, _iterated(unfolding, basis, rounds), math.inf)
    least = max(found.values[rank - 1] / 30, 10 * unfolding.eps * found.values[0])
    return found if found.values[-1] <= least else None


def _sketch_within(
    unfolding: Unfolding, generator: np.random.Generator, budget: float
) -> Subspace | None:
    """Widen a sketch until it meets a budget with room to spare, or the Gram matrix is cheaper."""
    width = 24
    while _affordable_rounds(unfolding, width) >= 6:
        basis = random_matrix(generator, (unfolding.size, width), unfolding.like)
        basis = _iterated(unfolding, basis, 3)
        missed = float(unfolding.missed_by(basis))
        if missed < budget:
            found = _within(unfolding, basis, missed)
            if found.least_rank(budget) <= width - OVERSAMPLING:
                return found
        width *= 2
    return None


def _sketch(
    unfolding: Unfolding, generator: np.random.Generator, rank: int, rounds: int | None, rough: bool
) -> Subspace | None:
    """Iterate on a random subspace. Give up where the Gram matrix is cheaper, or is needed."""
    size, width = unfolding.size, rank + OVERSAMPLING
    affordable = _affordable_rounds(unfolding, width)
    sample = unfolding.sample(8) if unfolding.columns > 400 * width else None
    hidden = unfolding.backend.hides_values(unfolding.like)
    if affordable < (rounds or (3 if sample is None else 2)) or (hidden and not rounds):
        return None
    basis = orthonormal(random_matrix(generator, (size, width), unfolding.like))
    if sample is not None and rounds is None and affordable < 4:
        # A round on some of the columns costs little, and shows whether there is a gap.
        # Its result is no start: it can be orthogonal to what the other columns hold.
        values = _on_host(_nystroem(basis, sample.gram_times(basis))[1])
        if values[-1] > values[rank - 1] / 4:
            return None
    for done in range(1, (rounds or affordable) + 1):
        basis, roots, before = _nystroem(basis, unfolding.gram_times(basis))
        values = _on_host(roots)
        if hidden and done == rounds:
            return Subspace(basis, values, math.inf)
        if hidden:
            continue
        if values[0] == 0:
            return None
        if not rough and _blurred(values, rank, unfolding.eps):
            return _sharpened(unfolding, basis, values, rank)
        squares, start = (values / values[0]) ** 2, (_on_host(before) / values[0]) ** 2
        kept, gain = np.sum(squares[:rank]), np.sum(squares[:rank] - start[:rank])
        # What is left to gain shrinks by the ratio of the squares, at least once in a round.
        ratio = min(squares[-1] / (squares[rank - 1] or 1), 0.9)
        left = gain * ratio / (1 - ratio) if gain < kept / 10 else gain
        if done == rounds or left <= 1e-3 * np.sum(squares[rank:]) + 8 * unfolding.eps * kept:
            return Subspace(basis, values, math.inf)
    return None


def leading_subspace(
    unfolding: Unfolding,
    generator: np.random.Generator | None,
    *,
    rank: int | None = None,
    budget: float | None = None,
    rounds: int | None = None,
    complete: bool = False,
    rough: bool = False,
) -> Subspace:
    """Return the leading left singular vectors of an unfolding.

    Parameters
    ----------
    unfolding : Unfolding
    generator : numpy.random.Generator or None
        With None, nothing is sketched, and all singular values are returned.
    rank : int, optional
        The most vectors to return. It is clipped to the unfolding's shape.
    budget : float, optional
        Return no more vectors than it takes to bring the squared error within this.
    rounds : int, optional
        Accept a sketch after so many rounds, converged or not.
    complete : bool
        Whether even the smallest singular values must be accurate.
    rough : bool
        Whether singular values below the square root of the machine epsilon may be lost.
    """
    if unfolding.size > unfolding.columns and unfolding.size > 64:
        flipped = unfolding.transposed()
        right = leading_subspace(
            flipped,
            generator,
            rank=rank,
            budget=budget,
            rounds=rounds,
            complete=complete,
            rough=rough,
        )
        image = flipped.premultiplied(adjoint(right.basis)).mT
        return right._replace(basis=orthonormal_image(image, right.values))
    most = min(unfolding.size, unfolding.columns, rank or unfolding.size)
    found = None
    if generator is not None and budget is None:
        found = _sketch(unfolding, generator, most, rounds, rough)
    elif generator is not None and budget is not None:
        found = _sketch_within(unfolding, generator, budget)
    found = found or spectrum(
        unfolding, rank=None if rough else most, budget=budget, complete=complete
    )
    found = found._replace(values=found.values[: min(unfolding.columns, found.values.shape[0])])
    if budget is not None:
        most = min(most, found.least_rank(budget))
    return found._replace(basis=unfolding.backend.contiguous(found.basis[:, :most]))


@compiled()
def _cholesky_qr(matrix: Array, lengths: Array) -> Array:
    backend = backend_of(matrix)
    lower = backend.xp.linalg.cholesky(adjoint(matrix) @ matrix / lengths / lengths[:, None])
    return matrix @ (adjoint(backend.inverse(lower)) / lengths[:, None])


def orthonormal_image(image: Array, values: Any) -> Array:
    """Orthonormalise columns that are nearly orthogonal, with lengths near `values`."""
    lengths, eps = values[: image.shape[1]], backend_of(image).xp.finfo(image.dtype).eps
    if _are_hidden(values) or not lengths[-1] > 30 * math.sqrt(eps) * lengths[0]:
        return orthonormal(image)
    return _cholesky_qr(image, backend_of(image).from_numpy(lengths, image))
