"""A table in partitions gives what the same table gives in one piece."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from partitioned.test_chunked import assert_same, start_for

import polyad as pa

MODES = ["who", "what", "when"]


@pytest.fixture(params=["local", "workers"])
def anywhere(request):
    if request.param == "workers":
        request.getfixturevalue("client")


@pytest.fixture
def table(rng):
    rows = 3000
    return pd.DataFrame(
        {
            "who": [f"user{n}" for n in rng.integers(60, size=rows)],
            "what": rng.integers(30, size=rows) * 3,
            "when": pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(400, size=rows), "h"),
            "value": rng.random(rows),
            "other": rng.random(rows),
        }
    )


def both(table, *arguments, **options):
    options["bins"] = {"when": "day"}
    parts = dd.from_pandas(table, npartitions=5)
    return (pa.from_table(each, MODES, *arguments, **options) for each in (parts, table))


@pytest.mark.parametrize("unlisted", ["zero", "missing"])
@pytest.mark.parametrize("value", ["value", None, ["value", "other"]])
def test_cp_from_one_start(anywhere, table, unlisted, value):
    parts, whole = both(table, value, unlisted)
    assert parts.labels == whole.labels
    options = {"init": start_for(whole.shape, 2), "method": "als", "tol": 0, "max_iter": 3}
    options["constraints"] = pa.Ridge(1e-5)
    assert_same(pa.cp(parts, 2, **options), pa.cp(whole, 2, **options))


def test_tucker_from_one_start(anywhere, table):
    parts, whole = both(table, "value", "zero")
    options = {"init": pa.tucker(whole, 3, init="random", max_iter=1, tol=0).model, "max_iter": 3}
    assert_same(pa.tucker(parts, 3, tol=0, **options), pa.tucker(whole, 3, tol=0, **options))


@pytest.mark.parametrize("fit", [pa.cp, pa.tucker])
def test_defaults_find_a_planted_tensor(anywhere, rng, fit):
    factors = [rng.random((n, 3)) * (rng.random((n, 3)) < 0.3) for n in (40, 30, 20)]
    X = pa.CPTensor(None, factors).to_dense()
    table = pd.DataFrame(np.argwhere(X), columns=MODES).assign(value=X[X != 0])
    data = pa.from_table(dd.from_pandas(table, npartitions=3), MODES, "value", "zero")
    result = fit(data, 3)
    assert_allclose(result.model.to_dense(), X[np.ix_(*data.labels.axes)], atol=1e-7)
    assert result.error < 1e-7


def test_empty_partitions_and_an_index(table):
    parts = dd.from_pandas(table.assign(row=table.index), npartitions=6)
    kept = parts[parts.row > 1200].set_index("what")
    data = pa.from_table(kept, MODES, bins={"when": "week"})
    whole = pa.from_table(table[table.index > 1200], MODES, bins={"when": "week"})
    assert data.labels == whole.labels
    assert_same(pa.cp(data, 1, tol=1e-20), pa.cp(whole, 1, tol=1e-20), 1e-6)


def test_partitions_are_prepared_once(client, table):
    from distributed import get_task_stream

    parts, _ = both(table, "value", "zero")
    with get_task_stream(client) as stream:
        for _ in range(2):
            pa.cp(parts, 2, method="als", max_iter=3, tol=0)
    places = [task["worker"] for task in stream.data if "prepare" in str(task["key"])]
    assert len(places) == len(set(places)) == 2


def test_faults_name_their_cause(table):
    parts = dd.from_pandas(table, npartitions=3)
    with pytest.raises(pa.FormatError, match="give unlisted"):
        pa.from_table(parts, MODES, "value")
    with pytest.raises(pa.FormatError, match="no column 'where'"):
        pa.from_table(parts, ["who", "where"])
    with pytest.raises(pa.FormatError, match="no rows"):
        pa.from_table(parts[parts.value > 2], MODES)
    with pytest.raises(ValueError, match="sparse data for tensor_train"):
        pa.tensor_train(pa.from_table(parts, MODES), 2)
    with pytest.raises(ValueError, match="missing entries or weights for tucker"):
        pa.tucker(pa.from_table(parts, MODES, "value", "missing"), 2)
    for column, cause in [("who", "is empty"), ("value", "is missing")]:
        spoiled = table.copy()
        spoiled.loc[2500, column] = None
        with pytest.raises(pa.FormatError, match=f"column '{column}' in the table {cause}"):
            pa.from_table(dd.from_pandas(spoiled, npartitions=3), MODES, "value", "zero")


def assert_same_tensor(table, *arguments, **options):
    parts, whole = (
        pa.from_table(each, MODES[:2], *arguments, **options)
        for each in (dd.from_pandas(table, npartitions=2), table)
    )
    assert parts.labels == whole.labels
    options = {"init": start_for(whole.shape, 2), "method": "hals", "tol": 0, "max_iter": 3}
    options["constraints"] = pa.NonNegative()
    assert_same(pa.cp(parts, 2, **options), pa.cp(whole, 2, **options))


@pytest.mark.parametrize("width", [1 / 3, 1 / 7, 0.1])
def test_bins_whose_starts_are_rounded(table, width):
    table["what"] = table.what % 12 * 0.45 + 0.4
    assert_same_tensor(table, "value", "zero", bins={"what": width})


def test_partitions_do_not_each_guess_the_decimal_mark(table):
    table["value"] = ["1.234"] * 1500 + ["1,5"] * 1500
    with pytest.raises(pa.FormatError, match="whether the decimal mark"):
        pa.from_table(dd.from_pandas(table, npartitions=2), MODES, "value", "zero")
    assert_same_tensor(table, "value", "zero", decimal=",")


def test_half_precision_is_fitted_in_single(table):
    half = table.astype({"value": "float16"})
    parts, _ = both(half, "value", "zero")
    _, whole = both(half.astype({"value": float}), "value", "zero")
    options = {"init": start_for(whole.shape, 2), "method": "als", "tol": 0, "max_iter": 3}
    assert_same(pa.cp(parts, 2, **options), pa.cp(whole, 2, **options), 2e-5)
