"""The entry point for tensor trains."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from polyad.algebra.arguments import as_generator
from polyad.algebra.train import tt_svd
from polyad.algebra.truncation import Budget, as_bond_ranks, as_error, require_target
from polyad.data.dense import Dense
from polyad.data.intake import gaps
from polyad.data.masked import Masked, as_if_complete, reordered
from polyad.data.partitioned.base import Partitioned
from polyad.data.sparse import Entries
from polyad.engine.driver import (
    Callback,
    Controls,
    deliver,
    direct,
    drive,
    kept_by,
    noted,
    precision,
)
from polyad.engine.fit import Fit
from polyad.methods.calls import Given, conduct, refuse_on_blocks, refuse_unstaged
from polyad.methods.cp.restraint import filled_in
from polyad.methods.derivatives import Rule, train_by_svd
from polyad.methods.given import adopted
from polyad.methods.hidden import vetted
from polyad.methods.named import SGD
from polyad.methods.scores import Scorer
from polyad.methods.stochastic.others import name_and_options, train_start
from polyad.methods.stochastic.solver import descend
from polyad.methods.stochastic.tables import TrainTables
from polyad.methods.surrogate import Imputing
from polyad.methods.train_sweep import TrainSweep
from polyad.models.train import TensorTrain


def forwards_or_backwards(data: Dense | Masked) -> Any:
    """Return data whose modes lie in memory in their order or its reverse, copied if need be."""
    forwards = tuple(range(len(data.shape)))
    long = [mode for mode in data.dense.axes if data.shape[mode] > 1]
    return reordered(
        data, forwards[::-1] if long == sorted(long)[::-1] != sorted(long) else forwards
    )


def by_svd(
    data: Any, ranks: Any, error: float | None, generator: np.random.Generator
) -> Fit[TensorTrain]:
    """Return the TT-SVD of data whose modes lie forwards or backwards."""
    budget = Budget(error, 1 / data.gain, len(ranks), precision(data))
    cores = tt_svd(data.whole(), ranks, budget, generator)
    model = TensorTrain(tuple(cores)).scaled(data.gain).signed()
    return kept_by(model, model.cores[-1], "tt-svd", data)


def _by_imputation(
    data: Any, start: TensorTrain, generator: np.random.Generator, controls: Controls
) -> Fit[TensorTrain]:
    def run(start: TensorTrain, controls: Controls) -> Fit[TensorTrain]:
        return drive(Imputing(TrainSweep()), data, start, controls, tol=1e-6, max_iter=2000)

    def again(controls: Controls) -> Fit[TensorTrain]:
        whole = filled_in(data, max(start.rank), generator)
        second = by_svd(whole, start.rank[1:-1], None, generator).model
        return run(second.scaled(whole.scale), controls)

    return vetted(data, run(start, controls), controls, again)


def tensor_train(
    data: Any,
    rank: int | Sequence[int] | None = None,
    *,
    error: float | None = None,
    method: str | SGD = "auto",
    mask: Any = None,
    weights: Any = None,
    batch: bool = False,
    seed: int | np.random.Generator | None = 0,
    tol: float | None = None,
    max_iter: int | None = None,
    progress: bool | None = None,
    callback: Callback | None = None,
    checkpoint: Any = None,
) -> Fit[TensorTrain]:
    """Compress a tensor to a train, by TT-SVD (Oseledets, 2011).

    Parameters
    ----------
    data : array or sparse tensor
        A tensor of order 2 or more, real or complex, from any supported library.
    rank : int or sequence of int, optional
        The highest rank between neighbouring cores: one for all, or one for each pair, with or
        without the outer ranks of 1. Ranks are clipped to what the shape allows.
    error : float, optional
        A bound on the relative Frobenius error, from which the ranks follow. If `rank` keeps it
        from being met, the fit says so.
    method : {"auto", "sgd"} or SGD
        "auto" is TT-SVD for dense data, and SGD for sparse data.
    mask, weights : array, optional
        As in `cp`. Missing entries are imputed, by sweeps at a fixed rank.
    batch : bool
        As in `cp`.
    seed : int or numpy.random.Generator
        The source of every random choice.
    tol, max_iter, progress, callback, checkpoint
        As in `cp`, for those sweeps. `tol` defaults to 1e-6.

    Returns
    -------
    Fit
        Its model is a `TensorTrain` whose cores, but for the last, are orthonormal.

    Examples
    --------
    >>> wave = np.sin(np.arange(2**12) / 50).reshape((2,) * 12)
    >>> max(pa.tensor_train(wave, error=1e-10).model.rank)
    2
    """
    controls = Controls(tol, max_iter, progress, callback)
    require_target(rank, error)
    name, options = name_and_options(method, ("auto",))
    error, generator, stochastic = as_error(error), as_generator(seed), name == "sgd"

    def run(given: Given, controls: Controls) -> tuple[Fit[TensorTrain], Rule | str]:
        tensor = given.checked()
        ranks = as_bond_ranks(rank, len(tensor.shape))
        refuse_on_blocks(tensor, {"sgd": stochastic}, "tensor_train", dense=True)
        iterates = stochastic or not isinstance(tensor, Dense | Partitioned)
        if iterates and error is not None:
            raise ValueError(
                "sgd, sparse data, missing entries and weights need a rank, and no error="
            )
        if not iterates and mask is None and weights is None:
            controls.refuse("tt-svd")
        rule: Rule | str = (
            "sgd, missing entries or weights in a train" if iterates else train_by_svd
        )
        controls = controls.for_rule(rule)
        refuse_unstaged(tensor, {"error=": error is not None, "method 'sgd'": stochastic})
        with tensor.backend.numerics(tensor.like):
            if given.init is not None and iterates:
                tensor = tensor if isinstance(tensor, Entries) else forwards_or_backwards(tensor)
                fit = direct(adopted(given.init, tensor.like).scaled(1 / tensor.scale), "given")
            elif isinstance(tensor, Partitioned):
                fit = by_svd(tensor, ranks, error, generator)
            elif isinstance(tensor, Entries):
                fit = direct(train_start(tensor, ranks, generator), "start")
            else:
                tensor = forwards_or_backwards(tensor)
                fit = by_svd(as_if_complete(tensor), ranks, error, generator)
            if stochastic or isinstance(tensor, Entries):
                tables = TrainTables(fit.model.rank)
                fit = descend(tensor, fit.model, tables, options, generator, controls)
                fit = fit._with(model=fit.model.orthogonalized().signed())
                fit = vetted(tensor, fit, controls)
            elif iterates:
                fit = _by_imputation(tensor, fit.model, generator, controls)
            fit = noted(fit._with(scorer=Scorer(tensor.scale)), gaps(tensor))
            fit = deliver(fit, tensor, controls.began, bound=error)
        return fit, rule

    given = Given.of(data, mask, weights)._replace(blockwise=True)
    return conduct(run, given, controls, batch, checkpoint, "tt", rank)
