import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.io import loadmat

import polyad as pa
import reference as ref
from polyad.backend import backend_of


@pytest.mark.shortcuts
@pytest.mark.parametrize("init", ["auto", "random", "svd"])
def test_amino_acids(xp, real_data, init):
    file = loadmat(real_data / "chemometrics/claus.mat")
    fit = pa.cp(xp.put(file["X"]), 3, init=init)
    assert fit.converged
    assert round(1 - fit.error, 6) == round(1 - ref.true_error(xp, file["X"], fit), 6) == 0.974951
    correlations = np.corrcoef(file["y"].T, xp.get(fit.model.factors[0]).T)[:3, 3:]
    assert (correlations.max(axis=1) > 0.998).all()


@pytest.mark.parametrize("dtype", ["float64", "complex128"])
@pytest.mark.parametrize(
    ("shape", "axes"),
    [
        ((9, 7), (0, 1)),
        ((9, 8, 7), (0, 1, 2)),
        ((9, 8, 7), (2, 1, 0)),
        ((4, 30, 5), (1, 2, 0)),
        ((5, 4, 6, 3), (2, 0, 3, 1)),
        ((3, 4, 3, 4, 3), (0, 1, 2, 3, 4)),
    ],
)
def test_sweeps_are_those_of_plain_als(xp, rng, shape, axes, dtype):
    tensor = ref.planted(rng, shape, 3, dtype, noise=0.2)[0].transpose(axes)
    start = [ref.gaussian(rng, (size, 3), dtype) for size in tensor.shape]
    init = pa.CPTensor(None, xp.put(start))
    fit = pa.cp(xp.put(tensor), 3, method="als", init=init, tol=0, max_iter=5)
    assert ref.error(ref.als(tensor, start, 5), ref.rebuild(xp, fit.model)) < 1e-10
    errors = [ref.error(tensor, ref.als(tensor, start, sweeps)) for sweeps in range(1, 6)]
    assert_allclose(fit.history, errors)


def test_sweeps_on_a_tensor_large_enough_for_the_kernels(xp, rng):
    tensor = ref.planted(rng, (140, 130, 120), 4, noise=0.1)[0]
    start = [rng.normal(size=(size, 4)) for size in tensor.shape]
    init = pa.CPTensor(None, start)
    fit = pa.cp(xp.put(tensor), 4, method="als", init=init, tol=0, max_iter=3)
    assert ref.error(ref.als(tensor, start, 3), ref.rebuild(xp, fit.model)) < 1e-10


@pytest.mark.parametrize("init", ["random", "svd"])
@pytest.mark.parametrize("dtype", ["float64", "complex128"])
def test_one_seed_gives_numpys_factors(xp, rng, init, dtype):
    tensor = ref.planted(rng, (9, 8, 7), 3, dtype, noise=0.1)[0]
    options = {"method": "als", "init": init, "seed": 4, "tol": 0, "max_iter": 30}
    expected, found = pa.cp(tensor, 3, **options).model, pa.cp(xp.put(tensor), 3, **options).model
    for a, b in zip(expected.arrays, xp.get(found.arrays), strict=True):
        assert_allclose(b, a, atol=1e-10)


@pytest.mark.parametrize("dtype", ref.DTYPES)
def test_recovers_planted_factors(xp, rng, dtype):
    tensor, factors = ref.planted(rng, (12, 11, 10), 3, dtype)
    fit = pa.cp(xp.put(tensor), 3)
    assert fit.converged
    assert ref.true_error(xp, tensor, fit) < ref.tolerance(dtype)
    for true, found in zip(factors, xp.get(fit.model.factors), strict=True):
        assert found.dtype == dtype
        cosines = np.abs(found.conj().T @ true) / np.linalg.norm(true, axis=0)
        assert_allclose(cosines.max(axis=0), 1, atol=1e-5)


@pytest.mark.parametrize(("order", "passes"), [(3, 15), (4, 20), (5, 20)])
@pytest.mark.parametrize("layout", "CF")
def test_passes_over_the_tensor_in_ten_sweeps(rng, monkeypatch, order, passes, layout):
    tensor = np.asarray(rng.normal(size=(round(1e6 ** (1 / order)),) * order), order=layout)
    backend, calls = backend_of(tensor), []
    product = backend.product

    def counted(matrix, view, rank_first=False):
        calls.append(np.shares_memory(view, tensor))
        return product(matrix, view, rank_first)

    monkeypatch.setattr(backend, "product", counted)
    pa.cp(tensor, 10, method="als", init="random", tol=0, max_iter=10)
    assert calls == [True] * passes


