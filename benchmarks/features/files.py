"""Files, tables and the command line. Answers must agree with the peer's."""

import subprocess
import sys
from collections.abc import Iterator
from typing import Any

import numpy as np

from benchmarks.features.feature import Feature


def _saved(pa: Any, F: list[Any], folder: Any) -> Any:
    pa.save(folder / "model.npz", pa.CPTensor(None, F))
    return list(pa.load(folder / "model.npz").factors)


def _archived(F: list[Any], folder: Any) -> Any:
    np.savez(folder / "plain.npz", *F)
    with np.load(folder / "plain.npz") as archive:
        return list(archive.values())


def _again(pa: Any, data: Any, path: Any) -> Any:
    pa.write(path, data)
    return pa.read(path)


def _by_scipy(X: Any, folder: Any) -> Any:
    from scipy.io import loadmat, savemat

    savemat(folder / "plain.mat", {"X": X})
    return loadmat(folder / "plain.mat")["X"]


def _as_text(coords: Any, values: Any, folder: Any) -> Any:
    np.savetxt(folder / "plain.tns", np.c_[coords + 1, values], "%d %d %d %.17g")
    return np.loadtxt(folder / "plain.tns")[:, -1].sum()


def _sparse(pyttb: Any, coords: Any, values: Any, shape: tuple[int, ...]) -> Any:
    return pyttb.sptensor.from_aggregator(coords, values[:, None], shape).vals.sum()


def _pivoted(xarray: Any, frame: Any) -> Any:
    return xarray.DataArray.from_series(frame.groupby(list("abc"))["v"].sum()).fillna(0).values


def _command(npy: Any, R: int, name: str) -> Any:
    import polyad as pa

    out = npy.with_name("fit.npz")
    line = [sys.executable, "-m", "polyad", name, npy, "--rank", str(R), "-o", out]
    subprocess.run(line, check=True, capture_output=True)
    return pa.load(out).model.to_dense()


def _script(npy: Any, R: int, name: str) -> Any:
    fit = f"tl.decomposition.{name}(np.load(sys.argv[1]), {R}).to_tensor()"
    out = npy.with_name("theirs.npy")
    code = f"import sys, numpy as np, tensorly as tl; np.save(sys.argv[2], {fit})"
    subprocess.run([sys.executable, "-c", code, npy, out], check=True, capture_output=True)
    return np.load(out)


def _from_the_shell(ours: str, theirs: str) -> Feature:
    return Feature(
        f"command {ours}",
        lambda npy, R: _command(npy, R, ours),
        lambda npy, R: _script(npy, R, theirs),
        "X",
        "a TensorLy script",
    )


def features() -> Iterator[Feature]:
    """Yield the ways in and out."""
    yield Feature("save and load", _saved, _archived)
    yield Feature("read .npy", lambda pa, npy: pa.read(npy), lambda npy: np.load(npy))
    yield Feature(
        "write and read .mat",
        lambda pa, X, folder: _again(pa, X, folder / "x.mat"),
        _by_scipy,
        baseline="SciPy",
    )
    yield Feature(
        "write and read .tns",
        lambda pa, coords, values, shape, folder: _again(
            pa, pa.SparseTensor(coords, values, shape), folder / "x.tns"
        ).values.sum(),
        _as_text,
    )
    yield Feature(
        "SparseTensor",
        lambda pa, coords, values, shape: pa.SparseTensor(coords, values, shape).values.sum(),
        _sparse,
        baseline="pyttb",
    )
    yield Feature(
        "from_table",
        lambda pa, frame: pa.from_table(frame, list("abc"), "v", "zero").to_dense(),
        _pivoted,
        baseline="pandas",
    )
    yield from map(_from_the_shell, ("cp", "tucker", "tt"), ("parafac", "tucker", "tensor_train"))
