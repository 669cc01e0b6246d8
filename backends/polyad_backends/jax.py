"""The JAX backend."""

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental.buffer_callback import buffer_callback

from polyad.backend import RECORD_LISTENERS, RECORDS, Array, Function, Operator, Surrogate, T
from polyad_backends.cuda.hooks import CudaHooks
from polyad_backends.cuda.jax_support import JaxLauncher
from polyad_backends.host import HostKernels, Kernel
from polyad_backends.numpy import for_host, suits_thin_kernel


def _register(cls: type) -> None:
    """Make a record a pytree. Leaves may be placeholders, so the constructor is bypassed."""
    fixed = list(RECORDS[cls])
    traced = [field.name for field in dataclasses.fields(cls) if field.name not in fixed]
    defaults = {field.name: field.default for field in dataclasses.fields(cls) if not field.init}

    def flatten(instance: Any) -> tuple[list[Any], tuple[Any, ...]]:
        values = defaults | vars(instance)
        return [values[name] for name in traced], tuple(values[name] for name in fixed)

    def unflatten(constants: tuple[Any, ...], leaves: Sequence[Any]) -> Any:
        instance: Any = object.__new__(cls)
        vars(instance).update(zip(fixed + traced, (*constants, *leaves), strict=True))
        return instance

    jax.tree_util.register_pytree_node(cls, flatten, unflatten)


for _record in RECORDS:
    _register(_record)
RECORD_LISTENERS.append(_register)

_jit = functools.cache(jax.jit)
_probe = jax.jit(lambda: 0)
_stack = jax.jit(jnp.stack)
_READ_SIZE = 32  # Reads are padded to this many scalars, so that `_stack` compiles once.

VIEWS = True
"""Whether fits of arrays on the CPU run on NumPy's views of them, which need no compilation."""


@jax.custom_jvp
def _only_once(arrays: list[Array]) -> list[Array]:
    return arrays


@_only_once.defjvp
def _refuse_second_derivative(primals: Any, tangents: Any) -> Any:
    raise NotImplementedError("a decomposition has only first derivatives")


def _fill(rank_first: bool, _context: Any, out: Any, matrix: Any, tensor: Any) -> None:
    from polyad_backends.kernels.thin import thin_product
    from polyad_backends.kernels.threads import own_team

    target = np.asarray(out).transpose(1, 0, 2) if rank_first else np.asarray(out)
    thin_product(np.asarray(matrix), np.asarray(tensor), target, own_team)


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _host_product(rank_first: bool, matrix: Array, tensor: Array) -> Array:
    """Run our own kernel on XLA's buffers. XLA would copy the tensor for a middle mode."""
    rank, (left, _, right) = matrix.shape[0], tensor.shape
    shape = (rank, left, right) if rank_first else (left, rank, right)
    call = buffer_callback(
        functools.partial(_fill, rank_first),
        jax.ShapeDtypeStruct(shape, tensor.dtype),
        vmap_method="sequential",
    )
    return call(matrix, tensor).transpose(1, 0, 2) if rank_first else call(matrix, tensor)


@_host_product.defjvp
def _host_product_tangent(rank_first: bool, primals: Any, tangents: Any) -> tuple[Array, Array]:
    (matrix, tensor), (d_matrix, d_tensor) = primals, tangents
    return _host_product(rank_first, matrix, tensor), d_matrix @ tensor + matrix @ d_tensor


def _by_platform(kernel: Kernel, generic: Any, result: Any, operands: Any) -> Array:
    """Run a kernel on the CPU. Other devices, and derivatives, take the generic function."""
    from polyad_backends.kernels.threads import own_team

    def fill(_context: Any, out: Any, *buffers: Any) -> None:
        kernel(np.asarray(out), own_team, *jax.tree.map(np.asarray, buffers))

    on_host = jax.custom_jvp(buffer_callback(fill, result, vmap_method="sequential"))
    on_host.defjvp(functools.partial(jax.jvp, generic))
    return jax.lax.platform_dependent(*operands, cpu=on_host, default=generic)


def _on_one_cpu(array: Array) -> bool:
    device = None if isinstance(array, jax.core.Tracer) else array.device
    return getattr(device, "platform", None) == "cpu"


def _reshape(array: Array, shape: tuple[int, ...]) -> Array:
    """Reshape a large array on the host as a view. Outside compiled code, JAX would copy it."""
    if array.size < 2**18 or not _on_one_cpu(array):
        return array.reshape(shape)
    return jax.device_put(np.asarray(array).reshape(shape), array.device, may_alias=True)


