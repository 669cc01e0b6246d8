"""The largest entries of a model along one mode."""

import math
from typing import Any, NamedTuple

import numpy as np

from polyad.algebra.arguments import as_array, as_count, as_mode, require_memory
from polyad.algebra.blocks import spans
from polyad.algebra.coordinates import group_numbers
from polyad.algebra.labels import numbered
from polyad.backend import Array, backend_of
from polyad.data.labelled import aligned
from polyad.data.sparse_tensor import as_sparse
from polyad.models.base import Model
from polyad.models.indexing import as_indices


class Top(NamedTuple):
    """Indices along the mode and the model's values there, each (n, k) and the best first."""

    indices: Array
    scores: Array


def _known(exclude: Any, shape: tuple[int, ...]) -> list[Any]:
    """Return the indices of the entries to leave out, by mode."""
    if (sparse := as_sparse(exclude)) is not None:
        if sparse.shape != shape:
            raise ValueError(f"exclude has shape {sparse.shape}, but the model has {shape}")
        return list(sparse._columns)
    return list(_coordinates(exclude, shape, "exclude").T)


def _coordinates(value: Any, sizes: tuple[int, ...], name: str) -> Any:
    array = as_array(value, name)
    array = np.empty((0, len(sizes)), int) if tuple(array.shape) == (0,) else array
    if array.ndim != 2 or array.shape[1] != len(sizes):
        raise ValueError(f"{name} must have shape (n, {len(sizes)}); got {tuple(array.shape)}")
    return as_indices(array, sizes, name)


def _runs(asked: Any, known: list[Any], mode: int, sizes: tuple[int, ...]) -> tuple[Any, Any, Any]:
    """Return the known indices along the mode, and where each query's run of them lies."""
    others = known[:mode] + known[mode + 1 :]
    relevant = np.flatnonzero(np.isin(others[0], asked[:, 0]))
    pairs = zip(asked.T, others, strict=True)
    groups = group_numbers([np.concatenate([own, other[relevant]]) for own, other in pairs], sizes)
    queries, entries = groups[: len(asked)], groups[len(asked) :]
    order = np.argsort(entries)
    first, stop = (np.searchsorted(entries[order], queries, side) for side in ("left", "right"))
    return known[mode][relevant[order]], first, stop - first


def _without(scores: Array, indices: Any, firsts: Any, counts: Any) -> Array:
    """Set to −inf, in each row of scores, the columns in its run of indices."""
    backend, size = backend_of(scores), scores.shape[1]
    if not counts.any():
        return scores
    runs = np.repeat(firsts - np.cumsum(counts) + counts, counts) + np.arange(counts.sum())
    places = indices[runs] + np.repeat(np.arange(len(counts)), counts) * size
    # A power of two of them, so that libraries that compile for each shape do so seldom.
    places = backend.indices(np.resize(places, 2 ** len(places).bit_length()), scores)
    lowest = backend.from_numpy(np.full((places.shape[0], 1), -math.inf), scores)
    flat = backend.put_rows(backend.reshape(scores, (-1, 1)), places, lowest)
    return backend.reshape(flat, (-1, size))


def top_k(model: Model, coords: Any, k: int, *, mode: int | str = -1, exclude: Any = None) -> Top:
    """Find where a model is largest along one mode, for given indices in the other modes.

    The scores are built a block at a time, so memory is that of the factors and the result.

    Parameters
    ----------
    model : CPTensor, TuckerTensor or TensorTrain
    coords : array of shape (n, order − 1)
        The indices in the other modes, one query to a row.
    k : int
    mode : int or str
    exclude : sparse tensor, or array of shape (any, order), optional
        Entries that are known already, and are left out.

    Returns
    -------
    indices, scores : arrays of shape (n, k)
        The best first. Where fewer than `k` entries remain, the rest are −1 and −inf.

    Examples
    --------
    >>> model = pa.CPTensor(None, [np.ones((2, 1)), np.array([[1.0], [3.0], [2.0]])])
    >>> pa.top_k(model, [[0], [1]], 2, exclude=[[1, 1]]).indices
    array([[1, 2],
           [2, 0]], dtype=int32)
    """
    if not isinstance(model, Model) or model.ndim < 2:
        raise TypeError(f"model must have two modes or more, such as fit.model; got {type(model)}")
    backend = model.single("model").backend
    like = model.arrays[0]
    mode = as_mode(numbered(mode, model.labels), model.ndim)
    xp, size, k = backend.xp, model.shape[mode], as_count(k, "k")
    if backend.is_complex(like):
        raise TypeError("the entries of a complex model have no order; top_k needs a real one")
    if k > size:
        raise ValueError(f"k must be at most {size}, the size of mode {mode}; got {k}")
    sizes = model.shape[:mode] + model.shape[mode + 1 :]
    asked = _coordinates(coords, sizes, "coords")
    require_memory((4, len(asked), k), like, "top_k")
    if not len(asked):
        return Top(
            backend.indices(np.empty((0, k), np.int32), like),
            backend.from_numpy(np.empty((0, k)), like),
        )
    known = (
        None
        if exclude is None
        else _runs(
            asked, _known(aligned(exclude, model.labels, "exclude"), model.shape), mode, sizes
        )
    )
    patterns, factor = model._split(mode)
    width, found = patterns.shape[mode], []
    for span in spans(len(asked), 4 * backend.chunk_size(like) // max(size, 8 * width) + 4):
        with backend.numerics(like):
            scores = patterns._fibres(mode, asked[span].T)
            scores = backend.detach(scores if factor is None else scores @ factor.mT)
        if known is not None:
            scores = _without(scores, known[0], known[1][span], known[2][span])
        best = backend.largest(scores, k)
        values = xp.take_along_axis(scores, best, axis=1)
        found.append((xp.astype(xp.where(values == -math.inf, -1, best), xp.int32), values))
    return Top(*(xp.concat(parts) for parts in zip(*found, strict=True)))
