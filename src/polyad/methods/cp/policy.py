"""What `cp` does with a problem, and above all with ``method="auto"``.

=============================  ==============================================================
Least squares, unconstrained,  Compress; solve algebraically; refine on the core, and try again
on dense or compressed data    there until the residual is noise. On the full data, ALS while
                               it converges quickly, and then Gauss-Newton.
Constraints or penalties       The algebraic start; on large dense data, sweeps on the
                               compressed data; extrapolated HALS or AO-ADMM on the full data.
Sparse or missing entries      The algebraic start, and extrapolated sweeps. Where the missing
                               entries come out wild, `restraint.py` gives a second start.
Symmetric or parametric        The fit without that structure, and then Gauss-Newton with it.
Another loss                   See `support.py`.
=============================  ==============================================================
"""

import dataclasses
from typing import Any

from polyad.engine.driver import Controls, inner, precision, was_stopped
from polyad.engine.fit import Fit
from polyad.methods.cp.finishing import fit_from, objective_of, revived
from polyad.methods.cp.opening import Opening
from polyad.methods.cp.parcube import parcube
from polyad.methods.cp.problem import Problem
from polyad.methods.cp.racing import AGREEMENT, Start, can_race, race
from polyad.methods.named import ParCube
from polyad.methods.options import Method
from polyad.models.cp import CPTensor


def _starts(problem: Problem, init: Any, count: int) -> tuple[list[Start], list[str]]:
    """Return the starts that are worth fitting from, and the stages that led to them."""
    if problem.structured and init == "auto":
        rough = Controls(1e-5, 200, problem.controls.progress)
        plain = dataclasses.replace(problem, method=Method(), controls=rough, groups=(), forms=())
        inits = ["auto"] + ["random"] * (count - 1)
        return [Start(inner(best_fit(plain, each, 1)).model) for each in inits], ["a free fit"]
    opening = Opening(problem, init)
    starts, auto = opening.all(count), problem.method.name == "auto"
    if len(starts) > 1 and can_race(problem):
        # "auto" has a faster way than more sweeps to finish what is slow.
        sweeps = 2000 if problem.controls.max_iter is None else problem.controls.max_iter
        starts = race(problem, starts, min(sweeps, 24) if auto else sweeps, precision(problem.data))
    return starts, opening.story if auto else []


def best_fit(problem: Problem, init: Any, count: int) -> Fit[CPTensor]:
    """Return the best fit from some starts, and how many of them agree with it."""
    if isinstance(problem.method, ParCube):
        fit = parcube(problem, problem.method, lambda sample: best_fit(sample, "auto", 1))
        return dataclasses.replace(fit, model=fit.model.normalized())
    (starts, story), fits = _starts(problem, init, count), []
    for start in starts:
        fit = fit_from(problem, start.model, given=isinstance(init, CPTensor))
        fits.append(revived(problem, fit) if problem.method.name == "auto" else fit)
        if was_stopped(fits[-1]):
            break
    values = [objective_of(problem, fit) for fit in fits] if len(fits) > 1 else [0.0]
    least, floor = min(values), precision(problem.data) ** 1.25
    agree = [
        at for at, value in enumerate(values) if value <= least + AGREEMENT * abs(least) + floor
    ]
    best = fits[min(agree, key=lambda at: (not fits[at].converged, values[at]))]
    return dataclasses.replace(
        best,
        method=", ".join([*story, best.method]),
        starts=count,
        agreeing=sum(starts[at].votes for at in agree),
    )
