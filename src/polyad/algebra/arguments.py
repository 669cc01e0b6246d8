"""Checks that turn a caller's arguments into the values that the rest of the library assumes."""

import math
import numbers
import operator
import os
from collections.abc import Iterable, Sequence
from typing import Any

import array_api_compat
import numpy as np

from polyad.backend import Array, backend_of, library_name
from polyad.errors import TooLargeError

_FLOATING = frozenset(map(np.dtype, (np.float64, np.float32, np.complex128, np.complex64)))


def _is_plain(value: Any) -> bool:
    """Return whether a value is the usual NumPy array, which needs none of the slower checks."""
    return type(value) is np.ndarray and value.dtype in _FLOATING and value.flags.aligned


def as_array(value: Any, name: str) -> Array:
    """Return a dense numerical array, from an array of any library or from nested lists."""
    if _is_plain(value):
        return value
    if np.ma.is_masked(value):
        raise ValueError(f"{name} has masked entries; fill them first, with {name}.filled(...)")
    if hasattr(value, "nnz"):
        raise TypeError(f"{name} is a sparse {type(value).__name__}; convert it to a dense array")
    if hasattr(value, "__dask_graph__") and value.__dask_graph__() is not None:
        raise TypeError(
            f"{name} is a Dask {type(value).__name__}. Only cp, tucker and tensor_train take their "
            "data in blocks, and a DataFrame by way of from_table; for the rest, compute() it"
        )
    if not array_api_compat.is_array_api_obj(value):
        if hasattr(value, "chunks") and hasattr(value, "dtype"):
            size = math.prod(value.shape) * value.dtype.itemsize // 8
            require_memory((size,), np.empty(0), f"{name} in one piece (see the 'dask' extra)")
        try:
            value = np.asarray(value)
        except TooLargeError:
            raise
        except ValueError as error:
            raise ValueError(f"{name} is not a rectangular array of numbers: {error}") from None
    backend = backend_of(value)
    if not hasattr(getattr(backend.xp, "linalg", None), "eigh"):
        library = library_name(backend.xp)
        raise TypeError(
            f"{name} is a {library} array, which lacks linalg.eigh; convert it to NumPy"
        )
    value = backend.adopt(value)
    if isinstance(value, np.ndarray) and value.dtype.kind not in "biufc":
        hint = "; pa.read opens a file" if isinstance(value[()], str | os.PathLike) else ""
        raise TypeError(f"{name} must be an array of numbers, got dtype {value.dtype}{hint}")
    return value


def as_floating(value: Any, name: str) -> Array:
    """Return an array in single or double precision, real or complex."""
    if _is_plain(value):
        return value
    array = as_array(value, name)
    backend = backend_of(array)
    xp = backend.xp
    if array.dtype in (xp.float64, xp.float32, xp.complex128, xp.complex64):
        return array
    if xp.isdtype(array.dtype, ("integral", "bool")):
        return xp.astype(array, backend.widest("real floating", array))
    complex_ = xp.isdtype(array.dtype, "complex floating")
    return xp.astype(array, xp.complex64 if complex_ else xp.float32)


def require_tensor(shape: tuple[int, ...]) -> None:
    """Refuse data of fewer than two modes, or without an entry."""
    if len(shape) < 2:
        raise ValueError(f"data must have two modes or more; got shape {shape}")
    if 0 in shape:
        raise ValueError(f"mode {shape.index(0)} of data is empty; got shape {shape}")


def require_companion(own: Sequence[int], is_complex: bool, name: str, shape: Any) -> None:
    """Refuse a mask or weights that do not suit the data's shape."""
    if own != shape:
        raise ValueError(f"{name} has shape {own}, but data has {shape}; they must be equal")
    if is_complex:
        raise TypeError(f"{name} must be real; got a complex dtype")


def as_companions(values: Iterable[Any], name: str) -> list[Array]:
    """Return floating arrays of one library and dtype. Nested lists follow the arrays."""
    given = list(values)
    if not given:
        raise ValueError(f"{name} is empty; give at least one array")
    if all(_is_plain(value) and value.dtype == given[0].dtype for value in given):
        return given
    arrays = [as_floating(value, f"{name}[{index}]") for index, value in enumerate(given)]
    lists = [not array_api_compat.is_array_api_obj(value) for value in given]
    like = arrays[lists.index(False) if False in lists else 0]
    backend = backend_of(like)
    for index, array in enumerate(arrays):
        if lists[index] and not all(lists):
            arrays[index] = as_like(array, like, name, keep_complex=True)
        elif backend_of(array) is not backend:
            libraries = (library_name(backend_of(each).xp) for each in (like, array))
            raise TypeError(f"{name} mix {' and '.join(libraries)} arrays; use one library")
    dtype = backend.xp.result_type(*arrays)
    return [backend.xp.astype(array, dtype, copy=False) for array in arrays]


