"""The command line of the benchmarks."""

import argparse
import dataclasses
import fnmatch
import json
import os
import sys
from pathlib import Path

from benchmarks import report
from benchmarks.cases import all_cases
from benchmarks.platform import Platform
from benchmarks.runner import Caps, measure_limits, run_case, run_here


def main() -> int:
    """Run the chosen cases, and write JSON, a table and a plot."""
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("patterns", nargs="*", default=["*"], help="cases, such as 'cp-sweep*'")
    parser.add_argument("--backend", default="numpy", choices=["numpy", "torch", "jax", "cupy"])
    parser.add_argument("--device", choices=["cpu", "cuda"], help="default: cpu, but for CuPy")
    parser.add_argument("--rounds", type=int, default=Caps.rounds)
    parser.add_argument("--seconds", type=float, default=Caps.seconds, help="cap on one call")
    parser.add_argument("--gigabytes", type=float, default=Caps.memory / 1e9, help="memory cap")
    parser.add_argument("--out", type=Path, default=Path(__file__).parent / "results")
    parser.add_argument("--list", action="store_true", help="only name the cases")
    parser.add_argument("--here", action="store_true", help="in one process, without caps")
    parser.add_argument("--alone", action="store_true", help="without the peers")
    options = parser.parse_args()

    # These pin OpenBLAS to an old, slow kernel. The children start without them.
    for name in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"):
        os.environ.pop(name, None)
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    device = options.device or ("cuda" if options.backend == "cupy" else "cpu")
    platform = Platform(options.backend, device)
    cases = [
        dataclasses.replace(case, peers={}) if options.alone else case
        for name, case in all_cases(platform).items()
        if any(fnmatch.fnmatch(name, pattern) for pattern in options.patterns)
    ]
    if not cases:
        parser.error("no case matches; see --list")
    if options.list:
        print(*(case.name for case in cases), sep="\n")
        return 0

    caps = Caps(options.seconds, options.gigabytes * 1e9, options.rounds)
    limits = measure_limits(platform)
    title = (
        f"{platform.backend} on {device}: {limits['float64'] / 1e9:.0f} GFLOP/s in float64, "
        f"{limits['bandwidth'] / 1e9:.0f} GB/s"
    )
    lines, records = [title, "", report.HEADER], []
    print(*lines, sep="\n", flush=True)
    for case in cases:
        records.append((run_here if options.here else run_case)(case, platform, caps, limits))
        lines.append(report.row(records[-1]))
        print(lines[-1], flush=True)

    options.out.mkdir(parents=True, exist_ok=True)
    stem = options.out / f"{platform.backend}-{device}"
    document = {"backend": platform.backend, "device": device, "limits": limits, "cases": records}
    stem.with_suffix(".json").write_text(json.dumps(document, indent=1), encoding="utf-8")
    stem.with_suffix(".md").write_text("\n".join(lines) + "\n", encoding="utf-8")
    report.plot(records, title, stem.with_suffix(".png"))
    return int(not all(record.get("right", True) for record in records))


if __name__ == "__main__":
    sys.exit(main())
