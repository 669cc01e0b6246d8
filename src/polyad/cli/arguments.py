"""The options of the command line."""

import argparse
from importlib.metadata import version
from pathlib import Path
from typing import Any

from polyad.constraints import norms, ranges, shapes, sparsity
from polyad.io.matrices import EDGES

READING = (
    "variable columns value unlisted bins decimal date_format encoding base edges pattern lazy"
)
_CONSTRAINTS: dict[str, Any] = {
    "nonnegative": ranges.NonNegative,
    "bounds": ranges.Bounds,
    "simplex": ranges.Simplex,
    "orthogonal": norms.Orthogonal,
    "ridge": norms.Ridge,
    "l1": sparsity.L1,
    "groupsparse": sparsity.GroupSparse,
    "cardinality": sparsity.Cardinality,
    "monotone": shapes.Monotone,
    "decreasing": lambda: shapes.Monotone(increasing=False),
    "unimodal": shapes.Unimodal,
    "smooth": shapes.Smooth,
    "totalvariation": shapes.TotalVariation,
}


def _literal(text: str) -> Any:
    """Return text as the number that it spells, if any."""
    for kind in (int, float):
        try:
            return kind(text)
        except ValueError:
            continue
    return text.strip()


def _names(text: str) -> list[str]:
    return [part.strip() for part in text.split(",")]


def _modes(text: str) -> list[Any]:
    spaced = text.replace(",", " ").split()
    numbers = all(isinstance(_literal(part), int) for part in spaced)
    return list(map(_literal, spaced if numbers else _names(text)))


def _integers(text: str) -> int | list[int]:
    values = _modes(text)
    if not all(isinstance(value, int) for value in values):
        raise argparse.ArgumentTypeError(f"expected integers, as in 4,5,6; got {text!r}")
    return values[0] if len(values) == 1 else values


def _ranks(text: str) -> Any:
    ends = list(map(_literal, text.split("-")))
    spans = len(ends) == 2 and all(isinstance(end, int) for end in ends)
    return range(ends[0], ends[1] + 1) if spans else _integers(text)


def _bin(text: str) -> tuple[str, Any]:
    column, _, size = text.rpartition("=")
    if not column:
        raise argparse.ArgumentTypeError(f"expected COLUMN=SIZE, as in time=month; got {text!r}")
    return column, _literal(size)


def _constraint(text: str) -> tuple[Any, Any]:
    """Return the mode, or None for all, and the constraint of ``[MODE=]NAME[:ARGUMENT...]``."""
    mode, _, rest = text.rpartition("=")
    name, *arguments = rest.split(":")
    kind = _CONSTRAINTS.get(name.lower().replace("-", "").replace("_", "").strip())
    if kind is None:
        raise argparse.ArgumentTypeError(f"{name!r} is none of {', '.join(_CONSTRAINTS)}")
    try:
        return _literal(mode) if mode else None, kind(
            *(_literal(a) if a else None for a in arguments)
        )
    except (TypeError, ValueError) as error:
        raise argparse.ArgumentTypeError(f"{error}; write numbers as in l1:0.01") from None


def _add_reading(commands: Any, name: str, summary: str) -> argparse.ArgumentParser:
    parser: argparse.ArgumentParser = commands.add_parser(
        name, help=summary, description=summary, argument_default=argparse.SUPPRESS
    )
    parser.add_argument("file", type=Path, help="a data file, or a folder of matrices")
    parser.add_argument("--json", action="store_true", help="print the result as JSON")
    add = parser.add_argument_group("reading").add_argument
    add("--variable", help="which array of the file, or which sheet")
    add("--columns", type=_names, help="the modes of a long table: site,day,analyte")
    add("--value", type=_names, help="its column or columns of values (default: count the rows)")
    add("--unlisted", choices=["zero", "missing"], help="what the entries without a row are")
    add(
        "--bin",
        type=_bin,
        action="append",
        dest="bins",
        metavar="COLUMN=SIZE",
        help="as time=month",
    )
    add("--decimal", choices=[".", ","], help="the decimal mark, where it is ambiguous")
    add("--date-format", help="such as %%d/%%m/%%Y, where it is ambiguous")
    add("--encoding", help="of text that is not UTF-8")
    add("--base", type=int, choices=[0, 1], help="the first index of a list of coordinates")
    add("--edges", choices=EDGES, help="which edges of a matrix have labels")
    add("--pattern", help="which files of a folder: '*.dat'")
    add(
        "--lazy",
        action=argparse.BooleanOptionalAction,
        help="read the file in blocks, with Dask (default: if it would fill half the memory)",
    )
    return parser


