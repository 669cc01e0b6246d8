"""Coupled CP: data sets that share factors by the names of their modes."""

import dataclasses
import functools
import operator
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from polyad.algebra.arguments import as_count, as_generator, as_like, require_memory
from polyad.algebra.scaling import leading_phases, phases_of, unit_columns
from polyad.algebra.subspace import random_matrix
from polyad.backend import Array, backend_of, record, static
from polyad.constraints.ranges import NonNegative, Real
from polyad.constraints.stack import Stack, arrange_modes, by_mode
from polyad.data.base import Quadratic
from polyad.data.intake import gaps, is_complete
from polyad.data.masked import Masked
from polyad.engine.driver import Callback, Controls, deliver, inner, noted, precision
from polyad.engine.fit import Fit
from polyad.errors import Status
from polyad.methods.cp.api import fit_cp
from polyad.methods.cp.feasible import exactly_within, nearest_side, with_misses
from polyad.methods.cp.health import faults
from polyad.methods.cp.restraint import filled_in
from polyad.methods.cp.settling import noise_spike, work_of
from polyad.methods.given import adopted, by_labels, check_init
from polyad.methods.hidden import vetted
from polyad.methods.options import Method
from polyad.methods.others.sweep import Sweep
from polyad.methods.others.together import Together, gathered
from polyad.methods.others.trials import Run, from_best, swept
from polyad.models.base import take_rows
from polyad.models.coupled import CoupledTensors
from polyad.optim.least_squares import LeastSquares


@record
class Shared:
    """The layout of coupled models: the factors, and then the weights of all data sets."""

    modes: tuple[tuple[int, ...], ...] = static()

    def blocks(self, model: CoupledTensors) -> list[Array]:
        """Return a model's matrices."""
        return [*model.factors, model.weights]

    def model(self, blocks: Sequence[Array]) -> CoupledTensors:
        """Return the model of some matrices."""
        return CoupledTensors(blocks[-1], tuple(blocks[:-1]), self.modes)

    def quadratic(self, data: Together, blocks: Sequence[Array], at: int, memo: Any) -> Quadratic:
        """Return the problem of the weights, or of a factor summed over its data sets."""
        backend, found = data.backend, []
        for index, (part, share, own) in enumerate(
            zip(data.parts, data.shares, self.modes, strict=True)
        ):
            if at in own or at == len(blocks) - 1:
                mode = own.index(at if at in own else max(own))
                memo[index] = dict(memo.get(index, {}))
                problem = part.quadratic([blocks[m] for m in own], mode, memo[index])
                row = blocks[-1][index, :]
                if at in own:
                    problem = Quadratic(
                        problem.gram * row[:, None] * backend.conj(row),
                        problem.rhs * backend.conj(row),
                    )
                else:
                    problem = problem.along(blocks[own[mode]])
                found.append((problem.gram * share, problem.rhs * share))
        grams, sides = zip(*found, strict=True)
        if at == len(blocks) - 1:
            return Quadratic(backend.xp.stack(grams), backend.xp.concat(sides))
        return Quadratic(
            functools.reduce(operator.add, grams), functools.reduce(operator.add, sides)
        )


