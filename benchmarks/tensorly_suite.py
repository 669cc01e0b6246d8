"""Run the installed TensorLy's own tests on `polyad.compat.tensorly`.

A test that calls a private name is skipped, and the helper that patches private modules does
nothing. Arguments go to pytest.
"""

import importlib
import importlib.util
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

OUTSIDE = (
    "contrib",
    "datasets",
    "utils",
    "test_testing.py",
    "test_tenalg_backend.py",
    "test_tenalg_utils.py",
)
SHIM = """from benchmarks.tensorly_suite import forwarding
__getattr__, __dir__ = forwarding(__name__)
"""
IDLE = "assert_class_wrapper_correctly_passes_arguments = lambda *_, **__: None"


def forwarding(name: str) -> tuple[Callable[[str], Any], Callable[[], list[str]]]:
    """Return the attribute hooks of a stand-in for one of TensorLy's modules."""
    import pytest

    parent, _, last = name.rpartition(".")
    private = last.startswith("_") or name.endswith(("robust_decomposition", "random.base"))
    ours = importlib.import_module(f"polyad.compat.{parent if private else name}")

    def attribute(key: str) -> Any:
        if key == "CPTensor" and private:
            return importlib.import_module("polyad.compat.tensorly.cp_tensor").CPTensor
        if not key.startswith("__") and (
            key.startswith("_") or (private and not hasattr(ours, key))
        ):
            return lambda *_, **__: pytest.skip(f"{key} is private")
        return getattr(ours, key)

    return attribute, lambda: dir(ours)


def main() -> int:
    """Copy the tests beside stand-ins for the modules, and run them."""
    source = Path(importlib.util.find_spec("tensorly").origin).parent
    with tempfile.TemporaryDirectory() as folder:
        copy = shutil.copytree(
            source,
            Path(folder, "tensorly"),
            ignore=shutil.ignore_patterns("__pycache__", "conftest.py", *OUTSIDE),
        )
        for path in copy.rglob("*.py"):
            if path.name == "testing.py":
                path.write_text(f"{path.read_text()}\n{IDLE}\n")
            elif "tests" not in path.relative_to(copy).parts:
                path.write_text(SHIM)
        paths = f"pythonpath={folder} {Path(__file__).parents[1]}"
        command = [
            sys.executable,
            "-m",
            "pytest",
            "-q",
            "-o",
            paths,
            "--continue-on-collection-errors",
            *sys.argv[1:],
        ]
        return subprocess.run(command, cwd=folder, check=False).returncode


if __name__ == "__main__":
    sys.exit(main())
