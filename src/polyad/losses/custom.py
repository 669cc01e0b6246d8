"""A loss that the user defines, and the check of any such loss."""

from collections.abc import Callable
from typing import ClassVar

import numpy as np

from polyad.backend import Array, backend_of, record, static
from polyad.losses.base import Loss

Function = Callable[[Array, Array], Array]


@record
class CustomLoss(Loss):
    """Your own loss, given entry by entry.

    Parameters
    ----------
    function, gradient : callable
        Each takes arrays of the data's entries and the model's, in the data's units and library,
        and returns an array of the same shape: the loss, and its derivative by the model's entry.
        A fit first checks that the two agree.
    nonnegative : bool
        Whether the model must be positive. It then has non-negative factors.

    Examples
    --------
    >>> quartic = pa.CustomLoss(lambda x, m: (m - x) ** 4, lambda x, m: 4 * (m - x) ** 3)
    >>> pa.cp([[1, 2], [2, 5]], 1, loss=quartic).loss < 0.01
    True
    """

    function: Function = static()
    gradient: Function = static()
    nonnegative: bool = static(default=False)
    name: ClassVar[str] = "custom"
    calls_user: ClassVar[bool] = True

    def __post_init__(self) -> None:
        if not (callable(self.function) and callable(self.gradient)):
            raise TypeError("CustomLoss takes two functions of the data and the model")

    def value(self, data: Array, model: Array) -> Array:
        """Return the loss of each entry."""
        return self.function(data, model)

    def derivative(self, data: Array, model: Array) -> Array:
        """Return the derivative."""
        return self.gradient(data, model)


def _agrees(loss: Loss, data: Array, size: float) -> bool:
    backend = backend_of(data)
    model = backend.from_numpy(np.linspace(0.31, 0.87, data.shape[0]) * size, data)
    results = [loss.value(data, model * 1.005), loss.value(data, model * 0.995)]
    results.append(loss.derivative(data, model))
    if any(getattr(each, "shape", None) != data.shape for each in results):
        raise ValueError(
            f"the functions of {type(loss).__name__} must return a number for each entry"
        )
    above, below, slopes, model = map(backend.to_numpy, (*results, model))
    change = slopes * model / 100
    rounding = 100 * np.finfo(model.dtype).eps * np.abs(above)
    agree = np.abs(above - below - change) <= 0.02 * np.abs(change) + rounding
    # A kink may lie between the two sides of a few entries.
    return bool(agree.mean() >= 0.7 and not np.all(np.abs(change) < rounding))


def check_derivative(loss: Loss, data: Array, size: float) -> None:
    """Compare the derivative with differences, for models of the data's size or of size one."""
    if not (_agrees(loss, data, size) or _agrees(loss, data, 1.0)):
        raise ValueError(
            f"the gradient of {type(loss).__name__} is not the derivative of its function by the "
            "second argument, or one of them is not finite"
        )
