"""Long tables, from DataFrames and as people save them."""

import datetime
import gzip
import unicodedata

import numpy as np
import openpyxl
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import polyad as pa

CLEAN = """site,day,analyte,value
Oslo,2024-01-05,NA,1.5
Oslo,2024-02-15,007,2250.25
Malmö,2024-01-05,NA,-3
Malmö,2024-02-15,007,0.125
"""
OPTIONS = {"modes": ["site", "day", "analyte"], "value": "value", "unlisted": "missing"}
NAN = np.nan
EXPECTED = [[[NAN, -3], [0.125, NAN]], [[NAN, 1.5], [2250.25, NAN]]]


def dated(first, second):
    return CLEAN.replace("2024-01-05", first).replace("2024-02-15", second)


@pytest.fixture(params=["as a small file", "as a large one"])
def read(request, tmp_path, monkeypatch):
    monkeypatch.setattr("polyad.io.sheets._LARGE", 0 if "large" in request.param else 10**6)

    def call(text, name="t.csv", codec="utf-8", **options):
        (tmp_path / name).write_bytes(text.encode(codec))
        return pa.read(tmp_path / name, **OPTIONS | options)

    return call


def assert_clean(data):
    assert_array_equal(data, EXPECTED)
    assert data.labels.names == ("site", "day", "analyte")
    assert (data.labels["site"].tolist(), data.labels[2].tolist()) == (
        ["Malmö", "Oslo"],
        ["007", "NA"],
    )
    assert_array_equal(data.labels["day"], np.array(["2024-01-05", "2024-02-15"], "datetime64[D]"))


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace(",", ";").replace(".", ","),
        CLEAN.replace(",", ";").replace(".", ",").replace("2250", "2.250"),
        CLEAN.replace(",", "\t").replace("2250", "2\xa0250").replace("-3", "−3"),
        CLEAN.replace("2250.25", '"2,250.25"'),
        CLEAN.replace(",", " , "),
        CLEAN.replace(",", "  "),
        CLEAN.replace("\n", ",\n") + ",,,,\n\n",
        "Results; by site\n\nexported,today\n" + CLEAN.replace("1.5\n", "1.5\n\n"),
        CLEAN.replace("site,day,analyte,value", "SITE ,Day, analyte,Value"),
        CLEAN.replace("Malmö", unicodedata.normalize("NFD", "Malmö"), 1),
        dated("05/01/2024", "15/02/2024"),
        dated("1/5/2024", "2/15/2024"),
        dated("05.01.2024", "15.02.2024"),
        dated("5 Jan 2024", "15 Feb 2024"),
        dated("2024/01/05", "2024/02/15"),
        dated("2024-01-05T01:00+01:00", "2024-02-15T00:00Z"),
    ],
)
def test_as_people_save_it(read, text):
    assert_clean(read(text))


@pytest.mark.parametrize(
    ("text", "message", "remedy"),
    [
        (
            dated("05/01/2024", "06/02/2024"),
            "line 2.*day or the month",
            {"date_format": "%d/%m/%Y"},
        ),
        ("site;day;analyte;value\na;1;x;1.234\n", "1.234 or 1234", {"decimal": "."}),
        ('site,day,analyte,value\na,1,x,"1,234"\n', "1234 or 1.234", {"decimal": ","}),
        (CLEAN.replace("1.5", "1,5"), "line 2: it has 5 cells", None),
        (CLEAN[:-7], "line 5: it has 3 cells", None),
        (CLEAN.replace("-3", "#DIV/0!"), "line 4, column 'value'.*not a number", None),
        (CLEAN.replace("-3", "inf"), "line 4.*infinite", None),
        (CLEAN.replace("Oslo", '"Oslo', 1), "line 2", None),
        (CLEAN + "Total,,,2248.875\n", "line 6, column 'day' is empty", None),
        (CLEAN + "Total,all,all,2248.875\n", "line 6.*not a date", None),
        (CLEAN.replace("\n", ",n\n").replace("25,n", '25,"n', 1), "line 3.*quotation", None),
        (CLEAN.replace("1.5", "10²"), "line 2.*not a number", None),
        (dated("24/01/05", "24/02/15"), "line 2.*year first", {"date_format": "%y/%m/%d"}),
        (CLEAN + CLEAN, "line 6: the header is repeated", None),
        (CLEAN.replace("day", "date"), "no column 'day'.*'date'", None),
        (CLEAN.partition("\n")[0], "no rows", None),
        ("", "empty", None),
    ],
)
def test_doubt_and_damage_are_named(read, text, message, remedy):
    with pytest.raises(pa.FormatError, match=f"t.csv.*{message}"):
        read(text)
    if remedy:
        assert np.nanmin(np.abs(np.asarray(read(text, **remedy)))) in (0.125, 1.234)


