"""A dense tensor in the chunks of a Dask array, held in memory if it fits and else streamed."""

import dataclasses
import functools
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from polyad.algebra.arguments import as_array, require_companion, require_tensor
from polyad.algebra.contractions import multiply_axis
from polyad.algebra.tree import Memo, first_contraction, first_partial, tree_mttkrp
from polyad.algebra.unfolding import fibres
from polyad.backend import Array, backend_of
from polyad.data.dense import Dense, is_moderate
from polyad.data.holes import as_mask, dense_or_masked
from polyad.data.masked import Masked
from polyad.data.partitioned import base
from polyad.data.partitioned.blocks import Blocks, Index, Partials, Sums, slices
from polyad.data.partitioned.scheduler import Scheduler, reading_blocks
from polyad.data.partitioned.slabs import Slabs
from polyad.data.partitioned.stores import (
    as_dask,
    bytes_of,
    floating,
    library_of,
    require_few_blocks,
)
from polyad.errors import NotFiniteError, NothingObservedError

# What it costs to stream an entry, in units of the time to read one from memory.
_STREAMING = 20.0


def _plain(block: Any, dtype: Any) -> Array:
    """Return a chunk in C order and a floating dtype, with NaN where it is masked."""
    if np.iscomplexobj(block) and np.dtype(dtype).kind != "c":
        raise TypeError("a chunk of data is complex, but its Dask array's dtype is real")
    if np.ma.isMaskedArray(block):
        block = np.ma.filled(block.astype(dtype), np.nan)
    block = as_array(block, "a chunk of data")
    backend = backend_of(block)
    return backend.contiguous(backend.xp.astype(block, dtype, copy=False))


@dataclasses.dataclass(frozen=True)
class _Local:
    """Makes a block's arrays into data. They are the values, and those that are `named`."""

    dtype: Any
    entries: int  # Of the whole tensor.
    named: tuple[str, ...]
    facts: base.Facts | None = None
    complete: bool = True

    def arrays(self, part: Sequence[Any]) -> tuple[Array, Any, Any]:
        given = dict(zip(self.named, part[1:], strict=True))
        return _plain(part[0], self.dtype), given.get("mask"), given.get("weights")

    def __call__(self, part: Any) -> Dense | Masked:
        if isinstance(part, Masked):
            return part
        assert self.facts is not None
        (values, mask, weights), (scale, energy, heaviest, *_) = self.arrays(part), self.facts
        backend, gain, axes = backend_of(values), 1 / scale, tuple(range(values.ndim))
        if not is_moderate(scale * scale, values, self.entries):
            values, gain = values * scale**-0.5 * scale**-0.5, 1.0
        if self.complete:
            return Dense(values, gain, scale, energy, axes)
        observed = ~backend.xp.isnan(values)
        observed = observed if mask is None else observed & as_mask(mask)
        observed = backend.contiguous(observed if weights is None else observed & (weights > 0))
        filled = Dense(backend.xp.where(observed, values, 0.0), gain, scale, energy, axes)
        return Masked(filled, observed, weights, heaviest, 1.0, 1.0, True)


def _made(index: Index, part: Any, local: _Local) -> Any:
    return local(part)


def _survey(index: Index, part: Any, local: _Local, factors: Any) -> Sums:
    shape, origin = tuple(map(len, index)), tuple(span.start for span in index)
    try:
        values, mask, weights = local.arrays(part)
        if tuple(values.shape) != shape:
            raise ValueError(f"the chunk at {origin} has shape {values.shape}, not {shape}")
        axes = tuple(range(len(shape)))
        data = dense_or_masked(values, axes, [] if mask is None else [mask], weights)
    except NothingObservedError:
        return {("holes", ()): 1}
    except NotFiniteError as error:
        place = tuple(map(sum, zip(error.args[1], origin, strict=True)))
        return {("faults", ()): [NotFiniteError(error.args[0], place)]}
    except (ValueError, TypeError) as error:
        return {("faults", ()): [error]}
    rows, backend = None, data.backend
    if isinstance(data, Masked):
        own = data.weights_in(...)
        sums = (backend.xp.sum(own, axis=axes[:m] + axes[m + 1 :]) for m in axes)
        rows = [backend.to_numpy(each).astype(float) * data.heaviest for each in sums]
    found = base.surveyed(index, data, rows)
    return found if factors is None else found | base.sketched(index, data, factors, data.scale)


