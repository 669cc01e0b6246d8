"""Linear regression on tensors, with coefficients of low rank."""

import math
from collections.abc import Callable
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.base import (
    ClassNamePrefixFeaturesOutMixin,
    MultiOutputMixin,
    RegressorMixin,
    TransformerMixin,
)

from polyad.algebra.arguments import as_count, as_generator, as_number
from polyad.algebra.scaling import unit_columns
from polyad.algebra.truncation import as_ranks, feasible_ranks
from polyad.engine.driver import Controls
from polyad.engine.fit import Fit
from polyad.estimators._samples import TensorEstimator
from polyad.methods.supervised.pairs import Pairs, Standard
from polyad.methods.supervised.pls import partial_least_squares
from polyad.methods.supervised.regression import fit_cp, fit_tucker


class LowRank(TensorEstimator):
    """The options of an estimator that regresses with coefficients of low rank."""

    def __init__(
        self,
        rank: Any = 2,
        *,
        alpha: float = 1.0,
        shape: Any = None,
        n_init: int | Literal["auto"] = "auto",
        tol: float = 1e-3,
        max_iter: int = 1000,
        random_state: Any = 0,
    ) -> None:
        self.rank, self.alpha, self.shape, self.n_init = rank, alpha, shape, n_init
        self.tol, self.max_iter, self.random_state = tol, max_iter, random_state

    def _starts(self, count: int, rank: Any) -> int:
        if not (isinstance(self.n_init, str) and self.n_init == "auto"):
            return as_count(self.n_init, "n_init")
        # Local minima appear once the samples are few for the entries of the factors.
        scarce = count < 6 * np.sum(np.multiply(self.shape_, rank))
        return 4 if scarce and len(self.shape_) > 1 else 1

    def _regress(
        self, method: Callable[..., Fit[Any]], samples: Any, targets: Any, rank: Any
    ) -> tuple[Any, NDArray[Any]]:
        """Return the coefficients' model, in the units given, and the samples' mean."""
        alpha, starts = as_number(self.alpha, "alpha"), self._starts(len(samples), rank)
        controls = Controls(self.tol, as_count(self.max_iter, "max_iter"), False)
        x, y = Standard.of(np.ascontiguousarray(samples), "X"), Standard.of(targets, "y")
        generator = as_generator(self.random_state)
        fit = method(Pairs.standard(x, y, alpha), rank, generator, controls, starts)
        self.n_iter_ = fit.iterations
        return fit.model.scaled(y.spread / x.spread), x.mean

    def _tucker_ranks(self, targets: int) -> tuple[int, ...]:
        """Return the ranks, clipped to what the coefficients can have."""
        ranks = as_ranks(self.rank, len(self.shape_), "mode of a sample")
        return tuple(feasible_ranks([*ranks, None], (*self.shape_, targets))[:-1])


class _Linear(MultiOutputMixin, RegressorMixin, TensorEstimator):
    """A regressor with `coef_` and `intercept_`."""

    def _coefficients(self, samples: NDArray[Any], targets: NDArray[Any]) -> Any:
        """Fit a matrix of targets. Return the coefficients, targets last, and the samples' mean."""
        raise NotImplementedError

    def fit(self, X: Any, y: Any) -> Self:
        """Learn from samples, and one target for each or a row of them."""
        # The solvers find NaN and inf in a pass that they make anyway.
        samples, y = self._training(
            X, y, multi_output=True, y_numeric=True, ensure_all_finite=False, ensure_min_samples=2
        )
        if not isinstance(y, np.ndarray):
            raise TypeError("y is sparse; convert it to a dense array")
        columns = y.reshape(len(y), -1).astype(np.float64)
        # Each target counts alike, whatever its units.
        targets, units = unit_columns(columns - columns[0] - (columns - columns[0]).mean(axis=0))
        coefficients, mean = self._coefficients(samples, targets.astype(samples.dtype))
        rows = coefficients.reshape(mean.size, -1).T * units[:, None]
        intercept = columns.mean(axis=0) - rows @ mean.ravel()
        self.coef_ = rows.reshape(*y.shape[1:], *self.shape_).astype(samples.dtype)
        self.intercept_ = intercept.astype(samples.dtype).reshape(y.shape[1:])[()]
        return self

    def predict(self, X: Any) -> NDArray[Any]:
        """Return the targets of some samples."""
        rows = self._new(X).reshape(-1, self.n_features_in_)
        coefficients = self.coef_.reshape(*np.shape(self.intercept_), -1)
        predictions: NDArray[Any] = rows @ coefficients.T + self.intercept_
        return predictions


