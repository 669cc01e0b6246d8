"""Whole fits on the code paths of a GPU, real or emulated, equal the fits on NumPy."""

import gc
import threading
import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import polyad as pa
import reference as ref
from polyad.backend import arrays_in, backend_of
from polyad_backends.cuda import graphs, hooks, operations, runtime

pytestmark = pytest.mark.only("torch", "jax", "cupy")
FIXED_SWEEPS = {"init": "random", "tol": 0, "max_iter": 14}


@pytest.fixture
def tensor(rng):
    return np.abs(ref.planted(rng, (7, 6, 5), 3, noise=0.3)[0])


@pytest.fixture
def replay_counts(gpu_backend, monkeypatch):
    """The number of replays of each captured graph."""
    counts = []
    capture_graph = type(gpu_backend).capture_graph

    def capture_and_count(*arguments):
        replay, result = capture_graph(*arguments)
        index = len(counts)
        counts.append(0)

        def count_replay():
            counts[index] += 1
            replay()

        return count_replay, result

    monkeypatch.setattr(type(gpu_backend), "capture_graph", capture_and_count)
    return counts


def list_entries(put, tensor, unlisted="zero"):
    coords = np.argwhere(tensor > np.quantile(tensor, 0.2))[::-1]
    return pa.SparseTensor(put(coords.copy()), put(tensor[tuple(coords.T)]), tensor.shape, unlisted)


FITS = {
    "als": lambda put, x: pa.cp(put(x), 3, method="als", **FIXED_SWEEPS),
    "hals": lambda put, x: pa.cp(put(x), 3, constraints=pa.NonNegative(), **FIXED_SWEEPS),
    "hals by row": lambda put, x: pa.cp(
        put(x), 3, constraints=pa.NonNegative(), mask=put(x > 0.1), **FIXED_SWEEPS
    ),
    "admm": lambda put, x: pa.cp(put(x), 3, constraints=pa.Bounds(0, 1), **FIXED_SWEEPS),
    "poisson": lambda put, x: pa.cp(put(x), 3, loss="poisson", **FIXED_SWEEPS),
    "sparse": lambda put, x: pa.cp(list_entries(put, x), 3, init="svd", tol=0, max_iter=14),
    "sparse poisson": lambda put, x: pa.cp(list_entries(put, x), 3, loss="poisson", **FIXED_SWEEPS),
    "completion": lambda put, x: pa.cp(list_entries(put, x, "missing"), 3, **FIXED_SWEEPS),
    "hooi": lambda put, x: pa.tucker(put(x), 3, tol=0, max_iter=14),
    "sgd": lambda put, x: pa.cp(
        put(x), 3, method=pa.SGD(batch_size=8), init="random", tol=0, max_iter=1
    ),
}


def assert_same_fit(xp, expected, actual):
    assert_allclose(actual.history, expected.history, rtol=1e-7)
    assert ref.error(expected.model.to_dense(), xp.get(actual.model.to_dense())) < 1e-7


@pytest.mark.only("torch")
@pytest.mark.filterwarnings("ignore::polyad.DegeneracyWarning")
@pytest.mark.parametrize("name", FITS)
def test_steps_replay_as_graphs_and_equal_numpy(xp, replay_counts, tensor, name):
    assert_same_fit(xp, FITS[name](np.asarray, tensor), FITS[name](xp.put, tensor))
    assert sum(replay_counts) >= 14 - graphs.EAGER_STEP_COUNT


@pytest.mark.only("jax", "cupy")
@pytest.mark.filterwarnings("ignore::polyad.DegeneracyWarning")
@pytest.mark.parametrize("name", ["hals by row", "completion"])
def test_steps_with_kernels_equal_numpy(xp, gpu_backend, tensor, name):
    assert_same_fit(xp, FITS[name](np.asarray, tensor), FITS[name](xp.put, tensor))


