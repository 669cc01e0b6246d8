import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import nnls
from scipy.special import kl_div

import polyad as pa
import reference as ref

X = ref.positive_rank_two()
POSITIVE = pa.NonNegative()
GRID = np.linspace(0, 1, 24)[:, None]
BUMPS = np.exp(-(((GRID - [0.2, 0.5, 0.8]) / 0.15) ** 2))
POWERS = GRID ** [0.3, 1, 4]
BLOCKS = np.kron(np.eye(3), np.ones((8, 1))) * (1 + GRID)


def unimodal(a):
    signs = np.sign(np.diff(a, axis=0))
    return all((np.diff(column[column != 0]) <= 0).all() for column in signs.T)


def close(a, b):
    return np.allclose(a, b, atol=1e-12, rtol=0)


# Constraints on mode 1, a true factor that meets them, and a test of the fitted one.
CASES = {
    "non-negative": (POSITIVE, BLOCKS, lambda a: a.min() == 0),
    "bounds": (pa.Bounds(0.5, 1), (1 + BUMPS) / 2, lambda a: 0.5 <= a.min() <= a.max() <= 1),
    "columns": (pa.Simplex(), BUMPS, lambda a: a.min() >= 0 and close(a.sum(0), 1)),
    "rows": (pa.Simplex("row"), BUMPS / BUMPS.sum(1)[:, None], lambda a: close(a.sum(1), 1)),
    "orthogonal": (pa.Orthogonal(), BLOCKS, lambda a: close(a.T @ a, np.eye(3))),
    "clusters": (
        [pa.Orthogonal(), POSITIVE],
        BLOCKS,
        lambda a: a.min() == 0 and close(a.T @ a, np.eye(3)),
    ),
    "l1": (pa.L1(0.004), BLOCKS, lambda a: ((a != 0).sum(0) == 8).all()),
    "group": (pa.GroupSparse(0.005), BUMPS * (GRID > 0.1), lambda a: not a[:3].any()),
    "cardinality": (pa.Cardinality(8), BLOCKS, lambda a: ((a != 0).sum(0) == 8).all()),
    "variation": (
        pa.TotalVariation(0.005),
        np.sign(BLOCKS),
        lambda a: np.count_nonzero(np.diff(a, axis=0)) < 15,
    ),
    "rising": (pa.Monotone(), POWERS, lambda a: np.diff(a, axis=0).min() >= 0),
    "unimodal": ([pa.Unimodal(), POSITIVE], BUMPS, lambda a: unimodal(a) and a.min() >= 0),
    "unit": (
        [pa.UnitNorm(), pa.Bounds(0, 0.9)],
        BUMPS,
        lambda a: a.min() >= 0 and close((a * a).sum(0), 1),
    ),
    "basis": (
        pa.Linear(POWERS),
        POWERS,
        lambda a: close(POWERS @ np.linalg.lstsq(POWERS, a)[0], a),
    ),
    "equal": (
        [pa.Linear(matrix=GRID.T, equals=2), POSITIVE],
        BUMPS,
        lambda a: a.min() >= 0 and close(GRID.T @ a, 2),
    ),
    "fixed": (pa.Fixed(BUMPS), BUMPS, lambda a: (a == BUMPS).all()),
    "column": (
        [pa.Fixed(BUMPS[:, 0], 2), POSITIVE],
        BUMPS,
        lambda a: (a[:, 2] == BUMPS[:, 0]).all() and a.min() >= 0,
    ),
    "split": (
        [pa.Smooth(0.01), pa.Unimodal(), pa.Simplex()],
        BUMPS,
        lambda a: unimodal(a) and close(a.sum(0), 1),
    ),
    "own set": (pa.Proximal(lambda v, step: (v + abs(v)) / 2), BLOCKS, lambda a: a.min() == 0),
}


