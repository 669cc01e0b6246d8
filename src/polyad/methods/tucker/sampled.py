"""Fibre sampling: a Tucker model whose factors are fibres of the data (tensor CUR)."""

from typing import Any

import numpy as np

from polyad.algebra.blocks import spans
from polyad.algebra.contractions import mode_product
from polyad.algebra.implicit import adjoint
from polyad.algebra.pivots import most_independent
from polyad.algebra.scaling import unit_columns
from polyad.algebra.subspace import orthonormal
from polyad.algebra.unfolding import fibres, inverse_permutation
from polyad.backend import Array
from polyad.data.dense import Dense
from polyad.engine.driver import direct, precision
from polyad.engine.fit import Fit
from polyad.methods.tucker.direct import Task
from polyad.models.base import take_rows
from polyad.models.tucker import TuckerTensor


def _squared_lengths(data: Dense, axis: int) -> Any:
    """Return the squared length of each fibre along an axis, on the host, as (left, right)."""
    backend, view = data.backend, fibres(data.array, axis)
    left, size, right = view.shape
    lengths, count = np.empty((left, right)), backend.block_size(view) // size
    for i in spans(left, count // right):
        for j in spans(right, count):
            block = backend.xp.abs(view[i, :, j])
            lengths[i, j] = backend.to_numpy(backend.xp.sum(block * block, axis=1))
    return lengths


def _chosen_fibres(task: Task, mode: int) -> Array:
    """Draw fibres with chances by their squared lengths, and keep the most independent."""
    data, rank, axis = task.data, task.ranks[mode], task.data.axes.index(mode)
    backend, view = data.backend, fibres(data.array, axis)
    # Draws go by the caller's order of modes, so that the layout in memory does not matter.
    shape = tuple(1 if at == axis else size for at, size in enumerate(data.array.shape))
    draws = task.generator.exponential(size=[shape[at] for at in inverse_permutation(data.axes)])
    keys = _squared_lengths(data, axis).ravel() / draws.transpose(data.axes).ravel()
    count = min(keys.size, 10 * rank + 50)
    lefts, rights = np.divmod(np.argpartition(-keys, count - 1)[:count], view.shape[2])
    offsets = (lefts * view.shape[1] + np.arange(view.shape[1])[:, None]) * view.shape[2] + rights
    indices = backend.indices(offsets.ravel(), view)
    drawn = backend.to_numpy(take_rows(backend.reshape(view, (-1,)), indices))
    drawn = drawn.reshape(offsets.shape) * data.gain
    return backend.from_numpy(drawn[:, most_independent(drawn, rank)], view)


def sampled_subspaces(task: Task) -> Fit[TuckerTensor]:
    """Return the best fit within the spans of sampled fibres, with orthonormal factors."""
    bases = {mode: orthonormal(_chosen_fibres(task, mode)) for mode in task.ranks}
    return task.projected_on(bases, "cur")


def cur(task: Task) -> Fit[TuckerTensor]:
    """Return a model whose factors are the fibres themselves, each scaled to length one."""
    backend, modes = task.data.backend, list(task.ranks)
    chosen = {mode: unit_columns(_chosen_fibres(task, mode))[0] for mode in modes}
    best = task.projected_on({mode: orthonormal(chosen[mode]) for mode in modes}, "cur").model
    mixes = [adjoint(best.matrices[mode]) @ chosen[mode] for mode in modes]

    def core_at(cutoff: float) -> tuple[float, Array]:
        inverses = [backend.xp.linalg.pinv(mix, rtol=cutoff) for mix in mixes]
        core = mode_product(best.core, inverses, modes)
        miss = mode_product(core, mixes, modes) - best.core
        rounding = precision(task.data) ** 2 * float(backend.dot(core, core))
        return float(backend.dot(miss, miss)) + 1e4 * rounding, core

    # Nearly dependent fibres magnify rounding once for each mode; dropping them costs accuracy too.
    cutoffs = np.geomspace(10 * precision(task.data), 1e-2, 8).tolist()
    core = min(map(core_at, cutoffs), key=lambda trial: trial[0])[1]
    return direct(TuckerTensor(core, tuple(map(chosen.get, range(core.ndim)))), "cur")
