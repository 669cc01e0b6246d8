import multiprocessing
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from threadpoolctl import threadpool_limits

import reference as ref
from polyad_backends.kernels import threads
from polyad_backends.kernels.thin import thin_product


def product(matrix, tensor, own=False):
    out = np.empty((len(tensor), len(matrix), tensor.shape[2]), tensor.dtype)
    thin_product(matrix, tensor, out, threads.own_team if own else threads.blas_team())
    return out


@settings(max_examples=300)
@given(
    left=st.sampled_from([1, 2, 7, 200]),
    depth=st.sampled_from([1, 3, 17, 101, 530, 2100]),
    right=st.sampled_from([1, 2, 5, 23, 24, 25, 49, 97, 128, 321, 700, 2051]),
    rank=st.integers(1, 70),
    dtype=st.sampled_from(["float64", "float32"]),
)
def test_every_edge_and_nothing_beyond(left, depth, right, rank, dtype):
    rng = np.random.default_rng(0)
    left = min(left, 1 + 300_000 // (depth * right))
    # Reading the margin would spread its NaN; writing to the other would clear it.
    padded = np.full((left, depth + 2, right + 2), np.nan, dtype)
    tensor = padded[:, 1:-1, 1:-1]
    tensor[...] = rng.standard_normal(tensor.shape)
    matrix = ref.gaussian(rng, (depth, rank), dtype).T
    out = np.full((left, rank + 2, right + 2), np.nan, dtype)
    thin_product(matrix, tensor, out[:, 1:-1, 1:-1], threads.own_team)
    expected = ref.wide(matrix) @ tensor
    assert np.abs(out[:, 1:-1, 1:-1] - expected).max() < ref.tolerance(dtype) * depth**0.5
    assert np.isfinite(out).sum() == expected.size


def test_mismatched_shapes_never_reach_the_kernel():
    with pytest.raises(ValueError, match="cannot multiply"):
        product(np.ones((2, 5)), np.ones((3, 4, 3)))


@pytest.fixture(params=["blas", "own"])
def operands(request, rng, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "3")
    with threadpool_limits(2):
        yield rng.normal(size=(9, 5000)), rng.normal(size=(1, 5000, 100)), request.param == "own"


def test_same_bits_whatever_the_threads(operands):
    with threadpool_limits(1):
        expected = product(*operands[:2])
    with ThreadPoolExecutor(4) as pool:
        for found in pool.map(lambda _: product(*operands), range(8)):
            assert_array_equal(found, expected)


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_runs_in_a_forked_child(operands):
    expected = product(*operands)
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert_array_equal(pool.apply_async(product, operands).get(60), expected)
