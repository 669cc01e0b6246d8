"""Moving arrays between libraries, devices and dtypes."""

from collections.abc import Callable
from typing import Any

import array_api_compat
import numpy as np

from polyad.algebra.arguments import as_choice, as_floating
from polyad.backend import Array, backend_of, library_name, sample_of

_REAL = {
    "float32": "float32",
    "float64": "float64",
    "complex64": "float32",
    "complex128": "float64",
}


def dtype_name(dtype: Any) -> str:
    """Return the name of any library's dtype."""
    if isinstance(dtype, type) or hasattr(dtype, "dtype"):
        return str(np.dtype(dtype))
    return str(dtype).rpartition(".")[2]


def _sample(library: Any, like: Array) -> Array:
    if library is None or array_api_compat.is_array_api_obj(library):
        return like if library is None else as_floating(library, "the array to match")
    name = getattr(library, "__name__", library)
    if not isinstance(name, str):
        raise TypeError(f"library must be a name such as 'torch', or an array; got {library!r}")
    name = name.partition(".")[0]
    if name == library_name(backend_of(like).xp):
        return like
    try:
        return sample_of(name)
    except (ImportError, AttributeError) as error:
        advice = "give a device as device=" if name.startswith(("cpu", "cuda")) else "install it"
        raise ValueError(f"cannot load an array library {name!r} ({error}); {advice}") from None


def mover(like: Array, library: Any, device: Any, dtype: Any) -> Callable[[Array, bool], Array]:
    """Return what moves each array of a model whose first is `like`. Real weights stay real."""
    source, sample = backend_of(like), _sample(library, like)
    target, own = backend_of(sample), dtype_name(like.dtype)
    if dtype is None and array_api_compat.is_array_api_obj(library):
        dtype = np.result_type(
            dtype_name(sample.dtype), "complex64" if own[0] == "c" else "float32"
        )
    name = as_choice(own if dtype is None else dtype_name(dtype), _REAL, "dtype")
    if source.is_complex(like) and name == _REAL[name]:
        raise TypeError(f"a complex model cannot become {name}; use a complex dtype")
    if device is not None:
        sample = target.moved(target.from_numpy(np.zeros(1), sample), device)
    if np.dtype(_REAL[name]) > np.dtype(dtype_name(target.widest("real floating", sample))):
        raise ValueError(
            f"{library_name(target.xp)} has no {name} on this device or with these settings; "
            "ask for single precision with dtype="
        )

    def move(array: Array, is_weights: bool) -> Array:
        kind = _REAL[name] if is_weights and not source.is_complex(array) else name
        narrows = np.dtype(_REAL[name]) < np.dtype(_REAL[own])
        if narrows and not source.hides_values(array):
            peak, limits = float(source.xp.max(abs(source.detach(array)))), np.finfo(np.float32)
            if peak > float(limits.max) or 0 < peak < float(limits.smallest_normal):
                raise ValueError(f"the model holds {peak:.1e}, beyond {name}; rescale it first")
        if source is not target:
            return target.from_numpy(source.to_numpy(array), sample, getattr(target.xp, kind))
        array = target.xp.astype(array, getattr(target.xp, kind), copy=False)
        where = target.device(sample)
        return array if where in (None, target.device(array)) else target.moved(array, where)

    return move
