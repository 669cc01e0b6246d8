"""What each command runs."""

import contextlib
import math
import os
import sys
import warnings
import zipfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from polyad.algebra.arguments import as_floating, as_like
from polyad.algebra.labels import Labels, numbered
from polyad.cli import arguments, describing
from polyad.cli.demo import run_demo
from polyad.data.labelled import Labelled, unlabelled
from polyad.data.partitioned.choice import is_lazy
from polyad.data.partitioned.entries import PartitionedTensor
from polyad.data.sparse_tensor import SparseTensor
from polyad.diagnostics import select_rank
from polyad.engine.files import HEADER, writable
from polyad.errors import FitWarning, needing
from polyad.io.reading import read
from polyad.io.stores import format_of
from polyad.io.writing import format_for, write
from polyad.methods.cp.api import cp
from polyad.methods.saving import load, save
from polyad.methods.train import tensor_train
from polyad.methods.tucker.api import tucker
from polyad.models.base import Model
from polyad.models.cp import CPTensor
from polyad.plot.page import report

_MISSED_BOUND, _INTERRUPTED = 3, 130
_FITS: dict[str, Any] = {"cp": cp, "tucker": tucker, "tt": tensor_train, "rank": select_rank}


def _is_saved(path: Path) -> bool:
    if not zipfile.is_zipfile(path):
        return False
    try:
        with zipfile.ZipFile(path) as archive:
            return HEADER in archive.namelist()
    except (zipfile.BadZipFile, NotImplementedError):
        return False


def _read(file: Path, options: dict[str, Any]) -> Any:
    """Read a file by the options for that, which are taken out."""
    own = {name: options.pop(name) for name in arguments.READING.split() if name in options}
    if _is_saved(file) and not own:
        return load(file)
    values = own.get("value", [None])
    own |= {"value": values[0] if len(values) == 1 else values, "modes": own.get("columns")}
    own["bins"] = dict(own.get("bins", ())) or None
    own.pop("columns", None)
    found = read(file, **own)
    if isinstance(found, list):
        raise ValueError(
            f"that variable of {file} is a list of {len(found)} arrays; choose another"
        )
    return found


def _placed(data: Any, library: str | None, device: str | None, dtype: str | None) -> Any:
    """Return data in another library, on another device or in another precision."""
    if not (library or device or dtype):
        return data
    if device not in (None, "cpu") and library in (None, "numpy"):
        raise ValueError(f"the device {device} needs --backend torch, jax or cupy")
    values, labels = unlabelled(data)
    own = np.result_type(
        dtype or as_floating(np.zeros(1, values.dtype), "data").dtype,
        np.complex64 if values.dtype.kind == "c" else np.float32,
    )
    if is_lazy(values):
        if library not in (None, "numpy", "cupy") or isinstance(values, PartitionedTensor):
            raise ValueError(
                "data in blocks takes --dtype, and --backend cupy, only if it is dense"
            )
        blocks = values.astype(own).to_backend(library or "numpy")
        return blocks if labels is None else Labelled(blocks, labels)
    os.environ.setdefault("JAX_ENABLE_X64", "1")
    try:
        like = CPTensor(None, (np.ones((1, 1)),)).to(library, device=device, dtype=own).factors[0]
    except (RuntimeError, AssertionError, IndexError) as error:
        raise ValueError(
            f"{library} cannot use the device {device or 'that it needs'}: {error}"
        ) from None
    if isinstance(values, Model):
        return values.to(like)
    if isinstance(values, SparseTensor):
        moved = SparseTensor(
            values.coords, as_like(values.values, like, "data"), values.shape, values.unlisted
        )
    else:
        moved = as_like(values, like, "data")
    return moved if labels is None else Labelled(moved, labels)


def _constraints(pairs: list[tuple[Any, Any]], labels: Labels | None, modes: Any) -> Any:
    """Gather constraints by mode. One without a mode is for each of `modes`."""
    if all(mode is None for mode, _ in pairs):
        return [term for _, term in pairs]
    found: dict[Any, list[Any]] = {}
    for mode, term in pairs:
        for each in (
            numbered(list(modes), labels) if mode is None else [numbered(mode, labels, ["core"])]
        ):
            found.setdefault(each, []).append(term)
    return found


