"""Fixing the scales and signs that a factorisation leaves free."""

from polyad.backend import Array, backend_of


def scaled_to_one(array: Array, axis: int | None = None) -> tuple[Array, Array]:
    """Split an array into one whose largest magnitude is 1, or 0, and that magnitude.

    Squares of the first neither overflow nor vanish.
    """
    backend = backend_of(array)
    xp = backend.xp
    peak = backend.detach(xp.max(xp.abs(array), axis=axis))
    peak = xp.where(peak > 0, peak, xp.ones_like(peak))
    return array / peak, peak


def safe_root(squares: Array) -> Array:
    """Return square roots, whose derivative at zero is zero and not infinite."""
    xp = backend_of(squares).xp
    return xp.where(squares <= 0, 0.0, xp.sqrt(xp.where(squares <= 0, 1.0, squares)))


def unit_columns(factor: Array) -> tuple[Array, Array]:
    """Return columns of length one, or zero, and their lengths."""
    backend = backend_of(factor)
    xp = backend.xp
    factor, peaks = scaled_to_one(factor, axis=0)
    lengths = xp.sqrt(xp.sum(backend.real(factor * backend.conj(factor)), axis=0))
    return factor / xp.where(lengths > 0, lengths, xp.ones_like(lengths)), lengths * peaks


def leading_phases(factor: Array) -> Array:
    """Return the sign, or phase, of each column's largest entry; 1 for a column of zeros."""
    xp = backend_of(factor).xp
    rows = xp.argmax(xp.abs(factor), axis=0)[None, :]
    return phases_of(xp.take_along_axis(factor, rows, axis=0)[0, :])


def phases_of(values: Array) -> Array:
    """Return the sign, or phase, of each value; 1 for zero."""
    xp = backend_of(values).xp
    values = xp.where(values == 0, xp.ones_like(values), values)
    return values / xp.abs(values)
