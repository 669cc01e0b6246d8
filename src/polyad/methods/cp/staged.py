"""CP where no value can be read, so that the start and the method follow from the shapes alone."""

import math
from typing import Any

from polyad.algebra.scaling import phases_of
from polyad.backend import Array, compiled
from polyad.constraints.form import Form
from polyad.data.intake import is_complete
from polyad.engine.driver import drive, precision
from polyad.engine.fit import Fit
from polyad.engine.staged import flagged
from polyad.errors import Status
from polyad.methods.cp.constrained import penalty_of
from polyad.methods.cp.feasible import standard_form, within
from polyad.methods.cp.health import OPPOSED, cosines_of
from polyad.methods.cp.newton import FreeFactors, LevenbergMarquardt
from polyad.methods.cp.problem import Problem
from polyad.methods.cp.racing import AGREEMENT
from polyad.methods.cp.solvers import solve
from polyad.methods.cp.starts import random_start, svd_start
from polyad.methods.given import adopted
from polyad.methods.named import GaussNewton
from polyad.methods.options import Method
from polyad.models.cp import CPTensor
from polyad.optim.branchless import either


def untaken(data: Any, method: Any, given: Any, loss: Any, symmetric: Any, init: Any) -> Any:
    """Return the options that must read values, and whether each is asked for."""
    newton = isinstance(method, GaussNewton)
    return {
        f"the {loss and loss.name} loss": loss is not None,
        "symmetric factors": symmetric is not None and symmetric is not False,
        "parametric factors": any(isinstance(term, Form) for terms in given for term in terms),
        "init='algebraic'": init == "algebraic",
        "Gauss-Newton with constraints or a mask": newton and (any(given) or not is_complete(data)),
        f"method {method.name!r}": not (newton or isinstance(method, Method)),
    }


def _start(problem: Problem, init: Any) -> CPTensor:
    data = problem.data
    if isinstance(init, CPTensor):
        model = adopted(init, data.like)
        first, weights = model.factors[0] * phases_of(model.weights), abs(model.weights)
        model = CPTensor(weights * (data.energy / data.scale), (first, *model.factors[1:]))
    elif init == "random":
        model = random_start(data, problem.rank, problem.generator)
    else:
        model = svd_start(data.dense, problem.rank, problem.generator, 0.03 * (init == "auto"))
    return within(model, problem.stacks, given=True)


def _fit_from(problem: Problem, start: CPTensor) -> Any:
    data, name = problem.data, problem.method.name
    if name == "gauss-newton" or (name == "auto" and problem.free and is_complete(data)):
        # With a sweep after each step, it is as quick as ALS where that is quick.
        solver = LevenbergMarquardt(FreeFactors(data.shape, int(name == "auto")))
        fit = drive(solver, data, start, problem.controls, tol=1e-8, max_iter=500)
    else:
        fit = solve(problem, start)
    return standard_form(fit, problem.stacks)


def _best(problem: Problem, fits: list[Any]) -> Any:
    xp, values = problem.data.backend.xp, []
    for fit in fits:
        unit = fit.model.rescaled()
        penalty = penalty_of(problem.stacks, unit.factors, unit.weights, None)[0]
        value = problem.data.loss(fit.model) + 2 * penalty
        values.append(xp.where(xp.isnan(value), math.inf, value))
    best, least = fits[0], values[0]
    for fit, value in zip(fits[1:], values[1:], strict=True):
        best, least = either(value < least, fit, best), xp.minimum(value, least)
    agree = xp.stack(values) <= least * (1 + AGREEMENT) + precision(problem.data) ** 1.25
    return best._with(starts=len(fits), agreeing=xp.sum(xp.astype(agree, xp.int32)))


@compiled()
def _is_degenerate(data: Any, model: CPTensor) -> Array:
    """Return whether a component has vanished, or two diverge, as `health` would find."""
    xp, unit, eps = data.backend.xp, model.rescaled(), precision(data)
    large = unit.weights > data.coverage**-0.5
    opposed = (cosines_of(unit) < OPPOSED) & large & large[:, None]
    diverging = xp.any(opposed) & (data.loss(model) > eps)
    return (xp.any(unit.weights <= 100 * eps) | diverging) & (data.energy > 0)


def staged_fit(problem: Problem, init: Any, starts: int) -> Fit[CPTensor]:
    """Return the best fit from `init` and from random starts."""
    inits = [init] + ["random"] * (starts - 1)
    fits = [_fit_from(problem, _start(problem, each)) for each in inits]
    fit = _best(problem, fits) if starts > 1 else fits[0]
    return flagged(fit, {Status.DEGENERATE: _is_degenerate(problem.data, fit.model)})  # type: ignore[no-any-return]
