"""Calling the same thing in TensorLy and in its stand-in."""

import functools
import importlib
import warnings

import numpy as np
from numpy.testing import assert_allclose

with warnings.catch_warnings(action="ignore"):
    import tensorly
    import tensorly.preprocessing

import polyad.compat.tensorly as ours


def module(root, path):
    return importlib.import_module(f"{root.__name__}.{path}") if path else root


def moved(xp, value):
    if isinstance(value, list | tuple):
        return type(value)(moved(xp, each) for each in value)
    return xp.put(value) if isinstance(value, np.ndarray) else value


def fetched(xp, value):
    """Return a result as nested lists of host arrays."""
    if isinstance(value, list | tuple) or hasattr(value, "to_tensor"):
        return [fetched(xp, each) for each in value]
    return xp.get(value) if xp and ours.is_tensor(value) else value


def both(xp, path, *arguments, **options):
    """Return our result on the library under test, and TensorLy's on NumPy."""
    place, _, name = path.rpartition(".")
    mine = getattr(module(ours, place), name)(
        *moved(xp, arguments), **{key: moved(xp, value) for key, value in options.items()}
    )
    copied = functools.partial(moved, type("Copies", (), {"put": np.copy}))
    with warnings.catch_warnings(action="ignore"):
        peer = getattr(module(tensorly, place), name)(*copied(arguments), **options)
    return fetched(xp, mine), fetched(None, peer)


def assert_same(mine, peer, atol=1e-10):
    if isinstance(peer, list):
        for pair in zip(mine, peer, strict=True):
            assert_same(*pair, atol)
    else:
        assert np.shape(mine) == np.shape(peer)
        assert_allclose(mine, peer, rtol=0, atol=atol)
