"""Writing a file whole or not at all, and archives of arrays with a description."""

import contextlib
import json
import math
import os
import secrets
import shutil
import zipfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy

from polyad.algebra.arguments import require_memory
from polyad.errors import FormatError

HEADER = "polyad.json"


def as_path(path: Any) -> Path:
    """Return a path, with any ``~`` expanded."""
    if not isinstance(path, str | os.PathLike):
        raise TypeError(f"expected the path of a file; got {type(path).__name__}")
    return Path(path).expanduser()


def writable(path: Any) -> Path:
    """Return the file that a path leads to, or refuse a place where none can be written."""
    target = as_path(path).resolve()
    if not target.parent.is_dir():
        raise FileNotFoundError(f"cannot write {path}: there is no folder {target.parent}")
    if target.exists() and not target.is_file():
        raise IsADirectoryError(f"cannot write {path}: it is not a plain file")
    if not all(os.access(each, os.W_OK) for each in (target.parent, target) if each.exists()):
        raise PermissionError(f"cannot write {path}: permission denied")
    return target


@contextlib.contextmanager
def replacing(path: Any) -> Iterator[IO[bytes]]:
    """Yield a new file, which takes the place of any old one only once it is complete."""
    target = writable(path)
    partial = target.with_name(f".{target.name[:40]}.{secrets.token_hex(4)}.part")
    try:
        with partial.open("x+b") as file:
            if target.exists():
                shutil.copymode(target, partial)
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(target)
    finally:
        partial.unlink(missing_ok=True)


@contextlib.contextmanager
def parsing(path: Path, kind: str, folder: bool = False) -> Iterator[None]:
    """Report whatever a parser raises on a damaged file as our own error."""
    if not (path.is_file() or (folder and path.is_dir())):
        raise FileNotFoundError(f"cannot read {path}: there is no such file")
    try:
        yield
    except (FormatError, ImportError, MemoryError, PermissionError):
        raise
    except UnicodeDecodeError as error:
        advice = "save it as UTF-8, or give its encoding, such as cp1252 or utf-16"
        raise FormatError(f"{path} is not {error.encoding} text; {advice}") from None
    except Exception as error:
        raise FormatError(f"{path} is damaged, or not {kind}: {error}") from error


def array_header(file: IO[bytes], size: int, name: str) -> tuple[tuple[int, ...], bool, Any]:
    """Read the shape, order and dtype of a .npy stream, which must hold what it claims."""
    old = npy.read_magic(file) == (1, 0)
    shape, fortran, dtype = (npy.read_array_header_1_0 if old else npy.read_array_header_2_0)(file)
    if not dtype.hasobject and (needed := math.prod(shape) * dtype.itemsize) > size - file.tell():
        raise FormatError(
            f"{name} is damaged: its header claims {needed / 1e9:,.1f} GB, in {size:,} bytes"
        )
    return shape, fortran, dtype


def member(archive: zipfile.ZipFile, name: str) -> Any:
    """Read one array of an archive."""
    with archive.open(name) as file:
        size = archive.getinfo(name).file_size
        array_header(file, size, f"{name} in {archive.filename}")
        require_memory((size // 8,), np.empty(0), f"{name} in {archive.filename}")
        file.seek(0)
        array = npy.read_array(file, allow_pickle=False)
        file.read(1)  # The checksum is tested at the end.
        return array


def write_archive(path: Any, header: Any, arrays: Mapping[str, Any]) -> None:
    """Write a description in JSON and some arrays, as a file that ``numpy.load`` opens too."""
    with replacing(path) as file, zipfile.ZipFile(file, "w") as archive:
        archive.writestr(zipfile.ZipInfo(HEADER), json.dumps(header, indent=1, allow_nan=False))
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as stream:
                npy.write_array(stream, array, allow_pickle=False)
