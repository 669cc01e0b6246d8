import itertools
import math

import numpy as np
import pytest
from scipy.linalg import block_diag

import polyad as pa
import reference as ref
from polyad import theory


def fills(rng, shape, rank):
    """Return whether the Jacobian of CP at a random point has full row rank."""
    factors, columns = [rng.normal(size=(size, rank)) for size in shape], []
    for component, mode in itertools.product(range(rank), range(len(shape))):
        parts = [
            np.eye(len(f)) if at == mode else f[:, [component]] for at, f in enumerate(factors)
        ]
        columns.append(parts[0])
        for part in parts[1:]:
            columns[-1] = np.kron(columns[-1], part)
    return rank > 0 and np.linalg.matrix_rank(np.hstack(columns)) == math.prod(shape)


@pytest.mark.parametrize(("order", "largest"), [(2, 4), (3, 7), (4, 4), (5, 2)])
def test_generic_ranks_are_the_jacobians(rng, order, largest):
    for shape in itertools.combinations_with_replacement(range(1, largest + 1), order):
        rank = theory.generic_rank(shape)
        assert fills(rng, shape, rank), shape
        assert rank == 1 or not fills(rng, shape, rank - 1), shape


@pytest.mark.parametrize(("size", "order"), list(itertools.product(range(1, 7), range(2, 5))))
def test_symmetric_generic_ranks_are_the_jacobians(rng, size, order):
    monomials = itertools.combinations_with_replacement(range(size), order)
    powers = np.array([np.bincount(each, minlength=size) for each in monomials])
    rank = theory.symmetric_generic_rank(size, order)
    points = np.exp(2j * np.pi * rng.random((rank, size)))
    blocks = [np.prod(point**powers, axis=1)[:, None] * powers for point in points]
    assert np.linalg.matrix_rank(np.hstack(blocks)) == len(powers)
    assert rank == 1 or np.linalg.matrix_rank(np.hstack(blocks[1:])) < len(powers)


@pytest.mark.parametrize(("size", "chance"), [(2, np.pi / 4), (3, 0.5)])
def test_the_chances_of_typical_ranks(rng, size, chance):
    ranks = np.array([theory.real_rank(x) for x in rng.normal(size=(1500, size, size, 2))])
    assert tuple(np.unique(ranks)) == theory.typical_ranks((size, size, 2))
    assert abs(np.mean(ranks == size) - chance) < 3 * np.sqrt(chance * (1 - chance) / 1500)


JORDAN, TURN = np.array([[1, 1], [0, 1]]), np.array([[0, -1], [1, 0]])


@pytest.mark.parametrize(
    ("blocks", "rank"),
    [
        ([JORDAN], 3),
        ([JORDAN, JORDAN], 6),
        ([JORDAN, JORDAN + np.eye(2)], 5),
        ([TURN, TURN], 6),
        ([TURN, 2 * TURN], 5),
        ([np.eye(3) + np.eye(3, k=1)], 4),
        ([np.diag([1, 1, 2])], 3),
    ],
)
def test_real_ranks_of_special_pencils(xp, rng, blocks, rank):
    matrix = block_diag(*blocks)
    pencil = np.stack([np.eye(len(matrix)), matrix])
    mixed = ref.tucker_dense(pencil, [rng.normal(size=(n + 1, n)) for n in pencil.shape])
    assert theory.real_rank(xp.put(pencil)) == theory.real_rank(xp.put(mixed)) == rank


def test_multilinear_rank_and_bounds(xp, rng):
    tensor = ref.tucker_dense(
        rng.normal(size=(2, 3, 4)), [rng.normal(size=(9, n)) for n in (2, 3, 4)]
    )
    assert theory.multilinear_rank(xp.put(tensor * 1e-200)) == (2, 3, 4)
    assert theory.multilinear_rank(xp.put(tensor.astype("float32"))) == (2, 3, 4)
    assert theory.multilinear_rank(xp.put(ref.noisy(rng, tensor, 1e-6)), 1e-4) == (2, 3, 4)
    assert theory.rank_bounds(xp.put(tensor)) == (4, 5)
    assert theory.rank_bounds(xp.put(tensor * 0)) == (0, 0)
    model = pa.CPTensor(None, xp.put([rng.normal(size=(3, 7)) for _ in range(4)]))
    assert theory.rank_bounds(model) == (7, 27)


def test_kruskal_rank_by_brute_force(rng):
    for _ in range(60):
        matrix = rng.integers(-1, 2, (4, rng.integers(1, 7)))
        expected = 0
        while expected < matrix.shape[1] and all(
            np.linalg.matrix_rank(matrix[:, list(chosen)]) == expected + 1
            for chosen in itertools.combinations(range(matrix.shape[1]), expected + 1)
        ):
            expected += 1
        assert theory.kruskal_rank(matrix) == expected


def test_a_large_kruskal_rank_is_bounded_or_refused(rng):
    assert theory.kruskal_rank(rng.normal(size=(300, 200))) == 200
    with pytest.raises(ValueError, match="lies from 2 to 100"):
        theory.kruskal_rank(rng.normal(size=(100, 200)))


@pytest.mark.parametrize(("size", "dtype"), [(10, "float64"), (30, "float64"), (3, "float32")])
def test_the_real_rank_of_ordinary_sums(rng, size, dtype):
    for _ in range(40):
        tensor = ref.cp_dense(np.ones(size), [rng.normal(size=(n, size)) for n in (size, size, 2)])
        assert theory.real_rank(tensor.astype(dtype)) == size
