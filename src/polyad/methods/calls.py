"""How a call reaches a method: as it is, on faster arrays, in a batch, or with a derivative."""

import dataclasses
import time
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, TypeAlias

import array_api_compat
import numpy as np

from polyad.algebra.arguments import as_array, as_floating, as_like
from polyad.algebra.labels import Labels
from polyad.backend import Array, arrays_in, backend_of, map_arrays
from polyad.data.intake import AnyData, as_data
from polyad.data.labelled import aligned, unlabelled
from polyad.data.modelled import as_modelled
from polyad.data.partitioned.base import Partitioned
from polyad.data.partitioned.choice import as_partitioned
from polyad.data.partitioned.stores import bytes_of, library_of
from polyad.data.sparse_tensor import as_sparse
from polyad.data.staged import is_staged
from polyad.engine.driver import Controls, announce
from polyad.engine.fit import Fit, M
from polyad.engine.staged import StagedFit
from polyad.errors import NotOnBlocksError, Status
from polyad.methods.checkpoints import Keeper
from polyad.methods.derivatives import Rule, differentiable
from polyad.methods.given import in_order_of
from polyad.models.base import Model


class Given(NamedTuple):
    """The arguments that may hold a caller's arrays, and whether their values are hidden."""

    data: Any
    mask: Any
    weights: Any
    init: Any = None
    staged: bool = False
    labels: Labels | None = None
    blockwise: bool = False  # Whether the method can take data in blocks.

    @classmethod
    def of(cls, data: Any, mask: Any, weights: Any, init: Any = None) -> "Given":
        """Take the labels off the data, and order the rest by them."""
        data, labels = unlabelled(data)
        mask, weights = aligned(mask, labels, "mask"), aligned(weights, labels, "weights")
        init = in_order_of(init, labels) if isinstance(init, Model) else init
        return cls(data, mask, weights, init, False, labels)

    def names(self, batch: Any) -> Labels | None:
        """Return the labels of the model's modes."""
        return self.labels and self.labels.of_modes(range(bool(batch), len(self.labels.names)))

    def checked(self) -> AnyData:
        """Return the data."""
        return as_data(self.data, self.mask, self.weights, self.staged)


Method: TypeAlias = Callable[[Given, Controls], tuple[Fit[M], Rule | str]]
"""Gives a fit, and the rule for its derivative or else what keeps it from having one."""


def refuse_unstaged(data: Any, options: Mapping[str, bool]) -> None:
    """Refuse, for staged data, those options that were asked for: they must read values."""
    if is_staged(data) and (found := [name for name, asked in options.items() if asked]):
        raise ValueError(
            f"under jit or vmap, or with batch=True, a fit cannot take {found[0]}; leave it out, "
            "or fit one tensor at a time outside jit"
        )


def refuse_on_blocks(
    data: Any, options: Mapping[str, bool], complete: str | None = None, dense: bool = False
) -> None:
    """Refuse, for data in blocks, the options that were asked for.

    `complete` names a model that takes no missing entries there, and perhaps only `dense` data.
    """
    if not isinstance(data, Partitioned):
        return
    found = [name for name, asked in options.items() if asked]
    found += [f"sparse data for {complete}"] * (dense and data.is_sparse)
    if not found and complete and not data.complete:
        found = [f"missing entries or weights for {complete}"]
    if found:
        raise NotOnBlocksError(
            f"a fit of data in blocks cannot take {found[0]}; change that, or load the data if it "
            "fits in memory"
        )


def _calls_user(option: Any) -> bool:
    if isinstance(option, Mapping | list | tuple):
        return any(map(_calls_user, option.values() if isinstance(option, Mapping) else option))
    return getattr(option, "calls_user", False)


def _with_holes_masked(given: Given) -> Given:
    """Name NaN as missing in a mask, for code that cannot look for it."""
    if given.mask is not None or given.weights is not None or isinstance(given.data, Model):
        return given
    backend = backend_of(given.data)
    if backend.hides_values(given.data):
        return given
    holes = backend.xp.isnan(backend.detach(given.data))
    return given._replace(mask=~holes) if bool(backend.xp.any(holes)) else given


def _any_array(tree: Any, test: str) -> bool:
    """Return whether a hook such as `tracks` holds for any array among a caller's arguments."""
    arrays = filter(array_api_compat.is_array_api_obj, arrays_in(tree))
    return any(getattr(backend_of(array), test)(array) for array in arrays)


def _viewed(run: Callable[[Given], Fit[M]], given: Given, wanted: bool) -> Fit[M]:
    """Run on arrays that stand in for the caller's, where there are faster ones."""
    if not (wanted and array_api_compat.is_array_api_obj(given.data)):
        return run(given)
    backend = backend_of(given.data)
    conversions = backend.stand_in(backend.detach(given.data))
    if conversions is None:
        return run(given)
    there, back = conversions
    fit = run(given._replace(data=there(backend.detach(as_floating(given.data, "data")))))
    names = vars(fit) if isinstance(fit, StagedFit) else ("model", "scorer", "parameters")
    return fit._with(**map_arrays(back, {name: vars(fit)[name] for name in names}))


