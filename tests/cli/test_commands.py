import json

import h5py
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy.io import loadmat, savemat

import polyad as pa
import reference as ref
from polyad.cli import main

X = ref.positive_rank_two()


@pytest.fixture
def run(capsys):
    def call(*arguments):
        return main([str(each) for each in arguments]), *capsys.readouterr()

    return call


def test_demo(run):
    status, out, _ = run("demo")
    assert status == 0
    assert out.startswith("Simulated data")
    for line in out.splitlines()[-3:]:
        _, true, found, correlation = line.split()
        assert true == found
        assert float(correlation) > 0.999


@pytest.mark.parametrize("name", ["chemometrics/claus.mat", "formats/matlab/aminoacids.mat"])
def test_amino_acids(run, real_data, name):
    status, out, _ = run("cp", real_data / name, "--rank", 3)
    assert status == 0
    assert "1 - error = 0.974951" in out
    scores = np.loadtxt(out.partition("factor of mode 0\n")[2].splitlines())
    amounts = loadmat(real_data / "chemometrics/claus.mat")["y"]
    assert (np.corrcoef(amounts.T, scores.T)[:3, 3:].max(axis=1) > 0.998).all()


def test_matlab_7_3(real_data, tmp_path):
    path = real_data / "formats/matlab/v73_4way.mat"
    assert_array_equal(pa.read(path), np.arange(1, 25).reshape((3, 1, 4, 2), order="F"))
    pairs = np.rec.fromarrays([X.T, -X.T], names=["real", "imag"])
    with h5py.File(tmp_path / "z.mat", "w", userblock_size=512) as file:
        file["Z"] = pairs
    with (tmp_path / "z.mat").open("r+b") as file:
        file.write(b"MATLAB 7.3".ljust(124) + b"\x00\x02IM")
    assert_array_equal(pa.read(tmp_path / "z.mat"), X - 1j * X)


def test_options_reach_the_fit(run, tmp_path):
    np.save(tmp_path / "x.npy", X)
    status, out, err = run(
        "cp", tmp_path / "x.npy", "--rank=2", "--max-iter=1", "--method=als", "--factors"
    )
    assert (status, err) == (0, "")
    assert "not converged" in out
    assert "factor of mode 2" in out


def test_choosing_a_variable(run, tmp_path):
    path = tmp_path / "two.MAT"
    savemat(path, {"A": X, "S": {"B": X[:3], "name": "text"}, "y": X[0]}, appendmat=False)
    status, _, err = run("cp", path, "--rank", 1)
    assert status == 1
    assert "--variable; its arrays: A (6, 5, 4), S.B (3, 5, 4), y (5, 4)" in err
    assert "shape=(3, 5, 4)" in run("cp", path, "--rank", 1, "--variable", "S.B")[1]
    assert "no array 'C'" in run("cp", path, "--rank", 1, "--variable", "C")[2]


@pytest.mark.parametrize("suffix", [".npy", ".mat"])
@pytest.mark.parametrize("length", [0, 20, 300])
def test_a_truncated_file(run, tmp_path, suffix, length):
    path = tmp_path / f"x{suffix}"
    np.save(path, X) if suffix == ".npy" else savemat(path, {"X": X})
    path.write_bytes(path.read_bytes()[:length])
    status, _, err = run("cp", path, "--rank", 2)
    assert status == 1
    assert f"{path} is damaged" in err


