"""An unfolding that is never formed: its products, taken from the tensor a block at a time."""

import dataclasses
import functools
import operator
from collections.abc import Callable, Iterable, Iterator

from polyad.algebra.blocks import spans
from polyad.algebra.unfolding import fibres
from polyad.backend import Array, Backend, backend_of, compiled


def adjoint(matrix: Array) -> Array:
    """Return the conjugate transpose."""
    return backend_of(matrix).conj(matrix).mT


def as_matrix(view: Array) -> Array:
    """Return a (left, n, right) view as (n, left * right): a copy only if both exceed one."""
    if view.shape[2] == 1:
        return view[:, :, 0].mT
    xp = backend_of(view).xp
    return xp.reshape(xp.permute_dims(view, (1, 0, 2)), (view.shape[1], -1))


def _total(terms: Iterable[Array]) -> Array:
    return functools.reduce(operator.add, terms)


def _column_blocks(view: Array) -> Iterator[Array]:
    left, size, right = view.shape
    # Wide enough that adding up the blocks' Gram matrices costs little.
    backend = backend_of(view)
    columns = max(max(backend.block_size(view), 2**20) // size, 4 * size)
    min_entries = max(2**17, backend.get_min_block_size(view))
    columns = min(columns, max(left * right // 8, min_entries // size, 1))
    if columns >= left * right:
        return iter((view,))
    return (view[i, :, j] for i in spans(left, columns // right) for j in spans(right, columns))


@compiled()
def _gram(block: Array, rotation: Array | None) -> Array:
    if rotation is not None:
        block = backend_of(block).product(rotation, block, rank_first=True)
    matrix = as_matrix(block)
    return matrix @ adjoint(matrix)


@compiled()
def _gram_times(view: Array, basis: Array) -> Array:
    backend = backend_of(view)
    left, size, right = view.shape
    rows = backend.conj(backend.product(adjoint(basis), view, rank_first=True))
    if right == 1:
        return backend.product(as_matrix(rows), backend.xp.reshape(view, (1, left, size)))[
            0, ...
        ].mT
    if left == 1:
        return backend.product(rows[0, ...], view[0, ...][:, :, None])[:, :, 0]
    return as_matrix(view) @ as_matrix(rows).mT


@compiled()
def _missed_by(block: Array, basis: Array) -> Array:
    backend = backend_of(block)
    residual = backend.product(basis, backend.product(adjoint(basis), block))
    residual -= block
    return backend.sum_squares(residual)


@dataclasses.dataclass(frozen=True)
class Unfolding:
    """The matrix whose columns are the fibres of one or more (left, size, right) views.

    `pieces` yields the views afresh each time, so they can be computed and not stored.
    """

    size: int
    columns: int
    like: Array
    pieces: Callable[[], Iterable[Array]]

    @classmethod
    def of(cls, tensor: Array, first: int, stop: int | None = None) -> "Unfolding":
        """Return the unfolding of a C-ordered tensor along one axis, or a run of axes."""
        view = fibres(tensor, first, stop)
        return cls(view.shape[1], view.shape[0] * view.shape[2], view, lambda: (view,))

    @property
    def backend(self) -> Backend:
        """The backend of the arrays."""
        return backend_of(self.like)

    @property
    def eps(self) -> float:
        """The machine epsilon of the dtype."""
        return float(self.backend.xp.finfo(self.like.dtype).eps)

    def gram(self, rotation: Array | None = None) -> Array:
        """Return the Gram matrix of the rows, or of the rows of ``rotation @ unfolding``."""
        blocks = (block for piece in self.pieces() for block in _column_blocks(piece))
        return _total(_gram(block, rotation) for block in blocks)

    def gram_times(self, basis: Array) -> Array:
        """Return the Gram matrix times a thin matrix, in two passes."""
        blocks = (
            block
            for piece in self.pieces()
            for block in ((piece,) if 1 in piece.shape[::2] else _column_blocks(piece))
        )
        return _total(_gram_times(block, basis) for block in blocks)

    def missed_by(self, basis: Array) -> Array:
        """Return the squared norm of what lies outside the span of orthonormal columns."""
        blocks = (block for piece in self.pieces() for block in _column_blocks(piece))
        return _total(_missed_by(block, basis) for block in blocks)

    def sample(self, share: int) -> "Unfolding":
        """Return about one in every `share` of the columns."""

        def pieces() -> Iterator[Array]:
            for piece in self.pieces():
                left, _, right = piece.shape
                yield (
                    piece[: left // share, ...]
                    if left >= share
                    else piece[..., : -(-right // share)]
                )

        return Unfolding(self.size, self.columns // share, self.like, pieces)

    def transposed(self) -> "Unfolding":
        """Return the transpose, which suits an unfolding that is taller than wide."""

        def pieces() -> Iterator[Array]:
            views = list(self.pieces())
            if len(views) == 1 and 1 in views[0].shape[::2]:
                only = views[0]
                yield only[0, ...][:, :, None] if only.shape[0] == 1 else only[:, :, 0][None, ...]
                return
            for rows in spans(self.size, self.backend.block_size(self.like) // self.columns):
                parts = [as_matrix(view[:, rows, :]) for view in views]
                yield self.backend.xp.concat(parts, axis=1)[:, :, None]

        return Unfolding(self.columns, self.size, self.like, pieces)

    def premultiplied(self, matrix: Array) -> Array:
        """Return ``matrix @ unfolding`` for a thin matrix."""
        parts = [as_matrix(self.backend.product(matrix, piece)) for piece in self.pieces()]
        return parts[0] if len(parts) == 1 else self.backend.xp.concat(parts, axis=1)
