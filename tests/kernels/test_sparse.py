"""The hooks on lists of entries, against plain NumPy."""

import multiprocessing
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from polyad.backend import Picks, backend_of
from polyad.constraints.ranges import NonNegative
from polyad.constraints.stack import Stack
from polyad.data.base import Quadratic
from polyad.optim.hals import ColumnWise


def entries(rng, count, sizes, width, dtype=float):
    """Rows of very unequal length, some empty and one longer than a task."""
    rows = np.sort(np.clip((60 * rng.random(count) ** 6).astype(int) * 2 + 1, 0, 120))
    starts = np.searchsorted(rows, np.arange(124)).astype(np.int32)
    columns = [rng.integers(size, size=count).astype(np.int32) for size in sizes]
    if sizes[0] == 2:
        columns[0] = columns[0][np.lexsort((columns[0], rows))]
    factors = [rng.normal(size=(size, width)).astype(dtype) for size in sizes]
    products = np.prod([f[c] for f, c in zip(factors, columns, strict=True)], axis=0)
    return rows, starts, rng.normal(size=count).astype(dtype), columns, factors, products


def by_row(rows, terms):
    total = np.zeros((123, *terms.shape[1:]), np.result_type(terms, float))
    np.add.at(total, rows, terms)
    return total


CASES = [
    (40000, (50, 30), 7, "float64"),
    (40000, (2, 9000, 5), 16, "float64"),
    (70000, (40,), 1, "float64"),
    (3000, (50, 30), 117, "float64"),
    (40000, (50, 30), 11, "float32"),
    (3000, (50, 30), 3, "complex128"),
    (5, (3, 3), 2, "float64"),
]


@pytest.mark.parametrize(("count", "sizes", "width", "dtype"), CASES)
def test_sums_and_values(xp, rng, count, sizes, width, dtype):
    rows, starts, values, columns, factors, products = entries(rng, count, sizes, width, dtype)
    backend, picks = backend_of(xp.put(values)), Picks(xp.put(columns), xp.put(factors))
    close = {"atol": 2e-3 if dtype == "float32" else 1e-10}
    found = xp.get(backend.row_sums(xp.put(starts), xp.put(values), picks))
    assert found.dtype == dtype
    assert_allclose(found, by_row(rows, values[:, None] * products), **close)
    assert_allclose(xp.get(backend.entry_values(*picks)), products.sum(axis=1), **close)


@pytest.mark.parametrize(("count", "lines", "width"), [(20000, 5, 3), (300, 110, 43), (9, 2, 2)])
def test_outer_products(xp, rng, count, lines, width):
    rows, starts, values, *left = entries(rng, count, (9, 8), lines)
    right = entries(rng, count, (7,), width)[3:]
    picks = (Picks(*xp.put(list(side[:2]))) for side in (left, right))
    found = backend_of(xp.put(values)).row_outers(xp.put(starts), xp.put(values), *picks)
    terms = np.einsum("e,ei,ej->eij", values, left[2], right[2])
    assert_allclose(xp.get(found), by_row(rows, terms), atol=1e-10)


def test_the_generic_way_in_many_chunks(xp, rng, monkeypatch):
    rows, starts, values, columns, factors, products = entries(rng, 1001, (5, 4), 3, complex)
    backend, picks = backend_of(xp.put(values)), Picks(xp.put(columns), xp.put(factors))
    monkeypatch.setattr(backend, "chunk_size", lambda like: 64)
    found = backend.row_sums(xp.put(starts), xp.put(values), picks)
    assert_allclose(xp.get(found), by_row(rows, values[:, None] * products), atol=1e-10)
    assert_allclose(xp.get(backend.entry_values(*picks)), products.sum(axis=1), atol=1e-10)


@pytest.mark.parametrize("count", [7, 3000])
def test_scattering(xp, rng, count):
    rows, terms = rng.integers(123, size=count).astype(np.int32), rng.normal(size=(count, 2))
    backend = backend_of(xp.put(terms))
    total = by_row(rows, terms)
    assert_allclose(xp.get(backend.segment_sum(xp.put(terms), xp.put(rows), 123)), total)
    placed = backend.put_rows(xp.put(np.zeros((123, 2))), xp.put(rows), xp.put(total[rows]))
    assert_array_equal(xp.get(placed), total)


@pytest.mark.parametrize(("rows", "rank"), [(1111, 9), (40, 45)])
def test_clipped_sweeps(xp, rng, rows, rank):
    basis = rng.random((60, rank))
    rhs = rng.normal(size=(rows, rank))
    block = rng.random((rows, rank))
    gram, expected = basis.T @ basis, block.copy()
    for r in [*range(rank)] * 2:
        moved = expected[:, r] + (rhs[:, r] - expected @ gram[:, r]) / gram[r, r]
        expected[:, r] = np.maximum(moved, 0)
    update, problem = ColumnWise(Stack(((NonNegative(),),)), 2), Quadratic(*xp.put([gram, rhs]))
    found = update.solve(problem, xp.put(block), xp.put(np.ones(rank)), ())[0]
    assert_allclose(xp.get(found), expected, atol=1e-12)


def sums(_=None):
    _, starts, values, columns, factors, _ = entries(np.random.default_rng(0), 200000, (50, 30), 7)
    return backend_of(values).row_sums(starts, values, Picks(columns, factors))


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_the_same_from_any_thread_or_forked_child():
    from threadpoolctl import threadpool_limits

    with threadpool_limits(1):
        alone = sums()
    with threadpool_limits(2):
        assert_array_equal(sums(), alone)
        with ThreadPoolExecutor(3) as pool:
            assert all(np.array_equal(each, alone) for each in pool.map(sums, range(6)))
        with multiprocessing.get_context("fork").Pool(1) as pool:
            assert_array_equal(pool.apply_async(sums).get(60), alone)


def test_wrong_indices_read_nothing_outside(rng):
    _, starts, values, columns, factors, _ = entries(rng, 40000, (50, 30), 7)
    backend, last = backend_of(values), [each.copy() for each in columns]
    columns[0][::2], columns[1][1::2], last[0][::2], last[1][1::2] = 2**31 - 1, -5, 49, 29
    found, expected = (backend.row_sums(starts, values, Picks(c, factors)) for c in (columns, last))
    assert_array_equal(found, expected)
    with pytest.raises(ValueError, match="an index for each entry"):
        backend.row_sums(starts, values, Picks([each[:-1] for each in columns], factors))


@pytest.mark.only("jax")
def test_jax_differentiates_the_kernel(xp, rng):
    import jax

    *_, columns, factors, _ = entries(rng, 40000, (50, 30), 7)
    backend = backend_of(xp.put(factors[0]))
    found = jax.grad(lambda f: backend.entry_values(xp.put(columns), f).sum())(xp.put(factors))
    expected = np.zeros((50, 7))
    np.add.at(expected, columns[0], factors[1][columns[1]])
    assert_allclose(found[0], expected, atol=1e-9)


def test_a_second_process_compiles_nothing(tmp_path):
    script = """
from polyad_backends.kernels import clipped, jit, sparse
panel = (3, 2, 24, 0)
made = [(getattr(sparse, f"_{name}_kernel"), *panel) for name in ("values", "sums", "runs")]
made += [(sparse._outers_kernel, *panel, *panel), (clipped._kernel, 32)]
print(sum(jit.specialised(make, 8, *constants).cache_hits for make, *constants in made))
"""
    options = {"env": os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}, "text": True}
    hits = [subprocess.check_output([sys.executable, "-c", script], **options) for _ in range(2)]
    assert list(map(int, hits)) == [0, 5]
