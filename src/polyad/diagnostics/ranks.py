"""Choosing the rank of a CP model."""

import dataclasses
import itertools
import math
import numbers
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from polyad.algebra.arguments import as_count, as_generator
from polyad.data.sparse import Sparse
from polyad.diagnostics.consistency import consistency_of
from polyad.diagnostics.resampling import MOST_EXPANDED, Folds, as_problem, held_out
from polyad.engine.driver import inner, precision, quietly
from polyad.engine.fit import Fit
from polyad.engine.markup import html_table
from polyad.errors import Status, needing
from polyad.methods.cp.api import cp
from polyad.models.cp import CPTensor

_FOLDS, _ENOUGH = 8, 3000  # As many folds are used as hold out so many entries.
_CONSISTENT, _DECISIVE = 60, 0.75


class Row(NamedTuple):
    """What is known of one rank. NaN marks what is not defined for it."""

    rank: int
    error: float
    held_out: float
    core_consistency: float
    agreeing: int
    converged: bool
    degenerate: bool


@dataclasses.dataclass(frozen=True, repr=False)
class RankSelection:
    """The advised `rank`, the `reason`, the `rows` of the table, and the `fits` by rank."""

    rank: int
    reason: str
    rows: tuple[Row, ...]
    fits: dict[int, Fit[CPTensor]]

    @property
    def fit(self) -> Fit[CPTensor]:
        """The fit at the advised rank."""
        return self.fits[self.rank]

    @property
    def table(self) -> Any:
        """The rows as a DataFrame."""
        return needing("pandas", "io").DataFrame(self.rows).set_index("rank")

    def _cells(self) -> list[list[str]]:
        def shown(value: float, style: str) -> str:
            return "-" if math.isnan(value) else format(value, style)

        header = ["rank", "error", "held out", "core consistency", "starts agreeing", "remarks"]
        return [header] + [
            [
                f"{row.rank}{' *' * (row.rank == self.rank)}",
                *(shown(each, ".4g") for each in (row.error, row.held_out, row.core_consistency)),
                f"{row.agreeing} of {self.fit.starts}",
                ", ".join(["unconverged"] * (not row.converged) + ["degenerate"] * row.degenerate),
            ]
            for row in self.rows
        ]

    def __repr__(self) -> str:
        cells = self._cells()
        widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
        lines = ("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)
        return "\n".join([*lines, f"Advised rank: {self.rank}. {self.reason}"])

    def _repr_html_(self) -> str:
        header, *rows = self._cells()
        return html_table(rows, f"Advised rank: {self.rank}. {self.reason}", header)


def _objection(
    row: Row, shares: Any, best: Row, before: Any, floor: float, following: bool
) -> str | None:
    """Return why a rank is no better than the best lower one, if it is not."""
    if best.error < floor:
        return "has nothing left to explain"
    if shares is not None:
        gains = before - shares
        if not gains.sum() > 2 * gains.std() * math.sqrt(len(gains)):
            return "predicts held-out entries no better"
        if row.held_out < _DECISIVE ** (row.rank - best.rank) * best.held_out:
            return None
    if row.degenerate:
        return "has degenerate components"
    if row.core_consistency < _CONSISTENT:
        return f"has a core consistency of {row.core_consistency:.3g}"
    # Where consistency is undefined, prediction alone may carry on a run of better ranks.
    unjudged = math.isnan(row.core_consistency) and (shares is None or not following)
    return "has no core consistency to judge it by" if unjudged else None


def _advice(rows: list[Row], shares: list[Any], floor: float) -> tuple[int, str]:
    best, objections = 0, {}
    for at in range(1, len(rows)):
        objections[at] = _objection(
            rows[at], shares[at], rows[best], shares[best], floor, best == at - 1
        )
        best = best if objections[at] else at
    row = rows[best]
    facts = [f"a held-out error of {row.held_out:.3g}"] * (shares[best] is not None)
    facts += [f"a core consistency of {row.core_consistency:.4g}"] * (
        not math.isnan(row.core_consistency)
    )
    reason = f"It has {' and '.join(facts or [f'an error of {row.error:.3g}'])}"
    if best + 1 < len(rows):
        reason += f"; rank {rows[best + 1].rank} {objections[best + 1]}."
    else:
        reason += ". It is the highest that was tried, so try higher ones."
    reason += " It is the lowest that was tried, so try lower ones." * (best == 0 and row.rank > 1)
    return row.rank, reason + " It predicts next to nothing." * (row.held_out > 0.995)


def select_rank(
    data: Any, ranks: int | Iterable[int] = 6, *, starts: int = 3, seed: Any = 0, **options: Any
) -> RankSelection:
    """Fit CP at several ranks, and advise one.

    A rank beats a lower one if it predicts held-out entries better by two standard errors, and
    either has a core consistency of 60 or more without degeneracy, or predicts a quarter better for
    each further component.

    Parameters
    ----------
    data : array, sparse tensor or labelled data
    ranks : iterable of int, or the highest of 1, 2, ...
    starts : int
        How many at each rank.
    seed, **options
        As in `cp`. `tol` and `max_iter` default to 1e-6 and 200, as excess ranks converge slowly.
        The advised rank is then fitted to the end.

    Returns
    -------
    RankSelection
        With `rank`, `reason`, `table`, `fit` and `fits`.

    Examples
    --------
    >>> rng = np.random.default_rng(0)
    >>> X = pa.CPTensor(None, [rng.normal(size=(n, 2)) for n in (9, 8, 7)]).to_dense()
    >>> pa.select_rank(X + 0.1 * rng.normal(size=X.shape), range(1, 5)).rank
    2
    """
    listed = range(1, as_count(ranks, "ranks") + 1) if isinstance(ranks, numbers.Number) else ranks
    tried = sorted({as_count(rank, "each rank") for rank in itertools.islice(listed, 1001)})  # type: ignore[arg-type]
    if not 0 < len(tried) <= 1000:
        raise ValueError("ranks must list from 1 to 1000 ranks, such as range(1, 7)")
    (given, options), generator = as_problem(data, options), as_generator(seed)
    tensor, options = given.checked(), options | {"seed": generator}
    vast = isinstance(tensor, Sparse) and math.prod(tensor.shape) > MOST_EXPANDED
    folds = None if vast else Folds(given, _FOLDS, generator)
    whole: dict[str, Any] = options | {"mask": given.mask, "weights": given.weights}
    rough: dict[str, Any] = {"tol": 1e-6, "max_iter": 200, "starts": starts} | whole
    rows, shares, fits = [], [], {}
    for rank in tried:
        used = folds and min(math.ceil(_ENOUGH * _FOLDS / folds.observed), _FOLDS)
        held = folds and held_out(folds, used or 1, rank, {"tol": 1e-5, "max_iter": 100} | options)
        with quietly():
            fit = fits[rank] = inner(cp(given.data, rank, **rough))
        with tensor.backend.numerics(tensor.like):
            unit = fit.model._mapped(tensor.backend.detach).scaled(1 / tensor.scale)
            judged = len(tensor.shape) > 2 and rank ** len(tensor.shape) <= 2**24
            consistency = consistency_of(tensor, unit) if judged else math.nan
        facts = (fit.agreeing, fit.converged, Status.DEGENERATE in fit.status)
        rows.append(
            Row(rank, float(fit.error), held.error if held else math.nan, consistency, *facts)
        )
        shares.append(held and held.shares)
    rank, reason = _advice(rows, shares, precision(tensor) ** 0.6)
    rough_fit = fits[rank]
    whole["init"] = rough_fit.model
    final = cp(given.data, rank, **whole)
    history = np.append(rough_fit.history, final.history)
    seconds = rough_fit.seconds + final.seconds
    fits[rank] = final._with(
        history=history, seconds=seconds, starts=starts, agreeing=rough_fit.agreeing
    )
    labelled = {
        at: fit._with(model=fit.model._with(labels=given.labels)) for at, fit in fits.items()
    }
    return RankSelection(rank, reason, tuple(rows), labelled)
