"""Multilinear discriminant subspace learning."""

from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.base import ClassifierMixin
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.utils.multiclass import check_classification_targets

from polyad.algebra.scaling import scaled_to_one
from polyad.estimators.decomposition import Projector
from polyad.estimators.regression import LowRank
from polyad.methods.supervised.regression import fit_tucker


class MultilinearDiscriminant(ClassifierMixin, Projector, LowRank):
    """Find a small basis for each mode in which the classes lie apart, and classify there.

    The bases maximise ``trace(inverse(total scatter) @ between-class scatter)`` of the samples'
    cores. That is a Tucker regression on weighted indicators of the classes, so it alternates
    least squares and converges. Linear discriminant analysis then classifies the cores.

    Parameters
    ----------
    rank : int or sequence of int
        The size of the basis, for all modes of a sample or for each.
    alpha, shape, n_init, tol, max_iter, random_state
        As for `TuckerRegressor`.

    Attributes
    ----------
    factors_ : tuple of arrays
        An orthonormal (size, rank) basis for each mode of a sample.
    n_parameters_ : int
        The entries of the bases, and the classifier's coefficients and intercepts.
    classes_, rank_, shape_, n_features_in_, n_iter_

    Examples
    --------
    >>> from polyad.estimators import MultilinearDiscriminant
    >>> X, y = np.random.default_rng(0).normal(size=(100, 6, 6)), np.arange(100) % 2
    >>> X[y == 1, :3, :3] += 3
    >>> model = MultilinearDiscriminant(1).fit(X, y)
    >>> model.score(X, y), model.transform(X).shape
    (1.0, (100, 1))
    """

    def fit(self, X: Any, y: Any) -> Self:
        """Learn the bases and the classifier."""
        samples, y = self._training(X, y, ensure_min_samples=2)
        check_classification_targets(y)
        classes, codes, counts = np.unique(y, return_inverse=True, return_counts=True)
        if not 1 < len(classes) < len(y):
            raise ValueError(
                "y must have 2 classes or more, and fewer classes than samples; "
                f"got {len(classes)} class(es)"
            )
        indicators = (codes[:, None] == np.arange(len(classes))) / np.sqrt(counts)
        ranks = self._tucker_ranks(len(classes))
        model, _ = self._regress(fit_tucker, samples, indicators.astype(samples.dtype), ranks)
        self.factors_ = tuple(model.orthogonalized().signed().matrices.values())
        cores, self._peak = scaled_to_one(self._cores(samples).astype(np.float64))
        # A trace of shrinkage covers directions in which no class varies.
        rule = LinearDiscriminantAnalysis(solver="lsqr", shrinkage=1e-9)
        self._origin = cores.mean(axis=0)
        self._rule, self.classes_ = rule.fit(cores - self._origin, y), classes
        self.n_parameters_ = sum(a.size for a in (*self.factors_, rule.coef_, rule.intercept_))
        return self

    def _by_rule(self, method: str, X: Any) -> NDArray[Any]:
        cores = self._cores(self._new(X)) / self._peak - self._origin
        answer: NDArray[Any] = getattr(self._rule, method)(cores)
        return answer

    def decision_function(self, X: Any) -> NDArray[Any]:
        """Return each class's score, or with two classes the log-odds of the second."""
        return self._by_rule("decision_function", X)

    def predict(self, X: Any) -> NDArray[Any]:
        """Return the likeliest classes."""
        return self._by_rule("predict", X)

    def predict_proba(self, X: Any) -> NDArray[Any]:
        """Return the probability of each class."""
        return self._by_rule("predict_proba", X)
