"""PARAFAC2, coupled fits, rings and cross interpolation. Every fit runs to its own default stop."""

import functools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from benchmarks import inputs
from benchmarks.case import Case
from benchmarks.platform import Platform


def etch(rank: int) -> tuple[list[Any], int]:
    """Return the normal wafers' 19 sensors, standardised. One very short wafer is left out."""
    from scipy.io import loadmat

    stored = loadmat(inputs.data_file("parafac2/MACHINE_Data.mat"), simplify_cells=True)
    slices = [each[:, 2:] * 1.0 for each in stored["LAMDATA"]["calibration"] if len(each) > 50]
    whole = np.concat(slices)
    return [(each - whole.mean(axis=0)) / whole.std(axis=0) for each in slices], rank


def our_parafac2(problem: Any, platform: Platform) -> Callable[[], Any]:
    import polyad as pa

    slices = platform.put(problem[0])
    return lambda: pa.parafac2(slices, problem[1]).model.to_slices()


def tensorly_parafac2(problem: Any, platform: Platform) -> Callable[[], Any]:
    tl, slices = inputs.tensorly_on(platform), platform.put(problem[0])
    fit = functools.partial(tl.decomposition.parafac2, slices, problem[1], random_state=0)
    return lambda: tl.parafac2_tensor.parafac2_to_slices(fit())


def matcouply(problem: Any, platform: Platform) -> Callable[[], Any]:
    from matcouply.decomposition import parafac2_aoadmm

    return lambda: parafac2_aoadmm(*problem, non_negative={0: True}, random_state=0).to_matrices()


def pair(shape: tuple[int, ...], columns: int, rank: int) -> tuple[list[Any], int]:
    rng = np.random.default_rng(1)
    *factors, last = (rng.normal(size=(size, rank)) for size in (*shape, columns))
    clean = inputs.cp_dense(np.ones(rank), factors), factors[0] @ last.T
    return [inputs.with_noise(rng, each, 0.1) for each in clean], rank


def our_coupled(problem: Any, platform: Platform) -> Callable[[], Any]:
    import polyad as pa

    named = list(zip(platform.put(problem[0]), (["a", "b", "c"], ["a", "d"]), strict=True))
    return lambda: pa.coupled(named, problem[1]).model.to_dense()


def tensorly_coupled(problem: Any, platform: Platform) -> Callable[[], Any]:
    fit = inputs.tensorly_on(platform).decomposition.coupled_matrix_tensor_3d_factorization
    arrays = platform.put(problem[0])
    return lambda: [model.to_tensor() for model in fit(*arrays, problem[1])[:2]]


def ring(shape: tuple[int, ...], rank: int) -> tuple[list[Any], int]:
    rng = np.random.default_rng(1)
    cores = (rng.normal(size=(rank, size, rank)) for size in shape)
    clean = np.trace(functools.reduce(lambda a, b: np.tensordot(a, b, 1), cores), 0, 0, -1)
    return [inputs.with_noise(rng, clean, 0.1)], rank


def our_ring(problem: Any, platform: Platform) -> Callable[[], Any]:
    import polyad as pa

    tensor = platform.put(problem[0][0])
    return lambda: [pa.tensor_ring(tensor, problem[1]).model.to_dense()]


def tensorly_ring(problem: Any, platform: Platform) -> Callable[[], Any]:
    fit, tensor = inputs.tensorly_on(platform).decomposition.tensor_ring_als, problem[0][0]
    tensor = platform.put(tensor)
    return lambda: [fit(tensor, problem[1], ls_solve="normal_eq", random_state=0).to_tensor()]


def joint_error(problem: Any, answer: Any) -> float:
    return inputs.relative_error(*(np.concat(side, axis=None) for side in (problem[0], answer)))


FUNCTIONS = {
    "reciprocal": (lambda at: 1 / (1 + at.sum(axis=1)), [20] * 8),
    "distance": (lambda at: np.sqrt(1 + np.sum(at**2, axis=1)), [16] * 10),
    "ridge": (lambda at: np.exp(-(np.sum(at / 10 - 0.5, axis=1) ** 2)), [10] * 6),
}


def our_cross(function: Any, shape: Any, error: float) -> Any:
    import polyad as pa

    return pa.tt_cross(function, shape, error=error).model.at


def teneva_cross(function: Any, shape: Any, error: float, exact: Any) -> Any:
    """Its validation entries are not counted, though ours are."""
    import teneva

    coords = np.random.default_rng(1).integers(shape, size=(2000, len(shape)))
    checks = {"I_vld": coords, "y_vld": exact(coords), "e_vld": error}
    cores = teneva.cross(function, teneva.rand(shape, 1, seed=0), nswp=30, cache={}, **checks)
    return functools.partial(teneva.get_many, cores)


def counting(peer: bool, problem: Any, platform: Platform) -> Callable[[], Any]:
    (function, shape), error, coords = FUNCTIONS[problem[0]], *problem[1:]
    cross = functools.partial(teneva_cross, exact=function) if peer else our_cross

    def call() -> Any:
        counts = []
        entries = cross(lambda at: counts.append(len(at)) or function(at), shape, error)
        return entries(coords), np.array(sum(counts))

    return call


def evaluations(problem: Any, answer: Any) -> float:
    """Return the count of evaluations, or infinity if the bound is missed on fresh entries."""
    error = inputs.relative_error(FUNCTIONS[problem[0]][0](problem[2]), answer[0])
    return float(answer[1]) if error <= problem[1] else np.inf


def sampled(name: str, error: float) -> tuple[str, float, Any]:
    shape = FUNCTIONS[name][1]
    return name, error, np.random.default_rng(5).integers(shape, size=(5000, len(shape)))


def cases(platform: Platform) -> Iterator[Case]:
    def case(name: str, make: Any, ours: Any, peers: Any, target: float) -> Case:
        return Case(name, make, ours, peers, joint_error, lambda a, b: a <= b * 1.001, target)

    on_numpy = platform.backend == "numpy"
    for rank in (2, 3, 5):
        peers = {"TensorLy": tensorly_parafac2} | ({"matcouply": matcouply} if on_numpy else {})
        make = functools.partial(etch, rank)
        yield case(f"other parafac2 etch rank {rank}", make, our_parafac2, peers, 5)
    for shape, columns, rank in [((50, 40, 30), 20, 5), ((200, 150, 100), 300, 10)]:
        name = f"other coupled {inputs.label(shape)} and {columns} rank {rank}"
        make = functools.partial(pair, shape, columns, rank)
        yield case(name, make, our_coupled, {"TensorLy": tensorly_coupled}, 3)
    for shape, rank in [((12,) * 4, 3), ((30,) * 4, 4), ((100,) * 3, 4), ((8,) * 6, 2)]:
        name, make = (
            f"other ring {inputs.label(shape)} rank {rank}",
            functools.partial(ring, shape, rank),
        )
        yield case(name, make, our_ring, {"TensorLy": tensorly_ring}, 3)
    for name in FUNCTIONS if on_numpy else ():
        for error in (1e-4, 1e-9):
            yield Case(
                f"other cross {name} to {error:g}, evaluations",
                functools.partial(sampled, name, error),
                functools.partial(counting, False),
                {"teneva": functools.partial(counting, True)},
                evaluations,
                lambda ours, theirs: ours <= theirs and ours < np.inf,
            )