def test_encodings(read):
    with pytest.raises(pa.FormatError, match="give its encoding"):
        read(CLEAN, codec="cp1252")
    assert_clean(read(CLEAN, codec="utf-16", encoding="utf-16"))


def test_other_containers(tmp_path):
    (tmp_path / "t.tsv.gz").write_bytes(gzip.compress(CLEAN.replace(",", "\t").encode()))
    header, *rows = (line.split(",") for line in CLEAN.splitlines())
    rows = [[a, datetime.datetime.fromisoformat(b), c, float(d)] for a, b, c, d in rows]
    book = openpyxl.Workbook()
    book.active.append(["Notes"])
    sheet = book.create_sheet()
    for row in (["A title"], [], header, *rows):
        sheet.append(row)
    book.save(tmp_path / "t.xlsx")
    frame = pd.DataFrame(rows, columns=header)
    frame.set_index("site").to_parquet(tmp_path / "t.parquet")
    for name in ("t.tsv.gz", "t.xlsx", "t.parquet"):
        assert_clean(pa.read(tmp_path / name, **OPTIONS))
    assert_clean(pa.from_table(frame.set_index(["site", "day"]), **OPTIONS))


@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        (["10", "9", "2.5"], [2.5, 9, 10]),
        (["s10", "s9", "S1"], ["S1", "s9", "s10"]),
        (["1.10", "1.1", "2"], ["1.1", "1.10", "2"]),
        (["1.9", "1.10", "1.11"], ["1.9", "1.10", "1.11"]),
        (["250", "250.0", "1e-05"], [1e-5, 250]),
        (["12-ABC-2021"] * 3, ["12-ABC-2021"]),
        (["7", "007", "1e5"], ["1e5", "007", "7"]),
        (
            ["9007199254740993", "9007199254740992", "1"],
            ["1", "9007199254740992", "9007199254740993"],
        ),
        (pd.Categorical(["low", "high", "low"], ["low", "mid", "high"]), ["low", "mid", "high"]),
    ],
)
def test_labels_lose_nothing(labels, expected):
    assert pa.from_table({"a": labels, "b": [0, 0, 1]}, ["a", "b"]).labels["a"].tolist() == expected


def test_twins_are_warned_of():
    with pytest.warns(pa.LabelWarning, match="'Oslo' and 'oslo'"):
        pa.from_table({"a": ["Oslo", "oslo"], "b": [0, 1]}, ["a", "b"])


def test_nothing_is_guessed():
    table = {"a": [0, 0, 1, 1], "b": [0, 1, 0, 0], "v": [1, 2, 3, 5]}
    with pytest.raises(ValueError, match=r"3 of the 4 entries.*unlisted"):
        pa.from_table(table, ["a", "b"], "v")
    assert_array_equal(pa.from_table(table, ["a", "b"], "v", "zero"), [[1, 2], [8, 0]])
    assert_array_equal(pa.from_table(table, ["a", "b"], "v", "missing"), [[1, 2], [4, NAN]])
    assert_array_equal(pa.from_table(table, ["a", "b"]), [[1, 1], [2, 0]])
    with pytest.raises(ValueError, match="row 0 and row 1 are the same"):
        pa.from_table(table | {"b": [0] * 4, "a": [0, 0, 1, 2]}, ["a", "b"], "v")
    with pytest.raises(ValueError, match="row 1, column 'v' is missing"):
        pa.from_table(table | {"v": [1, None, 3, 4]}, ["a", "b"], "v", "zero")


