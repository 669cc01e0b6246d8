"""Diagnostics, theory and plots. Answers must agree with the peer's."""

import io
import itertools
import sys
from collections.abc import Iterator
from typing import Any

import numpy as np

from benchmarks.features.feature import Feature


def _consistency(tlviz: Any, X: Any, F: list[Any]) -> Any:
    sys.modules["tensorly"].set_backend("numpy")
    # The figure depends on which mode holds the components' sizes.
    lengths = [np.linalg.norm(each, axis=0) for each in F]
    factors = [F[0] * lengths[1] * lengths[2], F[1] / lengths[1], F[2] / lengths[2]]
    return tlviz.model_evaluation.core_consistency((None, factors), X, normalised=False)


def _unfoldings(X: Any) -> Iterator[Any]:
    return (np.moveaxis(X, m, 0).reshape(n, -1) for m, n in enumerate(X.shape))


def _singular(X: Any) -> list[Any]:
    return [np.sqrt(np.linalg.eigvalsh(each @ each.T)[:-4:-1]) for each in _unfoldings(X)]


def _standardized(X: Any) -> Any:
    centred = X - X.mean(axis=0)
    return centred / np.sqrt(np.mean(centred**2, axis=(0, 2), keepdims=True))


def _residuals(X: Any, F: list[Any]) -> Any:
    return np.sqrt(np.mean((X - (F[0][:, None] * F[1]) @ F[2].T) ** 2, axis=(1, 2)))


def _diagnostics() -> Iterator[Feature]:
    yield Feature(
        "core_consistency",
        lambda pa, X, F: pa.core_consistency(X, pa.CPTensor(None, F)),
        _consistency,
        baseline="TLViz",
    )
    yield Feature(
        "factor_match",
        lambda pa, F: float(
            pa.factor_match(pa.CPTensor(None, F), pa.CPTensor(None, [f * f for f in F]))
        ),
        lambda tl, F: tl.metrics.congruence_coefficient(F, [f * f for f in F])[0],
    )
    yield Feature(
        "singular_values", lambda pa, X: list(pa.diagnostics.singular_values(X, 3)), _singular
    )
    yield Feature(
        "standardize", lambda pa, X: pa.standardize(X, center=0, scale=1)[0], _standardized
    )
    yield Feature(
        "residuals", lambda pa, X, F: pa.diagnostics.residuals(X, pa.CPTensor(None, F)), _residuals
    )
    yield Feature(
        "leverage",
        lambda pa, F: pa.diagnostics.leverage(pa.CPTensor(None, F)),
        lambda tl, F: tl.metrics.leverage_score_dist(F[0]) * F[0].shape[1],
    )
    yield Feature(
        "multilinear_rank",
        lambda pa, clean: np.array(pa.theory.multilinear_rank(clean)),
        lambda clean: np.array([np.linalg.matrix_rank(each.T) for each in _unfoldings(clean)]),
    )
    yield Feature(
        "select_rank, beside three starts at each rank",
        lambda pa, X, R: pa.select_rank(X, [R - 1, R, R + 1]).fit.model.to_dense(),
        lambda tl, X, R: [
            tl.decomposition.parafac(X, rank, init="random", random_state=seed)
            for rank in (R + 1, R - 1, R)
            for seed in range(3)
        ][-1].to_tensor(),
        "X",
    )


def _halves(tl: Any, X: Any, R: int) -> Any:
    halves = (tl.decomposition.parafac(X[first::2], R).factors[1:] for first in range(2))
    return tl.metrics.congruence_coefficient(*halves)[0]


def _held_out(tl: Any, X: Any, R: int) -> Any:
    folds, miss = np.random.default_rng(0).integers(5, size=tuple(X.shape)), 0
    for mask in (tl.tensor(1.0 * (folds != fold)) for fold in range(5)):
        model = tl.decomposition.parafac(X * mask, R, mask=mask).to_tensor()
        miss += tl.sum(((X - model) * (1 - mask)) ** 2)
    return tl.sqrt(miss) / tl.norm(X)


