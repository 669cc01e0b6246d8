"""Algebra and models. Answers must agree with the peer's."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from benchmarks.features.feature import Feature


def _moment(samples: Any) -> Any:
    return np.einsum("ni,nj,nk->ijk", samples, samples, samples) / len(samples)


def _cumulant(samples: Any) -> Any:
    return _moment(samples - samples.mean(axis=0))


def _diagonal_means(X: Any) -> Any:
    times = sum(np.indices(X.shape, sparse=True)).ravel()
    return np.bincount(times, X.ravel()) / np.bincount(times)


def _algebra() -> Iterator[Feature]:
    yield Feature("unfold", lambda pa, X: pa.unfold(X, 1), lambda tl, X: tl.unfold(X, 1))
    yield Feature(
        "fold",
        lambda pa, X, shape: pa.fold(X.reshape(shape[1], -1), 1, shape),
        lambda tl, X, shape: tl.fold(X.reshape(shape[1], -1), 1, shape),
    )
    yield Feature(
        "matricize",
        lambda pa, X: pa.matricize(X, [0, 2]),
        lambda tl, X: tl.base.matricize(X, [0, 2]),
    )
    yield Feature(
        "khatri_rao", lambda pa, F: pa.khatri_rao(F), lambda tl, F: tl.tenalg.khatri_rao(F)
    )
    yield Feature("kron", lambda pa, F: pa.kron(F[:2]), lambda tl, F: tl.tenalg.kronecker(F[:2]))
    yield Feature(
        "outer",
        lambda pa, M, F: pa.outer([M, F[2][:, 0]]),
        lambda tl, M, F: tl.tenalg.outer([M, F[2][:, 0]]),
    )
    yield Feature(
        "inner",
        lambda pa, X, clean: pa.inner(X, clean),
        lambda tl, X, clean: tl.tenalg.inner(X, clean),
    )
    yield Feature(
        "hadamard", lambda pa, X, clean: pa.hadamard([X, clean]), lambda X, clean: X * clean
    )
    yield Feature(
        "mttkrp",
        lambda pa, X, F: pa.mttkrp(X, F, 1),
        lambda tl, X, F: tl.tenalg.unfolding_dot_khatri_rao(X, (None, F), 1),
    )
    yield Feature(
        "mode_product",
        lambda pa, X, F: pa.mode_product(X, [each.T for each in F]),
        lambda tl, X, F: tl.tenalg.multi_mode_dot(X, F, transpose=True),
    )
    yield Feature(
        "moment",
        lambda pa, samples: pa.tensorize.moment(samples, 3),
        _moment,
    )
    yield Feature("cumulant", lambda pa, samples: pa.tensorize.cumulant(samples, 3), _cumulant)
    yield Feature(
        "hankel",
        lambda pa, X: pa.tensorize.hankel(X.reshape(-1)[: sum(X.shape) - 2], tuple(X.shape)),
        lambda X: X.reshape(-1)[sum(np.indices(X.shape, sparse=True))],
    )
    yield Feature("from_hankel", lambda pa, X: pa.tensorize.from_hankel(X), _diagonal_means)
    yield Feature(
        "segment",
        lambda pa, X: pa.tensorize.segment(X.reshape(-1), 20, 10),
        lambda X: np.lib.stride_tricks.sliding_window_view(X.ravel(), 20)[::10].copy(),
    )


def _top(F: list[Any], coords: Any) -> Any:
    scores = (F[0][coords[:, 0]] * F[1][coords[:, 1]]) @ F[2].T
    return -np.sort(np.partition(-scores, 5, axis=1)[:, :5], axis=1)


def _models() -> Iterator[Feature]:
    yield Feature(
        "CP to dense",
        lambda pa, F: pa.CPTensor(None, F).to_dense(),
        lambda tl, F: tl.cp_to_tensor((None, F)),
    )
    yield Feature(
        "CP norm", lambda pa, F: pa.CPTensor(None, F).norm(), lambda tl, F: tl.cp_norm((None, F))
    )
    yield Feature(
        "Tucker to dense",
        lambda pa, core, F: pa.TuckerTensor(core, F).to_dense(),
        lambda tl, core, F: tl.tucker_to_tensor((core, F)),
    )
    yield Feature(
        "train to dense",
        lambda pa, cores: pa.TensorTrain(cores).to_dense(),
        lambda tl, cores: tl.tt_to_tensor(cores),
    )
    yield Feature(
        "CP entries",
        lambda pa, F, coords: pa.CPTensor(None, F).at(coords),
        lambda F, coords: np.einsum(
            "nr,nr,nr->n", *(f[c] for f, c in zip(F, coords.T, strict=True))
        ),
    )
    yield Feature(
        "train entries",
        lambda pa, cores, coords: pa.TensorTrain(cores).at(coords),
        lambda cores, coords: np.einsum(
            "anb,bnc,cnd->n", *(g[:, c] for g, c in zip(cores, coords.T, strict=True))
        ),
    )
    yield Feature(
        "train rounding",
        lambda pa, cores: pa.TensorTrain(cores).rounded(2).to_dense(),
        lambda teneva, cores: teneva.full(teneva.truncate(cores, r=2)),
        "train",
        "teneva",
    )
    yield Feature(
        "top_k", lambda pa, F, coords: pa.top_k(pa.CPTensor(None, F), coords[:, :2], 5)[1], _top
    )


def features() -> Iterator[Feature]:
    """Yield the operations on arrays and models."""
    for group in (_algebra, _models):
        yield from group()
