import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import nnls

import polyad as pa
import reference as ref


@pytest.fixture
def tensor(rng):
    factors = [
        rng.exponential(size=(size, 3)) * (rng.random((size, 3)) < 0.7) for size in (12, 11, 10)
    ]
    factors[1] += 0.1
    factors[1] /= factors[1].sum(axis=1, keepdims=True)
    return 40 * ref.noisy(rng, ref.cp_dense(np.ones(3), factors), 0.1)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"constraints": pa.NonNegative()},
        {"constraints": pa.Simplex()},
        {"constraints": {1: pa.Simplex("row")}},
        {"constraints": {1: pa.L1(0.01), 0: pa.Smooth(0.1)}},
        {"constraints": pa.Ridge(0.01)},
        {"loss": pa.Huber(5)},
        {"loss": pa.Huber(0.5), "constraints": {1: pa.L1(0.001)}},
    ],
    ids=str,
)
def test_training_samples_get_their_own_scores(xp, tensor, options):
    fit = pa.cp(xp.put(tensor), 3, tol=1e-12, **options)
    expected, close = xp.get(fit.model.factors[1]), 1e-3 if "loss" in options else 1e-4
    assert_allclose(xp.get(fit.transform(xp.put(tensor[:, 2:5]), 1)), expected[2:5], atol=close)


def test_new_samples_with_holes_against_nnls(xp, rng, tensor):
    fit = pa.cp(xp.put(tensor[:8]), 3, constraints=pa.NonNegative())
    design = ref.khatri_rao(xp.get(fit.model.factors[1:])) * xp.get(fit.model.weights)
    new = np.where(rng.random(tensor[8:].shape) < 0.3, np.nan, 1e-3 * tensor[8:])
    expected = [nnls(design[~np.isnan(row)], row[~np.isnan(row)])[0] for row in ref.unfold(new, 0)]
    assert_allclose(xp.get(fit.transform(new)), expected, atol=1e-9)
    assert_allclose(xp.get(fit.transform(np.ma.masked_invalid(new[0]))), expected[:1], atol=1e-9)


def test_scores_do_not_depend_on_the_batchs_weights(tensor):
    weights = np.ones(tensor.shape)
    weights[0] = 0.01
    fit = pa.cp(tensor, 3, constraints=pa.Ridge(0.01), weights=weights, tol=1e-12)
    assert_allclose(
        fit.transform(tensor[:1], weights=weights[:1]), fit.model.factors[0][:1], atol=1e-5
    )


def test_tucker_and_train(xp, tensor):
    fit = pa.tucker(xp.put(tensor), 3, tol=1e-14)
    assert_allclose(xp.get(fit.transform(tensor, 2)), xp.get(fit.model.factors[2]), atol=1e-6)
    fit = pa.tensor_train(xp.put(tensor), 3)
    assert_allclose(xp.get(fit.transform(tensor, -1)).T, xp.get(fit.model.cores[2])[..., 0])
    with pytest.raises(ValueError, match="first and last"):
        fit.transform(tensor, 1)


def test_a_pickled_fit_still_transforms(tensor):
    fit = pa.cp(tensor, 3, constraints=pa.NonNegative())
    assert_allclose(pickle.loads(pickle.dumps(fit)).transform(tensor), fit.transform(tensor))


def test_bad_samples(tensor):
    fit = pa.cp(tensor, 3)
    with pytest.raises(ValueError, match=r"shape \(any, 11, 10\); got \(12, 11, 9\)"):
        fit.transform(tensor[..., 1:])
    tensor[5] = np.nan
    with pytest.warns(pa.MissingDataWarning, match="slice 5 of mode 0"):
        fit.transform(tensor)
