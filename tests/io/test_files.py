"""Readers and writers, beside the plain libraries and the real files of other programs."""

import contextlib
import csv
import gzip

import h5py
import numpy as np
import openpyxl
import pandas as pd
import pytest
import xarray
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.io import loadmat, savemat
from scipy.io.matlab import MatlabObject

import polyad as pa
import reference as ref

X = ref.positive_rank_two()
AXES = {"sample": list("abcdef"), "nm": [250.5, 251, 252, 253, 254], "time": None}


def dense(found):
    return found.to_dense() if hasattr(found, "to_dense") else found


@pytest.mark.parametrize(
    "name",
    [
        "matlab/aminoacids.mat",
        "tensor_toolbox_text/genten_aminoacid_data.txt.gz",
        "tensor_toolbox_text/genten_aminoacid_data_dense.txt.gz",
    ],
)
def test_copies_of_the_amino_acids(real_data, name):
    expected = loadmat(real_data / "chemometrics/claus.mat")["X"]
    assert_allclose(dense(pa.read(real_data / "formats" / name)), expected, atol=1e-12)


def test_chemometrics(real_data):
    folder = real_data / "chemometrics"
    for name in ("brod", "claus", "sugar"):
        assert_array_equal(pa.read(folder / f"{name}.mat"), loadmat(folder / f"{name}.mat")["X"])
    assert_array_equal(pa.read(folder / "claus.mat").labels["EmAx"], np.arange(250, 451))
    dorrit = pa.read(folder / "dorrit.mat")
    assert_array_equal(dorrit, loadmat(folder / "dorrit.mat")["EEM"][0, 0]["data"])
    assert (dorrit.labels["Sample"][0], dorrit.labels["Excitation"][-1]) == ("PAM", 315)
    with np.load(folder / "kinetic.npz") as both:
        assert_array_equal(
            pa.read(folder / "kinetic.npz"), np.where(both["missing"], np.nan, both["X"])
        )


@pytest.mark.parametrize(
    ("name", "header", "base"),
    [
        ("frostt/small.tns", 0, 1),
        ("frostt/small4_zeroidx.tns", 0, 0),
        ("frostt/med.tns.gz", 0, 1),
        ("frostt/med4.tns.gz", 0, 1),
        ("tensor_toolbox_text/sptensor.tns", 4, 1),
        ("tensor_toolbox_text/sptensor_0_based.tns", 4, 0),
        ("tensor_toolbox_text/genten_C_sptensor.txt", 4, 0),
    ],
)
def test_real_coordinates(real_data, name, header, base):
    found = pa.read(real_data / "formats" / name)
    rows = np.loadtxt(real_data / "formats" / name, skiprows=header)
    rows = rows[np.lexsort(rows.T[-2::-1])]
    assert_array_equal(found.coords, rows[:, :-1] - base)
    assert_array_equal(found.values, rows[:, -1])


def test_real_toolbox_and_matlab(real_data):
    def read(name, *variable):
        return pa.read(real_data / "formats" / name, *variable)

    assert_array_equal(read("tensor_toolbox_text/tensor.tns").ravel("F"), np.arange(1, 28))
    assert read("tensor_toolbox_text/matrix.tns").T.tolist() == [[1, 2, 3, 4], [5, 6, 7, 8]]
    model = read("tensor_toolbox_text/ktensor.tns")
    assert (model.weights.tolist(), model.factors[1][-1].tolist()) == ([3, 2], [6, 11])
    assert read("tensor_toolbox_text/genten_E_ktensor.txt").factors[0].tolist() == [
        [0.5, 0.1],
        [0.5, 0.9],
    ]
    assert read("matlab/v73_singleton_dims.mat", "x_10_1_1_10").shape == (10, 1, 1, 10)
    assert read("matlab/v73_singleton_dims.mat", "x_0_10").shape == (0, 10)
    assert read("matlab/v73_struct.mat", "data.arr_two_three").tolist() == [[1, 2], [3, 4], [5, 6]]
    assert read("matlab/v73_struct.mat", "data.complex_") == 2 + 3j
    assert read("matlab/v73_struct.mat", "data.sparse_").nnz == 2


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("aqualog_sample4.dat", {"sep": "\t", "skiprows": [1, 2]}),
        ("fluoromax4_f2.dat", {"sep": "\t"}),
        ("hitachi_f7000.TXT", {"sep": "\t", "skiprows": 36}),
        ("stardom/d457sf.csv", {}),
    ],
)
def test_real_instruments(real_data, name, options):
    path = real_data / "formats/eem" / name
    found, frame = pa.read(path), pd.read_csv(path, index_col=0, **options)
    assert_allclose(found, frame, rtol=1e-12)
    assert_allclose(found.labels["row"], frame.index)
    assert_allclose(found.labels["column"], frame.columns.astype(float))


