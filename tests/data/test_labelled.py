import numpy as np
import pytest
import xarray
from numpy.testing import assert_allclose, assert_array_equal

import polyad as pa
import reference as ref

X = ref.positive_rank_two()
AXES = {"sample": list("abcdef"), "nm": [250, 251, 252, 253, 254], "time": np.arange(4.0)}
ARRAY = xarray.DataArray(X, AXES, list(AXES))
SHUFFLED = ARRAY.isel(nm=[3, 1, 0, 4, 2]).transpose("time", "sample", "nm")


def test_modes_by_name(xp):
    data = pa.Labelled(xp.put(X), AXES)
    model = pa.cp(data, 2, constraints={"NM": pa.Simplex()}).model
    table = model.table("nm")
    assert (table.index.name, table.index.tolist()) == ("nm", AXES["nm"])
    assert_allclose(table.sum(), 1)
    assert list(pa.tucker(data, 2, modes="time").model.tables()) == ["time"]
    assert pa.tensor_train(data, 2).model.table("nm").shape == (5, 4)
    assert_array_equal(*(xp.get(pa.top_k(model, [[0, 0]], 2, mode=m).indices) for m in ("nm", 1)))
    with pytest.raises(ValueError, match="no mode 'site'; the modes are"):
        pa.cp(data, 2, constraints={"site": pa.Simplex()})


def test_every_way_in():
    assert_array_equal(pa.unfold(ARRAY, "nm"), pa.unfold(X, 1))
    assert_allclose(pa.mode_product(ARRAY, np.ones(4), "time"), X.sum(axis=2))
    assert pa.complete(ARRAY, 2).model.labels.names == tuple(AXES)
    assert pa.cp(ARRAY, 1, batch=True).model.labels.names == ("nm", "time")
    square = xarray.DataArray(np.einsum("ijk,ilk->ijl", X, X), dims=["s", "a", "b"])
    model = pa.cp(square, 2, symmetric=("a", pa.Conjugate("b"))).model
    assert_array_equal(*model.factors[1:])
    with pytest.raises(TypeError, match="only labelled data"):
        pa.tucker(X, 2, modes="time")
    with pytest.raises(TypeError, match="Dataset"):
        pa.cp(ARRAY.to_dataset(name="v"), 2)


def test_other_labelled_arguments_are_aligned(rng):
    mask = ARRAY.copy(data=rng.uniform(size=X.shape) > 0.2)
    fit = pa.cp(ARRAY.where(mask, 1e3), 2, mask=mask.isel(nm=[4, 3, 2, 1, 0]).T)
    assert ref.error(X, fit.model.to_dense()) < 1e-6
    scores = fit.model.factors[0]
    assert_allclose(
        fit.transform(SHUFFLED.isel(sample=[4, 1]), "sample"), scores[[4, 1]], atol=1e-6
    )
    assert_allclose(fit.transform(SHUFFLED.sel(sample="c")), scores[[2]], atol=1e-6)
    assert pa.diagnostics.residuals(SHUFFLED, fit, "nm").max() < 1e-5
    assert pa.factor_match(fit, pa.cp(SHUFFLED, 2)) > 1 - 1e-9
    rows = ARRAY.isel(nm=[1, 3], sample=[5]).to_dataframe("v")
    sparse = pa.from_table(rows, ["nm", "time", "sample"], "v")
    sparse = pa.Labelled(
        pa.SparseTensor(
            np.argwhere(np.ones(sparse.shape)), sparse.values.ravel(), sparse.shape, "missing"
        ),
        sparse.labels,
    )
    assert_allclose(fit.transform(sparse), scores[[5]], atol=1e-5)
    for wrong, message in [
        (ARRAY.assign_coords(nm=np.arange(5)), "unknown label '0'"),
        (ARRAY.isel(nm=[0, 1]), "lacks the label '252'"),
        (ARRAY.rename(nm="other"), "has the modes"),
    ]:
        with pytest.raises(ValueError, match=message):
            fit.transform(wrong)


def test_a_start_and_a_fixed_table_are_aligned():
    fit, turned = pa.cp(ARRAY, 2), ARRAY.isel(nm=[3, 1, 0, 4, 2])
    assert pa.cp(turned, 2, init=fit.model, tol=0, max_iter=0).error < 1e-9
    assert pa.cp(turned, 2, constraints={"nm": pa.Fixed(fit.model.table("nm"))}).error < 1e-7


def test_labels_must_suit():
    with pytest.raises(ValueError, match="do not suit"):
        pa.Labelled(X, AXES | {"nm": [1, 2]})
    assert pa.Labelled(X, AXES).to_xarray().equals(ARRAY)
