"""Run the tests and the survey on CuPy, torch and JAX, and print the survey as a table."""

import argparse
import fnmatch
import math
import multiprocessing
import os
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from benchmarks.gpu.cases import CASES
from benchmarks.gpu.inputs import Inputs
from benchmarks.gpu.survey import Timing, serve_timings
from benchmarks.platform import Platform

ROOT = Path(__file__).parents[2]
JAX_WORKER_COUNT = 6  # JAX compiles each case for seconds, on one core.
ERROR_RTOL = 0.05  # Each library draws its own noise.

Timings = dict[str, list[Timing]]


def run_tests(libraries: Sequence[str], device: str, output_directory: Path) -> bool:
    """Run the test suite on all libraries at once, and return whether it passed."""
    worker_count = max(len(os.sched_getaffinity(0)) // len(libraries), 1)
    environment = {**os.environ, "OMP_NUM_THREADS": "1"}
    processes = {}
    for library in libraries:
        path = output_directory / f"tests-{library}.txt"
        options = [f"--backend={library}", f"--device={device}", f"-n{worker_count}"]
        command = [sys.executable, "-m", "pytest", "-q", "--tb=short", *options]
        with path.open("w") as log:
            processes[path] = subprocess.Popen(
                command, cwd=ROOT, env=environment, stdout=log, stderr=subprocess.STDOUT
            )
    statuses = [process.wait() for process in processes.values()]
    for path in processes:
        print(f"{path}: {path.read_text(encoding='utf-8').splitlines()[-1]}")
    return not any(statuses)


def split_cases(library: str, names: Sequence[str]) -> list[list[str]]:
    """Return the cases of each worker. JAX never frees memory, so one takes all large cases."""
    if library != "jax":
        return [list(names)]
    large = [name for name in names if "1000³" in name or "180⁴" in name]
    small = [name for name in names if name not in large]
    groups = [large, *(small[k :: JAX_WORKER_COUNT - 1] for k in range(JAX_WORKER_COUNT - 1))]
    return [group for group in groups if group]


def run_survey(
    libraries: Sequence[str], device: str, names: Sequence[str], timeout: float
) -> tuple[dict[str, Timings], dict[str, Timings]]:
    """Return the first and the warm timings by library.

    All workers make their first calls at once. Each then takes its warm timings alone.
    """
    context = multiprocessing.get_context("spawn")
    workers: list[tuple[str, Any]] = []
    for library in libraries:
        platform = Platform(library, "cpu" if library == "numpy" else device)
        for group in split_cases(library, names):
            connection, worker_connection = context.Pipe()
            arguments = (worker_connection, Inputs(platform, device == "cpu"), group, timeout)
            context.Process(target=serve_timings, args=arguments, daemon=True).start()
            worker_connection.close()
            workers.append((library, connection))
    first: dict[str, Timings] = {library: {} for library in libraries}
    warm: dict[str, Timings] = {library: {} for library in libraries}
    for library, connection in workers:
        first[library] |= connection.recv()
    for library, connection in workers:
        connection.send(None)
        warm[library] |= connection.recv()
    return first, warm


def format_table(timings: dict[str, Timings], names: Sequence[str]) -> str:
    """Return a Markdown table of seconds, with TensorLy's in parentheses."""

    def format_cell(polyad_timing: Timing, *peers: Timing) -> str:
        texts = [timing.failure or f"{timing.seconds:.3g}" for timing in (polyad_timing, *peers)]
        return " ".join([texts[0], *(f"({text})" for text in texts[1:])])

    rows = [["Call", *timings], ["---"] * (len(timings) + 1)]
    rows += [[name, *(format_cell(*column[name]) for column in timings.values())] for name in names]
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def find_regressions(timings: dict[str, Timings], *, compares_speed: bool) -> list[str]:
    """Describe each GPU call that fails, or is slower or less accurate than its reference."""
    findings = []
    for library in sorted(timings.keys() - {"numpy"}):
        for name, (timing, *peers) in timings[library].items():
            on_cpu = timings.get("numpy", {}).get(name, [Timing()])[0]
            if timing.failure:
                findings.append(f"{library}, {name}: {timing.failure}")
            if compares_speed and any(timing.seconds > other.seconds for other in (on_cpu, *peers)):
                findings.append(f"{library}, {name}: slower than NumPy or TensorLy")
            has_errors = not (timing.failure or math.isnan(on_cpu.error))
            if has_errors and not timing.error <= (1 + ERROR_RTOL) * on_cpu.error + 1e-12:
                findings.append(f"{library}, {name}: error {timing.error:.4g} > {on_cpu.error:.4g}")
    return findings


def main() -> int:
    """Return 1 if a test failed or the survey found a regression."""
    parser = argparse.ArgumentParser(prog="python -m benchmarks.gpu", description=__doc__)
    parser.add_argument("--libraries", nargs="+", default=["torch", "cupy", "jax", "numpy"])
    parser.add_argument("--stages", nargs="+", default=["tests", "survey"])
    parser.add_argument("--cases", nargs="+", default=["*"], help="glob patterns of case names")
    parser.add_argument("--device", default="cuda", help="cpu rehearses on small inputs")
    parser.add_argument("--timeout", type=float, default=90, help="seconds for one case")
    parser.add_argument("--out", type=Path, default=ROOT / "benchmarks/results/gpu")
    options = parser.parse_args()
    options.out.mkdir(parents=True, exist_ok=True)
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    has_passed = True
    if "tests" in options.stages:
        libraries = [library for library in options.libraries if library != "numpy"]
        has_passed = run_tests(libraries, options.device, options.out)
    if "survey" in options.stages:
        names = [name for name in CASES if any(fnmatch.fnmatch(name, p) for p in options.cases)]
        first, warm = run_survey(options.libraries, options.device, names, options.timeout)
        findings = find_regressions(warm, compares_speed=options.device != "cpu")
        sections = ["First calls", format_table(first, names), "Warm calls"]
        report = "\n\n".join([*sections, format_table(warm, names), "\n".join(findings)])
        (options.out / "survey.md").write_text(report, encoding="utf-8")
        print(report)
        has_passed = has_passed and not findings
    return int(not has_passed)


if __name__ == "__main__":
    sys.exit(main())
