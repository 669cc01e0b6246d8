"""The Dask scheduler in force, and the memory behind it."""

import contextlib
import os
import socket
import sys
from collections.abc import Iterator, Mapping
from typing import Any

from polyad.errors import needing

_WARNING = "distributed.admin.large-graph-warning-threshold"


def client_in_force() -> Any:
    """Return the `distributed` client that Dask would compute on, if there is one."""
    if "distributed" not in sys.modules:
        return None
    return getattr(needing("dask.base", "dask").get_scheduler(), "__self__", None)


@contextlib.contextmanager
def reading_blocks() -> Iterator[None]:
    """Report the failure of a task as that of a block."""
    try:
        yield
    except MemoryError:
        raise
    except Exception as error:
        if type(error).__name__ == "KilledWorker":
            advice = "a worker needs memory for about four chunks for each thread"
            raise OSError(f"a block of data keeps killing workers; {advice}") from error
        cause = f"{type(error).__name__}: {error}"
        raise OSError(f"a block of data could not be read or computed: {cause}") from error


class Scheduler:
    """Dask's local scheduler, or a cluster.

    Attributes
    ----------
    threads : dict
        How many threads each worker has.
    budget : float
        The bytes that may be held: half the memory, or Dask's setting "polyad.memory".
    """

    def __init__(self) -> None:
        self.dask, self.client = needing("dask", "dask"), client_in_force()
        own = needing("distributed.system", "dask").MEMORY_LIMIT
        self.threads, memory, self._crowded = {"local": 1}, own, False
        self._recent: list[Any] = []
        if self.client is not None:
            # An adaptive cluster starts its workers only once there is work.
            self.client.submit(int, pure=False).result()
            self.threads = self.client.nthreads()
            limits, hosts = zip(*self.client.run(_about_worker).values(), strict=True)
            self._crowded = any(h == socket.gethostname() and p != os.getpid() for h, p in hosts)
            memory = sum(limit or own / len(limits) for limit in limits)
        given = self.dask.config.get("polyad.memory", None)
        self.budget = memory / 2 if given is None else self.dask.utils.parse_bytes(given)

    def sparing(self) -> contextlib.AbstractContextManager[Any]:
        """Return a context in which the client's idle BLAS threads do not spin beside workers."""
        if not self._crowded:
            return contextlib.nullcontext()
        return needing("threadpoolctl", "dask").threadpool_limits(1)  # type: ignore[no-any-return]

    def get(self, graph: Mapping[Any, Any], keys: list[Any], keep: bool = False) -> list[Any]:
        """Compute some keys. With `keep`, a cluster holds them, and futures come back."""
        if self.client is not None:
            futures = self.submit(graph, keys)
            return futures if keep else self.gather(futures)
        with reading_blocks():
            local = needing("dask.threaded", "dask").get
            return list((self.dask.base.get_scheduler() or local)(graph, keys))

    def submit(self, graph: Mapping[Any, Any], keys: list[Any], brief: bool = False) -> list[Any]:
        """Start some keys on the cluster, and return their futures.

        Dask waits some milliseconds after each message, so to release a future just before would
        delay the graph. They are all kept until the next graph that is not `brief` is on its way.
        """
        # The factors are in the graph on purpose: unlike scattered data, they survive a worker.
        with reading_blocks(), self.dask.config.set({_WARNING: "1TB"}):
            futures = list(self.client.get(graph, keys, sync=False))
        self._recent = [*self._recent * brief, *futures]
        return futures

    def gather(self, futures: list[Any]) -> list[Any]:
        """Wait for some futures, and return their results."""
        with reading_blocks():
            return list(self.client.gather(futures))

    def shares(self, blocks: list[list[Any]], sizes: list[float]) -> list[dict[int, list[Any]]]:
        """Share held blocks out in equal groups for each thread, and move those that lie elsewhere.

        A block is the futures of its arrays. A group has them by the block's number.
        """
        futures, blocks = [own[0] for own in blocks], list(blocks)
        needing("distributed", "dask").wait(futures)
        homes, count = self.client.who_has(futures), sum(self.threads.values())
        fair, loads = sum(sizes) / count, dict.fromkeys(self.threads, 0.0)
        owned, strays = {name: list[int]() for name in self.threads}, []

        def give(at: int, name: str) -> None:
            owned[name].append(at)
            loads[name] += sizes[at] / self.threads[name]

        for at in sorted(range(len(sizes)), key=sizes.__getitem__, reverse=True):
            near = loads.keys() & set(homes.get(futures[at].key, ()))
            name = min(near, key=loads.__getitem__, default=None)
            if name is None or loads[name] + sizes[at] / 2 / self.threads[name] > fair:
                strays.append(at)
            else:
                give(at, name)
        for at in strays:
            give(at, name := min(loads, key=loads.__getitem__))
            if name not in homes.get(futures[at].key, ()):
                where = {"workers": [name], "allow_other_workers": True, "pure": False}
                blocks[at] = [self.client.submit(_same, each, **where) for each in blocks[at]]
        # A group is in memory all at once, even on a worker that takes it over from a dead one.
        turns = int(1.5 * sum(sizes) // self.budget) + 1
        each = ((own, self.threads[name] * turns) for name, own in owned.items())
        groups = (own[first::step] for own, step in each for first in range(step))
        return [{at: blocks[at] for at in sorted(group)} for group in groups if group]


def _same(block: Any) -> Any:
    return block


def _about_worker(dask_worker: Any) -> tuple[int | None, tuple[str, int]]:
    return dask_worker.memory_manager.memory_limit, (socket.gethostname(), os.getpid())
