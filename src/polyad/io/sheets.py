"""Rows of text from delimited files and spreadsheets, and the long table within them."""

import contextlib
import csv
import datetime
import gzip
import importlib.util
import itertools
import operator
import warnings
from collections.abc import Generator, Iterator, Sequence
from pathlib import Path
from typing import IO, Any

from polyad.algebra.labels import folded
from polyad.errors import FormatError, needing
from polyad.io.columns import column_of

Row = tuple[int, list[str]]
"""A row's line number, and its cells."""
Rows = Iterator[Row]

DELIMITERS = "\t;,| "
_LARGE = 2**17
_PREAMBLE = 200  # The most rows above a header.


def opened(path: Path, mode: str = "rb", **options: Any) -> IO[Any]:
    """Open a file, through gzip if its name says so."""
    opener: Any = gzip.open if path.suffix.lower() == ".gz" else open
    return opener(path, mode, **options)  # type: ignore[no-any-return]


def text_rows(path: Path, delimiter: str, encoding: str | None) -> Generator[Row]:
    """Yield the rows of a delimited file that are not blank."""
    with opened(path, "rt", encoding=encoding or "utf-8-sig", newline="") as file:
        lines = (f"{line.strip()}\n" for line in file) if delimiter == " " else file
        reader, line = csv.reader(lines, delimiter=delimiter, skipinitialspace=True), 1
        try:
            for cells in reader:
                within = (cell.count(delimiter) for cell in cells if "\n" in cell or "\r" in cell)
                if reader.line_num > line and sum(within) >= max(len(cells) - 1, 1):
                    raise csv.Error("a cell holds whole rows")
                if "".join(cells).strip():
                    yield line, cells
                line = reader.line_num + 1
        except csv.Error as error:
            raise FormatError(
                f"{path}, line {line}: {error}; is a quotation mark unclosed?"
            ) from None


def _as_text(value: Any) -> str:
    if isinstance(value, datetime.date | datetime.time):
        return value.isoformat()
    return "" if value is None else str(value)


def _sheets(path: Path, name: str | None, computed: bool) -> dict[str, list[Any]]:
    """Return the cells of each sheet: with their `computed` values, or with their formulas."""
    with warnings.catch_warnings(action="ignore"):  # Of styles and extensions.
        book = needing("openpyxl", "io").load_workbook(path, read_only=True, data_only=computed)
        with contextlib.closing(book):
            titles = [sheet.title for sheet in book.worksheets]
            if name is not None and name not in titles:
                raise FormatError(f"{path} has no sheet {name!r}; its sheets are {titles}")
            for sheet in book.worksheets:
                sheet.reset_dimensions()
            return {title: list(book[title].rows) for title in (titles if name is None else [name])}


def sheet_rows(path: Path, name: str | None) -> dict[str, Rows]:
    """Return the rows of each sheet of a workbook that has any, or of the one that is named."""
    typed, found = _sheets(path, name, False), {}
    formulas = any(cell.data_type == "f" for rows in typed.values() for row in rows for cell in row)

    def text(cell: Any, source: Any) -> str:
        # A formula that no spreadsheet has computed is no empty cell.
        unknown = cell.value is None and source.data_type == "f" and cell.data_type == "n"
        return _as_text(source.value if unknown else cell.value)

    for title, cells in (_sheets(path, name, True) if formulas else typed).items():
        rows = [list(map(text, *pair)) for pair in zip(cells, typed[title], strict=True)]
        width = max(map(len, rows), default=0)
        padded = (row + [""] * (width - len(row)) for row in rows)
        if filled := [(n, row) for n, row in enumerate(padded, 1) if "".join(row).strip()]:
            found[title] = iter(filled)
    return found


