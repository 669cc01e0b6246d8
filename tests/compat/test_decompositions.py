"""Decompositions with TensorLy's conventions, and an error no higher."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.ndimage import gaussian_filter

import planted
import reference as ref
from compat.peers import assert_same, both, fetched, tensorly
from compat.peers import ours as tl

pytestmark = pytest.mark.filterwarnings("ignore::polyad.ConvergenceWarning")
three = pytest.mark.only("numpy", "torch", "jax")

draw = np.random.default_rng(0)
FACTORS = [draw.random((size, 3)) ** 2 for size in (9, 8, 7)]
X = abs(ref.noisy(draw, ref.cp_dense(np.full(3, 20), FACTORS), 0.05))
MASK = 1.0 * (draw.random(X.shape) < 0.8)
BUILD = {
    "parafac2": tensorly.parafac2_tensor.parafac2_to_tensor,
    "tucker": tensorly.tucker_to_tensor,
    "tensor_train": tensorly.tt_to_tensor,
    "ring": tensorly.tr_to_tensor,
    "parafac": tensorly.cp_to_tensor,
}


def shapes(value):
    return list(map(shapes, value)) if isinstance(value, list) else np.shape(value)


@three
@pytest.mark.parametrize(
    ("name", "rank", "options"),
    [
        ("parafac", 3, {}),
        ("parafac", 3, {"mask": MASK, "init": "random", "random_state": 0}),
        ("parafac", 0.1, {"normalize_factors": True}),
        ("non_negative_parafac", 3, {"mask": MASK}),
        ("non_negative_parafac_hals", 3, {"nn_modes": [0, 2]}),
        ("constrained_parafac", 3, {"non_negative": True}),
        ("randomised_parafac", 3, {"n_samples": 40, "random_state": 0}),
        ("parafac_power_iteration", 2, {}),
        ("tucker", [3, 2, 4], {}),
        ("tucker", [4, 1, 2], {}),
        ("tucker", 0.3, {"mask": MASK}),
        ("non_negative_tucker", 3, {}),
        ("non_negative_tucker_hals", 2, {}),
        ("tensor_train", [1, 3, 2, 1], {}),
        ("tensor_ring", [1, 2, 3, 1], {"mode": 1}),
        ("tensor_ring_als", [1, 3, 3, 1], {"random_state": 0}),
        ("parafac2", 2, {"random_state": 0, "nn_modes": [0]}),
    ],
)
def test_the_same_form_and_no_higher_error(xp, name, rank, options):
    mine, peer = both(xp, f"decomposition.{name}", X, rank, **options)
    assert shapes(mine) == shapes(peer)
    build, seen = next(BUILD[key] for key in BUILD if key in name), options.get("mask", 1)
    errors = [ref.error(X * seen, build(each) * seen) for each in (mine, peer)]
    assert errors[0] <= errors[1] * 1.001
    if "parafac" in name:
        assert np.all(mine[0] == 1) == np.all(peer[0] == 1)


@three
def test_partial_tucker_and_matrices(xp):
    kernel = draw.normal(size=(8, 6, 3, 3))
    found = both(xp, "decomposition.partial_tucker", kernel, [4, 3], [0, 1])
    assert shapes(found[0][0]) == shapes(found[1][0])
    built = [tensorly.tenalg.multi_mode_dot(*each[0], [0, 1]) for each in found]
    assert ref.error(kernel, built[0]) <= ref.error(kernel, built[1]) * 1.002
    assert_allclose(found[0][1][-1], ref.error(kernel, built[0]))
    (core, factors), errors = tl.decomposition.partial_tucker(kernel, [3, 4], [1, 0])
    assert core.shape == (4, 3, 3, 3)
    assert_allclose(errors[-1], ref.error(kernel, tl.tenalg.multi_mode_dot(core, factors, [1, 0])))
    assert_same(
        *map(tensorly.tt_matrix_to_tensor, both(xp, "decomposition.tensor_train_matrix", kernel, 5))
    )


@three
def test_the_ridge_is_tensorlys(xp):
    found = both(xp, "decomposition.parafac", X, 3, 3000, l2_reg=2.0, tol=1e-13)
    assert_same(*map(tensorly.cp_to_tensor, found), atol=1e-3)
    assert_allclose(*(sum(np.sum(f**2) for f in each[1]) for each in found), rtol=1e-3)


@three
def test_coupled_and_robust(xp):
    matrix = FACTORS[0] @ draw.random((3, 5))
    mine, peer = both(xp, "decomposition.coupled_matrix_tensor_3d_factorization", X, matrix, 3)
    squares = sum(
        np.sum((tensorly.cp_to_tensor(m) - x) ** 2) for m, x in zip(mine, (X, matrix), strict=False)
    )
    assert_allclose(mine[2][-1], squares)
    assert squares <= peer[2][-1] * 1.001
    assert_array_equal(mine[0][1][0], mine[1][1][0])
    spiked = np.ones((12, 11, 10)) + 30 * (draw.random((12, 11, 10)) < 0.03)
    errors = tl.decomposition.robust_pca(spiked**3, reg_E=0.3, return_errors=True)[2]
    assert errors[-1] < 1e-3 * errors[0]
    assert_same(
        *both(xp, "decomposition.robust_pca", spiked, reg_E=0.3, n_iter_max=500, verbose=0), 1e-3
    )


@pytest.mark.parametrize(
    ("options", "holds"),
    [
        ({"simplex": {0: 3}}, lambda f: np.allclose(f.sum(axis=0), 3) and f.min() >= 0),
        ({"simplex": 2}, lambda f: np.allclose(f.sum(axis=0), 2)),
        ({"hard_sparsity": {0: 20}}, lambda f: np.count_nonzero(f) <= 20),
        ({"normalize": {0: True}}, lambda f: np.isclose(abs(f).max(), 1)),
        ({"soft_sparsity": {0: 2}}, lambda f: abs(f).sum(axis=0).max() < 2 + 1e-9),
        ({"l1_reg": [0.5, 0, 0]}, lambda f: (f == 0).any()),
        ({"l2_reg": 0.1}, lambda f: np.isfinite(f).all()),
    ],
)
def test_constraints_hold(options, holds):
    model, errors = tl.decomposition.constrained_parafac(X, 3, return_errors=True, **options)
    assert holds(model.factors[0])
    assert_allclose(errors[-1], ref.error(X, model.to_tensor()))
    assert errors[-1] < 0.1


@pytest.mark.parametrize("fixed", [[0], [2], [0, 1]])
def test_fixed_modes_come_back_unchanged(fixed):
    init = tl.cp_tensor.CPTensor((np.array([1.0, 2, 3]), FACTORS))
    model = tl.decomposition.parafac(X, 3, init=init, fixed_modes=fixed)
    for mode in fixed:
        assert_array_equal(model.factors[mode], FACTORS[mode])
    assert ref.error(X, model.to_tensor()) < 0.05


def test_callbacks_classes_and_seeds():
    seen = []

    def callback(model, error):
        seen.append((ref.error(X, tl.cp_to_tensor(model)), error))
        return len(seen) == 2

    fitted = tl.decomposition.CP(2, tol=0, callback=callback).fit(X)
    assert len(seen) == len(fitted.errors_) == 2
    assert_allclose(*zip(*seen, strict=True))
    a, b = (tl.decomposition.Parafac2(2, 5, random_state=np.random.RandomState(1)) for _ in "ab")
    assert_same(*(fetched(None, each.fit_transform(X)) for each in (a, b)), atol=0)


def test_errors_name_their_cause():
    holed = np.where(MASK, X, np.nan)
    for name in ("parafac", "tucker", "tensor_train", "parafac2", "tensor_ring_als"):
        with pytest.raises(ValueError, match="NaN; give a mask"):
            getattr(tl.decomposition, name)(holed, 2)
    assert_same(
        *(fetched(None, tl.decomposition.parafac(x, 2, mask=MASK)) for x in (X, holed)), 1e-6
    )
    with pytest.raises(NotImplementedError, match="core_sparsity_coefficient"):
        tl.decomposition.non_negative_tucker_hals(X, 2, core_sparsity_coefficient=0.1)
    with pytest.raises(ValueError, match="svd"):
        tl.decomposition.parafac(X, 2, svd="numpy_svd")
    with pytest.raises(ValueError, match="only 0 and 1"):
        tl.decomposition.parafac(X, 2, mask=MASK / 2)


@three
@pytest.mark.parametrize(
    ("name", "rank", "outputs"),
    [("CPRegressor", 2, ()), ("CPRegressor", 2, (3, 2)), ("TuckerRegressor", [2, 2, 2], ())],
)
def test_regression(xp, rng, name, rank, outputs):
    samples = rng.normal(size=(400, 5, 4, 3))
    truth = ref.cp_dense(np.ones(2), [rng.normal(size=(n, 2)) for n in (5, 4, 3, *outputs)])
    targets = ref.noisy(rng, np.tensordot(samples, truth, 3), 0.05)
    options = {"random_state": 0, "verbose": 0, "n_iter_max": 1000}
    mine = getattr(tl.regression, name)(rank, **options).fit(*xp.put([samples, targets]))
    peer = getattr(tensorly.regression, name)(rank, **options).fit(samples, targets)
    assert ref.error(truth, xp.get(mine.weight_tensor_)) < 0.03
    error = ref.error(targets, xp.get(mine.predict(xp.put(samples))))
    assert error <= ref.error(targets, peer.predict(samples)) * 1.001


@three
def test_partial_least_squares(xp, rng):
    (samples,) = planted.terms(planted.drawing(rng, "float64"), [(4, 3, 3)], (30, 6, 5))
    targets = samples[:, :2, 0] + 0.1 * rng.normal(size=(30, 2))
    mine = tl.regression.CP_PLSR(3, 1e-14, 900).fit(*xp.put([samples, targets]))
    peer = tensorly.regression.CP_PLSR(3, 1e-14, 900).fit(samples, targets)
    assert_allclose(xp.get(mine.predict(xp.put(samples))), peer.predict(samples), atol=1e-4)
    for pair in zip(xp.get(mine.Y_factors), peer.Y_factors, strict=True):
        assert_allclose(*np.abs(pair), atol=1e-4)
    assert_allclose(xp.get(mine.score(*xp.put([samples, targets]))), peer.score(samples, targets))


@pytest.mark.filterwarnings("ignore::polyad.FitWarning", "ignore:Trying to compute SVD")
@pytest.mark.parametrize(
    ("name", "rank", "share"),
    [("parafac", 5, 0.15), ("parafac", 10, 0.15), ("tucker", [20, 20, 3], 0.5)],
)
def test_inpainting_is_about_as_good(name, rank, share):
    image = gaussian_filter(np.random.default_rng(0).random((60, 60, 3)), (3, 3, 0.5))
    image, mask = (
        (image - image.min()) / np.ptp(image),
        np.random.default_rng(1).random(image.shape) < share,
    )
    found = (getattr(root.decomposition, name) for root in (tl, tensorly))
    mine, peer = (each(image * mask, rank, mask=mask, random_state=0).to_tensor() for each in found)
    assert ref.error(image, mine) <= 1.1 * ref.error(image, peer)


@pytest.mark.parametrize("name", ["parafac", "tucker", "tensor_train"])
def test_the_check_for_nan_costs_no_pass_of_its_own(name, rng, monkeypatch):
    X, decompose = rng.normal(size=(5, 4, 3)), getattr(tl.decomposition, name)
    with pytest.raises(ValueError, match="holds NaN"):
        decompose(np.where(X > 1, np.nan, X), 1)
    monkeypatch.setattr("polyad.compat.tensorly._options.checked", None)
    assert decompose(X, 1).shape == X.shape
