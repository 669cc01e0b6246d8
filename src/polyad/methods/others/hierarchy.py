"""Hierarchical Tucker: TT-SVD reads the data, and the tree is built from the train alone."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from polyad.algebra.arguments import as_generator
from polyad.algebra.contractions import multiply_axis
from polyad.algebra.implicit import Unfolding, adjoint
from polyad.algebra.train import chain
from polyad.algebra.truncation import Budget, as_error, as_ranks, require_target
from polyad.backend import Array
from polyad.data.dense import Dense
from polyad.engine.driver import Controls, direct, precision
from polyad.engine.fit import Fit
from polyad.methods.calls import Given
from polyad.methods.others.trials import call
from polyad.methods.train import by_svd
from polyad.models.hierarchy import HierarchicalTucker, nodes
from polyad.models.train import TensorTrain

Limits = dict[tuple[int, int], int | None]
"""The highest rank of each run of modes that is a node."""


def _bond_limit(limits: Limits, bond: int, order: int) -> int | None:
    """Return the train rank that can hold any tree: the product over the nodes on one side."""

    def product(first: int, stop: int) -> float:
        if first == stop:
            return 1
        end = max(b for a, b in limits if a == first and b <= stop)
        return (limits[first, end] or math.inf) * product(end, stop)

    least = min(product(0, bond), product(bond, order))
    return None if least == math.inf else int(least)


def _as_tree(train: TensorTrain, limits: Limits, budget: Budget) -> HierarchicalTucker:
    """Merge neighbouring cores from the leaves up. Each cut is made at the train's centre."""
    backend, order, factors, transfers = train.backend, train.ndim, [], []
    done, rest = list[Array](), list(train.orthogonalized(0).cores)
    ends = [(first, stop) for first, _, stop in nodes(0, order)]

    def cut(core: Array, span: tuple[int, int]) -> tuple[Array, Array]:
        core = backend.contiguous(core)
        basis = budget.cut(Unfolding.of(core, 1), limits[span]).basis
        return basis, multiply_axis(core, adjoint(basis), 1)

    for mode in range(order):
        basis, core = cut(rest.pop(0), (mode, mode + 1))
        factors.append(basis)
        for span in (each for each in ends if each[1] == mode + 1):
            sizes, core = (done[-1].shape[1], core.shape[1]), chain([done.pop(), core])
            basis, core = (core, None) if span == (0, order) else cut(core, span)
            transfers.append(backend.reshape(basis, (*sizes, -1)))
        if rest:
            kept, carried = backend.compute_qr(backend.reshape(core, (-1, core.shape[2])))
            done.append(backend.reshape(kept, (*core.shape[:2], -1)))
            rest[0] = chain([carried[:, None, :], rest[0]])
    return HierarchicalTucker(tuple(factors), tuple(transfers))


def _fit(
    data: Dense, limits: Limits, error: float | None, generator: Any
) -> Fit[HierarchicalTucker]:
    order, eps = len(data.shape), precision(data)
    bonds = tuple(_bond_limit(limits, bond, order) for bond in range(1, order))
    train = by_svd(data, bonds, error and 0.8 * error, generator).model
    if error is None:
        return direct(_as_tree(train, limits, Budget(None, 1, 1, eps)), "hierarchical svd")
    # The two errors are nearly orthogonal. Where that is not enough, they are simply added.
    first = math.sqrt(data.loss(train))
    for left in (math.sqrt(max(0.98 * error**2 - first**2, 0)), max(0.98 * error - first, 0)):
        model = _as_tree(train, limits, Budget(left, 1, len(limits), eps))
        if (loss := data.loss(model)) <= error**2:
            break
    return direct(model, "hierarchical svd", loss)


def hierarchical_tucker(
    data: Any,
    rank: int | Sequence[int] | None = None,
    *,
    error: float | None = None,
    seed: int | np.random.Generator | None = 0,
) -> Fit[HierarchicalTucker]:
    """Compress a tensor to a binary tree of small cores, to ranks or to a bound on the error.

    Parameters
    ----------
    data : array
        Dense, with no missing entry.
    rank : int or sequence of int, optional
        The highest rank: one for all nodes, or one for each, in the order of the model's `rank`.
    error : float, optional
        A bound on the relative Frobenius error. If `rank` keeps it from being met, the fit says so.
    seed : int or numpy.random.Generator

    Examples
    --------
    >>> wave = np.sin(np.arange(4**6) / 50).reshape((4,) * 6)
    >>> max(pa.hierarchical_tucker(wave, error=1e-10).model.rank)
    2
    """
    require_target(rank, error)
    bound, generator = as_error(error), as_generator(seed)

    def fit(data: Any, _init: Any, _controls: Controls) -> Fit[HierarchicalTucker]:
        if not isinstance(data, Dense):
            raise ValueError("hierarchical_tucker cannot take missing entries; use tensor_train")
        order = len(data.shape)
        spans = [(mode, mode + 1) for mode in range(order)] + [
            (a, b) for a, _, b in nodes(0, order)
        ]
        limits = dict(zip(spans[:-1], as_ranks(rank, len(spans), "node"), strict=False))
        return _fit(data, limits, bound, generator)

    return call(
        "hierarchical_tucker",
        fit,
        Given.of(data, None, None),
        Controls(),
        bound=bound,
        chained=True,
    )
