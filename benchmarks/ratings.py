"""`Recommender` on MovieLens, beside a biased matrix factorisation tuned on validation ratings."""

import itertools
import time
from typing import Any

import numpy as np
import pandas as pd
from scipy.sparse import csr_array

from benchmarks import inputs

TUNED = 64, 14, 3  # What `tuned` returns on MovieLens.


def split() -> list[pd.DataFrame]:
    """Return a random 80% of the ratings for training, 10% for validation and 10% for the test."""
    table = pd.read_csv(inputs.data_file("ratings/ratings.csv.gz"))
    table["month"] = table["timestamp"].to_numpy().astype("M8[s]").astype("M8[M]").astype(int)
    table["user"], table["item"] = (pd.factorize(table[c])[0] for c in ("userId", "movieId"))
    tenth = np.random.default_rng(0).permutation(len(table)) % 10
    return [table[tenth > 1], table[tenth == 1], table[tenth == 0]]


def factorization(
    train: Any, asked: Any, rank: int, ridge: float, bias_ridge: float, sweeps: int = 10
) -> Any:
    """Fit by plain ALS, with the bias as each row's last number, and predict."""
    ids, mean = [train[c].to_numpy() for c in ("user", "item")], train["rating"].mean()
    sizes = [max(train[c].max(), asked[c].max()) + 1 for c in ("user", "item")]
    rng, ridges = np.random.default_rng(0), np.diag([ridge] * rank + [bias_ridge])
    tables = [0.1 * rng.normal(size=(size, rank + 1)) for size in sizes]
    for own, other in [(0, 1), (1, 0)] * sweeps:
        where, shape = (ids[own], ids[other]), (sizes[own], sizes[other])
        rest = train["rating"].to_numpy() - mean - tables[other][ids[other], -1]
        design = np.column_stack([tables[other][:, :-1], np.ones(sizes[other])])
        outers = np.einsum("ia,ib->iab", design, design).reshape(len(design), -1)
        grams = (csr_array((np.ones(len(rest)), where), shape) @ outers).reshape(-1, *ridges.shape)
        grams += ridges
        rhs = csr_array((rest, where), shape) @ design
        tables[own] = np.linalg.solve(grams, rhs[:, :, None])[:, :, 0]
    users, items = tables[0][asked["user"]], tables[1][asked["item"]]
    found = mean + users[:, -1] + items[:, -1] + np.vecdot(users[:, :-1], items[:, :-1])
    return np.clip(found, 0.5, 5)


def rmse(table: Any, predicted: Any) -> float:
    """Return the root mean squared error."""
    return float(np.sqrt(np.mean((table["rating"].to_numpy() - predicted) ** 2)))


def tuned(train: Any, validation: Any) -> tuple[int, float, float]:
    """Return the best rank and ridges: both ridges on a grid at rank 16, and then the rank."""

    def error(options: tuple[int, float, float]) -> float:
        return rmse(validation, factorization(train, validation, *options))

    _, *ridges = min(itertools.product([16], [10, 12, 14, 17], [2, 3, 5]), key=error)
    return min(((rank, *ridges) for rank in (8, 16, 32, 64)), key=error)


if __name__ == "__main__":
    from polyad.estimators import Recommender

    train, validation, test = split()
    both, options = pd.concat([train, validation]), tuned(train, validation)
    began, found = time.perf_counter(), factorization(both, test, *options)
    print(f"factorisation {options}: {rmse(test, found):.4f}, {time.perf_counter() - began:.1f} s")
    for columns, model in (
        (["user", "item"], Recommender()),
        (["user", "item", "month"], Recommender(time="month")),
        (["user", "item", "month"], Recommender(model="tucker", time="month")),
    ):
        began = time.perf_counter()
        model.fit(both[columns], both["rating"])
        seconds, error = time.perf_counter() - began, rmse(test, model.predict(test[columns]))
        print(f"{model} on {columns}: {error:.4f}, {seconds:.1f} s")
