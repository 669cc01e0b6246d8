"""One constrained least-squares problem, given by its normal equations."""

from collections.abc import Sequence
from typing import Any

from polyad.backend import Array, record
from polyad.constraints.base import Constraint
from polyad.constraints.stack import arrange
from polyad.data.base import Quadratic
from polyad.data.intake import as_data
from polyad.engine.driver import Controls, announce, drive, precision
from polyad.engine.stopping import Advance
from polyad.methods.options import Method
from polyad.models.tucker import TuckerTensor

_ROUNDING_EPSILONS = 30  # The relative rounding error of one update, in machine epsilons.


@record
class _Repeated:
    """Repeat one update. Its steps are judged against `size`, as the loss is not known."""

    update: Any
    problem: Quadratic
    size: float
    name = "least squares"

    def init(self, data: Any, start: Any) -> Any:
        return start.core, self.update.init(start.core)

    def step(self, data: Any, state: Any) -> tuple[Any, Advance]:
        ones = data.backend.xp.ones_like(data.backend.real(state[0][0, :]))
        block, carry, gap = self.update.solve(self.problem, state[0], ones, state[1])
        motion = self.problem.fall(self.problem.rhs, block - state[0])[1] / self.size
        # Rounding can cycle for ever in the last bits, so a change of that size counts as none.
        rounding = (_ROUNDING_EPSILONS * precision(data)) ** 2
        change = data.backend.at_least(motion + gap / self.size - rounding, 0.0)
        return (block, carry), Advance(motion * 0 + 1, motion, change)

    def model(self, state: Any) -> TuckerTensor:
        return TuckerTensor(state[0], (None, None))

    current = model


def minimiser(
    problem: Quadratic, constraints: Sequence[Constraint], start: Array, controls: Controls
) -> Array:
    """Return the feasible factor with the least ``problem.value(factor) / 2`` plus penalties."""
    data, (rows, rank) = as_data(problem.rhs), problem.rhs.shape
    with data.backend.numerics(data.like):
        curvature = float(data.backend.xp.mean(abs(data.backend.xp.linalg.diagonal(problem.gram))))
        curvature = curvature or 1.0
        stack = arrange(constraints, (rows, rank), data.like, relax=False).times(1 / curvature)
        even = Quadratic(problem.gram / curvature, problem.rhs / curvature)
        solver = _Repeated(
            Method().update(stack, 0, (rows, rank), rank), even, (data.scale / curvature) ** 2
        )
        # The driver's callbacks see models times the data's scale.
        unit = as_data(data.backend.eye(1, data.like))
        fit = drive(
            solver,
            unit,
            solver.model((start,)),
            controls,
            tol=precision(data),
            max_iter=2000,
            native=stack.calls_user,
        )
    announce(fit.warnings)
    return fit.model.core
