"""Reading a list of coordinates and a long table."""

import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.case import Case
from benchmarks.platform import Platform

SHAPE = (12092, 9184, 28818)


def written(name: str, shape: tuple[int, ...], count: int, delimiter: str) -> tuple[Path, float]:
    """Return a file of unsorted entries with values of full precision, and their sum."""
    import pyarrow
    from pyarrow import csv

    rng, path = np.random.default_rng(0), Path(tempfile.gettempdir(), f"polyad-{count}-{name}")
    columns = {
        key: rng.integers(1, size + 1, count) for key, size in zip("ijk", shape, strict=True)
    }
    values = rng.random(count)
    with tempfile.NamedTemporaryFile(delete=False) as file:
        options = csv.WriteOptions(include_header=name.endswith("csv"), delimiter=delimiter)
        csv.write_csv(pyarrow.table(columns | {"v": values}), file, options)
    return Path(file.name).replace(path), float(values.sum())


def ours(problem: Any, platform: Platform) -> Callable[[], Any]:
    import polyad as pa

    if problem[0].suffix == ".tns":
        return lambda: pa.read(problem[0])._values.sum()
    options = {"modes": list("ijk"), "value": "v", "unlisted": "zero"}
    return lambda: pa.read(problem[0], **options).values.values.sum()


def pyttb(problem: Any, platform: Platform) -> Callable[[], Any]:
    import pandas as pd
    import pyttb as ttb

    def call() -> Any:
        table = problem[0].suffix == ".csv"
        rows = pd.read_csv(problem[0]).to_numpy() if table else np.loadtxt(problem[0])
        return ttb.sptensor(rows[:, :3].astype(int) - 1, rows[:, 3:], SHAPE).vals.sum()

    return call


def cases(platform: Platform) -> Iterator[Case]:
    for name, count, delimiter in [("x.tns", 10**7, " "), ("x.csv", 10**6, ",")] * (
        platform.backend == "numpy"
    ):
        yield Case(
            f"read {count // 10**6} million entries of {name[2:]}",
            lambda given=(name, SHAPE, count, delimiter): written(*given),
            ours,
            {"loadtxt or pandas, into pyttb unchecked": pyttb},
            lambda problem, answer: abs(answer / problem[1] - 1),
            lambda ours, theirs: ours < 1e-12,
        )
