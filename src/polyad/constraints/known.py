"""Constraints from what is known beforehand: columns, a basis, or linear equalities."""

from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np

from polyad.algebra.arguments import as_floating, as_like, as_modes
from polyad.algebra.implicit import adjoint
from polyad.algebra.scaling import unit_columns
from polyad.backend import Array, backend_of, record, static
from polyad.constraints.base import Constraint, Regular


def _on_host(value: Any, name: str) -> Any:
    """Return a finite array in double precision."""
    array = as_floating(value, name)
    values = backend_of(array).to_numpy(array)
    if not np.isfinite(values).all():
        raise ValueError(f"{name} holds NaN or inf; give finite numbers")
    return values.astype(np.result_type(values, np.float64))


def _take_column(matrix: Array, index: Any) -> Array:
    return matrix[:, index][:, None]


class _Known(Regular):
    def for_new_rows(self) -> tuple[Constraint, ...]:
        """Ask nothing: what was known, was known of the rows that were fitted."""
        return ()

    def prox(self, block: Array, step: Any, scales: Array) -> Array:
        """Project."""
        return self.prepared(block.shape, block).prox(block, step, scales)


@record
class Fixed(_Known):
    """A factor, or some of its columns, held at given values. They come back unchanged.

    Parameters
    ----------
    values : array of shape (size, number of columns), or (size,)
    columns : int or sequence of int, optional
        Which components they belong to; by default the first ones.

    Examples
    --------
    >>> fit = pa.cp([[2, 4], [4, 8]], 1, constraints={1: pa.Fixed([1, 2])})
    >>> fit.model.factors[1].ravel()
    array([1., 2.])
    """

    values: Any
    columns: int | Sequence[int] | None = None

    def prepared(self, shape: tuple[int, int], like: Array) -> Constraint:
        """Spread the values over a whole factor."""
        given = _on_host(self.values, "Fixed's values")
        given = given[:, None] if given.ndim == 1 else given
        if given.ndim != 2 or len(given) != shape[0] or given.shape[1] > shape[1]:
            raise ValueError(f"Fixed's values have shape {given.shape}, but the factor has {shape}")
        listed = range(given.shape[1]) if self.columns is None else self.columns
        columns = list(as_modes(listed, shape[1], "Fixed's columns"))
        if len(columns) != given.shape[1] or not np.abs(given).max(axis=0, initial=0).all():
            raise ValueError("Fixed needs one column of values, not all zero, for each of columns")
        values, held = np.ones(shape, given.dtype), np.zeros((1, shape[1]), bool)
        values[:, columns], held[0, columns] = given, True
        backend = backend_of(like)
        mask = backend.from_numpy(held, like, backend.xp.bool)
        return Held(as_like(values, like, "Fixed's values"), mask, tuple(columns), False)


@record
class Held(Regular):
    """`Fixed`, prepared. If `loose`, only the columns' directions are held."""

    values: Array
    mask: Array
    columns: tuple[int, ...] = static()
    loose: bool = static()

    sign_free: ClassVar[bool] = False
    tells_columns_apart: ClassVar[bool] = True
    stage: ClassVar[int] = 9

    @property
    def scale_free(self) -> bool:  # type: ignore[override]
        """Whether it still holds when columns are multiplied by positive numbers."""
        return self.loose

    def prox(self, block: Array, step: Any, scales: Array) -> Array:
        """Replace the held columns."""
        backend, values = backend_of(block), self.values
        if self.loose:
            values = unit_columns(values)[0]
            along = backend.real(backend.xp.sum(backend.conj(values) * block, axis=0))
            scales = backend.at_least(along, 0.0)
        return backend.xp.where(self.mask, values * scales, block)

    def relaxed(self) -> tuple[Constraint, ...]:
        """Hold the directions."""
        return (Held(self.values, self.mask, self.columns, True),)

    def gauge(self, factor: Array) -> Array:
        """Put the values back."""
        return backend_of(factor).xp.where(self.mask, self.values, factor)

    def column(self, index: Any) -> "Held":
        """Return the constraint on one column."""
        return Held(
            _take_column(self.values, index), _take_column(self.mask, index), (), self.loose
        )


