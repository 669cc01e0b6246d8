"""Draw every row of the performance page that has a speed-up and a target."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from benchmarks import report

DOCS = Path(__file__).parents[1] / "docs"


def rows(page: str) -> Iterator[dict[str, Any]]:
    """Yield the case, speed-up and target of each such row."""
    for table in re.findall(r"(?:^\|.*\n)+", page, re.MULTILINE):
        header, _, *body = (
            [c.strip() for c in line.split("|")[1:-1]] for line in table.splitlines()
        )
        for cells in body if {"Case", "Speed-up", "Target"} <= set(header) else ():
            row = dict(zip(header, cells, strict=True))
            speedup, target = (
                re.findall(r"[\d.]+", row[name])[0] for name in ("Speed-up", "Target")
            )
            yield {"case": row["Case"], "speedup": float(speedup), "target": float(target)}


if __name__ == "__main__":
    found = list(rows((DOCS / "performance.md").read_text(encoding="utf-8")))
    report.plot(found, "Two CPU cores", DOCS / "plots" / "targets.png")
