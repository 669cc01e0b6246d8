"""Inputs and plain-NumPy checks that several cases share."""

import functools
import os
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.case import UnavailableError
from benchmarks.platform import Platform


def data_file(name: str) -> Path:
    """Return the path of a real data set."""
    if "POLYAD_DATA" not in os.environ:
        raise UnavailableError("POLYAD_DATA is not set")
    return Path(os.environ["POLYAD_DATA"], name)


def amino_acids() -> Any:
    """Return the amino-acid fluorescence tensor, in the Fortran order in which it is read."""
    from scipy.io import loadmat

    return loadmat(data_file("chemometrics/claus.mat"))["X"]


def gaussian(rng: np.random.Generator, shape: Sequence[int], dtype: str = "float64") -> Any:
    """Return standard normal entries, real or complex."""
    values = rng.standard_normal(shape)
    if dtype.startswith("complex"):
        values = values + 1j * rng.standard_normal(shape)
    return values.astype(dtype, copy=False)


def with_noise(rng: np.random.Generator, clean: Any, level: float) -> Any:
    """Add Gaussian noise of a given norm relative to the tensor's."""
    noise = gaussian(rng, clean.shape, clean.dtype.name)
    noise *= float(level * np.linalg.norm(clean) / np.linalg.norm(noise))
    noise += clean
    return noise


def cp_dense(weights: Any, factors: Sequence[Any]) -> Any:
    """Build a CP model's tensor."""
    shape = [len(factor) for factor in factors]
    longest = int(np.argmax(shape))
    rows = np.asarray(weights)[None, :]
    for mode, factor in enumerate(factors):
        if mode != longest:
            rows = (rows[:, None, :] * factor).reshape(-1, rows.shape[1])
    tensor = (rows @ factors[longest].T).reshape(*np.delete(shape, longest), -1)
    return np.ascontiguousarray(np.moveaxis(tensor, -1, longest))


def relative_error(tensor: Any, model: Any) -> float:
    """Return the relative Frobenius error, in double precision."""
    residual = np.subtract(tensor, model, dtype=np.result_type(tensor, np.float64))
    return float(np.linalg.norm(residual) / np.linalg.norm(tensor.astype(residual.dtype)))


def tensorly_on(platform: Platform) -> Any:
    """Return TensorLy, set to the platform's library."""
    import tensorly

    tensorly.set_backend({"torch": "pytorch"}.get(platform.backend, platform.backend))
    return tensorly


def fewest_iterations(
    run: Callable[[int], Any], reached: Callable[[Any], bool], seconds: float = 7, least: int = 1
) -> Callable[[], Any]:
    """Return a call with about the fewest iterations that reach a goal, or that take so long."""

    @functools.cache
    def attempt(count: int) -> tuple[bool, float]:
        began = time.perf_counter()
        answer = run(count)
        taken = time.perf_counter() - began
        return reached(answer), taken

    low, high = least - 1, least
    while not attempt(high)[0] and attempt(high)[1] < seconds and high < 2**14:
        low, high = high, max(2 * high, 1)
    while attempt(high)[0] and high - low > max(1, high // 12):
        middle = (low + high) // 2
        low, high = (low, middle) if attempt(middle)[0] else (middle, high)
    return lambda: run(high)


def label(shape: Sequence[int]) -> str:
    """Return a short name for a shape."""
    if len(set(shape)) == 1:
        return f"{shape[0]}^{len(shape)}"
    return "x".join(map(str, shape))
