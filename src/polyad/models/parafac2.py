"""The PARAFAC2 model."""

from collections.abc import Sequence
from typing import Any, Self

from polyad.algebra.arguments import as_companions
from polyad.algebra.labels import Labels
from polyad.algebra.products import shapes_of
from polyad.backend import Array, record, static
from polyad.models.base import plain_scalar, take_rows
from polyad.models.derived import Derived
from polyad.models.tucker import TuckerTensor


@record
class Parafac2Tensor(Derived):
    """Slices ``profiles[k] * (weights * scores[k]) @ loadings.T``, which may differ in length.

    As a tensor it has the shape (slices, longest, columns), with zeros past each slice's end.

    Parameters
    ----------
    weights : array of shape (rank,)
    factors : three arrays
        The scores (slices, rank), the profiles (slices, longest, rank) with zeros past each end,
        and the loadings (columns, rank).
    lengths : sequence of int, optional
        Each slice's number of rows; by default all have the longest.

    Examples
    --------
    >>> factors = [np.ones((2, 1)), [[[1], [2]], [[3], [0]]], np.ones((4, 1))]
    >>> [each.shape for each in pa.Parafac2Tensor([1], factors, [2, 1]).to_slices()]
    [(2, 4), (1, 4)]
    """

    weights: Array
    factors: tuple[Array, Array, Array]
    lengths: tuple[int, ...] = static(default=())
    labels: Labels | None = static(default=None, kw_only=True)

    def __post_init__(self) -> None:
        weights, *factors = as_companions([self.weights, *self.factors], "the weights and factors")
        shapes = shapes_of([weights, *factors])
        regular = list(map(len, shapes)) == [1, 2, 3, 2] and all(map(all, shapes))
        if not regular or len({shape[-1] for shape in shapes}) > 1 or shapes[1][0] != shapes[2][0]:
            raise ValueError(
                f"expected (r,), (k, r), (k, j, r) and (i, r); got the shapes {shapes}"
            )
        count, longest, _ = shapes[2]
        lengths = tuple(map(int, self.lengths)) or (longest,) * count
        if len(lengths) != count or not 0 < min(lengths) <= max(lengths) <= longest:
            raise ValueError(f"lengths must be {count} numbers from 1 to {longest}; got {lengths}")
        vars(self).update(weights=weights, factors=tuple(factors), lengths=lengths)

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of the tensor of padded slices."""
        return (*self.factors[1].shape[:2], self.factors[2].shape[0])

    @property
    def size(self) -> int:
        """The number of entries, without the padding."""
        return sum(self.lengths) * self.shape[2]

    @property
    def rank(self) -> int:
        """The number of components."""
        return int(self.weights.shape[0])

    @property
    def n_parameters(self) -> int:
        """How many numbers the model stores, without the padding."""
        return (1 + self.shape[0] + sum(self.lengths) + self.shape[2]) * self.rank

    @property
    def profiles(self) -> list[Array]:
        """Each slice's factor of the varying mode, of shape (its length, rank)."""
        return [self.factors[1][at, :length, :] for at, length in enumerate(self.lengths)]

    def to_slices(self) -> list[Array]:
        """Build the slices, each at its own length."""
        dense = self.to_dense()
        return [dense[at, :length, :] for at, length in enumerate(self.lengths)]

    def scaled(self, multiplier: Any) -> Self:
        """Return the model times a scalar."""
        weights = self.weights * plain_scalar(multiplier)
        return type(self)(weights, self.factors, self.lengths, labels=self.labels)

    def _basic(self) -> TuckerTensor:
        scores, profiles, loadings = self.factors
        return TuckerTensor(profiles * (scores * self.weights)[:, None, :], (None, None, loadings))

    def _factor(self, mode: int) -> Array | None:
        return None if mode == 1 else self.factors[mode]

    def _restricted(self, rows: Sequence[slice | Array]) -> Any:
        scores, profiles, loadings = map(take_rows, self.factors, (rows[0], rows[0], rows[2]))
        return self._with(factors=(scores, take_rows(profiles, rows[1], 1), loadings))._basic()
