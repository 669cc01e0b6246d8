"""A tensor train from few entries, by greedy cross interpolation (Savostyanov, 2014).

Each bond has a set of prefixes and one of suffixes, nested from bond to bond. The train is built
from the fibres between them. It chooses its samples by their values, so it runs on the host.
"""

import math
import time
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from polyad.algebra.arguments import as_count, as_floating, as_generator
from polyad.algebra.truncation import as_error
from polyad.backend import backend_of
from polyad.engine.driver import announce, direct, failed
from polyad.engine.fit import Fit
from polyad.models.train import TensorTrain

_SAMPLE = 200
_MARGIN = 4  # The sample's error must be so far below the bound, as errors are heavy-tailed.


class _ExhaustedError(Exception):
    pass


class _Oracle:
    """The caller's function, which is asked for no entry twice."""

    def __init__(self, function: Callable[[Any], Any], most: int) -> None:
        self._function, self.most = function, most
        self.known: dict[bytes, Any] = {}
        self.like: Any = None

    def __call__(self, coords: Any) -> Any:
        keys = (
            np.ascontiguousarray(coords)
            .view(f"V{coords.shape[1] * coords.itemsize}")
            .ravel()
            .tolist()
        )
        new = {key: at for at, key in enumerate(keys) if key not in self.known}
        if len(self.known) + len(new) > self.most:
            raise _ExhaustedError
        if new:
            asked = coords[list(new.values())]
            result = as_floating(self._function(asked.copy()), "the function's result")
            if tuple(result.shape) != (len(new),):
                raise ValueError(
                    f"function must return shape ({len(new)},); got {tuple(result.shape)}"
                )
            values = backend_of(result).to_numpy(result)
            if not np.isfinite(values).all():
                at = int(np.isfinite(values).argmin())
                raise ValueError(
                    f"function gave {values[at]} at {asked[at].tolist()}; it must be finite"
                )
            self.like = result if self.like is None or np.iscomplexobj(values) else self.like
            self.known.update(zip(new, values.tolist(), strict=True))
        return np.array([self.known[key] for key in keys])


def _grid(*parts: Any) -> Any:
    """Return each way to join one row of each part, with the first part varying slowest."""
    picks = np.indices([len(part) for part in parts]).reshape(len(parts), -1)
    return np.concat([part[pick] for part, pick in zip(parts, picks, strict=True)], axis=1)