@pytest.mark.only("torch")
def test_a_replay_does_not_overwrite_earlier_results(xp, replay_counts, tensor):
    def collect_models(data):
        models = []
        fit = pa.cp(data, 3, method="als", tol=1e-12, callback=lambda f: models.append(f.model))
        return fit, models

    expected_fit, expected_models = collect_models(tensor)
    fit, models = collect_models(xp.put(tensor))
    assert_same_fit(xp, expected_fit, fit)
    for expected, model in zip(expected_models[:20], models, strict=False):
        assert ref.error(expected.to_dense(), xp.get(model.to_dense())) < 1e-9
    assert 1 <= len(replay_counts) <= 3
    assert sum(replay_counts) > 20


@pytest.mark.only("torch")
@pytest.mark.filterwarnings("ignore::polyad.DegeneracyWarning")
@pytest.mark.parametrize(
    "options",
    [
        pytest.param({"max_iter": 9}, id="a short fit"),
        pytest.param({"constraints": {0: pa.Monotone()}}, id="an operator on the host"),
        pytest.param({"constraints": pa.Proximal(lambda x, step: abs(x))}, id="the user's code"),
    ],
)
def test_fits_that_cannot_gain_from_a_graph_stay_eager(xp, replay_counts, tensor, options):
    options = FIXED_SWEEPS | options
    assert_same_fit(xp, pa.cp(tensor, 3, **options), pa.cp(xp.put(tensor), 3, **options))
    assert not replay_counts
    FITS["als"](xp.put, tensor)
    assert replay_counts


@pytest.mark.only("torch")
def test_sgd_calls_the_users_operator_for_every_batch(xp, replay_counts, tensor):
    constraint = pa.Proximal(lambda block, step: abs(block))
    options = {"method": pa.SGD(batch_size=8), "init": "random", "tol": 0, "max_iter": 1}
    with warnings.catch_warnings(action="ignore", category=pa.DegeneracyWarning):
        pa.cp(xp.put(tensor), 3, constraints={0: constraint}, **options)
    assert not replay_counts


