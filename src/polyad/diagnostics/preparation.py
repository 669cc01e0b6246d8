"""Centring and scaling by mode (Bro and Smilde, 2003), and undoing them."""

import dataclasses
from typing import Any

from polyad.algebra.arguments import as_floating, as_like, as_modes
from polyad.algebra.labels import Labels, numbered
from polyad.algebra.scaling import scaled_to_one
from polyad.backend import Array, backend_of
from polyad.constraints.base import squares
from polyad.data.labelled import Labelled, aligned, dense_values, unlabelled
from polyad.engine.driver import announce
from polyad.errors import ConvergenceWarning
from polyad.methods.calls import Given


def _treated(array: Array, offset: Array, divisor: Array) -> Array:
    rest = array - offset
    rest /= divisor
    return rest


@dataclasses.dataclass(frozen=True)
class Standardization:
    """The `offset` that was subtracted from some data, and the `divisor` that followed.

    Both broadcast against the data, and against new samples if they have size 1 in that mode.
    """

    offset: Array
    divisor: Array
    labels: Labels | None = None

    def _applied(self, data: Any, function: Any) -> Any:
        own, labels = unlabelled(data)[1], self.labels
        sizes = list(map(max, self.offset.shape, self.divisor.shape))
        if own is not None and labels is not None and sorted(own.names) == sorted(labels.names):
            # A mode along which nothing varies may have other samples.
            each = zip(labels.names, labels.axes, sizes, strict=True)
            labels = Labels(labels.names, tuple(a if n > 1 else own[name] for name, a, n in each))
        array = as_floating(dense_values(aligned(data, labels, "data")), "data")
        pairs = zip(sizes, array.shape, strict=False)
        if array.ndim != self.offset.ndim or any(n not in (1, size) for n, size in pairs):
            wanted = ", ".join("any" if n == 1 else str(n) for n in sizes)
            raise ValueError(f"data must have shape ({wanted}); got {tuple(array.shape)}")
        parts = (as_like(v, array, "data", keep_complex=True) for v in (self.offset, self.divisor))
        result = function(array, *parts)
        return result if own is None else Labelled(result, labels or own)

    def apply(self, data: Any) -> Any:
        """Treat other data in the same way."""
        return self._applied(data, _treated)

    def inverse(self, data: Any) -> Any:
        """Return treated data, or a model of it, as a dense tensor in the original units."""
        return self._applied(data, lambda array, offset, divisor: array * divisor + offset)


def _mean(values: Array, seen: Array | None, axes: tuple[int, ...]) -> Array:
    """Return the mean over what is seen, or with None over all. `values` may be broadcast."""
    backend = backend_of(values)
    if seen is None:
        return backend.xp.mean(values, axis=axes, keepdims=True)
    count = backend.xp.sum(seen, axis=axes, keepdims=True)
    return backend.xp.sum(seen * values, axis=axes, keepdims=True) / backend.at_least(count, 1.0)


def _spread(rest: Array, seen: Array | None, axes: tuple[int, ...]) -> Array:
    """Return the root mean square over what is seen."""
    backend = backend_of(rest)
    if seen is None and rest.ndim - 1 in axes:
        # Products along the last axis need no array of squares.
        each = backend.real(backend.xp.vecdot(rest, rest))[..., None] / rest.shape[-1]
        return backend.xp.sqrt(_mean(each, None, axes))
    return backend.xp.sqrt(_mean(squares(rest), seen, axes))


def _settled(array: Array, center: Any, scale: Any) -> tuple[Array, Array]:
    """Return the offset and the divisor. Each mode disturbs the others, so they take turns."""
    backend = backend_of(array)
    xp, eps, holes = backend.xp, float(backend.xp.finfo(array.dtype).eps), backend.xp.isnan(array)
    seen = xp.astype(~holes, backend.real_like(array).dtype) if bool(xp.any(holes)) else None
    array, peak = scaled_to_one(array if seen is None else xp.where(holes, 0.0, array))
    offset = zero = xp.zeros_like(array[(slice(1),) * array.ndim])
    divisor = backend.real(offset) + 1
    # Scaling within one mode leaves the means along another at zero.
    once = len(center) <= 1 and len(scale) <= 1 and not set(center) & set(scale)
    drift = min(eps * sum(array.shape[mode] for mode in center), 0.5)
    for _ in range(1000):
        change, before = 0.0, offset
        for mode in center:
            if divisor.shape[mode] == 1:
                step = _mean(array if offset is zero else array - offset, seen, (mode,))
            else:
                share = backend.at_least(_mean(1 / divisor, seen, (mode,)), eps**2)
                step = _mean(_treated(array, offset, divisor), seen, (mode,)) / share
            offset = offset + step
            # A step below the offset's own rounding cannot be taken, however often it is tried.
            left = abs(step) - eps * _mean(abs(offset), None, (mode,))
            change = max(change, float(xp.max(left / divisor)))
        for mode in scale:
            others = tuple(at for at in range(array.ndim) if at != mode)
            spread = _spread(_treated(array, offset, divisor), seen, others)
            # A slice that is constant but for rounding is not blown up.
            floor = 30 * eps * xp.sqrt(_mean(squares(offset / divisor), seen, others))
            # Nor is what a long sum has left of its mean: that is first centred again.
            doubt = drift * xp.sqrt(_mean(squares((offset - before) / divisor), None, others))
            if bool(xp.any((spread > floor) & (spread < doubt))):
                change, once = 1.0, False
                break
            spread = xp.where(spread > floor, spread, 1.0)
            divisor, change = divisor * spread, max(change, float(xp.max(abs(spread - 1))))
        # A second round removes what a large mean has left by rounding.
        if change < eps**0.6 or (
            once and eps < 1e-10 and bool(xp.all(abs(offset) <= 1e3 * divisor))
        ):
            break
    else:
        announce([ConvergenceWarning("centring and scaling in these modes do not settle together")])
    return offset * peak, divisor * peak if scale else divisor


def standardize(data: Any, center: Any = None, scale: Any = None, *, mask: Any = None) -> Any:
    """Centre across some modes, and scale within others. Missing entries stay NaN.

    Parameters
    ----------
    data : array or labelled data
    center : mode or modes, optional
        Each fibre along these gets a mean of zero. Usually the samples.
    scale : mode or modes, optional
        Each slice of these gets a root mean square of one. Usually the variables.
    mask : array, optional
        As in `cp`.

    Returns
    -------
    treated : dense array, or Labelled
    standardization : Standardization
        Its `inverse` undoes the treatment, and `apply` gives it to new samples.

    Examples
    --------
    >>> treated, how = pa.standardize([[1, 10], [3, 50]], center=0, scale=1)
    >>> treated.round(6).tolist(), how.inverse(treated).round(6).tolist()
    ([[-1.0, -1.0], [1.0, 1.0]], [[1.0, 10.0], [3.0, 50.0]])
    """
    given = Given.of(data, mask, None)
    array = as_floating(dense_values(given.data), "data")
    given._replace(data=array).checked()
    modes = [
        as_modes(() if v is None else numbered(v, given.labels), array.ndim, name)
        for name, v in (("center", center), ("scale", scale))
    ]
    if not any(modes):
        raise ValueError("give the modes to center across, or to scale within, or both")
    backend = backend_of(array)
    if given.mask is not None:
        array = backend.xp.where(as_like(given.mask, array, "mask") == 0, backend.xp.nan, array)
    with backend.numerics(array):
        how = Standardization(*_settled(array, *modes), given.labels)
        return how.apply(Labelled(array, given.labels) if given.labels else array), how
