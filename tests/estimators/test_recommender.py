import pickle
import tracemalloc

import numpy as np
import pandas as pd
import pytest
import sklearn
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.utils.estimator_checks import parametrize_with_checks

import polyad as pa
from polyad.estimators import Recommender

SIZES = (30, 25, 4)


@parametrize_with_checks([Recommender(2, ridge=1.0, context_ridge=0.1, tol=1e-2)])
def test_scikit_learn_checks(estimator, check):
    if sklearn.__version__.startswith("1.6.") and "positive_only" in repr(check):
        pytest.skip("in scikit-learn 1.6 this check itself fails on ids, before it fits")
    check(estimator)


def planted(rng, count=2400, noise=0.1, model="cp"):
    """Return ids, ratings and their clean part, where the context can reverse a taste."""
    X = rng.integers(SIZES, size=(count, 3))
    rows = [rng.normal(size=(size, 2))[ids] for size, ids in zip(SIZES, X.T, strict=True)]
    core = rng.normal(size=(2, 2, 2)) if model == "tucker" else np.eye(2)[:, :, None] * np.eye(2)
    clean = np.einsum("abc,na,nb,nc->n", core, *rows)
    clean = clean / clean.std() + rng.normal(size=30)[X[:, 0]] / 2 + 3
    return X, clean + noise * rng.normal(size=count), clean


@pytest.mark.parametrize("noise", [0.1, 0.6])
@pytest.mark.parametrize("model", ["cp", "tucker"])
def test_context_is_learnt(rng, model, noise):
    X, y, clean = planted(rng, noise=noise, model=model)
    clean = clean.clip(y[:2000].min(), y[:2000].max())  # As predictions are.
    errors = [
        np.std(Recommender(4, model=model).fit(x[:2000], y[:2000]).predict(x[2000:]) - clean[2000:])
        for x in (X, X[:, :2])
    ]
    assert errors[0] < 0.6 * noise
    assert errors[0] < errors[1] / 2


@pytest.mark.parametrize("model", ["cp", "tucker"])
def test_attributes_give_the_predictions_and_the_objective_falls(rng, model):
    X, y, _ = planted(rng, 600)
    found = Recommender(3, model=model, ridge=1, context_ridge=0.01, bias_ridge=None, time=2)
    found.fit(X, y)
    core = np.eye(3)[:, :, None] * np.eye(3) if model == "cp" else found.core_
    rows = [factor[ids] for factor, ids in zip(found.factors_, X.T, strict=True)]
    expected = found.intercept_ + np.einsum("abc,na,nb,nc->n", core, *rows)
    np.testing.assert_allclose(found.predict(X), np.clip(expected, y.min(), y.max()))
    assert np.diff(found.loss_curve_).max() < 1e-12


def test_a_reversing_context_is_found_with_no_rank_to_spare(rng):
    X, y, _ = planted(rng, 1500)
    assert Recommender(2).fit(X[:750], y[:750]).score(X[750:], y[750:]) > 0.9


def test_without_context_it_solves_the_nuclear_norm_problem(rng):
    ratings = rng.normal(size=(20, 15))
    ratings -= ratings.mean(axis=0)
    ratings /= ratings.std()
    left, values, right = np.linalg.svd(ratings, full_matrices=False)
    X = np.argwhere(np.ones((20, 15)))
    model = Recommender(10, ridge=5.0, bias_ridge=None, tol=1e-12, max_iter=2000)
    expected = left * np.maximum(values - 5, 0) @ right
    np.testing.assert_allclose(
        model.fit(X, ratings.ravel()).predict(X), expected.ravel(), atol=1e-3
    )


def test_smoothness_helps_where_periods_are_thin(rng):
    X = rng.integers((20, 15, 300), size=(2500, 3))
    wave = np.sin(X[:, 2] / 40)
    clean = wave + (1 + wave) * rng.normal(size=20)[X[:, 0]] * rng.normal(size=15)[X[:, 1]]
    y = clean + 0.7 * rng.normal(size=2500)
    rough, smooth = (Recommender(2, time=time).fit(X[:2000], y[:2000]) for time in (None, 2))
    errors = [np.std(model.predict(X[2000:]) - clean[2000:]) for model in (rough, smooth)]
    assert errors[1] < 0.75 * errors[0]
    future, last = smooth.predict([[3, 4, 9000], [3, 4, 299]])
    assert future == last


