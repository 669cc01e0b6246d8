"""What each of the other models promises, when it comes from its fit."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import planted
import polyad as pa
import reference as ref

ITERATIVE = ["parafac2", "ll1", "blocks", "paralind", "ring", "robust"]


@pytest.mark.parametrize("name", planted.MODELS)
@pytest.mark.parametrize("dtype", ["float64", "complex128", "float32"])
def test_recovers_a_planted_truth(xp, rng, name, dtype):
    tensor, fit = planted.problem(rng, name, dtype)
    found = fit(xp.put(tensor))
    assert found.converged
    assert np.result_type(*xp.get(found.model.arrays)) == tensor.dtype
    most = 1e-4 if dtype == "float32" else 1e-8
    assert max(found.error, ref.error(tensor, planted.rebuild(xp, found.model))) < most


@pytest.mark.parametrize("name", planted.MODELS)
@pytest.mark.parametrize("scale", [1e150, 1e-150])
def test_reaches_the_noise_floor_at_any_scale(xp, rng, name, scale):
    clean, fit = planted.problem(rng, name)
    tensor = ref.noisy(rng, clean, 0.05)
    found = fit(xp.put(np.asfortranarray(tensor * scale)))
    dense = planted.rebuild(xp, found.model.scaled(1 / scale))
    assert_allclose(found.error, ref.error(tensor, dense), rtol=1e-6)
    assert found.error < ref.error(tensor, clean)
    assert ref.error(clean, dense) < 0.03


@pytest.mark.parametrize("name", ITERATIVE)
def test_missing_entries_are_predicted(xp, rng, name):
    tensor, fit = planted.problem(rng, name)
    found = fit(xp.put(np.where(rng.random(tensor.shape) < 0.1, np.nan, tensor)))
    assert ref.error(tensor, planted.rebuild(xp, found.model)) < 1e-7


@pytest.mark.parametrize("name", planted.MODELS)
def test_the_common_interface(xp, rng, tmp_path, name):
    tensor, fit = planted.problem(rng, name, "complex128")
    axes = {f"m{at}": np.arange(size) / 2 for at, size in enumerate(tensor.shape)}
    found = fit(data := pa.Labelled(xp.put(ref.noisy(rng, tensor, 0.01)), axes))
    model, dense = found.model, planted.rebuild(xp, found.model)
    assert (model.shape, model.labels) == (tensor.shape, data.labels)
    assert model.n_parameters == sum(each.size for each in xp.get(model.arrays))
    assert_allclose(xp.get(model.to_dense()), dense, atol=1e-10)
    assert_allclose(xp.get(model.norm()), np.linalg.norm(dense))
    coords = rng.integers(-2, tensor.shape, (20, tensor.ndim))
    assert_allclose(xp.get(model.at(coords)), dense[tuple(coords.T)], atol=1e-10)
    for key in (np.s_[1], np.s_[::-2, [3, 0]], np.s_[..., -1]):
        assert_allclose(xp.get(model[key]), dense[key], atol=1e-10)
    assert_allclose(xp.get(pa.inner(model, xp.put(tensor))), np.vdot(dense, tensor))
    assert_allclose(xp.get(pa.inner(model, model)), np.vdot(dense, dense))
    assert ref.error(dense, model.to("numpy", dtype="complex64").to_dense()) < 1e-4
    pa.save(tmp_path / "fit.npz", found)
    loaded = pa.load(tmp_path / "fit.npz")
    assert (repr(loaded), loaded.model.labels) == (repr(found), model.labels)
    for ours, theirs in zip(loaded.model.arrays, xp.get(model.arrays), strict=True):
        assert_array_equal(ours, theirs, strict=True)


@pytest.mark.parametrize("name", planted.MODELS)
def test_zeros_infinities_and_the_input(rng, name):
    tensor, fit = planted.problem(rng, name)
    tensor.flags.writeable = False
    assert_array_equal(fit(tensor).model.to_dense(), fit(tensor).model.to_dense())
    assert not fit(tensor * 0).model.to_dense().any()
    with pytest.raises(ValueError, match="inf"):
        fit(np.where(tensor == tensor.max(), np.inf, tensor))


@pytest.mark.parametrize("name", ITERATIVE)
def test_an_early_stop_is_reported(rng, name):
    tensor, fit = planted.problem(rng, name)
    with pytest.warns(pa.FitWarning, match="max_iter"):
        assert not fit(ref.noisy(rng, tensor, 0.5), max_iter=1, tol=1e-14).converged


@pytest.mark.parametrize("name", ["ll1", "blocks", "ring", "robust"])
def test_transform_gives_back_the_rows(rng, name):
    tensor, fit = planted.problem(rng, name)
    found = fit(tensor)
    assert_allclose(found.transform(tensor[:3]), found.model._factor(0)[:3], atol=1e-6)


@pytest.mark.parametrize("name", ["parafac2", "paralind", "matrix"])
def test_transform_is_refused_where_rows_are_not_free(rng, name):
    tensor, fit = planted.problem(rng, name)
    with pytest.raises(ValueError, match="cannot transform"):
        fit(tensor).transform(tensor[:3])


@pytest.mark.parametrize("name", planted.MODELS)
def test_has_a_report(rng, tmp_path, name):
    tensor, fit = planted.problem(rng, name)
    found = fit(tensor := ref.noisy(rng, tensor, 0.05))
    pa.report(tmp_path / "report.html", found, tensor)
    assert type(found.model).__name__ in (tmp_path / "report.html").read_text()


@pytest.mark.parametrize("name", planted.MODELS)
def test_any_layout_in_memory(xp, rng, name):
    tensor, fit = planted.problem(rng, name)
    assert fit(xp.put(tensor.swapaxes(0, 1).copy().swapaxes(0, 1))).error < 1e-8
