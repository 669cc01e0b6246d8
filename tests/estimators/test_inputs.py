"""What every estimator makes of masks, labels, column names and generators."""

import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn import base

import polyad as pa
from polyad import estimators as es

pytestmark = pytest.mark.filterwarnings("ignore::polyad.FitWarning")

RNG = np.random.default_rng(0)
COUNTS, TARGETS = RNG.poisson(2.0, (40, 3)), RNG.integers(2, size=40)
QUICK = {"rank": 2, "alpha": 1.0, "max_iter": 5}
SUPERVISED = [
    es.NPLS(),
    es.CPRegressor(**QUICK),
    es.TuckerRegressor(**QUICK),
    es.MultilinearDiscriminant(**QUICK),
    es.FactorizationMachineRegressor(**QUICK),
    es.FactorizationMachineClassifier(**QUICK),
    es.MultilinearClassifier(**QUICK),
    es.Recommender(2, max_iter=5),
]
OTHERS = [es.Tucker(), es.MomentMixture(), es.TopicModel(2), es.KnowledgeBase(2, max_iter=2)]


def named(estimators):
    return pytest.mark.parametrize("estimator", estimators, ids=lambda each: type(each).__name__)


def fitted(estimator, X, y=TARGETS, **options):
    y = y if estimator in SUPERVISED else None
    return base.clone(estimator).set_params(**options).fit(X, y)


def answers(estimator, X):
    method = next(m for m in ("predict", "transform", "score_samples") if hasattr(estimator, m))
    return getattr(estimator, method)(X)


@named(SUPERVISED + OTHERS)
def test_masked_entries_are_refused(estimator):
    masked = np.ma.masked_greater(COUNTS, 4)
    with pytest.raises(ValueError, match="NaN"):
        fitted(estimator, masked)
    with pytest.raises(ValueError, match="NaN"):
        answers(fitted(estimator, COUNTS), masked)


@named(SUPERVISED)
def test_masked_targets_are_refused(estimator):
    with pytest.raises(ValueError, match="NaN"):
        fitted(estimator, COUNTS, np.ma.masked_array(TARGETS, np.arange(40) < 3))


@named([*SUPERVISED, *OTHERS, es.CP()])
def test_a_generator_seeds_a_fit_of_a_frame_that_pickles(estimator):
    frame = pd.DataFrame(COUNTS, columns=list("abc"))
    first, second = (fitted(estimator, frame, random_state=np.random.default_rng(1)) for _ in "12")
    copy = pickle.loads(pickle.dumps(second))
    np.testing.assert_array_equal(answers(first, frame), answers(copy, frame))


@named([es.CP(max_iter=5), es.Tucker(), es.NPLS(), es.CPRegressor(**QUICK)])
def test_labelled_samples_are_put_in_the_fitted_order(estimator):
    X = RNG.normal(size=(40, 3, 3))
    labels = {"sample": np.arange(40), "nm": [1, 2, 3], "site": list("abc")}
    model = base.clone(estimator).fit(pa.Labelled(X, labels), X[:, 0, 1])
    others = {"site": list("abc"), "sample": np.arange(50, 55), "nm": [3, 2, 1]}
    shuffled = pa.Labelled(X[:5, ::-1].transpose(2, 0, 1), others)
    np.testing.assert_allclose(answers(model, shuffled), answers(model, X[:5]), atol=1e-9)
    with pytest.raises(ValueError, match="unknown label"):
        answers(model, pa.Labelled(X, labels | {"nm": [1, 2, 4]}))


def test_a_sparse_tensor_is_its_dense_form():
    X = COUNTS.reshape(10, 4, 3)
    sparse = pa.SparseTensor(np.argwhere(X), X[X > 0], X.shape)
    np.testing.assert_allclose(es.Tucker().fit_transform(sparse), es.Tucker().fit_transform(X))


def test_columns_out_of_place_are_refused():
    frame = pd.DataFrame(COUNTS, columns=list("abc"))
    ratings, facts = fitted(SUPERVISED[-1], frame), fitted(OTHERS[-1], frame)
    expected = ratings.recommend(COUNTS[:, ::2], 2).ids
    np.testing.assert_array_equal(ratings.recommend(frame[["a", "c"]], 2).ids, expected)
    for call in (
        lambda: ratings.recommend(frame[["c", "a"]], 2),
        lambda: facts.top_tails(frame[["c", "b"]], 2),
        lambda: facts.top_heads(frame[["a", "b"]], 2),
        lambda: facts.ranks(frame, known=frame[["c", "b", "a"]]),
    ):
        with pytest.raises(ValueError, match="in that order"):
            call()


def test_numbers_that_became_text_are_not_taken_for_new_ids():
    rows = [("ann", 1), ("ann", 2), ("bob", 1), ("bob", 3)]
    model = es.Recommender().fit(rows, [1, 2, 3, 4])
    with pytest.raises(ValueError, match="was fitted as"):
        model.predict(np.array(rows))
    assert model.predict([("ann", "new")]) == model.predict([("ann", 99)])


def test_a_time_is_one_id_in_any_unit():
    days = np.datetime64("2020-01-01") + COUNTS[:, 2]
    frame = pd.DataFrame({0: COUNTS[:, 0], 1: COUNTS[:, 1], 2: days})
    model = es.Recommender(2, max_iter=5).fit(frame, COUNTS[:, 2])
    rows = list(zip(*COUNTS.T[:2], days.astype("M8[ns]"), strict=True))
    np.testing.assert_array_equal(model.predict(rows), model.predict(frame))
