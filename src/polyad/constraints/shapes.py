"""Constraints on the shape of each column, for modes whose indices have an order."""

import math
from typing import Any, ClassVar

import numpy as np

from polyad.algebra.arguments import as_count
from polyad.backend import Array, backend_of, record, static
from polyad.constraints.base import Penalty, Regular, squares
from polyad.constraints.sequences import total_variation_rows, unimodal_rows


def _along_columns(function: Any, block: Array, numbers: Any, *, loops: bool = True) -> Array:
    backend = backend_of(block)
    numbers = backend.xp.zeros_like(block[0, :]) + numbers
    return backend.on_host(function, block.mT, numbers, loops=loops).mT


def _rising_rows(rows: Any, signs: Any) -> Any:
    from scipy.optimize import isotonic_regression

    fits = [isotonic_regression(row, increasing=bool(signs[0] > 0)).x for row in rows]
    return np.array(fits, rows.dtype)


@record
class Monotone(Regular):
    """Columns that never fall or, if not `increasing`, never rise.

    Examples
    --------
    >>> fit = pa.cp([[1], [3], [2], [4]], 1, constraints={0: pa.Monotone()})
    >>> fit.model.to_dense().round(6).ravel()
    array([1. , 2.5, 2.5, 4. ])
    """

    increasing: bool = static(default=True)

    sign_free: ClassVar[bool] = False
    real_only: ClassVar[bool] = True
    stage: ClassVar[int] = 2

    def __post_init__(self) -> None:
        if not isinstance(self.increasing, bool | np.bool_):
            raise TypeError(f"Monotone's increasing must be True or False; got {self.increasing!r}")

    def prox(self, block: Array, step: Any, scales: Array) -> Array:
        """Run isotonic regression."""
        return _along_columns(_rising_rows, block, 1.0 if self.increasing else -1.0, loops=False)


@record
class Unimodal(Regular):
    """Columns that rise to one peak and then fall.

    Examples
    --------
    >>> fit = pa.cp([[1], [5], [2], [3]], 1, constraints={0: [pa.Unimodal(), pa.NonNegative()]})
    >>> fit.model.to_dense().round(6).ravel()
    array([1. , 5. , 2.5, 2.5])
    """

    sign_free: ClassVar[bool] = False
    convex: ClassVar[bool] = False
    real_only: ClassVar[bool] = True
    stage: ClassVar[int] = 2
    floor: ClassVar[float] = -math.inf

    def prox(self, block: Array, step: Any, scales: Array) -> Array:
        """Find the best peak."""
        return _along_columns(unimodal_rows, block, self.floor)


@record
class NonNegativeUnimodal(Unimodal):
    """The exact operator of both: clipping afterwards could leave the peak in the wrong place."""

    floor: ClassVar[float] = 0.0


def _differences(block: Array) -> Array:
    return block[1:, :] - block[:-1, :] if block.shape[0] > 1 else 0 * block


@record
class TotalVariation(Regular, Penalty):
    """A penalty on the magnitudes of the steps between rows, which makes columns piecewise flat.

    Parameters
    ----------
    strength : float

    Examples
    --------
    >>> fit = pa.cp([[1], [1.1], [5], [5.1]], 1, constraints={0: pa.TotalVariation(0.05)})
    >>> len(set(fit.model.factors[0].ravel()))
    2
    """

    strength: float

    real_only: ClassVar[bool] = True
    stage: ClassVar[int] = 2

    def prox(self, block: Array, step: Any, scales: Array) -> Array:
        """Fuse neighbouring entries."""
        return _along_columns(total_variation_rows, block, step * self.strength)

    def shares(self, block: Array) -> Array:
        """Return each column's penalty."""
        xp = backend_of(block).xp
        return self.strength * xp.sum(xp.abs(_differences(block)), axis=0)


@record
class Smooth(Regular, Penalty):
    """A penalty of half the squared differences between rows.

    Parameters
    ----------
    strength : float
        Roughly, columns are averaged over ``strength ** (1 / (2 * order))`` neighbours.
    order : int
        1 for slopes, 2 for curvature. Columns are mirrored at their ends.

    Examples
    --------
    >>> fit = pa.cp([[1], [3]], 1, constraints={0: pa.Smooth(0.5)})
    >>> fit.model.to_dense().round(3).ravel()
    array([1.5, 2.5])
    """

    strength: float
    order: int = static(default=1)

    degree: ClassVar[int] = 2
    stage: ClassVar[int] = 1

    def __post_init__(self) -> None:
        super().__post_init__()
        vars(self)["order"] = as_count(self.order, "Smooth's order")

    def prox(self, block: Array, step: Any, scales: Array) -> Array:
        """Damp each frequency of the mirrored columns."""
        backend, size = backend_of(block), block.shape[0]
        xp, real = backend.xp, backend.real(block)
        mirrored = xp.concat([block, xp.flip(block, axis=0)], axis=0)
        count = 2 * size if backend.is_complex(block) else size + 1
        angles = xp.arange(count, dtype=real.dtype, device=backend.device(real)) * (math.pi / size)
        damping = 1 + step * self.strength * (2 * xp.sin(angles[:, None] / 2)) ** (2 * self.order)
        if backend.is_complex(block):
            return xp.fft.ifft(xp.fft.fft(mirrored, axis=0) / damping, axis=0)[:size, :]
        return xp.fft.irfft(xp.fft.rfft(mirrored, axis=0) / damping, n=2 * size, axis=0)[:size, :]

    def shares(self, block: Array) -> Array:
        """Return twice each column's penalty."""
        xp = backend_of(block).xp
        cycle = xp.concat([block, xp.flip(block, axis=0)], axis=0)
        for _ in range(self.order):
            cycle = cycle - xp.roll(cycle, 1, axis=0)
        return self.strength / 2 * xp.sum(squares(cycle), axis=0)
