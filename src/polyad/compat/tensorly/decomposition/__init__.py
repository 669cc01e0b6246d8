"""The decompositions, as functions and as classes with `fit_transform`."""

from polyad.compat.tensorly.decomposition._chains import (
    tensor_ring,
    tensor_ring_als,
    tensor_ring_als_sampled,
    tensor_train,
    tensor_train_matrix,
)
from polyad.compat.tensorly.decomposition._classes import (
    CP,
    CP_NN,
    CP_NN_HALS,
    ConstrainedCP,
    CPPower,
    Parafac2,
    RandomizedCP,
    SymmetricCP,
    TensorRing,
    TensorRingALS,
    TensorRingALSSampled,
    TensorTrain,
    TensorTrainMatrix,
    Tucker,
)
from polyad.compat.tensorly.decomposition._cp import (
    constrained_parafac,
    non_negative_parafac,
    non_negative_parafac_hals,
    parafac,
    randomised_parafac,
    sample_khatri_rao,
)
from polyad.compat.tensorly.decomposition._others import (
    coupled_matrix_tensor_3d_factorization,
    parafac2,
    robust_pca,
)
from polyad.compat.tensorly.decomposition._power import (
    parafac_power_iteration,
    power_iteration,
    symmetric_parafac_power_iteration,
    symmetric_power_iteration,
)
from polyad.compat.tensorly.decomposition._tucker import (
    non_negative_tucker,
    non_negative_tucker_hals,
    partial_tucker,
    tucker,
)
