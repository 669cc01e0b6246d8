"""Data in blocks, on a cluster of local processes: ``python -m benchmarks.cluster JOB``."""

import argparse
import os
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import dask.array as da
import distributed
import numpy as np
import psutil
import zarr

import polyad as pa
from benchmarks import inputs


def _client(workers: int, memory: str) -> Any:
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "silence_logs": 40}
    return distributed.Client(
        n_workers=workers, threads_per_worker=1, memory_limit=memory, **options
    )


def _factors(shape: tuple[int, ...], rank: int, seed: int = 0) -> list[Any]:
    rng = np.random.default_rng(seed)
    return [rng.random((size, rank)) - 0.25 for size in shape]


def _planted(shape: tuple[int, ...], chunks: Any, rank: int, noise: float) -> Any:
    """Return a Dask array of low rank with noise, which is made block by block."""
    factors = _factors(shape, rank)
    deviation = noise * float(pa.CPTensor(None, factors).norm()) / np.sqrt(np.prod(shape))

    def block(block_info: Any) -> Any:
        place = block_info[None]["array-location"]
        values = inputs.cp_dense(
            np.ones(rank), [f[a:b] for f, (a, b) in zip(factors, place, strict=True)]
        )
        values += np.random.default_rng(place).uniform(-1, 1, values.shape) * (3**0.5 * deviation)
        return values

    return da.map_blocks(
        block, chunks=da.core.normalize_chunks(chunks, shape), meta=np.empty((0,) * len(shape))
    )


def _bytes_read(client: Any) -> int:
    return sum(client.run(lambda: psutil.Process().io_counters().read_chars).values())


def _peak_memory() -> int:
    lines = Path("/proc/self/status").read_text(encoding="ascii").splitlines()
    return 1024 * int(next(line for line in lines if line.startswith("VmHWM")).split()[1])


def stored(folder: Path) -> None:
    """Fit a Zarr store of 6 GB with two workers of 1 GB, and count the reads."""
    shape, rank, path = (1000, 1000, 750), 10, folder / "planted.zarr"
    truth = pa.CPTensor(None, _factors(shape, rank))
    with _client(2, "1GB") as client:
        if not path.exists():
            store = zarr.create_array(
                path, shape=shape, chunks=(200, 200, 250), dtype="f8", compressors=None
            )
            _planted(shape, store.chunks, rank, 0.1).store(store, lock=False)
        workers = client.run(os.getpid)
        for fit in (pa.cp, pa.tucker, pa.tensor_train):
            before, began = _bytes_read(client), time.perf_counter()
            result = fit(zarr.open_array(path, mode="r"), rank)
            seconds, reads = time.perf_counter() - began, (_bytes_read(client) - before) / 6e9
            rows = np.random.default_rng(1).integers(shape, size=(10**5, 3))
            off = inputs.relative_error(truth.at(rows), result.model.at(rows))
            peak = max(client.run(_peak_memory).values())
            print(
                f"{fit.__name__}: {seconds:.1f} s, {reads:.2f} reads, error {result.error:.6f}, "
                f"{off:.1e} from the truth; peaks of {peak / 1e6:.0f} MB "
                f"in a worker and {_peak_memory() / 1e6:.0f} MB in the client; "
                f"{'no' if client.run(os.getpid) == workers else 'SOME'} restarts",
                flush=True,
            )


def _sweep(
    data: Any, rank: int, count: int = 8, gauge: Callable[[], float] = time.perf_counter
) -> float:
    """Return what a gauge counts in a sweep: the median over pairs, as they alternate."""
    marks: list[float] = []
    start = pa.CPTensor(None, _factors(data.shape, rank, 1))
    pa.cp(
        data,
        rank,
        method="als",
        init=start,
        tol=0,
        max_iter=count + 1,
        callback=lambda _: marks.append(gauge()),
    )
    return float(np.median(np.diff(marks[::2]))) / 2


def held(folder: Path) -> None:
    """Time a sweep over eight blocks, in one piece and on one and two workers."""
    for shape, rank in [((480, 480, 480), 16), ((640, 640, 640), 32), ((800, 800, 800), 32)]:
        data = _planted(shape, tuple(size // 2 for size in shape), rank, 0.1)
        whole = data.compute()
        times = {"in memory": _sweep(whole, rank)}
        del whole
        times["local scheduler"] = _sweep(data, rank)
        for workers in (1, 2):
            with _client(workers, f"{16 // workers}GB"):
                times[f"{workers} worker(s)"] = _sweep(data, rank)
        print(
            f"{inputs.label(shape)} rank {rank}, blocks of {data.nbytes / 8e6:.0f} MB:",
            ", ".join(f"{name} {seconds * 1e3:.0f} ms" for name, seconds in times.items()),
            f"; {times['2 worker(s)'] / times['in memory']:.2f}× the time in memory, "
            f"{times['1 worker(s)'] / times['2 worker(s)']:.2f}× as fast as one",
            flush=True,
        )


def traffic(folder: Path) -> None:
    """Count the bytes on the loopback interface in a sweep, beside the formula."""
    with _client(2, "4GB"):
        for shape, chunks, rank in [
            ((3000, 2000, 20), (1500, 1000, 10), 8),
            ((3000, 2000, 20), (1500, 1000, 10), 32),
            ((4000, 100, 100), (500, 100, 100), 32),
        ]:
            data = _planted(shape, chunks, 4, 0.1)
            moved = _sweep(data, rank, 6, lambda: psutil.net_io_counters(True)["lo"].bytes_sent)
            formula = 2 * 2 * len(shape) * sum(shape) * rank * 8
            print(f"{shape} rank {rank}: {moved / 1e6:.2f} MB, formula {formula / 1e6:.2f}")


def main() -> None:
    """Run one job."""
    jobs = {job.__name__: job for job in (stored, held, traffic)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("job", choices=jobs)
    parser.add_argument("--folder", type=Path, help="where to keep the store between runs")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        jobs[options.job](options.folder or Path(folder))


if __name__ == "__main__":
    main()
