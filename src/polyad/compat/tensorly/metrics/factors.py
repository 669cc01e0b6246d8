"""Matching the columns of factors."""

import math
from typing import Any

import numpy as np

from polyad.algebra.scaling import unit_columns
from polyad.compat.tensorly.backend import is_tensor, to_numpy


def cosines(first: Any, second: Any) -> Any:
    """Return the cosine of each column of one matrix with each of another's, on the host."""
    (a, lengths), (b, others) = (unit_columns(to_numpy(each) * 1.0) for each in (first, second))
    if a.shape != b.shape or not (lengths.all() and others.all()):
        raise ValueError(
            f"factors need one shape, and no column of zeros; got {a.shape}, {b.shape}"
        )
    return a.conj().T @ b


def congruence_coefficient(
    matrix1: Any, matrix2: Any, absolute_value: bool = True
) -> tuple[float, list[int]]:
    """Return the best mean cosine of matched columns, and that order of the second's columns.

    For lists of matrices, the cosines are multiplied.
    """
    from scipy.optimize import linear_sum_assignment

    pairs = zip(*([each] if is_tensor(each) else each for each in (matrix1, matrix2)), strict=True)
    product: Any = math.prod(cosines(*pair) for pair in pairs)
    scores = np.abs(product) if absolute_value else product.real
    rows, columns = linear_sum_assignment(scores, maximize=True)
    return scores[rows, columns].mean(), columns.tolist()
