"""The array functions that follow their input. Most are the array API's, under NumPy's spelling."""

import operator
from collections.abc import Callable
from typing import Any, NoReturn

import array_api_extra as xpx
import numpy as np

from polyad.algebra.arguments import as_choice, as_floating
from polyad.backend import Array, backend_of
from polyad.compat.tensorly.backend._creation import is_tensor, to_numpy


def namespace(*values: Any) -> Any:
    """Return the namespace of the first array among some values or lists, or else NumPy's."""
    flat = (each for v in values for each in (v[:1] if isinstance(v, list | tuple) else [v]))
    return backend_of(next(filter(is_tensor, flat), np.empty(0))).xp


def _standard(
    path: str, operands: int = 1, *keywords: str, flattens: bool = False
) -> Callable[..., Any]:
    """Return a function of the namespace, whose `keywords` may also come by position."""

    def function(*arguments: Any, **options: Any) -> Any:
        arguments = arguments or tuple(options.pop(key) for key in list(options)[:operands])
        xp, (first, *others) = namespace(*arguments[:operands]), arguments[:operands]
        options |= zip(keywords[: len(arguments) - operands], arguments[operands:], strict=True)
        if flattens and options.get("axis", -1 if "sort" in path else None) is None:
            first, options["axis"] = xp.reshape(xp.asarray(first), (-1,)), 0
        return operator.attrgetter(path)(xp)(first, *others, **options)

    function.__name__ = function.__qualname__ = path
    function.__doc__ = f"Apply the array API's `{path}`."
    return function


def _retired(name: str, successor: str) -> Callable[..., NoReturn]:
    def function(*arguments: Any, **options: Any) -> NoReturn:
        raise NotImplementedError(f"TensorLy has retired {name}; use tenalg.{successor}")

    return function


def shape(tensor: Any) -> tuple[int, ...]:
    """Return the sizes of the modes."""
    return tuple(np.shape(tensor))


def ndim(tensor: Any) -> int:
    """Return the number of modes."""
    return len(shape(tensor))


def reshape(tensor: Array, shape: Any, order: str = "C") -> Array:
    """Return the entries in another shape, in C or Fortran order."""
    sizes = tuple(shape) if np.ndim(shape) else (shape,)
    if as_choice(order, ("C", "F"), "order") == "F":
        return transpose(reshape(transpose(tensor), sizes[::-1]))
    return namespace(tensor).reshape(tensor, sizes)


def narrowed(result: Array, given: Any) -> Array:
    """Return a result in half precision, if an input was. polyad computes in single at least."""
    is_half = str(getattr(given, "dtype", "")).endswith("float16")
    is_real = str(result.dtype).endswith("float32")
    return namespace(given).astype(result, given.dtype) if is_half and is_real else result


def trace(tensor: Array) -> Array:
    """Sum the diagonal of the first two modes."""
    return namespace(tensor).linalg.trace(namespace(tensor).moveaxis(tensor, (0, 1), (-2, -1)))


def transpose(tensor: Array, axes: Any = None) -> Array:
    """Permute the modes; by default, reverse them."""
    xp = namespace(tensor)
    return xp.permute_dims(tensor, tuple(range(ndim(tensor))[::-1] if axes is None else axes))


def copy(tensor: Array) -> Array:
    """Return a copy."""
    return (
        tensor.clone() if hasattr(tensor, "clone") else namespace(tensor).asarray(tensor, copy=True)
    )


def clip(tensor: Array, a_min: Any = None, a_max: Any = None) -> Array:
    """Bring the entries within bounds."""
    return (
        namespace(tensor).clip(tensor, a_min, a_max)
        if is_tensor(tensor)
        else np.clip(tensor, a_min, a_max)
    )


def where(condition: Array, x: Any = None, y: Any = None) -> Any:
    """Choose between two arrays, or without them return the indices that are true."""
    xp = namespace(condition)
    return xp.nonzero(condition) if x is None and y is None else xp.where(condition, x, y)


