"""Estimators beside TensorLy's: a fit, and then the prediction or projection of test samples.

TensorLy runs twice: with its defaults, and stopped at the first iteration whose test error is
within 1% of ours, which no user could know.
"""

import functools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from benchmarks import inputs
from benchmarks.case import Case
from benchmarks.platform import Platform

# The samples' shape, the rank, and the correlation of neighbouring entries or components.
SIZES = {
    "small": ((400, 16, 16), 2, 0.0),
    "large": ((2000, 24, 16, 8), 4, 0.0),
    "correlated": ((1500, 40, 30), 3, 0.5),
}
SLACK = 1.01


def correlated(values: Any, axis: int, correlation: float) -> Any:
    lags = np.arange(values.shape[axis])
    root = np.linalg.cholesky(correlation ** abs(lags[:, None] - lags))
    return np.ascontiguousarray(np.moveaxis(np.tensordot(values, root, (axis, 1)), -1, axis))


def planted(shape: tuple[int, ...], rank: int, correlation: float, latent: bool) -> tuple[Any, ...]:
    """Return training samples and targets, and a quarter as many for the test, with 10% noise."""
    rng, count = np.random.default_rng(3), shape[0] + shape[0] // 4
    factors, weights = [rng.normal(size=(n, rank)) for n in shape[1:]], 0.8 ** np.arange(rank)
    if latent:
        scores = rng.normal(size=(count, rank))
        scores, *factors = (correlated(each, 1, correlation) for each in (scores, *factors))
        X = inputs.with_noise(rng, inputs.cp_dense(weights, [scores, *factors]), 0.1)
        y = scores.sum(axis=1)
    else:
        X = rng.normal(size=(count, *shape[1:]))
        for axis in range(1, X.ndim) if correlation else ():
            X = correlated(X, axis, correlation)
        y = np.tensordot(X, inputs.cp_dense(weights, factors), X.ndim - 1)
    y = inputs.with_noise(rng, y, 0.1)
    return X[: shape[0]], y[: shape[0]], X[shape[0] :], y[shape[0] :]


def ours(name: str, rank: int, problem: Any, platform: Platform) -> Callable[[], Any]:
    from polyad import estimators

    X, y, new, _ = problem
    if name not in ("CP", "Tucker"):
        return lambda: [getattr(estimators, name)(rank).fit(X, y).predict(new)]

    def run() -> Any:
        model = getattr(estimators, name)(rank).fit(X)
        return [model.transform(new), *model.factors_]

    return run


def by_tensorly(name: str, rank: int, problem: Any, **options: Any) -> Any:
    import tensorly as tl

    X, y, new, _ = problem
    modes, options = list(range(1, X.ndim)), {"random_state": 0, **options}
    if name == "CP":
        factors = tl.decomposition.parafac(X, rank, **options).factors[1:]
        patterns = tl.tenalg.khatri_rao(factors)
        return [new.reshape(len(new), -1) @ np.linalg.pinv(patterns).T, *factors]
    if name == "Tucker":
        (_, factors), _ = tl.decomposition.partial_tucker(X, [rank] * len(modes), modes, **options)
        return [tl.tenalg.multi_mode_dot(new, factors, modes, transpose=True), *factors]
    kind = getattr(tl.regression, name.replace("NPLS", "CP_PLSR"))
    ranks = [rank] * len(modes) if name == "TuckerRegressor" else rank
    return [kind(ranks, verbose=0, **options).fit(X, y).predict(new)]


def check(name: str, problem: Any, answer: Any) -> float:
    (found, *factors), (new, targets) = answer, problem[2:]
    if not factors:
        return inputs.relative_error(targets, found.ravel())
    if name == "CP":
        return inputs.relative_error(new, inputs.cp_dense(np.ones(found.shape[1]), answer))
    rebuilt = found.reshape(-1, *(factor.shape[1] for factor in factors))
    for factor in factors:
        rebuilt = np.tensordot(rebuilt, factor, (1, 1))
    return inputs.relative_error(new, rebuilt)


def default(name: str, rank: int, problem: Any, platform: Platform) -> Callable[[], Any]:
    return functools.partial(by_tensorly, name, rank, problem)


def stopped(name: str, rank: int, problem: Any, platform: Platform, **options: Any) -> Any:
    goal = SLACK * check(name, problem, ours(name, rank, problem, platform)())
    return inputs.fewest_iterations(
        lambda count: by_tensorly(name, rank, problem, n_iter_max=count, **options),
        lambda answer: check(name, problem, answer) <= goal,
        seconds=3,
    )


def cases(platform: Platform) -> Iterator[Case]:
    for size, (shape, rank, correlation) in SIZES.items() if platform.backend == "numpy" else ():
        for name in ("CPRegressor", "TuckerRegressor", "NPLS", "CP", "Tucker"):
            peers = {"TensorLy": default, "TensorLy, stopped": stopped}
            if name == "CP":  # Its default start alone takes longer than a fit from a random one.
                del peers["TensorLy, stopped"]
            if name in ("CP", "Tucker"):
                peers["TensorLy, random start, stopped"] = functools.partial(stopped, init="random")
            yield Case(
                f"estimator {name} {size} {inputs.label(shape)}",
                functools.partial(
                    planted, shape, rank, correlation, not name.endswith("Regressor")
                ),
                functools.partial(ours, name, rank),
                {label: functools.partial(peer, name, rank) for label, peer in peers.items()},
                functools.partial(check, name),
                lambda a, b: a <= b * SLACK,
                3,
            )
