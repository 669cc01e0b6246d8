"""N-way partial least squares."""

import dataclasses
from typing import Any, Self

from polyad.algebra.arguments import as_like
from polyad.backend import Array
from polyad.compat.tensorly._options import stopping
from polyad.compat.tensorly.backend._functions import reshape
from polyad.compat.tensorly.metrics.regression import R2_score
from polyad.compat.tensorly.regression._base import Estimator
from polyad.methods.supervised.pls import partial_least_squares


@dataclasses.dataclass(eq=False)
class CP_PLSR(Estimator):
    """After `fit`, `X_factors` and `Y_factors` hold the scores and then the unit loadings."""

    n_components: int
    tol: float = 1e-9
    n_iter_max: int = 100
    random_state: Any = None
    verbose: bool = False

    def fit(self, X: Any, Y: Any) -> Self:
        """Learn from samples, and a vector or a matrix of targets."""
        model = self._model = partial_least_squares(
            X, Y, self.n_components, **stopping(self.tol, self.n_iter_max)
        )
        scores, target_scores = self.transform(X, Y)
        self.X_factors, self.Y_factors = [scores, *model.weights], [target_scores, model.loadings]
        self.X_mean_, self.Y_mean_, self.coef_ = (
            model.sample_mean,
            model.target_mean,
            model.coefficients,
        )
        self.X_shape_, self.Y_shape_ = (
            (scores.shape[0], *each.shape) for each in (self.X_mean_, self.Y_mean_)
        )
        return self

    def _targets(self, Y: Any) -> Array:
        targets = as_like(Y, self._model.loadings, "Y")
        targets = reshape(targets, (targets.shape[0], -1))
        if targets.shape[1] != self._model.loadings.shape[0]:
            raise ValueError(
                f"Y must have {self._model.loadings.shape[0]} columns; got {targets.shape[1]}"
            )
        return targets

    def predict(self, X: Any) -> Array:
        """Return a matrix of targets."""
        return self._model.predict(X)

    def transform(self, X: Any, Y: Any = None) -> Any:
        """Return the scores of samples, and with targets theirs too."""
        scores = self._model.scores(X)
        return (
            scores if Y is None else (scores, self._model.target_scores(scores, self._targets(Y)))
        )

    def fit_transform(self, X: Any, Y: Any) -> Any:
        """Learn, and return both kinds of scores."""
        return self.fit(X, Y).transform(X, Y)

    def score(self, X: Any, Y: Any) -> Array:
        """Return the share of the targets' squares, about the fitted mean, that is predicted."""
        return R2_score(self._targets(Y) - self.Y_mean_, self.predict(X) - self.Y_mean_)
