"""Models to and from those of TensorLy and pyttb."""

import importlib
from typing import Any

import numpy as np

import polyad as pa
from polyad.compat.tensorly import (
    cp_tensor,
    parafac2_tensor,
    tr_tensor,
    tt_matrix,
    tt_tensor,
    tucker_tensor,
)
from polyad.compat.tensorly.backend import to_numpy
from polyad.models.base import Model

_KINDS: dict[type, Any] = {
    pa.CPTensor: cp_tensor.CPTensor,
    pa.TuckerTensor: tucker_tensor.TuckerTensor,
    pa.TensorTrain: tt_tensor.TTTensor,
    pa.TensorRing: tr_tensor.TRTensor,
    pa.TTMatrix: tt_matrix.TTMatrix,
    pa.Parafac2Tensor: parafac2_tensor.Parafac2Tensor,
}


def _model_of(subject: Any) -> Any:
    model = subject.model if isinstance(subject, pa.Fit) else subject
    return model.single() if isinstance(model, Model) else model


def to_tensorly(model: Any) -> Any:
    """Return a model, or a fit's, in the form that TensorLy's functions and classes take.

    Examples
    --------
    >>> from polyad.compat import to_tensorly
    >>> weights, factors = to_tensorly(pa.cp(np.ones((4, 4)), 1))
    >>> weights.round(6)
    array([4.])
    """
    if type(model := _model_of(model)) not in _KINDS:
        raise TypeError(f"TensorLy has no model like {type(model).__name__}")
    return _KINDS[type(model)]._of(model)


def from_tensorly(model: Any) -> Any:
    """Return polyad's model for one of TensorLy's objects, or of `polyad.compat.tensorly`."""
    kinds = {kind.__name__: kind for kind in _KINDS.values()}
    if type(model).__name__ not in kinds or not hasattr(model, "to_tensor"):
        raise TypeError(f"model must be TensorLy's {', '.join(kinds)}; got {type(model).__name__}")
    return kinds[type(model).__name__](list(model))._native()


def to_pyttb(model: Any) -> Any:
    """Return pyttb's `ktensor`, `ttensor` or `sptensor` for a model, a fit's, or sparse data."""
    ttb, model = importlib.import_module("pyttb"), _model_of(model)
    if isinstance(model, pa.SparseTensor) and model.unlisted == "zero":
        coords, values = map(to_numpy, (model.coords, model.values))
        return ttb.sptensor(np.array(coords, int), np.array(values)[:, None], model.shape)
    if not isinstance(model, pa.CPTensor | pa.TuckerTensor) or model.backend.is_complex(
        model.arrays[0]
    ):
        raise TypeError(f"pyttb takes real CP and Tucker models, and sparse zeros; got {model!r}")
    first, factors = to_tensorly(model.to("numpy", dtype=float))
    if isinstance(model, pa.CPTensor):
        return ttb.ktensor(factors, first)
    return ttb.ttensor(ttb.tensor(first), factors)


def from_pyttb(model: Any) -> Any:
    """Return polyad's model or sparse tensor for a `ktensor`, `ttensor` or `sptensor`."""
    match type(model).__name__:
        case "ktensor":
            return pa.CPTensor(np.array(model.weights), tuple(map(np.array, model.factor_matrices)))
        case "ttensor":
            return pa.TuckerTensor(
                np.array(model.core.double()), tuple(map(np.array, model.factor_matrices))
            )
        case "sptensor":
            return pa.SparseTensor(
                model.subs.reshape(-1, model.ndims).astype(int), model.vals.ravel(), model.shape
            )
    raise TypeError(f"model must be a ktensor, ttensor or sptensor; got {type(model).__name__}")
