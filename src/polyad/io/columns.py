"""The columns of a long table that are its modes and its values."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from polyad.algebra.arguments import as_choice
from polyad.algebra.labels import Labels, folded
from polyad.errors import FormatError
from polyad.io.axes import Spelling
from polyad.io.cells import Where


def as_names(names: Any) -> list[Any]:
    """Return one name, several or none as a list."""
    return [] if names is None else [names] if isinstance(names, str | int) else list(names)


def column_of(name: Any, columns: Sequence[Any], source: str) -> int:
    """Return the place of a column, by its exact name or else by one that is alike."""
    found = [at for at, each in enumerate(columns) if each == name]
    found = found or [at for at, each in enumerate(columns) if folded(each) == folded(name)]
    if len(found) != 1:
        count, listing = "several columns" if found else "no column", [str(c) for c in columns]
        raise FormatError(f"{source} has {count} {name!r}; its columns are {listing[:40]}")
    return found[0]


def _values(column: Any, where: Where, spelling: Spelling) -> Any:
    if column.dtype.kind not in "biufc":
        return spelling.numbers(list(map(str, column.astype(object).fillna("").tolist())), where)
    kind = (
        column.dtype if isinstance(column.dtype, np.dtype) and column.dtype.kind in "fc" else float
    )
    values = column.to_numpy(kind, na_value=np.nan)
    if np.isinf(values).any():
        raise FormatError(
            f"{where(int(np.isinf(values).argmax()))} is infinite; use NaN if it is missing"
        )
    return values


@dataclasses.dataclass(frozen=True)
class Columns:
    """How a table is read. `places` are those of the modes, and then of the values."""

    modes: list[Any]
    measured: list[Any]
    several: bool  # Whether the values make one more mode.
    places: list[int]
    bins: dict[int, Any]
    unlisted: str | None
    spelling: Spelling

    @classmethod
    def of(
        cls,
        columns: Sequence[Any],
        source: str,
        modes: Any,
        value: Any,
        unlisted: Any,
        bins: Any,
        spelling: Spelling,
    ) -> "Columns":
        """Check the options of `from_table` against the names of a table's columns."""
        names, measured = as_names(modes), as_names(value)
        several = not (value is None or isinstance(value, str | int))
        places = [column_of(name, columns, source) for name in (*names, *measured)]
        if len(set(places)) < len(places) or len(names) + several < 2 or (several and not measured):
            raise ValueError(
                f"modes must be two columns or more, and value others; got {modes}, {value}"
            )
        if bins is not None and not isinstance(bins, Mapping):
            raise TypeError(f"bins must be a dict such as {{'time': 'month'}}; got {bins!r}")
        sizes = {column_of(name, names, "modes"): size for name, size in (bins or {}).items()}
        if unlisted is not None or not measured:
            unlisted = as_choice(unlisted or "zero", ("zero", "missing"), "unlisted")
        return cls(names, measured, several, places, sizes, unlisted, spelling)

    def values(self, frame: Any, cell: Callable[[Any], Where]) -> list[Any]:
        """Return the numbers in each column of values."""
        found = []
        for name, at in zip(self.measured, self.places[len(self.modes) :], strict=True):
            found.append(each := _values(frame.iloc[:, at], cell(name), self.spelling))
            if self.unlisted == "zero" and np.isnan(each).any():
                place = cell(name)(int(np.isnan(each).argmax()))
                raise FormatError(f"{place} is missing, and unlisted='zero' allows no such entry")
        return found

    def entries(self, codes: list[Any], values: list[Any]) -> tuple[list[Any], Any]:
        """Return each entry's index along each mode, and its value. Without values, that is 1."""
        rows, count = len(codes[0]), len(values)
        if self.several:
            codes = [*(np.tile(each, count) for each in codes), np.arange(count).repeat(rows)]
        return codes, np.concat(values or [np.ones(rows)])

    def labels(self, axes: Sequence[Any]) -> Labels:
        """Return the labels of the tensor, from those of the modes' columns."""
        if not self.several:
            return Labels(tuple(self.modes), tuple(axes))
        return Labels((*self.modes, "variable"), (*axes, np.array(self.measured)))
