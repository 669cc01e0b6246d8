"""Rules that turn gradients into directions of descent.

`scaled` applies a preconditioner. A `pair` is a step and the change of the gradient over it, both
zero if the step was not taken.
"""

from collections.abc import Callable
from typing import Any

from polyad.backend import Array, backend_of, record, static
from polyad.optim.branchless import ratio

Scaling = Callable[[Array], Array]


@record
class Steepest:
    """The gradient alone."""

    name = "gd"

    def init(self, gradient: Array) -> Any:
        """Remember nothing."""
        return ()

    def __call__(
        self, memory: Any, pair: tuple[Array, Array], gradient: Array, scaled: Scaling
    ) -> tuple[Any, Array]:
        """Return what to remember, and the direction."""
        return memory, -scaled(gradient)


@record
class Conjugate(Steepest):
    """Nonlinear conjugate gradients, with the rule of Hestenes and Stiefel kept above zero."""

    name = "ncg"

    def __call__(
        self, memory: Any, pair: tuple[Array, Array], gradient: Array, scaled: Scaling
    ) -> tuple[Any, Array]:
        """Return what to remember, and the direction."""
        backend, (step, change), plain = backend_of(gradient), pair, scaled(gradient)
        share = ratio(backend.dot(plain, change), backend.dot(step, change))
        direction = backend.at_least(share, 0.0) * step - plain
        return memory, backend.xp.where(backend.dot(direction, gradient) < 0, direction, -plain)


@record
class QuasiNewton:
    """Limited-memory BFGS, by the two-loop recursion (Nocedal, 1980)."""

    pairs: int = static()
    name = "lbfgs"

    def init(self, gradient: Array) -> Any:
        """Return pairs that have no effect, and the scale of the preconditioner."""
        backend = backend_of(gradient)
        zeros = backend.xp.zeros_like(gradient)
        zero = backend.dot(zeros, zeros)
        return ((zeros, zeros, zero),) * self.pairs, zero + 1

    def __call__(
        self, memory: Any, pair: tuple[Array, Array], gradient: Array, scaled: Scaling
    ) -> tuple[Any, Array]:
        """Return what to remember, and the direction."""
        backend, (step, change) = backend_of(gradient), pair
        curvature = backend.dot(step, change)
        scale = ratio(curvature, backend.dot(change, scaled(change)))
        pairs = ((step, change, ratio(curvature * 0 + 1, curvature)), *memory[0][:-1])
        scale, shares = backend.xp.where(scale > 0, scale, memory[1]), []
        for step, change, weight in pairs:
            shares.append(weight * backend.dot(step, gradient))
            gradient = gradient - shares[-1] * change
        direction = scaled(gradient) * scale
        for (step, change, weight), share in zip(pairs[::-1], shares[::-1], strict=True):
            direction = direction + (share - weight * backend.dot(change, direction)) * step
        return (pairs, scale), -direction
