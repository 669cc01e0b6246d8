"""Which starts serve a CP problem."""

import dataclasses
import functools
import math
from typing import Any

import numpy as np

from polyad.constraints.stack import Stack
from polyad.data.dense import Dense
from polyad.data.implicit import Contracted
from polyad.data.intake import is_complete
from polyad.data.masked import Masked, as_if_complete
from polyad.data.modelled import InTucker
from polyad.data.partitioned.base import Partitioned
from polyad.data.sparse import Entries, Listed
from polyad.engine.driver import Controls, inner, precision
from polyad.losses import is_built_in
from polyad.methods.cp import preliminary, starts
from polyad.methods.cp.algebraic import Compression, compress, is_solvable
from polyad.methods.cp.feasible import within
from polyad.methods.cp.multiplicative import lifted
from polyad.methods.cp.problem import Problem
from polyad.methods.cp.racing import Start, merged
from polyad.methods.cp.search import Search
from polyad.methods.cp.solvers import imputes, solve
from polyad.methods.options import Method
from polyad.models.cp import CPTensor
from polyad.models.tucker import TuckerTensor


def _is_whole(data: Any) -> bool:
    """Return whether data is dense and complete, in one piece or in blocks."""
    if isinstance(data, Partitioned):
        return not data.is_sparse and data.complete
    return isinstance(data, Dense)


def settles(problem: Problem) -> bool:
    """Return whether "auto" has plain least squares on a complete, dense or compressed tensor."""
    plain = problem.method.name == "auto" and problem.free and problem.loss is None
    return plain and (isinstance(problem.data, Contracted) or _is_whole(problem.data))


def _core_size(shape: tuple[int, ...], rank: int) -> int:
    return math.prod(min(size, rank) for size in shape)


