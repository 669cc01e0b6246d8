"""Each CUDA kernel equals its generic hook, on a GPU or in the emulator."""

import collections

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import reference as ref
from polyad.backend import Backend, Picks
from polyad_backends.cuda import hooks, operations, runtime

pytestmark = pytest.mark.only("torch", "jax", "cupy")
GENERIC = Backend(np)
PRECISIONS = pytest.mark.parametrize("dtype", ["float64", "float32"])


@pytest.fixture
def launch_counts(gpu_backend, monkeypatch):
    """The launches by kernel name. Each kernel must also compile for two architectures."""
    counts, kernels = collections.Counter(), set()
    launcher_type = type(gpu_backend.launcher)
    launch = launcher_type.launch

    def count_launch(launcher, specification, *rest):
        counts[specification.kernel.name] += 1
        kernels.add(specification.kernel)
        return launch(launcher, specification, *rest)

    monkeypatch.setattr(launcher_type, "launch", count_launch)
    if "jax" in launcher_type.__module__:
        pytest.importorskip("jax").clear_caches()  # Launches are counted as they are traced.
    yield counts
    pytest.importorskip("cuda.core", reason="compiling for a GPU needs cuda.core and NVRTC")
    for kernel in kernels:
        for architecture in ("sm_80", "sm_90"):
            assert kernel.name.encode() in runtime.compile_kernel(kernel, architecture).code


def assert_close(expected, actual, dtype, multiple=1):
    assert actual.dtype == dtype
    assert actual.shape == expected.shape
    assert ref.error(expected, actual) <= 50 * multiple * np.finfo(dtype).eps


def put_with_layout(xp, array, layout):
    """Return `array` in the library, as a view with gaps or at an odd address if asked."""
    if layout == "strided":
        return xp.put(np.repeat(array, 2, axis=-1))[..., ::2]
    if layout == "misaligned":
        return xp.put(np.append(array.ravel()[:1], array))[1:].reshape(array.shape)
    return xp.put(array)


@PRECISIONS
@pytest.mark.parametrize(
    ("shape", "entry_count", "rank", "index_dtype", "layout"),
    [
        pytest.param((2000, 40, 30, 9), 300, 7, "int64", "strided", id="empty rows"),
        pytest.param((3, 90, 30), 30_000, 4, "int32", "misaligned", id="very long rows"),
        pytest.param((50, 40, 30), 1, 3, "int32", "plain", id="one entry"),
        pytest.param((30, 20), 500, 1, "int64", "misaligned", id="rank one"),
        pytest.param((9, 8, 7), 257, 18, "int32", "strided", id="tiles of two"),
    ],
)
def test_sparse_kernels(
    xp, gpu_backend, launch_counts, rng, dtype, shape, entry_count, rank, index_dtype, layout
):
    columns = [(size * rng.random(entry_count) ** 3).astype(index_dtype) for size in shape]
    columns[0].sort()
    offsets = np.searchsorted(columns[0], np.arange(shape[0] + 1)).astype(index_dtype)
    values = rng.random(entry_count).astype(dtype)
    factors = [rng.normal(size=(size, rank)).astype(dtype) for size in shape]

    def run_hooks(backend, put):
        all_columns, all_factors = list(map(put, columns)), list(map(put, factors))
        picks = Picks(all_columns[1:], all_factors[1:])
        narrow_picks = Picks(all_columns[-1:], [all_factors[-1][:, :2]])
        return [
            backend.row_sums(put(offsets), put(values), picks),
            backend.row_outers(put(offsets), put(values), picks, picks),
            backend.row_outers(put(offsets), put(values), narrow_picks, picks),
            backend.entry_values(all_columns, all_factors),
        ]

    expected = run_hooks(GENERIC, lambda array: array if array.dtype != dtype else ref.wide(array))
    actual = xp.get(run_hooks(gpu_backend, lambda array: put_with_layout(xp, array, layout)))
    for pair in zip(expected, actual, strict=True):
        assert_close(*pair, dtype)
    assert set(launch_counts) == {"sum_runs", "sum_groups", "sum_rows", "evaluate_entries"}
    for first, second in zip(actual, xp.get(run_hooks(gpu_backend, xp.put)), strict=True):
        assert_array_equal(first, second)


def test_longer_runs_bound_the_partial_sums(xp, gpu_backend, launch_counts, rng, monkeypatch):
    monkeypatch.setattr(operations, "_MAX_PARTIAL_ENTRIES", 16)
    offsets, values = np.array([0, 700, 700, 3000]), rng.random(3000)
    columns, factor = rng.integers(5, size=3000), rng.normal(size=(5, 4))
    picks = Picks([xp.put(columns)], [xp.put(factor)])
    actual = xp.get(gpu_backend.row_sums(xp.put(offsets), xp.put(values), picks))
    assert_close(GENERIC.row_sums(offsets, values, Picks([columns], [factor])), actual, "float64")


