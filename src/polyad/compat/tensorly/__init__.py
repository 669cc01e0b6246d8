"""TensorLy's public interface, translated onto polyad: ``import polyad.compat.tensorly as tl``."""

from typing import Any

from polyad.compat.tensorly import (
    backend,
    base,
    cp_tensor,
    decomposition,
    metrics,
    parafac2_tensor,
    preprocessing,
    random,
    regression,
    solvers,
    tenalg,
    tr_tensor,
    tt_matrix,
    tt_tensor,
    tucker_tensor,
)
from polyad.compat.tensorly.base import (
    fold,
    partial_fold,
    partial_tensor_to_vec,
    partial_unfold,
    partial_vec_to_tensor,
    tensor_to_vec,
    unfold,
    vec_to_tensor,
)
from polyad.compat.tensorly.cp_tensor import (
    cp_mode_dot,
    cp_norm,
    cp_normalize,
    cp_to_tensor,
    cp_to_unfolded,
    cp_to_vec,
    validate_cp_rank,
)
from polyad.compat.tensorly.tenalg.svd import SVD_FUNS, svd_interface, truncated_svd
from polyad.compat.tensorly.tr_tensor import (
    tr_to_tensor,
    tr_to_unfolded,
    tr_to_vec,
    validate_tr_rank,
)
from polyad.compat.tensorly.tt_matrix import (
    tt_matrix_to_matrix,
    tt_matrix_to_tensor,
    tt_matrix_to_unfolded,
    tt_matrix_to_vec,
    validate_tt_matrix_rank,
)
from polyad.compat.tensorly.tt_tensor import (
    pad_tt_rank,
    tt_to_tensor,
    tt_to_unfolded,
    tt_to_vec,
    validate_tt_rank,
)
from polyad.compat.tensorly.tucker_tensor import (
    tucker_mode_dot,
    tucker_to_tensor,
    tucker_to_unfolded,
    tucker_to_vec,
    validate_tucker_rank,
)

__version__ = "0.10.0"
"""The release of TensorLy whose interface this is."""


def __getattr__(name: str) -> Any:
    return getattr(backend, name)


def __dir__() -> list[str]:
    return sorted({*globals(), *dir(backend)})
