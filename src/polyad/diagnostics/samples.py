"""What a model makes of each sample and of each component."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from polyad.algebra.scaling import unit_columns
from polyad.algebra.tree import others_gram
from polyad.algebra.unfolding import unfold
from polyad.constraints.base import squares
from polyad.data.entrywise import parts
from polyad.data.sparse import Entries, Sparse
from polyad.diagnostics.subjects import as_model, mode_in, paired
from polyad.models.base import Model
from polyad.models.cp import CPTensor
from polyad.models.train import TensorTrain
from polyad.models.tucker import TuckerTensor


def leverage(model: Any, mode: int | str = 0) -> NDArray[np.float64]:
    """Return each sample's leverage: its pull on the model, from 0 to 1. They sum to the rank.

    Examples
    --------
    >>> pa.diagnostics.leverage(pa.cp([[3, 6], [4, 8]], 1)).round(6)
    array([0.36, 0.64])
    """
    own = as_model(model, Model).to("numpy")  # type: ignore[type-abstract]
    factor = own._factor(mode_in(mode, own.labels, own.ndim))
    if factor is None:
        raise ValueError(f"mode {mode!r} was left whole, so it has no factor; choose another")
    basis, values, _ = np.linalg.svd(unit_columns(factor)[0], full_matrices=False)
    independent = values > 100 * np.finfo(values.dtype).eps * values[0]
    return np.sum(squares(basis[:, independent]), axis=1, dtype=float)  # type: ignore[no-any-return]


def _slice_energies(model: Model, mode: int) -> Any:
    """Return the squared norm of each of a host model's slices."""
    if isinstance(model, CPTensor):
        gram = others_gram([*model.factors, model.weights[None, :]], mode, {})
        return np.vecdot(model.factors[mode], model.factors[mode] @ gram).real
    if isinstance(model, TensorTrain):
        return np.sum(squares(model.orthogonalized(mode)._factor(mode)), axis=1)
    if not isinstance(model, TuckerTensor):
        return np.sum(squares(unfold(model.to_dense(), mode)), axis=1)
    model = model.orthogonalized()
    rows, factor = np.linalg.qr(unfold(model.core, mode).T)[1].T, model.factors[mode]
    return np.sum(squares(rows if factor is None else factor @ rows), axis=1)


def _sums_by_slice(data: Any, model: Model, mode: int) -> tuple[Any, Any]:
    """Return each slice's weighted sum of squared residuals, and of weights."""
    host, size = data.backend.to_numpy, data.shape[mode]
    missed, seen = np.zeros(size), np.zeros(size)
    for part in parts(data, model):
        each = part.weighted(squares(part.values - part.fitted))
        if isinstance(data, Entries):
            rows = data.host_columns()[mode]
            missed, seen = np.bincount(rows, host(each), size), np.bincount(rows, minlength=size)
            if isinstance(data, Sparse):
                listed = np.bincount(rows, host(squares(part.fitted)), size)
                missed += np.maximum(_slice_energies(model.to("numpy"), mode) - listed, 0)
                seen = np.full(size, data.count / size)
            continue
        axis, xp = data.dense.axes.index(mode), data.backend.xp
        others = tuple(at for at in range(each.ndim) if at != axis)
        missed[part.block[axis]] += host(xp.sum(each, axis=others))
        seen[part.block[axis]] += (
            math.prod(each.shape) // each.shape[axis]
            if part.weights is None
            else host(xp.sum(part.weights, axis=others))
        )
    return missed, seen


def residuals(
    data: Any, model: Any, mode: int | str = 0, *, mask: Any = None, weights: Any = None
) -> NDArray[np.float64]:
    """Return each sample's root-mean-square residual, over its observed entries.

    Holes do not make a sample look better. One with no observed entry has NaN.

    Examples
    --------
    >>> model = pa.CPTensor(None, [np.ones((2, 1))] * 2)
    >>> pa.diagnostics.residuals([[1, 1], [3, np.nan]], model).round(6)
    array([0., 2.])
    """
    tensor, unit = paired(data, as_model(model, Model), mask, weights)  # type: ignore[type-abstract]
    with tensor.backend.numerics(tensor.like), np.errstate(invalid="ignore"):
        missed, seen = _sums_by_slice(tensor, unit, mode_in(mode, unit.labels, unit.ndim))
        return np.sqrt(missed / seen) * tensor.scale  # type: ignore[no-any-return]


class Explained(NamedTuple):
    """Shares of the data's sum of squares, over the observed entries.

    Attributes
    ----------
    total : float
        What the model explains.
    alone, unique : arrays
        What each component explains without the others, and what is lost without it. They differ,
        and do not add up to the total, unless the components are orthogonal.
    """

    total: float
    alone: NDArray[np.float64]
    unique: NDArray[np.float64]


def explained_variance(
    data: Any, model: Any, *, mask: Any = None, weights: Any = None
) -> Explained:
    """Return the shares of the data that a CP model and each of its components explain.

    Examples
    --------
    >>> X = np.diag([4.0, 3.0])
    >>> pa.diagnostics.explained_variance(X, pa.CPTensor([4, 3], [np.eye(2)] * 2)).alone.round(6)
    array([0.64, 0.36])
    """
    tensor, unit = paired(data, as_model(model, CPTensor), mask, weights)

    with tensor.backend.numerics(tensor.like):
        # The loss is a quadratic in the components' multipliers, which one pass gives.
        unit, mode = unit.rescaled(), int(np.argmin(tensor.shape))
        problem = tensor.with_zeros().quadratic(unit.factors, mode, {}).along(unit.factors[mode])
        gram, rhs, sizes = (
            tensor.backend.to_numpy(each).real.astype(float)
            for each in (*problem[:2], unit.weights)
        )
        total = float(tensor.energy - tensor.loss(unit))
    gram, along = gram * sizes * sizes[:, None], rhs[0] * sizes
    alone = 2 * along - gram.diagonal()
    return Explained(total, alone, alone - 2 * (gram.sum(axis=0) - gram.diagonal()))
