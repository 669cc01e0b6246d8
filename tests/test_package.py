"""The top level lists its names in a stub, and loads each on first use."""

import ast
import subprocess
import sys
from pathlib import Path

import pytest

import polyad as pa

OPTIONAL = "cupy dask distributed h5py jax matplotlib numba pandas scipy sklearn torch xarray zarr"


def loaded(script):
    script = f"import sys, polyad\n{script}\nprint(*sys.modules)"
    return set(subprocess.check_output([sys.executable, "-c", script], text=True).split())


def test_the_stub_exports_what_the_package_does():
    stub = ast.parse(Path(pa.__file__).with_suffix(".pyi").read_text(encoding="utf-8"))
    assert sorted(ast.literal_eval(stub.body[-1].value)) == pa.__all__
    assert set(pa.__all__) <= set(dir(pa))
    assert all(getattr(pa, name).__name__.endswith(name) for name in pa.__all__)


def test_an_unknown_name_is_an_attribute_error():
    with pytest.raises(AttributeError, match="no attribute 'parafac'"):
        _ = pa.parafac
    assert not hasattr(pa, "a.b")


def test_importing_loads_only_what_is_used():
    assert not {name for name in loaded("") if name.startswith(("polyad.", "numpy"))}
    assert not {"polyad.io", "polyad.plot", "polyad.theory"} & loaded("polyad.cp")


def test_no_public_name_loads_an_optional_dependency():
    assert not set(OPTIONAL.split()) & loaded("from polyad import *; polyad.constraints.base")
