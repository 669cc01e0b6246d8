"""The product of a thin matrix with a large tensor, read in place.

BLAS copies both operands into packed panels, and only then computes. With one side as thin as a
rank, that copy costs more than the arithmetic. Here the next panel of the tensor is fetched while
the current one is multiplied.

The tensor is (batch, depth, fibres). A task is a block of fibres of one batch item, over one part
of the depth. Vectors run along the fibres where those are contiguous and many ("wide"), and
otherwise along the rank.
"""

import functools
from typing import Any, NamedTuple

import numba
import numpy as np
from numba.np.unsafe.ndarray import to_fixed_tuple
from numpy.typing import NDArray

from polyad_backends.kernels import jit
from polyad_backends.kernels.jit import VECTOR_BYTES, copy_entry, copy_vector, size_of
from polyad_backends.kernels.threads import Team
from polyad_backends.kernels.tiles import SHAPES, tile

_LEAST_TASKS = 16
_TILES_COPIED_TOGETHER = 8
_AHEAD_BYTES = 256


class Job(NamedTuple):
    """A product, in integers. The names of strides say what they step over."""

    counter: int
    tasks: int
    parts: int
    batch: int
    depth: int
    fibres: int
    rank: int
    shape: int  # Of a tile, as an index into SHAPES.
    wide: int
    copies: int  # Whether each panel is copied to a buffer before use.
    strips: int
    strip_rank: int
    span: int  # The fibres of a tile.
    block: int
    block_depth: int
    packed: int  # The matrices, each as (strips, depth, strip_rank).
    packed_item: int
    x: int
    x_item: int
    x_step: int
    x_fibre: int
    out: int
    out_part: int
    out_item: int
    out_rank: int
    out_fibre: int


_FIELDS = len(Job._fields)