def test_other_mistakes(run, tmp_path):
    np.save(tmp_path / "x.npy", X)
    np.save(tmp_path / "pickled.npy", np.array([{}, {}]))
    with (tmp_path / "huge.npy").open("wb") as file:
        header = {"descr": "<f8", "fortran_order": False, "shape": (10**5,) * 3}
        np.lib.format.write_array_header_1_0(file, header)
    for name, rank, message in [
        ("x.npy", 0, "rank must be"),
        ("none.npy", 2, "no such file"),
        ("x.doc", 2, "must end in one of .npy"),
        ("pickled.npy", 2, "not numbers"),
        ("huge.npy", 2, "8,000,000.0 GB"),
    ]:
        status, _, err = run("cp", tmp_path / name, "--rank", rank)
        assert status == 1
        assert message in err


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ("tucker --rank 2,3,2", "rank=(2, 3, 2)"),
        ("tucker --error 1e-9 --modes 0,2 --method hosvd", "rank=(2, 5, 2)"),
        ("tt --rank 1", "rank=(1, 1, 1, 1)"),
        ("tt --error 1e-9", "rank=(1, 2, 2, 1)"),
        ("tt", "give a rank, or a bound"),
    ],
)
def test_tucker_and_train(run, tmp_path, arguments, expected):
    np.save(tmp_path / "x.npy", X)
    status, out, err = run(*arguments.split(), tmp_path / "x.npy")
    assert expected in (err if status else out)


def test_a_missed_bound_sets_the_status(run, tmp_path):
    np.save(tmp_path / "x.npy", X)
    assert run("tt", tmp_path / "x.npy", "--rank=1", "--error=1e-6")[0] == 3


@pytest.fixture
def table(tmp_path):
    rows = (f"s{i};{250 + j};2024-0{k + 1}-15;{X[i, j, k]!s}" for i, j, k in np.ndindex(X.shape))
    (tmp_path / "t.csv").write_text("\n".join(["Site;nm;day;v", *rows]).replace(".", ","))
    return tmp_path / "t.csv", "--columns", "site,nm,day", "--value", "v", "--bin", "day=month"


def test_the_whole_job(run, tmp_path, table):
    facts = json.loads(run("info", *table, "--json")[1])
    assert (facts["shape"], facts["modes"][1]["labels"][0]) == ([6, 5, 4], 250)
    assert facts["norm"] == pytest.approx(np.linalg.norm(X))
    assert "s0, s1" in run("info", *table)[1]
    assert json.loads(run("rank", *table, "--ranks", "1-3", "--json")[1])["rank"] == 2
    outputs = ("-o", tmp_path / "fit.npz", "--report", tmp_path / "r.html", "--json")
    limits = ("--constraint", "non-negative", "--constraint", "nm=simplex")
    status, out, _ = run("cp", *table, "--rank", 2, *limits, *outputs)
    facts = json.loads(out)
    assert (status, facts["converged"]) == (0, True)
    assert ref.error(X, pa.CPTensor(facts["weights"], facts["factors"]).to_dense()) < 1e-6
    assert pa.load(tmp_path / "fit.npz").model.table("nm").sum().tolist() == pytest.approx([1, 1])
    assert "<h2>Factors" in (tmp_path / "r.html").read_text(encoding="utf-8")
    assert "site, nm, day" in run("info", tmp_path / "fit.npz")[1]
    status, out, _ = run(
        "tucker", *table, "--rank", 2, "--modes", "nm,day", "-o", tmp_path / "f.csv"
    )
    assert "rank=(6, 2, 2)" in out
    assert '"nm",250,' in (tmp_path / "f.csv").read_text(encoding="utf-8")


@pytest.mark.only("numpy", "torch", "jax")
def test_backend_and_device(xp, run, table):
    out = run("cp", *table, "--rank", 2, "--backend", xp.name, "--dtype", "float32", "--json")[1]
    assert (json.loads(out)["dtype"], json.loads(out)["error"] < 1e-4) == ("float32", True)
    status, _, err = run("cp", *table, "--rank", 2, "--backend", xp.name, "--device", "cuda:99")
    assert (status, "cuda:99" in err) == (1, True)


def test_outputs_are_checked_first(run, tmp_path, table):
    before = table[0].read_bytes()
    for option, path, message in [
        ("-o", table[0], "different files"),
        ("-o", tmp_path / "none/f.csv", "no folder"),
        ("-o", tmp_path / "f.doc", "must end in"),
        ("--report", tmp_path / "f.csv", "must end in .html"),
    ]:
        status, out, err = run("cp", *table, "--rank", 2, option, path)
        assert (status, out, message in err) == (1, "", True)
    assert table[0].read_bytes() == before
