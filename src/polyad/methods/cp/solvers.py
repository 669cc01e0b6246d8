"""Building the solver of each CP method, and running it from a start."""

import dataclasses
import math
from typing import Any

from polyad.algebra.arguments import require_memory
from polyad.constraints.stack import Stack
from polyad.data.entrywise import first_where, parts
from polyad.data.intake import AnyData
from polyad.data.masked import Masked
from polyad.data.sparse import Listed
from polyad.data.staged import is_staged
from polyad.engine.driver import HANDOVER, continued, drive, was_stopped
from polyad.engine.fit import Fit
from polyad.losses import Loss
from polyad.losses.base import SplitLoss
from polyad.losses.residuals import Squares
from polyad.methods.cp.alternating import Alternating
from polyad.methods.cp.box import Box
from polyad.methods.cp.constrained import Constrained
from polyad.methods.cp.descent import Descent, row_coverage
from polyad.methods.cp.line import ExactDescent
from polyad.methods.cp.multiplicative import Multiplicative, Proportional, lifted
from polyad.methods.cp.objective import Objective
from polyad.methods.cp.problem import Problem
from polyad.methods.cp.settling import Watch, work_of
from polyad.methods.cp.tall import Tall
from polyad.methods.measures import residual_size
from polyad.methods.named import LBFGS, SGD, BlockSampling, FibreSampling, GradientDescent
from polyad.methods.options import Method
from polyad.methods.stochastic.sketches import by_sampling
from polyad.methods.stochastic.solver import descend
from polyad.methods.stochastic.tables import CPTables
from polyad.methods.surrogate import Imputing, LossSplitting
from polyad.models.cp import CPTensor
from polyad.optim.directions import Conjugate, QuasiNewton, Steepest
from polyad.optim.hals import ColumnWise


def imputes(data: Masked, rank: int) -> bool:
    """Return whether imputation is cheaper than a Gram matrix for each row, or alone fits."""
    entries = math.prod(data.shape)
    if 4 * max(data.shape) * rank * rank > max(0.5 * entries, 2**19):
        return True
    # The cost of a sweep for each entry, and how many more sweeps imputation needs.
    by_rows = rank * (rank + 3) + 40 + 2 * sum(data.shape) * rank**2 * (rank + 20) / entries
    return by_rows > (5 * rank + 200) * 4 / (0.7 if is_staged(data) else data.coverage)


def sweep_of(problem: Problem, method: Method, extrapolates: bool) -> Any:
    """Return the solver that updates one factor at a time."""
    data, stacks, rank = problem.data, problem.stacks, problem.rank
    updates = tuple(
        method.update(stack, mode, data.shape, rank, work_of(data))
        for mode, stack in enumerate(stacks)
    )
    simple = all(not s.penalized and (s.only_non_negative or not s.terms) for s in stacks)
    tall = data.has_unlisted_zeros and simple and method.name != "admm"
    tall = tall and sum(data.shape) * rank >= 2**15
    if tall:
        pairs = zip(stacks, updates, strict=True)
        updates = tuple(ColumnWise(s, method.passes or 2) if s.terms else u for s, u in pairs)
    names = sorted({update.name for update in updates} - {"als"})
    name = " and ".join(names or ["als"]) if method.name == "auto" else method.name
    name = "extrapolated " * extrapolates + name
    if tall:
        return Tall(updates, name, extrapolates)
    if extrapolates or not problem.free:
        return Constrained(updates, name, stacks, extrapolates)
    return Alternating(updates, name)


def _alternating(problem: Problem, method: Method) -> Any:
    data, loss, rank = problem.data, problem.loss, problem.rank
    if loss is not None and method.missing == "rows":
        raise ValueError(f"the {loss.name} loss cannot take missing='rows'; leave it out")
    if isinstance(data, Listed) and method.missing == "impute":
        raise ValueError("missing='impute' would fill in the whole sparse tensor; leave it out")
    if loss is not None and problem.multiplies:
        name = f"multiplicative updates for the {loss.name} loss"
        return Multiplicative(problem.mean, name) if loss.linear_at_zero else Proportional(name)
    if isinstance(data, Listed):
        shape = (4, max(data.shape), rank, rank)
        require_memory(shape, data.like, "a Gram matrix for each row, which 'sgd' does without,")
    # A stand-in for the data changes at every step, so it brings its own momentum.
    if isinstance(loss, SplitLoss):
        sweep, mean = sweep_of(problem, method, False), problem.mean
        return LossSplitting(sweep, loss.in_units(data.scale), mean, loss.unit(mean))
    if isinstance(data, Masked) and (
        imputes(data, rank) if method.missing == "auto" else method.missing == "impute"
    ):
        return Imputing(sweep_of(problem, method, False))
    return sweep_of(problem, method, method.extrapolate)


