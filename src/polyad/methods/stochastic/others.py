"""SGD for Tucker models and trains."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from polyad.algebra.arguments import as_choice
from polyad.algebra.subspace import random_matrix
from polyad.backend import Array, backend_of
from polyad.constraints.ranges import NonNegative
from polyad.constraints.stack import Stack
from polyad.data.intake import AnyData
from polyad.data.sparse import Listed, Sparse
from polyad.engine.driver import Controls
from polyad.engine.fit import Fit
from polyad.methods.cp.opening import rough_fit
from polyad.methods.named import SGD
from polyad.methods.stochastic.solver import descend
from polyad.methods.stochastic.tables import TuckerTables
from polyad.methods.tucker.constrained import Limits
from polyad.models.cp import CPTensor
from polyad.models.train import TensorTrain
from polyad.models.tucker import TuckerTensor


def name_and_options(method: Any, names: Sequence[str]) -> tuple[str, SGD]:
    """Return a method's name, and the options that SGD would have."""
    if isinstance(method, SGD):
        return method.name, method
    return as_choice(method, (*names, "sgd"), "method"), SGD()


def tucker_by_sgd(
    data: AnyData,
    start: TuckerTensor,
    limits: Limits,
    options: SGD,
    generator: np.random.Generator,
    controls: Controls,
) -> Fit[TuckerTensor]:
    """Fit a Tucker model under its constraints."""
    on_core = Stack(((NonNegative(),),) if limits.non_negative_core else ())
    stacks = [*(limits.stacks.get(mode, Stack()) for mode in range(start.ndim)), on_core]
    return descend(data, start, TuckerTables(), options, generator, controls, stacks)


def _shaken(array: Array, error: float, generator: np.random.Generator) -> Array:
    """Add noise that is small beside the model's error, so that no entry is held at zero."""
    backend = backend_of(array)
    size = backend.xp.sqrt(backend.dot(array, array) / math.prod(array.shape)) * min(error, 1) / 10
    return array + size * random_matrix(generator, tuple(array.shape), array)


def tucker_start(data: Listed, start: TuckerTensor, generator: np.random.Generator) -> TuckerTensor:
    """Return a Tucker model from a rough CP model, or else a given one if that fits better."""
    model = rough_fit(generator, data, max(start.rank), "auto", 20).normalized()
    bases, rests = zip(*map(data.backend.compute_qr, model.factors), strict=True)
    core = model._with(
        factors=tuple(rest[:r, :] for rest, r in zip(rests, start.rank, strict=True))
    )
    factors = tuple(basis[:, :rank] for basis, rank in zip(bases, start.rank, strict=True))
    return min(start, TuckerTensor(core.to_dense(), factors), key=data.loss)


def train_start(
    data: Sparse | Listed, limits: Sequence[Any], generator: np.random.Generator
) -> TensorTrain:
    """Return a train near a rough CP model. A random one lies on a plateau of the loss."""
    shape = data.shape
    bonds = (min(r, math.prod(shape[:k]), math.prod(shape[k:])) for k, r in enumerate(limits, 1))
    ranks = (1, *bonds, 1)
    model = rough_fit(generator, data, max(ranks), "auto", 20).normalized()
    error = math.sqrt(data.loss(model))
    model = CPTensor._of([f * model.weights ** (1 / len(shape)) for f in model.factors])
    each = zip(model.to_train().cores, ranks, ranks[1:], strict=False)
    return TensorTrain(
        tuple(_shaken(c[:left, :, :right], error, generator) for c, left, right in each)
    )
