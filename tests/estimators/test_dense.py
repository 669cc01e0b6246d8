"""The estimators on dense tensors: transformers, regressors and the discriminant."""

import numpy as np
import pytest
import scipy.optimize
import tensorly.regression
from numpy.testing import assert_allclose
from sklearn.base import clone
from sklearn.cross_decomposition import PLSRegression
from sklearn.datasets import load_digits
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import GridSearchCV, train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

import polyad as pa
import reference as ref
from polyad.estimators import (
    CP,
    NPLS,
    CPRegressor,
    MultilinearDiscriminant,
    Tucker,
    TuckerRegressor,
)

REGRESSORS = [CPRegressor, TuckerRegressor, NPLS]
EVERY = [CP, Tucker, *REGRESSORS, MultilinearDiscriminant]


def linear(rng, count, shape, outputs=(), noise=0.02):
    X = rng.normal(size=(count, *shape))
    truth = ref.cp_dense(np.ones(2), [rng.normal(size=(n, 2)) for n in (*outputs, *shape)])
    y = (X.reshape(count, -1) @ truth.reshape(*outputs, -1).T).reshape(count, *outputs)
    return X, ref.noisy(rng, y, noise), truth


def suited(kind, rng):
    X, y, _ = linear(rng, 120, (5, 4, 3))
    if kind is CP:
        X = ref.noisy(rng, ref.cp_dense([2, 1], [rng.normal(size=(n, 2)) for n in X.shape]), 0.1)
    return X, y > 0 if kind is MultilinearDiscriminant else y


def output(model, X):
    return model.transform(X) if hasattr(model, "transform") else model.predict(X)


# The checks' data has no structure, and sometimes fewer features than the rank.
@pytest.mark.filterwarnings("ignore::polyad.DegeneracyWarning")
@pytest.mark.parametrize("kind", EVERY)
def test_scikit_learns_checks(kind):
    results = check_estimator(kind(), on_skip=None, on_fail=None)
    assert [(r["check_name"], r["exception"]) for r in results if r["status"] == "failed"] == []
    assert sum(r["status"] == "passed" for r in results) > 40


@pytest.mark.parametrize("kind", EVERY)
def test_layout_and_units_do_not_matter(kind, rng):
    X, y = suited(kind, rng)
    X.flags.writeable = y.flags.writeable = False
    wanted = output(kind().fit(X, y), X)
    flat = X.reshape(len(X), -1)
    assert_allclose(output(kind(shape=X.shape[1:]).fit(flat, y), X), wanted, atol=1e-8)
    assert_allclose(output(kind().fit(np.asfortranarray(X), y), flat), wanted, atol=1e-6)
    for unit in (1e-170, 1e3, 1e170):
        found = output(kind().fit(X * unit, y), X * unit)
        assert_allclose(found / (unit if hasattr(kind, "transform") else 1), wanted, atol=1e-6)


@pytest.mark.parametrize("kind", EVERY)
def test_bad_input_is_refused(kind, rng):
    X, y = suited(kind, rng)
    with pytest.raises(ValueError, match="does not suit"):
        kind(shape=(5, 4)).fit(X.reshape(len(X), -1), y)
    with pytest.raises(ValueError, match="does not suit"):
        kind(shape=(3, 4, 5)).fit(X, y)
    with pytest.raises(ValueError, match="1 or more"):
        kind(0).fit(X, y)
    model = kind().fit(X, y)
    with pytest.raises(ValueError, match="those fitted had"):
        output(model, X.swapaxes(1, 2))
    X[3, 2, 1, 0] = np.inf
    for call in (lambda: output(model, X), lambda: kind().fit(X, y)):
        with pytest.raises(ValueError, match="inf"):
            call()


@pytest.mark.parametrize("kind", EVERY)
def test_an_early_stop_warns(kind, rng):
    X, y, _ = linear(rng, 120, (5, 4, 3), noise=1)
    with pytest.warns(pa.FitWarning) as caught:
        kind(max_iter=1, tol=1e-12).fit(X, y > 0)
    assert pa.ConvergenceWarning in {each.category for each in caught}


@pytest.mark.parametrize("kind", EVERY)
def test_memory_is_linear(kind, rng):
    X = ref.noisy(rng, ref.cp_dense([2, 1], [rng.normal(size=(n, 2)) for n in (3000, 8, 8)]), 0.1)
    wide = ref.cp_dense([2, 1], [rng.normal(size=(n, 2)) for n in (60, 16, 14, 14)])
    for samples in (X, ref.noisy(rng, wide, 0.1)):
        y, model = samples.reshape(len(samples), -1)[:, 0] > 0, kind()
        peak, _ = ref.peak_bytes(lambda: output(model.fit(samples, y), samples))  # noqa: B023
        assert peak < 5 * samples.nbytes


