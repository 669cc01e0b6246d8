"""The NumPy backend."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.linalg import _umath_linalg

from polyad.backend import Array, Backend, T
from polyad_backends.host import HostKernels, Kernel, new_array

# Below this many entries a pass is too short to repay the loading of numba.
_LARGE = 2**21


def cached_entries(size: int) -> int:
    """Return a block size that stays in the cache, and is small beside the whole."""
    return min(max(size // 48, min(size // 16, 2**16), 2**15), 2**18)


def order_by_strides(shape: tuple[int, ...], strides: tuple[int, ...]) -> tuple[int, ...]:
    """Return the axes by descending stride. Axes of length one, with any stride, stay put."""
    long = [axis for axis, size in enumerate(shape) if size > 1]
    ordered = iter(sorted(long, key=lambda axis: -abs(strides[axis])))
    return tuple(next(ordered) if size > 1 else axis for axis, size in enumerate(shape))


def suits_thin_kernel(matrix: Array, tensor: Array, xp: Any) -> bool:
    """Return whether our own product takes these operands, and beats BLAS on them."""
    real = matrix.dtype == tensor.dtype and tensor.dtype in (xp.float64, xp.float32)
    thin = math.prod(tensor.shape) >= _LARGE and 0 < matrix.shape[-2] <= 128
    return real and thin and not Backend.has_short_runs(matrix, tensor)


def host_product(matrix: Array, tensor: Array, rank_first: bool, team: Any) -> Array:
    """Return `Backend.product` of NumPy arrays that suit our own kernel, on a team of threads."""
    from polyad_backends.kernels.thin import thin_product

    rank, (left, _, right) = matrix.shape[-2], tensor.shape
    if rank_first:
        out = np.empty((rank, left, right), tensor.dtype).transpose(1, 0, 2)
    else:
        out = np.empty((left, rank, right), tensor.dtype)
    thin_product(matrix, tensor, out, team)
    return out


def for_host(function: Callable[..., Any], loops: bool) -> Callable[..., Any]:
    """Return a sequential NumPy function in its fastest form."""
    if not loops:
        return function
    from polyad_backends.kernels.jit import python_function

    return lambda *arrays: python_function(function)(*(np.array(a, order="C") for a in arrays))


class HostLoops(Backend):
    """A backend that compiles sequential functions with numba."""

    def on_host(self, function: Callable[..., Any], *arrays: Array, loops: bool) -> Array:
        """Apply a sequential NumPy function."""
        return super().on_host(for_host(function, loops), *arrays, loops=False)


class NumPyBackend(HostLoops, HostKernels):
    """Kernels for NumPy arrays."""

    def __init__(self, xp: Any) -> None:
        # NumPy follows the standard itself, and small calls are quicker without wrappers.
        super().__init__(np)
        self.reshape, self.permute = np.ndarray.reshape, np.ndarray.transpose
        self._complex = (np.dtype(np.complex128), np.dtype(np.complex64))

    def adopt(self, array: Array) -> Array:
        """Drop subclasses, foreign byte orders, and precisions that BLAS lacks."""
        dtype = array.dtype.newbyteorder("=")
        if dtype.type in (np.longdouble, np.clongdouble):
            dtype = np.dtype(np.complex128 if dtype.kind == "c" else np.float64)
        return np.require(np.asarray(array), dtype, "A")

    def device(self, array: Array) -> Any:
        """Return the only device."""
        return "cpu"

    def to_numpy(self, array: Array) -> Any:
        """Return the array itself."""
        return np.asarray(array)

    def take_over(self, values: Any, like: Array, dtype: Any = None) -> Array:
        """Make no copy."""
        return np.asarray(values, like.dtype if dtype is None else dtype, order="C")

    def steps_between_reads(self, like: Array) -> int:
        """Read every step, which is free."""
        return 1

    def loop_until(
        self, count: int, done: Callable[[T], Array], body: Callable[[Any, T], T], state: T
    ) -> T:
        """Stop once it is done."""
        for index in range(count):
            if done(state):
                break
            state = body(index, state)
        return state

    def run_kernel(
        self, kernel: Kernel, generic: Any, shape: tuple[int, ...], like: Array, operands: Any
    ) -> Array:
        """Run a kernel on the threads of BLAS."""
        from polyad_backends.kernels.threads import blas_team

        out = new_array(shape, like.dtype)
        kernel(out, blas_team(), *operands)
        return out

    def chunk_size(self, like: Array) -> int:
        """Stay near the cache."""
        return 2**18

    def segment_sum(self, terms: Array, rows: Array, size: int) -> Array:
        """Multiply by a sparse matrix, which is several times faster than ``add.at``."""
        if terms.size < 2**13:
            total, width = np.zeros((size, terms.shape[1]), terms.dtype), terms.shape[1]
            # Only along one axis does ``add.at`` have a quick loop.
            places = rows[:, None] * np.intp(width) + np.arange(width)
            np.add.at(total.ravel(), places.ravel(), terms.ravel())
            return total
        from scipy.sparse import csc_array

        ones, starts = np.ones(len(rows), terms.dtype), np.arange(len(rows) + 1, dtype=rows.dtype)
        return csc_array((ones, rows, starts), (size, len(rows))) @ terms

    def put_rows(self, array: Array, rows: Array, values: Array) -> Array:
        """Work in place."""
        return self.assign(array, rows, values)

    def largest(self, scores: Array, count: int) -> Array:
        """Take a few maxima in turn, or else sort only what a partition leaves."""
        if count <= 10:
            rest, rows, found = scores.copy(), np.arange(len(scores)), []
            for _ in range(count):
                found.append(rest.argmax(axis=1))
                least, rest[rows, found[-1]] = rest[rows, found[-1]], -np.inf
            # Otherwise a column that was struck out may have been taken again.
            if (least > -np.inf).all():
                return np.stack(found, axis=1)
        chosen = np.sort(np.argpartition(scores, -count, axis=1)[:, -count:], axis=1)
        order = super().largest(np.take_along_axis(scores, chosen, axis=1), count)
        return np.take_along_axis(chosen, order, axis=1)

    def storage_order(self, array: Array) -> tuple[int, ...]:
        """Sort the axes by stride."""
        return order_by_strides(array.shape, array.strides)

    def contiguous(self, array: Array) -> Array:
        """Return an array in C order."""
        return np.ascontiguousarray(array)

    def block_size(self, array: Array) -> int:
        """Return a size that stays in the cache."""
        return cached_entries(array.size)

    def dot(self, a: Array, b: Array) -> Array:
        """Use BLAS, in the order of memory where that avoids a copy."""
        if a.size > 4096 and a.strides == b.strides:
            a, b = a.ravel("K"), b.ravel("K")
        return np.vdot(a, b).real

    def sum_squares(self, array: Array) -> Array:
        """Sum short runs with BLAS, and their sums pairwise."""
        flat = array.reshape(-1)
        run = 2**12 if np.finfo(flat.dtype).bits < 64 else 2**17
        whole = flat.size - flat.size % run
        runs = flat[:whole].reshape(-1, run)
        return np.vecdot(runs, runs).real.sum() + self.dot(flat[whole:], flat[whole:])

    def inverse(self, matrices: Array) -> Array:
        """Skip the wrapper of ``inv``, which triples the time and raises in place of NaN."""
        return _umath_linalg.inv(matrices)

    def solve(self, matrix: Array, rhs: Array) -> Array:
        """Skip the wrapper, which raises in place of NaN."""
        return _umath_linalg.solve(matrix, rhs)

    def matvec(self, matrices: Array, vectors: Array) -> Array:
        """Use our own kernel on a large stack, which BLAS would take on one thread."""
        if matrices.size < _LARGE:
            return np.matvec(matrices, vectors)
        return self.product(vectors[:, None, :], matrices.mT)[:, 0, :]

    def product(self, matrix: Array, tensor: Array, rank_first: bool = False) -> Array:
        """Use our own kernel where the matrix is thin and the tensor large."""
        if tensor.size <= 2**17 and rank_first and len(matrix) <= 4:
            # While the tensor stays in the cache, a few passes beat the copy that BLAS makes.
            if tensor.shape[0] == 1:
                return np.matvec(tensor[0].T, matrix)[None]
            if tensor.shape[2] == 1:
                return np.matvec(tensor[:, :, 0], matrix).T[:, :, None]
        if tensor.size < _LARGE or not suits_thin_kernel(matrix, tensor, np):
            return super().product(matrix, tensor, rank_first)
        from polyad_backends.kernels.threads import blas_team

        return host_product(matrix, tensor, rank_first, blas_team())
