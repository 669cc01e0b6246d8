"""Count the operations that torch dispatches, and the values that the host reads.

Usage: python -m benchmarks.gpu.counts [cuda]
"""

import contextlib
import sys
import warnings
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple
from unittest import mock

import numpy as np
import torch
from torch.utils._python_dispatch import TorchDispatchMode

import polyad as pa
from polyad_backends.torch import TorchBackend

_WITHOUT_LAUNCH = {"_unsafe_view", "empty", "empty_like", "new_empty"}
_STATUS_READS = {"_local_scalar_dense", "_linalg_eigh", "_linalg_svd", "nonzero"}
STEP_COUNTS = (2, 4)  # Too few for a graph, and an even difference, since sweeps alternate.


class Counts(NamedTuple):
    """All operations, those that launch a kernel as views do not, and the values transferred."""

    operations: float
    launches: float
    values_read: float


class _Counter(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()
        self.operation_count = 0
        self.launch_count = 0
        self.read_count = 0

    def __torch_dispatch__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None):
        name = function.__name__.partition(".")[0]
        self.read_count += name in _STATUS_READS
        self.operation_count += 1
        self.launch_count += not (function.is_view or name in _WITHOUT_LAUNCH)
        return function(*args, **(kwargs or {}))


@contextlib.contextmanager
def _observe(owner: Any, name: str, observer: Callable[..., None]) -> Iterator[None]:
    method = getattr(owner, name)

    def notify_and_call(*arguments: Any) -> Any:
        observer(*arguments)
        return method(*arguments)

    with mock.patch.object(owner, name, notify_and_call):
        yield


def count_call(call: Callable[[], Any]) -> Counts:
    """Return the counts of one call, with no graph replayed."""
    counter = _Counter()

    def count_launch(*_: Any) -> None:
        counter.operation_count += 1
        counter.launch_count += 1

    def count_transfer(_: Any, array: Any) -> None:
        counter.read_count += array.numel()

    with (
        _observe(type(TorchBackend.launcher), "enqueue", count_launch),
        _observe(TorchBackend, "to_numpy", count_transfer),
        mock.patch("polyad_backends.cuda.graphs.MIN_SCAN_LENGTH", np.inf),
        warnings.catch_warnings(action="ignore"),
        counter,
    ):
        call()
    return Counts(counter.operation_count, counter.launch_count, counter.read_count)


def count_step(function: Callable[..., Any], *arguments: Any, **options: Any) -> Counts:
    """Return the counts of one step, as the difference between fits of two lengths."""
    short, long = (
        count_call(lambda n=n: function(*arguments, init="random", tol=0, max_iter=n, **options))
        for n in STEP_COUNTS
    )
    return Counts(*(np.subtract(long, short) / np.diff(STEP_COUNTS)).tolist())


def print_counts(device: str) -> None:
    """Print a table of the counts of each solver's step on 300³, and of sparse preparation."""
    rng = np.random.default_rng(0)
    dense = torch.asarray(1.0 + rng.poisson(2, (300,) * 3), device=device)
    coords = torch.asarray(rng.integers(300, size=(10**6, 3)), device=device)
    entries = (coords, torch.asarray(rng.random(10**6), device=device), dense.shape)
    sparse, listed = pa.SparseTensor(*entries), pa.SparseTensor(*entries, "missing")
    nonnegative = {"constraints": pa.NonNegative(), "method": pa.HALS(passes=2)}
    steps = {
        "ALS": (pa.cp, dense, 10, {"method": "als"}),
        "HALS, rank 10": (pa.cp, dense, 10, nonnegative),
        "HALS, rank 40": (pa.cp, dense, 40, nonnegative),
        "AO-ADMM": (pa.cp, dense, 10, {"constraints": pa.NonNegative(), "method": "admm"}),
        "Masked ALS": (pa.cp, dense, 10, {"mask": dense > 1, "method": "als"}),
        "Gauss-Newton": (pa.cp, dense, 10, {"method": "gauss-newton"}),
        "L-BFGS": (pa.cp, dense, 10, {"method": "lbfgs"}),
        "Poisson": (pa.cp, dense, 10, {"loss": "poisson"}),
        "Gamma": (pa.cp, dense, 10, {"loss": "gamma"}),
        "Huber": (pa.cp, dense, 10, {"loss": "huber"}),
        "SGD epoch": (pa.cp, dense, 10, {"method": "sgd"}),
        "HOOI": (pa.tucker, dense, 10, {}),
        "Sparse ALS": (pa.cp, sparse, 10, {"method": "als"}),
        "Sparse Poisson": (pa.cp, sparse, 10, {"loss": "poisson"}),
        "Sparse completion": (pa.cp, listed, 10, {"method": "als"}),
    }

    def print_row(name: str, counts: Counts) -> None:
        print(f"| {name} | {' | '.join(f'{count:,.0f}' for count in counts)} |", flush=True)

    print("| Step | Operations | Launches | Values read |\n|---|---|---|---|")
    for name, (function, data, rank, options) in steps.items():
        function(data, rank, init="random", tol=0, max_iter=0, **options)  # Prepares the data.
        print_row(name, count_step(function, data, rank, **options))
    preparation = count_call(lambda: pa.SparseTensor(*entries)._prepared.with_orders())
    print_row("Preparing 10⁶ entries", preparation)


if __name__ == "__main__":
    print_counts(*sys.argv[1:] or ["cuda"])
