"""Random entries of any kind of data, weighted so that their loss estimates the whole loss.

They are drawn on the host, so one seed gives the same entries on every backend.
"""

import dataclasses
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from polyad.algebra.coordinates import Columns, hashed
from polyad.algebra.unfolding import inverse_permutation
from polyad.backend import Array, Backend, backend_of, map_arrays, record
from polyad.data.intake import AnyData
from polyad.data.masked import Masked
from polyad.data.sparse import Entries, Listed, Sparse, move_values


@record
class Sample:
    """Entries of the unit-norm data, in arrays of one shape."""

    columns: tuple[Array, ...]
    values: Array
    weights: Array

    @property
    def backend(self) -> Backend:
        """The backend of the arrays."""
        return backend_of(self.values)

    def on_device(self, like: Array) -> "Sample":
        """Return the sample in the library, device and precision of an array."""
        backend = backend_of(like)
        real = backend.real_like(like).dtype
        columns = tuple(backend.indices(column, like) for column in self.columns)
        weights = backend.take_over(self.weights, like, real)
        return Sample(columns, move_values(self.values, like), weights)


def _joined(samples: Sequence[Sample]) -> Sample:
    columns = zip(*(sample.columns for sample in samples), strict=True)
    return Sample(
        tuple(np.concatenate(each, axis=-1, dtype=np.int32) for each in columns),
        samples[0].backend.xp.concat([sample.values for sample in samples], axis=-1),
        np.concatenate([sample.weights for sample in samples], axis=-1),
    )


def _gather_entries(array: Array, indices: Sequence[Any]) -> Array:
    """Return ``array[indices]`` for host `indices`, on the device of `array`."""
    return array[tuple(backend_of(array).indices(index, array) for index in indices)]


