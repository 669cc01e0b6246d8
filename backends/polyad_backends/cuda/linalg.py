"""Small factorizations that the kernels do not take, such as complex ones, on the host."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from polyad.backend import Array, backend_of
from polyad_backends.cuda.hooks import CudaHooks

# Up to this size LAPACK is faster than cuSOLVER, which takes a batch one matrix at a time.
_MAX_HOST_MATRIX_ENTRIES = 2**14


class HostFactorizations(CudaHooks):
    """A backend that can copy arrays to the host at any time, as JAX cannot under a trace."""

    def _should_factorize_on_host(self, matrices: Array) -> bool:
        is_small = 0 < math.prod(matrices.shape[-2:]) <= _MAX_HOST_MATRIX_ENTRIES
        return is_small and self.is_on_gpu(matrices) and not self.tracks(matrices)

    def _factorize(self, name: str, on_device: Callable[..., Any], matrices: Array) -> Any:
        if not self._should_factorize_on_host(matrices):
            return on_device(matrices)
        host_matrices = self.to_numpy(matrices)
        if not np.isfinite(host_matrices).all():
            return on_device(matrices)
        factors = getattr(backend_of(host_matrices), name)(host_matrices)
        return tuple(self.copy_to_device(factor, matrices) for factor in factors)

    def compute_qr_with_library(self, matrices: Array, complete: bool) -> Any:
        """Factorize a batch of small matrices on the host."""
        on_device = functools.partial(super().compute_qr_with_library, complete=complete)
        if complete or math.prod(matrices.shape[:-2]) == 1:
            return on_device(matrices)
        return self._factorize("compute_qr", on_device, matrices)

    def compute_eigh_with_library(self, grams: Array) -> Any:
        """Factorize a batch of small matrices on the host."""
        if math.prod(grams.shape[:-2]) == 1:
            return self.compute_eigh_on_device(grams)
        return self._factorize("compute_eigh", self.compute_eigh_on_device, grams)

    def compute_svd_with_library(self, matrices: Array) -> Any:
        """Factorize small matrices on the host."""
        return self._factorize("compute_svd", self.compute_svd_on_device, matrices)

    def compute_eigh_on_device(self, grams: Array) -> tuple[Array, Array]:
        """Return `compute_eigh` by the library's most accurate routine."""
        return super().compute_eigh_with_library(grams)

    def compute_svd_on_device(self, matrices: Array) -> tuple[Array, Array, Array]:
        """Return `compute_svd` by the library's most accurate routine."""
        return super().compute_svd_with_library(matrices)
