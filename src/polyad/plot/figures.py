"""The standard pictures of a decomposition."""

import math
from typing import Any

import numpy as np

from polyad import diagnostics
from polyad.algebra.arguments import as_modes
from polyad.algebra.labels import axis_of, labels_of, numbered
from polyad.backend import backend_of
from polyad.diagnostics.subjects import as_model, mode_in
from polyad.engine.fit import Fit
from polyad.errors import needing
from polyad.models.base import Model

_MOST_TICKS, _MOST_COMPONENTS = 30, 20


def _panels(figure: Any, count: int, width: float = 4.4, across: int = 3) -> tuple[Any, list[Any]]:
    columns = 2 if count == 4 else min(count, across)
    rows = math.ceil(count / columns)
    figure = needing("matplotlib.pyplot", "plot").figure() if figure is None else figure
    figure.set(size_inches=(width * columns + 0.8, 3.3 * rows), layout_engine="constrained")
    return figure, [figure.add_subplot(rows, columns, at + 1) for at in range(count)]


def _literal(label: Any) -> str:
    """Return a label short enough to draw, whose dollar signs begin no mathematics."""
    text = "".join(each if each.isprintable() else " " for each in str(label))
    return (text if len(text) <= 28 else f"{text[:27]}…").replace("$", r"\$")


def _whole_ticks(axes: Any) -> None:
    axes.xaxis.get_major_locator().set_params(integer=True, min_n_ticks=1)


def _draw_factor(axes: Any, name: str, axis: Any, factor: Any, indexed: bool) -> None:
    import matplotlib

    named, size = axis.dtype.kind in "Ub", len(axis)
    order = np.arange(size) if named else np.argsort(axis, kind="stable")
    places = order if named else axis[order]
    colors = matplotlib.colormaps["tab10" if factor.shape[1] <= 10 else "tab20"].colors
    style = {
        "marker": "o" if named or size <= 30 else None,
        "markersize": 4 if size <= 100 else 1.5,
    }
    for at, column in enumerate(factor[order].T):
        width = 0.5 * (size <= 30) if named else 1.4
        axes.plot(places, column.real, color=colors[at], linewidth=width, label=str(at), **style)
        if np.iscomplexobj(column):
            axes.plot(places, column.imag, ":", color=colors[at], linewidth=1)
    if named:
        step = math.ceil(size / _MOST_TICKS)
        ticks = list(map(_literal, axis[::step].tolist()))
        upright = sum(map(len, ticks)) + len(ticks) > 45
        axes.set_xticks(places[::step], ticks, rotation=90 * upright, fontsize=8)
    elif axis.dtype.kind == "M":
        dates = needing("matplotlib.dates", "plot")
        axes.xaxis.set_major_formatter(dates.ConciseDateFormatter(axes.xaxis.get_major_locator()))
    elif indexed:
        _whole_ticks(axes)
    axes.axhline(0, color="0.8", linewidth=0.6, zorder=0)
    axes.set_xlabel(_literal(name))


def factors(model: Any, modes: Any = None, *, figure: Any = None) -> Any:
    """Draw up to 20 components of each mode against its labels, with imaginary parts dotted."""
    own = as_model(model, Model).to("numpy")  # type: ignore[type-abstract]
    chosen = as_modes(range(own.ndim) if modes is None else numbered(modes, own.labels), own.ndim)
    found = {mode: factor for mode in chosen if (factor := own._factor(mode)) is not None}
    if not found:
        raise ValueError("none of these modes has a factor; choose others")
    figure, panels = _panels(figure, len(found))
    for axes, (mode, factor) in zip(panels, found.items(), strict=True):
        name, axis = axis_of(own.labels, mode, len(factor))
        _draw_factor(axes, name, axis, factor[:, :_MOST_COMPONENTS], axis.dtype.kind in "iu")
    panels[0].set_ylabel("loading")
    handles = max((axes.get_legend_handles_labels() for axes in panels), key=lambda h: len(h[0]))
    most = max(factor.shape[1] for factor in found.values())
    title = "component" + f"\n(of {most})" * (most > _MOST_COMPONENTS)
    figure.legend(
        *handles, title=title, loc="outside right upper", ncols=1 + (most > 10), frameon=False
    )
    return figure