def _contract(index: Index, part: Any, local: _Local, factors: Mapping[int, Array]) -> Array:
    data, used = local(part).dense, sorted(factors)
    rows = [data.backend.conj(factors[mode][slices(index)[mode], :]) for mode in used]
    return first_partial(
        fibres(data.array, used[0], used[-1] + 1), [rows[0] * data.gain, *rows[1:]]
    )


def _finish(index: Index, partial: Array, factors: Any, used: tuple[int, ...], mode: int) -> Sums:
    backend, rank = backend_of(partial), partial.shape[0]
    # Of the factors that were not sent, only the shape is read.
    zero = backend.xp.zeros_like(partial[:1, 0, 0])
    rows = [
        backend.conj(factors[at][span, :])
        if at in factors
        else backend.xp.broadcast_to(zero, (len(index[at]), rank))
        for at, span in enumerate(slices(index))
    ]
    memo: Memo = {("partial", used): partial}
    return {
        ("rhs", (index[mode],)): tree_mttkrp(partial, tuple(range(len(rows))), rows, mode, memo)
    }


def _multiply(index: Index, part: Any, local: _Local, matrix: Array, mode: int) -> Array:
    data = local(part).dense
    return multiply_axis(data.array, matrix[:, slices(index)[mode]] * data.gain, mode)


def _project_rest(index: Index, tensor: Array, done: int, matrices: Any, skip: int) -> Sums:
    index = (*index[:done], range(tensor.shape[done]), *index[done + 1 :])
    data = Dense(backend_of(tensor).contiguous(tensor), 1.0, 1.0, 1.0, tuple(range(tensor.ndim)))
    return base.projected(index, data, matrices, skip)


def _checked(value: Any, name: str, remote: bool) -> Any:
    array = as_dask(value if library_of(value) else as_array(value, name), remote)
    if any(map(math.isnan, array.shape)):
        raise ValueError(
            f"{name} has unknown chunk sizes, as after a selection by a condition; call its "
            "compute_chunk_sizes() first"
        )
    require_few_blocks(array.npartitions, name)
    return array


