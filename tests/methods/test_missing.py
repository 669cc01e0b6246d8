import contextlib
import functools

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.io import loadmat

import polyad as pa
import reference as ref
from polyad.data.intake import as_data

FITS = {
    "rows": functools.partial(pa.cp, method=pa.ALS(extrapolate=True, missing="rows")),
    "impute": functools.partial(pa.cp, method=pa.ALS(missing="impute")),
    "cp": pa.cp,
    "tucker": pa.tucker,
    "train": pa.tensor_train,
}


@pytest.fixture(params=FITS)
def fit_with(request):
    return FITS[request.param]


@pytest.fixture
def holed(rng):
    tensor = ref.planted(rng, (10, 9, 8), 2)[0]
    return tensor, rng.random(tensor.shape) > 0.3


@pytest.mark.parametrize("dtype", ["float64", "complex128"])
@pytest.mark.parametrize("shape", [(7, 6), (7, 6, 5), (4, 3, 5, 4), (70, 60, 65)])
@pytest.mark.parametrize("weighted", [False, True])
def test_each_rows_problem_through_a_sweep(xp, rng, shape, dtype, weighted):
    tensor = np.asfortranarray(ref.gaussian(rng, shape, dtype))
    weights = (rng.random(shape) > 0.3) * (rng.random(shape) if weighted else 1.0)
    data = as_data(xp.put(tensor), *((None, weights) if weighted else (weights, None)))
    weights = weights / weights.max()
    tensor = tensor / np.sqrt(np.sum(weights * np.abs(tensor) ** 2))
    factors, memo = [ref.gaussian(rng, (size, 3), dtype) for size in shape], {}
    for mode in list(range(len(shape))) * 2:
        with data.backend.numerics():
            problem = data.quadratic(xp.put(factors), mode, memo)
        design = ref.khatri_rao(factors[:mode] + factors[mode + 1 :])
        rows = ref.unfold(weights, mode)
        assert (
            ref.error((rows[:, None, :] * design.T) @ design.conj(), xp.get(problem.gram)) < 1e-13
        )
        assert (
            ref.error(rows * ref.unfold(tensor, mode) @ design.conj(), xp.get(problem.rhs)) < 1e-13
        )
        factors[mode] = ref.gaussian(rng, factors[mode].shape, dtype)


@pytest.mark.parametrize(
    ("dtype", "scale"), [("float64", 1e200), ("complex128", 1), ("float32", 1)]
)
def test_hidden_entries_are_recovered(xp, rng, fit_with, dtype, scale):
    tensor = np.asfortranarray(ref.planted(rng, (10, 9, 8), 2, dtype)[0] * scale)
    fit = fit_with(xp.put(tensor), 2, mask=xp.put(rng.random(tensor.shape) > 0.3))
    assert fit.converged
    assert xp.get(fit.model.arrays[0]).dtype == dtype
    assert ref.true_error(xp, tensor, fit) < ref.tolerance(dtype, 1000)


def test_every_way_to_say_missing_gives_one_result(fit_with, holed, rng):
    tensor, mask = ref.noisy(rng, holed[0], 0.1), holed[1]
    expected = fit_with(tensor * mask, 2, mask=mask)
    assert expected.error == pytest.approx(ref.error(tensor[mask], expected.model.to_dense()[mask]))
    for data, options in [
        (np.where(mask, tensor, 1e6), {"mask": mask.astype(int).tolist()}),
        (np.where(mask, tensor, np.inf), {"mask": mask.astype(float)}),
        (np.where(mask, tensor, np.nan), {}),
        (np.ma.masked_array(tensor, ~mask), {}),
        (np.where(mask, tensor, 1e6), {"weights": 7.0 * mask}),
        (np.moveaxis(np.moveaxis(tensor, 0, -1).copy(), -1, 0), {"mask": mask}),
    ]:
        before = data.copy()
        assert_allclose(
            fit_with(data, 2, **options).model.to_dense(), expected.model.to_dense(), atol=1e-9
        )
        assert_array_equal(data, before)


@pytest.mark.parametrize("missing", ["rows", "impute"])
def test_weights_equal_repeated_slices(xp, rng, missing):
    tensor, counts = ref.planted(rng, (6, 5, 4), 2, noise=0.2)[0], np.array([1, 3, 2, 1, 4, 1])
    weights = np.broadcast_to(counts[:, None, None], tensor.shape)
    fit = pa.cp(xp.put(tensor), 2, weights=weights, method=pa.ALS(missing=missing), tol=1e-14)
    repeated = pa.cp(np.repeat(tensor, counts, axis=0), 2, tol=1e-14)
    assert fit.error == pytest.approx(repeated.error)
    assert_allclose(
        np.repeat(ref.rebuild(xp, fit.model), counts, 0), repeated.model.to_dense(), atol=1e-5
    )


def test_imputation_that_barely_moves_light_entries_is_not_called_converged(rng):
    tensor, weights = ref.planted(rng, (10, 9, 8), 3, noise=0.1)[0], np.ones((10, 9, 8))
    weights[0] = 1e6
    with pytest.warns(pa.ConvergenceWarning):
        pa.tucker(tensor, 3, weights=weights, max_iter=300)


