"""How singular vectors move with their matrix, to first order.

Each function returns its basis unchanged in value, with the derivative attached. Where singular
values coincide or vanish, the vectors have no derivative, and that part is left out.
"""

import math

from polyad.algebra.implicit import adjoint
from polyad.algebra.subspace import eigenpairs
from polyad.backend import Array, backend_of


def change_of(array: Array) -> Array:
    """Return zeros that have the derivative of an array."""
    return array - backend_of(array).detach(array)


def _reciprocal_gaps(rows: Array, columns: Array, largest: Array) -> Array:
    """Return ``1 / (columns − rows)`` for squared singular values, or 0 where that is rounding."""
    xp = backend_of(rows).xp
    eps, gaps = float(xp.finfo(rows.dtype).eps), columns - rows[:, None]
    clear = xp.abs(gaps) > math.sqrt(eps) * (columns + rows[:, None]) + (100 * eps) ** 2 * largest
    return xp.where(clear, 1 / xp.where(clear, gaps, 1.0), 0.0)


def turning(rows: Array) -> Array:
    """Return the rotation, an identity, whose adjoint keeps the rows of a matrix orthogonal."""
    backend, gram = backend_of(rows), rows @ adjoint(rows)
    squares = backend.detach(backend.real(backend.xp.linalg.diagonal(gram)))
    gaps = _reciprocal_gaps(squares, squares, backend.xp.max(squares))
    return backend.eye(rows.shape[0], rows) + change_of(gram) * gaps


def leading_vectors(matrix: Array, basis: Array) -> Array:
    """Return a matrix's leading left singular vectors, which are given."""
    backend, rows = backend_of(matrix), adjoint(basis) @ matrix
    xp, (size, columns) = backend.xp, matrix.shape
    if basis.shape[1] < size:
        squares = backend.detach(backend.real(xp.sum(rows * backend.conj(rows), axis=1)))
        outside, largest = matrix - basis @ rows, xp.max(squares)
        rest, pull = backend.detach(outside), change_of(outside @ adjoint(rows))
        # Each column solves (square − rest restᴴ) step = pull, from the shorter side of the rest.
        vectors, roots = eigenpairs(
            rest @ adjoint(rest) if size <= columns else adjoint(rest) @ rest
        )
        gaps = _reciprocal_gaps(roots * roots, squares, largest)
        if size <= columns:
            step = vectors @ (adjoint(vectors) @ pull * gaps)
        else:
            step = pull + rest @ (vectors @ (adjoint(rest @ vectors) @ pull * gaps))
            step = step * _reciprocal_gaps(squares[:1] * 0, squares, largest)
        basis = basis + step
    return basis @ turning(rows)


def inverse_root(gram: Array) -> Array:
    """Return a matrix R with ``Rᴴ gram R`` near one, and zeros for what has vanished."""
    backend = backend_of(gram)
    xp, eps = backend.xp, float(backend.xp.finfo(gram.dtype).eps)
    lengths = xp.sqrt(backend.real(xp.linalg.diagonal(gram)))
    alive = lengths > 100 * eps * xp.max(lengths)
    scales = xp.where(alive, 1 / xp.where(alive, lengths, 1.0), 0.0)
    vectors, roots = eigenpairs(gram * scales * scales[:, None])
    return scales[:, None] * vectors / backend.at_least(roots, eps**0.25)