def rank_selection(selection: diagnostics.RankSelection, *, figure: Any = None) -> Any:
    """Draw the errors and the core consistency of what `select_rank` returned, and its advice."""
    if not isinstance(selection, diagnostics.RankSelection):
        raise TypeError(f"expected what select_rank returns; got {type(selection).__name__}")
    figure, (left, right) = _panels(figure, 2)
    ranks, errors, held_out, consistency = np.array([row[:4] for row in selection.rows]).T
    left.plot(ranks, errors, "o-", label="fitted entries")
    left.plot(ranks, held_out, "s--", label="held-out entries")
    wide = errors.min() > 0 and np.nanmax([errors, held_out]) > 10 * errors.min()
    left.set(ylabel="relative error", yscale="log" if wide else "linear")
    right.plot(ranks, np.maximum(consistency, 0), "o-")
    right.plot(
        ranks[consistency < 0],
        np.zeros(np.sum(consistency < 0)),
        "v",
        color="tab:red",
        markersize=10,
    )
    right.set(ylabel="core consistency (▼: below 0)", ylim=(-6, 106))
    for axes in (left, right):
        axes.axvline(selection.rank, color="0.6", linewidth=8, alpha=0.3, label="advised")
        axes.set(xlabel="rank", xlim=(ranks[0] - 0.4, ranks[-1] + 0.4))
        _whole_ticks(axes)
    left.legend(frameon=False)
    return figure


def convergence(fit: Fit[Any], *, figure: Any = None) -> Any:
    """Draw a fit's error after each iteration, and how much each changed it."""
    if not isinstance(fit, Fit) or fit.model.batch_shape or not int(fit.iterations):
        raise ValueError("convergence needs one Fit, of a method that iterates")
    errors = backend_of(fit.history).to_numpy(fit.history)[: int(fit.iterations)]
    figure, (left, right) = _panels(figure, 2)
    steps, style = np.arange(1, len(errors) + 1), "o-" if len(errors) <= 40 else "-"
    left.plot(steps, errors, style, markersize=4)
    wide = np.nanmin(errors) > 0 and np.nanmax(errors) > 10 * np.nanmin(errors)
    left.set(ylabel="relative error", yscale="log" if wide else "linear")
    if not wide:
        # Else a fit that began at its end would seem to fall steeply, in the tenth digit.
        left.set_ylim(0.99 * np.nanmin(errors), 1.01 * np.nanmax(errors) or 1)
    changes = np.abs(np.diff(errors))
    right.plot(steps[1:][changes > 0], changes[changes > 0], style, markersize=4)
    right.set(ylabel="change of the error", yscale="log" if (changes > 0).any() else "linear")
    for axes in (left, right):
        axes.set(xlabel="iteration", xlim=(0.5, len(errors) + 0.5))
        _whole_ticks(axes)
    return figure


def singular_values(data: Any, count: int = 20, *, mask: Any = None, figure: Any = None) -> Any:
    """Draw the largest singular values of each mode. They level off where the noise begins."""
    spectra, labels = diagnostics.singular_values(data, count, mask=mask), labels_of(data)
    figure, (axes,) = _panels(figure, 1, 5.6)
    lines = [
        axes.plot(np.arange(1, len(each) + 1), each, "o-", markersize=4)[0] for each in spectra
    ]
    axes.set(xlabel="number", ylabel="singular value", yscale="log" if spectra[0][0] else "linear")
    _whole_ticks(axes)
    names = [_literal(axis_of(labels, mode, 0)[0]) for mode in range(len(spectra))]
    axes.legend(lines, names, frameon=False)
    return figure


def residuals(
    data: Any,
    model: Any,
    mode: Any = 0,
    *,
    mask: Any = None,
    weights: Any = None,
    figure: Any = None,
) -> Any:
    """Draw each sample's residual against its leverage, and name those that stand out."""
    own = as_model(model, Model)  # type: ignore[type-abstract]
    labels = own.labels or labels_of(data)
    at = mode_in(mode, labels, own.ndim)
    misses = diagnostics.residuals(data, own, at, mask=mask, weights=weights)
    pulls, (name, axis) = diagnostics.leverage(own, at), axis_of(labels, at, own.shape[at])
    figure, (axes,) = _panels(figure, 1, 5.6)
    axes.plot(pulls, misses, "o", markersize=5 if len(pulls) < 300 else 2)
    extremes = np.concat([np.argsort(-np.nan_to_num(each))[:3] for each in (pulls, misses)])
    for row in range(len(pulls)) if len(pulls) <= 12 else set(extremes.tolist()):
        offset = {"xytext": (4, 4), "textcoords": "offset points", "fontsize": 8}
        axes.annotate(_literal(axis[row]), (pulls[row], misses[row]), **offset)
    axes.set(xlabel=f"leverage, in {_literal(name)}", ylabel="root-mean-square residual")
    axes.set(xlim=(0, 1.15 * pulls.max() or 1), ylim=(0, 1.15 * np.nanmax(misses) or 1))
    return figure
