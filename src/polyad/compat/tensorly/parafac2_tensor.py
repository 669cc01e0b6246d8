"""PARAFAC2 tensors, whose profiles are each slice's projection times one matrix."""

from typing import Any, Self

import array_api_extra as xpx

import polyad as pa
from polyad.algebra.implicit import adjoint
from polyad.backend import Array, backend_of
from polyad.compat.tensorly._factorized import FactorizedTensor
from polyad.compat.tensorly.cp_tensor import CPTensor, cp_normalize
from polyad.methods.others.slices import common_root, polar


class Parafac2Tensor(FactorizedTensor):
    """The triple ``(weights, factors, projections)``."""

    _FIELDS = ("weights", "factors", "projections")
    weights: Array
    factors: list[Array]
    projections: list[Array]

    def __init__(self, parafac2_tensor: Any) -> None:
        super().__init__(parafac2_tensor)
        self.weights = self._native().weights
        for at, each in enumerate(self.projections):
            backend, gram = backend_of(each), adjoint(each) @ each
            if (
                float(backend.xp.max(abs(backend.detach(gram) - backend.eye(self.rank, gram))))
                > 1e-4
            ):
                raise ValueError(f"projection {at} must have orthonormal columns")

    @classmethod
    def _of(cls, model: pa.Parafac2Tensor) -> Self:
        scores, profiles, loadings = model.factors
        common = common_root(profiles)
        projections = [polar(each @ adjoint(common)) for each in model.profiles]
        return cls((model.weights, [scores, common, loadings], projections))

    @classmethod
    def from_CPTensor(cls, cp_tensor: Any, parafac2_tensor_ok: bool = False) -> Self:
        """Return a CP tensor of order 3 in this form."""
        if len(cp_tensor) == 3:
            if not parafac2_tensor_ok:
                raise TypeError("cp_tensor is a PARAFAC2 tensor already")
            return cls(cp_tensor)
        weights, (scores, profiles, loadings) = cp_tensor
        basis, common = backend_of(profiles).compute_qr(profiles)
        return cls((weights, [scores, common, loadings], [basis] * scores.shape[0]))

    def _native(self) -> pa.Parafac2Tensor:
        small, shapes = CPTensor((self.weights, self.factors)), [p.shape for p in self.projections]
        if len(small.shape) != 3 or [s[1:] for s in shapes] != [small.shape[1:2]] * small.shape[0]:
            raise ValueError(
                f"factors for the shape {small.shape} do not suit projections {shapes}"
            )
        (scores, common, loadings), lengths = small.factors, tuple(shape[0] for shape in shapes)
        padded = [xpx.pad(p, [(0, max(lengths) - p.shape[0]), (0, 0)]) for p in self.projections]
        profiles = backend_of(common).xp.stack(padded) @ common
        return pa.Parafac2Tensor(small.weights, (scores, profiles, loadings), lengths)

    @property
    def shape(self) -> tuple[tuple[int, int], ...]:
        """The shape of each slice."""
        return tuple((each.shape[0], self.factors[2].shape[0]) for each in self.projections)

    @property
    def rank(self) -> int:
        """The number of components."""
        return int(self.factors[0].shape[1])


def parafac2_normalise(parafac2_tensor: Any) -> Parafac2Tensor:
    """Return the same tensor with columns of length one."""
    weights, factors, projections = parafac2_tensor
    return Parafac2Tensor((*cp_normalize((weights, factors)), projections))


def apply_parafac2_projections(
    parafac2_tensor: Any,
) -> tuple[Any, tuple[Array, list[Array], Array]]:
    """Return the weights, and the factors with a list of profiles in the middle."""
    weights, (scores, common, loadings), projections = parafac2_tensor
    return weights, (scores, [each @ common for each in projections], loadings)


def parafac2_to_slice(parafac2_tensor: Any, slice_idx: int, validate: bool = True) -> Array:
    """Build one slice."""
    weights, (scores, common, loadings), projections = parafac2_tensor
    row = scores[slice_idx, :] if weights is None else scores[slice_idx, :] * weights
    return projections[slice_idx] @ (common * row) @ loadings.mT


def parafac2_to_slices(parafac2_tensor: Any, validate: bool = True) -> list[Array]:
    """Build every slice, at its own length."""
    own = Parafac2Tensor(parafac2_tensor) if validate else parafac2_tensor
    return [parafac2_to_slice(own, at) for at in range(len(own[2]))]


def parafac2_to_tensor(parafac2_tensor: Any) -> Array:
    """Build the full tensor, with zeros past each slice's end."""
    return Parafac2Tensor(parafac2_tensor).to_tensor()


def parafac2_to_unfolded(parafac2_tensor: Any, mode: int) -> Array:
    """Build one unfolding of that."""
    return Parafac2Tensor(parafac2_tensor).to_unfolded(mode)


def parafac2_to_vec(parafac2_tensor: Any) -> Array:
    """Build that as a vector."""
    return Parafac2Tensor(parafac2_tensor).to_vec()