def test_a_slice_wholly_missing_is_named(xp, fit_with, holed):
    tensor, mask = holed
    mask[:, 4] = False
    with pytest.warns(pa.MissingDataWarning, match="slice 4 of mode 1"):
        fit = fit_with(xp.put(tensor), 2, mask=mask)
    assert ref.error(*(np.delete(t, 4, 1) for t in (tensor, ref.rebuild(xp, fit.model)))) < 1e-10


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"mask": np.zeros((10, 9, 8), bool)}, "every entry of data is missing; mask"),
        ({"mask": np.ones((10, 9), bool)}, r"mask has shape \(10, 9\)"),
        ({"mask": np.full((10, 9, 8), 0.5)}, "use weights="),
        ({"weights": np.full((10, 9, 8), -1)}, "weights must be finite"),
    ],
)
def test_bad_masks(fit_with, holed, options, message):
    with pytest.raises(ValueError, match=message):
        fit_with(holed[0], 2, **options)


def test_methods_that_need_every_entry_say_so(holed):
    tensor = np.where(holed[1], holed[0], np.nan)
    for call in (
        lambda: pa.tucker(tensor, 2, method="hosvd"),
        lambda: pa.tucker(tensor, error=0.1),
        lambda: pa.tensor_train(tensor, error=0.1),
    ):
        with pytest.raises(ValueError, match="missing entries and weights need a rank"):
            call()


@pytest.mark.filterwarnings("ignore::polyad.DegeneracyWarning")
@pytest.mark.parametrize("rank", [3, 12, 25, 60, 150])
def test_memory_stays_within_two_more_arrays(rng, rank):
    tensor = ref.planted(rng, (130, 120, 125), rank, noise=0.1)[0]
    tensor[rng.random(tensor.shape) < 0.5] = np.nan
    assert ref.peak_bytes(lambda: pa.cp(tensor, rank, tol=0, max_iter=2))[0] / tensor.nbytes < 2


@pytest.mark.parametrize(("name", "most"), [("kinetic", 0.035), ("sugar", 0.036), ("dorrit", 0.31)])
def test_fluorescence_with_missing_entries(real_data, name, most):
    folder = real_data / "chemometrics"
    if name == "kinetic":
        with np.load(folder / "kinetic.npz") as file:
            tensor, mask = file["X"], ~file["missing"]
    else:
        file = loadmat(folder / f"{name}.mat")
        tensor = file["X"] if name == "sugar" else file["EEM"][0, 0]["data"]
        mask = ~np.isnan(tensor)
    # In Dorrit's data, the model of one sample peaks far higher where entries are missing.
    wild = pytest.warns(pa.MissingDataWarning, match="far larger")
    with wild if name == "dorrit" else contextlib.nullcontext():
        fit = pa.cp(tensor, 4, constraints=pa.NonNegative(), mask=mask)
    assert (fit.model.to_dense().max() > 4 * tensor[mask].max()) == (name == "dorrit")
    assert fit.converged
    assert min(factor.min() for factor in fit.model.factors) >= 0
    true = ref.error(tensor[mask], ref.cp_dense(fit.model.weights, fit.model.factors)[mask])
    assert fit.error == pytest.approx(true)
    assert true < most


@pytest.mark.only("numpy", "torch")
@pytest.mark.parametrize("rank", [None, 8])
def test_complete_predicts_near_the_truth(xp, rng, rank):
    clean = ref.planted(rng, (20, 18, 16), 3)[0]
    tensor = np.where(rng.random(clean.shape) < 0.4, ref.noisy(rng, clean, 0.3), np.nan) * 1e5
    fit = pa.complete(xp.put(tensor), rank)
    assert fit.model.rank == (rank or 3)
    # Least squares at the true rank would leave 0.3 * sqrt(156 / 2304) = 0.078.
    assert ref.true_error(xp, clean * 1e5, fit) < 0.11


@pytest.mark.parametrize("seed", [2, 3, 7])
def test_complete_searches_past_noise_in_the_held_out_loss(rng, seed):
    clean = ref.planted(rng, (20, 18, 16), 3)[0]
    tensor = np.where(rng.random(clean.shape) < 0.4, ref.noisy(rng, clean, 0.3), np.nan)
    assert ref.error(clean, pa.complete(tensor, 8, seed=seed).model.to_dense()) < 0.11


def test_complete_beats_the_published_figure_on_birmingham(real_data):
    folder = real_data / "traffic/birmingham"
    tensor = loadmat(folder / "tensor.mat")["tensor"].astype(float)
    kept = np.round(loadmat(folder / "random_tensor.mat")["random_tensor"] + 0.2) == 1
    with pytest.warns(pa.MissingDataWarning, match="of mode 1"):
        model = pa.complete(tensor, 30, mask=kept & (tensor > 0)).model.to_dense()
    assert np.sqrt(np.mean((model - tensor)[~kept & (tensor > 0)] ** 2)) < 18.91
