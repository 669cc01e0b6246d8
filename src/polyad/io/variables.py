"""Files with several named arrays: NumPy's, HDF5 and NetCDF; and the choice of one."""

import functools
import importlib.util
import math
import struct
import zipfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from polyad.algebra.arguments import require_memory
from polyad.algebra.labels import Labels, labels_of
from polyad.backend import backend_of
from polyad.data.labelled import Labelled
from polyad.data.partitioned.stores import Reader, as_dask, chunks_for, hdf5_reader, lazily
from polyad.engine.files import HEADER, array_header, member
from polyad.errors import FormatError, needing
from polyad.models.base import Model

MAPPED = 2**28
"""From so many bytes, an array that is stored as it is gets mapped and not read."""


# What NetCDF puts where nothing was written, unless a variable names another value.
_UNWRITTEN = {
    "int16": -32767,
    "int32": -2147483647,
    "float32": 15 * 2.0**119,
    "float64": 15 * 2.0**119,
}


class Variable(NamedTuple):
    """Something in a file, and how to read it. A `minor` one is read only by name."""

    shape: tuple[int, ...]
    read: Callable[[], Any]
    minor: bool = False


def chosen(variables: Mapping[str, Variable], name: str | None, path: Path) -> Any:
    """Read the named variable, or else the only one of the top order."""
    listing = ", ".join(f"{key} {each.shape}" for key, each in variables.items()) or "none"
    if name is not None:
        if name not in variables:
            raise FormatError(f"{path} has no array {name!r}; its arrays: {listing}")
        return variables[name].read()
    # Matrices count only where there is no tensor, and vectors only where there is nothing else.
    orders = {
        key: -1 if v.minor else min(3, sum(n > 1 for n in v.shape)) for key, v in variables.items()
    }
    best = [key for key, order in orders.items() if order == max(orders.values())]
    if len(best) != 1:
        raise FormatError(
            f"choose an array of {path} with variable= or --variable; its arrays: {listing}"
        )
    return variables[best[0]].read()


def with_labels(values: Any, names: list[Any], axes: list[Any]) -> Any:
    """Attach whatever names and axes are known, and suit."""
    axes = [
        a if a is not None and len(a) == n else None
        for a, n in zip(axes, values.shape, strict=True)
    ]
    if not any(names) and all(axis is None for axis in axes):
        return values
    names = [
        n if n and names.count(n) == 1 else f"{n or 'mode'} {at}" for at, n in enumerate(names)
    ]
    labels = Labels(tuple(names), tuple(axes))
    return values._with(labels=labels) if isinstance(values, Model) else Labelled(values, labels)


