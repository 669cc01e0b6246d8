"""Dense data in blocks gives what the same data gives in one piece."""

import dask
import dask.array as da
import numpy as np
import pytest
from numpy.testing import assert_allclose

import polyad as pa

SHAPE, CHUNKS = (24, 20, 18), ((10, 14), (7, 13), 18)


def low_rank(shape=SHAPE, rank=3, noise=0.05, complex_=False, seed=0):
    rng = np.random.default_rng(seed)

    def draw(*size):
        return rng.random(size) + (1j * rng.normal(size=size) if complex_ else 0)

    X = pa.CPTensor(None, [draw(n, rank) ** 2 for n in shape]).to_dense()
    return X + noise * X.std() * rng.normal(size=shape)


def start_for(shape, rank=3):
    rng = np.random.default_rng(1)
    return pa.CPTensor(None, [rng.random((n, rank)) for n in shape])


def assert_same(fit, expected, tolerance=1e-10):
    dense = expected.model.to_dense()
    assert_allclose(fit.model.to_dense(), dense, rtol=0, atol=tolerance * np.abs(dense).max())
    assert_allclose(fit.error, expected.error, rtol=0, atol=tolerance)


def true_error(X, fit):
    seen = ~np.isnan(X)
    return np.linalg.norm((X - fit.model.to_dense())[seen]) / np.linalg.norm(X[seen])


def test_cp_from_one_start(scheduling):
    X = low_rank()
    options = {"init": start_for(SHAPE), "method": "als", "tol": 0, "max_iter": 6}
    assert_same(pa.cp(da.from_array(X, CHUNKS), 3, **options), pa.cp(X, 3, **options))


def test_cp_with_holes_from_one_start(scheduling, rng):
    X, weights = low_rank(), rng.random(SHAPE)
    X[rng.random(SHAPE) < 0.2] = X[:10, :7] = np.nan
    options = {"init": start_for(SHAPE), "method": pa.ALS(missing="rows"), "tol": 0, "max_iter": 4}
    fit = pa.cp(da.from_array(X, CHUNKS), 3, weights=weights, **options)
    assert_same(fit, pa.cp(X, 3, weights=weights, **options))


def test_tucker_from_one_start(scheduling):
    X = low_rank()
    options = {
        "init": pa.tucker(X, (4, 3, 2), init="random", max_iter=1, tol=0).model,
        "max_iter": 3,
    }
    fit = pa.tucker(da.from_array(X, CHUNKS), (4, 3, 2), tol=0, **options)
    assert_same(fit, pa.tucker(X, (4, 3, 2), tol=0, **options))


def test_tt_svd(scheduling):
    X = low_rank((9, 8, 10, 7))
    assert_same(pa.tensor_train(da.from_array(X, (4, 8, 3, 7)), 3), pa.tensor_train(X, 3))


@pytest.mark.filterwarnings("ignore::polyad.DegeneracyWarning")
@pytest.mark.parametrize("shape", [(30, 7), (7, 30), SHAPE, (1, 9, 8), (9, 1, 8), (5, 6, 4, 3, 5)])
@pytest.mark.parametrize("chunks", [-1, 4, "first"])
@pytest.mark.parametrize("complex_", [False, True])
def test_any_chunks(shape, chunks, complex_):
    X = low_rank(shape, complex_=complex_)
    blocks = da.from_array(X, {0: 2} if chunks == "first" else chunks)
    options = {"init": start_for(shape, 2), "method": "als", "tol": 0, "max_iter": 3}
    assert_same(pa.cp(blocks, 2, **options), pa.cp(X, 2, **options), 1e-9)
    for method in ("hosvd", "st-hosvd"):
        assert_same(pa.tucker(blocks, 2, method=method), pa.tucker(X, 2, method=method), 1e-9)
    assert_same(pa.tensor_train(blocks, 2), pa.tensor_train(X, 2), 1e-9)