@dataclasses.dataclass(frozen=True)
class _Problem:
    data: Together
    sizes: list[int]
    rank: int
    stacks: tuple[Stack, ...]
    generator: np.random.Generator

    def _absorber(self, own: Sequence[int], quality: str) -> int | None:
        """Return a mode of one data set alone, whose constraints leave its scale or sign free."""
        alone = (mode for mode in own if sum(mode in each for each in self.data.modes) == 1)
        return next((mode for mode in alone if self.stacks[mode].all(quality)), None)

    def run(self, held: Sequence[int] = ()) -> Run:
        """Return the fit of all factors but some."""
        work, modes = sum(map(work_of, self.data.parts)), self.data.modes
        updates: list[Any] = [
            Method().update(stack, mode, tuple(self.sizes), self.rank, work)
            if stack.chains
            else LeastSquares(uniform=True, firm=True)
            for mode, stack in enumerate(self.stacks)
        ]
        updates = [None if mode in held else update for mode, update in enumerate(updates)]
        positive = (
            Stack(((NonNegative(),),))
            if not any(s.all("sign_free") for s in self.stacks)
            and not self.data.backend.is_complex(self.data.like)
            else Stack()
        )
        needed = any(self._absorber(own, "scale_free") is None for own in modes)
        updates.append(
            Method().update(positive, 0, (len(modes),), self.rank, work) if needed else None
        )
        native = any(stack.calls_user for stack in self.stacks)
        return swept(
            lambda _: Sweep(Shared(modes), tuple(updates), "coupled als"), self.data, native
        )

    def random(self, known: Mapping[int, Array]) -> CoupledTensors:
        """Return a model within the constraints, whose other factors are random."""
        like, factors = self.data.like, []
        for mode, (size, stack) in enumerate(zip(self.sizes, self.stacks, strict=True)):
            factor = known.get(
                mode, unit_columns(random_matrix(self.generator, (size, self.rank), like))[0]
            )
            factors.append(nearest_side(factor, stack)[0] if stack.terms else factor)
        weights = self.data.backend.from_numpy(
            np.full((len(self.data.modes), self.rank), self.rank**-0.5), like
        )
        return CoupledTensors(weights, tuple(factors), self.data.modes)

    def anchored(self) -> tuple[CoupledTensors, bool]:
        """Fit the largest tensor alone, and the rest to it. Say if it has every component."""
        data, quiet = self.data, Controls(1e-5, 9, False)
        at = max(
            range(len(data.modes)),
            key=lambda at: (min(len(data.modes[at]), 3), data.parts[at].count),
        )
        part, own = data.parts[at], data.modes[at]
        # With holes, only a fit that is let run shows whether it goes wild, and then starts again.
        alone = quiet if is_complete(part) else Controls(1e-4, 500, False)
        fit = inner(fit_cp(part, self.rank, Method(), None, None, "auto", self.generator, alone))
        start = self.random(dict(zip(own, fit.model.factors, strict=True)))
        weights = data.backend.assign(
            start.weights * 1, (at, slice(None)), as_like(fit.model.weights, data.like, "weights")
        )
        start = inner(self.run(own)(quiet, start._with(weights=weights))).model
        least = 3 * noise_spike(part.shape) ** 0.5 * np.nan_to_num(fit.history[-1:].sum()) + 1e-6
        sound = (
            len(own) > 2
            and not fit.status & Status.DEGENERATE
            and float(fit.model.weights[-1]) > least
            and all(map(_are_apart, fit.model.factors))
        )
        return start, sound

    def restarted(self, controls: Controls) -> Fit[CoupledTensors]:
        """Fit from starts that suit the data with moderate values in its holes."""
        parts, eps = self.data.parts, precision(self.data.parts[0])
        whole = [
            filled_in(p, self.rank, self.generator) if isinstance(p, Masked) else p for p in parts
        ]
        filled = dataclasses.replace(self, data=dataclasses.replace(self.data, parts=tuple(whole)))
        starts = [filled.anchored()[0], *(filled.random({}) for _ in range(4))]
        start = inner(from_best(filled.run(), starts, Controls(1e-5, 100, False), eps)).model
        units = [1.0 if new is old else new.scale for new, old in zip(whole, parts, strict=True)]
        return self.run()(controls, _in_units(start, units))

    def finished(self, fit: Fit[CoupledTensors]) -> Fit[CoupledTensors]:
        """Meet the constraints, and normalise as far as they allow."""
        backend, model, misses = self.data.backend, fit.model, {}
        xp, factors = backend.xp, list(model.factors)
        rows = [model.weights[at, :] for at in range(len(model.modes))]
        for mode, stack in enumerate(self.stacks):
            factor, misses[mode] = exactly_within(factors[mode], stack)
            factor, moved = unit_columns(factor) if stack.all("scale_free") else (factor, 1)
            phases = (
                leading_phases(factor)
                if stack.all("sign_free") and not any(isinstance(t, Real) for t in stack.terms)
                else 1
            )
            factors[mode] = factor / phases
            rows = [
                row * moved * phases if mode in own else row
                for row, own in zip(rows, model.modes, strict=True)
            ]
        for at, own in enumerate(model.modes):
            free = self._absorber(own, "sign_free")
            if free is not None and not self.stacks[free].terms:
                factors[free] = factors[free] * phases_of(rows[at])
                rows[at] = rows[at] / phases_of(rows[at])
        weights = xp.stack(rows)
        if not any(term.tells_columns_apart for stack in self.stacks for term in stack.terms):
            order = xp.argsort(-xp.sum(abs(weights), axis=0), stable=True)
            weights, *factors = (take_rows(each, order, 1) for each in (weights, *factors))
        return with_misses(
            fit._with(model=model._with(weights=weights, factors=tuple(factors))), misses
        )


def _are_apart(factor: Array) -> bool:
    """Return whether unit columns are independent, or too many to be."""
    values = backend_of(factor).xp.linalg.svdvals(factor)
    return factor.shape[0] < factor.shape[1] or float(values[-1]) > 0.01


