"""Factorization machines and multilinear classification."""

import dataclasses
import math
from typing import Any, ClassVar, Self

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted

from polyad.algebra.arguments import as_count
from polyad.algebra.blocks import spans
from polyad.estimators._options import as_penalty, begin, conclude
from polyad.estimators._samples import own_sparse, validated
from polyad.methods.learners.polynomials import (
    Anova,
    Descent,
    Loss,
    Multilinear,
    Polynomial,
    log_probabilities,
    logistic,
    squared,
)
from polyad.methods.learners.stepping import (
    Trial,
    best_penalty,
    held_out,
    iterate,
)

_OPTIONS = """Parameters
    ----------
    rank : int
        The components of each degree, for each output.
    degree : int
        The most features in a product, from 2.
    alpha : float or "auto"
        The weight of half the squared parameters, beside the loss summed over the samples. "auto"
        chooses on a held-out part of them. It applies with each feature scaled so that its
        non-zeros have a mean square of one, and with a numerical target scaled to unit variance.
    max_iter : int
        The most steps of L-BFGS.
    tol : float
        Stop once ten steps lower the objective by less than this share each.
    random_state : int, generator or None

    Attributes
    ----------
    intercept_ : array of shape (outputs,)
        There is one output, or with three classes or more, one for each.
    coef_ : array of shape (outputs, features)
    factors_ : array of shape (factors, outputs, features, rank)
    alpha_ : float
    n_iter_ : int
    loss_curve_ : array"""


def _documented(cls: Any) -> Any:
    cls.__doc__ = cls.__doc__ and cls.__doc__.replace("{options}", _OPTIONS)
    return cls


def _summable(X: Any) -> Any:
    return own_sparse(X) if sparse.issparse(X) else X


def _typical(X: Any) -> Any:
    """Return the root mean square of each feature's non-zeros, or one if it has none."""
    largest = abs(X).max(axis=0)
    largest = largest.toarray().ravel() if sparse.issparse(largest) else largest
    largest = np.where(largest > 1e-300, largest, 1.0)
    squares, counts = ((X * (1 / largest)) ** 2).sum(axis=0), (X != 0).sum(axis=0)
    return largest * np.sqrt(np.maximum(squares, 1) / np.maximum(counts, 1))


class _Machine(BaseEstimator):
    """What the polynomial models share."""

    _terms: ClassVar[type[Anova | Multilinear]] = Anova

    def __init__(
        self,
        rank: int = 8,
        *,
        degree: int = 2,
        alpha: float | str = "auto",
        max_iter: int = 2000,
        tol: float = 1e-4,
        random_state: Any = 0,
    ) -> None:
        self.rank = rank
        self.degree = degree
        self.alpha = alpha
        self.max_iter = max_iter
        self.tol = tol
        self.random_state = random_state

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def _scaled(self, X: Any) -> Any:
        scaled = X * (1 / self._scales)
        return scaled.tocsr() if sparse.issparse(scaled) else scaled

    def _fit(self, X: Any, targets: Any, loss: Loss, outputs: int) -> None:
        terms, generator = self._terms(as_count(self.degree, "degree", 2)), begin(self)
        polynomial = self._polynomial = Polynomial(terms, outputs, as_count(self.rank, "rank"))
        alpha, X = as_penalty(self.alpha, "alpha"), _summable(X)
        self._scales = _typical(X)
        X = self._scaled(X)
        whole, lengths = Descent(polynomial, loss, polynomial.powers(X), targets, 1.0), X**2
        lengths, seen = lengths.sum(axis=1), np.append(lengths.sum(axis=0) > 0, terms.constant)

        def start(earlier: Any) -> Any:
            noise = generator.standard_normal((len(seen), polynomial.width)) * seen[:, None]
            noise[:, :outputs] = 0
            noise /= math.sqrt(lengths.mean() + 1)
            return 0.15 * self.degree * noise if earlier is None else earlier + 0.05 * noise

        held, earlier = None if alpha else held_out(len(targets), generator), None
        if held is not None:
            parts = (
                {"powers": polynomial.powers(X[each]), "targets": targets[each]}
                for each in (~held, held)
            )
            kept, judge = (dataclasses.replace(whole, **part) for part in parts)
            # About the spectral norm of the gradient that pure noise would give the interactions.
            largest = math.sqrt(np.max((X**2).T @ lengths) + 1)
            best = best_penalty(lambda a, e: _trial(kept, judge, a, start(e)), largest, 3.0, 9)
            alpha, earlier = best.penalty, best.state if best.alive else None
        self.alpha_ = alpha or 1.0
        whole = dataclasses.replace(whole, alpha=self.alpha_)
        run = iterate(whole, whole.start(start(earlier)), self.tol, self.max_iter, window=10)
        self._parameters = run.state.parameters
        linear, *factors = polynomial.split(self._parameters / np.append(self._scales, 1)[:, None])
        self.coef_, self.intercept_ = linear[:-1].T, linear[-1]
        stacked = np.reshape(factors, (len(factors), len(linear), outputs, self.rank))
        self.factors_ = stacked.swapaxes(1, 2)[:, :, : None if terms.constant else -1]
        conclude(self, run)

    def _outputs(self, X: Any) -> Any:
        check_is_fitted(self)
        X = validated(self, X, reset=False, accept_sparse="csr", dtype=np.float64)
        X, polynomial = self._scaled(_summable(X)), self._polynomial
        blocks = (polynomial.powers(X[span]) for span in spans(X.shape[0], max(2**16, X.shape[1])))
        return np.concatenate([polynomial(powers, self._parameters)[0] for powers in blocks])


