import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import polyad as pa
import reference as ref


@pytest.mark.parametrize("dtype", ["float64", "complex128"])
def test_there_and_back(xp, rng, dtype):
    cp = pa.CPTensor([2, 1], [ref.gaussian(rng, (size, 2), dtype) for size in (4, 3, 5)])
    for model in (cp, cp.to_tucker(), cp.to_train()):
        moved = model.to(xp.put(np.zeros(1)))
        for ours, theirs in zip(model.arrays, moved.to("numpy").arrays, strict=True):
            assert_array_equal(ours, theirs, strict=True)
        single = xp.get(moved.to(dtype="complex64").to_dense())
        assert single.dtype == np.complex64
        assert_allclose(single, model.to_dense(), atol=1e-5)
    assert xp.get(cp.to(xp.put(np.zeros(1, np.float32))).weights).dtype == np.float32


@pytest.mark.only("torch", "jax")
def test_by_name(xp):
    model = pa.CPTensor(None, [np.ones((2, 1))] * 3).to(xp.name, device="cpu", dtype=np.float32)
    assert type(model.weights) is type(xp.put(np.ones(1)))
    assert model.to(dtype=xp.put(np.ones(1)).dtype).to("numpy").dtype == np.float64


@pytest.mark.only("jax")
def test_jax_devices_and_its_single_precision(xp):
    import jax

    model = pa.CPTensor(None, [np.ones((2, 1))] * 3)
    assert (
        model.to("jax", device="cpu:1").to(device="cpu:0").weights.device == jax.devices("cpu")[0]
    )
    home = jax if hasattr(jax, "enable_x64") else jax.experimental  # It moved in JAX 0.8.
    with home.enable_x64(False), pytest.raises(ValueError, match="no float64"):
        model.to("jax")


@pytest.mark.only("torch")
def test_torch_keeps_the_gradient_and_the_device(xp):
    import torch

    factor = torch.ones((2, 1), requires_grad=True)
    model = pa.CPTensor(None, [factor] * 2)
    model.to(dtype=torch.float64).to_dense().sum().backward()
    assert factor.grad.tolist() == [[4], [4]]
    assert model.to(device="meta").to(dtype="float64").weights.is_meta


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ({"dtype": "float32"}, "complex model"),
        ({"dtype": "complex64"}, "beyond complex64"),
        ({"dtype": "int32"}, "dtype must be"),
        ({"library": "cuda"}, "device="),
        ({"library": 3}, "library must be"),
        ({"device": "cuda"}, "cuda"),
    ],
)
def test_refusals(options, named):
    with pytest.raises((ValueError, TypeError), match=named):
        pa.CPTensor([1e100], [np.ones((2, 1), complex)] * 2).to(**options)