def dot(a: Any, b: Any) -> Array:
    """Contract the last mode of one array with the last but one of another."""
    if not ndim(a) or not ndim(b):
        return a * b
    xp = namespace(a, b)
    return xp.matmul(a, b) if ndim(b) < 3 else xp.tensordot(a, b, axes=([-1], [-2]))


def diag(v: Array, k: int = 0) -> Array:
    """Return a matrix's diagonal, or the matrix with a vector on its diagonal."""
    if ndim(v) == 1:
        vector: Any = v if is_tensor(v) else np.asarray(v)
        return xpx.create_diagonal(vector, offset=k)
    return namespace(v).linalg.diagonal(v, offset=k)


def einsum(subscripts: str, *operands: Array, **options: Any) -> Array:
    """Sum products over repeated indices."""
    return namespace(*operands).einsum(subscripts, *operands, **options)


def norm(tensor: Array, order: Any = 2, axis: Any = None) -> Array:
    """Return a norm of the entries, over all modes or some. `order` may be "inf"."""
    array, axis = as_floating(tensor, "tensor"), None if axis == () else axis
    axis = tuple(axis) if isinstance(axis, list) else axis
    power = 2.0 if order in (None, "fro") else float(order)
    return narrowed(namespace(array).linalg.vector_norm(array, ord=power, axis=axis), tensor)


def logsumexp(tensor: Array, axis: Any = 0) -> Array:
    """Return the logarithm of a sum of exponentials, without overflow."""
    xp = namespace(tensor)
    peak = xp.max(tensor, axis=axis, keepdims=True)
    peak = xp.where(xp.isfinite(peak), peak, 0.0)
    return xp.log(xp.sum(xp.exp(tensor - peak), axis=axis)) + xp.sum(peak, axis=axis)


def digamma(tensor: Array) -> Array:
    """Return the derivative of the logarithm of the gamma function."""
    from scipy import special

    array = as_floating(tensor, "tensor")
    return backend_of(array).from_numpy(np.asarray(special.digamma(to_numpy(array))), array)


def index_update(tensor: Array, indices: Any, values: Any) -> Array:
    """Return an array with a part replaced: in place, where its library allows that."""
    return backend_of(tensor).assign(tensor, indices, values)


_INVERSES = [f"a{name}{h}" for name in ("sin", "cos", "tan") for h in ("", "h")]
_ENTRYWISE = "abs conj cos cosh exp log log2 sign sin sinh sqrt tan tanh zeros_like"
_OWN = (
    shape,
    ndim,
    reshape,
    transpose,
    copy,
    clip,
    where,
    dot,
    diag,
    einsum,
    norm,
    logsumexp,
    digamma,
    index_update,
    trace,
)

BY_NAME: dict[str, Any] = {
    **{function.__name__: function for function in _OWN},
    **{name: _standard(name) for name in (*_ENTRYWISE.split(), *_INVERSES)},
    **{f"arc{name[1:]}": _standard(name) for name in _INVERSES},
    **{
        name: _standard(name, 1, "axis")
        for name in (
            "all",
            "any",
            "argmax",
            "argmin",
            "count_nonzero",
            "flip",
            "max",
            "mean",
            "min",
            "prod",
            "stack",
            "sum",
        )
    },
    **{name: _standard(name, 1, "axis", flattens=True) for name in ("argsort", "sort")},
    **{name: _standard(name, 2) for name in ("kron", "matmul", "maximum", "minimum")},
    "concatenate": _standard("concat", 1, "axis"),
    "cumsum": _standard("cumulative_sum", 1, "axis", flattens=True),
    "eigh": _standard("linalg.eigh"),
    "index": np.s_,
    "kr": _retired("kr", "khatri_rao"),
    "lstsq": _standard("linalg.lstsq", 2, "rcond"),
    "moveaxis": _standard("moveaxis", 3),
    "partial_svd": _retired("partial_svd", "svd_interface"),
    "qr": _standard("linalg.qr", 1, "mode"),
    "solve": _standard("linalg.solve", 2),
    "svd": _standard("linalg.svd", 1, "full_matrices"),
    "tensordot": _standard("tensordot", 2, "axes"),
}
