import _thread
import signal
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose

import polyad as pa
import reference as ref
from polyad.engine import progress
from polyad.optim.least_squares import LeastSquares

X = ref.positive_rank_two()


def als(tensor=X, **options):
    return pa.cp(tensor, 2, method="als", init="random", **options)


def test_zero_tol_runs_every_iteration_without_a_word(capsys):
    fit = als(np.outer([1, 2], [3, 4]) + np.eye(2), tol=0, max_iter=40)
    assert (fit.iterations, fit.converged, fit.warnings) == (40, False, ())
    assert capsys.readouterr() == ("", "")


def test_stopping_early_is_reported_at_the_callers_line():
    with pytest.warns(pa.ConvergenceWarning, match="max_iter=2") as caught:
        fit = als(max_iter=2)
    assert caught[0].filename == __file__
    assert not fit.converged
    assert "has not converged" in repr(fit)


def test_history_and_callback_follow_the_true_error_down(xp, rng):
    tensor, truths = 50 * ref.planted(rng, (6, 5, 4), 2, noise=1e-12)[0], []
    fit = als(xp.put(tensor), callback=lambda now: truths.append(ref.true_error(xp, tensor, now)))
    assert fit.error < 2e-12
    assert_allclose(fit.history, truths, rtol=0.01)


def test_a_callback_stops_the_fit():
    fit = als(callback=lambda now: now.iterations == 3)
    assert (fit.iterations, fit.converged, fit.reason) == (3, False, "the callback returned True")


def test_a_stop_is_kept_on_the_iteration_that_converges():
    last = pa.cp(X, 2, method="als").iterations
    fit = pa.cp(X, 2, method="als", callback=lambda now: now.iterations == last)
    assert (fit.converged, fit.reason) == (True, "the callback returned True")


def test_ctrl_c_hands_back_the_model_so_far(xp, request):
    # A job in the background of a shell begins with the signal ignored.
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, before))

    def interrupt(now):
        if now.iterations == 3:
            _thread.interrupt_main()

    with pytest.warns(pa.ConvergenceWarning, match="interrupted"):
        fit = als(xp.put(X), callback=interrupt)
    assert fit.iterations == 3
    assert fit.error == pytest.approx(ref.true_error(xp, X, fit))


def test_a_step_that_breaks_down_is_dropped(monkeypatch):
    update = LeastSquares.__call__

    def break_later(now):
        if now.iterations == 2:
            monkeypatch.setattr(
                LeastSquares, "__call__", lambda s, p, f, c: update(s, p, f * np.nan, c)
            )

    with pytest.warns(pa.ConvergenceWarning, match="iteration 3 gave non-finite"):
        fit = als(callback=break_later)
    assert fit.error == pytest.approx(ref.error(X, fit.model.to_dense()))


def test_when_the_bar_shows(capsys, monkeypatch):
    def shown(**options):
        als(**options)
        return "als" in capsys.readouterr().err

    assert shown(progress=True)
    monkeypatch.setattr(progress, "_PATIENCE_SECONDS", 0)
    assert not shown()
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    assert shown()
    assert not shown(progress=False)
    monkeypatch.setattr(progress, "_PATIENCE_SECONDS", 1000)
    assert not shown()


@pytest.mark.parametrize(
    "options",
    [
        {"tol": -1},
        {"tol": np.nan},
        {"tol": "small"},
        {"max_iter": -1},
        {"max_iter": 1.5},
        {"progress": "yes"},
        {"callback": 3},
        {"seed": -1},
        {"seed": 0.5},
    ],
)
def test_bad_controls(options):
    with pytest.raises((ValueError, TypeError), match=f"{next(iter(options))} must be"):
        als(**options)