class Chunked(base.Partitioned):
    """A Dask array or an array in a file, with any mask and weights."""

    def __init__(self, data: Any, mask: Any, weights: Any, scheduler: Scheduler) -> None:
        remote = scheduler.client is not None
        array = _checked(data, "data", remote)
        sample, dtype = as_array(array._meta, "a chunk of data"), floating(array.dtype)
        like = backend_of(sample).from_numpy(np.zeros(1), sample, dtype)
        super().__init__(array.shape, like, scheduler)
        require_tensor(self.shape)
        given = {"mask": mask, "weights": weights}
        others = {k: _checked(v, k, remote) for k, v in given.items() if v is not None}
        for name, other in others.items():
            require_companion(other.shape, other.dtype.kind == "c", name, self.shape)
        self._arrays = [array, *(other.rechunk(array.chunks) for other in others.values())]
        self._local = _Local(dtype, array.size, tuple(others))
        self._chunk = tuple(map(max, array.chunks))
        self._bytes = bytes_of(array) + sum(other.nbytes for other in others.values())
        self._in_file = library_of(data) != "dask"
        self.held = self._bytes <= scheduler.budget

    @functools.cached_property
    def _blocks(self) -> Blocks:
        scheduler, (array, *others) = self.scheduler, self._arrays
        if self.held:
            # Futures are left as they are, since a copy's bytes would be counted twice.
            if not (self._in_file or len(array.dask) == array.npartitions):
                dtype, meta = self.like.dtype, self.like[(slice(0), *[None] * (array.ndim - 1))]
                array = array.map_blocks(_plain, dtype, dtype=dtype, meta=meta)
            with reading_blocks():
                self._arrays = list(scheduler.dask.persist(array, *others))
        return Blocks.of_arrays(scheduler, self.like, self._arrays, self.held)

    @functools.cached_property
    def facts(self) -> base.Facts:
        """The norm, and what is observed."""
        return base.facts_from(self._blocks.total(_survey, self._local, None), self.shape)

    def _sketches(self, factors: Sequence[Array]) -> Sums:
        if "facts" in vars(self):
            return super()._sketches(factors)
        # The first sketch shares its pass with the search for the facts.
        sums = self._blocks.total(_survey, self._local, factors)
        self.facts = base.facts_from(sums, self.shape)
        return sums

    @functools.cached_property
    def _prepared(self) -> tuple[Blocks, base.Local]:
        if not self.scale < float(self.backend.xp.finfo(self.like.dtype).max):
            raise ValueError(f"the norm of data overflows {self.like.dtype}; scale it down")
        facts = self.facts._replace(rows=None)
        local = dataclasses.replace(self._local, facts=facts, complete=self.complete)
        if not self.complete and 2.2 * self._bytes <= self.scheduler.budget:
            return self._blocks.mapped(_made, local), local
        return self._blocks, local

    @property
    def _room(self) -> int:
        """The entries of a partial product that a block may keep. Two can be alive at once."""
        spare = self.scheduler.budget * 1.2 - self._bytes * self.held
        return int(math.prod(self._chunk) * min(spare / 3 / self._bytes, 0.5))

    def _problem_parts(self, factors: Sequence[Array], mode: int, memo: Memo) -> Sums:
        order, rank = len(self.shape), factors[0].shape[1]
        used = next((modes for kind, modes in memo if kind == "kept"), ())
        if not used and self.complete:
            costs = (self._room, _STREAMING * (not self.held))
            used, _, terms = first_contraction(self._chunk, tuple(range(order)), mode, rank, *costs)
            if terms < rank or (mode + 1) % order in used:
                used = ()
            else:
                (blocks, local), first = self._prepared, {at: factors[at] for at in used}
                memo["kept", used] = Partials(blocks, _contract, local, first)
        if not used:
            return super()._problem_parts(factors, mode, memo)
        rest = {at: factors[at] for at in range(order) if at != mode and at not in used}
        return memo["kept", used].total(_finish, rest, used, mode)  # type: ignore[no-any-return]

    def _projected_parts(self, matrices: Mapping[int, Array], skip: Any, memo: Memo) -> Sums:
        order, first = len(self.shape), next((m[0] for kind, m in memo if kind == "kept"), None)
        if first is None and skip is not None and len(matrices) > 1:
            # The product along the mode whose turn comes last serves the most updates.
            last = max(matrices, key=lambda mode: (mode - skip) % order)
            entries = math.prod(self._chunk) // self._chunk[last] * matrices[last].shape[0]
            if entries <= self._room:
                (blocks, local), first = self._prepared, last
                memo["kept", (first,)] = Partials(blocks, _multiply, local, matrices[first], first)
        if first is None:
            return super()._projected_parts(matrices, skip, memo)
        rest = {mode: matrix for mode, matrix in matrices.items() if mode != first}
        return memo["kept", (first,)].total(_project_rest, first, rest, skip)  # type: ignore[no-any-return]

    def whole(self) -> Slabs:
        """Return the unit-norm tensor with no mode projected."""
        local, modes = self._prepared[1], tuple((axis,) for axis in range(len(self.shape)))
        return Slabs(self._arrays[0], self.scheduler, self.like, local, modes)
