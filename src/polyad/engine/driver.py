"""The only outer loop in the library."""

import contextlib
import contextvars
import dataclasses
import math
import os
import sys
import time
import warnings
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, Protocol, TypeVar

import numpy as np

from polyad.algebra.arguments import as_count, as_number
from polyad.backend import Array, arrays_in, map_arrays, with_arrays
from polyad.data.base import Data
from polyad.data.staged import is_staged
from polyad.engine.fit import Fit, M
from polyad.engine.progress import Progress
from polyad.engine.staged import deliver_staged, run_staged
from polyad.engine.stopping import Advance, Monitor
from polyad.errors import ConvergenceWarning, FitWarning

State = TypeVar("State")
HANDOVER = "another method takes over"
SETTLED = "the last iterations gained far less than noise would give"
HALTED = "the callback returned True"
_MOST_HELD = 2**24
_MIN_REPLAYED_STEPS = 10  # A shorter fit cannot amortize recording its step as a graph.
_QUIET = contextvars.ContextVar("quiet", default=False)
Callback = Callable[[Fit[Any]], object]


class Solver(Protocol[State, M]):
    """One iterative method, as a frozen record of its options."""

    @property
    def name(self) -> str:
        """The name that `Fit.method` gives."""

    def init(self, data: Any, start: M) -> State:
        """Return the state before the first step."""

    def step(self, data: Any, state: State) -> tuple[State, Advance]:
        """Take a step. It is pure: no branch on a value, no host transfer, no input changed."""

    def model(self, state: State) -> M:
        """Return the model of a state."""


@dataclasses.dataclass(frozen=True)
class Controls:
    """The options that every iterative fit takes."""

    tol: float | None = None
    max_iter: int | None = None
    progress: bool | None = None
    callback: Callback | None = None
    exacting: bool = False  # Whether a derivative will need the minimum more closely.
    began: float = dataclasses.field(default_factory=time.perf_counter)

    def __post_init__(self) -> None:
        if self.tol is not None:
            as_number(self.tol, "tol", below=1)
        if self.max_iter is not None:
            as_count(self.max_iter, "max_iter", 0)
        if self.progress not in (None, True, False):
            raise TypeError(f"progress must be True, False or None; got {self.progress!r}")
        if self.callback is not None and not callable(self.callback):
            raise TypeError(f"callback must be a function of a Fit; got {self.callback!r}")

    def for_rule(self, rule: object) -> "Controls":
        """Return the usual controls where there is no derivative, but only the reason why not."""
        return dataclasses.replace(self, exacting=False) if isinstance(rule, str) else self

    def refuse(self, method: str, **others: object) -> None:
        """Refuse the options of iteration, for a method that does not iterate."""
        options: dict[str, object] = {"tol": self.tol, "max_iter": self.max_iter, **others}
        options[getattr(self.callback, "option", "callback")] = self.callback
        for name, value in options.items():
            if value is not None:
                raise ValueError(f"{method} does not iterate, so it takes no {name}; leave it out")


def precision(data: Data) -> float:
    """Return the machine epsilon of the data's dtype."""
    return float(data.backend.xp.finfo(data.like.dtype).eps)


def _step(solver: Solver[State, M], data: Data, state: State) -> tuple[State, Advance]:
    return solver.step(data, state)


def _prepare_step(
    solver: Any, data: Data, count: int, *, is_replayable: bool
) -> Callable[..., tuple[Any, Advance]]:
    """Return the step function in its fastest form for a fit of at most `count` steps."""
    if getattr(solver, "eager", False):
        return _step
    if is_replayable and count >= _MIN_REPLAYED_STEPS and getattr(data, "is_replayable", True):
        return data.backend.stepper(_step, data.like)
    return data.backend.compile(_step)


def _find_stand_in(data: Data, start: Any) -> Any:
    """Return `Backend.stand_in` for the largest array of a fit whose data can be converted."""
    if not (arrays := arrays_in(data)):
        return None
    largest = max(arrays + arrays_in(start), key=lambda array: math.prod(array.shape))
    return data.backend.stand_in(largest)


