"""How good the defaults' answers are, where no peer is run. The error column holds the figure."""

import functools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from benchmarks import inputs
from benchmarks.case import Case
from benchmarks.cases import constrained
from benchmarks.platform import Platform


def traffic(city: str, missing: float) -> tuple[Any, Any]:
    """Return a traffic tensor and the entries kept, by the published protocol."""
    from scipy.io import loadmat

    tensor = loadmat(inputs.data_file(f"traffic/{city}/tensor.mat"))["tensor"].astype(float)
    if city == "birmingham":
        draws = loadmat(inputs.data_file(f"traffic/{city}/random_tensor.mat"))["random_tensor"]
    else:
        draws = np.random.RandomState(1000).rand(*tensor.shape)
    return tensor, np.round(draws + 0.5 - missing) == 1


def complete(problem: Any, platform: Platform) -> Callable[[], Any]:
    import polyad as pa

    tensor, kept = platform.put([problem[0], problem[1] & (problem[0] > 0)])
    return lambda: pa.complete(tensor, 30, mask=kept).model.to_dense()


def hidden_rmse(problem: Any, answer: Any) -> float:
    tensor, kept = problem
    return float(np.sqrt(np.mean((answer - tensor)[~kept & (tensor > 0)] ** 2)))


def twenty_problems(missing: float) -> list[constrained.Problem]:
    return [constrained.masked((100,) * 3, 10, missing, seed) for seed in range(100, 120)]


def fit_each(problems: Any, platform: Platform) -> Callable[[], Any]:
    calls = [constrained.our_fit(problem, platform) for problem in problems]
    return lambda: [call(seed=seed) for seed, call in enumerate(calls)]


def failures(problems: Any, answers: Any) -> float:
    return sum(constrained.check(*pair) > 1.01 for pair in zip(problems, answers, strict=True))


def cases(platform: Platform) -> Iterator[Case]:
    for city, missing, most in [("hangzhou", 0.4, 30), ("birmingham", 0.3, 18.91)]:
        name = f"complete {city}, RMSE under {most}"
        make = functools.partial(traffic, city, missing)
        yield Case(name, make, complete, {}, hidden_rmse, lambda ours, _, most=most: ours < most)
    for missing in (0.9, 0.3):
        name = f"seeds of 20 that miss the floor, missing {missing:.0%}"
        make = functools.partial(twenty_problems, missing)
        yield Case(name, make, fit_each, {}, failures, lambda ours, _: ours <= 1, repeats=20)