def test_real_folders(real_data):
    folder = real_data / "formats/eem"
    assert pa.read(folder / "stardom").shape == (5, 104, 46)
    found = pa.read(folder, pattern="fluoromax*")
    assert_array_equal(found.take(1).values[0], pa.read(folder / "fluoromax4_f2.dat"))
    for name, cause in (("cary_sample1.csv", "pair of columns"), ("shimadzu.TXT", "one below")):
        with pytest.raises(pa.FormatError, match=cause):
            pa.read(folder / name)


@pytest.mark.parametrize(
    ("text", "edges", "expected"),
    [
        ("1,2,,\n5,6,7,8\n1,3,5,7", None, [[1, 2, np.nan, np.nan], [5, 6, 7, 8], [1, 3, 5, 7]]),
        ("nan 2\n3 4", None, [[np.nan, 2], [3, 4]]),
        (",250,260\ns1,,\ns2,1,2", None, [[np.nan, np.nan], [1, 2]]),
        ('"a" "b"\n"s1" 1 2\n"s2" 3 4', None, [[1, 2], [3, 4]]),
        ("1,5 200,5\n2,5 300,5", None, [[1.5, 200.5], [2.5, 300.5]]),
        ("s1,1,2\ns2,3,4", "left", [[1, 2], [3, 4]]),
        ("Na,K\n1,2\n3,4", "top", [[1, 2], [3, 4]]),
        (",9,2,5\n3,4,5,6", "none", [[np.nan, 9, 2, 5], [3, 4, 5, 6]]),
    ],
)
def test_the_edges_of_a_matrix(tmp_path, text, edges, expected):
    (tmp_path / "m.csv").write_text(text)
    assert_array_equal(pa.read(tmp_path / "m.csv", edges=edges), expected)
    if edges:
        with pytest.raises(pa.FormatError, match="which edges"):
            pa.read(tmp_path / "m.csv")


@pytest.mark.parametrize(
    "text",
    ["Ex slit,5,Em slit,10\nEm,250,260,270\n300,1,2,3", "nm,1,2\n300,1,2\n301,3,4\nTotal,4,6"],
)
def test_notes_that_look_like_rows(tmp_path, text):
    (tmp_path / "m.csv").write_text(text)
    with pytest.raises(pa.FormatError, match=r"which edges|remove it"):
        pa.read(tmp_path / "m.csv")


def test_netcdf_invents_nothing(tmp_path):
    array, path = xarray.DataArray(np.float32([[1, 9.969209968386869e36]] * 200)), tmp_path / "x.nc"
    array.to_dataset(name="v").to_netcdf(path, engine="scipy", encoding={"v": {"_FillValue": None}})
    assert_array_equal(pa.read(path).values[0], [1, np.nan])
    path.write_bytes(path.read_bytes()[:900])
    with pytest.raises(pa.FormatError, match="damaged"):
        pa.read(path)


def test_a_folder_in_mixed_styles(tmp_path):
    (tmp_path / "s10.csv").write_text("Sample 10\n;260;250\n300,5;2,5;1\n301;4;\n")
    (tmp_path / "s9.txt").write_text("em\t250\t260\n301\t7\t8\n300.5\t5\t6\n")
    (tmp_path / ".hidden.csv").write_text("x")
    data = pa.read(tmp_path)
    assert data.labels["sample"].tolist() == ["s9", "s10"]
    assert_array_equal(data, [[[7, 8], [5, 6]], [[np.nan, 4], [1, 2.5]]])
    (tmp_path / "s11.csv").write_text(",250,270\n301,1,2\n300.5,3,4\n")
    with pytest.raises(pa.FormatError, match=r"s11.csv has the unknown label '270'"):
        pa.read(tmp_path)


