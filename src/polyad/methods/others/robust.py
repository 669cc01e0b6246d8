"""Robust tensor PCA: a low-rank tensor, and sparse outliers."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any, NamedTuple, cast

import numpy as np

from polyad.algebra.arguments import as_generator, as_number, require_memory
from polyad.algebra.contractions import multiply_axis
from polyad.algebra.implicit import Unfolding, adjoint
from polyad.algebra.subspace import eigenpairs
from polyad.algebra.truncation import as_ranks
from polyad.backend import Array, backend_of, record, static
from polyad.constraints.base import shrunk
from polyad.data.intake import as_data
from polyad.engine.driver import Callback, Controls, continued, drive, inner, precision, was_stopped
from polyad.engine.fit import Fit
from polyad.engine.stopping import Advance
from polyad.losses.residuals import Absolute
from polyad.methods.calls import Given
from polyad.methods.measures import typical_size
from polyad.methods.others.trials import call, in_mode_order
from polyad.methods.surrogate import LossSplitting
from polyad.methods.tucker import direct
from polyad.methods.tucker.api import iterate
from polyad.methods.tucker.constrained import Limits
from polyad.methods.tucker.direct import Task
from polyad.methods.tucker.iterative import OrthogonalIteration
from polyad.models.blocks import LowRankPlusSparse
from polyad.models.tucker import TuckerTensor

_FAR = 30  # In medians of the entries' magnitudes.
_OUTLYING = 4.5  # In standard deviations of the bulk of the residuals.


def _seen(data: Any) -> tuple[Array, Any]:
    """Return the unit-norm values, with zeros where missing, and where they are observed."""
    values = data.values_in(...) * data.dense.gain
    return values, getattr(
        data, "observed", data.backend.xp.ones_like(values, dtype=data.backend.xp.bool)
    )


def _thresholded(tensor: Array, mode: int, amount: Array) -> Array:
    """Lower the singular values of an unfolding, from the Gram matrix of its shorter side."""
    backend, unfolding = backend_of(tensor), Unfolding.of(tensor, mode)
    wide = unfolding.size <= unfolding.columns
    vectors, roots = eigenpairs((unfolding if wide else unfolding.transposed()).gram())
    matrix = vectors * shrunk(backend.xp.ones_like(roots), roots, amount) @ adjoint(vectors)
    if wide:
        return multiply_axis(tensor, matrix, mode)
    moved = backend.xp.moveaxis(tensor, mode, 0)
    rows = backend.xp.reshape(moved, (unfolding.size, -1)) @ matrix.mT
    return backend.xp.moveaxis(backend.xp.reshape(rows, tuple(moved.shape)), 0, mode)


class State(NamedTuple):
    """The two parts, the scaled dual of each mode's copy of the first, and the step."""

    low: Array
    sparse: Array
    duals: tuple[Array, ...]
    step: Array


@record
class Convex:
    """ADMM on the mean of the unfoldings' nuclear norms, plus the outliers' L1 norm."""

    strength: float
    first_step: float
    name: str = static(default="admm on nuclear norms")

    def init(self, data: Any, start: Any) -> State:
        """Return the state before the first step."""
        zeros = data.backend.xp.zeros_like(data.like)
        return State(
            zeros, zeros, (zeros,) * zeros.ndim, data.backend.real_like(zeros) + self.first_step
        )

    def step(self, data: Any, state: State) -> tuple[State, Advance]:
        """Update each copy, the outliers and the duals (Goldfarb and Qin, 2014)."""
        backend, (values, seen), order = data.backend, _seen(data), len(state.duals)
        # Few tensors are alive at once: each mode's copy is kept only within its new dual.
        duals, low, aim = [], values * 0, values - state.sparse
        for mode, dual in enumerate(state.duals):
            copy = _thresholded(backend.contiguous(aim + dual), mode, state.step)
            low += copy
            duals.append(dual - copy)
        del aim, copy
        low /= order
        sparse = values + sum(duals) / order
        sparse = backend.xp.where(
            seen, shrunk(sparse, abs(sparse), self.strength * state.step), sparse
        )
        motion, gap = backend.sum_squares(sparse - state.sparse), 0
        values -= sparse
        for mode, dual in enumerate(state.duals):
            duals[mode] += values
            gap = gap + backend.sum_squares(duals[mode] - dual) / order
        # The step follows the balance of the two residuals.
        change = backend.xp.where(gap > 4 * motion, state.step / 1.2, state.step)
        change = backend.at_least(change, self.first_step / 1000) / state.step
        for mode in range(order):
            duals[mode] *= change
        # The parts add up to the data, so the unrest is judged against the data's norm.
        return State(low, sparse, tuple(duals), state.step * change), Advance(
            gap * 0 + 0.5, motion, (gap + motion) / 2
        )

    def model(self, state: State) -> LowRankPlusSparse:
        """Return the parts, with the first not yet compressed."""
        return LowRankPlusSparse(TuckerTensor(state.low, (None,) * state.low.ndim), state.sparse)


def _tamed_split(data: Any, strength: float | None, controls: Controls) -> tuple[Fit[Any], Any]:
    """Return the convex fit of the data with its far outliers drawn in, and that data.

    How far out an outlier lies does not change the low-rank part, but would swamp every tolerance.
    """
    backend, values, seen = data.backend, data.values_in(...), _seen(data)[1]
    sizes, entries = backend.to_numpy(abs(values)[values != 0]), math.prod(data.shape)
    usual = float(np.mean([max(n, entries / n) ** -0.5 for n in data.shape])) / data.seen_share**0.5
    cap = _FAR * float(np.median(sizes)) if sizes.size else 1.0
    while True:
        far = abs(values) > cap
        drawn = backend.xp.where(far, values * (cap / backend.at_least(abs(values), cap)), values)
        tame: Any = as_data(drawn, seen)
        size = float(backend.xp.mean(abs(drawn))) / tame.scale or 1.0
        solver: Any = Convex(strength or 1.7 * usual, size / usual)
        fit: Any = drive(solver, tame, cast(Any, None), controls, tol=0, max_iter=2000, native=True)
        reached = far & (abs(fit.model.low_rank.core) * tame.scale > 0.9 * cap)
        if was_stopped(fit) or not bool(backend.xp.any(reached)):
            return fit, tame
        cap = _FAR * float(np.median(backend.to_numpy(abs(values)[reached])))


