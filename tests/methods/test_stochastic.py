import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import polyad as pa
import reference as ref
from polyad.data.intake import as_data
from polyad.data.sampling import Sampler

SHAPE = (40, 30, 20)


def observed(xp, rng, truth, share=0.25):
    truth = truth / truth.std()
    coords = np.argwhere(rng.random(truth.shape) < share)
    values = truth[tuple(coords.T)] + 0.1 * rng.normal(size=len(coords))
    return truth, pa.SparseTensor(coords, xp.put(values), truth.shape, "missing")


@pytest.mark.only("numpy", "torch", "jax", "cupy")
@pytest.mark.parametrize("kind", ["cp", "adagrad", "tucker", "train", "complex"])
def test_completes_to_the_noise(xp, rng, kind):
    factors = [rng.normal(size=(size, 2)) for size in SHAPE]
    factors[0] = factors[0] * (np.exp(6j * rng.random((40, 2))) if kind == "complex" else 1)
    decompose, model = pa.cp, pa.CPTensor(None, factors)
    if kind == "tucker":
        decompose, model = pa.tucker, pa.TuckerTensor(rng.normal(size=(2, 2, 2)), factors)
    if kind == "train":
        cores = [factors[0][None], rng.normal(size=(2, 30, 2)), factors[2].T[:, :, None]]
        decompose, model = pa.tensor_train, pa.TensorTrain(cores)
    truth, data = observed(xp, rng, model.to_dense())
    fit = decompose(data, 2, method=pa.SGD("adagrad" if kind == "adagrad" else "adam"))
    assert fit.converged
    assert np.std(xp.get(fit.model.to_dense()) - truth) < 0.035
    misses = xp.get(fit.model.at(data.coords)) - xp.get(data.values)
    assert_allclose(fit.loss, np.vdot(misses, misses).real)


def test_one_seed_gives_one_result_on_every_backend(xp, rng):
    tensor = ref.planted(rng, (300, 6, 5), 2, noise=0.1)[0]
    options = {"method": pa.SGD(batch_size=32), "init": "random", "tol": 0, "max_iter": 1}
    first, again, other = (pa.cp(tensor, 2, seed=s, **options).model.to_dense() for s in (1, 1, 2))
    assert_array_equal(first, again)
    assert not np.allclose(first, other)
    assert_allclose(
        xp.get(pa.cp(xp.put(tensor), 2, seed=1, **options).model.to_dense()), first, atol=1e-8
    )


@pytest.mark.parametrize("size", [50, 5000])
def test_rows_outside_the_batches_do_not_move(xp, rng, size):
    coords = rng.integers([10, 6, 5], size=(200, 3))
    data = pa.SparseTensor(coords, xp.put(rng.random(200)), (size, 6, 5), "missing")
    start = pa.CPTensor(None, [rng.random((n, 1)) for n in data.shape])
    with pytest.warns(pa.MissingDataWarning):
        fit = pa.cp(data, 1, method="sgd", init=start, tol=0, max_iter=1)
    ratios = xp.get(fit.model.factors[0]) / start.factors[0]
    assert_allclose(ratios[10:], ratios[-1, 0])
    assert not np.isclose(ratios[:10], ratios[-1, 0]).any()


@pytest.mark.parametrize("shape", [(9, 8, 7), (3000, 2000, 1000)])
def test_batches_estimate_the_loss_over_zeros_too(rng, shape):
    factors = [rng.random((n, 2)) * np.where(np.arange(n) < 6, 1, 1 / n)[:, None] for n in shape]
    model, coords = pa.CPTensor(None, factors), rng.integers(6, size=(150, 3))
    data = as_data(pa.SparseTensor(coords, rng.random(150), shape))
    batches = Sampler.of(data, 0.1, 100, rng).batches(20, 20000, data)
    fitted = model.at(np.stack(batches.columns, -1).reshape(-1, 3)).reshape(20, -1)
    estimate = np.sum(batches.weights * (batches.values - fitted) ** 2) / 20
    assert_allclose(estimate, data.loss(model), rtol=0.02)


@pytest.mark.parametrize(
    "constraints",
    [
        pa.NonNegative(),
        [pa.NonNegative(), pa.L1(0.003)],
        pa.Ridge(0.05),
        {1: [pa.Smooth(1), pa.NonNegative()]},
        {2: pa.Bounds(0.1, 0.5)},
        {0: pa.Simplex("row")},
    ],
    ids=["non-negative", "l1", "ridge", "smooth", "bounds", "simplex"],
)
@pytest.mark.parametrize("loss", ["gaussian", "poisson"])
def test_reaches_what_exact_methods_reach(rng, constraints, loss):
    truth = pa.CPTensor(None, [rng.gamma(1, 1, (size, 2)) for size in SHAPE]).to_dense()
    tensor = 1.0 * rng.poisson(truth)
    options = {"constraints": constraints, "loss": loss}
    exact = pa.cp(tensor, 2, tol=1e-5, **options).model
    data = pa.SparseTensor(np.argwhere(tensor), tensor[tensor > 0], SHAPE)
    found = pa.cp(data, 2, method="sgd", **options).model
    assert np.linalg.norm(found.to_dense() - exact.to_dense()) < 0.04 * exact.norm()
    if isinstance(constraints, dict) and 0 in constraints:
        assert_allclose(found.factors[0].sum(axis=1), 1)


@pytest.mark.parametrize("loss", ["bernoulli", "huber", "l1"])
def test_other_losses_on_zeros(rng, loss):
    odds = pa.CPTensor(None, [rng.gamma(0.7, 1, (size, 2)) for size in SHAPE]).to_dense()
    tensor = 1.0 * (
        rng.random(SHAPE) < odds / (1 + odds) if loss == "bernoulli" else rng.poisson(odds)
    )
    loss = pa.Huber(1) if loss == "huber" else loss
    data = pa.SparseTensor(np.argwhere(tensor), tensor[tensor > 0], SHAPE)
    assert_allclose(
        pa.cp(data, 2, loss=loss, method="sgd").loss,
        pa.cp(tensor, 2, loss=loss, tol=1e-4).loss,
        rtol=0.01,
    )


def test_the_loss_over_very_many_zeros_is_estimated(rng):
    coords = np.unique(rng.integers(12, size=(900, 3)), axis=0)
    data = pa.SparseTensor(coords, np.ones(len(coords)), (2000, 1000, 100))
    fit = pa.cp(data, 1, loss="bernoulli")
    assert fit.method.startswith("sgd")
    near = fit.model[:12, :12, :12]
    far = np.prod([f.sum() for f in fit.model.factors]) * fit.model.weights[0] - near.sum()
    expected = np.log1p(near).sum() + far - np.log(fit.model.at(coords)).sum()
    assert_allclose(fit.loss, expected, rtol=0.01)
    share = len(coords) / 12**3
    assert fit.loss < -1.005 * 12**3 * (share * np.log(share) + (1 - share) * np.log(1 - share))


@pytest.mark.filterwarnings("ignore::polyad.DegeneracyWarning")
@pytest.mark.parametrize("decompose", [pa.cp, pa.tucker, pa.tensor_train])
def test_a_large_mean_hides_nothing(rng, decompose):
    varying = ref.planted(rng, (40, 40, 40), 3)[0]
    coords = np.argwhere(rng.random(varying.shape) < 0.1)
    values = varying[tuple(coords.T)] + 100 + 0.1 * rng.normal(size=len(coords))
    fit = decompose(pa.SparseTensor(coords, values, varying.shape, "missing"), 4, method="sgd")
    assert ref.error(varying, fit.model.to_dense() - 100) < 0.06
