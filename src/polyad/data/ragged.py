"""Matrices of unequal length, as one tensor."""

from collections.abc import Sequence
from typing import Any

from polyad.algebra.arguments import as_companions, as_floating, require_memory
from polyad.algebra.labels import Labels
from polyad.backend import backend_of
from polyad.data.labelled import Labelled, aligned, dense_values, unlabelled


def _padded(slices: Sequence[Any]) -> tuple[Any, tuple[int, ...]]:
    """Return matrices as one tensor, with zeros past their ends, and their lengths."""
    parts = [unlabelled(each) for each in slices]
    labels = parts[0][1] if parts else None
    columns = labels and Labels(labels.names[:2], (None, *labels.axes[1:2]))
    named = (aligned(each, columns, f"slice {at}", 0) for at, each in enumerate(slices))
    arrays = as_companions(map(dense_values, named), "slices")
    for at, array in enumerate(arrays):
        if array.ndim != 2 or array.shape[1:] != arrays[0].shape[1:] or 0 in array.shape:
            raise ValueError(
                f"slice {at} has shape {tuple(array.shape)}, and slice 0 has "
                f"{tuple(arrays[0].shape)}; slices must be matrices with one number of columns"
            )
    backend, lengths = backend_of(arrays[0]), tuple(array.shape[0] for array in arrays)
    shape = (max(lengths), arrays[0].shape[1])
    require_memory((3, len(arrays), *shape), arrays[0], "the slices, padded to the longest,")
    zeros = backend.xp.zeros(shape, dtype=arrays[0].dtype, device=backend.device(arrays[0]))
    padded = (
        a if n == shape[0] else backend.xp.concat([a, zeros[n:, :]])
        for a, n in zip(arrays, lengths, strict=True)
    )
    tensor = backend.xp.stack(list(padded))
    if columns is None:
        return tensor, lengths
    return Labelled(tensor, Labels(("slice", *columns.names), (None, *columns.axes))), lengths


def as_padded(slices: Any, mask: Any) -> tuple[Any, Any, tuple[int, ...]]:
    """Return a list of matrices and its masks as tensors, and the lengths. A tensor has none."""
    if getattr(slices, "ndim", 1) != 1:
        return slices, mask, ()
    tensor, lengths = _padded(list(slices))
    if mask is None:
        return tensor, None, lengths
    masks = (as_floating(dense_values(unlabelled(each)[0]), "mask") for each in mask)
    hidden, own = _padded([each == 0 for each in masks])
    if own != lengths:
        raise ValueError(f"the masks have the lengths {own}, and the slices {lengths}")
    return tensor, hidden == 0, lengths
