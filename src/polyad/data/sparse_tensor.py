"""The caller's sparse tensor, and those of other libraries."""

import functools
from collections.abc import Sequence
from typing import Any, Self

import array_api_compat
import numpy as np

from polyad.algebra.arguments import as_choice, as_count, as_floating, require_memory
from polyad.backend import Array, backend_of
from polyad.data.entry_lists import MAX_ENTRY_COUNT, canonicalize_entries, validate_entries
from polyad.data.sparse import Listed, Sparse, scattered


def _as_shape(shape: Any) -> tuple[int, ...]:
    if not hasattr(shape, "__len__") or len(shape) < 2:
        raise ValueError(f"shape must list the sizes of two modes or more; got {shape!r}")
    sizes = tuple(as_count(size, "each size in shape") for size in shape)
    if max(sizes) > MAX_ENTRY_COUNT:
        raise ValueError(f"each size in shape must be at most {MAX_ENTRY_COUNT:,}; got {sizes}")
    return sizes


class SparseTensor:
    """A list of entries. The entries that are not listed are zero, or are missing.

    It keeps a sorted copy of what it is given, on the GPU if `values` is large and is there. The
    first fit prepares it, for all later fits.

    Parameters
    ----------
    coords : array of shape (n, order)
        Indices from zero.
    values : array of shape (n,)
        Results have its library, device and precision.
    shape : sequence of int
    unlisted : {"zero", "missing"}
        With "zero", the values of a repeated coordinate are summed. With "missing" they are
        averaged, and a NaN counts as unlisted.

    Examples
    --------
    >>> counts = pa.SparseTensor([[0, 1], [1, 0], [0, 1]], [1, 5, 1], (2, 2))
    >>> counts.to_dense()
    array([[0., 2.],
           [5., 0.]])
    """

    _device_entries: list[Array] | None = None

    def __init__(
        self, coords: Any, values: Any, shape: Sequence[int], unlisted: str = "zero"
    ) -> None:
        self._unlisted = as_choice(unlisted, ("zero", "missing"), "unlisted")
        self._shape, given = _as_shape(shape), as_floating(values, "values")
        if given.ndim != 1:
            raise ValueError(f"values must have shape (n,); got {tuple(given.shape)}")
        backend = backend_of(given)
        self._like = backend.from_numpy(np.zeros(1), given)
        values = backend.detach(given)
        # Entries so few that they are fitted on the host are sorted there too.
        if not backend.is_on_gpu(values) or backend.stand_in(values) is not None:
            values = backend.to_numpy(values)
        with backend.numerics(given):
            allows_nan = unlisted == "missing"
            self._store(validate_entries(coords, values, self._shape, allows_nan=allows_nan))

    @classmethod
    def _taking(
        cls, parts: list[Any], shape: Sequence[int], unlisted: str, like: Any = None
    ) -> Self:
        """Take over a list of checked host arrays: each mode's indices, and then the values."""
        tensor = object.__new__(cls)
        tensor._shape, tensor._unlisted = _as_shape(shape), unlisted
        tensor._like = np.zeros(1, parts[-1].dtype) if like is None else like
        with np.errstate(over="ignore"):
            tensor._store(parts)
        return tensor

    def _rebuilt(self, columns: Sequence[Any], values: Any, shape: Sequence[int]) -> Self:
        """Return a tensor like this one, of other checked entries."""
        return self._taking([*columns, values], shape, self._unlisted, self._like)

    def _store(self, entries: list[Array]) -> None:
        """Keep a list of checked entries in canonical form."""
        canonicalize_entries(entries, self._shape, self._unlisted)
        if isinstance(entries[-1], np.ndarray):
            vars(self).update(_columns=entries[:-1], _values=entries[-1])
        else:
            self._device_entries = entries

    @property
    def _entries(self) -> list[Array]:
        """Each mode's indices and then the values, on the host or on the GPU that holds them."""
        return self._device_entries or [*self._columns, self._values]

    @functools.cached_property
    def _columns(self) -> list[Any]:
        """Each mode's indices on the host. They are copied from a GPU on first use."""
        return [backend_of(column).to_numpy(column) for column in self._entries[:-1]]

    @functools.cached_property
    def _values(self) -> Any:
        """The values on the host. They are copied from a GPU on first use."""
        return backend_of(self._like).to_numpy(self._entries[-1])

    @classmethod
    def from_sparse(cls, array: Any, unlisted: str | None = None) -> Self:
        """Convert a sparse array of SciPy, pydata sparse, torch, JAX or CuPy.

        Fits take those as they are; this serves to prepare one once, or to set `unlisted`. That is
        "zero" by default, or "missing" for a fill value of NaN.

        Examples
        --------
        >>> from scipy.sparse import eye_array
        >>> pa.SparseTensor.from_sparse(eye_array(2), "missing").to_dense()
        array([[ 1., nan],
               [nan,  1.]])
        """
        found = _foreign_parts(array)
        if found is None:
            raise TypeError(f"expected a sparse array of another library; got {type(array)}")
        fill = getattr(array, "fill_value", 0)
        if fill != 0 and not np.isnan(fill):
            raise ValueError(f"the fill value of a sparse array must be 0 or NaN; got {fill}")
        unlisted = unlisted or ("zero" if fill == 0 else "missing")
        return cls(*found, tuple(array.shape), unlisted)

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of the tensor."""
        return self._shape

    @property
    def ndim(self) -> int:
        """The order: the number of modes."""
        return len(self._shape)

    @property
    def dtype(self) -> Any:
        """The dtype of the values."""
        return self._like.dtype

    @property
    def nnz(self) -> int:
        """The number of listed entries."""
        return int(self._entries[-1].shape[0])

    @property
    def unlisted(self) -> str:
        """What the other entries are: "zero" or "missing"."""
        return self._unlisted

    @property
    def coords(self) -> Array:
        """A copy of the coordinates, of shape (nnz, order), in lexicographic order."""
        backend = backend_of(self._like)
        if self._device_entries is None:
            return backend.indices(np.stack(self._columns, axis=1, dtype=np.int64), self._like)
        with backend.numerics(self._like):
            coords = backend.xp.stack(self._device_entries[:-1], axis=1)
            return backend.xp.astype(coords, backend.widest("signed integer", coords))

    @property
    def values(self) -> Array:
        """A copy of the values."""
        if self._device_entries is None:
            return backend_of(self._like).from_numpy(self._values, self._like)
        with backend_of(self._like).numerics(self._like):
            return self._device_entries[-1] * 1

    def to_dense(self) -> Array:
        """Build the dense tensor, with NaN where missing. One larger than memory is refused."""
        rest = 0 if self.unlisted == "zero" else np.nan
        return scattered(self._columns, self._values, self.shape, self._like, rest)

    @functools.cached_property
    def _prepared(self) -> Sparse | Listed:
        *columns, values = self._entries
        if not self.nnz and self.unlisted == "missing":
            raise ValueError("every entry of data is missing; list at least one")
        require_memory((sum(self.shape),), self._like, "the shape")
        if not self.nnz:
            columns, values = [np.zeros(1, np.int32)] * self.ndim, np.zeros(1, self._values.dtype)
        kind = Sparse if self.unlisted == "zero" else Listed
        with np.errstate(all="ignore"), backend_of(self._like).numerics(self._like):
            return kind.of(columns, values, self.shape, self._like)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_prepared"}

    def __repr__(self) -> str:
        dtype = str(self.dtype).rpartition(".")[2]
        return (
            f"SparseTensor(shape={self.shape}, nnz={self.nnz}, dtype={dtype}, "
            f"unlisted={self.unlisted!r})"
        )


def _foreign_parts(array: Any) -> tuple[Any, Array] | None:
    """Return the coordinates and values of another library's sparse array."""
    if hasattr(array, "nnz") and hasattr(array, "tocoo"):
        entries = array.tocoo()
        columns = entries.coords if hasattr(entries, "coords") else (entries.row, entries.col)
        return backend_of(columns[0]).xp.stack(columns).mT, entries.data
    if hasattr(array, "nnz") and hasattr(array, "asformat"):
        entries = array.asformat("coo")
        return entries.coords.T, entries.data
    values = array.data if hasattr(array, "nse") else array
    if not array_api_compat.is_array_api_obj(values):
        return None
    return backend_of(values).sparse_parts(array)


def as_sparse(data: Any) -> SparseTensor | None:
    """Return sparse data of any library as our own, or None for dense data."""
    if isinstance(data, SparseTensor):
        return data
    layout = str(getattr(data, "layout", ""))
    is_sparse = hasattr(data, "nnz") or hasattr(data, "nse") or "sparse" in layout
    return SparseTensor.from_sparse(data) if is_sparse else None
