"""The entry point for PARAFAC2."""

import dataclasses
import math
from typing import Any

import numpy as np

from polyad.algebra.arguments import as_count, as_generator
from polyad.algebra.scaling import phases_of, unit_columns
from polyad.algebra.subspace import leading_subspace, random_matrix
from polyad.backend import Array
from polyad.constraints.ranges import NonNegative
from polyad.constraints.stack import Stack, arrange_modes, by_mode
from polyad.data.dense import Dense
from polyad.data.masked import as_if_complete
from polyad.data.ragged import as_padded
from polyad.engine.driver import Callback, Controls, continued, inner, noted, precision, was_stopped
from polyad.engine.fit import Fit
from polyad.methods.calls import Given
from polyad.methods.cp.constrained import Constrained
from polyad.methods.cp.feasible import standard_form, within
from polyad.methods.cp.health import faults
from polyad.methods.given import adopted, by_labels, check_init
from polyad.methods.options import Method
from polyad.methods.others.procrustes import Procrustes
from polyad.methods.others.signs import Squares, best_signed, is_mixed
from polyad.methods.others.slices import (
    Parafac2Sweep,
    Tied,
    by_slice,
    flattened,
    folded,
    polar,
)
from polyad.methods.others.trials import Run, call, from_best, in_mode_order, swept
from polyad.models.cp import CPTensor
from polyad.models.parafac2 import Parafac2Tensor
from polyad.optim.least_squares import LeastSquares

_FEW = 10_000  # Up to so many entries, further starts cost little.


def _with_positive_scores(model: Parafac2Tensor) -> Parafac2Tensor:
    scores, profiles, loadings = model.factors
    return model._with(factors=(abs(scores), profiles * phases_of(scores)[:, None, :], loadings))


