"""The text formats of FROSTT and of the Tensor Toolbox, read a block at a time."""

import importlib.util
import io
import itertools
import math
import re
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

import numpy as np

from polyad.algebra.arguments import require_memory
from polyad.data.entry_lists import MAX_ENTRY_COUNT
from polyad.data.sparse_tensor import SparseTensor
from polyad.errors import FormatError
from polyad.io.sheets import opened
from polyad.models.cp import CPTensor

KINDS = ("tensor", "sptensor", "ktensor", "matrix", "facmatrix")
_BLOCK = 2**23
_COMMENT = re.compile(r"(?:#|%|//).*")


def _words(line: str) -> list[str]:
    return _COMMENT.sub("", line).split()


def _by_arrow(text: str, width: int) -> Any:
    """Parse evenly spaced lines on several threads, or return None."""
    import pyarrow
    from pyarrow import csv

    names = list(map(str, range(width)))
    try:
        table = csv.read_csv(
            pyarrow.py_buffer(text.encode()),
            csv.ReadOptions(column_names=names),
            csv.ParseOptions(delimiter="\t" if "\t" in text[:200] else " ", quote_char=False),
            csv.ConvertOptions(
                column_types=dict.fromkeys(names, pyarrow.float64()), null_values=[]
            ),
        )
    except pyarrow.ArrowInvalid:
        return None
    # Arrow's own conversion would import pandas.
    rows = np.empty((width, table.num_rows))
    for row, column in zip(rows, table.columns, strict=True):
        np.concat([row[:0], *map(np.from_dlpack, column.chunks)], out=row)
    return rows.T


class Text:
    """A file of numbers and comments, which knows the line that it has reached."""

    def __init__(self, path: Path, file: IO[str]) -> None:
        self.path, self.line, self._file, self._held = path, 0, file, ""
        self.notes: dict[str, list[str]] = {}

    def error(self, cause: str, line: int | None = None) -> FormatError:
        """Return an error at a line."""
        return FormatError(f"{self.path}, line {line or self.line}: {cause}")

    def words(self, keep: bool = False) -> list[str]:
        """Return the next line with words, or none at the end. With `keep`, it is read again."""
        while text := self._held or self._file.readline(2**24):
            self._held, self.line = "", self.line + 1
            if note := re.match(r"# polyad (\w+): (.*)", text):
                self.notes[note[1]] = note[2].split()
            if words := _words(text):
                self._held, self.line = text * keep, self.line - keep
                return words
        return []

    def integers(self, what: str, count: int | None = None, least: int = 1) -> list[int]:
        """Return a line of a header."""
        words = self.words()
        whole = all(re.fullmatch("[0-9]{1,30}", each) and int(each) >= least for each in words)
        if not (words and whole and count in (None, len(words))):
            raise self.error(f"expected {what}; got {' '.join(words)[:60]!r}")
        return list(map(int, words))

    def shape(self) -> tuple[int, ...]:
        """Return the order and the sizes of a header."""
        (order,) = self.integers("the number of modes", 1)
        return tuple(self.integers(f"{order} sizes", order))

    def _numbers(self, words: list[str], line: int | None = None) -> list[float]:
        try:
            return [float(word.replace("_", "?")) for word in words]
        except ValueError:
            raise self.error(f"{' '.join(words)[:60]!r} is not all numbers", line) from None

    def values(self, shape: tuple[int, ...]) -> Any:
        """Return so many numbers, on any number of lines."""
        require_memory(shape, np.empty(0), f"the header of {self.path}")
        count, found, blocks = math.prod(shape), 0, [np.empty(0)]
        while found < count:
            numbers: list[float] = []
            while len(numbers) < min(count - found, 2**16) and (words := self.words()):
                numbers += self._numbers(words)
            found, blocks = found + len(numbers), [*blocks, np.array(numbers)]
            if not numbers or found > count:
                raise self.error(f"expected {count:,} values; found {found:,}")
        return np.concat(blocks)

    def _parsed(self, text: str, width: int) -> Any:
        rows = None
        if len(text) > 2**20 and importlib.util.find_spec("pyarrow"):
            rows = _by_arrow(text, width)
        if rows is not None or not _words(text):
            return np.empty((0, width)) if rows is None else rows
        try:
            rows = np.loadtxt(io.StringIO(_COMMENT.sub("", text)), ndmin=2)
            cause = None if rows.shape[1] == width else "width"
        except ValueError as error:
            cause = str(error)
        for line, words in self._lines(text) if cause else ():
            if len(self._numbers(words, line)) != width:
                raise self.error(f"expected {width} numbers; got {' '.join(words)[:60]!r}", line)
        if cause:
            raise self.error(cause, self.line + 1)
        return rows

    def _lines(self, text: str) -> Iterator[tuple[int, list[str]]]:
        numbered = enumerate(map(_words, text.split("\n")), self.line + 1)
        return ((line, words) for line, words in numbered if words)

    def entries(self, sizes: list[int], holes: bool) -> tuple[list[Any], Any]:
        """Read the rest of the file: each mode's indices, from 0 up to its size, and values."""
        columns: list[Any] = [[np.empty(0, np.int32)] for _ in sizes]
        values = [np.empty(0)]
        while text := self._held + self._file.read(_BLOCK) + self._file.readline(2**24):
            self._held, rows = "", self._parsed(text, len(sizes) + 1)
            right = ~np.isinf(rows[:, -1]) if holes else np.isfinite(rows[:, -1])
            for own, size, column in zip(columns, sizes, rows.T, strict=False):
                own.append(np.fmin(np.fmax(column, 0), size).astype(np.int32))
                right &= own[-1] == column
            if not right.all():
                line, words = next(itertools.islice(self._lines(text), int(right.argmin()), None))
                cause = "needs whole indices within the shape, and a finite value"
                raise self.error(f"{' '.join(words)[:60]!r} {cause}", line)
            values.append(rows[:, -1].copy())
            self.line += text.count("\n") + (text[-1] != "\n")
        for mode, own in enumerate(columns):
            columns[mode] = np.concat(own)
        return columns, np.concat(values)