def find_header(rows: Rows, names: Sequence[Any]) -> tuple[int, list[str]]:
    """Read up to the first row that has all the names. Return how many the best has, and it."""
    wanted, best = set(map(folded, names)), (-1, list[str]())
    for _, cells in itertools.islice(rows, _PREAMBLE):
        count = len(wanted & set(map(folded, cells)))
        best = max(best, (count, cells), key=lambda pair: (pair[0], len(pair[1])))
        if count == len(wanted):
            break
    return best


def delimiter_of_table(path: Path, names: Sequence[Any], encoding: str | None) -> str:
    """Return the delimiter with which a header has the most of some names."""

    def fit(delimiter: str) -> tuple[int, bool]:
        count, header = -1, list[str]()
        with (
            contextlib.suppress(FormatError),
            contextlib.closing(text_rows(path, delimiter, encoding)) as rows,
        ):
            count, header = find_header(rows, names)
        return count, len(header) > 1

    return max(DELIMITERS, key=fit)


def regular_table(
    path: Path, delimiter: str, modes: Sequence[Any], values: Sequence[Any], plain: bool
) -> Any:
    """Return `long_table` of a large UTF-8 file, many times sooner; or None if it is irregular.

    Its rows are not numbered by line. The `values` are parsed if their numbers are `plain`.
    """
    if path.stat().st_size < _LARGE or delimiter == " " or not importlib.util.find_spec("pyarrow"):
        return None
    import pyarrow
    from pyarrow import csv as arrow

    with contextlib.closing(text_rows(path, delimiter, None)) as rows:
        header, (line, _) = find_header(rows, [*modes, *values])[1], next(rows, (1, []))
    if not header:
        return None
    labels, numbers = ([column_of(n, header, str(path)) for n in own] for own in (modes, values))
    kinds = {str(at): pyarrow.string() for at in labels + numbers}
    kinds |= {str(at): pyarrow.float64() for at in numbers * plain}
    with opened(path) as file:
        content = file.read().rstrip(b"\r\n") + b"\n"
    try:
        table = arrow.read_csv(
            pyarrow.py_buffer(content),
            arrow.ReadOptions(skip_rows=line - 1, column_names=list(map(str, range(len(header))))),
            arrow.ParseOptions(delimiter=delimiter),
            arrow.ConvertOptions(
                column_types=kinds, include_columns=list(kinds), null_values=["", "NA"]
            ),
        )
    except pyarrow.ArrowInvalid:
        return None
    if table.num_rows != content.count(b"\n") - line + 1 or not header[-1].strip():
        return None
    for at in labels:
        distinct = table[str(at)].unique().to_pylist()
        if header[at] in distinct or '"' in "".join(distinct):
            return None
    return table.rename_columns([header[int(at)] for at in kinds]).to_pandas()


def long_table(sheets: Sequence[Rows], names: Sequence[Any], source: str) -> Any:
    """Return named columns as text, by line, from the one sheet that has such a header."""
    found = [(*find_header(rows, names), rows) for rows in sheets]
    count, header, rows = max(found, key=operator.itemgetter(0), default=(-1, [], iter(())))
    if count < 0:
        raise FormatError(f"{source} is empty")
    places = list(dict.fromkeys(column_of(name, header, source) for name in names))
    if sum(each[0] == count for each in found) > 1:
        raise FormatError(f"several sheets of {source} have these columns; name one as variable")
    width = len(header) - (not header[-1].strip())
    pick, lines, picked = operator.itemgetter(*places, 0), [], []
    for line, cells in rows:
        if len(cells) != width and (len(cells) < width or "".join(cells[width:]).strip()):
            raise FormatError(
                f"{source}, line {line}: it has {len(cells)} cells, and the header has {width}"
                + "; put a number with a comma in quotes" * (len(cells) > width)
            )
        if cells == header:
            raise FormatError(f"{source}, line {line}: the header is repeated; remove it")
        lines.append(line)
        picked.append(pick(cells)[:-1])
    pd = needing("pandas", "io")
    return pd.DataFrame(picked, pd.Index(lines, name="line"), [header[at] for at in places], object)
