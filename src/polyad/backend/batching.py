"""The backend of `Lanes`: batches, for the libraries that cannot map a loop over them."""

import contextlib
import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from polyad.backend.base import Backend
from polyad.backend.lanes import Lanes, Namespace
from polyad.backend.lookup import BY_TYPE, backend_of
from polyad.backend.records import Array, T, arrays_in, map_arrays, zip_arrays
from polyad.backend.tracing import Operator, Surrogate


def _raw(tree: Any) -> Any:
    return map_arrays(lambda array: array.raw, tree)


class LanesBackend(Backend):
    """The hooks of another backend, on each lane."""

    def __init__(self, inner: Backend) -> None:
        self._inner, self._lanes = inner, Namespace(inner.xp)
        super().__init__(self._lanes)
        self.wrap = self._lanes.wrap
        BY_TYPE[self.wrap] = self

    def wrapped(self, tree: T) -> T:
        """Return a tree with the first axis of each array hidden."""
        return map_arrays(self.wrap, tree)  # type: ignore[no-any-return]

    def device(self, array: Lanes) -> Any:
        """Return the device."""
        return self._inner.device(array.raw)

    def is_on_gpu(self, array: Lanes) -> bool:
        """Follow the library."""
        return self._inner.is_on_gpu(array.raw)

    def get_min_block_size(self, like: Lanes) -> int:
        """Return one lane's fraction."""
        return int(self._inner.get_min_block_size(like.raw) // like.raw.shape[0])

    def from_numpy(self, values: Any, like: Lanes, dtype: Any = None) -> Array:
        """Return the same values in every lane."""
        return self.wrap(self._inner.from_numpy(np.asarray(values)[None], like.raw, dtype))

    def to_numpy(self, array: Lanes) -> Any:
        """Return values that are the same in every lane."""
        (values,) = self._inner.to_numpy(array.raw)
        return values

    def contiguous(self, array: Lanes) -> Array:
        """Return an array in C order."""
        return self.wrap(self._inner.contiguous(array.raw))

    def settings(self, like: Array = None) -> contextlib.AbstractContextManager[Any]:
        """Return the library's context."""
        return self._inner.settings(_raw(like))

    def memory(self, like: Lanes) -> float:
        """Return one lane's share."""
        return float(self._inner.memory(like.raw) / like.raw.shape[0])

    def assign(self, array: Lanes, index: Any, values: Lanes) -> Array:
        """Replace a part of each lane."""
        count = values.raw.shape[0]
        raw = array.raw if array.raw.shape[0] >= count else self._lanes.spread(array, count) * 1
        index = (slice(None), *(index if isinstance(index, tuple) else (index,)))
        return self.wrap(self._inner.assign(raw, index, values.raw))

    def on_host(self, function: Callable[..., Any], *arrays: Lanes, loops: bool) -> Array:
        """Take the rows of all lanes as one matrix."""
        inner, count = self._inner, max(each.raw.shape[0] for each in arrays)
        rows = (inner.reshape(self._lanes.spread(a, count), (-1, *a.shape[1:])) for a in arrays)
        result = inner.on_host(function, *rows, loops=loops)
        return self.wrap(inner.reshape(result, (count, *arrays[0].shape)))

    def at_least(self, array: Lanes, floor: float) -> Array:
        """Raise entries to a floor."""
        return self.wrap(self._inner.at_least(array.raw, floor))

    def triangle(self, size: int, like: Lanes) -> Any:
        """Return the same indices for every lane."""
        return tuple(self.wrap(each[None, ...]) for each in self._inner.triangle(size, like.raw))

    def inverse(self, matrices: Lanes) -> Array:
        """Invert each lane's."""
        return self._lanes.entrywise(self._inner.inverse, matrices)

    def solve(self, matrix: Lanes, rhs: Lanes) -> Array:
        """Solve each lane's."""
        return self._lanes.entrywise(self._inner.solve, matrix, rhs)

    def compute_qr(self, matrices: Lanes, complete: bool = False) -> Any:
        """Factorize each lane's matrices."""
        return self._lanes.entrywise(self._inner.compute_qr, matrices, complete=complete)

    def compute_eigh(self, grams: Lanes) -> Any:
        """Factorize each lane's matrices."""
        return self._lanes.entrywise(self._inner.compute_eigh, grams)

    def compute_svd(self, matrices: Lanes) -> Any:
        """Factorize each lane's matrices."""
        return self._lanes.entrywise(self._inner.compute_svd, matrices)

    def clipped_sweeps(self, generic: Any, passes: int, *operands: Lanes) -> Array:
        """Pass all lanes to the library's kernel on a GPU."""
        if not self.is_on_gpu(operands[-1]):
            return generic(*operands)
        count = max(operand.raw.shape[0] for operand in operands)

        def run_generic(*arrays: Array) -> Array:
            return generic(*self.wrapped(arrays)).raw

        arrays = (self._lanes.spread(operand, count) for operand in operands)
        return self.wrap(self._inner.clipped_sweeps(run_generic, passes, *arrays))

    def hides_values(self, array: Array) -> bool:
        """Each lane has its own."""
        return True

    def steps_between_reads(self, like: Lanes) -> int:
        """Follow the library."""
        return self._inner.steps_between_reads(like.raw)

    def _picked(self, tree: T, chosen: Any, like: Lanes) -> T:
        """Return some lanes of a tree."""
        indices, take = self._inner.indices(chosen, like.raw), self._inner.xp.take

        def pick(array: Lanes) -> Array:
            return array if array.raw.shape[0] == 1 else self.wrap(take(array.raw, indices, axis=0))

        return map_arrays(pick, tree)  # type: ignore[no-any-return]

    def iterate(
        self,
        count: int,
        done: Callable[[T], Array],
        body: Callable[[Any, T, Any], T],
        state: T,
        fixed: Any = None,
    ) -> T:
        """Go on until all lanes are done, and set aside those that are on the way."""
        parts, lanes = [], None
        for index in range(count):
            flags = done(state)
            if index % self.steps_between_reads(flags) == 0:
                over = self._inner.to_numpy(flags.raw)
                if over.all():
                    break
                if fixed is not None and over.mean() > 0.1:
                    lanes = np.arange(len(over)) if lanes is None else lanes
                    parts.append((lanes[over], self._picked(state, np.flatnonzero(over), flags)))
                    state, fixed = self._picked((state, fixed), np.flatnonzero(~over), flags)
                    lanes = lanes[~over]
            state = body(index, state, fixed)
        if lanes is None:
            return state
        numbers, states = zip(*parts, (lanes, state), strict=True)

        def joined(*arrays: Lanes) -> Array:
            raws = map(self._lanes.spread, arrays, map(len, numbers))
            return self.wrap(self._inner.xp.concat(list(raws)))

        return self._picked(zip_arrays(joined, *states), np.argsort(np.concat(numbers)), flags)  # type: ignore[no-any-return]

    def detach(self, array: Lanes) -> Array:
        """Follow the library."""
        return self.wrap(self._inner.detach(array.raw))

    def tracks(self, array: Lanes) -> bool:
        """Follow the library."""
        return self._inner.tracks(array.raw)

    def expects_derivative(self, array: Lanes) -> bool:
        """Follow the library."""
        return self._inner.expects_derivative(array.raw)

    def with_derivative(
        self, values: list[Array], inputs: list[Array], surrogate: Surrogate
    ) -> list[Array]:
        """Follow the library."""
        count = max(each.raw.shape[0] for each in values + inputs)

        def spread(arrays: list[Array]) -> list[Array]:
            return [self._lanes.spread(each, count) for each in arrays]

        def on_lanes(*raws: list[Array]) -> list[Array]:
            return spread(surrogate(*self.wrapped(raws)))

        return self.wrapped(self._inner.with_derivative(spread(values), _raw(inputs), on_lanes))

    def moving_minimum(
        self,
        objective: Callable[[Array, list[Array]], Array],
        zeros: Array,
        inputs: list[Array],
        solve: Callable[[Operator, Array], Array],
    ) -> Array:
        """Minimise the sum over the lanes, and solve each lane's system by itself."""

        def total(*raws: Any) -> Array:
            return self._inner.xp.sum(objective(*self.wrapped(raws)).raw)

        def by_lane(times: Operator, rhs: Array) -> Array:
            return solve(lambda each: self.wrap(times(each.raw)), self.wrap(rhs)).raw

        return self.wrap(self._inner.moving_minimum(total, zeros.raw, _raw(inputs), by_lane))


_lanes_of = functools.cache(LanesBackend)


def mapped(function: Callable[[Any], T], tree: Any) -> T:
    """Apply a function along the first axis of all arrays in a tree."""
    first = arrays_in(tree)[0]
    backend, count = _lanes_of(backend_of(first)), first.shape[0]

    def shown(array: Lanes) -> Array:
        if array.raw.shape[0] == count:
            return array.raw
        return backend_of(first).xp.concat([array.raw] * count)

    with backend_of(first).numerics(first):
        return map_arrays(shown, function(backend.wrapped(tree)))  # type: ignore[no-any-return]
