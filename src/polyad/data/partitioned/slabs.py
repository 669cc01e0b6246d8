"""Exact singular vectors of a Dask array, for the HOSVDs and TT-SVD.

An unfolding's Gram matrix needs whole fibres. Where the chunks cut them, the array is cut afresh
into slabs, one window at a time so that memory is bounded. `Slabs` stands in for a `Projection`,
and `_Fibres` for an `Unfolding`, so that the algorithms are those of data in memory.
"""

import dataclasses
import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from polyad.algebra.arguments import require_memory
from polyad.algebra.implicit import Unfolding
from polyad.algebra.projection import Projection, allowance
from polyad.backend import Array, Backend, backend_of
from polyad.data.partitioned.blocks import Blocks, Index, Sums, assembled, merged, places, slices
from polyad.data.partitioned.scheduler import Scheduler
from polyad.errors import TooLargeError, needing

Modes = tuple[tuple[int, ...], ...]
"""For each mode, the run of axes that it merges."""


def _local(index: Index, part: Any, local: Any, modes: Modes, due: Any) -> tuple[Projection, Any]:
    """Return a block with its products due, and its gain."""
    data = local(part)
    shape = tuple(math.prod(len(index[axis]) for axis in axes) for axes in modes)
    tensor, own = data.backend.reshape(data.array, shape), {}
    for mode, matrix in due.items():
        columns = matrix[(slice(None), *(slices(index)[axis] for axis in modes[mode]))]
        own[mode] = data.backend.xp.reshape(columns, (matrix.shape[0], -1))
    return Projection(tensor, tuple(range(len(modes))), allowance(tensor), own), data.gain


def _place(index: Index, modes: Modes, due: Any, chosen: Sequence[int]) -> Index:
    """Return the place of a block's product, along the axes of some modes."""
    spans = ([range(due[m].shape[0])] if m in due else [index[a] for a in modes[m]] for m in chosen)
    return tuple(itertools.chain.from_iterable(spans))


def _product(index: Index, part: Any, local: Any, modes: Modes, due: Any) -> Sums:
    projection, gain = _local(index, part, local, modes, due)
    place, tensor = _place(index, modes, due, range(len(modes))), projection.stored() * gain
    return {("result", place): backend_of(tensor).xp.reshape(tensor, tuple(map(len, place)))}


def _unfolded(
    index: Index, part: Any, view: Any, rows: tuple[int, ...], flipped: bool, name: str, matrix: Any
) -> Sums:
    """Call a method of a slab's unfolding."""
    projection, gain = _local(index, part, *view)
    unfolding = Unfolding.of(projection.stored(), rows[0], rows[-1] + 1)
    result = getattr(unfolding.transposed() if flipped else unfolding, name)(matrix)
    if name != "premultiplied":
        return {("result", ()): result * gain * gain}
    place = (range(matrix.shape[0]), *_place(index, view[1], view[2], rows))
    return {("result", place): backend_of(result).xp.reshape(result * gain, tuple(map(len, place)))}