@jit.helper
def _locate(job: Job, task: int) -> tuple[int, int, int, int]:
    """Return a task's part, batch item and first fibre, and the address of its first panel."""
    blocks = -(-job.fibres // job.block)
    part, item = divmod(task // blocks, job.batch)
    left, first = task % blocks * job.block, job.depth * part // job.parts
    return part, item, left, job.x + item * job.x_item + first * job.x_step + left * job.x_fibre


@jit.helper
def _copy_tiles(job: Job, source: int, steps: int, tiles: int, shift: int, target: int) -> None:
    """Copy neighbouring tiles, row by row, so that each lies contiguous. The last is shifted."""
    vectors = SHAPES[job.shape][1]
    row = vectors * VECTOR_BYTES
    for step in range(steps):
        for index in range(tiles):
            read = source + step * job.x_step + index * row - (shift if index == tiles - 1 else 0)
            write = target + (index * (steps + 1) + step) * row
            copy_vector(read, write)
            if vectors > 1:
                copy_vector(read + VECTOR_BYTES, write + VECTOR_BYTES)
            if vectors > 2:
                copy_vector(read + 2 * VECTOR_BYTES, write + 2 * VECTOR_BYTES)


@jit.helper
def _multiply_panel(
    like: Any, job: Job, panels: Any, depths: Any, fibres: Any, buffers: Any
) -> None:
    """Add one panel's product to the sums, and prefetch the following panel."""
    (panel, following), (packed, steps, fresh) = panels, depths
    (width, last, overlap), (sums, sums_row, copied) = fibres, buffers
    size, vectors, span = size_of(like), SHAPES[job.shape][1], job.span
    strip_bytes = job.strip_rank * size
    by_strip, by_fibre = (job.strip_rank * sums_row, size) if job.wide else (strip_bytes, sums_row)
    # The following panel is runs of contiguous memory; each tile prefetches a share of one.
    runs, run_stride, run_bytes = (width, job.x_fibre, steps * job.x_step)
    if job.x_fibre == size:
        runs, run_stride, run_bytes = (steps, job.x_step, width * size)
    if run_stride == run_bytes:
        runs, run_bytes = 1, runs * run_bytes
    shares = max((last // span + 1) * job.strips // runs, 1)
    pace, run, share = min(-(-run_bytes // (shares * steps)), 64), following, 0
    for index in range(last // span + 1):
        j, slot = index * span, index % _TILES_COPIED_TOGETHER
        source, source_step = panel + (j - overlap if j == last else j) * job.x_fibre, job.x_step
        if job.copies:
            if slot == 0:
                tiles = min(_TILES_COPIED_TOGETHER, (last - j) // span + 1)
                shift = overlap * size if j + (tiles - 1) * span == last else 0
                _copy_tiles(job, panel + j * size, steps, tiles, shift, copied)
            source_step = vectors * VECTOR_BYTES
            source = copied + slot * (steps + 1) * source_step
        for strip in range(job.strips):
            matrix = packed + strip * job.depth * strip_bytes
            operands = (source, job.x_fibre, job.x_step, width - j - 1, matrix, strip_bytes)
            ahead = (run + share * pace * steps, pace)
            if job.wide:
                operands = (matrix, size, strip_bytes, job.strip_rank, source, source_step)
                if not job.copies:
                    # With little arithmetic to hide behind, fetch just ahead along each row.
                    at_edge = (width - j) * size <= _AHEAD_BYTES
                    start = following + (j - width) * size if at_edge else source
                    ahead = (
                        start + _AHEAD_BYTES + (strip & 1 if vectors > 2 else 0) * 64,
                        job.x_step,
                    )
            result = (sums + strip * by_strip + j * by_fibre, sums_row, steps, fresh)
            tile(like, job.shape, operands + result + ahead)
            share += 1
            if share == shares:
                run, share = run + run_stride, 0


@jit.helper
def _store(like: Any, job: Job, target: int, fibres: Any, sums: int, sums_row: int) -> None:
    (width, last, overlap), size = fibres, size_of(like)
    for r in range(job.rank):
        row = target + r * job.out_rank
        if job.wide:
            for j in range(0, last * size, VECTOR_BYTES):
                copy_vector(sums + r * sums_row + j, row + j)
            for j in range(last, width):
                copy_entry(like, sums + r * sums_row + (j + overlap) * size, row + j * size)
        else:
            for j in range(width):
                copy_entry(like, sums + j * sums_row + r * size, row + j * job.out_fibre)


@jit.helper
def _multiply(like: Any, address: Any) -> None:
    """Take tasks from a job until none is left."""
    shared = numba.carray(address, _FIELDS, np.int64)
    job, size = Job(*to_fixed_tuple(shared, _FIELDS)), size_of(like)
    padded = job.strips * job.strip_rank
    rows, sums_row = (padded, job.block * size + 64) if job.wide else (job.block, padded * size)
    copy_bytes = _TILES_COPIED_TOGETHER * (job.block_depth + 1) * job.span * size * job.copies
    buffer = np.empty(rows * sums_row + copy_bytes + 64, np.uint8)
    sums = (np.intp(buffer.ctypes.data) + 63) // 64 * 64
    buffers = (sums, sums_row, sums + rows * sums_row)
    task = jit.next_task(shared)
    while task < job.tasks:
        part, item, left, panel = _locate(job, task)
        task = jit.next_task(shared)
        first, stop = job.depth * part // job.parts, job.depth * (part + 1) // job.parts
        width = min(job.block, job.fibres - left)
        last = (width - 1) // job.span * job.span
        # The last vectors move left, over their neighbours, rather than read past the edge.
        fibres = (width, last, max(left + last + job.span - job.fibres, 0) * job.wide)
        for k in range(first, stop, job.block_depth):
            steps = min(job.block_depth, stop - k)
            following = panel + steps * job.x_step if k + steps < stop else _locate(job, task)[3]
            packed = job.packed + item * job.packed_item + k * job.strip_rank * size
            depths = (packed, steps, np.intp(k == first))
            _multiply_panel(like, job, (panel, following), depths, fibres, buffers)
            panel = following
        target = job.out + part * job.out_part + item * job.out_item + left * job.out_fibre
        _store(like, job, target, fibres, sums, sums_row)
    jit.keep_alive(buffer)


def _in_double(address: Any) -> None:
    _multiply(np.float64(0), address)


def _in_single(address: Any) -> None:
    _multiply(np.float32(0), address)


@functools.cache
def _best_shape(rank: int, lanes: int, wide: bool) -> tuple[int, int, int]:
    """Return the tile that wastes least on a rank, and the rank and fibres that it covers."""

    def cycles(index: int) -> tuple[float, int, int, int]:
        rows, vectors = SHAPES[index]
        covered, span = (rows, vectors * lanes) if wide else (vectors * lanes, rows)
        # Fewer than ten sums in flight leave the multipliers idle.
        return -(-rank // covered) * (max(rows * vectors, 10) + 1) / span, index, covered, span

    return min(map(cycles, range(len(SHAPES))))[1:]


def _pack(matrices: NDArray[Any], strip_rank: int) -> NDArray[Any]:
    count, rank, depth = matrices.shape
    whole, rest = divmod(rank, strip_rank)
    packed = np.empty((count, whole + (rest > 0), depth, strip_rank), matrices.dtype)
    packed[:, :whole] = matrices[:, : rank - rest].reshape(count, whole, strip_rank, depth).mT
    if rest:
        packed[:, whole] = 0
        packed[:, whole, :, :rest] = matrices[:, -rest:].mT
    return packed


def thin_product(matrix: NDArray[Any], tensor: NDArray[Any], out: NDArray[Any], team: Team) -> None:
    """Write ``matrix @ tensor`` to `out`, for a (left, n, right) tensor.

    `matrix` is (rank, n), or (left, rank, n) for one matrix to each item.
    """
    matrix = matrix.reshape(-1, *matrix.shape[-2:])
    (count, rank, depth), (left, _, right), size = matrix.shape, tensor.shape, tensor.itemsize
    if (tensor.shape[1], out.shape) != (depth, (left, rank, right)) or count not in (1, left):
        raise ValueError(f"cannot multiply {matrix.shape} by {tensor.shape} into {out.shape}")
    if not matrix.dtype == tensor.dtype == out.dtype or tensor.dtype not in (float, np.float32):
        raise TypeError(f"cannot multiply {matrix.dtype} by {tensor.dtype} into {out.dtype}")
    if right == count == 1:
        tensor, out = tensor.transpose(2, 1, 0), out.transpose(2, 1, 0)
    batch, _, fibres = tensor.shape
    wide = fibres * size >= 6 * VECTOR_BYTES and tensor.strides[2] == out.strides[2] == size
    shape, strip_rank, span = _best_shape(rank, VECTOR_BYTES // size, wide)
    packed = _pack(matrix, strip_rank)
    strips = packed.shape[1]
    # Rows a large power of two apart evict each other from the cache.
    copies = wide and strips > (2 if tensor.strides[1] % 1024 == 0 else 4)
    if not wide:
        block, block_depth = 192, 512
    elif copies:
        block, block_depth = 320, 100
    else:
        block, block_depth = (2048, 16) if strips == 1 else (640, 32)
    block = -(-block // span) * span
    tasks = batch * -(-fibres // block)
    # The parts depend on the shapes alone, so the result does not depend on the threads.
    parts = max(1, min(_LEAST_TASKS // tasks, depth // 256))
    sums = out[None] if parts == 1 else np.empty((parts, *out.shape), out.dtype)
    sizes = (0, tasks * parts, parts, batch, depth, fibres, rank)
    tiling = (shape, wide, copies, strips, strip_rank, span, block, block_depth)
    operands = (packed.ctypes.data, packed.strides[0] * (len(packed) > 1), tensor.ctypes.data)
    places = (*operands, *tensor.strides, sums.ctypes.data, *sums.strides)
    job = np.array(Job._make((*sizes, *tiling, *places)), np.int64)
    team(jit.c_function(_in_double if size == 8 else _in_single).ctypes, job, tasks * parts)
    if parts > 1:
        sums.sum(axis=0, out=out)
