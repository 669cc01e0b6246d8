"""Collaborative filtering with context."""

import copy
import math
from typing import Any, Self

import numpy as np
from sklearn.base import RegressorMixin
from sklearn.utils.validation import (
    check_array,
    check_consistent_length,
    column_or_1d,
    validate_data,
)

from polyad.algebra.arguments import as_choice, as_count, as_mode, as_number
from polyad.estimators._ids import (
    IdEstimator,
    Known,
    Suggestions,
    Vocabulary,
    id_columns,
    places,
    suggest,
)
from polyad.estimators._options import as_penalty, begin, conclude
from polyad.estimators._samples import unmasked
from polyad.methods.learners.rating_priors import Plan
from polyad.methods.learners.ratings import Entries, Prior, Sweep, features, interactions, offsets
from polyad.methods.learners.stepping import iterate


def _as_ratings(y: Any, column: Any) -> Any:
    if y is None:
        raise ValueError("Recommender requires y to be passed, but the target y is None")
    y = check_array(unmasked(y), ensure_2d=False, dtype=float, input_name="y")
    ratings = column_or_1d(y, warn=True)
    check_consistent_length(column, ratings)
    return ratings


def _pair_keys(columns: Any, sizes: Any) -> list[Any]:
    """Return, for each context, a number for each rating's user in that context."""
    users = columns[0].astype(np.int64)
    return [users * size + column for column, size in zip(columns[2:], sizes[2:], strict=True)]


