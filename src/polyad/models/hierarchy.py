"""The hierarchical Tucker model."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, Self

from polyad.algebra.arguments import as_companions
from polyad.algebra.contractions import multiply_axes
from polyad.algebra.labels import Labels
from polyad.algebra.products import shapes_of
from polyad.algebra.scaling import scaled_to_one
from polyad.algebra.train import chain
from polyad.backend import Array, T, record, static
from polyad.models.base import plain_scalar, take_rows
from polyad.models.derived import Derived
from polyad.models.ring import carrying
from polyad.models.train import TensorTrain


def nodes(first: int, stop: int) -> Iterator[tuple[int, int, int]]:
    """Yield the first mode, the split and the end of each inner node, children before parents."""
    if stop - first > 1:
        middle = (first + stop + 1) // 2
        yield from (*nodes(first, middle), *nodes(middle, stop), (first, middle, stop))


@record
class HierarchicalTucker(Derived):
    """A Tucker model whose core is a balanced binary tree of small cores (Grasedyck, 2010).

    Each node holds a run of modes, of which its left child has the first half, rounded up.

    Parameters
    ----------
    factors : sequence of arrays
        One (size, rank) matrix for each mode.
    transfers : sequence of arrays
        One (left child's rank, right child's rank, rank) array for each inner node, children before
        parents and left before right. The last is the root's, whose rank is 1.

    Examples
    --------
    >>> pa.HierarchicalTucker([np.ones((9, 2))] * 3, [np.ones((2, 2, 3)), np.ones((3, 2, 1))]).rank
    (2, 2, 2, 3, 1)
    """

    factors: tuple[Array, ...]
    transfers: tuple[Array, ...]
    labels: Labels | None = static(default=None, kw_only=True)

    def __post_init__(self) -> None:
        order = len(self.factors)
        arrays = as_companions([*self.factors, *self.transfers], "the parts")
        vars(self).update(factors=tuple(arrays[:order]), transfers=tuple(arrays[order:]))
        shapes = shapes_of(arrays)

        def rank_of(left: Any, right: Any, transfer: Array) -> Any:
            return transfer.shape[2] if tuple(transfer.shape[:2]) == (left, right) else None

        regular = order > 1 and list(map(len, shapes)) == [2] * order + [3] * (order - 1)
        if not (
            regular and all(map(all, shapes)) and self._folded([s[1] for s in shapes], rank_of) == 1
        ):
            raise ValueError(
                f"the factors and transfers do not form a tree; got the shapes {shapes}"
            )

    def _folded(self, leaves: Sequence[T], join: Callable[[T, T, Array], T]) -> T:
        """Return the root's value, from those of the leaves."""
        values = dict(enumerate(leaves))
        for (first, middle, _), transfer in zip(nodes(0, self.ndim), self.transfers, strict=True):
            values[first] = join(values[first], values.pop(middle), transfer)
        return values[0]

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of the dense tensor."""
        return tuple(factor.shape[0] for factor in self.factors)

    @property
    def rank(self) -> tuple[int, ...]:
        """The rank of each mode, and then of each inner node."""
        return tuple(array.shape[-1] for array in (*self.factors, *self.transfers))

    def scaled(self, multiplier: Any) -> Self:
        """Return the model times a scalar."""
        transfers = (*self.transfers[:-1], self.transfers[-1] * plain_scalar(multiplier))
        return type(self)(self.factors, transfers, labels=self.labels)

    def to_train(self) -> TensorTrain:
        """Return the same tensor as a train, whose ranks are products along the tree."""

        def join(left: list[Array], right: list[Array], transfer: Array) -> list[Array]:
            *middle, last = (carrying(core, transfer.shape[0]) for core in right)
            return [*left, *middle, chain([last, self._flat(transfer)[:, None, :]])]

        cores = self._folded([[factor[None, ...]] for factor in self.factors], join)
        return TensorTrain(tuple(cores), labels=self.labels)

    _basic = to_train

    def _flat(self, transfer: Array) -> Array:
        return self.backend.reshape(transfer, (-1, transfer.shape[2]))

    def _frame(self, left: Array, right: Array, transfer: Array) -> Array:
        return self._flat(multiply_axes(self.backend.contiguous(transfer), {0: left, 1: right}))

    def _norm(self) -> Array:
        xp = self.backend.xp

        def reduced(frame: Array) -> tuple[Array, Array]:
            frame, peak = scaled_to_one(frame)
            return self.backend.compute_qr(frame)[1], xp.log(peak)

        def join(left: Any, right: Any, transfer: Array) -> Any:
            rest, size = reduced(self._frame(left[0], right[0], transfer))
            return rest, size + left[1] + right[1]

        rest, size = self._folded(list(map(reduced, self.factors)), join)
        return xp.abs(rest[0, 0]) * xp.exp(size)

    def _multiplied(self, matrices: Mapping[int, Array]) -> Self:
        factors = (matrices[at] @ f if at in matrices else f for at, f in enumerate(self.factors))
        return self._with(factors=tuple(factors))

    def _patterns(self, mode: int) -> Self:
        eye = self.backend.eye(self.rank[mode], self.factors[0])
        return self._with(factors=(*self.factors[:mode], eye, *self.factors[mode + 1 :]))

    def _factor(self, mode: int) -> Array:
        return self.factors[mode]

    def _split(self, mode: int) -> Any:
        return self._patterns(mode), self.factors[mode]

    def _restricted(self, rows: Sequence[slice | Array]) -> Self:
        return self._with(factors=tuple(map(take_rows, self.factors, rows)))

    def _dense(self) -> Array:
        return self._folded(self.factors, self._frame)

    def _entries(self, columns: Sequence[Array]) -> Array:
        backend = self.backend

        def join(left: Array, right: Array, transfer: Array) -> Array:
            partial = left @ backend.reshape(transfer, (transfer.shape[0], -1))
            return backend.matvec(backend.reshape(partial, (-1, *transfer.shape[1:])).mT, right)

        return self._folded(list(map(take_rows, self.factors, columns)), join)[:, 0]

    @property
    def _entry_cost(self) -> int:
        return max(self.rank) ** 2 + sum(self.rank)
