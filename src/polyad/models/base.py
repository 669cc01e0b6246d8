"""The interface that all models share."""

import abc
import functools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar, Self, cast

import numpy as np

from polyad.algebra.arguments import as_array, as_mode, require_memory
from polyad.algebra.blocks import spans
from polyad.algebra.labels import Labels, axis_of, numbered
from polyad.algebra.perturbation import change_of
from polyad.algebra.scaling import scaled_to_one
from polyad.backend import (
    Array,
    Backend,
    Function,
    arrays_in,
    backend_of,
    compiled,
    map_arrays,
    replaced,
    with_arrays,
)
from polyad.errors import needing
from polyad.models.indexing import as_indices, selection
from polyad.models.moving import dtype_name, mover


def batchable(method: Function) -> Function:
    """Decorate a method, so that on a batch of models it is applied to each."""

    @functools.wraps(method)
    def run(model: "Model", *arguments: Any, **options: Any) -> Any:
        if not model.batch_shape:
            return method(model, *arguments, **options)
        return model.backend.mapped(lambda each: run(each, *arguments, **options), model)

    return cast(Function, run)


class Model(abc.ABC):
    """A tensor in decomposed form."""

    # Indexing builds slices; it must not make a model look like a sequence of its parts.
    __iter__: ClassVar[None] = None

    labels: Labels | None = None
    """The names and labels of the modes, if the data had any."""

    @property
    @abc.abstractmethod
    def arrays(self) -> tuple[Array, ...]:
        """Every array of the model."""

    @property
    @abc.abstractmethod
    def shape(self) -> tuple[int, ...]:
        """The shape of the dense tensor."""

    @property
    @abc.abstractmethod
    def rank(self) -> Any:
        """The rank, in the sense of this kind of model."""

    @property
    @abc.abstractmethod
    def batch_shape(self) -> tuple[int, ...]:
        """The leading axes that ``batch=True`` or ``vmap`` gave to every array; else empty."""

    @abc.abstractmethod
    def _norm(self) -> Array:
        """Return the Frobenius norm. Its derivative is not used."""

    @abc.abstractmethod
    def scaled(self, multiplier: Any) -> Self:
        """Return the model times a scalar."""

    @abc.abstractmethod
    def _transposed(self, axes: Sequence[int]) -> Self:
        """Return the model with its modes permuted."""

    @abc.abstractmethod
    def _multiplied(self, matrices: Mapping[int, Array]) -> Self:
        """Return the model times a matrix along each of some modes."""

    @abc.abstractmethod
    def _patterns(self, mode: int) -> Self:
        """Return the model whose slices along a mode are what the rows of its factor combine."""

    @abc.abstractmethod
    def _factor(self, mode: int) -> Array | None:
        """Return the matrix with a row for each index of a mode, if there is one."""

    @abc.abstractmethod
    def _split(self, mode: int) -> tuple[Self, Array | None]:
        """Return a smaller model, and any matrix by which to multiply it along a mode."""

    @abc.abstractmethod
    def _restricted(self, rows: Sequence[slice | Array]) -> Self:
        """Return the model of a sub-tensor, given a slice or an index array for each mode."""

    @abc.abstractmethod
    def _dense(self) -> Array:
        """Return the entries in C order, in any shape."""

    @abc.abstractmethod
    def _entries(self, columns: Sequence[Array]) -> Array:
        """Return the entries at one array of indices for each mode."""

    @property
    @abc.abstractmethod
    def _entry_cost(self) -> int:
        """How many numbers `_entries` holds for each entry."""

    @property
    def backend(self) -> Backend:
        """The backend of the arrays."""
        return backend_of(self.arrays[0])

    @property
    def dtype(self) -> Any:
        """The dtype of the dense tensor."""
        return self.arrays[0].dtype

    @property
    def ndim(self) -> int:
        """The order: the number of modes."""
        return len(self._sizes)

    @property
    def size(self) -> int:
        """The number of entries."""
        return math.prod(self.shape)

    @property
    def _sizes(self) -> tuple[int, ...]:
        """The sizes of the modes that `labels` names."""
        return self.shape

    @property
    def n_parameters(self) -> int:
        """How many numbers the model stores."""
        return sum(math.prod(array.shape) for array in self.arrays)

    def single(self, name: str = "the model") -> Self:
        """Return the model, or refuse a batch of them."""
        if self.batch_shape:
            raise ValueError(f"{name} is a batch of {self.batch_shape} models; use fit[i].model")
        return self

    @batchable
    def norm(self) -> Array:
        """Return the Frobenius norm, without building the dense tensor."""
        backend, xp = self.backend, self.backend.xp
        with backend.numerics(self.arrays[0]):
            if not any(map(backend.tracks, self.arrays)):
                return self._norm()
            # Gram matrices give the derivative, which a QR decomposition lacks at deficient rank.
            value = self._mapped(backend.detach)._norm()
            sizes = [xp.log(scaled_to_one(array)[1]) for array in arrays_in(self)]
            share = (sum(sizes) - xp.log(xp.where(value > 0, value, 1.0))) / len(sizes)
            pairs = zip(arrays_in(self), sizes, strict=True)
            unit = with_arrays(self, (array * xp.exp(share - size) for array, size in pairs))
            change = change_of(unit._square_by_grams())
            return value * xp.sqrt(1 + xp.where(xp.isfinite(change), change, 0.0))

    def _square_by_grams(self) -> Array:
        """Return the squared norm from Gram matrices, whose derivative is always finite."""
        from polyad.models.pairs import inner

        return self.backend.real(inner(self, self))

    def to(self, library: Any = None, *, device: Any = None, dtype: Any = None) -> Self:
        """Return the model in another library, on another device, or in another precision.

        Parameters
        ----------
        library : {"numpy", "torch", "jax", "cupy"}, or an array, optional
            An array gives its library, device and precision. Within a library, gradients pass.
        device : str, or the library's own object, optional
            Such as "cpu" or "cuda:1".
        dtype : str, or any library's dtype, optional

        Examples
        --------
        >>> pa.CPTensor(None, [np.ones((4, 1))] * 3).to("numpy", dtype="float32")
        CPTensor(shape=(4, 4, 4), rank=1, dtype=float32)
        """
        move = mover(self.arrays[0], library, device, dtype)
        weights = getattr(self, "weights", None)
        return self._mapped(lambda array: move(array, array is weights))

    def table(self, mode: int | str) -> Any:
        """Return a mode's factor as a DataFrame, with its labels and a column for each component.

        Examples
        --------
        >>> pa.cp([[3, 6], [4, 8]], 1).model.table(0).round(6).to_numpy().ravel()
        array([0.6, 0.8])
        """
        pd, at = needing("pandas", "io"), as_mode(numbered(mode, self.labels), self.ndim)
        if (factor := self.single()._factor(at)) is None:
            raise ValueError(f"mode {mode!r} has no single factor; choose another")
        name, axis = axis_of(self.labels, at, factor.shape[0])
        columns = pd.RangeIndex(factor.shape[1], name="component")
        return pd.DataFrame(
            self.backend.to_numpy(factor), pd.Index(axis, name=name), columns, copy=True
        )

    def tables(self) -> dict[str, Any]:
        """Return the `table` of every mode that has a factor, by name."""
        found = (self.table(m) for m in range(self.ndim) if self.single()._factor(m) is not None)
        return {table.index.name: table for table in found}

    def _squared_norm(self) -> Array:
        """Return the squared norm of a model of moderate scale."""
        return self.norm() ** 2

    def _mass(self) -> float:
        """Return the size of the terms that may cancel in the squared norm."""
        return float(self._squared_norm())

    def _mapped(self, function: Callable[[Array], Array]) -> Self:
        """Return the model with a function, which keeps shapes, applied to each array."""
        model: Self = map_arrays(function, self)
        return model

    @batchable
    def to_dense(self) -> Array:
        """Build the dense tensor. One that is larger than the memory is refused."""
        require_memory(self.shape, self.arrays[0], "the dense tensor")
        with self.backend.numerics(self.arrays[0]):
            return _dense(self, self.shape)

    @batchable
    def at(self, coords: Any) -> Array:
        """Return the entries at an (n, order) array of indices."""
        coords = as_array(coords, "coords")
        if coords.ndim != 2 or coords.shape[1] != self.ndim:
            raise ValueError(f"coords must have shape (n, {self.ndim}); got {tuple(coords.shape)}")
        if backend_of(coords).tracks(coords):
            return self._at_traced(coords)
        indices, like = as_indices(coords, self.shape, "coords"), self.arrays[0]
        if not len(indices):
            return self.backend.from_numpy(np.empty(0), like)
        with self.backend.numerics(like):
            return self._at([self.backend.indices(column, like) for column in indices.T])

    def _at_traced(self, coords: Array) -> Array:
        """Return the entries at indices that cannot be checked. Those outside give NaN."""
        xp = self.backend.xp
        if not xp.isdtype(coords.dtype, "integral"):
            raise TypeError(f"coords must be integers, got dtype {coords.dtype}")
        coords = xp.astype(coords, self.backend.widest("signed integer", coords))
        sizes = self.backend.from_numpy(self.shape, coords)
        inside = xp.all((coords >= -sizes) & (coords < sizes), axis=1)
        with self.backend.numerics():
            return xp.where(inside, self._at(xp.unstack(coords % sizes, axis=1)), math.nan)

    def _at(self, columns: Sequence[Array]) -> Array:
        """Return the entries at one array of indices for each mode, a block at a time."""
        count = columns[0].shape[0]
        step = max(self.backend.block_size(columns[0]), 2**17) // self._entry_cost
        parts = (self._entries([each[span] for each in columns]) for span in spans(count, step))
        return self.backend.xp.concat(list(parts))

    def _fibres(self, mode: int, others: Sequence[Any]) -> Array:
        """Return as rows the fibres along a mode, at host indices for each of the other modes."""
        size, like = self.shape[mode], self.arrays[0]
        columns = [np.repeat(column, size) for column in others]
        columns.insert(mode, np.tile(np.arange(size), len(others[0])))
        entries = self._at([self.backend.indices(column, like) for column in columns])
        return self.backend.reshape(entries, (len(others[0]), size))

    def __getitem__(self, key: Any) -> Array:
        """Build the part of the dense tensor that NumPy's indexing would select."""
        self.single()
        rows, front = selection(key, self.shape)
        shape = tuple(each.size for each in rows if each.ndim)
        xp, like = self.backend.xp, self.arrays[0]
        require_memory(shape, like, "the slice")
        if 0 in shape:
            result = self.backend.from_numpy(np.empty(shape), like)
        else:
            part = self._restricted([self.backend.indices(each.ravel(), like) for each in rows])
            with self.backend.numerics(like):
                result = _dense(part, shape)
        return xp.moveaxis(result, front, 0) if front else result

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        if copy is False:
            raise ValueError("a model has no dense tensor to share; allow a copy")
        return np.asarray(self.backend.to_numpy(self.to_dense()), dtype)

    def __repr__(self) -> str:
        dtype = dtype_name(self.dtype)
        batch = f", batch={self.batch_shape}" * bool(self.batch_shape)
        return f"{type(self).__name__}(shape={self.shape}, rank={self.rank}, dtype={dtype}{batch})"

    def _with(self, **fields: Any) -> Self:
        """Return a copy with some fields replaced by values that need no checks."""
        return replaced(self, **fields)


def plain_scalar(scalar: Any) -> Any:
    """Return a NumPy scalar as a Python one, which takes the precision of what it multiplies."""
    if getattr(scalar, "ndim", 0):
        raise ValueError(f"a model is scaled by one number; got shape {tuple(scalar.shape)}")
    return scalar.item() if isinstance(scalar, np.generic) else scalar


def take_rows(array: Array, rows: slice | Array, axis: int = 0) -> Array:
    """Select along one axis, by a slice or an index array."""
    if isinstance(rows, slice):
        return array[(slice(None),) * axis + (rows, ...)]
    return backend_of(array).xp.take(array, rows, axis=axis)


@compiled(1)
def _dense(model: Model, shape: tuple[int, ...]) -> Array:
    return model.backend.xp.reshape(model._dense(), shape)