class Recommender(RegressorMixin, IdEstimator):
    """Predict ratings from a user, an item and any contexts, by biases and a CP or Tucker model.

    The columns of `X` are the user, the item, and then the contexts, with ids of any type. Each id
    has a bias, and so has each user in each context. Contexts are drawn towards having no effect,
    where the model is a biased matrix factorisation. An unseen id counts as an average one. The
    penalties apply to ratings scaled to unit variance, and predictions stay within their range.

    Parameters
    ----------
    rank : int, or for Tucker one for each column
        By default 32 for CP. For Tucker it is 8, and a single number gives contexts at most 3.
    model : {"cp", "tucker"}
    ridge : float or "auto"
        On the factors of users and items. "auto" chooses on a held-out part of the ratings.
    context_ridge : float or "auto"
        For each rating, on the departure of the contexts' factors and the core from no effect.
    bias_ridge : float, "auto" or None
        "auto" estimates one for each kind of bias from their spread. None leaves biases out.
    time : int or str, optional
        The context column whose ids are periods. An unseen one counts as the last before it.
    smoothness : float
        The weight on changes from one period's factor and bias to the next, as a multiple of their
        ridge. Its root is about the number of periods that are smoothed over.
    max_iter : int
    tol : float
        Stop once a sweep lowers the objective by less than this share.
    random_state : int, generator or None

    Attributes
    ----------
    ids_, factors_, biases_ : lists with an array for each column
        The last two have a row for each id, and then one for the unseen. Biases are in the ratings'
        units, and so is the product of the factors and the core.
    core_ : array, or None for CP
    intercept_, ridge_, context_ridge_ : float
    n_iter_ : int
    loss_curve_ : array

    Examples
    --------
    >>> X = [("ann", "jazz"), ("ann", "folk"), ("bob", "jazz"), ("bob", "folk"), ("bob", "punk")]
    >>> X += [("cy", "jazz")]
    >>> model = Recommender().fit(X, [5, 2, 5, 1, 4, 4])
    >>> model.recommend([["cy"]], k=2).ids.tolist()
    [['punk', 'folk']]
    """

    def __init__(
        self,
        rank: Any = None,
        *,
        model: str = "cp",
        ridge: float | str = "auto",
        context_ridge: float | str = "auto",
        bias_ridge: float | str | None = "auto",
        time: int | str | None = None,
        smoothness: float = 10.0,
        max_iter: int = 300,
        tol: float = 2e-4,
        random_state: Any = 0,
    ) -> None:
        self.rank = rank
        self.model = model
        self.ridge = ridge
        self.context_ridge = context_ridge
        self.bias_ridge = bias_ridge
        self.time = time
        self.smoothness = smoothness
        self.max_iter = max_iter
        self.tol = tol
        self.random_state = random_state

    def _ranks(self, order: int) -> list[int]:
        tucker = as_choice(self.model, ("cp", "tucker"), "model") == "tucker"
        if tucker and np.ndim(self.rank) == 1:
            if len(self.rank) != order:
                raise ValueError(f"rank must list {order} ranks, one a column; got {self.rank}")
            return [as_count(each, "rank") for each in self.rank]
        rank = (8 if tucker else 32) if self.rank is None else as_count(self.rank, "rank")
        return [rank, rank] + [min(rank, 3) if tucker else rank] * (order - 2)

    def _time_column(self, order: int) -> int | None:
        names, at = list(getattr(self, "feature_names_in_", ())), self.time
        if isinstance(at, str):
            at = names.index(at) if at in names else 0
        if at is not None and (at := as_mode(at, order, "time")) < 2:
            raise ValueError(f"time must name a column after the user and item; got {self.time!r}")
        return at

    def _entries(self, columns: Any) -> Entries:
        sizes = [len(each) + 1 for each in self._names]
        pairs = map(places, self._pairs, _pair_keys(columns, sizes))
        return Entries([*columns, *pairs], sizes + [len(p) + 1 for p in self._pairs], len(columns))

    def _numbered(self, given: Any) -> list[Any]:
        return [names(column) for names, column in zip(self._names, given, strict=True)]

    def fit(self, X: Any, y: Any) -> Self:
        """Learn from ratings `y`. A row of `X` may occur more than once."""
        generator, smoothness = begin(self), as_number(self.smoothness, "smoothness")
        ridges = as_penalty(self.ridge, "ridge"), as_penalty(self.context_ridge, "context_ridge")
        on_bias = math.inf if self.bias_ridge is None else as_penalty(self.bias_ridge, "bias_ridge")
        given = id_columns(X, "X")
        ratings, order = _as_ratings(y, given[0]), len(given)
        if order < 2:
            raise ValueError("X needs a column of users and one of items; got 1 feature(s)")
        validate_data(self, X, skip_check_array=True)
        ranks, time = self._ranks(order), self._time_column(order)

        self._names = [Vocabulary(ids, ordered=at == time) for at, ids in enumerate(given)]
        columns = self._numbered(given)
        sizes = [len(each) + 1 for each in self._names]
        self._pairs = list(map(np.unique, _pair_keys(columns, sizes)))
        self._rated, self._range = columns[:2], (ratings.min(), ratings.max())
        width = np.ptp(ratings)  # Squares of the ratings themselves could overflow.
        self._centre, self._unit = ratings.mean(), width * (ratings / width).std() if width else 1.0

        entries = self._entries(columns)
        links = [smoothness * (at == time) for at in range(len(entries.sizes))]
        ratings, bias_ridges = (ratings - self._centre) / self._unit, [on_bias or 5.0] * len(links)
        plan = Plan(entries, ratings, ranks, self.model == "tucker", links, bias_ridges)
        plan = plan if on_bias else plan.with_learnt_bias_ridges()
        self.ridge_, self.context_ridge_, start = plan.chosen(*ridges, generator)
        sweep = plan.sweep(self.ridge_, self.context_ridge_)
        run = iterate(sweep, start, self.tol, self.max_iter, window=2)
        self._taste, self._bias_priors = run.state, sweep.biases
        for factor in self._taste.factors:
            factor[-1] = factor[:-1].mean(axis=0)
        self._publish()
        conclude(self, run)
        return self

    def _publish(self) -> None:
        taste, order = self._taste, len(self._names)
        self.ids_, self.core_ = [each.ids for each in self._names], taste.core
        self.factors_ = [taste.factors[0] * self._unit, *taste.factors[1:]]
        self.biases_ = [bias * self._unit for bias in taste.biases[:order]]
        self.intercept_ = float(self._centre + taste.mean * self._unit)

    def predict(self, X: Any) -> Any:
        """Return the ratings expected."""
        given = self._columns(X)
        entries = self._entries(self._numbered(given))
        found = offsets(self._taste, entries) + interactions(self._taste, entries)
        return np.clip(self._centre + self._unit * found, *self._range)

    def recommend(self, X: Any, k: int = 10, *, exclude_rated: bool = True) -> Suggestions:
        """Return the `k` items with the highest predictions.

        Parameters
        ----------
        X : table with the columns of `fit` but for the items
        k : int
        exclude_rated : bool
            Whether to leave out what the user has rated, in any context.

        Returns
        -------
        ids, scores : arrays of shape (n, k)
            The best first. Scores are not clipped. Where no item is left, they are None and −inf.
        """
        users, *contexts = self._columns_but(1, X)
        columns = self._numbered([users, [None] * len(users), *contexts])
        taste, names = self._taste, self._names[1]
        picks = features(taste, columns, 1)
        rows = math.prod(factor[column] for column, factor in zip(*picks, strict=True))
        queries = np.column_stack([rows, np.ones(len(users))])
        table = np.column_stack([taste.factors[1], taste.biases[1] - taste.biases[1][-1]])[:-1]
        known = Known(self._rated[0], self._rated[1], len(names)) if exclude_rated else None
        ids, scores = suggest(queries, table, names, k, known, columns[0])
        scores += offsets(taste, self._entries(columns))[:, None]
        return Suggestions(ids, self._centre + self._unit * scores)

    def fold_in(self, X: Any, y: Any) -> Self:
        """Return a copy that also knows some new users, fitted to their ratings alone."""
        given = self._columns(X)
        ratings, old = (_as_ratings(y, given[0]) - self._centre) / self._unit, self._names[0]
        if seen := [each for each in given[0] if each in old.numbers]:
            raise ValueError(f"fold_in takes new users only, and {seen[0]!r} is known; call fit")
        new = copy.copy(self)
        new._names = [Vocabulary(given[0]), *self._names[1:]]
        columns, sizes = new._numbered(given), [len(each) + 1 for each in new._names]
        new._pairs = list(map(np.unique, _pair_keys(columns, sizes)))
        entries, taste = new._entries(columns), self._taste
        own = [0, *range(len(given), len(entries.sizes))]  # The tables of biases that users own.

        biases, priors = list(taste.biases), list[Any]([None] * len(taste.biases))
        for at in own:
            biases[at], priors[at] = np.zeros(entries.sizes[at]), self._bias_priors[at]
        users, *others = taste.factors
        start = taste._replace(biases=biases, factors=[users[[-1] * sizes[0]], *others])
        sweep = Sweep(
            entries, ratings, priors, [Prior(self.ridge_), *[None] * len(others)], whole=False
        )
        found = iterate(sweep, start, 1e-7, 300, window=1).state

        for at in own:
            biases[at] = np.concatenate([taste.biases[at][:-1], found.biases[at]])
        users = np.concatenate([users[:-1], found.factors[0][:-1], users[-1:]])
        new._taste = taste._replace(biases=biases, factors=[users, *others])
        new._names[0] = old.followed_by(new._names[0])
        keys = zip(self._pairs, new._pairs, sizes[2:], strict=True)
        new._pairs = [np.append(before, after + len(old) * size) for before, after, size in keys]
        rated = np.stack([columns[0] + len(old), columns[1]])[:, columns[1] < sizes[1] - 1]
        new._rated = list(np.concatenate([self._rated, rated], axis=1))
        new._publish()
        return new
