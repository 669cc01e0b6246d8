"""Exact line search. Along a line, the squared error of a CP model is a polynomial."""

from typing import Any

import numpy as np

from polyad.backend import Array, record
from polyad.data import entrywise
from polyad.data.masked import Masked
from polyad.data.sparse import Listed
from polyad.methods.cp.descent import Descent, State
from polyad.methods.cp.objective import folded
from polyad.models.cp import CPTensor
from polyad.optim.branchless import ratio


def _error(data: Any, factors: list[Array]) -> Array:
    if isinstance(data, Masked | Listed):
        return entrywise.squared_error(data, CPTensor._of(factors))
    return data.energy + data.quadratic(factors, 0, {}).value(factors[0])


def _horner(coefficients: list[Array], at: Array) -> Array:
    total = coefficients[-1]
    for each in coefficients[-2::-1]:
        total = total * at + each
    return total


@record
class ExactDescent(Descent):
    """Descent that goes to the lowest point of each line, for least squares."""

    def length(self, data: Any, state: State) -> Array:
        """Interpolate the error, given its value and slope at the start, and find its minimum."""
        backend, here, degree = data.backend, state.point, 2 * len(self.shape)
        xp, factors = backend.xp, here.stacked[:-1, :]
        # Nodes as far apart as the factors are large, so that a short step is not lost in rounding.
        reach = xp.sqrt(ratio(backend.dot(factors, factors), backend.dot(*[state.direction] * 2)))
        direction = state.direction * (reach / 2)
        slope = 2 * backend.dot(here.gradient, direction)
        nodes = np.cos(np.linspace(0, np.pi, degree))[:-1].tolist()
        errors = (_error(data, folded(here.stacked + t * direction, self.shape)) for t in nodes)
        rests = [
            (error - here.error - t * slope) / t**2 for t, error in zip(nodes, errors, strict=True)
        ]
        inverse = np.linalg.inv(np.vander(nodes, increasing=True)).tolist()
        terms = [
            slope,
            *(sum(w * rest for w, rest in zip(row, rests, strict=True)) for row in inverse),
        ]
        firsts = [term * (power + 1) for power, term in enumerate(terms)]
        seconds = [term * (power + 1) for power, term in enumerate(firsts[1:])]
        # The best of a wide grid picks the valley, and Newton's method finds its floor.
        grid = 2.0 ** (2 - xp.arange(220, dtype=slope.dtype, device=backend.device(slope)) / 4)
        best = xp.take(grid, xp.argmin(_horner(terms, grid) * grid, axis=0, keepdims=True))[0]
        for _ in range(3):
            move = ratio(_horner(firsts, best), _horner(seconds, best))
            best = best - xp.minimum(xp.maximum(move, -best / 4), best / 4)
        return best * reach / 2 * xp.minimum(state.length, xp.ones_like(best))
