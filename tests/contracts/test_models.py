"""What every model promises."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import polyad as pa
import reference as ref

SHAPE = (4, 5, 3, 2)


def make_cp(put, draw, shape):
    return pa.CPTensor(put(draw(3)), put([draw(size, 3) for size in shape]))


def make_tucker(put, draw, shape):
    return pa.TuckerTensor(
        put(draw(*[3, 2, 4, 2][: len(shape)])),
        [put(draw(*pair)) for pair in zip(shape, [3, 2, 4, 2], strict=False)],
    )


def make_partial_tucker(put, draw, shape):
    whole = [size < 5 for size in shape]
    core = put(draw(*(size if keep else 2 for size, keep in zip(shape, whole, strict=True))))
    return pa.TuckerTensor(core, [None if size < 5 else put(draw(size, 2)) for size in shape])


def make_train(put, draw, shape):
    ranks = [1, *[3, 4, 2][: len(shape) - 1], 1]
    return pa.TensorTrain(put([draw(*each) for each in zip(ranks, shape, ranks[1:], strict=False)]))


MAKERS = [make_cp, make_tucker, make_partial_tucker, make_train]


@pytest.fixture(params=MAKERS)
def make(request, xp, rng):
    def build(shape=SHAPE, dtype="complex128"):
        return request.param(xp.put, lambda *size: ref.gaussian(rng, size, dtype), shape)

    return build


@pytest.mark.parametrize("dtype", ref.DTYPES)
def test_interface(xp, make, rng, dtype):
    model = make(dtype=dtype)
    dense, close = ref.rebuild(xp, model), ref.tolerance(dtype)
    assert (model.shape, model.ndim) == (SHAPE, 4)
    assert model.n_parameters == sum(each.size for each in xp.get(model.arrays))
    assert xp.get(model.to_dense()).dtype == dtype
    assert ref.error(dense, xp.get(model.to_dense())) < close
    assert ref.error(dense, np.asarray(model)) < close
    assert_allclose(xp.get(model.norm()), np.linalg.norm(dense), rtol=close)
    coords = rng.integers(-2, SHAPE, (20, 4))
    for given in (coords, coords.tolist(), xp.put(coords)):
        assert ref.error(dense[tuple(coords.T)], xp.get(model.at(given))) < close
    assert xp.get(model.at(coords[:0])).shape == (0,)


@pytest.mark.parametrize(
    "key",
    [
        np.s_[0],
        np.s_[0, :, 1:3],
        np.s_[..., -1],
        np.s_[::-1, 1::2, ..., 0],
        np.s_[1, 2, 0, 1],
        np.s_[2:2],
        np.s_[:, [4, 0, 0]],
        np.s_[0, :, [1, 2]],
        np.s_[:, 0, [1, 2]],
        np.s_[:, [1, 2, 3], :, 0],
        np.s_[[True, False, True, False]],
    ],
)
def test_slices_as_numpy_does(xp, make, key):
    model = make()
    expected, found = ref.rebuild(xp, model)[key], xp.get(model[key])
    assert found.shape == expected.shape
    assert_allclose(found, expected)


@pytest.mark.parametrize("other", [*MAKERS, lambda put, draw, shape: put(draw(*shape))])
@pytest.mark.parametrize("dtype", ["complex128", "float32"])
def test_inner_products(xp, make, rng, other, dtype):
    a, b = make(), other(xp.put, lambda *size: ref.gaussian(rng, size, dtype), SHAPE)
    expected = np.vdot(ref.rebuild(xp, a), ref.rebuild(xp, b) if hasattr(b, "rank") else xp.get(b))
    assert_allclose(xp.get(pa.inner(a, b)), expected)
    assert_allclose(xp.get(pa.inner(b, a)), expected.conj())


def test_bad_indices(make):
    model = make()
    for key in (4, (0, -6), (0,) * 5, ([0], [1]), None, True):
        with pytest.raises(IndexError):
            model[key]
    with pytest.raises(IndexError, match="holds 5, outside a mode of size 5"):
        model.at([[0, 5, 0, 0]])
    with pytest.raises(TypeError, match="integers"):
        model.at([[0.5, 0, 0, 0]])
    with pytest.raises(ValueError, match=r"shape \(n, 4\)"):
        model.at([0, 0, 0, 0])


def test_a_huge_model_is_sliced_but_not_built(xp, make):
    model = make((10**5,) * 3, "float64")
    assert xp.get(model[7, :3, :2]).shape == (3, 2)
    assert_allclose(xp.get(model.norm()) ** 2, xp.get(pa.inner(model, model)))
    with pytest.raises(pa.TooLargeError, match=r"8,000,000\.0 GB"):
        model.to_dense()


@pytest.mark.parametrize("scale", [1e200, 1e-200, 0.0])
def test_norm_at_any_scale(xp, make, scale):
    model = make()
    assert_allclose(xp.get(model.scaled(scale).norm()), scale * xp.get(model.norm()))
