"""The Cramér-Rao bound on a CP model (Liu and Sidiropoulos, 2001)."""

import functools
import itertools
import math
import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from polyad.algebra.arguments import as_number
from polyad.algebra.contractions import mttkrp
from polyad.algebra.scaling import unit_columns
from polyad.data.intake import is_complete
from polyad.data.labelled import unlabelled
from polyad.data.masked import Masked
from polyad.diagnostics.subjects import as_model, paired
from polyad.models.cp import CPTensor

_MOST_UNKNOWNS = 8000


class StandardErrors(NamedTuple):
    """The least standard errors of a model's `weights` and `factors`, at a level of `noise`."""

    weights: Any
    factors: tuple[Any, ...]
    noise: float


def _information(factors: Sequence[Any], weights: Any) -> Any:
    """Return JᴴWJ for all factors' entries, by (mode, row, column). No weights means ones."""
    rank, order = factors[0].shape[1], len(factors)
    pairs = [(f.conj()[:, :, None] * f[:, None, :]).reshape(len(f), -1) for f in factors]

    def summed(kept: tuple[int, ...]) -> Any:
        """Sum the products of pairs of columns over the other modes, for each place in some."""
        others = [p for m, p in enumerate(pairs) if m not in kept]
        shape = [len(pairs[m]) for m in kept]
        if weights is None or not others:
            total = functools.reduce(
                operator.mul, (p.sum(axis=0) for p in others), np.ones(rank * rank)
            )
            total = np.broadcast_to(total, (*shape, rank * rank)) * (
                1 if weights is None else weights[..., None]
            )
        else:
            moved = np.moveaxis(weights, kept, range(len(kept))).reshape(-1, *map(len, others))
            total = mttkrp(moved, [np.zeros((len(moved), rank * rank)), *others], 0)
        return total.reshape(*shape, rank, rank)

    blocks: dict[tuple[int, int], Any] = {}
    for m, n in itertools.combinations_with_replacement(range(order), 2):
        if m == n:
            block = np.einsum("irs,ij->irjs", summed((m,)), np.eye(len(factors[m])))
        else:
            block = np.einsum("ijrs,jr,is->irjs", summed((m, n)), factors[n].conj(), factors[m])
        blocks[m, n] = block.reshape(factors[m].size, -1)
        blocks[n, m] = blocks[m, n].conj().T
    return np.block([[blocks[m, n] for n in range(order)] for m in range(order)])


def _covariances(units: Sequence[Any], weights: Any) -> tuple[Any, list[Any]]:
    """Return the weights' variances, and each column's covariance times its weight squared.

    Each column of the first mode may take any step, and the others only one across themselves.
    """
    rank, size = units[0].shape[1], sum(unit.size for unit in units)
    if size > _MOST_UNKNOWNS:
        raise ValueError(
            f"the bound needs a matrix for {size:,} unknowns; the limit is {_MOST_UNKNOWNS:,}"
        )
    information = _information(units, weights)
    edges = np.cumsum([0, *(unit.size for unit in units)])
    # Steps along the columns change the model as the first mode's does, so a penalty fixes them.
    scale = information.diagonal().real.mean()
    for unit, first, stop in list(zip(units, edges, edges[1:], strict=False))[1:]:
        along = np.einsum("ir,jr,rs->irjs", unit, unit.conj(), np.eye(rank))
        information[first:stop, first:stop] += scale * along.reshape(unit.size, -1)
    try:
        covariance = np.linalg.inv(information)
        sound = (
            covariance.diagonal().real.min() > 0 and covariance.diagonal().real.max() * scale < 1e11
        )
    except np.linalg.LinAlgError:
        sound = False
    if not sound:
        raise ValueError("the data does not determine these factors, so they have no finite bound")
    found, gauges = [], []
    for unit, first, stop in zip(units, edges, edges[1:], strict=False):
        own = np.einsum("irjr->rij", covariance[first:stop, first:stop].reshape(unit.shape * 2))
        across = np.eye(len(unit)) - unit.T[:, :, None] * unit.T.conj()[:, None, :]
        found.append(across @ own @ across)
        gauges.append(np.einsum("ir,rs->irs", unit, np.eye(rank)).reshape(unit.size, rank))
    along = np.concat(gauges)
    return np.einsum("ir,ir->r", along.conj(), covariance @ along).real, found