@dataclasses.dataclass(frozen=True)
class _Problem:
    data: Any
    lengths: tuple[int, ...]
    rank: int
    stacks: tuple[Stack, ...]
    generator: np.random.Generator

    def run(self) -> Run:
        """Return the fit from a start."""
        shape, stacks = self.data.shape, self.stacks
        updates = [Method().update(stacks[mode], mode, shape, self.rank) for mode in (0, 2)]
        updates.insert(
            1, Tied(stacks[1], shape[0]) if stacks[1].chains else LeastSquares(firm=True)
        )

        def solver(extrapolates: bool) -> Any:
            sweep = Constrained(
                tuple(updates), "als", stacks, extrapolates and bool(stacks[1].chains)
            )
            return (Parafac2Sweep if stacks[1].chains else Procrustes)(sweep, self.lengths)

        return swept(solver, self.data, any(stack.calls_user for stack in stacks))

    def start(self, random: bool) -> Parafac2Tensor:
        """Return equal scores, leading or random loadings, and the profiles that suit them."""
        data, (count, _, columns) = as_if_complete(self.data), self.data.shape
        loadings = unit_columns(random_matrix(self.generator, (columns, self.rank), data.like))[0]
        basis = leading_subspace(data.whole().unfolding(2), self.generator, rank=self.rank).basis
        if random and self.rank <= basis.shape[1]:
            loadings = basis @ random_matrix(self.generator, (self.rank, self.rank), data.like)
        elif not random:
            loadings = data.backend.xp.concat([basis, loadings], axis=1)[:, : self.rank]
        scores = self.generator.uniform(1 - 0.8 * random, 1.1, (count, self.rank))
        profiles = polar(data.array @ data.backend.conj(loadings))
        factors = (data.backend.from_numpy(scores, data.like), profiles, loadings)
        ones = data.backend.from_numpy(np.full(self.rank, (count * self.rank) ** -0.5), data.like)
        return Parafac2Tensor(ones, factors, self.lengths)

    def without_constraints(self) -> Parafac2Tensor:
        """Return a start from the fit without constraints, with scores of one sign."""
        free = dataclasses.replace(self, stacks=(Stack(),) * 3)
        fit = inner(free.run()(Controls(1e-6, 100, False), self.start(False)))
        return _with_positive_scores(fit.model)

    def within(self, model: Parafac2Tensor, given: bool = False) -> Parafac2Tensor:
        """Return a model near another that meets the constraints."""
        return folded(within(flattened(model), self.stacks, given=given), self.lengths)

    def compressed(self) -> tuple["_Problem", Array | None]:
        """Return the problem of each slice's triangular factor, where that is smaller."""
        data, (_, longest, columns) = self.data, self.data.shape
        if (
            not isinstance(data, Dense)
            or self.stacks[1].terms
            or not self.rank <= columns < longest
        ):
            return self, None
        bases, rest = data.backend.compute_qr(data.array)
        lengths = tuple(min(length, columns) for length in self.lengths)
        small = dataclasses.replace(data, array=data.backend.contiguous(rest))
        return dataclasses.replace(self, data=small, lengths=lengths), bases

    def fit(self, init: Any, starts: int | None, controls: Controls) -> Fit[Parafac2Tensor]:
        """Fit the unit-norm data."""
        eps, (small, bases) = precision(self.data), self.compressed()
        if isinstance(init, Parafac2Tensor):
            first = self.within(adopted(init, self.data.like).scaled(1 / self.data.scale), True)
            small, bases = self, None
        else:
            first = small.within(small.start(init == "random"))

        def expanded(fit: Fit[Parafac2Tensor]) -> Fit[Parafac2Tensor]:
            scores, profiles, loadings = fit.model.factors
            factors = (scores, profiles if bases is None else bases @ profiles, loadings)
            return fit._with(model=fit.model._with(factors=factors, lengths=self.lengths))

        callback = controls.callback
        controls = dataclasses.replace(
            controls, callback=callback and (lambda fit: callback(expanded(fit)))
        )
        cheap = init == "auto" and small.data.count <= _FEW and not self.stacks[1].terms
        starts = starts or (3 if cheap else 1)
        models = [first, *(small.within(small.start(True)) for _ in range(starts - 1))]
        if cheap and starts > 1 and self.stacks[0].chains:
            models[-1] = small.within(small.without_constraints())
        fit = from_best(small.run(), models, controls, eps)
        if not isinstance(init, Parafac2Tensor):
            fit = small.resigned(small.unflipped(fit, controls), controls, self.data.count)
        return self._finished(expanded(fit))

    def _may_turn(self, fit: Fit[Parafac2Tensor]) -> bool:
        free = not any(stack.terms for stack in self.stacks[:2])
        real = not self.data.backend.is_complex(self.data.like)
        ended = fit.converged and not was_stopped(fit)
        return ended and free and real and fit.error**2 > precision(self.data)

    def unflipped(self, fit: Fit[Parafac2Tensor], controls: Controls) -> Fit[Parafac2Tensor]:
        """Go on from scores of one sign, if that is better. False minima have wrong signs."""
        for _ in range(3):
            if not (self._may_turn(fit) and is_mixed(fit.model)):
                break
            start, run = _with_positive_scores(fit.model), self.run()
            # Left free, small scores often flip back before the rest has adapted.
            held = dataclasses.replace(self, stacks=(Stack(((NonNegative(),),)), *self.stacks[1:]))
            trials = (inner(each(Controls(1e-7, 50, False), start)) for each in (run, held.run()))
            trial = next((t for t in trials if t.error < fit.error * (1 - 1e-4)), None)
            if trial is None:
                break
            fit = continued(fit._with(model=trial.model), run, controls)._with(starts=fit.starts)
        return fit

    def resigned(
        self, fit: Fit[Parafac2Tensor], controls: Controls, count: float
    ) -> Fit[Parafac2Tensor]:
        """Go on from scores with other signs, if the `count` entries of the data call for them."""
        for _ in range(3 * (1 < self.rank <= self.data.shape[2])):
            if not self._may_turn(fit):
                break
            squares, lengths = Squares(self.data, fit.model), (self.rank,) * len(self.lengths)
            small = _Problem(squares.data, lengths, self.rank, (Stack(),) * 3, self.generator)
            found = best_signed(squares, small.run(), fit.error**2, count, self.generator)
            if found is None:
                break
            start = self.within(squares.expanded(found, self.lengths))
            trial = inner(self.run()(Controls(1e-7, 50, False), start))
            if not trial.error < fit.error:
                break
            fit = continued(fit._with(model=trial.model), self.run(), controls)._with(
                starts=fit.starts
            )
        return fit

    def _finished(self, fit: Any) -> Fit[Parafac2Tensor]:
        """Normalise, so that the profiles have length one and the scores and loadings too."""
        scores, profiles, loadings = fit.model.factors
        inside = np.arange(profiles.shape[1])[:, None] < np.array(self.lengths)[:, None, None]
        profiles = profiles * self.data.backend.from_numpy(inside, profiles)
        eps = precision(self.data)
        model = flattened(fit.model._with(factors=(scores, profiles, loadings)))
        fit = standard_form(
            fit._with(model=model._transposed((1, 0, 2))), [self.stacks[m] for m in (1, 0, 2)]
        )
        profiles, scores, loadings = fit.model.factors
        root = math.sqrt(len(self.lengths))
        whole = folded(
            CPTensor(fit.model.weights / root, (scores, profiles * root, loadings)), self.lengths
        )
        notes = faults(fit.model.rescaled(), eps, math.inf, exact=True) if self.data.energy else []
        return noted(fit._with(model=whole, method=f"parafac2 {fit.method}")._unmeasured(), notes)