def test_units_and_kinds_of_id_do_not_matter(rng):
    X, y, _ = planted(rng, 500)
    table = pd.DataFrame({"who": [f"u{i:02}" for i in X[:, 0]], "what": X[:, 1] + 2**60})
    table["day"] = pd.Timestamp("2020-01-01") + pd.to_timedelta(X[:, 2], unit="D")
    before, plain = table.copy(), Recommender(2, time=2).fit(X, y).predict(X)
    model = pickle.loads(pickle.dumps(Recommender(2, time="day").fit(table, 1e200 * (y - 9))))
    np.testing.assert_allclose(
        model.predict(table.astype({"day": "M8[ns]"})) / 1e200 + 9, plain, atol=1e-5
    )
    pd.testing.assert_frame_equal(table, before)
    mixed = Recommender().fit([[1, "a"], ["1", "a"], [(0, 1), "b"]], [1, 5, 3])
    assert mixed.predict([[1, "a"]]) < mixed.predict([["1", "a"]])


@pytest.mark.parametrize("model", ["cp", "tucker"])
def test_recommendations_are_the_best_unrated_items(rng, model):
    X, y, _ = planted(rng, 900)
    found = Recommender(2, model=model, ridge=2, context_ridge=0.01).fit(X, y)
    asked = [[0, 1], [7, 3], [99, 2], [7, 99]]
    for (user, context), ids, scores in zip(asked, *found.recommend(asked, 25), strict=True):
        left = np.setdiff1d(np.arange(25), X[X[:, 0] == user, 1])
        expected = found.predict([[user, item, context] for item in ids[: len(left)]])
        assert sorted(ids[: len(left)]) == list(left)
        assert (np.diff(scores[: len(left)]) <= 0).all()
        np.testing.assert_allclose(np.clip(scores[: len(left)], y.min(), y.max()), expected)
        assert set(ids[len(left) :]) <= {None}
    assert None not in found.recommend(asked, 25, exclude_rated=False).ids


@pytest.mark.parametrize("model", ["cp", "tucker"])
def test_new_users(rng, model):
    X, y, clean = planted(rng, model=model)
    old, early = X[:, 0] < 25, np.arange(len(y)) < 1200
    found = Recommender(3, model=model).fit(X[old], y[old])
    cold = found.predict(X[~old & ~early])
    wider = found.fold_in(X[~old & early], y[~old & early])
    assert np.std(wider.predict(X[~old & ~early]) - clean[~old & ~early]) < 0.1
    np.testing.assert_array_equal(found.predict(X[~old & ~early]), cold)
    np.testing.assert_allclose(wider.predict(X[old]), found.predict(X[old]))
    assert not set(wider.recommend([[27, 0]], 1).ids[0]) & set(X[early & (X[:, 0] == 27), 1])
    average = found.predict([[user, 3, 1] for user in range(25)]).mean()
    assert found.predict([[99, 3, 1]])[0] == pytest.approx(average, abs=0.02)
    with pytest.raises(ValueError, match="new users only"):
        found.fold_in(X, y)


def test_memory_is_linear(rng):
    X, model = (
        rng.integers(10**6, size=(15_000, 3)),
        Recommender(2, ridge=1, context_ridge=1, tol=0.1),
    )
    y = rng.normal(size=len(X))
    tracemalloc.start()
    model.fit(X, y).predict(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 30e6  # Users × items would be 1.8 GB.


def test_pipeline_and_grid_search(rng):
    X, y, _ = planted(rng, 1500)
    steps = make_pipeline(FunctionTransformer(lambda x: x.astype(str)), Recommender(2))
    search = GridSearchCV(steps, {"recommender__ridge": [1.0, 1000.0]}, cv=2).fit(X, y)
    assert search.best_params_ == {"recommender__ridge": 1.0}
    assert search.best_score_ > 0.9


def test_bad_input_and_early_stops(rng):
    X, y, _ = planted(rng, 40)
    bad = {"rank": 0, "model": "tt", "ridge": 0, "bias_ridge": "x", "time": 1, "smoothness": -1}
    for name, value in [*bad.items(), ("time", "day"), ("time", 3)]:
        with pytest.raises(ValueError, match=name):
            Recommender(**{name: value}).fit(X, y)
    for hole in (None, np.nan, pd.NA, pd.NaT):
        with pytest.raises(ValueError, match="column 1"):
            Recommender().fit([["a", "b"], ["a", hole]], [1, 2])
    with pytest.raises(ValueError, match="2 columns"):
        Recommender().fit(X, y).recommend(X)
    with pytest.warns(pa.ConvergenceWarning, match="max_iter"):
        Recommender(max_iter=1).fit(X, y)
    assert Recommender().fit(X, np.full(40, 4)).predict(X) == pytest.approx(4)
