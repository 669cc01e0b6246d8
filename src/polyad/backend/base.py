"""What polyad needs from an array library beyond the array API."""

import contextlib
import math
import os
import re
from collections.abc import Callable, Iterator
from typing import Any

import array_api_compat
import numpy as np

from polyad.backend.records import Array, Function, T, arrays_in, map_arrays
from polyad.backend.sparse import SparseHooks
from polyad.backend.tracing import TracingHooks
from polyad.errors import TooLargeError

# How NumPy, torch, XLA and CuPy word a failed allocation.
_ALLOCATION = re.compile(
    r"(?:to allocate|of memory allocating) ([\d.,]+ ?(?:bytes|[KMGTPE]?i?B))", re.IGNORECASE
)
# How CUDA and its libraries report one, without a size.
_OUT_OF_MEMORY = re.compile(r"out.of.memory|_ALLOC_FAILED", re.IGNORECASE)
# One pass over this many entries takes a GPU about ten times as long as launching a kernel does.
_GPU_BLOCK_SIZE = 2**25


class Backend(SparseHooks, TracingHooks):
    """The kernels of one array library.

    Every hook has a default in terms of the array API, so a conforming library works without a
    subclass. Register a subclass in the entry-point group ``polyad.backends``, under the name of
    the library's top-level module.

    Parameters
    ----------
    xp : module
        The library's array-API namespace.
    """

    def __init__(self, xp: Any) -> None:
        self.xp = xp
        # Attributes, so that a backend can skip its library's wrappers in small, hot calls.
        self.reshape: Callable[[Array, tuple[int, ...]], Array] = xp.reshape
        self.permute: Callable[[Array, tuple[int, ...]], Array] = xp.permute_dims
        self._complex = (xp.complex128, xp.complex64)

    # Moving arrays in and out.

    def adopt(self, array: Array) -> Array:
        """Return a caller's array in the plain form that the other hooks take."""
        return array

    def device(self, array: Array) -> Any:
        """Return the device on which to create companions of an array."""
        return array_api_compat.device(array)

    def is_on_gpu(self, array: Array) -> bool:
        """Return whether `array` is on a GPU, where launches and host transfers are expensive."""
        return False

    def from_numpy(self, values: Any, like: Array, dtype: Any = None) -> Array:
        """Return host values on the device of `like`, in its dtype unless another is given."""
        dtype = like.dtype if dtype is None else dtype
        return self.xp.asarray(np.array(values, order="C"), dtype=dtype, device=self.device(like))

    def take_over(self, values: Any, like: Array, dtype: Any = None) -> Array:
        """Return `from_numpy` of values that will never change, and so need not be copied."""
        return self.from_numpy(values, like, dtype)

    def indices(self, values: Any, like: Array) -> Array:
        """Return host integers that will never change, as indices on the device of `like`."""
        narrow = getattr(values, "dtype", None) == np.int32
        dtype = self.xp.int32 if narrow else self.widest("signed integer", like)
        return self.take_over(values, like, dtype)

    def to_numpy(self, array: Array) -> Any:
        """Return an array's values on the host."""
        return np.from_dlpack(array, device="cpu")

    def read(self, scalars: list[Array]) -> list[float]:
        """Return real scalars, after waiting for the device once."""
        return self.to_numpy(self.xp.stack(scalars)).tolist()  # type: ignore[no-any-return]

    def moved(self, array: Array, device: Any) -> Array:
        """Return an array on a device, given as the library's own object or by name."""
        return array_api_compat.to_device(array, device)

    def widest(self, kind: str, like: Array) -> Any:
        """Return the widest dtype of a kind that the device of `like` has."""
        info = self.xp.__array_namespace_info__()
        dtypes = info.dtypes(device=self.device(like), kind=kind)
        return dtypes[max(dtypes, key=lambda name: np.dtype(name).itemsize)]

    def storage_order(self, array: Array) -> tuple[int, ...]:
        """Return the axes from the one that varies slowest in memory to the fastest."""
        return tuple(range(array.ndim))

    def contiguous(self, array: Array) -> Array:
        """Return an array in C order, without a copy if it is so already."""
        return array

    # Running steps.

    def compile(self, function: Function, constants: tuple[int, ...] = ()) -> Function:
        """Return a pure function of arrays and records in its fastest form.

        `constants` are the positions of the arguments that are hashable, such as shapes.
        """
        return function

    def stepper(self, step: Function, like: Array) -> Function:
        """Return ``step(solver, data, state)`` in its fastest form, for the length of one fit."""
        return self.compile(step)

    def stand_in(
        self, like: Array
    ) -> tuple[Callable[[Array], Array], Callable[[Array], Array]] | None:
        """Return conversions to and from arrays on which a fit runs faster, if there are any."""
        return None

    def loop(self, count: int, body: Callable[[Any, T], T], state: T) -> T:
        """Return the state after ``state = body(index, state)`` for each index in turn."""
        for index in range(count):
            state = body(index, state)
        return state

    def scan(
        self, body: Callable[[Any, T], T], batches: Any, state: T, *, is_replayable: bool = True
    ) -> T:
        """Apply ``state = body(batch, state)`` along the first axis of the arrays in `batches`.

        If `is_replayable`, a recorded graph of `body` may run in place of its Python code.
        """

        def apply_body(index: Any, state: T) -> T:
            return body(map_arrays(lambda array: array[index, ...], batches), state)

        return self.loop(arrays_in(batches)[0].shape[0], apply_body, state)

    def loop_until(
        self, count: int, done: Callable[[T], Array], body: Callable[[Any, T], T], state: T
    ) -> T:
        """Loop over a body that changes nothing once it is done. Stop there, if that is free."""
        return self.loop(count, body, state)

    def assign(self, array: Array, index: Any, values: Array) -> Array:
        """Return an array, which the caller owns, with a part replaced: in place if possible."""
        array[index] = values
        return array

    def on_host(self, function: Callable[..., Any], *arrays: Array, loops: bool) -> Array:
        """Apply a sequential NumPy function, whose result is like its first argument.

        With `loops`, it is written in plain loops, and is worth compiling.
        """
        return self.from_numpy(function(*map(self.to_numpy, arrays)), arrays[0])

    @contextlib.contextmanager
    def numerics(self, like: Array = None) -> Iterator[None]:
        """Apply `settings`, and report a failed allocation as our own error."""
        try:
            with self.settings(like):
                yield
        except TooLargeError:
            raise
        except (MemoryError, RuntimeError) as error:
            size = _ALLOCATION.search(str(error))
            if size is None and not _OUT_OF_MEMORY.search(str(error)):
                raise
            request = f" when asked for {size[1]} more" if size else ""
            raise TooLargeError(
                f"the device ran out of memory{request}; the input is "
                "unchanged. Free some memory, or use float32 or a lower rank"
            ) from None

    def settings(self, like: Array = None) -> contextlib.AbstractContextManager[Any]:
        """Return a context for work on an array: full precision, and no floating-point warnings.

        It must affect only the calling thread.
        """
        return np.errstate(all="ignore")

    def memory(self, like: Array) -> float:
        """Return the bytes of memory on the device of an array."""
        if hasattr(os, "sysconf"):
            return os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
        return 2**42

    def block_size(self, array: Array) -> int:
        """Return how many entries to take at a time when going through an array in blocks."""
        return max(2**20, math.prod(array.shape) // 32, self.get_min_block_size(array))

    def get_min_block_size(self, like: Array) -> int:
        """Return the entry count below which splitting work on the device of `like` slows it."""
        return _GPU_BLOCK_SIZE if self.is_on_gpu(like) else 0

    # Kernels.

    def is_complex(self, array: Array) -> bool:
        """Return whether an array is complex."""
        return array.dtype in self._complex

    def conj(self, array: Array) -> Array:
        """Return the conjugate, without a copy for a real array."""
        return self.xp.conj(array) if array.dtype in self._complex else array

    def real(self, array: Array) -> Array:
        """Return the real part, without a copy for a real array."""
        return self.xp.real(array) if array.dtype in self._complex else array

    def real_like(self, array: Array) -> Array:
        """Return a real number with the device and precision of an array, as a model for others."""
        return self.real(array[(0,) * array.ndim])

    def eye(self, size: int, like: Array) -> Array:
        """Return an identity matrix with the dtype and device of `like`."""
        return self.xp.eye(size, dtype=like.dtype, device=self.device(like))

    def at_least(self, array: Array, floor: float) -> Array:
        """Return a real array with its entries raised to a floor."""
        return self.xp.maximum(array, floor)

    def triangle(self, size: int, like: Array) -> tuple[Array, Array, Array, Array]:
        """Return the indices that pack a symmetric matrix, made on the device.

        They are the rows and the columns of the upper triangle's entries, each entry's place in
        that list, flattened, and which entries lie in the triangle.
        """
        xp, count = self.xp, size * (size + 1) // 2
        every = xp.arange(size, device=self.device(like))
        low, high = xp.minimum(every, every[:, None]), xp.maximum(every, every[:, None])
        packed, starts = xp.arange(count, device=self.device(like)), every * (every + 1) // 2
        columns = xp.searchsorted(starts, packed, side="right") - 1
        places = xp.reshape(high * (high + 1) // 2 + low, (-1,))
        return packed - xp.take(starts, columns), columns, places, every >= every[:, None]

    def dot(self, a: Array, b: Array) -> Array:
        """Return the real part of the inner product of two small arrays."""
        return self.real(self.xp.sum(self.conj(a) * b))

    def sum_squares(self, array: Array) -> Array:
        """Return the squared norm of a large contiguous array, with no temporary of its size."""
        flat, step = self.xp.reshape(array, (-1,)), self.block_size(array)
        size = flat.shape[0]
        blocks = (flat[start : min(start + step, size)] for start in range(0, size, step))
        return sum(self.dot(block, block) for block in blocks)

    def inverse(self, matrices: Array) -> Array:
        """Invert positive-definite matrices, without raising or waiting for the device."""
        return self.xp.linalg.inv(matrices)

    def solve(self, matrix: Array, rhs: Array) -> Array:
        """Solve a positive-definite system, without raising or waiting for the device."""
        return self.xp.linalg.solve(matrix, rhs)

    def compute_qr(self, matrices: Array, complete: bool = False) -> tuple[Array, Array]:
        """Return the QR decomposition of each matrix, with a square Q if `complete`."""
        basis, triangle = self.xp.linalg.qr(matrices, mode="complete" if complete else "reduced")
        return basis, triangle

    def compute_eigh(self, grams: Array) -> tuple[Array, Array]:
        """Return the descending eigenvalues and the eigenvectors of semidefinite matrices."""
        values, vectors = self.xp.linalg.eigh(grams)
        return self.xp.flip(values, axis=-1), self.xp.flip(vectors, axis=-1)

    def compute_svd(self, matrices: Array) -> tuple[Array, Array, Array]:
        """Return the thin SVD of each matrix: U, the descending singular values, and Vᴴ."""
        left, values, right = self.xp.linalg.svd(matrices, full_matrices=False)
        return left, values, right

    def matvec(self, matrices: Array, vectors: Array) -> Array:
        """Multiply each of a stack of matrices by its own vector."""
        return (matrices @ vectors[:, :, None])[:, :, 0]

    def largest(self, scores: Array, count: int) -> Array:
        """Return the columns of the largest scores in each row, the very largest first."""
        return self.xp.argsort(-scores, axis=1, stable=True)[:, :count]

    def clipped_sweeps(self, generic: Any, passes: int, *operands: Array) -> Array:
        """Return ``generic(gram, steps, rhs, block)``, or the same from a fused kernel.

        That function makes `passes` over the block's columns. It adds to each one its step times
        its column of ``rhs − block @ gram``, and clips it at zero. `gram` and `steps` have one more
        axis where each row has its own, and all operands may have a leading batch axis.
        """
        return generic(*operands)

    @staticmethod
    def has_short_runs(matrix: Array, tensor: Array) -> bool:
        """Return whether `product` gains by copying a tensor of modest size into one matrix."""
        left, size, right = tensor.shape
        wide = matrix.ndim == 2 and min(matrix.shape) >= 32 and left >= 8
        return bool(wide and 1 < right <= 16 and left * size * right <= 2**23)

    def product(self, matrix: Array, tensor: Array, rank_first: bool = False) -> Array:
        """Return ``matrix @ tensor`` for a (rank, n) matrix and a (left, n, right) tensor.

        The result is (left, rank, right). With `rank_first`, the caller would rather have the
        rank vary slowest in memory.
        """
        if self.has_short_runs(matrix, tensor):
            left, size, right = tensor.shape
            columns = self.xp.reshape(self.xp.permute_dims(tensor, (1, 0, 2)), (size, -1))
            product = self.xp.permute_dims(
                self.xp.reshape(matrix @ columns, (-1, left, right)), (1, 0, 2)
            )
            return product if rank_first else self.contiguous(product)
        if tensor.shape[2] > 1 or matrix.ndim > 2:
            return matrix @ tensor
        fibres = tensor[:, :, 0]
        return ((matrix @ fibres.mT).mT if rank_first else fibres @ matrix.mT)[:, :, None]