@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize("kind", ["dense", "rows", "impute", "admm"])
def test_every_constraint_on_every_kind_of_data(xp, rng, name, kind):
    terms, true, holds = CASES[name]
    factors = [rng.normal(size=(10, 3)), true, rng.normal(size=(9, 3))]
    clean = ref.cp_dense(np.ones(3), factors)
    tensor = ref.noisy(rng, clean, 0.01)
    options = {"method": "admm"} if kind == "admm" else {}
    if kind in ("rows", "impute"):
        tensor[rng.random(tensor.shape) < 0.2] = np.nan
        options = {"method": pa.ADMM(missing=kind) if kind == "impute" else "auto"}
    fit = pa.cp(xp.put(tensor), 3, constraints={1: terms}, **options)
    assert fit.converged
    assert holds(xp.get(fit.model.factors[1]))
    assert ref.match(xp, fit.model, factors) > 0.995
    seen, model = ~np.isnan(tensor), ref.rebuild(xp, fit.model)
    assert fit.error == pytest.approx(ref.error(tensor[seen], model[seen]), rel=1e-4)
    assert fit.error < 0.04
    for mode in (0, 2):
        assert_allclose(np.linalg.norm(xp.get(fit.model.factors[mode]), axis=0), 1)


@pytest.mark.parametrize("method", ["auto", "hals", "admm"])
@pytest.mark.parametrize(
    ("dtype", "scale"), [("float64", 1), ("float64", 1e-200), ("float32", 1e25)]
)
def test_non_negative_data_is_fitted_exactly(xp, method, dtype, scale):
    tensor = (X * scale).astype(dtype)
    fit = pa.cp(xp.put(tensor), 2, constraints=POSITIVE, method=method)
    assert ref.true_error(xp, tensor, fit) < ref.tolerance(dtype, 1000)
    assert all(f.min() >= 0 and f.dtype == dtype for f in xp.get(fit.model.arrays))


@pytest.mark.filterwarnings("ignore:components .* have vanished")
@pytest.mark.parametrize("terms", [POSITIVE, pa.Simplex(), pa.Bounds(0, 1)], ids=repr)
@pytest.mark.parametrize(
    ("tensor", "rank"),
    [(0 * X, 2), (0 * X + 3, 2), (X * (np.arange(4) > 0), 2), (X[0], 2), (X[:, :1], 2), (X, 7)],
    ids=["zeros", "constant", "zero slice", "matrix", "size 1", "high rank"],
)
def test_special_tensors(xp, terms, tensor, rank):
    fit = pa.cp(xp.put(tensor), rank, constraints=terms)
    assert ref.true_error(xp, tensor, fit) < 1e-8


@pytest.mark.parametrize("method", ["hals", "admm"])
def test_each_factor_solves_its_non_negative_problem(xp, rng, method):
    tensor = ref.noisy(rng, ref.cp_dense(np.ones(3), [BUMPS, BLOCKS, POWERS]), 0.3)
    fit = pa.cp(xp.put(tensor), 3, constraints=POSITIVE, method=method, tol=1e-14)
    factors, weights = xp.get(fit.model.factors), xp.get(fit.model.weights)
    for mode, factor in enumerate(factors):
        design = ref.khatri_rao(factors[:mode] + factors[mode + 1 :]) * weights
        assert_allclose(
            factor, [nnls(design, row)[0] for row in ref.unfold(tensor, mode)], atol=1e-6
        )


@pytest.mark.parametrize("mode", [0, 1, 2])
@pytest.mark.parametrize("method", ["auto", "als"])
def test_any_mode_held_fixed_comes_back_unchanged(xp, rng, mode, method):
    tensor, factors = ref.planted(rng, (6, 5, 4), 2, "complex128")
    fit = pa.cp(xp.put(tensor), 2, constraints={mode: pa.Fixed(factors[mode])}, method=method)
    assert_array_equal(xp.get(fit.model.factors[mode]), factors[mode])
    assert ref.true_error(xp, tensor, fit) < 1e-12


def test_a_real_mode_in_complex_data(xp, rng):
    factors = [rng.normal(size=(6, 2)), *(ref.gaussian(rng, (n, 2), complex) for n in (5, 4))]
    tensor = ref.noisy(rng, ref.cp_dense([1, 2], factors), 0.01)
    fit = pa.cp(xp.put(tensor), 2, constraints={0: pa.Real()})
    assert not xp.get(fit.model.factors[0]).imag.any()
    assert ref.true_error(xp, tensor, fit) < 0.01


def objective(tensor, weights, factors, penalties):
    """The documented objective: each penalty sees its mode holding the whole scale."""
    lengths = [np.linalg.norm(factor, axis=0) for factor in factors]
    sizes = weights * np.prod(lengths, axis=0) / np.linalg.norm(tensor)
    penalty = sum(f(factors[mode] / lengths[mode] * sizes) for mode, f in penalties.items())
    return ref.error(tensor, ref.cp_dense(weights, factors)) ** 2 / 2 + penalty