def _sparse(
    text: Text, shape: Any, count: int | None, base: int | None, unlisted: Any
) -> SparseTensor:
    """Read entries. Without a shape from a header, it is that of the largest indices."""
    unlisted = unlisted or text.notes.get("unlisted", ["zero"])[0]
    order = len(shape) if shape else len(text.words(keep=True)) - 1
    if order < 2 or max(shape or [0]) > MAX_ENTRY_COUNT or (count or 0) > MAX_ENTRY_COUNT:
        raise text.error(
            f"expected two modes or more, and sizes and a count of at most {MAX_ENTRY_COUNT:,}"
        )
    columns, values = text.entries(
        list(shape or [MAX_ENTRY_COUNT - 1] * order), unlisted == "missing"
    )
    if count not in (None, len(values)):
        raise text.error(f"the header promises {count:,} entries, and the file has {len(values):,}")
    lowest = min(c.min(initial=1) for c in columns)
    highest = [int(c.max(initial=0)) for c in columns]
    at_end = any(high == size for high, size in zip(highest, shape or (), strict=False))
    if base is None and shape and lowest and not at_end and len(values):
        raise FormatError(
            f"the indices of {text.path} may count from 0 or from 1; give the option base"
        )
    base = min(int(lowest), 1) if base is None else base
    if lowest < base or (at_end and not base):
        raise FormatError(f"the indices of {text.path} leave its shape if they count from {base}")
    for column in columns:
        column -= base
    shape, parts = shape or [high + 1 - base for high in highest], [*columns, values]
    del columns, values, column
    return SparseTensor._taking(parts, shape, unlisted)


def _frostt(text: Text, base: int | None, unlisted: str | None) -> SparseTensor:
    shape, count = None, None
    if "shape" in text.notes:
        shape, count = tuple(map(int, text.notes["shape"])), int(text.notes["entries"][0])
        base = 1 if base is None else base
    elif len(text.words(keep=True)) < 3:
        order, *counts = text.integers("the number of modes, or an entry of two indices or more")
        shape, count = tuple(text.integers(f"{order} sizes", order)), counts[0] if counts else None
    return _sparse(text, shape, count, base, unlisted)


def _kruskal(text: Text) -> CPTensor:
    shape, (rank,) = text.shape(), text.integers("the rank", 1)
    weights, factors = text.values((rank,)), []
    for size in shape:
        if "".join(text.words()).lower() not in KINDS[3:] or text.shape() != (size, rank):
            raise text.error(f"expected a matrix of shape {size} {rank}")
        factors.append(text.values((size, rank)).reshape(size, rank))
    return CPTensor(weights, tuple(factors))


def first_word(path: Path, encoding: str | None) -> str:
    """Return a file's first line that is no comment, without its spaces."""
    with opened(path, "rt", encoding=encoding or "utf-8-sig") as file:
        return "".join(Text(path, file).words()).lower()


def read_text(
    path: Path, encoding: str | None = None, base: int | None = None, unlisted: str | None = None
) -> Any:
    """Return the array, sparse tensor or CP model of a file."""
    with opened(path, "rt", encoding=encoding or "utf-8-sig") as file:
        text = Text(path, file)
        kind = "".join(text.words(keep=True)).lower()
        if not kind and "shape" not in text.notes:
            raise FormatError(f"{path} has no entries")
        if kind not in KINDS:
            return _frostt(text, base, unlisted)
        text.words()
        if kind == "sptensor":
            return _sparse(text, text.shape(), text.integers("a count", 1, 0)[0], base, unlisted)
        if base is not None or unlisted is not None:
            raise FormatError(f"{path} holds a {kind}, which takes neither base nor unlisted")
        if kind == "ktensor":
            found: Any = _kruskal(text)
        else:
            shape = text.shape()
            found = text.values(shape).reshape(shape, order="F" if kind == "tensor" else "C")
        if text.words():
            raise text.error("the file has more values than its header promises")
        return found