@pytest.mark.parametrize(
    "text",
    [
        "1 1 1 5\n2 3 2 1.5\n",
        "\ufeff# note\r\n1\t1\t1\t5\r\n\r\n 2  3 2 1.5 # more",
        "0 0 0 5\n1 2 1 1.5\n",
        "1.0e+00 1.0e+00 1.0e+00 5.0e+00\n2 3 2 1\n2 3 2 0.5\n",
        "3 2\n2 3 2\n1 1 1 5\n2 3 2 1.5\n",
        "sptensor\n3\n2 3 2\n2\n0 0 0 5\n1 2 1 1.5\n",
    ],
)
def test_spellings_of_coordinates(tmp_path, text):
    (tmp_path / "x.tns").write_bytes(text.encode())
    found = pa.read(tmp_path / "x.tns")
    assert (found.shape, found.coords.tolist(), found.values.tolist()) == (
        (2, 3, 2),
        [[0, 0, 0], [1, 2, 1]],
        [5, 1.5],
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("# a\n1 1 1 5\n\n2 3 1.5\n", "line 4: expected 4 numbers"),
        ("1 1 1 5\n2 3 2 five\n", "line 2.*not all numbers"),
        ("1 1 1 5\n# a\n2 -3 2 1\n", "line 3.*whole indices"),
        ("1 1 1 5\n2 3.5 2 1\n", "line 2.*whole indices"),
        ("1 1 1 nan\n", "line 1.*finite"),
        ("1 1 99999999999 1\n", "line 1.*within the shape"),
        ("sptensor\n2\n4 4\n3\n1 1 1\n4 2 1\n", "line 6.*promises 3"),
        ("sptensor\n2\n4 4\n1\n2 2 1\n", "from 0 or from 1"),
        ("sptensor\n2\n4 4\n2\n0 2 1\n4 1 1\n", "leave its shape"),
        ("tensor\n2\n2 2\n1\n2\n3\n", "line 6: expected 4 values; found 3"),
        ("tensor\n2\n1 1\n1\n2\n", "line 5.*more values"),
        ("tensor\n3\n100000 100000 100000\n1\n", "8,000,000.0 GB"),
        ("# nothing\n", "no entries"),
    ],
)
def test_damaged_coordinates(tmp_path, text, message):
    (tmp_path / "x.tns").write_text(text)
    with pytest.raises(ValueError, match=f"x.tns.*{message}"):
        pa.read(tmp_path / "x.tns")


def test_a_long_file_is_exact_and_knows_its_lines(tmp_path, rng, monkeypatch):
    monkeypatch.setattr("polyad.io.coordinates._BLOCK", 2**20 + 9)
    tensor = pa.SparseTensor(
        rng.integers(900, size=(90_000, 3)), rng.normal(size=90_000), (999,) * 3
    )
    pa.write(tmp_path / "x.tns", tensor)
    found = pa.read(tmp_path / "x.tns")
    assert found.shape == tensor.shape
    assert_array_equal(np.c_[found.coords, found.values], np.c_[tensor.coords, tensor.values])
    lines = (tmp_path / "x.tns").read_text().splitlines()
    lines[59_999] = "1 1 1 1x"
    (tmp_path / "x.tns").write_text("\n".join(lines))
    with pytest.raises(pa.FormatError, match="line 60000"):
        pa.read(tmp_path / "x.tns")


@pytest.mark.parametrize("order", "CF")
def test_large_arrays_are_mapped(tmp_path, monkeypatch, order):
    monkeypatch.setattr("polyad.io.variables.MAPPED", 100)
    np.save(tmp_path / "x.npy", X.copy(order))
    np.savez(tmp_path / "x.npz", y=np.ones(3), X=X.copy(order))
    for name in ("x.npy", "x.npz"):
        found = pa.read(tmp_path / name)
        assert isinstance(found, np.memmap)
        assert not found.flags.writeable
        assert_array_equal(found, X)
        assert pa.cp(found, 2).error < 1e-10


