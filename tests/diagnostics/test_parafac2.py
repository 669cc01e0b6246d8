"""Diagnostics of models whose slices differ in length."""

import numpy as np
import pytest

import polyad as pa

LENGTHS = (4, 9, 6, 5, 8, 7)


def planted(rng, lengths=LENGTHS):
    profiles = np.zeros((len(lengths), max(lengths), 2))
    for own, n in zip(profiles, lengths, strict=True):
        own[:n] = np.linalg.qr(rng.normal(size=(n, 2)))[0] @ [[1, 0.6], [0, 0.8]]
    factors = (rng.uniform(0.3, 2, (len(lengths), 2)), profiles, rng.normal(size=(5, 2)))
    return pa.Parafac2Tensor([2, 1], factors, lengths)


def test_a_match_ignores_order_scale_and_each_slices_sign(rng):
    model, signs = planted(rng), np.array([[1], [-1], [1], [-1], [-1], [1]])
    A, B, C = (factor[..., ::-1] for factor in model.factors)
    same = pa.Parafac2Tensor([1, 2], (A * signs, -3 * B * signs[:, None], C / -3), LENGTHS)
    np.testing.assert_allclose(same.to_dense(), model.to_dense(), atol=1e-12)
    for modes in (None, 0, 1):
        match = pa.factor_match(model, same, modes=modes, weights=True)
        assert (match, match.pairs.tolist()) == (pytest.approx(1), [[0, 1], [1, 0]])
    assert pa.factor_match(model, pa.Parafac2Tensor([1, 2], (A * signs, B, C), LENGTHS)) < 0.7
    assert pa.factor_match(model, planted(rng), modes=1) < 0.7


def test_a_fit_matches_the_truth(rng):
    model = planted(rng)
    assert pa.factor_match(pa.parafac2(model.to_slices(), 2), model) > 0.9999


def test_what_cannot_be_matched_is_refused(rng):
    model, other = planted(rng), planted(rng, LENGTHS[::-1])
    with pytest.raises(ValueError, match="leave mode 1 out"):
        pa.factor_match(model, other)
    assert 0 < pa.factor_match(model, other, modes=(0, 2)) < 1
    with pytest.raises(TypeError, match="one kind"):
        pa.factor_match(model, pa.CPTensor(None, [np.ones((n, 2)) for n in model.shape]))


def test_residuals_count_no_padding(rng):
    model = planted(rng)
    noise = [rng.normal(size=(n, 5)) for n in LENGTHS]
    slices = list(map(np.add, model.to_slices(), noise))
    expected = [np.sqrt(np.mean(each**2)) for each in noise]
    np.testing.assert_allclose(pa.diagnostics.residuals(slices, model), expected)
    padded = np.stack([np.pad(each, ((0, 9 - len(each)), (0, 0))) for each in slices])
    np.testing.assert_allclose(pa.diagnostics.residuals(padded, model), expected)
    found = pa.diagnostics.residuals(slices, model, mask=[each > -1 for each in noise])
    np.testing.assert_allclose(found, [np.sqrt(np.mean(each[each > -1] ** 2)) for each in noise])
    with pytest.raises(ValueError, match="lengths"):
        pa.diagnostics.residuals(slices[::-1], model)


def test_the_report_takes_unequal_slices(rng, tmp_path):
    slices = [each + 0.01 * rng.normal(size=each.shape) for each in planted(rng).to_slices()]
    slices[1][0, 0] = np.nan
    fit = pa.parafac2(slices, 2, tol=0, max_iter=20)
    pa.report(tmp_path / "r.html", fit, slices)
    residual = np.sqrt(np.mean((slices[0] - fit.model.to_slices()[0]) ** 2))
    assert f"{residual:.4g}" in (tmp_path / "r.html").read_text(encoding="utf-8")
