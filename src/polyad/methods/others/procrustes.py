"""PARAFAC2 with free profiles: orthonormal bases times one matrix (Kiers and others, 1999)."""

from typing import Any, NamedTuple

from polyad.algebra.implicit import adjoint
from polyad.algebra.scaling import unit_columns
from polyad.backend import Array, record, static
from polyad.data.dense import Dense
from polyad.engine.stopping import Advance
from polyad.methods.cp.constrained import Constrained
from polyad.methods.others.slices import common_root, flat, flattened, polar, stacked
from polyad.models.cp import CPTensor
from polyad.models.parafac2 import Parafac2Tensor
from polyad.optim.momentum import Momentum

_SWEEPS = 2


class State(NamedTuple):
    """The bases, the CP of the slices within them, and that CP's factors a step before."""

    bases: Array
    small: Any
    previous: tuple[Array, ...]
    objective: Array
    loss: Array
    momentum: Momentum
    memo: Any


def _blocks(small: Any) -> tuple[Array, ...]:
    """Return the factors of the inner state, with the weights in the common matrix."""
    scores, common, loadings = small.factors
    return scores, common * small.shared.weights, loadings


@record
class Procrustes:
    """Rotate each slice towards the extrapolated model, and sweep on the CP of the result."""

    inner: Constrained
    lengths: tuple[int, ...] = static()
    name: str = static(default="als")

    def init(self, data: Dense, start: Parafac2Tensor) -> State:
        """Return the state before the first step."""
        model = flattened(start)
        (scores, profiles, loadings), zero = model.factors, model.weights[0] * 0
        common = common_root(profiles := stacked(profiles, len(self.lengths)))
        small = self.inner.init(data, model._with(factors=(scores, common, loadings)))
        bases = polar(profiles @ adjoint(common))
        return State(bases, small, _blocks(small), zero + 2, zero + 2, Momentum.at_rest(zero), {})

    def step(self, data: Dense, state: State) -> tuple[State, Advance]:
        """Update the bases once, and the rest a few times."""
        backend, now, unrest = data.backend, _blocks(state.small), 0
        each = zip(self.inner.stacks, now, state.previous, strict=True)
        # These columns have length one, so a set that holds their scale would cut them wrongly.
        scores, common, loadings = (
            s.extrapolated(f, old, state.momentum.now) if s.all("scale_free") else f
            for s, f, old in each
        )
        projected = stacked(flat(data.array) @ backend.conj(loadings), len(self.lengths))
        bases = polar(projected * backend.conj(scores)[:, None, :] @ adjoint(common))
        rotated = Dense(adjoint(bases) @ data.array, data.gain, data.scale, data.energy, (0, 1, 2))
        units, lengths = zip(*map(unit_columns, (scores, common, loadings)), strict=True)
        shared = state.small.shared._replace(weights=lengths[0] * lengths[1] * lengths[2])
        small = state.small._replace(factors=units, shared=shared, memo={})
        for _ in range(_SWEEPS):
            small, advance = self.inner.step(rotated, small)
            unrest = unrest + advance.unrest
        scores, common, loadings = _blocks(small)
        # From the residual, so that the momentum is judged rightly down to rounding.
        residual = flat(bases @ (common * scores[:, None, :])) @ (loadings.mT / data.gain)
        residual -= flat(data.array)
        loss = backend.sum_squares(residual) * data.gain * data.gain
        objective = loss + advance.penalty
        fall, small = state.objective - objective, small._replace(memo={})
        after = State(bases, small, now, objective, loss, state.momentum.after(fall), {})
        return after, Advance(loss, state.loss - loss, unrest + abs(fall), advance.penalty)

    def model(self, state: State) -> Parafac2Tensor:
        """Return the model."""
        small: CPTensor = self.inner.current(state.small)
        scores, common, loadings = small.factors
        return Parafac2Tensor(small.weights, (scores, state.bases @ common, loadings), self.lengths)

    current = model