def test_cp_scores_new_samples_with_holes(rng):
    factors = [rng.random((n, 3)) for n in (40, 9, 8)]
    X = ref.cp_dense(np.ones(3), factors)
    holed = np.where(rng.random(X.shape) < 0.2, np.nan, X)
    model = CP(3, constraints=pa.NonNegative()).fit(holed[:30])
    scores = model.transform(holed[30:])
    assert ref.error(X[30:], model.inverse_transform(scores)) < 1e-5
    sizes = np.linalg.norm(factors[1], axis=0) * np.linalg.norm(factors[2], axis=0)
    assert_allclose(np.sort(scores), np.sort(factors[0][30:] * sizes), atol=1e-3)
    assert model.transform(-X[30:]).min() == 0
    assert list(model.get_feature_names_out()) == ["cp0", "cp1", "cp2"]


def test_cp_keeps_scores_within_their_bounds(rng):
    X = 100 * ref.cp_dense(np.ones(2), [rng.random((n, 2)) for n in (20, 6, 5)])
    model = CP(2, constraints={0: pa.Bounds(0, 1)}).fit(X)
    scores = model.transform(X)
    assert 0 <= scores.min() < scores.max() <= 1
    assert ref.error(X, model.inverse_transform(scores)) < 1e-3


def test_tucker_projects_on_the_planted_bases(rng):
    bases = [rng.normal(size=shape) for shape in ((8, 3), (7, 2))]
    X = np.einsum("nab,ia,jb->nij", rng.normal(size=(30, 3, 2)), *bases).reshape(30, -1)
    pipeline = make_pipeline(StandardScaler(with_std=False), Tucker(error=1e-9, shape=(8, 7)))
    cores = pipeline.fit(X[:20]).transform(X[20:])
    assert cores.shape == (10, 6) == (10, len(pipeline.get_feature_names_out()))
    assert_allclose(pipeline.inverse_transform(cores), X[20:], atol=1e-10)
    with pytest.raises(ValueError, match="6 columns"):
        pipeline.inverse_transform(cores[:, :5])


@pytest.mark.parametrize("kind", [CPRegressor, TuckerRegressor])
@pytest.mark.parametrize("outputs", [(), (3,)])
@pytest.mark.parametrize("shape", [(20, 18), (9, 8, 7), (5, 4, 5, 4), (3, 30, 2, 2)])
def test_planted_coefficients_from_fewer_samples_than_entries(kind, shape, outputs, rng):
    X, y, truth = linear(rng, 300, shape, outputs)
    model = kind(2, alpha=0.1).fit(X + 5, y + 7)
    assert ref.error(truth, model.coef_) < 0.04
    assert ref.error(y, model.predict(X + 5) - 7) < 0.03


def test_few_samples_get_more_starts():
    rng = np.random.default_rng(103)
    X = rng.normal(size=(600, 10, 9, 8))
    truth = ref.cp_dense(0.7 ** np.arange(3), [rng.normal(size=(n, 3)) for n in X.shape[1:]])
    y = ref.noisy(rng, np.tensordot(X, truth, 3), 0.1)
    assert ref.error(truth, CPRegressor(3, n_init=1).fit(X[:300], y[:300]).coef_) > 0.3
    assert ref.error(truth, CPRegressor(3).fit(X[:300], y[:300]).coef_) < 0.1


def test_the_penalised_objective_is_least(rng):
    X, y, _ = linear(rng, 40, (4, 3), noise=0.5)
    X, y = X - X.mean(axis=0), y - y.mean()
    X, y = X / X.std(), y / y.std()

    def objective(values):
        W = values[:8].reshape(4, 2) @ values[8:].reshape(2, 3)
        return np.sum((np.tensordot(X, W) - y) ** 2) + 5 * values @ values

    best = scipy.optimize.minimize(objective, rng.normal(size=14)).x
    model = CPRegressor(2, alpha=5, tol=1e-12, n_init=2).fit(X, y)
    assert_allclose(model.coef_, best[:8].reshape(4, 2) @ best[8:].reshape(2, 3), atol=1e-4)


@pytest.mark.parametrize("kind", REGRESSORS)
def test_offsets_and_the_targets_units_do_not_matter(kind, rng):
    X, y, _ = linear(rng, 150, (6, 5), (2,))
    wanted, units = kind().fit(X, y).coef_, np.array([1e-9, 1e9])
    found = kind().fit((X + 1e3).astype("float32"), (y + 100) * units).coef_
    assert ref.error(wanted, found / units[:, None, None]) < 1e-2


