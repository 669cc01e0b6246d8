"""The inputs of the features. Arrays and lists of them are moved to the platform."""

import functools
import math
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks import inputs

SIZES = {"small": ((17, 13, 11), 3), "large": ((140, 110, 90), 7), "tenfold": ((302, 237, 194), 7)}


class Inputs:
    """A positive tensor of rank `R` with noise, and what is derived from it."""

    def __init__(self, size: str) -> None:
        self.shape, self.R = SIZES[size]
        self._folder = tempfile.TemporaryDirectory()
        self.folder = Path(self._folder.name)

    @classmethod
    @functools.lru_cache(1)
    def of(cls, size: str) -> "Inputs":
        """Return the inputs of a size, which features share."""
        return cls(size)

    def _rng(self, stream: int) -> np.random.Generator:
        return np.random.default_rng([2027, stream])

    @functools.cached_property
    def F(self) -> list[Any]:
        """The planted factors."""
        return [self._rng(mode).random((n, self.R)) ** 3 for mode, n in enumerate(self.shape)]

    @functools.cached_property
    def clean(self) -> Any:
        """The tensor without noise."""
        return inputs.cp_dense(np.ones(self.R), self.F)

    @functools.cached_property
    def X(self) -> Any:
        """The tensor with 5% noise, in proportion to each entry so that it stays positive."""
        return self.clean * self._rng(10).gamma(400, 1 / 400, self.shape)

    @functools.cached_property
    def mask(self) -> Any:
        """Ones at 70% of the entries."""
        return 1.0 * (self._rng(11).random(self.shape) < 0.7)

    @functools.cached_property
    def holed(self) -> Any:
        """The tensor with zeros outside the mask."""
        return self.X * self.mask

    @functools.cached_property
    def spiked(self) -> Any:
        """The clean tensor with gross errors in 5% of its entries."""
        return self.clean + 3 * (self._rng(12).random(self.shape) < 0.05)

    @functools.cached_property
    def counts(self) -> Any:
        """Poisson counts whose means are the clean tensor's tenfold."""
        return 1.0 * self._rng(13).poisson(10 * self.clean)

    @functools.cached_property
    def weights(self) -> Any:
        """Weights from 1 to 2."""
        return 1 + self._rng(21).random(self.shape)

    @functools.cached_property
    def odds(self) -> Any:
        """The clean tensor's tenfold."""
        return 10 * self.clean

    @functools.cached_property
    def events(self) -> Any:
        """Zeros and ones, with those odds."""
        return 1.0 * (self._rng(22).random(self.shape) < self.odds / (1 + self.odds))

    @functools.cached_property
    def clean_waves(self) -> Any:
        """A complex tensor whose second factor holds undamped waves."""
        phases = np.outer(np.arange(self.shape[1]), self._rng(23).uniform(0, 6, self.R))
        return inputs.cp_dense(np.ones(self.R), [self.F[0], np.exp(1j * phases), self.F[2]])

    @functools.cached_property
    def waves(self) -> Any:
        """That tensor with 5% noise."""
        return self.clean_waves + 0.05 * self.clean_waves.std() * self._rng(24).normal(
            size=self.shape
        )

    @functools.cached_property
    def symmetric(self) -> Any:
        """A symmetric tensor with orthogonal components."""
        basis = np.linalg.qr(self._rng(14).normal(size=(self.shape[1], self.R)))[0]
        return inputs.cp_dense(np.linspace(2, 1, self.R), [basis] * 3)

    @functools.cached_property
    def M(self) -> Any:
        """A matrix that shares the first factor."""
        return self.F[0] @ self._rng(15).normal(size=(self.R, self.shape[1]))

    @property
    def pair(self) -> list[Any]:
        """The tensor and that matrix."""
        return [self.X, self.M]

    @functools.cached_property
    def slices(self) -> list[Any]:
        """The slices, each with its rows turned."""
        rng, size = self._rng(16), self.shape[1]
        return [np.linalg.qr(rng.normal(size=(size, size)))[0] @ each for each in self.X]

    @functools.cached_property
    def core(self) -> Any:
        """A core for the factors."""
        return self._rng(17).normal(size=(self.R,) * 3)

    @functools.cached_property
    def cores(self) -> list[Any]:
        """The cores of a train of the same shape."""
        ranks = zip((1, self.R, self.R), self.shape, (self.R, self.R, 1), strict=True)
        return [self._rng(18).normal(size=each) for each in ranks]

    @functools.cached_property
    def train(self) -> Any:
        """The tensor of those cores."""
        return np.einsum("aib,bjc,ckd->ijk", *self.cores, optimize=True)

    @functools.cached_property
    def coords(self) -> Any:
        """The places of a twentieth of the entries."""
        count = math.prod(self.shape)
        flat = self._rng(19).choice(count, count // 20, replace=False)
        return np.stack(np.unravel_index(flat, self.shape), axis=1)

    @functools.cached_property
    def values(self) -> Any:
        """The entries at those places."""
        return self.X[tuple(self.coords.T)]

    @functools.cached_property
    def samples(self) -> Any:
        """Rows of twelve features."""
        return self._rng(20).exponential(size=(math.prod(self.shape) // 100 + 20, 12))

    @functools.cached_property
    def kernel(self) -> Any:
        """A smooth matrix as a tensor of three digits of the row, and three of the column."""
        side = round(math.prod(self.shape) ** (1 / 6))
        grid = np.linspace(0, 3, side**3)
        return np.exp(-(np.subtract.outer(grid, grid) ** 2)).reshape((side,) * 6)

    @functools.cached_property
    def frame(self) -> Any:
        """The entries at `coords` as a long table."""
        import pandas as pd

        return pd.DataFrame(self.coords, columns=list("abc")).assign(v=self.values)

    @functools.cached_property
    def npy(self) -> Path:
        """A file with the tensor."""
        np.save(self.folder / "X.npy", self.X)
        return self.folder / "X.npy"
