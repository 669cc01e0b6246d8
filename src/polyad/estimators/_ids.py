"""Tables of ids of any type, and the best candidates that a query does not know yet."""

import bisect
import contextlib
import math
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import csr_array
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_array, check_is_fitted, validate_data

from polyad.algebra.arguments import as_count
from polyad.algebra.blocks import spans
from polyad.estimators._samples import unmasked
from polyad.methods.ranking import top_k
from polyad.models.cp import CPTensor

BLOCK = 2**21  # The scores held at one time.


def _listed(column: Any) -> list[Any]:
    """Return ids as Python's own values, with times in one unit, so that equal ids hash alike."""
    column = np.asarray(column)
    if column.dtype.kind in "Mm":
        column = column.astype(f"{column.dtype.kind}8[us]")
    ids, times = list(column.tolist()), (np.datetime64, np.timedelta64)
    if column.dtype.kind == "O" and not set(map(type, ids)).isdisjoint(times):
        return [_listed([each])[0] if isinstance(each, times) else each for each in ids]
    return ids


def _is_missing(value: Any) -> bool:
    try:
        return bool(value is None or value != value or value in (math.inf, -math.inf))
    except TypeError:  # The NA of pandas is neither true nor false.
        return True


def id_columns(table: Any, name: str, width: int | None = None) -> list[list[Any]]:
    """Return the columns of an array, a data frame or a list of rows, each in its own type."""
    if hasattr(table, "columns") and len(table) and len(table.columns):
        frame = hasattr(table, "iloc")
        given = [table.iloc[:, at] if frame else table[c] for at, c in enumerate(table.columns)]
    else:
        table = np.array(table, object) if isinstance(table, list | tuple) else table
        table = unmasked(table)
        given = check_array(table, dtype=None, ensure_all_finite=False, input_name=name).T
    columns = list(map(_listed, given))
    if width is not None and len(columns) != width:
        raise ValueError(f"{name} must have {width} columns; got {len(columns)}")
    for at, column in enumerate(columns):
        try:
            distinct = set(column)
        except TypeError as error:
            wanted = "a string, a number or another hashable id"
            raise TypeError(f"each entry of the {name} argument must be {wanted}") from error
        if any(map(_is_missing, distinct)):
            raise ValueError(f"column {at} of {name} holds None, NaN or inf; drop those rows")
    return columns


class IdEstimator(BaseEstimator):
    """An estimator whose `X` is a table of ids."""

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.categorical = tags.input_tags.string = True
        return tags

    def _columns(self, X: Any, width: int | None = None) -> list[list[Any]]:
        """Return the columns of a table like the one that was fitted."""
        check_is_fitted(self)
        columns = id_columns(X, "X", width)
        validate_data(self, X, reset=False, skip_check_array=True)
        return columns

    def _columns_but(self, absent: int | None, table: Any, name: str = "X") -> list[list[Any]]:
        """Return those of a table that lacks one. A fitted column's name must be in its place."""
        check_is_fitted(self)
        places = [at for at in range(self.n_features_in_) if at != absent]
        columns = id_columns(table, name, len(places))
        fitted = list(getattr(self, "feature_names_in_", ()))
        given = list(getattr(table, "columns", ()))
        if any(own in fitted and own != fitted[at] for own, at in zip(given, places, strict=False)):
            wanted = [fitted[at] for at in places]
            raise ValueError(f"{name} must have the columns {wanted}, in that order; got {given}")
        return columns


class Vocabulary:
    """Numbers for ids, in sorted order if they have one. An unseen id gets the next number."""

    def __init__(self, ids: Iterable[Any], *, ordered: bool = False) -> None:
        distinct, self.ordered = list(dict.fromkeys(ids)), ordered
        with contextlib.nullcontext() if ordered else contextlib.suppress(TypeError):
            distinct = sorted(distinct)
        self.numbers = {each: at for at, each in enumerate(distinct)}

    def __len__(self) -> int:
        return len(self.numbers)

    def __call__(self, ids: list[Any]) -> Any:
        """Return the numbers. If `ordered`, an unseen id counts as the last seen before it."""
        numbers, unseen = self.numbers, len(self)
        if self.ordered:
            known = list(numbers)
            numbers = {each: max(bisect.bisect(known, each) - 1, 0) for each in set(ids)}
        found = np.fromiter((numbers.get(each, unseen) for each in ids), np.int32, len(ids))
        if (found == unseen).all():
            self._refuse_retyped(ids)
        return found

    def _refuse_retyped(self, ids: list[Any]) -> None:
        """Refuse numbers that were fitted as text, or the reverse: all would count as unseen."""
        for each in set(ids):
            digits = isinstance(each, str) and len(each) < 20 and each.isdecimal()
            twin = int(each) if digits else str(each) if isinstance(each, int) else None
            if twin in self.numbers:
                raise ValueError(
                    f"the id {each!r} was fitted as {twin!r}; give the column the type that it "
                    "had. A NumPy array of mixed rows turns numbers into text"
                )

    def followed_by(self, other: "Vocabulary") -> "Vocabulary":
        """Return a vocabulary in which these ids keep their numbers."""
        both = Vocabulary(())
        both.numbers = {each: at for at, each in enumerate([*self.numbers, *other.numbers])}
        return both

    @property
    def ids(self) -> Any:
        """The ids by number, as an array of objects."""
        return np.fromiter(self.numbers, object, len(self))


def places(keys: Any, wanted: Any) -> Any:
    """Return where each wanted key is among sorted ones, or their count if it is absent."""
    at = np.searchsorted(keys, wanted)
    return np.where(np.append(keys, -1)[at] == wanted, at, len(keys))


class Known:
    """The answers known for each query, where a query is a non-negative integer."""

    def __init__(self, queries: Any, answers: Any, size: int) -> None:
        self.keys, rows = np.unique(queries, return_inverse=True)
        marks = np.ones(len(rows), bool)
        self.table = csr_array((marks, (rows, answers)), (len(self.keys) + 1, size))

    def of(self, queries: Any) -> Any:
        """Return the rows and columns of the known answers, in the scores of some queries."""
        return self.table[places(self.keys, queries)].nonzero()


class Suggestions(NamedTuple):
    """Ids and their scores, each (n, k), the best first. Where none is left: None and −inf."""

    ids: Any
    scores: Any


def suggest(
    queries: Any, table: Any, names: Vocabulary, k: int, known: Known | None, keys: Any
) -> Suggestions:
    """Return the rows of a table with the largest products, less those known for each key."""
    if as_count(k, "k") > len(table):
        raise ValueError(f"k must be at most {len(table)}, the number of candidates; got {k}")
    found = []
    for span in spans(len(queries), max(BLOCK // len(table), 64)):
        exclude = None if known is None else np.stack(known.of(keys[span]), axis=1)
        rows = np.arange(span.stop - span.start)[:, None]
        found.append(top_k(CPTensor(None, (queries[span], table)), rows, k, exclude=exclude))
    indices, scores = map(np.concatenate, zip(*found, strict=True))
    return Suggestions(np.append(names.ids, np.array([None]))[indices], scores)
