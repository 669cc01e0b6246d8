"""Many small tensors in one call, beside loops over them."""

import functools
import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from benchmarks import inputs
from benchmarks.case import Case
from benchmarks.platform import Platform

NAMES = {"cp": "parafac", "tucker": "tucker", "tensor_train": "tensor_train"}


def make(count: int, shape: tuple[int, ...], rank: int) -> tuple[Any, int]:
    rng = np.random.default_rng(0)
    factors = ([rng.normal(size=(size, rank)) for size in shape] for _ in range(count))
    each = (inputs.with_noise(rng, inputs.cp_dense(np.ones(rank), f), 0.1) for f in factors)
    return np.stack(list(each)), rank


def ours(name: str, batch: bool, problem: Any, platform: Platform) -> Callable[[], Any]:
    import polyad as pa

    tensors, fit = platform.put(problem[0]), functools.partial(getattr(pa, name), rank=problem[1])
    if batch:
        return lambda: fit(tensors, batch=True).model.to_dense()
    return lambda: [fit(each).model.to_dense() for each in tensors]


def tensorly(name: str, problem: Any, platform: Platform) -> Callable[[], Any]:
    tl, tensors = inputs.tensorly_on(platform), platform.put(problem[0])
    fit = getattr(tl.decomposition, NAMES[name])
    return lambda: [fit(each, problem[1]).to_tensor() for each in tensors]


def check(problem: Any, answer: Any) -> float:
    errors = map(inputs.relative_error, problem[0], answer)
    return math.fsum(errors) / len(problem[0])


def cases(platform: Platform) -> Iterator[Case]:
    for count, shape, rank in [(1000, (8, 7, 6), 2), (300, (20, 16, 12), 4)]:
        for name in NAMES:
            yield Case(
                f"batch {name} {count} of {inputs.label(shape)} rank {rank}",
                functools.partial(make, count, shape, rank),
                functools.partial(ours, name, True),
                {
                    "TensorLy": functools.partial(tensorly, name),
                    "polyad in a loop": functools.partial(ours, name, False),
                },
                check,
                lambda ours, theirs: ours <= theirs * 1.001,
            )
