"""The time of an ALS sweep: a whole call of a fixed number of sweeps, divided by that number."""

import functools
import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from benchmarks import inputs
from benchmarks.case import Case
from benchmarks.platform import Platform


class Problem(NamedTuple):
    """A tensor, the start that every contender takes, and how long to run."""

    tensor: Any
    start: list[Any]
    sweeps: int


def make(shape: tuple[int, ...], rank: int, sweeps: int, kind: str, dtype: str) -> Problem:
    rng = np.random.default_rng(0)
    if kind == "amino":
        tensor = inputs.amino_acids()
    else:
        factors = [inputs.gaussian(rng, (size, rank), dtype) for size in shape]
        tensor = inputs.with_noise(rng, inputs.cp_dense(np.ones(rank, dtype), factors), 0.1)
        tensor = np.asarray(tensor, order="F" if kind == "fortran" else "C")
    return Problem(tensor, [inputs.gaussian(rng, (size, rank), dtype) for size in shape], sweeps)


def ours(problem: Problem, platform: Platform) -> Callable[[], Any]:
    import polyad as pa

    tensor, start = platform.put(problem.tensor), pa.CPTensor(None, platform.put(problem.start))

    def call() -> Any:
        fit = pa.cp(tensor, start.rank, method="als", init=start, tol=0, max_iter=problem.sweeps)
        return fit.model.weights, fit.model.factors

    return call


def tensorly(problem: Problem, platform: Platform) -> Callable[[], Any]:
    tl, rank = inputs.tensorly_on(platform), problem.start[0].shape[1]
    tensor = platform.put(np.ascontiguousarray(problem.tensor))

    def call() -> Any:
        start = platform.put([np.ones(rank, problem.tensor.dtype), problem.start])
        options = {"n_iter_max": problem.sweeps, "tol": 0, "init": tl.cp_tensor.CPTensor(start)}
        return tuple(tl.decomposition.parafac(tensor, rank, **options))

    return call


def pyttb(problem: Problem, platform: Platform) -> Callable[[], Any]:
    import pyttb as ttb

    tensor, rank = ttb.tensor(problem.tensor), problem.start[0].shape[1]
    start = ttb.ktensor([factor.astype(float) for factor in problem.start])

    def call() -> Any:
        options = {"maxiters": problem.sweeps, "stoptol": 0, "printitn": 0, "init": start}
        model = ttb.cp_als(tensor, rank, **options)[0]
        return model.weights, model.factor_matrices

    return call


def check(problem: Problem, answer: Any) -> float:
    return inputs.relative_error(problem.tensor, inputs.cp_dense(*answer))


# Shape, rank, kind, and the target on NumPy.
CASES = [
    ((5, 201, 61), 3, "amino", 2),
    ((300,) * 3, 10, "", 3),
    ((300,) * 3, 50, "", 3),
    ((70,) * 4, 20, "", 5),
    ((28,) * 5, 20, "", 5),
    ((300,) * 3, 10, "fortran", 1),
    ((300,) * 3, 10, "float32", 1),
    ((150,) * 3, 10, "complex128", 1),
    ((256,) * 3, 24, "", 1),
    ((100,) * 3, 7, "", 1),
    ((6, 5, 4), 2, "", 1),
    ((30,) * 3, 40, "", 1),
    ((3000, 2000), 20, "", 1),
    ((5, 1500, 1500), 30, "", 1),
    ((1500, 1500, 3), 12, "", 1),
    ((100000, 10, 10), 8, "", 1),
    ((10, 100000, 10), 20, "", 1),
    ((10, 10, 100000), 8, "fortran", 1),
    ((512, 3, 3, 512), 64, "", 1),
    ((4,) * 10, 5, "", 5),
]


def cases(platform: Platform) -> Iterator[Case]:
    for shape, rank, kind, target in CASES:
        size = math.prod(shape)
        sweeps = 20 if size > 2 * 10**6 else 100
        dtype = np.dtype(kind if kind[:5] in ("float", "compl") else "float64")
        on_numpy, real = platform.backend == "numpy", dtype.kind == "f"
        passes = 1.5 if len(shape) == 3 else 2
        yield Case(
            name=f"cp-sweep {inputs.label(shape)} rank {rank} {kind}".strip(),
            make=functools.partial(make, shape, rank, sweeps, kind, dtype.name),
            ours=ours,
            peers={"TensorLy": tensorly} | ({"pyttb": pyttb} if on_numpy and real else {}),
            check=check,
            accept=lambda ours, theirs: ours <= theirs * 1.001,
            target=target if on_numpy else 2,
            repeats=sweeps,
            work=(passes * (2 if real else 8) * size * rank, passes * size * dtype.itemsize),
            dtype=dtype.name,
        )
