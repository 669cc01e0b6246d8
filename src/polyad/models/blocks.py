"""Sums of Tucker models, and of one with a sparse part."""

from typing import Any, Self

from polyad.algebra.arguments import as_companions, require_memory
from polyad.algebra.labels import Labels
from polyad.backend import Array, arrays_in, record, static, with_arrays
from polyad.models.base import plain_scalar
from polyad.models.derived import Derived
from polyad.models.tucker import TuckerTensor


@record
class BlockTerms(Derived):
    """A sum of Tucker models, each of low multilinear rank (De Lathauwer, 2008).

    Parameters
    ----------
    terms : sequence of TuckerTensor
        Of one shape, with a factor for every mode.

    Examples
    --------
    >>> term = pa.TuckerTensor(np.ones((2, 2, 1)), [np.eye(3, 2), np.eye(3, 2), np.ones((4, 1))])
    >>> pa.BlockTerms([term, term])
    BlockTerms(shape=(3, 3, 4), rank=((2, 2, 1), (2, 2, 1)), dtype=float64)
    """

    terms: tuple[TuckerTensor, ...]
    labels: Labels | None = static(default=None, kw_only=True)

    def __post_init__(self) -> None:
        terms = tuple(self.terms)
        whole = all(
            isinstance(t, TuckerTensor) and len(t.single().matrices) == t.ndim for t in terms
        )
        if not whole or len({term.shape for term in terms}) != 1:
            raise ValueError(
                f"terms must be Tucker models of one shape, with all factors; got {terms}"
            )
        vars(self).update(terms=with_arrays(terms, as_companions(arrays_in(terms), "the terms")))

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of the dense tensor."""
        return self.terms[0].shape

    @property
    def rank(self) -> Any:
        """The ranks of each term."""
        return tuple(term.rank for term in self.terms)

    def scaled(self, multiplier: Any) -> Self:
        """Return the model times a scalar."""
        return self._with(terms=tuple(term.scaled(multiplier) for term in self.terms))

    def to_tucker(self) -> TuckerTensor:
        """Return the same tensor as one Tucker model, with the cores along its diagonal."""
        backend, like, first = self.backend, self.terms[0].core, [0] * self.ndim
        totals = tuple(map(sum, zip(*self.rank, strict=True)))
        require_memory(totals, like, "the core of all terms")
        core = backend.xp.zeros(totals, dtype=like.dtype, device=backend.device(like))
        for term in self.terms:
            place = tuple(slice(at, at + size) for at, size in zip(first, term.rank, strict=True))
            core, first = backend.assign(core, place, term.core), [each.stop for each in place]
        factors = zip(*(term.factors for term in self.terms), strict=True)
        return TuckerTensor(
            core, tuple(backend.xp.concat(f, axis=1) for f in factors), labels=self.labels
        )

    _basic = to_tucker


@record
class LowRankPlusSparse(Derived):
    """A Tucker model, and an array of outliers that is zero elsewhere.

    Examples
    --------
    >>> low = pa.TuckerTensor(np.ones((1, 1)), [np.ones((2, 1))] * 2)
    >>> pa.LowRankPlusSparse(low, [[0, 9], [0, 0]])[0]
    array([ 1., 10.])
    """

    low_rank: TuckerTensor
    sparse: Array
    labels: Labels | None = static(default=None, kw_only=True)

    def __post_init__(self) -> None:
        if not isinstance(self.low_rank, TuckerTensor):
            raise TypeError(f"low_rank must be a TuckerTensor; got {type(self.low_rank).__name__}")
        *parts, sparse = as_companions([*arrays_in(self.low_rank), self.sparse], "the two parts")
        if tuple(sparse.shape) != self.low_rank.shape:
            raise ValueError(
                f"sparse must have shape {self.low_rank.shape}; got {tuple(sparse.shape)}"
            )
        vars(self).update(low_rank=with_arrays(self.low_rank, parts), sparse=sparse)

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of the dense tensor."""
        return self.low_rank.shape

    @property
    def rank(self) -> tuple[int, ...]:
        """The ranks of the Tucker model."""
        return self.low_rank.rank

    def scaled(self, multiplier: Any) -> Self:
        """Return the model times a scalar."""
        sparse = self.sparse * plain_scalar(multiplier)
        return self._with(low_rank=self.low_rank.scaled(multiplier), sparse=sparse)

    def _basic(self) -> TuckerTensor:
        return TuckerTensor(self._dense(), (None,) * self.ndim)

    def _dense(self) -> Array:
        return self.low_rank.to_dense() + self.sparse

    def _factor(self, mode: int) -> Array | None:
        return self.low_rank._factor(mode)

    def _patterns(self, mode: int) -> Any:
        return self.low_rank._patterns(mode)

    def _transposed(self, axes: Any) -> Self:
        sparse = self.backend.permute(self.sparse, tuple(axes))
        return self._with(low_rank=self.low_rank._transposed(axes), sparse=sparse)

    def _restricted(self, rows: Any) -> Self:
        sparse = TuckerTensor(self.sparse, (None,) * self.ndim)._restricted(rows).core
        return self._with(low_rank=self.low_rank._restricted(rows), sparse=sparse)
