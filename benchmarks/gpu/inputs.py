"""Inputs of the survey. Large tensors are built, and their noise drawn, on the device."""

import dataclasses
import functools
import math
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

import polyad as pa
from benchmarks.platform import Platform

SPARSE_SHAPE = (12092, 9184, 28818)


@functools.cache
def _draw_entries(count: int, shape: tuple[int, ...]) -> tuple[Any, Any]:
    rng = np.random.default_rng(0)
    columns = [rng.permutation(n)[(n * rng.random(count) ** 3).astype(int)] for n in shape]
    return np.stack(columns, 1), 1.0 + rng.poisson(2, count)


@dataclasses.dataclass(frozen=True)
class Inputs:
    """Builds inputs on a platform. For a rehearsal, every size is reduced."""

    platform: Platform
    is_rehearsal: bool = False

    def _draw_normal(self, like: Any) -> Any:
        library, shape = self.platform.library, tuple(like.shape)
        if self.platform.backend == "torch":
            library.manual_seed(0)
            return library.randn_like(like)
        if self.platform.backend == "cupy":
            return library.random.RandomState(0).standard_normal(shape, dtype=like.dtype)
        if self.platform.backend == "jax":
            return library.random.normal(library.random.key(0), shape, like.dtype)
        noise = np.empty(shape, like.dtype)

        def fill(rng: np.random.Generator, part: Any) -> None:
            rng.standard_normal(dtype=part.dtype, out=part)

        with ThreadPoolExecutor() as pool:
            parts = np.array_split(noise.reshape(-1), 16)
            list(pool.map(fill, np.random.default_rng(0).spawn(16), parts))
        return noise

    def create_tensor(
        self,
        shape: tuple[int, ...],
        rank: int,
        dtype: str = "float64",
        *,
        noise: float = 0.05,
        cosine: float = 0.0,
        is_nonnegative: bool = False,
    ) -> Any:
        """Return a CP tensor whose columns have a mutual `cosine`, plus relative `noise`."""
        if self.is_rehearsal:
            shape = tuple(max(3, round(size**0.55)) for size in shape)
        rng = np.random.default_rng(0)
        mixing = np.linalg.cholesky(cosine + (1 - cosine) * np.eye(rank)).T
        factors = [rng.standard_normal((size, rank)) @ mixing for size in shape]
        if is_nonnegative:
            factors = [rng.exponential(1, f.shape) * (rng.random(f.shape) > 0.5) for f in factors]
        model = pa.CPTensor(None, self.platform.put([factor.astype(dtype) for factor in factors]))
        tensor = model.to_dense()
        if noise:
            deviations = self._draw_normal(tensor)
            deviations *= noise * float(model.norm()) / math.sqrt(math.prod(shape))
            tensor += deviations
        return tensor

    def create_masked(self, shape: tuple[int, ...], rank: int) -> tuple[Any, Any]:
        """Return a tensor, and a mask that keeps half of its entries."""
        tensor = self.create_tensor(shape, rank)
        return tensor, self.platform.put(np.random.default_rng(1).random(tuple(tensor.shape)) > 0.5)

    def create_counts(self, shape: tuple[int, ...], rank: int) -> Any:
        """Return Poisson counts whose means are a non-negative CP tensor."""
        means = self.platform.get(self.create_tensor(shape, rank, noise=0, is_nonnegative=True))
        return self.platform.put(np.random.default_rng(1).poisson(means).astype(float))

    def create_entries(self, count: int) -> tuple[Any, Any, tuple[int, ...]]:
        """Return unsorted coordinates with skewed rows and duplicates, values, and the shape."""
        count, shape = (20_000, (300, 200, 100)) if self.is_rehearsal else (count, SPARSE_SHAPE)
        coords, values = self.platform.put(_draw_entries(count, shape))
        return coords, values, shape

    def create_slices(self) -> list[Any]:
        """Return slices of unequal lengths from a PARAFAC2 model of rank 10."""
        rng = np.random.default_rng(0)
        count, row_count, column_count = (12, 30, 20) if self.is_rehearsal else (100, 2000, 1000)
        loadings = rng.standard_normal((10, column_count))
        profiles = [
            np.linalg.qr(rng.standard_normal((row_count + k, 10)))[0] * rng.uniform(1, 3, 10)
            for k in range(count)
        ]
        stacked = self.platform.put(np.concatenate(profiles)) @ self.platform.put(loadings)
        stacked += 0.01 * self._draw_normal(stacked)
        stops = np.cumsum([len(profile) for profile in profiles]).tolist()
        return [stacked[start:stop] for start, stop in zip([0, *stops], stops, strict=False)]
