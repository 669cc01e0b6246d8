"""Arrays in files, as Dask arrays whose workers open the files for themselves, read-only."""

import math
import mmap
import os
from typing import Any

import numpy as np

from polyad.errors import NotOnBlocksError, TooLargeError, needing


def _mapping(value: Any) -> Any:
    """Return the map of a file that a NumPy array is a view of, if the file has its values."""
    while isinstance(value, np.ndarray) and not isinstance(value.base, mmap.mmap):
        value = value.base
    shared = isinstance(value, np.memmap) and value.mode != "c"
    return value if shared and value.filename and os.path.exists(value.filename) else None


def library_of(value: Any) -> str | None:
    """Return "dask", "zarr", "h5py" or "memmap" for an array whose values are not in memory."""
    if isinstance(value, np.ndarray):
        return None if _mapping(value) is None or np.ma.is_masked(value) else "memmap"
    name = type(value).__module__.partition(".")[0]
    return name if name in ("dask", "zarr", "h5py") and hasattr(value, "chunks") else None


def floating(dtype: Any) -> Any:
    """Return the dtype in which values of some dtype are fitted."""
    dtype = np.dtype(dtype)
    if dtype.kind not in "biufc":
        raise TypeError(f"data must be an array of numbers, got dtype {dtype}")
    if dtype.kind == "c":
        return np.dtype(np.complex64 if dtype.itemsize <= 8 else np.complex128)
    return np.dtype(np.float32 if dtype.kind == "f" and dtype.itemsize <= 4 else np.float64)


def bytes_of(array: Any) -> int:
    """Return the size of an array as it is fitted."""
    return int(math.prod(array.shape) * floating(array.dtype).itemsize)


class Reader:
    """Reads blocks of an array in a file. It travels as the file's name."""

    def __init__(self, name: str, array: Any, *where: Any) -> None:
        self.name, self.shape, self.ndim = name, tuple(array.shape), len(array.shape)
        self.dtype, self.chunks = floating(array.dtype), getattr(array, "chunks", None)
        self.where = where

    def _read(self, index: Any) -> Any:
        raise NotImplementedError

    def _require_unchanged(self, unchanged: bool) -> None:
        if not unchanged:
            raise OSError("the file has changed since it was opened; open it again")

    def __getitem__(self, index: Any) -> Any:
        try:
            return np.ascontiguousarray(self._read(index), self.dtype)
        except MemoryError:
            raise
        except Exception as error:
            place = ", ".join(f"{span.start}:{span.stop}" for span in index)
            raise OSError(f"[{place}] of {self.name}: {type(error).__name__}: {error}") from None


class _Zarr(Reader):
    def _read(self, index: Any) -> Any:
        # Opened afresh: a worker that cannot see the store would otherwise read only fill values.
        store, path, decoded = self.where
        array = needing("zarr", "dask").open_array(store, path=path, mode="r")
        self._require_unchanged((array.shape, array.chunks) == (self.shape, self.chunks))
        return array[index] if decoded is None else decoded[index].values


class _Hdf5(Reader):
    def _read(self, index: Any) -> Any:
        with needing("h5py", "io").File(self.where[0], "r") as file:
            dataset = file[self.where[1]]
            self._require_unchanged(dataset.shape == self.shape)
            return dataset[index]


class _Open(Reader):
    def _read(self, index: Any) -> Any:
        return self.where[0][index]


class _Mapped(Reader):
    def _read(self, index: Any) -> Any:
        # The map is dropped with each block, or its pages would count against the worker's limit.
        dtype, offset, strides, start, head = self.where
        file = np.memmap(self.name, mode="r")
        self._require_unchanged(file[start : start + len(head)].tobytes() == head)
        view = np.ndarray(self.shape, dtype, file, offset, strides)
        return np.array(view[index], self.dtype, order="C")


def hdf5_reader(dataset: Any) -> Reader:
    """Return a reader that outlives a dataset's file object."""
    name = os.path.abspath(dataset.file.filename)
    return _Hdf5(f"{dataset.name} in {name}", dataset, name, dataset.name)


def zarr_reader(array: Any, decoded: Any = None) -> Reader:
    """Return a reader of a Zarr array, or of xarray's `decoded` variable for it."""
    reader = _Zarr(str(array.store_path), array, array.store, array.path, decoded)
    reader.dtype = reader.dtype if decoded is None else floating(decoded.dtype)
    return reader


def _reader(value: Any, remote: bool) -> Reader:
    library = library_of(value)
    if library == "zarr":
        return zarr_reader(value)
    if library == "memmap":
        root = _mapping(value)
        offset = root.offset + value.ctypes.data - root.ctypes.data
        # The map's first bytes, which hold any header, tell its file from a later one of that name.
        start, head = root.offset - root.offset % mmap.ALLOCATIONGRANULARITY, root.base[:4096]
        return _Mapped(str(root.filename), value, value.dtype, offset, value.strides, start, head)
    if not remote:
        return _Open(f"{value.name} in {value.file.filename}", value, value)
    if value.file.mode != "r" or value.file.driver != "sec2":
        raise NotOnBlocksError("workers need an HDF5 file on disk, and opened with mode 'r'")
    return hdf5_reader(value)


def require_few_blocks(count: float, name: str) -> None:
    """Refuse more blocks than a scheduler can keep track of."""
    if count > 2**20:
        raise TooLargeError(f"{name} would be {count:,.0f} blocks; the limit is {2**20:,}")


def chunks_for(array: Any, stored: Any, name: str, wanted: Any = "auto") -> Any:
    """Return Dask's chunks for an array, as multiples of any that are `stored`."""
    da, dask = needing("dask.array", "dask"), needing("dask", "dask")
    limit = dask.utils.parse_bytes(dask.config.get("array.chunk-size"))
    require_few_blocks(bytes_of(array) / limit, name)
    return da.core.normalize_chunks(wanted, array.shape, limit, floating(array.dtype), stored)


def lazily(reader: Reader, fortran: bool = False) -> Any:
    """Return a Dask array of chunks that suit the store."""
    da, chunks = needing("dask.array", "dask"), chunks_for(reader, reader.chunks, reader.name)
    if reader.chunks is None and reader.ndim > 1:
        # Runs of 64 kB read about as fast as whole blocks, and leave the other axes long.
        wanted: list[Any] = ["auto"] * reader.ndim
        run, most = 1, min(2**16 // reader.dtype.itemsize, math.prod(map(max, chunks)))
        for axis in range(reader.ndim)[:: -1 if fortran else 1][:0:-1]:
            run *= reader.shape[axis]
            wanted[axis] = -1 if run <= most else "auto"
        chunks = chunks_for(reader, None, reader.name, tuple(wanted))
    meta = np.empty((0,) * reader.ndim, reader.dtype)
    return da.from_array(reader, chunks, name=False, meta=meta, asarray=False, inline_array=True)


def as_dask(value: Any, remote: bool) -> Any:
    """Return any array as Dask's."""
    library = library_of(value)
    if library is None:
        return needing("dask.array", "dask").asarray(value, name=False)
    if library == "dask":
        return value
    return lazily(_reader(value, remote), library == "memmap" and value.flags.f_contiguous)
