"""Hierarchical Tucker, TT-matrices, rings by SVD, and TT-cross."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import planted
import polyad as pa
import reference as ref


@pytest.mark.parametrize(
    "shape", [(9, 8, 7, 6), (5,) * 5, (20, 19, 18), (30, 20), (4, 1, 5, 3, 4, 3)]
)
@pytest.mark.parametrize("error", [1e-1, 1e-5, 1e-12])
def test_a_tree_meets_its_bound(xp, rng, shape, error):
    tensor = ref.graded(rng, shape)
    fit = pa.hierarchical_tucker(xp.put(tensor), error=error)
    true = ref.error(tensor, planted.rebuild(xp, fit.model))
    assert true <= error
    assert_allclose(fit.error, true, rtol=0.01, atol=1e-14)


def test_a_tree_is_near_the_best_of_its_ranks(rng):
    tensor = ref.graded(rng, (7, 6, 7, 6), decades=4)
    matrices = [*(ref.unfold(tensor, mode) for mode in range(4)), tensor.reshape(42, 42)]
    tails = [np.linalg.norm(np.linalg.svdvals(each)[4:]) for each in matrices]
    assert pa.hierarchical_tucker(tensor, 4).error * np.linalg.norm(tensor) < np.linalg.norm(tails)


@pytest.mark.parametrize("shape", [(12,) * 6, (150, 140, 130), (40,) * 4])
def test_a_tree_needs_less_memory_than_its_input(shape):
    tensor = 1 / (1 + np.indices(shape, sparse=False).sum(axis=0))
    assert ref.peak_bytes(lambda: pa.hierarchical_tucker(tensor, error=1e-12))[0] < tensor.nbytes


def test_a_tree_says_when_its_ranks_miss_the_bound(rng):
    with pytest.warns(pa.FitWarning, match="bound"):
        assert not pa.hierarchical_tucker(rng.random((5,) * 4), 2, error=0.01).converged


@pytest.mark.parametrize("shape", [(64, 36), (30, 7), (1, 24), (13, 11)])
def test_a_matrix_multiplies_from_both_sides(xp, rng, shape):
    matrix = ref.gaussian(rng, shape, "complex128")
    model = pa.tt_matrix(xp.put(matrix), error=1e-12).model
    for right in (rng.random(shape[1]), rng.random((shape[1], 3))):
        assert_allclose(xp.get(model @ xp.put(right)), matrix @ right)
    assert_allclose(xp.get(model.T @ xp.put(np.ones(shape[0]))), matrix.sum(axis=0))
    assert_allclose(np.ones((2, shape[0])) @ model.to("numpy"), np.ones((2, shape[0])) @ matrix)


def test_a_huge_matrix_is_never_formed(xp, rng):
    parts, vectors = rng.normal(size=(9, 4, 4)), rng.normal(size=(9, 4))
    model = pa.TTMatrix(xp.put([part[None, :, :, None] for part in parts]))
    given, expected = (
        ref.cp_dense([1], list(each[..., None])).ravel()
        for each in (vectors, np.einsum("nij,nj->ni", parts, vectors))
    )
    assert ref.error(expected, xp.get(model @ xp.put(given))) < 1e-12
    with pytest.raises(ValueError, match="262144"):
        model @ xp.put(np.ones(5))


@pytest.mark.parametrize("shape", [(6, 5, 4, 3), (6, 5, 4), (8, 7)])
def test_a_ring_by_svd_is_exact_at_high_ranks(xp, rng, shape):
    tensor = ref.gaussian(rng, shape, "complex128")
    fit = pa.tensor_ring(xp.put(tensor), [2, *[99] * (len(shape) - 1)], method="svd")
    true = ref.error(tensor, planted.rebuild(xp, fit.model))
    assert_allclose(fit.error, true, atol=1e-12)
    assert (true < 1e-12) == (len(shape) > 2)  # Seven is no multiple of the first rank.


FUNCTIONS = {
    "hilbert": lambda at: 1 / (1 + at.sum(axis=1)),
    "wave": lambda at: np.exp(1j * at.sum(axis=1) / 5) + at[:, 0],
    "far apart": lambda at: np.exp(-((at[:, 0] - at[:, -1]) ** 2) / 40) + at[:, 2] / 9,
}


@pytest.mark.parametrize("name", FUNCTIONS)
@pytest.mark.parametrize("error", [1e-3, 1e-9])
def test_cross_meets_its_bound_from_few_entries(xp, name, error):
    shape, asked = (9, 10, 8, 9, 10, 9), []

    def function(coords):
        asked.append(coords)
        return xp.put(FUNCTIONS[name](coords))

    fit = pa.tt_cross(function, shape, error=error)
    tensor = FUNCTIONS[name](np.argwhere(np.ones(shape))).reshape(shape)
    assert fit.converged
    assert ref.true_error(xp, tensor, fit) <= error
    asked = np.concat(asked)
    assert len(np.unique(asked, axis=0)) == len(asked) < tensor.size / 20


@pytest.mark.parametrize("limit", [{"rank": 3}, {"max_evaluations": 2000}])
def test_cross_says_when_it_gives_up(rng, limit):
    noise = rng.normal(size=(8,) * 5)
    with pytest.warns(pa.ConvergenceWarning, match="may miss the bound"):
        assert not pa.tt_cross(lambda at: noise[tuple(at.T)], noise.shape, **limit).converged


def test_cross_checks_what_the_function_gives():
    with pytest.raises(ValueError, match="must return shape"):
        pa.tt_cross(lambda at: at, (9, 9, 9))
    with pytest.raises(ValueError, match=r"nan at \[3, "):
        pa.tt_cross(lambda at: np.where(at[:, 0] == 3, np.nan, 1.0), (9, 9, 9))
    assert pa.tt_cross(lambda at: 0.0 * at[:, 0], (9, 9, 9)).model.norm() == 0


@pytest.mark.parametrize("shape", [(30,) * 4, (100,) * 3, (10,) * 5])
@pytest.mark.parametrize("seed", range(4))
def test_cross_sees_the_corners(shape, seed):
    fit = pa.tt_cross(FUNCTIONS["hilbert"], shape, seed=seed)
    assert fit.converged
    assert ref.error(1 / (1 + np.indices(shape).sum(axis=0)), fit.model.to_dense()) <= 1e-6


def test_a_ring_without_a_best_fit_stops_once_it_crawls(rng):
    X = pa.CPTensor(None, [rng.random((n, 3)) ** 3 for n in (9, 8, 7)]).to_dense()
    X *= rng.gamma(400, 1 / 400, X.shape)
    fit = pa.tensor_ring(X, 2, starts=1)
    further = pa.tensor_ring(X, 2, init=fit.model, tol=0, max_iter=100)
    assert fit.converged
    assert fit.iterations < 1000
    assert further.error > 0.99 * fit.error
