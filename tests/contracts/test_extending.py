"""Constraints, losses, kinds of data and backends from outside the package."""

import os
import subprocess
import sys

import numpy as np
import pytest

import polyad as pa
from polyad.backend import backend_of, record
from polyad.constraints import Constraint, Penalty, Regular
from polyad.data.implicit import ImplicitTensor
from polyad.losses import Loss, as_loss


def host(array):
    return backend_of(array).to_numpy(array)


def planted(rng, shape=(8, 7, 6), noise=0.0, imaginary=0):
    draws = (rng.uniform(size=(2, n, 2)) ** 2 for n in shape)
    X = pa.CPTensor(None, [a + imaginary * b for a, b in draws]).to_dense()
    return X + noise * rng.normal(size=shape)


@record
class Staggered(Constraint):
    """Column r lies between r and r + 2."""

    def prox(self, block, step, scales):
        lows = np.arange(block.shape[1])
        return np.clip(block, lows * scales, (lows + 2) * scales)


@record
class Lasso(Regular, Penalty):
    strength: float

    def prox(self, block, step, scales):
        return np.sign(block) * np.maximum(abs(block) - step * self.strength, 0)

    def shares(self, block):
        return self.strength * abs(block).sum(axis=0)


@record
class PseudoHuber(Loss):
    slip: float = 1.0
    name = "pseudo-huber"

    def value(self, data, model):
        return (1 + (model - data) ** 2) ** 0.5

    def derivative(self, data, model):
        return self.slip * (model - data) / self.value(data, model)


class Hidden(ImplicitTensor):
    def __init__(self, array):
        self.like, self.shape = array, array.shape

    def norm(self):
        return np.linalg.norm(host(self.like))

    def mttkrp(self, factors, mode):
        assert all(backend_of(factor) is backend_of(self.like) for factor in factors)
        return pa.mttkrp(self.like, factors, mode)


def test_a_constraint_that_promises_nothing_is_met(rng):
    others = [rng.normal(size=(n, 2)) for n in (7, 6)]
    truth = np.array([[0, 2, 1, 0.5], [3, 1, 2, 1]]).T
    X = pa.CPTensor([1, 5], [truth, *others]).to_dense()
    start = pa.CPTensor([1, 5], [truth + 0.3 * rng.normal(size=(4, 2)), *others])
    model = pa.cp(X, 2, constraints={0: Staggered()}, init=start).model
    assert np.all((model.factors[0] >= [0, 1]) & (model.factors[0] <= [2, 3]))
    np.testing.assert_allclose(model.to_dense(), X, atol=1e-3)


def test_a_penalty_equals_the_built_in_one(rng):
    X = planted(rng, noise=0.01)
    own, known = (pa.cp(X, 2, constraints={0: kind(0.02)}).model for kind in (Lasso, pa.L1))
    np.testing.assert_allclose(own.to_dense(), known.to_dense(), atol=1e-4)


def test_a_loss_is_in_the_units_of_the_data(rng):
    X, loss = 100 * planted(rng, noise=0.05), PseudoHuber()
    own = pa.cp(X, 2, loss=loss)
    functions = pa.cp(X, 2, loss=pa.CustomLoss(loss.value, loss.derivative))
    assert own.loss_name == "pseudo-huber"
    assert loss.value(X, own.model.to_dense()).sum() == pytest.approx(functions.loss)


def test_a_fit_with_a_loss_of_ones_own_loads(rng, tmp_path):
    X = planted(rng, noise=0.01)
    fit = pa.cp(X, 2, loss=PseudoHuber())
    np.testing.assert_allclose(fit.transform(X), fit.model.factors[0], atol=1e-3)
    pa.save(tmp_path / "fit.npz", fit)
    loaded = pa.load(tmp_path / "fit.npz")
    np.testing.assert_array_equal(loaded.model.to_dense(), fit.model.to_dense())
    with pytest.raises(ValueError, match="without your functions"):
        loaded.transform(X)


def test_faulty_losses_are_refused(rng):
    with pytest.raises(ValueError, match="gradient of PseudoHuber"):
        pa.cp(planted(rng), 2, loss=PseudoHuber(2.0))
    with pytest.raises(ValueError, match="name of its own"):
        pa.cp(planted(rng), 2, loss=type("Other", (type(as_loss("poisson")),), {})())


@pytest.mark.parametrize(
    ("shape", "imaginary", "options"),
    [
        ((8, 7, 6), 0, {}),
        ((5, 4, 6, 3), 1j, {"starts": 2}),
        ((8, 7), 0, {"method": "als"}),
        ((8, 7, 6), 0, {"constraints": pa.NonNegative()}),
        ((8, 7, 6), 0, {"method": "lbfgs", "init": "svd"}),
        ((6, 6, 5), 0, {"symmetric": (0, 1)}),
    ],
)
def test_an_implicit_tensor_is_fitted_as_its_entries_are(xp, rng, shape, imaginary, options):
    X = planted(rng, shape, 0.01, imaginary)
    fit = pa.cp(Hidden(xp.put(X)), 2, **options)
    error = np.linalg.norm(host(fit.model.to_dense()) - X) / np.linalg.norm(X)
    assert fit.error == pytest.approx(error, rel=1e-6)
    assert error == pytest.approx(pa.cp(X, 2, **options).error, rel=1e-4)


def test_a_tiny_error_of_an_implicit_tensor_is_estimated(rng):
    X = 1e30 * planted(rng, noise=1e-11)
    fit = pa.cp(Hidden(X), 2)
    error = np.linalg.norm(fit.model.to_dense() - X) / np.linalg.norm(X)
    assert error < 1e-9
    assert fit.error == pytest.approx(error, rel=0.1, abs=0)


def test_what_visits_entries_refuses_an_implicit_tensor(rng, tmp_path):
    data = Hidden(planted(rng))
    for options in ({"loss": "l1"}, {"mask": data.like > 0}, {"method": "sgd"}, {"batch": True}):
        with pytest.raises(TypeError, match="no entries to visit"):
            pa.cp(data, 2, **options)
    for method in (pa.tucker, pa.tensor_train, pa.select_rank):
        with pytest.raises(TypeError, match="no entries to visit"):
            method(data, 2)


def test_products_that_disagree_are_refused(rng):
    data = Hidden(planted(rng))
    data.mttkrp = lambda factors, mode: (1 + mode) * pa.mttkrp(data.like, factors, mode)
    with pytest.raises(ValueError, match="another tensor in each mode"):
        pa.cp(data, 2)


@pytest.mark.only("strict")
def test_a_backend_is_one_file_and_its_entry_point(tmp_path):
    (tmp_path / "tuned.py").write_text(
        "from polyad.backend import Backend\n"
        "class Tuned(Backend):\n"
        "    def sum_squares(self, array):\n"
        "        print('called')\n"
        "        return super().sum_squares(array)\n"
    )
    (info := tmp_path / "tuned-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: tuned\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[polyad.backends]\narray_api_strict = tuned:Tuned\n")
    script = "import array_api_strict as xp, polyad; polyad.cp(xp.ones((3, 3)), 1)"
    paths = os.pathsep.join([str(tmp_path), os.environ.get("PYTHONPATH", "")])
    run = [sys.executable, "-c", script]
    assert b"called" in subprocess.check_output(run, env=os.environ | {"PYTHONPATH": paths})
