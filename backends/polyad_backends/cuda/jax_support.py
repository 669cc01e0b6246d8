"""Kernel launches for JAX arrays, as callbacks on XLA's stream."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, cast

import jax
from jax.experimental.buffer_callback import buffer_callback

from polyad.backend import Array, T
from polyad_backends.cuda import runtime
from polyad_backends.cuda.launcher import Launcher


def is_cuda_device(device: Any) -> bool:
    """Return whether `device` is one NVIDIA GPU, and not a sharding or another vendor's GPU."""
    is_gpu = getattr(device, "platform", None) == "gpu"
    return is_gpu and "cuda" in device.client.platform_version


@functools.cache
def _can_lower_kernels() -> bool:
    """Return whether this process has NVIDIA GPUs, and NVRTC supports each of them."""
    indices = [device.local_hardware_id for device in jax.local_devices() if is_cuda_device(device)]
    return bool(indices) and all(map(runtime.has_compiler, indices))


def _get_pointer(buffer: Any) -> int:
    return int(buffer.__cuda_array_interface__["data"][0])


def _enqueue(launch: runtime.Launch, size: int, context: Any, output: Any, *inputs: Any) -> None:
    """Launch on XLA's buffers. Under ``vmap`` the output has a multiple of `size` entries."""
    item_count = launch.item_count * math.prod(output.shape) // size
    pointers = list(map(_get_pointer, (*inputs, output)))
    device_index = output.__dlpack_device__()[1]
    launch = launch._replace(item_count=item_count)
    runtime.enqueue_kernel(launch, pointers, device_index, context.stream)


@functools.cache
def _compile_operation(launcher: Launcher, function: Any, options: tuple[Any, ...]) -> Any:
    return jax.jit(functools.partial(function, launcher, **dict(options)))


class JaxLauncher(Launcher):
    """Puts kernels into XLA programs. XLA allocates their outputs, aligned and in C order."""

    def dispatch(
        self, operation: Callable[..., T], fallback: Callable[..., T], *operands: Any
    ) -> T:
        """Choose by device or, under a trace, when the function is lowered for a platform."""
        arrays = jax.tree.leaves(operands)
        if not any(isinstance(array, jax.core.Tracer) for array in arrays):
            if not (all(is_cuda_device(array.device) for array in arrays) and _can_lower_kernels()):
                return fallback(*operands)
            # Partial objects compare by identity, so their parts are the key of the cache.
            options = tuple(getattr(operation, "keywords", {}).items())
            function = getattr(operation, "func", operation)
            return cast(T, _compile_operation(self, function, options)(*operands))
        # The output of a callback has no sharding type, which a mesh requires.
        if not _can_lower_kernels() or not jax.sharding.get_abstract_mesh().empty:
            return fallback(*operands)
        on_cuda = jax.custom_jvp(lambda *arguments: operation(self, *arguments))
        on_cuda.defjvp(functools.partial(jax.jvp, fallback))
        return cast(T, jax.lax.platform_dependent(*operands, cuda=on_cuda, default=fallback))

    def launch(
        self, launch: runtime.Launch, inputs: Sequence[Array], shape: tuple[int, ...]
    ) -> Array:
        """Emit a custom call."""
        call = buffer_callback(
            functools.partial(_enqueue, launch, math.prod(shape)),
            jax.ShapeDtypeStruct(shape, inputs[-1].dtype),
            vmap_method="broadcast_all" if launch.is_batchable else "sequential",
        )
        return call(*inputs)
