"""Running a case: each contender in a process of its own, taking turns, under caps."""

import contextlib
import dataclasses
import logging
import math
import multiprocessing
import os
import time
import warnings
from multiprocessing.connection import Connection
from typing import Any

import psutil

from benchmarks.case import Case, UnavailableError
from benchmarks.cases import all_cases
from benchmarks.platform import Platform

OURS = "polyad"
_SPAWN = multiprocessing.get_context("spawn")


@dataclasses.dataclass(frozen=True)
class Caps:
    """Seconds and bytes that a call may take, and how often to time it after its first call."""

    seconds: float = 120.0
    memory: float = 12e9
    rounds: int = 5


def _serve(pipe: Connection, name: str, contender: str, platform: Platform) -> None:
    """Time one contender each time the parent asks."""
    warnings.simplefilter("ignore")
    logging.disable()
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
    try:
        case = all_cases(platform)[name]
        problem = case.make()
        call = {OURS: case.ours, **case.peers}[contender](problem, platform)
        pipe.send({})
        while True:
            checked = pipe.recv()
            before, began = platform.memory_in_use(), time.perf_counter()
            answer = platform.get(call())
            seconds = time.perf_counter() - began
            reply = {"seconds": seconds, "peak_bytes": platform.peak_memory() - before}
            pipe.send(reply)
            pipe.send({"error": float(case.check(problem, answer))} if checked else {})
    except (UnavailableError, ImportError) as error:
        pipe.send({"failure": f"unavailable: {error}"})
    except Exception as error:
        pipe.send({"failure": f"{type(error).__name__}: {error}"[:200]})


class _Child:
    def __init__(self, name: str, contender: str, platform: Platform, caps: Caps) -> None:
        self._pipe, theirs = _SPAWN.Pipe()
        self._process = _SPAWN.Process(target=_serve, args=(theirs, name, contender, platform))
        self._process.start()
        theirs.close()
        self._caps = caps
        self.runs: list[dict[str, float]] = []
        self.facts: dict[str, Any] = {}

    def reply(self, seconds: float = 600) -> dict[str, Any]:
        deadline = time.perf_counter() + seconds
        while not self._pipe.poll(0.2):
            if time.perf_counter() > deadline:
                return self._fail(f"over {seconds:g} s", capped_at=seconds)
            if psutil.Process(self._process.pid).memory_info().rss > self._caps.memory:
                return self._fail(f"over {self._caps.memory / 1e9:g} GB")
        try:
            message: dict[str, Any] = self._pipe.recv()
        except EOFError:
            return self._fail("crashed")
        return self._fail(message["failure"]) if "failure" in message else message

    def run(self) -> None:
        # A call that takes this long varies little, and first-call costs vanish in it.
        if "failure" in self.facts or sum(run["seconds"] for run in self.runs) > 10:
            return
        time.sleep(0.15)  # The previous contender's threads spin for a while.
        self._pipe.send(not self.runs)
        if run := self.reply(self._caps.seconds):
            self.runs.append(run)
            self.facts.update(self.reply())

    def _fail(self, failure: str, **more: float) -> dict[str, Any]:
        self.facts.update(failure=failure, **more)
        self.close()
        return {}

    def close(self) -> None:
        self._process.kill()
        self._process.join()

    def summary(self, repeats: int) -> dict[str, Any]:
        if not self.runs:
            return self.facts
        return self.facts | {
            "seconds": min(run["seconds"] for run in self.runs) / repeats,
            "first_call_seconds": self.runs[0]["seconds"],
            "peak_bytes": max(run["peak_bytes"] for run in self.runs[1:] or self.runs),
        }


def measure_limits(platform: Platform) -> dict[str, float]:
    """Return the machine's limits. On the CPU they are NumPy's, whatever the backend."""
    with _SPAWN.Pool(1) as pool:
        return pool.apply((Platform() if platform.device == "cpu" else platform).limits)


def run_case(
    case: Case, platform: Platform, caps: Caps, limits: dict[str, float]
) -> dict[str, Any]:
    """Time every contender of a case, and compare them."""
    children = {name: _Child(case.name, name, platform, caps) for name in (OURS, *case.peers)}
    try:
        for child in children.values():
            child.reply()
        for _ in range(caps.rounds + 1):
            for child in children.values():
                child.run()
    finally:
        for child in children.values():
            child.close()
    return compare(case, {n: child.summary(case.repeats) for n, child in children.items()}, limits)


def run_here(
    case: Case, platform: Platform, caps: Caps, limits: dict[str, float]
) -> dict[str, Any]:
    """Time the contenders in this process: quick, but without caps or a figure for memory."""
    problem, results = case.make(), {}
    logging.disable()
    for name, contender in {OURS: case.ours, **case.peers}.items():
        times: list[float] = []
        try:
            with warnings.catch_warnings(action="ignore"), contextlib.redirect_stdout(None):
                # A first call may import or compile. It stands alone only for a slow peer's fit.
                again = name.startswith(OURS) or results[OURS].get("seconds", 1) < 1e-3
                call, long = contender(problem, platform), math.inf if again else 2
                while (
                    len(times) <= 10 * caps.rounds + 1 and sum(times) < (0.25, long)[len(times) < 2]
                ):
                    began = time.perf_counter()
                    answer = platform.get(call())
                    times.append(time.perf_counter() - began)
            results[name] = {"seconds": min(times) / case.repeats, "first_call_seconds": times[0]}
            results[name] |= {"error": float(case.check(problem, answer)), "peak_bytes": math.nan}
        except Exception as error:
            results[name] = {"failure": f"{type(error).__name__}: {error}"[:200]}
    return compare(case, results, limits)


def compare(case: Case, results: dict[str, Any], limits: dict[str, float]) -> dict[str, Any]:
    """Return the ratios of a case. A peer stopped by the time cap counts at that cap."""
    record = {"case": case.name, "target": case.target, "contenders": results}
    ours = results[OURS]
    if "failure" in ours:
        return record
    times = {
        name: peer.get("seconds") or peer["capped_at"] / case.repeats
        for name, peer in results.items()
        if not name.startswith(OURS) and ("seconds" in peer or "capped_at" in peer)
    }
    errors = [results[name].get("error", math.inf) for name in times] or [math.inf]
    errors = [math.inf if math.isnan(error) else error for error in errors]
    record["right"] = all(case.accept(ours["error"], error) for error in errors)
    if times and record["right"]:
        record["fastest_peer"] = min(times, key=times.__getitem__)
        record["speedup"] = min(times.values()) / ours["seconds"]
    if case.work is not None:
        rate = limits["float32" if case.dtype in ("float32", "complex64") else "float64"]
        least = max(case.work[0] / rate, case.work[1] / limits["bandwidth"])
        record["over_limit"] = ours["seconds"] / least
    return record