def _variances(units: Sequence[Any], weights: Any) -> tuple[Any, list[Any]]:
    """Return the variances for noise of one. Without weights, only the spans are coupled."""
    if weights is not None:
        sizes, found = _covariances(units, weights)
        return sizes, [np.einsum("rii->ir", each).real for each in found]
    bases, small = zip(*map(np.linalg.qr, units), strict=True)
    sizes, found = _covariances(small, None)
    grams = [u.conj().T @ u for u in small]
    variances = []
    for mode, (basis, inside) in enumerate(zip(bases, found, strict=True)):
        others = functools.reduce(operator.mul, (g for at, g in enumerate(grams) if at != mode))
        outside = np.outer(
            1 - np.sum(np.abs(basis) ** 2, axis=1), np.linalg.inv(others).diagonal().real
        )
        variances.append(outside + np.sum(basis @ inside * basis.conj(), axis=2).real.T)
    return sizes, variances


def cramer_rao(
    model: Any,
    data: Any = None,
    *,
    noise: float | None = None,
    mask: Any = None,
    weights: Any = None,
) -> StandardErrors:
    """Return the least standard errors that any unbiased fit of a CP model can have.

    The noise is Gaussian and independent, and no constraint is assumed. Least squares attains the
    bound where the noise is small. Each column is taken at its given length, so only its direction
    has an error; the component's size goes into that of its weight.

    Parameters
    ----------
    model : CPTensor or Fit
    data : optional
        What was fitted, with any `mask` and `weights`. It says which entries are missing, and gives
        the noise. Without it, none are.
    noise : float, optional
        The standard deviation of an entry of weight one. By default it comes from the residuals.

    Examples
    --------
    >>> pa.theory.cramer_rao(pa.CPTensor([10], [np.eye(2, 1)] * 3), noise=0.5).factors[0].round(6)
    array([[0.  ],
           [0.05]])
    """
    own, counted = as_model(model, CPTensor), None
    if data is None and (noise is None or mask is not None or weights is not None):
        raise ValueError(
            "give the data, with any mask and weights; or for complete data, the noise"
        )
    if data is not None:
        tensor, unit = paired(data, own, mask, weights)
        if not is_complete(tensor):
            tensor = (
                tensor
                if isinstance(tensor, Masked)
                else paired(unlabelled(data)[0].to_dense(), own, None, None)[0]
            )
        if isinstance(tensor, Masked):
            counted = (
                tensor.backend.to_numpy(tensor.weights_in(...)).transpose(
                    np.argsort(tensor.dense.axes)
                )
                * tensor.heaviest
            )
        entries = own.size if counted is None else np.count_nonzero(counted)
        if noise is None:
            if (spare := entries - own.rank * (sum(own.shape) - own.ndim + 1)) <= 0:
                raise ValueError(
                    "the model has as many unknowns as data has entries; give the noise"
                )
            noise = tensor.scale * math.sqrt(tensor.loss(unit) * tensor.heaviest / spare)
    level = as_number(noise, "noise")
    own = own.to("numpy", dtype=complex if own.backend.is_complex(own.factors[0]) else float)
    units, lengths = zip(*map(unit_columns, own.factors), strict=True)
    whole = functools.reduce(operator.mul, lengths)
    if not (sizes := np.abs(own.weights) * whole).all():
        raise ValueError("a component is zero, so it has no finite bound")
    of_sizes, variances = _variances(units, counted)
    errors = (
        level * np.sqrt(np.maximum(v, 0)) * n / sizes
        for v, n in zip(variances, lengths, strict=True)
    )
    return StandardErrors(level * np.sqrt(of_sizes) / whole, tuple(errors), level)
