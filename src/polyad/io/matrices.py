"""Matrices with labels along both edges, one to a sample, as fluorescence instruments export."""

import collections
import itertools
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from polyad.algebra.labels import Labels, folded
from polyad.data.labelled import Labelled, aligned
from polyad.errors import FormatError
from polyad.io.axes import Spelling, tidy_label, typed
from polyad.io.cells import is_missing, is_number
from polyad.io.sheets import DELIMITERS, Row, Rows, text_rows

Table = list[Row]

EDGES = ("both", "top", "left", "none")
_IF_LONG = ". If it is a long table, name its modes"


def _filled(cells: Sequence[str]) -> int:
    """Return the number of cells, less the empty ones at the end."""
    return next((at for at in range(len(cells), 0, -1) if cells[at - 1].strip()), 0)


def delimiter_of(path: Path, encoding: str | None) -> str:
    """Return the first delimiter that cuts about the most rows into cells with numbers."""

    def suited(delimiter: str) -> int:
        rows = itertools.islice(text_rows(path, delimiter, encoding), 100)
        heads = [cells[1:50] for _, cells in rows]
        # Commas that cut "1,5 200,5" are decimal marks.
        wrong = delimiter == "," and any(
            re.fullmatch(r"\d+ +-?\d+", c) for head in heads for c in head
        )
        return 0 if wrong else sum(any(map(is_number, head)) for head in heads)

    counts = {delimiter: suited(delimiter) for delimiter in DELIMITERS}
    return next(each for each, count in counts.items() if 2 * count >= max(counts.values()))


def _body(table: Table, source: str) -> Table:
    """Return the rows of a matrix, all of one width, without the notes above them."""
    if any(sum(folded(c).startswith("wavelength") for c in cells) > 1 for _, cells in table[:3]):
        raise FormatError(
            f"{source} has a pair of columns for each scan, as a Cary writes them; "
            "export it as one matrix, with the wavelengths along its edges"
        )
    last = [cells for _, cells in table if any(map(is_number, cells[1:]))][-50:]
    if not last:
        raise FormatError(f"{source} holds no matrix of numbers")
    usual = collections.Counter(map(len, last[::-1])).most_common(1)[0][0]
    width = min(usual, max(_filled(cells) for _, cells in table))

    def is_note(row: Row) -> bool:
        cells = row[1]
        # R writes a header without its corner.
        whole = _filled(cells) >= width or (_filled(cells) == len(cells) == usual - 1 > 1)
        return not whole and (
            len(cells) < width or not (is_number(cells[0]) or is_missing(cells[0]))
        )

    (line, first), *rows = itertools.dropwhile(is_note, table)
    rows.insert(0, (line, [""] * (len(first) < width) + first))
    for line, cells in rows:
        if not _filled(cells) <= width <= len(cells):
            raise FormatError(f"{source}, line {line}: it has {len(cells)} cells, and not {width}")
    return [(line, cells[:width]) for line, cells in rows]


def _is_monotone(cells: Sequence[str], spelling: Spelling) -> bool:
    if not all(map(is_number, cells)):
        return False
    steps = np.diff(spelling.numbers(cells, lambda _: "an edge of the matrix"))
    return bool((steps > 0).all() or (steps < 0).all())


def _edges(table: Table, spelling: Spelling) -> str | None:
    """Return which edges have labels, if that is plain to see."""
    (corner, *top), left = table[0][1], [cells[0] for _, cells in table[1:]]
    numeric = [is_number(cell) or is_missing(cell) for cell in (*top, *left)]
    blank = not corner.strip()
    if is_number(corner) or (is_missing(corner) and not blank and all(numeric[: len(top)])):
        graded = min(len(top), len(left)) > 2 and all(
            _is_monotone(e, spelling) for e in (top, left)
        )
        return "both" if graded and not corner.strip("0., ") else "none"
    if not any(map(is_number, top)):
        return "both" if blank or not all(numeric[len(top) :]) else None
    # A corner such as s1, above s2, names a row like the others.
    alike = not blank and left and re.sub(r"\d", "", corner) == re.sub(r"\d", "", left[0])
    return "both" if _is_monotone(top, spelling) and not alike else None


def _axis(cells: Sequence[str], source: str, spelling: Spelling) -> Any:
    texts = list(map(tidy_label, cells))
    if not texts or not all(texts) or len(set(texts)) < len(texts):
        raise FormatError(f"{source} has an empty or repeated label along an edge{_IF_LONG}")
    summary = folded(texts[-1]).endswith(("total", "sum", "mean", "average"))
    if summary and texts[:-1] and all(map(is_number, texts[:-1])):
        raise FormatError(f"{source} ends in a row or column {texts[-1]!r}; remove it")
    return typed(texts, lambda _: source, spelling)


def matrix_of(rows: Rows, source: str, spelling: Spelling, edges: str | None) -> Any:
    """Return a matrix, labelled along the `edges` that are given or plain to see."""
    table = _body(list(rows), source)
    header, names = table[0][1], [cells[0] for _, cells in table]
    if len(header) == 2 and is_number(header[0]) and len(set(names)) <= len(table) / 2 > 10:
        raise FormatError(
            f"{source} holds scans one below the other, as a Shimadzu writes them, without their "
            "excitation wavelengths; export it as one matrix, with the wavelengths along its edges"
        )
    if (edges := edges or _edges(table, spelling)) is None:
        raise FormatError(
            f"{source}, line {table[0][0]}: it is not clear which edges have labels; give the "
            f"option edges as one of {EDGES}{_IF_LONG}, "
            f"among {[each.strip() for each in header[:40]]}"
        )
    top, left = int(edges in ("both", "top")), int(edges in ("both", "left"))
    body = table[top:]
    if top and left and is_number(names[-1]):
        # Such as the units, below the header.
        body = list(
            itertools.dropwhile(lambda r: _filled(r[1]) < 2 and not is_number(r[1][0]), body)
        )
    axes = (
        _axis([cells[0] for _, cells in body], source, spelling) if left else None,
        _axis(header[left:], source, spelling) if top else None,
    )
    width = len(header) - left

    def where(at: int) -> str:
        return f"{source}, line {body[at // width][0]}, column {left + 1 + at % width}"

    values = spelling.numbers([c for _, cells in body for c in cells[left:]], where).reshape(
        -1, width
    )
    return Labelled(values, Labels(("row", "column"), axes)) if top or left else values


def stacked(matrices: dict[Path, Any]) -> Labelled:
    """Return matrices on one grid as a tensor, whose first mode is labelled by their files."""
    (first, model), slices = next(iter(matrices.items())), []
    labels = getattr(model, "labels", None)
    for path, matrix in matrices.items():
        if matrix.shape != model.shape or type(matrix) is not type(model):
            raise FormatError(
                f"{path} has shape {matrix.shape} and {first.name} has {model.shape}, or only one "
                "has labels; the files must share a grid. Choose some with the option pattern"
            )
        try:
            slices.append(aligned(matrix, labels, str(path)))
        except ValueError as error:
            raise FormatError(
                f"{error}, beside {first.name}; the files must share a grid"
            ) from None
    names = [tidy_label(Path(path.name.removesuffix(".gz")).stem) for path in matrices]
    names = names if len(set(names)) == len(names) else list(map(str, matrices))
    axes = (None, None) if labels is None else labels.axes
    return Labelled(np.stack(slices), Labels(("sample", "row", "column"), (np.array(names), *axes)))
