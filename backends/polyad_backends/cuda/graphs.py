"""Replaying a repeated step as a CUDA graph, which replaces all its launches by one."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple, cast

from polyad.backend import Array, Backend, Function, T, arrays_in, map_arrays, with_arrays
from polyad_backends.cuda.hooks import CudaHooks
from polyad_backends.cuda.launcher import EagerLauncher

# A capture costs about two eager calls. Most default fits from an algebraic start end sooner
# than this, and the first calls also compile every kernel.
EAGER_STEP_COUNT = 4
MIN_SCAN_LENGTH = 12
_MAX_GRAPH_COUNT = 4  # The state of a sweep alternates between up to three structures.
# Above these sizes a step is bound by memory traffic, which the copies of its state would add to.
_MAX_DATA_ENTRIES = 2**27
_MAX_STATE_ENTRIES = 2**24
_ALIGNMENT_ENTRIES = 64  # Keeps the 256-byte alignment for which cuBLAS has its fastest kernels.


class CaptureError(RuntimeError):
    """A call cannot be part of a graph."""


class _Slot(NamedTuple):
    """Where an array lies in the buffer of its dtype. `shape` is in the order of `axes`."""

    dtype: Any
    start: int
    shape: tuple[int, ...]
    axes: tuple[int, ...]


class _Layout:
    """Packs the arrays of a tree into one buffer for each dtype, so that one call copies all."""

    def __init__(self, backend: Backend, tree: Any) -> None:
        self._backend = backend
        self._template = tree
        self._slots: list[_Slot] = []
        self.sizes: dict[Any, int] = {}
        for array in arrays_in(tree):
            axes = backend.storage_order(array)
            shape = tuple(array.shape[axis] for axis in axes)
            start = self.sizes.get(array.dtype, 0)
            self._slots.append(_Slot(array.dtype, start, shape, axes))
            padded_size = -(-math.prod(shape) // _ALIGNMENT_ENTRIES) * _ALIGNMENT_ENTRIES
            self.sizes[array.dtype] = start + padded_size
        self.key = (_describe_structure(tree), tuple(self._slots))

    def allocate(self, like: Array) -> dict[Any, Array]:
        """Return uninitialized buffers on the device of `like`."""
        xp, device = self._backend.xp, self._backend.device(like)
        return {
            dtype: xp.empty(size, dtype=dtype, device=device) for dtype, size in self.sizes.items()
        }

    def _view(self, buffers: dict[Any, Array], slot: _Slot) -> Array:
        backend, buffer = self._backend, buffers[slot.dtype]
        if not slot.shape:
            return buffer[slot.start]
        array = backend.reshape(buffer[slot.start : slot.start + math.prod(slot.shape)], slot.shape)
        axes = tuple(map(slot.axes.index, range(len(slot.axes))))
        return array if axes == tuple(sorted(axes)) else backend.permute(array, axes)

    def unpack(self, buffers: dict[Any, Array]) -> Any:
        """Return the tree, as views of `buffers`."""
        return with_arrays(self._template, [self._view(buffers, slot) for slot in self._slots])

    def pack(self, tree: Any, buffers: dict[Any, Array]) -> None:
        """Copy the arrays of `tree` into `buffers`."""
        for slot, array in zip(self._slots, arrays_in(tree), strict=True):
            self._view(buffers, slot)[...] = array


def _describe_structure(tree: Any) -> str:
    """Return the containers and Python values of `tree`, which a graph holds constant."""
    if isinstance(tree, tuple | list):
        return f"({','.join(map(_describe_structure, tree))})"
    if hasattr(tree, "__dlpack__"):
        return "array"
    fields = tree if isinstance(tree, dict) else getattr(tree, "__dict__", None)
    return repr(tree) if fields is None else _describe_structure(sorted(fields.items()))


class _Graph:
    """One capture of ``function(constants, batch, state) -> (state, report)``."""

    def __init__(
        self,
        backend: "GraphHooks",
        function: Callable[..., Any],
        constants: Any,
        batch: Any,
        layout: _Layout,
        like: Array,
    ) -> None:
        self._backend = backend
        self._input_layout = layout
        self._inputs = layout.allocate(like)
        self._batch = map_arrays(backend.launcher.copy, batch)

        def call_and_pack(*arguments: Any) -> tuple[Any, dict[Any, Array]]:
            result = function(*arguments)
            result_layout = _Layout(backend, result)
            buffers = result_layout.allocate(like)
            result_layout.pack(result, buffers)
            return result, buffers

        arguments = (constants, self._batch, layout.unpack(self._inputs))
        self._replay, (result, self._outputs) = backend.capture_graph(
            call_and_pack, arguments, like
        )
        self._output_layout = _Layout(backend, result)
        self.next_layout = _Layout(backend, result[0])

    def run(self, batch: Any, state: Any, buffers: dict[Any, Array] | None) -> Any:
        """Return the result and its buffers. `buffers`, if given, begin with the packed `state`."""
        if buffers is None:
            self._input_layout.pack(state, self._inputs)
        else:
            for dtype, size in self._input_layout.sizes.items():
                self._inputs[dtype][...] = buffers[dtype][:size]
        for target, source in zip(arrays_in(self._batch), arrays_in(batch), strict=True):
            target[...] = source
        self._replay()
        copy = self._backend.launcher.copy
        buffers = {dtype: copy(buffer) for dtype, buffer in self._outputs.items()}
        return self._output_layout.unpack(buffers), buffers


class GraphedFunction:
    """Calls ``function(constants, batch, state)``, and replays it once it has been repeated.

    `function` must be pure, and `batch` must keep its shapes. If a capture fails, or the arrays
    are too large to gain from one, all later calls are eager.
    """

    def __init__(
        self, backend: "GraphHooks", function: Callable[..., Any], constants: Any, eager_count: int
    ) -> None:
        self._backend = backend
        self._function = function
        self._constants = constants
        self._eager_calls_left: float = eager_count
        self._graphs: dict[Any, _Graph] = {}
        # The state that the last replay returned, with its layout and buffers.
        self._last: tuple[Any, _Layout, dict[Any, Array]] | None = None

    def __call__(self, batch: Any, state: Any) -> Any:
        """Return the next state and the report."""
        self._eager_calls_left -= 1
        if self._eager_calls_left >= 0:
            return self._function(self._constants, batch, state)
        if self._last is not None and self._last[0] is state:
            _, layout, buffers = self._last
        else:
            layout, buffers = _Layout(self._backend, state), None
        graph = self._graphs.get(layout.key) or self._capture(batch, state, layout)
        if graph is None:
            self._eager_calls_left = math.inf
            return self._function(self._constants, batch, state)
        result, buffers = graph.run(batch, state, buffers)
        self._last = (result[0], graph.next_layout, buffers)
        return result

    def _capture(self, batch: Any, state: Any, layout: _Layout) -> _Graph | None:
        constants, variables = arrays_in(self._constants), arrays_in((state, batch))
        if (
            len(self._graphs) >= _MAX_GRAPH_COUNT
            or sum(layout.sizes.values()) > _MAX_STATE_ENTRIES
            or any(math.prod(array.shape) > _MAX_DATA_ENTRIES for array in constants)
            or not self._backend.launcher.supports(variables + constants)
        ):
            return None
        try:
            graph = _Graph(
                self._backend, self._function, self._constants, batch, layout, variables[0]
            )
        except (RuntimeError, MemoryError):
            # The eager call that follows raises any error that is not due to the capture.
            return None
        self._graphs[layout.key] = graph
        return graph


class GraphHooks(CudaHooks):
    """A backend that replays steps and mini-batch loops as CUDA graphs."""

    launcher: EagerLauncher

    def capture_graph(
        self, function: Callable[..., T], arguments: tuple[Any, ...], like: Array
    ) -> tuple[Callable[[], None], T]:
        """Record ``function(*arguments)`` on the device of `like`, without running it.

        Return a function that replays it on the caller's stream, and the result that each replay
        overwrites. Raise `RuntimeError` if it cannot be recorded.
        """
        raise NotImplementedError

    def stepper(self, step: Function, like: Array) -> Function:
        """Replay the step on a GPU, for as long as the solver and the data are the same."""
        if not self.launcher.supports([like]):
            return super().stepper(step, like)
        functions: dict[tuple[int, int], GraphedFunction] = {}

        def call_step(constants: tuple[Any, Any], batch: Any, state: Any) -> Any:
            return step(*constants, state)

        def replay_step(solver: Any, data: Any, state: Any) -> Any:
            key = (id(solver), id(data))
            if key not in functions:
                functions.clear()
                functions[key] = GraphedFunction(self, call_step, (solver, data), EAGER_STEP_COUNT)
            return functions[key]((), state)

        return cast(Function, replay_step)

    def scan(
        self, body: Callable[[Any, T], T], batches: Any, state: T, *, is_replayable: bool = True
    ) -> T:
        """Replay `body` on a GPU."""
        arrays = arrays_in(batches)
        is_long = arrays[0].shape[0] >= MIN_SCAN_LENGTH
        if not (is_replayable and is_long and self.launcher.supports(arrays)):
            return super().scan(body, batches, state)
        function = GraphedFunction(self, lambda _, *rest: (body(*rest), ()), (), eager_count=1)
        return super().scan(lambda batch, state: function(batch, state)[0], batches, state)