@pytest.mark.parametrize("kind", REGRESSORS)
def test_constant_data_predicts_the_mean(kind, rng):
    X, y, _ = linear(rng, 30, (4, 3, 2))
    assert_allclose(kind().fit(X, y * 0 + 0.1).predict(X), 0.1)
    assert_allclose(kind().fit(X * 0 + 0.1, y).predict(X), y.mean())


@pytest.mark.parametrize("kind", [CPRegressor, TuckerRegressor])
def test_vectors_give_ordinary_least_squares(kind, rng):
    X, y = rng.normal(size=(30, 5)), rng.normal(size=30)
    assert_allclose(kind(alpha=0).fit(X, y).coef_, LinearRegression().fit(X, y).coef_, atol=1e-6)


# With one target, TensorLy stops each search after two sweeps, which is too soon beyond matrices.
@pytest.mark.parametrize(("shape", "outputs"), [((6, 5), ()), ((5, 4, 3), (2,)), ((6, 5), (2,))])
def test_npls_agrees_with_tensorly(shape, outputs, rng):
    # Strong components, so that each search has one clear optimum.
    factors = [rng.normal(size=(n, 2)) for n in (50, *shape)]
    X = ref.noisy(rng, ref.cp_dense([2, 1], factors), 0.1)
    y = ref.noisy(rng, factors[0] @ rng.normal(size=(2, *outputs)), 0.1)
    y = y / y.std(axis=0)
    mine, peer = NPLS(2, tol=1e-14).fit(X, y), tensorly.regression.CP_PLSR(2, 1e-12, 900).fit(X, y)
    assert_allclose(mine.predict(2 * X), peer.predict(2 * X).reshape(y.shape), atol=1e-4)
    assert_allclose(abs(mine.transform(2 * X)), abs(peer.transform(2 * X)), atol=1e-3)


def test_npls_of_vectors_is_pls(rng):
    X, y = rng.normal(size=(30, 8)) + 3, rng.normal(size=30)
    assert_allclose(
        NPLS(3).fit(X, y).predict(X), PLSRegression(3, scale=False).fit(X, y).predict(X)
    )


def test_a_search_over_a_pipeline_finds_the_rank(rng):
    X, y, _ = linear(rng, 240, (8, 7), noise=0.3)
    pipeline = make_pipeline(StandardScaler(), CPRegressor(shape=(8, 7)))
    search = GridSearchCV(pipeline, {"cpregressor__rank": [1, 2, 7]}, cv=3, error_score="raise")
    assert search.fit(X.reshape(240, -1), y).best_params_ == {"cpregressor__rank": 2}


def test_the_discriminant_maximises_its_criterion(rng):
    y = np.repeat([0, 1, 2], [20, 50, 130])
    X = rng.normal(size=(200, 3, 3)) * [1, 2, 4] + rng.normal(size=(3, 3, 3))[y]
    X -= X.mean(axis=0)

    def criterion(cores):
        means = np.stack([cores[y == label].mean(axis=0) for label in range(3)])[y]
        return np.trace(np.linalg.solve(cores.T @ cores, means.T @ means))

    def miss(values):
        return -criterion(X.reshape(200, 9) @ np.kron(values[:3, None], values[3:].reshape(3, 2)))

    best = max(-scipy.optimize.minimize(miss, rng.normal(size=9)).fun for _ in range(3))
    model = MultilinearDiscriminant((1, 2), alpha=0, tol=1e-10, n_init=3).fit(X, y)
    assert_allclose(criterion(model.transform(X)), best, rtol=1e-5)


def test_digits_as_well_as_lda_with_fewer_parameters():
    X, y = load_digits(return_X_y=True)
    X, new, y, labels = train_test_split(X, y, test_size=0.4, stratify=y, random_state=0)
    peer = LinearDiscriminantAnalysis().fit(X, y)
    # The rank was chosen by cross-validation within the training samples.
    model = MultilinearDiscriminant(6).fit(X.reshape(-1, 8, 8), y)
    assert model.score(new, labels) > peer.score(new, labels) - 0.01
    assert model.n_parameters_ == 2 * 8 * 6 + 10 * 37 < peer.coef_.size
    tiny = clone(model).set_params(shape=(8, 8)).fit(X * 1e-170, y)
    assert_allclose(tiny.predict_proba(new * 1e-170), model.predict_proba(new), atol=1e-5)
