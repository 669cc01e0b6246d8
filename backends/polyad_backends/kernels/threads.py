"""The threads that kernels run on.

A kernel is a C function of one pointer, to its job. Each thread runs it, and the threads share
the tasks out through a counter in the job.

After each call, the threads of a BLAS or of OpenMP spin for up to a tenth of a second, and would
take half the processor from any others. So a kernel borrows the array library's own threads where
it can, which also makes it obey that library's limits on threads. numba's threading layers are
not used: they either kill a forked child or abort when two threads call at once.
"""

import ctypes
import functools
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Team: TypeAlias = Callable[[Any, NDArray[np.int64], int], None]
"""Runs a ctypes function of a job on at most so many threads, and returns when all are done."""


def _exported(extension: str, *names: str) -> Any:
    """Return the first of some C functions that a loaded extension or its libraries export."""
    library = ctypes.CDLL(extension)
    return next((getattr(library, name) for name in names if hasattr(library, name)), None)


def _own_count() -> int:
    value = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    if value.isdecimal() and int(value) > 0:
        return int(value)
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


@functools.cache
def _pool(process: int) -> ThreadPoolExecutor:
    # Keyed by process: a forked child inherits the pool but none of its threads.
    return ThreadPoolExecutor(os.cpu_count(), thread_name_prefix=f"polyad-{process}")


def own_team(function: Any, job: NDArray[np.int64], most: int) -> None:
    """Run a job on a pool of our own."""
    pool, address = _pool(os.getpid()), job.ctypes.data
    helpers = []
    try:
        for _ in range(min(_own_count(), most) - 1):
            helpers.append(pool.submit(function, address))
        function(address)
    finally:
        # The job holds bare addresses, so not even Ctrl-C may free them under a running thread.
        interruption = None
        for helper in helpers:
            while not (helper.cancel() or helper.done()):
                try:
                    helper.result()
                except KeyboardInterrupt as error:
                    interruption = error
        if interruption is not None:
            raise interruption


@functools.cache
def blas_team() -> Team:
    """Return the threads of NumPy's OpenBLAS, or else our own."""
    extension = np._core._multiarray_umath.__file__  # type: ignore[attr-defined]
    run = _exported(extension, "gotoblas_pthread")
    count = _exported(extension, "scipy_openblas_get_num_threads64_", "openblas_get_num_threads")
    if run is None or count is None:
        return own_team

    def team(function: Any, job: NDArray[np.int64], most: int) -> None:
        run(min(count(), most), function, ctypes.c_void_p(job.ctypes.data), 0)

    return team


@functools.cache
def openmp_team(extension: str, count: Callable[[], int]) -> Team:
    """Return the OpenMP threads of an extension module, or else our own."""
    run = _exported(extension, "GOMP_parallel")
    if run is None:
        return own_team

    def team(function: Any, job: NDArray[np.int64], most: int) -> None:
        run(function, ctypes.c_void_p(job.ctypes.data), min(count(), most), 0)

    return team
