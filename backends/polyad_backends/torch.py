"""The torch backend."""

import contextlib
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from polyad.backend import Array, Operator, Surrogate, T, arrays_in, backend_of, map_arrays
from polyad_backends.cuda import torch_support
from polyad_backends.cuda.graphs import GraphHooks
from polyad_backends.cuda.linalg import HostFactorizations
from polyad_backends.host import HostKernels, Kernel, new_array
from polyad_backends.numpy import (
    HostLoops,
    cached_entries,
    host_product,
    order_by_strides,
    suits_thin_kernel,
)

SMALL = 2**20


def _on_host(*tensors: Array) -> bool:
    """Return whether NumPy can stand in: the memory is the host's and torch records nothing."""
    return all(torch_support.is_plain_tensor(tensor) and tensor.is_cpu for tensor in tensors)


def _wrap_numpy(values: Any) -> Array:
    """Return a tensor that shares the memory of `values`, if torch accepts their layout."""
    array = np.require(values, requirements=["C", "W"])
    # A reversed axis of length one counts as contiguous, and keeps its negative stride.
    return torch.from_numpy(array.copy() if min(array.strides, default=0) < 0 else array)


def _team() -> Any:
    from polyad_backends.kernels.threads import openmp_team

    return openmp_team(torch._C.__file__, torch.get_num_threads)


