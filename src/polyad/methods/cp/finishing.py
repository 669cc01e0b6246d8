"""From a start to a fit in standard form, by any method but ParCube."""

import dataclasses
import math

from polyad.data.intake import is_complete
from polyad.data.masked import Masked
from polyad.engine.driver import Controls, continued, drive, precision, was_stopped
from polyad.engine.fit import Fit
from polyad.methods.cp.constrained import penalty_of
from polyad.methods.cp.feasible import standard_form
from polyad.methods.cp.health import vanished
from polyad.methods.cp.newton import FreeFactors, LevenbergMarquardt
from polyad.methods.cp.opening import settles
from polyad.methods.cp.problem import Problem
from polyad.methods.cp.revival import with_one_more, without_the_idlest
from polyad.methods.cp.settling import settle, until_crawling
from polyad.methods.cp.solvers import solve
from polyad.methods.cp.structure import Structured
from polyad.methods.cp.structured import finished, structure_of
from polyad.methods.measures import total_loss
from polyad.methods.named import GaussNewton
from polyad.models.cp import CPTensor


def _by_newton(problem: Problem, start: CPTensor, given: bool) -> Fit[CPTensor]:
    data, controls = problem.data, problem.controls
    data = data.with_zeros() if isinstance(data, Masked) else data
    simple = problem.free and not problem.structured and is_complete(data)
    unknowns = FreeFactors(data.shape) if simple else structure_of(problem, start, given=given)
    watch = until_crawling(data) if controls.tol is None else None
    solver = LevenbergMarquardt(unknowns)
    fit = drive(solver, data, start, controls, tol=1e-8, max_iter=1000, watch=watch)
    if isinstance(unknowns, FreeFactors):
        return dataclasses.replace(fit, model=fit.model.normalized())
    assert isinstance(fit.model, Structured)
    model, parameters = finished(problem, unknowns, fit.model.variables)
    return dataclasses.replace(fit, model=model, parameters=parameters)


def fit_from(problem: Problem, start: CPTensor, given: bool = False) -> Fit[CPTensor]:
    """Run the method, and meet the constraints exactly. A `given` start keeps its order."""
    if isinstance(problem.method, GaussNewton):
        return _by_newton(problem, start, given)
    fit = (
        settle(problem.data, start, problem.controls) if settles(problem) else solve(problem, start)
    )
    fit = standard_form(fit, problem.stacks)
    # Projections may have moved the model.
    return fit._unmeasured() if any(len(stack.chains) > 1 for stack in problem.stacks) else fit


def revived(problem: Problem, fit: Fit[CPTensor]) -> Fit[CPTensor]:
    """Move components that have vanished to the residual, for as long as that helps."""
    data, stacks, eps = problem.data, problem.stacks, precision(problem.data)
    for _ in range(problem.rank * problem.columns_alike):
        unit = fit.model if problem.free else fit.model.rescaled()
        if was_stopped(fit) or not (fit.converged and fit.error**2 > eps and vanished(unit, eps)):
            break
        larger, gain = with_one_more(data, unit, problem.generator, () if problem.free else stacks)
        if not gain > 1e-6 * fit.error**2:
            break

        def run(controls: Controls, model: CPTensor) -> Fit[CPTensor]:
            return fit_from(dataclasses.replace(problem, controls=controls), model)

        fit = continued(
            dataclasses.replace(fit, model=without_the_idlest(larger)), run, problem.controls
        )
        fit = dataclasses.replace(fit, method=f"revival, {fit.method}")
    return fit


def objective_of(problem: Problem, fit: Fit[CPTensor]) -> float:
    """Return what the fit has minimised, in units of the data's squared norm."""
    data, model, loss = problem.data, fit.model, problem.loss
    if loss is not None:
        value = 2 * total_loss(data, model, loss, problem.generator, problem.mean)
    else:
        value = fit.error**2 if fit.error**2 > 1e5 * precision(data) else data.loss(model)
    unit = model.rescaled()
    value += 2 * float(penalty_of(problem.stacks, unit.factors, unit.weights, None)[0])
    return math.inf if math.isnan(value) else value
