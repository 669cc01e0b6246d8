"""Truncated singular value decompositions, as ``(U, S, V)`` with ``U * S @ V`` near the matrix."""

import warnings
from typing import Any

import polyad as pa
from polyad.algebra.arguments import as_choice, as_count, as_floating
from polyad.algebra.implicit import Unfolding, adjoint
from polyad.algebra.scaling import leading_phases, unit_columns
from polyad.algebra.subspace import leading_subspace, orthonormal
from polyad.backend import Array, backend_of
from polyad.compat.tensorly._options import SVD_FUNS, checked, generator_of

Triple = tuple[Array, Array, Array]


def svd_checks(matrix: Array, n_eigenvecs: int | None = None) -> tuple[int, int, int]:
    """Return how many pairs there will be, and the matrix's shorter and longer side."""
    if matrix.ndim != 2:
        raise ValueError(f"matrix must have two axes; got the shape {tuple(matrix.shape)}")
    short, long = sorted(matrix.shape)
    if n_eigenvecs is not None and as_count(n_eigenvecs, "n_eigenvecs") > short:
        warnings.warn(
            f"n_eigenvecs={n_eigenvecs} is lowered to the shorter side, {short}", stacklevel=3
        )
    return min(n_eigenvecs or short, short), short, long


def truncated_svd(matrix: Array, n_eigenvecs: int | None = None, **kwargs: Any) -> Triple:
    """Return the leading singular triples."""
    count, matrix = svd_checks(matrix, n_eigenvecs)[0], as_floating(matrix, "matrix")
    left, values, right = backend_of(matrix).compute_svd(matrix)
    return left[:, :count], values[:count], right[:count, :]


def symeig_svd(matrix: Array, n_eigenvecs: int | None = None, **kwargs: Any) -> Triple:
    """Return the same, from the leading subspace."""
    count, matrix = svd_checks(matrix, n_eigenvecs)[0], as_floating(matrix, "matrix")
    return _within(_basis(matrix, count, None, None), matrix, count)


def _basis(matrix: Array, count: int, generator: Any, rounds: int | None) -> Array:
    unfolding = Unfolding.of(backend_of(matrix).contiguous(matrix), 0)
    return orthonormal(leading_subspace(unfolding, generator, rank=count, rounds=rounds).basis)


def _within(basis: Array, matrix: Array, count: int) -> Triple:
    left, values, right = truncated_svd(adjoint(basis) @ matrix, count)
    return basis @ left, values, right


def randomized_range_finder(
    A: Array, n_dims: int, n_iter: int = 2, random_state: Any = None
) -> Array:
    """Return an orthonormal basis for most of a matrix's range."""
    return _basis(as_floating(A, "A"), min(n_dims, *A.shape), generator_of(random_state), n_iter)


def randomized_svd(
    matrix: Array,
    n_eigenvecs: int | None = None,
    n_oversamples: int = 5,
    n_iter: int = 2,
    random_state: Any = None,
    **kwargs: Any,
) -> Triple:
    """Return nearly the leading triples, from a random projection."""
    count, matrix = svd_checks(matrix, n_eigenvecs)[0], as_floating(matrix, "matrix")
    return _within(
        randomized_range_finder(matrix, count + n_oversamples, n_iter, random_state), matrix, count
    )


def svd_flip(U: Array, V: Array, u_based_decision: bool = True) -> tuple[Array, Array]:
    """Make the largest entry positive in each column of U, or in each row of V."""
    phases = leading_phases(U if u_based_decision else adjoint(V))
    return U / phases, V * phases[:, None]


def make_svd_non_negative(
    tensor: Array, U: Array, S: Array, V: Array, nntype: Any = True
) -> tuple[Array, Array]:
    """Keep the larger of each pair's positive and negative part (Boutsidis and Gallopoulos, 2008).

    Unless `nntype` is "nndsvd", zeros become the tensor's mean.
    """
    backend, xp = backend_of(U), backend_of(U).xp
    fills = nntype is True or as_choice(nntype, ("nndsvd", "nndsvda"), "nntype") == "nndsvda"
    parts = [[unit_columns(backend.at_least(sign * f, 0.0)) for f in (U, V.mT)] for sign in (1, -1)]
    plus, minus = (left[1] * right[1] for left, right in parts)
    left, right = (
        xp.where(plus > minus, a[0], b[0]) * xp.sqrt(S * xp.maximum(plus, minus))
        for a, b in zip(*parts, strict=True)
    )
    fill = abs(xp.mean(tensor)) * fills
    return xp.where(left > 0, left, fill), xp.where(right > 0, right, fill).mT


def svd_interface(
    matrix: Array,
    method: Any = "truncated_svd",
    n_eigenvecs: int | None = None,
    flip_sign: bool = True,
    u_based_flip_sign: bool = True,
    non_negative: Any = None,
    mask: Any = None,
    n_iter_mask_imputation: int = 5,
    **kwargs: Any,
) -> Triple:
    """Apply one of `SVD_FUNS`, or a function. Entries that are masked out are first filled in."""
    function = method if callable(method) else globals()[as_choice(method, SVD_FUNS, "method")]
    (matrix, seen), count = checked(matrix, mask), svd_checks(matrix, n_eigenvecs)[0]
    if seen is not None:
        filled = pa.tucker(
            matrix, count, mask=seen, tol=0, max_iter=n_iter_mask_imputation
        ).model.to_dense()
        matrix = backend_of(matrix).xp.where(seen, matrix, filled)
    left, values, right = function(matrix, n_eigenvecs=count, **kwargs)
    if flip_sign:
        left, right = svd_flip(left, right, u_based_flip_sign)
    if non_negative:
        left, right = make_svd_non_negative(matrix, left, values, right, non_negative)
    return left, values, right
