"""Updating a factor whose columns may have any scale."""

from typing import Any

from polyad.backend import Array, backend_of


def evenly(update: Any, problem: Any, factor: Array, carry: Any) -> tuple[Array, Any, Any]:
    """Solve with the columns scaled so that the Gram matrix has a diagonal of ones, on average."""
    backend = backend_of(factor)
    xp, squares = backend.xp, backend.real(backend.xp.linalg.diagonal(problem.gram))
    squares = xp.mean(squares, axis=0) if squares.ndim == 2 else squares
    scales = xp.sqrt(backend.at_least(squares, float(xp.finfo(factor.dtype).eps) ** 2))
    even = problem._replace(gram=problem.gram / scales / scales[:, None], rhs=problem.rhs / scales)
    block, carry, gap = update.solve(even, factor * scales, scales, carry)
    return block / scales, carry, gap
