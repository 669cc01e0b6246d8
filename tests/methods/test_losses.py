import warnings

import numpy as np
import pytest
from array_api_compat import array_namespace
from numpy.testing import assert_allclose
from scipy import optimize, special

import polyad as pa
import reference as ref
from polyad.losses import as_loss

FORMULAS = {
    "poisson": lambda x, m: m - special.xlogy(x, m),
    "kl": special.kl_div,
    "bernoulli": lambda x, m: np.log1p(m) - special.xlogy(x, m),
    "bernoulli-logit": lambda x, m: np.logaddexp(0, m) - x * m,
    "gamma": lambda x, m: x / m + np.log(m),
    "l1": lambda x, m: abs(x - m),
    pa.Huber(0.3): lambda x, m: special.huber(0.3, x - m),
    "gaussian": lambda x, m: (x - m) ** 2,
}


def drawn(rng, loss, shape=(14, 13, 12)):
    factors = [rng.gamma(2, 0.5, (size, 2)) for size in shape]
    truth = np.einsum("ir,jr,kr->ijk", *factors)
    if loss == "bernoulli-logit":
        truth = np.einsum("ir,jr,kr->ijk", factors[0] - 1, *factors[1:])
        return truth, 1.0 * (rng.random(shape) < special.expit(truth))
    if loss == "bernoulli":
        return truth / 3, 1.0 * (rng.random(shape) < truth / (3 + truth))
    return truth, rng.gamma(9, truth / 9) if loss == "gamma" else 1.0 * rng.poisson(truth)


@pytest.mark.parametrize("name", list(FORMULAS)[:-1], ids=str)
def test_value_and_derivative(xp, rng, name):
    data, model, loss = rng.uniform(0.1, 1, 50), rng.uniform(0.1, 2, 50), as_loss(name)
    formula, both = FORMULAS[name], xp.put([data, model])
    assert_allclose(xp.get(loss.value(*both)), formula(data, model), atol=1e-14)
    slopes = (formula(data, model + 1e-6) - formula(data, model - 1e-6)) / 2e-6
    assert_allclose(xp.get(loss.derivative(*both)), slopes, atol=1e-7)


@pytest.mark.filterwarnings("ignore::polyad.DegeneracyWarning")
@pytest.mark.parametrize("kind", ["dense", "masked", "listed"])
@pytest.mark.parametrize("loss", FORMULAS, ids=str)
def test_beats_the_truth_and_reports_its_loss(xp, rng, loss, kind):
    truth, tensor = drawn(rng, loss, (30, 20, 16) if "bernoulli" in str(loss) else (14, 13, 12))
    seen = rng.random(tensor.shape) < (1 if kind == "dense" else 0.8)
    data = xp.put(np.where(seen, tensor, np.nan))
    if kind == "listed":
        data = pa.SparseTensor(np.argwhere(seen), xp.put(tensor[seen]), seen.shape, "missing")
    fit = pa.cp(data, 2, loss=loss, tol=1e-4)
    fitted = xp.get(fit.model.to_dense())
    assert_allclose(fit.loss, FORMULAS[loss](tensor, fitted)[seen].sum(), rtol=1e-9)
    assert fit.loss < FORMULAS[loss](tensor, truth)[seen].sum()
    assert_allclose(
        fit.error, np.linalg.norm((tensor - fitted)[seen]) / np.linalg.norm(tensor[seen])
    )


def test_a_minimum_as_low_as_scipys(rng):
    tensor = drawn(rng, "gamma", (5, 4, 3))[1] * 1e-7
    fit = pa.cp(tensor, 1, loss="gamma")

    def loss(logs):
        return FORMULAS["gamma"](tensor, 1e-7 * pa.outer(np.split(np.exp(logs), [5, 9]))).sum()

    assert_allclose(fit.loss, optimize.minimize(loss, np.zeros(12)).fun, atol=1e-5)
    assert_allclose(fit.transform(tensor[:2]), fit.model.factors[0][:2], rtol=1e-3)


@pytest.mark.parametrize("dtype", ["float64", "float32"])
@pytest.mark.parametrize("power", [3, 4])
def test_gamma_fits_the_smallest_entries_too(xp, power, dtype):
    rng = np.random.default_rng(power)
    truth = np.einsum("ir,jr,kr->ijk", *(rng.random((n, 2)) ** power for n in (30, 20, 25)))
    tensor = rng.gamma(50, truth / 50)
    assert truth.min() < 1e-6 * truth.max()
    fitted = xp.get(pa.cp(xp.put(tensor.astype(dtype)), 2, loss="gamma").model.to_dense())
    assert FORMULAS["gamma"](tensor, fitted).sum() < FORMULAS["gamma"](tensor, truth).sum()


@pytest.mark.parametrize("seed", [0, 2, 4])
def test_large_and_uneven_counts_converge(seed):
    rng = np.random.default_rng(seed)
    truth = np.einsum("ir,jr,kr->ijk", *(rng.random((n, 2)) ** 4 for n in (25, 22, 20)))
    truth *= 1000 / truth.mean()
    counts = 1.0 * rng.poisson(truth)
    fit = pa.cp(counts, 2, loss="poisson")
    assert fit.converged
    assert fit.loss < FORMULAS["poisson"](counts, truth).sum()


@pytest.mark.parametrize("loss", ["bernoulli", "bernoulli-logit"])
def test_odds_without_bound_are_reported_and_a_ridge_prevents_them(loss):
    outcomes = 1.0 * (pa.outer([np.arange(n) % 2 for n in (8, 7, 6)]) > 0)
    with pytest.warns(pa.FitWarning) as caught:
        pa.cp(outcomes, 2, loss=loss, max_iter=300)
    assert any("with certainty" in str(each.message) for each in caught)
    assert not pa.cp(outcomes, 1, loss=loss, constraints=pa.Ridge(0.1)).warnings