def _single(method: Method[M], given: Given, controls: Controls, native: bool) -> Fit[M]:
    given, rules = given._replace(staged=_any_array(given, "hides_values")), []
    if given.staged and isinstance(given.data, np.ndarray | list):
        like = next(each for each in arrays_in(given[1:4]) if _any_array(each, "hides_values"))
        given = given._replace(
            data=as_like(given.data, as_floating(like, "init"), "data", keep_complex=True)
        )
    if given.staged and (controls.callback or controls.progress):
        raise ValueError("under jit or vmap, or with batch=True, there is no callback or progress")

    def run(own: Given) -> Fit[M]:
        exacting = _any_array((given.data, given.weights), "expects_derivative")
        fit, rule = method(own, dataclasses.replace(controls, exacting=exacting))
        rules.append("tol=0, which ends away from the minimum" if controls.tol == 0 else rule)
        return fit

    fit = _viewed(run, given, not (native or given.staged))
    if not _any_array((given.data, given.weights), "tracks"):
        return fit
    return differentiable(fit, rules[0], *_with_holes_masked(given)[:3])


def _as_batch(given: Given) -> Given:
    """Check the arguments of a batch, and put them on the data's device."""
    data, mask, weights, init = given[:4]
    if isinstance(data, Model) or as_sparse(data) is not None:
        raise TypeError("with batch=True, data must be a dense array; convert it")
    data = np.where(data.mask, np.nan, data.data) if np.ma.is_masked(data) else data
    data = as_floating(data, "data")
    if data.ndim < 3 or not data.shape[0]:
        raise ValueError(
            "with batch=True, the first axis of data must list tensors with two modes or more; "
            f"got shape {tuple(data.shape)}"
        )
    for name, value in (("mask", mask), ("weights", weights)):
        if value is not None and (shape := tuple(as_array(value, name).shape)) != data.shape:
            raise ValueError(f"{name} has shape {shape}, but data has {tuple(data.shape)}")
    real = backend_of(data).real_like(data)
    mask, weights = (
        v if v is None else as_like(v, real, "mask or weights") for v in (mask, weights)
    )
    if isinstance(init, Model) and init.batch_shape:
        if init.batch_shape != data.shape[:1]:
            raise ValueError(f"init has {init.batch_shape} models, for {data.shape[0]} tensors")
        init = init.to(data)
    return _with_holes_masked(Given(data, mask, weights, init))


def _report(status: Array) -> list[Any]:
    """Refuse a batch with bad members, and return the warnings about the others."""
    codes, notes = backend_of(status).to_numpy(status), []
    for flag in sorted(Status, reverse=True):
        if members := np.flatnonzero(codes & flag).tolist():
            listed = ", ".join(map(str, members[:10])) + ", ..." * (len(members) > 10)
            text = f"in {len(members)} of {len(codes)} tensors ({listed}), {flag.text}"
            if flag.warning is None:
                raise ValueError(text)
            notes.append(flag.warning(text))
    return notes


def _batch(method: Method[M], given: Given, controls: Controls, native: bool) -> Fit[M]:
    if native and controls.callback is None:
        raise ValueError("batch=True cannot run your own functions; use vmap, or a loop")

    def run(own: Given) -> Fit[M]:
        data, mask, weights, init = _as_batch(own)[:4]
        stacked = isinstance(init, Model) and init.batch_shape

        def each(member: Given) -> Fit[M]:
            return _single(
                method, member if stacked else member._replace(init=init), controls, False
            )

        members = (data, mask, weights, init if stacked else None)
        return backend_of(data).mapped(lambda parts: each(Given(*parts)), members)

    fit = _viewed(
        run, given, not (_any_array(given, "tracks") or _any_array(given, "hides_values"))
    )
    if fit.model.backend.hides_values(fit.status):
        return fit
    notes = _report(fit.status)
    announce(notes)
    seconds = fit.model.backend.xp.full_like(fit.seconds, time.perf_counter() - controls.began)
    return fit._with(warnings=tuple(notes), seconds=seconds)


def _described(option: Any) -> str:
    """Describe an option in a way that is the same in every process."""
    if isinstance(option, Mapping | list | tuple):
        return str(list(map(_described, option.items() if isinstance(option, Mapping) else option)))
    plain = not _calls_user(option) and not arrays_in(option)
    return (
        repr(option.item() if isinstance(option, np.generic) else option)
        if plain
        else type(option).__name__
    )


def conduct(
    method: Method[M], given: Given, controls: Controls, batch: Any, checkpoint: Any, *options: Any
) -> Fit[M]:
    """Run a method. The `options` say what is fitted, and may hold the caller's own functions."""
    if not isinstance(batch, bool | np.bool_):
        raise TypeError(f"batch must be True or False; got {batch!r}")
    try:
        if given.blockwise and not batch and (blocks := as_partitioned(*given[:3])) is not None:
            own = given._replace(data=blocks, mask=None, weights=None, blockwise=False)
            with blocks.scheduler.sparing():
                return conduct(method, own, controls, batch, checkpoint, *options)
    except NotOnBlocksError:
        # An array in a file can still be read in one piece.
        stored = library_of(given.data) not in (None, "dask")
        if not stored or bytes_of(given.data) > backend_of(np.empty(0)).memory(None):
            raise
    if not batch and (sparse := as_sparse(given.data)) is not None:
        given = given._replace(data=sparse)
    native = controls.callback is not None or _calls_user(options)

    def run(controls: Controls) -> Fit[M]:
        fit = (_batch if batch else _single)(method, given, controls, native)
        return fit._with(model=fit.model._with(labels=given.names(batch)))

    if checkpoint is None:
        return run(controls)
    if batch or _any_array(given, "hides_values"):
        raise ValueError("under jit or vmap, or with batch=True, there is no checkpoint")
    data = as_modelled(given.data) if isinstance(given.data, Model) else given.checked()
    keeper = Keeper(checkpoint, controls, _described((data.shape, *options)), data)
    del data
    if keeper.earlier is not None:
        given = given._replace(init=keeper.earlier.model._with(labels=None))
    return keeper.run(run)
