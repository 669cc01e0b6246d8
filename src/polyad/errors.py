"""The library's own warnings and errors."""

import enum
import importlib
from typing import Any


class FitWarning(UserWarning):
    """A fit is not what was asked for. The same text is in ``Fit.warnings``."""


class ConvergenceWarning(FitWarning):
    """A fit stopped before it converged, or missed its error bound."""


class DegeneracyWarning(FitWarning):
    """Components of a fit cancel each other, or have vanished."""


class MissingDataWarning(FitWarning):
    """Part of a model rests on no observed entry."""


class LabelWarning(UserWarning):
    """Two labels of a table are so alike that one may be a slip."""


class FormatError(ValueError):
    """A file or a table is damaged, or can be read in more than one way."""


def needing(module: str, extra: str) -> Any:
    """Import an optional dependency, or say how to install it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise ImportError(f"this needs {module}, {_advice(extra)}") from error


def _advice(extra: str) -> str:
    """Name the extra's own packages, since "polyad" in an index would be someone else's."""
    from importlib.metadata import distributions

    lines = [line for found in distributions(name="polyad") for line in found.requires or ()]
    pairs = (line.replace('"', "'").partition(";")[::2] for line in lines)
    wanted = {f'"{name.strip()}"' for name, marker in pairs if f"extra == '{extra}'" in marker}
    command = f"; run: pip install {' '.join(sorted(wanted))}" if wanted else ""
    return f"from polyad's {extra} extra{command}"


class TooLargeError(MemoryError, ValueError):
    """A request cannot fit in memory, and was refused before anything was allocated."""


class NotFiniteError(ValueError):
    """Data holds a value, the first argument, that cannot be fitted. The second is its index."""

    def __str__(self) -> str:
        return f"data holds {self.args[0]} at index {self.args[1]}; use NaN if it is missing"


class NothingObservedError(ValueError):
    """Every entry is missing."""

    def __str__(self) -> str:
        return "every entry of data is missing; mask must be True where it is observed"


class NotOnBlocksError(ValueError):
    """A fit needs its data in one piece."""


class Status(enum.IntFlag):
    """What is wrong with a fit, as the bits of `Fit.status`. Zero means nothing.

    Examples
    --------
    >>> pa.cp([[1, 2], [2, 4]], 1).status == pa.Status(0)
    True
    """

    UNCONVERGED = 1
    DEGENERATE = 2
    UNOBSERVED = 4
    INFEASIBLE = 8
    BAD_DATA = 16
    BAD_MASK = 32

    @property
    def text(self) -> str:
        """What the flags mean."""
        return "; ".join(_MEANINGS[flag][1] for flag in self)

    @property
    def warning(self) -> type[FitWarning] | None:
        """The warning that stands for a flag outside a trace, or None where it is an error."""
        return _MEANINGS[self][0]


_MEANINGS: dict[Status, tuple[type[FitWarning] | None, str]] = {
    Status.UNCONVERGED: (ConvergenceWarning, "the fit has not converged"),
    Status.DEGENERATE: (DegeneracyWarning, "components vanish or cancel each other"),
    Status.UNOBSERVED: (MissingDataWarning, "part of the model rests on no observed entry"),
    Status.INFEASIBLE: (ConvergenceWarning, "the constraints are missed"),
    Status.BAD_DATA: (None, "data holds inf, or under tracing NaN without a mask"),
    Status.BAD_MASK: (None, "the mask is not 0 or 1, a weight is negative, or nothing is observed"),
}
