"""What can be checked of CuPy without a GPU: its wheel has every name that is used."""

import ast
import functools
import inspect
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
pytestmark = [pytest.mark.only("numpy", "cupy"), pytest.mark.filterwarnings("ignore")]


def uses(path, root):
    """Yield each dotted name under a root, with the call of it if there is one."""
    tree = ast.parse(path.read_text(encoding="utf-8"))
    calls = {node.func: node for node in ast.walk(tree) if isinstance(node, ast.Call)}
    for node in ast.walk(tree):
        names, inner = [], node
        while isinstance(inner, ast.Attribute) and inner.attr not in (root, f"_{root}"):
            names, inner = [inner.attr, *names], inner.value
        if names and getattr(inner, "id", getattr(inner, "attr", "")).lstrip("_") == root:
            yield names, calls.get(node)


def accepts(function, call):
    """Return whether a function takes a call's arguments, or None if it does not say."""
    named = {keyword.arg: None for keyword in call.keywords if keyword.arg}
    if any(isinstance(argument, ast.Starred) for argument in call.args):
        return None
    if hasattr(function, "nin"):
        return len(call.args) == function.nin and not named
    try:
        signature = inspect.signature(function)
    except ValueError:
        return None
    try:
        signature.bind(*call.args, **named)
    except TypeError:
        return False
    return True


def test_names_and_signatures():
    cupy = pytest.importorskip("cupy", reason="needs the CuPy wheel")
    from array_api_compat import cupy as xp

    from polyad.backend.lanes import Namespace
    from polyad.backend.lookup import _load

    places = [(path, "xp", xp) for path in ROOT.glob("src/**/*.py")]
    places += [(path, "cupy", cupy) for path in ROOT.glob("backends/**/cupy*.py")]
    verdicts = {}
    for path, root, module in places:
        for names, call in uses(path, root):
            function = functools.reduce(getattr, names, module)
            if call:
                verdicts[path.name, call.lineno, ast.unparse(call)] = accepts(function, call)
    assert [place for place, verdict in verdicts.items() if verdict is False] == []
    assert list(verdicts.values()).count(True) > 0.9 * len(verdicts) > 300
    assert all(hasattr(cupy.ndarray, name) for name in ("mT", "device", "real", "strides"))
    assert all(hasattr(cupy.cuda.MemoryPointer, name) for name in ("ptr", "device_id"))
    assert hasattr(cupy.cuda.Device, "mem_info")
    assert Namespace(xp).linalg.eigh
    assert type(_load(xp)).__name__ == "CuPyBackend"
