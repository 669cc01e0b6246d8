"""A constraint or penalty that the user defines."""

from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np

from polyad.backend import Array, backend_of, record, static
from polyad.constraints.base import Constraint, Penalty

Operator = Callable[[Array, Any], Array]


@record
class Proximal(Constraint):
    """Your own constraint or penalty, given by its proximal operator.

    Parameters
    ----------
    operator : callable
        ``operator(values, step)`` returns the matrix that minimises ``step * penalty(matrix) +
        ‖matrix − values‖² / 2``, in the library and dtype of `values`. One that ignores `step` is
        a projection, and the returned factor lies in its set. Any other is a penalty, and sees the
        factor scaled as the built-in penalties do.

    Examples
    --------
    >>> tenths = pa.Proximal(lambda values, step: np.round(values, 1))
    >>> pa.cp([[3], [4]], 1, constraints={0: tenths}).model.factors[0].ravel()
    array([0.6, 0.8])
    """

    operator: Operator = static()

    calls_user: ClassVar[bool] = True
    stage: ClassVar[int] = 8

    def __post_init__(self) -> None:
        if not callable(self.operator):
            raise TypeError(f"Proximal takes a function of (values, step); got {self.operator!r}")

    def prepared(self, shape: tuple[int, int], like: Array) -> Constraint:
        """Try the operator, and tell a projection from a penalty."""
        backend, probe = backend_of(like), np.random.default_rng(0).normal(size=shape)
        results = [self.operator(backend.from_numpy(probe, like), step) for step in (1e-3, 1e3)]
        found = tuple(getattr(results[0], "shape", ())), getattr(results[0], "dtype", None)
        if found != (shape, like.dtype):
            raise ValueError(f"Proximal's operator must return {shape, like.dtype}; got {found}")
        return self if bool(backend.xp.all(results[0] == results[1])) else _Penalty(self.operator)

    def prox(self, block: Array, step: Any, scales: Array) -> Array:
        """Project the factor. This is the block's projection only where the scales are equal."""
        return self.operator(block / scales, step) * scales


@record
class _Penalty(Penalty):
    operator: Operator = static()
    strength: float = 1.0

    convex: ClassVar[bool] = True
    calls_user: ClassVar[bool] = True
    stage: ClassVar[int] = 8

    def prox(self, block: Array, step: Any, scales: Array) -> Array:
        """Apply the operator, to a copy since it may work in place."""
        return self.operator(block * 1, step * self.strength)

    def shares(self, block: Array) -> Array:
        """Take the gradient from a very short step of the operator."""
        backend = backend_of(block)
        step = float(backend.xp.finfo(block.dtype).eps) ** 0.5
        moved = self.prox(block, step, block)
        shares = backend.xp.sum(backend.real(backend.conj(moved) * (block - moved)), axis=0) / step
        return backend.at_least(shares, 0.0)
