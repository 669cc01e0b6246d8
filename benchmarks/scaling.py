"""Each feature at ten times the entries, under a memory cap: ``python -m benchmarks.scaling``."""

import argparse
import fnmatch
import resource
import time
import warnings

from benchmarks.features import every_feature
from benchmarks.features.feature import Feature
from benchmarks.platform import Platform


def measured(feature: Feature, size: str) -> tuple[float, float, float]:
    """Return the seconds of a call, the growth of the process in tensors, and the error."""
    case, platform = feature.case(size), Platform()
    problem = case.make()
    call, runs = case.ours(problem, platform), list[tuple[float, float]]()
    # A first call may load or compile a kernel.
    while len(runs) < 2 and sum(seconds for seconds, _ in runs) < 4:
        answer = None  # Freed before the count begins.
        before, began = platform.memory_in_use(), time.perf_counter()
        answer = call()
        runs.append((time.perf_counter() - began, platform.peak_memory() - before))
    error = case.check(problem, answer) if feature.target else float("nan")
    return runs[-1][0], runs[-1][1] / problem.X.nbytes, error


def main() -> None:
    """Print a row for each feature."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("patterns", nargs="*", default=["*"])
    parser.add_argument("--gigabytes", type=float, default=4.0)
    options = parser.parse_args()
    resource.setrlimit(resource.RLIMIT_DATA, (int(options.gigabytes * 1e9),) * 2)
    warnings.simplefilter("ignore")
    chosen = [
        f for f in every_feature() if any(fnmatch.fnmatch(f.name, p) for p in options.patterns)
    ]
    usual = [measured(feature, "large") for feature in chosen]
    print("| Feature | Seconds | Over the large input's | Extra memory, in tensors | Error |")
    print("|---" * 5 + "|")
    for feature, (first, *_) in zip(chosen, usual, strict=True):
        seconds, memory, error = measured(feature, "tenfold")
        row = f"{seconds:.2g} | {seconds / first:.1f}× | {memory:.1f} | {error:.3g}"
        print(f"| {feature.name} | {row} |", flush=True)


if __name__ == "__main__":
    main()
