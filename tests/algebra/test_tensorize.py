import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import polyad as pa
import reference as ref
from polyad import tensorize


@pytest.mark.parametrize(("shape", "sizes"), [(3, (7, 7, 8)), (2, (10, 11)), ([3, 4], (3, 4, 15))])
def test_hankel_and_back(xp, rng, shape, sizes):
    signal = ref.gaussian(rng, (20, 2), "complex128")
    tensor = tensorize.hankel(xp.put(signal), shape)
    assert_array_equal(xp.get(tensor), signal[np.indices(sizes).sum(axis=0)])
    assert_allclose(xp.get(tensorize.from_hankel(tensor, len(sizes))), signal)


def test_exponentials_give_their_poles():
    poles = np.exp([-0.01 + 0.3j, -0.02 + 1.1j])
    factor = pa.cp(tensorize.hankel(np.vander(poles, 40, True).sum(axis=0)), 2).model.factors[0]
    assert_allclose(np.sort_complex(factor[1] / factor[0]), np.sort_complex(poles))


def test_segments(xp):
    signal = np.arange(14.0)
    assert_array_equal(
        xp.get(tensorize.segment(xp.put(signal), (2, 3))), signal[:12].reshape(2, 2, 3)
    )
    windows = np.lib.stride_tricks.sliding_window_view(signal, 5)[::2]
    assert_array_equal(xp.get(tensorize.segment(xp.put(signal), 5, 2)), windows)


def test_moments(xp, rng):
    x = ref.gaussian(rng, (50, 3), "complex128")
    expected = np.einsum("ni,nj,nk->ijk", x, x.conj(), x) / 50
    assert_allclose(xp.get(tensorize.moment(xp.put(x), 3)), expected)
    assert_allclose(xp.get(tensorize.cumulant(xp.put(x), 2)), np.cov(x.T, bias=True))


@pytest.mark.parametrize("dtype", ["float64", "complex128"])
def test_the_cumulant_of_independent_sources_is_cp(xp, rng, dtype):
    # Every combination once, so the sources are exactly independent. Their kurtoses are -2 and -1.
    sources = np.array([[a, b] for a in (1, -1) for b in (0, 0, 2**0.5, -(2**0.5))])
    mixing = ref.gaussian(rng, (3, 2), dtype)
    expected = ref.cp_dense([-2, -1], [mixing, mixing.conj()] * 2)
    assert_allclose(xp.get(tensorize.cumulant(xp.put(sources @ mixing.T + 7), 4)), expected)


def test_bad_input():
    with pytest.raises(ValueError, match="more than the signal's 5"):
        tensorize.hankel(np.ones(5), [4, 4])
    with pytest.raises(ValueError, match="longer than"):
        tensorize.segment(np.ones(5), 6)
    with pytest.raises(ValueError, match="NaN"):
        tensorize.moment([[np.nan]], 2)
    with pytest.raises(pa.TooLargeError):
        tensorize.cumulant(np.ones((2, 5000)), 4)
    with pytest.raises(pa.TooLargeError):
        tensorize.hankel(np.ones(10**6))
