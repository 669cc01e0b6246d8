"""The tensor train model."""

import math
import numbers
from collections.abc import Mapping, Sequence
from typing import Any, Self

from polyad.algebra.arguments import as_companions, as_mode, require_memory
from polyad.algebra.labels import Labels, numbered
from polyad.algebra.products import shapes_of
from polyad.algebra.scaling import leading_phases, scaled_to_one
from polyad.algebra.train import chain, split_off
from polyad.algebra.tree import halve
from polyad.algebra.truncation import Budget, as_bond_ranks, as_error, require_target
from polyad.backend import Array, backend_of, compiled, record, static
from polyad.models.base import Model, batchable, plain_scalar, take_rows


def as_rows(core: Array) -> Array:
    """Return a core as a matrix, with a row for each index of its mode."""
    backend = backend_of(core)
    return backend.reshape(backend.permute(core, (1, 0, 2)), (core.shape[1], -1))


@record
class TensorTrain(Model):
    """A tensor whose entries are products of matrices, one from each core.

    Trains of one shape add, subtract and multiply entry by entry with ``+``, ``-`` and ``*``, and
    scale with ``*`` and ``/``. Sums add the ranks and products multiply them; see `rounded`.

    Parameters
    ----------
    cores : sequence of arrays
        One (left rank, size, right rank) array for each mode. The outer two ranks are 1.

    Examples
    --------
    >>> ones = pa.TensorTrain([np.ones((1, 2, 1))] * 40)
    >>> total = (ones + 2 * ones * ones).rounded(error=1e-12)
    >>> max(total.rank), round(float(total.norm()))
    (1, 3145728)
    """

    cores: tuple[Array, ...]
    labels: Labels | None = static(default=None, kw_only=True)

    # NumPy scalars then defer to our operators, and do not build the dense tensor.
    __array_ufunc__ = None

    def __post_init__(self) -> None:
        cores = as_companions(self.cores, "cores")
        shapes = shapes_of(cores)
        regular = all(len(shape) == 3 and 0 not in shape for shape in shapes)
        if not regular or [1, *(s[2] for s in shapes)] != [*(s[0] for s in shapes), 1]:
            raise ValueError(
                "cores must be non-empty, of shape (left rank, size, right rank), with "
                f"neighbouring ranks equal and the outer two 1; got {shapes}"
            )
        vars(self).update(cores=tuple(cores))

    @property
    def arrays(self) -> tuple[Array, ...]:
        """The cores."""
        return self.cores

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of the dense tensor."""
        return tuple(core.shape[-2] for core in self.cores)

    @property
    def rank(self) -> tuple[int, ...]:
        """The ranks on either side of each core, beginning and ending with 1."""
        return (1, *(core.shape[-1] for core in self.cores))

    @property
    def batch_shape(self) -> tuple[int, ...]:
        """The leading axes of a batch of models."""
        return tuple(self.cores[0].shape[:-3])

    def _norm(self) -> Array:
        """Return the Frobenius norm. It stays accurate for the difference of two close trains."""
        core, peak = scaled_to_one(self.orthogonalized().cores[-1])
        return peak * self.backend.xp.sqrt(self.backend.dot(core, core))

    @batchable
    def orthogonalized(self, center: int | str = -1) -> Self:
        """Return the same tensor with every core but one orthonormal, facing that one.

        Examples
        --------
        >>> train = pa.TensorTrain([np.ones((1, 4, 1))] * 3).orthogonalized(center=0)
        >>> [round(float(np.linalg.norm(core))) for core in train.cores]
        [8, 1, 1]
        """
        center = as_mode(numbered(center, self.labels), self.ndim, "center")
        mirror = range(self.ndim)[::-1]
        with self.backend.numerics():
            model = self._swept(center)._transposed(mirror)
            return model._swept(self.ndim - 1 - center)._transposed(mirror)

    def rounded(self, rank: Any = None, *, error: float | None = None) -> Self:
        """Lower the ranks, without building the dense tensor (Oseledets, 2011).

        Parameters
        ----------
        rank : int or sequence of int, optional
            The highest rank, for all pairs of neighbouring cores or for each.
        error : float, optional
            A bound on the relative error, which holds unless `rank` forbids it.
        """
        require_target(rank, error)
        backend, ranks = self.single().backend, as_bond_ranks(rank, self.ndim)
        first, *others = self.orthogonalized(0).cores
        with backend.numerics():
            core, peak = scaled_to_one(first)
            norm = math.sqrt(float(backend.detach(backend.dot(core, core))))
            eps = float(backend.xp.finfo(core.dtype).eps)
            budget, cores = Budget(as_error(error), norm, len(others), eps), []
            for following, most in zip(others, ranks, strict=True):
                done, carried = split_off(core, core.shape[1:2], core.shape[0], (most,), budget)
                cores += done
                core = chain([carried[:, None, :], following])
            return self._with(cores=(*cores, core * peak)).signed()

    @batchable
    def signed(self) -> Self:
        """Return the same tensor with the signs, or phases, of all cores but the last fixed."""
        cores = list(self.cores)
        for index in range(self.ndim - 1):
            cores[index : index + 2] = _fix_signs(cores[index], cores[index + 1])
        return self._with(cores=tuple(cores))

    def scaled(self, multiplier: Any) -> Self:
        """Return the model times a scalar."""
        cores = (*self.cores[:-1], self.cores[-1] * plain_scalar(multiplier))
        return (
            self._with(cores=cores)
            if cores[-1].dtype == self.dtype
            else type(self)(cores, labels=self.labels)
        )

    def _transposed(self, axes: Sequence[int]) -> Self:
        """Return the model with its modes as they are, or reversed: a train has no other order."""
        if list(axes) == list(range(self.ndim)):
            return self
        if list(axes) != list(range(self.ndim))[::-1]:
            raise ValueError(f"the modes of a train can only be reversed; got axes {tuple(axes)}")
        return self._with(cores=tuple(self.backend.permute(c, (2, 1, 0)) for c in self.cores[::-1]))

    def _multiplied(self, matrices: Mapping[int, Array]) -> Self:
        """Return the model times a matrix along each of some modes."""
        cores = (matrices[at] @ c if at in matrices else c for at, c in enumerate(self.cores))
        return self._with(cores=tuple(cores))

    def _patterns(self, mode: int) -> Self:
        """Return the model whose slices along an outer mode are what its core's rows combine."""
        if mode not in (0, self.ndim - 1):
            raise ValueError(f"only the first and last modes of a train have scores; got {mode}")
        eye = self.backend.eye(self.rank[mode or 1], self.cores[0])
        core = eye[:, :, None] if mode else eye[None, ...]
        return self._with(cores=(*self.cores[:mode], core, *self.cores[mode + 1 :]))

    def _factor(self, mode: int) -> Array:
        return as_rows(self.cores[mode])

    def _split(self, mode: int) -> tuple[Self, Array | None]:
        backend, core = self.backend, self.cores[mode]
        left, size, right = core.shape
        if size <= left * right:
            return self, None
        eye = backend.reshape(backend.eye(left * right, core), (-1, left, right))
        cores = (*self.cores[:mode], backend.permute(eye, (1, 0, 2)), *self.cores[mode + 1 :])
        return self._with(cores=cores), self._factor(mode)

    def _restricted(self, rows: Sequence[slice | Array]) -> Self:
        """Return the model of a sub-tensor, given a slice or an index array for each mode."""
        pairs = zip(self.cores, rows, strict=True)
        return self._with(cores=tuple(take_rows(core, each, 1) for core, each in pairs))

    def __add__(self, other: object) -> Self:
        if not isinstance(other, TensorTrain):
            return NotImplemented
        xp, cores = self.backend.xp, list[Array]()
        for a, b in self._pairs(other):
            upper, lower = a, b
            if len(cores) < self.ndim - 1 and cores:
                upper = xp.concat([a, self._zeros((*a.shape[:2], b.shape[2]), a)], axis=2)
                lower = xp.concat([self._zeros((*b.shape[:2], a.shape[2]), a), b], axis=2)
            joined = xp.concat([upper, lower], axis=0 if cores else 2)
            cores.append(joined if self.ndim > 1 else a + b)
        return self._with(cores=tuple(cores))

    def __mul__(self, other: object) -> Self:
        if not isinstance(other, TensorTrain):
            scalar = isinstance(other, numbers.Number) or getattr(other, "shape", None) == ()
            return self.scaled(other) if scalar else NotImplemented
        cores = []
        for a, b in self._pairs(other):
            shape = (a.shape[0] * b.shape[0], a.shape[1], a.shape[2] * b.shape[2])
            require_memory(shape, a, "a core of the product")
            blocks = a[:, None, :, :, None] * b[None, :, :, None, :]
            cores.append(self.backend.reshape(blocks, shape))
        return self._with(cores=tuple(cores))

    __rmul__ = __mul__

    def __truediv__(self, divisor: Any) -> Self:
        return NotImplemented if isinstance(divisor, Model) else self * (1 / divisor)

    def __neg__(self) -> Self:
        return self.scaled(-1)

    def __sub__(self, other: object) -> Self:
        return self + -other if isinstance(other, TensorTrain) else NotImplemented

    def _pairs(self, other: "TensorTrain") -> list[tuple[Array, Array]]:
        if other.single().shape != self.single().shape:
            raise ValueError(f"the trains must have one shape; got {self.shape} and {other.shape}")
        cores = as_companions([*self.cores, *other.cores], "the trains")
        return list(zip(cores[: self.ndim], cores[self.ndim :], strict=True))

    def _zeros(self, shape: tuple[int, ...], like: Array) -> Array:
        return self.backend.xp.zeros(shape, dtype=like.dtype, device=self.backend.device(like))

    def _swept(self, count: int) -> Self:
        """Make the first cores orthonormal."""
        if count == 0:
            return self
        # The scale is carried apart, as a power of two, since partial products may overflow.
        cores, power = list(self.cores), 0
        for index in range(count):
            cores[index], cores[index + 1], more = _shift_center(cores[index], cores[index + 1])
            power = power + more
        half = self.backend.xp.floor(power / 2)
        cores[count] = cores[count] * 2.0**half * 2.0 ** (power - half)
        return self._with(cores=tuple(cores))

    def _dense(self) -> Array:
        if self.ndim == 1:
            return self.cores[0][0, :, 0] * 1
        at = halve(self.shape)
        left = chain(self.cores[:at])[0, ...]
        # From the right end inwards, so that no partial product carries two large ranks.
        right = self.cores[-1]
        for core in self.cores[at:-1][::-1]:
            right = chain([core, right])
        return left @ right[:, :, 0]

    def _entries(self, columns: Sequence[Array]) -> Array:
        backend = self.backend
        partial = take_rows(self.cores[0][0, ...], columns[0])
        for core, column in zip(self.cores[1:], columns[1:], strict=True):
            partial = backend.matvec(take_rows(backend.permute(core, (1, 2, 0)), column), partial)
        return partial[:, 0]

    @property
    def _entry_cost(self) -> int:
        return int(max(core.shape[0] * core.shape[2] for core in self.cores))


@compiled()
def _shift_center(core: Array, following: Array) -> tuple[Array, Array, Array]:
    """Orthonormalise a core. Return it, the next, and the power of two that was taken out."""
    backend = backend_of(core)
    power = backend.xp.floor(backend.xp.log2(scaled_to_one(core)[1]))
    basis, rest = backend.compute_qr(backend.reshape(core / 2.0**power, (-1, core.shape[2])))
    return (
        backend.reshape(basis, (*core.shape[:2], -1)),
        chain([rest[:, None, :], following]),
        power,
    )


@compiled()
def _fix_signs(core: Array, following: Array) -> tuple[Array, Array]:
    phases = leading_phases(backend_of(core).reshape(core, (-1, core.shape[2])))
    return core / phases, following * phases[:, None, None]
