"""Measures of predictions, over all entries or along an axis."""

from typing import Any

from polyad.algebra.arguments import as_companions
from polyad.backend import Array, backend_of


def _mean_product(a: Any, b: Any, axis: Any, centred: bool = False) -> Array:
    a, b = as_companions([a, b], "the arrays")
    mean = backend_of(a).xp.mean
    if centred:
        a, b = (each - mean(each, axis=axis, keepdims=True) for each in (a, b))
    return mean(a * b, axis=axis)


def _cosine(a: Any, b: Any, axis: Any, centred: bool) -> Array:
    ab, aa, bb = (_mean_product(*pair, axis, centred) for pair in ((a, b), (a, a), (b, b)))
    return ab / (aa * bb) ** 0.5


def MSE(y_true: Array, y_pred: Array, axis: Any = None) -> Array:
    """Return the mean squared error."""
    y_true, y_pred = as_companions([y_true, y_pred], "the arrays")
    return _mean_product(*[abs(y_true - y_pred)] * 2, axis=axis)  # type: ignore[misc]


def RMSE(y_true: Array, y_pred: Array, axis: Any = None) -> Array:
    """Return its root."""
    return MSE(y_true, y_pred, axis) ** 0.5


def R2_score(X_original: Array, X_predicted: Array) -> Array:
    """Return one less the squared error, as a share of the squared norm. Nothing is centred."""
    return 1 - MSE(X_original, X_predicted) / MSE(X_original, 0)


def covariance(y_true: Array, y_pred: Array, axis: Any = None) -> Array:
    """Return the mean product of the deviations from the means."""
    return _mean_product(y_true, y_pred, axis, True)


def variance(y: Array, axis: Any = None) -> Array:
    """Return the mean squared deviation."""
    return covariance(y, y, axis)


def standard_deviation(y: Array, axis: Any = None) -> Array:
    """Return its root."""
    return variance(y, axis) ** 0.5


def correlation(y_true: Array, y_pred: Array, axis: Any = None) -> Array:
    """Return Pearson's correlation."""
    return _cosine(y_true, y_pred, axis, True)


def reflective_correlation_coefficient(y_true: Array, y_pred: Array, axis: Any = None) -> Array:
    """Return the same without centring."""
    return _cosine(y_true, y_pred, axis, False)
