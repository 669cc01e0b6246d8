"""The stored format, and checkpoints."""

import json
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import polyad as pa
import reference as ref

X = ref.positive_rank_two()
DAYS = np.arange("2024-01-01", "2024-01-05", dtype="datetime64[D]")
AXES = {"sample": ["007", "NA", "é", "d", "e", "f"], "nm": np.arange(5) / 2, "day": DAYS}

FITS = {
    "cp": lambda x, **more: pa.cp(x, 1, **more),
    "constrained": lambda x: pa.cp(
        x,
        2,
        constraints={0: [pa.L1(0.01), pa.NonNegative(), pa.Ridge(0.01)], 1: pa.Simplex()},
        max_iter=5,
    ),
    "huber": lambda x: pa.cp(x, 1, loss=pa.Huber(0.1)),
    "poisson": lambda x: pa.cp(x, 1, loss="poisson"),
    "hosvd": lambda x: pa.tucker(x, 2, method="hosvd", modes=(0, 2)),
    "train": lambda x: pa.tensor_train(x, 2),
}


@pytest.mark.filterwarnings("ignore::polyad.FitWarning")
@pytest.mark.parametrize("name", FITS)
def test_a_fit_comes_back_whole(xp, tmp_path, name):
    fit = FITS[name](pa.Labelled(xp.put(X), AXES))
    pa.save(tmp_path / "fit", fit)
    found = pa.load(tmp_path / "fit")
    assert (repr(found), found.model.labels, found.status) == (
        repr(fit),
        fit.model.labels,
        fit.status,
    )
    for ours, theirs in zip(found.model.arrays, xp.get(fit.model.arrays), strict=True):
        assert_array_equal(ours, theirs, strict=True)
    assert_array_equal(found.history, fit.history)
    np.testing.assert_equal(found.singular_values, fit.singular_values)
    assert_allclose(found.transform(X[:2]), xp.get(fit.transform(xp.put(X[:2]))), atol=1e-6)


def test_batches_parameters_and_your_own_functions(tmp_path):
    path = tmp_path / "fit.npz"
    pa.save(path, fit := pa.cp(np.stack([X, 2 * X]), 2, batch=True))
    assert_array_equal(pa.load(path)[1].model.to_dense(), fit[1].model.to_dense())
    assert pa.load(path).reason == fit.reason
    pa.save(path, fit := pa.cp(X * 1j, 1, constraints={0: pa.Vandermonde()}))
    assert_array_equal(pa.load(path).parameters[0], fit.parameters[0])
    pa.save(path, pa.cp(X, 1, constraints={0: pa.Proximal(lambda values, _: abs(values))}))
    with pytest.raises(ValueError, match="without your functions"):
        pa.load(path).transform(X)


def test_version_1_still_opens():
    fit = pa.load(Path(__file__).parent / "stored/version1.npz")
    assert_allclose(fit.model.to_dense(), [[3, 6], [4, 8]], rtol=0.02)
    assert (fit.model.labels["site"].tolist(), fit.converged) == (["007", "NA"], True)
    assert_allclose(fit.transform([[-3, -6], [3, 6]]), [[0], [0.6]], atol=0.01)


def test_a_failed_save_leaves_the_old_file(tmp_path, monkeypatch):
    def full(*_, **__):
        raise OSError("No space left on device")

    path, model = tmp_path / "m.npz", pa.cp(X, 1).model
    pa.save(path, model)
    before = path.read_bytes()
    monkeypatch.setattr("numpy.lib.format.write_array", full)
    with pytest.raises(OSError, match="No space"):
        pa.save(path, model.scaled(2))
    assert (path.read_bytes(), list(tmp_path.iterdir())) == (before, [path])


def test_foreign_files_are_refused(tmp_path):
    path = tmp_path / "m.npz"
    for header, message in [
        ({"version": 2}, "upgrade"),
        ({"version": 1, "content": {"kind": "Popen"}}, "damaged"),
    ]:
        with zipfile.ZipFile(path, "w") as archive:
            archive.writestr("polyad.json", json.dumps(header))
        with pytest.raises(pa.FormatError, match=message):
            pa.load(path)
    np.savez(path, X=X)
    with pytest.raises(pa.FormatError, match="use read"):
        pa.load(path)


KILLED = """
import os, sys, numpy as np, polyad as pa
x = np.random.default_rng(0).normal(size=(6, 5, 4))
pa.cp(x, 3, method="als", tol=0, max_iter=20, checkpoint=pa.Checkpoint(sys.argv[1], 0),
      callback=lambda fit: fit.iterations == 7 and os._exit(9))
"""


def test_a_killed_fit_resumes(tmp_path):
    path, x = tmp_path / "c.npz", np.random.default_rng(0).normal(size=(6, 5, 4))
    assert subprocess.run([sys.executable, "-c", KILLED, path]).returncode == 9
    assert pa.load(path).iterations == 7
    options, seen = {"method": "als", "tol": 0, "max_iter": 20}, []
    fit = pa.cp(x, 3, checkpoint=path, callback=lambda fit: seen.append(fit.iterations), **options)
    assert seen == list(range(8, 21))
    assert_allclose(fit.history, pa.cp(x, 3, **options).history, rtol=1e-9)
    before = path.read_bytes()
    for data, rank in ((x, 2), (2 * x, 3), (x[::-1], 3)):
        with pytest.raises(ValueError, match="not a checkpoint of this"):
            pa.cp(data, rank, checkpoint=path)
    assert path.read_bytes() == before


@pytest.mark.parametrize("function", [pa.cp, pa.tucker, pa.tensor_train])
def test_every_model_resumes(xp, tmp_path, function):
    x, path = xp.put(np.where(np.arange(120).reshape(X.shape) % 7, X, np.nan)), tmp_path / "c"
    function(x, 2, checkpoint=path, callback=lambda fit: True)
    fit = function(x, 2, checkpoint=path)
    assert ref.error(X, xp.get(fit.model.to_dense())) < 1e-6
    assert pa.load(path).converged


def test_a_direct_method_takes_no_checkpoint(tmp_path):
    with pytest.raises(ValueError, match="takes no checkpoint"):
        pa.tensor_train(X, 2, checkpoint=tmp_path / "c")


@pytest.mark.parametrize(
    ("name", "checksum"),
    [
        ("ring", -0.948792),
        ("tree", 445.977711),
        ("matrix", 344.3123),
        ("blocks", -138.513537),
        ("robust", 80.561885),
        ("parafac2", 0.350525),
        ("coupled", 60.947394),
    ],
)
def test_the_other_models_of_version_1_open(name, checksum):
    model = pa.load(Path(__file__).parent / "stored" / f"version1_{name}.npz")
    entries = np.concat(model.to_dense(), axis=None)
    assert_allclose(entries @ np.arange(entries.size), checksum, atol=1e-6)
