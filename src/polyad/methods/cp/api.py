"""The entry point for CP."""

import dataclasses
import functools
import math
from typing import Any

import numpy as np

from polyad.algebra.arguments import as_count, as_generator, require_memory
from polyad.algebra.labels import numbered
from polyad.constraints.ranges import NonNegative
from polyad.constraints.stack import arrange_modes, by_mode
from polyad.data.implicit import ImplicitTensor, as_implicit
from polyad.data.intake import gaps
from polyad.data.modelled import as_modelled
from polyad.data.staged import is_staged
from polyad.engine.driver import Callback, Controls, deliver, failed, noted, precision
from polyad.engine.fit import Fit
from polyad.errors import DegeneracyWarning
from polyad.losses import Loss, as_loss
from polyad.methods.calls import Given, conduct, refuse_on_blocks, refuse_unstaged
from polyad.methods.cp.constrained import ridges_by_mode
from polyad.methods.cp.health import faults
from polyad.methods.cp.policy import best_fit
from polyad.methods.cp.problem import Problem
from polyad.methods.cp.restraint import restarted
from polyad.methods.cp.staged import staged_fit, untaken
from polyad.methods.cp.structured import split_forms
from polyad.methods.cp.support import needs_one_piece, suited
from polyad.methods.cp.symmetry import as_groups
from polyad.methods.derivatives import Rule, cp_minimum
from polyad.methods.given import by_labels, check_init
from polyad.methods.hidden import vetted
from polyad.methods.measures import check_data, total_loss
from polyad.methods.named import SGD, AnyMethod, GaussNewton, Sampling, as_method
from polyad.methods.scores import Scorer
from polyad.models.base import Model
from polyad.models.cp import CPTensor


def fit_cp(
    data: Any,
    rank: int,
    method: AnyMethod,
    constraints: Any,
    loss: Loss | None,
    init: Any,
    generator: np.random.Generator,
    controls: Controls,
    symmetric: Any = None,
    starts: int = 1,
) -> Fit[CPTensor]:
    """Fit the unit-norm data. The fit's error may be NaN, for `deliver` to measure."""
    shape, tied = data.shape, as_groups(symmetric, data.shape)
    check_init(init, ("auto", "random", "svd", "algebraic"), CPTensor, shape, rank)
    require_memory((3 + starts, sum(shape) + len(shape) * rank, rank), data.like, "the rank")
    given = by_mode(constraints, len(shape))
    refuse_unstaged(data, untaken(data, method, given, loss, symmetric, init))
    refuse_on_blocks(data, needs_one_piece(method, loss))
    given, groups, forms = split_forms(given, tied, data, rank)
    if loss is not None:
        check_data(data, loss)
        given = [[*terms, *[NonNegative()] * loss.nonnegative] for terms in given]
    newton = isinstance(method, GaussNewton) or any(forms) or len(groups) < len(shape)
    stacks = arrange_modes(given, [(size, rank) for size in shape], data.like, relax=not newton)
    problem = suited(
        Problem(data, rank, method, stacks, loss, generator, controls, groups, forms), init, starts
    )
    fit = (staged_fit if is_staged(data) else best_fit)(problem, init, starts)
    if loss is None:
        retries = problem.method.name == init == "auto" and problem.columns_alike
        again = functools.partial(restarted, problem, given) if retries else None
        fit = vetted(data, fit, controls, again)
    normal = problem.free and not (problem.structured or any(stack.gauges for stack in stacks))
    unit, eps = fit.model if normal else fit.model.rescaled(), precision(data)
    ridges = ridges_by_mode(unit, stacks)
    fit = fit._with(scorer=Scorer(data.scale, given, loss, ridges, data.heaviest, problem.mean))
    if is_staged(data):
        return fit
    exact = fit.converged and fit.error**2 < eps
    error = float(np.nan_to_num(fit.history[-1] if fit.iterations else 0))
    # Cancellation within a model magnifies rounding.
    if fit.error**2 < 1e5 * eps * float(data.backend.xp.sum(unit.weights)) ** 2:
        fit = fit._unmeasured()
    # Log-odds, or a model under the user's loss, may be far larger than the data.
    norm = data.coverage**-0.5 if loss is None or loss.scale_free else float(unit.norm())
    notes = faults(unit, max(eps, 1e-8 * min(error, 1)), norm, exact=exact) if data.energy else []
    return noted(fit if loss is None else _with_loss(fit, problem, loss), [*notes, *gaps(data)])


def _with_loss(fit: Fit[CPTensor], problem: Problem, loss: Loss) -> Fit[CPTensor]:
    reached = total_loss(problem.data, fit.model, loss, problem.generator)
    fit = dataclasses.replace(fit, loss=reached, loss_name=loss.name)
    data = problem.data
    size = float(fit.model.norm()) * data.scale / math.sqrt(min(math.prod(data.shape), 10**300))
    if size > loss.certain(data.energy * data.scale * data.scale / data.count):
        cause = "the odds are so extreme that some outcomes are fitted with certainty"
        fit = noted(fit, [DegeneracyWarning(f"{cause}; use a lower rank, or more Ridge")])
    if math.isfinite(reached) or not loss.nonnegative:
        return fit
    reason = f"the {loss.name} loss is infinite, as the model is zero where the data is not"
    return failed(fit, reason, "loosen the constraints")


