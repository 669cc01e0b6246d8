"""The time to a peer's loss on real counts, and to the noise in a completion.

Each peer runs until it stops, or for a number of iterations by which its loss nearly has. The
stochastic ones get a rate ten times their default, and pygenten small fused batches.
"""

import functools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from benchmarks import inputs
from benchmarks.case import Case
from benchmarks.entries import Entries, counts
from benchmarks.platform import Platform


def cp_apr(problem: Entries, platform: Platform, iterations: int, starts: int) -> Callable[[], Any]:
    import pyttb as ttb

    def fit(seed: int) -> Any:
        start = ttb.ktensor(problem.start(seed))
        model = ttb.cp_apr(tensor, problem.rank, maxiters=iterations, printitn=0, init=start)[0]
        return model.weights, model.factor_matrices

    tensor = problem.for_pyttb()
    return lambda: [fit(seed) for seed in range(1, starts + 1)]


def pyttb_adam(problem: Entries, platform: Platform, iterations: int) -> Callable[[], Any]:
    import pyttb as ttb
    from pyttb.gcp.handles import Objectives
    from pyttb.gcp.optimizers import Adam

    tensor = problem.for_pyttb()

    def call() -> Any:
        np.random.seed(0)  # noqa: NPY002
        adam = Adam(rate=0.01, max_iters=iterations, epoch_iters=100, printitn=0)
        model = ttb.gcp_opt(tensor, problem.rank, Objectives.POISSON, adam, printitn=0)[0]
        return [(model.weights, model.factor_matrices)]

    return call


def genten_adam(problem: Entries, platform: Platform, iterations: int) -> Callable[[], Any]:
    pygenten, tensor = problem.for_genten()
    options = {"loss_function_type": "poisson", "rate": 0.01, "gcp_seed": 1, "fuse": True}
    options |= {"sampling_type": pygenten.GCP_Sampling.SemiStratified}
    options |= {"num_samples_nonzeros_grad": 2000, "num_samples_zeros_grad": 2000}
    options |= {"maxiters": iterations, "epoch_iters": 100, "printitn": 0}

    def call() -> Any:
        model = pygenten.make_ttb_ktensor(pygenten.gcp_sgd(tensor, rank=problem.rank, **options)[0])
        return [(model.weights, model.factor_matrices)]

    return call


def deviance(problem: Entries, models: Any) -> float:
    return float(np.median([problem.deviance(model) for model in models]))


def _loss_of(peer: Any, problem: Entries, platform: Platform) -> float:
    return deviance(problem, peer(problem, platform)())


def to_their_loss(
    problem: Entries, platform: Platform, method: str, peers: Any, starts: int
) -> Any:
    import multiprocessing
    from concurrent.futures import ProcessPoolExecutor

    import polyad as pa

    # In another process, since pygenten binds the threads of its own to one core.
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        goal = min(pool.submit(_loss_of, peer, problem, platform).result() for peer in peers)

    def run(count: int) -> Any:
        tensor, seeds = problem.for_polyad(platform), range(1, starts + 1)
        inits = [pa.CPTensor(None, problem.start(seed)) for seed in seeds] or ["auto"]
        options = {"loss": "poisson", "method": method, "max_iter": count}
        models = (pa.cp(tensor, problem.rank, init=init, **options).model for init in inits)
        return [(model.weights, model.factors) for model in models]

    run(1)
    return inputs.fewest_iterations(
        run, lambda found: deviance(problem, platform.get(found)) <= goal
    )


def planted() -> tuple[Entries, Entries]:
    """Return 0.1% of a tensor with 10% noise, and other entries in units of that noise."""
    rng, shape = np.random.default_rng(0), (1000,) * 3
    factors = [rng.normal(size=(size, 10)) for size in shape]
    coords = np.stack(np.unravel_index(rng.choice(10**9, 1_100_000, replace=False), shape), 1)
    clean = Entries(coords, None, shape, 10).fitted(np.ones(10), factors)
    values = clean / (0.1 * clean.std()) + rng.normal(size=len(clean))
    return tuple(
        Entries(coords[s], values[s], shape, 10) for s in (slice(10**6), slice(10**6, None))
    )


def completion(problem: Any, platform: Platform, method: str) -> Callable[[], Any]:
    import polyad as pa

    def call() -> Any:
        model = pa.cp(problem[0].for_polyad(platform, "missing"), 10, method=method).model
        return model.weights, model.factors

    return call


def cases(platform: Platform) -> Iterator[Case]:
    # Enron has many local minima, so the median of several starts is compared.
    for name, exact, count, stochastic in (
        ("enron_monthly", 100, 7, (30, 60)),
        ("oslo_bike", 10, 1, (30, 150)),
    ):
        apr = {"pyttb": functools.partial(cp_apr, iterations=exact, starts=count)}
        adams = {
            "pyttb": functools.partial(pyttb_adam, iterations=stochastic[0]),
            "pygenten": functools.partial(genten_adam, iterations=stochastic[1]),
        }
        for label, method, peers, starts, target in (
            ("poisson", "auto", apr, count, 10),
            ("sgd", "sgd", adams, 0, 3),
        ):
            yield Case(
                f"{label} {name} rank 10",
                functools.partial(counts, name, 10),
                functools.partial(
                    to_their_loss, method=method, peers=list(peers.values()), starts=starts
                ),
                peers,
                deviance,
                accept=lambda ours, theirs: ours <= theirs * 1.005,
                target=target,
            )
    for method in ("als", "sgd"):
        yield Case(
            f"sparse-completion 1000^3 by {method}",
            planted,
            functools.partial(completion, method=method),
            {},
            lambda problem, answer: float(np.std(problem[1].fitted(*answer) - problem[1].values)),
            accept=lambda ours, theirs: ours < 1.03,
        )
