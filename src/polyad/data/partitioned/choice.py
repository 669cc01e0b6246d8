"""Which data is fitted in blocks."""

import importlib.util
from typing import Any

from polyad.data.partitioned.base import Partitioned
from polyad.data.partitioned.chunked import Chunked
from polyad.data.partitioned.entries import PartitionedTensor
from polyad.data.partitioned.scheduler import Scheduler, client_in_force
from polyad.data.partitioned.stores import bytes_of, library_of


def is_lazy(value: Any) -> bool:
    """Return whether some data is too large, or too far, to be read just to be looked at."""
    library = library_of(value)
    if library in ("zarr", "h5py"):
        return bytes_of(value) > 2**27
    return library == "dask" or isinstance(value, PartitionedTensor)


def as_partitioned(data: Any, mask: Any, weights: Any) -> Partitioned | None:
    """Return data in blocks, or None for data that is better taken in one piece."""
    if isinstance(data, PartitionedTensor):
        if mask is not None or weights is not None:
            raise ValueError("a table takes no mask or weights; use unlisted='missing'")
        return data.as_data(Scheduler())
    library = library_of(data)
    if library is None or (library != "dask" and not importlib.util.find_spec("distributed")):
        return None
    if library == "dask" or client_in_force() is not None:
        return Chunked(data, mask, weights, Scheduler())
    import dask

    if bytes_of(data) <= dask.utils.parse_bytes(dask.config.get("array.chunk-size", "128MiB")):
        return None
    scheduler = Scheduler()
    # A mapped file that fits is held by the system, and is used where it lies.
    in_place = library == "memmap" and bytes_of(data) <= scheduler.budget
    return None if in_place else Chunked(data, mask, weights, scheduler)
