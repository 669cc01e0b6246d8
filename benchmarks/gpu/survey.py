"""Timing the survey's cases on one library, in a process of its own."""

import contextlib
import gc
import signal
import time
import traceback
import warnings
from collections.abc import Callable, Iterator, Sequence
from multiprocessing.connection import Connection
from typing import Any, NamedTuple

import numpy as np

import polyad as pa
from benchmarks.gpu.cases import CASES
from benchmarks.gpu.inputs import Inputs
from benchmarks.inputs import tensorly_on
from benchmarks.platform import Platform

MAX_REPEAT_COUNT = 5
MAX_REPEAT_SECONDS = 0.4


class Timing(NamedTuple):
    """The least time of a call and the relative error of its fit, or why it failed."""

    seconds: float = np.nan
    error: float = np.nan
    failure: str | None = None


class _Timeout(BaseException):
    """Not an `Exception`, so that no library catches it."""


@contextlib.contextmanager
def _limit_time(seconds: float) -> Iterator[None]:
    def raise_timeout(*_: Any) -> None:
        raise _Timeout

    signal.signal(signal.SIGALRM, raise_timeout)
    signal.setitimer(signal.ITIMER_REAL, seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)


def time_call(
    platform: Platform, call: Callable[[Any], Any], data: Any, repeat_count: int, timeout: float
) -> Timing:
    """Time ``call(data)``, up to the transfer of one array of its result to the host."""
    times: list[float] = []
    try:
        with _limit_time(timeout):
            while len(times) < repeat_count and sum(times) < MAX_REPEAT_SECONDS:
                start = time.perf_counter()
                result = call(data)
                is_fit = isinstance(result, pa.Fit)
                platform.get(result.model.arrays[-1] if is_fit else result)
                times.append(time.perf_counter() - start)
    except _Timeout:
        return Timing(failure=f"over {timeout:g} s")
    except Exception as error:
        traceback.print_exc(limit=-4)
        return Timing(failure=type(error).__name__)
    return Timing(min(times), float(np.max(platform.get(result.error))) if is_fit else np.nan)


def release_memory(platform: Platform) -> None:
    """Return cached device memory, for the other processes that share the card."""
    gc.collect()
    if platform.backend == "cupy":
        platform.library.get_default_memory_pool().free_all_blocks()
    elif platform.backend == "torch":
        platform.library.cuda.empty_cache()


def time_cases(
    inputs: Inputs, names: Sequence[str], repeat_count: int, timeout: float
) -> dict[str, list[Timing]]:
    """Return polyad's timing for each case, and then TensorLy's where a GPU library has one."""
    platform, timings = inputs.platform, {}
    for name in names:
        create_input, *calls = CASES[name]
        data = create_input(inputs)
        timings[name] = [
            time_call(platform, call, data, repeat_count, timeout)
            for call in (calls[:1] if platform.backend == "numpy" else calls)
            if call is not None
        ]
        del data
        release_memory(platform)
    return timings


def serve_timings(
    connection: Connection, inputs: Inputs, names: Sequence[str], timeout: float
) -> None:
    """Send the times of the first calls, which compile, and then, on request, the warm times."""
    warnings.simplefilter("ignore")
    tensorly_on(inputs.platform)
    connection.send(time_cases(inputs, names, 1, timeout))
    connection.recv()
    connection.send(time_cases(inputs, names, MAX_REPEAT_COUNT, timeout))
