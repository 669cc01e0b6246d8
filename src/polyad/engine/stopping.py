"""Following the loss of a fit, and deciding when it has converged."""

from collections.abc import Callable
from typing import Any, NamedTuple

from polyad.backend import Array

_STEPS_BETWEEN_MEASUREMENTS = 25


class Advance(NamedTuple):
    """What a step says of itself, in squared errors relative to the data.

    Attributes
    ----------
    loss : array
        The loss, as a difference of terms near 1, and so only to within rounding of 1.
    decrease : array
        The fall of the loss in this step, free of that cancellation.
    unrest : array
        How far the step is from a fixed point, on the scale of the loss.
    penalty : array
        What the objective adds to the loss.
    """

    loss: Array
    decrease: Array
    unrest: Array
    penalty: Any = 0.0


def at_rest(unrest: Any, loss: Any, tol: float, eps: float) -> Any:
    """Return whether a step has changed the model by little enough, for numbers or arrays."""
    # A model that explains next to nothing changes little, however fast it grows.
    return (unrest <= tol * loss) & (unrest <= tol * 1000 * (abs(1 - loss) + eps))


class Monitor:
    """Follows the loss down to rounding error, and tests for convergence.

    Once a step's own figure for the loss is mostly rounding, the loss is measured from the
    residual now and then, and carried forward in between by each step's decrease.
    """

    def __init__(self, tol: float, eps: float) -> None:
        self._tol, self._eps = tol, eps
        self._measured: float | None = None
        self._age = 0
        self.loss = 1.0

    def observe(self, advance: Advance, measure: Callable[[], float]) -> str | None:
        """Take in a step, and return the reason for convergence if there is one."""
        estimate, stalled = float(advance.loss), False
        if not estimate < 1000 * self._eps:
            self.loss, self._measured = estimate, None
        elif self._tol and float(advance.unrest) <= (30 * self._eps) ** 2:
            # The step was rounding, so there is no need to measure a loss that could be no lower.
            self.loss, stalled = min(self.loss, float(advance.unrest)), True
        else:
            self.loss -= float(advance.decrease)
            self._age += 1
            previous, tiny = self._measured, self._eps**1.35
            due = previous is None or self.loss < previous / 1000
            # Steps that are magnified rounding, and tiny beside the loss, may never meet `tol`.
            due = due or (self._tol > 0 and float(advance.unrest) < min(1e-3 * self.loss, tiny))
            if due or self._age >= _STEPS_BETWEEN_MEASUREMENTS:
                self.loss = self._measured = measure()
                self._age = 0
                stalled = previous is not None and self.loss >= previous and self._idle(advance)
        if self._tol == 0:
            return None
        unrest = float(advance.unrest)
        rounding = (30 if unrest < self.loss / 4 else 4) * self._eps
        if stalled or self.loss <= rounding**2:
            return "the error no longer falls at this precision"
        if at_rest(unrest, self.loss, self._tol, self._eps):
            return f"the squared error changed by less than tol={self._tol:g} of itself"
        return None

    def _idle(self, advance: Advance) -> bool:
        """Return whether a step, or the loss itself, is no more than magnified rounding."""
        return float(advance.unrest) <= self._eps or self.loss <= self._eps**1.2
