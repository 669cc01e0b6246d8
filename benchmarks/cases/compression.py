"""Tucker and TT-SVD: the time to the same error."""

import functools
from collections.abc import Callable, Iterator
from importlib import resources
from typing import Any, NamedTuple

import numpy as np

from benchmarks import inputs
from benchmarks.case import Case, Contender
from benchmarks.platform import Platform


class Problem(NamedTuple):
    """A tensor, and the rank or the error to compress it to."""

    tensor: Any
    rank: int | None
    error: float | None


def tucker_dense(core: Any, factors: Any) -> Any:
    for factor in factors:
        core = np.tensordot(core, factor, (0, 1))
    return core


def train_dense(*cores: Any) -> Any:
    return functools.reduce(lambda a, b: np.tensordot(a, b, 1), cores)[0, ..., 0]


def make(model: str, shape: Any, rank: int | None, error: float | None, kind: str) -> Problem:
    rng = np.random.default_rng(0)
    if kind == "pines":
        path = resources.files("tensorly") / "datasets/data/Indian_pines_corrected.npy"
        return Problem(np.load(str(path)).astype(float), rank, error)
    if rank is None:
        # A smooth function, whose singular values fall steadily.
        grids = np.meshgrid(*(np.linspace(0, 1, n) for n in shape), indexing="ij", sparse=True)
        weights = rng.uniform(1, 20, len(shape))
        return Problem(1 / (1 + sum(map(np.multiply, weights, grids))), rank, error)
    if model == "tucker":
        factors = [rng.normal(size=(size, rank)) for size in shape]
        clean = tucker_dense(rng.normal(size=(rank,) * len(shape)), factors)
    else:
        ranks = [1, *[rank] * (len(shape) - 1), 1]
        clean = train_dense(
            *(rng.normal(size=s) for s in zip(ranks, shape, ranks[1:], strict=False))
        )
    tensor = inputs.with_noise(rng, clean.astype("float32" if kind == "float32" else float), 0.05)
    return Problem(np.asarray(tensor, order="F" if kind == "fortran" else "C"), rank, error)


def our_tucker(method: str) -> Contender:
    def contender(problem: Problem, platform: Platform) -> Callable[[], Any]:
        import polyad as pa

        tensor = platform.put(problem.tensor)

        def call() -> Any:
            model = pa.tucker(tensor, problem.rank, error=problem.error, method=method).model
            return model.core, model.factors

        return call

    return contender


def tensorly_tucker(problem: Problem, platform: Platform) -> Callable[[], Any]:
    tl, tensor = inputs.tensorly_on(platform), platform.put(np.ascontiguousarray(problem.tensor))
    return lambda: tuple(tl.decomposition.tucker(tensor, [problem.rank] * tensor.ndim))


def pyttb_tucker(name: str) -> Contender:
    def contender(problem: Problem, platform: Platform) -> Callable[[], Any]:
        import pyttb as ttb

        tensor = ttb.tensor(problem.tensor)
        ranks = problem.rank and [problem.rank] * tensor.ndims

        def call() -> Any:
            if name == "hosvd":
                model = ttb.hosvd(tensor, problem.error or 0, verbosity=0, ranks=ranks)
            else:
                model = ttb.tucker_als(tensor, ranks, printitn=0)[0]
            return model.core.data, model.factor_matrices

        return call

    return contender


def our_train(problem: Problem, platform: Platform) -> Callable[[], Any]:
    import polyad as pa

    tensor = platform.put(problem.tensor)
    return lambda: pa.tensor_train(tensor, problem.rank, error=problem.error).model.cores


def tensorly_train(svd: str) -> Contender:
    def contender(problem: Problem, platform: Platform) -> Callable[[], Any]:
        tl = inputs.tensorly_on(platform)
        tensor = platform.put(np.ascontiguousarray(problem.tensor))
        return lambda: tl.decomposition.tensor_train(tensor, problem.rank, svd=svd).factors

    return contender


def teneva(problem: Problem, platform: Platform) -> Callable[[], Any]:
    import teneva

    # Its bound is absolute, and holds for each truncation.
    tensor = np.ascontiguousarray(problem.tensor)
    bound = (problem.error or 0) * np.linalg.norm(tensor) / (tensor.ndim - 1) ** 0.5
    return lambda: teneva.svd(tensor, bound, problem.rank or 1e12)


def tntorch(problem: Problem, platform: Platform) -> Callable[[], Any]:
    import tntorch as tn
    import torch

    torch.set_default_dtype(torch.float64)
    tensor = torch.from_numpy(np.ascontiguousarray(problem.tensor))

    def call() -> Any:
        train = tn.Tensor(tensor)
        train.round_tt(problem.error or 1e-14, problem.rank, "eig" if problem.rank else "svd")
        return train.cores

    return call


def case(
    model: str, title: str, row: tuple[Any, ...], ours: Any, peers: Any, target: float
) -> Case:
    shape, rank, error, kind = row
    dense = tucker_dense if model == "tucker" else train_dense
    goal = f"rank {rank}" if rank else f"error {error:g}"
    return Case(
        name=f"{title} {inputs.label(shape)} {goal} {kind}".strip(),
        make=functools.partial(make, model, *row),
        ours=ours,
        peers=peers,
        check=lambda problem, answer: inputs.relative_error(problem.tensor, dense(*answer)),
        accept=lambda ours, theirs: ours <= (error or theirs * 1.0005),
        target=target,
    )


PINES = ((145, 145, 200), 20, None, "pines")
TUCKER = [
    ((300,) * 3, 20, None, ""),
    ((50,) * 4, 10, None, ""),
    PINES,
    ((200,) * 3, 20, None, "float32"),
    ((1000, 120, 60), 12, None, "fortran"),
]
TRAIN = [
    ((300,) * 3, 20, None, ""),
    ((50,) * 4, 10, None, ""),
    ((2,) * 24, 16, None, ""),
    ((12,) * 6, 20, None, ""),
    PINES,
    ((30, 7, 40, 9, 50), 12, None, "fortran"),
]
TIGHT = [((300,) * 3, None, 1e-12, ""), ((2,) * 24, None, 1e-12, ""), ((12,) * 6, None, 1e-12, "")]


def cases(platform: Platform) -> Iterator[Case]:
    on_numpy, auto = platform.backend == "numpy", our_tucker("auto")
    for row in TUCKER:
        yield case(
            "tucker", "tucker", row, auto, {"TensorLy": tensorly_tucker}, 20 if on_numpy else 5
        )
        if on_numpy:
            yield case("tucker", "hooi", row, auto, {"pyttb": pyttb_tucker("tucker_als")}, 3)
            peers = {"pyttb": pyttb_tucker("hosvd")}
            yield case("tucker", "st-hosvd", row, our_tucker("st-hosvd"), peers, 3)
    others = {"teneva": teneva, "tntorch": tntorch} if on_numpy else {}
    for row in TRAIN:
        peers = {"TensorLy": tensorly_train("truncated_svd"), **others}
        yield case("tt", "tt", row, our_train, peers, 15 if on_numpy else 5)
        if on_numpy:
            peers = {"TensorLy": tensorly_train("randomized_svd")}
            yield case("tt", "tt-sketching-peer", row, our_train, peers, 1)
    for row in TIGHT if on_numpy else ():
        yield case("tt", "tt", row, our_train, others, 2)
