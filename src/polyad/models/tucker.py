"""The Tucker model."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, Self

from polyad.algebra.arguments import as_companions
from polyad.algebra.contractions import in_storage_order, mode_product, multiply_axes
from polyad.algebra.labels import Labels
from polyad.algebra.multilinear import truncate_in_turn
from polyad.algebra.products import shapes_of
from polyad.algebra.projection import Projection, allowance
from polyad.algebra.scaling import leading_phases, scaled_to_one
from polyad.algebra.truncation import Budget, as_error, as_ranks, feasible_ranks, require_target
from polyad.backend import Array, compiled, record, static
from polyad.models.base import Model, batchable, plain_scalar, take_rows


@record
class TuckerTensor(Model):
    """A core tensor multiplied by a matrix along each mode.

    Parameters
    ----------
    core : array
    factors : sequence of arrays
        One (size, rank) matrix for each mode of the core, or None for a mode that is left whole.

    Examples
    --------
    >>> model = pa.TuckerTensor(np.ones((2, 3, 2)), [np.ones((5, 2)), None, np.ones((4, 2))])
    >>> model.shape, model.rank
    ((5, 3, 4), (2, 3, 2))
    """

    core: Array
    factors: tuple[Array | None, ...]
    labels: Labels | None = static(default=None, kw_only=True)

    def __post_init__(self) -> None:
        given = list(self.factors)
        present = [factor for factor in given if factor is not None]
        core, *present = as_companions([self.core, *present], "the core and factors")
        ranks = [(r,) for r, each in zip(core.shape, given, strict=False) if each is not None]
        fits = len(given) == core.ndim and ranks == [shape[1:] for shape in shapes_of(present)]
        if not (fits and given) or any(0 in array.shape for array in (core, *present)):
            raise ValueError(
                f"a core of shape {tuple(core.shape)} must not be empty, and needs a "
                f"(size, rank) factor or None for each mode; got {len(given)}: {shapes_of(present)}"
            )
        factors = tuple(None if each is None else present.pop(0) for each in given)
        vars(self).update(core=core, factors=factors)

    @property
    def matrices(self) -> dict[int, Array]:
        """The factors that are not None, by mode."""
        return {mode: factor for mode, factor in enumerate(self.factors) if factor is not None}

    @property
    def arrays(self) -> tuple[Array, ...]:
        """The core and the factors."""
        return (self.core, *self.matrices.values())

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of the dense tensor."""
        pairs = zip(self.rank, self.factors, strict=True)
        return tuple(rank if factor is None else factor.shape[-2] for rank, factor in pairs)

    @property
    def rank(self) -> tuple[int, ...]:
        """The shape of the core."""
        return tuple(self.core.shape[-len(self.factors) :])

    @property
    def batch_shape(self) -> tuple[int, ...]:
        """The leading axes of a batch of models."""
        return tuple(self.core.shape[: -len(self.factors)])

    def _norm(self) -> Array:
        """Return the Frobenius norm, without building the dense tensor."""
        core, peak = scaled_to_one(self.orthogonalized().core)
        return peak * self.backend.xp.sqrt(self.backend.dot(core, core))

    @batchable
    def orthogonalized(self) -> Self:
        """Return the same tensor with orthonormal factors."""
        with self.backend.numerics():
            model: Self = _orthogonalized(self)
        return model

    @batchable
    def signed(self) -> Self:
        """Return the same tensor with the largest entry of each factor column real and positive."""
        model: Self = _signed(self)
        return model

    def rounded(self, rank: Any = None, *, error: float | None = None) -> Self:
        """Recompress, without building the dense tensor.

        Parameters
        ----------
        rank : int or sequence of int, optional
            The highest rank, for all modes that have a factor or for each of them.
        error : float, optional
            A bound on the relative error, which holds unless `rank` forbids it.

        Examples
        --------
        >>> pa.TuckerTensor(np.ones((3, 3)), [np.eye(3)] * 2).rounded(error=1e-12).rank
        (1, 1)
        """
        require_target(rank, error)
        modes, backend = list(self.single().matrices), self.backend
        limits = dict(zip(modes, as_ranks(rank, len(modes), "mode with a factor"), strict=True))
        model = self.orthogonalized()
        ranks = feasible_ranks([limits.get(mode) for mode in range(self.ndim)], model.rank)
        with backend.numerics():
            core, peak = scaled_to_one(model.core)
            norm = math.sqrt(float(backend.detach(backend.dot(core, core))))
            eps = float(backend.xp.finfo(core.dtype).eps)
            budget = Budget(as_error(error), norm, len(modes), eps)
            core, bases = truncate_in_turn(
                Projection(*in_storage_order(core), allowance(core)),
                {mode: ranks[mode] for mode in modes},
                lambda unfolding, most: budget.cut(unfolding, most).basis,
            )
            return self._with(core=core * peak, factors=bases)._multiplied(model.matrices).signed()

    def scaled(self, multiplier: Any) -> Self:
        """Return the model times a scalar."""
        return self._rebuilt(self.core * plain_scalar(multiplier), self.factors)

    def _transposed(self, axes: Sequence[int]) -> Self:
        """Return the model with its modes permuted."""
        core = self.backend.contiguous(self.backend.permute(self.core, tuple(axes)))
        return self._with(core=core, factors=tuple(self.factors[axis] for axis in axes))

    def _multiplied(self, matrices: Mapping[int, Array]) -> Self:
        """Return the model times a matrix along each of some modes."""
        factors = list(self.factors)
        for mode, matrix in matrices.items():
            factors[mode] = matrix if factors[mode] is None else matrix @ factors[mode]
        return self._with(factors=tuple(factors))

    def _patterns(self, mode: int) -> Self:
        """Return the model whose slices along a mode are what the rows of its factor combine."""
        if self.factors[mode] is None:
            raise ValueError(f"mode {mode} was left whole, so it has no factor; choose another")
        return self._with(factors=(*self.factors[:mode], None, *self.factors[mode + 1 :]))

    def _factor(self, mode: int) -> Array | None:
        return self.factors[mode]

    def _split(self, mode: int) -> tuple[Self, Array | None]:
        return self if self.factors[mode] is None else self._patterns(mode), self.factors[mode]

    def _restricted(self, rows: Sequence[slice | Array]) -> Self:
        """Return the model of a sub-tensor, given a slice or an index array for each mode."""
        core, factors = self.core, list(self.factors)
        for mode, factor in enumerate(factors):
            if factor is None:
                core = take_rows(core, rows[mode], mode)
            else:
                factors[mode] = take_rows(factor, rows[mode])
        return self._with(core=core, factors=tuple(factors))

    def _rebuilt(self, core: Array, factors: Sequence[Array | None]) -> Self:
        if core.dtype == self.dtype:
            return self._with(core=core, factors=tuple(factors))
        return type(self)(core, tuple(factors), labels=self.labels)

    def _dense(self) -> Array:
        if not self.matrices:
            return self.core * 1
        return multiply_axes(self.backend.contiguous(self.core), self.matrices)

    def _entries(self, columns: Sequence[Array]) -> Array:
        backend, matrices = self.backend, self.matrices
        whole = [mode for mode in range(self.ndim) if mode not in matrices]
        core = backend.permute(self.core, (*whole, *matrices))
        rows = [take_rows(factor, columns[mode]) for mode, factor in matrices.items()]
        if whole:
            flat = columns[whole[0]]
            for mode in whole[1:]:
                flat = flat * self.rank[mode] + columns[mode]
            count = math.prod(self.rank[mode] for mode in whole)
            partial = take_rows(backend.reshape(core, (count, -1)), flat)
        else:
            partial = rows.pop(0) @ backend.reshape(core, (self.rank[0], -1))
        for each in rows:
            partial = backend.matvec(backend.reshape(partial, (*each.shape, -1)).mT, each)
        return partial[:, 0]

    @property
    def _entry_cost(self) -> int:
        ranks = [self.rank[mode] for mode in self.matrices]
        return math.prod(ranks[1:] if len(ranks) == self.ndim else ranks) + sum(ranks)


@compiled()
def _orthogonalized(model: Any) -> Any:
    pairs = {mode: model.backend.compute_qr(factor) for mode, factor in model.matrices.items()}
    core = mode_product(model.core, [pair[1] for pair in pairs.values()], list(pairs))
    factors = tuple(pairs[mode][0] if mode in pairs else None for mode in range(model.ndim))
    return model._with(core=core, factors=factors)


@compiled()
def _signed(model: Any) -> Any:
    core, factors = model.core, list(model.factors)
    for mode, factor in model.matrices.items():
        phases = leading_phases(factor)
        factors[mode] = factor / phases
        core = core * phases[(..., *[None] * (model.ndim - 1 - mode))]
    return model._with(core=core, factors=tuple(factors))
