"""Fitting to part of the data, and judging on the rest."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from polyad.algebra.arguments import as_count, as_floating, as_generator
from polyad.algebra.labels import numbered
from polyad.backend import backend_of
from polyad.constraints.base import squares
from polyad.data.labelled import dense_values, slices_of
from polyad.data.sparse_tensor import SparseTensor, as_sparse
from polyad.diagnostics.matching import Match, factor_match
from polyad.diagnostics.subjects import mode_in
from polyad.engine.driver import inner, quietly
from polyad.losses import as_loss
from polyad.methods.calls import Given
from polyad.methods.cp.api import cp
from polyad.methods.given import by_labels

MOST_EXPANDED = 2**24
"""The most entries of sparse data whose zeros can be held out."""


def as_problem(data: Any, options: Mapping[str, Any]) -> tuple[Given, dict[str, Any]]:
    """Return the arrays of a call to `cp`, and its other options with the modes numbered."""
    rest = dict(options)
    if refused := rest.keys() & {"batch", "checkpoint"}:
        raise TypeError(f"the option {min(refused)} applies to a single fit; leave it out")
    given = Given.of(data, rest.pop("mask", None), rest.pop("weights", None))
    rest["constraints"] = by_labels(rest.get("constraints"), given.labels)
    rest["symmetric"] = numbered(rest.get("symmetric"), given.labels, keep=["hermitian"])
    return given._replace(data=as_sparse(given.data) or dense_values(given.data)), rest


def split_half(
    data: Any, rank: int, mode: int | str = 0, *, repeats: int = 1, seed: Any = 0, **options: Any
) -> Match:
    """Fit CP to two random halves of the samples, and match the factors of the other modes.

    Near 1, the components belong to the population and not to particular samples. Of several
    `repeats`, the worst is returned. Other options go to `cp`.

    Examples
    --------
    >>> rng = np.random.default_rng(0)
    >>> X = pa.CPTensor(None, [rng.normal(size=(n, 2)) for n in (12, 5, 4)]).to_dense()
    >>> round(pa.diagnostics.split_half(X, 2), 6)
    1.0
    """
    (given, options), generator = as_problem(data, options), as_generator(seed)
    shape, matches = given.checked().shape, []
    at = mode_in(mode, given.labels, len(shape))
    if shape[at] < 4:
        raise ValueError(f"mode {mode!r} has {shape[at]} samples; two halves need 4 or more")
    for _ in range(as_count(repeats, "repeats")):
        models = []
        for rows in np.array_split(generator.permutation(shape[at]), 2):
            part, mask, weights = (
                v if v is None else slices_of(v, np.sort(rows), at) for v in given[:3]
            )
            models.append(
                inner(cp(part, rank, mask=mask, weights=weights, seed=generator, **options))
            )
        matches.append(factor_match(*models, modes=[m for m in range(len(shape)) if m != at]))
    return min(matches)


class Folds:
    """The observed entries, dealt out at random. A slice always keeps an entry to be fitted."""

    def __init__(self, given: Given, count: int, generator: np.random.Generator) -> None:
        data = given.checked()
        self._given = given
        self._scale = data.scale
        self._listed = getattr(given.data, "unlisted", "") == "missing"
        if self._listed:
            self._columns = given.data._columns
            self._values = given.data._values
            self._weights = 1.0
            self._fold = generator.integers(count, size=len(self._values), dtype=np.uint8)
        else:
            if isinstance(given.data, SparseTensor) and math.prod(data.shape) > MOST_EXPANDED:
                raise ValueError(
                    f"cross-validation holds out zeros too, of {MOST_EXPANDED:,} entries at most"
                )
            self._dense = as_floating(dense_values(given.data), "data")
            host: Any = [
                v if v is None else _on_host(v) for v in (self._dense, given.mask, given.weights)
            ]
            self._values = host[0]
            self._weights = 1.0 if host[2] is None else host[2] / data.heaviest
            self._seen = (
                ~np.isnan(host[0]) & (host[1] is None or host[1] != 0) & (self._weights > 0)
            )
            self._fold = np.where(
                self._seen, generator.integers(count, size=data.shape, dtype=np.uint8), 255
            )
        self.observed = int(np.count_nonzero(self._fold != 255))

    def _held(self, fold: int) -> tuple[Any, list[Any]]:
        """Return which entries are held out, and their indices."""
        held, shape = self._fold == fold, self._given.data.shape
        fitted = (self._fold != 255) & ~held
        for mode, size in enumerate(shape):
            if self._listed:
                held &= (
                    np.bincount(self._columns[mode][fitted], minlength=size)[self._columns[mode]]
                    > 0
                )
            else:
                held &= fitted.any(tuple(m for m in range(len(shape)) if m != mode), keepdims=True)
        return held, [c[held] for c in self._columns] if self._listed else list(np.nonzero(held))

    def misses(self, fold: int, rank: int, options: Mapping[str, Any]) -> tuple[Any, Any]:
        """Fit without one fold. Return its entries' weighted squared errors, and squares."""
        (held, columns), given = self._held(fold), self._given
        if self._listed:
            rest = given.data._rebuilt(
                [c[~held] for c in self._columns], self._values[~held], given.data.shape
            )
            model = inner(cp(rest, rank, **options)).model
        else:
            model = inner(
                cp(self._dense, rank, mask=self._seen & ~held, weights=given.weights, **options)
            ).model
        values = self._values[held] / self._scale
        weights = np.broadcast_to(self._weights, held.shape)[held]
        guesses = _on_host(model.at(np.stack(columns, axis=1))) / self._scale
        return weights * squares(values - guesses), weights * squares(values)


def _on_host(value: Any) -> Any:
    array = as_floating(value, "data")
    return backend_of(array).to_numpy(array)


class HeldOut(NamedTuple):
    """The squared errors of held-out entries, as shares of those entries' sum of squares."""

    shares: Any

    @property
    def error(self) -> float:
        """The relative error."""
        return math.sqrt(self.shares.sum())


def held_out(folds: Folds, used: int, rank: int, options: Mapping[str, Any]) -> HeldOut:
    """Return the errors on the first few folds."""
    loss = as_loss(options.get("loss", "gaussian"))
    if loss is not None and not loss.predicts_data:
        raise ValueError(f"under the {loss.name} loss a model does not predict the data itself")
    with quietly():
        found = [folds.misses(fold, rank, options) for fold in range(used)]
    misses, sizes = (np.concat(each).astype(float) for each in zip(*found, strict=True))
    if not len(sizes):
        raise ValueError("data has too few observed entries to hold any out")
    return HeldOut(misses / (sizes.sum() or 1))


def cross_validate(data: Any, rank: int, *, folds: int = 5, seed: Any = 0, **options: Any) -> float:
    """Return CP's relative error on entries that it has not seen. Other options go to `cp`.

    The observed entries are dealt into `folds` at random, and each is predicted from the others.

    Examples
    --------
    >>> pa.diagnostics.cross_validate(np.ones((6, 5, 4)), 1) < 1e-6
    True
    """
    (given, options), generator = as_problem(data, options), as_generator(seed)
    if as_count(folds, "folds", 2) > 100:
        raise ValueError(f"folds must be at most 100; got {folds}")
    return held_out(
        Folds(given, folds, generator), folds, rank, options | {"seed": generator}
    ).error
