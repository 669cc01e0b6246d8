"""Starting points for CP."""

import dataclasses
import functools
import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from polyad.algebra.scaling import leading_phases, unit_columns
from polyad.algebra.subspace import leading_subspace, random_matrix
from polyad.backend import Array
from polyad.data.dense import Dense
from polyad.data.entrywise import slice_means
from polyad.data.implicit import Contracted
from polyad.data.intake import AnyData
from polyad.data.masked import Masked
from polyad.data.partitioned.base import Partitioned
from polyad.data.sparse import Entries
from polyad.data.spectra import sparse_subspace
from polyad.engine.driver import Controls, drive, inner, precision
from polyad.engine.fit import Fit
from polyad.methods.cp.algebraic import Compression, compress, pencil_start
from polyad.methods.cp.constrained import extrapolated_als
from polyad.methods.cp.health import component_cosines
from polyad.methods.given import adopted
from polyad.models.cp import CPTensor


def random_start(data: Dense | Entries, rank: int, generator: np.random.Generator) -> CPTensor:
    """Return Gaussian factors."""
    factors = [unit_columns(random_matrix(generator, (n, rank), data.like))[0] for n in data.shape]
    return CPTensor._of(factors).scaled(data.energy / (rank * data.seen_share) ** 0.5)


def mean_sizes(data: AnyData) -> list[Array]:
    """Return for each mode, as a column, the mean magnitude of each slice of the data."""
    xp = data.backend.xp

    def sizes(block: Any) -> Array:
        values, weights = xp.abs(data.values_in(block)) * data.dense.gain, data.weights_in(block)
        return xp.astype(values if weights is None else values * weights, data.like.dtype)

    return slice_means(data.with_orders() if isinstance(data, Entries) else data, sizes)


def positive_start(data: AnyData, rank: int, generator: np.random.Generator) -> CPTensor:
    """Return random positive factors whose model has about the sums of the data's slices."""
    backend, sums = data.backend, mean_sizes(data)
    mean = float(backend.xp.mean(sums[0]))
    draws = (generator.uniform(0.1, 1.9, (size, rank)) for size in data.shape)
    pairs = zip(sums, draws, strict=True)
    factors = ((own / (mean or 1) + 0.01) * backend.from_numpy(draw, own) for own, draw in pairs)
    return CPTensor._of(list(factors)).rescaled().scaled(mean / rank / data.coverage)


def subspaces(data: Any, rank: int, generator: np.random.Generator, rounds: int) -> list[Array]:
    """Return each mode's leading singular vectors, as far as the data's own rank goes."""
    if isinstance(data, Entries):
        return [sparse_subspace(data, m, rank, generator, rounds) for m in range(len(data.shape))]
    bases, order = [], len(data.shape)
    sketched = data.subspaces([rank] * order, generator) if isinstance(data, Partitioned) else None
    for mode in range(order):
        if sketched is not None:
            found = sketched[mode]._replace(basis=sketched[mode].basis[:, :rank])
        elif isinstance(data, Contracted):
            found = data.subspace(mode, rank)
        else:
            unfolding = data.whole().unfolding(mode)
            found = leading_subspace(unfolding, generator, rank=rank, rounds=rounds)
        # Vectors beyond the data's own rank are orthogonal to it, and would never recover.
        floor = 10 * math.sqrt(precision(data)) * found.values[0]
        useful = found.values[: found.basis.shape[1]] > floor
        if isinstance(useful, np.ndarray):
            bases.append(found.basis[:, : max(1, int(np.sum(useful)))])
        else:
            spare = random_matrix(generator.spawn(1)[0], found.basis.shape, data.like)
            bases.append(data.backend.xp.where(useful, found.basis, unit_columns(spare)[0]))
    return bases


