"""Results equal to TensorLy's."""

import numpy as np
import pytest

import reference as ref
from compat.peers import assert_same, both
from compat.peers import ours as tl

pytestmark = pytest.mark.only("numpy", "torch", "jax")

draw = np.random.default_rng(0)
X, M, V, S = (draw.normal(size=shape) for shape in [(4, 5, 3), (5, 3), (5,), (3, 3)])
Z = ref.gaussian(draw, X.shape, "complex128")
FACTORS = [draw.normal(size=(size, 2)) for size in X.shape]
CP, TUCKER = (np.array([2.0, 0.5]), FACTORS), (draw.normal(size=(2, 2, 2)), FACTORS)
COMPLEX = (CP[0] * 1j, [ref.gaussian(draw, f.shape, "complex128") for f in FACTORS])
TT = [draw.normal(size=shape) for shape in [(1, 4, 2), (2, 5, 3), (3, 3, 1)]]
TR = [draw.normal(size=shape) for shape in [(2, 4, 2), (2, 5, 3), (3, 3, 2)]]
TTM = [draw.normal(size=shape) for shape in [(1, 2, 3, 2), (2, 4, 2, 1)]]
BASES = [np.linalg.qr(draw.normal(size=(size, 2)))[0] for size in (3, 6, 4, 2)]
PF2 = (CP[0], [FACTORS[0], S[:2, :2], FACTORS[2]], BASES)
GRAM, RHS = M.T @ M, M.T @ X[0]

ARRAYS = [
    *[
        (name, X)
        for name in [
            "abs",
            "sign",
            "exp",
            "arctan",
            "sum",
            "max",
            "mean",
            "argmax",
            "cumsum",
            "transpose",
            "norm",
        ]
    ],
    *[
        (name, X, 1)
        for name in [
            "sum",
            "min",
            "argmin",
            "sort",
            "argsort",
            "cumsum",
            "flip",
            "logsumexp",
            "prod",
        ]
    ],
    ("norm", X, "inf", 0),
    ("norm", Z, 1, (0, 2)),
    ("dot", X, S),
    ("dot", V, X),
    ("kron", M, S),
    ("diag", V),
    ("diag", S),
    ("trace", S),
    ("trace", X),
    ("reshape", X, (6, 10), "F"),
    ("tenalg.kronecker", [V, V]),
    ("tenalg.multi_mode_dot", X, [S, S.T], [2, 2]),
    ("clip", X, 0),
    ("copy", X),
    ("maximum", X, -X),
    ("where", X > 0, X, 2 * X),
    ("stack", [M, M], 1),
    ("concatenate", [M, S]),
    ("moveaxis", X, 0, -1),
    ("reshape", X, (-1, 6)),
    ("tensordot", X, M, 2),
    ("einsum", "ijk,jk->i", X, M),
    ("solve", S, M.T),
    ("digamma", abs(V)),
    ("index_update", X, np.s_[:, 1], 5.0),
]
TENSORS = [
    ("unfold", X, 1),
    ("fold", X.reshape(5, 12), 1, X.shape),
    ("base.matricize", X, [2, 0]),
    ("partial_unfold", X, 1),
    ("partial_unfold", X, 1, 0, 1),
    ("partial_fold", X.reshape(4, 3, 5), 1, X.shape),
    ("partial_tensor_to_vec", X),
    ("tenalg.mode_dot", X, M.T, 1),
    ("tenalg.mode_dot", X, V, 1),
    ("tenalg.multi_mode_dot", Z, COMPLEX[1], None, 1, True),
    ("tenalg.multi_mode_dot", X, [S, V], [2, 1]),
    ("tenalg.khatri_rao", FACTORS, CP[0], 1),
    ("tenalg.kronecker", FACTORS, 0, True),
    ("tenalg.unfolding_dot_khatri_rao", Z, COMPLEX, 1),
    ("tenalg.inner", Z, Z),
    ("tenalg.inner", X, M, 2),
    ("tenalg.outer", [V, M]),
    ("tenalg.batched_outer", [M, M, M]),
    ("tenalg.tensordot", X, M, (1, 0), (2, 1)),
    ("svd_interface", Z[0], "truncated_svd", 2),
    ("svd_interface", M.T, "symeig_svd", 2, True, False),
    ("svd_interface", M, "randomized_svd", 2),
    ("svd_interface", abs(M), "truncated_svd", 2, True, True, True),
    ("cp_to_tensor", CP),
    ("cp_to_tensor", (None, FACTORS), X > 0),
    ("cp_to_unfolded", COMPLEX, 2),
    ("cp_norm", CP),
    ("cp_normalize", CP),
    ("cp_mode_dot", CP, V, 1, False, True),
    ("cp_mode_dot", CP, M.T, 1, False, True),
    ("cp_tensor.cp_flip_sign", CP, 1),
    ("cp_tensor.cp_lstsq_grad", CP, X, True, X > 0),
    ("tucker_to_tensor", TUCKER),
    ("tucker_to_vec", TUCKER, 1),
    ("tucker_mode_dot", TUCKER, V, 1),
    ("tucker_tensor.tucker_normalize", TUCKER),
    ("tt_to_unfolded", TT, 1),
    ("pad_tt_rank", TR, 2, True),
    ("tr_to_tensor", TR),
    ("tt_matrix_to_tensor", TTM),
    ("tt_matrix_to_matrix", TTM),
    ("parafac2_tensor.parafac2_to_tensor", PF2),
    ("parafac2_tensor.parafac2_to_slices", PF2),
    ("parafac2_tensor.parafac2_normalise", PF2),
    ("preprocessing.svd_compress_tensor_slices", [M, X[0]], 0.3),
]
OPERATORS = [
    *[
        (f"tenalg.proximal.{name}", M, 0.7)
        for name in [
            "soft_thresholding",
            "l2_prox",
            "l2_square_prox",
            "group_lasso_prox",
            "simplex_prox",
            "soft_sparsity_prox",
            "smoothness_prox",
            "svd_thresholding",
        ]
    ],
    ("tenalg.proximal.hard_thresholding", X, 7),
    ("tenalg.proximal.normalized_sparsity_prox", M, 4),
    ("tenalg.proximal.monotonicity_prox", abs(M), True),
    ("tenalg.proximal.procrustes", M),
    ("tenalg.proximal.proximal_operator", M, True),
    ("metrics.RMSE", M, M**2, 0),
    ("metrics.regression.correlation", M, M**2),
    ("metrics.regression.R2_score", M, M**2),
    ("metrics.congruence_coefficient", [M, S], [M[:, ::-1] + 0.1, S[:, ::-1].copy()]),
    ("metrics.correlation_index", [M, S], [M**2, S], 0, "avg_score"),
    ("metrics.leverage_score_dist", M),
    ("metrics.vonneumann_entropy", GRAM / np.trace(GRAM)),
]


