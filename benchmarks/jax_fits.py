"""First and warm fits of JAX arrays on the CPU beside NumPy's, each in a fresh process."""

import concurrent.futures
import multiprocessing
import time

import numpy as np

from benchmarks import inputs

WAYS = ("numpy", "jax", "jax, compiled steps", "jax.jit")
JOBS = ("cp", "als", "non-negative", "tucker", "tensor_train")


def measure(job: str, way: str) -> tuple[float, float, float]:
    """Return the seconds of the first fit and of a warm one, and the error."""
    import jax

    import polyad as pa
    import polyad_backends.jax

    jax.config.update("jax_enable_x64", True)
    polyad_backends.jax.VIEWS = way == "jax"
    rng = np.random.default_rng(0)
    factors = [rng.random((size, 10)) ** 2 for size in (300, 280, 260)]
    tensor = inputs.with_noise(rng, inputs.cp_dense(np.ones(10), factors), 0.05)
    options = {
        "als": {"method": "als", "tol": 0, "max_iter": 30},
        "non-negative": {"constraints": pa.NonNegative()},
    }.get(job, {})

    def fit(x: object) -> object:
        return getattr(pa, job, pa.cp)(x, 10, **options).model

    given, call, seconds = tensor if way == "numpy" else jax.device_put(tensor), fit, []
    call = jax.jit(fit) if way == "jax.jit" else fit
    for _ in range(4):
        began, model = time.perf_counter(), jax.block_until_ready(call(given))
        seconds.append(time.perf_counter() - began)
    return seconds[0], min(seconds[1:]), inputs.relative_error(tensor, np.asarray(model))


if __name__ == "__main__":
    context = multiprocessing.get_context("spawn")
    for job in JOBS:
        with concurrent.futures.ProcessPoolExecutor(1, context, max_tasks_per_child=1) as pool:
            found = [pool.submit(measure, job, way).result() for way in WAYS]
        for way, (first, warm, error) in zip(WAYS, found, strict=True):
            ratio = warm / found[0][1]
            print(
                f"{job}, {way}: first {first:.1f} s, warm {ratio:.2f}x, error {error:.5f}",
                flush=True,
            )
