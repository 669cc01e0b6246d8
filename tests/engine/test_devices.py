"""How the driver treats a device: few reads, graphs, its settings and its memory."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import polyad as pa
import reference as ref
from polyad.backend import backend_of


@pytest.fixture
def tensor(rng):
    return ref.planted(rng, (7, 6, 5), 3, noise=0.3)[0]


@pytest.mark.only("torch", "jax", "strict", "cupy")
def test_several_steps_share_a_read_and_change_nothing(xp, tensor, monkeypatch):
    x, reads = xp.put(tensor), []
    kind, expected = type(backend_of(x)), pa.cp(tensor, 3, method="als", tol=1e-14)
    read = kind.read
    monkeypatch.setattr(kind, "steps_between_reads", lambda *_: 8)
    monkeypatch.setattr(kind, "read", lambda *given: reads.append(1) or read(*given))
    fit = pa.cp(x, 3, method="als", tol=1e-14)
    assert_allclose(fit.history, expected.history)
    assert_allclose(xp.get(fit.model.weights), expected.model.weights, rtol=1e-11)
    reads.clear()
    assert pa.cp(x, 3, method="als", tol=0, max_iter=200).iterations == 200
    assert 25 <= len(reads) < 35


@pytest.mark.only("torch")
def test_torch_reads_nothing_else_between_steps(xp, tensor, monkeypatch):
    from torch.utils._python_dispatch import TorchDispatchMode

    x, reads = xp.put(tensor), []
    monkeypatch.setattr(type(backend_of(x)), "steps_between_reads", lambda *_: 8)

    class Listening(TorchDispatchMode):
        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            reads[-1] += "_local_scalar_dense" in function.__name__
            return function(*args, **(kwargs or {}))

    for steps in (10, 100):
        reads.append(0)
        with Listening():
            pa.cp(x, 3, method="als", tol=0, max_iter=steps)
    assert reads[0] == reads[1] > 0


@pytest.mark.only("torch")
def test_autocast_does_not_lower_the_precision(xp, rng):
    import torch

    x = xp.put(ref.planted(rng, (7, 6, 5), 2, dtype="float32")[0])
    with torch.autocast(x.device.type, torch.bfloat16):
        dense = pa.tucker(x, 2).model.to_dense()
        assert torch.is_autocast_enabled(x.device.type)
    assert ref.error(xp.get(x), xp.get(dense)) < 1e-5


def test_running_out_of_memory(xp, tensor, monkeypatch):
    x = xp.put(tensor)
    backend = backend_of(x)

    def greedy(*_):
        huge = backend.xp.ones((2**25, 2**25), dtype=x.dtype, device=backend.device(x))
        return float(huge[0, 0])

    monkeypatch.setattr("polyad.methods.cp.api.fit_cp", greedy)
    with pytest.raises(pa.TooLargeError, match=r"asked for (8\.00 PiB|9,?007|8388608)"):
        pa.cp(x, 2)
    assert_array_equal(xp.get(x), tensor)


@pytest.mark.parametrize(
    ("text", "size"),
    [
        ("CUDA out of memory. Tried to allocate 7.45 GiB. GPU 0 has a total capacity", "7.45 GiB"),
        (
            "Out of memory allocating 8,000,000,000 bytes (allocated so far: 0 bytes).",
            "8,000,000,000",
        ),
        ("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate`", "of memory;"),
        ("CUDA_ERROR_OUT_OF_MEMORY: The API call failed", "of memory;"),
        ("RESOURCE_EXHAUSTED: Out of memory while trying to allocate 7.45GiB.", "7.45GiB"),
    ],
)
def test_how_gpu_libraries_say_so(text, size):
    with pytest.raises(pa.TooLargeError, match=size), backend_of(np.ones(1)).numerics():
        raise RuntimeError(text)


@pytest.mark.shortcuts
@pytest.mark.only("torch", "jax")
@pytest.mark.parametrize("function", [pa.cp, pa.tucker, pa.tensor_train])
def test_fits_on_views_of_host_memory(xp, tensor, function):
    for x, batch in ((tensor, False), (np.stack([tensor] * 2), True)):
        fit = function(xp.put(x.astype("float32")), 3, batch=batch)
        fit = fit[1] if batch else fit
        assert {each.dtype for each in xp.get(fit.model.arrays)} == {np.dtype("float32")}
        assert_allclose(float(fit.error), function(tensor, 3).error, rtol=1e-4)
        assert xp.get(fit.transform(xp.put(tensor))).shape[0] == 7
