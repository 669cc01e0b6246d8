"""New samples as the data of a CP model in which all factors but one are known."""

import functools
import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from polyad.algebra.arguments import as_array, as_like
from polyad.algebra.coordinates import group_numbers
from polyad.algebra.implicit import adjoint
from polyad.algebra.scaling import phases_of, scaled_to_one, unit_columns
from polyad.algebra.subspace import eigenpairs
from polyad.algebra.unfolding import unfold
from polyad.backend import Array, backend_of
from polyad.data.intake import AnyData, as_data
from polyad.data.sparse import Listed, Sparse
from polyad.data.sparse_tensor import SparseTensor, as_sparse
from polyad.losses import Loss
from polyad.models.base import Model
from polyad.models.cp import CPTensor
from polyad.models.train import TensorTrain


class Samples(NamedTuple):
    """The data, the known factors with unit columns, the mode of the other, and the weights."""

    data: AnyData
    known: list[Array]
    mode: int
    sizes: Array


def _check_shape(found: Sequence[int], name: str, shape: tuple[int, ...], mode: int) -> None:
    others = shape[:mode] + shape[mode + 1 :]
    if len(found) != len(shape) or (*found[:mode], *found[mode + 1 :]) != others:
        wanted = ", ".join("any" if at == mode else str(size) for at, size in enumerate(shape))
        raise ValueError(f"{name} must have shape ({wanted}); got {tuple(found)}")


def _as_rows(value: Any, name: str, shape: tuple[int, ...], mode: int) -> Array | None:
    """Return samples along a mode, or a single sample without that mode, as rows."""
    if value is None:
        return None
    array, others = as_array(value, name), shape[:mode] + shape[mode + 1 :]
    if tuple(array.shape) == others:
        return backend_of(array).reshape(array, (1, -1))
    _check_shape(array.shape, name, shape, mode)
    return unfold(array, mode)


def _of_cp(model: CPTensor, data: Sparse | Listed, mode: int) -> Samples:
    others = (unit_columns(f) for at, f in enumerate(model.factors) if at != mode)
    known, lengths = zip(*others, strict=True)
    sizes = functools.reduce(operator.mul, lengths, model.backend.xp.abs(model.weights))
    return Samples(
        data.with_orders(), [known[0] * phases_of(model.weights), *known[1:]], mode, sizes
    )


def _by_fibre(model: Any, sparse: SparseTensor, mode: int) -> Samples:
    """Return the samples as a matrix, with a column for each fibre that has an entry."""
    backend, patterns = model.backend, model._patterns(mode)
    xp, width, others = backend.xp, patterns.shape[mode], list(sparse._columns)
    rows, sizes = others.pop(mode), model.shape[:mode] + model.shape[mode + 1 :]
    _, first, places = np.unique(group_numbers(others, sizes), True, True)
    factor = backend.from_numpy(np.empty((0, width)), model.arrays[0])
    if len(first):
        factor = patterns._fibres(mode, [column[first] for column in others])
    if sparse.unlisted == "zero":
        # A few more columns of zeros stand for all the fibres without an entry.
        train = isinstance(patterns, TensorTrain)
        small = (
            patterns.orthogonalized(mode).cores[mode] if train else patterns.orthogonalized().core
        )
        whole, peak = scaled_to_one(unfold(small, 1 if train else mode).mT)
        vectors, roots = eigenpairs(
            adjoint(whole) @ whole - adjoint(factor / peak) @ (factor / peak)
        )
        factor = xp.concat([factor, adjoint(vectors * roots) * peak])
    shape, coords = (sparse.shape[mode], factor.shape[0]), np.stack([rows, places], axis=1)
    factor, lengths = unit_columns(factor)
    return Samples(
        as_data(SparseTensor(coords, sparse.values, shape, sparse.unlisted)), [factor], 0, lengths
    )


def as_samples(
    model: Model, samples: Any, mode: int, mask: Any, weights: Any, loss: Loss | None
) -> Samples:
    """Check new samples against a model."""
    like, sparse = model.arrays[0], as_sparse(samples)
    if sparse is not None and (sparse.unlisted == "missing" or loss is None or loss.linear_at_zero):
        columns, shape = list(sparse._columns), list(sparse.shape)
        if len(shape) == model.ndim - 1:
            columns.insert(mode, columns[0] * 0)
            shape.insert(mode, 1)
        _check_shape(shape, "new_samples", model.shape, mode)
        values = as_like(sparse.values, like, "new_samples")
        sparse = SparseTensor(np.stack(columns, axis=1), values, shape, sparse.unlisted)
        data: Any = as_data(sparse, mask, weights)
        return (
            _of_cp(model, data, mode)
            if isinstance(model, CPTensor)
            else _by_fibre(model, sparse, mode)
        )
    if np.ma.is_masked(samples):
        samples = np.where(samples.mask, np.nan, samples.data)
    samples = as_like(samples if sparse is None else sparse.to_dense(), like, "new_samples")
    given = {"new_samples": samples, "mask": mask, "weights": weights}
    rows, mask, weights = (_as_rows(v, name, model.shape, mode) for name, v in given.items())
    data = as_data(rows, mask, weights)
    # The samples are rows of a matrix whose right factor is known.
    patterns, sizes = unit_columns(unfold(model._patterns(mode).to_dense(), mode).mT)
    return Samples(data, [patterns], 0, sizes)
