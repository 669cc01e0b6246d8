"""From a column of labels to a mode: its distinct labels in order, and each row's index."""

import contextlib
import dataclasses
import numbers
import re
import unicodedata
from typing import Any

import numpy as np
from numpy.typing import NDArray

from polyad.algebra.labels import folded
from polyad.engine.driver import announce
from polyad.errors import FormatError, LabelWarning, needing
from polyad.io.cells import Where, as_dates, as_numbers, look_like_dates

_UNITS = {
    "year": "Y",
    "month": "M",
    "week": "W",
    "day": "D",
    "hour": "h",
    "minute": "m",
    "second": "s",
}
_PLAIN_NUMBER = re.compile(r"-?(?:0|[1-9]\d{0,14})(?:[.,]\d+)?(?:[eE][+-]\d\d)?")
_MOST_BINS = 10**7


@dataclasses.dataclass(frozen=True)
class Spelling:
    """How a table spells numbers and dates, as far as is known."""

    decimal: str | None = None
    date_format: str | None = None
    european: bool = False

    def __post_init__(self) -> None:
        if self.decimal not in (None, ".", ","):
            raise ValueError(f"decimal must be '.' or ','; got {self.decimal!r}")

    def numbers(self, cells: Any, where: Where) -> NDArray[np.float64]:
        """Return cells as numbers."""
        return as_numbers(cells, where, self.decimal, self.european)


def in_natural_order(text: str) -> Any:
    """Return a key that sorts "s2" before "s10"."""
    parts = re.split(r"([0-9]+)", text.casefold())
    return [
        (len(p.lstrip("0")), p.lstrip("0")) if at % 2 else p for at, p in enumerate(parts)
    ], text


def tidy_label(cell: Any) -> str:
    """Return a label as typed, less outer spaces and with its accents composed."""
    return unicodedata.normalize("NFC", str(cell)).strip()


def _are_numbers(texts: list[str]) -> bool:
    """Return whether labels are plain numbers, and not names such as 007, or 1.10 after 1.9."""
    if not all(map(_PLAIN_NUMBER.fullmatch, texts)):
        return False
    decimals = [found[1] for text in texts if (found := re.search(r"[.,](\d+)$", text))]
    padded = any(len(digits) > 1 and digits[-1] == "0" for digits in decimals)
    return not padded or len(set(map(len, decimals))) == 1


def typed(texts: list[str], where: Where, spelling: Spelling) -> NDArray[Any]:
    """Return labels as dates or as numbers where nothing is lost by it, and else as text."""
    if look_like_dates(texts):
        return as_dates(texts, where, spelling.date_format)
    with contextlib.suppress(FormatError):
        if spelling.date_format:
            return as_dates(texts, where, spelling.date_format)
    if _are_numbers(texts):
        values = spelling.numbers(texts, where)
        return (
            values.astype(np.int64) if ((values % 1 == 0) & (abs(values) < 2**53)).all() else values
        )
    return np.array(texts, str)


def _warn_of_twins(labels: NDArray[Any], name: str) -> None:
    seen: dict[str, str] = {}
    for label in labels.tolist():
        if (twin := seen.setdefault(folded(label).rstrip("."), label)) != label:
            text = f"column {name!r} has both {twin!r} and {label!r}, which count as two labels"
            return announce([LabelWarning(text)])
    return None


def _as_times(values: NDArray[Any], where: Where, spelling: Spelling) -> Any:
    if values.dtype.kind == "M":
        return values
    if values.dtype.kind == "U" or spelling.date_format:
        return as_dates(list(map(str, values.tolist())), where, spelling.date_format)
    # Ten digits may also be a year, a month, a day and an hour.
    stamp = re.compile(r"(19|20)\d\d(0[1-9]|1[0-2])[0-3]\d[0-2]\d")
    unix = values.dtype.kind != "m" and 1e8 <= np.median(values) < 1e10
    if not unix or all(stamp.fullmatch(str(value)) for value in values[:100]):
        raise FormatError(
            f"{where(0)}: {values[0]} is neither a date nor plainly a Unix time; "
            "convert the column to dates, or give the option date_format"
        )
    return np.floor(values).astype(np.int64).astype("datetime64[s]")


