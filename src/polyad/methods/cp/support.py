"""What each CP method can take. A method that cannot take a problem says so before it starts."""

import dataclasses
import math
from typing import Any

from polyad.constraints.stack import public_names
from polyad.data.dense import Dense
from polyad.data.sparse import Entries, Listed, Sparse
from polyad.losses import Loss
from polyad.losses.base import SplitLoss
from polyad.methods.cp.box import unsuited
from polyad.methods.cp.problem import Problem
from polyad.methods.named import (
    LBFGS,
    SGD,
    AnyMethod,
    GaussNewton,
    GradientDescent,
    ParCube,
    Sampling,
)
from polyad.methods.options import Method


def needs_one_piece(method: AnyMethod, loss: Loss | None) -> dict[str, bool]:
    """Return, for each option that visits single entries, whether it was asked for."""
    return {
        f"the {loss and loss.name} loss": loss is not None,
        f"method {method.name!r}": isinstance(method, SGD | Sampling),
        "missing='impute'": getattr(method, "missing", None) == "impute",
    }


def _untaken(problem: Problem, init: Any, starts: int) -> Any:
    """Return what the problem's method cannot take, if anything."""
    method, stacks, data = problem.method, problem.stacks, problem.data
    terms = [term for stack in stacks for term in (*stack.terms, *stack.ridges, *stack.gauges)]
    names = public_names(terms)
    if problem.structured and not isinstance(method, GaussNewton):
        return public_names(filter(None, problem.forms)) or "symmetric factors"
    if isinstance(method, GaussNewton | GradientDescent | Sampling) and problem.loss is not None:
        return f"the {problem.loss.name} loss"
    if isinstance(method, GaussNewton | LBFGS):
        return unsuited(stacks) or ["Ridge"] * (method.name != "lbfgs" and "Ridge" in names)
    if isinstance(method, GradientDescent):
        return names
    if isinstance(method, Sampling):
        if not isinstance(data, Dense | Sparse if isinstance(method, ParCube) else Dense):
            return "sparse data" if isinstance(data, Sparse) else "missing entries or weights"
        if isinstance(method, ParCube) and (
            init != "auto" or starts > 1 or problem.controls.callback
        ):
            return "init, starts or callback"
        return [name for name in names if name != "NonNegative"]
    return None


def _for_loss(problem: Problem) -> Problem:
    """Return the problem with a method, and a kind of data, that can take its loss."""
    data, loss, method = problem.data, problem.loss, problem.method
    auto, others = method.name == "auto", unsuited(problem.stacks)
    if loss is None or isinstance(method, SGD):
        return problem
    exact = loss.linear_at_zero and not others and (auto or isinstance(method, LBFGS))
    if isinstance(data, Sparse) and not exact:
        if data.count <= max(2**22, 20 * math.prod(data.like.shape)):
            return _for_loss(dataclasses.replace(problem, data=data.densified()))
        if not auto:
            raise ValueError(
                f"method {method.name!r} would visit every zero of the sparse data for the "
                f"{loss.name} loss; use 'sgd'"
            )
        return dataclasses.replace(problem, method=SGD())
    splits = isinstance(loss, SplitLoss) and (problem.only_positive or not isinstance(data, Sparse))
    if isinstance(method, Method) and not (splits or problem.multiplies):
        if not auto:
            raise ValueError(
                f"method {method.name!r} cannot take the {loss.name} loss; use 'lbfgs' or 'sgd'"
            )
        return dataclasses.replace(problem, method=SGD() if others else LBFGS())
    return problem


def suited(problem: Problem, init: Any, starts: int) -> Problem:
    """Return the problem as its method needs it, or refuse it."""
    name, advice = f"method {problem.method.name!r}", "use 'auto'"
    if problem.structured and problem.method.name in ("auto", "gauss-newton"):
        problem = dataclasses.replace(problem, method=GaussNewton())
        name, advice = "symmetric and parametric factors", "leave one or the other out"
    if untaken := _untaken(problem, init, starts):
        raise ValueError(f"{name} cannot take {untaken}; {advice}")
    problem = _for_loss(problem)
    data, method = problem.data, problem.method
    by_entry = problem.loss is not None or (
        isinstance(data, Listed) and not isinstance(method, Method)
    )
    if isinstance(data, Entries) and by_entry and not isinstance(method, SGD):
        return dataclasses.replace(problem, data=data.with_orders())
    return problem
