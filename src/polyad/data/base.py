"""What a solver may ask of data."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

from polyad.algebra.products import each_row_times
from polyad.algebra.tree import Memo
from polyad.backend import Array, Backend, backend_of
from polyad.models.base import Model


class Quadratic(NamedTuple):
    """The least-squares problem of one factor, whose minimum solves ``times(factor) = rhs``.

    `gram` is (rank, rank), or (size, rank, rank) where each row has its own. `ridge` is the part
    of its diagonal that comes from penalties.
    """

    gram: Array
    rhs: Array
    ridge: Any = 0.0

    def times(self, factor: Array) -> Array:
        """Apply the Gram matrix to each row of a factor."""
        return each_row_times(factor, self.gram)

    def fall(self, slope: Array, step: Array) -> tuple[Array, Array]:
        """Return the loss's fall over a step from where ``rhs − times(factor)`` is `slope`.

        The second result is the squared change of the model.
        """
        backend = backend_of(step)
        motion = backend.dot(step, self.times(step))
        return 2 * backend.dot(step, slope) - motion, motion

    def value(self, factor: Array) -> Array:
        """Return the squared error, less the data's squared norm."""
        return backend_of(factor).dot(factor, self.times(factor) - 2 * self.rhs)

    def along(self, factor: Array) -> "Quadratic":
        """Return the problem of one row of multipliers for a factor's columns."""
        backend = backend_of(factor)
        xp, conjugate = backend.xp, backend.conj(factor)
        if self.gram.ndim == 2:
            gram = self.gram * (factor.mT @ conjugate)
        else:
            gram = xp.sum(self.gram * factor[:, :, None] * conjugate[:, None, :], axis=0)
        return Quadratic(gram, xp.sum(self.rhs * conjugate, axis=0, keepdims=True))

    def ridged(self, ridge: Any) -> "Quadratic":
        """Return the problem with a penalty of `ridge` times each column's squared length."""
        eye = backend_of(self.gram).eye(self.gram.shape[-1], self.gram)
        return self._replace(gram=self.gram + ridge * eye, ridge=ridge)

    @property
    def curvature(self) -> Array:
        """The mean of the Gram matrix's diagonal, less the ridge."""
        backend = backend_of(self.gram)
        xp, eps = backend.xp, float(backend.xp.finfo(self.gram.dtype).eps)
        diagonal = backend.real(xp.linalg.diagonal(self.gram))
        # Beside a vast ridge the difference is rounding, so such columns count as zero.
        own = xp.where(diagonal * eps**0.5 < diagonal - self.ridge, diagonal - self.ridge, 0.0)
        return xp.mean(own) + eps


class Data(Protocol):
    """A tensor divided by its norm. Solvers see only this unit-norm tensor."""

    @property
    def backend(self) -> Backend:
        """The backend of the arrays."""

    @property
    def like(self) -> Array:
        """An array with the library, device and dtype of the data."""

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of the tensor."""

    @property
    def scale(self) -> float:
        """The norm of the caller's tensor."""

    @property
    def energy(self) -> float:
        """The squared norm as solvers see it: 1, or 0 for a tensor of zeros."""

    @property
    def heaviest(self) -> float:
        """The largest weight of an entry, in the caller's units."""

    def quadratic(self, factors: Sequence[Array], mode: int, memo: Memo) -> Quadratic:
        """Return the problem of one CP factor, with the others held.

        `memo` carries partial products from call to call. It assumes that between calls only the
        factor of the mode last asked for has changed.
        """

    def loss(self, model: Model) -> float:
        """Return the squared norm of the residual, from the residual itself."""
