"""Higher-order orthogonal iteration."""

import math
from typing import Any, NamedTuple

from polyad.algebra.implicit import adjoint
from polyad.algebra.ritz import improved_basis
from polyad.algebra.tree import Memo
from polyad.backend import Array, record, static
from polyad.data.dense import Dense
from polyad.engine.stopping import Advance
from polyad.models.tucker import TuckerTensor


class State(NamedTuple):
    """The model's parts, with the factors by mode, and what a sweep carries to the next."""

    core: Array
    factors: dict[int, Array]
    carries: dict[int, Any]
    memo: Memo
    trail: Any = None  # The momentum, and the core and factors before their extrapolation.


def current(state: State) -> TuckerTensor:
    """Return the model as it stands."""
    return TuckerTensor(state.core, tuple(map(state.factors.get, range(state.core.ndim))))


def worth_keeping(memo: Memo, data: Dense) -> Memo:
    """Drop large products: one that outlives its sweep is held beside all of the next sweep's."""
    most = math.prod(data.shape) // 7
    # What blocks keep has no shape, and its own budget.
    return {
        key: each for key, each in memo.items() if math.prod(getattr(each, "shape", ())) <= most
    }


@record
class OrthogonalIteration:
    """Higher-order orthogonal iteration: each factor becomes the leading subspace, given the rest.

    On a long mode that subspace is sought in a Krylov space of the factor, which is far cheaper
    than a full eigendecomposition and has the same fixed points.
    """

    precise: bool = static()
    name: str = static(default="hooi")

    def init(self, data: Dense, start: TuckerTensor) -> State:
        """Return the state before the first sweep. The start's factors are orthonormal."""
        return State(start.core, start.matrices, {}, {})

    def step(self, data: Dense, state: State) -> tuple[State, Advance]:
        """Update each factor once."""
        factors, memo, decrease = dict(state.factors), dict(state.memo), 0
        adjoints = {mode: adjoint(factor) for mode, factor in factors.items()}
        for mode in sorted(factors):
            projection = None  # Frees the last one before the next is made.
            projection = data.project(adjoints, mode, memo)
            unfolding = projection.unfolding(mode)
            factors[mode], fall = improved_basis(unfolding, factors[mode], 2, precise=self.precise)
            adjoints[mode] = adjoint(factors[mode])
            decrease = decrease + fall * data.gain * data.gain
            del unfolding
        assert projection is not None
        core = projection.deferring({mode: adjoints[mode]}).dense()
        core *= data.gain
        loss = data.energy - data.backend.dot(core, core)
        return State(core, factors, {}, worth_keeping(memo, data)), Advance(
            loss, decrease, decrease
        )

    def with_penalties_times(self, multiplier: Any) -> "OrthogonalIteration":
        """Return the solver, which has no penalties."""
        return self

    current = staticmethod(current)

    def model(self, state: State) -> TuckerTensor:
        """Return the model, with fixed signs."""
        return current(state).signed()