class Opening:
    """The starts of one problem. `story` says how the first came about."""

    def __init__(self, problem: Problem, init: Any) -> None:
        self._problem, self._init, self.story = problem, init, list[str]()
        self._core_size = _core_size(problem.data.shape, problem.rank)
        self._size = math.prod(problem.data.shape)
        if isinstance(problem.data, Partitioned) and isinstance(init, str) and init != "random":
            # First, so that the norm comes from the same pass.
            self._bases = starts.subspaces(problem.data, problem.rank, problem.generator, 3)

    @functools.cached_property
    def _whole(self) -> Any:
        data = self._problem.data
        return as_if_complete(data) if isinstance(data, Masked) else data

    @functools.cached_property
    def _bases(self) -> Any:
        problem, dense = self._problem, isinstance(self._whole, Dense)
        return None if dense else starts.subspaces(self._whole, problem.rank, problem.generator, 3)

    @functools.cached_property
    def _compression(self) -> Compression:
        problem, lean = self._problem, self._whole is not self._problem.data
        return compress(self._whole, problem.rank, problem.generator, self._bases, lean)

    @functools.cached_property
    def _search(self) -> Search | None:
        problem, data = self._problem, self._problem.data
        most = max(self._size // 4, 2**21) if isinstance(data, Dense) else 2**21
        wanted = self._init == "auto" and settles(problem) and data.energy
        if not wanted or problem.rank < 2 or len(data.shape) < 3 or self._core_size > most:
            return None
        # Real data is not of low rank, and a core with room to spare has minima more like its own.
        fitting = (
            s
            for s in range(2 * problem.rank + 3)
            if _core_size(data.shape, problem.rank + s) <= 2**13
        )
        spare = max(fitting, default=0) if isinstance(data, Dense) and self._size <= 2**18 else 0
        self._compression = compress(
            data, problem.rank, problem.generator, self._bases, False, spare
        )
        core = Dense(self._compression.core, 1.0, 1.0, 1.0, tuple(range(len(data.shape))))
        # A caller who allows few iterations wants no long search either.
        asked = problem.controls.max_iter
        most = 150 if asked is None else min(4 * asked + 3, 150)
        return Search(core, problem.rank, data.shape, precision(data), most, problem.generator)

    def _searched(self, search: Search, count: int) -> list[Start]:
        """Return the distinct fits of the core: the search's own, and those of random starts."""
        fits = [search.best(), *(search.fresh() for _ in range(count - 1))]
        self.story += ["compression"] * (self._compression.core.size < self._size)
        self.story += ["algebraic start" if search.algebraic else "random start"]
        self.story += [f"{search.attempts} tries"] * (search.attempts > 1)
        eps, like = precision(self._problem.data), self._problem.data.like
        found = merged([Start(f.model) for f in fits], [f.error**2 for f in fits], 1e-5, eps**1.25)
        return [Start(self._compression.expanded(model, like), votes) for model, votes in found]

    def _named(self, init: str) -> CPTensor:
        problem, data, rank = self._problem, self._whole, self._problem.rank
        if init == "random":
            return starts.random_start(data, rank, problem.generator)
        # A core nearly as large as the data would be no shortcut, and plain ALS is left plain.
        plain = isinstance(problem.data, Dense) and problem.free and problem.method.name == "als"
        most = max(self._size // 16, 2**15) if isinstance(data, Dense) else 2**17
        wanted = init == "algebraic" or (init == "auto" and self._core_size <= most and not plain)
        if wanted and rank > 1 and is_solvable(data.shape, rank) and data.energy:
            model = starts.algebraic_start(
                self._compression, rank, problem.generator, data.like, init == "auto"
            )
            if model is not None:
                self.story += ["compression", "algebraic start"]
                return model
        if init == "algebraic":
            raise ValueError(
                "init='algebraic' needs an order of 3 or more, and two modes whose unfoldings have "
                f"rank {rank} (2 or more); use init='auto'"
            )
        return starts.svd_start(data, rank, problem.generator, 0.03 * (init == "auto"), self._bases)

    def _by_least_squares(self, init: str) -> CPTensor:
        problem, data = self._problem, self._problem.data
        model = self._named(init)
        if (
            isinstance(data, Masked)
            and init == "auto"
            and self.story
            and not imputes(data, model.rank)
        ):
            vars(self).pop("_whole")
            return starts.second_opinion(data, model, problem.generator)
        return model

    def _within(self, model: CPTensor) -> CPTensor:
        data = self._problem.data
        if not is_complete(data):
            seen = (
                data.backend.from_numpy(each[:, None], data.like) for each in data.seen_slices()
            )
            model = CPTensor(
                model.weights, tuple(map(data.backend.xp.multiply, model.factors, seen))
            )
        return within(model, self._problem.stacks, given=False)

    def _positive(self, init: str) -> CPTensor:
        """Return a start for a likelihood. Least squares may see little of sparse counts."""
        problem = self._problem
        if init != "random" and (init != "auto" or not isinstance(problem.data, Entries)):
            return self._within(self._by_least_squares(init))
        models = [
            self._within(starts.positive_start(problem.data, problem.rank, problem.generator))
        ]
        if init == "auto":
            models.append(lifted(self._within(self._by_least_squares(init)), problem.stacks, 0.1))
        best = preliminary.least_loss(problem, models) if len(models) > 1 else models[0]
        self.story *= best is not models[0]
        return best

    def _feasible(self, init: Any) -> CPTensor:
        problem, data, loss = self._problem, self._problem.data, self._problem.loss
        if isinstance(init, CPTensor):
            model = starts.given_start(data, init)
            # A sweep finds the scale in its first update. Other methods would take very long to.
            if not isinstance(problem.method, Method) and (loss is None or loss.scale_free):
                model = starts.to_scale(data, model)
            return within(model, problem.stacks, given=True)
        rough = functools.partial(rough_fit, problem.generator)
        if loss is not None and loss.nonnegative:
            model = self._positive(init)
        elif loss is not None and loss.robust:
            model = self._within(preliminary.past_outliers(problem, init, rough))
        elif init == "auto" and problem.rank > 1 and preliminary.mean_dominates(data):
            model = self._within(preliminary.past_the_mean(problem, rough))
        else:
            model = self._within(self._by_least_squares(init))
        unknown = loss is not None and not is_built_in(loss)
        return preliminary.at_its_own_scale(problem, model) if unknown else model

    def _on_compressed(self, start: CPTensor) -> CPTensor:
        """Run a constrained fit on the compressed data first, where that is far smaller."""
        problem, data = self._problem, self._problem.data
        wanted = problem.method.name == self._init == "auto" and problem.loss is None
        if not (wanted and _is_whole(data) and self._size >= max(2**20, 16 * self._core_size)):
            return start
        core, bases = self._compression
        small = InTucker(
            TuckerTensor(data.backend.from_numpy(core, data.like), tuple(bases)), data.scale, 1.0
        )
        self.story += ["compression"] * (not self.story) + [
            "constrained sweeps on the compressed data"
        ]
        own = dataclasses.replace(problem, data=small, controls=Controls(1e-5, 200, False))
        return inner(solve(own, start)).model

    def first(self) -> CPTensor:
        """Return the start that `init` names. It meets the constraints."""
        start = self._feasible(self._init)
        return start if self._problem.free else self._on_compressed(start)

    def all(self, count: int) -> list[Start]:
        """Return starts that stand for `count`: the first, and then random ones."""
        if self._search is not None:
            return self._searched(self._search, count)
        return [Start(self.first()), *(Start(self._feasible("random")) for _ in range(count - 1))]


def rough_fit(
    generator: np.random.Generator, data: Any, rank: int, init: Any, sweeps: int
) -> CPTensor:
    """Return a model after some free sweeps of least squares, if those fit in memory."""
    stacks, controls = (Stack(),) * len(data.shape), Controls(1e-3, sweeps, False)
    problem = Problem(data, rank, Method(), stacks, None, generator, controls)
    if not isinstance(init, CPTensor):
        opening = Opening(problem, init)
        init = opening.first() if sweeps else opening._by_least_squares(init)
    affordable = not isinstance(data, Listed) or max(data.shape) * rank * rank <= 2**25
    return inner(solve(problem, init)).model if sweeps and affordable else init
