"""Gauss-Seidel sweeps that clip at zero, for many rows that share a Gram matrix.

A tile of rows is transposed into a buffer, so that vectors run across rows. All the sweeps of a
tile then stay in the first cache; column by column, each would go through the whole factor.
"""

from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from numpy.typing import NDArray

from polyad_backends.kernels import jit
from polyad_backends.kernels.rows import entries, load, store, zeros
from polyad_backends.kernels.threads import Team

_TILES = 16  # Of a task.


def _kernel(size: int, tile: int) -> Callable[[Any], None]:
    line = size * tile

    def kernel(address: Any) -> None:
        job, like = numba.carray(address, 9, np.int64), zeros(size, tile)
        rows, rank, passes = job[1], job[2], job[3]
        couplings, steps = entries(like, job[4]), entries(like, job[5])
        rhs, block, out = entries(like, job[6]), entries(like, job[7]), entries(like, job[8])
        buffer = np.zeros(2 * rank * line + 64, np.uint8)
        columns = (np.intp(buffer.ctypes.data) + 63) // 64 * 64
        cells, begin = entries(like, columns), jit.next_task(job) * tile * _TILES
        while begin < rows:
            for first in range(begin, min(begin + tile * _TILES, rows), tile):
                for i in range(min(tile, rows - first)):
                    for r in range(rank):
                        cells[r * tile + i] = block[(first + i) * rank + r]
                        cells[(rank + r) * tile + i] = rhs[(first + i) * rank + r]
                for _ in range(passes):
                    for r in range(rank):
                        slope = load(like, columns + (rank + r) * line)
                        for s in range(rank):
                            slope = slope - load(like, columns + s * line) * couplings[s * rank + r]
                        moved = load(like, columns + r * line) + slope * steps[r]
                        store(max(moved, like), columns + r * line)
                for i in range(min(tile, rows - first)):
                    for r in range(rank):
                        out[(first + i) * rank + r] = cells[r * tile + i]
            begin = jit.next_task(job) * tile * _TILES
        jit.keep_alive(buffer)

    return kernel


def clipped_sweeps(passes: int, out: NDArray[Any], team: Team, *operands: NDArray[Any]) -> None:
    """Write `Backend.clipped_sweeps` of (gram, steps, rhs, block) to a contiguous array."""
    (rows, rank), tile = out.shape, 8 * jit.VECTOR_BYTES // out.itemsize
    arrays = [np.ascontiguousarray(each, out.dtype) for each in operands]
    if [each.shape for each in arrays] != [(rank, rank), (rank,), out.shape, out.shape]:
        raise ValueError("the Gram matrix, the steps and the right-hand side must suit the block")
    job = np.array([0, rows, rank, passes, *(a.ctypes.data for a in (*arrays, out))], np.int64)
    team(jit.specialised(_kernel, out.itemsize, tile).ctypes, job, -(-rows * rank**2 // 2**19))