def _as_cp_data(given: Given, method: AnyMethod, loss: Loss | None) -> Any:
    """Keep a model or an implicit tensor as it is, unless the fit must visit its entries."""
    plain = given.mask is None and given.weights is None and loss is None and not given.staged
    plain = plain and not isinstance(method, SGD | Sampling)
    if plain and isinstance(given.data, Model):
        return as_modelled(given.data.single("data"))
    implicit = plain and isinstance(given.data, ImplicitTensor)
    return as_implicit(given.data) if implicit else given.checked()


def _rule(given: list[list[Any]], method: AnyMethod, loss: Loss | None, symmetric: Any) -> Any:
    """Return the rule for the derivative, or what keeps the fit from having one."""
    if loss is not None or symmetric or isinstance(method, SGD | Sampling):
        return "its loss, symmetry or stochastic method"
    if others := {type(term).__name__ for terms in given for term in terms} - {"NonNegative"}:
        return f"the constraints {sorted(others)}"
    return functools.partial(cp_minimum, list(map(bool, given)))


def cp(
    data: Any,
    rank: int,
    *,
    method: str | AnyMethod = "auto",
    constraints: Any = None,
    loss: Any = "gaussian",
    mask: Any = None,
    weights: Any = None,
    batch: bool = False,
    symmetric: Any = None,
    init: str | CPTensor = "auto",
    starts: int | None = None,
    seed: int | np.random.Generator | None = 0,
    tol: float | None = None,
    max_iter: int | None = None,
    progress: bool | None = None,
    callback: Callback | None = None,
    checkpoint: Any = None,
) -> Fit[CPTensor]:
    """Fit a canonical polyadic (CP, PARAFAC) decomposition.

    Parameters
    ----------
    data : array, sparse tensor or model
        A tensor of order 2 or more, real or complex, from any supported library. NaN, or the
        mask of a masked array, marks a missing entry. A model is fitted without being expanded.
        With `Labelled` data or an xarray DataArray, modes can be given by name. A Dask array, or
        an array in a Zarr, HDF5 or mapped file, is fitted in blocks.
    rank : int
        The number of components.
    method : str, or such as ALS or SGD with options
        "als", "hals", "admm", "gauss-newton", "lbfgs", "ncg", "gd", "sgd", "sampled", "blocks" or
        "parcube". "auto" picks and chains them, and `Fit.method` says how.
    constraints : Constraint, list of them, or dict from modes to either
        Without a dict, they apply to every mode.
    loss : str, Huber or CustomLoss
        "gaussian", "l1", "huber" or "bernoulli-logit"; or "poisson", "kl", "bernoulli" or "gamma",
        which make every factor non-negative.
    mask : array of bool, optional
        True where an entry is observed.
    weights : array, optional
        How much each entry's loss counts, such as the reciprocal of its variance.
    batch : bool
        Whether the first axis lists tensors that are each fitted by themselves. Every array of the
        `Fit` then has that axis first, and ``fit[i]`` is one of the fits.
    symmetric : True, "hermitian", a group of modes, or a list of groups, optional
        The modes that share a factor. "hermitian" is ``(0, Conjugate(1))``.
    init : {"auto", "random", "svd", "algebraic"} or CPTensor
    starts : int, optional
        How many starts to try: `init`, and then random ones. The best is returned, and
        `Fit.agreeing` says how many reached its objective.
    seed : int or numpy.random.Generator
        The source of every random choice.
    tol : float, optional
        Stop when an iteration changes the model, in squared norm, by less than this share of the
        squared error. The default is 1e-8, or 1e-6 in single precision; some methods have their
        own. With 0, exactly `max_iter` iterations run.
    max_iter : int, optional
        The most iterations on the full data; 2000 by default, for most methods.
    progress : bool, optional
        Whether to show a bar. By default a terminal or notebook gets one after a second.
    callback : callable, optional
        Called with the `Fit` so far after each iteration; its model may not yet be normalised. It
        stops the fit by returning True.
    checkpoint : str, Path or Checkpoint, optional
        A file in which the fit so far is saved every minute, and at the end. If it exists, the
        fit resumes from it.

    Returns
    -------
    Fit
        Its model is a `CPTensor`. After Ctrl-C, it holds the model so far.

    Examples
    --------
    >>> rng = np.random.default_rng(0)
    >>> X = pa.CPTensor(None, [rng.normal(size=(n, 3)) for n in (10, 9, 8)]).to_dense()
    >>> pa.cp(X, rank=3).error < 1e-10
    True
    """
    controls = Controls(tol, max_iter, progress, callback)
    rank, generator = as_count(rank, "rank"), as_generator(seed)
    options, loss = as_method(method), as_loss(loss)
    count = 1 if starts is None else as_count(starts, "starts")
    given = Given.of(data, mask, weights, init)._replace(blockwise=True)
    constraints = by_labels(constraints, given.names(batch))
    symmetric = numbered(symmetric, given.names(batch), keep=["hermitian"])

    def run(given: Given, controls: Controls) -> tuple[Fit[CPTensor], Rule | str]:
        tensor = _as_cp_data(given, options, loss)
        rule = _rule(by_mode(constraints, len(tensor.shape)), options, loss, symmetric)
        controls = controls.for_rule(rule)
        arguments = (options, constraints, loss, given.init, generator, controls, symmetric, count)
        with tensor.backend.numerics(tensor.like):
            return deliver(fit_cp(tensor, rank, *arguments), tensor, controls.began), rule

    return conduct(
        run, given, controls, batch, checkpoint, "cp", rank, constraints, loss, symmetric
    )
