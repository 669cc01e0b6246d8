"""Running a function on every block, and adding its results up in a tree."""

import dataclasses
import functools
import itertools
import math
import uuid
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, TypeAlias

from polyad.backend import Array, backend_of
from polyad.data.partitioned.scheduler import Scheduler, reading_blocks
from polyad.errors import needing

Index: TypeAlias = tuple[range, ...]
"""The place of a block in its tensor."""

Sums: TypeAlias = dict[tuple[Any, Index], Any]
"""Parts of results, by the result's name and the part's place. Those with one key are added."""

_FAN = 8


def slices(index: Index) -> tuple[slice, ...]:
    """Return a place as an index of an array."""
    return tuple(slice(span.start, span.stop) for span in index)


def places(chunks: Sequence[Sequence[int]], origin: Sequence[int] = ()) -> list[Index]:
    """Return the place of each of Dask's chunks, in C order."""
    starts = origin or [0] * len(chunks)
    edges = (itertools.accumulate(own, initial=at) for own, at in zip(chunks, starts, strict=True))
    spans = (itertools.starmap(range, itertools.pairwise(each)) for each in edges)
    return list(itertools.product(*spans))


def assembled(sums: Sums, name: Any, shape: Sequence[int], like: Array) -> Array:
    """Return a result from its parts, each placed along the leading axes."""
    backend = backend_of(like)
    parts = {index: part for (own, index), part in sums.items() if own == name}
    if len(parts) == 1 and tuple((only := next(iter(parts.values()))).shape) == tuple(shape):
        return only
    total = backend.xp.zeros(tuple(shape), dtype=like.dtype, device=backend.device(like))
    for index, part in parts.items():
        total = backend.assign(total, (*slices(index), ...), part)
    return total


def merged(terms: Iterable[Sums]) -> Sums:
    """Add up the results of some blocks."""
    total: Sums = {}
    for key, part in itertools.chain.from_iterable(map(dict.items, terms)):
        total[key] = total[key] + part if key in total else part
    return total


def _each(function: Any, indices: list[Index], parts: list[Any], arguments: Any) -> Iterable[Any]:
    like, *rest = arguments
    with backend_of(like).settings(like):
        # A partition without an entry is None.
        pairs = zip(indices, parts, strict=True)
        yield from (function(index, part, *rest) for index, part in pairs if part is not None)


def _summed(*operands: Any) -> Sums:
    return merged(_each(*operands))


def _listed(*operands: Any) -> list[Any]:
    return list(_each(*operands))


