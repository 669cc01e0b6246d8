import numpy as np
import pytest
from numpy.testing import assert_allclose

import polyad as pa
import reference as ref


def train(xp, rng, shape=(4, 3, 5, 2), rank=3, dtype="complex128"):
    ranks = [1, *[rank] * (len(shape) - 1), 1]
    shapes = zip(ranks, shape, ranks[1:], strict=False)
    return pa.TensorTrain(xp.put([ref.gaussian(rng, each, dtype) for each in shapes]))


@pytest.mark.parametrize("shape", [(4,), (4, 3), (4, 3, 5, 2)])
def test_arithmetic(xp, rng, shape):
    a, b = train(xp, rng, shape), train(xp, rng, shape, 2, "float64")
    x, y = ref.rebuild(xp, a), ref.rebuild(xp, b)
    for found, expected in [
        (a + b, x + y),
        (b - a, y - x),
        (-a / 4, -x / 4),
        (np.float64(2) * a, 2 * x),
        (b * 1j, y * 1j),
        (a * b, x * y),
        (pa.hadamard([a, b, a]), x * y * x),
    ]:
        assert_allclose(ref.rebuild(xp, found), expected)


@pytest.mark.parametrize("center", [0, 2, -1])
def test_orthogonalized(xp, rng, center):
    model = train(xp, rng)
    found = model.orthogonalized(center)
    assert_allclose(ref.rebuild(xp, found), ref.rebuild(xp, model))
    for index, core in enumerate(xp.get(found.cores)):
        if index != center % 4:
            rows = ref.unfold(core, 2 if index < center % 4 else 0)
            assert_allclose(rows @ rows.conj().T, np.eye(len(rows)), atol=1e-14)


@pytest.mark.parametrize("error", [1e-2, 1e-7, 1e-12])
@pytest.mark.parametrize("scale", [1, 1e-200])
def test_rounding_meets_its_bound(xp, rng, error, scale):
    tensor = ref.graded(rng, (8, 7, 6, 8), "complex128")
    found = (pa.TensorTrain(xp.put(ref.tt_svd(tensor))) * scale).rounded(error=error)
    assert ref.error(tensor * scale, ref.rebuild(xp, found)) <= error
    assert found.n_parameters <= 1.05 * sum(core.size for core in ref.tt_svd(tensor, error=error))


def test_a_train_too_large_to_build(xp, rng):
    model = train(xp, rng, (2,) * 80, 2, "float64")
    doubled = (model + model).rounded(error=1e-12)
    assert doubled.rank == model.rank == (model * model).rounded(2).rank
    assert xp.get((doubled - 2 * model).norm() / model.norm()) < 1e-12


def test_bad_operands(xp, rng):
    with pytest.raises(ValueError, match="one shape"):
        train(xp, rng) + train(xp, rng, (4, 3))
    with pytest.raises(TypeError):
        train(xp, rng) + 1
    with pytest.raises(ValueError, match="neighbouring ranks equal"):
        pa.TensorTrain([np.ones((1, 2, 3)), np.ones((2, 2, 1))])


def test_long_trains(xp):
    ones = pa.TensorTrain(xp.put([np.ones((1, 100, 1), np.float32)] * 70))
    assert xp.get(ones[(0,) * 70]) == 1
    short = pa.TensorTrain(ones.cores[:40]) * np.float64(1e-10)
    assert short.dtype == ones.dtype
    assert_allclose(xp.get(short.norm()), 1e30, rtol=1e-4)