def test_hdf5_and_netcdf(tmp_path):
    with h5py.File(tmp_path / "x.h5", "w") as file:
        file["run/X"], file["nm"], file["ids"] = X, AXES["nm"], AXES["sample"]
        for mode, name in enumerate(("ids", "nm")):
            file[name].make_scale()
            file["run/X"].dims[mode].attach_scale(file[name])
        file["run/X"].dims[0].label, file["run/X"].dims[2].label = "sample", "time"
    labelled = pa.Labelled(X, AXES)
    for name, engine in (("x.nc", "scipy"), ("x.nc4", "h5netcdf")):
        labelled.to_xarray().to_netcdf(tmp_path / name, engine=engine)
    for name in ("x.h5", "x.nc", "x.nc4"):
        assert_array_equal(pa.read(tmp_path / name), X)
        assert pa.read(tmp_path / name).labels == labelled.labels
    packed = {"v": {"dtype": "int16", "scale_factor": 0.5, "_FillValue": -9}}
    xarray.Dataset({"v": (("a", "b"), [[1.5, np.nan]])}).to_netcdf(
        tmp_path / "p.nc", encoding=packed, engine="scipy"
    )
    assert_array_equal(pa.read(tmp_path / "p.nc"), [[1.5, np.nan]])
    with h5py.File(tmp_path / "huge.h5", "w") as file:
        file.create_dataset("X", (10**5,) * 3, float, chunks=(9, 9, 9))
    with pytest.raises(pa.TooLargeError):
        pa.read(tmp_path / "huge.h5")


def test_toolbox_objects_in_both_versions(tmp_path):
    fields = {
        "subs": np.array([[1.0, 2, 3], [2, 1, 1]]),
        "vals": np.array([[5.0], [7]]),
        "size": np.array([[2.0, 2, 4]]),
    }
    record = np.array([[tuple(fields.values())]], [(name, object) for name in fields])
    savemat(tmp_path / "5.mat", {"S": MatlabObject(record, "sptensor")})
    with h5py.File(tmp_path / "7.mat", "w", userblock_size=512) as file:
        group = file.create_group("S")
        group.attrs.update(MATLAB_class=np.bytes_("sptensor"), MATLAB_object_decode=2)
        group.update({name: value.T for name, value in fields.items()})
    with (tmp_path / "7.mat").open("r+b") as file:
        file.write(b"MATLAB 7.3".ljust(124) + b"\x00\x02IM")
    for name in ("5.mat", "7.mat"):
        found = pa.read(tmp_path / name).to_dense()
        assert (found.shape, found[0, 1, 2], found[1, 0, 0], found.sum()) == ((2, 2, 4), 5, 7, 12)


@pytest.mark.parametrize("name", ["x.tns", "x.tns.gz", "x.mat"])
def test_data_there_and_back(xp, tmp_path, name):
    holed, padded = np.where(X > 3, np.nan, X), np.pad(X, (0, 1))
    sparse = pa.SparseTensor([[0, 1]], xp.put(np.array([2.5])), (3, 4), "missing")
    for data, expected in (
        (xp.put(holed), holed),
        (xp.put(padded), padded),
        (sparse, xp.get(sparse.to_dense())),
    ):
        pa.write(tmp_path / name, data)
        assert_array_equal(dense(pa.read(tmp_path / name)), expected)


def test_labels_and_models_in_matlab(tmp_path):
    data = pa.Labelled(X, AXES | {"time": np.arange("2024-01-01", "2024-01-05", dtype="M8[D]")})
    for content in (data, pa.cp(data, 2).model, pa.tucker(data, 2, modes=[0, 1]).model):
        pa.write(tmp_path / "x.mat", content)
        found = pa.read(tmp_path / "x.mat")
        assert_allclose(found.to_dense(), X, atol=1e-9)
        assert found.labels == data.labels


