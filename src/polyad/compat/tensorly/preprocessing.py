"""Compressing slices for PARAFAC2. `parafac2` does so by itself where nothing is lost."""

from typing import Any

from polyad.backend import Array, backend_of
from polyad.compat.tensorly.parafac2_tensor import Parafac2Tensor
from polyad.compat.tensorly.tenalg.svd import svd_interface


def svd_compress_tensor_slices(
    tensor_slices: Any,
    compression_threshold: float = 0.0,
    max_rank: int | None = None,
    svd: Any = "truncated_svd",
    random_state: Any = None,
) -> tuple[list[Array], list[Array | None]]:
    """Return each slice within its leading left singular vectors, and those; or itself and None."""

    def compressed(matrix: Array) -> tuple[Array, Array | None]:
        most = min(*matrix.shape, max_rank or matrix.shape[0])
        if most == matrix.shape[0] and not compression_threshold:
            return matrix, None
        left, values, right = svd_interface(matrix, svd, most, random_state=random_state)
        count = int(
            backend_of(values).xp.count_nonzero(values >= compression_threshold * values[0])
        )
        return values[:count, None] * right[:count, :], left[:, :count]

    scores, loadings = zip(*map(compressed, tensor_slices), strict=True)
    return list(scores), list(loadings)


def svd_decompress_parafac2_tensor(parafac2_tensor: Any, loading_matrices: Any) -> Parafac2Tensor:
    """Return the model of the original slices, from that of the compressed ones."""
    weights, factors, projections = parafac2_tensor
    pairs = zip(loading_matrices, projections, strict=True)
    return Parafac2Tensor(
        (weights, factors, [p if basis is None else basis @ p for basis, p in pairs])
    )