@pytest.mark.parametrize(
    ("method", "constraints"),
    [
        ("hals", pa.NonNegative()),
        ("admm", {0: pa.L1(0.01), 1: pa.Simplex(), 2: [pa.Smooth(0.1), pa.NonNegative()]}),
        ("auto", {0: pa.Orthogonal()}),
        ("als", pa.Ridge(0.1)),
        ("admm", {1: pa.Unimodal(), 2: pa.Monotone()}),
        ("gauss-newton", None),
        ("lbfgs", None),
    ],
    ids=str,
)
def test_methods_and_constraints(method, constraints):
    X = low_rank()
    options = {"method": method, "constraints": constraints, "tol": 0, "max_iter": 5}
    options["init"] = start_for(SHAPE)
    assert_same(pa.cp(da.from_array(X, CHUNKS), 3, **options), pa.cp(X, 3, **options), 1e-9)


@pytest.mark.parametrize("constraints", [None, pa.NonNegative()], ids=str)
@pytest.mark.parametrize("holes", [0, 0.3])
@pytest.mark.parametrize("method", ["auto", "gauss-newton"])
def test_defaults_reach_the_same_minimum(rng, constraints, holes, method):
    X = low_rank()
    X[rng.random(SHAPE) < holes] = np.nan
    fit = pa.cp(da.from_array(X, CHUNKS), 3, constraints=constraints, method=method)
    assert_allclose(fit.error, true_error(X, fit), rtol=1e-8)
    assert_allclose(fit.error, pa.cp(X, 3, constraints=constraints).error, rtol=1e-5)


@pytest.mark.parametrize(
    "options",
    [
        {"rank": 3},
        {"rank": 3, "modes": [0, 2]},
        {"rank": 3, "method": "randomized"},
        {"rank": 3, "method": "krylov"},
        {"rank": 3, "constraints": pa.NonNegative(), "max_iter": 30, "tol": 0},
        {"error": 0.1},
    ],
    ids=str,
)
def test_tucker_defaults(options):
    X = low_rank()
    fit = pa.tucker(da.from_array(X, CHUNKS), **options)
    assert_allclose(fit.error, true_error(X, fit), rtol=1e-8)
    assert fit.error <= pa.tucker(X, **options).error * (1.1 if "tol" in options else 1.001)


def test_an_error_bound_for_a_train():
    X = low_rank((9, 8, 10, 7), noise=1e-9)
    fit = pa.tensor_train(da.from_array(X, 4), error=1e-7)
    assert true_error(X, fit) < 1e-7
    assert fit.model.rank == pa.tensor_train(X, error=1e-7).model.rank


@pytest.mark.parametrize("scale", [1e-200, 1e200, 0.0])
def test_extreme_scales(scale):
    X = low_rank(noise=0)
    for fit in (
        f(da.from_array(X * scale, CHUNKS), 3) for f in (pa.cp, pa.tucker, pa.tensor_train)
    ):
        assert_allclose(fit.model.to_dense() / (scale or 1), X * (scale > 0), atol=1e-7)


@pytest.mark.parametrize(
    ("dtype", "fitted"), [("float32", "float32"), ("int16", "float64"), (">f8", "float64")]
)
def test_dtypes(scheduling, dtype, fitted):
    X = (low_rank() * 1000).astype(dtype)
    fit = pa.cp(da.from_array(X, CHUNKS), 3)
    assert fit.model.dtype == fitted
    assert_allclose(fit.error, pa.cp(X, 3).error, rtol=1e-3)


def test_masks_of_every_kind(rng):
    X, seen = low_rank(), rng.random(SHAPE) < 0.7
    options = {"init": start_for(SHAPE), "method": pa.ALS(missing="rows"), "tol": 0, "max_iter": 3}
    expected, spoiled = pa.cp(X, 3, mask=seen, **options), np.where(seen, X, np.inf)
    for mask in (seen, da.from_array(seen, 5), seen.astype(int)):
        assert_same(pa.cp(da.from_array(spoiled, CHUNKS), 3, mask=mask, **options), expected)
    hidden = da.from_array(np.ma.array(spoiled, mask=~seen), CHUNKS, asarray=False)
    assert_same(pa.cp(hidden, 3, **options), expected)


def test_labels_of_xarray_are_kept():
    import xarray

    X = xarray.DataArray(low_rank(), {"day": np.arange(24) + 5}, ("day", "site", "gas"))
    fit = pa.cp(X.chunk({"day": 5}), 3, constraints={"gas": pa.NonNegative()})
    assert fit.model.labels == pa.cp(X, 3).model.labels
    assert_allclose(fit.error, true_error(X.values, fit), rtol=1e-8)


