"""Extrapolation with restarts (Ang, Cohen, Gillis and Hien, 2021)."""

from typing import NamedTuple

from polyad.backend import Array, backend_of


class Momentum(NamedTuple):
    """How far to go beyond each step. It grows while the objective falls, and drops if it rises."""

    now: Array
    level: Array
    cap: Array
    fall: Array

    @classmethod
    def at_rest(cls, zero: Array) -> "Momentum":
        """Return the momentum before the first step, given a real zero on the device."""
        return cls(zero, zero + 0.5, zero + 1, zero + 1e3)

    def after(self, fall: Array) -> "Momentum":
        """Return the momentum after a step by which the objective fell so much."""
        xp = backend_of(self.level).xp
        rose = (fall < 0) & (self.now > 0)
        level = xp.where(rose, self.level / 1.5, xp.minimum(self.level * 1.05, self.cap))
        cap = xp.where(rose, self.level, xp.minimum(self.cap * 1.01, xp.ones_like(level)))
        # Momentum would only slow steps that converge quickly on their own.
        quick = (self.now == 0) & (xp.abs(fall) < self.fall / 5)
        return Momentum(xp.where(rose | quick, 0.0, level), level, cap, xp.abs(fall))
