import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import polyad as pa
import reference as ref

METHODS = ["auto", "hooi", "als", "hosvd", "st-hosvd", "randomized", "krylov", "cur"]


def planted(rng, shape, ranks, noise, dtype="float64"):
    factors = [ref.gaussian(rng, pair, dtype) for pair in zip(shape, ranks, strict=True)]
    return ref.noisy(rng, ref.tucker_dense(ref.gaussian(rng, ranks, dtype), factors), noise)


@settings(max_examples=5)
@given(data=st.data(), shape=st.lists(st.integers(2, 6), min_size=2, max_size=4))
def test_hosvd_is_all_orthogonal_and_obeys_the_truncation_bound(xp, data, shape):
    tensor = ref.gaussian(np.random.default_rng(0), shape, "complex128")
    whole = pa.tucker(xp.put(tensor), method="hosvd")
    assert ref.true_error(xp, tensor, whole) < 1e-14
    for mode, values in whole.singular_values.items():
        assert_allclose(values, np.linalg.svd(ref.unfold(tensor, mode), compute_uv=False))
        slabs = ref.unfold(xp.get(whole.model.core), mode)
        assert_allclose(slabs @ slabs.conj().T, np.diag(values**2), atol=1e-11)
    ranks = [data.draw(st.integers(1, size)) for size in shape]
    for method in ("hosvd", "st-hosvd"):
        fit = pa.tucker(xp.put(tensor), ranks, method=method)
        tails = [np.sum(whole.singular_values[m][r:] ** 2) for m, r in enumerate(fit.model.rank)]
        missed = np.linalg.norm(tensor - ref.rebuild(xp, fit.model)) ** 2
        assert max(tails) - 1e-10 <= missed <= sum(tails) + 1e-10


def test_small_singular_values_are_right(xp, rng):
    tensor = ref.graded(rng, (12, 13, 14), decades=12) * 1e-200
    found = pa.tucker(xp.put(tensor), 2, method="hosvd").singular_values[1]
    expected = np.linalg.svd(ref.unfold(tensor, 1), compute_uv=False)
    assert_allclose(found, expected, atol=1e-14 * expected[0], rtol=0)


@pytest.mark.parametrize("method", ["auto", "als"])
@pytest.mark.parametrize("dtype", ["float64", "complex128"])
@pytest.mark.parametrize(("shape", "noise"), [((90, 20, 70), 1.0), ((9, 8, 7, 6), 0.5)])
def test_as_accurate_as_plain_hooi(xp, rng, method, dtype, shape, noise):
    ranks = (4, 3, 5, 2)[: len(shape)]
    tensor = planted(rng, shape, [rank + 1 for rank in ranks], noise, dtype)
    fit = pa.tucker(xp.put(tensor), ranks, method=method)
    assert ref.true_error(xp, tensor, fit) < 1.0001 * ref.error(tensor, ref.hooi(tensor, ranks, 30))
    assert fit.error == pytest.approx(ref.true_error(xp, tensor, fit))
    assert (np.diff(fit.history) < 1e-12).all()


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("modes", [None, (2, 0), 1])
def test_any_modes(xp, rng, method, modes):
    tensor = planted(rng, (80, 12, 70), (4, 3, 5), 1e-3)
    rank = {None: (4, 3, 5), (2, 0): (5, 4), 1: 3}[modes]
    fit = pa.tucker(xp.put(tensor), rank, modes=modes, method=method)
    assert fit.model.rank == {None: (4, 3, 5), (2, 0): (4, 12, 5), 1: (80, 3, 70)}[modes]
    assert ref.true_error(xp, tensor, fit) < (5e-3 if method == "cur" else 1e-3)
    for factor in xp.get(list(fit.model.matrices.values())):
        assert method == "cur" or np.allclose(factor.T @ factor, np.eye(factor.shape[1]))


@pytest.mark.parametrize("method", METHODS[1:])
@pytest.mark.parametrize("error", [1e-3, 1e-12])
def test_every_method_takes_a_bound(xp, rng, method, error):
    tensor = ref.graded(rng, (70, 30, 28))
    fit = pa.tucker(xp.put(tensor), error=error, method=method)
    assert fit.converged
    assert ref.true_error(xp, tensor, fit) <= error
    assert max(fit.model.rank) <= max(ref.st_hosvd(tensor, error=error)[0].shape) + 1


@pytest.mark.parametrize("method", METHODS[:-1])
def test_a_tiny_error_at_a_fixed_rank(xp, rng, method):
    tensor = ref.graded(rng, (90, 30, 28))
    best = ref.error(tensor, ref.tucker_dense(*ref.st_hosvd(tensor, (20, 20, 20))))
    assert ref.true_error(xp, tensor, pa.tucker(xp.put(tensor), 20, method=method)) < 1.2 * best


def test_cur_factors_are_fibres(xp, rng):
    tensor = planted(rng, (9, 8, 7), (3, 3, 3), 0.1)
    for mode, factor in enumerate(pa.tucker(xp.put(tensor), 3, method="cur").model.factors):
        fibres = ref.unfold(tensor, mode)
        cosines = xp.get(factor).T @ fibres / np.linalg.norm(fibres, axis=0)
        assert_allclose(cosines.max(axis=1), 1)


@pytest.mark.parametrize("method", ["hooi", "als"])
def test_starts(xp, rng, method):
    tensor = planted(rng, (9, 8, 7), (3, 3, 3), 0.1)
    first = pa.tucker(tensor, 3, method=method, init="random")
    before = first.model.core.copy()
    again = pa.tucker(xp.put(tensor), 3, method=method, init=first.model)
    assert again.iterations == 1
    assert again.error == pytest.approx(pa.tucker(tensor, 3, init="svd").error, rel=1e-5)
    assert_array_equal(first.model.core, before)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "hosvd", "tol": 1e-3}, "takes no tol"),
        ({"method": "cur", "init": "svd"}, "takes no init"),
        ({"modes": (0, 3)}, "modes must be"),
        ({"modes": ()}, "modes is empty"),
        ({"modes": (0, 1), "rank": (2, 2, 2)}, "one for each compressed mode"),
        ({"method": "hooi", "error": 0.1, "init": "random"}, "leave init out"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(ValueError, match=message):
        pa.tucker(ref.positive_rank_two(), **{"rank": 2, **options})
