"""Zarr stores and Parquet files, which are often larger than memory."""

import functools
from collections.abc import Collection
from pathlib import Path
from typing import Any

import numpy as np

from polyad.data.partitioned.stores import as_dask, zarr_reader
from polyad.errors import FormatError, needing
from polyad.io.columns import column_of
from polyad.io.variables import Variable, chosen, in_xarray, stays_on_disk, with_labels

_MARKS = ("zarr.json", ".zarray", ".zgroup")


def format_of(folder: Path) -> str | None:
    """Return the suffix of the format that a folder is one store of, if it is one."""
    if folder.suffix.lower() == ".zarr" or any((folder / mark).is_file() for mark in _MARKS):
        return ".zarr"
    return ".parquet" if any(each.is_file() for each in folder.rglob("*.parquet")) else None


def _dimensions(array: Any) -> Any:
    return getattr(array.metadata, "dimension_names", None) or array.attrs.get("_ARRAY_DIMENSIONS")


def _suit_xarray(arrays: Collection[Any]) -> bool:
    """Return whether the arrays of a group name their dimensions, and agree on the sizes."""
    if any(a.ndim and not all(_dimensions(a) or [None]) for a in arrays):
        return False
    sizes = {pair for a in arrays for pair in zip(_dimensions(a) or (), a.shape, strict=False)}
    return len(sizes) == len(dict(sizes))


def _plain(array: Any, path: Path, lazy: bool | None) -> Any:
    names = list(_dimensions(array) or [None] * array.ndim)
    if any(names) and (packing := array.attrs.keys() & {"scale_factor", "add_offset"}):
        raise FormatError(
            f"{array.name} in {path} is packed with {min(packing)}, but is not in a group that "
            "xarray can open; unpack it, and pass it as an array"
        )
    stays = stays_on_disk(array, lazy, f"{array.name} in {path}")
    return with_labels(as_dask(array, True) if stays else array[...], names, [None] * array.ndim)


def _in_group(arrays: dict[str, Any], path: Path, lazy: bool | None) -> dict[str, Variable]:
    """Return the variables of the group in a folder, from its own arrays."""
    described = _suit_xarray(arrays.values())
    found = {
        name: Variable(each.shape, functools.partial(_plain, each, path, lazy), described)
        for name, each in arrays.items()
        if each.dtype.kind in "biufc"
    }
    if not (found and described and any(each.ndim for each in arrays.values())):
        return found
    options = {"chunks": None, "consolidated": False, "decode_timedelta": False}
    dataset = needing("xarray", "io").open_zarr(path.resolve(), **options)
    return found | in_xarray(dataset, path, lazy, lambda a: zarr_reader(arrays[a.name], a.variable))


def read_zarr(path: Path, variable: str | None = None, lazy: bool | None = None) -> Any:
    """Return an array of a Zarr store. One that xarray wrote is unpacked, with its coordinates."""
    zarr, folder = needing("zarr", "dask"), path.resolve()
    root, variable = zarr.open(str(folder), mode="r"), variable and variable.strip("/")
    if isinstance(root, zarr.Array):
        own = Variable(root.shape, functools.partial(_plain, root, path, lazy))
        if _dimensions(root) and any((folder.parent / mark).is_file() for mark in _MARKS):
            beside = dict(zarr.open_group(str(folder.parent), mode="r").arrays())
            own = _in_group(beside, folder.parent, lazy).get(folder.name, own)
        return chosen({path.stem: own}, variable, path)
    groups, found = dict[str, dict[str, Any]](), dict[str, Variable]()
    for name, each in root.members(max_depth=None):
        if isinstance(each, zarr.Array):
            group, _, last = name.rpartition("/")
            groups.setdefault(group, {})[last] = each
    wanted = None if variable is None else variable.rpartition("/")[0]
    for group in [wanted] if wanted in groups else groups:
        inner = _in_group(groups[group], path / group, lazy)
        found |= {f"{group}/{name}".lstrip("/"): each for name, each in inner.items()}
    return chosen(found, variable, path)


def parquet_columns(path: Path) -> list[str]:
    """Return the names of the columns of a Parquet file, or of a folder of them."""
    return list(needing("pyarrow.parquet", "io").ParquetDataset(path).schema.names)


def parquet_table(path: Path, names: list[Any], lazy: bool | None) -> Any:
    """Return some columns as a DataFrame of pandas or, if they are to stay on disk, of Dask."""
    dataset, columns = needing("pyarrow.parquet", "io").ParquetDataset(path), parquet_columns(path)
    wanted = sorted({columns[column_of(name, columns, str(path))] for name in names})
    rows = sum(fragment.metadata.num_rows for fragment in dataset.fragments)
    # On the way to a tensor, there are about four copies of each column.
    size = np.broadcast_to(0.0, (4, rows, len(wanted)))
    if stays_on_disk(size, lazy, str(path)):
        read = needing("dask.dataframe", "dask").read_parquet
        frame = read(str(path.resolve()), columns=wanted, index=False, parquet_file_extension=None)
    else:
        frame = dataset.read(wanted).to_pandas(ignore_metadata=True)
    # Columns in the names of folders come as categories, in the order of a listing: 1, 10, 2.
    keys = set(wanted).difference(*(each.physical_schema.names for each in dataset.fragments[:1]))
    whole = needing("pyarrow.types", "io").is_integer
    kinds = {
        k: "Int64" if whole(dataset.schema.field(k).type.value_type) else "string" for k in keys
    }
    return frame.astype(kinds) if kinds else frame
