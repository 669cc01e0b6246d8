"""The canonical polyadic model."""

import functools
import math
import operator
from collections.abc import Mapping, Sequence
from typing import Any, Self

from polyad.algebra.arguments import as_companions, as_floating, require_memory
from polyad.algebra.blocks import spans
from polyad.algebra.labels import Labels
from polyad.algebra.products import as_matrices, khatri_rao_rows, shapes_of
from polyad.algebra.scaling import leading_phases, phases_of, scaled_to_one, unit_columns
from polyad.algebra.tree import halve
from polyad.backend import Array, backend_of, compiled, record, static
from polyad.models.base import Model, batchable, plain_scalar, take_rows
from polyad.models.train import TensorTrain
from polyad.models.tucker import TuckerTensor


def column_gram(factor: Array) -> Array:
    """Return ``factor.T @ conj(factor)``. The product of these is a subproblem's Gram matrix."""
    return factor.mT @ backend_of(factor).conj(factor)


def with_multiplier(factors: Sequence[Array], multiplier: Any) -> list[Array]:
    """Return factors of which the shortest, being the cheapest, is multiplied."""
    shortest = min(range(len(factors)), key=lambda at: factors[at].shape[0])
    return [each * multiplier if at == shortest else each for at, each in enumerate(factors)]


