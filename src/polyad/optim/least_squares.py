"""The unconstrained update of one factor."""

from typing import Any, Protocol

from polyad.algebra.products import each_row_times
from polyad.backend import Array, backend_of, record, static


class Problem(Protocol):
    """A least-squares problem whose minimum solves ``times(factor) = rhs``."""

    @property
    def gram(self) -> Array:
        """The (rank, rank) Gram matrix, or one for each row."""

    @property
    def curvature(self) -> Array:
        """The mean of the Gram matrix's diagonal."""

    @property
    def rhs(self) -> Array:
        """The (size, rank) right-hand side."""

    def times(self, factor: Array) -> Array:
        """Apply the Gram matrix to each row of a factor."""


@record
class LeastSquares:
    """Solve for the step to the minimum, with a trace of damping.

    Damping the step, and not the factor, leaves the fixed point exact. It makes a singular Gram
    matrix harmless: the factor stays put in the directions that the data does not determine.
    The damping follows each column's own scale, unless it is `uniform`, for Gram matrices near 1.
    It is `firm` under extrapolation, which would magnify rounding in those directions.
    """

    uniform: bool = static(default=False)
    firm: bool = static(default=False)
    name = "als"

    def init(self, factor: Array) -> Any:
        """Return the multiplier and the addend that damp a Gram matrix."""
        backend, rank = backend_of(factor), factor.shape[1]
        eps, eye = float(backend.xp.finfo(factor.dtype).eps), backend.eye(rank, factor)
        damping = max(8 * rank * eps, eps**0.6 * self.firm) * eye
        return 1 + damping, damping if self.uniform else eps**3 * eye

    def damped_inverse(self, gram: Array, carry: Any) -> Array:
        """Return the inverse of a Gram matrix, damped."""
        return backend_of(gram).inverse(gram * carry[0] + carry[1])

    def __call__(self, problem: Problem, factor: Array, carry: Any) -> tuple[Array, Any, Array]:
        """Return the new factor, the carry, and the fall of the loss."""
        backend = backend_of(factor)
        slope = problem.rhs - problem.times(factor)
        step = each_row_times(slope, self.damped_inverse(problem.gram, carry))
        return factor + step, carry, backend.dot(step, slope)

    def solve(
        self, problem: Problem, block: Array, scales: Array, carry: Any
    ) -> tuple[Array, Any, Any]:
        """Return the new block, the carry, and the squared distance from feasibility."""
        return self(problem, block, carry)[0], carry, 0
