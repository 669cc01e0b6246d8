"""Runs the CUDA kernels on the CPU, through the launchers of torch and JAX. Needs g++.

Each thread of a block is a fibre. A warp runs alone until it reaches a block barrier, so a missing
barrier changes the result. This checks indexing and arithmetic, but not launch limits or speed.
"""

import contextlib
import ctypes
import functools
import shutil
import subprocess
import tempfile
import threading
from pathlib import Path

import numpy as np
import pytest

from polyad.backend import arrays_in
from polyad_backends.cuda import runtime
from polyad_backends.cuda.launcher import ALIGNMENT

PRELUDE = r"""
#include <math.h>
#include <ucontext.h>
#include <utility>
#define __global__
#define __device__
#define __shared__ static
#define __align__(n)
#define __launch_bounds__(n)
template <class T> T min(T a, T b) { return a < b ? a : b; }
template <class T> T max(T a, T b) { return a > b ? a : b; }
static double rsqrt(double value) { return 1 / sqrt(value); }
enum Status { READY, AT_SHUFFLE, AT_BARRIER, FINISHED };
static struct { unsigned x; } threadIdx, blockIdx, blockDim;
static ucontext_t scheduler, fibres[1024];
static Status statuses[1024];
static bool parities[1024], votes, vote_result;
static char stacks[1024][1 << 15];
static long long* arguments;
static void suspend(Status status) {
    statuses[threadIdx.x] = status;
    swapcontext(&fibres[threadIdx.x], &scheduler);
}
static int __syncthreads_or(int vote) {
    votes |= vote;
    suspend(AT_BARRIER);
    return vote_result;
}
static void __syncthreads() { suspend(AT_BARRIER); }
template <class T> T __shfl_sync(unsigned, T value, int lane) {
    static T slots[2][1024];
    const bool parity = parities[threadIdx.x] ^= 1;
    slots[parity][threadIdx.x] = value;
    suspend(AT_SHUFFLE);
    return slots[parity][threadIdx.x / 32 * 32 + lane];
}
template <class T> T __shfl_xor_sync(unsigned mask, T value, int offset) {
    return __shfl_sync(mask, value, (threadIdx.x % 32) ^ offset);
}
"""

POSTLUDE = r"""
template <class... A> void call_kernel(void (*kernel)(A...)) {
    [&]<size_t... I>(std::index_sequence<I...>) {
        kernel((A)arguments[I]...);
    }(std::index_sequence_for<A...>{});
}
template <class... A> int count_parameters(void (*)(A...)) { return sizeof...(A); }
static void run_thread() { call_kernel(KERNEL_NAME); suspend(FINISHED); }
// Returns whether the warp reached a barrier or its end, with every lane in each shuffle.
static bool run_warp(unsigned first) {
    for (unsigned shuffle_count = 32; shuffle_count == 32;) {
        shuffle_count = 0;
        for (threadIdx.x = first; threadIdx.x < min(first + 32, blockDim.x); ++threadIdx.x) {
            if (statuses[threadIdx.x] != FINISHED) swapcontext(&scheduler, &fibres[threadIdx.x]);
            shuffle_count += statuses[threadIdx.x] == AT_SHUFFLE;
        }
        if (shuffle_count % 32) return false;
    }
    return true;
}
extern "C" int run_grid(unsigned grid_size, unsigned block_size, long long* values, int count) {
    if (count != count_parameters(KERNEL_NAME)) return 1;
    arguments = values, blockDim.x = block_size;
    for (blockIdx.x = 0; blockIdx.x < grid_size; ++blockIdx.x) {
        for (unsigned t = 0; t < block_size; ++t) {
            getcontext(&fibres[t]);
            fibres[t].uc_stack = {.ss_sp = stacks[t], .ss_size = sizeof stacks[t]};
            statuses[t] = READY, parities[t] = false;
            makecontext(&fibres[t], run_thread, 0);
        }
        for (unsigned waiting_count = block_size; waiting_count == block_size;) {
            vote_result = votes, votes = false, waiting_count = 0;
            for (unsigned first = 0; first < block_size; first += 32)
                if (!run_warp(first)) return 2;
            for (unsigned t = 0; t < block_size; ++t) waiting_count += statuses[t] == AT_BARRIER;
            if (waiting_count % block_size) return 3;
        }
    }
    return 0;
}
"""

