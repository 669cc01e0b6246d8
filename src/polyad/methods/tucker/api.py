"""The entry point for Tucker."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from polyad.algebra.arguments import as_generator, as_modes
from polyad.algebra.labels import numbered
from polyad.algebra.subspace import orthonormal, random_matrix
from polyad.algebra.truncation import as_error, as_ranks, require_target
from polyad.data.intake import AnyData, gaps
from polyad.data.masked import Masked, as_if_complete
from polyad.data.partitioned.base import Partitioned
from polyad.data.sparse import Entries, Listed
from polyad.data.staged import is_staged
from polyad.engine import driver
from polyad.engine.driver import Callback, Controls, deliver, drive, noted, precision
from polyad.engine.fit import Fit
from polyad.methods.calls import Given, conduct, refuse_on_blocks, refuse_unstaged
from polyad.methods.cp.restraint import filled_in
from polyad.methods.derivatives import Rule, tucker_by_svd, tucker_minimum
from polyad.methods.given import adopted, by_labels, check_init
from polyad.methods.hidden import vetted
from polyad.methods.named import SGD
from polyad.methods.scores import Scorer
from polyad.methods.stochastic.others import name_and_options, tucker_by_sgd, tucker_start
from polyad.methods.surrogate import Imputing
from polyad.methods.tucker import direct, sampled
from polyad.methods.tucker.constrained import Limits
from polyad.methods.tucker.direct import Task
from polyad.methods.tucker.iterative import OrthogonalIteration
from polyad.models.tucker import TuckerTensor

Method = Callable[[Task], Fit[TuckerTensor]]

# For each name: the method at given ranks and, if it cannot take a bound itself, what to grow.
_DIRECT: dict[str, tuple[Method, Method | None]] = {
    "hosvd": (direct.hosvd, None),
    "st-hosvd": (direct.st_hosvd, None),
    "randomized": (direct.randomized, direct.randomized),
    "krylov": (direct.krylov, direct.krylov),
    "cur": (sampled.cur, sampled.sampled_subspaces),
}


def _start(task: Task, init: Any, as_it_is: bool) -> Fit[TuckerTensor]:
    data = task.data
    if isinstance(init, TuckerTensor):
        if sorted(init.matrices) != list(task.ranks):
            raise ValueError(
                f"init has factors for {sorted(init.matrices)}, not {list(task.ranks)}"
            )
        model = adopted(init.scaled(1 / data.scale), data.like)
        if as_it_is:
            return driver.direct(model, "given")
        return task.projected_on(model.orthogonalized().matrices, "given")
    if init == "random":
        shapes = {mode: (data.shape[mode], rank) for mode, rank in task.ranks.items()}
        bases = {
            m: orthonormal(random_matrix(task.generator, s, data.like)) for m, s in shapes.items()
        }
        return task.projected_on(bases, "random")
    if isinstance(data, Entries):
        return direct.spectral(task)
    rough = init == "auto" and task.error is None
    if isinstance(data, Partitioned) and (rough or data.is_sparse):
        return direct.sketched(task)
    return direct.randomized(task, rounds=1) if rough else direct.st_hosvd(task)


def _opening(data: AnyData, task: Task, init: Any, as_it_is: bool) -> Fit[TuckerTensor]:
    ranks = tuple(task.ranks.get(mode, size) for mode, size in enumerate(data.shape))
    check_init(init, ("auto", "random", "svd"), TuckerTensor, data.shape, ranks)
    if task.error is not None and init not in ("auto", "svd"):
        raise ValueError("with error=, the ranks come from the SVD start; leave init out")
    whole = data if isinstance(data, Entries | Partitioned) else as_if_complete(data)
    return _start(dataclasses.replace(task, data=whole), init, as_it_is)


def iterate(
    data: AnyData, task: Task, method: str, limits: Limits, init: Any, controls: Controls
) -> Fit[TuckerTensor]:
    """Fit the unit-norm data by HOOI or ALS."""
    masked = isinstance(data, Masked)
    start = _opening(data, task, init, masked or bool(limits))
    model = start.model
    if limits:
        model = limits.start_from(model)
    elif masked:
        model = model.orthogonalized()
    # A poor start says nothing of how small the error will get.
    poor = (
        masked or is_staged(data) or start.method in ("given", "random") or data.has_unlisted_zeros
    )
    precise = poor or start.error**2 < 1e4 * precision(data)
    solver: Any = (
        limits.solver(task, masked=masked) if method == "als" else OrthogonalIteration(precise)
    )
    # Other sweeps gain less than those of HOOI, at the same distance from the end.
    tol, most = (1e-6, 2000) if masked or method == "als" else (1e-4, 500)
    solver = Imputing(solver) if masked else solver
    fit = drive(solver, data, model, controls, tol=tol, max_iter=most, native=limits.calls_user)
    return limits.finish(fit) if limits else fit


def restarted(
    data: AnyData, task: Task, method: str, limits: Limits, controls: Controls
) -> Fit[TuckerTensor]:
    """Fit masked data from a start that is held back in the missing entries."""
    whole = filled_in(data, max(task.ranks.values()), task.generator)
    start = direct.st_hosvd(dataclasses.replace(task, data=whole)).model
    return iterate(data, task, method, limits, start.scaled(whole.scale * data.scale), controls)


def _descend(
    data: AnyData, task: Task, options: SGD, limits: Limits, init: Any, controls: Controls
) -> Fit[TuckerTensor]:
    if len(task.ranks) < len(data.shape):
        raise ValueError("sgd needs a factor for every mode; leave modes out")
    start = _opening(data, task, init, True).model
    if isinstance(data, Listed) and init == "auto":
        start = tucker_start(data, start, task.generator)
    start = limits.start_from(start) if limits else start
    fit = tucker_by_sgd(data, start, limits, options, task.generator, controls)
    if limits:
        return limits.finish(fit)
    return dataclasses.replace(fit, model=fit.model.orthogonalized().signed())


def _suited(method: str, data: AnyData, limits: Limits, error: float | None) -> str:
    """Return the method to run, if it can take the data and the constraints."""
    sparse = isinstance(data, Entries) or (isinstance(data, Partitioned) and data.is_sparse)
    if method == "auto" and sparse:
        method = "sgd" if isinstance(data, Listed) else "als" if limits else "hooi"
    elif method == "auto":
        method = "als" if limits else "hooi" if error is None else "st-hosvd"
    if limits and (error is not None or method not in ("als", "sgd")):
        raise ValueError("constraints need a rank and no error=, and method 'auto', 'als' or 'sgd'")
    if isinstance(data, Listed) and (error is not None or method != "sgd"):
        raise ValueError("unlisted='missing' needs a rank, no error=, and method 'auto' or 'sgd'")
    needs_ranks = isinstance(data, Masked) or sparse or method == "sgd"
    if needs_ranks and (error is not None or method in _DIRECT):
        raise ValueError(
            "sgd, sparse data, missing entries and weights need a rank, no error=, and method "
            "'auto', 'hooi', 'als' or 'sgd'"
        )
    refuse_on_blocks(data, {f"method {method!r}": method in ("sgd", "cur")}, "tucker")
    refuse_unstaged(
        data, {"error=": error is not None, f"method {method!r}": method in ("sgd", "cur")}
    )
    return method


def _task(data: AnyData, rank: Any, modes: Any, error: float | None, generator: Any) -> Task:
    order = len(data.shape)
    modes = as_modes(range(order) if modes is None else modes, order)
    if not modes:
        raise ValueError("modes is empty; list the modes to compress, or leave it out for all")
    ranks = dict(zip(modes, as_ranks(rank, len(modes), "compressed mode"), strict=True))
    whole = data if isinstance(data, Entries | Partitioned) else data.dense
    return Task(whole, {}, error, generator).with_ranks(ranks)


def _directly(task: Task, method: str, init: Any, controls: Controls) -> Fit[TuckerTensor]:
    controls.refuse(method, init=None if isinstance(init, str) and init == "auto" else init)
    plain, growing = _DIRECT[method]
    bounded = task.error is not None
    return direct.grown_to_bound(growing, task) if growing and bounded else plain(task)


def _rule(method: str, task: Task) -> Rule | str:
    if method in ("hosvd", "st-hosvd"):
        return functools.partial(tucker_by_svd, None if method == "hosvd" else task.order)
    return (
        tucker_minimum
        if method == "hooi"
        else f"method {method!r}; use 'hooi', without constraints"
    )


def tucker(
    data: Any,
    rank: int | Sequence[int] | None = None,
    *,
    error: float | None = None,
    modes: int | str | Sequence[int | str] | None = None,
    method: str | SGD = "auto",
    constraints: Any = None,
    mask: Any = None,
    weights: Any = None,
    batch: bool = False,
    init: str | TuckerTensor = "auto",
    seed: int | np.random.Generator | None = 0,
    tol: float | None = None,
    max_iter: int | None = None,
    progress: bool | None = None,
    callback: Callback | None = None,
    checkpoint: Any = None,
) -> Fit[TuckerTensor]:
    """Fit a Tucker decomposition, to ranks or to a bound on the error.

    Parameters
    ----------
    data : array or sparse tensor
        A tensor of order 2 or more, real or complex, from any supported library.
    rank : int or sequence of int, optional
        One rank for all of `modes`, or one for each. Ranks are clipped to what the shape allows.
    error : float, optional
        A bound on the relative Frobenius error, from which the ranks follow. If `rank` keeps it
        from being met, the fit says so.
    modes : int or sequence of int, optional
        The modes to compress; all by default. The factor of any other mode is None.
    method : {"auto", "hooi", "als", "hosvd", "st-hosvd", "randomized", "krylov", "cur", "sgd"}
        "auto" is higher-order orthogonal iteration (De Lathauwer, De Moor and Vandewalle, 2000)
        or, with `error`, the sequentially truncated HOSVD. "hosvd" also fills
        `Fit.singular_values`, and needs neither a rank nor an error. Data with
        ``unlisted="missing"`` takes "sgd", or an `SGD` with options.
    constraints : Constraint, list of them, or dict from modes to either
        As in `cp`, but without penalties. The core is non-negative too if `NonNegative` is given
        for everything, or under the key ``"core"``.
    mask, weights : array, optional
        As in `cp`. Missing entries are imputed.
    batch : bool
        As in `cp`.
    init : {"auto", "random", "svd"} or TuckerTensor
        The start of "hooi" and "als".
    seed, tol, max_iter, progress, callback, checkpoint
        As in `cp`. `tol` and `max_iter` default to 1e-4 and 500 for HOOI on complete data, and
        else to 1e-6 and 2000.

    Returns
    -------
    Fit
        Its model is a `TuckerTensor`, with orthonormal factors unless they are constrained or are
        sampled fibres.

    Examples
    --------
    >>> i, j, k = np.ogrid[:30, :40, :50]
    >>> fit = pa.tucker(1 / (1 + i + j + k), error=1e-6)
    >>> fit.error <= 1e-6, fit.model.rank
    (True, (8, 8, 9))
    """
    controls = Controls(tol, max_iter, progress, callback)
    name, options = name_and_options(method, ("auto", "hooi", "als", *_DIRECT))
    if name != "hosvd":
        require_target(rank, error)
    error, generator = as_error(error), as_generator(seed)
    given = Given.of(data, mask, weights, init)._replace(blockwise=True)
    constraints = by_labels(constraints, given.names(batch), keep=["core"])
    modes = numbered(modes, given.names(batch))
    if checkpoint is not None and error is not None:
        raise ValueError("a checkpoint needs a rank, and no error=")

    def run(given: Given, controls: Controls) -> tuple[Fit[TuckerTensor], Rule | str]:
        tensor = given.checked()
        task = _task(tensor, rank, modes, error, generator)
        limits = Limits.of(constraints, task)
        chosen = _suited(name, tensor, limits, error)
        rule = _rule(chosen, task)
        controls = controls.for_rule(rule)
        with tensor.backend.numerics(tensor.like):
            if chosen in _DIRECT:
                fit = _directly(task, chosen, given.init, controls)
            elif chosen == "sgd":
                fit = _descend(tensor, task, options, limits, given.init, controls)
            else:
                fit = iterate(tensor, task, chosen, limits, given.init, controls)
            retries = given.init == "auto" and chosen != "sgd"
            again = functools.partial(restarted, tensor, task, chosen, limits)
            fit = vetted(tensor, fit, controls, again if retries else None)
            fit = noted(fit._with(scorer=Scorer(tensor.scale, limits.given)), gaps(tensor))
            return deliver(fit, tensor, controls.began, bound=error), rule

    return conduct(run, given, controls, batch, checkpoint, "tucker", rank, modes, constraints)