@PRECISIONS
@pytest.mark.parametrize(("max_work", "kernel"), [(2**28, "sum_segments"), (0, "sum_runs")])
@pytest.mark.parametrize(("term_count", "index_dtype"), [(333, "int32"), (1, "int64")])
def test_segment_sum(
    xp,
    gpu_backend,
    launch_counts,
    rng,
    monkeypatch,
    dtype,
    max_work,
    kernel,
    term_count,
    index_dtype,
):
    monkeypatch.setattr(hooks, "_MAX_SEGMENT_SCAN_WORK", max_work)
    terms = rng.normal(size=(term_count, 5)).astype(dtype)
    rows = 2 * rng.integers(6, size=term_count, dtype=index_dtype)
    actual = gpu_backend.segment_sum(put_with_layout(xp, terms, "strided"), xp.put(rows), 13)
    assert_close(GENERIC.segment_sum(ref.wide(terms), rows, 13), xp.get(actual), dtype)
    assert launch_counts[kernel] == 1


@pytest.mark.only("torch", "cupy")
@PRECISIONS
@pytest.mark.parametrize("size", [1, 4096, 4097, 20_001])
def test_sum_squares(xp, gpu_backend, launch_counts, rng, dtype, size):
    values = rng.normal(size=size).astype(dtype)
    actual = xp.get(gpu_backend.sum_squares(put_with_layout(xp, values, "misaligned")))
    assert_close(np.asarray(GENERIC.sum_squares(ref.wide(values))), actual, dtype)
    assert launch_counts == {"sum_squares": 1}


def create_grams(rng, batch_shape, rank, dtype):
    root = rng.normal(size=(*batch_shape, rank, 2 * rank + 3))
    return (root @ root.mT).astype(dtype)


@PRECISIONS
@pytest.mark.parametrize(
    ("batch_shape", "rank", "layout"),
    [
        ((2, 3), 3, "strided"),
        ((), 1, "plain"),
        ((), 20, "misaligned"),
        ((257,), 9, "plain"),
        ((2,), 33, "plain"),
        ((), 128, "plain"),
    ],
)
def test_inverse(xp, gpu_backend, launch_counts, rng, dtype, batch_shape, rank, layout):
    grams = create_grams(rng, batch_shape, rank, dtype)
    actual = xp.get(gpu_backend.inverse(put_with_layout(xp, grams, layout)))
    assert_close(GENERIC.inverse(ref.wide(grams)), actual, dtype)
    assert launch_counts == {"invert_matrices": 1}


def run_hals_passes(gram, step_sizes, rhs, block):
    block = block.copy()
    if gram.ndim == block.ndim:
        gram, step_sizes = gram[..., None, :, :], step_sizes[..., None, :]
    for column in [*range(block.shape[-1])] * 2:
        residual = rhs[..., column] - (block * gram[..., column]).sum(-1)
        block[..., column] = np.maximum(block[..., column] + residual * step_sizes[..., column], 0)
    return block


@PRECISIONS
@pytest.mark.parametrize(
    ("gram_batch_shape", "block_shape", "layout"),
    [
        pytest.param((5,), (5, 33), "strided", id="a Gram matrix for each row"),
        pytest.param((), (1, 1), "plain", id="one entry"),
        pytest.param((), (9, 7), "misaligned", id="a shared Gram matrix"),
        pytest.param((), (2, 256), "plain", id="the highest rank"),
        pytest.param((3,), (3, 5, 7), "plain", id="a batch"),
        pytest.param((3, 5), (3, 5, 7), "plain", id="a batch by row"),
    ],
)
def test_hals(xp, gpu_backend, launch_counts, rng, dtype, gram_batch_shape, block_shape, layout):
    rank = block_shape[-1]
    gram = create_grams(rng, gram_batch_shape, rank, dtype)
    rhs = (rank * rng.normal(1, 1, block_shape)).astype(dtype)
    operands = [gram, 1 / np.linalg.diagonal(gram), rhs, rng.random(block_shape).astype(dtype)]
    on_device = [put_with_layout(xp, operand, layout) for operand in operands]
    actual = xp.get(gpu_backend.clipped_sweeps(None, 2, *on_device))
    assert_close(run_hals_passes(*map(ref.wide, operands)), actual, dtype)
    assert launch_counts == {"update_hals": 1}
    assert_array_equal(xp.get(on_device[-1]), operands[-1])


def create_matrices(rng, shape, spectrum, dtype):
    matrices = rng.normal(size=shape)
    if spectrum in ("graded", "rank two"):
        left, values, right = np.linalg.svd(matrices, full_matrices=False)
        indices = np.arange(values.shape[-1])
        values = 0.1**indices if spectrum == "graded" else 1.0 * (indices < 2)
        matrices = left * values @ right
    limits = np.finfo(dtype)
    scales = {"huge": limits.max**0.9, "tiny": limits.smallest_normal**0.7, "zero": 0}
    matrices = np.ones(shape) if spectrum == "constant" else matrices
    return (matrices * scales.get(spectrum, 1)).astype(dtype), float(scales.get(spectrum, 1)) or 1


def assert_orthonormal(columns, dtype):
    product = ref.wide(columns).mT @ columns
    assert np.abs(product - np.eye(product.shape[-1])).max() < 30 * np.finfo(dtype).eps