def svd_start(
    data: Dense | Entries,
    rank: int,
    generator: np.random.Generator,
    jitter: float,
    bases: Sequence[Array] | None = None,
) -> CPTensor:
    """Return each mode's leading singular vectors, and Gaussian columns where they run out.

    On symmetric data these can be a saddle point, which some `jitter` avoids.
    """
    model, factors = random_start(data, rank, generator), []
    bases = bases or subspaces(data, rank, generator, 1 if jitter else 2)
    for basis, noise in zip(bases, model.factors, strict=True):
        count = basis.shape[1]
        basis = basis / leading_phases(basis) + jitter * noise[:, :count]
        factors.append(
            data.backend.xp.concat([basis, noise[:, count:]], axis=1) if count < rank else basis
        )
    return CPTensor(model.weights, tuple(factors))


def _refined(data: Any, start: CPTensor, sweeps: int) -> Fit[CPTensor]:
    solver = extrapolated_als(len(data.shape))
    fit = inner(drive(solver, data, start, Controls(progress=False), tol=1e-3, max_iter=sweeps))
    return dataclasses.replace(fit, model=fit.model.normalized())


def second_opinion(data: Masked, start: CPTensor, generator: np.random.Generator) -> CPTensor:
    """Try again where components of an algebraic start cancel, the sign of one that was missed.

    Zero-filled data is noisy in proportion to itself. The model plus the zero-filled residual is
    the same on average, and noisy only in proportion to that residual.
    """
    best, dense, backend = None, data.dense, data.backend
    for attempt in range(3):
        if component_cosines(start.normalized()).min() > -0.2 and best is None:
            return start
        fit = _refined(data.with_zeros(), start, 4)
        if best is not None and fit.error > 0.9 * best.error:
            break
        best = fit
        if component_cosines(fit.model).min() > -0.2 or attempt == 2:
            break
        model, guess = fit.model._transposed(dense.axes), backend.xp.empty_like(dense.array)
        for block in dense.blocks():
            values = model._restricted(block).to_dense()
            residual = backend.xp.where(
                data.observed[block], dense.array[block] * dense.gain - values, 0.0
            )
            guess = backend.assign(guess, block, values + residual / data.seen_share)
        guessed = dataclasses.replace(dense, array=guess, gain=1.0)
        compression = compress(guessed, start.rank, generator)
        start = algebraic_start(compression, start.rank, generator, data.like, True) or start
        del guess, guessed
    return start if best is None else best.model


def algebraic_start(
    compression: Compression, rank: int, generator: np.random.Generator, like: Array, refine: bool
) -> CPTensor | None:
    """Solve a core algebraically and expand; or return None where that is not possible.

    With `refine`, the best of a few solutions is improved by sweeps on the core.
    """
    core = Dense.of(compression.core, tuple(range(compression.core.ndim)))
    model = pencil_start(core, rank, generator, 4 if refine else 1) if core.energy else None
    if model is None:
        return None
    model = _refined(core, model, 40).model if refine else model
    return compression.expanded(model.rescaled().scaled(core.scale), like)


def to_scale(data: Any, start: CPTensor) -> CPTensor:
    """Return a start at the size of the data, unless it suits the data at about its own size."""
    size = float(start.norm()) * data.coverage**0.5
    if not size:
        return start
    unit = start.scaled(1 / size)
    near, far = data.loss(unit), data.loss(unit.scaled(-1.0))
    along, square = (far - near) / 4, (far + near) / 2 - data.energy
    return start if square * size / 10 < along < square * size * 10 else unit.scaled(data.energy)


def given_start(data: AnyData, init: CPTensor) -> CPTensor:
    """Return a caller's model as a model of the unit-norm data, its factors at their own scales."""
    lengths = np.array([init.backend.to_numpy(unit_columns(f)[1]) for f in init.factors])
    weights = init.backend.to_numpy(init.weights)
    # A start far larger than the data would drown it in rounding.
    largest = float(np.max(functools.reduce(operator.mul, lengths, np.abs(weights))))
    excess = largest * (precision(data) * data.coverage) ** 0.5
    model = init.scaled(data.energy / max(data.scale, excess))
    moderate = ((lengths > 1e-4) & (lengths < 1e4)).all() and (weights.real == abs(weights)).all()
    model = model if moderate else model.rescaled()
    weights = init.backend.to_numpy(model.weights).real.tolist()
    return CPTensor(weights, adopted(model, data.like).factors)
