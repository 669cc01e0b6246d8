"""Constraints on the values that entries take."""

import math
from typing import Any, ClassVar

from polyad.algebra.arguments import as_choice, as_number
from polyad.backend import Array, backend_of, record, static
from polyad.constraints.base import Constraint, Regular


@record
class Real(Regular):
    """Real entries, in a model of complex data.

    Examples
    --------
    >>> fit = pa.cp(np.full((4, 3, 2), 1j), 1, constraints={0: pa.Real()})
    >>> bool(fit.model.factors[0].imag.any())
    False
    """

    entrywise: ClassVar[bool] = True
    stage: ClassVar[int] = -1

    def prox(self, block: Array, step: Any, scales: Array) -> Array:
        """Drop the imaginary parts."""
        backend = backend_of(block)
        return backend.xp.astype(backend.real(block), block.dtype, copy=False)


@record
class NonNegative(Regular):
    """Entries of zero or more.

    Examples
    --------
    >>> fit = pa.cp([[1, 2], [2, 4]], 1, constraints=pa.NonNegative())
    >>> (fit.model.factors[0] * 5**0.5).round(6).ravel()
    array([1., 2.])
    """

    sign_free: ClassVar[bool] = False
    entrywise: ClassVar[bool] = True
    real_only: ClassVar[bool] = True
    stage: ClassVar[int] = 4
    follows: ClassVar[tuple[str, ...]] = ("TotalVariation", "L1", "Monotone", "NonNegative")

    def prox(self, block: Array, step: Any, scales: Array) -> Array:
        """Clip at zero."""
        return backend_of(block).at_least(block, 0.0)


@record
class Bounds(Regular):
    """Entries between two numbers. The model's weights carry the scale of the data.

    Parameters
    ----------
    low, high : float, optional

    Examples
    --------
    >>> fit = pa.cp([[1, 2], [9, 18]], 1, constraints={0: pa.Bounds(1, 3)})
    >>> fit.model.factors[0].ravel()
    array([1., 3.])
    """

    low: float | None = static(default=None)
    high: float | None = static(default=None)

    scale_free: ClassVar[bool] = False
    sign_free: ClassVar[bool] = False
    entrywise: ClassVar[bool] = True
    real_only: ClassVar[bool] = True
    stage: ClassVar[int] = 5
    follows: ClassVar[tuple[str, ...]] = (*NonNegative.follows, "Bounds")

    def __post_init__(self) -> None:
        for name, unbounded in (("low", -math.inf), ("high", math.inf)):
            value = vars(self)[name]
            absent = value is None or (isinstance(value, float) and value == unbounded)
            vars(self)[name] = None if absent else as_number(value, f"Bounds' {name}", -1e300)
        if self.low is not None and self.high is not None and self.low > self.high:
            raise ValueError(f"the bounds of {self} cross; low must not exceed high")

    def prox(self, block: Array, step: Any, scales: Array) -> Array:
        """Clip."""
        xp = backend_of(block).xp
        block = block if self.low is None else xp.maximum(block, self.low * scales)
        return block if self.high is None else xp.minimum(block, self.high * scales)

    def relaxed(self) -> tuple[Constraint, ...] | None:
        """Return what is left of bounds that any column meets once it is short enough."""
        if (self.low or 0) > 0 or (self.high is not None and self.high <= 0):
            return None
        return (NonNegative(),) if self.low == 0 else ()

    def gauge(self, factor: Array) -> Array:
        """Shorten the columns that pass a bound."""
        backend = backend_of(factor)
        xp, excess = backend.xp, factor[0, :] * 0 + 1
        for bound in filter(None, (self.low, self.high)):
            excess = xp.maximum(excess, xp.max(factor / bound, axis=0))
        return self.prox(factor / excess, 1.0, xp.ones_like(excess))


def _onto_simplex(rows: Array, steps: Array) -> Array:
    """Return ``max(rows − level * steps, 0)``, with each row's level such that it sums to one."""
    xp = backend_of(rows).xp
    order = xp.argsort(-rows / steps, axis=1)
    steps = xp.broadcast_to(steps, rows.shape)
    sums, widths = (
        xp.cumulative_sum(xp.take_along_axis(each, order, axis=1), axis=1) for each in (rows, steps)
    )
    level = xp.max((sums - 1) / widths, axis=1, keepdims=True)
    result = backend_of(rows).at_least(rows - level * steps, 0.0)
    # Far from the simplex, the subtraction loses digits, or even the whole row.
    largest = xp.astype(order[:, :1] == xp.argsort(xp.sort(order, axis=1), axis=1), rows.dtype)
    total = xp.sum(result, axis=1, keepdims=True)
    return xp.where(total > 0, result / xp.where(total > 0, total, 1.0), largest)


@record
class Simplex(Regular):
    """Non-negative entries that sum to one.

    Parameters
    ----------
    each : {"column", "row"}
        What sums to one: a component's profile, or a sample's memberships.

    Examples
    --------
    >>> fit = pa.cp([[1, 2], [3, 6]], 1, constraints=pa.Simplex())
    >>> fit.model.weights.round(6), fit.model.factors[0].round(6).ravel()
    (array([12.]), array([0.25, 0.75]))
    """

    each: str = static(default="column")

    scale_free: ClassVar[bool] = False
    sign_free: ClassVar[bool] = False
    real_only: ClassVar[bool] = True
    stage: ClassVar[int] = 8

    def __post_init__(self) -> None:
        each = self.each.removesuffix("s") if isinstance(self.each, str) else self.each
        vars(self)["each"] = as_choice(each, ("column", "row"), "Simplex's each")

    @property
    def columnwise(self) -> bool:  # type: ignore[override]
        """Whether it treats each column on its own."""
        return self.each == "column"

    def prox(self, block: Array, step: Any, scales: Array) -> Array:
        """Project, in the metric of the block."""
        factor, xp = block / scales, backend_of(block).xp
        if self.each == "row":
            return _onto_simplex(factor, (xp.min(scales) / scales) ** 2) * scales
        return _onto_simplex(factor.mT, xp.ones_like(factor[:, 0])).mT * scales

    def relaxed(self) -> tuple[Constraint, ...] | None:
        """Return non-negativity, for columns."""
        return (NonNegative(),) if self.each == "column" else None

    def gauge(self, factor: Array) -> Array:
        """Divide each column by its sum."""
        return factor / backend_of(factor).xp.sum(factor, axis=0)

    def for_new_rows(self) -> tuple[Constraint, ...]:
        """Leave the sums of columns free."""
        return self.relaxed() or (self,)
