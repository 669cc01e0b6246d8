import tracemalloc

import numpy as np
import pytest
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist
from sklearn.decomposition import PCA
from sklearn.mixture import GaussianMixture
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import parametrize_with_checks

import polyad as pa
from polyad.estimators import MomentMixture

WEIGHTS, DEVIATIONS = np.array([0.4, 0.3, 0.2, 0.1]), np.array([1.0, 0.7, 1.3, 0.9])


def planted(n, size=10, seed=0, distance=5):
    means = np.linalg.qr(np.random.default_rng(0).normal(size=(size, 4)))[0].T * distance / 2**0.5
    rng = np.random.default_rng(seed)
    labels = rng.choice(4, n, p=WEIGHTS)
    return means[labels] + DEVIATIONS[labels, None] * rng.normal(size=(n, size)), means


def error(model, means):
    squares = cdist(model.means_, means, "sqeuclidean")
    return np.sqrt(squares[linear_sum_assignment(squares)].mean())


@pytest.mark.filterwarnings("ignore::polyad.FitWarning")  # The checks' data is mostly noise.
@parametrize_with_checks([MomentMixture()])
def test_scikit_learn_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("refine", [False, True])
def test_the_error_falls_as_the_root_of_the_samples(refine):
    sizes, errors = [1000, 4000, 16000, 64000], []
    for n in sizes:
        draws = [planted(n, seed=seed) for seed in range(6)]
        errors.append(np.mean([error(MomentMixture(4, refine=refine).fit(X), M) for X, M in draws]))
    slope = np.polyfit(np.log(sizes), np.log(errors), 1)[0]
    print(f"errors {np.round(errors, 4)}, slope {slope:.3f}")
    assert -0.58 < slope < -0.42
    assert errors[-1] < 0.05


@pytest.mark.parametrize("size", [4, 40])
def test_moments_alone_give_weights_and_variances_of_overlapping_components(size):
    X, means = planted(200_000, size, distance=3)
    model = MomentMixture(4, refine=False).fit(X)
    assert model.identified_
    assert error(model, means) < 0.12
    np.testing.assert_allclose(model.weights_, WEIGHTS, atol=0.015)
    np.testing.assert_allclose(model.variances_, DEVIATIONS**2, rtol=0.1)


def test_two_equal_components_though_their_third_moment_is_zero(rng):
    means = np.array([[2.0, 0, 0], [-2, 0, 0]])
    X = np.repeat(means, 5000, axis=0) + rng.normal(size=(10000, 3))
    assert error(MomentMixture(2, refine=False).fit(X), means) < 0.08


@pytest.mark.parametrize("refine", [False, True])
@pytest.mark.parametrize(("unit", "origin"), [(1e-30, 0), (1e30, 0), (1, 1e7), (1, None)])
def test_units_and_origin_have_no_effect(refine, unit, origin):
    X, _ = planted(2000)
    origin = -X.mean(axis=0) if origin is None else origin
    moved = unit * X + origin
    moved.flags.writeable = False
    one, other = (MomentMixture(4, refine=refine).fit(data) for data in (X, moved))
    np.testing.assert_allclose((other.means_ - origin) / unit, one.means_, atol=1e-5)
    np.testing.assert_allclose(other.predict_proba(moved), one.predict_proba(X), atol=1e-4)


def test_it_reaches_the_likelihood_of_scikit_learn():
    X, _ = planted(3000)
    peer = GaussianMixture(4, covariance_type="spherical", tol=1e-7, n_init=3, random_state=0)
    ours = MomentMixture(4, tol=1e-7).fit(X)
    np.testing.assert_allclose(ours.score_samples(X), peer.fit(X).score_samples(X), atol=0.02)
    assert np.array_equal(ours.predict(X), ours.predict_proba(X).argmax(axis=1))


def test_high_dimension_takes_no_more_memory_than_a_copy():
    X, means = planted(600, 4000, distance=30)
    tracemalloc.start()
    model = MomentMixture(4).fit(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1.5 * X.nbytes
    assert error(model, means) < 1.2 * np.sqrt(np.mean(4000 * DEVIATIONS**2 / (600 * WEIGHTS)))


@pytest.mark.parametrize(("size", "reason"), [(2, "as many features"), (6, "1 stand above")])
def test_means_on_a_line_warn_and_are_still_found(rng, size, reason):
    means = np.outer([0, 8, 16], np.eye(size)[0])
    X = np.repeat(means, 500, axis=0) + rng.normal(size=(1500, size))
    with pytest.warns(pa.DegeneracyWarning, match=reason):
        model = MomentMixture(3).fit(X)
    assert not model.identified_
    assert error(model, means) < 0.25


def test_points_without_noise():
    X = np.repeat(np.eye(3), [5, 3, 2], axis=0)
    np.testing.assert_allclose(MomentMixture(3).fit(X).means_, np.eye(3), atol=1e-9)


def test_stopping_early_warns():
    with pytest.warns(pa.ConvergenceWarning, match="max_iter"):
        MomentMixture(4, max_iter=1).fit(planted(1000)[0])


@pytest.mark.parametrize(
    "bad",
    [{"n_components": 0}, {"n_components": 2.5}, {"tol": -1}, {"tol": np.nan}, {"refine": "no"}],
)
def test_bad_options_are_refused(bad):
    with pytest.raises((TypeError, ValueError), match=next(iter(bad))):
        MomentMixture(**bad).fit(planted(50)[0])


@pytest.mark.parametrize("unit", [1e-200, 1e200])
def test_variances_beyond_floating_point_are_refused(unit):
    with pytest.raises(ValueError, match="rescale"):
        MomentMixture(4).fit(unit * planted(50)[0])


def test_a_search_finds_the_number_of_components():
    grid = {"momentmixture__n_components": [1, 2, 3, 4]}
    search = GridSearchCV(make_pipeline(PCA(), MomentMixture()), grid, cv=2, error_score="raise")
    assert search.fit(planted(2000)[0]).best_params_ == {"momentmixture__n_components": 4}
