import numpy as np
import pytest

import polyad as pa
import reference as ref


def test_amino_acids(real_data):
    data = pa.read(real_data / "chemometrics/claus.mat")
    choice = pa.select_rank(data, range(1, 6))
    assert choice.rank == 3
    assert round(pa.core_consistency(data, choice.fit), 2) == 99.85
    assert round(1 - choice.fit.error, 6) == 0.974951
    assert choice.fit.model.labels == data.labels


@pytest.mark.parametrize(
    ("rank", "noise", "dtype"),
    [(3, 0.3, "float64"), (2, 0, "float64"), (1, 0.5, "float32"), (3, 0.1, "complex128")],
)
def test_planted_with_holes(xp, rng, rank, noise, dtype):
    x = ref.planted(rng, (12, 10, 9), rank, noise=noise, dtype=dtype)[0]
    x[rng.uniform(size=x.shape) < 0.2] = np.nan
    choice = pa.select_rank(xp.put(x), range(max(rank - 1, 1), rank + 2), starts=2)
    assert (choice.rank, choice.fit.converged) == (rank, True)
    assert f"rank {rank + 1} " in choice.reason
    assert choice.table.loc[rank, "error"] == pytest.approx(choice.fit.error, rel=1e-3, abs=1e-9)


def test_the_ends_of_the_range_and_a_matrix(rng):
    x = ref.planted(rng, (12, 10, 9), 3, noise=0.05)[0]
    assert "try higher" in pa.select_rank(x, 2).reason
    assert "try lower" in pa.select_rank(x, [3, 4]).reason
    assert pa.select_rank(ref.planted(rng, (40, 30), 3, noise=0.1)[0], 5).rank == 3


def test_vast_sparse_data_goes_by_consistency(rng):
    blocks = [np.argwhere(np.ones((4, 4, 4))) + 100 * at for at in range(2)]
    data = pa.SparseTensor(np.concat(blocks), np.repeat([1.0, 2.0], 64), (1000,) * 3)
    assert pa.select_rank(data, 3).rank == 2