@pytest.mark.parametrize(
    ("shape", "layout"), [((160, 150, 140), "C"), ((160, 150, 140), "F"), ((512, 3, 3, 512), "C")]
)
def test_the_tensor_is_never_copied(rng, shape, layout):
    tensor = np.asarray(ref.planted(rng, shape, 4)[0], order=layout)
    options = {"method": "als", "init": "svd", "tol": 0, "max_iter": 20}
    assert ref.peak_bytes(lambda: pa.cp(tensor, 4, **options))[0] < tensor.nbytes / 2


def test_a_given_start_is_used_whole_and_left_alone(xp, rng):
    tensor, factors = ref.planted(rng, (6, 5, 4), 2)
    weights = np.array([4.0, -0.5])
    factors[1] /= weights
    start = pa.CPTensor(xp.put(weights), xp.put(factors))
    assert pa.cp(xp.put(tensor), 2, init=start, tol=0, max_iter=0).error < 1e-14
    assert pa.cp(xp.put(tensor), 2, init=start).iterations <= 2
    for before, after in zip([*factors, weights], xp.get(start.arrays), strict=True):
        assert_array_equal(before, after)


@pytest.mark.parametrize("scale", [0.0, 1e-30, 1e30])
def test_a_start_of_another_scale(xp, rng, scale):
    tensor, factors = ref.planted(rng, (6, 5, 4), 2, "float32")
    fit = pa.cp(xp.put(tensor), 2, init=pa.CPTensor([scale] * 2, [ref.wide(f) for f in factors]))
    assert ref.true_error(xp, tensor, fit) < 1e-5


@pytest.mark.filterwarnings("ignore::polyad.DegeneracyWarning")
@pytest.mark.parametrize("rank", [3, 5, 9, 30])
@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_rank_above_the_true_one_or_a_dimension(xp, rank, dtype):
    tensor = ref.positive_rank_two().astype(dtype)
    fit = pa.cp(xp.put(tensor), rank)
    assert fit.model.rank == rank
    assert ref.true_error(xp, tensor, fit) < ref.tolerance(dtype, 1) ** 0.5


@pytest.mark.filterwarnings("ignore::polyad.ConvergenceWarning")
@pytest.mark.parametrize("init", ["auto", "random"])
def test_degeneracy_is_reported(xp, rng, init):
    u, v = np.linalg.qr(rng.normal(size=(4, 2)))[0].T
    tensor = sum(np.einsum("i,j,k", *each) for each in [(u, u, v), (u, v, u), (v, u, u)])
    with pytest.warns(pa.DegeneracyWarning, match="nearly cancel"):
        fit = pa.cp(xp.put(tensor), 2, init=init)
    assert "degenerate" in repr(fit)
    assert ref.true_error(xp, tensor, fit) < 0.05


def test_a_lost_component_is_reported(xp):
    tensor = np.zeros((3, 3, 3))
    tensor[0, 0, 0] = 1
    start = pa.CPTensor(None, [np.eye(3)[:, :2]] * 3)
    with pytest.warns(pa.DegeneracyWarning, match=r"components \[1\] have vanished"):
        pa.cp(xp.put(tensor), 2, method="als", init=start)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "newton"}, "method must be one of"),
        ({"init": "zeros"}, "init must be one of"),
        ({"init": [np.ones((6, 2))]}, "init must be a name or a CPTensor"),
        ({"init": pa.CPTensor(None, [np.ones((6, 2))] * 3)}, r"init has shape \(6, 6, 6\)"),
        ({"init": pa.CPTensor(None, [np.ones((n, 2)) * 1j for n in (6, 5, 4)])}, "init is complex"),
        ({"init": pa.CPTensor([1, np.nan], [np.ones((n, 2)) for n in (6, 5, 4)])}, "init holds"),
        ({"rank": 10**7}, "the rank needs .* GB"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        pa.cp(ref.positive_rank_two(), **{"rank": 2, **options})
