"""The hooks that our compiled kernels serve, for every library whose arrays can be on the host."""

import functools
import importlib
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from polyad.backend import Array, Backend, Picks

# Below this many multiplications, a call is too short to repay the loading of numba.
LEAST_WORK = 2**16

Kernel = Callable[..., None]
"""Takes the NumPy array to fill, a team of threads, and the operands as NumPy arrays."""


def _kernel(module: str, name: str) -> Any:
    return getattr(importlib.import_module(f"polyad_backends.kernels.{module}"), name)


def new_array(shape: tuple[int, ...], dtype: Any) -> Any:
    """Return a NumPy array for a kernel to fill."""
    return _kernel("jit", "aligned_empty")(shape, dtype)


class HostKernels(Backend):
    """A backend that hands large, real operands to a kernel when they are on the host."""

    def run_kernel(
        self, kernel: Kernel, generic: Any, shape: tuple[int, ...], like: Array, operands: Any
    ) -> Array:
        """Return an array of a shape from a kernel or, off the host, from a generic function."""
        raise NotImplementedError

    def _repays(self, work: int, like: Array) -> bool:
        return work >= LEAST_WORK and like.dtype in (self.xp.float64, self.xp.float32)

    def _sparse(
        self, name: str, count: int, shape: tuple[int, ...], like: Array, *operands: Any
    ) -> Array:
        generic = getattr(super(), name)
        if not self._repays(count * like.shape[1], like):
            return generic(*operands)
        return self.run_kernel(_kernel("sparse", name), generic, shape, like, operands)

    def entry_values(self, columns: Sequence[Array], factors: Sequence[Array]) -> Array:
        """Use our own kernel."""
        count = columns[0].shape[0]
        return self._sparse("entry_values", count, (count,), factors[0], columns, factors)

    def row_sums(self, starts: Array, values: Array, picks: Picks) -> Array:
        """Use our own kernel."""
        like = picks.factors[0]
        shape = (starts.shape[0] - 1, like.shape[1])
        return self._sparse("row_sums", values.shape[0], shape, like, starts, values, picks)

    def row_outers(self, starts: Array, values: Array, left: Picks, right: Picks) -> Array:
        """Use our own kernel."""
        like = right.factors[0]
        shape = (starts.shape[0] - 1, left.factors[0].shape[1], like.shape[1])
        count = values.shape[0] * shape[1]
        return self._sparse("row_outers", count, shape, like, starts, values, left, right)

    def clipped_sweeps(self, generic: Any, passes: int, *operands: Array) -> Array:
        """Use our own kernel where the rows share one Gram matrix."""
        gram, block = operands[0], operands[-1]
        if gram.ndim > 2 or not self._repays(int(np.prod(block.shape)) * block.shape[1], block):
            return generic(*operands)
        kernel = functools.partial(_kernel("clipped", "clipped_sweeps"), passes)
        return self.run_kernel(kernel, generic, tuple(block.shape), block, operands)
