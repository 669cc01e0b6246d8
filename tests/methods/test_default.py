"""The default method, several starts, and compressed data."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import polyad as pa
import reference as ref


def correlated(rng, shape, rank, cosine, noise, spread=1.0, dtype="float64"):
    """Factors with one cosine between all columns, or as near as the size allows."""
    mixing = np.linalg.cholesky(cosine + (1 - cosine) * np.eye(rank)).T
    draws = [ref.gaussian(rng, (size, rank), dtype) for size in shape]
    factors = [
        (np.linalg.qr(d)[0] if len(d) >= rank else d / len(d) ** 0.5) @ mixing for d in draws
    ]
    clean = ref.cp_dense(np.geomspace(spread, 1, rank), factors)
    tensor = ref.noisy(rng, clean, noise).astype(dtype)
    return tensor, ref.error(tensor, clean), factors


HARD = {
    "swamp": ((30, 28, 26), 5, 0.98, 1e-4),
    "orthogonal": ((30, 28, 26), 10, 0.0, 0.1),
    "spread": ((30, 28, 26), 6, 0.7, 1e-3, 100),
    "above one size": ((30, 28, 4), 9, 0.5, 0.01),
    "above all": ((9, 8, 10), 13, 0.3, 1e-3),
    "order 5": ((7, 6, 8, 5, 6), 4, 0.9, 1e-3),
    "complex": ((20, 18, 16), 7, 0.9, 1e-3, 3, "complex128"),
    "single": ((20, 18, 16), 4, 0.9, 0.01, 1, "float32"),
}


@pytest.mark.parametrize("name", HARD)
def test_reaches_the_noise_floor(xp, rng, name):
    tensor, floor, _ = correlated(rng, *HARD[name])
    fit = pa.cp(xp.put(tensor), HARD[name][1])
    assert fit.converged
    assert ref.true_error(xp, tensor, fit) <= floor
    assert_allclose(fit.error, ref.true_error(xp, tensor, fit), rtol=0.01)


@pytest.mark.parametrize(
    ("shape", "rank", "cosine"),
    [((20, 19, 18), 5, 0.98), ((7, 8, 7), 10, 0.5), ((6, 7, 6, 5), 5, 0.9)],
)
def test_exact_data(xp, rng, shape, rank, cosine):
    tensor, _, factors = correlated(rng, shape, rank, cosine, 0)
    fit = pa.cp(xp.put(tensor), rank)
    assert ref.true_error(xp, tensor, fit) < 1e-12
    assert ref.match(xp, fit.model, factors) > 1 - 1e-9


def test_says_what_it_did_and_counts_iterations_across_methods(rng):
    tensor, seen = correlated(rng, *HARD["swamp"])[0], []
    assert pa.cp(tensor, 5).method.startswith("compression, algebraic start")
    fit = pa.cp(
        tensor, 5, init="random", tol=0, max_iter=40, callback=lambda f: seen.append(f.iterations)
    )
    assert fit.method == "als, then gauss-newton"
    assert seen == list(range(1, 41))


def test_rank_seven_multiplies_two_by_two_matrices():
    eye = np.eye(2)
    tensor = np.einsum("ab,cd,ef->fabcde", eye, eye, eye).reshape(4, 4, 4)
    fit = pa.cp(tensor, 7, starts=10)
    assert ref.error(tensor, fit.model.to_dense()) < 1e-12
    assert 1 <= fit.agreeing <= fit.starts == 10


def test_rank_depends_on_the_field():
    tensor = np.stack([np.eye(2), [[0, 1], [-1, 0]]], axis=2)
    assert pa.cp(tensor + 0j, 2).error < 1e-12
    assert pa.cp(tensor, 3).error < 1e-12
    with pytest.warns(pa.FitWarning):
        assert pa.cp(tensor, 2, starts=5).error > 0.49


@pytest.mark.parametrize(
    "options",
    [{}, {"method": "als"}, {"constraints": pa.NonNegative()}, {"method": "lbfgs"}, {"loss": "kl"}],
    ids=["auto", "als", "non-negative", "lbfgs", "kl"],
)
def test_starts_escape_a_local_minimum_and_count_who_agrees(xp, options):
    tensor = np.zeros((4, 4, 4))
    tensor[:2, :2, :2], tensor[2:, 2:, 2:] = 1.1, 1
    if "loss" in options:
        fit = pa.cp(xp.put(tensor + 0.1), 1, starts=3, **options)
        assert fit.agreeing == 3
        return
    worse = pa.CPTensor(None, [np.array([[0.0], [0], [1], [1]])] * 3)
    assert_allclose(
        xp.get(pa.cp(xp.put(tensor), 1, init=worse, **options).model.weights), 8**0.5, rtol=1e-4
    )
    fit = pa.cp(xp.put(tensor), 1, init=worse, starts=8, **options)
    assert_allclose(xp.get(fit.model.weights), 1.1 * 8**0.5, rtol=1e-4)
    assert 1 <= fit.agreeing < 8
    assert f"{fit.agreeing} of 8 agree" in repr(fit)


def test_starts_share_their_passes(rng, monkeypatch):
    from polyad_backends.numpy import NumPyBackend

    tensor = ref.planted(rng, (20, 21, 22), 2, noise=0.1)[0]
    passes = []
    product = NumPyBackend.product

    def counting(self, matrix, view, *rest, **more):
        passes[-1] += view.size == tensor.size
        return product(self, matrix, view, *rest, **more)

    monkeypatch.setattr(NumPyBackend, "product", counting)
    for starts in (2, 20):
        passes.append(0)
        assert pa.cp(tensor, 2, method="als", init="random", starts=starts).agreeing > starts / 2
    assert passes[1] < 3 * passes[0]


@pytest.mark.parametrize("constraints", [None, pa.NonNegative()])
def test_a_dead_component_is_revived(xp, constraints):
    tensor = np.zeros((3, 3, 3))
    tensor[0, 0, 0], tensor[2, 2, 2] = 2, 1
    start = pa.CPTensor(None, [np.eye(3)[:, :2]] * 3)
    fit = pa.cp(xp.put(tensor), 2, init=start, constraints=constraints)
    assert_allclose(xp.get(fit.model.weights), [2, 1])
    assert "revival" in fit.method


@pytest.mark.parametrize("dtype", ["float64", "complex128"])
@pytest.mark.parametrize("kind", ["tucker", "train", "cp", "partial"])
def test_a_model_as_data_equals_its_tensor(xp, rng, kind, dtype):
    tensor, factors = ref.planted(rng, (7, 6, 5, 4), 3, dtype, 0.1)
    model = {
        "tucker": lambda x: pa.tucker(x, 3).model,
        "partial": lambda x: pa.tucker(x, 3, modes=[0, 2]).model,
        "train": lambda x: pa.tensor_train(x, 4).model,
        "cp": lambda x: pa.CPTensor([3.0, 2.0, 1.0], xp.put(factors)),
    }[kind](xp.put(tensor))
    start = pa.CPTensor(None, [ref.gaussian(rng, (size, 2), dtype) for size in tensor.shape])
    options = {"method": pa.ADMM(passes=5), "init": start, "tol": 0, "max_iter": 4}
    options["constraints"] = {0: pa.Smooth(0.1), 1: pa.Orthogonal()}
    found, expected = (pa.cp(x, 2, **options) for x in (model, ref.rebuild(xp, model)))
    assert_allclose(ref.rebuild(xp, found.model), expected.model.to_dense(), atol=1e-8)
    assert_allclose(found.error, expected.error)


@pytest.mark.parametrize("convert", [pa.CPTensor.to_tucker, pa.CPTensor.to_train])
def test_a_model_too_large_to_expand(xp, rng, convert):
    factors = [rng.random((3000, 3)) for _ in range(4)]
    fit = pa.cp(convert(pa.CPTensor(None, xp.put(factors))), 3)
    assert fit.error < 1e-12
    assert ref.match(xp, fit.model, factors) > 1 - 1e-9


def test_large_constrained_fits_begin_on_the_compressed_data(rng):
    factors = [rng.random((size, 3)) ** 3 for size in (110, 100, 100)]
    clean = ref.cp_dense(np.ones(3), factors)
    tensor = ref.noisy(rng, clean, 0.05)
    fit = pa.cp(tensor, 3, constraints=pa.NonNegative())
    assert "on the compressed data" in fit.method
    assert ref.error(tensor, fit.model.to_dense()) <= ref.error(tensor, clean)
    assert min(factor.min() for factor in fit.model.factors) >= 0


@pytest.mark.parametrize("seed", range(3))
def test_a_very_weak_component_of_exact_data(rng, seed):
    tensor = ref.cp_dense(np.array([1, 1e-4, 1e-7]), ref.planted(rng, (12, 11, 10), 3)[1])
    assert ref.error(tensor, pa.cp(tensor, 3, seed=seed).model.to_dense()) < 1e-12


@pytest.mark.filterwarnings("ignore::polyad.DegeneracyWarning")
def test_the_error_of_a_model_as_data_at_excess_rank(rng):
    tensor, factors = ref.planted(rng, (8, 7, 6, 5), 3)
    fit = pa.cp(pa.CPTensor(None, factors), 6)
    assert_allclose(fit.error, ref.error(tensor, fit.model.to_dense()), rtol=0.01, atol=3e-15)


def test_a_weak_component_that_the_first_start_misses():
    rng = np.random.default_rng([7, 83, 52, 76, 10])
    tensor, floor, _ = correlated(rng, (83, 52, 76), 10, 0.9, 0.01, 100)
    fit = pa.cp(tensor, 10)
    assert "tries" in fit.method
    assert ref.error(tensor, fit.model.to_dense()) < floor


def test_merging_the_halves_of_a_component(rng):
    from polyad.methods.cp.revival import with_a_pair_merged

    tensor, factors = ref.planted(rng, (6, 5, 4), 3, "complex128")
    shifts = [1e-4 * ref.gaussian(rng, (len(f), 1), "complex128") for f in factors]
    halves = [
        np.hstack([f[:, :1] + d, f[:, 1:], 1j * (f[:, :1] - d)])
        for f, d in zip(factors, shifts, strict=True)
    ]
    assert (
        ref.error(tensor, with_a_pair_merged(pa.CPTensor([0.5, 1, 1, 0.5j], halves)).to_dense())
        < 1e-6
    )