def _steps(
    step: Callable[..., tuple[Any, Advance]],
    solver: Any,
    data: Data,
    state: Any,
    count: int,
    feed: Callable[[Any], Any] | None,
) -> Iterator[tuple[Any, Advance]]:
    """Yield each step's state and report. On a device, several steps start before one is read."""
    backend = data.backend
    stride, taken = 1 if feed else backend.steps_between_reads(data.like), 0
    while taken < count and stride == 1:
        state, advance = step(solver, data if feed is None else feed(data), state)
        yield state, advance
        taken += 1
    while taken < count:
        # Steps past the end are wasted, and each state is held until it is read.
        held = sum(math.prod(array.shape) for array in arrays_in(state))
        states, advances = list[Any](), list[Advance]()
        for _ in range(min(stride, 1 + taken // 3, 1 + _MOST_HELD // held, count - taken)):
            state, advance = step(solver, data, state)
            states, advances = [*states, state], [*advances, advance]
        yield from zip(
            states, with_arrays(advances, backend.read(arrays_in(advances))), strict=True
        )
        taken += len(states)


def drive(
    solver: Solver[Any, M],
    data: Data,
    start: M,
    controls: Controls,
    *,
    tol: float,
    max_iter: int,
    native: bool = False,
    feed: Callable[[Any], Any] | None = None,
    watch: Callable[[list[float], Advance, Callable[[], M]], str | None] | None = None,
) -> Fit[M]:
    """Run a solver until it converges or is stopped, on and for the unit-norm data.

    `tol` and `max_iter` are the method's defaults, for where the caller gave none. A `native`
    solver calls the user's code, and so must see the arrays of the user's library. A `feed` gives
    each step its own sample of the data. `watch` sees the errors, the last
    step and a way to the model; it may give a reason to stop unconverged, `SETTLED` or `HANDOVER`.
    """
    eps = precision(data)
    tol, max_iter = (min(tol, 1e-12), 4 * max_iter) if controls.exacting else (tol, max_iter)
    tol = max(tol, 8 * eps) if controls.tol is None else float(controls.tol)
    max_iter = max_iter if controls.max_iter is None else int(controls.max_iter)
    if is_staged(data):
        return run_staged(solver, data, start, tol, max_iter)
    conversions = None if native else _find_stand_in(data, start)
    if conversions is not None:
        solver, data, start = map_arrays(conversions[0], (solver, data, start))
    state, history, monitor = solver.init(data, start), list[float](), Monitor(tol, eps)

    def so_far(converged: bool, reason: str) -> Fit[M]:
        seconds = time.perf_counter() - controls.began
        error = history[-1] if history else math.nan
        model = solver.model(state)
        model = model if conversions is None else model._mapped(conversions[1])
        return Fit(model, error, converged, reason, np.array(history), seconds, solver.name)

    converged, expected = False, tol == 0
    reason = f"reached max_iter={max_iter}"
    step = _prepare_step(solver, data, max_iter, is_replayable=not native and feed is None)
    bar = Progress(controls.progress, solver.name, max_iter)
    try:
        for iteration, (after, advance) in enumerate(
            _steps(step, solver, data, state, max_iter, feed), 1
        ):
            verdict = monitor.observe(advance, lambda: data.loss(solver.model(after)))  # noqa: B023
            if not math.isfinite(monitor.loss):
                reason, expected = f"iteration {iteration} gave non-finite values", False
                break
            state = after
            history.append(math.sqrt(max(monitor.loss, 0)))
            bar.update(iteration, history[-1])
            halt = controls.callback and controls.callback(rescaled(so_far(False, "running"), data))
            converged = verdict is not None
            if isinstance(halt, bool | np.bool_) and halt:
                reason, expected = HALTED, True
                break
            if verdict is not None:
                reason = getattr(solver, "verdict", verdict)
                break
            if watch and (cause := watch(history, advance, lambda: solver.model(after))):  # noqa: B023
                reason, expected, converged = cause, cause == HANDOVER, cause == SETTLED
                break
    except KeyboardInterrupt:
        reason, expected = "interrupted", False
    finally:
        bar.close()
    fit = so_far(converged, reason)
    if not (converged or expected):
        advice = "raise max_iter, or continue with init=fit.model"
        advice = advice if reason.startswith(("reached", "inter")) else "try another start or rank"
        fit = noted(fit, [ConvergenceWarning(f"the fit has not converged ({reason}); {advice}")])
    return fit


def was_stopped(fit: Fit[Any]) -> bool:
    """Return whether the user has ended a fit."""
    return fit.reason in (HALTED, "interrupted")


def inner(fit: Fit[M]) -> Fit[M]:
    """Return a fit that only serves another. Ctrl-C within it ends that one too."""
    if fit.reason == "interrupted":
        raise KeyboardInterrupt
    return fit


def continued(fit: Fit[M], run: Callable[[Controls, M], Fit[M]], controls: Controls) -> Fit[M]:
    """Return a fit carried on by ``run(controls, model)``, within what is left of `max_iter`."""
    left = None if controls.max_iter is None else controls.max_iter - fit.iterations

    def joined(later: Fit[M]) -> Fit[M]:
        return dataclasses.replace(later, history=np.append(fit.history, later.history))

    def callback(later: Fit[M]) -> object:
        return controls.callback and controls.callback(joined(later))

    own = dataclasses.replace(controls, max_iter=left, callback=controls.callback and callback)
    return joined(run(own, fit.model))


def rescaled(fit: Fit[M], data: Data) -> Fit[M]:
    """Return a fit of the unit-norm data as a fit of the caller's data."""
    return dataclasses.replace(fit, model=fit.model.scaled(data.scale))


def noted(fit: Fit[M], notes: Iterable[FitWarning]) -> Fit[M]:
    """Return a fit with more warnings."""
    return fit._with(warnings=(*fit.warnings, *notes))


def failed(fit: Fit[M], reason: str, advice: str | None = None) -> Fit[M]:
    """Return a fit as not converged, with a warning."""
    note = ConvergenceWarning(f"{reason}; {advice}" if advice else reason)
    return noted(fit._with(converged=False, reason=reason), [note])


def kept_by(model: M, part: Array, method: str, data: Data) -> Fit[M]:
    """Return the direct fit of a projection of the data, whose norm is all in one part."""
    if is_staged(data):
        return direct(model, method)
    return direct(model, method, data.energy - float(data.backend.dot(part, part)))


def direct(model: M, method: str, loss: float = math.nan) -> Fit[M]:
    """Return the fit of a method that does not iterate, with an estimate of its loss if known."""
    return Fit(model, math.sqrt(max(loss, 0)), True, "computed directly", np.empty(0), 0.0, method)


def deliver(fit: Fit[M], data: Data, began: float, *, bound: float | None = None) -> Fit[M]:
    """Make sure of a fit's error, restore the data's scale, and raise the fit's warnings.

    `bound` is the error that the caller asked for.
    """
    if is_staged(data):
        return deliver_staged(fit, data)
    doubt = 100 * precision(data)
    if not fit.error**2 > 1000 * doubt or abs(fit.error**2 - (bound or 0) ** 2) < doubt:
        error = math.sqrt(data.loss(fit.model))
        history = np.append(fit.history[:-1], error)[: fit.iterations]
        fit = dataclasses.replace(fit, error=error, history=history)
    if bound is not None and fit.error > bound:
        reason = f"the error of {fit.error:.3g} misses the bound of {bound:g}"
        at_floor = fit.error < 1000 * precision(data)
        advice = "this precision allows no less" if at_floor else "raise the rank, or leave it out"
        fit = failed(fit, reason, advice)
    if fit.loss_name == "gaussian" and fit.converged and fit.error > 1.001:
        reason = "the model is further from the data than zero is"
        fit = failed(fit, reason, "try another method or start")
    if fit.loss_name == "gaussian":
        residual = fit.error * data.scale
        fit = dataclasses.replace(fit, loss=residual * residual * data.heaviest)
    fit = dataclasses.replace(rescaled(fit, data), seconds=time.perf_counter() - began)
    announce(fit.warnings)
    return fit


def announce(notes: Iterable[Warning]) -> None:
    """Raise warnings, at the line of the caller outside the library."""
    for note in () if _QUIET.get() else notes:
        warnings.warn(note, stacklevel=_callers_level())


@contextlib.contextmanager
def quietly() -> Iterator[None]:
    """Leave the warnings of this thread's fits in their `Fit`, without raising them."""
    token = _QUIET.set(True)
    try:
        yield
    finally:
        _QUIET.reset(token)


def _callers_level() -> int:
    """Return the stack level, as seen from the function that asks, of the first outside caller."""
    package, level = str(Path(__file__).parents[1]), 1
    frame: Any = sys._getframe(1)
    while frame.f_back is not None and frame.f_code.co_filename.startswith(package + os.sep):
        frame, level = frame.f_back, level + 1
    return level
