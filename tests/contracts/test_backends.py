"""Each hook equals its default, and backends are found as promised."""

import subprocess
import sys
import types
from importlib import metadata

import numpy as np
import pytest
from numpy.testing import assert_allclose

import reference as ref
from polyad import backend as backends
from polyad.backend import Backend, backend_of


@pytest.mark.parametrize("dtype", ref.DTYPES)
def test_small_hooks(xp, rng, dtype):
    a, b, v = (ref.gaussian(rng, shape, dtype) for shape in [(3, 5, 7), (3, 5, 7), (3, 7)])
    grams = a @ a.conj().mT + np.eye(5, dtype=dtype)
    chosen = backend_of(xp.put(a))
    for backend in (chosen, Backend(chosen.xp)):
        for found, expected in [
            (backend.dot(xp.put(a), xp.put(b)), np.vdot(a, b).real),
            (backend.sum_squares(xp.put(a)), np.vdot(a, a).real),
            (backend.inverse(xp.put(grams)), np.linalg.inv(grams)),
            (backend.matvec(xp.put(a), xp.put(v)), np.einsum("ijk,ik->ij", a, v)),
        ]:
            assert xp.get(found).dtype == expected.dtype
            assert ref.error(expected, xp.get(found)) < ref.tolerance(dtype)


@pytest.mark.parametrize("dtype", ["float64", "float32", "complex64"])
@pytest.mark.parametrize("shape", [(1, 130, 16200), (130, 131, 125), (16200, 130, 1), (4, 3, 2)])
@pytest.mark.parametrize("rank_first", [False, True])
def test_product(xp, rng, dtype, shape, rank_first):
    tensor, matrix = ref.gaussian(rng, shape, dtype), ref.gaussian(rng, (7, shape[1]), dtype)
    backend = backend_of(xp.put(matrix))
    with backend.numerics():
        found = xp.get(backend.product(xp.put(matrix), xp.put(tensor), rank_first))
    assert found.dtype == dtype
    assert ref.error(matrix @ tensor, found) < ref.tolerance(dtype)


@pytest.mark.parametrize("rank_first", [False, True])
def test_a_product_with_short_runs(xp, rng, rank_first):
    tensor, matrix = rng.normal(size=(20, 40, 9)), rng.normal(size=(33, 40))
    found = backend_of(xp.put(matrix)).product(xp.put(matrix), xp.put(tensor), rank_first)
    assert ref.error(matrix @ tensor, xp.get(found)) < 1e-14


@pytest.mark.parametrize("shape", [(9, 500, 470), (3, 1, 700000), (3, 700000, 1)])
def test_a_large_matvec(xp, rng, shape):
    matrices = xp.put(rng.normal(size=shape))
    for stack in (matrices, matrices.mT):
        vectors = rng.normal(size=stack.shape[::2])
        found = xp.get(backend_of(stack).matvec(stack, xp.put(vectors)))
        assert ref.error(np.einsum("ijk,ik->ij", xp.get(stack), vectors), found) < 1e-11


def test_a_long_sum_of_squares_keeps_single_precision(xp, rng):
    values = rng.uniform(size=5_000_001).astype(np.float32)
    found = xp.get(backend_of(xp.put(values)).sum_squares(xp.put(values)))
    assert_allclose(found, ref.wide(values) @ ref.wide(values), rtol=1e-6)


def test_take_over_accepts_a_reversed_axis_of_length_one(xp):
    like = xp.put(np.ones(1))
    taken = backend_of(like).take_over(np.arange(3.0)[:, None][:, ::-1], like)
    assert xp.get(taken).tolist() == [[0], [1], [2]]


def test_each_library_gets_its_own_backend(xp):
    names = {"numpy": "NumPy", "torch": "Torch", "jax": "Jax", "cupy": "CuPy", "strict": ""}
    assert type(backend_of(xp.put(np.ones(1)))).__name__ == names[xp.name] + "Backend"


def test_an_uninstalled_checkout_is_refused(monkeypatch):
    monkeypatch.setattr(metadata, "entry_points", lambda group: metadata.EntryPoints())
    with pytest.raises(ImportError, match="not installed"):
        backends.lookup._load.__wrapped__(np)


def test_two_claims_to_one_name_are_refused(monkeypatch):
    entries = [
        metadata.EntryPoint("numpy", f"{owner}:Backend", "polyad.backends")._for(
            types.SimpleNamespace(name=owner)
        )
        for owner in ("first", "second")
    ]
    monkeypatch.setattr(metadata, "entry_points", lambda group: metadata.EntryPoints(entries))
    with pytest.raises(ImportError, match="first and second"):
        backends.lookup._load.__wrapped__(np)


@pytest.mark.only("numpy", "torch", "jax")
def test_a_small_numpy_fit_loads_nothing_heavy():
    script = (
        "import sys, polyad; polyad.cp([[1, 2], [2, 4]], 1); "
        "print({'torch', 'jax', 'cupy', 'numba', 'scipy', 'tqdm'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "set()"


@pytest.mark.parametrize("count", [1, 4, 12])
@pytest.mark.parametrize("finite", [2, 15])
def test_the_largest_scores_are_distinct_columns(xp, rng, count, finite):
    scores = rng.integers(5, size=(6, 15)).astype(float)
    scores[2, finite:] = -np.inf
    found = xp.get(backend_of(xp.put(scores)).largest(xp.put(scores), count))
    assert all(len(set(row)) == count for row in found.tolist())
    assert np.array_equal(np.take_along_axis(scores, found, 1), -np.sort(-scores)[:, :count])
