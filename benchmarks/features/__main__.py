"""Join the features' results on each backend into one table, and draw them.

``python -m benchmarks.features FOLDER`` reads what ``python -m benchmarks 'feature*'`` wrote there.
"""

import json
import sys
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from benchmarks.features import every_feature
from benchmarks.features.feature import MODULE
from benchmarks.runner import OURS

SIZES, BACKENDS = ("small", "large"), ("numpy", "torch", "jax")


def _pair(record: Any, own: str) -> tuple[Any, Any] | None:
    """Return our result through one interface and the peer's, if both ran."""
    results = record["contenders"] if record else {}
    peer = next((each for name, each in results.items() if not name.startswith(OURS)), {})
    return (results[own], peer) if "seconds" in results.get(own, {}) and "seconds" in peer else None


def _cell(record: Any, own: str = OURS) -> str:
    """Return a speed-up. † marks a peer's error 5% over ours, and ‡ ours 1% over its."""
    if (pair := _pair(record, own)) is None:
        return "–"
    (ours, peer), ratio = pair, pair[1]["seconds"] / pair[0]["seconds"]
    better, worse = (
        peer["error"] > 1.05 * ours["error"] + 1e-9,
        ours["error"] > 1.01 * peer["error"] + 1e-9,
    )
    return (
        f"{ratio:.0f}" * (ratio >= 10) + f"{ratio:.2g}" * (ratio < 10) + "†" * better + "‡" * worse
    )


def _draw(records: dict[str, Any], names: list[str], path: Path) -> None:
    def ratio(size: str, name: str) -> float:
        pair = _pair(records.get(f"feature {size} {name}"), OURS)
        return pair[1]["seconds"] / pair[0]["seconds"] if pair else float("nan")

    names = sorted(names, key=lambda name: ratio("large", name))
    figure = Figure(figsize=(8, 1.2 + 0.17 * len(names)), layout="constrained")
    axes = figure.subplots()
    for size in SIZES:
        axes.plot([ratio(size, name) for name in names], names, "o", markersize=4, label=size)
    axes.axvline(1, color="black", linewidth=1)
    axes.set(xscale="log", xlabel="speed-up over the peer, on NumPy", ylim=(-1, len(names)))
    axes.tick_params(labelsize=8)
    axes.grid(alpha=0.3)
    axes.legend()
    figure.savefig(path, dpi=100)


def main() -> None:
    """Print the table, and write the plot beside the results."""
    folder, found = Path(sys.argv[1]), dict[str, Any]()
    for backend in BACKENDS:
        file = folder / f"{backend}-cpu.json"
        cases = json.loads(file.read_text(encoding="utf-8"))["cases"] if file.exists() else []
        found[backend] = {record["case"]: record for record in cases}
    print(
        "| Feature | Peer | polyad, ms | NumPy | TensorLy module | torch | JAX |\n"
        + "|---" * 7
        + "|"
    )
    names = [each.name for each in every_feature()]
    for name in names:
        on = {b: [found[b].get(f"feature {size} {name}") for size in SIZES] for b in BACKENDS}
        _, peer, *_ = on["numpy"][0]["contenders"]
        times = (1e3 * record["contenders"][OURS]["seconds"] for record in on["numpy"])
        columns = [
            (f"{ms:.0f}" if ms >= 10 else f"{ms:.2g}" for ms in times),
            map(_cell, on["numpy"]),
            (_cell(record, MODULE) for record in on["numpy"]),
            *(map(_cell, on[backend]) for backend in BACKENDS[1:]),
        ]
        cells = (" / ".join(each).replace("– / –", "") for each in columns)
        print(f"| {name} | {peer} | {' | '.join(cells)} |")
    _draw(found["numpy"], names, folder / "features.png")


if __name__ == "__main__":
    main()