class CPRegressor(_Linear, LowRank):
    """Linear regression whose coefficients are a CP model (Zhou, Li and Zhu, 2013).

    Several targets form one more mode of that model.

    Parameters
    ----------
    rank : int
        The number of components.
    alpha : float
        The ridge on the factors' entries. It applies once `X` as a whole and each target are
        centred and have a root mean square of one, so it does not depend on their units.
    shape : tuple of int, optional
        The shape of a sample, where `X` has one row for each.
    n_init : int or "auto"
        How many starts to try: one from the covariance of `X` and `y`, and then random ones.
        "auto" is 4 with fewer than 6 samples for each entry of the factors, and otherwise 1.
    tol : float
        Stop when a sweep changes the squared predictions by less than this share of the objective.
    max_iter : int
    random_state : int, generator or None

    Attributes
    ----------
    coef_ : array of shape `shape_`, or (targets, *shape_)
    intercept_ : float or array
    factors_ : tuple of arrays
        A (size, rank) matrix of unit columns for each mode of a sample.
    shape_, n_features_in_, n_iter_

    Examples
    --------
    >>> from polyad.estimators import CPRegressor
    >>> X = np.random.default_rng(0).normal(size=(80, 10, 10))
    >>> y = X[:, :5, :5].sum(axis=(1, 2))
    >>> CPRegressor(1).fit(X[:60], y[:60]).score(X[60:], y[60:]) > 0.99
    True
    """

    def _coefficients(self, samples: NDArray[Any], targets: NDArray[Any]) -> Any:
        if targets.shape[1] == 1 and samples.ndim > 2:
            targets = targets[:, 0]
        # No tensor of this shape has a higher rank.
        shape = (*self.shape_, *targets.shape[1:])
        rank = min(as_count(self.rank, "rank"), math.prod(shape) // max(shape))
        model, mean = self._regress(fit_cp, samples, targets, rank)
        self.factors_ = model.normalized().factors[: len(self.shape_)]
        return model.to_dense(), mean


class TuckerRegressor(_Linear, LowRank):
    """Linear regression whose coefficients are a Tucker model (Li, Xu, Zhou and Li, 2018).

    Several targets share the factors, and each has its own core.

    Parameters
    ----------
    rank : int or sequence of int
        One rank for all modes of a sample, or one for each.
    alpha, shape, n_init, tol, max_iter, random_state
        As for `CPRegressor`. The ridge is on the core too.

    Attributes
    ----------
    factors_ : tuple of arrays
        An orthonormal (size, rank) basis for each mode of a sample.
    coef_, intercept_, shape_, n_features_in_, n_iter_
        As for `CPRegressor`.

    Examples
    --------
    >>> from polyad.estimators import TuckerRegressor
    >>> X = np.random.default_rng(0).normal(size=(200, 6, 5, 4))
    >>> model = TuckerRegressor((2, 2, 1)).fit(X, X[:, 0, 0, 0] + X[:, 1, 1, 0])
    >>> model.coef_[:2, :2, 0].round(1) + 0
    array([[1., 0.],
           [0., 1.]])
    """

    def _coefficients(self, samples: NDArray[Any], targets: NDArray[Any]) -> Any:
        ranks = self._tucker_ranks(targets.shape[1])
        model, mean = self._regress(fit_tucker, samples, targets, ranks)
        self.factors_ = tuple(model.orthogonalized().signed().matrices.values())
        return model.to_dense(), mean


class NPLS(ClassNamePrefixFeaturesOutMixin, TransformerMixin, _Linear):
    """N-way partial least squares (Bro, 1996): a regressor, and a transformer to its scores.

    The samples are centred, and the targets are centred and scaled.

    Parameters
    ----------
    n_components : int
    shape : tuple of int, optional
        The shape of a sample, where `X` has one row for each.
    tol, max_iter, random_state
        For the search for each component, as in `polyad.tucker`. Matrices with one target, and
        vectors, need no search.

    Attributes
    ----------
    factors_ : tuple of arrays
        The weights: a (size, n_components) matrix of unit columns for each mode of a sample.
    y_loadings_ : array of shape (targets, n_components)
    coef_, intercept_, shape_, n_features_in_, n_iter_
        As for `CPRegressor`.

    Examples
    --------
    >>> from polyad.estimators import NPLS
    >>> amounts = np.arange(5.0)
    >>> X = pa.outer([amounts, [1.0, 2], [3.0, 1, 2]])
    >>> NPLS(1).fit(X, amounts).predict(2 * X[3:]).round(6)
    array([6., 8.])
    """

    def __init__(
        self,
        n_components: int = 2,
        *,
        shape: Any = None,
        tol: float = 1e-6,
        max_iter: int = 1000,
        random_state: Any = 0,
    ) -> None:
        self.n_components, self.shape, self.tol = n_components, shape, tol
        self.max_iter, self.random_state = max_iter, random_state

    def _coefficients(self, samples: NDArray[Any], targets: NDArray[Any]) -> Any:
        count, most = as_count(self.n_components, "n_components"), self.n_features_in_
        if count > min(len(samples), most):
            raise ValueError(
                f"n_components={count} is above n_samples={len(samples)} or n_features={most}"
            )
        controls = {"tol": self.tol, "max_iter": self.max_iter, "progress": False}
        model = partial_least_squares(
            samples, targets, count, seed=as_generator(self.random_state), **controls
        )
        self.factors_, self.y_loadings_ = model.weights, model.loadings
        self.n_iter_, self._n_features_out = model.iterations, count
        self._rotations = model.rotations().reshape(most, count)
        self._centre = model.sample_mean.ravel() @ self._rotations
        return self._rotations @ model.coefficients @ model.loadings.T, model.sample_mean

    def transform(self, X: Any) -> NDArray[Any]:
        """Return the samples' scores."""
        rows = self._new(X).reshape(-1, self.n_features_in_)
        scores: NDArray[Any] = rows @ self._rotations - self._centre
        return scores.astype(rows.dtype, copy=False)