class _Derived(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(context: Any, surrogate: Surrogate, count: int, *tensors: Array) -> Any:
        context.surrogate, context.count = surrogate, count
        context.save_for_backward(*tensors)
        return tuple(tensor.clone() for tensor in tensors[:count])

    @staticmethod
    def backward(context: Any, *gradients: Array) -> Any:
        if torch.is_grad_enabled():
            raise NotImplementedError("a decomposition has only first derivatives")
        pairs = zip(context.saved_tensors, context.needs_input_grad[2:], strict=True)
        tensors = [tensor.detach().requires_grad_(needed) for tensor, needed in pairs]
        with torch.enable_grad(), backend_of(tensors[0]).numerics():
            results = context.surrogate(tensors[: context.count], tensors[context.count :])
            total: Any = sum(map(backend_of(tensors[0]).dot, gradients, results))
            total.backward(inputs=[tensor for tensor in tensors if tensor.requires_grad])
        return None, None, *(tensor.grad for tensor in tensors)


class TorchBackend(HostLoops, HostFactorizations, GraphHooks, HostKernels):
    """Kernels for torch tensors, on any device."""

    launcher = torch_support.TorchLauncher()

    def __init__(self, xp: Any) -> None:
        super().__init__(xp)
        self.reshape, self.permute = torch.reshape, torch.permute

    def adopt(self, array: Array) -> Array:
        """Refuse sparse layouts, and apply lazy conjugation."""
        if array.layout != torch.strided:
            raise TypeError(f"expected a dense tensor, got layout {array.layout}; use .to_dense()")
        return array.resolve_conj().resolve_neg()

    def detach(self, array: Array) -> Array:
        """Leave the autograd graph."""
        return array.detach()

    def tracks(self, array: Array) -> bool:
        """Return whether autograd records what is done with a tensor."""
        return bool(array.requires_grad and torch.is_grad_enabled())

    def with_derivative(
        self, values: list[Array], inputs: list[Array], surrogate: Surrogate
    ) -> list[Array]:
        """Record one node, whose backward pass goes through the surrogate."""
        return list(_Derived.apply(surrogate, len(values), *values, *inputs))

    def moving_minimum(
        self,
        objective: Callable[[Array, list[Array]], Array],
        zeros: Array,
        inputs: list[Array],
        solve: Callable[[Operator, Array], Array],
    ) -> Array:
        """Solve with the Hessian as the gradient passes back."""
        point = zeros.detach().requires_grad_()
        (slope,) = torch.autograd.grad(objective(point, inputs), point, create_graph=True)

        def times(vector: Array) -> Array:
            return torch.autograd.grad(slope, point, vector, retain_graph=True)[0]

        shift = slope.detach() - slope
        shift.register_hook(lambda gradient: solve(times, gradient))
        return shift

    def settings(self, like: Array = None) -> contextlib.AbstractContextManager[Any]:
        """Suspend autocast, which would take products in half precision."""
        stack = contextlib.ExitStack()
        for kind in filter(torch.is_autocast_enabled, ("cpu", "cuda")):
            stack.enter_context(torch.autocast(kind, enabled=False))
        stack.enter_context(super().settings())
        return stack

    def steps_between_reads(self, like: Array) -> int:
        """On the CPU, reading is free."""
        return 1 if like.is_cpu else super().steps_between_reads(like)

    def is_on_gpu(self, array: Array) -> bool:
        """Return whether the tensor is on a CUDA or ROCm device."""
        return bool(array.is_cuda)

    def capture_graph(
        self, function: Callable[..., T], arguments: tuple[Any, ...], like: Array
    ) -> tuple[Callable[[], None], T]:
        """Record on a side stream."""
        return torch_support.capture_graph(function, arguments, like)

    def moved(self, array: Array, device: Any) -> Array:
        """Keep the gradient."""
        return array.to(device)

    def device(self, array: Array) -> Any:
        """Return the tensor's device."""
        return array.device

    def to_numpy(self, array: Array) -> Any:
        """Return the values on the host."""
        return array.numpy(force=True)

    def take_over(self, values: Any, like: Array, dtype: Any = None) -> Array:
        """Make no copy on the host."""
        tensor = _wrap_numpy(values)
        return tensor.to(like.device, like.dtype if dtype is None else dtype)

    def sparse_parts(self, array: Any) -> tuple[Array, Array] | None:
        """Take any sparse layout. Indices are read raw, since coalescing would trust them."""
        if array.layout == torch.strided:
            return None
        array = array.detach() if array.is_sparse else array.detach().to_sparse_coo()
        if array.dense_dim():
            raise ValueError("data has dense modes within a sparse tensor; use .to_dense()")
        return array._indices().mT, array._values()

    def run_kernel(
        self, kernel: Kernel, generic: Any, shape: tuple[int, ...], like: Array, operands: Any
    ) -> Array:
        """Run a kernel on the threads of OpenMP."""
        if not _on_host(*arrays_in(operands)):
            return generic(*operands)
        out = new_array(shape, like.numpy().dtype)
        kernel(out, _team(), *map_arrays(self.to_numpy, operands))
        return torch.from_numpy(out)

    def chunk_size(self, like: Array) -> int:
        """Stay near the cache on the host."""
        return 2**19 if like.is_cpu else super().chunk_size(like)

    def scatter_add(self, terms: Array, rows: Array, size: int) -> Array:
        """Scatter. On a GPU, ``index_add_`` would sum in an order that changes from run to run."""
        total = terms.new_zeros((size, terms.shape[1]))
        if terms.is_cpu:
            return total.index_add_(0, rows, terms)
        return total.index_put_((rows,), terms, accumulate=True)

    def put_rows(self, array: Array, rows: Array, values: Array) -> Array:
        """Work in place."""
        return self.assign(array, rows, values)

    def largest(self, scores: Array, count: int) -> Array:
        """Select without a full sort."""
        return torch.topk(scores, count, dim=1).indices

    def storage_order(self, array: Array) -> tuple[int, ...]:
        """Sort the axes by stride."""
        return order_by_strides(array.shape, array.stride())

    def contiguous(self, array: Array) -> Array:
        """Return a tensor in C order."""
        return array.contiguous()

    def stand_in(
        self, like: Array
    ) -> tuple[Callable[[Array], Array], Callable[[Array], Array]] | None:
        """Run small fits on NumPy's views of host memory, where a call costs a third as much."""
        if like.numel() > SMALL or not _on_host(like):
            return super().stand_in(like)
        return self.to_numpy, _wrap_numpy

    def memory(self, like: Array) -> float:
        """Return the memory of the card or of the host."""
        if like.is_cuda:
            return float(torch.cuda.get_device_properties(like.device).total_memory)
        return super().memory(like)

    def block_size(self, array: Array) -> int:
        """Stay in the cache on the host; elsewhere, keep the number of launches low."""
        if array.is_cpu:
            return max(2 * cached_entries(array.numel()), self.get_min_block_size(array))
        return super().block_size(array)

    def at_least(self, array: Array, floor: float) -> Array:
        """Take the floor as a number, with no tensor made for it."""
        return array.clamp(min=floor)

    def dot(self, a: Array, b: Array) -> Array:
        """Skip the wrapper of the sum."""
        return (a.conj() * b).sum().real

    def invert_with_library(self, matrices: Array) -> Array:
        """Skip the status check, which waits for the device."""
        return torch.linalg.inv_ex(matrices).inverse

    def solve(self, matrix: Array, rhs: Array) -> Array:
        """Skip the status check, which waits for the device."""
        return torch.linalg.solve_ex(matrix, rhs).result

    def compute_eigh_on_device(self, grams: Array) -> tuple[Array, Array]:
        """Use double precision on a GPU, where torch's float32 solver is Jacobi's, and slower."""
        if not grams.is_cuda or grams.dtype != torch.float32:
            return super().compute_eigh_on_device(grams)
        values, vectors = super().compute_eigh_on_device(grams.double())
        return values.float(), vectors.float()

    def compute_svd_on_device(self, matrices: Array) -> tuple[Array, Array, Array]:
        """Use QR iteration on CUDA. The default driver's vectors are orthogonal to only 1e-12."""
        driver = "gesvd" if matrices.is_cuda and not torch.version.hip else None
        left, values, right = torch.linalg.svd(matrices, full_matrices=False, driver=driver)
        return left, values, right

    def product(self, matrix: Array, tensor: Array, rank_first: bool = False) -> Array:
        """Use our own kernel on the host, where the matrix is thin and the tensor large."""
        if suits_thin_kernel(matrix, tensor, torch) and _on_host(matrix, tensor):
            product = host_product(matrix.numpy(), tensor.numpy(), rank_first, _team())
            return torch.from_numpy(product)
        if tensor.shape[0] > 1 and tensor.shape[2] > 1 and not self.has_short_runs(matrix, tensor):
            # Left to broadcast by itself, torch may copy the tensor.
            return torch.bmm(matrix.expand(tensor.shape[0], -1, -1), tensor)
        return super().product(matrix, tensor, rank_first)