@dataclasses.dataclass(frozen=True)
class Blocks:
    """Groups of blocks, each of which is one task.

    A group's part is a list with something for each block. It is at hand, or is a reference to
    futures or to the tasks of `graph`.
    """

    scheduler: Scheduler
    like: Array
    indices: list[list[Index]]
    parts: list[Any]
    graph: Mapping[Any, Any]

    @classmethod
    def of(
        cls,
        scheduler: Scheduler,
        like: Array,
        indices: Sequence[Index],
        keys: Sequence[Sequence[Any]],
        graph: Mapping[Any, Any],
        held: bool,
    ) -> "Blocks":
        """Take the keys of each block's arrays. `held` ones have been persisted."""
        spec = needing("dask.task_spec", "dask")
        kept = [at for at, index in enumerate(indices) if all(index)]
        indices, keys = [indices[at] for at in kept], [list(keys[at]) for at in kept]
        if held and scheduler.client is None:
            return cls(scheduler, like, [indices], [scheduler.get(graph, keys)], {})
        groups = [{at: list(map(spec.TaskRef, own))} for at, own in enumerate(keys)]
        if held:
            sizes = [float(math.prod(map(len, index))) * like.itemsize for index in indices]
            with reading_blocks():
                groups, graph = (
                    scheduler.shares([[graph[k] for k in own] for own in keys], sizes),
                    {},
                )
        parts = [spec.List(*(spec.List(*own) for own in group.values())) for group in groups]
        return cls(scheduler, like, [[indices[at] for at in g] for g in groups], parts, graph)

    @classmethod
    def of_arrays(
        cls,
        scheduler: Scheduler,
        like: Array,
        arrays: Sequence[Any],
        held: bool,
        origin: Sequence[int] = (),
    ) -> "Blocks":
        """Take Dask arrays with equal chunks."""
        arrays = arrays if held else scheduler.dask.optimize(*arrays)
        graph = functools.reduce(dict.__or__, (dict(each.__dask_graph__()) for each in arrays))
        keys = zip(*(scheduler.dask.core.flatten(a.__dask_keys__()) for a in arrays), strict=True)
        return cls.of(scheduler, like, places(arrays[0].chunks, origin), list(keys), graph, held)

    @property
    def _at_hand(self) -> bool:
        return isinstance(self.parts[0], list)

    def _tasks(self, runner: Any, function: Any, arguments: Any) -> tuple[Any, list[Any]]:
        spec = needing("dask.task_spec", "dask")
        name, graph = f"{function.__name__.strip('_')}-{uuid.uuid4().hex}", dict(self.graph)
        if len(self.parts) > _FAN:
            # Workers then take the factors from each other, and not all from the scheduler.
            graph[f"factors-{name}"] = spec.DataNode(f"factors-{name}", arguments)
            arguments = spec.TaskRef(f"factors-{name}")
        keys = [(name, at) for at in range(len(self.parts))]
        for key, indices, part in zip(keys, self.indices, self.parts, strict=True):
            graph[key] = spec.Task(key, runner, function, indices, part, arguments)
        return graph, keys

    def _tree(self, function: Any, arguments: Any) -> tuple[Any, list[Any]]:
        spec = needing("dask.task_spec", "dask")
        graph, keys = self._tasks(_summed, function, (self.like, *arguments))
        while len(keys) > _FAN:
            name, terms = f"sum-{uuid.uuid4().hex}", list(map(spec.TaskRef, keys))
            keys = [(name, at) for at in range(0, len(terms), _FAN)]
            graph |= {k: spec.Task(k, merged, spec.List(*terms[k[1] :][:_FAN])) for k in keys}
        return graph, keys

    def total(self, function: Callable[..., Sums], *arguments: Any) -> Sums:
        """Add up ``function(index, part, *arguments)`` over the blocks."""
        if self._at_hand:
            pairs = zip(self.indices, self.parts, strict=True)
            return merged(_summed(function, *pair, (self.like, *arguments)) for pair in pairs)
        return merged(self.scheduler.get(*self._tree(function, arguments)))

    def mapped(self, function: Callable[..., Any], *arguments: Any) -> "Blocks":
        """Return ``function(index, part, *arguments)`` of each block, held where it is made."""
        arguments = (self.like, *arguments)
        if self._at_hand:
            pairs = zip(self.indices, self.parts, strict=True)
            parts = [_listed(function, *pair, arguments) for pair in pairs]
        else:
            parts = self.scheduler.get(*self._tasks(_listed, function, arguments), keep=True)
        return dataclasses.replace(self, parts=parts, graph={})


class Partials:
    """``function(index, part, *arguments)`` of each block, which serves a few sums in a row.

    On a cluster they are made within the graph of the first sum, which saves a round trip.
    """

    def __init__(self, blocks: Blocks, function: Callable[..., Any], *arguments: Any) -> None:
        self._due: list[Any] = []
        if blocks.scheduler.client is None:
            self._blocks = blocks.mapped(function, *arguments)
            return
        graph, self._due = blocks._tasks(_listed, function, (blocks.like, *arguments))
        parts = list(map(needing("dask.task_spec", "dask").TaskRef, self._due))
        self._blocks = dataclasses.replace(blocks, parts=parts, graph=graph)

    def total(self, function: Callable[..., Sums], *arguments: Any) -> Sums:
        """Add up ``function(index, partial, *arguments)`` over the blocks."""
        blocks, scheduler = self._blocks, self._blocks.scheduler
        if scheduler.client is None:
            return blocks.total(function, *arguments)
        graph, keys = blocks._tree(function, arguments)
        futures = scheduler.submit(graph, keys + self._due, brief=not self._due)
        if self._due:
            self._blocks = dataclasses.replace(blocks, parts=futures[len(keys) :], graph={})
            self._due = []
        return merged(scheduler.gather(futures[: len(keys)]))
