"""The examples in docstrings, the README and the manual run."""

import doctest
import importlib
import pkgutil
import re
import shlex
from pathlib import Path

import numpy as np
import pytest

import polyad as pa
from polyad.cli import main
from polyad.cli.arguments import parser

ROOT = Path(__file__).parents[1]
MODULES = [m.name for m in pkgutil.walk_packages(pa.__path__, "polyad.") if "__" not in m.name]
PAGES = {
    path.name: path.read_text(encoding="utf-8")
    for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
}


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", PAGES[page], re.S | re.M)


def library_of(block):
    found = re.search(r"^import (torch|jax)\b", block, re.M)
    return found[1] if found else "numpy"


def scripts():
    """Yield each page's code. A block that imports torch or JAX runs with that library's tests."""
    for page in PAGES:
        code = blocks(page, "python")
        for library in sorted(set(map(library_of, code))):
            script = "\n".join(each for each in code if library_of(each) in ("numpy", library))
            yield pytest.param(
                page, script, marks=pytest.mark.only(library), id=f"{page}-{library}"
            )


COMMANDS = [
    line
    for page in PAGES
    for block in blocks(page, "sh")
    for line in re.findall(r"^polyad (.*)", block, re.M)
]


def test_docstrings():
    modules = map(importlib.import_module, MODULES)
    results = [doctest.testmod(module, extraglobs={"np": np, "pa": pa}) for module in modules]
    assert sum(result.attempted for result in results) > 0
    assert sum(result.failed for result in results) == 0


@pytest.mark.parametrize(("page", "script"), list(scripts()))
def test_pages(page, script, xp, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec(compile(script, page, "exec"), {})


@pytest.fixture
def named_files(tmp_path, monkeypatch, rng):
    """Make the files that the manual's commands name."""
    monkeypatch.chdir(tmp_path)
    peaks = np.exp(-(((np.arange(24)[:, None] - [5, 12, 18]) / 3) ** 2))
    X = pa.CPTensor(None, [rng.random((6, 3)), peaks, rng.random((22, 3))]).to_dense()
    X += 1e-4 * rng.random(X.shape)
    np.save("cube.npy", X.swapaxes(0, 2))
    pa.write("data.mat", X)
    pa.write("dyes.mat", X)
    Path("eems").mkdir()
    for at, matrix in enumerate(X):
        np.savetxt(f"eems/{at}.csv", matrix, delimiter=",")
    calls = (f"p{a},p{b},2024-0{c + 1}-15\n" for a, b, c in rng.integers(9, size=(300, 3)))
    Path("calls.csv").write_text("from,to,time\n" + "".join(calls))


@pytest.mark.parametrize("command", COMMANDS)
def test_commands(command, named_files):
    arguments = shlex.split(command, comments=True)
    if "--scheduler" in arguments:  # The address is a stand-in. tests/partitioned has a cluster.
        assert parser().parse_args(arguments).scheduler
    else:
        assert main(arguments) == 0


def test_no_code_escapes_the_tests():
    """Python that `test_pages` passes over must be a whole script, with a test of its own."""
    text = "\n".join(PAGES.values())
    passed_over = re.findall(r"^(?: +```python| *```py)\n *(.*)", text, re.M)
    names = sorted(path.name for path in ROOT.glob("docs/examples/*.py"))
    assert sorted(passed_over) == [f'--8<-- "examples/{name}"' for name in names]
    assert all((ROOT / f"tests/examples/test_{name}").exists() for name in names)


def test_the_readme_lists_every_page():
    listed = set(re.findall(r"^\| \[.*?\]\(docs/(.*?)\)", PAGES["README.md"], re.M))
    assert listed == set(PAGES) - {"README.md"}