@dataclasses.dataclass(frozen=True)
class _Stored:
    """Some of the entries that the data stores: all `count`, or those at `places`."""

    data: AnyData
    count: int
    places: Any = None
    repeats: Any = None  # How often `places` holds each stored entry.

    def by_size(self) -> "_Stored":
        """Return all entries, with the large ones listed, and so drawn, more often."""
        sizes = np.abs(self.data.like)
        repeats = 1 + (sizes * (2 / (sizes.mean() or 1))).astype(np.int32)
        places = np.repeat(np.arange(len(sizes), dtype=np.int32), repeats // repeats.min())
        return _Stored(self.data, len(places), places, repeats // repeats.min())

    def at(self, chosen: Any, weight: float) -> Sample:
        data, places = self.data, chosen if self.places is None else self.places.take(chosen)
        weights = np.full(places.shape, weight)
        if self.repeats is not None:
            weights /= self.repeats.take(places)
        if isinstance(data, Entries):
            columns = [column.take(places) for column in data.columns]
            values = data.like.take(places)
        else:
            stored = np.unravel_index(places, data.like.shape)
            columns = [stored[axis] for axis in inverse_permutation(data.dense.axes)]
            if isinstance(data, Masked) and data.weights is not None:
                weights *= (
                    data.backend.to_numpy(_gather_entries(data.weights, stored)) / data.heaviest
                )
            values = _gather_entries(data.backend.reshape(data.like, (-1,)), [places])
        return Sample(tuple(columns), values * data.dense.gain, weights)

    def draw(self, generator: np.random.Generator, shape: tuple[int, ...]) -> Sample:
        if shape[:-1] == () and shape[0] >= self.count:
            return self.at(np.arange(self.count), 1.0)
        return self.at(generator.integers(self.count, size=shape), self.count / shape[-1])

    def split(self, generator: np.random.Generator, count: int) -> tuple["_Stored", "_Stored"]:
        held = np.zeros(self.count, bool)
        held[generator.choice(self.count, count, replace=False)] = True
        rest, own = (
            np.flatnonzero(m) if self.places is None else self.places[m] for m in (~held, held)
        )
        return _Stored(self.data, len(rest), rest), _Stored(self.data, count, own)


def _membership(columns: Columns, shape: tuple[int, ...]) -> Callable[[Columns], Any]:
    """Return a test of whether coordinates are among some."""
    if math.prod(shape) <= max(2**24, 16 * len(columns[0])):
        table = np.zeros(shape, bool)
        table[tuple(columns)] = True
        return lambda asked: table[tuple(asked)]
    # A table of the leading bits settles most, and the sorted hashes settle the rest.
    keys, bits = np.sort(hashed(columns)), min(len(columns[0]).bit_length() + 3, 28)
    table, shift = np.zeros(2**bits, bool), np.uint64(64 - bits)
    table[keys >> shift] = True

    def contains(asked: Columns) -> Any:
        own = hashed(asked)
        found = table[own >> shift]
        found[found] = keys.take(np.searchsorted(keys, own[found]), mode="clip") == own[found]
        return found

    return contains


class Zeros:
    """The unlisted entries of host data.

    A model is large where rows have many entries, and uniform draws would seldom look there. So
    each index is as often that of a random entry as it is uniform.
    """

    def __init__(self, data: Sparse) -> None:
        self._data, self._listed = data, _membership(data.columns, data.shape)
        counts = (np.diff(rows.starts) for rows in data.by_mode)
        self._weights = [2 / (count / len(data.like) + 1 / len(count)) for count in counts]

    def draw(self, generator: np.random.Generator, shape: tuple[int, ...]) -> Sample:
        """Return entries whose weights, along the last axis, estimate a sum over all zeros."""
        data, count = self._data, math.prod(shape)
        if shape[:-1] == () and count >= data.count:
            columns = list(np.indices(data.shape, np.int32).reshape(len(data.shape), -1))
            weights, shape = np.ones(len(columns[0])), (-1,)
        else:
            columns, weights = [], np.full(count, 1 / shape[-1])
            for column, own in zip(data.columns, self._weights, strict=True):
                drawn = generator.random(count) * 2
                of_entry = column.take(((drawn - 1) * len(column)).astype(np.intp), mode="clip")
                columns.append(np.where(drawn < 1, (drawn * len(own)).astype(np.int32), of_entry))
                weights *= own.take(columns[-1])
        weights[self._listed(columns)] = 0
        sample = Sample(tuple(columns), np.zeros(len(weights), data.like.dtype), weights)
        return map_arrays(lambda array: array.reshape(shape), sample)  # type: ignore[no-any-return]


@dataclasses.dataclass(frozen=True)
class Sampler:
    """The source of mini-batches, and a fixed sample on which to judge a model."""

    strata: tuple[Any, ...]
    judge: Sample
    generator: np.random.Generator

    @classmethod
    def of(
        cls, data: AnyData, held_out: float, most: int, generator: np.random.Generator
    ) -> "Sampler":
        """Set aside a share of the entries of incomplete data, or else draw from all of them.

        Each stratum gives the judge at `most` so many.
        """
        to_numpy = data.backend.to_numpy
        # A dense tensor stays on its GPU, where the drawn entries are gathered.
        is_resident = data.backend.is_on_gpu(data.like) and not isinstance(data, Entries)
        source = data if is_resident else map_arrays(to_numpy, data)
        places = np.flatnonzero(to_numpy(data.observed)) if isinstance(data, Masked) else None
        stored_count = math.prod(data.like.shape) if places is None else len(places)
        stored = _Stored(source, stored_count, places)
        count = min(int(held_out * stored.count), most)
        if isinstance(source, Masked | Listed) and count >= 100:
            rest, held = stored.split(generator, count)
            return cls((rest,), _joined([held.at(np.arange(count), rest.count / count)]), generator)
        strata = (stored.by_size(), Zeros(source)) if isinstance(source, Sparse) else (stored,)
        return cls(strata, _joined([each.draw(generator, (most,)) for each in strata]), generator)

    def batches(self, count: int, size: int, data: AnyData) -> Sample:
        """Return some batches, each drawn equally from the strata, on the data's device."""
        shape = (count, -(-size // len(self.strata)))
        return _joined([each.draw(self.generator, shape) for each in self.strata]).on_device(
            data.like
        )
