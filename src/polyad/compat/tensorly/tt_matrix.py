"""TT-matrices, whose full tensor has the rows' digits and then the columns'."""

from typing import Any

import polyad as pa
from polyad.backend import Array
from polyad.compat.tensorly._factorized import Chain
from polyad.compat.tensorly.backend._functions import reshape
from polyad.compat.tensorly.tt_tensor import validate_tt_rank


class TTMatrix(Chain):
    """The cores of a TT-matrix, in `factors`."""

    _KIND = pa.TTMatrix

    def __init__(self, factors: Any, inplace: bool = False) -> None:
        super().__init__(factors, inplace)
        self.left_shape, self.right_shape = self._native().row_shape, self._native().column_shape
        self.order = len(self)

    @property
    def shape(self) -> tuple[int, ...]:
        """The sizes of all digits."""
        return (*self.left_shape, *self.right_shape)

    def to_matrix(self) -> Array:
        """Build the matrix."""
        return super().to_tensor()

    def to_tensor(self) -> Array:
        """Build the full tensor."""
        return reshape(self.to_matrix(), self.shape)


def digit_pairs(shape: Any) -> list[tuple[int, int]]:
    """Return the sizes of each core's two digits."""
    if len(shape) % 2:
        raise ValueError(f"a tensorised matrix has an even number of modes; got the shape {shape}")
    return list(zip(shape[: len(shape) // 2], shape[len(shape) // 2 :], strict=True))


def validate_tt_matrix_rank(tensorized_shape: Any, rank: Any = "same") -> list[int]:
    """Return ranks, as `validate_tt_rank` does for the pairs of digits."""
    sizes = [rows * columns for rows, columns in digit_pairs(tensorized_shape)]
    return validate_tt_rank(sizes, rank) if len(sizes) > 1 else [1, 1]


def tt_matrix_to_tensor(tt_matrix: Any) -> Array:
    """Build the full tensor."""
    return TTMatrix(tt_matrix).to_tensor()


def tt_matrix_to_matrix(tt_matrix: Any) -> Array:
    """Build the matrix."""
    return TTMatrix(tt_matrix).to_matrix()


def tt_matrix_to_unfolded(tt_matrix: Any, mode: int) -> Array:
    """Build one unfolding of the full tensor."""
    return TTMatrix(tt_matrix).to_unfolded(mode)


def tt_matrix_to_vec(tt_matrix: Any) -> Array:
    """Build the full tensor as a vector."""
    return TTMatrix(tt_matrix).to_vec()
