"""Completion of a knowledge base of (head, relation, tail) triples."""

from typing import Any, Self

import numpy as np
from sklearn.utils.validation import validate_data

from polyad.algebra.arguments import as_choice, as_count, as_number
from polyad.algebra.blocks import spans
from polyad.estimators._ids import (
    BLOCK,
    IdEstimator,
    Known,
    Suggestions,
    Vocabulary,
    id_columns,
    suggest,
)
from polyad.estimators._options import begin, conclude
from polyad.methods.learners.stepping import iterate
from polyad.methods.learners.triples import SCORES, Epoch, Softmax, Tables


class KnowledgeBase(IdEstimator):
    """Infer missing facts from a low-rank model of the head × relation × tail tensor.

    Training follows Lacroix, Usunier and Obozinski (2018): each fact asks for its tail, and through
    an inverse relation for its head, under a softmax over the entities. It runs in single
    precision, and neither its time for a fact nor a batch's memory grows with the entities.

    Parameters
    ----------
    rank : int
        For ComplEx, the number of complex components.
    model : {"complex", "cp", "rescal"}
        The score: ``Re Σ h r conj(t)``; ``Σ h r t``, with other rows for heads than for tails; or
        ``hᵀ R t``.
    n3 : float
        The weight of the cubed moduli of each fact's parameters. Graphs with only a few facts to an
        entity want about 0.1.
    negatives : int
        How many entities a batch samples beside its own, to stand for the rest in the softmax.
        With no more entities than this, the softmax is exact.
    batch_size : int
    learning_rate : float
        Of Adagrad.
    max_iter : int
        The most epochs.
    tol : float
        Stop once five epochs lower the objective by less than this share each. Zero runs them all.
    random_state : int, generator or None

    Attributes
    ----------
    entities_, relations_ : arrays of objects
        The ids.
    head_factor_, tail_factor_ : arrays with a row for each entity
        The same but for CP. With ComplEx, ``.view(np.complex64)`` gives the complex numbers.
    relation_factor_ : array with a row for each relation, then for each inverse
    n_iter_ : int
    loss_curve_ : array
        The mean objective in each epoch.

    Examples
    --------
    >>> facts = [(who, "likes", "football") for who in ("ann", "bob", "cy")]
    >>> facts += [(who, "is", "american") for who in ("ann", "bob")]
    >>> base = KnowledgeBase(rank=4, tol=0, max_iter=50).fit(facts)
    >>> base.top_tails([("cy", "is")], k=1).ids.tolist()
    [['american']]
    """

    def __init__(
        self,
        rank: int = 64,
        *,
        model: str = "complex",
        n3: float = 0.01,
        negatives: int = 1024,
        batch_size: int = 256,
        learning_rate: float = 0.1,
        max_iter: int = 500,
        tol: float = 1e-3,
        random_state: Any = 0,
    ) -> None:
        self.rank = rank
        self.model = model
        self.n3 = n3
        self.negatives = negatives
        self.batch_size = batch_size
        self.learning_rate = learning_rate
        self.max_iter = max_iter
        self.tol = tol
        self.random_state = random_state

    def fit(self, X: Any, y: None = None) -> Self:
        """Learn from true facts: a table of head, relation and tail, with ids of any type."""
        score = SCORES[as_choice(self.model, SCORES, "model")]
        widths, generator = score.widths(as_count(self.rank, "rank")), begin(self)
        options = as_number(self.n3, "n3"), as_count(self.negatives, "negatives")
        pace = (
            as_count(self.batch_size, "batch_size"),
            as_number(self.learning_rate, "learning_rate", 1e-12),
        )
        heads, relations, tails = id_columns(X, "X", 3)
        if y is not None:
            raise ValueError("every row of X is taken as a true fact; leave y out")
        validate_data(self, X, skip_check_array=True)
        self._entities, self._relations = Vocabulary(heads + tails), Vocabulary(relations)
        self._score, self._facts = score, self._both_ways(heads, relations, tails)[0]

        size = len(self._entities)
        shapes = zip((score.roles * size, 2 * len(self._relations)), widths, strict=True)
        tables = Tables(*(1e-3 * generator.standard_normal(s, np.float32) for s in shapes))
        epoch = Epoch(Softmax(score, size, *options), self._facts, *pace, generator)
        start = tables, Tables(*map(np.zeros_like, tables))
        run = iterate(epoch, start, self.tol, self.max_iter, window=5)
        self.entities_, self.relations_ = self._entities.ids, self._relations.ids
        self.tail_factor_, self.head_factor_ = tables.entities[:size], tables.entities[-size:]
        self.relation_factor_ = tables.relations
        conclude(self, run)
        return self

    def _both_ways(self, heads: Any, relations: Any, tails: Any) -> tuple[Any, Any]:
        """Return the facts whose ids were all seen, then their inverses; and which those are."""
        facts = np.stack([self._entities(heads), self._relations(relations), self._entities(tails)])
        size, count = len(self._entities), len(self._relations)
        seen = (facts < [[size], [count], [size]]).all(axis=0)
        facts = facts.T[seen].astype(np.int64)
        return np.concatenate([facts, facts[:, ::-1] + (0, count, 0)]), seen

    def _queries(self, facts: Any) -> Any:
        return self._score.query(self.head_factor_[facts[:, 0]], self.relation_factor_[facts[:, 1]])

    def _blocks(self, count: int, width: int = 1) -> Any:
        width = max(width, self.relation_factor_.shape[1])
        return spans(count, max(BLOCK // width, 32)) if count else ()

    def _keys(self, facts: Any) -> Any:
        return facts[:, 0].astype(np.int64) * len(self.relation_factor_) + facts[:, 1]

    def _known(self, *more: Any) -> Known:
        facts = np.concatenate([self._facts, *more])
        return Known(self._keys(facts), facts[:, 2], len(self._entities))

    def score_samples(self, X: Any) -> Any:
        """Return each triple's score, the mean of its two directions; zero with an unseen id."""
        facts, seen = self._both_ways(*self._columns(X, 3))
        both, scores = np.empty(len(facts)), np.zeros(len(seen))
        for span in self._blocks(len(facts)):
            both[span] = np.vecdot(self._queries(facts[span]), self.tail_factor_[facts[span, 2]])
        scores[seen] = both.reshape(2, -1).mean(axis=0)
        return scores

    def ranks(self, X: Any, known: Any = None) -> Any:
        """Return the filtered rank of each fact's tail, and of its head, among all entities.

        Parameters
        ----------
        X : table of shape (n, 3)
        known : table of shape (any, 3), optional
            More true facts. These, the training facts and the rest of `X` do not compete.

        Returns
        -------
        array of shape (n, 2)
            From 1. Tied entities share the mean of their places, and a fact with an unseen id
            ranks at infinity.
        """
        facts, seen = self._both_ways(*self._columns(X, 3))
        tables = [] if known is None else [self._columns_but(None, known, "known")]
        more = (self._both_ways(*columns)[0] for columns in tables)
        true, both = self._known(facts, *more), np.empty(len(facts))
        for span in self._blocks(len(facts), len(self._entities)):
            scores = self._queries(facts[span]) @ self.tail_factor_.T
            own = np.take_along_axis(scores, facts[span, 2:], axis=1)
            scores[true.of(self._keys(facts[span]))] = -np.inf
            both[span] = 1 + ((scores > own).sum(axis=1) + (scores >= own).sum(axis=1)) / 2
        ranks = np.full((len(seen), 2), np.inf)
        ranks[seen] = both.reshape(2, -1).T
        return ranks

    def score(self, X: Any, y: None = None, known: Any = None) -> float:
        """Return the filtered mean reciprocal rank of true facts. See `ranks`."""
        return float(np.mean(1 / self.ranks(X, known)))

    def top_tails(self, X: Any, k: int = 10, *, exclude_known: bool = True) -> Suggestions:
        """Return the `ids` and `scores` of the best tails, for rows of head and relation."""
        heads, relations = self._columns_but(2, X)
        return self._top(heads, relations, False, k, exclude_known)

    def top_heads(self, X: Any, k: int = 10, *, exclude_known: bool = True) -> Suggestions:
        """Return the `ids` and `scores` of the best heads, for rows of relation and tail."""
        relations, tails = self._columns_but(0, X)
        return self._top(tails, relations, True, k, exclude_known)

    def _top(self, given: Any, relations: Any, inverse: bool, k: int, exclude: bool) -> Suggestions:
        facts, seen = self._both_ways(given, relations, given)
        if not seen.all():
            at = int(np.argmin(seen))
            raise ValueError(f"{given[at]!r} or {relations[at]!r} was not seen in fit")
        facts = np.split(facts, 2)[inverse]
        queries = np.concatenate([self._queries(facts[span]) for span in self._blocks(len(facts))])
        known = self._known() if exclude else None
        return suggest(queries, self.tail_factor_, self._entities, k, known, self._keys(facts))
