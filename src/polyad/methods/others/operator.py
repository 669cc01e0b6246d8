"""Compressing a matrix as a tensor train."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from polyad.algebra.arguments import as_count, as_floating
from polyad.backend import backend_of
from polyad.data.labelled import dense_values, unlabelled
from polyad.engine.fit import Fit
from polyad.methods.train import tensor_train
from polyad.models.operator import TTMatrix


def _digits(size: int, count: int) -> tuple[int, ...]:
    """Split a size into factors as nearly equal as its primes allow, the largest first."""
    primes, prime, factors = list[int](), 2, [1] * count
    while size > 1:
        prime = size if prime * prime > size else prime
        if size % prime:
            prime += 1
        else:
            primes, size = [*primes, prime], size // prime
    for prime in primes[::-1]:
        factors[factors.index(min(factors))] *= prime
    return tuple(sorted(factors, reverse=True))


def _shapes(shape: tuple[int, ...], given: Sequence[Any]) -> list[tuple[int, ...]]:
    counts = [len(each) for each in given if each is not None]
    count = counts[0] if counts else max(round(math.log(math.prod(shape), 32)), 2)
    found = [
        _digits(size, count) if own is None else tuple(as_count(n, "each size") for n in own)
        for size, own in zip(shape, given, strict=True)
    ]
    if tuple(map(math.prod, found)) != shape or not len(found[0]) == len(found[1]) > 1:
        raise ValueError(
            f"row_shape and column_shape must be equally long, of 2 or more, and multiply to "
            f"{shape}; got {found}"
        )
    useful = [pair for pair in zip(*found, strict=True) if pair != (1, 1)]
    return found if counts or len(useful) < 2 else list(zip(*useful, strict=True))


def tt_matrix(
    matrix: Any,
    rank: int | Sequence[int] | None = None,
    *,
    error: float | None = None,
    row_shape: Sequence[int] | None = None,
    column_shape: Sequence[int] | None = None,
    seed: int | np.random.Generator | None = 0,
) -> Fit[TTMatrix]:
    """Compress a matrix to a train of cores with a digit of the row and of the column each.

    Parameters
    ----------
    matrix : array
    rank, error, seed
        As in `tensor_train`.
    row_shape, column_shape : sequence of int, optional
        The sizes of the digits. By default they are nearly equal, with about 32 pairs in a core. A
        size with a large prime factor splits badly; pad the matrix.

    Examples
    --------
    >>> laplacian = 2 * np.eye(256) - np.eye(256, k=1) - np.eye(256, k=-1)
    >>> pa.tt_matrix(laplacian, error=1e-12).model.rank
    (1, 3, 3, 1)
    """
    matrix, labels = unlabelled(matrix)
    array = as_floating(dense_values(matrix), "matrix")
    if array.ndim != 2 or 0 in array.shape:
        raise ValueError(f"matrix must have two axes, and not be empty; got {tuple(array.shape)}")
    backend = backend_of(array)
    rows, columns = _shapes(tuple(array.shape), (row_shape, column_shape))
    pairs, count = list(zip(rows, columns, strict=True)), len(rows)
    order = tuple(at for digit in range(count) for at in (digit, count + digit))
    tensor = backend.permute(backend.xp.reshape(array, (*rows, *columns)), order)
    tensor = backend.xp.reshape(tensor, tuple(map(math.prod, pairs)))
    fit: Any = tensor_train(tensor, rank, error=error, seed=seed)
    cores = zip(fit.model.cores, pairs, strict=True)
    cores = tuple(backend.xp.reshape(core, (core.shape[0], *pair, -1)) for core, pair in cores)  # type: ignore[assignment]
    return fit._with(model=TTMatrix(cores, labels=labels), scorer=None)  # type: ignore[no-any-return,arg-type]
