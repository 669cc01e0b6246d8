import numpy as np
import pytest
from scipy.linalg import qr

from polyad.algebra.pivots import most_independent


@pytest.mark.parametrize("imaginary", [0, 1j])
def test_the_pivots_are_lapack_s(rng, imaginary):
    matrix = rng.normal(size=(9, 30)) + imaginary * rng.normal(size=(9, 30))
    matrix *= np.geomspace(1, 1e-12, 9)[:, None]
    assert most_independent(matrix, 9) == list(qr(matrix, mode="r", pivoting=True)[1][:9])


def test_no_column_is_taken_twice():
    assert most_independent(np.outer([1.0, 0], [0, 2, 1]), 5) == [1, 0, 2]
