"""What each method takes. `contracts/test_support.py` checks it, and it is `docs/support.md`.

python tests/support_table.py  # Writes that page.
"""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np

import polyad as pa

PAGE = Path(__file__).parents[1] / "docs/support.md"

KINDS = {
    "dense": "An array of any of the libraries",
    "labelled": "[`Labelled`](labels.md) data, or an xarray `DataArray`",
    "model": "A [model](models.md). Only `cp` by least squares fits it without expanding it",
    "NaN": "An array with NaN for its [missing entries](missing.md)",
    "mask": "An array, and `mask=`",
    "weights": "An array, and `weights=` with one for each entry",
    "sparse": "A [sparse tensor](sparse.md) whose unlisted entries are zero",
    "listed": 'A `SparseTensor` with `unlisted="missing"`',
    "Dask": "A [Dask array](clusters.md)",
    "Dask NaN": "A Dask array with missing entries",
    "table": 'A Dask DataFrame through `from_table`, with `unlisted="zero"`',
    "listed table": 'The same with `unlisted="missing"`',
}
WHOLE = {"dense", "labelled", "model"}
HOLES = {"NaN", "mask", "weights"}
ENTRIES = {"sparse", "listed"}
IN_BLOCKS = {"Dask", "Dask NaN", "table", "listed table"}
IN_MEMORY = WHOLE | HOLES | ENTRIES
EVERY_KIND = set(KINDS)

BOX = {"NonNegative", "Bounds", "Fixed"}
BY_COLUMN = {"Simplex", "Monotone", "Unimodal", "UnitNorm", "Cardinality", "Linear", "Real"}
SETS = BOX | BY_COLUMN | {"Orthogonal", "Proximal"}
PENALTIES = {"L1", "GroupSparse", "TotalVariation", "Smooth", "Ridge"}
FORMS = {"Vandermonde", "Toeplitz", "UnitModulus", "Parametric"}
CONSTRAINTS = [*sorted(BOX), *sorted(SETS - BOX), *sorted(PENALTIES), *sorted(FORMS)]
ONLY_REAL = {"NonNegative", "Bounds", "Simplex", "Monotone", "Unimodal", "TotalVariation"}
ONLY_COMPLEX = {"UnitModulus"}

DTYPES = {
    "float64": "float64",
    "float32": "float32",
    "complex128": "complex128",
    "complex64": "complex64",
    "int64": "float64",
    "float16": "float32",
}
"""The dtype of the model, for that of the data. Every method takes them all."""


class Method(NamedTuple):
    """A call ``fit(data, rank, **options)``, what it takes, and how near to the truth it ends."""

    fit: Callable
    kinds: set
    constraints: set = frozenset()
    rough: bool = False  # Whether it ends near a minimum, and not at it.


def _named(function, name, *row, **more):
    label = function.__name__ if name == "auto" else f'{function.__name__} "{name}"'
    return {label: Method(functools.partial(function, method=name), *row, **more)}


def _block_term(data, rank, **options):
    return pa.block_term(data, [1] * rank, **options)


def _paralind(data, rank, **options):
    return pa.paralind(data, {1: np.eye(rank)}, **options)


def _coupled(data, rank, **options):
    names = [["shared", *(f"{own}{m}" for m in range(1, np.ndim(data)))] for own in "ab"]
    return pa.coupled([(data, own) for own in names], rank, **options)


def _convex_pca(data, _, **options):
    return pa.robust_pca(data, **options)


def _ring(data, rank, **options):
    return pa.tensor_ring(data, [1] + [rank] * (np.ndim(data) - 1), **options)


def _tt_matrix(data, rank, **options):
    rows, columns = np.shape(data)
    return pa.tt_matrix(data, rank, row_shape=(rows, 1), column_shape=(1, columns), **options)