def test_labels_stay_text_in_spreadsheets(tmp_path):
    labels = ["=1+1", "+x", "-2", "@a", "007", "a;=1\x07"]
    fit = pa.cp(pa.Labelled(X, {"=mode/1": labels, "nm": AXES["nm"], "t": None}), 2)
    for name in ("f.xlsx", "f.csv"):
        pa.write(tmp_path / name, fit)
    rows = list(openpyxl.load_workbook(tmp_path / "f.xlsx").worksheets[1].iter_rows())
    assert [(row[0].value, row[0].data_type) for row in rows[:6]] == [
        (t, "s") for t in ["=mode/1", *labels[:5]]
    ]
    assert_allclose([[cell.value for cell in row[1:]] for row in rows[1:]], fit.model.factors[0])
    with (tmp_path / "f.csv").open(encoding="utf-8-sig", newline="") as file:
        rows = list(csv.reader(file))
    assert [row[1] for row in rows[2:7]] == ["'=1+1", "'+x", "'-2", "'@a", "007"]
    assert rows[2][0] == "'=mode/1"
    assert_array_equal(
        np.array(rows[8:13])[:, 1:].astype(float), np.c_[AXES["nm"], fit.model.factors[1]]
    )


@pytest.mark.parametrize(
    ("name", "option"), [("x.npy", "variable"), ("x.tns", "value"), ("x.csv", "unlisted")]
)
def test_no_option_is_ignored(tmp_path, name, option):
    (tmp_path / name).write_text("1,2\n3,4\n")
    with pytest.raises(ValueError, match=f"{option} does not apply"):
        pa.read(tmp_path / name, **{option: "zero"})


@pytest.fixture(scope="module")
def valid(tmp_path_factory):
    folder = tmp_path_factory.mktemp("valid")
    pa.write(folder / "a.tns", X[:2, :2])
    pa.save(folder / "saved.npz", pa.cp(pa.Labelled(X, AXES), 2, constraints=pa.L1(1e-4)))
    np.save(folder / "x.npy", X[:2])
    np.savez_compressed(folder / "x.npz", X=X[:2])
    texts = {
        "s.tns": "sptensor\n3\n2 3 2\n2\n1 1 1 5\n2 3 2 1.5\n",
        "k.txt": "ktensor\n2\n2 1\n1\n3\nmatrix\n2\n2 1\n1\n2\nmatrix\n2\n1 1\n4\n",
        "m.csv": ",250,260\n300,1.5,2\n301,3,4\n",
        "long.csv": 'a,day,v\n"x",2024-01-05,1.5\ny,2024-02-15,2\n',
    }
    files = {path.name: path.read_bytes() for path in folder.iterdir()}
    files |= {name: text.encode() for name, text in texts.items()}
    return folder, files | {"a.tns.gz": gzip.compress(files["a.tns"], mtime=0)}


PIECES = st.sampled_from(
    [b"", b"9" * 12, b"-", b"\n", b'"', b"\x00", b"1e999", b",", b" "]
) | st.binary(max_size=3)


@pytest.mark.parametrize(
    "name",
    ["a.tns", "a.tns.gz", "s.tns", "k.txt", "m.csv", "long.csv", "x.npy", "x.npz", "saved.npz"],
)
@settings(max_examples=120)
@given(
    edits=st.lists(
        st.tuples(st.floats(0, 1), st.sampled_from([0, 1, 2, 10**6]), PIECES),
        min_size=1,
        max_size=3,
    )
)
def test_a_mutated_file_is_read_or_refused(valid, name, edits):
    folder, content = valid[0], bytearray(valid[1][name])
    for share, length, piece in edits:
        at = int(share * len(content))
        content[at : at + length] = piece
    (folder / name).write_bytes(content)
    options = {"modes": ["a", "day"], "value": "v", "unlisted": "zero", "bins": {"day": "day"}}
    with contextlib.suppress(pa.FormatError, pa.TooLargeError, pa.LabelWarning):
        found = (
            pa.load(folder / name).model
            if name == "saved.npz"
            else pa.read(folder / name, **options if name == "long.csv" else {})
        )
        assert found.ndim > 0
