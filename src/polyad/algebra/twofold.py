"""Sums and products of host arrays in twice the precision (Dekker, 1971)."""

from typing import Any, NamedTuple

import numpy as np


def _exact_sum(a: Any, b: Any) -> tuple[Any, Any]:
    total = a + b
    part = total - a
    return total, (a - (total - part)) + (b - part)


def _halves(a: Any) -> tuple[Any, Any]:
    spread = a * (2.0**27 + 1)
    high = spread - (spread - a)
    return high, a - high


def _exact_real_multiple(a: Any, real: Any) -> tuple[Any, Any]:
    (a1, a2), (b1, b2), product = _halves(a), _halves(real), a * real
    return product, ((a1 * b1 - product) + a1 * b2 + a2 * b1) + a2 * b2


class Twofold(NamedTuple):
    """Numbers as the sum of two arrays, real or complex, of which the second is a correction."""

    high: Any
    low: Any

    @classmethod
    def of(cls, values: Any) -> "Twofold":
        """Return an array's values."""
        values = np.asarray(values, np.result_type(values, np.float64))
        return cls(values, np.zeros_like(values))

    def map(self, function: Any) -> "Twofold":
        """Apply a function that is exact, such as indexing or conjugation."""
        return Twofold(function(self.high), function(self.low))

    def plus(self, other: "Twofold") -> "Twofold":
        """Return the sum."""
        high, low = _exact_sum(self.high, other.high)
        return Twofold(*_exact_sum(high, low + self.low + other.low))

    def times(self, other: "Twofold") -> "Twofold":
        """Return the product."""
        high, low = _exact_real_multiple(self.high, other.high.real)
        product = Twofold(high, low + self.high * other.low + self.low * other.high)
        if not np.iscomplexobj(other.high):
            return product
        return product.plus(Twofold(*_exact_real_multiple(1j * self.high, other.high.imag)))

    def total(self) -> "Twofold":
        """Return the sum along the first axis."""
        high, low = self
        while (count := len(high)) > 1:
            half = count // 2
            pairs = Twofold(high[:half], low[:half]).plus(Twofold(high[-half:], low[-half:]))
            high, low = (
                np.concatenate([new, old[half : count - half]])
                for new, old in zip(pairs, (high, low), strict=True)
            )
        return Twofold(high[0], low[0])
