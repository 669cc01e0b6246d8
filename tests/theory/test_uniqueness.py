import numpy as np
import pytest
from numpy.testing import assert_allclose

import polyad as pa
import reference as ref
from polyad import theory


@pytest.mark.parametrize(
    ("shape", "rank", "answer", "condition"),
    [
        ((4, 4, 4), 5, "proved", "Kruskal"),
        ((3, 3, 3, 3), 4, "proved", "Sidiropoulos-Bro"),
        ((4, 4, 9), 9, "proved", "full rank in one mode"),
        ((4, 4, 4), 6, "unknown", "none"),
        ((2, 2, 9), 5, "disproved", "necessary conditions"),
        ((5, 5), 2, "disproved", "necessary conditions"),
    ],
)
def test_random_models(xp, rng, shape, rank, answer, condition):
    model = pa.CPTensor(None, xp.put([rng.normal(size=(size, rank)) for size in shape]))
    assert (verdict := theory.uniqueness(model))[:2] == (answer, condition)
    assert bool(verdict) == (answer == "proved")


def test_proportional_columns_are_named(rng):
    a, b, c = rng.normal(size=(3, 6, 3))
    a[:, 2] = -3 * a[:, 0]
    assert "components 0 and 2" in theory.uniqueness(pa.CPTensor(None, [a, b, c])).detail


@pytest.mark.parametrize(
    ("shape", "most"),
    [
        ((2, 2, 2), 2),
        ((3, 3, 3), 3),
        ((4, 4, 4), 5),
        ((5, 5, 5), 9),
        ((6, 6, 6), 13),
        ((4, 4, 30), 9),
    ],
)
def test_the_highest_generically_unique_rank(shape, most):
    """Chiantini and Ottaviani (2012) give these, and Strassen (1983) the unbalanced one."""
    assert theory.generic_uniqueness(shape, most).answer == "proved"
    assert theory.generic_uniqueness(shape, most + 1).answer != "proved"


@pytest.mark.parametrize(
    ("dtype", "missing"), [("float64", 0), ("float64", 0.4), ("complex128", 0)]
)
def test_the_bound_matches_monte_carlo(rng, dtype, missing):
    factors = [ref.gaussian(rng, (size, 2), dtype) + 0.5 for size in (6, 5, 4)]
    truth, level = pa.CPTensor(None, factors).normalized(), 1e-3
    clean = np.where(rng.random(truth.shape) < missing, np.nan, truth.to_dense())
    squares, levels, runs = [0] * 4, [], 300
    for _ in range(runs):
        noise = ref.gaussian(rng, truth.shape, dtype) / (2**0.5 if dtype == "complex128" else 1)
        fit = pa.cp(tensor := clean + level * noise, 2, init=truth, tol=1e-10)
        misses, weights = [], fit.model.weights
        for found, true in zip(fit.model.factors, truth.factors, strict=True):
            phases = np.sign(np.sum(true.conj() * found, axis=0))
            misses, weights = [*misses, found / phases - true], weights * phases
        for at, miss in enumerate([weights - truth.weights, *misses]):
            squares[at] += abs(miss) ** 2 / runs
        levels += [theory.cramer_rao(fit, tensor).noise] if len(levels) < 50 else []
    bound = theory.cramer_rao(truth, clean, noise=level)
    for seen, expected in zip(squares, [bound.weights, *bound.factors], strict=True):
        assert_allclose(seen**0.5, expected, rtol=0.15)
    assert_allclose(np.mean(levels), level, rtol=0.05)


def test_undetermined_factors_have_no_bound(rng):
    with pytest.raises(ValueError, match="does not determine"):
        theory.cramer_rao(pa.CPTensor(None, list(rng.normal(size=(2, 5, 2)))), noise=1)
