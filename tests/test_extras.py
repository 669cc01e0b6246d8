"""What a user without an extra is told."""

import re
import subprocess
import sys
import tomllib
from importlib import metadata
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import polyad as pa

ROOT = Path(__file__).parents[1]
EXTRAS = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]


def test_the_advice_names_the_packages_of_the_extra(monkeypatch):
    model = pa.CPTensor(None, [np.ones((2, 1))] * 3)
    lines = ["numpy>=2", "pandas>=2; extra == 'all'", "pandas>=2; extra == 'io'"]
    found = SimpleNamespace(requires=[*lines, 'h5py>=3 ; extra == "io"'])
    monkeypatch.setattr(metadata, "distributions", lambda name: [found])
    monkeypatch.setitem(sys.modules, "pandas", None)
    with pytest.raises(ImportError, match=r'io extra; run: pip install "h5py>=3" "pandas>=2"$'):
        model.table(0)


def test_every_extra_that_is_named_is_declared():
    source = "".join(path.read_text(encoding="utf-8") for path in ROOT.glob("src/**/*.py"))
    named = set(re.findall(r'needing\("[\w.]+", "(\w+)"\)', source))
    assert {"io", "plot"} <= named <= set(EXTRAS)


def test_the_import_loads_no_extra():
    optional = {"dask", "h5py", "jax", "matplotlib", "pandas", "sklearn", "torch", "xarray", "zarr"}
    script = "import sys, polyad.cli, polyad.compat.tensorly; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert "polyad" in loaded
    assert not optional & set(loaded)


@pytest.mark.parametrize("name", ["data.mat", Path("data.mat")])
def test_a_file_name_is_not_data(name):
    with pytest.raises(TypeError, match=r"pa\.read opens a file"):
        pa.cp(name, 2)
