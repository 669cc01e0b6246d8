"""Comparing the components of two CP or PARAFAC2 models."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from polyad.algebra.arguments import as_modes
from polyad.algebra.labels import Labels, numbered
from polyad.algebra.scaling import phases_of, unit_columns
from polyad.data.labelled import Labelled, aligned
from polyad.diagnostics.subjects import as_model
from polyad.models.cp import CPTensor
from polyad.models.parafac2 import Parafac2Tensor


class Match(float):
    """A score from 0 to 1, which also says how it came about.

    Attributes
    ----------
    pairs : array of shape (the lower rank, 2)
        Each matched component's number in the first model, and in the second.
    scores : array
        The score of each pair. The match is their mean.
    """

    pairs: NDArray[np.intp]
    scores: NDArray[np.float64]


def _as_components(value: Any, name: str) -> Any:
    is_parafac2 = isinstance(getattr(value, "model", value), Parafac2Tensor)
    return as_model(value, Parafac2Tensor if is_parafac2 else CPTensor, name).to("numpy")


def _in_order_of(a: Any, b: Any, mode: int) -> tuple[int, Any]:
    """Return the mode of `b` that is a mode of `a`, and its rows in that order."""
    if a.labels is None or b.labels is None:
        return mode, np.arange(b.shape[mode])
    at, what = numbered(a.labels.names[mode], b.labels), f"the factor {a.labels.names[mode]!r} of b"
    own, wanted = (Labels(("rows", ""), (m.labels[k], None)) for m, k in ((b, at), (a, mode)))
    return at, aligned(Labelled(np.arange(b.shape[at])[:, None], own), wanted, what)[:, 0]


def _unit_factors(a: Any, b: Any, mode: int) -> list[Any]:
    """Return both factors of a mode with unit columns, and with their rows in one order."""
    at, rows = _in_order_of(a, b, mode)
    if a.shape[mode] != len(rows):
        raise ValueError(
            f"mode {mode} has sizes {a.shape[mode]} and {len(rows)}; leave it out of modes"
        )
    return [unit_columns(factor)[0] for factor in (a.factors[mode], b.factors[at][rows])]


def _cosines(a: Any, b: Any, mode: int) -> Any:
    own, other = _unit_factors(a, b, mode)
    return np.abs(own.conj().T @ other)


def _cosines_by_slice(a: Parafac2Tensor, b: Parafac2Tensor, mode: int, both: bool) -> Any:
    """Return those of the scores or the profiles, between which any slice can pass a sign.

    With `both`, the scores take the signs that match the profiles. Alone, they take the best.
    """
    scores = _unit_factors(a, b, 0)
    if not (mode or both):
        return np.abs(scores[0]).T @ np.abs(scores[1])
    slices, (at, rows) = _in_order_of(a, b, 0)[1], _in_order_of(a, b, 1)
    if at != 1 or a.lengths != tuple(np.take(b.lengths, slices)) or a.shape[1] != len(rows):
        raise ValueError("the slices of a and b differ in length; leave mode 1 out of modes")
    own, other = (
        unit_columns(each.reshape(-1, each.shape[2]))[0].reshape(each.shape)
        for each in (a.factors[1], b.factors[1][slices][:, rows])
    )
    products = own.conj().mT @ other
    if mode:
        return np.abs(products).sum(axis=0)
    return np.abs(np.einsum("kr,ks,krs->rs", scores[0].conj(), scores[1], phases_of(products)))


def _sizes(model: Any) -> Any:
    """Return the weights that go with unit columns, or with each slice's unit profiles."""
    if isinstance(model, CPTensor):
        return model.rescaled().weights
    scores, profiles, loadings = model.factors
    rows = profiles.reshape(-1, model.rank) / len(scores) ** 0.5
    return CPTensor(model.weights, (scores, rows, loadings)).rescaled().weights


def factor_match(
    a: Any, b: Any, *, modes: int | str | Sequence[int | str] | None = None, weights: bool = False
) -> Match:
    """Return how alike two models' components are, whatever their order, scale and sign.

    A pair's score is the product over the modes of the magnitude of its cosine. Components are
    paired so that the mean is greatest; those of the higher rank that are left over do not count.

    Parameters
    ----------
    a, b : CPTensor, Parafac2Tensor or Fit
        Of one kind. PARAFAC2's profiles are compared slice by slice, each with its own sign.
    modes : modes, optional
        Those to compare; all by default.
    weights : bool
        Whether to multiply each score by the ratio of the smaller component's size to the larger's.

    Examples
    --------
    >>> factors = [np.eye(3, 2) + 1] * 3
    >>> match = pa.factor_match(pa.CPTensor(None, factors), pa.CPTensor([-3, 2], factors))
    >>> round(match, 9), match.pairs.tolist()
    (1.0, [[0, 0], [1, 1]])
    """
    from scipy.optimize import linear_sum_assignment

    first, second = _as_components(a, "a"), _as_components(b, "b")
    if type(first) is not type(second):
        raise TypeError(f"a and b must be models of one kind; got {first} and {second}")
    chosen = as_modes(
        range(first.ndim) if modes is None else numbered(modes, first.labels), first.ndim
    )
    if first.ndim != second.ndim or not chosen:
        raise ValueError(
            f"a and b need one order, and modes some; got {first.shape}, {second.shape}"
        )
    scores = np.ones((first.rank, second.rank))
    for mode in chosen:
        if isinstance(first, Parafac2Tensor) and mode < 2:
            scores *= np.minimum(_cosines_by_slice(first, second, mode, 1 in chosen), 1)
        else:
            scores *= np.minimum(_cosines(first, second, mode), 1)
    if weights:
        sizes = _sizes(first)[:, None], _sizes(second)
        scores *= np.minimum(*sizes) / np.maximum(np.maximum(*sizes), np.finfo(sizes[1].dtype).tiny)
    if not np.isfinite(scores).all():
        raise ValueError("a or b holds NaN or inf; compare finite models")
    rows, columns = linear_sum_assignment(scores, maximize=True)
    match = Match(scores[rows, columns].mean())
    match.pairs, match.scores = np.stack([rows, columns], axis=1), scores[rows, columns]
    return match
