"""Files that are read in blocks, and what happens when something breaks."""

import json
import os
import shutil
import signal
import subprocess
import sys

import dask
import dask.array as da
import h5py
import numpy as np
import pandas as pd
import pytest
import xarray
import zarr
from numpy.testing import assert_allclose
from partitioned.test_chunked import CHUNKS, SHAPE, assert_same, low_rank, start_for

import polyad as pa
from polyad.cli import main

X = low_rank()
PACKING = {"x": {"dtype": "int16", "scale_factor": 1e-3, "_FillValue": -1000}}
SWEEPS = {"init": start_for(SHAPE), "method": "als", "tol": 0, "max_iter": 4}


def contents(folder):
    files = (each for each in folder.rglob("*") if each.is_file())
    return {each: (each.stat().st_mtime_ns, each.read_bytes()) for each in files}


@pytest.fixture
def files(tmp_path):
    folder = tmp_path / "data"
    zarr.create_array(folder / "x.zarr", data=X, chunks=(8, 10, 9))
    np.save(folder / "x.npy", X)
    np.save(folder / "fortran.npy", np.asfortranarray(X))
    with h5py.File(folder / "x.h5", "w") as file:
        file.create_dataset("run/x", data=X, chunks=(8, 10, 9))
    named = xarray.DataArray(X, {"day": np.arange(24)}, ("day", "site", "gas"), "x").to_dataset()
    named.to_netcdf(folder / "x.nc", engine="h5netcdf")
    named.to_zarr(folder / "named.zarr", consolidated=False)
    before = contents(folder)
    with dask.config.set({"array.chunk-size": "20 kB"}):
        yield folder
    assert contents(folder) == before


@pytest.mark.parametrize("name", ["x.zarr", "named.zarr", "x.npy", "fortran.npy", "x.h5", "x.nc"])
def test_read_lazily(files, client, name):
    lazy, loaded = pa.read(files / name, lazy=True), pa.read(files / name)
    assert getattr(lazy, "values", lazy).npartitions > 1
    assert np.array_equal(getattr(loaded, "values", loaded), X)
    fit, expected = pa.cp(lazy, 3, **SWEEPS), pa.cp(loaded, 3, **SWEEPS)
    assert_same(fit, expected)
    assert fit.model.labels == expected.model.labels


def test_open_arrays_need_no_set_up(files, scheduling):
    with h5py.File(files / "x.h5") as file:
        mapped = np.load(files / "x.npy", "r")
        for data in (zarr.open(files / "x.zarr"), file["run/x"], mapped):
            assert_same(pa.cp(data, 3, **SWEEPS), pa.cp(X, 3, **SWEEPS))
        assert_same(pa.tensor_train(mapped[::-2, 3:].T, 2), pa.tensor_train(X[::-2, 3:].T, 2))
        # What blocks cannot do is done in memory, if the data fits there.
        assert pa.tucker(file["run/x"], 3, method="cur").error < 0.5


def test_packed_values_are_unpacked(tmp_path):
    values = np.where(X > 1.2, np.nan, X)
    dataset = xarray.Dataset({"x": (("a", "b", "c"), values)})
    dataset.to_zarr(tmp_path / "packed", encoding=PACKING, consolidated=False)
    for lazy in (True, False):
        assert_allclose(pa.read(tmp_path / "packed", lazy=lazy).values, values, atol=1e-3)


def test_large_files_stay_on_disk(files, monkeypatch):
    monkeypatch.setattr("polyad.backend.Backend.memory", lambda *_: X.nbytes)
    assert isinstance(pa.read(files / "x.zarr"), da.Array)
    assert isinstance(pa.read(files / "x.h5"), da.Array)


