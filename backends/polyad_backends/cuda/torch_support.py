"""Kernel launches and graph capture for torch tensors."""

import contextlib
import functools
import threading
import warnings
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.autograd import forward_ad
from torch.overrides import TorchFunctionMode

from polyad.backend import Array, T
from polyad_backends.cuda import runtime
from polyad_backends.cuda.graphs import CaptureError
from polyad_backends.cuda.launcher import EagerLauncher

# A smaller graph memory pool is kept for the next capture, which then allocates nothing.
_MAX_RETAINED_POOL_BYTES = 2**28
_RECORDERS = threading.local()

# The operations that neither wait for the device nor transfer data. Any other prevents a capture.
_CAPTURABLE_NAMES = """abs add all amax amin and any arange argmax argmin argsort bmm
broadcast_tensors broadcast_to cat clamp clone concat conj conj_physical contiguous cumsum
data_ptr detach device diagonal dim div empty empty_like eq exp expand eye fill flatten flip
floor floordiv full full_like gather ge get gt index_select invert is_complex is_contiguous
is_floating_point is_neg isfinite isnan le len linalg_diagonal log log1p log2 logaddexp lt matmul
max maximum mean min minimum mm mod mul ne neg new_empty new_zeros numel ones ones_like or
permute pow prod rdiv remainder reshape resolve_conj resolve_neg result_type roll rpow rsub
searchsorted sigmoid sign sin sort sqrt stack stride sub sum take_along_dim tanh transpose
truediv where zeros zeros_like"""
_CAPTURABLE_FUNCTIONS = frozenset(_CAPTURABLE_NAMES.split())


def is_plain_tensor(tensor: Array) -> bool:
    """Return whether `tensor` is only its memory: no subclass, transform or derivative."""
    return (
        type(tensor) is torch.Tensor
        and not tensor.requires_grad
        and not tensor.is_neg()
        and torch.func.debug_unwrap(tensor) is tensor
        and forward_ad.unpack_dual(tensor).tangent is None
    )


class TorchLauncher(EagerLauncher):
    """Launches on torch's current stream."""

    def supports(self, arrays: Sequence[Array]) -> bool:
        """Require plain tensors on one NVIDIA device."""
        if not getattr(arrays[0], "is_cuda", False) or torch.version.hip:
            return False
        device = arrays[0].device
        return runtime.has_compiler(device.index) and all(
            is_plain_tensor(array) and array.device == device for array in arrays
        )

    def is_contiguous(self, array: Array) -> bool:
        """Read the tensor's flag."""
        return bool(array.is_contiguous())

    def copy(self, array: Array) -> Array:
        """Copy in C order."""
        return array.clone(memory_format=torch.contiguous_format)

    def allocate(self, shape: tuple[int, ...], like: Array) -> Array:
        """Use torch's caching allocator."""
        return like.new_empty(shape)

    def get_pointer(self, array: Array) -> int:
        """Return the device pointer."""
        return int(array.data_ptr())

    def enqueue(self, launch: runtime.Launch, pointers: Sequence[int], like: Array) -> None:
        """Make the tensor's device current for the launch."""
        index = like.device.index
        with torch.cuda.device(index):
            stream_handle = torch.cuda.current_stream(index).cuda_stream
            runtime.enqueue_kernel(launch, pointers, index, stream_handle)


def _is_synchronizing_index(key: Any) -> bool:
    if isinstance(key, tuple):
        return any(map(_is_synchronizing_index, key))
    if isinstance(key, torch.Tensor):
        return bool(key.dtype == torch.bool or key.ndim == 0)
    return hasattr(key, "__len__")


def _is_dtype_conversion(args: Any, kwargs: dict[str, Any]) -> bool:
    tensor, *options = args
    return (
        isinstance(tensor, torch.Tensor)
        and all(isinstance(option, torch.dtype) for option in options)
        and kwargs.get("device") in (None, tensor.device)
    )


class CaptureGuard(TorchFunctionMode):  # type: ignore[misc]
    """Raises `CaptureError` in place of a call that would transfer data or wait for the device.

    Such a call would invalidate a capture, and leave torch's allocator and generator unusable.
    """

    def __torch_function__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        name = function.__name__.strip("_")
        if name in ("getitem", "setitem"):
            is_allowed = not _is_synchronizing_index(args[1])
        elif name == "copy":
            is_allowed = args[0].device == args[1].device
        elif name in ("asarray", "to"):
            is_allowed = _is_dtype_conversion(args, kwargs or {})
        else:
            is_allowed = name in _CAPTURABLE_FUNCTIONS
        if not is_allowed:
            raise CaptureError(f"torch's {name} cannot be captured")
        return function(*args, **(kwargs or {}))


class _GraphGroup:
    """Graphs of one capture stream, which are destroyed together once none can be replayed.

    From torch 2.12, destroying a graph frees the cuBLAS workspace that the others also use.
    """

    def __init__(self) -> None:
        self.graphs: list[Any] = []

    def replay(self, index: int) -> None:
        """Launch one of the graphs on the current stream."""
        self.graphs[index].replay()


class _Recorder:
    """The side stream and the memory pool of one thread's captures for one stream."""

    def __init__(self, device: Any) -> None:
        self._stream = torch.cuda.Stream(device)
        self._get_group: Callable[[], _GraphGroup | None] = lambda: None
        self._pool_owner: Any = None  # A graph, which keeps its pool alive.
        self._pool_bytes = 0

    def _record(self, graph: Any, function: Callable[[], T]) -> T:
        pool = None if self._pool_owner is None else self._pool_owner.pool()
        # torch.cuda.graph would also synchronize the device and empty the cache.
        with torch.cuda.stream(self._stream):
            # The first capture creates state tensors that every later one must be able to write.
            with torch.inference_mode(False):
                graph.capture_begin(pool=pool, capture_error_mode="thread_local")
            try:
                with CaptureGuard():
                    result = function()
            except BaseException:
                with contextlib.suppress(RuntimeError), warnings.catch_warnings(action="ignore"):
                    graph.capture_end()  # It warns if the graph is empty.
                raise
            graph.capture_end()
        return result

    def capture(self, function: Callable[[], T]) -> tuple[Callable[[], None], T]:
        """Return the function that replays `function`, and its result."""
        if self._pool_owner is None and self._pool_bytes:
            # A released pool is never reused, and stays reserved until the cache is emptied.
            torch.cuda.empty_cache()
            self._pool_bytes = 0
        group = self._get_group() or _GraphGroup()
        self._get_group = weakref.ref(group)
        graph = torch.cuda.CUDAGraph()
        group.graphs += [self._pool_owner, graph]
        reserved_bytes = torch.cuda.memory_reserved()
        try:
            result = self._record(graph, function)
            self._pool_owner = self._pool_owner or graph
        finally:
            self._pool_bytes += torch.cuda.memory_reserved() - reserved_bytes
            if self._pool_bytes > _MAX_RETAINED_POOL_BYTES:
                self._pool_owner = None
        return functools.partial(group.replay, len(group.graphs) - 1), result


def capture_graph(
    function: Callable[..., T], arguments: tuple[Any, ...], like: Array
) -> tuple[Callable[[], None], T]:
    """Return `GraphHooks.capture_graph` for torch."""
    recorders = vars(_RECORDERS)
    with torch.cuda.device(like.device):
        # Graphs that share a pool must not run concurrently, so each stream has its own.
        key = f"{like.device}, {torch.cuda.current_stream().cuda_stream}"
        if key not in recorders:
            recorders[key] = _Recorder(like.device)
        recorder: _Recorder = recorders[key]
        return recorder.capture(lambda: function(*arguments))
