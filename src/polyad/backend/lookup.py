"""Finding the backend of an array."""

import contextlib
import functools
import importlib
import sys
from collections.abc import Callable
from typing import Any, cast

import array_api_compat

from polyad.backend.base import Backend
from polyad.backend.records import Array, Function

BY_TYPE: dict[type, Backend] = {}


def backend_of(array: Array) -> Backend:
    """Return the backend of an array's library."""
    try:
        return BY_TYPE[type(array)]
    except KeyError:
        xp = array_api_compat.array_namespace(array)
        return BY_TYPE.setdefault(type(array), _load(xp))


def sample_of(library: str) -> Array:
    """Return an array of the library with some name, which is imported."""
    module = importlib.import_module(library)
    return getattr(module, "numpy", module).zeros(1)


def library_name(xp: Any) -> str:
    """Return the top-level module of the library behind a namespace."""
    return str(xp.__name__).removeprefix("array_api_compat.").partition(".")[0]


def compiled(*constants: int) -> Callable[[Function], Function]:
    """Decorate a pure function, so that the backend of its first array compiles it."""

    def decorate(function: Function) -> Function:
        @functools.wraps(function)
        def run(*arguments: Any) -> Any:
            first = arguments[0]
            while isinstance(first, tuple | list):
                first = first[0]
            backend = getattr(first, "backend", None) or backend_of(first)
            return backend.compile(function, constants)(*arguments)

        return cast(Function, run)

    return decorate


@functools.cache
def _load(xp: Any) -> Backend:
    from importlib import metadata

    registered = metadata.entry_points(group="polyad.backends")
    if not registered:
        raise ImportError(
            "polyad's backends are not registered, because the package is not installed; "
            "run 'pip install .' or 'pip install -e .' in its folder"
        )
    # A library in use may be handed models of another's arrays, and must know them as records.
    for entry in registered:
        if entry.name in sys.modules and entry.name != library_name(xp):
            with contextlib.suppress(ImportError):
                entry.load()
    name = library_name(xp)
    claims = {entry.value: entry for entry in registered.select(name=name)}
    if len(claims) > 1:
        owners = sorted(entry.dist.name if entry.dist else key for key, entry in claims.items())
        raise ImportError(f"{' and '.join(owners)} both provide a {name} backend; uninstall one")
    backend: Backend = claims.popitem()[1].load()(xp) if claims else Backend(xp)
    return backend