def test_a_folder_of_parquet_files(tmp_path, client, rng):
    table = pd.DataFrame(rng.integers(12, size=(900, 3)), columns=list("abc")).assign(v=1.5)
    for at in range(3):
        table[at::3].to_parquet(tmp_path / f"{at}.parquet")
    options = {"modes": list("abc"), "value": "v", "unlisted": "zero"}
    sweeps = SWEEPS | {"init": start_for((12, 12, 12))}
    expected = pa.cp(pa.from_table(table, **options), 3, **sweeps)
    for lazy in (True, None):
        assert_same(pa.cp(pa.read(tmp_path, lazy=lazy, **options), 3, **sweeps), expected)
    with pytest.raises(pa.FormatError, match="name its modes"):
        pa.read(tmp_path)


def test_an_unreadable_block(tmp_path, scheduling):
    zarr.create_array(tmp_path / "x.zarr", data=X, chunks=(8, 10, 9))
    (tmp_path / "x.zarr/c/1/0/1").write_bytes(b"damaged")
    with dask.config.set({"array.chunk-size": "6 kB"}):
        data = pa.read(tmp_path / "x.zarr", lazy=True)
    with pytest.raises(OSError, match=r"could not be read.*\[8:16, 0:10, 9:18\] of .*x.zarr"):
        pa.cp(data, 3)
    with pytest.raises(pa.FormatError, match="damaged"):
        pa.read(tmp_path / "x.zarr")


def test_the_command_line(files, cluster, capsys):
    address, store = cluster.scheduler_address, str(files / "x.zarr")
    for options in (["--scheduler", address], ["--lazy", "--dtype", "float32"]):
        assert main(["cp", store, "--rank", "3", "--json", *options]) == 0
        assert_allclose(json.loads(capsys.readouterr().out)["error"], pa.cp(X, 3).error, rtol=1e-3)
    assert main(["info", store, "--lazy"]) == 0
    assert "(24, 20, 18)" in capsys.readouterr().out
    assert main(["cp", store, "--rank", "3", "-o", f"{store}/fit.npz"]) == 1
    assert main(["rank", store, "--lazy"]) == 1
    assert "give --no-lazy" in capsys.readouterr().err


@pytest.mark.parametrize("kind", ["held", "streamed", "sparse"])
def test_a_killed_worker_changes_nothing(client, kind):
    import dask.dataframe as dd

    data = da.from_array(X, CHUNKS)
    if kind == "sparse":
        table = pd.DataFrame(np.argwhere(X), columns=list("abc")).assign(v=X.ravel())
        data = pa.from_table(dd.from_pandas(table, npartitions=3), list("abc"), "v", "zero")
    before = client.run(os.getpid)

    def kill(fit):
        if fit.iterations == 2:
            os.kill(min(before.values()), signal.SIGKILL)

    with dask.config.set({"polyad.memory": "40 kB" if kind == "streamed" else None}):
        assert_same(pa.cp(data, 3, callback=kill, **SWEEPS), pa.cp(X, 3, **SWEEPS))
    client.wait_for_workers(2)
    assert client.run(os.getpid) != before


DYING = """
import os, signal, sys
import distributed, polyad as pa
address, store, file = sys.argv[1:]
client = distributed.Client(address)
die = lambda fit: fit.iterations == 4 and os.kill(os.getpid(), signal.SIGKILL)
keep = pa.Checkpoint(file, seconds=0)
pa.cp(pa.read(store, lazy=True), 3, method="als", tol=0, max_iter=8, checkpoint=keep, callback=die)
"""


def test_a_killed_client_resumes(files, client, tmp_path):
    file, store = tmp_path / "fit.npz", files / "x.zarr"
    command = [sys.executable, "-c", DYING, client.scheduler.address, store, file]
    assert subprocess.run(command, check=False).returncode == -signal.SIGKILL
    saved, seen = pa.load(file), []
    options = {"method": "als", "tol": 0, "max_iter": 8}
    data = pa.read(store, lazy=True)
    fit = pa.cp(data, 3, checkpoint=file, callback=lambda f: seen.append(f.iterations), **options)
    assert 3 <= saved.iterations <= 4
    assert len(seen) == 8 - saved.iterations
    assert fit.iterations == 8
    assert_allclose(fit.error, pa.cp(data, 3, **options).error, rtol=0.02)


