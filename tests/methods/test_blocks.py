"""Block terms, PARALIND and robust PCA."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import planted
import polyad as pa
import reference as ref


@pytest.mark.parametrize(
    "ranks", [[(2, 2, 1), (3, 3, 1), (2, 2, 1)], [(2, 2, 2), (3, 2, 2), (2, 3, 3)], [(2, 2, 2)] * 2]
)
def test_each_term_is_recovered(xp, rng, ranks):
    terms = planted.terms(planted.drawing(rng, "float64"), ranks)
    model = pa.block_term(xp.put(sum(terms)), ranks).model
    assert list(model.rank) == ranks
    for term in terms:
        assert min(ref.error(term, ref.rebuild(xp, each)) for each in model.terms) < 1e-7


def test_non_negative_terms(xp, rng):
    parts = [(rng.random((12, n)) ** 3 @ rng.random((n, 11)) ** 3, rng.random(10)) for n in (2, 2)]
    clean = sum(np.multiply.outer(*part) for part in parts)
    fit = pa.block_term(xp.put(ref.noisy(rng, clean, 0.05)), [2, 2], constraints=pa.NonNegative())
    assert min(each.min() for each in xp.get(fit.model.arrays)) >= 0
    assert ref.error(clean, planted.rebuild(xp, fit.model)) < 0.02


def test_sparse_terms_equal_dense_ones(xp, rng):
    tensor, fit = planted.problem(rng, "ll1")
    tensor = np.where(abs(tensor) > 0.5, tensor, 0)
    coords = np.argwhere(tensor)
    sparse = pa.SparseTensor(xp.put(coords), xp.put(tensor[tuple(coords.T)]), tensor.shape)
    assert_allclose(fit(sparse).error, fit(tensor).error, rtol=1e-6)


def test_paralind_keeps_its_dependencies(xp, rng):
    tensor, fit = planted.problem(rng, "paralind")
    found = fit(xp.put(ref.noisy(rng, tensor, 0.1)))
    profiles = xp.get(found.parameters[0])
    assert_allclose(xp.get(found.model.factors[0]), profiles @ planted.DEPENDENCIES)


@pytest.mark.parametrize("ranks", [3, [], [0], [(2, 2)], [20], [(5, 2, 2)]])
def test_bad_ranks(rng, ranks):
    with pytest.raises((TypeError, ValueError), match="rank"):
        pa.block_term(rng.random((6, 6, 6)), ranks)


@pytest.mark.parametrize(("rank", "share"), [(3, 0.15), (None, 0.05)])
@pytest.mark.parametrize("missing", [0, 0.1])
def test_outliers_are_split_off(xp, rng, rank, share, missing):
    (low,) = planted.terms(planted.drawing(rng, "float64"), [(3, 3, 3)], (25, 24, 23))
    seen = rng.random(low.shape) >= missing
    spikes = (rng.random(low.shape) < share) * rng.normal(size=low.shape) * 10 * low.std() * seen
    model = pa.robust_pca(xp.put(np.where(seen, low + spikes, np.nan)), rank).model
    assert model.rank == (3, 3, 3)
    assert ref.error(low, ref.rebuild(xp, model.low_rank)) < 1e-8
    assert_array_equal(abs(xp.get(model.sparse)) > 1e-7, spikes != 0)


def test_outliers_in_noise(xp, rng):
    (low,) = planted.terms(planted.drawing(rng, "float64"), [(3, 3, 3)], (25, 24, 23))
    spikes = (rng.random(low.shape) < 0.1) * 1e4 * low.std()
    fit = pa.robust_pca(xp.put(ref.noisy(rng, low, 0.05) + spikes), 3)
    assert ref.error(low, ref.rebuild(xp, fit.model.low_rank)) < 0.009
    assert np.sum((xp.get(fit.model.sparse) != 0) != (spikes != 0)) < 3


@pytest.mark.parametrize("seed", range(4))
def test_outliers_in_positive_data(seed):
    rng = np.random.default_rng(seed)
    (low,) = planted.terms(lambda *shape: rng.random(shape), [(3, 3, 3)], (20, 20, 20))
    spikes = (rng.random(low.shape) < 0.05) * 10 * low.std() * rng.choice([-1, 1], low.shape)
    assert ref.error(low, pa.robust_pca(low + spikes, 3).model.low_rank.to_dense()) < 1e-7


@pytest.mark.parametrize("rank", [None, 3])
@pytest.mark.parametrize(("size", "share"), [(9.97e36, 0.001), (1e5, 0.05)])
def test_outliers_of_any_size(rng, rank, size, share):
    (low,) = planted.terms(planted.drawing(rng, "float64"), [(3, 3, 3)], (20, 20, 20))
    model = pa.robust_pca(np.where(rng.random(low.shape) < share, size, low), rank).model
    assert model.rank == (3, 3, 3)
    assert ref.error(low, model.low_rank.to_dense()) < 1e-7


@pytest.mark.parametrize("rank", [None, 1])
def test_a_broad_peak_is_no_outlier(rank):
    peak = np.exp(-(np.linspace(-1, 1, 21) ** 2))
    tensor = ref.cp_dense([1], [peak[:, None]] * 3) * np.logspace(0, -12, 21) ** (np.arange(21) > 8)
    assert ref.error(tensor, pa.robust_pca(tensor, rank).model.low_rank.to_dense()) < 1e-6
