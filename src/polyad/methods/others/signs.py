"""PARAFAC2's false minima, in which some slices hold a component with the wrong sign.

No sweep takes a score through zero once its profile has turned to suit it. The search here turns
them outright, on square slices within the span of the loadings, which are on the host.
"""

from typing import Any

import numpy as np

from polyad.algebra.blocks import spans
from polyad.data.dense import Dense
from polyad.data.masked import Masked
from polyad.engine.driver import Controls, inner
from polyad.methods.others.slices import common_root, polar
from polyad.methods.others.trials import Run
from polyad.models.parafac2 import Parafac2Tensor

_ROUNDS, _STARTS = 10, 8
_FEW = 1000  # Up to so many entries in the squares, further starts cost little.


class Squares:
    """The slices of the unit-norm data, filled in from a `model` and reduced to its rank."""

    def __init__(self, data: Dense | Masked, model: Parafac2Tensor) -> None:
        xp, (_, profiles, loadings) = data.backend.xp, model.factors
        self._span, small = data.backend.compute_qr(loadings)
        projected = xp.empty_like(profiles)
        for span in spans(data.shape[0], max(2**20 // (data.shape[1] * data.shape[2]), 1)):
            block = (span, slice(None), slice(None))
            values = data.values_in(block) * data.dense.gain
            if isinstance(data, Masked):
                values = xp.where(data.observed[block], values, data.fitted_in(model, block))
            projected = data.backend.assign(projected, block, values @ self._span)
        self._bases, squares = data.backend.compute_qr(projected)
        self._like, host = data.like, np.array(data.backend.to_numpy(squares), float, order="C")
        self.data = Dense.of(host, (0, 1, 2))
        factors = (model.factors[0], self._bases.mT @ profiles, small)
        own = Parafac2Tensor(model.weights, factors).to("numpy", dtype=float)
        self.model = own.scaled(1 / self.data.scale)

    def expanded(self, model: Parafac2Tensor, lengths: tuple[int, ...]) -> Parafac2Tensor:
        """Return a model of the squares as one of the data."""
        model = model.scaled(self.data.scale).to(self._like)
        scores, profiles, loadings = model.factors
        factors = (scores, self._bases @ profiles, self._span @ loadings)
        return Parafac2Tensor(model.weights, factors, lengths)


def _turned(data: Dense, model: Parafac2Tensor) -> Parafac2Tensor | None:
    """Turn each score whose slice is then fitted better, or return None if there is none."""
    scores, profiles, loadings = model.factors
    projected, common = data.array @ loadings * data.gain, common_root(profiles)
    inverse = np.linalg.pinv(common.T @ common * (loadings.T @ loadings), hermitian=True)

    def refitted(scores: Any) -> tuple[Any, Any, Any]:
        for _ in range(3):
            profiles = polar(projected * scores[:, None] @ common.T) @ common
            rhs = np.sum(profiles * projected, axis=1)
            scores = rhs @ inverse
        return scores, profiles, np.sum(scores * rhs, axis=1)

    best, changed = refitted(scores * model.weights), False
    # Turning all of a slice's scores changes nothing, so of two only one need be tried.
    for at in range(model.rank - (model.rank == 2)):
        trial = refitted(best[0] * np.where(np.arange(model.rank) == at, -1, 1))
        better = (trial[2] > best[2] * (1 + 1e-10)) & (trial[0][:, at] * best[0][:, at] < 0)
        for old, new in zip(best, trial, strict=True):
            old[better] = new[better]
        changed = changed or better.any()
    return Parafac2Tensor(np.ones(model.rank), (*best[:2], loadings)) if changed else None


def _descended(data: Dense, run: Run, model: Parafac2Tensor, least: float) -> Parafac2Tensor:
    """Turn scores and sweep, by turns, while that lowers the loss by more than `least`."""
    loss = data.loss(model)
    for _ in range(_ROUNDS):
        if (start := _turned(data, model)) is None:
            break
        before, model = loss, inner(run(Controls(1e-5, 30, False), start)).model
        if not (loss := data.loss(model)) < before - least:
            break
    return model


def _signed_start(data: Dense, generator: np.random.Generator) -> Parafac2Tensor:
    """Return random loadings, and scores whose signs make the slices' profiles most alike."""
    rank = data.shape[2]
    loadings = np.linalg.qr(generator.normal(size=(rank, rank)))[0]
    profiles = data.array @ loadings * data.gain
    grams = profiles.mT @ profiles
    signs = np.where(grams[:, np.abs(grams).sum(axis=(0, 1)).argmax()] < 0, -1, 1)
    scores = signs * (np.sqrt(np.linalg.diagonal(grams)) + 1e-150)
    return Parafac2Tensor(np.ones(rank), (scores, profiles / scores[:, None], loadings))


def best_signed(
    squares: Squares, run: Run, loss: float, count: float, generator: np.random.Generator
) -> Parafac2Tensor | None:
    """Return a model of the squares that gains more than turning could from noise, if any.

    The present model leaves a `loss` on the `count` entries of the data.
    """
    data, (slices, rank) = squares.data, squares.model.factors[0].shape
    own = data.loss(squares.model)
    noise = max(loss / data.scale**2 - own, loss / data.scale**2 / 100) / count
    chance = 2 * slices * (rank - 1) * loss / data.scale**2 / count
    models = [_descended(data, run, squares.model, chance / 10)]
    losses = [data.loss(models[0])]
    for _ in range(_STARTS * (data.count <= _FEW)):
        # A right model leaves the noise of half so many entries in the squares.
        right = min(losses) < noise * slices * rank * (rank - 1)
        if right or sum(each < min(losses) + chance / 10 for each in losses) > 2:
            break
        start = inner(run(Controls(1e-5, 30, False), _signed_start(data, generator))).model
        models.append(_descended(data, run, start, chance / 10))
        losses.append(data.loss(models[-1]))
    return models[np.argmin(losses)] if min(losses) < own - chance else None


def is_mixed(model: Parafac2Tensor) -> bool:
    """Return whether no turning of whole slices and components makes all scores positive."""
    signs = np.sign(model.backend.to_numpy(model.factors[0]))
    return bool((signs * signs[:, :1] != signs[:1] * signs[0, 0]).any())
