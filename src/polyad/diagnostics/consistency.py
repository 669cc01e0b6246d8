"""The core consistency of a CP model."""

import math
from typing import Any

import numpy as np

from polyad.algebra.arguments import require_memory
from polyad.algebra.contractions import mode_product
from polyad.algebra.implicit import adjoint
from polyad.backend import Array
from polyad.data.entrywise import parts
from polyad.data.intake import is_complete
from polyad.data.sparse import Entries
from polyad.diagnostics.subjects import as_model, paired
from polyad.engine.driver import precision
from polyad.models.cp import CPTensor
from polyad.models.tucker import TuckerTensor
from polyad.optim.conjugate import conjugate_gradients


def _best_core(data: Any, bases: list[Array]) -> Array:
    """Return the least-squares core for orthonormal bases, from the observed entries alone."""
    backend, adjoints = data.backend, dict(enumerate(map(adjoint, bases)))
    if is_complete(data):
        return data.core(adjoints) * data.dense.gain
    data = data.with_orders() if isinstance(data, Entries) else data

    def projected(core: Array, of: str) -> Array:
        array = backend.xp.zeros_like(data.like)
        for part in parts(data, TuckerTensor(core, tuple(bases))):
            array = backend.assign(array, part.block, part.weighted(getattr(part, of)))
        return data.with_values(array).core(adjoints)

    zeros = backend.from_numpy(np.zeros([basis.shape[1] for basis in bases]), data.like)
    rhs, slack = projected(zeros, "values"), precision(data) ** 0.8
    return conjugate_gradients(
        lambda core: projected(core, "fitted"), lambda each: each, rhs, 500, slack, waits=True
    )


def consistency_of(data: Any, model: CPTensor) -> float:
    """Return the core consistency of a model of unit-norm data."""
    backend, model, rank = data.backend, model.rescaled(), model.rank
    require_memory((4, *[rank] * model.ndim), data.like, "the core")
    weights = backend.to_numpy(model.weights)
    pieces = [backend.compute_svd(factor) for factor in model.factors]
    values = [backend.to_numpy(piece[1]) for piece in pieces]
    floor = 100 * precision(data)
    if any(len(each) < rank or each[-1] < floor for each in values) or weights.min() <= floor:
        return math.nan
    inverses = [adjoint(right) / sizes for _, sizes, right in pieces]
    inverses[0] = inverses[0] / model.weights[:, None]
    core = np.array(
        backend.to_numpy(mode_product(_best_core(data, [p[0] for p in pieces]), inverses))
    )
    core[(np.arange(rank),) * model.ndim] -= 1
    return float(100 * (1 - np.vdot(core, core).real / rank))


def core_consistency(data: Any, model: Any, *, mask: Any = None, weights: Any = None) -> float:
    """Return how nearly the best core for a CP model's factors is diagonal (Bro and Kiers, 2003).

    It is near 100 where the model is appropriate, and falls, often far below 0, with too many
    components. The weights are taken into the first mode.

    Parameters
    ----------
    data : array, sparse tensor or labelled data
    model : CPTensor or Fit
    mask, weights : array, optional
        As in `cp`. The core is fitted to the observed entries alone.

    Raises
    ------
    ValueError
        If a factor has dependent columns, so that the core is not determined.

    Examples
    --------
    >>> X = pa.CPTensor(None, [np.eye(3, 2) + 1] * 3).to_dense()
    >>> round(pa.core_consistency(X, pa.cp(X, 2)))
    100
    """
    tensor, unit = paired(data, as_model(model, CPTensor), mask, weights)
    with tensor.backend.numerics(tensor.like):
        value = consistency_of(tensor, unit)
    if math.isnan(value):
        raise ValueError(
            "core consistency needs factors with independent columns: no mode shorter than the "
            "rank, and no component that is zero or repeated; use cross-validation"
        )
    return value