@pytest.mark.parametrize("scale", [1, 1e6])
def test_penalties_reach_a_minimum_that_no_rescaling_escapes(xp, rng, scale):
    tensor = scale * ref.noisy(rng, ref.cp_dense(np.ones(3), [BUMPS, BLOCKS, POWERS - 0.5]), 0.1)
    terms = {0: pa.Smooth(0.5), 1: pa.L1(0.005), 2: pa.Ridge(0.01)}
    penalties = {
        0: lambda b: 0.25 * (np.diff(b, axis=0) ** 2).sum(),
        1: lambda b: 0.005 * np.abs(b).sum(),
        2: lambda b: 0.005 * (b * b).sum(),
    }
    model = pa.cp(xp.put(tensor), 3, constraints=terms, tol=1e-13).model
    weights, factors = xp.get(model.weights), xp.get(model.factors)
    assert (factors[1] == 0).sum() > 40
    best = objective(tensor, weights, factors, penalties)
    for sign in (-1, 1) * 30:
        nudged = [f * (1 + 1e-4 * sign * rng.normal(size=f.shape)) for f in factors]
        assert objective(tensor, weights * (1 + 1e-4 * sign), nudged, penalties) > best


def test_a_users_penalty_equals_the_built_in_one(rng):
    tensor = ref.noisy(rng, ref.cp_dense(np.ones(3), [BUMPS, BLOCKS, POWERS - 0.5]), 0.1)
    own = pa.Proximal(lambda v, step: np.sign(v) * np.maximum(np.abs(v) - 0.005 * step, 0))
    fits = [pa.cp(tensor, 3, constraints={1: term}, tol=1e-12) for term in (own, pa.L1(0.005))]
    assert ref.error(*(fit.model.to_dense() for fit in fits)) < 1e-5


def test_ridge_on_a_matrix_shrinks_the_singular_values(xp, rng):
    matrix = rng.normal(size=(8, 6))
    fit = pa.cp(xp.put(matrix), 3, constraints=pa.Ridge(0.1), tol=1e-14)
    expected = np.linalg.svd(matrix, compute_uv=False)[:3] - 0.1 * np.linalg.norm(matrix)
    found = np.linalg.svd(ref.rebuild(xp, fit.model), compute_uv=False)[:3]
    assert_allclose(found, expected, rtol=1e-5)


@pytest.mark.filterwarnings("ignore::polyad.FitWarning")
def test_constraints_that_contradict_each_other_are_reported():
    fit = pa.cp(X, 2, constraints={0: [pa.Simplex(), pa.Bounds(0.5, 1)]}, max_iter=50)
    assert not fit.converged
    assert "contradict" in fit.reason


@pytest.mark.parametrize("loss", ["l1", "huber", pa.Huber(0.05)])
@pytest.mark.parametrize("missing", [0, 0.2])
def test_robust_losses_ignore_gross_outliers(xp, rng, loss, missing):
    tensor, factors = ref.planted(rng, (20, 18, 16), 3, noise=0.01)
    tensor += (rng.random(tensor.shape) < 0.05) * rng.normal(0, 100, tensor.shape)
    tensor[rng.random(tensor.shape) < missing] = np.nan
    assert ref.match(xp, pa.cp(xp.put(tensor), 3, loss=loss).model, factors) > 0.999


@pytest.mark.parametrize(("method", "rate"), [("auto", 1), ("admm", 1), ("auto", 0.02)])
def test_kullback_leibler_reaches_a_minimum(xp, rng, method, rate):
    counts = rng.poisson(
        ref.cp_dense(np.full(3, rate), [rng.exponential(size=(n, 3)) for n in (14, 13, 12)])
    )
    fit = pa.cp(xp.put(counts), 3, loss="kl", method=method)
    factors = [f + 1e-3 for f in xp.get(fit.model.factors)]
    for mode in list(range(3)) * 300:
        design = ref.khatri_rao(factors[:mode] + factors[mode + 1 :])
        factors[mode] *= (
            ref.unfold(counts, mode) / (factors[mode] @ design.T + 1e-300) @ design / design.sum(0)
        )
    best = kl_div(counts, ref.cp_dense(np.ones(3), factors)).sum()
    assert kl_div(counts, ref.rebuild(xp, fit.model)).sum() < 1.001 * best


