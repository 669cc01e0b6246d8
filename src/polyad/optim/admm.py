"""The update of one factor in AO-ADMM (Huang, Sidiropoulos and Liavas, 2016)."""

import operator
from typing import Any

from polyad.algebra.products import each_row_times
from polyad.backend import Array, backend_of, record, static
from polyad.constraints.custom import Proximal
from polyad.constraints.stack import Stack
from polyad.optim.least_squares import Problem


@record
class Splitting:
    """ADMM with one copy of the block for each chain of constraints.

    The Gram matrix is inverted once an update, and the dual variables carry over to the next.
    """

    stack: Stack
    passes: int = static()
    name = "admm"

    def init(self, block: Array) -> Any:
        """Return the dual variables."""
        return tuple(block * 0 for _ in self.stack.chains)

    def solve(
        self, problem: Problem, block: Array, scales: Array, carry: Any
    ) -> tuple[Array, Any, Any]:
        """Return the new block, the dual variables, and the squared distance from feasibility."""
        backend, stack = backend_of(block), self.stack
        xp, rho = backend.xp, problem.curvature
        if not stack.all("convex"):
            # Such a set needs a stiffer pull than the mean curvature, or the iterates cycle.
            rho = rho * 3
        # A user's projection is in the metric of the factor, and not of the block.
        even = xp.mean(scales * scales) / (scales * scales)
        rhos = [
            rho * (even if isinstance(chain and chain[-1], Proximal) else 1)
            for chain in stack.chains
        ]
        inverse = backend.inverse(problem.gram + sum(rhos) * backend.eye(block.shape[1], block))

        base = each_row_times(problem.rhs, inverse)
        pulls = [inverse * (r[:, None] if r.ndim else r) for r in rhos]

        def iterate(_: Any, state: Any) -> Any:
            free, (_, copies, duals) = base, state
            for pull, copy, dual in zip(pulls, copies, duals, strict=True):
                free = free + each_row_times(copy + dual, pull)
            aims = [free - dual for dual in duals]
            copies = tuple(stack.prox(k, aim, 1 / rho, scales) for k, aim in enumerate(aims))
            return free, copies, tuple(map(operator.sub, copies, aims))

        free, copies, duals = backend.loop(
            self.passes, iterate, (block, (block,) * len(rhos), carry)
        )
        gap = sum(backend.dot(miss, miss) for miss in (copy - free for copy in copies))
        return copies[-1], duals, rho * gap
