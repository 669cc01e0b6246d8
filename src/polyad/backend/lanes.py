"""Arrays with a hidden first axis, so that code written for one tensor runs on a batch.

Each place along that axis is a lane. An array with one lane is the same in all.
"""

import functools
import operator
import types
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, cast

from polyad.backend.records import Array

_ENTRYWISE = """abs add astype clip conj empty_like exp floor full_like imag isfinite isnan log log2
maximum minimum multiply ones_like real sin sqrt where zeros_like"""
_REDUCING = "all any argmax max mean min prod sum"
_ALONG_AN_AXIS = "argsort cumulative_sum roll sort"
_CREATING = "arange asarray empty eye full ones zeros"
_UNCHANGED = """__array_namespace_info__ __name__ bool complex64 complex128 finfo float32 float64
int32 isdtype"""
_BINARY = "add and mul or pow sub truediv"
_ONE_SIDED = "abs eq ge gt invert le lt ne neg"


def _shifted(axis: Any) -> Any:
    return tuple(map(_shifted, axis)) if isinstance(axis, tuple) else axis + (axis >= 0)


class Lanes:
    """An array of some library, less its first axis. Each library has its own subclass."""

    __slots__ = ("raw",)
    __array_ufunc__ = None
    namespace: ClassVar["Namespace"]

    def __init__(self, raw: Array) -> None:
        self.raw = raw

    def __array_namespace__(self, api_version: str | None = None) -> "Namespace":
        return self.namespace

    shape = property(lambda self: tuple(self.raw.shape[1:]))
    ndim = property(lambda self: self.raw.ndim - 1)
    dtype = property(lambda self: self.raw.dtype)
    mT = property(lambda self: type(self)(self.raw.mT))

    def __getitem__(self, key: Any) -> "Lanes":
        return type(self)(self.raw[(slice(None), *(key if isinstance(key, tuple) else (key,)))])

    def __matmul__(self, other: "Lanes") -> "Lanes":
        if self.ndim == 1:
            return (self[None, :] @ other)[(..., 0, slice(None))[: other.ndim + 1]]
        if other.ndim == 1:
            return (self @ other[:, None])[..., 0]
        return cast(Lanes, self.namespace.entrywise(operator.matmul, self, other))

    def __bool__(self) -> bool:
        raise TypeError("the value of a batch cannot be read, since each member has its own")


def _operator(name: str, flip: int) -> Callable[..., Lanes]:
    function = getattr(operator, f"__{name}__")
    return lambda *operands: operands[0].namespace.entrywise(function, *operands[::flip])


for _name in (*_BINARY.split(), *_ONE_SIDED.split()):
    setattr(Lanes, f"__{_name}__", _operator(_name, 1))
for _name in _BINARY.split():
    setattr(Lanes, f"__r{_name}__", _operator(_name, -1))


class Namespace:
    """The functions of the array API that polyad calls, on the `Lanes` of one library."""

    def __init__(self, xp: Any) -> None:
        self._xp = xp
        self.wrap: type[Lanes] = type("Lanes", (Lanes,), {"__slots__": (), "namespace": self})

        def adapted(module: Any, names: str, rule: Any) -> dict[str, Any]:
            return {name: functools.partial(rule, getattr(module, name)) for name in names.split()}

        vars(self).update(
            {name: getattr(xp, name) for name in _UNCHANGED.split()},
            **adapted(xp, _ENTRYWISE, self.entrywise),
            **adapted(xp, _REDUCING, self._reduce),
            **adapted(xp, _ALONG_AN_AXIS, self._along),
            **adapted(xp, _CREATING, self._create),
            **adapted(xp, "concat stack", self._join),
        )
        self.linalg = types.SimpleNamespace(
            **adapted(xp.linalg, "diagonal eigh qr svd svdvals", self.entrywise)
        )
        self.fft = types.SimpleNamespace(**adapted(xp.fft, "fft ifft irfft rfft", self._along))

    def entrywise(self, function: Callable[..., Any], *operands: Any, **options: Any) -> Any:
        """Call a function that broadcasts over leading axes."""
        order = max(each.ndim for each in operands if isinstance(each, Lanes))
        raws = (self._raised(each, order) if isinstance(each, Lanes) else each for each in operands)
        result = function(*raws, **options)
        return tuple(map(self.wrap, result)) if isinstance(result, tuple) else self.wrap(result)

    def _raised(self, array: Lanes, order: int) -> Array:
        missing = order - array.ndim
        return array.raw[(slice(None), *[None] * missing, ...)] if missing else array.raw

    def spread(self, array: Lanes, count: int) -> Array:
        """Return the library's own array, with so many lanes."""
        same = array.raw.shape[0] == count
        return array.raw if same else self._xp.broadcast_to(array.raw, (count, *array.shape))

    def _together(self, arrays: Sequence[Lanes]) -> list[Array]:
        count = max(each.raw.shape[0] for each in arrays)
        return [self.spread(each, count) for each in arrays]

    def _reduce(self, function: Any, array: Lanes, axis: Any = None, **options: Any) -> Lanes:
        if axis is None:
            array, axis = self.reshape(array, (-1,)), 0
        return self._along(function, array, axis=axis, **options)

    def _along(self, function: Any, array: Lanes, *rest: Any, axis: Any = -1, **more: Any) -> Lanes:
        return self.wrap(function(array.raw, *rest, axis=_shifted(axis), **more))

    def _create(self, function: Any, *arguments: Any, **options: Any) -> Lanes:
        return self.wrap(function(*arguments, **options)[None, ...])

    def _join(self, function: Any, arrays: Sequence[Lanes], axis: int = 0) -> Lanes:
        return self.wrap(function(self._together(arrays), axis=_shifted(axis)))

    def result_type(self, *arrays: Any) -> Any:
        """Return the dtype of a mixture."""
        return self._xp.result_type(*(a.dtype if isinstance(a, Lanes) else a for a in arrays))

    def reshape(self, array: Lanes, shape: tuple[int, ...]) -> Lanes:
        """Reshape each lane."""
        return self.wrap(self._xp.reshape(array.raw, (array.raw.shape[0], *shape)))

    def permute_dims(self, array: Lanes, axes: tuple[int, ...]) -> Lanes:
        """Permute each lane's axes."""
        return self.wrap(self._xp.permute_dims(array.raw, (0, *_shifted(tuple(axes)))))

    def broadcast_to(self, array: Lanes, shape: tuple[int, ...]) -> Lanes:
        """Broadcast each lane."""
        raw = self._raised(array, len(shape))
        return self.wrap(self._xp.broadcast_to(raw, (raw.shape[0], *shape)))

    def flip(self, array: Lanes, axis: Any = None) -> Lanes:
        """Reverse each lane."""
        axis = tuple(range(array.ndim)) if axis is None else axis
        return self._along(self._xp.flip, array, axis=axis)

    def take_along_axis(self, array: Lanes, indices: Lanes, axis: int) -> Lanes:
        """Gather within each lane."""
        raws = self._together([array, indices])
        return self.wrap(self._xp.take_along_axis(*raws, axis=_shifted(axis)))

    def take(self, array: Lanes, indices: Lanes, axis: int = 0) -> Lanes:
        """Select within each lane."""
        if indices.raw.shape[0] == 1:
            return self._along(self._xp.take, array, indices.raw[0, :], axis=axis)
        indices = indices[(..., *[None] * (array.ndim - 1 - axis))]
        shape = (*array.shape[:axis], indices.shape[0], *array.shape[axis + 1 :])
        return self.take_along_axis(array, self.broadcast_to(indices, shape), axis)