def are_together(a: Array, b: Array) -> bool:
    """Return whether two arrays have one library and device. A traced one is on any."""
    backend = backend_of(a)
    if backend_of(b) is not backend:
        return False
    devices = backend.device(a), backend.device(b)
    return devices[0] is None or devices[1] is None or bool(devices[0] == devices[1])


def as_like(value: Any, like: Array, name: str, *, keep_complex: bool = False) -> Array:
    """Return values from any library in the library, device and dtype of another array."""
    array = as_floating(value, name)
    source, target = backend_of(array), backend_of(like)
    dtype = like.dtype
    if source.is_complex(array) and not target.is_complex(like):
        if not keep_complex:
            raise TypeError(f"{name} is complex and the data is real; make both one or the other")
        dtype = target.xp.result_type(dtype, target.xp.complex64)
    if are_together(array, like):
        return target.xp.astype(array, dtype, copy=False)
    return target.from_numpy(source.to_numpy(array), like, dtype)


def as_count(value: Any, name: str, least: int = 1) -> int:
    """Return an integer that is at least `least`."""
    try:
        if isinstance(value, bool | np.bool_):
            raise TypeError
        count = operator.index(value)
    except TypeError:
        raise TypeError(f"{name} must be an integer, {least} or more; got {value!r}") from None
    if count < least:
        raise ValueError(f"{name} must be an integer, {least} or more; got {count}")
    return count


def as_number(value: Any, name: str, least: float = 0, below: float = math.inf) -> float:
    """Return a real number in ``[least, below)``."""
    wanted = f"{name} must be a number, {least:g} or more"
    wanted += f" and below {below:g}" if below < math.inf else ""
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise TypeError(f"{wanted}; got {value!r}")
    if not least <= float(value) < below:
        raise ValueError(f"{wanted}; got {value}")
    return float(value)


def as_mode(value: Any, order: int, name: str = "mode") -> int:
    """Return a mode's number from zero. A negative one counts from the end."""
    wanted = f"{name} must be an integer from {-order} to {order - 1} at order {order}"
    if isinstance(value, bool) or not isinstance(value, numbers.Integral):
        hint = ", and only labelled data has names" * isinstance(value, str)
        raise TypeError(f"{wanted}{hint}; got {value!r}")
    if not -order <= int(value) < order:
        raise ValueError(f"{wanted}; got {value}")
    return int(value) % order


def as_modes(values: Any, order: int, name: str = "modes") -> tuple[int, ...]:
    """Return distinct modes, from one mode or several."""
    values = values.tolist() if isinstance(values, np.ndarray) else values
    several = values if isinstance(values, Iterable) and not isinstance(values, str) else (values,)
    modes = tuple(as_mode(value, order, name) for value in several)
    if len(set(modes)) < len(modes):
        raise ValueError(f"{name} names a mode twice: {modes}; list each mode once")
    return modes


def as_choice(value: Any, choices: Iterable[str], name: str) -> str:
    """Return one of a set of names."""
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}; got {value!r}")
    return value


def as_generator(seed: Any) -> np.random.Generator:
    """Return a NumPy generator, which serves every backend so that all get the same numbers."""
    try:
        return np.random.default_rng(seed)
    except (TypeError, ValueError) as error:
        message = f"seed must be an integer, 0 or more, or a numpy.random.Generator; got {seed!r}"
        raise type(error)(message) from None


def require_memory(shape: Sequence[int], like: Array, what: str) -> None:
    """Refuse an array that is larger than the memory of the device."""
    entries = math.prod(shape)
    if entries < 2**24:
        return
    backend = backend_of(like)
    needed = entries * backend.xp.finfo(like.dtype).bits // (4 if backend.is_complex(like) else 8)
    if needed > (memory := backend.memory(like)):
        size = f"{needed / 10**9:,.1f} GB" if needed < 10**30 else f"2^{needed.bit_length()} bytes"
        raise TooLargeError(
            f"{what} needs {size} for an array of shape {tuple(shape)}, and the device has "
            f"{memory / 1e9:,.1f} GB; ask for something smaller"
        )
