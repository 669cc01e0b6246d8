"""Kernel launches for CuPy arrays."""

from collections.abc import Sequence

import cupy

from polyad.backend import Array
from polyad_backends.cuda import runtime
from polyad_backends.cuda.launcher import EagerLauncher


class CuPyLauncher(EagerLauncher):
    """Launches on CuPy's current stream."""

    def supports(self, arrays: Sequence[Array]) -> bool:
        """Require one NVIDIA device, which is the current one, as CuPy itself does."""
        if cupy.cuda.runtime.is_hip:
            return False
        index = cupy.cuda.runtime.getDevice()
        return runtime.has_compiler(index) and all(
            isinstance(array, cupy.ndarray) and array.data.device_id == index for array in arrays
        )

    def is_contiguous(self, array: Array) -> bool:
        """Read the array's flag."""
        return bool(array.flags.c_contiguous)

    def copy(self, array: Array) -> Array:
        """Copy in C order."""
        return array.copy(order="C")

    def allocate(self, shape: tuple[int, ...], like: Array) -> Array:
        """Use CuPy's current allocator."""
        return cupy.empty(shape, like.dtype)

    def get_pointer(self, array: Array) -> int:
        """Return the device pointer."""
        return int(array.data.ptr)

    def enqueue(self, launch: runtime.Launch, pointers: Sequence[int], like: Array) -> None:
        """Use the current stream."""
        stream_handle = cupy.cuda.get_current_stream().ptr
        runtime.enqueue_kernel(launch, pointers, like.data.device_id, stream_handle)
