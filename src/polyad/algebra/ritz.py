"""Improving a subspace by block Krylov iteration. Shapes are fixed, and no value is read."""

from polyad.algebra.implicit import Unfolding, adjoint
from polyad.algebra.scaling import scaled_to_one
from polyad.algebra.subspace import eigenpairs, factor_graded, orthonormal
from polyad.backend import Array, backend_of


def _krylov_basis(unfolding: Unfolding, start: Array, depth: int) -> Array:
    """Return an orthonormal basis of a block Krylov space. Its first columns span the start."""
    xp, (size, width) = unfolding.backend.xp, start.shape
    if size <= max((depth + 2) * width, 64):
        return unfolding.backend.compute_qr(start, complete=True)[0]
    basis = newest = start
    for _ in range(depth):
        image = scaled_to_one(unfolding.gram_times(newest))[0]
        basis = orthonormal(xp.concat([basis, image], axis=1))
        newest = basis[:, -width:]
    return basis


def _from_short_side(unfolding: Unfolding, start: Array, precise: bool) -> tuple[Array, Array]:
    """Return the exact leading subspace of a tall unfolding."""
    flipped = unfolding.transposed()
    right = eigenpairs(flipped.gram())[0]
    if precise:
        right = right @ factor_graded(flipped.gram(adjoint(right)))[0]
    basis = orthonormal(flipped.premultiplied(adjoint(right[:, : start.shape[1]])).mT)
    return basis, unfolding.missed_by(start) - unfolding.missed_by(basis)


def improved_basis(
    unfolding: Unfolding, start: Array, depth: int, *, precise: bool
) -> tuple[Array, Array]:
    """Return the best subspace within a Krylov space of a start, and the fall in squared error.

    The space holds the start, so the error never rises. A `precise` step resolves errors below
    the square root of the machine epsilon.
    """
    backend, rank = backend_of(start), start.shape[1]
    if rank <= unfolding.columns <= min((depth + 2) * rank, unfolding.size // 4):
        return _from_short_side(unfolding, start, precise)
    basis = _krylov_basis(unfolding, start, depth)
    gram = unfolding.gram(adjoint(basis))
    vectors = (factor_graded if precise else eigenpairs)(gram)[0]
    if rank == basis.shape[1]:
        return basis @ vectors, backend.real(gram[0, 0]) * 0
    # Both terms are of the size of the error, so a small fall is not lost in the norm of the data.
    dropped = vectors[:, rank:]
    before = backend.real(backend.xp.sum(backend.xp.linalg.diagonal(gram[rank:, rank:])))
    return basis @ vectors[:, :rank], before - backend.dot(dropped, gram @ dropped)
