"""Sparse data gives what the same data gives densely, and needs nothing of the shape's size."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import polyad as pa
import reference as ref


def listed(xp, tensor, unlisted="zero"):
    seen = ~np.isnan(tensor) if unlisted == "missing" else tensor != 0
    return pa.SparseTensor(np.argwhere(seen), xp.put(tensor[seen]), tensor.shape, unlisted)


def thinned(rng, shape, unlisted, dtype=float):
    tensor = np.einsum("...r->...", rng.random((*shape, 2))) + pa.outer(
        [rng.random(n) for n in shape]
    )
    tensor = tensor * (np.exp(1j * tensor) if dtype is complex else 1)
    return np.where(rng.random(shape) < 0.6, tensor, 0 if unlisted == "zero" else np.nan)


OPTIONS = {
    "als": {"method": "als"},
    "extrapolated": {"method": pa.ALS(extrapolate=True)},
    "gauss-newton": {"method": "gauss-newton"},
    "hals": {"method": pa.HALS(passes=2), "constraints": pa.NonNegative()},
    "admm": {"method": pa.ADMM(passes=5), "constraints": {0: pa.Simplex("row"), 1: pa.Smooth(1)}},
    "penalised": {"method": pa.HALS(passes=2), "constraints": [pa.L1(0.01), pa.Ridge(0.01)]},
    "poisson": {"loss": "poisson"},
    "huber": {"loss": "huber"},
    "lbfgs": {"method": "lbfgs"},
    "poisson lbfgs": {"method": "lbfgs", "loss": "poisson"},
}


@pytest.mark.filterwarnings("ignore::polyad.DegeneracyWarning")
@pytest.mark.parametrize("unlisted", ["zero", "missing"])
@pytest.mark.parametrize("name", [*OPTIONS, "complex", "order 2", "order 5"])
def test_cp_equals_dense(xp, rng, name, unlisted):
    shape = {"order 2": (12, 11), "order 5": (3, 4, 2, 3, 3)}.get(name, (7, 6, 8))
    tensor = thinned(rng, shape, unlisted, complex if name == "complex" else float)
    start = pa.CPTensor(None, [rng.random((size, 2)) for size in shape])
    options = OPTIONS.get(name, OPTIONS["als"]) | {"init": start, "tol": 0, "max_iter": 6}
    if name == "gauss-newton":
        # Conjugate gradients magnify rounding, so the two agree only in the limit.
        options |= {
            "init": pa.cp(tensor, 1, tol=0, max_iter=0, init="random").model,
            "max_iter": 12,
        }
    if (name, unlisted) == ("huber", "missing"):
        # Dense data fills in what is missing here, so the two agree only in the limit.
        options |= {"loss": pa.Huber(0.3), "max_iter": 150, "constraints": pa.Ridge(0.1)}
    dense, sparse = (
        pa.cp(x, options["init"].rank, **options) for x in (tensor, listed(xp, tensor, unlisted))
    )
    assert_allclose(xp.get(sparse.model.to_dense()), dense.model.to_dense(), atol=1e-8)
    assert_allclose([sparse.error, sparse.loss], [dense.error, dense.loss], rtol=1e-7)


@pytest.mark.parametrize("constraints", [None, pa.NonNegative()])
def test_tall_factors_equal_dense(xp, rng, constraints):
    tensor = rng.random((4200, 5, 6)) * (rng.random((4200, 5, 6)) < 0.1)
    start = pa.CPTensor(None, [rng.random((size, 8)) for size in tensor.shape])
    method = pa.HALS(extrapolate=False, passes=2)
    options = {"method": method, "constraints": constraints, "init": start, "tol": 0, "max_iter": 3}
    dense, sparse = (pa.cp(x, 8, **options) for x in (tensor, listed(xp, tensor)))
    assert_allclose(xp.get(sparse.model.to_dense()), dense.model.to_dense(), atol=1e-9)
    assert_allclose(sparse.history, dense.history)


def blocks(rng, shape, rank, width, noise=0.0):
    """A model whose components each live on a few rows, and its entries."""
    factors, coords = [np.zeros((size, rank)) for size in shape], []
    for r in range(rank):
        rows = [rng.choice(size, width, replace=False) for size in shape]
        for factor, own in zip(factors, rows, strict=True):
            factor[own, r] = rng.uniform(0.5, 1.5, width)
        coords.append(np.stack(np.meshgrid(*rows), -1).reshape(-1, len(shape)))
    coords = np.unique(np.concatenate(coords), axis=0)
    clean = np.prod([f[c] for f, c in zip(factors, coords.T, strict=True)], axis=0).sum(axis=1)
    return coords, clean, clean + noise * rng.normal(size=len(clean))


@pytest.mark.parametrize("decompose", [pa.cp, pa.tucker])
@pytest.mark.parametrize("noise", [0, 1e-11, 1e-2])
def test_recovers_blocks_and_reports_the_true_error(xp, rng, decompose, noise):
    coords, clean, values = blocks(rng, (9000, 400, 3000), 4, 5, noise)
    fit = decompose(pa.SparseTensor(coords, xp.put(values), (9000, 400, 3000)), 4)
    assert fit.converged
    assert_allclose(xp.get(fit.model.at(coords)), clean, atol=3 * noise + 1e-12)
    floor = np.linalg.norm(values - clean) / np.linalg.norm(values)
    assert 0.75 * floor <= fit.error <= floor + 1e-13


@pytest.mark.parametrize("kind", ["cp", "tucker", "train"])
def test_tiny_energy_off_the_entries(rng, kind):
    from polyad.data.unlisted import energy_beyond, listed_energy

    factors = [rng.normal(size=(n, 2)) + 1j * rng.normal(size=(n, 2)) for n in (5, 4, 3)]
    factors[0][-1] *= 1e-12
    model = pa.CPTensor([1.0, 2.0], factors)
    model = {"cp": model, "tucker": pa.TuckerTensor(np.ones((2, 2, 2)), factors)}.get(
        kind, model.to_train()
    )
    columns = np.indices((4, 4, 3), np.int32).reshape(3, -1)
    expected = np.sum(np.abs(model[4]) ** 2)
    assert_allclose(energy_beyond(model, listed_energy(model, columns)), expected, rtol=1e-4)


def test_a_shape_whose_product_overflows(rng):
    shape = (10**6,) * 4
    coords, clean, _ = blocks(rng, shape, 2, 3)
    fit = pa.cp(pa.SparseTensor(coords, clean, shape), 2)
    assert fit.error < 1e-12
    assert_allclose(fit.model.at(coords), clean)


@pytest.mark.parametrize(
    "options",
    [{}, {"modes": [0, 2]}, {"method": "als"}, {"constraints": pa.NonNegative()}],
    ids=["hooi", "some modes", "als", "non-negative"],
)
@pytest.mark.parametrize("shape", [(7, 6, 8), (5, 4, 6, 3)])
def test_tucker_equals_dense(xp, rng, options, shape):
    tensor = thinned(rng, shape, "zero")
    start = pa.tucker(tensor, 2, modes=options.get("modes"), method="randomized").model
    options = options | {"init": start, "tol": 0, "max_iter": 3}
    dense, sparse = (pa.tucker(x, 2, **options) for x in (tensor, listed(xp, tensor)))
    assert_allclose(xp.get(sparse.model.to_dense()), dense.model.to_dense(), atol=1e-8)
    assert_allclose(sparse.error, dense.error)


@pytest.mark.parametrize("scale", [1e-200, 1e200])
def test_any_scale(rng, scale):
    coords, clean, _ = blocks(rng, (30, 20, 25), 2, 4)
    for loss in ("gaussian", "poisson"):
        fit = pa.cp(pa.SparseTensor(coords, clean * scale, (30, 20, 25)), 2, loss=loss)
        assert_allclose(fit.model.at(coords) / scale, clean, rtol=1e-3)


def test_completion_and_unseen_slices(xp, rng):
    tensor = ref.planted(rng, (30, 25, 20), 3)[0]
    holes = np.where(rng.random(tensor.shape) < 0.15, tensor, np.nan)
    holes[4] = np.nan
    with pytest.warns(pa.MissingDataWarning, match="slice 4 of mode 0"):
        fit = pa.cp(listed(xp, holes, "missing"), 3)
    assert_allclose(xp.get(fit.model[5:]), tensor[5:], atol=1e-9)


def test_complete_chooses_the_rank(rng):
    tensor = ref.planted(rng, (20, 18, 16), 2)[0]
    noisy = tensor + 0.05 * tensor.std() * rng.normal(size=tensor.shape)
    coords = np.argwhere(rng.random(tensor.shape) < 0.3)
    fit = pa.complete(pa.SparseTensor(coords, noisy[tuple(coords.T)], tensor.shape, "missing"))
    assert np.std(fit.model.to_dense() - tensor) < 0.03 * tensor.std()


@pytest.mark.parametrize("unlisted", ["zero", "missing"])
@pytest.mark.parametrize("loss", ["gaussian", "poisson"])
def test_transform_returns_the_fitted_rows(xp, rng, unlisted, loss):
    tensor = thinned(rng, (7, 6, 8), unlisted)
    fit = pa.cp(
        listed(xp, tensor, unlisted),
        2,
        loss=loss,
        constraints=pa.NonNegative(),
        tol=1e-9,
        max_iter=9000,
    )
    scores = fit.transform(listed(xp, tensor[:, :3], unlisted), 1)
    assert_allclose(xp.get(scores), xp.get(fit.model.factors[1])[:3], atol=5e-3)


@pytest.mark.parametrize("kind", ["cp", "tucker", "train"])
@pytest.mark.parametrize("mode", [0, 1, -1])
def test_top_k(xp, rng, kind, mode, monkeypatch):
    model = pa.CPTensor(None, xp.put([rng.normal(size=(n, 2)) for n in (6, 7, 5)]))
    model = {"cp": model, "tucker": model.to_tucker(), "train": model.to_train()}[kind]
    monkeypatch.setattr(model.backend, "chunk_size", lambda like: 60)
    known = rng.random(model.shape) < 0.4
    scores = np.moveaxis(np.where(known, -np.inf, xp.get(model.to_dense())), mode, -1)
    asked = rng.integers(scores.shape[:2], size=(38, 2))
    scores = scores[tuple(asked.T)]
    top = pa.top_k(model, asked, 4, mode=mode, exclude=listed(xp, known * 1.0))
    expected = -np.sort(-scores, axis=1)[:, :4]
    assert_allclose(xp.get(top.scores), expected, atol=1e-12)
    assert_array_equal(
        xp.get(top.indices), np.where(expected > -np.inf, np.argsort(-scores)[:, :4], -1)
    )


@pytest.mark.filterwarnings("ignore::polyad.DegeneracyWarning")
@pytest.mark.parametrize("method", ["auto", "als"])
def test_tall_factors_far_above_the_true_rank(rng, method):
    coords, clean, _ = blocks(rng, (9000, 40, 30), 2, 4)
    fit = pa.cp(pa.SparseTensor(coords, clean, (9000, 40, 30)), 9, method=method)
    assert_allclose(fit.model.at(coords), clean, atol=1e-8)
    assert fit.error < 1e-8


@pytest.mark.parametrize("seed", [1, 15, 2])
def test_poisson_from_the_default_start_beats_the_truth(seed):
    rng = np.random.default_rng(seed)
    factors = [rng.random((n, 3)) * (rng.random((n, 3)) < 0.15) for n in (100, 80, 60)]
    truth = 4 * ref.cp_dense(np.ones(3), factors)
    counts, coords = rng.poisson(truth), np.argwhere(truth)
    fit = pa.cp(pa.SparseTensor(coords, counts[truth > 0], truth.shape), 3, loss="poisson")
    assert fit.loss < truth.sum() - counts[truth > 0] @ np.log(truth[truth > 0])


@pytest.mark.parametrize("method", ["als", "lbfgs"])
def test_a_model_near_zero_has_not_converged(rng, method):
    data = pa.SparseTensor(rng.integers(2000, size=(500, 5)), np.ones(500), (2000,) * 5)
    assert pa.cp(data, 1, method=method).loss < 499.01


@pytest.mark.parametrize("unlisted", ["zero", "missing"])
@pytest.mark.parametrize("decompose", [pa.cp, pa.tucker, pa.tensor_train])
def test_transform_equals_dense_and_takes_one_sample(xp, rng, decompose, unlisted):
    fit = decompose(xp.put(ref.planted(rng, (7, 6, 8), 2, "complex128")[0]), 2)
    samples = thinned(rng, (7, 6, 2), unlisted, complex)
    expected = xp.get(fit.transform(xp.put(samples), 2))
    assert_allclose(xp.get(fit.transform(listed(xp, samples, unlisted), 2)), expected, atol=1e-9)
    one = fit.transform(listed(xp, samples[:, :, 1], unlisted), 2)
    assert_allclose(xp.get(one), expected[1:], atol=1e-9)


def test_tucker_transforms_samples_too_large_to_expand(rng):
    coords, clean, _ = blocks(rng, (20000,) * 4, 2, 3)
    data = pa.SparseTensor(coords, clean, (20000,) * 4)
    fit = pa.tucker(data, 2)
    assert_allclose(fit.transform(data), fit.model.factors[0], atol=1e-7)
    assert pa.top_k(fit.model, coords[:1, 1:], 1, mode=0, exclude=[]).scores >= clean[0] - 1e-9
