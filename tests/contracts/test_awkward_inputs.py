"""Inputs on which other libraries go wrong, for every method."""

import functools
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import support_table as table
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import planted
import polyad as pa
import reference as ref

X = ref.positive_rank_two()

EXACT = ["cp", "tucker", "tensor_train"]
EXACT += [f'tucker "{n}"' for n in ("als", "hosvd", "st-hosvd", "randomized", "krylov", "cur")]
METHODS = {name: table.METHODS[name].fit for name in EXACT}
METHODS["cp-als-random"] = functools.partial(pa.cp, method="als", init="random")
"""These end at rounding. The rest of the support table is held to less, at the end of the file."""


@pytest.fixture(params=METHODS)
def fit_with(request):
    return METHODS[request.param]


def assert_exact(xp, tensor, fit, dtype="float64"):
    assert fit.converged
    assert xp.get(fit.model.arrays[0]).dtype == dtype
    # Fibres are not orthogonal, so each mode of theirs magnifies rounding.
    close = ref.tolerance(dtype, 10**5 if fit.method == "cur" and tensor.ndim > 3 else 1000)
    assert max(ref.true_error(xp, tensor, fit), fit.error) < close


def with_zero_slice():
    tensor = X.copy()
    tensor[:, 2] = 0
    return tensor


@pytest.mark.filterwarnings("ignore:components .* have vanished")
@pytest.mark.parametrize(
    "tensor",
    [np.zeros_like(X), np.full_like(X, 3), with_zero_slice(), X[:, :1], X[0], X[:1, :1, :1]],
    ids=["zeros", "constant", "zero slice", "size 1", "order 2", "one entry"],
)
def test_special_tensors(xp, fit_with, tensor):
    assert_exact(xp, tensor, fit_with(xp.put(tensor), 2))


def test_order_twelve(xp, fit_with):
    rng = np.random.default_rng(0)
    tensor = ref.cp_dense([1, 1], [rng.uniform(0.1, 1, (2, 2)) for _ in range(12)])
    assert_exact(xp, tensor, fit_with(xp.put(tensor), 2))


@pytest.mark.parametrize(
    ("dtype", "scale"),
    [("float64", 1e200), ("float64", 1e-200), ("float64", 1e140), ("float64", 1e-130)]
    + [("float32", scale) for scale in (1e25, 1e-25, 1e14, 1e-11, 1)],
)
def test_any_scale(xp, fit_with, dtype, scale):
    tensor = (X * scale).astype(dtype)
    assert_exact(xp, tensor, fit_with(xp.put(tensor), 2), dtype)


@pytest.mark.parametrize("dtype", ["int64", "uint8", "bool"])
def test_integers(xp, fit_with, dtype):
    tensor = np.einsum("i,j,k", [1, 0, 5], [7, 2, 0, 1], [7, 1]).astype(dtype)
    assert_exact(xp, tensor, fit_with(xp.put(tensor), 1))


@pytest.mark.only("numpy", "torch", "jax", "cupy")
def test_half_precision(xp, fit_with):
    tensor = np.einsum("i,j,k", [1, 0, 5], [7, 2, 0, 1], [7, 1]).astype(np.float16)
    assert_exact(xp, tensor, fit_with(xp.put(tensor), 1), "float32")


@pytest.mark.parametrize("dtype", ["complex128", "complex64"])
def test_complex(xp, fit_with, rng, dtype):
    tensor = ref.planted(rng, (6, 5, 4), 2, dtype)[0]
    assert_exact(xp, tensor, fit_with(xp.put(tensor), 2), dtype)


def read_only(tensor):
    tensor = tensor.copy()
    tensor.flags.writeable = False
    return tensor


@pytest.mark.parametrize(
    "convert",
    [
        np.asfortranarray,
        lambda x: np.ascontiguousarray(x.transpose(1, 2, 0)).transpose(2, 0, 1),
        lambda x: np.ascontiguousarray(x[::-1, :, ::-1])[::-1, :, ::-1],
        lambda x: np.repeat(x, 2, axis=1)[:, ::2],
        lambda x: x.astype(">f8"),
        lambda x: x.astype(np.longdouble),
        read_only,
        np.ma.masked_array,
        np.ndarray.tolist,
    ],
)
def test_layouts_and_containers(fit_with, rng, convert):
    tensor = ref.planted(rng, (6, 5, 4), 2, noise=0.05)[0]
    expected, found = fit_with(tensor, 2), fit_with(convert(tensor), 2)
    assert_allclose(found.model.to_dense(), expected.model.to_dense(), atol=1e-9)


