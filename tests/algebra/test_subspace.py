import numpy as np
import pytest

import reference as ref
from polyad.algebra.implicit import Unfolding
from polyad.algebra.subspace import leading_subspace
from polyad.backend import backend_of


@pytest.mark.parametrize("shape", [(1, 400, 900), (30, 400, 30), (900, 400, 1), (20, 900, 20)])
@pytest.mark.parametrize(
    ("values", "way"),
    [
        (np.r_[np.ones(5), np.full(395, 1e-2)], "sketch"),
        (np.linspace(1, 0.5, 400), "gram"),
        (np.r_[np.logspace(0, -10, 5), np.full(395, 1e-13)], "sharpened"),
        (np.r_[np.logspace(0, -2, 3), np.zeros(397)], "sharpened"),
        (np.r_[np.logspace(0, -10, 5), np.full(395, 2e-11)], "qr"),
    ],
    ids=["gap", "flat", "graded", "exact", "graded without a gap"],
)
@pytest.mark.parametrize("dtype", ["float64", "complex128"])
def test_each_way_is_as_good_as_the_svd(xp, rng, monkeypatch, shape, values, way, dtype):
    (left, size, right), rank = shape, 150 if way == "gram" else 5
    u, v = (np.linalg.qr(ref.gaussian(rng, (n, 400), dtype))[0] for n in (size, left * right))
    matrix = (u * values) @ v.T
    tensor = xp.put(np.ascontiguousarray(matrix.reshape(size, left, right).transpose(1, 0, 2)))
    grams, gram = [], Unfolding.gram
    monkeypatch.setattr(Unfolding, "gram", lambda *a: grams.append(1) or gram(*a))
    with backend_of(tensor).numerics():
        basis = xp.get(leading_subspace(Unfolding.of(tensor, 1), rng, rank=rank).basis)
    assert len(grams) == {"sketch": 0, "gram": 1, "sharpened": 1, "qr": 3}[way]
    assert np.abs(basis.conj().T @ basis - np.eye(rank)).max() < 1e-13
    missed = np.linalg.norm(matrix - basis @ (basis.conj().T @ matrix))
    assert missed < 1.0002 * np.linalg.norm(values[rank:]) + 1e-14 * (values[rank] == 0)


@pytest.mark.parametrize("error", [1e-1, 1e-6, 1e-13])
def test_a_sketch_grows_to_a_budget(xp, rng, error):
    values = np.logspace(0, -16, 40)
    u, v = (np.linalg.qr(rng.normal(size=(n, 40)))[0] for n in (700, 800))
    matrix = (u * values) @ v.T
    with backend_of(xp.put(matrix)).numerics():
        found = leading_subspace(Unfolding.of(xp.put(matrix), 0), rng, budget=error**2)
    basis = xp.get(found.basis)
    assert len(found.values) < 100
    assert np.linalg.norm(matrix - basis @ (basis.T @ matrix)) <= error
    assert basis.shape[1] == np.sum(np.cumsum(values[::-1] ** 2) > error**2)
