"""A parametric factor that the user defines."""

import math
from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np

from polyad.algebra.arguments import as_floating, require_memory
from polyad.algebra.implicit import adjoint
from polyad.backend import Array, backend_of, record, static
from polyad.constraints.base import squares
from polyad.constraints.form import Form, Linearised, Shape, matching, real_part, unit_on_host


class _Guess:
    """A host array that compiled code treats as a constant, and the steps of its differences."""

    def __init__(self, values: Any) -> None:
        self.values, self.shape, self.size = values.ravel(), values.shape, values.size
        self.steps: list[float] = []

    def __array__(self, dtype: Any = None, copy: Any = None) -> Any:
        return np.array(self.values.reshape(self.shape), dtype)

    def __repr__(self) -> str:
        return repr(np.asarray(self))


@record
class Parametric(Form):
    """Your own form of a factor. ``fit.parameters[mode]`` holds the fitted parameters.

    Parameters
    ----------
    function : callable
        Takes a NumPy array like `start`, and returns the (size, rank) factor as one. It must be
        smooth: its derivatives come from differences, at two calls for each parameter.
    start : array
        A first guess of the real parameters. The fit finds the minimum nearest to it.

    Examples
    --------
    >>> t = np.arange(9.0)[:, None]
    >>> peak = pa.Parametric(lambda centres: np.exp(-((t - centres) ** 2) / 4), [3.5])
    >>> X = np.exp(-((t - 4.2) ** 2) / 4) * [1, 2]
    >>> pa.cp(X, 1, constraints={0: peak}).parameters[0].round(6)
    array([4.2])
    """

    function: Callable[[Any], Any] = static()
    start: Any = static()
    tells_columns_apart: ClassVar[bool] = True
    calls_user: ClassVar[bool] = True

    def __post_init__(self) -> None:
        start = as_floating(self.start, "Parametric's start")
        start = np.array(backend_of(start).to_numpy(start))
        if not callable(self.function) or np.iscomplexobj(start) or not np.isfinite(start).all():
            raise TypeError("Parametric takes a function, and finite real parameters to start from")
        vars(self)["start"] = _Guess(start.astype(float))

    def _on_host(self, parameters: Any) -> Any:
        return np.asarray(self.function(parameters.real.astype(float).reshape(self.start.shape)))

    def check(self, shape: Shape, like: Array) -> None:
        """Refuse a function that does not give the factor."""
        found = self._on_host(self.start.values)
        if found.shape != shape or not np.isfinite(found).all():
            raise ValueError(
                f"Parametric's function must be finite, of shape {shape}; got {found.shape}"
            )
        if np.iscomplexobj(found) and not backend_of(like).is_complex(like):
            raise TypeError("Parametric's function is complex and the data is real")
        require_memory((3, *shape, self.start.size), like, "the derivative of Parametric")
        self.start.steps = [self._step(at, found) for at in range(self.start.size)]

    def _step(self, at: int, first: Any) -> float:
        """Return a change of one parameter that changes the factor by about a millionth."""
        point, size = self.start.values, np.abs(first).max() or 1
        step = 1e-6 * (abs(point[at]) or 1)
        for _ in range(10):
            moved = self._on_host(point + step * (np.arange(len(point)) == at))
            change = np.nan_to_num(np.abs(moved - first).max() / size, nan=1)
            if 1e-7 < change < 1e-5:
                break
            step *= np.clip(1e-6 / (change + 1e-300), 1e-3, 1e3)
        return float(step) if change else 1e-6 * (abs(point[at]) or 1)

    def arrangement(self, factor: Any) -> Any:
        """Put each column where the first guess is most like it."""
        return matching(
            unit_on_host(self._on_host(self.start.values)).conj().T @ unit_on_host(factor)
        )

    def estimate(self, factor: Any, signal: Any) -> Any:
        """Return the first guess."""
        return self.start.values

    def factor(self, parameters: Array, shape: Shape) -> Array:
        """Call the function."""
        backend = backend_of(parameters)
        return backend.from_numpy(self._on_host(backend.to_numpy(parameters)), parameters)

    def linearised(self, parameters: Array, factor: Array) -> Linearised:
        """Return the derivative by central differences."""
        backend = backend_of(factor)
        point, columns = backend.to_numpy(parameters).real.astype(float), []
        for at, wanted in enumerate(self.start.steps):
            # A step that the parameter can take exactly.
            step = (abs(point[at]) + max(wanted, 4 * np.spacing(abs(point[at])))) - abs(point[at])
            shift = step * (np.arange(len(point)) == at)
            columns.append(
                (self._on_host(point + shift) - self._on_host(point - shift)) / (2 * step)
            )
        slopes = backend.from_numpy(np.reshape(columns, (len(point), -1)).T, factor)
        sums = backend.xp.sum(backend.xp.reshape(squares(slopes), (*factor.shape, -1)), axis=0)
        return Linearised(
            lambda step: backend.reshape(slopes @ step, factor.shape),
            lambda gradient: real_part(
                adjoint(slopes) @ backend.xp.reshape(gradient, (math.prod(factor.shape),))
            ),
            lambda weights: weights @ sums,
        )

    def reported(self, parameters: Array, factor: Array) -> Array:
        """Return the parameters, in the shape of the first guess."""
        backend = backend_of(parameters)
        return backend.xp.reshape(backend.real(parameters), self.start.shape)
