"""The entry point for block terms."""

import math
import numbers
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from polyad.algebra.arguments import as_count, as_generator, require_memory
from polyad.engine.driver import Callback, Controls
from polyad.engine.fit import Fit
from polyad.methods.calls import Given
from polyad.methods.given import adopted, by_labels, check_init
from polyad.methods.others.patterned import Pattern, factor_limits, fit_from, searched
from polyad.methods.others.separation import Ranks, spans_of
from polyad.methods.others.trials import call
from polyad.models.blocks import BlockTerms
from polyad.models.tucker import TuckerTensor


def _as_ranks(ranks: Any, shape: tuple[int, ...]) -> tuple[Ranks, list[int]]:
    """Return each term's ranks, and the L of each if all are (L, L, 1)."""
    if isinstance(ranks, str | numbers.Number) or not len(ranks := list(ranks)) or len(shape) < 3:
        raise ValueError(
            "block terms need three modes or more, and a list with an L or a tuple of ranks for "
            f"each term, such as [2, 3]; got shape {shape} and {ranks!r}"
        )
    ones = [1] * (len(shape) - 2)
    terms = [tuple(each) if np.ndim(each) else (each, each, *ones) for each in ranks]
    terms = [tuple(as_count(rank, "each rank") for rank in term) for term in terms]
    for at, term in enumerate(terms):
        if (
            len(term) != len(shape)
            or any(map(operator.gt, term, shape))
            or max(term) ** 2 > math.prod(term)
        ):
            raise ValueError(
                f"term {at} has the ranks {term}; it needs one for each mode, within the shape "
                f"{shape}, and none above the product of the others"
            )
    simple = all(term == (term[0], term[0], *ones) for term in terms)
    return tuple(terms), [term[0] for term in terms] * simple


def _as_terms(model: TuckerTensor, ranks: Ranks, free: bool) -> BlockTerms:
    """Cut a model into terms. Those that are `free` get orthonormal factors and ordered cores."""
    terms = []
    for spans in spans_of(ranks):
        factors = tuple(model.matrices[mode][:, span] for mode, span in enumerate(spans))
        term = TuckerTensor(model.backend.contiguous(model.core[spans]), factors)
        terms.append(term.rounded(term.rank) if free else term)
    for shape in set(ranks) if free else ():
        places = [at for at, own in enumerate(ranks) if own == shape]
        for at, term in zip(
            places,
            sorted((terms[at] for at in places), key=lambda t: -float(t.norm())),
            strict=True,
        ):
            terms[at] = term
    return BlockTerms(tuple(terms))


def block_term(
    data: Any,
    ranks: Sequence[int | Sequence[int]],
    *,
    constraints: Any = None,
    mask: Any = None,
    weights: Any = None,
    init: str | BlockTerms = "auto",
    starts: int | None = None,
    seed: int | np.random.Generator | None = 0,
    tol: float | None = None,
    max_iter: int | None = None,
    progress: bool | None = None,
    callback: Callback | None = None,
) -> Fit[BlockTerms]:
    """Fit a sum of terms of low multilinear rank, by ALS (De Lathauwer and Nion, 2008).

    Parameters
    ----------
    data : array or sparse tensor
        Of order 3 or more.
    ranks : sequence
        For each term, its rank in every mode; or one integer L, for (L, L, 1).
    constraints
        As in `tucker`, on each mode's factors of all terms side by side.
    init : "auto" or BlockTerms
    starts : int, optional
        How many to try, on the compressed data. By default up to 20, until only noise is left
        or three agree.
    mask, weights, seed, tol, max_iter, progress, callback
        As in `cp`. `max_iter` defaults to 5000. A callback sees the terms as one Tucker model.

    Examples
    --------
    >>> rng = np.random.default_rng(0)
    >>> A, B, C = (rng.normal(size=shape) for shape in [(9, 4), (8, 4), (5, 2)])
    >>> X = pa.CPTensor(None, [A, B, C[:, [0, 0, 1, 1]]]).to_dense()
    >>> pa.block_term(X, [2, 2]).error < 1e-10
    True
    """
    given, generator = Given.of(data, mask, weights, init), as_generator(seed)
    constraints = by_labels(constraints, given.labels)
    count = None if starts is None else as_count(starts, "starts")

    def fit(data: Any, init: Any, controls: Controls) -> Fit[BlockTerms]:
        terms, sizes = _as_ranks(ranks, data.shape)
        check_init(init, ("auto",), BlockTerms, data.shape, terms)
        totals = tuple(map(sum, zip(*terms, strict=True)))
        require_memory((10, *totals), data.like, "the ranks")
        require_memory((6, *[sum(map(math.prod, terms)) * (not sizes)] * 2), data.like, "the ranks")
        pattern, counts = Pattern(np.zeros(totals), not sizes), dict[str, int]()
        for term, spans in zip(terms, spans_of(terms), strict=True):
            pattern.core[spans] = np.eye(term[0]).reshape(term) if sizes else 1
        limits = factor_limits(constraints, data, totals, generator)
        if not isinstance(init, BlockTerms):
            start, counts = searched(data, pattern, terms, count, generator)
        elif count:
            raise ValueError("a given init is the only start; leave starts out")
        else:
            start = adopted(init, data.like).scaled(1 / data.scale).to_tucker()
        found = fit_from(data, pattern, limits, start, controls)._with(**counts)
        return found._with(model=_as_terms(found.model, terms, not limits))  # type: ignore[return-value]

    controls = Controls(tol, max_iter, progress, callback)
    return call("block_term", fit, given, controls, constraints, sparse=True)
