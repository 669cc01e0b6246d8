"""The default CP beside its peers: the time to the noise floor, and to their best of five starts.

Run ``python -m benchmarks.default_cp planted``, ``reliability`` or ``real``.
"""

import argparse
import functools
import logging
import math
import time
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import polyad as pa
from benchmarks import inputs

EXACT = 1e-6  # The floor of data without noise. The peers cannot measure an error far below it.


class Planted(NamedTuple):
    """`cosine` is between all columns of a factor; `spread` is the ratio of the weights."""

    shape: tuple[int, ...]
    rank: int
    cosine: float
    spread: float
    noise: float

    def make(self, seed: int) -> tuple[Any, float]:
        """Return the tensor, and its floor: the error of the truth."""
        rng = np.random.default_rng([seed, *self.shape, self.rank])
        mixing = np.linalg.cholesky(self.cosine + (1 - self.cosine) * np.eye(self.rank)).T
        draws = [rng.normal(size=(size, self.rank)) for size in self.shape]
        bases = [np.linalg.qr(d)[0] if len(d) >= self.rank else d / len(d) ** 0.5 for d in draws]
        clean = inputs.cp_dense(
            np.geomspace(self.spread, 1, self.rank), [b @ mixing for b in bases]
        )
        tensor = inputs.with_noise(rng, clean, self.noise)
        return tensor, max(inputs.relative_error(tensor, clean), EXACT)

    def __str__(self) -> str:
        return (
            f"{inputs.label(self.shape)} rank {self.rank}, cosine {self.cosine:g}, "
            f"spread {self.spread:g}, noise {self.noise:g}"
        )


def suite(seed: int) -> Iterator[Planted]:
    """Draw 24 problems, in which each level of each property occurs equally often."""
    rng = np.random.default_rng(seed)

    def levels(*values: Any) -> Any:
        return rng.permutation(np.resize(values, 24)).tolist()

    cosines = levels(0, 0.5, 0.9, 0.98)
    spreads = levels(1, 10, 100)
    noises = levels(0, 0.001, 0.01, 0.1)
    ranks = [
        *rng.permutation([3, 5, 8, 10, 15, 20, 30, 50] * 2).tolist(),
        3,
        5,
        10,
        20,
        35,
        4,
        7,
        10,
    ]
    for at, rank in enumerate(ranks):
        order, largest = (3, 300) if at < 16 else (4, 70) if at < 21 else (5, 32)
        sizes = np.exp(rng.uniform(np.log(30), np.log(largest), order)).round().astype(int)
        sizes[0] = 30 if rank > 30 else largest if at % 4 == 0 else sizes[0]
        yield Planted(tuple(sizes.tolist()), rank, cosines[at], spreads[at], noises[at])


def error_of(tensor: Any, model: Any) -> float:
    """Return the error of a (weights, factors) pair, by plain NumPy."""
    return inputs.relative_error(tensor, inputs.cp_dense(*model))


def ours(tensor: Any, rank: int, count: int | None = None, **options: Any) -> Any:
    """Run the default method."""
    model = pa.cp(tensor, rank, max_iter=count, **options).model
    return model.weights, model.factors


def timed(call: Callable[[], Any]) -> tuple[float, Any]:
    """Return the least time of a call, which is repeated while that is quick, and its result."""
    times, result = [], None
    time.sleep(0.15)  # The previous contender's threads spin for a while.
    while len(times) < 7 and sum(times) < 0.5:
        began = time.perf_counter()
        result = call()
        times.append(time.perf_counter() - began)
    return min(times), result


def tensorly_to(tensor: Any, rank: int, floor: float, cap: float, **options: Any) -> float:
    """Return the seconds that TensorLy takes to the floor, or the cap."""
    from tensorly.decomposition import parafac

    def call() -> None:
        end = time.perf_counter() + cap

        def done(_: Any, error: Any) -> bool:
            return bool(error <= floor or time.perf_counter() > end)

        try:
            parafac(
                tensor,
                rank,
                10**9,
                tol=1e-300,
                cvg_criterion="abs_rec_error",
                random_state=0,
                callback=done,
                **options,
            )
        except np.linalg.LinAlgError:
            time.sleep(max(end - time.perf_counter(), 0))

    return min(timed(call)[0], cap)


def pyttb_to(tensor: Any, rank: int, floor: float, cap: float) -> float:
    """Return the seconds that pyttb takes to the floor, or the cap."""
    import pyttb as ttb

    rng, data = np.random.default_rng(0), ttb.tensor(tensor)
    start = ttb.ktensor([rng.random((size, rank)) for size in tensor.shape])
    run = functools.partial(ttb.cp_als, data, rank, stoptol=0, printitn=0)
    model, count, end = start, 0, time.perf_counter() + 1.2 * cap
    while time.perf_counter() < end:
        more = 1 + count // 20
        try:
            model, _, facts = run(init=model, maxiters=more)
        except np.linalg.LinAlgError:
            break
        count += more
        if 1 - facts["fit"] <= floor:
            return min(timed(functools.partial(run, init=start, maxiters=count))[0], cap)
    return cap


