"""A start, or a fixed factor, that the caller gives."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from polyad.algebra.arguments import as_choice, as_like, as_mode
from polyad.algebra.labels import Labels, numbered
from polyad.backend import Array, backend_of
from polyad.constraints.known import Fixed
from polyad.data.labelled import places_in
from polyad.engine.fit import M
from polyad.models.base import Model


def check_init(
    init: Any, names: Sequence[str], kind: type[Model], shape: tuple[int, ...], rank: Any
) -> None:
    """Refuse a start that does not suit the problem."""
    if isinstance(init, str):
        as_choice(init, names, "init")
    elif not isinstance(init, kind):
        raise TypeError(
            f"init must be a name or a {kind.__name__}, such as fit.model; "
            f"got {type(init).__name__}"
        )
    elif (init.shape, init.rank) != (shape, rank):
        raise ValueError(
            f"init has shape {init.shape} and rank {init.rank}, but the data has shape {shape} "
            f"and the rank is {rank}"
        )
    elif init.batch_shape:
        raise ValueError("init is a batch of models; give one, or use batch=True")
    elif any(map(init.backend.hides_values, init.arrays)):
        return
    elif not all(bool(init.backend.xp.all(init.backend.xp.isfinite(a))) for a in init.arrays):
        raise ValueError("init holds NaN or inf; start from a finite model")


def adopted(init: M, like: Array) -> M:
    """Return a model in the library, device and dtype of the data."""
    return init._mapped(lambda array: backend_of(like).detach(as_like(array, like, "init")))


def in_order_of(init: Model, labels: Labels | None) -> Model:
    """Return a start without labels. Where it has the data's in another order, it is reordered."""
    own, init = init.labels, init._with(labels=None)
    if own is None or labels is None:
        return init
    if own.names != labels.names[-len(own.names) :]:
        raise ValueError(f"init has the modes {own.names}; data has {labels.names}")
    rows: list[Any] = [slice(None)] * init.ndim
    for mode, (axis, wanted) in enumerate(zip(own.axes, labels.axes[-init.ndim :], strict=True)):
        known = axis is not None and wanted is not None and not np.array_equal(axis, wanted)
        if known and sorted(map(str, axis)) == sorted(map(str, wanted)):  # type: ignore[arg-type]
            rows[mode] = init.backend.indices(places_in(axis, wanted, "init"), init.arrays[0])
    return (
        init if all(isinstance(each, slice) for each in rows) else init.single()._restricted(rows)
    )


def by_labels(constraints: Any, labels: Labels | None, keep: Sequence[str] = ()) -> Any:
    """Return constraints by mode number, with the rows of a fixed table in the data's order."""
    found = numbered(constraints, labels, keep)
    if labels is None or not isinstance(found, Mapping):
        return found

    def ordered(term: Any, mode: Any) -> Any:
        if isinstance(term, list | tuple):
            return [ordered(each, mode) for each in term]
        index = getattr(term.values, "index", None) if isinstance(term, Fixed) else None
        if not hasattr(index, "name") or (index.name is None and hasattr(index, "step")):  # type: ignore[union-attr]
            return term
        own = Labels(("rows",), (np.asarray(index),)).axes[0]
        wanted = labels.axes[as_mode(mode, len(labels.names))]
        if wanted is None or np.array_equal(own, wanted):  # type: ignore[arg-type]
            return term
        return Fixed(
            term.values.iloc[places_in(own, wanted, "beside Fixed's table, data")], term.columns
        )

    return {mode: ordered(terms, mode) for mode, terms in found.items()}
