"""ParCube (Papalexakis, Faloutsos and Sidiropoulos, 2012): sample, fit each sample, and merge."""

import dataclasses
import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from polyad.constraints.form import matching
from polyad.data.dense import Dense
from polyad.data.intake import as_data
from polyad.data.sparse import Sparse
from polyad.engine.driver import Controls, direct, failed, inner
from polyad.engine.fit import Fit
from polyad.methods.cp.problem import Problem
from polyad.methods.cp.starts import mean_sizes
from polyad.methods.named import ParCube
from polyad.methods.options import Method
from polyad.models.base import take_rows
from polyad.models.cp import CPTensor

_UNCONVERGED = "the fit of a sample has not converged"


def _rows(density: Any, problem: Problem, options: ParCube) -> Iterator[tuple[Any, Any]]:
    """Yield one mode's anchors and each sample's rows: by density, the seldom drawn first."""
    present = np.flatnonzero(density > 0)
    count = min(max(math.ceil(options.share * len(present)), 4 * problem.rank), len(present))
    anchors = present[np.argsort(-density[present], kind="stable")[: -(-count // 3)]]
    turns = np.zeros(len(density))
    turns[anchors] = -np.inf
    for _ in range(options.samples):
        waits = problem.generator.exponential(size=len(present)) / density[present]
        chosen = np.sort(present[np.lexsort((waits, turns[present]))[:count]])
        turns[chosen] += 1
        yield np.searchsorted(chosen, anchors), chosen


def _sample(data: Dense | Sparse, rows: list[Any]) -> Any:
    """Return a sub-tensor, as data whose scale is in units of the whole's norm."""
    if isinstance(data, Dense):
        array = data.array
        for axis, mode in enumerate(data.axes):
            array = take_rows(array, data.backend.indices(rows[mode], array), axis)
        return Dense.of(data.backend.contiguous(array * data.gain), data.axes)
    columns = data.host_columns()
    kept = np.logical_and.reduce([np.isin(c, own) for c, own in zip(columns, rows, strict=True)])
    if not kept.any():
        return as_data(data.backend.from_numpy(np.zeros((1, 1)), data.like))
    places = [
        np.searchsorted(own, c[kept]).astype(np.int32) for c, own in zip(columns, rows, strict=True)
    ]
    values = data.backend.to_numpy(data.like)[kept] * data.gain
    return Sparse.of(places, values, tuple(map(len, rows)), data.like)


def parcube(
    problem: Problem, options: ParCube, fit: Callable[[Problem], Fit[CPTensor]]
) -> Fit[CPTensor]:
    """Fit samples with a given function. Rows that all samples share line their components up."""
    data, backend, rank = problem.data, problem.data.backend, problem.rank
    assert isinstance(data, Dense | Sparse)
    densities = [backend.to_numpy(each)[:, 0].real + (not data.energy) for each in mean_sizes(data)]
    dtype = complex if backend.is_complex(data.like) else float
    sums = [np.zeros((size, rank), dtype) for size in data.shape]
    votes, weights, first = [np.zeros(each.shape) for each in sums], [], None
    controls = Controls(problem.controls.tol, problem.controls.max_iter, problem.controls.progress)
    converged, fitted = True, []
    for picks in zip(*(_rows(density, problem, options) for density in densities), strict=True):
        part = _sample(data, [rows for _, rows in picks])
        if not part.energy:
            continue
        own = inner(
            fit(dataclasses.replace(problem, data=part, method=Method(), controls=controls))
        )
        if part.shape == data.shape:
            # There is nothing to merge, and so no need for the components to be unique.
            whole = direct(own.model.scaled(part.scale), "parcube of 1 sample")
            return whole if own.converged else failed(whole, _UNCONVERGED)
        model = own.model.scaled(part.scale)._mapped(backend.to_numpy)
        converged = converged and own.converged
        fitted.append((part, [rows for _, rows in picks], part.loss(own.model)))
        anchored = [
            factor[anchors] for factor, (anchors, _) in zip(model.factors, picks, strict=True)
        ]
        lengths = [np.maximum(np.linalg.norm(each, axis=0), 1e-150) for each in anchored]
        first = first or [each / size for each, size in zip(anchored, lengths, strict=True)]
        cosines = [
            a.conj().T @ (b / size) for a, b, size in zip(first, anchored, lengths, strict=True)
        ]
        order = matching(np.prod(cosines, axis=0))
        # A component counts by how well its anchors match, so that a stray one does little harm.
        matches = [each[np.arange(rank), order] for each in cosines]
        trust, scale = np.abs(np.prod(matches, axis=0)) ** 4, model.weights[order]
        for mode, (_, rows) in enumerate(picks):
            ratio = lengths[mode][order] * np.where(matches[mode] == 0, 1, np.sign(matches[mode]))
            sums[mode][rows] += trust * model.factors[mode][:, order] / ratio
            votes[mode][rows] += trust
            scale = scale * ratio
        weights.append((trust * scale, trust))
    if first is None and data.energy:
        raise ValueError("every sample of ParCube is empty; raise its share, or use 'auto'")
    total, trust = np.sum(weights, axis=0) if weights else np.zeros((2, rank))
    factors = [total / np.maximum(count, 1e-300) for total, count in zip(sums, votes, strict=True)]
    merged = CPTensor(total / np.maximum(trust.real, 1e-300), tuple(factors)).rescaled()
    on_device = tuple(backend.from_numpy(factor, data.like) for factor in merged.factors)
    result = direct(
        CPTensor(merged.weights.tolist(), on_device), f"parcube of {len(weights)} samples"
    )
    agree = True
    for part, rows, loss in fitted:
        model = result.model._restricted([backend.indices(each, data.like) for each in rows])
        agree = agree and part.loss(model.scaled(1 / part.scale)) <= 2 * loss + 1e-4
    if converged and agree:
        return result
    astray = "the samples' components do not line up, as CP is not unique there"
    return failed(result, _UNCONVERGED if agree else astray)
