"""Reading data that other programs wrote, by the name of its file."""

import contextlib
import inspect
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from polyad.algebra.arguments import as_choice
from polyad.engine.files import as_path, parsing
from polyad.errors import FormatError
from polyad.io import coordinates, matlab, matrices, sheets, stores, variables
from polyad.io.axes import Spelling, in_natural_order
from polyad.io.columns import as_names
from polyad.io.tables import tabulated

_DELIMITED = (".csv", ".tsv", ".tab", ".txt", ".dat")
_BY_SUFFIX: dict[str, Callable[..., Any]] = {
    ".npy": variables.read_npy,
    ".npz": variables.read_npz,
    ".mat": matlab.read_mat,
    **dict.fromkeys((".h5", ".hdf5"), variables.read_hdf5),
    **dict.fromkeys((".nc", ".nc4"), variables.read_netcdf),
    ".zarr": stores.read_zarr,
}


def suffix_of(path: Path) -> str:
    """Return the suffix that tells a file's format, in small letters and before any ``.gz``."""
    stored = stores.format_of(path) if path.is_dir() else None
    return stored or Path(path.name.lower().removesuffix(".gz")).suffix


def _long_table(
    path: Path,
    modes: Any,
    value: Any = None,
    unlisted: Any = None,
    bins: Any = None,
    decimal: Any = None,
    date_format: Any = None,
    encoding: Any = None,
    variable: Any = None,
    lazy: Any = None,
) -> Any:
    names, suffix, source = as_names(modes) + as_names(value), suffix_of(path), str(path)

    def tensor(frame: Any, european: bool = False) -> Any:
        spelling = Spelling(decimal, date_format, european)
        return tabulated(frame, source, modes, value, unlisted, bins, spelling)

    with parsing(path, f"a {suffix} file", suffix == ".parquet"):
        if suffix == ".parquet":
            frame = stores.parquet_table(path, names, lazy)
        elif suffix == ".xlsx":
            frame = sheets.long_table(
                list(sheets.sheet_rows(path, variable).values()), names, source
            )
        else:
            delimiter = sheets.delimiter_of_table(path, names, encoding)
            given = (
                path,
                delimiter,
                as_names(modes),
                as_names(value),
                delimiter != ";" and decimal != ",",
            )
            frame = None if encoding else sheets.regular_table(*given)
    if suffix not in _DELIMITED:
        return tensor(frame)
    if frame is not None:
        # Only the careful reader passes over empty rows, and can name the line of a fault.
        with contextlib.suppress(FormatError):
            return tensor(frame, delimiter == ";")
    with parsing(path, f"a {suffix} file"):
        frame = sheets.long_table([sheets.text_rows(path, delimiter, encoding)], names, source)
    return tensor(frame, delimiter == ";")


def _matrix(
    path: Path,
    decimal: Any = None,
    date_format: Any = None,
    encoding: Any = None,
    variable: Any = None,
    edges: Any = None,
) -> Any:
    if suffix_of(path) == ".parquet":
        columns = stores.parquet_columns(path)
        raise FormatError(f"{path} is a long table; name its modes among the columns {columns}")
    if suffix_of(path) == ".xlsx":
        found, spelling = sheets.sheet_rows(path, variable), Spelling(decimal, date_format)
        if len(found) != 1:
            raise FormatError(f"choose a sheet of {path} as variable; its sheets: {list(found)}")
        return matrices.matrix_of(found.popitem()[1], str(path), spelling, edges)
    delimiter = matrices.delimiter_of(path, encoding)
    spelling = Spelling(decimal, date_format, delimiter == ";")
    return matrices.matrix_of(
        sheets.text_rows(path, delimiter, encoding), str(path), spelling, edges
    )


def _files(folder: Path, pattern: str | None) -> list[Path]:
    files = [
        each for each in folder.glob(pattern or "*") if each.is_file() and each.name[0] not in ".~"
    ]
    return [each for each in files if pattern or suffix_of(each) in (*_DELIMITED, ".xlsx")]


def _files_in(folder: Path, pattern: str | None) -> list[Path]:
    if not (files := _files(folder, pattern)):
        raise FormatError(f"{folder} has no files that match {pattern or _DELIMITED}")
    return sorted(files, key=lambda each: in_natural_order(each.name))


