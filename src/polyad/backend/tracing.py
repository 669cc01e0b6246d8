"""The hooks for arrays that stand for more than their values: traced, batched or differentiated."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

from polyad.backend.records import Array, T

Surrogate = Callable[[list[Array], list[Array]], list[Array]]
Operator = Callable[[Array], Array]


class TracingHooks:
    """The part of `Backend` that serves compilation, batches and gradients."""

    def hides_values(self, array: Array) -> bool:
        """Return whether what is computed from an array cannot be read, even once detached."""
        return False

    @contextlib.contextmanager
    def untraced(self, like: Array) -> Iterator[Array]:
        """Compute constants at once, even under tracing. Yield a model array for them."""
        yield like

    def steps_between_reads(self, like: Array) -> int:
        """Return how many small steps to start before waiting for a result."""
        return 8

    def iterate(
        self,
        count: int,
        done: Callable[[T], Array],
        body: Callable[[Any, T, Any], T],
        state: T,
        fixed: Any = None,
    ) -> T:
        """Repeat ``body(index, state, fixed)``, which changes nothing once it is done.

        Unlike `loop_until`, this may wait for the device. Unless `fixed` is None, it holds every
        array that the body uses beside the state.
        """
        for index in range(count):
            flag = done(state)
            if index % self.steps_between_reads(flag) == 0 and bool(flag):
                break
            state = body(index, state, fixed)
        return state

    def mapped(self, function: Callable[[Any], T], tree: Any) -> T:
        """Apply a function, which reads no value, along the first axis of all arrays in a tree."""
        from polyad.backend.batching import mapped

        return mapped(function, tree)

    def detach(self, array: Array) -> Array:
        """Return an array through which no gradient is recorded."""
        return array

    def tracks(self, array: Array) -> bool:
        """Return whether a derivative by an array may be asked for."""
        return False

    def expects_derivative(self, array: Array) -> bool:
        """Return whether a derivative by an array is known to be on its way."""
        return self.tracks(array)

    def with_derivative(
        self, values: list[Array], inputs: list[Array], surrogate: Surrogate
    ) -> list[Array]:
        """Return values whose derivative by `inputs` is that of ``surrogate(values, inputs)``.

        The surrogate runs only when that is asked for. A second derivative is refused.
        """
        return values

    def moving_minimum(
        self,
        objective: Callable[[Array, list[Array]], Array],
        zeros: Array,
        inputs: list[Array],
        solve: Callable[[Operator, Array], Array],
    ) -> Array:
        """Return a real vector of zeros, which minimises an objective and moves with its inputs.

        ``solve(times, rhs)`` solves a system with the Hessian. Only a surrogate may call this.
        """
        return zeros
