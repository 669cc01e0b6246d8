"""Several data sets, checked against each other, as the data of one fit."""

import math
from typing import Any

import numpy as np

from polyad.algebra.arguments import as_number
from polyad.algebra.labels import Labels
from polyad.backend import Array, Backend, record, static
from polyad.data.intake import as_data
from polyad.data.labelled import Labelled, aligned, dense_values, unlabelled
from polyad.models.base import Model
from polyad.models.coupled import CoupledTensors


@record
class Together:
    """Data sets, each of unit norm, and their shares of the objective. Models are of those."""

    parts: tuple[Any, ...]
    shares: tuple[float, ...]
    scale: float
    modes: tuple[tuple[int, ...], ...] = static()

    heaviest = 1.0

    @property
    def backend(self) -> Backend:
        """The backend of the arrays."""
        return self.parts[0].backend  # type: ignore[no-any-return]

    @property
    def like(self) -> Array:
        """An array with the library, device and dtype of the data."""
        return self.parts[0].like

    def loss(self, model: CoupledTensors) -> float:
        """Return the weighted sum of squared residuals."""
        each = zip(self.shares, self.parts, model.parts, strict=True)
        return sum(share * part.loss(own) for share, part, own in each)


def _named(entry: Any, index: int) -> Any:
    """Return one data set as labelled data."""
    pair = (
        isinstance(entry, tuple) and len(entry) == 2 and all(isinstance(n, str) for n in entry[1])
    )
    values, labels = unlabelled(entry[0] if pair else entry)
    if not pair and labels is None:
        raise TypeError(
            f"data set {index} must be labelled, or a pair of an array and its modes' names"
        )
    values = dense_values(values) if isinstance(values, Model) else values
    try:
        axes = (None,) * len(entry[1]) if labels is None else labels.axes
        return Labelled(values, Labels(tuple(entry[1]), axes) if pair else labels)  # type: ignore[arg-type]
    except ValueError as error:
        raise ValueError(f"data set {index}: {error}") from None


def gathered(datasets: Any, weights: Any) -> tuple[Together, Labels, list[int]]:
    """Check the data sets against each other. Return them, all modes' labels, and their sizes."""
    if not isinstance(datasets, list | tuple) or not datasets:
        raise TypeError(
            f"datasets must be a list of labelled tensors; got {type(datasets).__name__}"
        )
    named, sizes, axes = [_named(each, at) for at, each in enumerate(datasets)], {}, {}  # type: ignore[var-annotated]
    for index, data in enumerate(named):
        for name, axis, size in zip(data.labels.names, data.labels.axes, data.shape, strict=True):
            first, wanted = sizes.setdefault(name, (index, size))
            axes[name] = axis if axes.get(name) is None else axes[name]
            if size != wanted:
                raise ValueError(
                    f"mode {name!r} has size {wanted} in data set {first}, "
                    f"and {size} in data set {index}"
                )
    labels = Labels(tuple(axes), tuple(axes.values()))
    modes, parts = tuple(tuple(map(labels.names.index, data.labels.names)) for data in named), []
    for index, (data, own) in enumerate(zip(named, modes, strict=True)):
        try:
            part = as_data(aligned(data, labels.of_modes(own), "it"))
        except ValueError as error:
            raise ValueError(f"data set {index}: {error}") from None
        parts.append(part.with_zeros())
    kinds = [
        (p.backend.xp.__name__, str(p.backend.device(p.like)), str(p.like.dtype)) for p in parts
    ]
    if len(set(kinds)) > 1 or parts[0].backend.hides_values(parts[0].like):
        raise TypeError(
            f"the data sets need one library, device and dtype, outside jit; got {kinds}"
        )
    norms = np.array([part.scale for part in parts])
    roots = (
        1 / norms
        if isinstance(weights, str) and weights == "equal"
        else _as_weights(weights, len(parts)) ** 0.5
    )
    scale = math.hypot(*roots * norms * [part.energy for part in parts]) or 1.0
    shares = tuple(np.minimum((roots * norms / scale) ** 2, 1).tolist())
    return (
        Together(tuple(parts), shares, scale, modes),
        labels,
        [size for _, size in sizes.values()],
    )


def _as_weights(weights: Any, count: int) -> Any:
    if weights is not None and (np.ndim(weights) != 1 or len(weights) != count):
        raise ValueError(f"weights must be 'equal', or {count} numbers; got {weights!r}")
    return np.array(
        [as_number(w, "each weight", 1e-300) for w in ([1] * count if weights is None else weights)]
    )
