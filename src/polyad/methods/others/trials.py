"""What the iterative fits of the other models share: starts, a search on a core, and the call."""

import dataclasses
import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from polyad.data.dense import Dense
from polyad.data.intake import AnyData, gaps
from polyad.data.masked import Masked, reordered
from polyad.data.sparse import Entries
from polyad.engine.driver import Controls, deliver, drive, inner, noted, precision
from polyad.engine.fit import Fit, M
from polyad.methods.calls import Given, conduct, refuse_unstaged
from polyad.methods.cp.settling import spike_size
from polyad.methods.hidden import is_wild, vetted
from polyad.methods.scores import Scorer
from polyad.methods.surrogate import Imputing
from polyad.methods.train import forwards_or_backwards
from polyad.methods.tucker.api import iterate, restarted
from polyad.methods.tucker.constrained import Limits
from polyad.methods.tucker.direct import Task, randomized
from polyad.models.tucker import TuckerTensor

Run = Callable[[Controls, Any], Fit[Any]]
"""Fits from a start."""


def swept(solver: Callable[[bool], Any], data: Any, native: bool = False, watch: Any = None) -> Run:
    """Return a fit by ``solver(extrapolates)``, which sees any missing entries filled in.

    A `watch`, as in `drive`, applies where the caller has given no `tol`.
    """
    masked = isinstance(data, Masked)
    chosen = Imputing(solver(False)) if masked else solver(True)

    def run(controls: Controls, start: Any) -> Fit[Any]:
        own = watch if controls.tol is None else None
        return drive(
            chosen, data, start, controls, tol=1e-8, max_iter=5000, native=native, watch=own
        )

    return run


def _tried(
    run: Run, starts: Iterable[M], sweeps: int, eps: float, slack: float = 0.0
) -> Iterator[tuple[Fit[M], int]]:
    """Sweep from each start. Yield the best fit so far, and how many agree with it.

    Squared errors within 10 times the `slack` agree if they differ by no more than that.
    """
    fits = []
    for start in starts:
        fits.append(inner(run(Controls(1e-7, sweeps, False), start)))
        best = min(fits, key=lambda fit: np.nan_to_num(fit.error, nan=np.inf))
        near = math.sqrt(best.error**2 + slack * (best.error**2 < 10 * slack))
        yield best, sum(fit.error <= near * (1 + 1e-3) + eps**0.4 for fit in fits)


def from_best(run: Run, starts: Sequence[M], controls: Controls, eps: float) -> Fit[M]:
    """Fit from the start that a hundred sweeps favour."""
    if len(starts) == 1:
        return run(controls, starts[0])
    *_, (best, agreeing) = _tried(run, starts, 100, eps)
    return run(controls, best.model)._with(starts=len(starts), agreeing=agreeing)


@dataclasses.dataclass(frozen=True)
class Compressed:
    """A Tucker core on the host, its model, and the most relative error that noise leaves in it."""

    core: Dense
    tucker: TuckerTensor
    noise: float

    @classmethod
    def of(cls, data: Any, ranks: Sequence[int], generator: np.random.Generator) -> "Compressed":
        """Compress the unit-norm data."""
        whole = data if isinstance(data, Entries) else data.dense
        task = Task(whole, {}, None, generator).with_ranks(dict(enumerate(ranks)))
        if isinstance(data, Dense):
            fit = randomized(task, rounds=1)
        else:
            controls = Controls(1e-4, 100 if isinstance(data, Masked) else 2, False)
            given = (data, task, "hooi", Limits.of(None, task))
            fit = inner(iterate(*given, "auto", controls))
            # So few sweeps only begin to run wild.
            if isinstance(data, Masked) and is_wild(data, fit.model, 1.5):
                fit = inner(restarted(*given, controls))
        host = data.backend.to_numpy(fit.model.core)
        host = np.array(host, np.result_type(host, np.float64), order="C")
        core = Dense.of(host, tuple(range(host.ndim)))
        spare = (
            data.count
            - host.size
            - sum(r * (n - r) for r, n in zip(host.shape, data.shape, strict=True))
        )
        # A direction that the data does not need is turned towards the largest noise.
        spike = spike_size(data.shape)
        share = (1.5 * host.size + spike) / data.coverage / spare if spare > 20 else 0.0
        return cls(
            core, fit.model, fit.error * math.sqrt(share) / core.scale + precision(data) ** 0.4
        )

    def best(
        self,
        run: Run,
        tries: Iterable[M],
        starts: int | None,
        width: int,
        finish: Run | None = None,
    ) -> tuple[M, dict[str, int]]:
        """Return the best of some starts as a model of the data, and the counts for its `Fit`.

        Without a number of `starts`, there are as many as a second or two allow, for a sweep that
        costs `width` operations an entry; until only noise is left, or three agree. If the best is
        still moving then, `finish` takes it further on the core.
        """
        affordable = min(max(2**26 // (self.core.array.size * width), 1), 20)
        tries = itertools.islice(tries, starts or affordable)
        for best, agreeing in _tried(run, tries, 200, 2.0**-52, self.noise**2 / 3):
            if not starts and (best.error < self.noise or agreeing > 2):
                break
        if finish is not None and not best.converged:
            best = inner(finish(Controls(progress=False), best.model))
        model = best.model.scaled(self.core.scale).to(self.tucker.core)
        counts = {"starts": starts, "agreeing": agreeing} if starts else {}
        return model._multiplied(self.tucker.matrices), counts


def in_mode_order(data: AnyData) -> Any:
    """Return dense data that lies in memory in the order of its modes, copied if need be."""
    return reordered(data, tuple(range(len(data.shape))))


def call(
    name: str,
    fit: Callable[[Any, Any, Controls], Fit[M]],
    given: Given,
    controls: Controls,
    *options: Any,
    bound: float | None = None,
    sparse: bool = False,
    chained: bool = False,
) -> Fit[M]:
    """Run ``fit(data, init, controls)`` on the unit-norm data, as an entry point does.

    A `chained` model keeps the order of its modes, so the data is laid out in that or its reverse.
    """

    def run(own: Given, controls: Controls) -> tuple[Fit[M], str]:
        data: Any = own.checked()
        refuse_unstaged(data, {f"the model of {name}": True})
        if isinstance(data, Entries) and not (sparse and data.has_unlisted_zeros):
            raise TypeError(f"{name} cannot take this sparse data; use .to_dense()")
        with data.backend.numerics(data.like):
            data = forwards_or_backwards(data) if chained else data
            found = fit(data, own.init, controls.for_rule(name))
            found = vetted(data, found, controls)
            model = found.model if data.energy else found.model.scaled(0.0)
            found = noted(
                found._with(model=model, scorer=found.scorer or Scorer(data.scale)), gaps(data)
            )
            return deliver(found, data, controls.began, bound=bound), f"{name}'s model"

    return conduct(run, given, controls, False, None, *options)
