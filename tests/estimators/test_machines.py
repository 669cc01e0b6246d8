import itertools

import numpy as np
import pytest
from scipy import sparse
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from sklearn.utils.estimator_checks import parametrize_with_checks

import polyad as pa
from polyad.estimators import (
    FactorizationMachineClassifier,
    FactorizationMachineRegressor,
    MultilinearClassifier,
)
from polyad.methods.learners import polynomials as poly

CLASSIFIERS = [FactorizationMachineClassifier, MultilinearClassifier]
ALL = [FactorizationMachineRegressor, *CLASSIFIERS]


@parametrize_with_checks([kind(2, alpha=1.0, tol=1e-2) for kind in ALL])
def test_scikit_learn_checks(estimator, check):
    check(estimator)


def planted(rng, count=4000):
    """Return two categories of 30 levels, their indicators, and an interaction of rank 2."""
    ids, factors = rng.integers(30, size=(count, 2)), rng.normal(size=(2, 30, 2))
    factors -= factors.mean(axis=1, keepdims=True)
    clean = np.vecdot(factors[0, ids[:, 0]], factors[1, ids[:, 1]])
    return ids, OneHotEncoder().fit_transform(ids), clean / clean.std()


@pytest.mark.parametrize("noise", [0.05, 1.0])
def test_regression_learns_what_a_linear_model_cannot(rng, noise):
    _, X, clean = planted(rng)
    y = clean + noise * rng.normal(size=len(clean))
    model = FactorizationMachineRegressor().fit(X[:3000], y[:3000])
    assert np.std(model.predict(X[3000:]) - clean[3000:]) < 0.4 * noise  # 0.24 at the true rank.
    assert Ridge().fit(X[:3000], y[:3000]).score(X[3000:], clean[3000:]) < 0.05


@pytest.mark.parametrize("kind", CLASSIFIERS)
def test_classification_learns_what_a_linear_model_cannot(rng, kind):
    _, X, clean = planted(rng)
    y = clean > 0
    assert kind().fit(X[:3000], y[:3000]).score(X[3000:], y[3000:]) > 0.95
    assert LogisticRegression().fit(X[:3000], y[:3000]).score(X[3000:], y[3000:]) < 0.62


@pytest.mark.parametrize("kind", CLASSIFIERS)
def test_parity_of_three_needs_degree_three(rng, kind):
    X = rng.choice([-1.0, 1.0], size=(900, 8))
    y = X[:, :3].prod(axis=1)
    scores = [kind(degree=d).fit(X[:600], y[:600]).score(X[600:], y[600:]) for d in (2, 3)]
    assert scores[0] < 0.65
    assert scores[1] > 0.99


def test_attributes_give_the_sum_over_products(rng):
    X = rng.normal(size=(80, 5)) * (rng.random((80, 5)) < 0.7) * [1, 10, 0.1, 3, 1]
    y = 7 + X[:, 0] * X[:, 1] * (1 + X[:, 4])
    model = FactorizationMachineRegressor(3, degree=3, alpha=0.1).fit(sparse.csr_array(X), y)
    expected = model.intercept_ + X @ model.coef_[0]
    for degree, (factor,) in enumerate(model.factors_, 2):
        for chosen in map(list, itertools.combinations(range(5), degree)):
            weight = model.target_scale_ * factor[chosen].prod(axis=0).sum()
            expected += weight * X[:, chosen].prod(axis=1)
    np.testing.assert_allclose(model.predict(X), expected, atol=1e-9)

    model = MultilinearClassifier(2, degree=3, alpha=0.5).fit(X, np.digitize(y, [6, 8]))
    ones = np.column_stack([X, np.ones(80)])
    weights = np.einsum("cir,cjr,ckr->cijk", *model.factors_)
    expected = np.einsum("cijk,ni,nj,nk->nc", weights, ones, ones, ones)
    assert np.abs(expected).max() > 1
    expected += model.intercept_ + X @ model.coef_.T
    np.testing.assert_allclose(model.decision_function(X), expected, atol=1e-9)


@pytest.mark.parametrize("terms", [poly.Anova(2), poly.Anova(4), poly.Multilinear(3)])
@pytest.mark.parametrize(
    ("loss", "outputs"), [(poly.squared, 1), (poly.logistic, 1), (poly.logistic, 3)]
)
def test_gradient_matches_finite_differences(rng, terms, loss, outputs):
    polynomial, X = (
        poly.Polynomial(terms, outputs, 2),
        sparse.random_array((30, 6), density=0.8, rng=rng),
    )
    targets = rng.integers(max(outputs, 2), size=30)
    descent = poly.Descent(polynomial, loss, polynomial.powers(X.tocsr()), targets, 0.3)
    point, way = rng.normal(size=(2, 7, polynomial.width))
    change = descent.at(point + 1e-6 * way).value - descent.at(point - 1e-6 * way).value
    assert np.vdot(descent.at(point).gradient, way) == pytest.approx(change / 2e-6, rel=1e-6)


def test_units_and_storage_do_not_matter(rng):
    X = rng.normal(size=(300, 4)) * (rng.random((300, 4)) < 0.6)
    y, units = X[:, 0] * X[:, 1] + 0.1 * rng.normal(size=300), np.array([1e-9, 1, 1e6, 1e200])
    plain = FactorizationMachineRegressor(2).fit(X, y).predict(X)
    # Each entry is listed twice, as two halves.
    halves = sparse.csr_array(X * units / 2)
    listed = halves.data.repeat(2), halves.indices.repeat(2), halves.indptr * 2
    other = sparse.csr_array(listed, X.shape)
    found = FactorizationMachineRegressor(2).fit(other, 1e-12 * (y + 50)).predict(other)
    np.testing.assert_allclose(found * 1e12 - 50, plain, atol=5e-3)
    assert other.nnz == 2 * halves.nnz


def test_wide_features_stay_sparse(rng):
    X = sparse.random_array((20_000, 100_000), density=3e-5, rng=rng)  # 16 GB if dense.
    model = MultilinearClassifier(1, alpha=1.0, tol=0, max_iter=3).fit(X, np.arange(20_000) % 2)
    assert model.n_iter_ == 3
    assert model.score(X, np.arange(20_000) % 2) > 0.8


def test_pipeline_and_grid_search(rng):
    ids, _, clean = planted(rng, 1500)
    steps = make_pipeline(OneHotEncoder(), FactorizationMachineRegressor(alpha=1.0))
    search = GridSearchCV(steps, {"factorizationmachineregressor__rank": [1, 2]}, cv=2)
    assert search.fit(ids, clean).best_params_ == {"factorizationmachineregressor__rank": 2}


@pytest.mark.parametrize("kind", ALL)
def test_bad_options_and_early_stops(rng, kind):
    X, y = rng.normal(size=(20, 3)), np.arange(20) % 2
    for name, value in {"rank": 0, "degree": 1, "alpha": "best", "tol": -1, "max_iter": 0}.items():
        with pytest.raises(ValueError, match=name):
            kind(**{name: value}).fit(X, y)
    with pytest.warns(pa.ConvergenceWarning, match="max_iter"):
        kind(max_iter=2).fit(X, y)