@pytest.mark.parametrize("call", ARRAYS + TENSORS + OPERATORS, ids=lambda call: call[0])
def test_equal_results(xp, call):
    assert_same(*both(xp, *call))


@pytest.mark.parametrize(
    ("name", "arguments", "options"),
    [
        ("hals_nnls", (RHS, GRAM), {"tol": 1e-14}),
        (
            "hals_nnls",
            (RHS, GRAM),
            {"sparsity_coefficient": 0.3, "ridge_coefficient": 0.2, "tol": 1e-14},
        ),
        ("hals_nnls", (RHS, GRAM), {"epsilon": 0.1, "tol": 1e-14}),
        ("fista", (RHS, GRAM), {"sparsity_coef": 0.3, "n_iter_max": 3000, "tol": 1e-12}),
        ("active_set_nnls", (RHS[:, 0], GRAM), {}),
    ],
)
def test_non_negative_least_squares(xp, name, arguments, options):
    assert_same(*both(xp, f"solvers.nnls.{name}", *arguments, **options), atol=1e-5)


def test_admm(xp):
    zeros, options = np.zeros((3, 3)), {"n_const": 1, "order": 0, "non_negative": True, "tol": 1e-9}
    mine, peer = both(xp, "solvers.admm.admm", RHS.T, GRAM, zeros, zeros, 2000, **options)
    assert_same(mine[0], peer[0], 1e-5)


def test_half_precision_stays(xp):
    core, *factors = xp.put([each.astype("float16") for each in (TUCKER[0], *FACTORS)])
    for found in (tl.tucker_to_tensor((core, factors)), tl.cp_to_tensor((None, factors))):
        assert xp.get(found).dtype == "float16"
    assert tl.stack(arrays=[core, core], axis=1).shape == (2, 2, 2, 2)
