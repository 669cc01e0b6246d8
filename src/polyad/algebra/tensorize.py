"""Tensors from signals and from samples."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from polyad.algebra.arguments import as_count, as_floating, require_memory
from polyad.algebra.blocks import spans
from polyad.algebra.products import khatri_rao_rows
from polyad.backend import Array, backend_of

__all__ = ["cumulant", "from_hankel", "hankel", "moment", "segment"]


def _as_signal(signal: Any) -> Array:
    array = as_floating(signal, "signal")
    if not array.ndim or 0 in array.shape:
        raise ValueError(f"signal must have time as its first axis; got shape {tuple(array.shape)}")
    return array


def _gathered(array: Array, shape: Sequence[int], steps: Sequence[int]) -> Array:
    """Return the tensor whose entry is the sample at the sum of its indices times their steps."""
    backend, whole = backend_of(array), (*shape, *array.shape[1:])
    require_memory(whole, array, "the tensor")
    spans = [np.arange(n) * s for n, s in zip(shape, steps, strict=True)]
    if len(spans) > 2:
        # Whole rows are copied far faster than single samples.
        count = 1 + sum(int(span[-1]) for span in spans[:-1])
        if count < math.prod(shape[:-1]):
            array, spans = _gathered(array, (count, shape[-1]), (1, steps[-1])), spans[:-1]
    times = functools.reduce(np.add.outer, spans)
    picked = backend.xp.take(array, backend.indices(np.ravel(times), array), axis=0)
    return backend.reshape(picked, whole)


def hankel(signal: Any, shape: int | Sequence[int] = 3) -> Array:
    """Return the tensor with ``signal[i + j + ...]`` at each index. R exponentials give it rank R.

    Parameters
    ----------
    signal : array
        Time is the first axis. Any others, such as channels, become the last modes.
    shape : int or sequence of int
        The order, for nearly equal sizes; or the sizes but for the last, which takes the rest.

    Examples
    --------
    >>> pa.tensorize.hankel(np.arange(4), [2])
    array([[0., 1., 2.],
           [1., 2., 3.]])
    """
    array = _as_signal(signal)
    if np.ndim(shape):
        sizes = [as_count(size, "each size in shape") for size in shape]  # type: ignore[union-attr]
    else:
        order = as_count(shape, "the order", 2)
        sizes = [(array.shape[0] - 1 + at) // order + 1 for at in range(order - 1)]
    sizes.append(array.shape[0] + len(sizes) - sum(sizes))
    if sizes[-1] < 1:
        raise ValueError(
            f"the sizes {sizes[:-1]} need more than the signal's {array.shape[0]} samples"
        )
    return _gathered(array, sizes, [1] * len(sizes))


def from_hankel(tensor: Any, order: int | None = None) -> Array:
    """Return the signal whose Hankel tensor is nearest: the mean over each anti-diagonal.

    Parameters
    ----------
    tensor : array or model
    order : int, optional
        How many of the first modes are time; by default all.

    Examples
    --------
    >>> pa.tensorize.from_hankel([[0, 1], [3, 5]])
    array([0., 2., 5.])
    """
    array = _as_signal(tensor.to_dense() if hasattr(tensor, "to_dense") else tensor)
    if (order := array.ndim if order is None else as_count(order, "order")) > array.ndim:
        raise ValueError(f"order must be at most {array.ndim}; got {order}")
    backend, shape = backend_of(array), tuple(array.shape)
    times = np.ravel(functools.reduce(np.add.outer, map(np.arange, shape[:order])))
    counts = backend.from_numpy(np.bincount(times)[:, None], array)
    rows = backend.xp.reshape(array, (len(times), -1))
    sums = backend.segment_sum(rows, backend.indices(times, array), counts.shape[0])
    return backend.reshape(sums / counts, (-1, *shape[order:]))


def segment(signal: Any, shape: int | Sequence[int], step: int | None = None) -> Array:
    """Cut a signal into segments, which the first mode lists. Samples past the last are dropped.

    Parameters
    ----------
    signal : array
        As in `hankel`.
    shape : int or sequence of int
        A segment's length, or its shape in C order.
    step : int, optional
        From one segment's start to the next; by default its length.

    Examples
    --------
    >>> pa.tensorize.segment(np.arange(6), 3, step=2)
    array([[0., 1., 2.],
           [2., 3., 4.]])
    """
    array, sizes = _as_signal(signal), [as_count(n, "each size in shape") for n in np.ravel(shape)]
    length = math.prod(sizes)
    if length > array.shape[0]:
        raise ValueError(
            f"a segment of {length} is longer than the signal's {array.shape[0]} samples"
        )
    step = length if step is None else as_count(step, "step")
    steps = [step, *(math.prod(sizes[at + 1 :]) for at in range(len(sizes)))]
    return _gathered(array, [(array.shape[0] - length) // step + 1, *sizes], steps)


def _as_samples(samples: Any, central: bool) -> Array:
    array = as_floating(samples, "samples")
    xp = backend_of(array).xp
    if array.ndim != 2 or 0 in array.shape:
        raise ValueError(f"samples must have shape (samples, variables); got {tuple(array.shape)}")
    if not bool(xp.all(xp.isfinite(array))):
        raise ValueError("samples holds NaN or inf; leave those rows out")
    return array - xp.mean(array, axis=0) if central else array


def _mean_product(parts: Sequence[Array]) -> Array:
    """Return the mean outer product of the rows, as one product of two halves."""
    backend, (count, size), half = backend_of(parts[0]), parts[0].shape, len(parts) // 2
    require_memory((3, *[size] * len(parts)), parts[0], "the moment")
    total = 0
    with backend.numerics(parts[0]):
        for span in spans(count, max(2**20 // size ** (len(parts) - half), size**half)):
            sides = (parts[:half], parts[half:])
            left, right = (khatri_rao_rows([part[span, :].mT for part in side]) for side in sides)
            total = total + left.mT @ right
    return backend.xp.reshape(total / count, (size,) * len(parts))


def moment(samples: Any, order: int, *, central: bool = False) -> Array:
    """Return the mean outer power of the rows of a matrix. Every second factor is conjugated.

    Examples
    --------
    >>> pa.tensorize.moment([[1, 0], [3, 2]], 3)[0]
    array([[14.,  9.],
           [ 9.,  6.]])
    """
    array = _as_samples(samples, central)
    pair = array, backend_of(array).conj(array)
    return _mean_product([pair[at % 2] for at in range(as_count(order, "order", 2))])


def cumulant(samples: Any, order: int) -> Array:
    """Return the sample cumulant of order 2, 3 or 4. Beyond 2, Gaussians give zero.

    Examples
    --------
    >>> float(pa.tensorize.cumulant([[1], [-1]], 4).item())
    -2.0
    """
    if as_count(order, "order", 2) > 4:
        raise ValueError(f"order must be 2, 3 or 4; got {order}")
    found = moment(samples, order, central=True)
    if order < 4:
        return found
    array, backend = _as_samples(samples, True), backend_of(found)
    mixed, plain = _mean_product([array, backend.conj(array)]), _mean_product([array, array])
    pairs = mixed[:, :, None, None] * mixed
    crossed = plain[:, None, :, None] * backend.conj(plain)[:, None, :]
    return found - pairs - backend.permute(pairs, (0, 3, 2, 1)) - crossed
