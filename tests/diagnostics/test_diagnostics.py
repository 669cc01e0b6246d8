"""Each diagnostic, beside plain NumPy."""

import functools

import numpy as np
import pytest
from numpy.testing import assert_allclose

import polyad as pa
import reference as ref
from polyad import diagnostics

SHAPE = (8, 7, 6)


@pytest.fixture(params=["complete", "holes", "listed", "zeros"])
def kind(request):
    return request.param


@pytest.fixture(params=["float64", "complex128"])
def problem(request, xp, rng, kind):
    """The data, its values with NaN, and a model that is near them."""
    x, factors = ref.planted(rng, SHAPE, 2, noise=0.3, dtype=request.param)
    kept = rng.uniform(size=SHAPE) > 0.25 * (kind != "complete")
    values = np.where(kept, 50 * x, 0 if kind == "zeros" else np.nan)
    data = xp.put(np.asfortranarray(values))
    if kind in ("listed", "zeros"):
        data = pa.SparseTensor(
            np.argwhere(kept), xp.put(values[kept]), SHAPE, "zero" if kind == "zeros" else "missing"
        )
    return data, values, pa.CPTensor([45, 55], factors)


def test_core_consistency(problem):
    data, x, model = problem
    unit, seen = model.rescaled(), ~np.isnan(x.ravel())
    design = functools.reduce(np.kron, [unit.factors[0] * unit.weights, *unit.factors[1:]])
    core = np.linalg.lstsq(design[seen], x.ravel()[seen])[0]
    core[[0, -1]] -= 1
    assert_allclose(
        pa.core_consistency(data, model), 100 * (1 - np.vdot(core, core).real / 2), rtol=1e-6
    )


def test_residuals_and_explained_variance(problem):
    data, x, model = problem
    squares = np.abs(x - model.to_dense()) ** 2
    for form in (model, model.to_tucker(), model.to_train()):
        assert_allclose(
            diagnostics.residuals(data, form, 1), np.nanmean(squares, axis=(0, 2)) ** 0.5
        )

    def share(weights):
        missed = np.abs(x - pa.CPTensor(weights, model.factors).to_dense()) ** 2
        return 1 - np.nansum(missed) / np.nansum(np.abs(x) ** 2)

    total, alone, unique = diagnostics.explained_variance(data, model)
    assert_allclose([total, *alone], [share([45, 55]), share([45, 0]), share([0, 55])])
    assert_allclose(unique, total - alone[::-1])


def test_singular_values(problem, kind):
    data, x, model = problem
    whole = np.where(np.isnan(x), model.to_dense(), x)
    found = diagnostics.singular_values(data, 2)[1]
    expected = np.linalg.svdvals(pa.unfold(whole, 1))[:2]
    assert_allclose(found, expected, rtol=0.1 if kind in ("holes", "listed") else 1e-9)


def test_cross_validation_sees_overfitting(problem, kind):
    data = problem[0]
    errors = [diagnostics.cross_validate(data, rank, folds=3, max_iter=20) for rank in (1, 2, 5)]
    assert errors[1] < min(errors[0], errors[2])
    assert kind == "zeros" or 0.27 < errors[1] < 0.36


def test_split_half(problem, kind):
    assert diagnostics.split_half(problem[0], 2) > (0.6 if kind == "zeros" else 0.85)


def test_noise_is_not_stable(rng):
    assert diagnostics.split_half(rng.normal(size=(20, 20, 20)), 1, repeats=2) < 0.3


def test_leverage(rng):
    factor = ref.gaussian(rng, (7, 2), "complex128")
    model = pa.CPTensor(None, [np.ones((3, 3)), factor[:, [0, 1, 1]] * [1e-20, 1, 2]])
    assert_allclose(diagnostics.leverage(model, 1), np.diag(factor @ np.linalg.pinv(factor)).real)


def test_factor_match(xp, rng):
    factors = [ref.gaussian(rng, (size, 3), "complex128") for size in SHAPE]
    model = pa.CPTensor(None, factors)
    other = pa.CPTensor(None, xp.put([f[:, [2, 0, 1]] * [1j, -1e5, 2] for f in factors]))
    match = pa.factor_match(model, other)
    assert_allclose(match, 1)
    assert match.pairs.tolist() == [[0, 1], [1, 2], [2, 0]]
    assert_allclose(pa.factor_match(model, other, weights=True), (1 + 1 / 8) / 3)
    a, b = (pa.CPTensor(None, [np.array(column)[:, None]] * 2) for column in ([1, 0], [3, 4]))
    assert_allclose([pa.factor_match(a, b), pa.factor_match(a, b, modes=0)], [0.36, 0.6])


def test_an_undetermined_core_is_refused(rng):
    model = pa.CPTensor(None, [rng.normal(size=(size, 3)) for size in (2, 5, 5)])
    with pytest.raises(ValueError, match="independent columns"):
        pa.core_consistency(model.to_dense(), model)


@pytest.mark.parametrize(
    ("center", "scale"), [(0, None), (None, 1), (0, 1), ((0, 2), None), (0, (1, 2))]
)
@pytest.mark.parametrize("dtype", ["float64", "complex128"])
def test_standardize(xp, rng, center, scale, dtype):
    x = (ref.gaussian(rng, SHAPE, dtype) + 3) * 10.0 ** np.arange(7)[:, None]
    x[rng.uniform(size=SHAPE) < 0.1] = np.nan
    treated, how = pa.standardize(xp.put(x), center, scale)
    found = xp.get(treated)
    for mode in () if center is None else np.ravel(center):
        assert np.abs(np.nanmean(found, axis=mode)).max() < 1e-8 * np.nanmax(np.abs(found))
    for mode in () if scale is None else np.ravel(scale):
        assert_allclose(np.nanmean(np.abs(pa.unfold(found, mode)) ** 2, axis=1), 1, rtol=1e-7)
    assert_allclose(xp.get(how.inverse(treated)), x, atol=1e-8)


@pytest.mark.parametrize("dtype", ["float64", "float32", "complex128"])
@pytest.mark.parametrize("holes", [0, 0.2])
def test_standardize_many_samples_with_a_constant_and_a_large_mean(rng, dtype, holes):
    x = rng.normal(size=(3000, 3))
    x[:, 1], x[:, 2] = 0.1, x[:, 2] + (1e4 if dtype == "float32" else 1e9)
    x = np.where(rng.random(x.shape) < holes, np.nan, x).astype(dtype)
    treated, how = pa.standardize(x, center=0, scale=1)
    np.testing.assert_allclose(np.nanmean(treated, axis=0), 0, atol=2e-3)
    np.testing.assert_allclose(np.nanstd(treated, axis=0), [1, 0, 1], atol=2e-3)
    # Where the old samples were constant, a new one is not divided by their rounding.
    assert abs(how.apply([[0.0, 0.2, 0.0]])[0, 1]) < 1


def test_standardize_labels_new_samples_and_constants(rng):
    x = rng.normal(size=SHAPE)
    x[:, 2] = 0.1
    data = pa.Labelled(x, {"sample": list("abcdefgh"), "nm": np.arange(7), "t": None})
    treated, how = pa.standardize(data, center="sample", scale="nm")
    assert np.abs(treated.values[:, 2]).max() < 1e-12
    assert_allclose(
        how.apply(data.take([1, 4]).take(np.arange(7)[::-1], "nm")), treated.values[[1, 4]]
    )
    assert_allclose(how.inverse(pa.tucker(treated, 8).model), x, atol=1e-12)
