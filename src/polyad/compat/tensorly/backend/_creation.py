"""The chosen library, and the functions that make its arrays."""

import contextlib
import numbers
import threading
from collections.abc import Iterator
from typing import Any

import array_api_compat
import numpy as np

from polyad.algebra.arguments import as_choice
from polyad.backend import Array, backend_of, sample_of

_LIBRARIES = {"numpy": "numpy", "pytorch": "torch", "jax": "jax", "cupy": "cupy"}
_everywhere, _in_thread = {"name": "numpy"}, threading.local()


def get_backend() -> str:
    """Return the name of the library whose arrays are created."""
    return str(getattr(_in_thread, "name", _everywhere["name"]))


def set_backend(backend: str, local_threadsafe: bool = False) -> None:
    """Choose the library whose arrays are created, for all threads or for this one."""
    sample_of(_LIBRARIES[as_choice(backend, _LIBRARIES, "backend")])
    vars(_in_thread).clear()
    (vars(_in_thread) if local_threadsafe else _everywhere)["name"] = backend


@contextlib.contextmanager
def backend_context(backend: str, local_threadsafe: bool = False) -> Iterator[None]:
    """Choose that library for a while."""
    saved = [(each, dict(each)) for each in (vars(_in_thread), _everywhere)[: 2 - local_threadsafe]]
    set_backend(backend, local_threadsafe)
    try:
        yield
    finally:
        for each, before in saved:
            each.clear()
            each.update(before)


def chosen() -> Any:
    """Return that library's namespace."""
    return backend_of(sample_of(_LIBRARIES[get_backend()])).xp


def is_tensor(tensor: Any) -> bool:
    """Return whether something is an array, of any library."""
    return array_api_compat.is_array_api_obj(tensor) and not isinstance(tensor, np.generic)


def to_numpy(tensor: Any) -> Any:
    """Return a copy on the host."""
    return np.array(backend_of(tensor).to_numpy(tensor) if is_tensor(tensor) else tensor)


def context(tensor: Array) -> dict[str, Any]:
    """Return the keywords that create an array like another."""
    found = {"dtype": tensor.dtype}
    if hasattr(tensor, "requires_grad"):
        found |= {"device": tensor.device, "requires_grad": tensor.requires_grad}
    return found


def _made(name: str, *arguments: Any, requires_grad: bool = False, **options: Any) -> Array:
    array = getattr(chosen(), name)(*arguments, **options)
    return array.requires_grad_() if requires_grad else array


def tensor(data: Any, dtype: Any = None, **kwargs: Any) -> Array:
    """Return a copy of some data as an array."""
    if is_tensor(data) and backend_of(data).xp is chosen():
        data = backend_of(data).detach(data)
    elif is_tensor(data):
        data = to_numpy(data)
    return _made("asarray", data, dtype=dtype, copy=True, **kwargs)


def zeros(shape: Any, dtype: Any = None, **kwargs: Any) -> Array:
    """Return zeros."""
    return _made("zeros", shape, dtype=dtype, **kwargs)


def ones(shape: Any, dtype: Any = None, **kwargs: Any) -> Array:
    """Return ones."""
    return _made("ones", shape, dtype=dtype, **kwargs)


def eye(N: int, M: int | None = None, **kwargs: Any) -> Array:
    """Return an identity matrix."""
    return _made("eye", N, M, **kwargs)


def arange(start: Any = 0, stop: Any = None, step: Any = 1, **kwargs: Any) -> Array:
    """Return evenly spaced numbers."""
    return _made("arange", start, stop, step or 1, **kwargs)


def finfo(dtype: Any) -> Any:
    """Return the limits of a floating dtype."""
    library = type(dtype).__module__.partition(".")[0]
    known = library in _LIBRARIES.values()
    return backend_of(sample_of(library if known else "numpy")).xp.finfo(dtype)


def eps(dtype: Any) -> Any:
    """Return the machine epsilon of a dtype."""
    return finfo(dtype).eps


def check_random_state(seed: Any) -> np.random.RandomState:
    """Return a `RandomState`: NumPy's global one for None. A `Generator` lends its stream."""
    if isinstance(seed, np.random.Generator):
        return np.random.RandomState(seed.bit_generator)
    if isinstance(seed, numbers.Integral):
        return np.random.RandomState(int(seed))
    if seed is not None and not isinstance(seed, np.random.RandomState):
        raise ValueError(f"a seed must be None, an integer or a RandomState; got {seed!r}")
    return seed or np.random.mtrand._rand


def randn(shape: Any, seed: Any = None, **context: Any) -> Array:
    """Return standard normal entries."""
    return tensor(check_random_state(seed).standard_normal(shape), **context)


def gamma(
    shape: Any, scale: Any = 1.0, size: Any = None, seed: Any = None, **context: Any
) -> Array:
    """Return entries from a gamma distribution."""
    return tensor(check_random_state(seed).gamma(shape, scale, size), **context)