def _check_outputs(file: Path, output: Path | None, page: Path | None, checkpoint: Any) -> None:
    """Refuse, before the work, what could not be written or would destroy something."""
    targets = [writable(path) for path in (output, page, checkpoint) if path is not None]
    source = file.resolve()
    if len({source, *targets}) <= len(targets):
        raise ValueError("the input and each output must be different files")
    if source.is_dir() and format_of(source) and any(source in t.parents for t in targets):
        raise ValueError(f"an output inside {file} would change the data's store; put it elsewhere")
    if any(
        t.parent == source and t.suffix.lower() not in (".npz", ".html", ".htm") for t in targets
    ):
        raise ValueError(f"a table written into {file} would be read as a sample; put it elsewhere")
    if output is not None and output.suffix.lower() != ".npz":
        format_for(output, model=True)
    if page is not None:
        if page.suffix.lower() not in (".html", ".htm"):
            raise ValueError(f"the name of the report must end in .html; got {page}")
        needing("matplotlib", "plot")


def _run_fit(command: str, file: Path, json: bool = False, **options: Any) -> int:
    output, page, every = (options.pop(name, None) for name in ("output", "report", "factors"))
    _check_outputs(file, output, page, options.get("checkpoint"))
    data = _read(file, options)
    data = getattr(data, "model", data)
    if command == "rank" and is_lazy(unlabelled(data)[0]):
        raise ValueError("rank needs the data in memory; give --no-lazy, or try cp at some ranks")
    if isinstance(data, Model) and (command != "cp" or page):
        data = Labelled(data.to_dense(), data.labels) if data.labels else data.to_dense()
    placed = _placed(data, *(options.pop(name, None) for name in ("backend", "device", "dtype")))
    if "constraints" in options:
        modes = options.get("modes", range(data.ndim))
        options["constraints"] = _constraints(options["constraints"], unlabelled(data)[1], modes)
    result = _FITS[command](placed, **options)
    fit = result.fit if command == "rank" else result
    if output is not None:
        (save if output.suffix.lower() == ".npz" else write)(output, fit)
    on_host = fit._with(model=fit.model.to("numpy"))
    if json:
        describing.show_json(describing.facts_of(result if command == "rank" else on_host))
    else:
        describing.show(result)
        if command == "cp":
            describing.show_factors(on_host.model, every)
    if page is not None:
        report(
            page,
            result,
            None if is_lazy(unlabelled(placed)[0]) else placed,
            title=file.resolve().name,
        )
    if fit.reason == "interrupted":
        return _INTERRUPTED
    return _MISSED_BOUND if fit.error > options.get("error", math.inf) else 0


def _on_cluster(options: dict[str, Any]) -> Any:
    """Return a context in which Dask uses any scheduler that the options name."""
    if "scheduler" not in options:
        return contextlib.nullcontext()
    if not options.setdefault("lazy", True):
        raise ValueError("a cluster reads the file in blocks; leave out --no-lazy")
    return needing("distributed", "dask").Client(options.pop("scheduler"))


def _run_info(command: str, file: Path, json: bool = False, **options: Any) -> int:
    subject = _read(file, options)
    facts = describing.facts_of(subject)
    if json:
        describing.show_json(facts)
    elif "model" in facts:
        describing.show(subject)
    else:
        describing.show_data(facts)
    return 0


def main(given: Sequence[str] | None = None) -> int:
    """Run the command line, and return its exit status."""
    options = vars(arguments.parser().parse_args(given))
    getattr(sys.stdout, "reconfigure", dict)(errors="backslashreplace")
    try:
        with warnings.catch_warnings():
            # The report lists a fit's warnings.
            warnings.simplefilter("ignore", FitWarning)
            warnings.showwarning = lambda text, *_: print(
                f"polyad: warning: {text}", file=sys.stderr
            )
            if options["command"] == "demo":
                return run_demo()
            with _on_cluster(options):
                return (_run_info if options["command"] == "info" else _run_fit)(**options)
    except BrokenPipeError:
        return 0
    except (ValueError, TypeError, OSError, ImportError, MemoryError) as error:
        print(f"polyad: error: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return _INTERRUPTED