class JaxBackend(CudaHooks, HostKernels):
    """Kernels for JAX arrays, on any device."""

    launcher = JaxLauncher()

    def __init__(self, xp: Any) -> None:
        super().__init__(xp)
        self.reshape = _reshape

    def is_on_gpu(self, array: Array) -> bool:
        """Assume the default platform for a traced array, which has no device yet."""
        if isinstance(array, jax.core.Tracer):
            return bool(jax.default_backend() == "gpu")
        return getattr(array.device, "platform", None) == "gpu"

    def detach(self, array: Array) -> Array:
        """Stop the gradient of a traced array."""
        return jax.lax.stop_gradient(array) if isinstance(array, jax.core.Tracer) else array

    def tracks(self, array: Array) -> bool:
        """Whatever is traced may be differentiated later."""
        return isinstance(array, jax.core.Tracer)

    def expects_derivative(self, array: Array) -> bool:
        """Look through ``vmap`` for a tracer that has a tangent. ``grad`` of ``jit`` hides it."""
        while self.tracks(array) and hasattr(array, "batch_dim"):
            array = array.val
        return self.tracks(array) and hasattr(array, "tangent")

    def hides_values(self, array: Array) -> bool:
        """Under ``jit``, even what is computed from a constant is traced."""
        return self.tracks(self.detach(array)) or self.tracks(_probe())

    @contextlib.contextmanager
    def untraced(self, like: Array) -> Iterator[Array]:
        """Leave any trace."""
        with jax.ensure_compile_time_eval():
            yield jnp.zeros((1, 1), like.dtype) if self.tracks(like) else like

    def with_derivative(
        self, values: list[Array], inputs: list[Array], surrogate: Surrogate
    ) -> list[Array]:
        """Give a rule for tangents, which JAX transposes for gradients."""

        def rule(primals: Any, tangents: Any) -> Any:
            moving = functools.partial(surrogate, primals[0])
            with self.numerics():
                return primals[0], jax.jvp(moving, (_only_once(primals[1]),), (tangents[1],))[1]

        derived = jax.custom_jvp(lambda values, inputs: values)
        derived.defjvp(rule)
        return list(derived(values, inputs))

    def moving_minimum(
        self,
        objective: Callable[[Array, list[Array]], Array],
        zeros: Array,
        inputs: list[Array],
        solve: Callable[[Operator, Array], Array],
    ) -> Array:
        """Solve for a right-hand side of zeros, whose tangent is that of the gradient."""
        gradient, fixed = jax.grad(objective), jax.lax.stop_gradient(inputs)
        times = jax.linearize(lambda point: gradient(point, fixed), zeros)[1]
        slope = gradient(zeros, inputs)
        return jax.lax.custom_linear_solve(times, self.detach(slope) - slope, solve, symmetric=True)

    def mapped(self, function: Callable[[Any], T], tree: Any) -> T:
        """Use ``vmap``."""
        return cast(T, jax.vmap(function)(tree))

    def iterate(
        self,
        count: int,
        done: Callable[[T], Array],
        body: Callable[[Any, T, Any], T],
        state: T,
        fixed: Any = None,
    ) -> T:
        """Compile the body once."""
        return self.loop_until(count, done, lambda index, state: body(index, state, fixed), state)

    def steps_between_reads(self, like: Array) -> int:
        """On the CPU, a wasted step costs more than a read."""
        return 1 if _on_one_cpu(like) else super().steps_between_reads(like)

    def read(self, scalars: list[Array]) -> list[float]:
        """Make one transfer from a GPU. Elsewhere, start all copies and then wait."""
        if not self.is_on_gpu(scalars[0]):
            return list(map(float, jax.device_get(scalars)))
        padding = [scalars[0]] * (-len(scalars) % _READ_SIZE)
        return list(map(float, np.asarray(_stack(scalars + padding))[: len(scalars)]))

    def moved(self, array: Array, device: Any) -> Array:
        """Take names such as "cpu" and "cuda:1" too."""
        if isinstance(device, str):
            platform, _, number = device.partition(":")
            device = jax.devices(platform)[int(number or 0)]
        return jax.device_put(array, device)

    def stand_in(
        self, like: Array
    ) -> tuple[Callable[[Array], Array], Callable[[Array], Array]] | None:
        """Use NumPy's view of host memory, or a copy of a small array on a GPU."""
        if VIEWS and _on_one_cpu(like):
            return np.asarray, functools.partial(self.copy_to_device, like=like)
        return None if self.tracks(like) else super().stand_in(like)

    def copy_to_device(self, values: Any, like: Array) -> Array:
        """Commit the result to a device only if `like` is committed."""
        return jax.device_put(values, like.device if like.committed else None)

    def to_numpy(self, array: Array) -> Any:
        """Return the values on the host."""
        return np.asarray(array)

    def compile(self, function: Function, constants: tuple[int, ...] = ()) -> Function:
        """Compile once for each shape, for all fits."""
        return cast(Function, _jit(function, static_argnums=constants))

    def loop(self, count: int, body: Callable[[Any, T], T], state: T) -> T:
        """Compile the body once."""
        return cast(T, jax.lax.fori_loop(0, count, body, state))

    def loop_until(
        self, count: int, done: Callable[[T], Array], body: Callable[[Any, T], T], state: T
    ) -> T:
        """Stop once it is done."""
        last = jax.lax.while_loop(
            lambda pair: (pair[0] < count) & ~done(pair[1]),
            lambda pair: (pair[0] + 1, body(*pair)),
            (0, state),
        )
        return cast(T, last[1])

    def sparse_parts(self, array: Any) -> tuple[Array, Array] | None:
        """Take BCOO and BCSR, less the indices just past the shape, with which they are padded."""
        if isinstance(array, jax.Array):
            return None
        array = array.to_bcoo() if hasattr(array, "to_bcoo") else array
        array = array.update_layout(n_batch=0, n_dense=0, on_inefficient=None)
        coords = array.indices if self.is_on_gpu(array.indices) else np.asarray(array.indices)
        listed = ~(coords == np.array(array.shape)).any(axis=1)
        return coords[listed], array.data[listed]

    def run_kernel(
        self, kernel: Kernel, generic: Any, shape: tuple[int, ...], like: Array, operands: Any
    ) -> Array:
        """Run a kernel on XLA's buffers. Outside compiled code, compile once for each shape."""
        traced = any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(operands))
        run = _by_platform if traced else _jit(_by_platform, static_argnums=(0, 1, 2))
        return run(kernel, generic, jax.ShapeDtypeStruct(shape, like.dtype), operands)

    def scatter_add(self, terms: Array, rows: Array, size: int) -> Array:
        """Scatter."""
        return jax.ops.segment_sum(terms, rows, size)

    def put_rows(self, array: Array, rows: Array, values: Array) -> Array:
        """Leave it to XLA to work in place."""
        return self.assign(array, rows, values)

    def largest(self, scores: Array, count: int) -> Array:
        """Select without a full sort."""
        return jax.lax.top_k(scores, count)[1]

    def assign(self, array: Array, index: Any, values: Array) -> Array:
        """Leave it to XLA to work in place."""
        return array.at[index].set(values)

    def on_host(self, function: Callable[..., Any], *arrays: Array, loops: bool) -> Array:
        """Call back to the host from compiled code."""
        fast, result = (
            for_host(function, loops),
            jax.ShapeDtypeStruct(arrays[0].shape, arrays[0].dtype),
        )
        return jax.pure_callback(
            lambda *a: fast(*map(np.asarray, a)), result, *arrays, vmap_method="sequential"
        )

    def settings(self, like: Array = None) -> contextlib.AbstractContextManager[Any]:
        """Turn off TF32, which JAX uses by default, unless the user has chosen a precision."""
        chosen = jax.config.jax_default_matmul_precision
        context: contextlib.AbstractContextManager[Any] = jax.default_matmul_precision(
            chosen or "highest"
        )
        return context

    def memory(self, like: Array) -> float:
        """Return what JAX may take on the card, or the memory of the host."""
        statistics: Any = getattr(self.device(like), "memory_stats", dict)() or {}
        return float(statistics.get("bytes_limit") or super().memory(like))

    def sum_squares(self, array: Array) -> Array:
        """Leave the blocking to XLA."""
        return self.dot(array, array)

    def compute_svd_with_library(self, matrices: Array) -> tuple[Array, Array, Array]:
        """Use QR iteration on CUDA, where the default is the less accurate Jacobi driver."""

        def compute_by_qr_iteration(matrices: Array) -> tuple[Array, Array, Array]:
            algorithm = jax.lax.linalg.SvdAlgorithm.QR
            left, values, right = jax.lax.linalg.svd(
                matrices, full_matrices=False, algorithm=algorithm
            )
            return left, values, right

        default = super().compute_svd_with_library
        if not self.is_on_gpu(matrices):
            return default(matrices)
        if not self.tracks(matrices):
            return compute_by_qr_iteration(matrices)
        result = jax.lax.platform_dependent(matrices, cuda=compute_by_qr_iteration, default=default)
        return cast(tuple[Array, Array, Array], result)

    def product(self, matrix: Array, tensor: Array, rank_first: bool = False) -> Array:
        """Use our own kernel on the host, where the matrix is thin and the tensor large."""
        generic = functools.partial(super().product, rank_first=rank_first)
        if not suits_thin_kernel(matrix, tensor, jnp):
            return generic(matrix, tensor)
        on_host = functools.partial(_host_product, rank_first)
        return jax.lax.platform_dependent(matrix, tensor, cpu=on_host, default=generic)