@pytest.mark.parametrize(
    ("size", "first", "counts"),
    [
        ("week", "2024-01-01", [2, 1, 0, 0, 0, 0, 0, 0, 1]),
        ("month", "2024-01-01", [3, 0, 1]),
        ("3 months", "2024-01-01", [4]),
    ],
)
def test_bins_of_time(size, first, counts):
    times = pd.to_datetime(
        ["2024-01-01 00:30", "2024-01-07 23:59", "2024-01-08 00:00", "2024-03-01 00:00"]
    )
    for column in (
        times,
        times.tz_localize("Asia/Tokyo"),
        times.as_unit("s").astype("int64"),
        times.astype(str),
    ):
        data = pa.from_table({"t": column, "who": ["a"] * 4}, ["t", "who"], bins={"t": size})
        assert (data.labels["t"][0], data.to_dense()[:, 0].tolist()) == (
            np.datetime64(first),
            counts,
        )


def test_bins_of_numbers_and_their_limits():
    table = {"x": [0.3, 0.39, 0.1], "b": [0] * 3}
    assert_array_equal(pa.from_table(table, ["x", "b"], bins={"x": 0.1}), [[1], [0], [2]])
    for size, message in (
        (1e-12, "would number"),
        ("month", "neither a date"),
        ("moon", "a bin must"),
    ):
        with pytest.raises(ValueError, match=message):
            pa.from_table(table, ["x", "b"], bins={"x": size})


def test_awkward_bins_and_dates():
    def labels(column, **options):
        return pa.from_table({"x": column, "b": [0, 0]}, ["x", "b"], **options).labels["x"]

    assert labels(np.float32([0.9, 1.1]), bins={"x": 0.1}).tolist() == [0.9, 1.0, 1.1]
    assert labels(["07", "8.50"], bins={"x": 1}).tolist() == [7, 8]
    assert labels(["05.01.24", "04.02.24"], date_format="%d.%m.%y")[0] == np.datetime64(
        "2024-01-05"
    )
    for column in ([2024010112, 2024060112], pd.to_timedelta([1, 2], "h")):
        with pytest.raises(pa.FormatError, match="neither a date"):
            labels(column, bins={"x": "month"})


def test_a_formula_that_was_never_computed(tmp_path):
    book = openpyxl.Workbook()
    for row in (["a", "b", "v"], ["x", "y", "=1+1"]):
        book.active.append(row)
    book.save(tmp_path / "t.xlsx")
    with pytest.raises(pa.FormatError, match=r"line 2.*'=1\+1'"):
        pa.read(tmp_path / "t.xlsx", modes=["a", "b"], value="v")


def test_real_weather(real_data):
    path = real_data / "formats/long_csv/nyc_weather_2013.csv.gz"
    frame = pd.read_csv(path)
    names = list(frame.columns[5:14])
    data = pa.read(path, modes=["origin", "time_hour"], value=names, unlisted="missing")
    wide = frame.set_index(["origin", "time_hour"])[names].to_xarray().to_dataarray()
    assert data.shape == (3, 8714, 9)
    assert_allclose(data, wide.transpose("origin", "time_hour", "variable"), rtol=1e-14)


def test_real_events(real_data):
    options = {"modes": ["sender", "receiver", "time"], "bins": {"time": "month"}}
    data = pa.read(real_data / "sparse/enron_events.csv.gz", **options)
    recent = data.take(data.labels["time"] >= np.datetime64("1998-11"), "time")
    whole = pa.read(real_data / "sparse/enron_monthly.tns.gz").to_dense()
    assert_array_equal(recent, whole[np.ix_(data.labels[0] - 1, data.labels[1] - 1)])
