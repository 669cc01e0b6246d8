"""Constraints on the lengths of columns, and the angles between them."""

from typing import Any, ClassVar

from polyad.algebra.scaling import unit_columns
from polyad.backend import Array, backend_of, record, static
from polyad.constraints.base import Constraint, Penalty, Regular, squares


@record
class UnitNorm(Regular):
    """Columns of length one, which they have anyway unless another constraint sets their scale.

    Examples
    --------
    >>> fit = pa.cp([[3], [4]], 1, constraints={0: [pa.UnitNorm(), pa.Bounds(0, 0.9)]})
    >>> fit.model.factors[0].round(3).ravel()
    array([0.6, 0.8])
    """

    scale_free: ClassVar[bool] = False
    convex: ClassVar[bool] = False
    stage: ClassVar[int] = 1

    def prox(self, block: Array, step: Any, scales: Array) -> Array:
        """Normalise the columns."""
        xp, (unit, lengths) = backend_of(block).xp, unit_columns(block)
        return xp.where(lengths > 0, unit, xp.full_like(unit, block.shape[0] ** -0.5)) * scales

    def relaxed(self) -> tuple[Constraint, ...]:
        """Return no constraint at all."""
        return ()

    def for_new_rows(self) -> tuple[Constraint, ...]:
        """Ask nothing."""
        return ()


@record
class Orthogonal(Regular):
    """Orthonormal columns.

    Examples
    --------
    >>> X = np.random.default_rng(0).normal(size=(5, 4, 3))
    >>> A = pa.cp(X, 2, constraints={0: pa.Orthogonal()}).model.factors[0]
    >>> np.allclose(A.T @ A, np.eye(2))
    True
    """

    scale_free: ClassVar[bool] = False
    columnwise: ClassVar[bool] = False
    convex: ClassVar[bool] = False
    stage: ClassVar[int] = 1

    def prepared(self, shape: tuple[int, int], like: Array) -> Constraint:
        """Refuse more columns than rows."""
        if shape[1] > shape[0]:
            raise ValueError(f"{shape[1]} columns of length {shape[0]} cannot be orthogonal")
        return self

    def prox(self, block: Array, step: Any, scales: Array) -> Array:
        """Solve the Procrustes problem."""
        left, _, right = backend_of(block).compute_svd(block * scales)
        return left @ right * scales

    def for_new_rows(self) -> tuple[Constraint, ...]:
        """Ask nothing."""
        return ()


@record
class NonNegativeOrthogonal(Orthogonal):
    """Both at once, which leaves one entry in each row. Each row goes to its strongest column."""

    sign_free: ClassVar[bool] = False

    def prox(self, block: Array, step: Any, scales: Array) -> Array:
        """Assign the rows, and normalise the columns."""
        backend, (size, rank) = backend_of(block), block.shape
        xp, device = backend.xp, backend.device(block)
        positive = backend.at_least(block, 0.0)
        strongest = xp.argmax(block, axis=1)[:, None] == xp.arange(rank, device=device)
        kept = xp.where(strongest, positive, 0.0)
        # If a column is left empty, the first rows are dealt out, one to each column.
        dealt = xp.eye(size, rank, dtype=block.dtype, device=device)
        rescued = xp.where(
            xp.any(dealt > 0, axis=1, keepdims=True),
            dealt * xp.max(positive) + dealt * xp.finfo(block.dtype).eps,
            kept,
        )
        return unit_columns(xp.where(xp.all(xp.any(kept > 0, axis=0)), kept, rescued))[0] * scales


@record
class Ridge(Regular, Penalty):
    """A penalty of half the squared entries. The modes that have one share each component's scale.

    On every mode, this is the usual regulariser of tensor completion. It shrinks weak components
    the most.

    Parameters
    ----------
    strength : float

    Examples
    --------
    >>> fit = pa.cp([[3], [4]], 1, constraints={0: pa.Ridge(1)})
    >>> fit.model.weights.round(3)
    array([2.5])
    """

    strength: float
    sharing: int = static(default=1, init=False, repr=False)

    @property
    def degree(self) -> float:  # type: ignore[override]
        """The power of the scale."""
        return 2 / self.sharing

    def shared_by(self, count: int) -> "Ridge":
        """Return the penalty for a model with so many modes that have one."""
        ridge = Ridge(self.strength)
        vars(ridge)["sharing"] = count
        return ridge

    def prox(self, block: Array, step: Any, scales: Array) -> Array:
        """Shrink, for a mode that holds the whole scale."""
        return block / (1 + step * self.strength)

    def shares(self, block: Array) -> Array:
        """Return the derivative by the logarithm of each component's scale."""
        energy = backend_of(block).xp.sum(squares(block), axis=0)
        return self.strength / self.sharing * energy ** (1 / self.sharing)
