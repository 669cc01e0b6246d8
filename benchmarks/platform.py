"""The array library and device that a benchmark runs on."""

import dataclasses
import importlib
import time
from pathlib import Path
from typing import Any

import numpy as np


def _status(field: str) -> float:
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(float(line.split()[1]) * 1024 for line in lines if line.startswith(field))


@dataclasses.dataclass(frozen=True)
class Platform:
    """A library ("numpy", "torch", "jax" or "cupy") and a device ("cpu" or "cuda")."""

    backend: str = "numpy"
    device: str = "cpu"

    @property
    def library(self) -> Any:
        """The library's module."""
        return importlib.import_module(self.backend)

    def put(self, values: Any) -> Any:
        """Move an array, or nested lists and tuples of arrays, from NumPy to this platform."""
        if isinstance(values, list | tuple):
            return [self.put(each) for each in values]
        if self.backend == "torch":
            return self.library.asarray(values, device=self.device)
        if self.backend == "jax":
            self.library.config.update("jax_enable_x64", True)
            return self.library.device_put(values, self.library.devices(self.device)[0])
        return self.library.asarray(values)

    def get(self, values: Any) -> Any:
        """Move arrays back to NumPy, which waits for the device."""
        if isinstance(values, list | tuple):
            return [self.get(each) for each in values]
        if hasattr(values, "detach"):
            return values.numpy(force=True)
        return values.get() if hasattr(values, "get") else np.asarray(values)

    def memory_in_use(self) -> float:
        """Return the bytes in use, and restart the record of the peak where that is possible."""
        if self.device == "cpu":
            if not Path("/proc/self/clear_refs").exists():
                return float("nan")
            Path("/proc/self/clear_refs").write_text("5")
            return _status("VmRSS")
        if self.backend == "torch":
            self.library.cuda.reset_peak_memory_stats()
            return float(self.library.cuda.memory_allocated())
        if self.backend == "jax":
            return float(self.library.devices(self.device)[0].memory_stats()["bytes_in_use"])
        self.library.get_default_memory_pool().free_all_blocks()
        return self.peak_memory()

    def peak_memory(self) -> float:
        """Return the most bytes in use since `memory_in_use`."""
        if self.device == "cpu":
            return _status("VmHWM") if Path("/proc/self/status").exists() else float("nan")
        if self.backend == "torch":
            return float(self.library.cuda.max_memory_allocated())
        if self.backend == "jax":
            return float(self.library.devices(self.device)[0].memory_stats()["peak_bytes_in_use"])
        return float(self.library.get_default_memory_pool().total_bytes())

    def limits(self) -> dict[str, float]:
        """Measure the flops a second of a large product in each precision, and bytes a second."""
        size = 2048 if self.device == "cpu" else 8192
        rates = {}
        for dtype in ("float64", "float32"):
            matrix = self.put(np.ones((size, size), dtype))
            rates[dtype] = 2 * size**3 / self._best(lambda m=matrix: (m @ m)[0, :1])
        tall, vector = self.put([np.ones((8 * size, size)), np.ones(size)])
        flat = tall.reshape(-1)
        seconds = min(self._best(lambda: (tall @ vector)[:1]), self._best(lambda: flat @ flat))
        return {**rates, "bandwidth": 64 * size**2 / seconds}

    def _best(self, call: Any) -> float:
        seconds = []
        for _ in range(6):
            began = time.perf_counter()
            self.get(call())
            seconds.append(time.perf_counter() - began)
        return min(seconds)
