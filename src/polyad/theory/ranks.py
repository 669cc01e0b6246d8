"""The ranks of one tensor."""

import itertools
import math
from typing import Any, NamedTuple

import numpy as np

from polyad.algebra.arguments import as_number
from polyad.algebra.implicit import adjoint
from polyad.algebra.subspace import leading_subspace
from polyad.algebra.unfolding import matricize
from polyad.data.dense import Dense
from polyad.data.intake import as_data
from polyad.data.labelled import dense_values, unlabelled
from polyad.engine.driver import precision
from polyad.theory.generic import essential, maximal_rank


class Bounds(NamedTuple):
    """What a whole number is known to lie between, both included."""

    lower: int
    upper: int


def _compressed(data: Any, tol: float | None) -> tuple[Any, float]:
    """Return the host core of a tensor's multilinear rank, and the relative size of a zero."""
    values = unlabelled(data)[0]
    values = values.to_tucker() if hasattr(values, "to_tucker") else values
    values = values.orthogonalized().core if hasattr(values, "core") else values
    tensor = as_data(dense_values(values))
    if not isinstance(tensor, Dense):
        raise ValueError("data has missing entries, so its rank is not determined")
    usual = (
        10 * math.sqrt(max(math.prod(tensor.shape) // min(tensor.shape), 100)) * precision(tensor)
    )
    tol, bases = usual if tol is None else as_number(tol, "tol", below=1), {}
    with tensor.backend.numerics(tensor.like):
        for mode in range(len(tensor.shape)):
            found = leading_subspace(tensor.whole().unfolding(mode), None, complete=True)
            bases[mode] = adjoint(
                found.basis[:, : max(int(np.sum(found.values > tol * found.values[0])), 1)]
            )
        core = tensor.backend.to_numpy(tensor.core(bases) * tensor.gain)
    core = core if tensor.energy else core[(slice(0),) * core.ndim]
    return core.astype(np.result_type(core, float)), tol


def multilinear_rank(data: Any, tol: float | None = None) -> tuple[int, ...]:
    """Return the rank of each mode's unfolding.

    A singular value under `tol` times the largest counts as zero.

    Examples
    --------
    >>> pa.theory.multilinear_rank(np.arange(60).reshape(3, 4, 5))
    (2, 2, 2)
    """
    return tuple(_compressed(data, tol)[0].shape)


def rank_bounds(data: Any, tol: float | None = None) -> Bounds:
    """Return bounds on a tensor's CP rank, from its unfoldings and its multilinear rank.

    Examples
    --------
    >>> pa.theory.rank_bounds(np.arange(60).reshape(3, 4, 5))
    Bounds(lower=2, upper=3)
    """
    core, tol = _compressed(data, tol)
    if not core.size:
        return Bounds(0, 0)
    core, lower = core.squeeze(), max(core.shape)
    splits = (
        rows
        for count in range(2, core.ndim // 2 + 1)
        for rows in itertools.combinations(range(core.ndim), count)
    )
    for rows in itertools.islice(splits, 200 if core.size <= 2**16 else 3 * (core.size <= 2**22)):
        lower = max(lower, int(np.linalg.matrix_rank(matricize(core, rows), rtol=tol)))
    return Bounds(lower, maximal_rank(core.shape) or core.size // max(core.shape))


def _excess(regular: Any, other: Any, tol: float) -> int:
    """Return how many invariant polynomials do not split into distinct real linear factors."""
    matrix, blur = np.linalg.solve(regular, other), tol * np.linalg.cond(regular)
    (values, vectors), size = np.linalg.eig(matrix), np.linalg.norm(matrix, 2)
    # The eigenvectors give a complex CP, whose terms diverge at a Jordan block and only there.
    terms = np.linalg.norm(regular @ vectors, axis=0) * np.hypot(1, np.abs(values))
    terms = terms * np.linalg.norm(np.linalg.pinv(vectors, 0), axis=1)
    simple = terms < np.linalg.norm([regular, other]) * (tol / 100) ** -0.25
    values, eye, found = values / size, np.eye(len(matrix)), 0

    def nullity(shifted: Any) -> int:
        return int(np.sum(np.linalg.svdvals(shifted) <= 30 * blur))

    for value in values[simple & (values.imag > min(blur, tol**0.5))]:
        found = max(found, int(np.sum(np.abs(values - value) <= min(blur, tol**0.5))))
    for value in values[~simple]:
        # Rounding splits an eigenvalue of a Jordan block, but leaves the mean of its parts right.
        nearest = values[np.argsort(np.abs(values - value))]
        counts = (
            n
            for n in range(len(values), 1, -1)
            if abs(nearest[n - 1] - value) < 3 * blur ** (1 / n)
        )
        means = (nearest[:n].mean() for n in counts)
        mean = next((each for each in means if nullity(matrix / size - each * eye)), value)
        shifted = matrix / size - mean * eye
        blocks = nullity(shifted)
        blocks = blocks if abs(mean.imag) > 30 * blur else nullity(shifted @ shifted) - blocks
        found = max(found, blocks if mean is not value else int(value.imag != 0))
    return found


def real_rank(data: Any, tol: float | None = None) -> int:
    """Return the exact real rank of an I × I × 2 tensor, in any order of its modes (Ja'Ja', 1979).

    It is I if the pencil of the two slices has real eigenvalues and no Jordan block, and else more.

    Examples
    --------
    >>> pa.theory.real_rank([[[1, 0], [0, 1]], [[0, -1], [1, 0]]])
    3
    """
    core, tol = _compressed(data, tol)
    if np.iscomplexobj(core):
        raise TypeError("real_rank needs real data")
    if not core.size or len(sizes := essential(core.shape)) < 3:
        return int(max(core.shape))
    if sizes != [sizes[0], sizes[0], 2]:
        raise ValueError(f"real_rank needs a multilinear rank of (I, I, 2); got {core.shape}")
    first, second = np.moveaxis(core.squeeze(), core.squeeze().shape.index(2), 0)
    turns = ((math.cos(angle), math.sin(angle)) for angle in np.linspace(0.3, 3.3, 7))
    pencils = ((c * first + s * second, c * second - s * first) for c, s in turns)
    regular, other = min(pencils, key=lambda pair: np.linalg.cond(pair[0]))
    if np.linalg.cond(regular) * tol > 1:
        raise ValueError(
            "every mixture of the slices is singular at this precision; use rank_bounds"
        )
    return sizes[0] + _excess(regular, other, tol)
