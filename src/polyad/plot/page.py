"""A report of a fit, as one HTML file that loads nothing else."""

import base64
import html
import io
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from polyad import diagnostics
from polyad.algebra.labels import axis_of, labels_of
from polyad.diagnostics.subjects import as_tensor, mode_in
from polyad.engine.files import replacing, writable
from polyad.engine.fit import Fit
from polyad.engine.markup import html_table
from polyad.errors import needing
from polyad.models.cp import CPTensor
from polyad.plot import figures

_MOST_ROWS, _MOST_COLUMNS, _MOST_EXPANDED = 100, 12, 2**26
_PAGE = """<!DOCTYPE html>
<html lang="en"><head><meta charset="utf-8"><meta name="viewport" content="width=device-width">
<meta http-equiv="Content-Security-Policy"
 content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<title>{title}</title><style>
body {{ font: 15px/1.45 system-ui, sans-serif; max-width: 68rem; margin: auto; padding: 1rem }}
section {{ overflow-x: auto }} img {{ max-width: 100% }} h2 {{ margin: 2rem 0 .5rem }}
table {{ border-collapse: collapse; font-variant-numeric: tabular-nums; margin-bottom: 1rem }}
caption {{ text-align: left; padding-bottom: .5rem; color: #555; min-width: 20rem }}
th, td {{ padding: .15rem 1.2rem .15rem 0; border-bottom: 1px solid #ddd; vertical-align: top }}
</style></head><body><h1>{title}</h1>
{sections}
</body></html>
"""


def _picture(text: str, draw: Callable[..., Any], *arguments: Any, **options: Any) -> str:
    figure, image = needing("matplotlib.figure", "plot").Figure(), io.BytesIO()
    with warnings.catch_warnings():
        # The tables still show a label that the font lacks.
        warnings.filterwarnings("ignore", "Glyph")
        draw(*arguments, figure=figure, **options).savefig(image, format="png", dpi=150)
    source, width = base64.b64encode(image.getvalue()).decode(), round(figure.get_figwidth() * 90)
    return f'<img alt="{text}" width="{width}" src="data:image/png;base64,{source}">'


def _components(model: CPTensor, data: Any, arrays: dict[str, Any]) -> str:
    columns, header = [model.to("numpy").weights], ["component", "weight"]
    caption = ""
    if data is not None:
        shares = diagnostics.explained_variance(data, model, **arrays)
        columns += [100 * shares.alone, 100 * shares.unique]
        header += ["explains alone, %", "lost without it, %"]
        caption = f"Together they explain {100 * shares.total:.6g}% of the sum of squares."
        try:
            consistency = diagnostics.core_consistency(data, model, **arrays)
            caption += f" Core consistency: {consistency:.4g}." * (model.ndim > 2)
        except ValueError:
            caption += " Core consistency is not defined for these factors."
    rows = ([at, *(f"{v:.5g}" for v in row)] for at, row in enumerate(zip(*columns, strict=True)))
    return html_table(rows, caption, header)


def _samples(model: Any, mode: int, data: Any, arrays: dict[str, Any]) -> str:
    name, axis = axis_of(model.labels or labels_of(data), mode, model.shape[mode])
    scores = model.to("numpy")._factor(mode)[:, :_MOST_COLUMNS]
    columns = {f"score {at}": column for at, column in enumerate(scores.T)}
    columns["leverage"], picture = diagnostics.leverage(model, mode), ""
    if data is not None:
        columns["residual"] = diagnostics.residuals(data, model, mode, **arrays)
        picture = _picture(
            "Residuals against leverage", figures.residuals, data, model, mode, **arrays
        )
    last = list(columns)[-1]
    shown = np.sort(np.argsort(-np.nan_to_num(columns[last]))[:_MOST_ROWS])
    caption = f"The {_MOST_ROWS} of {len(axis):,} with the largest {last}." * (
        len(axis) > _MOST_ROWS
    )
    rows = ([axis[row], *(f"{each[row]:.4g}" for each in columns.values())] for row in shown)
    return picture + html_table(rows, caption, [name, *columns])


def _sections(
    subject: Any, fit: Fit[Any], data: Any, mode: int, arrays: Any
) -> Iterator[tuple[str, str]]:
    if subject is not fit:
        yield (
            "Rank",
            subject._repr_html_() + _picture("Errors by rank", figures.rank_selection, subject),
        )
    yield "Fit", fit._repr_html_()
    if any(fit.model._factor(at) is not None for at in range(fit.model.ndim)):
        yield "Factors", _picture("The factor of each mode", figures.factors, fit)
    if isinstance(fit.model, CPTensor):
        yield "Components", _components(fit.model, data, arrays)
    if fit.model._factor(mode) is not None:
        yield "Samples", _samples(fit.model, mode, data, arrays)
    if int(fit.iterations) > 1:
        yield "Convergence", _picture("The error by iteration", figures.convergence, fit)
    if data is not None and np.prod(fit.model.shape, dtype=float) <= _MOST_EXPANDED:
        text, mask = "Singular values of each mode", arrays["mask"]
        yield text, _picture(text, figures.singular_values, data, mask=mask)


def report(
    path: Any,
    fit: Any,
    data: Any = None,
    *,
    mode: int | str = 0,
    mask: Any = None,
    weights: Any = None,
    title: str = "Tensor decomposition",
) -> None:
    """Write an HTML page with a fit's figures and tables, which needs no other file or script.

    Parameters
    ----------
    path : str or Path
    fit : Fit, or what `select_rank` returned
    data : optional
        What was fitted, with any `mask` and `weights`. It adds the diagnostics.
    mode : int or str
        The mode of the samples.
    title : str
    """
    subject, fit = fit, fit.fit if isinstance(fit, diagnostics.RankSelection) else fit
    if not isinstance(fit, Fit):
        raise TypeError(f"report takes a path, and then a Fit; got {type(fit).__name__}")
    writable(path)
    if data is not None:
        data, mask = as_tensor(data, fit.model, mask)
    at = mode_in(mode, fit.model.single().labels or labels_of(data), fit.model.ndim)
    found = _sections(subject, fit, data, at, {"mask": mask, "weights": weights})
    sections = "\n".join(f"<section><h2>{name}</h2>\n{body}</section>" for name, body in found)
    with replacing(path) as file:
        file.write(
            _PAGE.format(title=html.escape(title), sections=sections).encode(errors="replace")
        )