METHODS = {
    **_named(pa.cp, "auto", EVERY_KIND, SETS | PENALTIES | FORMS),
    **_named(pa.cp, "als", EVERY_KIND, {"Fixed", "UnitNorm", "Ridge"}),
    **_named(pa.cp, "hals", EVERY_KIND, BOX | BY_COLUMN | PENALTIES - {"GroupSparse"}),
    **_named(pa.cp, "admm", EVERY_KIND, SETS | PENALTIES),
    **_named(pa.cp, "gauss-newton", EVERY_KIND, BOX | FORMS),
    **_named(pa.cp, "lbfgs", EVERY_KIND, BOX | {"Simplex", "UnitNorm", "Ridge"}),
    **_named(pa.cp, "ncg", EVERY_KIND),
    **_named(pa.cp, "gd", EVERY_KIND),
    **_named(pa.cp, "sgd", IN_MEMORY, SETS | PENALTIES, rough=True),
    **_named(pa.cp, "sampled", WHOLE, {"NonNegative"}, rough=True),
    **_named(pa.cp, "blocks", WHOLE, {"NonNegative"}, rough=True),
    **_named(pa.cp, "parcube", WHOLE | {"sparse"}, {"NonNegative"}, rough=True),
    "complete": Method(pa.complete, IN_MEMORY - {"sparse"}, SETS | PENALTIES, rough=True),
    **_named(pa.tucker, "auto", IN_MEMORY | {"Dask", "table"}, SETS),
    **_named(pa.tucker, "hooi", WHOLE | HOLES | {"sparse", "Dask", "table"}),
    **_named(pa.tucker, "als", WHOLE | HOLES | {"sparse", "Dask", "table"}, SETS),
    **_named(pa.tucker, "hosvd", WHOLE | {"Dask"}),
    **_named(pa.tucker, "st-hosvd", WHOLE | {"Dask"}),
    **_named(pa.tucker, "randomized", WHOLE | {"Dask"}),
    **_named(pa.tucker, "krylov", WHOLE | {"Dask"}),
    **_named(pa.tucker, "cur", WHOLE, rough=True),
    **_named(pa.tucker, "sgd", IN_MEMORY, SETS, rough=True),
    **_named(pa.tensor_train, "auto", IN_MEMORY | {"Dask"}),
    **_named(pa.tensor_train, "sgd", IN_MEMORY, rough=True),
    "parafac2": Method(pa.parafac2, WHOLE | {"NaN", "mask"}, SETS | PENALTIES),
    "block_term": Method(_block_term, WHOLE | HOLES | {"sparse"}, SETS),
    "paralind": Method(_paralind, WHOLE | HOLES | {"sparse"}, SETS),
    "coupled": Method(_coupled, WHOLE | ENTRIES | {"NaN"}, SETS),
    "robust_pca": Method(_convex_pca, WHOLE | {"NaN", "mask"}, rough=True),
    "robust_pca with rank": Method(pa.robust_pca, WHOLE | {"NaN", "mask"}),
    "hierarchical_tucker": Method(pa.hierarchical_tucker, WHOLE),
    "tensor_ring": Method(_ring, WHOLE | HOLES),
    'tensor_ring "svd"': Method(functools.partial(_ring, method="svd"), WHOLE),
    "tt_matrix": Method(_tt_matrix, WHOLE | ENTRIES | {"NaN"}),
}


def shaped(method, tensor):
    """Return a tensor of order 3 as a method takes it."""
    return (
        tensor.reshape(-1, tensor.shape[1] * tensor.shape[2]) if method == "tt_matrix" else tensor
    )


_PAGE = """\
<!-- Written by tests/support_table.py. -->

# What each method takes

A tick marks a pair that is tested against a planted truth. Any other pair is refused, with an error
that names it. A name in quotes is a `method=`. `tt_cross` takes a function, and no data.
Your own [kinds of data](extending.md) and the [losses](losses.md) are not in these tables.

## Data

{kinds}

{legend}

## Constraints

{constraints}

Other methods take none. The table is for one [constraint](constraints.md) on one mode, with
`Simplex` and `Cardinality` by column. `parafac2` takes fewer on its varying mode.
{only_real} need real data,
and {only_complex} complex data.

## Precision and libraries

Every method takes these, from NumPy, torch, JAX or another array API library, and returns a model
in that library. Dask data is tested with NumPy. CuPy is tested only [on a GPU](gpu.md).

{dtypes}
"""


def _markdown(head, rows):
    lines = [f"| {' | '.join(row)} |" for row in (head, *rows)]
    return "\n".join([lines[0], "|" + "---|" * len(head), *lines[1:]])


def _ticks(columns, field):
    """Return a table in which columns that are all alike are one."""
    taken = {name: own for name, method in METHODS.items() if (own := getattr(method, field))}
    groups = {}
    for column in columns:
        groups.setdefault(tuple(column in own for own in taken.values()), []).append(column)
    rows = ([f"`{name}`", *("✓" * ticks[at] for ticks in groups)] for at, name in enumerate(taken))
    return _markdown(["Method", *map(", ".join, groups.values())], rows)


def page():
    """Return the text of the page."""
    return _PAGE.format(
        kinds=_ticks(KINDS, "kinds"),
        legend=_markdown(["Data", "Means"], KINDS.items()),
        constraints=_ticks(CONSTRAINTS, "constraints"),
        only_real=", ".join(f"`{name}`" for name in sorted(ONLY_REAL)),
        only_complex=", ".join(f"`{name}`" for name in sorted(ONLY_COMPLEX)),
        dtypes=_markdown(["Data", "Model"], DTYPES.items()),
    )


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