@pytest.mark.only("torch", "cupy")
def test_concurrent_fits_on_their_own_streams(xp, tensor):
    if not xp.has_gpu:
        pytest.skip("needs a GPU")
    cuda = __import__(xp.name).cuda
    expected, fits = FITS["hals"](np.asarray, tensor), []

    def fit_repeatedly():
        stream = cuda.Stream()
        with cuda.stream(stream) if xp.name == "torch" else stream:
            fits.extend(FITS["hals"](xp.put, tensor) for _ in range(5))
        stream.synchronize()

    threads = [threading.Thread(target=fit_repeatedly) for _ in range(3)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert len(fits) == 15
    for fit in fits:
        assert_same_fit(xp, expected, fit)


@pytest.mark.only("torch")
def test_graphs_release_their_memory(xp, replay_counts, tensor):
    if not xp.has_gpu:
        pytest.skip("needs a GPU")
    library = __import__(xp.name)

    def measure_after_fits():
        for name in ("als", "sgd") * 3:
            FITS[name](xp.put, tensor)
        gc.collect()
        return library.cuda.memory_reserved()

    assert measure_after_fits() >= measure_after_fits()
    assert len(replay_counts) >= 12


@pytest.mark.only("torch", "cupy")
def test_an_exhausted_gpu_raises_too_large_error(xp, rng):
    if not xp.has_gpu:
        pytest.skip("needs a GPU")
    library = __import__(xp.name)
    values = rng.random((200, 200, 200))
    data, weights = xp.put([values, values])
    if xp.name == "torch":
        library.cuda.empty_cache()
        limit = (library.cuda.memory_reserved() + 2**25) / backend_of(data).memory(data)
        set_limit, no_limit = library.cuda.set_per_process_memory_fraction, 1.0
    else:
        pool = library.get_default_memory_pool()
        pool.free_all_blocks()
        limit, set_limit, no_limit = pool.total_bytes() + 2**25, pool.set_limit, 0
    set_limit(limit)
    try:
        with pytest.raises(pa.TooLargeError, match="the input is unchanged"):
            pa.cp(data, 5, weights=weights)
    finally:
        set_limit(no_limit)
    assert_array_equal(xp.get(data), values)


@pytest.mark.only("torch")
def test_the_operations_of_a_sweep_do_not_grow_with_rank_or_size(xp, gpu_backend, rng):
    from benchmarks.gpu.counts import count_step

    small, large = (xp.put(1.0 + rng.poisson(2, (size,) * 3)) for size in (40, 130))
    nonnegative = {"constraints": pa.NonNegative(), "method": "hals"}
    for mask in (None, small > 1):
        low, high = (count_step(pa.cp, small, rank, mask=mask, **nonnegative) for rank in (2, 7))
        assert high.launches == pytest.approx(low.launches, abs=2)
        assert high.values_read <= 4
    low, high = (count_step(pa.cp, data, 2, loss="poisson") for data in (small, large))
    assert high.launches == pytest.approx(low.launches, abs=2)


@pytest.mark.only("torch", "cupy")
@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_nnls_converges_although_the_kernel_cycles_in_the_last_bits(xp, gpu_backend, rng, dtype):
    from scipy.optimize import nnls

    from polyad.compat.tensorly.solvers.nnls import hals_nnls

    matrix, targets = rng.normal(size=(30, 6)), rng.normal(size=(30, 20))
    operands = [(matrix.T @ operand).astype(dtype) for operand in (targets, matrix)]
    expected = np.stack([nnls(matrix, target)[0] for target in targets.T], axis=1)
    actual = xp.get(hals_nnls(*xp.put(operands), tol=1e-14))
    assert ref.error(expected, actual) < ref.tolerance(dtype)


def test_a_batch_runs_each_kernel_once_for_all_members(xp, gpu_backend, tensor, rng):
    tensors = tensor + rng.random((3, *tensor.shape))
    options = {"constraints": pa.NonNegative(), "tol": 0, "max_iter": 3, "batch": True}
    for function, keywords in [(pa.cp, options), (pa.tensor_train, {"batch": True})]:
        expected = function(tensors, 2, **keywords).model.to_dense()
        actual = xp.get(function(xp.put(tensors), 2, **keywords).model.to_dense())
        assert ref.error(expected, actual) < 1e-8


@pytest.mark.parametrize("function", [pa.cp, pa.tucker, pa.tensor_train])
@pytest.mark.parametrize("batch", [False, True])
def test_a_small_fit_runs_on_the_host(xp, gpu_backend, tensor, monkeypatch, function, batch):
    monkeypatch.setattr(hooks, "MAX_HOST_FIT_ENTRIES", 2 * tensor.size)
    monkeypatch.setattr(type(gpu_backend.launcher), "launch", None)
    data = (np.stack([tensor, tensor**2]) if batch else tensor).astype("float32")
    expected, fit = function(data, 2, batch=batch), function(xp.put(data), 2, batch=batch)
    for expected_array, array in zip(expected.model.arrays, xp.get(fit.model.arrays), strict=True):
        assert_array_equal(array, expected_array, strict=True)


@pytest.mark.parametrize("method", ["als", "sgd"])
def test_a_small_sparse_fit_runs_on_the_host(xp, gpu_backend, tensor, monkeypatch, method):
    monkeypatch.setattr(hooks, "MAX_HOST_FIT_ENTRIES", 2**20)
    options = {"method": method, "init": "random", "tol": 0, "max_iter": 2}
    data = list_entries(xp.put, tensor)
    monkeypatch.setattr(operations, "compute_mttkrp", None)
    monkeypatch.setattr(operations, "sum_few_segments", None)
    expected = pa.cp(list_entries(np.asarray, tensor), 2, **options)
    assert_same_fit(xp, expected, pa.cp(data, 2, **options))


@pytest.mark.parametrize("unlisted", ["zero", "missing"])
@pytest.mark.parametrize("shape", [(6, 5, 4), (2**30, 2**30, 2**30, 3)])
def test_sparse_entries_are_prepared_on_the_device(
    xp, gpu_backend, rng, monkeypatch, unlisted, shape
):
    coords = rng.integers(shape, size=(100, len(shape)))[rng.integers(100, size=400)]
    values = rng.integers(-1, 3, size=400).astype(float)
    values[::7] = np.nan if unlisted == "missing" else 0
    expected = pa.SparseTensor(coords, values, shape, unlisted)
    with monkeypatch.context() as patch:
        patch.setattr(type(gpu_backend), "to_numpy", None)
        actual = pa.SparseTensor(xp.put(coords), xp.put(values), shape, unlisted)
        assert_array_equal(xp.get(actual.coords), expected.coords)
        assert_allclose(xp.get(actual.values), expected.values, atol=1e-15)
        if shape[0] < 100:
            prepared = (arrays_in(t._prepared.with_orders()) for t in (expected, actual))
            for expected_array, array in zip(*prepared, strict=True):
                assert_allclose(xp.get(array), expected_array, atol=1e-15, strict=True)
    assert_array_equal(actual._columns, expected._columns)


@pytest.mark.parametrize(
    ("coords", "values", "message"),
    [
        ([[0, 1], [1, 2]], [1.0, 2.0], r"entry 1 has the coordinates \(1, 2\).* mode 1"),
        ([[0, 1], [2**32, 0]], [1.0, 2.0], "entry 1 .* mode 0"),
        ([[0.5, 1], [1, 0]], [1.0, 2.0], "entry 0 .* whole numbers"),
        ([[0, 1], [1, 0]], [1.0, np.inf], r"entry 1, at \(1, 0\), is inf"),
        ([[0, 1], [0, 1]], [1e308, 1e308], "overflows"),
    ],
)
def test_invalid_entries_on_the_device_are_named(xp, gpu_backend, coords, values, message):
    with pytest.raises(ValueError, match=message):
        pa.SparseTensor(xp.put(np.array(coords)), xp.put(np.array(values)), (2, 2))


@pytest.mark.only("torch", "cupy")
def test_a_subset_of_fibres_finds_the_sparse_subspace(xp, gpu_backend, rng, monkeypatch):
    from polyad.data import spectra

    monkeypatch.setattr(spectra, "_MAX_DEVICE_WORK", 10 * 1500)
    tensor, *_ = ref.planted(rng, (12, 20, 20), 2)
    coords = np.argwhere(tensor)
    data = pa.SparseTensor(xp.put(coords), xp.put(tensor.ravel()), tensor.shape)._prepared
    basis = xp.get(spectra.sparse_subspace(data, 0, 2, rng))
    unfolding = tensor.reshape(12, -1)
    assert ref.error(unfolding, basis @ basis.T @ unfolding) < 0.1


@pytest.mark.only("torch", "jax")
def test_gradients_equal_those_of_the_generic_hooks(xp, tensor, request):
    def compute_objective(data):
        total = pa.tucker(data, 2, modes=[0], method="hosvd").model.to_dense()
        backend = backend_of(data)
        matrix = data[0, :4, :4]
        gram = matrix @ matrix.mT + backend.eye(4, data)
        hooked = [backend.inverse(gram), *backend.compute_qr(gram), backend.compute_svd(gram)[1]]
        return sum((array**3).sum() for array in [total, *hooked])

    def compute_gradient():
        if xp.name == "jax":
            return xp.get(__import__("jax").grad(compute_objective)(xp.put(tensor)))
        data = xp.put(tensor).requires_grad_()
        compute_objective(data).backward()
        return xp.get(data.grad)

    with pytest.MonkeyPatch.context() as patch:
        launcher_type = type(backend_of(xp.put(tensor)).launcher)
        patch.setattr(launcher_type, "dispatch", lambda _, __, fallback, *rest: fallback(*rest))
        expected = compute_gradient()
    request.getfixturevalue("gpu_backend")
    assert ref.error(expected, compute_gradient()) < 1e-6


def test_a_missing_compiler_is_detected(xp, monkeypatch):
    def fail(*_):
        raise ImportError("no NVRTC")

    monkeypatch.setattr(runtime, "_load_kernel", fail)
    assert not runtime.has_compiler.__wrapped__(0)
