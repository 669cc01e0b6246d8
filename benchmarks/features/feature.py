"""A feature, and how it becomes a case."""

import dataclasses
import functools
import importlib
import inspect
from collections.abc import Callable
from typing import Any

import numpy as np

from benchmarks import inputs
from benchmarks.case import Case
from benchmarks.features.inputs import Inputs
from benchmarks.platform import Platform

_LIBRARIES = {
    "pa": "polyad",
    "pyttb": "pyttb",
    "tlviz": "tlviz",
    "xarray": "xarray",
    "teneva": "teneva",
}
MODULE = "polyad's TensorLy module"


@dataclasses.dataclass(frozen=True)
class Feature:
    """A call of ours, if there is a native one, and the same job done otherwise.

    A `peer` that takes `tl` is also run through our TensorLy module. Answers are judged by their
    distance from the input named `target` or, with none, by their agreement with the peer's.
    Ours may miss the peer's figure by the share `within`, where the two jobs differ that much.
    """

    name: str
    ours: Callable[..., Any] | None
    peer: Callable[..., Any]
    target: str | None = None
    baseline: str = "NumPy"
    within: float = 1e-6

    def case(self, size: str) -> Case:
        """Return the case at one of the sizes of `Inputs`."""
        scripted = "tl" in inspect.signature(self.peer).parameters
        peers = {
            "TensorLy" if scripted else self.baseline: functools.partial(_bound, self.peer, False)
        }
        ours = functools.partial(_bound, self.ours or self.peer, True)
        if scripted and self.ours:
            peers[MODULE] = functools.partial(_bound, self.peer, True)
        make = functools.partial(Inputs.of, size)
        return Case(f"feature {size} {self.name}", make, ours, peers, self._check, self._accept)

    def _check(self, problem: Inputs, answer: Any) -> float:
        flat = np.concat(answer if isinstance(answer, list) else [answer], axis=None)
        if self.target is None:
            return float(np.abs(flat) @ (2 + np.cos(np.arange(flat.size))))
        return inputs.relative_error(np.concat(getattr(problem, self.target), axis=None), flat)

    def _accept(self, ours: float, theirs: float) -> bool:
        # The error of a peer that has failed is infinite.
        if self.target is None and theirs < np.inf:
            return bool(np.isclose(ours, theirs, self.within, 0))
        return ours <= theirs * (1 + max(self.within, 0.01)) + 1e-9


def _bound(call: Any, own: bool, problem: Inputs, platform: Platform) -> Callable[[], Any]:
    names = inspect.signature(call).parameters
    # A baseline in NumPy stays there, whatever the platform.
    platform = platform if names.keys() & {"pa", "tl"} else Platform()

    def argument(name: str) -> Any:
        if name in _LIBRARIES:
            return importlib.import_module(_LIBRARIES[name])
        if name == "tl":
            tl = importlib.import_module("polyad.compat.tensorly" if own else "tensorly")
            importlib.import_module(f"{tl.__name__}.metrics")
            tl.set_backend({"torch": "pytorch"}.get(platform.backend, platform.backend))
            return tl
        value = getattr(problem, name)
        return platform.put(value) if isinstance(value, np.ndarray | list) else value

    return functools.partial(call, *map(argument, names))
