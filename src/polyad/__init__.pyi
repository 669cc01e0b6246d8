# The public names. Type checkers read this list, and so does __init__.py.

from polyad import diagnostics, plot, theory
from polyad.algebra import tensorize
from polyad.algebra.contractions import mode_product, mttkrp
from polyad.algebra.products import khatri_rao, kron, outer
from polyad.algebra.unfolding import fold, matricize, unfold
from polyad.constraints.custom import Proximal
from polyad.constraints.custom_form import Parametric
from polyad.constraints.known import Fixed, Linear
from polyad.constraints.norms import Orthogonal, Ridge, UnitNorm
from polyad.constraints.parametric import Toeplitz, UnitModulus, Vandermonde
from polyad.constraints.ranges import Bounds, NonNegative, Real, Simplex
from polyad.constraints.shapes import Monotone, Smooth, TotalVariation, Unimodal
from polyad.constraints.sparsity import L1, Cardinality, GroupSparse
from polyad.data.labelled import Labelled
from polyad.data.sparse_tensor import SparseTensor
from polyad.diagnostics import core_consistency, factor_match, select_rank
from polyad.diagnostics.preparation import standardize
from polyad.engine.fit import Fit
from polyad.errors import (
    ConvergenceWarning,
    DegeneracyWarning,
    FitWarning,
    FormatError,
    LabelWarning,
    MissingDataWarning,
    Status,
    TooLargeError,
)
from polyad.io.reading import read
from polyad.io.tables import from_table
from polyad.io.writing import write
from polyad.losses.custom import CustomLoss
from polyad.losses.residuals import Huber
from polyad.methods.checkpoints import Checkpoint
from polyad.methods.complete import complete
from polyad.methods.cp.api import cp
from polyad.methods.cp.symmetry import Conjugate
from polyad.methods.named import LBFGS, SGD, BlockSampling, FibreSampling, ParCube
from polyad.methods.options import ADMM, ALS, HALS
from polyad.methods.others.block_term import block_term
from polyad.methods.others.coupled import coupled
from polyad.methods.others.cross import tt_cross
from polyad.methods.others.hierarchy import hierarchical_tucker
from polyad.methods.others.operator import tt_matrix
from polyad.methods.others.parafac2 import parafac2
from polyad.methods.others.paralind import paralind
from polyad.methods.others.ring import tensor_ring
from polyad.methods.others.robust import robust_pca
from polyad.methods.ranking import top_k
from polyad.methods.saving import load, save
from polyad.methods.train import tensor_train
from polyad.methods.tucker.api import tucker
from polyad.models.blocks import BlockTerms, LowRankPlusSparse
from polyad.models.coupled import CoupledTensors
from polyad.models.cp import CPTensor
from polyad.models.hierarchy import HierarchicalTucker
from polyad.models.operator import TTMatrix
from polyad.models.pairs import hadamard, inner
from polyad.models.parafac2 import Parafac2Tensor
from polyad.models.ring import TensorRing
from polyad.models.train import TensorTrain
from polyad.models.tucker import TuckerTensor
from polyad.plot.page import report

__all__ = [
    "ADMM",
    "ALS",
    "HALS",
    "L1",
    "LBFGS",
    "SGD",
    "BlockSampling",
    "BlockTerms",
    "Bounds",
    "CPTensor",
    "Cardinality",
    "Checkpoint",
    "Conjugate",
    "ConvergenceWarning",
    "CoupledTensors",
    "CustomLoss",
    "DegeneracyWarning",
    "FibreSampling",
    "Fit",
    "FitWarning",
    "Fixed",
    "FormatError",
    "GroupSparse",
    "HierarchicalTucker",
    "Huber",
    "LabelWarning",
    "Labelled",
    "Linear",
    "LowRankPlusSparse",
    "MissingDataWarning",
    "Monotone",
    "NonNegative",
    "Orthogonal",
    "ParCube",
    "Parafac2Tensor",
    "Parametric",
    "Proximal",
    "Real",
    "Ridge",
    "Simplex",
    "Smooth",
    "SparseTensor",
    "Status",
    "TTMatrix",
    "TensorRing",
    "TensorTrain",
    "Toeplitz",
    "TooLargeError",
    "TotalVariation",
    "TuckerTensor",
    "Unimodal",
    "UnitModulus",
    "UnitNorm",
    "Vandermonde",
    "block_term",
    "complete",
    "core_consistency",
    "coupled",
    "cp",
    "diagnostics",
    "factor_match",
    "fold",
    "from_table",
    "hadamard",
    "hierarchical_tucker",
    "inner",
    "khatri_rao",
    "kron",
    "load",
    "matricize",
    "mode_product",
    "mttkrp",
    "outer",
    "parafac2",
    "paralind",
    "plot",
    "read",
    "report",
    "robust_pca",
    "save",
    "select_rank",
    "standardize",
    "tensor_ring",
    "tensor_train",
    "tensorize",
    "theory",
    "top_k",
    "tt_cross",
    "tt_matrix",
    "tucker",
    "unfold",
    "write",
]
