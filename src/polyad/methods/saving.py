"""The stored form of models and fits. docs/files.md describes it; every name here is part of it."""

import json
import math
import zipfile
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from polyad import errors
from polyad.algebra.labels import Labels
from polyad.backend import backend_of, map_arrays, replaced
from polyad.constraints import ranges, shapes, sparsity
from polyad.constraints.norms import Ridge
from polyad.engine.files import HEADER, as_path, member, parsing, write_archive
from polyad.engine.fit import Fit
from polyad.engine.staged import StagedFit
from polyad.errors import FitWarning, FormatError
from polyad.losses import as_loss, is_built_in
from polyad.losses.residuals import Huber
from polyad.methods.scores import Scorer
from polyad.models.base import Model
from polyad.models.blocks import BlockTerms, LowRankPlusSparse
from polyad.models.coupled import CoupledTensors
from polyad.models.cp import CPTensor
from polyad.models.hierarchy import HierarchicalTucker
from polyad.models.operator import TTMatrix
from polyad.models.parafac2 import Parafac2Tensor
from polyad.models.ring import TensorRing
from polyad.models.train import TensorTrain
from polyad.models.tucker import TuckerTensor

VERSION = 1

_FIT = """model error converged reason history seconds method warnings singular_values scorer loss
loss_name starts agreeing parameters"""

# The only classes that a file can name, and the fields that are stored for each.
_FIELDS: dict[type, str] = {
    CPTensor: "weights factors labels",
    TuckerTensor: "core factors labels",
    TensorTrain: "cores labels",
    BlockTerms: "terms labels",
    LowRankPlusSparse: "low_rank sparse labels",
    TensorRing: "cores labels",
    HierarchicalTucker: "factors transfers labels",
    TTMatrix: "cores labels",
    Parafac2Tensor: "weights factors lengths labels",
    CoupledTensors: "weights factors modes labels",
    Labels: "names axes",
    StagedFit: f"{_FIT} status iterations",
    Fit: _FIT,
    Scorer: "scale constraints loss ridges heaviest mean",
    Huber: "threshold",
    ranges.Real: "",
    ranges.NonNegative: "",
    ranges.Bounds: "low high",
    ranges.Simplex: "each",
    shapes.Monotone: "increasing",
    shapes.Unimodal: "",
    shapes.TotalVariation: "strength",
    shapes.Smooth: "strength order",
    sparsity.L1: "strength",
    sparsity.GroupSparse: "strength",
    sparsity.Cardinality: "count each",
}
_KINDS = {kind.__name__: kind for kind in _FIELDS}
_WARNINGS = {
    kind.__name__: kind
    for kind in (errors.ConvergenceWarning, errors.DegeneracyWarning, errors.MissingDataWarning)
}


def _storable(scorer: Scorer) -> Scorer | None:
    """Keep what `transform` uses, unless that is the user's own code."""
    terms = [
        [new for old in own for new in old.for_new_rows() if not isinstance(new, Ridge)]
        for own in scorer.constraints
    ]
    custom = scorer.loss is not None and not is_built_in(scorer.loss)
    if custom or any(type(term) not in _FIELDS for own in terms for term in own):
        return None
    named = scorer.loss is not None and not isinstance(scorer.loss, Huber)
    return replaced(scorer, constraints=terms, loss=scorer.loss.name if named else scorer.loss)  # type: ignore[union-attr]


def _encoded(value: Any, arrays: dict[str, Any]) -> Any:
    value = _storable(value) if isinstance(value, Scorer) else value
    value = value.item() if isinstance(value, np.generic) else value
    if isinstance(value, float) and not math.isfinite(value):
        return {"float": str(value)}
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, tuple | list):
        return [_encoded(each, arrays) for each in value]
    if isinstance(value, Mapping):
        return {"pairs": _encoded(list(value.items()), arrays)}
    if isinstance(value, FitWarning):
        return {"warning": type(value).__name__, "text": str(value)}
    if (kind := next((kind for kind in _FIELDS if isinstance(value, kind)), None)) is not None:
        fields = {name: _encoded(vars(value).get(name), arrays) for name in _FIELDS[kind].split()}
        batch = {"batch": len(value.batch_shape)} if getattr(value, "batch_shape", ()) else {}
        return {"kind": kind.__name__, **batch, **fields}
    name = f"array{len(arrays)}"
    arrays[name] = value if isinstance(value, np.ndarray) else backend_of(value).to_numpy(value)
    return {"array": name}


def _decoded(value: Any, array: Callable[[str], Any]) -> Any:
    if isinstance(value, list):
        return tuple(_decoded(each, array) for each in value)
    if not isinstance(value, dict):
        return value
    if "kind" in value:
        kind = _KINDS[value["kind"]]
        fields = {name: _decoded(value[name], array) for name in _FIELDS[kind].split()}
        if kind is Scorer and isinstance(fields["loss"], str):
            fields["loss"] = as_loss(fields["loss"])
        if not value.get("batch"):
            return kind(**fields)
        # The constructor checks one member of a batch.
        first = map_arrays(lambda each: each[(0,) * value["batch"]], fields)
        return replaced(kind(**first), **fields)
    if "warning" in value:
        return _WARNINGS.get(value["warning"], FitWarning)(value["text"])
    if "pairs" in value:
        return dict(_decoded(value["pairs"], array))
    return float(value["float"]) if "float" in value else array(value["array"])


def store(path: Any, content: Any, **notes: Any) -> None:
    """Write a model or a fit, with any notes in the header."""
    if not isinstance(content, Model | Fit):
        raise TypeError(
            f"save takes a path, and then a model or a Fit; got {type(content).__name__}. "
            "For data, use write"
        )
    arrays: dict[str, Any] = {}
    header = {"format": "polyad", "version": VERSION, "content": _encoded(content, arrays)}
    write_archive(path, header | notes, arrays)


def restore(path: Any) -> tuple[Any, dict[str, Any]]:
    """Return what a file holds, and its header."""
    path = as_path(path)
    with parsing(path, "a file that polyad saved"), zipfile.ZipFile(path) as archive:
        if HEADER not in archive.namelist():
            raise FormatError(f"{path} was not saved by polyad; for data, use read")
        with archive.open(HEADER) as file:
            header = json.loads(file.read(2**26))
        if header["version"] > VERSION:
            raise FormatError(f"{path} has format version {header['version']}; upgrade polyad")
        content = _decoded(header["content"], lambda name: member(archive, f"{name}.npy"))
        model = content.model if isinstance(content, Fit) else content
        if model.labels is not None:
            model.labels.checked(model._sizes)
        return content, header


def save(path: Any, fit_or_model: Any) -> None:
    """Save a model or a `Fit`, with its labels. If that fails, any old file is left whole.

    The file is a NumPy archive with a description in JSON, and holds no pickle.

    Examples
    --------
    >>> import tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     pa.save(f"{folder}/fit.npz", pa.cp(np.ones((4, 3, 2)), 1))
    ...     pa.load(f"{folder}/fit.npz").model
    CPTensor(shape=(4, 3, 2), rank=1, dtype=float64)
    """
    store(path, fit_or_model)


def load(path: Any) -> Any:
    """Return the model or `Fit` that `save` wrote, in NumPy arrays. See `save` for an example."""
    return restore(path)[0]
