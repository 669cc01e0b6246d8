"""Hierarchical ALS: a factor updated one column at a time (Cichocki, Zdunek and Amari, 2007)."""

from functools import partial
from typing import Any

from polyad.backend import Array, backend_of, record, static
from polyad.constraints.stack import Stack
from polyad.optim.least_squares import Problem


@record
class ColumnWise:
    """Exact minimisation over each column in turn, for one chain of column-wise constraints."""

    stack: Stack
    passes: int = static()
    name = "hals"

    def init(self, block: Array) -> Any:
        """Carry nothing."""
        return ()

    def solve(
        self, problem: Problem, block: Array, scales: Array, carry: Any
    ) -> tuple[Array, Any, Any]:
        """Return the new block, the carry, and the squared distance from feasibility."""
        backend, stack, by_row = backend_of(block), self.stack, problem.gram.ndim == 3
        xp = backend.xp
        curvature = backend.real(xp.linalg.diagonal(problem.gram))
        if by_row and not stack.all("entrywise"):
            # An operator that couples the rows needs one step for all of them.
            curvature = xp.max(curvature, axis=0)
        steps = 1 / (curvature + float(xp.finfo(block.dtype).eps) ** 3)
        sweeps, operands = partial(self._sweeps, scales), (problem.gram, steps, problem.rhs, block)
        if stack.only_non_negative:
            return backend.clipped_sweeps(sweeps, self.passes, *operands), carry, 0
        return sweeps(*operands), carry, 0

    def _sweeps(self, scales: Array, gram: Array, steps: Array, rhs: Array, block: Array) -> Array:
        backend, stack, rank, by_row = backend_of(block), self.stack, block.shape[1], gram.ndim == 3
        # By column first, so that each is contiguous.
        rhs, steps = backend.contiguous(rhs.mT), steps.mT if steps.ndim == 2 else steps[:, None]
        gram = backend.contiguous(backend.permute(gram, (2, 1, 0) if by_row else (1, 0)))
        shared = not any(term.tells_columns_apart for term in stack.terms)

        def update(index: Any, columns: Array) -> Array:
            at = index % rank
            own, step = gram[at, ...], steps[at, :]
            fitted = backend.xp.sum(own * columns, axis=0) if by_row else own @ columns
            moved = (columns[at, :] + (rhs[at, :] - fitted) * step)[:, None]
            chain = stack if shared else stack.column(at)
            moved = chain.prox(
                0, moved, step[:, None] if step.shape[0] > 1 else step[0], scales[at]
            )
            return backend.assign(columns, (at, slice(None)), moved[:, 0])

        columns = backend.contiguous(block.mT) * 1
        return backend.loop(self.passes * rank, update, columns).mT
