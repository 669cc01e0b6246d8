"""A model's squared norm over the entries that a sparse tensor does not list, when that is tiny.

It is the whole squared norm less that over the listed entries. In double precision this difference
would hide any error below 1e-8, so both terms are taken in twice that precision, on the host.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from polyad.algebra.blocks import spans
from polyad.algebra.coordinates import Columns
from polyad.algebra.twofold import Twofold
from polyad.models.base import Model
from polyad.models.blocks import BlockTerms
from polyad.models.cp import CPTensor
from polyad.models.train import TensorTrain
from polyad.models.tucker import TuckerTensor


def _summed(count: int, cost: int, terms: Callable[[slice], Twofold]) -> Twofold:
    """Sum terms along their first axis, in blocks that stay in the cache."""
    return functools.reduce(Twofold.plus, (terms(s).total() for s in spans(count, 2**14 // cost)))


def _gram(factor: Any) -> Twofold:
    factor = factor[factor.any(axis=1) | (np.arange(len(factor)) == 0)]

    def outers(span: slice) -> Twofold:
        rows = Twofold.of(factor[span])
        return rows.map(lambda x: x[:, :, None]).times(rows.map(lambda x: x.conj()[:, None, :]))

    return _summed(len(factor), factor.shape[1] ** 2, outers)


def _contracted(tensor: Twofold, matrix: Twofold) -> Twofold:
    """Sum over the first axis of a tensor and of a matrix, whose second axis comes last."""
    index = (slice(None), *[None] * (tensor.high.ndim - 1))
    return tensor.map(lambda x: x[..., None]).times(matrix.map(lambda x: x[index])).total()


def _entries(model: Model, columns: Sequence[Any]) -> Twofold:
    if isinstance(model, CPTensor):
        rows = (Twofold.of(f[column].T) for f, column in zip(model.factors, columns, strict=True))
        return functools.reduce(Twofold.times, rows, Twofold.of(model.weights[:, None])).total()
    if isinstance(model, TensorTrain):
        partial = Twofold.of(np.ones((1, 1)))
        for core, column in zip(model.cores, columns, strict=True):
            slices = Twofold.of(core[:, column].transpose(0, 2, 1))
            partial = slices.times(partial.map(lambda x: x[:, None])).total()
        return partial.total()
    assert isinstance(model, TuckerTensor)
    partial = Twofold.of(model.core[..., None])
    for factor, column in zip(model.matrices.values(), columns, strict=True):
        rows = factor[column].T.reshape(factor.shape[1], *[1] * (partial.high.ndim - 2), -1)
        partial = partial.times(Twofold.of(rows)).total()
    return partial


def _squared_norm(model: Model) -> Twofold:
    if isinstance(model, CPTensor):
        grams = map(_gram, (*model.factors, model.weights[None, :]))
        return functools.reduce(Twofold.times, grams).map(np.ravel).total()
    if isinstance(model, TensorTrain):
        partial = Twofold.of(np.ones(1))
        for core in model.cores:
            left, size, right = core.shape
            gram = _gram(core.transpose(1, 0, 2).reshape(size, -1))
            gram = gram.map(lambda x, s=(left, right): x.reshape(*s, *s).transpose(0, 2, 1, 3))
            partial = _contracted(partial, gram.map(lambda x, n=left**2: x.reshape(n, -1)))
        return partial.total()
    assert isinstance(model, TuckerTensor)
    core = Twofold.of(model.core)
    image = functools.reduce(_contracted, map(_gram, model.matrices.values()), core)
    return image.times(core.map(np.conj)).map(np.ravel).total()


def _with_all_factors(model: Model) -> Model:
    model = model.to_tucker() if isinstance(model, BlockTerms) else model
    if not isinstance(model, TuckerTensor):
        return model
    pairs = zip(model.factors, model.shape, strict=True)
    return TuckerTensor(model.core, tuple(np.eye(n) if f is None else f for f, n in pairs))


def listed_energy(model: Model, columns: Columns) -> Twofold:
    """Return a host model's squared norm over the listed entries."""
    model = _with_all_factors(model)

    def squares(span: slice) -> Twofold:
        entries = _entries(model, [column[span] for column in columns])
        return entries.times(entries.map(np.conj))

    cost = math.prod(model.rank) if isinstance(model, TuckerTensor) else model._entry_cost
    return _summed(len(columns[0]), cost, squares)


def energy_beyond(model: Model, listed: Twofold) -> float:
    """Return a host model's squared norm, less that over the listed entries."""
    whole = _squared_norm(_with_all_factors(model))
    return max(float(whole.plus(listed.map(np.negative)).high.real), 0.0)
