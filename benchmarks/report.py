"""Benchmark results as a table and a plot."""

from pathlib import Path
from typing import Any

from benchmarks.runner import OURS

HEADER = (
    "| Case | polyad, ms | Peers, ms | Speed-up | Target | Over limit | Error: ours, best peer's "
    "| Extra MB: ours, least peer's | First call, s |\n|" + "---|" * 9
)


def _milliseconds(result: dict[str, Any]) -> str:
    if "seconds" not in result:
        return f"({result['failure']})"
    value = result["seconds"] * 1e3
    return f"{value:.3g}" if value < 1000 else f"{value:.0f}"


def row(record: dict[str, Any]) -> str:
    """Return a case's line of the Markdown table."""
    peers = dict(record["contenders"])
    ours = peers.pop(OURS)
    if "failure" in ours:
        return f"| {record['case']} | ({ours['failure']}) |"

    def beside(key: str, unit: float, style: str) -> str:
        theirs = sorted(
            peer[key]
            for name, peer in peers.items()
            if not name.startswith(OURS) and peer.get(key, -1) >= 0
        )
        return ", ".join(format(value / unit, style) for value in (ours[key], *theirs[:1]))

    speedup = f"{record['speedup']:.1f}×" if "speedup" in record else ""
    missed = record.get("speedup", record["target"]) < record["target"]
    cells = [
        record["case"],
        _milliseconds(ours),
        ", ".join(f"{name} {_milliseconds(peer)}" for name, peer in peers.items()),
        speedup if record["right"] else "WRONG",
        f"{record['target']:g}×" + " missed" * missed,
        f"{record['over_limit']:.2f}×" if "over_limit" in record else "",
        beside("error", 1, ".5g"),
        beside("peak_bytes", 1e6, ".0f"),
        f"{ours['first_call_seconds']:.2g}",
    ]
    return f"| {' | '.join(cells)} |"


def plot(records: list[dict[str, Any]], title: str, path: Path) -> None:
    """Draw each case's speed-up beside its target."""
    from matplotlib.figure import Figure

    shown = [record for record in reversed(records) if "speedup" in record]
    if not shown:
        return
    figure = Figure(figsize=(9, 1.4 + 0.26 * len(shown)), layout="constrained")
    axes = figure.subplots()
    names, speedups, targets = ([each[k] for each in shown] for k in ("case", "speedup", "target"))
    colors = [
        "tab:blue" if s >= t else "tab:orange" for s, t in zip(speedups, targets, strict=True)
    ]
    bars = axes.barh(names, [speedup - 1 for speedup in speedups], left=1, color=colors)
    axes.bar_label(bars, [f"{speedup:.1f}×" for speedup in speedups], padding=8, fontsize=8)
    axes.plot(targets, names, "k|", markersize=11, label="target")
    axes.set(xscale="log", xlabel="speed-up over the fastest peer", title=title)
    axes.set_xlim(0.6 * min(1, *speedups), 2 * max(*speedups, *targets))
    axes.set_ylim(-1, len(shown))
    axes.legend(loc="upper right")
    figure.savefig(path, dpi=110)
