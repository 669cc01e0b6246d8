"""Non-negative and masked CP: the time to within 1% of the noise floor.

Every contender is stopped as soon as it gets there. polyad's default stop is timed beside them.
"""

import functools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from benchmarks import inputs
from benchmarks.case import Case, Contender
from benchmarks.platform import Platform


class Problem(NamedTuple):
    """A tensor, where it is observed, a rank, and the error to reach."""

    tensor: Any
    mask: Any
    rank: int
    floor: float


def non_negative(shape: tuple[int, ...], rank: int) -> Problem:
    """Exponential factors with half the entries zero, and noise of variance 0.01."""
    rng = np.random.default_rng(0)
    factors = [rng.exponential(size=(n, rank)) * (rng.random((n, rank)) < 0.5) for n in shape]
    tensor = inputs.cp_dense(np.ones(rank), factors)
    for part in tensor:
        part += 0.1 * rng.standard_normal(part.shape)
    floor = 0.1 * (tensor.size - rank * sum(shape) / 2) ** 0.5 / np.linalg.norm(tensor)
    return Problem(np.maximum(tensor, 0) if len(shape) == 2 else tensor, None, rank, floor)


def masked(shape: tuple[int, ...], rank: int, missing: float, seed: int = 0) -> Problem:
    """Gaussian factors, 1% noise, and entries missing at random."""
    rng = np.random.default_rng(seed)
    clean = inputs.cp_dense(np.ones(rank), [rng.normal(size=(n, rank)) for n in shape])
    tensor, mask = inputs.with_noise(rng, clean, 0.01), rng.random(shape) >= missing
    return Problem(tensor * mask, mask, rank, inputs.relative_error(tensor[mask], clean[mask]))


def check(problem: Problem, answer: Any) -> float:
    """Return the error as a multiple of the floor."""
    where = ... if problem.mask is None else problem.mask
    model = inputs.cp_dense(*answer)
    return inputs.relative_error(problem.tensor[where], model[where]) / problem.floor


def our_fit(problem: Problem, platform: Platform) -> Callable[..., Any]:
    import polyad as pa

    tensor = platform.put(problem.tensor)
    options = {"constraints": pa.NonNegative()} if problem.mask is None else {"mask": problem.mask}

    def call(**stop: Any) -> Any:
        model = pa.cp(tensor, problem.rank, **options, **stop).model
        return model.weights, model.factors

    return call


def ours(problem: Problem, platform: Platform) -> Callable[[], Any]:
    call = our_fit(problem, platform)
    return fewest_iterations(problem, lambda count: platform.get(call(tol=0, max_iter=count)))


def tensorly_until_floor(name: str) -> Contender:
    """Run a few sweeps at a time, until the error that TensorLy reports is at the floor."""

    def contender(problem: Problem, platform: Platform) -> Callable[[], Any]:
        decomposition = inputs.tensorly_on(platform).decomposition
        tensor = platform.put(problem.tensor)
        if name == "hals":
            fit = functools.partial(decomposition.non_negative_parafac_hals, tol=1e-30)
        else:
            fit = functools.partial(
                decomposition.constrained_parafac, non_negative=True, tol_outer=1e-30
            )

        def call() -> Any:
            model, errors = "random", [np.inf]
            while errors[-1] > 1.01 * problem.floor:
                options = {"init": model, "n_iter_max": 3, "random_state": 0, "return_errors": True}
                model, errors = fit(tensor, problem.rank, **options)
            return tuple(model)

        return call

    return contender


def fewest_iterations(problem: Problem, run: Callable[[int], Any]) -> Callable[[], Any]:
    return inputs.fewest_iterations(run, lambda answer: check(problem, answer) <= 1.01)


def tensorly_masked(problem: Problem, platform: Platform) -> Callable[[], Any]:
    parafac = inputs.tensorly_on(platform).decomposition.parafac
    tensor, mask = platform.put([problem.tensor, problem.mask.astype(float)])

    def run(count: int) -> Any:
        options = {"mask": mask, "init": "random", "random_state": 0, "tol": 0}
        return platform.get(tuple(parafac(tensor, problem.rank, count, **options)))

    return fewest_iterations(problem, run)


def pyttb_masked(problem: Problem, platform: Platform) -> Callable[[], Any]:
    import pyttb as ttb
    from pyttb.gcp.handles import Objectives
    from pyttb.gcp.optimizers import LBFGSB

    tensor, mask = ttb.tensor(problem.tensor), ttb.tensor(problem.mask.astype(float))

    def run(count: int) -> Any:
        np.random.seed(0)  # noqa: NPY002
        solver = LBFGSB(maxiter=count, factr=1, pgtol=1e-30)
        model = ttb.gcp_opt(
            tensor, problem.rank, Objectives.GAUSSIAN, solver, mask=mask, printitn=0
        )[0]
        return model.weights, model.factor_matrices

    return fewest_iterations(problem, run)


def scikit_learn(problem: Problem, platform: Platform) -> Callable[[], Any]:
    from sklearn.decomposition import non_negative_factorization

    def run(count: int) -> Any:
        options = {"n_components": problem.rank, "max_iter": count, "tol": 0, "random_state": 0}
        left, right, _ = non_negative_factorization(problem.tensor, **options)
        return np.ones(problem.rank), [left, right.T]

    return fewest_iterations(problem, run)


def cases(platform: Platform) -> Iterator[Case]:
    on_numpy = platform.backend == "numpy"
    case = functools.partial(Case, check=check, accept=lambda ours, theirs: ours <= 1.01)
    default: dict[str, Contender] = {"polyad's default stop": our_fit}
    peers = default | {f"TensorLy {name}": tensorly_until_floor(name) for name in ("hals", "admm")}
    for shape, rank in [
        ((200,) * 3, 40),
        ((500,) * 3, 100),
        ((1000, 500, 200), 100),
        ((90, 70, 40, 12), 9),
    ]:
        make = functools.partial(non_negative, shape, rank)
        yield case(f"non-negative {inputs.label(shape)} rank {rank}", make, ours, peers, target=5)
    for shape, rank in [((4000, 2000), 30), ((500, 300), 10)] if on_numpy else ():
        make = functools.partial(non_negative, shape, rank)
        name = f"nmf {inputs.label(shape)} rank {rank}"
        yield case(name, make, ours, default | {"scikit-learn": scikit_learn}, target=2)
    peers = default | {"TensorLy": tensorly_masked} | ({"pyttb": pyttb_masked} if on_numpy else {})
    for shape, rank, missing, target in [
        ((100,) * 3, 10, 0.9, 10),
        ((100,) * 3, 10, 0.3, 5),
        ((60, 50, 40, 9), 6, 0.6, 1),
    ]:
        name = f"masked {inputs.label(shape)} rank {rank} missing {missing:.0%}"
        yield case(
            name, functools.partial(masked, shape, rank, missing), ours, peers, target=target
        )
