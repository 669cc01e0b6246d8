"""A mixture of Gaussians as an estimator."""

from typing import Any, Self

import numpy as np
from scipy.special import logsumexp, softmax
from sklearn.base import BaseEstimator, DensityMixin
from sklearn.cluster import KMeans
from sklearn.utils import check_scalar
from sklearn.utils.validation import check_is_fitted

from polyad.algebra.arguments import as_count, as_number
from polyad.estimators._options import random_state_of
from polyad.estimators._samples import validated
from polyad.methods.learners.mixture import (
    Mixture,
    UnidentifiedError,
    by_moments,
    from_shares,
    refined,
)
from polyad.methods.learners.moments import warn_unidentified


class MomentMixture(DensityMixin, BaseEstimator):
    """A mixture of spherical Gaussians, each with its own variance, learnt from moments.

    The third moment is taken only within the span of the means, where it has ``n_components**3``
    entries, and its symmetric CP gives the components. This needs no start. It does need as many
    features as components, and means that are affinely independent: no three on a line, no four in
    a plane. Otherwise the fit warns, and k-means stands in for the moments.

    Parameters
    ----------
    n_components : int
    refine : bool
        Whether to go on from the moments' estimate to the nearest maximum of the likelihood, by EM.
    tol : float
        EM stops when a step gains less than this in the mean log-likelihood.
    max_iter : int
        The most steps of EM.
    random_state : int, generator or None

    Attributes
    ----------
    weights_ : ndarray of shape (n_components,)
        The components' probabilities, in descending order.
    means_ : ndarray of shape (n_components, n_features)
    variances_ : ndarray of shape (n_components,)
        The variance of each feature within a component.
    identified_ : bool
        Whether the moments determined the mixture.
    n_iter_ : int
        The steps of EM that were taken.

    Examples
    --------
    >>> rng = np.random.default_rng(0)
    >>> X = rng.normal(size=(4000, 3))
    >>> X[:1000, 0] += 5
    >>> mixture = MomentMixture(2).fit(X)
    >>> mixture.weights_.round(2), abs(mixture.means_[:, 0].round())
    (array([0.75, 0.25]), array([0., 5.]))
    """

    def __init__(
        self,
        n_components: int = 2,
        *,
        refine: bool = True,
        tol: float = 1e-5,
        max_iter: int = 500,
        random_state: Any = 0,
    ) -> None:
        self.n_components = n_components
        self.refine = refine
        self.tol = tol
        self.max_iter = max_iter
        self.random_state = random_state

    def fit(self, X: Any, y: Any = None) -> Self:
        """Learn the mixture from the rows of `X`. `y` is ignored."""
        count, most = (
            as_count(self.n_components, "n_components"),
            as_count(self.max_iter, "max_iter"),
        )
        tol = as_number(self.tol, "tol")
        check_scalar(self.refine, "refine", (bool, np.bool_))
        X = validated(self, X, dtype=np.float64, ensure_min_samples=max(2, count))
        centre = X.mean(axis=0)
        X = X - centre
        unit = np.sqrt(np.einsum("ij,ij->", X, X) / X.size) if X.any() else 1.0
        if not 1e-140 < unit < 1e140:
            raise ValueError("X is too large or too small for its variances to be held; rescale it")
        X /= unit
        mixture, self.n_iter_ = self._start(X), 0
        if self.refine:
            mixture, self.n_iter_ = refined(X, mixture, tol, most)
        order = np.argsort(-mixture.weights, kind="stable")
        self.weights_ = mixture.weights[order]
        self.means_ = centre + unit * mixture.means[order]
        self.variances_ = unit**2 * mixture.variances[order]
        return self

    def _start(self, X: Any) -> Mixture:
        count, random = self.n_components, random_state_of(self)
        self.identified_ = True
        if count == 1:
            return from_shares(X, np.ones((len(X), 1)))
        try:
            return by_moments(X, count, random)
        except UnidentifiedError as reason:
            warn_unidentified(count, "components", f"{reason}. k-means is used in their place")
        self.identified_ = False
        labels = KMeans(count, n_init=4, random_state=random).fit_predict(X)
        return from_shares(X, np.eye(count)[labels])

    def _log_joint(self, X: Any) -> Any:
        check_is_fitted(self)
        X = validated(self, X, dtype=np.float64, reset=False)
        centre = self.weights_ @ self.means_
        return Mixture(self.weights_, self.means_ - centre, self.variances_).log_joint(X - centre)

    def predict(self, X: Any) -> Any:
        """Return the likeliest component of each sample."""
        return self._log_joint(X).argmax(axis=1)

    def fit_predict(self, X: Any, y: Any = None) -> Any:
        """Learn the mixture, and return the likeliest component of each sample."""
        return self.fit(X).predict(X)

    def predict_proba(self, X: Any) -> Any:
        """Return the probability of each component, given each sample."""
        return softmax(self._log_joint(X), axis=1)

    def score_samples(self, X: Any) -> Any:
        """Return the log density at each sample."""
        return logsumexp(self._log_joint(X), axis=1)

    def score(self, X: Any, y: Any = None) -> float:
        """Return the mean log density of the samples."""
        return float(self.score_samples(X).mean())
