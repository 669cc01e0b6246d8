"""A long table in the partitions of a Dask DataFrame. Only its distinct labels are gathered."""

import dataclasses
import functools
from typing import Any

import numpy as np

from polyad.data.labelled import Labelled
from polyad.data.partitioned.entries import PartitionedTensor
from polyad.data.partitioned.scheduler import reading_blocks
from polyad.errors import FormatError, needing
from polyad.io.axes import as_axis
from polyad.io.cells import Where
from polyad.io.columns import Columns


def _cell(source: str, name: Any) -> Where:
    return lambda at: f"a cell of column {name!r} in {source}"


def _in_bins(part: Any, source: str, columns: Columns, mode: int) -> tuple[Any, Any] | None:
    """Bin numbers and times where they lie: there may be as many as there are rows."""
    column, size = part.iloc[:, columns.places[mode]], columns.bins.get(mode)
    if size is None or column.dtype.kind not in "iufM":
        return None
    return as_axis(column, size, _cell(source, columns.modes[mode]), columns.spelling)


def _require_decimal(part: Any, source: str, columns: Columns) -> None:
    """Refuse to guess what a comma in a value means: another partition might guess otherwise."""
    for name, at in zip(columns.measured, columns.places[len(columns.modes) :], strict=True):
        column = part.iloc[:, at]
        doubted = columns.spelling.decimal is None and column.dtype.kind not in "biufc"
        if doubted and any("," in str(cell) for cell in column.unique()):
            raise FormatError(
                f"{_cell(source, name)(0)} has a comma; say whether the decimal mark is '.' or ',' "
                "with the option decimal"
            )


def _survey(part: Any, source: str, columns: Columns) -> Any:
    """Return the number of rows, the dtype of the values and each mode's labels; or a fault."""
    if not len(part):
        return None
    distinct = []
    try:
        _require_decimal(part, source, columns)
        values = columns.values(part, functools.partial(_cell, source))
        for mode, at in enumerate(columns.places[: len(columns.modes)]):
            bins, column = _in_bins(part, source, columns, mode), part.iloc[:, at]
            # Cells stand for the first and the last bin, whose starts are rounded.
            column = column if bins is None else column.iloc[[bins[1].argmin(), bins[1].argmax()]]
            distinct.append(column.drop_duplicates().rename(columns.modes[mode]))
    except ValueError as error:
        return error
    return len(part), np.result_type(np.float32, *values or [float]), distinct


def _encoded(part: Any, plan: Any) -> Any:
    """Return a partition as a column of indices for each mode, and one of values."""
    source, columns, lookups, empty = plan()
    if not len(part):
        return empty
    codes = []
    for mode, (labels, distinct, places) in enumerate(lookups):
        if bins := _in_bins(part, source, columns, mode):
            codes.append(np.searchsorted(labels, bins[0])[bins[1]])
            continue
        found = distinct.get_indexer(part.iloc[:, columns.places[mode]])
        if (found < 0).any():
            raise FormatError(f"{source} has changed since its labels were read")
        codes.append(places[found])
    codes, numbers = columns.entries(codes, columns.values(part, functools.partial(_cell, source)))
    table = dict(zip(empty.columns, (*codes, numbers), strict=True))
    return type(empty)(table).astype(empty.dtypes)


def partitioned(frame: Any, source: str, columns: Columns) -> Labelled:
    """Return `from_table` of a Dask DataFrame, which is read once here."""
    if (unlisted := columns.unlisted) is None:
        raise FormatError(
            f"{source} is in partitions; say what the entries without a row are: give unlisted as "
            "'zero' or 'missing'"
        )
    pd, dask = needing("pandas", "io"), needing("dask", "dask")
    frame = frame[[frame.columns[at] for at in columns.places]]
    columns = dataclasses.replace(columns, places=list(range(len(columns.places))))
    survey = dask.delayed(functools.partial(_survey, source=source, columns=columns))
    with reading_blocks():
        found = [each for each in dask.compute(*map(survey, frame.to_delayed())) if each]
    if fault := next((each for each in found if isinstance(each, ValueError)), None):
        raise fault
    if not found:
        raise FormatError(f"{source} has no rows of data")
    (rows, dtypes, parts), lookups = zip(*found, strict=True), []
    for mode, name in enumerate(columns.modes):
        distinct = pd.concat([each[mode] for each in parts]).drop_duplicates()
        size, where = columns.bins.get(mode), _cell(source, name)
        labels, places = as_axis(distinct, size, where, columns.spelling)
        lookups.append((labels, pd.Index(distinct), places))
    axes, repeats = [each[0] for each in lookups], [len(columns.measured)] * columns.several
    shape = (*map(len, axes), *repeats)
    kinds = [np.int32 if size < 2**31 else np.int64 for size in shape] + [np.result_type(*dtypes)]
    empty = pd.DataFrame({str(at): np.empty(0, kind) for at, kind in enumerate(kinds)})
    # Inside a function, the lookups are not taken for tables to be aligned with the partitions.
    plan = functools.partial(tuple, (source, columns, lookups, empty))
    encoded = frame.clear_divisions().map_partitions(_encoded, plan, meta=empty)
    entries = sum(rows) * max(repeats, default=1)
    tensor = PartitionedTensor(encoded, shape, entries, unlisted, not columns.measured)
    return Labelled(tensor, columns.labels(axes))