class Counted:
    """An array that notes the size of each read."""

    def __init__(self, values):
        self.values, self.reads = values, []
        self.shape, self.ndim, self.dtype = values.shape, values.ndim, values.dtype

    def __getitem__(self, index):
        self.reads.append(self.values[index].size)
        return self.values[index]


@pytest.mark.parametrize(
    ("fit", "memory", "most"),
    [(pa.cp, "1 GB", 1), (pa.cp, "2 MB", 8), (pa.tucker, "2 MB", 8), (pa.tensor_train, "4 MB", 8)],
)
@pytest.mark.parametrize("noise", [0, 0.1])
def test_passes_over_low_rank_data(fit, memory, most, noise):
    source = Counted(low_rank((100, 90, 80), 4, noise=noise))
    with dask.config.set({"polyad.memory": memory}):
        result = fit(da.from_array(source, (25, 45, 40), name=False), 4)
    assert sum(source.reads) <= most * source.values.size
    assert max(source.reads) == 25 * 45 * 40
    assert_allclose(true_error(source.values, result), fit(source.values, 4).error, 1e-5, 1e-13)


def test_faults_name_their_cause():
    X = low_rank()
    blocks = da.from_array(X, CHUNKS)
    with pytest.raises(ValueError, match="unknown chunk sizes"):
        pa.cp(blocks[blocks[:, 0, 0] > 0], 2)
    with pytest.raises(ValueError, match="every entry of data is missing"):
        pa.cp(blocks * np.nan, 2)
    with pytest.raises(ValueError, match="mask has shape"):
        pa.cp(blocks, 2, mask=np.ones(3, bool))
    with pytest.raises(ValueError, match="cannot take the poisson loss"):
        pa.cp(blocks, 2, loss="poisson")
    with pytest.raises(TypeError, match="Dask Array"):
        pa.tensor_ring(blocks, 2)
    X[20, 9, 4] = np.inf
    with pytest.raises(ValueError, match=r"inf at index \(20, 9, 4\)"):
        pa.cp(da.from_array(X, CHUNKS), 2)


def test_blocks_on_one_worker_are_shared_out(client):
    from distributed import get_task_stream, wait

    X, one = low_rank(), min(client.nthreads())
    blocks = client.persist(da.from_array(X, CHUNKS) + 0, workers=[one])
    wait(blocks)
    options = {"init": start_for(SHAPE), "method": "als", "tol": 0, "max_iter": 3}
    with get_task_stream(client) as stream:
        assert_same(pa.cp(blocks, 3, **options), pa.cp(X, 3, **options))
    places = [task["worker"] for task in stream.data if "contract" in str(task["key"])]
    assert 0.3 < places.count(one) / len(places) < 0.7


def test_weights_in_blocks_are_ordered_by_their_labels(rng):
    import xarray

    X = xarray.DataArray(low_rank(), {"day": np.arange(24)}, ("day", "site", "gas"))
    weights = X.copy(data=rng.random(SHAPE))
    options = {"init": start_for(SHAPE), "method": pa.ALS(missing="rows"), "tol": 0, "max_iter": 3}
    expected = pa.cp(X, 3, weights=weights, **options)
    for own in (weights[rng.permutation(24)].transpose("gas", ...), weights.drop_vars("day")):
        assert_same(pa.cp(X.chunk(day=10), 3, weights=own.chunk(site=7), **options), expected)


def test_empty_chunks(scheduling):
    X, options = low_rank(), {"init": start_for(SHAPE), "method": "als", "tol": 0, "max_iter": 2}
    blocks = da.from_array(X, ((0, 10, 0, 14), (1, 19, 0), (0, 18)))
    assert_same(pa.cp(blocks, 3, **options), pa.cp(X, 3, **options))


def test_complex_chunks_of_an_array_that_claims_to_be_real():
    blocks = da.from_array(low_rank(), CHUNKS)
    with pytest.raises((OSError, TypeError), match="chunk of data is complex"):
        pa.cp(blocks.map_blocks(lambda block: block * (1 + 1j), dtype=float), 3)
