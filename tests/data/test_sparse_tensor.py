import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import polyad as pa
from polyad.algebra.coordinates import stable_order


@given(st.lists(st.integers(1, 4), min_size=2, max_size=4), st.integers(0, 40), st.integers(0, 99))
def test_repeats_are_summed_or_averaged(shape, count, seed):
    rng = np.random.default_rng(seed)
    coords, values = rng.integers(shape, size=(count, len(shape))), rng.integers(-2, 3, count)
    sums, counts = np.zeros(shape), np.zeros(shape)
    np.add.at(sums, tuple(coords.T), values)
    np.add.at(counts, tuple(coords.T), 1)
    zero = pa.SparseTensor(coords, values, shape)
    assert_array_equal(zero.to_dense(), sums)
    assert_array_equal(zero.coords, np.argwhere(sums))
    means = sums / np.where(counts, counts, np.nan)
    assert_allclose(pa.SparseTensor(coords, values, shape, "missing").to_dense(), means)


@pytest.mark.parametrize(
    ("size", "count"), [(2**31 - 1, 500), (10**6, 70000), (3000, 70000), (3, 9)]
)
def test_order_needs_no_flat_index(rng, size, count):
    columns = rng.choice([0, 1, size // 2, size - 2, size - 1], (7, count)).astype(np.int32)
    assert_array_equal(stable_order(columns, [size] * 7), np.lexsort(columns[::-1]))


def test_keeps_its_own_copy_and_pickles(xp):
    coords, values = np.array([[1, 0], [0, 1]]), np.array([1.0, 2.0], np.float32)
    tensor = pa.SparseTensor(xp.put(coords), xp.put(values), (2, 2))
    assert_array_equal(xp.get(tensor.to_dense()), [[0, 2], [1, 0]])
    assert xp.get(tensor.values).dtype == np.float32
    own = pa.SparseTensor(coords, values, (2, 2))
    coords[:], values[:], own.coords[:], own.values[:] = 9, 9, 9, 9
    assert_array_equal(pickle.loads(pickle.dumps(own)).to_dense(), [[0, 2], [1, 0]])


@pytest.mark.parametrize(
    ("coords", "values", "message"),
    [
        ([[0, 0], [1, 3]], [1, 2], r"entry 1 has the coordinates \(1, 3\).* mode 1 .* 0 to 2"),
        ([[0, 0], [-1, 0]], [1, 2], r"entry 1 has the coordinates \(-1, 0\)"),
        ([[0.5, 0], [1, 0]], [1, 2], r"entry 0 has the coordinates \(0.5, 0.0\)"),
        ([[np.nan, 0]], [1], r"entry 0 has the coordinates \(nan"),
        ([[2**32, 0]], [1], "entry 0 has the coordinates"),
        (np.array([[2**63, 0]], np.uint64), [1], "entry 0 has the coordinates"),
        ([[0, 0], [1, 2]], [1, np.inf], r"entry 1, at \(1, 2\), is inf"),
        ([[0, 0], [1, 2]], [np.nan, 1], r"entry 0, at \(0, 0\), is nan"),
        ([[0, 1, 1], [0, 1, 2]], [1, 2, 3], r"coords must have shape \(3, 2\)"),
        ([[0, 0], [0, 0]], [1e308, 1e308], "overflows"),
    ],
)
def test_bad_entries_are_named(coords, values, message):
    with pytest.raises(ValueError, match=message):
        pa.SparseTensor(coords, values, (2, 3))


def test_what_cannot_be_done_is_refused():
    huge = pa.SparseTensor([[0, 0, 0, 5]], [-1], (10**6,) * 4)
    with pytest.raises(pa.TooLargeError):
        huge.to_dense()
    with pytest.raises(ValueError, match=r"no negative entry; it holds -1 at \(0, 0, 0, 5\)"):
        pa.cp(huge, 1, loss="poisson")
    with pytest.raises(ValueError, match="no mask"):
        pa.cp(huge, 1, mask=np.ones((2, 2), bool))
    with pytest.raises(ValueError, match="would visit every zero"):
        pa.cp(huge, 1, loss="l1", method="admm")
    with pytest.raises(ValueError, match="every entry of data is missing"):
        pa.cp(pa.SparseTensor([[0, 0]], [np.nan], (2, 2), "missing"), 1)
    with pytest.raises(ValueError, match="at most"):
        pa.SparseTensor([[0, 0]], [1], (2, 2**31))


def test_no_entries_are_all_zeros(xp):
    fit = pa.cp(pa.SparseTensor([], xp.put(np.zeros(0)), (3, 4, 2)), 2)
    assert fit.error == 0
    assert not xp.get(fit.model.to_dense()).any()


DENSE = np.array([[[1.0, 0], [0, 0], [3, 0]], [[0, 0], [0, 5], [0, 0]]])


def assert_is_dense(array, dense=DENSE):
    assert_array_equal(np.asarray(pa.SparseTensor.from_sparse(array).to_dense()), dense)
    fitted = pa.cp(array, 2).model.to_dense()
    assert_allclose(np.asarray(fitted), dense, atol=1e-6)
    return fitted


def test_scipy_and_pydata():
    import sparse as pydata

    assert_is_dense(sparse.coo_array(DENSE))
    assert_is_dense(sparse.csr_matrix(DENSE[0]), DENSE[0])
    assert_is_dense(sparse.dok_array(DENSE[0]), DENSE[0])
    for kind in (pydata.COO, pydata.GCXS, pydata.DOK):
        assert_is_dense(kind.from_numpy(DENSE))
    holes = pydata.COO.from_numpy(np.where(DENSE, DENSE, np.nan), fill_value=np.nan)
    assert pa.SparseTensor.from_sparse(holes).unlisted == "missing"
    with pytest.raises(ValueError, match="fill value"):
        pa.cp(pydata.COO.from_numpy(DENSE) + 1, 1)


@pytest.mark.only("torch")
@pytest.mark.filterwarnings("ignore:Sparse")
def test_torch():
    import torch

    tensor = torch.from_numpy(DENSE)
    assert isinstance(assert_is_dense(tensor.to_sparse()), torch.Tensor)
    assert_is_dense(tensor[0].to_sparse_csr(), DENSE[0])
    half = tensor.to_sparse() / 2
    twice = (torch.cat([half.indices()] * 2, 1), torch.cat([half.values()] * 2), tensor.shape)
    assert_is_dense(torch.sparse_coo_tensor(*twice))
    with pytest.raises(ValueError, match="entry 0 has the coordinates"):
        pa.cp(torch.sparse_coo_tensor([[9], [0]], [1.0], (2, 2), check_invariants=False), 1)


@pytest.mark.only("jax")
def test_jax(xp):
    import jax
    from jax.experimental.sparse import BCOO

    assert isinstance(assert_is_dense(BCOO.fromdense(DENSE, nse=7)), jax.Array)
    batched = pa.SparseTensor.from_sparse(BCOO.fromdense(DENSE, n_batch=1))
    assert_array_equal(batched.to_dense(), DENSE)