@record
class Linear(_Known):
    """Columns in the span of a basis, or that satisfy ``matrix @ factor = equals``.

    Parameters
    ----------
    basis : array of shape (size, any), optional
    matrix : array of shape (equations, size), optional
    equals : float, or array of shape (equations,) or (equations, rank)

    Examples
    --------
    >>> lines = pa.Linear(basis=np.vander(np.arange(3), 2))
    >>> pa.cp([[1], [5], [3]], 1, constraints={0: lines}).model.to_dense().round(6).ravel()
    array([2., 3., 4.])
    """

    basis: Any = None
    matrix: Any = None
    equals: Any = 0.0

    def __post_init__(self) -> None:
        stray = self.basis is not None and _on_host(self.equals, "Linear's equals").any()
        if (self.basis is None) == (self.matrix is None) or stray:
            raise ValueError("Linear takes either a basis, or a matrix and what it equals")

    def prepared(self, shape: tuple[int, int], like: Array) -> Constraint:
        """Find an orthonormal basis of the span, or of the equations."""
        from scipy.linalg import orth

        spans, size = self.basis is not None, shape[0]
        given = _on_host(self.basis if spans else self.matrix, "Linear's matrix")
        rows = np.atleast_2d(given.T if spans else given)
        if rows.ndim != 2 or rows.shape[1] != size or not rows.any():
            raise ValueError(
                f"Linear's matrix is zero, or its shape {given.shape} misfits size {size}"
            )
        peaks = np.abs(rows).max(axis=1, keepdims=True)
        peaks[peaks == 0] = 1
        basis = orth((rows if spans else rows.conj()).T / peaks.T)
        equals = _on_host(self.equals, "Linear's equals")
        if not equals.any():
            if not spans and basis.shape[1] == size:
                raise ValueError("Linear's equalities leave only columns of zeros")
            return Affine(as_like(basis, like, "Linear's matrix"), None, spans)
        equals = equals[:, None] if equals.ndim == 1 else equals
        if equals.ndim and equals.shape not in ((len(rows), 1), (len(rows), shape[1])):
            raise ValueError(f"Linear's equals has shape {equals.shape}, for {len(rows)} equations")
        rows, equals = rows / peaks, np.broadcast_to(equals / peaks, (len(rows), shape[1]))
        offset = np.linalg.lstsq(rows, equals)[0]
        if np.linalg.norm(rows @ offset - equals) > 1e-8 * np.linalg.norm(equals):
            raise ValueError("Linear's equalities contradict each other")
        name = "Linear's matrix"
        return Affine(as_like(basis, like, name), as_like(offset, like, name), False)


@record
class Affine(Regular):
    """`Linear`, prepared: the span of `basis`, or else its complement moved by `offset`."""

    basis: Array
    offset: Array | None
    spans: bool = static()

    stage: ClassVar[int] = 0

    @property
    def scale_free(self) -> bool:  # type: ignore[override]
        """Whether it still holds when columns are multiplied by positive numbers."""
        return self.offset is None

    sign_free = scale_free

    @property
    def tells_columns_apart(self) -> bool:  # type: ignore[override]
        """Whether the order of the components matters to it."""
        return self.offset is not None

    def prox(self, block: Array, step: Any, scales: Array) -> Array:
        """Project."""
        within = self.basis @ (adjoint(self.basis) @ block)
        if self.spans:
            return within
        return block - within if self.offset is None else block - within + self.offset * scales

    def column(self, index: Any) -> "Affine":
        """Return the constraint on one column."""
        if self.offset is None:
            return self
        return Affine(self.basis, _take_column(self.offset, index), self.spans)