class _Cross:
    """The prefixes and suffixes at each bond, from 0 to the order."""

    def __init__(self, oracle: _Oracle, shape: tuple[int, ...], point: Any) -> None:
        self._oracle, self._digits = oracle, [np.arange(size)[:, None] for size in shape]
        self.prefixes = [point[None, :bond] for bond in range(len(shape) + 1)]
        self.suffixes = [point[None, bond:] for bond in range(len(shape) + 1)]
        self._fibres: dict[int, Any] = {}

    def add(self, bond: int, point: Any) -> None:
        """Put a point's prefix and suffix in the sets of a bond."""
        for sets, part in ((self.prefixes, point[:bond]), (self.suffixes, point[bond:])):
            if not (sets[bond] == part).all(axis=1).any():
                sets[bond] = np.concat([sets[bond], part[None, :]])

    def fibres(self, mode: int) -> Any:
        """Return the entries between the prefixes before a mode and the suffixes after it."""
        parts = self.prefixes[mode], self._digits[mode], self.suffixes[mode + 1]
        shape = tuple(map(len, parts))
        if mode not in self._fibres or self._fibres[mode].shape != shape:
            self._fibres[mode] = self._oracle(_grid(*parts)).reshape(shape)
        return self._fibres[mode]

    def _inverse(self, bond: int) -> tuple[Any, Any]:
        """Return a cross's pseudo-inverse as two factors, since their product is unstable."""
        prefixes, suffixes = self.prefixes[bond], self.suffixes[bond]
        cross = self._oracle(_grid(prefixes, suffixes)).reshape(len(prefixes), -1)
        left, values, right = np.linalg.svd(cross, full_matrices=False)
        kept = values > self.eps * values[0]
        return right.conj().T * np.divide(1, values, where=kept, out=values * 0), left.conj().T

    @property
    def eps(self) -> float:
        """The precision of the function."""
        return float(backend_of(self._oracle.like).xp.finfo(self._oracle.like.dtype).eps)

    def train(self) -> TensorTrain:
        """Return the interpolant."""
        cores = [self.fibres(mode) for mode in range(len(self._digits))]
        for bond in range(1, len(cores)):
            before, after = self._inverse(bond)
            cores[bond - 1], cores[bond] = (
                cores[bond - 1] @ before,
                np.tensordot(after, cores[bond], 1),
            )
        return TensorTrain(tuple(cores))

    def widen(self, bond: int, least: float, generator: np.random.Generator) -> bool:
        """Look in two neighbouring modes for an entry that is missed by enough, and add it."""
        rows = _grid(self.prefixes[bond - 1], self._digits[bond - 1])
        columns = _grid(self._digits[bond], self.suffixes[bond + 1])
        before, after = self._inverse(bond)
        left = self.fibres(bond - 1).reshape(len(rows), -1) @ before
        right = after @ self.fibres(bond).reshape(-1, len(columns))

        def misses(i: Any, j: Any) -> Any:
            i, j = np.broadcast_arrays(i, j)
            values = self._oracle(np.concat([rows[i], columns[j]], axis=1))
            return np.abs(values - np.sum(left[i] * right.T[j], axis=1))

        count = 10 + (len(rows) + len(columns)) // 8
        i = generator.integers(len(rows), size=count)
        j = generator.integers(len(columns), size=count)
        found = misses(i, j)
        if not found.max() > least:
            return False
        # The worst entry of that column, all of which the train will need in any case.
        column = j[found.argmax()]
        row = misses(np.arange(len(rows)), column).argmax()
        self.add(bond, np.concat([rows[row], columns[column]]))
        return True


def _sample(shape: tuple[int, ...], generator: np.random.Generator) -> tuple[Any, Any]:
    """Return random points, and weights whose squares undo how often each is drawn.

    Half are from ever smaller boxes at the corners, where interpolation is usually at its worst.
    """
    sizes, halvings = np.array(shape), np.arange(1, max(max(shape) - 1, 1).bit_length() + 1)
    widths = np.ceil(sizes / 2.0 ** halvings[:, None]).astype(int)
    near = generator.integers(widths[generator.integers(len(widths), size=_SAMPLE)])
    kinds = generator.integers(3, size=(_SAMPLE, 1))
    high = np.where(kinds == 2, generator.integers(2, size=near.shape), kinds)
    uniform = generator.integers(shape, size=near.shape)
    coords = np.concat([uniform, np.where(high, sizes - 1 - near, near)])
    lows, highs = (
        (each[:, None, :] < widths) * (sizes / widths) for each in (coords, sizes - 1 - coords)
    )
    with np.errstate(over="ignore", invalid="ignore"):
        boxes = np.prod([lows, highs, (lows + highs) / 2], axis=3)
    return coords, (0.5 + np.nan_to_num(boxes, posinf=1e300).mean(axis=(0, 2)) / 2) ** -0.5


