"""The project's checks. Plain ``nox`` runs all that need no GPU."""

import tempfile
from pathlib import Path

import nox

PROJECT = nox.project.load_toml("pyproject.toml")
OLDEST_PYTHON, NEWEST_PYTHON = "3.11", "3.14"
EXTRAS = ["io", "plot", "dask", "sklearn"]
# CuPy imports, and NVRTC compiles, without a GPU.
CUDA_COMPILER = "cuda-core[cu13]>=1.2; sys_platform=='linux'"
LIBRARIES = {
    "numpy": ["sparse", "pyttb", "tlviz", "cupy-cuda13x; sys_platform=='linux'"],
    # Without the pin, pip takes a CUDA build of several gigabytes.
    "torch": ["torch==2.13.0", "huggingface_hub", "safetensors", CUDA_COMPILER],
    "jax": ["jax", CUDA_COMPILER],
    "strict": ["array-api-strict"],
    "cupy": ["cupy-cuda13x[ctk]", CUDA_COMPILER],
}

nox.options.error_on_missing_interpreters = True
nox.options.reuse_venv = "yes"
nox.options.default_venv_backend = "venv"


@nox.session
def lint(session: nox.Session) -> None:
    """Check style, types and the order of imports."""
    session.install("-e", ".", *nox.project.dependency_groups(PROJECT, "lint"))
    session.run("ruff", "check", ".")
    session.run("ruff", "format", "--check", ".")
    session.run("mypy")
    session.run("lint-imports")


def _test(session: nox.Session, library: str, packages: list[str], *options: str) -> None:
    tools = nox.project.dependency_groups(PROJECT, "test")
    session.install("-e", f".[{','.join(EXTRAS)}]", *tools, *packages)
    # The test processes share the cores, so each gets one BLAS thread.
    threads = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
    arguments = [f"--backend={library}", "-n", "2", *options, *session.posargs]
    session.run("pytest", *arguments, env=threads)


@nox.session
@nox.parametrize("library", [nox.param(name, id=name) for name in LIBRARIES if name != "cupy"])
def tests(session: nox.Session, library: str) -> None:
    """Run the tests on one array library."""
    _test(session, library, LIBRARIES[library])


@nox.session(default=False)
def cupy(session: nox.Session) -> None:
    """Run the tests on CuPy, which needs a GPU."""
    _test(session, "cupy", LIBRARIES["cupy"])


@nox.session(default=False, python=OLDEST_PYTHON)
@nox.parametrize("library", [nox.param(name, id=name) for name in ("numpy", "torch", "jax")])
def oldest(session: nox.Session, library: str) -> None:
    """Run the tests on the oldest version of each dependency that the project declares."""
    pins = str(Path(session.create_tmp(), "oldest.txt"))
    extras = [f"--extra={name}" for name in (*EXTRAS, library) if name != "numpy"]
    session.install("uv")
    resolve = ["uv", "pip", "compile", "pyproject.toml", "--resolution=lowest-direct", "--upgrade"]
    session.run(*resolve, *extras, "--output-file", pins, silent=True)
    helpers = [name for name in LIBRARIES[library] if not name.startswith("torch")]
    session.env["SCIPY_ARRAY_API"] = "1"  # The checks of scikit-learn 1.6 insist on it.
    # Old packages warn of what their newer dependencies have deprecated.
    _test(session, library, ["-r", pins, *helpers], "-W", "ignore::DeprecationWarning")


@nox.session(default=False, python=NEWEST_PYTHON, reuse_venv=False)
def newest(session: nox.Session) -> None:
    """Run the tests on NumPy, with the newest Python for which every extra has wheels."""
    _test(session, "numpy", LIBRARIES["numpy"])


@nox.session
def docs(session: nox.Session) -> None:
    """Build the manual into ``site``. A broken link or a faulty docstring fails it."""
    session.install("-e", ".[sklearn]", *nox.project.dependency_groups(PROJECT, "docs"))
    session.run("mkdocs", "build", "--strict")


@nox.session(reuse_venv=False)
def wheel(session: nox.Session) -> None:
    """Build the wheel from the sdist, and run the main job from it outside the checkout."""
    session.install("build")
    with tempfile.TemporaryDirectory() as folder:
        session.run("python", "-m", "build", "--outdir", folder, silent=True)
        session.install(*map(str, Path(folder).glob("*.whl")))
        with session.chdir(folder):
            session.run("polyad", "demo")
            # Large enough to need the compiled kernels.
            save = "import numpy as np; np.save('ones.npy', np.ones((160, 150, 140)))"
            session.run("python", "-c", save)
            report = session.run("polyad", "cp", "ones.npy", "--rank", "1", silent=True)
            if "1 - error = 1.000000" not in str(report):
                session.error(f"the fit is not exact:\n{report}")


@nox.session(default=False)
def bench(session: nox.Session) -> None:
    """Run the benchmarks. Arguments after ``--`` go to the harness."""
    extras = f".[{','.join(EXTRAS)}]"
    session.install("-e", extras, *nox.project.dependency_groups(PROJECT, "bench"))
    session.run("python", "-m", "benchmarks", *session.posargs)
