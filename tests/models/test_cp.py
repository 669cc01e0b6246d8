import numpy as np
import pytest
from numpy.testing import assert_allclose

import polyad as pa
import reference as ref


@pytest.mark.parametrize("dtype", ["float64", "complex128"])
def test_normal_form(xp, rng, dtype):
    weights = ref.gaussian(rng, 4, dtype)
    factors = [ref.gaussian(rng, (size, 4), dtype) for size in (5, 3, 6)]
    factors[1][:, 2] = 0
    model = pa.CPTensor(xp.put(weights), xp.put(factors)).normalized()
    assert_allclose(ref.rebuild(xp, model), ref.cp_dense(weights, factors))
    found = xp.get(model.weights)
    assert found.dtype == np.float64
    assert (np.diff(found) < 0).all()
    assert found[-1] == 0
    for mode, factor in enumerate(xp.get(model.factors)):
        assert_allclose(np.linalg.norm(factor, axis=0), 1)
        peaks = factor[np.abs(factor).argmax(axis=0), range(4)]
        assert mode == 0 or np.allclose(peaks, np.abs(peaks))


@pytest.mark.parametrize(
    ("weights", "factors", "message"),
    [
        ([1, 1], [np.ones((3, 3))] * 2, r"weights must have shape \(3,\)"),
        (None, [np.ones((3, 2)), np.ones((3, 1))], "equal numbers of columns"),
        (None, [np.ones((0, 2))] * 2, "empty"),
    ],
)
def test_bad_parts(weights, factors, message):
    with pytest.raises(ValueError, match=message):
        pa.CPTensor(weights, factors)


@pytest.mark.parametrize("shape", [(5,), (5, 4), (5, 2, 4, 3)])
def test_conversions(xp, rng, shape):
    factors = [ref.gaussian(rng, (size, 3), "complex128") for size in shape]
    model = pa.CPTensor([1, -2, 3], xp.put(factors))
    for converted in (model.to_tucker(), model.to_train()):
        assert_allclose(ref.rebuild(xp, converted), ref.rebuild(xp, model))
