"""A fit does not put wild values in the missing entries without a word."""

import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import polyad as pa
import reference as ref
from polyad.compat.tensorly.decomposition import parafac
from polyad.data.intake import as_data
from polyad.engine.driver import quietly
from polyad.methods.cp.restraint import filled_in


def scarce(seed, share=0.15):
    """Return a tensor of rank 3, a noisy copy, and a mask with a few entries for each unknown."""
    rng, shape = np.random.default_rng(seed), (15, 14, 13)
    clean = ref.cp_dense(np.ones(3), [rng.normal(size=(size, 3)) for size in shape])
    return clean, clean + 0.1 * clean.std() * rng.normal(size=shape), rng.random(shape) < share


@pytest.mark.parametrize(
    ("decompose", "seed"),
    [(pa.cp, 3), (pa.tucker, 0), (pa.tensor_train, 2)],
    ids=["cp", "tucker", "tt"],
)
def test_the_default_leaves_a_wild_minimum(xp, decompose, seed):
    clean, tensor, mask = scarce(seed)
    fit = decompose(xp.put(tensor), 3, mask=xp.put(mask))
    assert ref.error(clean, ref.rebuild(xp, fit.model)) < 0.25
    assert xp.name != "numpy" or fit.method.startswith("restart")


@pytest.mark.parametrize("seed", range(3))
def test_the_start_that_is_held_back_is_near_the_truth(seed):
    clean, tensor, mask = scarce(seed, 0.2)
    data = as_data(np.where(mask, tensor, np.nan))
    whole = filled_in(data, 3, np.random.default_rng(0))
    assert ref.error(clean, whole.array * data.scale) < 0.15


def test_the_default_for_a_list_of_entries_leaves_one_too():
    clean, tensor, mask = scarce(3)
    fit = pa.cp(pa.SparseTensor(np.argwhere(mask), tensor[mask], mask.shape, unlisted="missing"), 3)
    assert ref.error(clean, fit.model.to_dense()) < 0.25


def scarce_terms(seed):
    """Return two positive (2, 2, 1) terms, a noisy fifth of their sum, and its first factor."""
    rng = np.random.default_rng(seed)
    first, second, third = (rng.random((size, 4)) ** 2 for size in (17, 16, 15))
    clean = ref.cp_dense(np.ones(4), [first, second, third[:, [0, 0, 1, 1]]])
    seen, noise = rng.random(clean.shape) < 0.2, 0.1 * clean.std() * rng.normal(size=clean.shape)
    return clean, np.where(seen, clean + noise, np.nan), first


@pytest.mark.parametrize(
    ("decompose", "shape", "seed"),
    [
        (pa.block_term, [2, 2], 4),
        (pa.paralind, {2: [[1, 1, 0, 0], [0, 0, 1, 1]]}, 5),
        (pa.tensor_ring, [1, 4, 2], 10),
    ],
    ids=["block terms", "paralind", "ring"],
)
def test_so_do_the_models_that_start_on_a_core(xp, decompose, shape, seed):
    clean, holed, _ = scarce_terms(seed)
    assert ref.error(clean, xp.get(decompose(xp.put(holed), shape).model.to_dense())) < 0.1


# Components that share a column are not unique, and may cancel.
@pytest.mark.filterwarnings("ignore::polyad.ConvergenceWarning", "ignore::polyad.DegeneracyWarning")
@pytest.mark.parametrize("seed", [8, 9])
def test_so_does_a_coupled_fit(xp, seed):
    clean, holed, matrix = scarce_terms(seed)
    fit = pa.coupled([(xp.put(holed), list("abc")), (xp.put(matrix), list("ad"))], 4, max_iter=300)
    assert ref.error(clean, xp.get(fit.model[0].to_dense())) < 0.1


def test_a_coupled_fit_that_runs_wild_later_starts_again(xp, monkeypatch):
    clean, holed, matrix = scarce_terms(8)
    pairs = [(xp.put(holed), list("abc")), (xp.put(matrix), list("ad"))]
    # Taken for complete, the tensor gets only a few sweeps by itself.
    monkeypatch.setattr("polyad.methods.others.coupled.is_complete", lambda _: True)
    fit = pa.coupled(pairs, 4, tol=1e-6)
    assert ref.error(clean, xp.get(fit.model[0].to_dense())) < 0.1
    assert xp.name != "numpy" or fit.method.startswith("restart")


def hidden_component():
    """Return exact data whose model is six times as large in one block, which is hidden."""
    spike = np.r_[6.0, np.ones(7)]
    tensor = ref.cp_dense(np.ones(1), [spike[:, None], spike[:, None], np.ones((6, 1))])
    return tensor, tensor < 10


@pytest.mark.parametrize("decompose", [pa.cp, pa.tucker, pa.tensor_train, pa.tensor_ring])
def test_large_values_that_the_data_implies_are_kept_and_reported(decompose):
    tensor, mask = hidden_component()
    with pytest.warns(pa.FitWarning) as caught:
        fit = decompose(tensor, 1, mask=mask)
    assert any("far larger in the missing entries" in str(each.message) for each in caught)
    assert fit.status & pa.Status.UNOBSERVED
    assert ref.error(tensor, fit.model.to_dense()) < 1e-3


def test_a_coupled_fit_reports_them_too():
    tensor, mask = hidden_component()
    pairs = [(np.where(mask, tensor, np.nan), list("abc")), (tensor[:, 1], list("ac"))]
    with pytest.warns(pa.MissingDataWarning, match="far larger in the missing entries"):
        assert ref.error(tensor, pa.coupled(pairs, 1).model[0].to_dense()) < 1e-3


def test_weights_that_favour_small_entries_are_not_taken_for_wildness():
    tensor = ref.positive_rank_two() ** 3
    assert not pa.cp(tensor, 1, weights=tensor**-2).warnings


def test_the_tensorly_module_regularises_and_leaves_the_warning_filters_alone(monkeypatch):
    clean, tensor, mask = scarce(0, 0.2)
    with pytest.warns(pa.FitWarning, match="regularised"):  # noqa: PT031
        monkeypatch.delattr(warnings, "catch_warnings")
        model = parafac(tensor, 6, mask=mask)
        monkeypatch.undo()
    assert ref.error(clean, ref.cp_dense(*model)) < 0.25


def test_one_thread_s_quiet_is_not_another_s():
    def stop_early():
        return pa.cp(scarce(0)[1], 4, method="als", max_iter=1)

    with quietly(), ThreadPoolExecutor(1) as pool:
        assert stop_early().warnings
        with pytest.warns(pa.ConvergenceWarning):
            pool.submit(stop_early).result()