def _interpolate(
    oracle: _Oracle, shape: tuple[int, ...], error: float, most: int, generator: np.random.Generator
) -> tuple[TensorTrain, float, str | None]:
    """Return a train, its error on entries that did not shape it, and why it ended early."""

    def sample() -> tuple[Any, Any, Any]:
        coords, weights = _sample(shape, generator)
        return coords, oracle(coords), weights

    def missed(train: TensorTrain, coords: Any, values: Any, weights: Any) -> tuple[float, Any]:
        misses = np.abs(train.at(coords) - values) * weights
        return math.hypot(*misses) / (math.hypot(*np.abs(values) * weights) or 1), coords[
            misses.argmax()
        ]

    coords, values, weights = judge = sample()
    cross, bonds = (
        _Cross(oracle, shape, coords[np.abs(values).argmax()]),
        list(range(1, len(shape))),
    )
    typical, train = math.hypot(*np.abs(values) * weights) / len(values) ** 0.5, cross.train()
    least, idle, (estimate, worst) = typical * error, 0, missed(train, *judge)
    best, cause = (train, estimate), None
    try:
        while idle < 6:
            if estimate <= error / _MARGIN:
                # A sample that has been asked again and again is no fair judge.
                judge = sample()
                if (estimate := missed(train, *judge)[0]) <= error / 2:
                    return train, estimate, None
                best = (train, estimate)
            roomy = [
                bond
                for bond in bonds
                if max(len(cross.prefixes[bond]), len(cross.suffixes[bond])) < most
            ]
            if not roomy:
                return *best, f"the rank has reached {most}"
            bar = max(least, 20 * cross.eps * typical, typical * min(estimate, 1) / 30)
            if not sum(cross.widen(bond, bar, generator) for bond in roomy):
                # No two neighbouring modes show what is missing, so a whole point goes in.
                least, idle = least / 4, idle + 1
                for bond in bonds if len(roomy) == len(bonds) and idle > 1 else ():
                    cross.add(bond, worst)
            bonds, train = bonds[::-1], cross.train()
            estimate, worst = missed(train, *judge)
            idle = 0 if estimate < best[1] / 2 else idle
            best = min(best, (train, estimate), key=lambda pair: pair[1])
        cause = "the error no longer falls"
    except _ExhaustedError:
        cause = f"it has used max_evaluations={oracle.most:,}"
    return *best, cause


def tt_cross(
    function: Callable[[Any], Any],
    shape: Sequence[int],
    *,
    error: float = 1e-6,
    rank: int = 100,
    max_evaluations: int = 10**7,
    seed: int | np.random.Generator | None = 0,
) -> Fit[TensorTrain]:
    """Build a tensor train from a function of the indices, which is asked for few entries.

    Parameters
    ----------
    function : callable
        Takes an (n, order) NumPy array of indices, and returns the n entries in any array library.
        The train has that library, device and precision.
    shape : sequence of int
    error : float
        The relative Frobenius error to reach. It is judged on random entries, as is `Fit.error`,
        so a feature that none of them meets can be missed.
    rank, max_evaluations : int
        The limits at which to give up, and say so.
    seed : int or numpy.random.Generator

    Examples
    --------
    >>> fit = pa.tt_cross(lambda coords: np.sin(coords.sum(axis=1) / 9), [50] * 20)
    >>> max(fit.model.rank), round(float(fit.model[(1,) * 20]), 6) == round(np.sin(20 / 9), 6)
    (2, np.True_)
    """
    began, bound, generator = time.perf_counter(), as_error(error) or 0.0, as_generator(seed)
    if not callable(function) or np.ndim(shape) != 1 or len(shape) < 2:
        raise TypeError(
            f"tt_cross takes a function, and two sizes or more; got {function!r}, {shape!r}"
        )
    sizes = tuple(as_count(size, "each size in shape") for size in shape)
    most = as_count(rank, "rank")
    oracle = _Oracle(
        function, as_count(max_evaluations, "max_evaluations", 2 * _SAMPLE + sum(sizes))
    )
    train, estimate, cause = _interpolate(oracle, sizes, bound, most, generator)
    train = train.rounded(error=0.0).to(oracle.like)
    fit = direct(train, f"cross interpolation of {len(oracle.known):,} entries", estimate**2)
    fit = fit._with(
        reason=f"the bound is met on {2 * _SAMPLE} fresh entries",
        seconds=time.perf_counter() - began,
    )
    if cause is not None:
        fit = failed(
            fit, f"the error of about {estimate:.2g} may miss the bound of {bound:g}: {cause}"
        )
    announce(fit.warnings)
    return fit
