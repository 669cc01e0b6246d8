"""Numbers and dates as people type them into cells. What could mean two things is refused."""

import re
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from polyad.errors import FormatError, needing

Where = Callable[[int], str]
"""Names the place of a cell, given its index."""

_MISSING = {"", "na", "n/a", "nan", "null", "none", "#n/a", "<na>"}
_TYPOGRAPHY = str.maketrans("−’\u00a0\u202f\u2009．，", "-'   .,")
_MONTH = "(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]{0,6}"
_NUMBER = r"[+-]?(?=\{1}?\d)(?:[1-9]\d{{0,2}}(?:[{0} ']\d{{3}})+|\d*)(?:\{1}\d*)?(?:e[+-]?\d+)?"
_STYLES = {".": re.compile(_NUMBER.format(",", ".")), ",": re.compile(_NUMBER.format(".", ","))}
_DATE = re.compile(
    r"(?:\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.]\d{4}|\d\d?/\d\d?/\d\d"
    rf"|\d\d?[ -]{_MONTH}[ -]\d{{4}}|{_MONTH} \d\d?, \d{{4}})(?:[T ]\d\d?:.*)?"
)
_DAYS = [
    "%Y/%m/%d",
    "%Y.%m.%d",
    "%d.%m.%Y",
    "%d %b %Y",
    "%d %B %Y",
    "%d-%b-%Y",
    "%b %d, %Y",
    "%B %d, %Y",
]
_DAYS += ["%d/%m/%Y", "%m/%d/%Y", "%d-%m-%Y", "%m-%d-%Y", "%d/%m/%y", "%m/%d/%y", "%y/%m/%d"]
_TIMES = ["", " %H:%M", " %H:%M:%S", " %H:%M:%S.%f", " %I:%M %p", " %I:%M:%S %p"]


def _tidy(cell: str) -> str:
    return cell.translate(_TYPOGRAPHY).strip().lower()


def is_number(cell: str) -> bool:
    """Return whether a cell is a number in either style."""
    return any(style.fullmatch(_tidy(cell)) for style in _STYLES.values())


def is_missing(cell: str) -> bool:
    """Return whether a cell stands for a missing number."""
    return _tidy(cell) in _MISSING


def _in_style(cells: Sequence[str], decimal: str) -> list[float] | int:
    """Return tidy cells as numbers, or the index of the first that is none."""
    plain = str.maketrans({",": None, ".": None, " ": None, "'": None} | {decimal: "."})
    style, numbers = _STYLES[decimal], list[float]()
    for cell in cells:
        if cell not in _MISSING and not style.fullmatch(cell):
            return len(numbers)
        numbers.append(np.nan if cell in _MISSING else float(cell.translate(plain)))
    return numbers


def _by_style(cells: Sequence[str], where: Where, styles: str) -> NDArray[np.float64]:
    tidy = list(map(_tidy, cells))
    found = [_in_style(tidy, decimal) for decimal in styles]
    valid = [np.array(each) for each in found if not isinstance(each, int)]
    if not valid:
        at = max(each for each in found if isinstance(each, int))
        cause = "a number in the style of the others" if is_number(cells[at]) else "a number"
        raise FormatError(
            f"{where(at)}: {cells[at][:40]!r} is not {cause}; mend it, or leave it empty"
        )
    if (differs := np.abs(valid[0] - valid[-1]) > 0).any():
        at = int(differs.argmax())
        raise FormatError(
            f"{where(at)}: {cells[at]!r} may be {valid[0][at]:g} or {valid[1][at]:g}; "
            "say whether the decimal mark is '.' or ',' with the option decimal"
        )
    return valid[0]


def as_numbers(
    cells: Sequence[str], where: Where, decimal: str | None = None, european: bool = False
) -> NDArray[np.float64]:
    """Return cells as numbers, with NaN where missing. In a `european` file, 1.234 is doubted."""
    text = "".join(cells)
    doubted = european and not re.search(r"\.(?!\d{3}(?!\d))", "\n".join(cells)) and "." in text
    numbers = None
    if not (decimal == "," or "," in text or "_" in text or (doubted and decimal is None)):
        try:
            numbers = np.array([cell if cell not in ("", "NA") else "nan" for cell in cells], float)
        except ValueError:
            numbers = None
    if numbers is None:
        numbers = _by_style(cells, where, decimal or (".," if doubted or "," in text else "."))
    if np.isinf(numbers).any():
        at = int(np.isinf(numbers).argmax())
        raise FormatError(
            f"{where(at)}: {cells[at]!r} is infinite; leave it empty if it is missing"
        )
    return numbers


def look_like_dates(cells: Sequence[str]) -> bool:
    """Return whether most cells are spelled as dates."""
    sample = cells[:: len(cells) // 200 + 1]
    return 2 * sum(bool(_DATE.fullmatch(cell)) for cell in sample) > len(sample)


def as_dates(cells: Sequence[str], where: Where, date_format: str | None) -> NDArray[np.datetime64]:
    """Return cells as times, in the one spelling that suits them all. Offsets give UTC."""
    pd = needing("pandas", "io")

    def parsed(texts: Sequence[str], spelling: str) -> Any:
        times = pd.to_datetime(list(texts), format=spelling, errors="coerce", utc=True)
        return times.tz_localize(None).to_numpy()

    known = [date_format] if date_format else ["ISO8601", *(d + t for d in _DAYS for t in _TIMES)]
    suited = [each for each in known if not np.isnat(parsed(cells[:1], each)[0])] or known[:1]
    found = {spelling: parsed(cells, spelling) for spelling in suited}
    valid = {spelling: times for spelling, times in found.items() if not np.isnat(times).any()}
    if not valid:
        at = max(int(np.isnat(times).argmax()) for times in found.values())
        raise FormatError(
            f"{where(at)}: {cells[at][:40]!r} is not a date, spelled as the others are; mend it, "
            "or give the option date_format"
        )
    (first, times), *others = valid.items()
    for spelling, other in others:
        if (other != times).any():
            at = int((other != times).argmax())
            raise FormatError(
                f"{where(at)}: {cells[at]!r} may have the day or the month or the year first; "
                f"give the option date_format, as {first!r} or {spelling!r}"
            )
    return times  # type: ignore[no-any-return]
