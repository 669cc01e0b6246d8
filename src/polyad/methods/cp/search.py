"""The search for the best model of a compressed core, where another start costs next to nothing."""

import math
import operator

import numpy as np

from polyad.data.dense import Dense
from polyad.engine.driver import Controls, inner
from polyad.engine.fit import Fit
from polyad.methods.cp.algebraic import compress, pencil_start
from polyad.methods.cp.constrained import extrapolated_als
from polyad.methods.cp.racing import swept_together
from polyad.methods.cp.revival import (
    costs_of_dropping,
    with_a_pair_merged,
    with_one_more,
    without_the_idlest,
)
from polyad.methods.cp.settling import noise_spike, settle
from polyad.methods.cp.starts import random_start
from polyad.models.cp import CPTensor

_QUIET = Controls(progress=False)


class Search:
    """Fits of a host core. Its energy is that of all the data, so errors are those of the whole.

    `shape` is the data's, and `eps` its precision. A fit takes at most `most` iterations.
    """

    def __init__(
        self,
        core: Dense,
        rank: int,
        shape: tuple[int, ...],
        eps: float,
        most: int,
        generator: np.random.Generator,
    ) -> None:
        self._core, self._rank, self._generator, self._eps = core, rank, generator, eps
        entries = float(min(math.prod(shape), 10**300))
        # The share of pure noise that one component can take, and that lies within the core.
        self._noise_spike = min(noise_spike(shape), 0.02)
        self._noise_within = (
            max(core.array.size - rank * (sum(core.shape) - len(shape) + 1), 0) / entries
        )
        self._outside = max(1 - float(np.vdot(core.array, core.array).real), 0.0)
        self._tol = min(max(0.3 / entries, 1e-7), 3e-6)
        self.attempts, self.algebraic, self._shape = 0, False, shape
        self._most = most

    def settled(self, start: CPTensor, most: int | None = None) -> Fit[CPTensor]:
        """Return the fit from a start."""
        return inner(settle(self._core, start, _QUIET, self._tol, most or self._most, self._shape))

    def fresh(self) -> Fit[CPTensor]:
        """Return the fit from a random start."""
        return self.settled(random_start(self._core, self._rank, self._generator))

    def _best_of_several(self) -> Fit[CPTensor]:
        """Return the fit from the random start that some shared sweeps favour."""
        count, order = min(48 // self._rank, 8), len(self._core.shape)
        if count < 2:
            return self.fresh()
        models = [random_start(self._core, self._rank, self._generator) for _ in range(count)]
        found = swept_together(self._core, models, extrapolated_als(order), 30)
        return self.settled(min(found, key=operator.itemgetter(1))[0])

    def _algebraic(self, core: Dense) -> CPTensor | None:
        tries = 1 + min(self._rank, self._most) // 8
        return pencil_start(core, self._rank, self._generator, tries, 1e4 * self._eps)

    def _with_one_fewer(self, larger: CPTensor) -> Fit[CPTensor]:
        """Return the best fit after dropping a component, merging two, or solving afresh.

        The larger model is the data without most of its noise, which is what misleads a pencil.
        """
        solved = self._algebraic(self._core.with_values(larger.to_dense()))
        starts = (without_the_idlest(larger), solved or with_a_pair_merged(larger))
        fits = (self.settled(start, 30) for start in starts)
        best = min(fits, key=lambda fit: fit.error)
        return best if best.converged else self.settled(best.model)

    @staticmethod
    def _is_firm(model: CPTensor, loss: float) -> bool:
        """Return whether each component is distinct, and worth more than the whole residual."""
        costs = costs_of_dropping(model)[0].min(axis=0)
        return bool(np.all(costs > 3 * loss) and np.all(costs > 0.3 * model.weights**2))

    def _only_noise_is_left(self, fit: Fit[CPTensor]) -> tuple[bool, CPTensor | None]:
        """Test the residual for a component above its noise, and return any model to try next."""
        loss = fit.error**2
        within = loss - self._outside - 10 * self._eps * bool(self._outside > 0)
        if loss < self._eps**1.25 or (
            within < loss * (self._noise_spike + self._noise_within)
            and self._outside > 1e3 * self._eps
        ):
            return True, None
        if fit.converged and self._is_firm(fit.model.rescaled(), loss):
            return True, None
        residual = self._core.with_values(self._core.array - fit.model.to_dense())
        bases = compress(residual, 1, self._generator, lean=False).bases
        guess = [np.ones((1, 1), residual.array.dtype) if each is None else each for each in bases]
        larger, gain = with_one_more(self._core, fit.model, self._generator, (), guess)
        # Where the residual holds many components, moving one is no better than a fresh start.
        several = gain < within / 3 and max(self._core.shape) > self._rank
        return gain < 0.8 * self._noise_spike * loss, None if several else larger

    def best(self) -> Fit[CPTensor]:
        """Try until the residual is noise, two kinds of start agree, or three in a row fail.

        A try after the first either moves the idlest component to the residual, or starts afresh.
        """
        start = self._algebraic(self._core)
        self.attempts, self.algebraic = 1, start is not None
        best, failures = self.fresh() if start is None else self.settled(start), 0
        if self._most < 40:
            return best
        done, larger = self._only_noise_is_left(best)
        while not done and self.attempts < 8 + self._rank // 2 and failures < 3:
            if larger is None:
                fit = self._best_of_several()
            else:
                fit = self._with_one_fewer(self.settled(larger, 30).model)
            self.attempts += 1
            if fit.error < best.error * (1 - 1e-4):
                best, failures = fit, 0
                done, larger = self._only_noise_is_left(best)
            else:
                done = larger is None and fit.error < best.error * (1 + 1e-4)
                best = min(best, fit, key=lambda each: each.error)
                larger, failures = None, failures + 1
        return best