def _in_units(model: CoupledTensors, multipliers: Sequence[float]) -> CoupledTensors:
    column = model.backend.from_numpy(np.array(multipliers)[:, None], model.weights)
    return model._with(weights=model.weights * column)


def coupled(
    datasets: Sequence[Any],
    rank: int,
    *,
    weights: Sequence[float] | str | None = None,
    constraints: Any = None,
    init: str | CoupledTensors = "auto",
    starts: int | None = None,
    seed: int | np.random.Generator | None = 0,
    tol: float | None = None,
    max_iter: int | None = None,
    progress: bool | None = None,
    callback: Callback | None = None,
) -> Fit[CoupledTensors]:
    """Fit CP models to several matrices and tensors, with one factor for each name of a mode.

    Parameters
    ----------
    datasets : list
        Each is labelled data, or a pair of data and the names of its modes. Any may be sparse, or
        have NaN where it is missing. Labels of a shared mode may come in any order.
    rank : int
    weights : sequence of float, or "equal", optional
        How much each data set's squared error counts; by default 1. "equal" divides each by its own
        squared norm, so that units do not matter.
    constraints : Constraint, list of them, or dict from names to either
        As in `cp`, but without penalties.
    init : {"auto", "random"} or CoupledTensors
        "auto" starts from the CP of the largest tensor, and adds random ones if that is unsound.
    starts, seed, tol, max_iter, progress, callback
        As in `cp`. `max_iter` defaults to 5000.

    Returns
    -------
    Fit
        Its error is over all data sets, with their weights. ``fit.model[i]`` is one's `CPTensor`.

    Examples
    --------
    >>> A, B, C, D = (np.random.default_rng(n).normal(size=(n, 2)) for n in (9, 8, 7, 6))
    >>> X, Y = pa.CPTensor(None, [A, B, C]).to_dense(), A @ D.T
    >>> fit = pa.coupled([(X, ["sample", "em", "ex"]), (Y, ["sample", "gene"])], 2)
    >>> fit.error < 1e-10, fit.model.factor("gene").shape
    (True, (6, 2))
    """
    controls, rank = Controls(tol, max_iter, progress, callback), as_count(rank, "rank")
    data, labels, sizes = gathered(datasets, weights)
    count = as_count(1 if starts is None else starts, "starts")
    require_memory((8, sum(sizes) + rank, rank), data.like, "the rank")
    given = by_mode(by_labels(constraints, labels), len(sizes))
    scales = [part.scale for part in data.parts]
    check_init(init, ("auto", "random"), CoupledTensors, tuple(p.shape for p in data.parts), rank)
    stacks = arrange_modes(given, [(size, rank) for size in sizes], data.like, relax=False)
    if any(stack.penalized for stack in stacks):
        raise ValueError(
            f"coupled takes no penalties, since the weights would escape them; got {constraints}"
        )
    problem, eps = _Problem(data, sizes, rank, stacks, as_generator(seed)), precision(data.parts[0])

    def restored(fit: Fit[CoupledTensors]) -> Fit[CoupledTensors]:
        model = _in_units(fit.model, [scale / data.scale for scale in scales])
        return fit._with(model=model._with(labels=labels))

    if callback is not None:
        controls = dataclasses.replace(controls, callback=lambda fit: callback(restored(fit)))
    with data.backend.numerics(data.like):
        if isinstance(init, CoupledTensors):
            first = _in_units(adopted(init, data.like), [1 / scale for scale in scales])
        else:
            first, sound = problem.anchored() if init == "auto" else (problem.random({}), True)
            count = count if sound or starts else 5
        models = [first, *(problem.random({}) for _ in range(count - 1))]
        if count > 1 and not starts:
            # A component that only a light data set has would be found slowly, if at all.
            even = dataclasses.replace(data, shares=(1 / len(scales),) * len(scales))
            run = dataclasses.replace(problem, data=even).run()
            models = [first, inner(from_best(run, models, Controls(1e-8, 1000, False), eps)).model]
        fit = from_best(problem.run(), models, controls, eps)
        fit = vetted(data, fit, controls, problem.restarted if init == "auto" else None)
        fit = problem.finished(fit)
        names = (dict(enumerate(map(labels.names.__getitem__, own))) for own in data.modes)
        notes: list[Any] = [
            note for part, own in zip(data.parts, names, strict=True) for note in gaps(part, own)
        ]
        for part, own in zip(data.parts, fit.model.parts, strict=True):
            if own.ndim > 2 and part.energy:
                notes += faults(own.rescaled(), -1.0, part.coverage**-0.5, exact=fit.error**2 < eps)
        return restored(deliver(noted(fit._unmeasured(), notes), data, controls.began))  # type: ignore[arg-type]
