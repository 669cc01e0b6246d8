"""Choosing independent columns of a host matrix."""

from typing import Any

import numpy as np


def most_independent(matrix: Any, count: int) -> list[int]:
    """Return the first pivots of a QR decomposition with column pivoting.

    SciPy's would wake a second pool of BLAS threads, which then spins against NumPy's.
    """
    rest: Any = np.array(matrix)
    chosen: list[int] = []
    for _ in range(min(count, rest.shape[1])):
        squares = np.vecdot(rest.T, rest.T).real
        squares[chosen] = -1
        chosen.append(at := int(squares.argmax()))
        if squares[at] > 0:
            unit = rest[:, at] / np.sqrt(squares[at])
            rest -= np.outer(unit, unit.conj() @ rest)
    return chosen
