"""Decompositions. Each contender runs from its default start, to its default stop or a cap."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from benchmarks.features.feature import Feature


def dense(fit: Any) -> Any:
    """Return the tensor of our fit."""
    return fit.model.to_dense()


def most(X: Any) -> int:
    """Return TensorLy's default of 100 iterations, or fewer where those would take a minute."""
    return min(100, 2 * 10**7 // math.prod(X.shape))


def their_cp(tl: Any, name: str, X: Any, R: int, **options: Any) -> Any:
    """Return the tensor that one of TensorLy's CP functions fits."""
    return tl.cp_to_tensor(getattr(tl.decomposition, name)(X, R, random_state=0, **options))


def _by_method(method: str) -> Feature:
    return Feature(
        f"cp by {method}",
        lambda pa, X, R: dense(pa.cp(X, R, method=method)),
        lambda tl, X, R: their_cp(tl, "parafac", X, R),
        "X",
    )


def _tucker(method: str) -> Feature:
    return Feature(
        f"tucker by {method}",
        lambda pa, X, R: dense(pa.tucker(X, R, method=method)),
        lambda tl, X, R: tl.decomposition.tucker(X, R).to_tensor(),
        "X",
        within=2 * (method == "cur"),  # Its factors are fibres of the data, noise and all.
    )


def _adam(pyttb: Any, X: Any, R: int) -> Any:
    np.random.seed(0)  # noqa: NPY002
    adam = pyttb.gcp.optimizers.Adam(rate=0.01, max_iters=10, epoch_iters=100, printitn=0)
    goal = pyttb.gcp.handles.Objectives.GAUSSIAN
    return pyttb.gcp_opt(pyttb.tensor(X), R, goal, adam, printitn=0)[0].full().data


def _cp_features() -> Iterator[Feature]:
    yield from map(
        _by_method, ("auto", "als", "gauss-newton", "lbfgs", "ncg", "gd", "blocks", "parcube")
    )
    yield Feature(
        "cp by sgd", lambda pa, X, R: dense(pa.cp(X, R, method="sgd")), _adam, "X", "pyttb"
    )
    yield Feature(
        "cp by sampled fibres",
        lambda pa, X, R: dense(pa.cp(X, R, method="sampled")),
        lambda tl, X, R: their_cp(tl, "randomised_parafac", X, R, n_samples=40 * R),
        "X",
    )
    yield Feature(
        "cp, masked",
        lambda pa, holed, R, mask: dense(pa.cp(holed, R, mask=mask)),
        lambda tl, holed, R, mask: their_cp(tl, "parafac", holed, R, mask=mask),
        "X",
    )
    yield Feature(
        "cp, weighted",
        lambda pa, X, R, weights: dense(pa.cp(X, R, weights=weights)),
        lambda tl, X, R: their_cp(tl, "parafac", X, R),
        "X",
    )
    yield Feature(
        "complete at a rank",
        lambda pa, holed, R, mask: dense(pa.complete(holed, R, mask=mask)),
        lambda tl, holed, R, mask: their_cp(tl, "parafac", holed, R, mask=mask),
        "X",
    )


def _compressions() -> Iterator[Feature]:
    yield from map(_tucker, ("auto", "st-hosvd", "hosvd", "randomized", "krylov", "cur", "sgd"))
    yield Feature(
        "tucker, masked",
        lambda pa, holed, R, mask: dense(pa.tucker(holed, R, mask=mask)),
        lambda tl, holed, R, mask: tl.decomposition.tucker(
            holed, R, mask=mask, n_iter_max=20
        ).to_tensor(),
        "X",
    )
    yield Feature(
        "tucker, non-negative",
        lambda pa, X, R: dense(pa.tucker(X, R, constraints=pa.NonNegative())),
        lambda tl, X, R: tl.decomposition.non_negative_tucker_hals(X, R).to_tensor(),
        "X",
    )
    yield Feature(
        "tensor_train",
        lambda pa, X, R: dense(pa.tensor_train(X, R)),
        lambda tl, X, R: tl.decomposition.tensor_train(X, R).to_tensor(),
        "X",
    )
    yield Feature(
        "hierarchical_tucker",
        lambda pa, X, R: dense(pa.hierarchical_tucker(X, R)),
        lambda tl, X, R: tl.decomposition.tucker(X, R, n_iter_max=1).to_tensor(),
        "X",
    )
    yield Feature(
        "tt_matrix",
        lambda pa, kernel: dense(
            pa.tt_matrix(
                kernel.reshape(kernel.shape[0] ** 3, -1),
                4,
                row_shape=tuple(kernel.shape[:3]),
                column_shape=tuple(kernel.shape[3:]),
            )
        ),
        lambda tl, kernel: tl.decomposition.tensor_train_matrix(kernel, 4).to_tensor(),
        "kernel",
    )
    yield Feature(
        "tensor_ring",
        lambda pa, X: dense(pa.tensor_ring(X, 3)),
        lambda tl, X: tl.decomposition.tensor_ring_als(
            X, 3, ls_solve="normal_eq", random_state=0
        ).to_tensor(),
        "X",
    )


def _others() -> Iterator[Feature]:
    yield Feature(
        "parafac2",
        lambda pa, slices, R: pa.parafac2(slices, R).model.to_slices(),
        lambda tl, slices, R: tl.parafac2_tensor.parafac2_to_slices(
            tl.decomposition.parafac2(slices, R, random_state=0, n_iter_max=100)
        ),
        "slices",
    )
    yield Feature(
        "coupled",
        lambda pa, X, M, R: dense(pa.coupled([(X, list("abc")), (M, list("ad"))], R)),
        lambda tl, X, M, R: [
            each.to_tensor()
            for each in tl.decomposition.coupled_matrix_tensor_3d_factorization(X, M, R)[:2]
        ],
        "pair",
    )
    yield Feature(
        "block_term, beside CP",
        lambda pa, X, R: dense(pa.block_term(X, [2] + [1] * (R - 1))),
        lambda tl, X, R: their_cp(tl, "parafac", X, R),
        "X",
    )
    yield Feature(
        "paralind, beside CP",
        lambda pa, X, R: dense(pa.paralind(X, {2: np.eye(R)[:, [*range(R), 0]]})),
        lambda tl, X, R: their_cp(tl, "parafac", X, R),
        "X",
    )
    yield Feature(
        "robust_pca",
        lambda pa, spiked, R: pa.robust_pca(spiked, R).model.low_rank.to_dense(),
        lambda tl, spiked: tl.decomposition.robust_pca(
            spiked, reg_E=0.05, n_iter_max=most(spiked), verbose=0
        )[0],
        "clean",
    )


def features() -> Iterator[Feature]:
    """Yield the fits."""
    for group in (_cp_features, _compressions, _others):
        yield from group()
