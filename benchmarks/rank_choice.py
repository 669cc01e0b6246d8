"""How often `select_rank` advises the true rank of planted problems with noise and holes."""

import sys
import time
import warnings

import numpy as np

import polyad as pa
from benchmarks import inputs


def problem(rng: np.random.Generator) -> tuple[np.ndarray, int, str]:
    """Return a tensor, its rank, and a description."""
    rank, order = int(rng.integers(1, 7)), int(rng.choice([3, 3, 3, 4]))
    shape = rng.integers(8, 40 if order == 3 else 16, order)
    noise, holes = rng.choice([0.02, 0.1, 0.3, 0.5]), rng.choice([0.05, 0.2, 0.5])
    kind = rng.choice(["gaussian", "positive", "collinear"])
    factors = [rng.normal(size=(size, rank)) for size in shape]
    if kind == "positive":
        factors = [rng.random((size, rank)) ** 2 for size in shape]
    if kind == "collinear":
        factors = [each + rng.normal(size=(len(each), 1)) for each in factors]
    clean = inputs.cp_dense(rng.uniform(1, 3, rank), factors)
    tensor = inputs.with_noise(rng, clean, noise)
    tensor[rng.random(tensor.shape) < holes] = np.nan
    return tensor, rank, f"{inputs.label(shape.tolist())} {kind}, noise {noise}, holes {holes}"


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    generator, right = np.random.default_rng(int(sys.argv[1]) if sys.argv[1:] else 0), 0
    for _ in range(20):
        (tensor, rank, text), began = problem(generator), time.perf_counter()
        choice = pa.select_rank(tensor, 8)
        right += choice.rank == rank
        print(f"{text}: true {rank}, advised {choice.rank}, {time.perf_counter() - began:.1f} s")
        if choice.rank != rank:
            print(choice)
    print(f"{right} of 20")
