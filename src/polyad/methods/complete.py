"""Tensor completion: CP with its penalty, and its rank, chosen on held-out entries."""

import dataclasses
import math
from typing import Any

import numpy as np

from polyad.algebra.arguments import as_count, as_generator
from polyad.algebra.unfolding import inverse_permutation
from polyad.constraints.norms import Ridge
from polyad.constraints.stack import by_mode
from polyad.data.intake import AnyData, as_data
from polyad.data.masked import Masked
from polyad.data.sparse import Entries, Listed
from polyad.engine.driver import Callback, Controls, deliver, inner
from polyad.engine.fit import Fit
from polyad.errors import DegeneracyWarning
from polyad.methods.calls import Given
from polyad.methods.cp.api import fit_cp
from polyad.methods.given import by_labels
from polyad.methods.options import Method
from polyad.models.cp import CPTensor

_HELD_OUT = 0.1
_RATIO = math.sqrt(10)
_MIN_GAIN_RATIO = 0.999  # A strength replaces the best one if it lowers the held-out loss this far.
# The held-out loss is noisy while excess components remain, and falls once a stronger penalty
# removes them. So the search goes on upwards until the loss is this multiple of the best.
_MAX_LOSS_RATIO = 1.25


def _require_some(parts: list[Any]) -> None:
    if min(np.count_nonzero(part) for part in parts) < 3:
        raise ValueError("data has too few observed entries to hold some out; use cp with a Ridge")


def _hold_out_listed(data: Entries, generator: np.random.Generator) -> list[AnyData]:
    if data.has_unlisted_zeros:
        raise ValueError(
            "no entry of this sparse data is missing; use a SparseTensor with unlisted='missing'"
        )
    columns, values = data.host_columns(), data.backend.to_numpy(data.like)
    held = generator.random(len(values)) < _HELD_OUT
    _require_some([~held, held])
    return [
        Listed.of([c[p] for c in columns], values[p], data.shape, data.like) for p in (~held, held)
    ]


def _hold_out(data: AnyData, generator: np.random.Generator) -> list[AnyData]:
    """Split the observed entries of the data's array in two."""
    if isinstance(data, Entries):
        return _hold_out_listed(data, generator)
    dense, backend = data.dense, data.backend
    back = inverse_permutation(dense.axes)
    held = generator.random(data.shape, np.float32) < _HELD_OUT
    observed, weights = np.ones(data.shape, bool), None
    if isinstance(data, Masked):
        observed = backend.to_numpy(data.observed).transpose(back)
        weights = None if data.weights is None else backend.permute(data.weights, back)
    parts = [observed & ~held, observed & held]
    _require_some(parts)
    return [as_data(backend.permute(dense.array, back), part, weights) for part in parts]


@dataclasses.dataclass
class _Search:
    """Fits to the training entries, judged on the held-out ones."""

    training: AnyData
    held_out: AnyData
    constraints: Any
    generator: np.random.Generator
    progress: bool | None

    def ridged(self, strength: float) -> dict[int, Any]:
        return {mode: [*terms, Ridge(strength)] for mode, terms in enumerate(self.constraints)}

    def trial(self, rank: int, strength: float, init: Any) -> tuple[float, CPTensor]:
        controls = Controls(1e-4, 100, self.progress)
        constraints = self.ridged(strength)
        fit = inner(
            fit_cp(self.training, rank, Method(), constraints, None, init, self.generator, controls)
        )
        model = fit.model.scaled(self.training.scale)
        return self.held_out.loss(model.scaled(1 / self.held_out.scale)), model

    def best_strength(self, rank: int, strength: float) -> tuple[float, float, CPTensor]:
        """Return the least held-out loss near `strength`, with its strength and model."""
        loss, model = self.trial(rank, strength, "auto")
        best = (loss, strength, model)
        trial_strength = strength * _RATIO
        while trial_strength < 1 and loss <= _MAX_LOSS_RATIO * best[0]:
            loss, model = self.trial(rank, trial_strength, model)
            if loss <= _MIN_GAIN_RATIO * best[0]:
                best = (loss, trial_strength, model)
            trial_strength *= _RATIO
        while strength >= best[1] > 1e-12 * _RATIO:
            model = best[2]
            # A component that a penalty has removed does not come back from a warm start.
            least_weight = float(model.backend.xp.min(model.rescaled().weights))
            init = model if least_weight > 1e-9 * self.training.scale else "auto"
            loss, model = self.trial(rank, best[1] / _RATIO, init)
            if not loss <= _MIN_GAIN_RATIO * best[0]:
                break
            best = (loss, best[1] / _RATIO, model)
        return best


def complete(
    data: Any,
    rank: int | None = None,
    *,
    mask: Any = None,
    weights: Any = None,
    constraints: Any = None,
    seed: int | np.random.Generator | None = 0,
    tol: float | None = None,
    max_iter: int | None = None,
    progress: bool | None = None,
    callback: Callback | None = None,
) -> Fit[CPTensor]:
    """Fit a CP model that predicts the missing entries.

    A tenth of the observed entries is held out to choose the strength of a `Ridge` on every mode,
    and the rank if none is given. The model is then fitted to all of them.

    Parameters
    ----------
    data : array, or SparseTensor with unlisted="missing"
    rank : int, optional
        The penalty may leave fewer components than this with any weight.
    mask, weights, constraints, seed, progress
        As in `cp`.
    tol, max_iter, callback
        As in `cp`, for the final fit. The default `tol` is 1e-4.

    Returns
    -------
    Fit
        Its `method` gives the penalty, and the relative error on the held-out entries.

    Examples
    --------
    >>> X = pa.outer([np.arange(1.0, 11)] * 3)
    >>> X[3, 4, 5] = np.nan
    >>> round(float(pa.complete(X).model[3, 4, 5]))
    120
    """
    controls = Controls(1e-4 if tol is None else tol, max_iter, progress, callback)
    rank, generator = None if rank is None else as_count(rank, "rank"), as_generator(seed)
    arrays = Given.of(data, mask, weights)
    tensor, constraints = arrays.checked(), by_labels(constraints, arrays.labels)
    given, dense = by_mode(constraints, len(tensor.shape)), tensor.dense
    with tensor.backend.numerics(tensor.like):
        training, held_out = _hold_out(tensor, generator)
        search = _Search(training, held_out, given, generator, progress)
        seen = tensor.count
        best = search.best_strength(rank or 1, 1e-4)
        misses, trying = 0, 1
        while rank is None and misses < 2 and trying * sum(tensor.shape) < seen:
            trying = max(trying + 1, round(trying * 1.5))
            found = search.best_strength(trying, max(best[1], 1e-6))
            better = found[0] < 0.98 * best[0] and best[0] > 1e-16
            best, misses = (found, 0) if better else (best, misses + 1)
        loss, strength, model = best
        start = model.scaled(dense.gain * dense.scale)
        fit = fit_cp(
            tensor, model.rank, Method(), search.ridged(strength), None, start, generator, controls
        )
        method = f"{fit.method}, Ridge({strength:.2g}) for a held-out error of {loss**0.5:.3g}"
        # Removing components is what the penalty is for, and cancelling ones can predict well.
        notes = tuple(note for note in fit.warnings if not isinstance(note, DegeneracyWarning))
        fit = fit._with(model=fit.model._with(labels=arrays.labels), method=method, warnings=notes)
        return deliver(fit, tensor, controls.began)