def _convex(data: Any, strength: float | None, generator: Any, controls: Controls) -> Fit[Any]:
    xp, eps, (values, seen) = data.backend.xp, precision(data), _seen(data)
    tol = max(1e-22, (30 * eps) ** 2) if controls.tol is None else controls.tol
    fit, tame = _tamed_split(data, strength, dataclasses.replace(controls, tol=tol))
    whole, ratio = as_data(fit.model.low_rank.core), tame.scale * data.dense.gain
    task = Task(whole, {}, min(max(100 * tol**0.5, 30 * eps), 0.01), generator)
    low = direct.st_hosvd(task.with_ranks(dict.fromkeys(range(values.ndim)))).model
    low = low.scaled(whole.scale * ratio)
    sparse = xp.where(seen & (fit.model.sparse != 0), values - low.to_dense(), 0.0)
    model = LowRankPlusSparse(low, sparse)
    return fit._with(model=model, history=fit.history * math.nan)._unmeasured()


def _at_rank(data: Any, rank: Any, generator: Any, controls: Controls) -> Fit[Any]:
    """Go from the convex split to the L1 loss, and then to least squares without the outliers."""
    xp, (values, seen), loss = data.backend.xp, _seen(data), Absolute()
    ranks = dict(enumerate(as_ranks(rank, values.ndim, "mode")))
    rough, tame = _tamed_split(data, None, Controls(1e-7, 200, controls.progress))
    whole, mean = as_data(inner(rough).model.low_rank.core), typical_size(tame, loss)
    task = Task(whole, {}, None, generator).with_ranks(ranks)
    solver = LossSplitting(OrthogonalIteration(True), loss, mean, 1.0)
    start = direct.st_hosvd(task).model.scaled(whole.scale)
    fit = inner(
        drive(solver, tame, start, Controls(1e-4, 300, controls.progress), tol=0, max_iter=0)
    )
    ratio = tame.scale * data.dense.gain
    fit, mean = fit._with(model=fit.model.scaled(ratio), history=np.empty(0)), mean * ratio
    kept: Any = None
    for _ in range(30):
        misses = values - fit.model.to_dense()
        sizes = data.backend.to_numpy(abs(misses)[seen])
        least = max(_OUTLYING * 1.4826 * float(np.median(sizes)), precision(data) ** 0.55 * mean)
        kept, before = seen & (abs(misses) <= least), kept
        if was_stopped(fit) or (before is not None and bool(xp.all(kept == before))):
            break
        bulk = as_data(values, kept)

        def run(own: Controls, model: TuckerTensor, bulk: Any = bulk) -> Fit[TuckerTensor]:
            found = iterate(
                bulk,
                dataclasses.replace(task, data=bulk.dense),
                "hooi",
                Limits.of(None, task),
                model,
                own,
            )
            return found._with(model=found.model.scaled(bulk.scale))

        fit = continued(fit, run, controls)
    model = LowRankPlusSparse(fit.model, xp.where(seen & ~kept, values - fit.model.to_dense(), 0.0))
    return fit._with(model=model, method="l1 loss, then hooi without the outliers")._unmeasured()


def robust_pca(
    data: Any,
    rank: int | Sequence[int] | None = None,
    *,
    strength: float | None = None,
    mask: Any = None,
    seed: int | np.random.Generator | None = 0,
    tol: float | None = None,
    max_iter: int | None = None,
    progress: bool | None = None,
    callback: Callback | None = None,
) -> Fit[LowRankPlusSparse]:
    """Split a tensor into a part of low multilinear rank, and sparse outliers of any size.

    Parameters
    ----------
    data : array
    rank : int or sequence of int, optional
        The Tucker ranks. With them, noise is left over as the fit's error, and an outlier is an
        entry 4.5 standard deviations from the model. Without, a convex problem splits the data
        exactly, and any noise goes into both parts.
    strength : float, optional
        Without `rank`, the weight of the outliers' L1 norm beside the mean nuclear norm of the
        unfoldings. By default 1.7 times the mean of one over the root of their longer sides.
    mask, seed, tol, max_iter, progress, callback
        As in `cp`.

    Examples
    --------
    >>> X = np.ones((9, 8, 7))
    >>> X[1, 2, 3] = 50
    >>> np.argwhere(pa.robust_pca(X, 1).model.sparse).tolist()
    [[1, 2, 3]]
    """
    if strength is not None and (as_number(strength, "strength", 1e-300) and rank is not None):
        raise ValueError("strength is for the convex problem; give it or a rank, and not both")
    generator = as_generator(seed)

    def fit(data: Any, _: Any, controls: Controls) -> Fit[LowRankPlusSparse]:
        require_memory((13 + 2 * len(data.shape), *data.shape), data.like, "robust_pca")
        data = in_mode_order(data)
        if rank is None:
            return _convex(data, strength, generator, controls)
        return _at_rank(data, rank, generator, controls)

    return call(
        "robust_pca", fit, Given.of(data, mask, None), Controls(tol, max_iter, progress, callback)
    )
