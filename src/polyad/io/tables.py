"""Labelled data from a long table, which has one row for each entry or event."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from polyad.algebra.coordinates import group_numbers
from polyad.data.labelled import Labelled
from polyad.data.sparse_tensor import SparseTensor
from polyad.errors import FormatError, needing
from polyad.io.axes import Spelling, as_axis
from polyad.io.cells import Where
from polyad.io.columns import Columns, as_names
from polyad.io.frames import partitioned


def _require_complete(codes: list[Any], shape: tuple[int, ...], row: Where) -> None:
    groups, entries = group_numbers(codes, shape), math.prod(shape)
    advice = "give unlisted as 'zero' or 'missing'"
    if (distinct := int(groups.max()) + 1) < entries:
        raise FormatError(
            f"the table lists {distinct:,} of the {entries:,} entries of shape {shape}; "
            f"say what the others are: {advice}"
        )
    if distinct < len(groups):
        first, second = np.flatnonzero(groups == np.bincount(groups).argmax())[:2]
        raise FormatError(
            f"{row(first)} and {row(second)} are the same entry; {advice}, to sum or to average"
        )


def tabulated(frame: Any, source: str, *options: Any) -> Labelled:
    """Return `from_table` of a DataFrame. Errors name the source, and rows by their index."""
    columns = Columns.of(list(frame.columns), source, *options)
    if hasattr(type(frame), "npartitions"):
        return partitioned(frame, source, columns)
    if not len(frame):
        raise FormatError(f"{source} has no rows of data")

    def row(at: int) -> str:
        return f"{'line' if frame.index.name == 'line' else 'row'} {frame.index[at]}"

    def cell(name: Any) -> Where:
        return lambda at: f"{source}, {row(at)}, column {name!r}"

    found = (
        as_axis(frame.iloc[:, columns.places[m]], columns.bins.get(m), cell(name), columns.spelling)
        for m, name in enumerate(columns.modes)
    )
    axes, codes = (list(each) for each in zip(*found, strict=True))
    values, unlisted = columns.values(frame, cell), columns.unlisted
    if unlisted is None:
        _require_complete(codes, tuple(map(len, axes)), row)
    codes, numbers = columns.entries(codes, values)
    shape, coords = (*map(len, axes), *[len(values)] * columns.several), np.stack(codes, axis=1)
    if not values and unlisted == "missing":
        coords, counts = np.unique(coords, axis=0, return_counts=True)
        numbers = counts.astype(float)
    tensor = SparseTensor(coords, numbers, shape, unlisted or "missing")
    full = unlisted is None or math.prod(shape) <= 4 * tensor.nnz
    return Labelled(tensor.to_dense() if full else tensor, columns.labels(axes))


def from_table(
    frame: Any,
    modes: Sequence[str],
    value: str | Sequence[str] | None = None,
    unlisted: str | None = None,
    *,
    bins: Mapping[str, str | float] | None = None,
    decimal: str | None = None,
    date_format: str | None = None,
) -> Labelled:
    """Turn a long table into labelled data.

    Parameters
    ----------
    frame : DataFrame, or dict of columns
        A Dask DataFrame stays in its partitions, for `cp` and `tucker`.
    modes : sequence of str
        The columns of labels, one for each mode. Labels are sorted, unless they are categorical.
    value : str or sequence of str, optional
        The column of values. Several make one more mode, "variable". With none, rows are counted.
    unlisted : {"zero", "missing"}, optional
        What the entries without a row are. Rows of one entry are then summed, or averaged. It is
        required where a table of values lacks an entry, or repeats one.
    bins : dict, optional
        For some modes, a time such as "month" or "15 minutes", or a width for numbers.
    decimal, date_format : str, optional
        The decimal mark, and a format such as "%d/%m/%Y", for text that is ambiguous.

    Returns
    -------
    Labelled
        Its values are dense if a quarter of the entries or more are listed, and else sparse.

    Examples
    --------
    >>> calls = {"who": ["b", "a", "b"], "when": ["2024-01-05", "2024-03-01", "2024-01-20"]}
    >>> pa.from_table(calls, ["who", "when"], bins={"when": "month"}).to_dense()
    array([[0., 0., 1.],
           [2., 0., 0.]])
    """
    pd = needing("pandas", "io")
    options = (modes, value, unlisted, bins, Spelling(decimal, date_format))
    if hasattr(type(frame), "npartitions") and frame.ndim == 2 and hasattr(frame, "columns"):
        indexed = frame.index.name in as_names(modes) and frame.index.name not in frame.columns
        return tabulated(frame.reset_index() if indexed else frame, "the table", *options)
    frame = frame.to_pandas() if hasattr(frame, "to_pandas") else frame
    if not isinstance(frame, pd.DataFrame | pd.Series | Mapping | list | np.ndarray):
        raise TypeError(
            f"frame must be a DataFrame; got {type(frame).__name__}. For a file, use read"
        )
    frame, wanted = pd.DataFrame(frame), as_names(modes)
    levels = [name for name in frame.index.names if name in wanted and name not in frame.columns]
    frame = frame.reset_index(levels) if levels else frame
    return tabulated(frame, "the table", *options)
