"""Contractions over a list of entries: MTTKRP, outer products by row, and a model's values.

A task is a fixed run of entries, so results do not depend on the number of threads. A task writes
the rows that begin within it; what it holds of an earlier row goes to a spill that is added last.
Every index is clamped to its factor, so not even a wrong one reads out of bounds.
"""

import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numba
import numpy as np
from numba.np.unsafe.ndarray import to_fixed_tuple
from numpy.typing import NDArray

from polyad.backend import Picks
from polyad_backends.kernels import jit
from polyad_backends.kernels.rows import entries, load, load_index, prefetch, store, total, zeros
from polyad_backends.kernels.threads import Team

_TASK = 2**14
_AHEAD = 12
_BATCH = 48
_CACHED_BYTES = 2**18

Kernel = Callable[[Any], None]


class Job(NamedTuple):
    """The head of a job. For each factor there follow its indices, its address and its last row."""

    counter: int
    tasks: int
    entries: int
    out: int
    out_row: int = 0  # Strides in bytes.
    out_line: int = 0
    spill: int = 0
    starts: int = 0
    first_rows: int = 0
    values: int = 0


_HEAD = len(Job._fields)


@jit.inline
def _product(like: Any, job: Job, sources: Any, entry: int, which: Any) -> Any:
    """Return the product of an entry's rows.

    `which` holds constants: the first factor, their count and pitch, and bits for those that lie
    far enough to prefetch. A kernel may close over nothing but constants, or numba cannot cache it.
    """
    first, count, pitch, far = which
    for at in range(3 * first, 3 * (first + count), 3):
        if far >> (at // 3 - first) & 1:
            later = load_index(sources[at], min(entry + _AHEAD, job.entries - 1))
            prefetch(like, sources[at + 1] + later * pitch)
    rows = like
    for at in range(3 * first, 3 * (first + count), 3):
        index = min(load_index(sources[at], entry), sources[at + 2])
        row = load(like, sources[at + 1] + index * pitch)
        rows = row if at == 3 * first else rows * row
    return rows


@jit.inline
def _run_of(job: Job, task: int, row: int) -> tuple[int, int, int]:
    """Return a row's entries within a task, and where their sum goes."""
    end = min((task + 1) * _TASK, job.entries)
    stop = min(load_index(job.starts, row + 1), end)
    if row < load_index(job.first_rows, task):
        return task * _TASK, stop, job.spill + task * job.out_row
    return load_index(job.starts, row), stop, job.out + row * job.out_row


@jit.inline
def _rows_of(job: Job, task: int) -> Any:
    return range(load_index(job.first_rows, task) - 1, load_index(job.first_rows, task + 1))


def _values_kernel(size: int, width: int, count: int, pitch: int, far: int) -> Kernel:
    which, fields = (0, count, pitch, far), 3 * count

    def kernel(address: Any) -> None:
        shared, like = numba.carray(address, _HEAD + fields, np.int64), zeros(size, width)
        job, sources = Job(*to_fixed_tuple(shared, _HEAD)), to_fixed_tuple(shared[_HEAD:], fields)
        task = jit.next_task(shared)
        while task < job.tasks:
            for entry in range(task * _TASK, min((task + 1) * _TASK, job.entries)):
                entries(like, job.out)[entry] = total(_product(like, job, sources, entry, which))
            task = jit.next_task(shared)

    return kernel


def _sums_kernel(size: int, width: int, count: int, pitch: int, far: int) -> Kernel:
    which, fields = (0, count, pitch, far), 3 * count

    def kernel(address: Any) -> None:
        shared, like = numba.carray(address, _HEAD + fields, np.int64), zeros(size, width)
        job, sources = Job(*to_fixed_tuple(shared, _HEAD)), to_fixed_tuple(shared[_HEAD:], fields)
        task, values = jit.next_task(shared), entries(like, job.values)
        while task < job.tasks:
            for row in _rows_of(job, task):
                (first, stop, target), sums = _run_of(job, task, row), like
                for entry in range(first, stop):
                    sums = sums + _product(like, job, sources, entry, which) * values[entry]
                store(sums, target)
            task = jit.next_task(shared)

    return kernel


def _runs_kernel(size: int, width: int, count: int, pitch: int, far: int) -> Kernel:
    """Return the kernel of sums, for where the first factor's row seldom changes."""
    leading, which = (0, 1, pitch, 0), (1, count - 1, pitch, far >> 1)
    fields = 3 * count

    def kernel(address: Any) -> None:
        shared, like = numba.carray(address, _HEAD + fields, np.int64), zeros(size, width)
        job, sources = Job(*to_fixed_tuple(shared, _HEAD)), to_fixed_tuple(shared[_HEAD:], fields)
        task, values = jit.next_task(shared), entries(like, job.values)
        while task < job.tasks:
            for row in _rows_of(job, task):
                entry, stop, target = _run_of(job, task, row)
                store(like, target)
                while entry < stop:
                    first, sums = entry, like
                    while entry < stop and load_index(sources[0], entry) == load_index(
                        sources[0], first
                    ):
                        sums = sums + _product(like, job, sources, entry, which) * values[entry]
                        entry += 1
                    store(
                        load(like, target) + sums * _product(like, job, sources, first, leading),
                        target,
                    )
            task = jit.next_task(shared)

    return kernel


def _outers_kernel(size: int, lines: int, lefts: int, *more: int) -> Kernel:
    width, rights = more[2:4]
    on_left, on_right = (0, lefts, *more[:2]), (lefts, rights, *more[4:])
    fields, pitch = 3 * (lefts + rights), (width + lines + 1) * size

    def kernel(address: Any) -> None:
        shared = numba.carray(address, _HEAD + fields, np.int64)
        job, sources = Job(*to_fixed_tuple(shared, _HEAD)), to_fixed_tuple(shared[_HEAD:], fields)
        left, right = zeros(size, lines), zeros(size, width)
        buffer, values = np.zeros(_BATCH * pitch, np.uint8), entries(left, job.values)
        batch, task = np.intp(buffer.ctypes.data), jit.next_task(shared)
        while task < job.tasks:
            for row in _rows_of(job, task):
                first, stop, target = _run_of(job, task, row)
                for line in range(lines):
                    store(right, target + line * job.out_line)
                for begin in range(first, stop, _BATCH):
                    end = batch
                    for entry in range(begin, min(begin + _BATCH, stop)):
                        store(_product(right, job, sources, entry, on_right), end)
                        weighted = _product(left, job, sources, entry, on_left) * values[entry]
                        store(weighted, end + width * size)
                        end += pitch
                    # Two lines at a time share their loads. After an odd last, the second is idle.
                    for line in range(0, lines, 2):
                        upper = target + line * job.out_line
                        lower = upper + job.out_line * (line + 1 < lines)
                        one, two = load(right, upper), load(right, lower)
                        for slot in range(batch, end, pitch):
                            both, pair = load(right, slot), entries(left, slot + line * size)
                            one, two = one + both * pair[width], two + both * pair[width + 1]
                        store(two, lower)
                        store(one, upper)
            task = jit.next_task(shared)
        jit.keep_alive(buffer)

    return kernel


class _Panel(NamedTuple):
    """A run of the factors' columns that fits the registers."""

    first: int
    constants: tuple[int, ...]  # Its width, the number of factors, their pitch, and whether far.
    sources: list[int]
    owner: Any  # Of the memory at those addresses.


def _panels(picks: Picks, count: int, like: NDArray[Any], vectors: int = 13) -> list[_Panel]:
    """Check the operands, and cut the factors into panels of at most so many vectors."""
    columns = [np.ascontiguousarray(column, np.int32) for column in picks.columns]
    width = picks.factors[0].shape[1]
    for column, factor in zip(columns, picks.factors, strict=True):
        if column.shape != (count,) or factor.shape[1:] != (width,) or not factor.size:
            raise ValueError(
                "each factor needs rows, the same columns, and an index for each entry"
            )
        if factor.dtype != like.dtype or like.dtype not in (float, np.float32):
            raise TypeError("the factors and the result must be real, and of one precision")
    # Factors that are read often are worth a copy, in narrow panels of which the cache holds more.
    often = count > max(30 * sum(map(len, picks.factors)), 2**16)
    factors = picks.factors if often else list(map(np.ascontiguousarray, picks.factors))
    lanes, panels = jit.VECTOR_BYTES // like.itemsize, []
    whole, vectors = -(-width // lanes), min(vectors, 7) if often else vectors
    pieces = -(-whole // vectors)
    for first, stop in itertools.pairwise(whole * at // pieces * lanes for at in range(pieces + 1)):
        own = [f[:, first:stop] for f in factors]
        own = list(map(jit.aligned_rows, own)) if often else own
        columns_wide = own[0].shape[1]
        pitch = (columns_wide + -columns_wide % lanes if often else width) * like.itemsize
        far = sum(1 << at for at, f in enumerate(own[:60]) if len(f) * pitch > _CACHED_BYTES)
        pairs = zip(columns, own, strict=True)
        sources = [n for c, f in pairs for n in (c.ctypes.data, f.ctypes.data, len(f) - 1)]
        panels.append(_Panel(first, (columns_wide, len(own), pitch, far), sources, (columns, own)))
    return panels


def _launch(make: Any, size: int, job: Job, panels: Sequence[_Panel], team: Team) -> None:
    kernel = jit.specialised(make, size, *(n for panel in panels for n in panel.constants))
    fields = np.array([*job, *(n for panel in panels for n in panel.sources)], np.int64)
    team(kernel.ctypes, fields, -(-job.tasks // 2))


def entry_values(out: NDArray[Any], team: Team, columns: Any, factors: Any) -> None:
    """Write `Backend.entry_values` to a contiguous array."""
    for panel in _panels(Picks(columns, factors), len(out), out):
        part = np.empty_like(out) if panel.first else out
        job = Job(0, -(-len(out) // _TASK), len(out), part.ctypes.data)
        _launch(_values_kernel, out.itemsize, job, [panel], team)
        if panel.first:
            out += part


def _by_rows(
    make: Any, out: NDArray[Any], team: Team, starts: Any, values: Any, tiles: Iterable[Any]
) -> None:
    """Run a kernel on each tile of a row's result, given as its panels, and add the spills."""
    starts, values = np.ascontiguousarray(starts, np.int32), np.ascontiguousarray(values, out.dtype)
    if starts.shape != (len(out) + 1,) or starts[0] or not (out.flags.c_contiguous and len(values)):
        raise ValueError("there must be entries, and a start for each row of a contiguous result")
    cuts = np.searchsorted(starts[:-1], np.arange(0, len(values), _TASK, dtype=np.int32))
    first_rows = np.append(np.maximum.accumulate(cuts), len(out)).astype(np.int32)
    spill = np.empty((len(cuts), *out.shape[1:]), out.dtype)
    strides = (out[0].nbytes, out.shape[-1] * out.itemsize)
    inputs = (array.ctypes.data for array in (starts, first_rows, values))
    job = Job(0, len(cuts), len(values), out.ctypes.data, *strides, spill.ctypes.data, *inputs)
    for panels in tiles:
        offset = panels[-1].first * out.itemsize + panels[0].first * strides[1] * (out.ndim > 2)
        moved = job._replace(out=job.out + offset, spill=job.spill + offset)
        _launch(make, out.itemsize, moved, panels, team)
    if len(cuts) > 1:
        np.add.at(out, first_rows[1:-1] - 1, spill[1:])


def row_sums(out: NDArray[Any], team: Team, starts: Any, values: Any, picks: Picks) -> None:
    """Write `Backend.row_sums` to a contiguous array."""
    if out.shape[1:] != picks.factors[0].shape[1:]:
        raise ValueError("the result must be as wide as the factors")
    tiles = [[panel] for panel in _panels(picks, len(values), out)]
    first, step = picks.columns[0], len(values) // 256 + 1
    runs = len(picks.columns) > 1 and len(values) > 16 * len(out) and step > 1
    runs = runs and np.mean(first[:-1:step] == first[1::step]) > 0.9
    _by_rows(_runs_kernel if runs else _sums_kernel, out, team, starts, values, tiles)


def row_outers(
    out: NDArray[Any], team: Team, starts: Any, values: Any, left: Picks, right: Picks
) -> None:
    """Write `Backend.row_outers` to a contiguous array."""
    if out.shape[1:] != (left.factors[0].shape[1], right.factors[0].shape[1]):
        raise ValueError("each matrix of the result must be as the two widths of the factors")
    lefts, rights = _panels(left, len(values), out), _panels(right, len(values), out, 5)
    _by_rows(_outers_kernel, out, team, starts, values, ((a, b) for a in lefts for b in rights))
