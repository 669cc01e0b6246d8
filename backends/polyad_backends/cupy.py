"""The CuPy backend."""

import contextlib
import types
from typing import Any

import cupy

from polyad.backend import Array
from polyad_backends.cuda import cupy_support
from polyad_backends.cuda.linalg import HostFactorizations
from polyad_backends.numpy import HostLoops, order_by_strides


def _clip(array: Array, min: Any = None, max: Any = None) -> Array:
    """Clip by ufuncs. The namespace's own `clip` waits for the device, to index by a mask."""
    array = array if min is None else cupy.maximum(array, min)
    return array if max is None else cupy.minimum(array, max)


class CuPyBackend(HostLoops, HostFactorizations):
    """Kernels for CuPy arrays. CuPy's solvers neither raise nor wait, so the defaults serve."""

    launcher = cupy_support.CuPyLauncher()

    def __init__(self, xp: Any) -> None:
        super().__init__(types.SimpleNamespace(**vars(xp) | {"clip": _clip}))

    def is_on_gpu(self, array: Array) -> bool:
        """Return True, since CuPy has no other device."""
        return True

    def to_numpy(self, array: Array) -> Any:
        """Copy the values to the host."""
        return cupy.asnumpy(array)

    def moved(self, array: Array, device: Any) -> Array:
        """Take a device, its number, or a name such as "cuda:1"."""
        if isinstance(device, str):
            kind, _, number = device.partition(":")
            if kind != "cuda":
                raise ValueError(f"CuPy has no device {device!r}; move to 'numpy' for the host")
            device = int(number or 0)
        with cupy.cuda.Device(int(device)):
            return cupy.asarray(array)

    def settings(self, like: Array = None) -> contextlib.AbstractContextManager[Any]:
        """Work on the array's own card, which need not be the current one."""
        stack = contextlib.ExitStack()
        stack.enter_context(super().settings())
        if like is not None:
            stack.enter_context(like.device)
        return stack

    def storage_order(self, array: Array) -> tuple[int, ...]:
        """Sort the axes by stride."""
        return order_by_strides(array.shape, array.strides)

    def contiguous(self, array: Array) -> Array:
        """Return an array in C order."""
        return cupy.ascontiguousarray(array)

    def scatter_add(self, terms: Array, rows: Array, size: int) -> Array:
        """Scatter, with atomic additions. Those take no complex numbers."""
        if self.is_complex(terms):
            real, imag = (self.segment_sum(part, rows, size) for part in (terms.real, terms.imag))
            return real + 1j * imag
        total = cupy.zeros((size, terms.shape[1]), terms.dtype)
        cupy.add.at(total, rows, terms)
        return total

    def put_rows(self, array: Array, rows: Array, values: Array) -> Array:
        """Work in place."""
        return self.assign(array, rows, values)

    def memory(self, like: Array) -> float:
        """Return the memory of the card."""
        return float(like.device.mem_info[1])
