"""The time of a sweep over sparse data, and of preparing that data."""

import functools
import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from benchmarks import inputs
from benchmarks.case import Case
from benchmarks.entries import Entries, power_law
from benchmarks.platform import Platform

SWEEPS = 30


def ours(problem: Entries, platform: Platform, threads: Any = None, **options: Any) -> Any:
    from threadpoolctl import threadpool_limits

    import polyad as pa

    tensor = problem.for_polyad(platform)
    start = pa.CPTensor(None, platform.put(problem.start()))
    options = {"method": "als", "init": start, "tol": 0, "max_iter": SWEEPS} | options
    threadpool_limits(threads)

    def call() -> Any:
        model = pa.cp(tensor, problem.rank, **options).model
        return model.weights, model.factors

    return call


def non_negative(problem: Entries, platform: Platform, method: str) -> Callable[[], Any]:
    import polyad as pa

    return ours(problem, platform, method=method, constraints=pa.NonNegative())


def baseline(problem: Entries, platform: Platform) -> Callable[[], Any]:
    """Multiply a sparse matrix of the same entries by a factor, once for each mode."""
    from scipy.sparse import csr_array

    matrices, order = [], len(problem.shape)
    for mode, size in enumerate(problem.shape):
        rows, columns = problem.coords[:, mode], problem.coords[:, (mode + 1) % order]
        by_row = np.lexsort((columns, rows))
        starts = np.searchsorted(rows[by_row], np.arange(size + 1)).astype(np.int32)
        parts = (problem.values[by_row], columns[by_row].astype(np.int32), starts)
        matrices.append(csr_array(parts, (size, problem.shape[(mode + 1) % order])))
    factors = problem.start()

    def call() -> Any:
        for _ in range(SWEEPS):
            for mode, matrix in enumerate(matrices):
                matrix @ factors[(mode + 1) % order]
        return ()

    return call


def pyttb(problem: Entries, platform: Platform) -> Callable[[], Any]:
    import pyttb as ttb

    tensor, start = problem.for_pyttb(), ttb.ktensor(problem.start())

    def call() -> Any:
        options = {"maxiters": SWEEPS, "stoptol": 0, "printitn": 0, "init": start}
        model = ttb.cp_als(tensor, problem.rank, **options)[0]
        return model.weights, model.factor_matrices

    return call


def genten(problem: Entries, platform: Platform) -> Callable[[], Any]:
    pygenten, tensor = problem.for_genten()
    import pyttb as ttb

    def call() -> Any:
        start = pygenten.make_gt_ktensor(ttb.ktensor(problem.start()), copy=True)
        options = {"maxiters": SWEEPS, "tol": 0, "printitn": 0, "init": start}
        model = pygenten.make_ttb_ktensor(pygenten.cp_als(tensor, rank=problem.rank, **options)[0])
        return model.weights, model.factor_matrices

    return call


def from_scratch(problem: Entries, platform: Platform, sweeps: int) -> Callable[[], Any]:
    import polyad as pa

    def call() -> Any:
        options = {"method": "als", "init": "random", "tol": 0, "max_iter": sweeps}
        pa.cp(problem.for_polyad(platform), problem.rank, **options)
        return ()

    return call


def prepare(problem: Entries, platform: Platform) -> Callable[[], Any]:
    return lambda: problem.for_polyad(platform)._prepared.shape[:0]


def check(problem: Entries, answer: Any) -> float:
    return problem.relative_error(answer) if answer else math.nan


SHAPES = {
    (46952, 46951, 1592): 740_000,
    (183, 24, 1140, 1717): 3_100_000,
    (12092, 9184, 28818): 5_000_000,
}


def cases(platform: Platform) -> Iterator[Case]:
    def case(name: str, make: Any, ours: Any, peers: Any, target: float, **more: Any) -> Case:
        more = {"accept": lambda ours, theirs: ours <= theirs * 1.001, "repeats": SWEEPS} | more
        return Case(name, make, ours, peers, check, target=target, **more)

    on_numpy, anything = platform.backend == "numpy", lambda ours, theirs: True
    for shape, count in SHAPES.items():
        for rank in (16, 50, 7, 33):
            make = functools.partial(power_law, shape, count, rank)
            name = f"{inputs.label(shape)} rank {rank}"
            if on_numpy:
                peers = {"SciPy": baseline, "polyad on all threads": ours}
                yield case(
                    f"sparse-thread {name}", make, functools.partial(ours, threads=1), peers, 1
                )
            if rank == 16:
                yield case(f"sparse-genten {name}", make, ours, {"pygenten": genten}, 4)
                yield case(f"sparse-pyttb {name}", make, ours, {"pyttb": pyttb}, 20)
        make = functools.partial(power_law, shape, count, 1)
        name = f"sparse-prepare {inputs.label(shape)}, a million entries"
        yield case(name, make, prepare, {}, 1, accept=anything, repeats=count / 1e6)
    shape = next(iter(SHAPES))
    peers = {
        "polyad unconstrained": ours,
        "polyad admm": functools.partial(non_negative, method="admm"),
    }
    yield case(
        f"sparse-non-negative {inputs.label(shape)} rank 30",
        functools.partial(power_law, shape, SHAPES[shape], 30),
        functools.partial(non_negative, method="auto"),
        peers,
        1,
    )
    for millions in (5, 15, 50):
        make = functools.partial(power_law, (12092, 9184, 28818), millions * 10**6, 16, False)
        name, run = f"sparse-scale {millions} million", functools.partial(from_scratch, sweeps=5)
        yield case(name, make, run, {}, 1, accept=anything, repeats=1)
