"""From what a caller passes to a kind of data."""

from collections.abc import Mapping
from typing import Any, TypeAlias

import numpy as np

from polyad.algebra.arguments import (
    are_together,
    as_array,
    as_floating,
    require_companion,
    require_tensor,
)
from polyad.algebra.contractions import in_storage_order
from polyad.backend import Array, backend_of
from polyad.data.dense import Dense
from polyad.data.holes import dense_or_masked
from polyad.data.masked import Masked
from polyad.data.partitioned.base import Partitioned
from polyad.data.sparse import Listed, Sparse
from polyad.data.sparse_tensor import as_sparse
from polyad.data.staged import is_staged, staged_data
from polyad.errors import MissingDataWarning
from polyad.models.base import Model

AnyData: TypeAlias = Dense | Masked | Sparse | Listed


def _aligned(value: Any, name: str, tensor: Array, axes: tuple[int, ...]) -> Array:
    """Return a mask or weights on the tensor's device, in the order of its memory."""
    array, backend = as_array(value, name), backend_of(tensor)
    source = backend_of(array)
    require_companion(tuple(array.shape), source.is_complex(array), name, tuple(tensor.shape))
    if not are_together(array, tensor):
        host = source.to_numpy(array)
        dtype = backend.xp.bool if host.dtype == bool else backend.widest("real floating", tensor)
        array = backend.from_numpy(host, tensor, dtype)
    return backend.permute(backend.detach(array), axes)


def as_data(data: Any, mask: Any = None, weights: Any = None, staged: bool = False) -> AnyData:
    """Check a caller's tensor, and wrap it in the kind of data that suits it.

    The values of `staged` data are not read.
    """
    if isinstance(data, Partitioned):
        return data  # type: ignore[return-value]
    if isinstance(data, Dense) and mask is None and weights is None:
        return data
    if (sparse := as_sparse(data)) is not None:
        if staged or backend_of(sparse._like).hides_values(sparse._like):
            raise TypeError("under jit or vmap, data must be dense; fit sparse data outside")
        if mask is not None or weights is not None:
            raise ValueError(
                "sparse data takes no mask or weights; list only the observed entries, in a "
                "SparseTensor with unlisted='missing'"
            )
        return sparse._prepared
    if isinstance(data, Model):
        data = data.single("data").to_dense()
    masks = [] if mask is None else [mask]
    if np.ma.is_masked(data):
        data, masks = data.data, [*masks, ~data.mask]
    tensor = as_floating(data, "data")
    require_tensor(tuple(tensor.shape))
    backend = backend_of(tensor)
    with backend.numerics(tensor):
        stored, axes = in_storage_order(backend.detach(tensor))
        if staged:
            given = {"mask": mask, "weights": weights}.items()
            aligned = (v if v is None else _aligned(v, name, tensor, axes) for name, v in given)
            return staged_data(stored, axes, *aligned)
        masks = [_aligned(each, "mask", tensor, axes) for each in masks]
        weights = None if weights is None else _aligned(weights, "weights", tensor, axes)
        return dense_or_masked(stored, axes, masks, weights)


def is_complete(data: Any) -> bool:
    """Return whether every entry is observed with one weight, so that rows share a Gram matrix."""
    return data.complete if isinstance(data, Partitioned) else not isinstance(data, Masked | Listed)


def gaps(data: AnyData, names: Mapping[int, Any] | None = None) -> list[MissingDataWarning]:
    """Warn of slices that are wholly missing: in every mode, or in those that `names` renames."""
    if is_complete(data) or is_staged(data):
        return []
    assert isinstance(data, Masked | Listed | Partitioned)
    found, seen = [], data.seen_slices()
    for mode, name in (names or {mode: mode for mode in range(len(seen))}).items():
        if unseen := np.flatnonzero(~seen[mode]).tolist():
            more = f" and {len(unseen) - 10} more" if len(unseen) > 10 else ""
            found.append(
                f"no entry is observed in slice {', '.join(map(str, unseen[:10]))}{more} of mode "
                f"{name}; the data says nothing about the model there"
            )
    return [MissingDataWarning(text) for text in found]