def descent(
    data: AnyData, box: Box, stacks: tuple[Stack, ...], loss: Loss | None, mean: float, rule: Any
) -> Descent:
    """Return a solver that moves all factors at once. Sparse data must have its orders."""
    name = rule.name + (f" for the {loss.name} loss" if loss else "")
    loss = loss or (Squares() if isinstance(data, Masked | Listed) else None)
    objective = Objective(None if loss is None else loss.for_gradients(data.scale, mean), stacks)
    kind = Descent if isinstance(rule, QuasiNewton) else ExactDescent
    return kind(objective, rule, box, row_coverage(data), data.shape, name)


def _driven(
    problem: Problem, solver: Any, start: CPTensor, most: int = 2000, watch: Watch | None = None
) -> Fit[CPTensor]:
    data = problem.data
    data = (
        data.with_zeros() if isinstance(data, Masked) and isinstance(solver, Alternating) else data
    )
    tol = 1e-8 if problem.loss is None or isinstance(solver, Descent) else 1e-6
    return drive(
        solver,
        data,
        start,
        problem.controls,
        tol=tol,
        max_iter=most,
        native=problem.native,
        watch=watch,
    )


def _quasi_newton(problem: Problem, method: LBFGS, start: CPTensor) -> Fit[CPTensor]:
    data, loss, stacks = problem.data, problem.loss, problem.stacks
    box, rule = Box.of(stacks, data.shape, problem.rank, data.like), QuasiNewton(method.memory)
    if loss is None or not loss.adapts:
        return _driven(problem, descent(data, box, stacks, loss, problem.mean, rule), start, 10_000)
    # The objective must stand still during a descent, so a threshold changes only between them.
    fit, spread = None, residual_size(data, start)
    for _ in range(20):
        solver = descent(data, box, stacks, loss.adapted(spread * data.scale), problem.mean, rule)

        def run(controls: Any, model: CPTensor, solver: Descent = solver) -> Fit[CPTensor]:
            return _driven(dataclasses.replace(problem, controls=controls), solver, model, 10_000)

        fit = run(problem.controls, start) if fit is None else continued(fit, run, problem.controls)
        spread, before = residual_size(data, fit.model), spread
        if (
            was_stopped(fit)
            or not fit.converged
            or not 1e-8 * problem.mean < spread < 0.95 * before
        ):
            break
    assert fit is not None
    return fit


def _in_proportion(problem: Problem, solver: Proportional, start: CPTensor) -> Fit[CPTensor]:
    """Run multiplicative updates, and L-BFGS if they crawl, as they do near an entry of zero."""
    data, controls = problem.data, problem.controls
    least = 1e-7 * problem.mean / data.dense.gain

    def watch(errors: list[float], *_: Any) -> str | None:
        # L-BFGS cannot resolve tiny entries.
        due = len(errors) == 400 and controls.max_iter != 400
        return HANDOVER if due and not first_where(data, lambda values: values < least) else None

    def run(controls: Any, model: CPTensor) -> Fit[CPTensor]:
        return _quasi_newton(dataclasses.replace(problem, controls=controls), LBFGS(), model)

    fit = _driven(problem, solver, start, watch=watch)
    if fit.reason != HANDOVER:
        return fit
    fit = continued(fit._with(model=fit.model.rescaled()), run, controls)
    return fit._with(method=f"{solver.name}, then lbfgs")


def _vanishes(data: AnyData, model: CPTensor) -> bool:
    """Return whether a model is zero where the data is not."""
    missed = ((part.fitted <= 0) & (part.values > 0) for part in parts(data, model))
    return any(bool(data.backend.xp.any(each)) for each in missed)


def solve(problem: Problem, start: CPTensor) -> Fit[CPTensor]:
    """Run a method that the user may name, other than Gauss-Newton and ParCube."""
    data, method, loss, stacks = problem.data, problem.method, problem.loss, problem.stacks
    if loss is not None and loss.nonnegative and not isinstance(method, Method):
        start = lifted(start, stacks, 0.1)
    if isinstance(method, SGD):
        given = (method, problem.generator, problem.controls, stacks, loss, problem.mean)
        return descend(data, start, CPTables(), *given)
    if isinstance(method, FibreSampling | BlockSampling):
        return by_sampling(problem, method, start)
    if isinstance(method, GradientDescent):
        box = Box.of(stacks, data.shape, problem.rank, data.like)
        rule = Conjugate() if method.name == "ncg" else Steepest()
        return _driven(problem, descent(data, box, stacks, None, 1.0, rule), start, 10_000)
    if isinstance(method, LBFGS):
        return _quasi_newton(problem, method, start)
    assert isinstance(method, Method)
    solver = _alternating(problem, method)
    if isinstance(solver, Proportional):
        return _in_proportion(problem, solver, start)
    fit = _driven(problem, solver, start)
    if loss is not None and loss.nonnegative and _vanishes(problem.data, fit.model):
        # ADMM's model is positive under a positive count only in the limit.
        fit = dataclasses.replace(fit, model=lifted(fit.model, stacks, 1e-4))._unmeasured()
    return fit
