"""CP with constraints, structure or another loss. Where no peer has one, it is beside plain CP."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from benchmarks.features.feature import Feature
from benchmarks.features.fits import dense, most, their_cp


def _constrained(name: str, terms: Any, **theirs: Any) -> Feature:
    return Feature(
        f"cp, {name}",
        lambda pa, X, R: dense(pa.cp(X, R, constraints=terms(pa))),
        lambda tl, X, R: their_cp(
            tl,
            "constrained_parafac",
            X,
            R,
            n_iter_max=most(X),
            **theirs,
        ),
        "X",
    )


def _count_fit(pyttb: Any, counts: Any, R: int) -> Any:
    np.random.seed(0)  # noqa: NPY002
    return pyttb.cp_apr(pyttb.tensor(counts), R, maxiters=5, printitn=0)[0].full().data


def _power(tl: Any, symmetric: Any, R: int) -> Any:
    weights, factor = tl.decomposition.symmetric_parafac_power_iteration(symmetric, R)
    return tl.cp_to_tensor((weights, [factor] * 3))


def _beside_cp(name: str, terms: Any) -> Feature:
    return Feature(
        f"cp, {name}, beside CP",
        lambda pa, X, R, F: dense(pa.cp(X, R, constraints={1: terms(pa, F[1])})),
        lambda tl, X, R: their_cp(tl, "parafac", X, R),
        "X",
        within=0.4,  # The constraint keeps ours from fitting as much.
    )


def _of_waves(name: str) -> Feature:
    return Feature(
        f"cp, {name}, beside CP",
        lambda pa, waves, R: dense(pa.cp(waves, R, constraints={1: getattr(pa, name)()})),
        lambda tl, waves, R: their_cp(tl, "parafac", waves, R),
        "clean_waves",
    )


def _by_gcp(pyttb: Any, data: Any, R: int, goal: str) -> Any:
    np.random.seed(0)  # noqa: NPY002
    solver = pyttb.gcp.optimizers.LBFGSB(maxiter=10 * most(data) // 4)
    goal = getattr(pyttb.gcp.handles.Objectives, goal)
    return pyttb.gcp_opt(pyttb.tensor(data), R, goal, solver, printitn=0)[0].full().data


def _robust(loss: str) -> Feature:
    return Feature(
        f"cp, {loss} loss",
        lambda pa, spiked, R: dense(pa.cp(spiked, R, loss=loss)),
        lambda tl, spiked, R: tl.cp_to_tensor(
            tl.decomposition.parafac(spiked, R, sparsity=0.05, n_iter_max=most(spiked))[0]
        ),
        "clean",
    )


def _more_constraints() -> Iterator[Feature]:
    yield _constrained("bounds", lambda pa: {1: pa.Bounds(0, 1)}, non_negative={1: True})
    yield _constrained("unit norm", lambda pa: {1: pa.UnitNorm()}, normalize={1: True})
    yield _constrained("ridge", lambda pa: {1: pa.Ridge(2e-3)}, l2_square_reg={1: 1e-3})
    yield _constrained("group sparse", lambda pa: {1: pa.GroupSparse(1e-3)}, group_lasso={1: 1e-3})
    yield _constrained("cardinality", lambda pa: {1: pa.Cardinality(10)}, hard_sparsity={1: 10})
    yield _beside_cp("total variation", lambda pa, _: pa.TotalVariation(1e-3))
    yield _constrained(
        "the caller's operator",
        lambda pa: {1: pa.Proximal(lambda values, _: values * (values > 0))},
        non_negative={1: True},
    )
    yield Feature(
        "cp, orthogonal",
        lambda pa, symmetric, R: dense(pa.cp(symmetric, R, constraints={1: pa.Orthogonal()})),
        lambda tl, symmetric, R: their_cp(tl, "parafac", symmetric, R, orthogonalise=True),
        "symmetric",
    )
    yield _beside_cp("fixed", lambda pa, factor: pa.Fixed(factor))
    yield _beside_cp("linear", lambda pa, factor: pa.Linear(basis=factor))
    yield from map(_of_waves, ("Vandermonde", "UnitModulus"))


def _losses() -> Iterator[Feature]:
    yield Feature(
        "cp, poisson",
        lambda pa, counts, R: dense(pa.cp(counts, R, loss="poisson")),
        _count_fit,
        "counts",
        "pyttb",
    )
    yield from map(_robust, ("l1", "huber"))
    yield Feature(
        "cp, gamma",
        lambda pa, X, R: dense(pa.cp(X, R, loss="gamma")),
        lambda pyttb, X, R: _by_gcp(pyttb, X, R, "GAMMA"),
        "clean",
        "pyttb",
    )
    yield Feature(
        "cp, bernoulli",
        lambda pa, events, R: dense(pa.cp(events, R, loss="bernoulli")),
        lambda pyttb, events, R: _by_gcp(pyttb, events, R, "BERNOULLI_ODDS"),
        "odds",
        "pyttb",
    )


def features() -> Iterator[Feature]:
    """Yield the fits."""
    yield Feature(
        "cp, non-negative",
        lambda pa, X, R: dense(pa.cp(X, R, constraints=pa.NonNegative())),
        lambda tl, X, R: their_cp(tl, "non_negative_parafac_hals", X, R),
        "X",
    )
    yield Feature(
        "cp, multiplicative", None, lambda tl, X, R: their_cp(tl, "non_negative_parafac", X, R), "X"
    )
    yield _constrained("simplex", lambda pa: {1: pa.Simplex()}, simplex={1: 1.0})
    yield _constrained("unimodal", lambda pa: {1: pa.Unimodal()}, unimodality={1: True})
    yield _constrained("monotone", lambda pa: {1: pa.Monotone()}, monotonicity={1: True})
    yield _constrained("l1", lambda pa: {1: pa.L1(1e-3)}, l1_reg={1: 1e-3})
    yield _constrained("smooth", lambda pa: {1: pa.Smooth(1e-3)}, smoothness={1: 1e-3})
    yield Feature(
        "cp, symmetric",
        lambda pa, symmetric, R: dense(pa.cp(symmetric, R, symmetric=True)),
        _power,
        "symmetric",
    )
    yield from _losses()
    yield from _more_constraints()
