"""Tucker models whose core has a pattern, or is known."""

import dataclasses
import functools
import itertools
import operator
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from polyad.algebra.scaling import unit_columns
from polyad.algebra.subspace import random_matrix
from polyad.backend import Array, backend_of, record
from polyad.constraints.known import Fixed
from polyad.engine.driver import Controls, inner
from polyad.engine.fit import Fit
from polyad.methods.others.separation import Ranks, clustered, separated
from polyad.methods.others.trials import Compressed, Run, swept
from polyad.methods.scores import Scorer
from polyad.methods.tucker.constrained import Limits
from polyad.methods.tucker.direct import Task
from polyad.methods.tucker.oblique import Oblique
from polyad.models.base import take_rows
from polyad.models.tucker import TuckerTensor
from polyad.optim.least_squares import LeastSquares


@record
class Patterned(Oblique):
    """The Tucker sweep, in which only some entries of the core are free.

    `entries` has their indices in each mode, and `places` each core entry's number among them, or
    their count. With neither, the core is held.
    """

    entries: tuple[Array, ...] = ()
    places: Array | None = None

    def _best_core(
        self, core: Array, target: Array, slope: Array, grams: dict[int, Array]
    ) -> Array:
        if self.places is None:
            return core
        backend, flat = backend_of(core), 0
        for size, indices in zip(core.shape, self.entries, strict=True):
            flat = flat * size + indices
        pairs = (take_rows(take_rows(grams[m], at), at, 1) for m, at in enumerate(self.entries))
        gram, free = functools.reduce(operator.mul, pairs), LeastSquares(firm=True)
        rhs = take_rows(backend.xp.reshape(slope, (-1,)), flat)[:, None]
        multiplier, addend = free.init(gram)
        step = backend.solve(gram * multiplier + addend, rhs)[:, 0]
        step = take_rows(backend.xp.concat([step, step[:1] * 0]), self.places)
        return core + backend.reshape(step, tuple(core.shape))

    def model(self, state: Any) -> TuckerTensor:
        """Return the model as it stands: a rotation would spoil the pattern."""
        return self.current(state)


@dataclasses.dataclass(frozen=True)
class Pattern:
    """A host core: which entries are free, or else its values."""

    core: Any
    free: bool

    def run_on(self, data: Any, limits: Limits | None = None) -> Run:
        """Return the fit of some data."""
        backend, found = data.backend, np.nonzero(self.core)
        places = np.full(self.core.shape, len(found[0]))
        places[found] = np.arange(len(found[0]))
        given: Any = (
            (
                tuple(backend.indices(each, data.like) for each in found),
                backend.indices(places.ravel(), data.like),
            )
            if self.free
            else ()
        )
        updates = limits.updates(data, self.core.shape) if limits else {}
        native = bool(limits and limits.calls_user)
        return swept(
            lambda extrapolates: Patterned(updates, False, "als", extrapolates, *given),
            data,
            native,
        )

    def random(self, data: Any, generator: np.random.Generator) -> TuckerTensor:
        """Return a random model."""
        core = data.backend.from_numpy(self.core, data.like)
        core = core * random_matrix(generator, self.core.shape, data.like) if self.free else core
        shapes = zip(data.shape, self.core.shape, strict=True)
        factors = (unit_columns(random_matrix(generator, shape, data.like))[0] for shape in shapes)
        return TuckerTensor(core, tuple(factors))


def searched(
    data: Any, pattern: Pattern, ranks: Ranks, starts: int | None, generator: np.random.Generator
) -> tuple[TuckerTensor, dict[str, int]]:
    """Return the best start on a compressed core. `ranks` are those of any terms."""
    compressed = Compressed.of(data, pattern.core.shape, generator)
    core, terms = compressed.core, ranks if compressed.core.energy else ()

    def tries() -> Iterator[TuckerTensor]:
        if terms:
            found = separated(core, terms, pattern.core, pattern.free, generator)
            yield from sorted(itertools.islice(found, 16), key=core.loss)[:3]
        if terms and not pattern.free:
            yield clustered(core, [term[0] for term in terms], pattern.core, generator)
        while True:
            yield pattern.random(core, generator)

    start, counts = compressed.best(pattern.run_on(core), tries(), starts, max(pattern.core.shape))
    return start if pattern.free else _rescaled(start, pattern), counts


def fit_from(
    data: Any, pattern: Pattern, limits: Limits, start: TuckerTensor, controls: Controls
) -> Fit[TuckerTensor]:
    """Fit the data from a start."""
    start = limits.turned(start) if limits else start
    if 0 < len(limits.stacks) < start.ndim:
        # The free factors must take up the signs that were turned, before a projection meets them.
        fixed = {mode: Fixed(start.matrices[mode]) for mode in limits.stacks}
        held = factor_limits(fixed, data, start.rank, None)
        start = inner(pattern.run_on(data, held)(Controls(0, 2, False), start)).model
    fit = pattern.run_on(data, limits)(controls, start)
    fit = limits.finish(fit) if limits else fit
    return fit._with(scorer=Scorer(data.scale, limits.given))


def _rescaled(model: TuckerTensor, pattern: Pattern) -> TuckerTensor:
    """Return a model whose core is a multiple of a known one, with that multiple in a factor."""
    known = model.backend.from_numpy(pattern.core, model.core)
    multiple = model.backend.dot(known, model.core) / model.backend.dot(known, known)
    return model._with(core=known, factors=(model.factors[0] * multiple, *model.factors[1:]))


def factor_limits(constraints: Any, data: Any, totals: Sequence[int], generator: Any) -> Limits:
    """Check constraints on the factors. The cores are left as they are."""
    modes = range(len(totals))
    by_mode = constraints if isinstance(constraints, Mapping) else dict.fromkeys(modes, constraints)
    if "core" in by_mode:
        raise ValueError("the cores take no constraints; give them by mode")
    return Limits.of(by_mode, Task(data, dict(enumerate(totals)), None, generator))