@dataclasses.dataclass(frozen=True)
class Slabs:
    """A Dask array, seen as some modes, and products that are still due along them."""

    array: Any
    scheduler: Scheduler
    like: Array
    local: Any
    modes: Modes
    due: Mapping[int, Array] = dataclasses.field(default_factory=dict)

    @property
    def axes(self) -> tuple[int, ...]:
        """The modes, which lie in their order."""
        return tuple(range(len(self.modes)))

    @property
    def limit(self) -> int:
        """The most entries of a result that is gathered."""
        affordable = self.scheduler.budget / sum(self.scheduler.threads.values()) / 16
        return int(min(self.array.size // 4, 2**25, affordable / self.like.itemsize))

    @property
    def _index(self) -> Index:
        return tuple(map(range, self.array.shape))

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape after the products."""
        spans = (_place(self._index, self.modes, self.due, [mode]) for mode in self.axes)
        return tuple(math.prod(map(len, each)) for each in spans)

    def reshaped(self, shape: Sequence[int], axes: tuple[int, ...]) -> "Slabs":
        """Return the array, with no product due, with runs of axes merged. One size may be -1."""
        assert list(axes) == sorted(axes)
        sizes, modes, stop = self.array.shape, [], 0
        for size in shape[:-1]:
            first, size = stop, size if size > 0 else self.array.size // -math.prod(shape)
            while math.prod(sizes[first:stop]) < size:
                stop += 1
            modes.append(tuple(range(first, stop)))
        return dataclasses.replace(self, modes=(*modes, tuple(range(stop, len(sizes)))), due={})

    def deferring(self, matrices: Mapping[int, Array]) -> "Slabs":
        """Return the projection with more modes multiplied, computing nothing."""
        due = dict(self.due)
        for mode, matrix in matrices.items():
            shape = (matrix.shape[0], *(self.array.shape[axis] for axis in self.modes[mode]))
            due[mode] = backend_of(matrix).xp.reshape(matrix, shape)
        return dataclasses.replace(self, due=due)

    def times(self, matrices: Mapping[int, Array]) -> "Slabs | Projection":
        """Return the projection with more modes multiplied, gathered if it is small enough."""
        result = self.deferring(matrices)
        if math.prod(result.shape) > self.limit:
            return result
        tensor = result.stored()
        return Projection.of(tensor, allowance(tensor))

    def gathered(self, sums: Sums, chosen: Sequence[int], lead: tuple[int, ...] = ()) -> Array:
        """Return a result whose last axes are those of some modes."""
        shape = (*lead, *map(len, _place(self._index, self.modes, self.due, chosen)))
        return backend_of(self.like).contiguous(assembled(sums, "result", shape, self.like))

    def stored(self) -> Array:
        """Carry out the products, and gather the tensor."""
        require_memory((2, *self.shape), self.like, "the rank")
        blocks = Blocks.of_arrays(self.scheduler, self.like, [self.array], False)
        sums = blocks.total(_product, self.local, self.modes, self.due)
        return backend_of(self.like).reshape(self.gathered(sums, self.axes), self.shape)

    dense = stored

    def unfolding(self, *modes: int) -> "_Fibres":
        """Return the unfolding along neighbouring modes."""
        return _Fibres(self, tuple(sorted(modes)))

    def windows(self, modes: Sequence[int]) -> Iterator[Blocks]:
        """Yield blocks that cover the array, and in which some modes are whole."""
        array, whole = self.array, {axis for mode in modes for axis in self.modes[mode]}
        if all(array.numblocks[axis] == 1 for axis in whole):
            yield Blocks.of_arrays(self.scheduler, self.like, [array], False)
            return
        least = math.prod(array.shape[axis] for axis in whole) * array.dtype.itemsize
        block, window = math.prod(array.chunksize) * array.dtype.itemsize, self.scheduler.budget / 4
        if least > max(block, window / sum(self.scheduler.threads.values())):
            raise TooLargeError(
                f"this method needs slabs of {least / 1e9:.2g} GB, in which the axes "
                f"{sorted(whole)} are whole; give a worker more memory, or use Tucker at a rank"
            )
        wanted = tuple(-1 if axis in whole else "auto" for axis in range(array.ndim))
        normalized = needing("dask.array", "dask").core.normalize_chunks
        limit = int(max(window, block, least))
        for index in places(normalized(wanted, array.shape, limit, array.dtype, array.chunks)):
            own = array[slices(index)]
            most = int(max(min(block, window / 4), least))
            own = own.rechunk(normalized(wanted, own.shape, most, own.dtype), method="tasks")
            origin = [span.start for span in index]
            yield Blocks.of_arrays(self.scheduler, self.like, [own], False, origin)


@dataclasses.dataclass(frozen=True)
class _Fibres:
    """The unfolding of `Slabs` along some modes or, if `flipped`, its transpose."""

    slabs: Slabs
    rows: tuple[int, ...]
    flipped: bool = False

    @property
    def like(self) -> Array:
        return self.slabs.like

    @property
    def backend(self) -> Backend:
        return backend_of(self.like)

    @property
    def eps(self) -> float:
        return float(self.backend.xp.finfo(self.like.dtype).eps)

    @property
    def _sides(self) -> tuple[list[int], list[int]]:
        own, rest = list(self.rows), [mode for mode in self.slabs.axes if mode not in self.rows]
        return (rest, own) if self.flipped else (own, rest)

    @property
    def size(self) -> int:
        return math.prod(self.slabs.shape[mode] for mode in self._sides[0])

    @property
    def columns(self) -> int:
        return math.prod(self.slabs.shape) // self.size

    def _sums(self, name: str, matrix: Array | None) -> Sums:
        slabs = self.slabs
        given = ((slabs.local, slabs.modes, slabs.due), self.rows, self.flipped, name, matrix)
        windows = slabs.windows([*self._sides[0], *slabs.due])
        return merged(blocks.total(_unfolded, *given) for blocks in windows)

    def gram(self, rotation: Array | None = None) -> Array:
        return self._sums("gram", rotation)["result", ()]

    def gram_times(self, basis: Array) -> Array:
        return self._sums("gram_times", basis)["result", ()]

    def missed_by(self, basis: Array) -> Array:
        return self._sums("missed_by", basis)["result", ()]

    def premultiplied(self, matrix: Array) -> Array:
        assert self.flipped
        sums, count = self._sums("premultiplied", matrix), matrix.shape[0]
        return self.backend.reshape(self.slabs.gathered(sums, self.rows, (count,)), (count, -1))

    def transposed(self) -> "_Fibres":
        return dataclasses.replace(self, flipped=not self.flipped)

    def sample(self, share: int) -> "_Fibres":
        slabs = self.slabs
        free = (axis for m in self._sides[1] if m not in slabs.due for axis in slabs.modes[m])
        axis = next((axis for axis in free if slabs.array.shape[axis] >= share), None)
        if axis is None:
            return self
        part = slabs.array[(*[slice(None)] * axis, slice(slabs.array.shape[axis] // share))]
        return dataclasses.replace(self, slabs=dataclasses.replace(slabs, array=part))