def _trial(kept: Descent, judge: Descent, alpha: float, start: Any) -> Trial:
    descent, polynomial = dataclasses.replace(kept, alpha=alpha), kept.polynomial
    found = iterate(descent, descent.start(start), 3e-4, 200, window=10).state.parameters
    components = polynomial.terms(kept.powers, polynomial.split(found)[1:])[0]
    alive = bool(components.var(axis=0).sum() > 1e-3)
    return Trial(
        kept.loss(polynomial(judge.powers, found)[0], judge.targets)[0], alpha, found, alive
    )


@_documented
class FactorizationMachineRegressor(RegressorMixin, _Machine):
    """Least squares on features and their products, whose weights have low rank (Rendle, 2010).

    Features i < j interact with the weight ``Σ_r V[i, r] V[j, r]``, and each higher degree has a
    factor of its own (Blondel et al., 2016). A step costs the non-zeros times the rank. The
    prediction is ``intercept_ + X @ coef_.T`` plus `target_scale_` times the interactions.

    {options}
    target_scale_ : float

    Examples
    --------
    >>> X = np.random.default_rng(0).normal(size=(300, 4))
    >>> y = X[:, 0] * X[:, 1]
    >>> FactorizationMachineRegressor(rank=2).fit(X[:200], y[:200]).score(X[200:], y[200:]) > 0.99
    True
    """

    def fit(self, X: Any, y: Any) -> Self:
        """Learn from dense or sparse features."""
        X, y = validated(self, X, y, accept_sparse="csr", dtype=np.float64, y_numeric=True)
        y = y.astype(np.float64)
        self._centre = y.mean()
        self.target_scale_ = float(_typical((y - self._centre)[:, None])[0])
        self._fit(X, (y - self._centre) / self.target_scale_, squared, 1)
        self.coef_ = self.coef_ * self.target_scale_
        self.intercept_ = self.intercept_ * self.target_scale_ + self._centre
        return self

    def predict(self, X: Any) -> Any:
        """Return the targets expected."""
        return self._outputs(X)[:, 0] * self.target_scale_ + self._centre


class _Classifier(ClassifierMixin, _Machine):
    """Logistic regression on a polynomial."""

    def fit(self, X: Any, y: Any) -> Self:
        """Learn from dense or sparse features."""
        X, y = validated(self, X, y, accept_sparse="csr", dtype=np.float64)
        check_classification_targets(y)
        classes, numbers = np.unique(y, return_inverse=True)
        if len(classes) < 2:
            raise ValueError(f"y must hold two classes or more; got one class, {classes[0]!r}")
        self._fit(X, numbers, logistic, len(classes) if len(classes) > 2 else 1)
        self.classes_ = classes
        return self

    def decision_function(self, X: Any) -> Any:
        """Return each class's score, or with two classes the log-odds of the second."""
        outputs = self._outputs(X)
        return outputs[:, 0] if outputs.shape[1] == 1 else outputs

    def predict_log_proba(self, X: Any) -> Any:
        """Return the logarithm of each class's probability."""
        return log_probabilities(self._outputs(X))

    def predict_proba(self, X: Any) -> Any:
        """Return each class's probability."""
        return np.exp(self.predict_log_proba(X))

    def predict(self, X: Any) -> Any:
        """Return the likeliest classes."""
        likeliest = self.predict_log_proba(X).argmax(axis=1)
        return self.classes_[likeliest]


@_documented
class FactorizationMachineClassifier(_Classifier):
    """Logistic regression on the model of `FactorizationMachineRegressor`.

    {options}
    classes_ : array

    Examples
    --------
    >>> X, y = [[0, 0], [0, 1], [1, 0], [1, 1]] * 10, ["no", "yes", "yes", "no"] * 10
    >>> FactorizationMachineClassifier(alpha=0.1).fit(X, y).predict([[0, 1], [1, 1]]).tolist()
    ['yes', 'no']
    """


@_documented
class MultilinearClassifier(_Classifier):
    """Logistic regression on the outer power of ``[x, 1]``, whose weights are a CP model.

    The score is linear in x, plus ``Σ_r Π_m (factors_[m, output, :, r] @ [x, 1])``; so each factor
    has one more row than there are features. Unlike a factorization machine's, it has powers of
    single features. A step costs the non-zeros times the rank times the degree.

    {options}
    classes_ : array

    Examples
    --------
    >>> X = np.random.default_rng(0).normal(size=(400, 2))
    >>> inside = (X**2).sum(axis=1) < 1.4
    >>> MultilinearClassifier().fit(X[:300], inside[:300]).score(X[300:], inside[300:]) > 0.95
    True
    """

    _terms = Multilinear
