"""Choices by value that are made on the device, so that a step needs no branch."""

import functools

import numpy as np

from polyad.backend import Array, T, backend_of, zip_arrays


def ratio(above: Array, below: Array) -> Array:
    """Return a quotient, or zero where the divisor is not positive."""
    xp = backend_of(below).xp
    usable = below > float(xp.finfo(below.dtype).smallest_normal) * 100
    return xp.where(usable, above / xp.where(usable, below, 1.0), 0.0)


def either(test: Array, first: T, second: T) -> T:
    """Return one of two arrays, or of two trees of them."""
    if type(test) is np.bool_:
        # On the host a branch is free, and saves the copies.
        return first if test else second
    return zip_arrays(functools.partial(backend_of(test).xp.where, test), first, second)