def _add_fit(commands: Any, name: str, summary: str) -> argparse.ArgumentParser:
    """Add a command that fits a file. Options that it does not use itself go to the fit by name."""
    parser = _add_reading(commands, name, summary)
    add = parser.add_argument_group("running").add_argument
    add("--method", help="the algorithm (default: auto)")
    add("--tol", type=float, help="the relative change at which to stop")
    add("--max-iter", type=int, help="the most iterations to run")
    add("--seed", type=int, help="the source of random choices (default: 0)")
    add("--backend", choices=["numpy", "torch", "jax", "cupy"], help="the array library")
    add("--device", help="such as cuda or cuda:1")
    add("--dtype", choices=["float32", "float64"], help="the precision (default: the file's)")
    add("--progress", action=argparse.BooleanOptionalAction, help="show a bar")
    if name != "rank":
        add("--scheduler", metavar="ADDRESS", help="a Dask cluster, whose workers read the file")
        add("--checkpoint", type=Path, help="a file to save the fit to as it runs, and resume from")
    add = parser.add_argument_group("writing").add_argument
    add(
        "-o",
        "--output",
        type=Path,
        help="the fit as .npz, or its factors as .csv, .tsv, .xlsx or .mat",
    )
    add("--report", type=Path, help="an HTML page with figures and diagnostics")
    if name != "tt":
        parser.add_argument(
            "--constraint",
            type=_constraint,
            action="append",
            dest="constraints",
            metavar="[MODE=]NAME[:NUMBER]",
            help=f"may be repeated: {', '.join(_CONSTRAINTS)}",
        )
    if name in ("cp", "rank"):
        parser.add_argument("--loss", help="gaussian (default), l1, huber, poisson, ...")
        parser.add_argument("--starts", type=int, help="how many starts to try")
    else:
        parser.add_argument(
            "--rank", type=_integers, help="one for all, or one for each: 4 or 4,5,6"
        )
        parser.add_argument("--error", type=float, help="a bound on the relative error")
    return parser


def parser() -> argparse.ArgumentParser:
    """Return the parser of all commands."""
    top = argparse.ArgumentParser(prog="polyad", description="Fast tensor decompositions.")
    top.add_argument("--version", action="version", version=f"polyad {version('polyad')}")
    commands = top.add_subparsers(dest="command", required=True)
    commands.add_parser("demo", help="fit a simulated fluorescence mixture")
    _add_reading(commands, "info", "describe the data in a file, or a saved fit")
    command = _add_fit(commands, "rank", "fit CP at several ranks, and advise one")
    command.add_argument("--ranks", type=_ranks, help="6 for 1 to 6 (default), 2-8, or 2,4,8")
    command = _add_fit(commands, "cp", "fit a CP (PARAFAC) decomposition")
    command.add_argument("--rank", type=int, required=True, help="the number of components")
    command.add_argument("--init", help="the start: auto, random or svd")
    command.add_argument("--factors", action="store_true", help="print every factor in full")
    command = _add_fit(commands, "tucker", "fit a Tucker decomposition")
    command.add_argument(
        "--modes", type=_modes, help="the modes to compress, by name or from 0: 0,2"
    )
    _add_fit(commands, "tt", "fit a tensor train")
    return top
