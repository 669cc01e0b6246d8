"""Topics, from the co-occurrences of words."""

from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils.validation import check_is_fitted, check_non_negative

from polyad.algebra.arguments import as_choice, as_count
from polyad.errors import needing
from polyad.estimators._options import random_state_of
from polyad.estimators._samples import own_sparse, validated
from polyad.methods.learners.cooccurrence import Cooccurrence
from polyad.methods.learners.moments import symmetric_terms, warn_unidentified
from polyad.methods.learners.topics import proportions_of, tucker_basis, word_chances
from polyad.methods.learners.volume import widest_mixing

# How many words at a time each method looks at.
_ORDERS = {"cp": 3, "tucker": 3, "anchor-free": 2}


class TopicModel(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):
    """Topics of a documents × words matrix of counts, learnt from co-occurrences.

    The co-occurrences are only ever multiplied by thin matrices, through the sparse counts.
    Fractional entries, such as tf-idf, are taken as frequencies, and their scale has no effect.

    Parameters
    ----------
    n_components : int
        The number of topics.
    method : {"anchor-free", "cp", "tucker"}
        "cp" takes each document to have one topic, and fits a symmetric CP to the triples of words.
        The others let documents mix topics, with any correlation. "anchor-free" factors the pairs,
        and "tucker" the pairs and triples together. Both choose the topics that leave their own
        co-occurrences the least volume, which needs no word that belongs to one topic alone.
    random_state : int, generator or None

    Attributes
    ----------
    components_ : ndarray of shape (n_components, n_features)
        Each topic's distribution over the words. No probability is exactly zero.
    weights_ : ndarray of shape (n_components,)
        Each topic's share of the corpus, in descending order.
    core_ : ndarray
        The chances that words drawn from one document have given topics: a matrix for
        "anchor-free", and a cube for the others. Noise can make entries negative.
    identified_ : bool
        Whether every topic stands above the sampling noise.

    Examples
    --------
    >>> rng = np.random.default_rng(0)
    >>> topics = np.array([[0.6, 0.4, 0, 0], [0, 0.2, 0.3, 0.5]])
    >>> counts = rng.multinomial(40, rng.dirichlet([0.6, 0.3], 2000) @ topics)
    >>> model = TopicModel(2).fit(counts)
    >>> model.components_.round(1)
    array([[0.6, 0.4, 0. , 0. ],
           [0. , 0.2, 0.3, 0.5]])
    >>> model.transform([[30, 20, 0, 0]]).round(1)
    array([[1., 0.]])
    """

    def __init__(
        self, n_components: int = 10, *, method: str = "anchor-free", random_state: Any = 0
    ) -> None:
        self.n_components = n_components
        self.method = method
        self.random_state = random_state

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = tags.input_tags.positive_only = True
        return tags

    def _counts(self, X: Any, *, reset: bool) -> Any:
        X = validated(self, X, accept_sparse="csr", dtype=np.float64, reset=reset)
        check_non_negative(X, "TopicModel")
        counts = own_sparse(X)
        if reset:
            self._whole = bool(np.all(counts.data == np.round(counts.data)))
            self._unit = 1.0 if self._whole else counts.data.mean()
        counts.data /= self._unit
        return counts

    def fit(self, X: Any, y: Any = None) -> Self:
        """Learn the topics from sparse or dense counts. `y` is ignored."""
        count = as_count(self.n_components, "n_components")
        as_choice(self.method, list(_ORDERS), "method")
        counts = self._counts(X, reset=True)
        moments = Cooccurrence(counts, _ORDERS[self.method], whole=self._whole)
        # The dense products are thin, and alternate between NumPy's BLAS and SciPy's, whose idle
        # threads would spin against each other.
        with needing("threadpoolctl", "sklearn").threadpool_limits(1, "blas"):
            basis, mixing = self._factor(moments)
        dual = basis @ np.linalg.pinv(mixing).T
        core = moments.cube(dual) if _ORDERS[self.method] == 3 else dual.T @ moments.pairs(dual)
        # Topics beyond the rank of the moments get the corpus's frequencies, and no weight.
        topics = np.tile(moments.frequencies, (count, 1))
        topics[: len(core)] = np.maximum((basis @ mixing).T * moments.spread, 0)
        weights = np.zeros(count)
        weights[: len(core)] = np.maximum(moments.frequencies / moments.spread @ dual, 1e-6)
        # Clipping leaves zeros, and one such word would rule a topic out.
        topics += 0.01 * moments.frequencies + 0.1 / (counts.sum() + counts.shape[1])
        order = np.argsort(-weights, kind="stable")
        self.components_ = (topics / topics.sum(axis=1, keepdims=True))[order]
        self.weights_ = weights[order] / weights.sum()
        self.core_ = np.pad(core, (0, count - len(core)))[np.ix_(*[order] * core.ndim)]
        self._n_features_out = count
        return self

    def _factor(self, moments: Cooccurrence) -> tuple[Any, Any]:
        """Return an orthonormal basis of the topics, and their coordinates in it."""
        count, random = self.n_components, random_state_of(self)
        values, basis = moments.subspace(count, random)
        found = 1 + np.count_nonzero(values[1:] > moments.noise())
        self.identified_ = bool(found == count)
        if not self.identified_:
            why = f"{found} stand above the noise; lower n_components, or add documents"
            warn_unidentified(count, "topics", why)
        if self.method == "cp":
            roots = np.sqrt(values)
            mixing = roots[:, None] * symmetric_terms(moments.cube(basis / roots), random)[1]
            return basis, mixing / (moments.spread @ basis @ mixing)
        if self.method == "tucker":
            basis = tucker_basis(moments, basis)
        return basis, widest_mixing(basis, moments.spread, random)

    def transform(self, X: Any) -> Any:
        """Return each document's proportions of the topics. An empty one gets `weights_`."""
        check_is_fitted(self)
        return proportions_of(self._counts(X, reset=False), self.components_, self.weights_)

    def score(self, X: Any, y: Any = None) -> float:
        """Return the mean log probability of half of the words, given the other half.

        Words are scored apart from those that set the proportions, so more topics need not score
        higher. The halves are the same in every call.
        """
        check_is_fitted(self)
        counts = self._counts(X, reset=False)
        seen, draws = counts.copy(), np.ceil(counts.data).astype(np.int64)
        seen.data = counts.data * (np.random.default_rng(0).binomial(draws, 0.5) / draws)
        hidden = counts.data - seen.data
        proportions = proportions_of(seen, self.components_, self.weights_)
        chances = word_chances(counts, proportions, self.components_)
        return float(hidden @ np.log(chances) / (hidden.sum() or 1))