@pytest.mark.parametrize(
    ("dtype", "noise"), [("float64", 1e-9), ("float64", 1e-14), ("float32", 1e-5)]
)
def test_the_reported_error_is_the_true_one(xp, fit_with, rng, dtype, noise):
    tensor = ref.planted(rng, (12, 11, 10), 2, dtype, noise)[0]
    fit = fit_with(xp.put(tensor), 2)
    assert fit.error == pytest.approx(ref.true_error(xp, tensor, fit), rel=0.01, abs=0)
    # Sampled fibres carry their own noise into the factors.
    assert 0.9 * noise < fit.error < (5 if fit.method == "cur" else 1.1) * noise


def test_the_input_is_untouched_and_a_second_fit_is_the_same(xp, fit_with, rng):
    tensor = ref.planted(rng, (6, 5, 4), 2, noise=0.05)[0]
    given, state = xp.put(tensor), np.random.get_state()[1].copy()  # noqa: NPY002
    first, second = fit_with(given, np.int64(2)), fit_with(given, 2, seed=np.random.default_rng(0))
    assert_array_equal(xp.get(given), tensor)
    assert_array_equal(ref.rebuild(xp, first.model), ref.rebuild(xp, second.model))
    assert_array_equal(np.random.get_state()[1], state)  # noqa: NPY002


def test_two_threads_with_two_libraries(xp, fit_with):
    with ThreadPoolExecutor(2) as pool:
        ours, numpys = pool.map(lambda tensor: fit_with(tensor, 2), [xp.put(X), X])
    assert_exact(xp, X, ours)
    assert isinstance(numpys.model.arrays[0], np.ndarray)


@pytest.mark.only("torch")
def test_a_parameter_of_a_network(xp, fit_with):
    import torch

    assert_exact(xp, X, fit_with(torch.nn.Parameter(xp.put(X)), 2))


@pytest.mark.parametrize("value", [np.inf, -np.inf])
def test_non_finite_entries_are_located(xp, fit_with, value):
    tensor = np.asfortranarray(X)
    tensor[4, 0, 2] = value
    with pytest.raises(ValueError, match=rf"{value} at index \(4, 0, 2\)"):
        fit_with(xp.put(tensor), 2)


@pytest.mark.parametrize("rank", [0, -1, 2.5, "2", True, [2] * 5, {0: 2, 1: 2}])
def test_bad_ranks(fit_with, rank):
    with pytest.raises((ValueError, TypeError), match="rank"):
        fit_with(X, rank)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (X[:, :0], "mode 1 of data is empty"),
        (X[0, 0], "two modes or more"),
        ([[1, 2], [3]], "rectangular"),
        ("data.npy", "array of numbers"),
        (None, "array of numbers"),
        (np.full((4, 4), 3e38, np.float32), "overflows float32"),
        (sparse.coo_array(np.ones(3)), "two modes or more"),
    ],
)
def test_bad_data(fit_with, data, message):
    with pytest.raises((ValueError, TypeError), match=message):
        fit_with(data, 2)


OTHERS = [name for name in table.METHODS if name not in EXACT]
AWKWARD = {
    "zeros": X * 0,
    "constant": np.full_like(X, 3),
    "zero slice": with_zero_slice(),
    "size 1": X[:, :, :1],
    "huge, backwards and read-only": read_only(np.asfortranarray(X * 1e200))[::-1],
    "tiny and single": (X * 1e-25).astype(np.float32),
    "big-endian": X.astype(">f8"),
}


@pytest.mark.filterwarnings("ignore::polyad.FitWarning")
@pytest.mark.parametrize("name", AWKWARD)
@pytest.mark.parametrize("method", OTHERS)
def test_the_other_methods_fit_awkward_tensors(method, name):
    tensor, row = table.shaped(method, AWKWARD[name]), table.METHODS[method]
    # Without noise, slow methods would run on towards rounding.
    options = {"max_iter": 60} if method.startswith("cp") else {}
    options |= {"max_iter": 15} if "sgd" in method else {}
    fit = row.fit(tensor, np.int64(2), seed=np.random.default_rng(0), **options)
    dense = planted.main_part(fit.model).to_dense()
    assert dense.dtype == tensor.dtype.newbyteorder("=")
    assert ref.error(tensor, dense) < (0.1 if row.rough else 0.01)


@pytest.mark.parametrize("method", OTHERS)
def test_the_other_methods_name_what_is_wrong(method):
    tensor, fit = table.shaped(method, X), table.METHODS[method].fit
    for data, message in [
        (np.where(tensor == tensor.max(), np.inf, tensor), "inf at index"),
        (tensor[:0], "empty"),
        (tensor * np.nan, "missing"),
    ]:
        with pytest.raises(ValueError, match=message):
            fit(data, 2)
    if "mask" in table.METHODS[method].kinds:
        with pytest.raises(ValueError, match="mask has shape"):
            fit(tensor, 2, mask=np.ones((2, 2, 2), bool))
    # These three are not given the rank as it is.
    for rank in (0, -1, 2.5) * (method not in ("block_term", "paralind", "robust_pca")):
        with pytest.raises((ValueError, TypeError), match="rank"):
            fit(tensor, rank)