MATRICES = pytest.mark.parametrize(
    ("shape", "spectrum"),
    [
        ((3, 40, 7), "random"),
        ((1, 1), "random"),
        ((2, 3, 5, 9), "random"),
        ((33, 33), "graded"),
        ((70, 12), "rank two"),
        ((6, 6), "constant"),
        ((5, 3), "zero"),
        ((9, 4), "huge"),
        ((9, 4), "tiny"),
    ],
)


@PRECISIONS
@MATRICES
@pytest.mark.parametrize("complete", [False, True])
def test_qr(xp, gpu_backend, launch_counts, rng, dtype, shape, spectrum, complete):
    matrices, scale = create_matrices(rng, shape, spectrum, dtype)
    on_device = put_with_layout(xp, matrices, "strided")
    basis, triangle = xp.get(gpu_backend.compute_qr(on_device, complete))
    assert_orthonormal(basis, dtype)
    assert not np.tril(triangle, -1).any()
    assert_allclose(basis @ (triangle / scale), matrices / scale, atol=50 * np.finfo(dtype).eps)
    if spectrum == "random":
        assert_close(GENERIC.compute_qr(ref.wide(matrices), complete)[0], basis, dtype)
    assert launch_counts == {"factorize_qr": 1}


@PRECISIONS
@MATRICES
def test_svd(xp, gpu_backend, launch_counts, rng, dtype, shape, spectrum):
    matrices, scale = create_matrices(rng, shape, spectrum, dtype)
    with gpu_backend.numerics():
        factors = gpu_backend.compute_svd(put_with_layout(xp, matrices, "misaligned"))
    left, values, right = xp.get(factors)
    matrices, values = matrices / scale, values / scale
    tolerance = 20 * np.finfo(dtype).eps * values.max()
    assert_orthonormal(left, dtype)
    assert_orthonormal(right.mT, dtype)
    assert_allclose(values, GENERIC.compute_svd(ref.wide(matrices))[1], rtol=0, atol=tolerance)
    assert_allclose(left * values[..., None, :] @ right, matrices, rtol=0, atol=tolerance)
    assert launch_counts["orthogonalize_rows"] == 1


@PRECISIONS
@pytest.mark.parametrize(
    ("shape", "spectrum"),
    [((4, 7, 9), "random"), ((20, 20), "graded"), ((17, 30), "rank two"), ((64, 99), "random")],
)
def test_eigh(xp, gpu_backend, launch_counts, rng, dtype, shape, spectrum):
    root = create_matrices(rng, shape, spectrum, dtype)[0]
    grams = root @ root.mT
    values, vectors = xp.get(gpu_backend.compute_eigh(xp.put(grams)))
    tolerance = 20 * np.finfo(dtype).eps * values.max()
    assert_orthonormal(vectors, dtype)
    assert_allclose(values, GENERIC.compute_eigh(ref.wide(grams))[0], rtol=0, atol=tolerance)
    assert_allclose(grams @ vectors, vectors * values[..., None, :], rtol=0, atol=tolerance)
    assert launch_counts == {"orthogonalize_rows": 1}


@pytest.mark.only("torch")
def test_autocast_does_not_reach_the_svd(xp, gpu_backend, rng):
    import torch

    matrix = xp.put(rng.normal(size=(9, 4)).astype("float32"))
    with torch.autocast(matrix.device.type, torch.bfloat16):
        left, values, right = xp.get(gpu_backend.compute_svd(matrix))
    assert_close(xp.get(matrix), left * values @ right, "float32")


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_a_non_finite_matrix_gives_nan_and_spares_its_batch(xp, gpu_backend, rng, value):
    grams = create_grams(rng, (2,), 5, "float64")
    grams[0, 3, 3] = value
    for result in (gpu_backend.compute_eigh(xp.put(grams)), gpu_backend.compute_svd(xp.put(grams))):
        for part in xp.get(result):
            assert np.isnan(part[0]).any()
            assert np.isfinite(part[1]).all()


@pytest.mark.parametrize(
    ("dtype", "size"), [("float64", 150), ("complex128", 6), ("complex64", 140), ("float32", 150)]
)
def test_other_matrices_take_accurate_library_routines(
    xp, gpu_backend, launch_counts, rng, dtype, size
):
    root = ref.gaussian(rng, (2, size, size), dtype)
    grams = root @ root.conj().mT + size * np.eye(size, dtype=dtype)
    tolerance = 3 * size * np.finfo(dtype).eps
    assert ref.error(np.linalg.inv(grams), xp.get(gpu_backend.inverse(xp.put(grams)))) < tolerance
    left, values, right = xp.get(gpu_backend.compute_svd(xp.put(root)))
    assert ref.error(root, left * values[:, None] @ right) < tolerance
    eigenvalues, vectors = xp.get(gpu_backend.compute_eigh(xp.put(grams)))
    assert ref.error(np.linalg.eigvalsh(grams)[:, ::-1], eigenvalues) < tolerance
    for columns in (left, vectors, xp.get(gpu_backend.compute_qr(xp.put(root)))[0]):
        assert np.abs(columns.conj().mT @ columns - np.eye(size)).max() < tolerance
    assert not launch_counts
