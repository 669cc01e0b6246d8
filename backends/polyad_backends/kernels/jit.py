"""How kernels are compiled, and the machine instructions that numba does not offer.

Kernels work on bare addresses and strides in bytes, so one compiled version serves every layout.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from llvmlite import binding, ir
from numba.core import cgutils, types
from numba.extending import intrinsic
from numpy.typing import NDArray


def _vector_bytes() -> int:
    features = numba.config.CPU_FEATURES
    if features is None:
        features = binding.get_host_cpu_features().flatten()
    # On 128-bit machines LLVM splits each vector in two; Arm has the registers for that.
    return 64 if "+avx512f" in features else 32


VECTOR_BYTES = _vector_bytes()

helper: Callable[[Callable[..., Any]], Callable[..., Any]] = numba.njit(
    error_model="numpy", no_cpython_wrapper=True, no_cfunc_wrapper=True
)
"""Decorates a function that only kernels call."""

inline: Callable[[Callable[..., Any]], Callable[..., Any]] = numba.njit(
    error_model="numpy", inline="always"
)
"""Decorates a function whose body is written into each kernel that calls it."""


def _cached(compiler: Callable[..., Any], function: Callable[..., Any]) -> Any:
    try:
        return compiler(cache=True, error_model="numpy")(function)
    except RuntimeError:  # No writable cache folder.
        return compiler(error_model="numpy")(function)


@functools.cache
def c_function(entry: Callable[[Any], None]) -> Any:
    """Compile a function of a job, for a team to run."""
    return _cached(functools.partial(numba.cfunc, types.void(types.voidptr)), entry)


@functools.cache
def specialised(make: Callable[..., Any], *constants: int) -> Any:
    """Compile the function of a job that `make` returns for some constants."""
    entry = make(*constants)
    # Versions that shared a name would share an index of cache files, which processes race for.
    entry.__qualname__ = "_".join(map(str, (make.__name__, *constants)))
    return c_function(entry)


def aligned_empty(shape: tuple[int, ...], dtype: Any) -> NDArray[Any]:
    """Return an array that begins on a cache line."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    memory = np.empty(size + 64, np.uint8)
    return np.ndarray(shape, dtype, memory, -memory.ctypes.data % 64)


def aligned_rows(matrix: NDArray[Any]) -> NDArray[Any]:
    """Return a copy of a matrix in which no vector of a row straddles two cache lines."""
    (rows, width), lanes = matrix.shape, VECTOR_BYTES // matrix.itemsize
    copy = aligned_empty((rows, width + -width % lanes), matrix.dtype)[:, :width]
    copy[...] = matrix
    return copy


@functools.cache
def python_function(function: Callable[..., Any]) -> Any:
    """Compile a function of arrays, for Python to call."""
    return _cached(functools.partial(numba.njit, nogil=True), function)


def emit_prefetch(builder: Any, address: Any) -> None:
    """Emit a hint to load the line at an integer address. The address need not be valid."""
    int32 = ir.IntType(32)
    signature = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, int32, int32, int32])
    function = cgutils.get_or_insert_function(builder.module, signature, "llvm.prefetch.p0")
    pointer = builder.inttoptr(address, cgutils.voidptr_t)
    builder.call(function, [pointer, int32(0), int32(3), int32(1)])


def emit_multiply_add(builder: Any, a: Any, b: Any, c: Any) -> Any:
    """Emit ``a * b + c``, fused where the machine can."""
    flags = ("contract",)
    return builder.fadd(builder.fmul(a, b, flags=flags), c, flags=flags)


def emit_splat(builder: Any, scalar: Any, vector_type: Any) -> Any:
    """Emit a vector with one value in every lane."""
    int32 = ir.IntType(32)
    first = builder.insert_element(vector_type(ir.Undefined), scalar, int32(0))
    return builder.shuffle_vector(first, first, ir.VectorType(int32, vector_type.count)(None))


@intrinsic
def next_task(_typing: Any, job: Any) -> Any:
    """Add one to ``job[0]`` atomically, and return what it held."""

    def emit(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        array = context.make_array(job)(context, builder, arguments[0])
        return builder.atomic_rmw("add", array.data, ir.IntType(64)(1), "monotonic")

    return types.int64(job), emit


def _emit_copy(builder: Any, kind: Any, source: Any, target: Any) -> None:
    read, write = (builder.inttoptr(address, kind.as_pointer()) for address in (source, target))
    builder.store(builder.load(read, align=4), write, align=4)


@intrinsic
def copy_vector(_typing: Any, source: Any, target: Any) -> Any:
    """Copy one vector from an address to another."""

    def emit(_context: Any, builder: Any, _signature: Any, arguments: Any) -> None:
        _emit_copy(builder, ir.VectorType(ir.FloatType(), VECTOR_BYTES // 4), *arguments)

    return types.void(types.intp, types.intp), emit


@intrinsic
def copy_entry(_typing: Any, like: Any, source: Any, target: Any) -> Any:
    """Copy one number, of the type of `like`, from an address to another."""

    def emit(context: Any, builder: Any, _signature: Any, arguments: Any) -> None:
        _emit_copy(builder, context.get_value_type(like), *arguments[1:])

    return types.void(like, types.intp, types.intp), emit


@intrinsic
def size_of(_typing: Any, like: Any) -> Any:
    """Return the bytes of a number, as a constant."""
    return types.intp(like), lambda *_: ir.IntType(64)(like.bitwidth // 8)


@intrinsic
def keep_alive(_typing: Any, array: Any) -> Any:
    """Use an array, so that numba does not free it while only its address is in use."""
    return types.void(array), lambda *_: None