def test_penalties_keep_their_strength_under_another_loss(xp, rng):
    tensor = xp.put(ref.noisy(rng, ref.cp_dense(np.ones(3), [BUMPS, BLOCKS, POWERS]), 0.1))
    terms = {0: pa.Smooth(0.5), 1: pa.L1(0.005)}
    fits = [
        pa.cp(tensor, 3, constraints=terms, loss=each, tol=1e-10)
        for each in ("gaussian", pa.Huber(1e6))
    ]
    assert ref.error(*(ref.rebuild(xp, fit.model) for fit in fits)) < 1e-4
    assert pa.cp(tensor, 3, constraints={1: pa.L1(0.005)}, loss="l1").error < 0.11


@pytest.mark.parametrize("missing", [0, 0.2])
def test_non_negative_tucker(xp, rng, missing):
    clean = ref.tucker_dense(rng.random((3, 3, 2)), [BUMPS, BLOCKS, BLOCKS[:16, :2]])
    mask = rng.random(clean.shape) >= missing
    fit = pa.tucker(xp.put(ref.noisy(rng, clean, 0.02)), (3, 3, 2), constraints=POSITIVE, mask=mask)
    assert all(array.min() >= 0 for array in xp.get(fit.model.arrays))
    assert ref.true_error(xp, clean, fit) < 0.006


def test_other_constraints_on_tucker(xp, rng):
    tensor = ref.noisy(
        rng, ref.tucker_dense(rng.normal(size=(3, 3, 3)), [BUMPS, BLOCKS, POWERS]), 0.01
    )
    fit = pa.tucker(xp.put(tensor), 3, constraints={0: pa.Fixed(BUMPS), 1: pa.Simplex()})
    assert_array_equal(xp.get(fit.model.factors[0]), BUMPS)
    assert close(xp.get(fit.model.factors[1]).sum(axis=0), 1)
    assert ref.true_error(xp, tensor, fit) < 0.0101


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: pa.cp(X * 1j, 2, constraints=POSITIVE), "NonNegative needs real data"),
        (lambda: pa.cp(X, 2, constraints={3: POSITIVE}), "each mode in constraints must be"),
        (lambda: pa.Bounds(2, 1), "cross"),
        (lambda: pa.cp(X, 2, constraints=[POSITIVE, pa.Bounds(high=-1)]), "cross"),
        (lambda: pa.cp(X, 2, constraints=pa.NonNegative), "such as pa.NonNegative()"),
        (lambda: pa.cp(X, 5, constraints=pa.Orthogonal()), "mode 2: 5 columns of length 4"),
        (lambda: pa.cp(X, 2, constraints={0: pa.Fixed(np.ones((5, 2)))}), r"shape \(5, 2\)"),
        (lambda: pa.cp(X, 2, constraints={0: pa.Fixed(np.ones(6), 2)}), "Fixed's columns"),
        (
            lambda: pa.cp(X, 2, constraints={0: pa.Linear(matrix=np.ones((2, 6)), equals=[1, 2])}),
            "contradict",
        ),
        (
            lambda: pa.cp(X, 2, constraints={0: [POSITIVE, pa.Fixed(-np.ones(6))]}),
            "break NonNegative",
        ),
        (lambda: pa.Linear(), "either a basis"),
        (lambda: pa.L1(-1), "strength of L1"),
        (lambda: pa.Cardinality(0), "count"),
        (lambda: pa.Simplex("diagonal"), "each must be"),
        (lambda: pa.cp(X, 2, constraints=pa.Proximal(lambda v, s: v[0])), "must return"),
        (lambda: pa.cp(X, 2, constraints=POSITIVE, method="als"), "'als' cannot take"),
        (lambda: pa.cp(X, 2, constraints=pa.Orthogonal(), method="hals"), "'hals' cannot take"),
        (lambda: pa.cp(-X, 2, loss="kl"), "no negative entry"),
        (lambda: pa.cp(X, 2, loss="l2"), "loss must be one of"),
        (lambda: pa.tucker(X, 2, constraints=pa.L1(1)), "no penalties"),
        (lambda: pa.tucker(X, 2, constraints=POSITIVE, method="hosvd"), "constraints need"),
        (lambda: pa.tucker(X, 2, modes=0, constraints={1: POSITIVE}), "no factor"),
    ],
)
def test_what_makes_no_sense_is_named(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call()
