"""Decompositions as transformers."""

import math
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils.validation import check_array, check_is_fitted

from polyad.algebra.arguments import as_count
from polyad.algebra.contractions import multiply_axes
from polyad.algebra.products import khatri_rao_rows
from polyad.constraints.stack import by_mode
from polyad.estimators._samples import TensorEstimator
from polyad.methods.cp.api import cp
from polyad.methods.tucker.api import tucker


class Reducer(ClassNamePrefixFeaturesOutMixin, TransformerMixin, TensorEstimator):
    """A transformer whose features stand for an approximation of each sample."""

    def _rebuilt(self, features: NDArray[Any]) -> Any:
        raise NotImplementedError

    def inverse_transform(self, X: Any) -> NDArray[Any]:
        """Return the samples that features stand for: flat, if those fitted were."""
        check_is_fitted(self)
        features = check_array(X, dtype=[np.float64, np.float32])
        if features.shape[1] != self._n_features_out:
            raise ValueError(f"X must have {self._n_features_out} columns; got {features.shape[1]}")
        samples: NDArray[Any] = self._rebuilt(features)
        return samples.reshape(len(features), *((-1,) if self._was_flat else self.shape_))


class Projector(Reducer):
    """A transformer that projects each mode of a sample on the columns of one of `factors_`."""

    factors_: tuple[NDArray[Any], ...]

    @property
    def rank_(self) -> tuple[int, ...]:
        """The shape of a sample's core."""
        return tuple(factor.shape[1] for factor in self.factors_)

    @property
    def _n_features_out(self) -> int:
        return math.prod(self.rank_)

    def _cores(self, samples: NDArray[Any]) -> NDArray[Any]:
        matrices = {m: f.T.astype(samples.dtype) for m, f in enumerate(self.factors_, 1)}
        cores: NDArray[Any] = multiply_axes(np.ascontiguousarray(samples), matrices)
        return cores.reshape(len(samples), -1)

    def _rebuilt(self, features: NDArray[Any]) -> Any:
        matrices = {m: f.astype(features.dtype) for m, f in enumerate(self.factors_, 1)}
        return multiply_axes(np.ascontiguousarray(features).reshape(-1, *self.rank_), matrices)

    def transform(self, X: Any) -> NDArray[Any]:
        """Return each sample's core, flattened in C order."""
        return self._cores(self._new(X))


class CP(Reducer):
    """Describe each sample by its scores on components of rank one.

    The samples are not centred. NaN marks a missing entry, in `fit` and in `transform`.

    Parameters
    ----------
    rank : int
        The number of components.
    shape : tuple of int, optional
        The shape of a sample, where `X` has one row for each.
    constraints, loss, tol, max_iter
        As in `polyad.cp`. Mode 0 lists the samples, and new scores meet its constraints too.
    n_init : int
        How many starts to try.
    random_state : int, generator or None

    Attributes
    ----------
    factors_ : tuple of arrays
        A (size, rank) matrix for each mode of a sample.
    components_ : array of shape (rank, *shape_)
        What a score of one stands for. Scores have the data's units, unless a constraint on mode 0
        fixes their scale.
    result_ : Fit
        The decomposition of the training samples.
    shape_, n_features_in_, n_iter_

    Examples
    --------
    >>> from polyad.estimators import CP
    >>> X = pa.outer([[1.0, 2, 3], [0.6, 0.8], [1.0, 0]])
    >>> CP(1).fit_transform(X).round(6).ravel()
    array([1., 2., 3.])
    """

    def __init__(
        self,
        rank: int = 2,
        *,
        shape: Any = None,
        constraints: Any = None,
        loss: Any = "gaussian",
        n_init: int = 1,
        tol: float | None = None,
        max_iter: int | None = None,
        random_state: Any = 0,
    ) -> None:
        self.rank, self.shape, self.constraints, self.loss = rank, shape, constraints, loss
        self.n_init, self.tol, self.max_iter = n_init, tol, max_iter
        self.random_state = random_state

    def fit(self, X: Any, y: Any = None) -> Self:
        """Learn the components. `y` is ignored."""
        # The decomposition refuses infinities itself, and so saves a pass.
        samples = self._training(X, ensure_all_finite=False)
        fit = self.result_ = cp(
            samples,
            self.rank,
            constraints=self.constraints,
            loss=self.loss,
            starts=as_count(self.n_init, "n_init"),
            seed=self.random_state,
            tol=self.tol,
            max_iter=self.max_iter,
            progress=False,
        )
        weights, terms = fit.model.weights, by_mode(self.constraints, samples.ndim)[0]
        free = all(term.scale_free for term in terms)
        self._units = weights if free else np.ones_like(weights)
        self.factors_, self.n_iter_ = fit.model.factors[1:], max(fit.iterations, 1)
        rows = khatri_rao_rows(self.factors_) * (1 if free else weights[:, None])
        self.components_, self._n_features_out = rows.reshape(-1, *self.shape_), len(rows)
        return self

    def transform(self, X: Any) -> NDArray[Any]:
        """Return the scores that fit each sample best."""
        samples = self._new(X, ensure_all_finite=False)
        scores: NDArray[Any] = self.result_.transform(samples) * self._units
        return scores.astype(samples.dtype, copy=False)

    def _rebuilt(self, features: NDArray[Any]) -> Any:
        return np.tensordot(features, self.components_.astype(features.dtype), 1)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags


class Tucker(Projector):
    """Describe each sample by its core in orthonormal bases that all samples share.

    The samples are not centred. On centred samples this is multilinear PCA.

    Parameters
    ----------
    rank : int, sequence of int, or None
        One rank for all modes of a sample, or one for each. By default it is 2, without `error`.
        Ranks are clipped to what the data allows.
    error : float, optional
        A bound on the relative error of the training samples, from which the ranks follow.
    shape : tuple of int, optional
        The shape of a sample, where `X` has one row for each.
    method, tol, max_iter
        As in `polyad.tucker`.
    random_state : int, generator or None

    Attributes
    ----------
    factors_ : tuple of arrays
        A (size, rank) basis for each mode of a sample.
    error_ : float
        The relative error of the training samples.
    rank_, shape_, n_features_in_, n_iter_

    Examples
    --------
    >>> from polyad.estimators import Tucker
    >>> X = np.random.default_rng(0).normal(size=(20, 48))
    >>> Tucker((3, 2), shape=(8, 6)).fit_transform(X).shape
    (20, 6)
    """

    def __init__(
        self,
        rank: Any = None,
        *,
        error: float | None = None,
        shape: Any = None,
        method: str = "auto",
        tol: float | None = None,
        max_iter: int | None = None,
        random_state: Any = 0,
    ) -> None:
        self.rank, self.error, self.shape, self.method = rank, error, shape, method
        self.tol, self.max_iter, self.random_state = tol, max_iter, random_state

    def fit(self, X: Any, y: Any = None) -> Self:
        """Learn the bases. `y` is ignored."""
        samples = self._training(X)
        fit = tucker(
            samples,
            2 if self.rank is None and self.error is None else self.rank,
            error=self.error,
            modes=range(1, samples.ndim),
            method=self.method,
            seed=self.random_state,
            tol=self.tol,
            max_iter=self.max_iter,
            progress=False,
        )
        model = fit.model.orthogonalized() if self.method == "cur" else fit.model
        self.factors_ = tuple(model.matrices.values())
        self.error_, self.n_iter_ = fit.error, max(fit.iterations, 1)
        return self
