"""Alternating least squares for a tensor train of fixed ranks."""

from typing import NamedTuple

from polyad.algebra.implicit import adjoint
from polyad.algebra.subspace import orthonormal
from polyad.algebra.tree import Memo
from polyad.algebra.unfolding import inverse_permutation
from polyad.backend import record, static
from polyad.data.dense import Dense
from polyad.engine.stopping import Advance
from polyad.models.train import TensorTrain


class State(NamedTuple):
    """The train. Nothing is carried between sweeps."""

    train: TensorTrain
    memo: Memo


@record
class TrainSweep:
    """Refit each core from left to right, with the others orthonormal."""

    name: str = static(default="tt-als")

    def init(self, data: Dense, start: TensorTrain) -> State:
        """Return the state before the first sweep."""
        return State(start.orthogonalized(0).orthogonalized(), {})

    def step(self, data: Dense, state: State) -> tuple[State, Advance]:
        """Update each core once."""
        backend, cores = data.backend, list(state.train.orthogonalized(0).cores)
        rest = backend.permute(data.array, inverse_permutation(data.axes))
        for index, core in enumerate(cores[:-1]):
            rest = projected = backend.reshape(rest, (core.shape[0] * core.shape[1], -1))
            # The later cores are contracted one at a time: their product is as large as the data.
            for later in cores[:index:-1]:
                matrix = backend.reshape(later, (later.shape[0], -1))
                projected = backend.reshape(projected, (-1, matrix.shape[1])) @ adjoint(matrix)
            basis = orthonormal(projected)
            cores[index], rest = backend.reshape(basis, core.shape), adjoint(basis) @ rest
        cores[-1] = rest[:, :, None] * data.gain
        before = backend.dot(state.train.cores[-1], state.train.cores[-1])
        kept = backend.dot(cores[-1], cores[-1])
        return State(TensorTrain(tuple(cores)), {}), Advance(
            data.energy - kept, kept - before, kept - before
        )

    def current(self, state: State) -> TensorTrain:
        """Return the train as it stands."""
        return state.train

    def model(self, state: State) -> TensorTrain:
        """Return the train with fixed signs."""
        return state.train.signed()
