"""Compiling kernels with NVRTC and launching them, through cuda.core."""

import functools
import importlib
from collections.abc import Sequence
from importlib import resources
from typing import Any, NamedTuple

import numpy as np


class Kernel(NamedTuple):
    """A file in ``sources``, which defines a function of the same name, and its macros."""

    name: str
    macros: tuple[tuple[str, int | str], ...]

    def build_source(self) -> str:
        """Return the complete CUDA source."""
        directory = resources.files("polyad_backends.cuda") / "sources"
        definitions = [f"#define {name} {value}\n" for name, value in self.macros]
        files = [directory / "common.cuh", directory / f"{self.name}.cu"]
        return "".join(definitions + [file.read_text(encoding="utf-8") for file in files])


class Launch(NamedTuple):
    """A kernel, and the geometry and integer arguments of one call.

    The items of an `is_batchable` launch are independent, so operands with an additional leading
    axis need only a larger `item_count`.
    """

    kernel: Kernel
    item_count: int
    threads_per_item: int
    block_size: int
    integers: tuple[int, ...] = ()
    is_batchable: bool = False

    @property
    def grid_size(self) -> int:
        """The number of blocks."""
        return -(-self.item_count * self.threads_per_item // self.block_size)


_PROBE_KERNEL = Kernel("sum_groups", (("REAL", "float"), ("GROUP_SIZE", 1)))


@functools.cache
def _import_core() -> Any:
    return importlib.import_module("cuda.core")


@functools.cache
def compile_kernel(kernel: Kernel, architecture: str) -> Any:
    """Return the object code of `kernel` for an `architecture` such as "sm_90"."""
    core = _import_core()
    options = core.ProgramOptions(std="c++17", arch=architecture)
    return core.Program(kernel.build_source(), "c++", options).compile("cubin")


@functools.cache
def _load_kernel(kernel: Kernel, device_index: int) -> Any:
    major, minor = _import_core().Device(device_index).compute_capability
    return compile_kernel(kernel, f"sm_{major}{minor}").get_kernel(kernel.name)


@functools.cache
def has_compiler(device_index: int) -> bool:
    """Return whether cuda.core and NVRTC are installed, and support the device."""
    try:
        _load_kernel(_PROBE_KERNEL, device_index)
    except Exception:  # The import, library, compiler and driver errors have no common base.
        return False
    return True


@functools.lru_cache(maxsize=256)
def _wrap_stream(device_index: int, stream_handle: int) -> Any:
    return _import_core().Stream.from_handle(stream_handle)


@functools.lru_cache(maxsize=4096)
def _create_config(grid_size: int, block_size: int) -> Any:
    return _import_core().LaunchConfig(grid=grid_size, block=block_size)


def enqueue_kernel(
    launch: Launch, pointers: Sequence[int], device_index: int, stream_handle: int
) -> None:
    """Enqueue `launch` on a stream of the current device, whose index is `device_index`."""
    core = _import_core()
    # A new thread has no driver context, even where its library reports a current device.
    core.Device(device_index).set_current()
    core.launch(
        _wrap_stream(device_index, stream_handle),
        _create_config(launch.grid_size, launch.block_size),
        _load_kernel(launch.kernel, device_index),
        np.int64(launch.item_count),
        *map(np.int32, launch.integers),
        *pointers,
    )
