"""Gauss-Newton, the descent methods, and the sampling methods."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import polyad as pa
import reference as ref
from polyad.data.intake import as_data
from polyad.methods.cp import normal


def jacobian(factors):
    columns = []
    for mode, factor in enumerate(factors):
        for unit in np.eye(factor.size):
            own = [*factors[:mode], unit.reshape(factor.shape), *factors[mode + 1 :]]
            columns.append(ref.cp_dense(np.ones(factor.shape[1]), own).ravel())
    return np.array(columns).T


def flat(arrays):
    return np.concatenate([each.ravel() for each in arrays])


@pytest.mark.parametrize("dtype", ["float64", "complex128"])
@pytest.mark.parametrize("share", [1, 0.7])
def test_curvature_is_that_of_the_jacobian(xp, rng, dtype, share):
    tensor, factors = ref.planted(rng, (4, 2, 5), 3, dtype)
    seen, steps = rng.random(tensor.shape) < share, ref.planted(rng, tensor.shape, 3, dtype)[1]
    found = normal.curvature(as_data(xp.put(tensor), seen), xp.put(factors))(xp.put(steps))
    rows = jacobian(factors)[seen.ravel()]
    assert_allclose(flat(xp.get(found)), rows.conj().T @ rows @ flat(steps), atol=1e-10)


@pytest.mark.parametrize("dtype", ["float64", "complex128"])
@pytest.mark.parametrize(("direct", "within"), [(200, 1e-10), (0, 0.1)])
def test_the_step_solves_the_damped_system(xp, rng, dtype, direct, within, monkeypatch):
    monkeypatch.setattr(normal, "_LARGEST_DIRECT", direct)
    factors, gradients = (ref.planted(rng, (6, 2, 3, 5), 3, dtype)[1] for _ in range(2))
    steps, promised = normal.free_step(xp.put(factors), xp.put(gradients), *xp.put([0.1, 0.0]))
    matrix = jacobian(factors).conj().T @ jacobian(factors)
    expected = np.linalg.solve(matrix + 0.1 * np.diag(np.diag(matrix)), -flat(gradients))
    assert ref.error(expected, flat(xp.get(steps))) < within
    fall = -np.vdot(expected, flat(gradients) + matrix @ expected / 2).real
    assert_allclose(float(promised), fall, rtol=within)


def holed(xp, rng, tensor, kind):
    seen = rng.random(tensor.shape) < (0.7 if kind in ("masked", "listed") else 1)
    if kind in ("sparse", "listed"):
        unlisted = "zero" if kind == "sparse" else "missing"
        return pa.SparseTensor(np.argwhere(seen), xp.put(tensor[seen]), seen.shape, unlisted)
    return xp.put(np.where(seen, tensor, np.nan))


@pytest.mark.parametrize("kind", ["dense", "masked", "sparse", "listed", "complex"])
@pytest.mark.parametrize("method", ["gauss-newton", "lbfgs", "ncg", "gd"])
def test_exact_data_from_a_poor_start(xp, rng, method, kind):
    dtype = "complex128" if kind == "complex" else "float64"
    tensor, factors = ref.planted(rng, (8, 7, 6), 2, dtype)
    start = pa.CPTensor(None, [f + 0.5 * ref.gaussian(rng, f.shape, dtype) for f in factors])
    fit = pa.cp(holed(xp, rng, tensor, kind), 2, method=method, init=start)
    assert (fit.method, fit.converged) == (method, True)
    assert ref.true_error(xp, tensor, fit) < 1e-12
    assert (np.diff(fit.history[fit.history > 1e-6]) <= 1e-9).all()


@pytest.mark.parametrize("kind", ["dense", "masked"])
def test_the_line_search_is_exact(rng, kind):
    tensor = ref.planted(rng, (8, 7, 6), 2, noise=0.1)[0]
    seen = rng.random(tensor.shape) < (0.7 if kind == "masked" else 1)
    models = []
    options = {"method": "gd", "init": "random", "tol": 0, "max_iter": 2, "mask": seen}
    pa.cp(tensor, 2, callback=lambda fit: models.append(fit.model), **options)

    def error(t):
        factors = [a + t * (b - a) for a, b in zip(*(m.factors for m in models), strict=True)]
        return np.linalg.norm((ref.cp_dense(models[0].weights, factors) - tensor)[seen])

    assert error(1) <= min(map(error, [0.999, 1.001, *np.linspace(0, 5, 50)]))


def test_gauss_newton_under_bounds_equals_alternation(xp, rng):
    factors = [rng.uniform(0.1, 0.5, (8, 2)), rng.random((7, 2)) ** 3, rng.random((6, 1)) ** [0, 2]]
    tensor = ref.noisy(rng, ref.cp_dense(np.ones(2), factors), 0.1)
    limits = {0: pa.Bounds(0.2, 0.4), 1: pa.NonNegative(), 2: pa.Fixed(np.ones(6))}
    expected = pa.cp(tensor, 2, constraints=limits, tol=1e-12, max_iter=9000)
    start = pa.cp(tensor, 2, constraints=limits, tol=1e-2).model
    found = pa.cp(xp.put(tensor), 2, constraints=limits, init=start, method="gauss-newton")
    assert_allclose(ref.true_error(xp, tensor, found), expected.error, rtol=1e-4)
    assert (
        0.2 <= xp.get(found.model.factors[0]).min() <= xp.get(found.model.factors[0]).max() <= 0.4
    )


def test_gauss_newton_holds_no_matrix_of_all_unknowns(rng):
    coords = rng.integers(20000, size=(30000, 3))
    data = pa.SparseTensor(coords, rng.random(30000), (20000,) * 3)
    options = {"method": "gauss-newton", "init": "random", "tol": 0, "max_iter": 2}
    pa.cp(data, 12, **options)
    assert ref.peak_bytes(lambda: pa.cp(data, 12, **options))[0] < 25 * 60000 * 12 * 8


@pytest.mark.parametrize("variant", ["plain", "non-negative", "complex", "fortran"])
@pytest.mark.parametrize(
    "method", [pa.FibreSampling(60), pa.BlockSampling(10), pa.ParCube()], ids=lambda m: m.name
)
def test_sampling_finds_the_factors(xp, rng, method, variant):
    factors = ref.planted(
        rng, (30, 28, 26), 2, "complex128" if variant == "complex" else "float64"
    )[1]
    factors = [np.maximum(f, 0) for f in factors] if variant == "non-negative" else factors
    clean = ref.cp_dense(np.array([2.0, 1.0]), factors)
    tensor = np.asarray(ref.noisy(rng, clean, 0.05), order="F" if variant == "fortran" else "C")
    options = {} if method.name == "parcube" else {"init": "random", "starts": 2}
    constraints = pa.NonNegative() if variant == "non-negative" else None
    fit = pa.cp(xp.put(tensor), 2, method=method, constraints=constraints, **options)
    assert ref.error(clean, ref.rebuild(xp, fit.model)) < 0.015
    assert_allclose(fit.error, ref.true_error(xp, tensor, fit))
    assert constraints is None or min(f.min() for f in xp.get(fit.model.factors)) >= 0


def test_parcube_on_sparse_data(xp, rng):
    factors = [rng.random((size, 3)) * (rng.random((size, 3)) < 0.3) for size in (90, 80, 70)]
    tensor = ref.cp_dense(np.ones(3), factors)
    data = pa.SparseTensor(np.argwhere(tensor), xp.put(tensor[tensor > 0]), tensor.shape)
    assert ref.true_error(xp, tensor, pa.cp(data, 3, method="parcube")) < 1e-6


X = np.arange(1.0, 28).reshape(3, 3, 3)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "gauss-newton", "constraints": pa.Simplex()}, r"cannot take \['Simplex'\]"),
        ({"method": "gauss-newton", "constraints": pa.Ridge(1)}, r"cannot take \['Ridge'\]"),
        ({"method": "gauss-newton", "loss": "l1"}, "cannot take the l1 loss"),
        ({"method": "ncg", "constraints": pa.NonNegative()}, "NonNegative"),
        ({"method": "sampled", "mask": X > 2}, "missing entries"),
        ({"method": "blocks", "constraints": pa.Smooth(1)}, "Smooth"),
        ({"method": "parcube", "starts": 3}, "init, starts or callback"),
        ({"method": "als", "symmetric": True}, "cannot take symmetric factors"),
        ({"symmetric": True, "loss": "kl"}, "symmetric and parametric factors cannot take the kl"),
        ({"starts": 0}, "starts must be an integer"),
    ],
)
def test_refusals(options, message):
    with pytest.raises(ValueError, match=message):
        pa.cp(X, 1, **options)


@pytest.mark.parametrize("method", ["sampled", "blocks"])
def test_sampling_far_above_the_true_rank(method):
    assert pa.cp(ref.positive_rank_two(), 7, method=method).error < 1e-10


def test_parcube_says_when_its_samples_disagree(rng):
    with pytest.warns(pa.ConvergenceWarning, match="do not line up"):
        assert not pa.cp(ref.planted(rng, (100, 80), 3)[0], 3, method="parcube").converged


@pytest.mark.parametrize("scale", [1e-9, 1e12])
@pytest.mark.parametrize("method", ["gauss-newton", "lbfgs", "ncg"])
def test_a_start_of_another_scale(rng, method, scale):
    tensor, factors = ref.planted(rng, (8, 7, 6), 3)
    start = pa.CPTensor(None, [f + 0.3 * rng.normal(size=f.shape) for f in factors])
    assert pa.cp(tensor * scale, 3, method=method, init=start).error < 1e-12
