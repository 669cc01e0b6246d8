import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.linalg import pinv
from numpy.testing import assert_allclose

import polyad as pa
import reference as ref
from polyad.algebra import tree


@pytest.fixture(params=["float64", "complex128"])
def draw(request, rng):
    return lambda *shape: ref.gaussian(rng, shape, request.param)


def test_kronecker_identities(xp, draw):
    a, b, c, d = draw(3, 2), draw(4, 3), draw(2, 5), draw(3, 2)

    def kron(*matrices):
        return xp.get(pa.kron(xp.put(matrices)))

    assert_allclose(kron(a, b, c), np.kron(np.kron(a, b), c))
    assert_allclose(kron(a, b) @ kron(c, d), kron(a @ c, b @ d))
    assert_allclose(pinv(kron(a, b)), kron(pinv(a), pinv(b)))


def test_khatri_rao_identities(xp, draw):
    a, b, c = draw(3, 2), draw(4, 2), draw(5, 2)

    def khatri_rao(*matrices):
        return xp.get(pa.khatri_rao(xp.put(matrices)))

    ab = khatri_rao(a, b)
    gram = xp.get(pa.hadamard(xp.put([a.conj().T @ a, b.conj().T @ b])))
    assert_allclose(ab[:, 1], np.kron(a[:, 1], b[:, 1]))
    assert_allclose(khatri_rao(a, b, c), khatri_rao(ab, c))
    assert_allclose(khatri_rao(a, b, c), khatri_rao(a, khatri_rao(b, c)))
    assert_allclose(ab.conj().T @ ab, gram)
    assert_allclose(pinv(ab), pinv(gram) @ ab.conj().T)
    tensor = xp.put(ref.cp_dense(np.ones(2), [a, b, c]))
    assert_allclose(xp.get(pa.unfold(tensor, 1, order="F")), b @ khatri_rao(c, a).T)
    assert_allclose(xp.get(pa.unfold(tensor, 1)), b @ khatri_rao(a, c).T)


def test_outer_and_inner(xp, draw):
    a, b, c = draw(3), draw(4, 2), draw(4, 2)
    assert_allclose(xp.get(pa.outer(xp.put([a, b]))), np.multiply.outer(a, b))
    assert_allclose(xp.get(pa.inner(xp.put(b), xp.put(c))), np.vdot(b, c))


@pytest.mark.parametrize("layout", "CF")
def test_mode_products(xp, draw, layout):
    tensor, u, v, w = np.asarray(draw(3, 4, 5), order=layout), draw(2, 3), draw(4), draw(6, 5)
    x = xp.put(tensor)
    assert_allclose(xp.get(pa.mode_product(x, xp.put(w), -1)), tensor @ w.T)
    assert_allclose(xp.get(pa.mode_product(x, xp.put(v), 1)), v @ tensor)
    expected = np.einsum("ijk,ai,j,bk->ab", tensor, u, v, w)
    assert_allclose(xp.get(pa.mode_product(x, xp.put([u, v, w]))), expected)
    assert_allclose(xp.get(pa.mode_product(x, xp.put([w, u, v]), [2, 0, 1])), expected)


@given(data=st.data(), shape=st.lists(st.integers(1, 5), min_size=2, max_size=5))
def test_mttkrp_in_any_layout(xp, data, shape):
    rng = np.random.default_rng(0)
    axes = data.draw(st.permutations(range(len(shape))))
    tensor = ref.gaussian(rng, shape, "complex128").transpose(axes)
    factors = [ref.gaussian(rng, (size, 3), "complex128") for size in tensor.shape]
    mode = data.draw(st.integers(0, len(shape) - 1))
    expected = ref.unfold(tensor, mode) @ ref.khatri_rao(factors[:mode] + factors[mode + 1 :])
    assert_allclose(xp.get(pa.mttkrp(xp.put(tensor), xp.put(factors), mode)), expected)


def test_mttkrp_takes_a_few_terms_at_a_time_when_the_partial_product_is_huge(xp, rng):
    shape, rank = (3, 20000, 3), 200
    assert tree.first_contraction(shape, (0, 1, 2), 1, rank)[2] < rank
    tensor, factors = rng.normal(size=shape), [rng.normal(size=(n, rank)) for n in shape]
    expected = ref.unfold(tensor, 1) @ ref.khatri_rao(factors[::2])
    assert_allclose(xp.get(pa.mttkrp(xp.put(tensor), xp.put(factors), 1)), expected, atol=1e-12)


def test_small_integers_do_not_wrap(xp):
    values = xp.put(np.full((2, 2), 200, np.uint8))
    assert xp.get(pa.inner(values, values)) == 160000


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: pa.khatri_rao([np.ones((2, 2)), np.ones((2, 1))]), "equal numbers of columns"),
        (lambda: pa.khatri_rao([]), "empty"),
        (lambda: pa.kron([np.ones(2)]), "two axes"),
        (lambda: pa.hadamard([np.ones((2, 2)), np.ones(2)]), "one shape"),
        (lambda: pa.mode_product(np.ones((2, 3)), np.ones((3, 2)), 1), "mode 1 has size 3"),
        (lambda: pa.mode_product(np.ones((2, 3)), [np.ones(2)]), "one for each"),
        (lambda: pa.mttkrp(np.ones((2, 3)), [np.ones((2, 1))] * 2, 0), "factor for each mode"),
        (lambda: pa.outer([np.ones(10**5)] * 3), "8,000,000.0 GB"),
    ],
)
def test_bad_arguments(call, message):
    with pytest.raises(ValueError, match=message):
        call()


@pytest.mark.only("torch", "jax", "strict", "cupy")
def test_mixed_libraries_are_refused_and_lists_follow(xp):
    ones = np.ones((2, 2), np.float32)
    with pytest.raises(TypeError, match="one library"):
        pa.kron([xp.put(ones), ones])
    assert xp.get(pa.kron([xp.put(ones), [[2]]])).dtype == np.float32
