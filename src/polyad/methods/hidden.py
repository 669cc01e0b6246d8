"""What a fit puts in the missing entries, where least squares does not look.

Descent can lower the error a little by growing the model without bound in those entries. That is
often a false minimum, which a start that was held back there avoids.
"""

import math
from collections.abc import Callable
from typing import Any

from polyad.data.intake import is_complete
from polyad.data.masked import Masked
from polyad.data.staged import is_staged
from polyad.engine.driver import Controls, continued, noted, was_stopped
from polyad.engine.fit import Fit, M
from polyad.errors import MissingDataWarning
from polyad.models.base import Model
from polyad.models.coupled import CoupledTensors

_NOTE = (
    "the model is far larger in the missing entries than the data is in the observed ones, so do "
    "not trust it there; use a lower rank, or complete() to predict them"
)


def is_wild(data: Any, model: Model, peak: float = 4.0) -> bool:
    """Return whether a model of the unit-norm data dwarfs the observed entries.

    It does if its mean square is three times theirs or, on dense data, its largest entry `peak`
    times theirs.
    """
    if isinstance(model, CoupledTensors):
        return any(is_wild(*pair, peak) for pair in zip(data.parts, model.parts, strict=True))
    if is_complete(data) or is_staged(data) or not data.energy:
        return False
    square = 1.0
    if isinstance(data, Masked):
        xp, ours, theirs, square = data.backend.xp, 0.0, 0.0, 0.0
        for block in data.blocks():
            values = data.values_in(block) * data.dense.gain
            square += float(data.backend.dot(values, values))
            theirs = max(theirs, float(xp.max(abs(values))))
            ours = max(ours, float(xp.max(abs(data.fitted_in(model, block)))))
        if ours > peak * theirs:
            return True
    elif not math.isclose(data.coverage, data.seen_share, rel_tol=1e-3):
        return False  # Of weighted blocks, only the weighted norm is known.
    return float(model.norm()) > math.sqrt(3 * square / data.seen_share)


def vetted(
    data: Any, fit: Fit[M], controls: Controls, again: Callable[[Controls], Fit[M]] | None = None
) -> Fit[M]:
    """Return a fit that is sound in the missing entries, or else says that it is not.

    `again` fits from a start that was held back there. Without it there is only the warning.
    """
    if controls.tol == 0 or not is_wild(data, fit.model):
        return fit
    spent = controls.max_iter is not None and fit.iterations >= controls.max_iter
    if again is not None and not spent and not was_stopped(fit):
        second = continued(fit, lambda left, _: again(left), controls)
        second = second._with(method=f"restart, {second.method}", starts=fit.starts)
        first_loss, second_loss = data.loss(fit.model), data.loss(second.model)
        # Where the second fits far worse, the large values are what the data says.
        if second_loss < 2 * first_loss and not is_wild(data, second.model):
            return second
        fit = second if second_loss < first_loss else fit
    return noted(fit, [MissingDataWarning(_NOTE)])