@pytest.mark.parametrize("loss", ["bernoulli", "bernoulli-logit"])
def test_the_odds_of_lopsided_outcomes_are_not_reported(rng, loss):
    assert not pa.cp(1.0 * (rng.random((40, 40, 40)) < 0.99), 1, loss=loss).warnings


def test_gamma_updates_that_crawl_are_finished():
    rng = np.random.default_rng(0)
    tensor = np.einsum("ir,jr,kr->ijk", *(rng.gamma(1, 1, (n, 3)) for n in (10, 9, 8)))
    fit = pa.cp(tensor, 3, loss="gamma")
    assert fit.converged
    assert ref.error(tensor, fit.model.to_dense()) < 1e-6


def test_own_loss_in_the_units_of_the_data(xp, rng):
    tensor = drawn(rng, "poisson")[1] * 40
    log = array_namespace(xp.put(tensor)).log
    own = pa.CustomLoss(lambda x, m: m - x * log(m), lambda x, m: 1 - x / m, nonnegative=True)
    found, expected = pa.cp(xp.put(tensor), 1, loss=own), pa.cp(tensor, 1, loss="poisson")
    assert_allclose(found.loss, expected.loss, rtol=1e-7)


@pytest.mark.parametrize("loss", ["huber", pa.Huber(0.01)], ids=["adaptive", "fixed"])
def test_lbfgs_ignores_outliers(rng, loss):
    truth = ref.planted(rng, (12, 11, 10), 2)[0]
    truth /= truth.std()
    tensor = truth + 0.01 * rng.normal(size=truth.shape) + 50 * (rng.random(truth.shape) < 0.03)
    assert np.std(pa.cp(tensor, 2, loss=loss, method="lbfgs").model.to_dense() - truth) < 0.005


def test_lbfgs_under_bounds_and_ridges_equals_alternation(xp, rng):
    tensor = drawn(rng, "poisson")[1]
    limits = {
        0: pa.Bounds(0.2, 0.3),
        1: [pa.NonNegative(), pa.Ridge(0.01)],
        2: pa.Fixed(np.ones(12)),
    }
    start = pa.cp(tensor, 2, constraints=limits, tol=1e-3).model
    found = pa.cp(xp.put(tensor), 2, constraints=limits, init=start, method="lbfgs", tol=1e-11)
    expected = pa.cp(tensor, 2, constraints=limits, init=start, tol=1e-12, max_iter=9000)
    assert_allclose(found.error, expected.error, rtol=1e-4)
    factors = xp.get(found.model.factors)
    assert 0.2 <= factors[0].min() <= factors[0].max() <= 0.3
    assert (factors[2][:, 0] == 1).all()


X = np.arange(24.0).reshape(2, 3, 4)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: pa.cp(X, 1, loss="bernoulli"), r"from 0 to 1; it holds 2 at \(0, 0, 2\)"),
        (lambda: pa.cp(X.T, 1, loss="gamma"), r"positive entries; it holds 0 at \(0, 0, 0\)"),
        (lambda: pa.cp(5 - X.T, 1, loss="poisson"), r"it holds -1 at \(2, 1, 0\)"),
        (lambda: pa.cp(X + 1j, 1, loss="gamma"), "complex"),
        (lambda: pa.cp(X + 1, 1, loss="gamma", method="hals"), "use 'lbfgs' or 'sgd'"),
        (lambda: pa.cp(X, 1, method="lbfgs", constraints=pa.L1(0.1)), r"cannot take \['L1'\]"),
        (lambda: pa.cp(pa.SparseTensor([[0, 0]], [1], (2, 2)), 1, loss="gamma"), "unlisted"),
        (
            lambda: pa.cp(X, 1, loss=pa.CustomLoss(lambda x, m: (x - m) ** 2, lambda x, m: x - m)),
            "not the derivative",
        ),
    ],
)
def test_refusals(call, message):
    with pytest.raises(ValueError, match=message):
        call()


@pytest.mark.parametrize("size", [3, 100])
def test_own_loss_with_a_link(rng, size):
    logs = np.log(size) + 2 * ref.cp_dense(np.ones(2), [rng.random((n, 2)) for n in (12, 10, 8)])
    counts = 1.0 * rng.poisson(np.exp(logs))
    own = pa.CustomLoss(lambda x, m: np.exp(m) - x * m, lambda x, m: np.exp(m) - x)
    with warnings.catch_warnings(action="ignore", category=pa.DegeneracyWarning):
        assert pa.cp(counts, 3, loss=own).loss < own.function(counts, logs).sum()


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("kind", ["masked", "listed"])
def test_outliers_among_missing_entries(seed, kind):
    rng = np.random.default_rng(seed)
    truth = 2 * ref.cp_dense(np.ones(3), [rng.random((n, 3)) for n in (20, 15, 12)])
    tensor = truth + 0.01 * rng.normal(size=truth.shape) + 20 * (rng.random(truth.shape) < 0.05)
    seen = rng.random(truth.shape) < 0.6
    data = np.where(seen, tensor, np.nan)
    if kind == "listed":
        data = pa.SparseTensor(np.argwhere(seen), tensor[seen], seen.shape, "missing")
    assert ref.error(truth, pa.cp(data, 3, loss="huber").model.to_dense()) < 0.01
