"""Checking the data and the model that a diagnostic is given."""

from typing import Any, TypeVar

import numpy as np

from polyad.algebra.arguments import as_array, as_mode
from polyad.algebra.labels import Labels, labels_of, numbered
from polyad.backend import backend_of
from polyad.data.intake import AnyData
from polyad.data.labelled import Labelled, aligned, dense_values
from polyad.data.ragged import as_padded
from polyad.engine.fit import Fit
from polyad.methods.calls import Given
from polyad.methods.given import adopted
from polyad.models.base import Model
from polyad.models.parafac2 import Parafac2Tensor

Kind = TypeVar("Kind", bound=Model)


def as_model(value: Any, kind: type[Kind], name: str = "model") -> Kind:
    """Return a detached model, from itself or from its fit."""
    model = value.model if isinstance(value, Fit) else value
    if not isinstance(model, kind):
        raise TypeError(f"{name} must be a {kind.__name__} or its Fit; got {type(model).__name__}")
    return model.single(name)._mapped(model.backend.detach)


def mode_in(mode: Any, labels: Labels | None, order: int) -> int:
    """Return the number of a mode that may be named."""
    return as_mode(numbered(mode, labels), order)


def as_tensor(data: Any, model: Model, mask: Any) -> tuple[Any, Any]:
    """Return a model's data and mask, with any list of PARAFAC2's slices padded."""
    if not isinstance(model, Parafac2Tensor):
        return data, mask
    data, mask, lengths = as_padded(data, mask)
    if lengths and lengths != model.lengths:
        raise ValueError(f"the slices have the lengths {lengths}, and the model {model.lengths}")
    return data, mask


def _without_padding(given: Given, model: Model) -> Given:
    """Mask what lies past the end of each of PARAFAC2's slices."""
    if not isinstance(model, Parafac2Tensor) or min(model.lengths) == model.shape[1]:
        return given
    within = np.arange(model.shape[1])[:, None] < np.array(model.lengths)[:, None, None]
    seen = np.broadcast_to(within, model.shape)
    if given.mask is not None:
        mask = as_array(given.mask, "mask")
        seen = seen & (backend_of(mask).to_numpy(mask) != 0)
    return given._replace(data=dense_values(given.data), mask=seen)


def paired(data: Any, model: Kind, mask: Any, weights: Any) -> tuple[AnyData, Kind]:
    """Return the unit-norm data in the order of a model's labels, and the model at that scale."""
    data, mask = as_tensor(data, model, mask)
    labels = model.labels or labels_of(data)
    given = Given.of(data, mask, weights)
    own = (Labelled(v, given.labels) if given.labels and v is not None else v for v in given[:3])
    given = Given(*(aligned(each, labels, "data") for each in own))
    tensor = given.checked()
    if tensor.shape != model.shape:
        raise ValueError(f"data has shape {tensor.shape}, and the model has {model.shape}")
    if (within := _without_padding(given, model)) is not given:
        tensor = within.checked()
    return tensor, adopted(model.scaled(1 / tensor.scale), tensor.like)._with(labels=labels)