@pytest.mark.parametrize("version", [2, 3])
@pytest.mark.parametrize("lazy", [True, False])
def test_packed_values_in_a_group(tmp_path, version, lazy):
    values, store = np.where(X > 1.2, np.nan, X), tmp_path / "x.zarr"
    dataset = xarray.Dataset({"x": (("a", "b", "c"), values)}, {"a": 2 * np.arange(24)})
    dataset.to_zarr(store, group="run", encoding=PACKING, zarr_format=version, consolidated=False)
    for place in [(store,), (store, "run/x"), (store / "run",), (store / "run/x",)]:
        found = pa.read(*place, lazy=lazy)
        assert_allclose(found.values, values, atol=1e-3)
        assert np.array_equal(found.labels["a"], dataset.a)
    zarr.open_group(store / "run").create_array("unnamed", data=np.arange(3))
    with pytest.raises(pa.FormatError, match="packed with scale_factor"):
        pa.read(store, lazy=lazy)


def test_a_group_of_several_resolutions(tmp_path):
    group = zarr.open_group(tmp_path / "x.zarr")
    for name, values in [("fine", X), ("coarse", X[::2, ::2, ::2])]:
        group.create_array(name, data=values, dimension_names=("z", "y", "x"))
    assert np.array_equal(pa.read(tmp_path / "x.zarr", "coarse").values, X[::2, ::2, ::2])


def test_a_deleted_store_is_not_read_as_its_fill_value(tmp_path, scheduling):
    dataset = xarray.Dataset({"x": (("a", "b", "c"), (100 * X).astype(int))})
    dataset.to_zarr(tmp_path / "x.zarr", consolidated=False)
    data = pa.read(tmp_path / "x.zarr", lazy=True)
    shutil.rmtree(tmp_path / "x.zarr")
    with pytest.raises(OSError, match=r"could not be read.*x\.zarr"):
        pa.cp(data, 3)


@pytest.mark.parametrize("name", ["x.npy", "x.zarr", "x.h5"])
def test_a_rewritten_file(tmp_path, name):
    def write(values):
        np.save(tmp_path / "x.npy", values)
        zarr.create_array(tmp_path / "x.zarr", data=values, overwrite=True)
        with h5py.File(tmp_path / "x.h5", "w") as file:
            file["x"] = values

    write(X)
    data = pa.read(tmp_path / name, lazy=True)
    write(low_rank((30, 30, 30)))
    with pytest.raises(OSError, match="changed since it was opened"):
        pa.cp(data, 3)


def test_a_map_whose_file_is_replaced_or_gone(tmp_path, client):
    np.save(tmp_path / "x.npy", X)
    np.save(tmp_path / "new.npy", X[::-1])
    mapped = np.load(tmp_path / "x.npy", "r")
    (tmp_path / "new.npy").replace(tmp_path / "x.npy")
    with pytest.raises(OSError, match="changed since it was opened"):
        pa.cp(mapped, 3, **SWEEPS)
    (tmp_path / "x.npy").unlink()
    assert_same(pa.cp(mapped, 3, **SWEEPS), pa.cp(X, 3, **SWEEPS))


@pytest.mark.parametrize("lazy", [True, False])
@pytest.mark.parametrize("label", [int, "site{}".format], ids=["numbers", "text"])
def test_columns_in_the_names_of_folders(tmp_path, rng, lazy, label):
    table = pd.DataFrame(rng.integers(12, size=(400, 3)), columns=list("abc"))
    table = table.assign(a=table.a.map(label), v=rng.random(400))
    table.to_parquet(tmp_path, partition_cols=["a"])
    (tmp_path / "_SUCCESS").touch()
    options = {"modes": list("abc"), "value": "v", "unlisted": "zero"}
    data, expected = pa.read(tmp_path, lazy=lazy, **options), pa.from_table(table, **options)
    assert data.labels == expected.labels
    sweeps = SWEEPS | {"init": start_for((12, 12, 12))}
    assert_same(pa.cp(data, 3, **sweeps), pa.cp(expected, 3, **sweeps))