ERRORS = {1: "wrong argument count", 2: "divergent shuffle", 3: "divergent barrier"}
_LOCK = threading.Lock()


@functools.cache
def compile_for_host(kernel):
    source = PRELUDE + kernel.build_source() + POSTLUDE.replace("KERNEL_NAME", kernel.name)
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "kernel.so")
        flags = ["-std=c++20", "-O1", "-shared", "-fPIC", "-fno-gnu-unique", "-xc++"]
        subprocess.run(["g++", *flags, "-", "-o", path], input=source, text=True, check=True)
        return ctypes.CDLL(str(path))


def run_kernel(launch, pointers, device_index=0, stream_handle=0):
    """Take the place of `runtime.enqueue_kernel`."""
    assert 0 < launch.block_size <= 1024
    assert 0 < launch.grid_size < 2**31
    assert not any(pointer % ALIGNMENT for pointer in pointers)
    values = np.array([launch.item_count, *map(np.int32, launch.integers), *pointers], np.int64)
    with _LOCK:
        library = compile_for_host(launch.kernel)
        status = library.run_grid(launch.grid_size, launch.block_size, values.ctypes, len(values))
    assert not status, ERRORS[status]


def capture_graph(backend, function, arguments, like):
    """Record a call that each replay repeats, on the same input and output buffers."""
    from polyad_backends.cuda.torch_support import CaptureGuard

    with CaptureGuard():
        result = function(*arguments)

    def replay():
        for target, source in zip(arrays_in(result), arrays_in(function(*arguments)), strict=True):
            target.copy_(source)

    # A capture computes nothing.
    for buffer in result[1].values():
        buffer.fill_(1)
    return replay, result


def _emulate_for_torch(monkeypatch):
    from polyad_backends.cuda.torch_support import TorchLauncher, is_plain_tensor
    from polyad_backends.torch import TorchBackend

    class EmulatedLauncher(TorchLauncher):
        def supports(self, arrays):
            return all(map(is_plain_tensor, arrays))

        def allocate(self, shape, like):
            output = super().allocate(shape, like)
            ctypes.memset(output.data_ptr(), 255, output.nbytes)  # NaN, until it is written.
            return output

        def enqueue(self, launch, pointers, like):
            run_kernel(launch, pointers)

    monkeypatch.setattr(TorchBackend, "launcher", EmulatedLauncher())
    monkeypatch.setattr(TorchBackend, "is_on_gpu", lambda self, array: True)
    monkeypatch.setattr(TorchBackend, "steps_between_reads", lambda self, like: 8)
    monkeypatch.setattr(TorchBackend, "capture_graph", capture_graph)
    monkeypatch.setattr("polyad_backends.torch._on_host", lambda *tensors: False)


def _emulate_for_jax(monkeypatch):
    import jax

    from polyad_backends.cuda import jax_support
    from polyad_backends.jax import JaxBackend

    def take_cuda_branch(*operands, default, cuda=None, cpu=None):
        return (cuda or default)(*operands)

    def enqueue_without_stream(enqueue_on_stream, launch, size, context, *buffers):
        enqueue_on_stream(launch, size, type("Context", (), {"stream": 0}), *buffers)

    monkeypatch.setattr(runtime, "enqueue_kernel", run_kernel)
    monkeypatch.setattr(
        jax_support, "_enqueue", functools.partial(enqueue_without_stream, jax_support._enqueue)
    )
    monkeypatch.setattr(jax_support, "_get_pointer", lambda buffer: np.asarray(buffer).ctypes.data)
    monkeypatch.setattr(jax_support, "_can_lower_kernels", lambda: True)
    monkeypatch.setattr(jax_support, "is_cuda_device", lambda device: True)
    monkeypatch.setattr(jax.lax, "platform_dependent", take_cuda_branch)
    monkeypatch.setattr(JaxBackend, "is_on_gpu", lambda self, array: True)


@contextlib.contextmanager
def emulate_gpu(library, monkeypatch):
    """Make the CPU arrays of "torch" or "jax" take the code paths of an NVIDIA GPU."""
    if not shutil.which("g++"):
        pytest.skip("the CUDA emulator needs g++")
    if library == "torch":
        _emulate_for_torch(monkeypatch)
        yield
        return
    import jax

    _emulate_for_jax(monkeypatch)
    # A compiled program keeps the branch that it was traced with.
    jax.clear_caches()
    try:
        yield
    finally:
        jax.clear_caches()