def parafac2(
    slices: Any,
    rank: int,
    *,
    constraints: Any = None,
    mask: Any = None,
    init: str | Parafac2Tensor = "auto",
    starts: int | None = None,
    seed: int | np.random.Generator | None = 0,
    tol: float | None = None,
    max_iter: int | None = None,
    progress: bool | None = None,
    callback: Callback | None = None,
) -> Fit[Parafac2Tensor]:
    """Fit PARAFAC2: CP in which each slice has its own profiles, with a common Gram matrix.

    Parameters
    ----------
    slices : sequence of matrices, or an array of order 3
        They have the same columns, and each has at least `rank` rows. NaN marks a missing entry.
    rank : int
    constraints : Constraint, list of them, or dict from modes to either
        Mode 0 is the slices, 1 the varying rows, and 2 the columns. On mode 1 they apply to each
        slice's profiles, by AO-ADMM (Roald and others, 2022), and must leave the scale free.
    mask : like `slices`, optional
    init : {"auto", "random"} or Parafac2Tensor
    starts, seed, tol, max_iter, progress, callback
        As in `cp`. `max_iter` defaults to 5000, and `starts` to 3 for "auto" on small data.

    Returns
    -------
    Fit
        Its model's `profiles` have columns of length one.

    Examples
    --------
    >>> rng = np.random.default_rng(0)
    >>> C = rng.normal(size=(6, 2))
    >>> bases = [np.linalg.qr(rng.normal(size=(n, 2)))[0] for n in range(7, 15)]
    >>> pa.parafac2([B * rng.uniform(1, 3, 2) @ C.T for B in bases], 2).error < 1e-9
    True
    """
    rank, generator = as_count(rank, "rank"), as_generator(seed)
    slices, mask, lengths = as_padded(slices, mask)
    given = Given.of(slices, mask, None, init)
    count = None if starts is None else as_count(starts, "starts")
    constraints = by_labels(constraints, given.labels)

    def fit(data: Any, init: Any, controls: Controls) -> Fit[Parafac2Tensor]:
        if len(data.shape) != 3:
            raise ValueError(
                f"slices must be a list of matrices, or have order 3; got {data.shape}"
            )
        own = lengths or (data.shape[1],) * data.shape[0]
        if short := [at for at, length in enumerate(own) if length < rank]:
            raise ValueError(
                f"slices {short[:10]} have fewer than {rank} rows; drop them, or lower the rank"
            )
        check_init(init, ("auto", "random"), Parafac2Tensor, data.shape, rank)
        terms, shapes = by_mode(constraints, 3), [(size, rank) for size in data.shape]
        stacks = list(arrange_modes(terms, shapes, data.like))
        stacks[1] = by_slice(stacks[1], terms[1], own, data.like)
        return _Problem(in_mode_order(data), own, rank, tuple(stacks), generator).fit(
            init, count, controls
        )

    found = call("parafac2", fit, given, Controls(tol, max_iter, progress, callback), constraints)
    return found._with(scorer=None)
