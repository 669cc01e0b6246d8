"""Tables in HTML, in which every cell is text."""

import html
from collections.abc import Iterable, Sequence
from typing import Any


def html_table(rows: Iterable[Sequence[Any]], caption: str = "", header: Sequence[Any] = ()) -> str:
    """Return a table whose first column names its rows."""

    def cells(tag: str, values: Iterable[Any]) -> str:
        # Notebooks would typeset dollar signs as mathematics, were it not for the classes below.
        return "".join(
            f'<{tag} style="text-align:left">{html.escape(str(v))}</{tag}>' for v in values
        )

    lines = [f"<caption>{html.escape(caption)}</caption>"] * bool(caption)
    lines += [f"<tr>{cells('th', header)}</tr>"] * bool(header)
    lines += [f"<tr>{cells('th', row[:1])}{cells('td', row[1:])}</tr>" for row in rows]
    return "\n".join(['<table class="tex2jax_ignore mathjax_ignore">', *lines, "</table>"])
