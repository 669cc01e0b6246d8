"""The hooks that the CUDA kernels serve, and the sizes for which each kernel is used."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

from polyad.backend import Array, Backend, Picks, T, arrays_in
from polyad_backends.cuda import operations
from polyad_backends.cuda.launcher import Launcher

MAX_HOST_FIT_ENTRIES = 2**20
"""A fit of at most this many entries runs on the host. At 100³, eager GPU sweeps were slower."""

_SPARSE_ENTRY_COST = 16  # A listed entry costs the host about as much as this many dense ones.
_MAX_ENTRY_COUNT = 2**31 - 2**16  # The sparse kernels count entries in 32 bits.
# A scan of all terms for each output beats a sort up to this many comparisons.
_MAX_SEGMENT_SCAN_WORK = 2**28
# One block beats cuSOLVER's whole device up to this many multiplications for a QR decomposition.
_MAX_QR_WORK = 2**20


def _has_positive_shape(array: Array) -> bool:
    return 0 not in array.shape


class CudaHooks(Backend):
    """A backend that passes real arrays on an NVIDIA GPU to the kernels of its `launcher`."""

    launcher: Launcher

    def _dispatch(
        self,
        operation: Callable[..., T],
        fallback: Callable[..., T],
        *operands: Any,
        indices: Sequence[Array] = (),
    ) -> T:
        """Use the kernel if `indices` are integers and the other operands share a real dtype."""
        xp = self.xp
        arrays = arrays_in(operands)
        dtypes = [array.dtype for array in arrays if not any(array is i for i in indices)]
        is_supported = (
            dtypes[0] in (xp.float64, xp.float32)
            and dtypes.count(dtypes[0]) == len(dtypes)
            and all(array.dtype in (xp.int32, xp.int64) for array in indices)
            and all(array.shape[0] <= _MAX_ENTRY_COUNT for array in indices)
            and all(map(_has_positive_shape, arrays))
        )
        if is_supported:
            return self.launcher.dispatch(operation, fallback, *operands)
        return fallback(*operands)

    def stand_in(
        self, like: Array
    ) -> tuple[Callable[[Array], Array], Callable[[Array], Array]] | None:
        """Copy a small fit on a GPU to the host, and its result back. A vector is sparse data."""
        cost = math.prod(like.shape) * (_SPARSE_ENTRY_COST if like.ndim == 1 else 1)
        if cost > MAX_HOST_FIT_ENTRIES or not self.is_on_gpu(like):
            return None
        return self.to_numpy, functools.partial(self.copy_to_device, like=like)

    def copy_to_device(self, values: Any, like: Array) -> Array:
        """Return NumPy `values`, with their own dtype, on the device of `like`."""
        return self.from_numpy(values, like, getattr(self.xp, values.dtype.name))

    def entry_values(self, columns: Sequence[Array], factors: Sequence[Array]) -> Array:
        """Gather, multiply and sum in one kernel."""
        fallback = super().entry_values
        return self._dispatch(
            operations.evaluate_entries, fallback, columns, factors, indices=columns
        )

    def row_sums(self, starts: Array, values: Array, picks: Picks) -> Array:
        """Sum runs of entries, and then the runs of each row."""
        fallback = super().row_sums
        indices = (starts, *picks.columns)
        return self._dispatch(
            operations.compute_mttkrp, fallback, starts, values, picks, indices=indices
        )

    def row_outers(self, starts: Array, values: Array, left: Picks, right: Picks) -> Array:
        """Sum runs of entries, and then the runs of each row."""
        fallback = super().row_outers
        indices = (starts, *left.columns, *right.columns)
        return self._dispatch(
            operations.sum_outer_products, fallback, starts, values, left, right, indices=indices
        )

    def segment_sum(self, terms: Array, rows: Array, size: int) -> Array:
        """Sum in a fixed order, which atomic additions would not."""
        is_small = size * math.prod(terms.shape) <= _MAX_SEGMENT_SCAN_WORK
        operation = operations.sum_few_segments if is_small else operations.sum_sorted_segments
        fallback = functools.partial(self.scatter_add, size=size)
        return self._dispatch(
            functools.partial(operation, size=size), fallback, terms, rows, indices=[rows]
        )

    def scatter_add(self, terms: Array, rows: Array, size: int) -> Array:
        """Return `segment_sum` by the library's own operation."""
        return super().segment_sum(terms, rows, size)

    def sum_squares(self, array: Array) -> Array:
        """Read `array` once, with no temporary."""
        return self._dispatch(operations.sum_squares, super().sum_squares, array)

    def clipped_sweeps(self, generic: Any, passes: int, *operands: Array) -> Array:
        """Run all passes in one kernel."""
        fallback = functools.partial(super().clipped_sweeps, generic, passes)
        if operands[-1].shape[-1] > operations.MAX_HALS_RANK:
            return fallback(*operands)
        operation = functools.partial(operations.update_hals, pass_count=passes)
        return self._dispatch(operation, fallback, *operands)

    def inverse(self, matrices: Array) -> Array:
        """Invert small matrices in registers."""
        if matrices.shape[-1] > operations.MAX_INVERSE_SIZE:
            return self.invert_with_library(matrices)
        return self._dispatch(operations.invert_matrices, self.invert_with_library, matrices)

    def invert_with_library(self, matrices: Array) -> Array:
        """Return `inverse` by the library's own routine."""
        return super().inverse(matrices)

    def compute_qr(self, matrices: Array, complete: bool = False) -> tuple[Array, Array]:
        """Factorize a batch in one kernel, where the libraries loop over the matrices."""
        fallback = functools.partial(self.compute_qr_with_library, complete=complete)
        *batch_shape, row_count, column_count = matrices.shape
        work = row_count * column_count * (row_count if complete else column_count)
        max_work = _MAX_QR_WORK * min(math.prod(batch_shape), 256)
        if column_count > operations.MAX_QR_COLUMNS or work > max_work:
            return fallback(matrices)
        operation = functools.partial(operations.compute_qr, complete=complete)
        return self._dispatch(operation, fallback, matrices)

    def compute_qr_with_library(self, matrices: Array, complete: bool) -> tuple[Array, Array]:
        """Return `compute_qr` by the library's own routine."""
        return super().compute_qr(matrices, complete)

    def compute_eigh(self, grams: Array) -> tuple[Array, Array]:
        """Factorize small matrices in one kernel, which does not wait for the device."""
        if grams.shape[-1] > operations.MAX_JACOBI_SIZE:
            return self.compute_eigh_with_library(grams)
        return self._dispatch(operations.compute_eigh, self.compute_eigh_with_library, grams)

    def compute_eigh_with_library(self, grams: Array) -> tuple[Array, Array]:
        """Return `compute_eigh` by the library's most accurate routine."""
        return super().compute_eigh(grams)

    def compute_svd(self, matrices: Array) -> tuple[Array, Array, Array]:
        """Factorize matrices with a short side by kernels, which do not wait for the device."""
        if min(matrices.shape[-2:]) > operations.MAX_JACOBI_SIZE:
            return self.compute_svd_with_library(matrices)
        return self._dispatch(operations.compute_svd, self.compute_svd_with_library, matrices)

    def compute_svd_with_library(self, matrices: Array) -> tuple[Array, Array, Array]:
        """Return `compute_svd` by the library's most accurate routine."""
        return super().compute_svd(matrices)
