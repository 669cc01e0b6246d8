import numpy as np
import pytest
from numpy.testing import assert_allclose

import planted
import polyad as pa
import reference as ref

LENGTHS = [9, 30, 14, 5, 22, 17, 40, 11, 8, 25]


def error(xp, slices, fit):
    return ref.error(np.concat(slices), np.concat(xp.get(fit.model.to_slices())))


def spread_of_grams(xp, fit):
    grams = np.array([each.conj().T @ each for each in xp.get(fit.model.profiles)])
    return np.abs(grams - grams[0]).max()


@pytest.fixture
def uneven(rng):
    return planted.slices(rng, planted.drawing(rng, "float64"), LENGTHS)


def test_slices_of_unequal_length(xp, uneven):
    slices, loadings = uneven
    fit = pa.parafac2(xp.put(slices), 3)
    assert list(fit.model.lengths) == LENGTHS
    assert max(error(xp, slices, fit), spread_of_grams(xp, fit)) < 1e-8
    cosines = xp.get(fit.model.factors[2]).T @ loadings / np.linalg.norm(loadings, axis=0)
    assert_allclose(np.abs(cosines).max(axis=0), 1)


def test_a_mask_is_the_same_as_nan(xp, rng, uneven):
    slices = [ref.noisy(rng, each, 0.05) for each in uneven[0]]
    masks = [rng.random(each.shape) > 0.05 for each in slices]
    holed = [np.where(*pair, np.nan) for pair in zip(masks, slices, strict=True)]
    fit = pa.parafac2(
        xp.put([np.nan_to_num(each, nan=99) for each in holed]), 3, mask=xp.put(masks)
    )
    assert_allclose(fit.error, pa.parafac2(holed, 3).error, rtol=1e-5)
    seen, dense = np.concat(masks), np.concat(xp.get(fit.model.to_slices()))
    assert_allclose(fit.error, ref.error(np.concat(slices)[seen], dense[seen]))
    assert spread_of_grams(xp, fit) < 1e-8


@pytest.mark.parametrize("varying", [pa.NonNegative(), [pa.Unimodal(), pa.NonNegative()]])
def test_constraints_on_every_mode(xp, rng, varying):
    peaks = np.exp(-((np.arange(16)[:, None] - [5, 10]) ** 2) / 5)
    loadings = rng.uniform(0, 1, (10, 2)) ** 2
    profiles = [np.pad(peaks, ((shift, shift % 2), (0, 0))) for shift in [0, 3, 1, 2, 4, 0, 2, 3]]
    clean = [each * rng.uniform(0.3, 2, 2) @ loadings.T for each in profiles]
    slices = [ref.noisy(rng, each, 0.05) for each in clean]
    rules = {0: pa.NonNegative(), 1: varying, 2: pa.NonNegative()}
    fit = pa.parafac2(xp.put(slices), 2, constraints=rules)
    assert min(each.min() for each in xp.get(fit.model.factors)) >= 0
    assert spread_of_grams(xp, fit) < 1e-3
    assert_allclose(fit.error, error(xp, slices, fit))
    assert error(xp, clean, fit) < 0.035
    for each in xp.get(fit.model.profiles) if isinstance(varying, list) else ():
        before = np.arange(len(each) - 1)[:, None] < each.argmax(axis=0)
        assert (np.diff(each, axis=0) * np.where(before, 1, -1)).min() >= -1e-12


def test_goes_on_from_a_model(uneven):
    with pytest.warns(pa.FitWarning):
        early = pa.parafac2(uneven[0], 3, max_iter=5)
    later = pa.parafac2(uneven[0], 3, init=early.model)
    assert later.history[0] <= early.error
    assert later.error < 1e-8


@pytest.mark.parametrize(
    ("slices", "message"),
    [
        ([np.ones((4, 3)), np.ones((5, 3)), np.ones((4, 2))], r"slice 2 has shape \(4, 2\)"),
        ([np.ones((4, 3)), np.ones(3)], r"slice 1 has shape \(3,\)"),
        ([np.ones((4, 3)), np.ones((1, 3))], r"slices \[1\] have fewer than 2 rows"),
        (np.ones((4, 3)), "list of matrices"),
        ([], "slices"),
    ],
)
def test_slices_that_do_not_match_are_named(slices, message):
    with pytest.raises(ValueError, match=message):
        pa.parafac2(slices, 2)


@pytest.mark.parametrize("seed", [0, 2, 5])
def test_scores_of_the_wrong_sign_are_escaped(seed):
    rng = np.random.default_rng(seed)
    loadings, scores, common = (
        rng.random((15, 3)),
        rng.uniform(0.2, 1.5, (12, 3)),
        rng.normal(size=(3, 3)),
    )
    bases = [np.linalg.qr(rng.normal(size=(40 + at, 3)))[0] for at in range(12)]
    slices = [basis @ common * row @ loadings.T for basis, row in zip(bases, scores, strict=True)]
    assert pa.parafac2(slices, 3).error < 1e-8


def test_small_scores_do_not_keep_a_wrong_sign():
    rng = np.random.default_rng(3)
    scores, common, loadings = (rng.random((n, 5)) ** 3 for n in (60, 30, 25))
    turns = [np.linalg.qr(rng.normal(size=(30, 30)))[0] for _ in scores]
    clean = np.array(
        [turn @ common * row @ loadings.T for turn, row in zip(turns, scores, strict=True)]
    )
    slices = clean + 0.02 * clean.std() * rng.normal(size=clean.shape)
    held = pa.parafac2(slices, 5, constraints={0: pa.NonNegative()})
    assert pa.parafac2(slices, 5).error <= held.error * 1.001


def reaches_the_noise_with_signed_scores(xp, seed):
    rng = np.random.default_rng(seed)
    scores, common, loadings = (rng.normal(size=(size, 3)) for size in (16, 3, 12))
    clean = np.linalg.qr(rng.normal(size=(16, 14, 3)))[0] @ common * scores[:, None] @ loadings.T
    slices = clean + 0.02 * clean.std() * rng.normal(size=clean.shape)
    return error(xp, slices, pa.parafac2(xp.put(slices), 3)) < ref.error(slices, clean)


def test_scores_of_both_signs_are_mostly_found(xp):
    assert sum(reaches_the_noise_with_signed_scores(xp, seed) for seed in range(6)) >= 5


def test_noise_does_not_turn_positive_scores():
    rng = np.random.default_rng(0)
    scores, loadings = rng.uniform(1, 3, (16, 3)), rng.normal(size=(12, 3))
    # With orthogonal profiles, every choice of signs fits the clean slices alike.
    clean = np.linalg.qr(rng.normal(size=(16, 14, 3)))[0] * scores[:, None] @ loadings.T
    fit = pa.parafac2(clean + 0.1 * clean.std() * rng.normal(size=clean.shape), 3)
    signs = np.sign(fit.model.factors[0])
    assert (signs == signs[0]).all()
