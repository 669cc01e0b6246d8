"""Scripts for TensorLy, run with only their import changed."""

import functools
import importlib
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from benchmarks import inputs
from benchmarks.case import Case
from benchmarks.cases.others import etch, joint_error
from benchmarks.platform import Platform


def masked_cp(tl: Any, X: Any, mask: Any) -> Any:
    weights, factors = tl.decomposition.parafac(X, rank=8, mask=mask, init="random", random_state=0)
    return [tl.cp_to_tensor((weights, factors))]


def non_negative_cp(tl: Any, X: Any) -> Any:
    model, _ = tl.decomposition.non_negative_parafac_hals(X, rank=10, return_errors=True)
    return [tl.cp_to_tensor(model)]


def tucker(tl: Any, X: Any) -> Any:
    core, factors = tl.decomposition.tucker(X, rank=[30, 30, 20])
    return [tl.tucker_to_tensor((core, factors))]


def convolution(tl: Any, weight: Any) -> Any:
    tl.set_backend("pytorch")
    (core, factors), _ = tl.decomposition.partial_tucker(
        tl.tensor(weight), rank=[128, 128], modes=[0, 1]
    )
    return [tl.to_numpy(tl.tenalg.multi_mode_dot(core, factors, modes=[0, 1]))]


def train(tl: Any, X: Any) -> Any:
    return [tl.tt_to_tensor(tl.decomposition.tensor_train(X, rank=12))]


def parafac2(tl: Any, *slices: Any) -> Any:
    model = tl.decomposition.parafac2(list(slices), 3, nn_modes=[0], random_state=0)
    return tl.parafac2_tensor.parafac2_to_slices(model)


def planted(shape: tuple[int, ...], rank: int, positive: bool = False, missing: float = 0) -> Any:
    rng = np.random.default_rng(2)
    factors = [
        rng.random((n, rank)) ** 3 if positive else rng.normal(size=(n, rank)) for n in shape
    ]
    tensor = inputs.with_noise(rng, inputs.cp_dense(0.93 ** np.arange(rank), factors), 0.1)
    return [tensor, 1.0 * (rng.random(shape) > missing)] if missing else [tensor]


SCRIPTS: dict[str, tuple[Any, Callable[[], Any]]] = {
    "masked cp 120x100x80": (masked_cp, lambda: planted((120, 100, 80), 8, missing=0.3)),
    "non-negative cp 150x120x100": (non_negative_cp, lambda: planted((150, 120, 100), 10, True)),
    "tucker 256x256x100": (tucker, lambda: planted((256, 256, 100), 50)),
    "convolution 512x512x3x3 in torch": (
        convolution,
        lambda: [planted((512, 512, 3, 3), 300)[0].astype("float32")],
    ),
    "tt 14^6": (train, lambda: planted((14,) * 6, 12)),
    "parafac2 etch": (parafac2, lambda: etch(3)[0]),
}


def run(package: str, script: Any, problem: Any, platform: Platform) -> Callable[[], Any]:
    return functools.partial(script, importlib.import_module(package), *problem)


def check(problem: Any, answer: Any) -> float:
    return joint_error([problem[: len(answer)]], answer)


def cases(platform: Platform) -> Iterator[Case]:
    for name, (script, make) in SCRIPTS.items() if platform.backend == "numpy" else ():
        ours, peer = (
            functools.partial(run, each, script) for each in ("polyad.compat.tensorly", "tensorly")
        )
        yield Case(
            f"script {name}", make, ours, {"TensorLy": peer}, check, lambda a, b: a <= b * 1.001, 3
        )
