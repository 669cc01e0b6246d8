"""Inner and Hadamard products whose operands may be models."""

import functools
import operator
from collections.abc import Sequence
from typing import Any

from polyad.algebra import products
from polyad.algebra.arguments import as_companions, as_floating
from polyad.algebra.contractions import mode_product, mttkrp
from polyad.algebra.implicit import adjoint
from polyad.backend import Array, backend_of
from polyad.models.base import Model
from polyad.models.cp import CPTensor
from polyad.models.derived import Derived
from polyad.models.train import TensorTrain
from polyad.models.tucker import TuckerTensor


def _with_cp(a: CPTensor, b: Any) -> Array:
    backend = a.backend
    xp, factors = backend.xp, [backend.conj(factor) for factor in a.factors]
    if isinstance(b, CPTensor):
        grams = (own.mT @ other for own, other in zip(factors, b.factors, strict=True))
        terms = xp.sum(functools.reduce(operator.mul, grams) * b.weights, axis=1)
    elif isinstance(b, TensorTrain):
        partial = xp.ones_like(factors[0].mT[:, :1])
        for factor, core in zip(factors, b.cores, strict=True):
            partial = backend.matvec(backend.permute(factor.mT @ core, (1, 2, 0)), partial)
        terms = partial[:, 0]
    else:
        first = b[:, None] if b.ndim == 1 else mttkrp(b, factors, 0)
        terms = xp.sum(first * factors[0], axis=0)
    return xp.sum(backend.conj(a.weights) * terms)


def _with_tucker(a: TuckerTensor, b: Any) -> Array:
    matrices = {mode: adjoint(factor) for mode, factor in a.matrices.items()}
    if isinstance(b, Model):
        return inner(a.core, b._multiplied(matrices).to_dense())
    return inner(a.core, mode_product(b, list(matrices.values()), list(matrices)))


def _with_train(a: TensorTrain, b: Any) -> Array:
    backend = a.backend
    trains = isinstance(b, TensorTrain)
    partial = backend.eye(1, a.cores[0]) if trains else b
    for mode, core in enumerate(a.cores):
        if trains:
            partial = partial @ backend.reshape(b.cores[mode], (partial.shape[1], -1))
        rows = core.shape[0] * core.shape[1]
        partial = adjoint(backend.reshape(core, (rows, -1))) @ backend.reshape(partial, (rows, -1))
    return partial[0, 0]


def _in_dtype(value: Any, dtype: Any) -> Any:
    def convert(array: Array) -> Array:
        return backend_of(array).xp.astype(array, dtype, copy=False)

    return value._mapped(convert) if isinstance(value, Model) else convert(value)


def inner(a: Any, b: Any) -> Array:
    """Return the sum of ``conj(a) * b``. No CP, Tucker or train model is made dense.

    Parameters
    ----------
    a, b : array or model
        Two tensors of one shape.

    Examples
    --------
    >>> float(pa.inner([[1, 2]], [[3, 4]]))
    11.0
    >>> model = pa.CPTensor([2], [np.ones((1000, 1))] * 5)
    >>> float(pa.inner(model, model.to_train()))
    4000000000000000.0
    """
    if not isinstance(a, Model) and not isinstance(b, Model):
        return products.inner(a, b)
    a, b = (
        each.single() if isinstance(each, Model) else as_floating(each, "a or b") for each in (a, b)
    )
    a, b = (each._basic() if isinstance(each, Derived) else each for each in (a, b))
    if tuple(a.shape) != tuple(b.shape):
        raise ValueError(f"a and b must have one shape; got {tuple(a.shape)} and {tuple(b.shape)}")
    arrays = (each.arrays[0] if isinstance(each, Model) else each for each in (a, b))
    like = as_companions([array[(slice(1),) * array.ndim] for array in arrays], "a and b")[0]
    a, b, backend = _in_dtype(a, like.dtype), _in_dtype(b, like.dtype), backend_of(like)
    rules: dict[type, Any] = {TuckerTensor: _with_tucker, CPTensor: _with_cp}
    kind = next((kind for kind in rules if kind in (type(a), type(b))), TensorTrain)
    rule = rules.get(kind, _with_train)
    with backend.numerics(like):
        return rule(a, b) if isinstance(a, kind) else backend.conj(rule(b, a))


def hadamard(tensors: Sequence[Any]) -> Any:
    """Return the entry-wise product.

    Parameters
    ----------
    tensors : sequence of arrays, or of TensorTrain
        Tensors of one shape. The product of trains is a train.

    Examples
    --------
    >>> pa.hadamard([[1, 2], [3, 4]])
    array([3., 8.])
    """
    tensors = list(tensors)
    if not any(isinstance(each, Model) for each in tensors):
        return products.hadamard(tensors)
    if not all(isinstance(each, TensorTrain) for each in tensors):
        kinds = [type(each).__name__ for each in tensors]
        raise TypeError(f"tensors must be all arrays or all TensorTrain; got {kinds}")
    return functools.reduce(operator.mul, tensors)
