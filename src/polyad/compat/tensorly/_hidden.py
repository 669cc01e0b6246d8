"""Keeping a masked fit's predictions sound.

TensorLy's imputation is so slow that it regularises. A fit that gets nearer to least squares may
put anything in the hidden entries, where the observed ones hardly determine them.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from polyad.backend import Array, backend_of
from polyad.data.intake import as_data
from polyad.engine.driver import announce, quietly
from polyad.engine.fit import Fit
from polyad.errors import FitWarning
from polyad.methods.hidden import is_wild


def guarded(
    plain: Callable[[], Fit[Any]], careful: Callable[[], Fit[Any]], tensor: Array, mask: Any
) -> Fit[Any]:
    """Return the plain fit or, if its hidden entries dwarf the observed ones, the careful fit."""
    if mask is None or backend_of(tensor).hides_values(tensor):
        return plain()
    with quietly():
        fit, data = plain(), as_data(tensor, mask)
        model = fit.model._mapped(data.backend.detach).scaled(1 / data.scale)
        if wild := is_wild(data, model, 1.25 if fit.warnings else 3):
            fit = careful()
    note = "least squares leaves the hidden entries undetermined, so the fit was regularised"
    announce([FitWarning(note)] if wild else fit.warnings)
    return fit


def stopped_early(fit: Callable[..., Fit[Any]], tensor: Array, mask: Array) -> Fit[Any]:
    """Fit for as many iterations as best predict a tenth of the observed entries."""
    backend, misses = backend_of(tensor), list[float]()
    drawn = np.random.default_rng(0).random(tensor.shape) < 0.1
    held = mask & backend.from_numpy(drawn, tensor, backend.xp.bool)

    def judge(so_far: Fit[Any]) -> bool:
        gaps = backend.xp.where(held, so_far.model.to_dense() - tensor, 0.0)
        misses.append(float(backend.dot(gaps, gaps)))
        return len(misses) > 2 * int(np.argmin(misses)) + 10

    fit(mask=mask & ~held, callback=judge)
    return fit(mask=mask, max_iter=int(np.argmin(misses or [0])) + 1)
