"""A step is pure, stays on its device, and never waits for it."""

from contextlib import nullcontext

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import polyad as pa
import reference as ref
from polyad.backend import backend_of, map_arrays
from polyad.engine import driver

STACKED = {
    0: [pa.Smooth(1), pa.NonNegative(), pa.Ridge(0.01)],
    1: pa.Simplex("row"),
    2: [pa.Cardinality(3), pa.GroupSparse(0.01)],
}


def listed(x, unlisted):
    coords = np.argwhere(np.arange(120).reshape(6, 5, 4) % 7 < 5)
    return pa.SparseTensor(
        coords, backend_of(x).reshape(x, (-1,))[: len(coords)], x.shape, unlisted
    )


FITS = {
    "gauss-newton": lambda x: pa.cp(x, 2, init="random", method="gauss-newton"),
    "by conjugate gradients": lambda x: pa.cp(x, 7, init="random", method="gauss-newton"),
    "structured": lambda x: pa.cp(
        x, 2, init="random", constraints={0: pa.Toeplitz()}, mask=x > 0.2
    ),
    "ncg": lambda x: pa.cp(x, 2, init="random", method="ncg"),
    "fibres": lambda x: pa.cp(x, 2, init="random", method="sampled"),
    "sparse": lambda x: pa.cp(listed(x, "zero"), 2, init="random"),
    "listed": lambda x: pa.cp(listed(x, "missing"), 2, init="random", loss="l1"),
    "lbfgs": lambda x: pa.cp(listed(x, "zero"), 2, init="random", method="lbfgs", loss="poisson"),
    "sgd": lambda x: pa.cp(
        x, 2, init="random", method=pa.SGD(batch_size=5), constraints=pa.L1(0.01)
    ),
    "als": lambda x, **options: pa.cp(x, 2, method="als", **options),
    "extrapolated": lambda x: pa.cp(x, 2, init="random", method=pa.ALS(extrapolate=True)),
    "hals": lambda x: pa.cp(x, 2, init="random", constraints=[pa.L1(0.01), pa.NonNegative()]),
    "admm": lambda x: pa.cp(x, 2, init="random", constraints=STACKED),
    "bounded": lambda x: pa.cp(x, 2, init="random", constraints=pa.Bounds(0.1, 1)),
    "rows": lambda x: pa.cp(x, 2, init="random", weights=x, constraints={0: pa.NonNegative()}),
    "impute": lambda x: pa.cp(x, 2, init="random", mask=x > 0.2, method=pa.ALS(missing="impute")),
    "kl": lambda x: pa.cp(x, 2, init="random", loss="kl", mask=x > 0.2),
    "l1": lambda x: pa.cp(x, 2, init="random", loss="l1", constraints=pa.L1(0.001)),
    "non-negative tucker": lambda x: pa.tucker(x, 2, constraints=pa.NonNegative()),
    "masked train": lambda x: pa.tensor_train(x, 2, mask=x > 0.2),
    "hooi": lambda x: pa.tucker(x, 2, method="hooi"),
    "oblique": lambda x: pa.tucker(x, 2, method="als"),
}


def leaves(xp, tree):
    found = []
    map_arrays(lambda array: found.append(xp.get(array).copy()), tree)
    return found


@pytest.fixture(params=[*FITS, "als at order 4"])
def beginning(request, xp, rng, monkeypatch):
    """The solver, data and state that a public call hands to its first step."""

    class CaughtError(Exception):
        pass

    def catch(*arguments):
        raise CaughtError(*arguments)

    name, _, order = request.param.partition(" at order ")
    shape = (6, 5, 4, 3)[: int(order or 3)]
    tensor = np.abs(ref.planted(rng, shape, 2, noise=0.1)[0])
    with monkeypatch.context() as patch:
        patch.setattr(driver, "_prepare_step", lambda *_, **__: catch)
        with pytest.raises(CaughtError) as caught:
            FITS[name](xp.put(tensor))
    return caught.value.args


def three_steps(solver, data, state):
    for _ in range(3):
        state, advance = solver.step(data, state)
    return state, advance


def test_pure_on_its_device_and_the_same_compiled(xp, beginning):
    solver, data, state = beginning
    before = leaves(xp, (data, state))
    steps = (three_steps, data.backend.compile(three_steps))
    results = (step(solver, data, state) for step in steps)
    eager, compiled = (leaves(xp, (solver.model(after), advance[:3])) for after, advance in results)
    for a, b in zip(before, leaves(xp, (data, state)), strict=True):
        assert_array_equal(a, b)
    for a, b in zip(eager, compiled, strict=True):
        assert_allclose(a, b, atol=1e-9)


@pytest.mark.only("jax")
def test_jax_needs_no_values(beginning):
    import jax

    assert jax.eval_shape(three_steps, *beginning)[1].loss.shape == ()


@pytest.mark.only("jax")
def test_jax_compiles_nothing_for_a_second_fit(xp, rng, caplog):
    import jax

    first, second = (xp.put(ref.planted(rng, (7, 3, 5), 2, noise=0.1)[0]) for _ in range(2))
    with jax.log_compiles():
        pa.cp(first, 2, method="als")
        assert "Compiling" in caplog.text
        caplog.clear()
        pa.cp(second, 2, method="als")
    assert "Compiling" not in caplog.text


@pytest.mark.only("torch")
def test_torch_needs_no_values_and_mixes_no_devices(beginning):
    import torch
    from torch._subclasses.fake_tensor import FakeTensorMode

    with FakeTensorMode():
        fakes = map_arrays(lambda x: torch.empty(x.shape, dtype=x.dtype, device="meta"), beginning)
        assert three_steps(*fakes)[1].loss.device.type == "meta"


@pytest.mark.only("torch")
def test_torch_steps_with_the_cuda_kernels_can_be_captured(gpu_backend, beginning, request):
    from polyad_backends.cuda.graphs import CaptureError
    from polyad_backends.cuda.torch_support import CaptureGuard

    refusals = {"gauss-newton": "linalg_solve_ex", "admm": "fft_rfft"}
    refusal = refusals.get(request.node.callspec.id)
    expectation = pytest.raises(CaptureError, match=refusal) if refusal else nullcontext()
    expected = three_steps(*beginning)[1].loss
    with expectation:
        with CaptureGuard():
            loss = three_steps(*beginning)[1].loss
        assert float(loss) == float(expected)


@pytest.mark.only("torch")
def test_torch_never_waits(beginning):
    if beginning[0].name == "hooi":
        pytest.skip("torch has no eigh without a status check")
    from torch.utils._python_dispatch import TorchDispatchMode

    calls = set()

    class Listening(TorchDispatchMode):
        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            calls.add(function.__name__.partition(".")[0])
            return function(*args, **(kwargs or {}))

    with Listening():
        three_steps(*beginning)
    assert calls & {"mm", "bmm"}
    assert not calls & {"_local_scalar_dense", "_linalg_check_errors", "nonzero"}