def stays_on_disk(array: Any, lazy: bool | None, name: str) -> bool:
    """Return whether an array is left to Dask: if that is asked, or it fills half the memory."""
    size, like = math.prod(array.shape) * array.dtype.itemsize, np.empty(0)
    if lazy is None and size > backend_of(like).memory(like) / 2:
        lazy = importlib.util.find_spec("distributed") is not None
    if not lazy:
        require_memory((size // 8,), like, f"{name} in one piece (see the 'dask' extra)")
    return bool(lazy)


def read_npy(path: Path, lazy: bool | None = None) -> Any:
    """Return the array of a .npy file."""
    with path.open("rb") as file:
        dtype = array_header(file, path.stat().st_size, str(path))[2]
    if dtype.kind not in "biufc":
        raise FormatError(f"{path} holds {dtype}, and not numbers")
    if lazy:
        return as_dask(np.load(path.resolve(), "r", allow_pickle=False), True)
    return np.load(path, "r" if path.stat().st_size >= MAPPED else None, allow_pickle=False)


def _from_archive(archive: zipfile.ZipFile, info: zipfile.ZipInfo, header: Any, skip: int) -> Any:
    if info.file_size < MAPPED or info.compress_type != zipfile.ZIP_STORED:
        return member(archive, info.filename)
    with open(str(archive.filename), "rb") as file:
        # The lengths of the name and of the extra field end the member's 30-byte header.
        file.seek(info.header_offset + 26)
        offset = info.header_offset + 30 + sum(struct.unpack("<HH", file.read(4))) + skip
    shape, fortran, dtype = header
    return np.memmap(str(archive.filename), dtype, "r", offset, shape, "F" if fortran else "C")


def read_npz(path: Path, variable: str | None = None) -> Any:
    """Return an array of a .npz file. Where a boolean array "missing" says so, it is NaN."""
    with zipfile.ZipFile(path) as archive:
        if HEADER in archive.namelist():
            raise FormatError(f"{path} holds a saved model or fit, and not data; use load")
        found = {}
        for info in (each for each in archive.infolist() if each.filename.endswith(".npy")):
            with archive.open(info) as file:
                header = array_header(file, info.file_size, f"{info.filename} in {path}")
                read = functools.partial(_from_archive, archive, info, header, file.tell())
            marks = info.filename == "missing.npy" and header[2].kind == "b"
            if header[2].kind in "biufc":
                found[info.filename.removesuffix(".npy")] = Variable(header[0], read, marks)
        array, holes = chosen(found, variable, path), found.get("missing")
        if holes and holes.minor and holes.shape == array.shape and variable != "missing":
            return np.where(holes.read(), np.nan, array)
        return array


def dataset_values(dataset: Any, path: Path, lazy: bool | None = False) -> Any:
    """Read an HDF5 dataset, unless it is too large, or lies in other files."""
    if dataset.external or dataset.is_virtual:
        raise FormatError(f"{dataset.name} in {path} is stored in other files; pass it as an array")
    if stays_on_disk(dataset, lazy, f"{dataset.name} in {path}"):
        return lazily(hdf5_reader(dataset))
    return np.asarray(dataset[()])


def read_hdf5(path: Path, variable: str | None = None, lazy: bool | None = None) -> Any:
    """Return a dataset of an HDF5 file, with its dimensions' labels and scales."""
    h5py, found = needing("h5py", "io"), {}

    def read(dataset: Any) -> Any:
        scales = [dim[0] if len(dim) else None for dim in dataset.dims]
        pairs = zip(dataset.dims, scales, strict=True)
        names = [d.label or (s is not None and s.name.rpartition("/")[2]) for d, s in pairs]
        axes = [None if scale is None else dataset_values(scale, path) for scale in scales]
        return with_labels(dataset_values(dataset, path, lazy), names, axes)

    def visit(name: str, node: Any) -> None:
        if isinstance(node, h5py.Dataset) and node.dtype.kind in "biufc" and node.shape is not None:
            found[name] = Variable(node.shape, functools.partial(read, node))

    with h5py.File(path, "r") as file:
        if "_NCProperties" in file.attrs:
            return read_netcdf(path, variable, lazy)
        file.visititems(visit)
        return chosen(found, variable and variable.strip("/"), path)


def in_xarray(
    dataset: Any, path: Path, lazy: bool | None, reader: Callable[[Any], Reader] | None = None
) -> dict[str, Variable]:
    """Return the variables of an xarray Dataset that is not read yet. Each may have a `reader`."""

    def read(array: Any) -> Labelled:
        if not stays_on_disk(array, lazy, f"{array.name} in {path}"):
            values = array.values
        elif reader is not None:
            values = lazily(reader(array))
        else:
            chunks = chunks_for(array, array.encoding.get("chunksizes"), f"{array.name} in {path}")
            values = array.variable.chunk(dict(zip(array.dims, chunks, strict=True))).data
        return Labelled(values, labels_of(array))  # type: ignore[arg-type]

    arrays = ((str(k), v) for k, v in dataset.data_vars.items() if v.dtype.kind in "biufc")
    return {name: Variable(each.shape, functools.partial(read, each)) for name, each in arrays}


def read_netcdf(path: Path, variable: str | None = None, lazy: bool | None = None) -> Any:
    """Return a variable of a NetCDF file, unpacked, with its coordinates."""
    with path.open("rb") as file:
        # Unlike the C library, SciPy notices that a classic file is cut short.
        engine = "scipy" if file.read(3) == b"CDF" else "h5netcdf"
    xarray = needing("xarray", "io")
    with xarray.open_dataset(path.resolve(), engine=engine, decode_cf=False) as raw:
        for array in raw.data_vars.values():
            unwritten = _UNWRITTEN.get(array.dtype.name)
            if unwritten and not array.attrs.keys() & {"_FillValue", "missing_value"}:
                array.attrs["_FillValue"] = array.dtype.type(unwritten)
        decoded = xarray.decode_cf(raw, decode_timedelta=False)
        return chosen(in_xarray(decoded, path, lazy), variable, path)
