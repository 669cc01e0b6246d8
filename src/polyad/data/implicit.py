"""Data that is known by its contractions, and has no entries to visit."""

import abc
import math
from collections.abc import Mapping, Sequence
from typing import Any, NoReturn

import numpy as np

from polyad.algebra.arguments import as_count, as_floating, as_number, require_tensor
from polyad.algebra.blocks import spans
from polyad.algebra.implicit import Unfolding
from polyad.algebra.subspace import leading_subspace, random_matrix
from polyad.algebra.tree import Memo, forget, others_gram
from polyad.backend import Array, Backend, backend_of, record, static
from polyad.data.base import Quadratic
from polyad.models.base import Model, take_rows
from polyad.models.cp import CPTensor

_COLUMNS, _PROBES = 128, 512  # In one product, and in an estimate of a tiny residual.


class ImplicitTensor(abc.ABC):
    """A kind of data of your own, which `cp` fits by least squares through its products alone.

    Attributes
    ----------
    shape : tuple of int
    like : array
        Any array with the library, device and floating dtype of the tensor.
    """

    shape: tuple[int, ...]
    like: Array

    @abc.abstractmethod
    def norm(self) -> float:
        """Return the Frobenius norm."""

    @abc.abstractmethod
    def mttkrp(self, factors: Sequence[Array], mode: int) -> Array:
        """Return `polyad.mttkrp` of the tensor, for factors with any number of columns."""

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NoReturn:
        raise TypeError(
            f"{type(self).__name__} has no entries to visit. Only cp takes it, by least squares, "
            "with no mask, weights, batch, checkpoint, tracing or stochastic method"
        )


class Contracted(abc.ABC):
    """What solvers ask of such data, at unit norm."""

    heaviest = coverage = seen_share = gain = 1.0
    has_unlisted_zeros = False

    @property
    @abc.abstractmethod
    def backend(self) -> Backend:
        """The backend of the arrays."""

    @property
    @abc.abstractmethod
    def work(self) -> int:
        """The size of a dense tensor whose contractions cost as much."""

    @abc.abstractmethod
    def subspace(self, mode: int, rank: int) -> Any:
        """Return a mode's leading singular vectors, and values in proportion to its own."""

    @abc.abstractmethod
    def core(self, matrices: Mapping[int, Array]) -> Array:
        """Return the tensor times a matrix along each mode."""

    @abc.abstractmethod
    def _mttkrp(self, conjugates: Sequence[Array], mode: int, memo: Memo) -> Array: ...

    def quadratic(self, factors: Sequence[Array], mode: int, memo: Memo) -> Quadratic:
        """Return the problem of one CP factor, with the others held."""
        forget(memo, mode)
        rhs = self._mttkrp(list(map(self.backend.conj, factors)), mode, memo)
        return Quadratic(others_gram(factors, mode, memo), rhs)


class _Product:
    """A user's product, for factors that may be NumPy's stand-ins for the user's arrays."""

    def __init__(self, tensor: ImplicitTensor, like: Array) -> None:
        self._tensor, self._like = tensor, like

    def __call__(self, factors: Sequence[Array], mode: int) -> Array:
        like, own = self._like, backend_of(self._like)
        if backend_of(factors[0]) is own:
            return self._tensor.mttkrp(factors, mode)
        return own.to_numpy(self._tensor.mttkrp([own.from_numpy(f, like) for f in factors], mode))


@record
class Implicit(Contracted):
    """An `ImplicitTensor`, divided by its norm."""

    like: Array
    scale: float
    energy: float
    shape: tuple[int, ...] = static()
    product: _Product = static()

    is_replayable = False  # The user's product must run in every step.

    @property
    def backend(self) -> Backend:
        """The backend of the arrays."""
        return backend_of(self.like)

    @property
    def work(self) -> int:
        """A guess: a tensor is left implicit where its products cost about what the factors do."""
        return min(math.prod(self.shape), 100 * sum(self.shape))

    def _mttkrp(self, conjugates: Sequence[Array], mode: int, memo: Memo) -> Array:
        return self.product(conjugates, mode) / self.scale

    def _probes(self, generator: np.random.Generator, count: int) -> list[Array]:
        return [random_matrix(generator, (size, count), self.like) for size in self.shape]

    def subspace(self, mode: int, rank: int) -> Any:
        """Return the leading vectors of the products with random components."""
        sketch = self._mttkrp(self._probes(np.random.default_rng(0), 3 * rank + 20), mode, {})
        return leading_subspace(Unfolding.of(self.backend.contiguous(sketch), 0), None, rank=rank)

    def core(self, matrices: Mapping[int, Array]) -> Array:
        """Contract with every choice of one row from each matrix but the first."""
        backend, ranks = self.backend, [matrices[mode].shape[0] for mode in range(len(self.shape))]
        choices, parts = np.indices([1, *ranks[1:]]).reshape(len(ranks), -1), []
        for span in spans(choices.shape[1], _COLUMNS):
            picks = (backend.indices(each[span], self.like) for each in choices)
            columns = [take_rows(matrices[mode], rows).mT for mode, rows in enumerate(picks)]
            parts.append(matrices[0] @ self._mttkrp(columns, 0, {}))
        return backend.reshape(backend.xp.concat(parts, axis=1), tuple(ranks))

    def loss(self, model: Model) -> float:
        """Return the squared residual: by a difference or, where that is rounding, by probes."""
        assert isinstance(model, CPTensor)
        backend, mode = self.backend, self.shape.index(max(self.shape))
        own = model.factors[mode] * model.weights
        loss = self.energy + float(self.quadratic(model.factors, mode, {}).value(own))
        if loss > 200 * float(backend.xp.finfo(own.dtype).eps) * model._mass():
            return loss
        generator, total = np.random.default_rng(0), 0.0
        for _ in range(_PROBES // _COLUMNS):
            signs = (generator.choice([-1.0, 1.0], (size, _COLUMNS)) for size in self.shape)
            probes = [backend.from_numpy(each, self.like) for each in signs]
            pairs = enumerate(zip(model.factors, probes, strict=True))
            shares = math.prod(factor.mT @ probe for at, (factor, probe) in pairs if at != mode)
            misses = self._mttkrp(probes, mode, {}) - own @ shares
            total += float(backend.dot(misses, misses))
        return total / _PROBES


def as_implicit(tensor: ImplicitTensor) -> Implicit:
    """Check that a user's products are those of one tensor, and return it as data."""
    name, like = type(tensor).__name__, as_floating(tensor.like, "like")
    shape = tuple(as_count(size, f"each size of {name}") for size in tensor.shape)
    require_tensor(shape)
    norm = as_number(float(tensor.norm()), f"the norm of {name}")
    data = Implicit(like, norm or 1.0, float(norm > 0), shape, _Product(tensor, like))
    backend, probes, totals = data.backend, data._probes(np.random.default_rng(0), 4), []
    for mode, probe in enumerate(probes):
        product = data._mttkrp(probes, mode, {})
        if (found := (tuple(product.shape), product.dtype)) != (tuple(probe.shape), like.dtype):
            raise ValueError(f"{name}.mttkrp must return {probe.shape, like.dtype}; got {found}")
        totals.append(backend.to_numpy(backend.xp.sum(product * probe, axis=0)))
    if not np.abs(np.diff(totals, axis=0)).max() <= 1e-3 * np.abs(totals).max():
        raise ValueError(f"{name}.mttkrp is not finite, or is that of another tensor in each mode")
    return data