@record
class CPTensor(Model):
    """A weighted sum of outer products of vectors.

    Parameters
    ----------
    weights : array of shape (rank,), or None for ones
    factors : sequence of arrays
        One (size, rank) matrix for each mode.

    Examples
    --------
    >>> model = pa.CPTensor([2.0], [np.ones((4, 1)), np.ones((3, 1)), np.ones((5, 1))])
    >>> model.shape, model.rank
    ((4, 3, 5), 1)
    >>> model[0, :, 2]
    array([2., 2., 2.])
    """

    weights: Array
    factors: tuple[Array, ...]
    labels: Labels | None = static(default=None, kw_only=True)

    def __post_init__(self) -> None:
        factors = as_matrices(self.factors, "factors", same_columns=True)
        if any(0 in factor.shape for factor in factors):
            raise ValueError(f"factors must not be empty; got shapes {shapes_of(factors)}")
        backend = backend_of(factors[0])
        given = (
            backend.xp.ones_like(backend.real(factors[0][0, :]))
            if self.weights is None
            else self.weights
        )
        weights, *factors = as_companions([given, *factors], "the weights and factors")
        given = as_floating(given, "weights")
        if not backend_of(given).is_complex(given):
            weights = backend_of(weights).real(weights)
        if tuple(weights.shape) != (factors[0].shape[1],):
            raise ValueError(
                f"weights must have shape ({factors[0].shape[1]},), one for each column of the "
                f"factors; got {tuple(weights.shape)}"
            )
        vars(self).update(weights=weights, factors=tuple(factors))

    @staticmethod
    def _of(factors: Sequence[Array]) -> "CPTensor":
        """Return the model, with weights of one, of factors that need no checks."""
        backend, model = backend_of(factors[0]), object.__new__(CPTensor)
        weights = backend.xp.ones_like(backend.real(factors[0][0, :]))
        vars(model).update(weights=weights, factors=tuple(factors), labels=None)
        return model

    @property
    def arrays(self) -> tuple[Array, ...]:
        """The factors and the weights."""
        return (*self.factors, self.weights)

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of the dense tensor."""
        return tuple(factor.shape[-2] for factor in self.factors)

    @property
    def rank(self) -> int:
        """The number of components."""
        return int(self.weights.shape[-1])

    @property
    def batch_shape(self) -> tuple[int, ...]:
        """The leading axes of a batch of models."""
        return tuple(self.weights.shape[:-1])

    def _norm(self) -> Array:
        """Return the Frobenius norm, without building the dense tensor.

        It comes from a difference of squares: components that cancel to within the square root of
        the machine epsilon give noise. ``to_tucker().norm()`` does not have that limit.
        """
        model = self.rescaled()
        weights, peak = scaled_to_one(model.weights)
        return peak * self.backend.xp.sqrt(abs(model._with(weights=weights)._squared_norm()))

    def _squared_norm(self) -> Array:
        gram = functools.reduce(operator.mul, map(column_gram, self.factors))
        return self.backend.real(self.backend.xp.sum(gram * column_gram(self.weights[None, :])))

    def _mass(self) -> float:
        return float(self.backend.xp.sum(self.rescaled().weights)) ** 2

    @batchable
    def normalized(self) -> Self:
        """Return the same tensor with unit columns, fixed signs and descending positive weights.

        In every mode but the first, the largest entry of each column is real and positive.
        """
        model: Self = _normalized(self)
        return model

    @batchable
    def rescaled(self) -> Self:
        """Return the same tensor with unit columns and non-negative weights, in the same order."""
        xp, factors = self.backend.xp, list[Array]()
        weights = xp.abs(self.weights)
        for factor in (self.factors[0] * phases_of(self.weights), *self.factors[1:]):
            factor, lengths = unit_columns(factor)
            # A vanished column is replaced, so that every column has length one.
            filler = xp.full_like(factor, factor.shape[0] ** -0.5)
            weights, factors = weights * lengths, [*factors, xp.where(lengths == 0, filler, factor)]
        return self._with(weights=weights, factors=tuple(factors))

    def scaled(self, multiplier: Any) -> Self:
        """Return the model times a scalar."""
        weights = self.weights * plain_scalar(multiplier)
        if self.backend.is_complex(weights) and not self.backend.is_complex(self.factors[0]):
            return type(self)(weights, self.factors, labels=self.labels)
        return self._with(weights=weights)

    def _multiplied(self, matrices: Mapping[int, Array]) -> Self:
        """Return the model times a matrix along each of some modes."""
        factors = (matrices[at] @ f if at in matrices else f for at, f in enumerate(self.factors))
        return self._with(factors=tuple(factors))

    def _patterns(self, mode: int) -> Self:
        """Return the model whose slices along a mode are the components, less that mode."""
        eye = self.backend.eye(self.rank, self.factors[0])
        return self._with(factors=(*self.factors[:mode], eye, *self.factors[mode + 1 :]))

    def _factor(self, mode: int) -> Array:
        return self.factors[mode]

    def _split(self, mode: int) -> tuple[Self, Array | None]:
        return self._patterns(mode), self.factors[mode]

    @batchable
    def to_tucker(self) -> TuckerTensor:
        """Return the same tensor as a Tucker model with orthonormal factors."""
        with self.backend.numerics():
            bases, rests = zip(*map(self.backend.compute_qr, self.factors), strict=True)
        return TuckerTensor(self._with(factors=rests).to_dense(), bases, labels=self.labels)

    @batchable
    def to_train(self) -> TensorTrain:
        """Return the same tensor as a train, whose inner ranks are all this model's rank."""
        *factors, last = self.factors
        last = last * self.weights
        if not factors:
            return TensorTrain((self.backend.xp.sum(last, axis=1)[None, :, None],))
        require_memory((self.rank, sum(self.shape[1:-1]), self.rank), last, "the train")
        eye = self.backend.eye(self.rank, last)[:, None, :]
        middle = (eye * factor for factor in factors[1:])
        return TensorTrain(
            (factors[0][None, ...], *middle, last.mT[:, :, None]), labels=self.labels
        )

    def _transposed(self, axes: Sequence[int]) -> Self:
        """Return the model with its modes permuted."""
        return self._with(factors=tuple(self.factors[axis] for axis in axes))

    def _restricted(self, rows: Sequence[slice | Array]) -> Self:
        """Return the model of a sub-tensor, given a slice or an index array for each mode."""
        return self._with(factors=tuple(map(take_rows, self.factors, rows)))

    def _dense(self) -> Array:
        xp, shape = self.backend.xp, self.shape
        factors = [self.factors[0] * self.weights, *self.factors[1:]]
        if len(shape) == 1:
            return xp.sum(factors[0], axis=1)
        at = halve(shape)
        longest = max(math.prod(shape[:at]), math.prod(shape[at:]))
        # With a rank far above the sizes, the two halves would dwarf the result.
        groups = spans(self.rank, max(math.prod(shape), 2**22) // longest)
        terms = (
            khatri_rao_rows([factor[:, group] for factor in factors[:at]]).mT
            @ khatri_rao_rows([factor[:, group] for factor in factors[at:]])
            for group in groups
        )
        return functools.reduce(operator.add, terms)

    def _entries(self, columns: Sequence[Array]) -> Array:
        if columns[0].shape[0] < min(self.shape):
            terms = functools.reduce(operator.mul, map(take_rows, self.factors, columns))
            return self.backend.xp.sum(terms * self.weights, axis=1)
        return self.backend.entry_values(columns, with_multiplier(self.factors, self.weights))

    _at = _entries

    @property
    def _entry_cost(self) -> int:
        return self.rank


@compiled()
def _normalized(model: Any) -> Any:
    model = model.rescaled()
    xp, weights, factors = model.backend.xp, model.weights, list(model.factors)
    for mode in range(1, len(factors)):
        phases = leading_phases(factors[mode])
        factors[0], factors[mode] = factors[0] * phases, factors[mode] / phases
    order = xp.argsort(-weights, stable=True)
    factors = [xp.take(factor, order, axis=1) for factor in factors]
    return model._with(weights=xp.take(weights, order), factors=tuple(factors))
