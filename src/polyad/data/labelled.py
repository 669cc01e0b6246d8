"""Data with names for its modes and labels along them."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np

from polyad.algebra.arguments import as_array, as_mode
from polyad.algebra.labels import Labels, labels_of, numbered
from polyad.backend import Array, backend_of
from polyad.data.partitioned.choice import is_lazy
from polyad.data.partitioned.stores import library_of
from polyad.data.sparse_tensor import SparseTensor, as_sparse
from polyad.errors import needing


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Labelled:
    """An array or a sparse tensor, with labels. Every function that takes data takes it.

    Parameters
    ----------
    values : array or sparse tensor
    labels : dict
        From each mode's name to its labels, or to None. It is kept as `Labels`.

    Examples
    --------
    >>> data = pa.Labelled([[1, 2], [2, 4]], {"site": ["a", "b"], "nm": [250, 260]})
    >>> pa.cp(data, 1).model.table("nm").index.tolist()
    [250, 260]
    """

    values: Any
    labels: Labels

    def __post_init__(self) -> None:
        values, labels = as_sparse(self.values) or self.values, self.labels
        if not (isinstance(values, SparseTensor) or np.ma.is_masked(values) or is_lazy(values)):
            values = as_array(values, "values")
        if isinstance(labels, Mapping):
            labels = Labels(tuple(labels), tuple(labels.values()))
        if not isinstance(labels, Labels):
            raise TypeError(f"labels must be a dict from names to labels or None; got {labels!r}")
        vars(self).update(values=values, labels=labels.checked(values.shape))

    shape = property(lambda self: tuple(self.values.shape), doc="The shape of the tensor.")
    ndim = property(lambda self: self.values.ndim, doc="The order: the number of modes.")
    dtype = property(lambda self: self.values.dtype, doc="The dtype of the values.")

    def to_dense(self) -> Array:
        """Return the values as a dense array, with NaN where they are missing."""
        return dense_values(self.values)

    def to_xarray(self) -> Any:
        """Return a dense ``xarray.DataArray``."""
        names, axes = self.labels.names, self.labels.axes
        coords = {name: axis for name, axis in zip(names, axes, strict=True) if axis is not None}
        return needing("xarray", "io").DataArray(np.asarray(self), coords, names)

    def take(self, indices: Any, mode: int | str = 0) -> "Labelled":
        """Return some slices of a mode, given their distinct indices or a mask of them."""
        at = as_mode(numbered(mode, self.labels), self.ndim)
        rows, axes = np.arange(self.shape[at])[indices].reshape(-1), list(self.labels.axes)
        axes[at] = rows if (axis := axes[at]) is None else axis[rows]
        return Labelled(slices_of(self.values, rows, at), Labels(self.labels.names, tuple(axes)))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        dense = self.to_dense()
        return np.array(backend_of(dense).to_numpy(dense), dtype, copy=copy)

    def __repr__(self) -> str:
        sizes = ", ".join(map("{}: {}".format, self.labels.names, self.shape))
        sparse = isinstance(self.values, SparseTensor)
        kind = f"{self.values.nnz:,} entries, others {self.values.unlisted}" if sparse else "dense"
        kind = "in blocks" if is_lazy(self.values) else kind
        return f"Labelled({sizes}; {kind})"


def dense_values(values: Any) -> Array:
    """Return any data without labels as a dense array, with NaN where it is missing."""
    if (sparse := as_sparse(values)) is not None:
        return sparse.to_dense()
    if np.ma.is_masked(values):
        return np.where(values.mask, np.nan, values.data)
    return values.to_dense() if hasattr(values, "n_parameters") else as_array(values, "data")


def slices_of(values: Any, rows: Any, mode: int) -> Any:
    """Return the slices at some distinct host indices of one mode."""
    if library_of(values) == "dask":
        return values[(*[slice(None)] * mode, rows)]
    if (sparse := as_sparse(values)) is None:
        array = dense_values(values)
        backend = backend_of(array)
        return backend.xp.take(array, backend.indices(rows, array), axis=mode)
    places = np.full(sparse.shape[mode], -1, np.int32)
    places[rows] = np.arange(len(rows))
    return _renumbered(sparse, places, len(rows), mode)


def _renumbered(sparse: SparseTensor, places: Any, size: int, mode: int) -> SparseTensor:
    """Move each slice to a place in a mode of a new size, or drop it for −1."""
    columns, shape = list(sparse._columns), list(sparse.shape)
    columns[mode], shape[mode] = places[columns[mode]], size
    kept = columns[mode] >= 0
    return sparse._rebuilt([column[kept] for column in columns], sparse._values[kept], shape)


def unlabelled(data: Any) -> tuple[Any, Labels | None]:
    """Return data without its labels, and those. A model keeps its own."""
    labels = labels_of(data)
    if labels is None or hasattr(data, "n_parameters"):
        return data, labels
    return data.values if isinstance(data, Labelled) else data.data, labels


def places_in(wanted: Any, axis: Any, what: str) -> Any:
    """Return where each label of an axis is among the wanted ones."""
    if len(np.unique(wanted)) < len(wanted) or len(np.unique(axis)) < len(axis):
        raise ValueError(f"{what} has other labels, and some repeat; pass a plain array")
    order = np.argsort(wanted)
    comparable = (wanted.dtype.kind in "iuf") == (axis.dtype.kind in "iuf")
    comparable &= (wanted.dtype.kind == "U") == (axis.dtype.kind == "U")
    places = order[np.searchsorted(wanted, axis, sorter=order) % len(order)] if comparable else 0
    if len(strange := axis[wanted[places] != axis] if comparable else axis):
        raise ValueError(f"{what} has the unknown label {str(strange[0])!r}")
    return places


def aligned(value: Any, labels: Labels | None, name: str, free: int | None = None) -> Any:
    """Return data without its own labels, ordered as others are. A `free` mode is left as it is."""
    values, own = unlabelled(value)
    if labels is None or own is None or own == labels:
        return values
    if free is not None and len(own.names) < len(labels.names):
        labels, free = labels.of_modes(m for m in range(len(labels.names)) if m != free), None
    if sorted(own.names) != sorted(labels.names):
        raise ValueError(f"{name} has the modes {list(own.names)}; expected {list(labels.names)}")
    order, sparse = tuple(map(own.names.index, labels.names)), as_sparse(values)
    if library_of(values) == "dask":
        values = values.transpose(order)
    elif sparse is None:
        values = dense_values(values)
        values = backend_of(values).permute(values, order)
    else:
        columns, shape = ([each[m] for m in order] for each in (sparse._columns, sparse.shape))
        values = sparse._rebuilt(columns, sparse._values, shape)
    for mode, (wanted, axis) in enumerate(zip(labels.axes, own.of_modes(order).axes, strict=True)):
        if mode == free or wanted is None or axis is None or np.array_equal(wanted, axis):
            continue
        what = f"mode {labels.names[mode]!r} of {name}"
        places = places_in(wanted, axis, what)
        if sparse is not None:
            values = _renumbered(values, places.astype(np.int32), len(wanted), mode)
        elif len(axis) < len(wanted):
            raise ValueError(f"{what} lacks the label {str(np.delete(wanted, places)[0])!r}")
        else:
            values = slices_of(values, np.argsort(places), mode)
    return values