def _reader_of(path: Path, options: Mapping[str, Any]) -> tuple[Callable[..., Any], set[str]]:
    """Return the function that reads a file, and those of its options that do not apply."""
    suffix, zipped = suffix_of(path), path.suffix.lower() == ".gz"
    if suffix in _BY_SUFFIX and not zipped:
        return _BY_SUFFIX[suffix], set()
    if suffix in (".xlsx", ".parquet") and not zipped:
        unused = {"encoding", "lazy"} if suffix == ".xlsx" else {"encoding", "variable"}
        return _long_table if "modes" in options else _matrix, unused
    if suffix not in (*_DELIMITED, ".tns"):
        known = ", ".join((*_BY_SUFFIX, ".xlsx", ".parquet", ".tns", *_DELIMITED))
        raise FormatError(
            f"cannot read {path}: its name must end in one of {known}; text may be gzipped"
        )
    if "modes" in options and suffix != ".tns":
        return _long_table, {"variable", "lazy"}
    with parsing(path, "text"):
        listed = (
            suffix == ".tns"
            or coordinates.first_word(path, options.get("encoding")) in coordinates.KINDS
        )
    return coordinates.read_text if listed else _matrix, {"variable"}


def _read_file(path: Path, options: Mapping[str, Any], reader: Any = None) -> Any:
    reader, unused = (reader, set()) if reader else _reader_of(path, options)
    if wrong := options.keys() - (inspect.signature(reader).parameters.keys() - unused):
        hint = "; for a long table, name its modes" * (reader is _matrix)
        raise ValueError(f"the option {min(wrong)} does not apply to {path}{hint}")
    if reader is _long_table:
        return reader(path, **options)
    with parsing(path, f"a {suffix_of(path)} file", suffix_of(path) in (".zarr", ".parquet")):
        return reader(path, **options)


def read(
    path: Any,
    variable: str | None = None,
    *,
    modes: Sequence[str] | None = None,
    value: str | Sequence[str] | None = None,
    unlisted: str | None = None,
    bins: Mapping[str, str | float] | None = None,
    decimal: str | None = None,
    date_format: str | None = None,
    encoding: str | None = None,
    base: int | None = None,
    edges: str | None = None,
    pattern: str | None = None,
    lazy: bool | None = None,
) -> Any:
    r"""Read data that another program wrote.

    Parameters
    ----------
    path : str or Path, or a list of them
        A file of NumPy, MATLAB, HDF5, NetCDF, Zarr, FROSTT or the Tensor Toolbox; a table in CSV,
        TSV, Excel or Parquet; or a folder, or a list, of matrices. Text may be gzipped.
    variable : str, optional
        Which array of a file, or which sheet of a workbook.
    modes, value, unlisted, bins, decimal, date_format
        As in `from_table`. With `modes`, a table is a long one, and else a matrix. `unlisted` also
        applies to lists of coordinates.
    encoding : str, optional
        Of text that is not UTF-8.
    base : {0, 1}, optional
        The first index of a list of coordinates, where the file does not show it.
    edges : {"both", "top", "left", "none"}, optional
        Which edges of a matrix have labels, where that is not plain to see.
    pattern : str, optional
        Which files of a folder, such as "*.dat".
    lazy : bool, optional
        Whether a .npy, HDF5, NetCDF, Zarr or Parquet file is left on disk, for Dask to read in
        blocks. By default it is if it would fill half the memory.

    Returns
    -------
    array, SparseTensor, model or Labelled
        `Labelled` where the file has names or axes.

    Examples
    --------
    >>> import pathlib, tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     _ = (path := pathlib.Path(folder, "x.tns")).write_text("1 1 1 5.0\n2 3 2 1.5\n")
    ...     pa.read(path)
    SparseTensor(shape=(2, 3, 2), nnz=2, dtype=float64, unlisted='zero')
    """
    given: dict[str, Any] = {
        "variable": variable,
        "modes": modes,
        "value": value,
        "unlisted": unlisted,
        "bins": bins,
        "decimal": decimal,
        "date_format": date_format,
        "encoding": encoding,
        "base": base,
        "edges": edges,
        "lazy": lazy,
    }
    options: dict[str, Any] = {name: each for name, each in given.items() if each is not None}
    Spelling(decimal)
    if base not in (None, 0, 1):
        raise ValueError(f"base must be 0 or 1; got {base!r}")
    if unlisted is not None:
        as_choice(unlisted, ("zero", "missing"), "unlisted")
    if edges is not None:
        as_choice(edges, matrices.EDGES, "edges")
    several = isinstance(path, list | tuple)
    if lazy not in (None, True, False):
        raise TypeError(f"lazy must be True or False; got {lazy!r}")
    if not several and as_path(path).is_dir():
        stored = stores.format_of(as_path(path))
        if (
            pattern is None
            and stored
            and (stored == ".zarr" or modes is not None or not _files(as_path(path), None))
        ):
            return _read_file(as_path(path), options)
        files = _files_in(as_path(path), pattern)
    elif pattern is not None:
        raise ValueError(f"the option pattern applies only to a folder; got {path}")
    elif several and path:
        files = list(map(as_path, path))
    else:
        return _read_file(as_path(path), options)
    return matrices.stacked({file: _read_file(file, options, _matrix) for file in files})
