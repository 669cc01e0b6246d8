"""Saving a fit as it runs, and resuming from what was saved."""

import dataclasses
import math
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from polyad.algebra.arguments import as_number
from polyad.algebra.subspace import random_matrix
from polyad.engine.driver import Controls
from polyad.engine.files import writable
from polyad.engine.fit import Fit, M
from polyad.methods.saving import restore, store


@dataclasses.dataclass(frozen=True)
class Checkpoint:
    """A file that holds a fit so far, for the `checkpoint` of a fit. A path alone does too.

    Parameters
    ----------
    path : str or Path
    seconds : float
        The time between saves.

    Examples
    --------
    >>> import tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     often = pa.Checkpoint(f"{folder}/fit.npz", seconds=5)
    ...     pa.cp([[1, 2], [3, 4]], 1, checkpoint=often).converged
    True
    """

    path: str | Path
    seconds: float = 60.0

    def __post_init__(self) -> None:
        as_number(self.seconds, "Checkpoint's seconds")


def _fingerprint(data: Any) -> list[float]:
    """Return the log of the data's norm, and its products with two fixed random components."""
    backend, generator = data.backend, np.random.default_rng(0)
    factors = [random_matrix(generator, (size, 2), data.like) for size in data.shape]
    with backend.numerics(data.like):
        products = backend.xp.sum(data.quadratic(factors, 0, {}).rhs * factors[0], axis=0)
    return [math.log(data.scale), *backend.to_numpy(backend.real(products)).tolist()]


class Keeper:
    """The checkpoint of one problem: what it held before, and a callback that renews it."""

    option = "checkpoint"

    def __init__(self, checkpoint: Any, controls: Controls, problem: str, data: Any) -> None:
        own = checkpoint if isinstance(checkpoint, Checkpoint) else Checkpoint(checkpoint)
        self._path, self._seconds, self._controls = writable(own.path), own.seconds, controls
        self._note, self._due = {"problem": problem, "data": _fingerprint(data)}, 0.0
        self.earlier: Fit[Any] | None = None
        if self._path.exists():
            self.earlier, header = restore(self._path)
            found = header.get("checkpoint", {})
            same = found.get("problem") == problem
            if not (same and np.allclose(found["data"], self._note["data"], 0, 1e-4)):  # type: ignore[arg-type]
                raise ValueError(
                    f"{self._path} is not a checkpoint of this data and these options; "
                    "delete it, or name another file"
                )

    def _joined(self, fit: Fit[M]) -> Fit[M]:
        if self.earlier is None:
            return fit
        history = np.append(self.earlier.history, fit.history)
        return fit._with(history=history, seconds=self.earlier.seconds + fit.seconds)

    def __call__(self, fit: Fit[Any]) -> object:
        """Save the fit if that is due, and pass it to the caller's callback."""
        fit = self._joined(fit)
        if time.monotonic() >= self._due:
            store(self._path, fit, checkpoint=self._note)
            self._due = time.monotonic() + self._seconds
        return self._controls.callback and self._controls.callback(fit)

    def run(self, method: Callable[[Controls], Fit[M]]) -> Fit[M]:
        """Run a method for the iterations that are left, and save its result."""
        most, done = self._controls.max_iter, self.earlier.iterations if self.earlier else 0
        left = None if most is None else max(most - done, 0)
        fit = self._joined(
            method(dataclasses.replace(self._controls, max_iter=left, callback=self))
        )
        store(self._path, fit, checkpoint=self._note)
        return fit