def _binned(values: NDArray[Any], size: Any, where: Where, spelling: Spelling) -> tuple[Any, Any]:
    """Return the start of every bin from the first to the last, and each value's bin."""
    if isinstance(size, numbers.Real) and not isinstance(size, bool) and 0 < float(size) < np.inf:
        values = spelling.numbers(values.tolist(), where) if values.dtype.kind == "U" else values
        if values.dtype.kind not in "iuf" or not np.isfinite(values).all():
            raise FormatError(f"{where(0)}: bins of width {size} need numbers; got {values[0]}")
        # Nudged, so that 0.3 falls in the bin that starts at 0.3.
        quotients, eps = values.astype(float) / size, np.finfo(np.result_type(values, 1.0)).eps
        steps = np.floor(quotients + 2 * eps * np.abs(quotients))

        def start(step: Any) -> Any:
            return np.round(step * size, 12 - int(np.log10(float(size))))
    elif found := re.fullmatch(rf"([1-9]\d*)? ?({'|'.join(_UNITS)})s?", folded(size)):
        count, unit = int(found[1] or 1), _UNITS[found[2]]
        # NumPy's weeks begin on Thursdays.
        shift = np.timedelta64(3 * (unit == "W"), "D")
        times = (_as_times(values, where, spelling) + shift).astype(f"datetime64[{unit}]")
        steps = times.astype(np.int64) // count

        def start(step: Any) -> Any:
            return (step * count).astype(times.dtype).astype("datetime64[s]") - shift
    else:
        raise ValueError(
            f"a bin must be a width, or a time such as 'month' or '15 minutes'; got {size!r}"
        )
    first, last = steps.min(), steps.max()
    if not last - first < _MOST_BINS:
        raise FormatError(
            f"{where(int(steps.argmax()))}: bins of {size} would number over {_MOST_BINS:,}"
        )
    return start(np.arange(int(first), int(last) + 1)), (steps - first).astype(np.int64)


def as_axis(column: Any, size: Any, where: Where, spelling: Spelling) -> tuple[NDArray[Any], Any]:
    """Return the labels of a pandas column, in bins of any size, and each row's index."""
    pd = needing("pandas", "io")
    if getattr(column.dtype, "tz", None) is not None:
        # Days are those of the local clock. Its hours can repeat, so those are in UTC.
        by_day = re.search("day|week|month|year", str(size))
        column = column.dt.tz_localize(None) if by_day else column.dt.tz_convert(None)
    ordered = isinstance(column.dtype, pd.CategoricalDtype) and size is None
    codes, distinct = (
        (column.cat.codes.to_numpy(), column.cat.categories) if ordered else pd.factorize(column)
    )
    values = np.asarray(distinct.infer_objects())
    texts = None if values.dtype.kind in "biufMm" or ordered else list(map(tidy_label, values))
    empty = codes < 0 if not texts or all(texts) else (codes < 0) | (np.array(texts) == "")[codes]
    if empty.any():
        raise FormatError(f"{where(int(empty.argmax()))} is empty; fill it in, or remove the row")
    if ordered:
        return values, codes

    def first_use(at: int) -> str:
        return where(int((codes == at).argmax()))

    values = values if texts is None else typed(texts, first_use, spelling)
    if size is not None:
        labels, places = _binned(values, size, first_use, spelling)
        return labels, places[codes]
    labels, places = np.unique(values, return_inverse=True)
    if labels.dtype.kind == "U":
        keys = list(map(in_natural_order, labels.tolist()))
        order = np.array(sorted(range(len(keys)), key=keys.__getitem__))
        labels, places = labels[order], np.argsort(order)[places]
        _warn_of_twins(labels, column.name)
    return labels, places[codes]