def _alone(X: Any, F: list[Any]) -> Any:
    along = np.sum((F[0].T @ X.reshape(len(X), -1)).reshape(-1, *X.shape[1:]).T * F[1], 1) * F[2]
    squares = np.prod([np.sum(each**2, axis=0) for each in F], axis=0)
    return (2 * along.sum(axis=0) - squares) / np.vdot(X, X)


def _validation() -> Iterator[Feature]:
    yield Feature(
        "split_half",
        lambda pa, X, R: float(pa.diagnostics.split_half(X, R)),
        _halves,
        within=0.05,
    )
    yield Feature(
        "cross_validate",
        lambda pa, X, R: pa.diagnostics.cross_validate(X, R),
        _held_out,
        within=0.1,
    )
    yield Feature(
        "explained_variance",
        lambda pa, X, F: pa.diagnostics.explained_variance(X, pa.CPTensor(None, F)).alone,
        _alone,
    )


def _kruskal_rank(matrix: Any) -> int:
    def independent(count: int) -> bool:
        sets = itertools.combinations(matrix.T, count)
        return all(np.linalg.matrix_rank(np.array(each)) == count for each in sets)

    return next(count for count in range(min(matrix.shape), 0, -1) if independent(count))


def _bound(F: list[Any]) -> Any:
    """Return the first factor's standard errors, from the pseudo-inverse of the information."""
    lengths = [np.linalg.norm(each, axis=0) for each in F]
    units, rank = [f / n for f, n in zip(F, lengths, strict=True)], len(lengths[0])
    grams = [each.T @ each for each in units]

    def block(m: int, n: int) -> Any:
        others = np.prod([gram for at, gram in enumerate(grams) if at not in (m, n)], axis=0)
        if m == n:
            return np.kron(np.eye(len(F[m])), others)
        return np.einsum("is,jr,rs->irjs", units[m], units[n], others).reshape(F[m].size, -1)

    whole = np.block([[block(m, n) for n in range(3)] for m in range(3)])
    own = np.linalg.pinv(whole, 1e-10, hermitian=True)[: F[0].size, : F[0].size]
    own = np.einsum("irjr->rij", own.reshape(-1, rank, len(F[0]), rank))
    across = np.eye(len(F[0])) - units[0].T[:, :, None] * units[0].T[:, None, :]
    return np.sqrt(np.einsum("rii->ir", across @ own @ across)) / lengths[1] / lengths[2]


def _theory() -> Iterator[Feature]:
    yield Feature(
        "kruskal_rank",
        lambda pa, M, R: pa.theory.kruskal_rank(M[:, : 2 * R]),
        lambda M, R: _kruskal_rank(M[:, : 2 * R]),
    )
    yield Feature(
        "uniqueness",
        lambda pa, F: 1.0 * bool(pa.theory.uniqueness(pa.CPTensor(None, F))),
        lambda F, R: 1.0 * (sum(map(_kruskal_rank, F)) >= 2 * R + 2),
    )
    yield Feature(
        "rank_bounds",
        lambda pa, clean: pa.theory.rank_bounds(clean).lower,
        lambda clean: max(np.linalg.matrix_rank(each.T) for each in _unfoldings(clean)),
    )
    yield Feature(
        "cramer_rao",
        lambda pa, F: pa.theory.cramer_rao(pa.CPTensor(None, F), noise=1).factors[0],
        _bound,
    )


def _drawn(figure: Any) -> int:
    """Render a figure, and return how many points its lines have."""
    figure.savefig(io.BytesIO(), format="png")
    lines = (line for axes in figure.axes for line in axes.lines)
    return sum(count for line in lines if (count := len(line.get_xdata())) > 2)


def _their_plot(tlviz: Any, F: list[Any]) -> int:
    from matplotlib import pyplot

    sys.modules["tensorly"].set_backend("numpy")
    figure = tlviz.visualisation.components_plot((None, F))[0]
    pyplot.close(figure)
    return _drawn(figure)


def features() -> Iterator[Feature]:
    """Yield what judges a model."""
    for group in (_diagnostics, _validation, _theory):
        yield from group()
    yield Feature(
        "plot of the factors",
        lambda pa, F: _drawn(pa.plot.factors(pa.CPTensor(None, F))),
        _their_plot,
        baseline="TLViz",
    )
