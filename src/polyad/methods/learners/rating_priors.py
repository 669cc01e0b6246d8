"""The penalties of a model of ratings, and their choice from the data."""

import dataclasses
import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from polyad.methods.learners.ratings import Entries, Prior, Sweep, Taste
from polyad.methods.learners.stepping import Trial, best_penalty, held_out, iterate

_CONTEXT_RIDGES = (0.3, 0.003)
# With no component to spare, a fit that begins near "no effect" can miss a context that reverses
# tastes. So below this rank, starts far from there compete.
_ROOMY_RANK = 4


@dataclasses.dataclass(frozen=True)
class Plan:
    """What a fit holds fixed. The ratings have unit variance."""

    entries: Entries
    ratings: Any
    ranks: Sequence[int]
    tucker: bool
    smoothness: Sequence[float]  # For each table of biases.
    bias_ridges: Sequence[float]  # Infinite for a table that stays at zero.

    def _centres(self) -> tuple[list[Any], Any]:
        """Return the factors' rows and the core that make the model a plain factorisation."""
        if not self.tucker:
            return [0.0, 0.0, *map(np.ones, self.ranks[2:])], None
        core = np.zeros(self.ranks)
        core.reshape(*self.ranks[:2], -1)[:, :, 0] = np.eye(self.ranks[0], self.ranks[1])
        return [0.0, 0.0, *(np.eye(rank)[0] for rank in self.ranks[2:])], core

    def sweep(self, ridge: float, context_ridge: float) -> Sweep:
        """Return the step of a fit."""
        (centres, core), weight = self._centres(), context_ridge * self.entries.count
        ridges = [ridge, ridge, *(weight / (n - 1) for n in self.entries.sizes[2 : len(centres)])]
        pairs = zip(self.bias_ridges, self.smoothness, strict=True)
        return Sweep(
            self.entries,
            self.ratings,
            [Prior(r, 0.0, r * s) if r < math.inf else None for r, s in pairs],
            [Prior(r, c, r * s) for r, c, s in zip(ridges, centres, self.smoothness, strict=False)],
            None if core is None else Prior(weight / max(self.ranks), core),
        )

    def start(
        self, generator: np.random.Generator, earlier: Taste | None = None, spread: float = 0.3
    ) -> Taste:
        """Return a random start, or an earlier fit stirred so that lost components can return."""
        (centres, core), sizes = self._centres(), self.entries.sizes
        noise = [generator.standard_normal(shape) for shape in zip(sizes, self.ranks, strict=False)]
        if earlier is not None:
            stirred = (f + 0.02 * n for f, n in zip(earlier.factors, noise, strict=True))
            return earlier._replace(factors=list(stirred))
        core = None if core is None else core + 0.1 * generator.standard_normal(core.shape)
        factors = [centre + spread * each for centre, each in zip(centres, noise, strict=True)]
        factors[0] *= 0
        return Taste(list(map(np.zeros, sizes)), factors, core)

    def with_learnt_bias_ridges(self) -> "Plan":
        """Set each to the noise's variance over its biases', by MacKay's (1992) fixed point."""
        plan = dataclasses.replace(self, smoothness=[0.0] * len(self.smoothness))
        taste, misses = Taste(list(map(np.zeros, self.entries.sizes)), (), None), self.ratings * 1
        for _ in range(20):
            taste = plan.sweep(1.0, 1.0).shift(taste, misses)
            pairs = zip(self.entries.counts, plan.bias_ridges, strict=True)
            used = np.array([np.sum(counts / (counts + ridge)) for counts, ridge in pairs])
            noise = misses @ misses / max(len(misses) - used.sum(), len(misses) / 10)
            spreads = np.array([bias @ bias for bias in taste.biases]) / used
            ridges = np.clip((noise + 1e-12) / (spreads + 1e-12), 1e-2, 1e6)
            plan = dataclasses.replace(plan, bias_ridges=ridges.tolist())
        return dataclasses.replace(self, bias_ridges=plan.bias_ridges)

    def part(self, chosen: Any) -> "Plan":
        """Return the plan for some of the ratings."""
        entries, ratings = self.entries.part(chosen), self.ratings[chosen]
        return dataclasses.replace(self, entries=entries, ratings=ratings)

    def chosen(
        self, ridge: float | None, context_ridge: float | None, generator: np.random.Generator
    ) -> tuple[float, float, Taste]:
        """Return both penalties, judging on held-out ratings any that is None; and a start."""
        if len(self.ranks) == 2:
            context_ridge = context_ridge or _CONTEXT_RIDGES[0]
        held = None if ridge and context_ridge else held_out(self.entries.count, generator)
        if held is None:
            return ridge or 1.0, context_ridge or _CONTEXT_RIDGES[0], self.start(generator)
        kept, judge = self.part(~held), self.part(held).sweep(1.0, 1.0)

        def attempt(stiffness: float, penalty: float, earlier: Taste | None) -> Trial:
            starts = [kept.start(generator, earlier)]
            if (
                stiffness < _CONTEXT_RIDGES[0]
                and len(self.ranks) > 2
                and self.ranks[0] < _ROOMY_RANK
            ):
                starts += [kept.start(generator, spread=1.0) for _ in range(8 if ridge else 2)]
            runs = (iterate(kept.sweep(penalty, stiffness), s, 1e-3, 30, window=1) for s in starts)
            taste = min(runs, key=lambda run: run.objectives[-1]).state
            alive = np.mean(taste.factors[0][kept.entries.rows[0]] ** 2) * self.ranks[0] > 1e-3
            return Trial(float(np.mean(judge.misses(taste) ** 2)), penalty, taste, bool(alive))

        # About the spectral norm of pure noise: what survives a larger ridge is surely real.
        largest = math.sqrt(max(counts.max() for counts in kept.entries.counts[:2]))
        trials = {
            each: best_penalty(
                functools.partial(attempt, each), ridge or largest, 2.0, 1 if ridge else 12
            )
            for each in ([context_ridge] if context_ridge else _CONTEXT_RIDGES)
        }
        best = min(trials, key=lambda each: trials[each].loss)
        return trials[best].penalty, best, self.start(generator, trials[best].state)
