"""What the command line prints, for people and as JSON."""

import json
import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from polyad.algebra.blocks import blocks
from polyad.algebra.labels import axis_of
from polyad.data.labelled import unlabelled
from polyad.data.partitioned.choice import is_lazy
from polyad.data.sparse_tensor import SparseTensor
from polyad.diagnostics import RankSelection
from polyad.engine.fit import Fit
from polyad.models.base import Model
from polyad.models.cp import CPTensor


def show(text: Any) -> None:
    """Print text from a file, less any codes that a terminal would obey."""
    print("".join(each if each.isprintable() or each == "\n" else "?" for each in str(text)))


def _plain(value: Any) -> Any:
    """Return what strict JSON can hold: null for NaN, and pairs for complex numbers."""
    if isinstance(value, np.ndarray | np.generic):
        value = (value.astype(str) if value.dtype.kind in "Mm" else value).tolist()
    if isinstance(value, Mapping):
        return {key: _plain(each) for key, each in value.items()}
    if isinstance(value, list | tuple | complex):
        return list(map(_plain, (value.real, value.imag) if isinstance(value, complex) else value))
    return None if isinstance(value, float) and not math.isfinite(value) else value


def show_json(facts: Mapping[str, Any]) -> None:
    """Print one JSON object."""
    print(json.dumps(_plain(facts), allow_nan=False))


def _statistics(data: Any) -> dict[str, Any]:
    sparse, entries = isinstance(data, SparseTensor), math.prod(data.shape)
    values = data._values if sparse else np.atleast_1d(data)
    seen, non_zeros, norm, low, high = 0, 0, 0.0, math.inf, -math.inf
    for block in blocks(values.shape, 2**22) if values.size else ():
        part = values[block][~np.isnan(values[block])]
        part = np.abs(part) if np.iscomplexobj(part) else part.astype(float)
        seen, non_zeros = seen + part.size, non_zeros + int(np.count_nonzero(part))
        low, high = min(low, part.min(initial=math.inf)), max(high, part.max(initial=-math.inf))
        peak = float(np.abs(part).max(initial=0))
        norm = math.hypot(norm, peak * np.linalg.norm(part / peak) if 0 < peak < math.inf else peak)
    if sparse and data.unlisted == "zero" and seen < entries:
        seen, low, high = entries, min(low, 0.0), max(high, 0.0)
    facts = {"storage": "sparse" if sparse else "dense", "missing": entries - seen}
    return facts | {"non_zeros": non_zeros, "min": float(low), "max": float(high), "norm": norm}


def facts_of(subject: Any) -> dict[str, Any]:
    """Return the facts about data, a model, a fit or a choice of rank, all on the host."""
    if isinstance(subject, RankSelection):
        rows = [row._asdict() for row in subject.rows]
        return {"rank": subject.rank, "reason": subject.reason, "table": rows}
    if isinstance(subject, Fit):
        names = (
            "error",
            "loss",
            "loss_name",
            "converged",
            "reason",
            "iterations",
            "seconds",
            "method",
            "starts",
            "agreeing",
        )
        own = {name: getattr(subject, name) for name in names}
        return own | {"warnings": list(map(str, subject.warnings))} | facts_of(subject.model)
    data, labels = unlabelled(subject)
    modes = [
        {"name": axis_of(labels, mode, 0)[0], "size": size, "labels": labels and labels.axes[mode]}
        for mode, size in enumerate(data.shape)
    ]
    facts = {"shape": data.shape, "dtype": data.dtype.name, "modes": modes}
    if not isinstance(data, Model):
        return facts | ({"storage": "unread"} if is_lazy(data) else _statistics(data))
    parts = {name: part for name, part in vars(data).items() if name != "labels"}
    return facts | {"model": type(data).__name__, "rank": data.rank} | parts


def show_data(facts: Mapping[str, Any]) -> None:
    """Print the facts about data."""
    show(f"{facts['storage']} {facts['dtype']} tensor of shape {facts['shape']}")
    for mode in facts["modes"]:
        labels = [] if mode["labels"] is None else list(map(str, mode["labels"]))
        shown = labels if len(labels) <= 6 else [*labels[:3], "...", labels[-1]]
        show(f"  {mode['name']:<11} {mode['size']:<7} {', '.join(shown)}".rstrip())
    if "missing" not in facts:
        return
    show(f"{facts['missing']:,} entries are missing, and {facts['non_zeros']:,} are not zero")
    what = "magnitudes" if "complex" in facts["dtype"] else "values"
    show(
        f"{what} from {facts['min']:.6g} to {facts['max']:.6g}, with a norm of {facts['norm']:.8g}"
    )


def show_factors(model: CPTensor, every: bool) -> None:
    """Print the weights, and the first scores or every factor. Any labels end the rows."""

    def line(row: Any, label: str = "") -> None:
        show("".join(f" {value:>13.6g}" for value in row) + label)

    show("weights")
    line(model.weights)
    for mode, factor in enumerate(model.factors if every else model.factors[:1]):
        axis, count = model.labels and model.labels.axes[mode], len(factor) if every else 10
        show(f"factor of mode {mode}")
        for at, row in enumerate(factor[:count]):
            line(row, "" if axis is None else f"  # {axis[at]}")
        if len(factor) > count:
            show(f"  ... {len(factor) - count} more rows; --factors prints all")