def planted(seed: int, cap: float) -> None:
    """Time everyone to the floor, on one suite."""
    print("| Problem | polyad, ms | Whole fit | TensorLy | With line search | pyttb | Speed-up |")
    ratios = []
    for problem in suite(seed):
        (tensor, floor), rank = problem.make(seed), problem.rank
        whole, model = timed(functools.partial(ours, tensor, rank))
        call = inputs.fewest_iterations(
            functools.partial(ours, tensor, rank),
            lambda m, t=tensor, f=floor: error_of(t, m) <= f,
            least=0,
        )
        own = min(timed(call)[0], whole) if error_of(tensor, model) <= floor else cap
        peers = [
            tensorly_to(tensor, rank, floor, cap),
            tensorly_to(tensor, rank, floor, cap, init="random", linesearch=True),
            pyttb_to(tensor, rank, floor, cap),
        ]
        ratios.append((min(peers) / own, min(peers) / whole))
        times = (f"{1e3 * each:.1f}" if each < cap else "cap" for each in (own, whole, *peers))
        print(
            f"| {problem} |",
            *(f"{each} |" for each in times),
            f"{ratios[-1][0]:.1f}× |",
            flush=True,
        )
    means, least = np.exp(np.log(ratios).mean(axis=0)), min(ratios)[0]
    print(f"Geometric mean {means[0]:.1f}×, least {least:.2f}×; for whole fits {means[1]:.1f}×")


def reliability(seed: int, suites: int) -> None:
    """Count the default fits that reach the floor, or 1e-12 without noise."""
    misses = []
    for each in range(seed, seed + suites):
        for problem in suite(each):
            tensor, floor = problem.make(each)
            fit = pa.cp(tensor, problem.rank)
            error = error_of(tensor, (fit.model.weights, fit.model.factors))
            misses.append(error > (floor if problem.noise else 1e-12))
            verdict = f"MISSED {error:.3g}" * misses[-1] + " unconverged" * (not fit.converged)
            print(
                f"{problem}: {1e3 * fit.seconds:.1f} ms, {fit.method} {verdict}",
                flush=True,
            )
    print(f"{len(misses) - sum(misses)} of {len(misses)} reach the floor")


def _five_starts(tensor: Any, rank: int) -> dict[str, Callable[[], Any]]:
    import pyttb as ttb
    from tensorly.decomposition import parafac

    def by_tensorly(**options: Any) -> Any:
        return [parafac(tensor, rank, init="random", random_state=s, **options) for s in range(5)]

    def by_pyttb() -> Any:
        np.random.seed(0)  # noqa: NPY002
        models = [ttb.cp_als(ttb.tensor(tensor), rank, printitn=0)[0] for _ in range(5)]
        return [(model.weights, model.factor_matrices) for model in models]

    with_search = functools.partial(by_tensorly, linesearch=True)
    return {"TensorLy": by_tensorly, "TensorLy, line search": with_search, "pyttb": by_pyttb}


def real() -> None:
    """Compare with the lowest error that any peer has in five starts, and with that peer's time."""
    import tensorly

    folder = Path(tensorly.__file__).parent / "datasets" / "data"
    pines, serology = (
        np.load(folder / f"{n}.npy") for n in ("Indian_pines_corrected", "COVID19_data")
    )
    sets = [
        ("amino acids", inputs.amino_acids(), (2, 3, 4, 5)),
        ("serology", serology, (2, 3, 4, 6, 8)),
    ]
    print("| Data, rank | Best peer | Error | ms | polyad, ms | Speed-up | Whole fit | ms |")
    for name, given, ranks in [*sets, ("Indian Pines", pines, (3, 5, 10, 20))]:
        tensor = np.ascontiguousarray(given, float)
        for rank in ranks:
            found = []
            for peer, call in _five_starts(tensor, rank).items():
                seconds, models = timed(call)
                found.append((min(error_of(tensor, model) for model in models), seconds, peer))
            # Of peers that tie, the fastest counts.
            goal = min(found)[0] * (1 + 1e-6)
            seconds, peer = min(each[1:] for each in found if each[0] <= goal)
            run = functools.partial(ours, tensor, rank)
            whole, model = timed(run)
            own, error = math.inf, error_of(tensor, model)
            if error <= goal:
                own = timed(
                    inputs.fewest_iterations(run, lambda m, t=tensor, g=goal: error_of(t, m) <= g)
                )[0]
            print(
                f"| {name}, {rank} | {peer} | {goal:.6f} | {1e3 * seconds:.0f} | {1e3 * own:.1f} | "
                f"{seconds / own:.1f}× | {error:.6f} | {1e3 * whole:.1f} |",
                flush=True,
            )


def starts() -> None:
    """Compare ten starts with one."""
    tensor = Planted((300,) * 3, 3, 0.5, 1, 0.1).make(0)[0]
    for options in ({}, {"method": "als", "init": "random"}):
        one, ten = (
            timed(functools.partial(ours, tensor, 3, starts=n, **options))[0] for n in (1, 10)
        )
        print(f"{options}: one start {1e3 * one:.0f} ms, ten {1e3 * ten:.0f} ms, {ten / one:.2f}×")


def main() -> None:
    """Run one part."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["planted", "reliability", "real", "starts"])
    parser.add_argument("--seed", type=int, default=0, help="of the shapes and of the data")
    parser.add_argument("--suites", type=int, default=5)
    parser.add_argument("--seconds", type=float, default=8, help="cap on a peer")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    logging.disable()
    ours(np.ones((130,) * 3), 2)  # Loads the kernels.
    {
        "planted": functools.partial(planted, options.seed, options.seconds),
        "reliability": functools.partial(reliability, options.seed, options.suites),
        "real": real,
        "starts": starts,
    }[options.part]()


if __name__ == "__main__":
    main()
