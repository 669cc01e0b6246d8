"""TensorLy's array functions. Those that create follow `set_backend`, and the rest their input."""

from math import e, inf, nan, pi
from typing import Any

from polyad.compat.tensorly.backend import _functions
from polyad.compat.tensorly.backend._creation import (
    arange,
    backend_context,
    check_random_state,
    chosen,
    context,
    eps,
    eye,
    finfo,
    gamma,
    get_backend,
    is_tensor,
    ones,
    randn,
    set_backend,
    tensor,
    to_numpy,
    zeros,
)

_DTYPES = ("int32", "int64", "float32", "float64", "complex64", "complex128")


def __getattr__(name: str) -> Any:
    if name in _DTYPES:
        return getattr(chosen(), name)
    if name == "backend_name":
        return get_backend()
    if name in _functions.BY_NAME:
        return _functions.BY_NAME[name]
    raise AttributeError(f"polyad.compat.tensorly has no {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *_DTYPES, *_functions.BY_NAME, "backend_name"})
