"""Data that is itself a Tucker model or a train: CANDELINC (Carroll, Pruzansky and Kruskal, 1980).

The CP factors keep their full size, so constraints apply as ever, while a sweep costs only what the
small model does.
"""

from collections.abc import Mapping, Sequence
from typing import Any

from polyad.algebra.implicit import Unfolding, adjoint
from polyad.algebra.subspace import leading_subspace
from polyad.algebra.tree import Memo, tree_mttkrp
from polyad.backend import Array, Backend, record
from polyad.data.dense import Dense
from polyad.data.implicit import Contracted
from polyad.models.base import Model
from polyad.models.cp import CPTensor
from polyad.models.derived import Derived
from polyad.models.train import TensorTrain
from polyad.models.tucker import TuckerTensor


@record
class Modelled(Contracted):
    """What both kinds share. `model` is the unit-norm tensor, or the part of it that was kept."""

    model: Any
    scale: float
    energy: float

    @property
    def backend(self) -> Backend:
        """The backend of the arrays."""
        return self.model.backend  # type: ignore[no-any-return]

    @property
    def like(self) -> Array:
        """An array with the library, device and dtype of the data."""
        return self.model.arrays[0]

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of the tensor."""
        return self.model.shape  # type: ignore[no-any-return]

    @property
    def work(self) -> int:
        """The size of a dense tensor whose contractions cost as much."""
        return int(4 * self.model.n_parameters)

    def core(self, matrices: Mapping[int, Array]) -> Array:
        """Return the tensor times matrices along their modes."""
        return self.model._multiplied(matrices).to_dense()


@record
class InTucker(Modelled):
    """A Tucker model with orthonormal factors and a contiguous core."""

    def subspace(self, mode: int, rank: int) -> Any:
        """Return a mode's leading singular vectors and values."""
        found = leading_subspace(Unfolding.of(self.model.core, mode), None, rank=rank)
        basis = self.model.factors[mode]
        return found if basis is None else found._replace(basis=basis @ found.basis)

    def _mttkrp(self, conjugates: Sequence[Array], mode: int, memo: Memo) -> Array:
        bases, small = self.model.matrices, list(conjugates)
        for at, basis in bases.items():
            if at == mode:
                small[at] = conjugates[at][: basis.shape[1], :]  # Only its shape is read.
                continue
            if ("reduced", (at,)) not in memo:
                memo["reduced", (at,)] = basis.mT @ conjugates[at]
            small[at] = memo["reduced", (at,)]
        rhs = tree_mttkrp(self.model.core, tuple(range(len(small))), small, mode, memo)
        return bases[mode] @ rhs if mode in bases else rhs

    def loss(self, model: Model) -> float:
        """Add the residual within the subspaces to the model's parts outside, mode by mode."""
        assert isinstance(model, CPTensor)
        factors, outside, qr = list(model.factors), 0.0, self.backend.compute_qr
        for mode, basis in self.model.matrices.items():
            whole, small = factors[mode], adjoint(basis) @ factors[mode]
            factors[mode] = whole - basis @ small
            # Unlike a sum over Gram matrices, a train's norm survives components that cancel.
            part = CPTensor(model.weights, tuple(qr(each)[1] for each in factors)).to_train()
            outside, factors[mode] = outside + float(part.norm()) ** 2, small
        core = Dense(self.model.core, 1.0, 1.0, 1.0, tuple(range(model.ndim)))
        return core.loss(CPTensor(model.weights, tuple(factors))) + outside


@record
class InTrain(Modelled):
    """A tensor train."""

    def subspace(self, mode: int, rank: int) -> Any:
        """Return a mode's leading singular vectors and values."""
        core = self.backend.contiguous(self.model.orthogonalized(mode).cores[mode])
        return leading_subspace(Unfolding.of(core, 1), None, rank=rank)

    def _side(
        self, conjugates: Sequence[Array], modes: tuple[int, ...], memo: Memo, left: bool
    ) -> Array:
        """Return the (rank, bond) contraction of the cores from one end up to some mode."""
        side, kind = self.backend.xp.ones_like(conjugates[0][:1, :]).mT, "left" if left else "right"
        for count, mode in enumerate(modes, 1):
            if (kind, modes[:count]) not in memo:
                slices = self.backend.permute(
                    conjugates[mode].mT @ self.model.cores[mode], (1, 0, 2)
                )
                memo[kind, modes[:count]] = self.backend.matvec(slices.mT if left else slices, side)
            side = memo[kind, modes[:count]]
        return side

    def _mttkrp(self, conjugates: Sequence[Array], mode: int, memo: Memo) -> Array:
        left = self._side(conjugates, tuple(range(mode)), memo, True)
        right = self._side(conjugates, tuple(range(len(conjugates) - 1, mode, -1)), memo, False)
        return self.backend.xp.sum(self.model.cores[mode] @ right.mT * left.mT[:, None, :], axis=0)

    def loss(self, model: Model) -> float:
        """Return the squared norm of the difference, which is a train."""
        assert isinstance(model, CPTensor)
        return float((self.model - model.to_train()).norm()) ** 2


def as_modelled(model: Model) -> InTucker | InTrain:
    """Return a caller's model as data."""
    backend = model.backend
    if model.ndim < 2 or not all(
        bool(backend.xp.all(backend.xp.isfinite(a))) for a in model.arrays
    ):
        raise ValueError("data, as a model, must be finite and have two modes or more")
    model = (model._basic() if isinstance(model, Derived) else model)._mapped(backend.detach)
    if isinstance(model, CPTensor):
        small = model.rank ** (model.ndim - 2) <= sum(model.shape)
        model = model.to_tucker() if small else model.to_train()
    assert isinstance(model, TuckerTensor | TensorTrain)
    model = model.orthogonalized()
    norm = float(model.norm())
    model = (
        model.scaled((norm or 1) ** -0.5).scaled((norm or 1) ** -0.5)._mapped(backend.contiguous)
    )
    return (InTucker if isinstance(model, TuckerTensor) else InTrain)(
        model, norm or 1.0, float(norm > 0)
    )
