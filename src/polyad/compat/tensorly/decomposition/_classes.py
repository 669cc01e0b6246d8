"""The decompositions as classes, which hold a function's options."""

import dataclasses
import inspect
from collections.abc import Callable
from typing import Any, ClassVar, Self

from polyad.compat.tensorly.decomposition import _chains, _cp, _others, _power, _tucker


class Decomposition:
    """After `fit`, the result is in `decomposition_`, and any errors are in `errors_`."""

    _function: ClassVar[Any]
    _keeps_errors: ClassVar[bool]

    def fit_transform(self, tensor: Any) -> Any:
        """Decompose a tensor, and return the result."""
        options = {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}  # type: ignore[arg-type]
        if self._keeps_errors:
            self.decomposition_, self.errors_ = self._function(
                tensor, **options | {"return_errors": True}
            )
        else:
            self.decomposition_ = self._function(tensor, **options)
        return self.decomposition_

    def fit(self, tensor: Any) -> Self:
        """Decompose a tensor."""
        self.fit_transform(tensor)
        return self


def _wrapping(
    name: str, function: Callable[..., Any], order: str | None = None, **defaults: Any
) -> Any:
    """Return the class of a function. Its options are in that order, unless one is given."""
    parameters = inspect.signature(function).parameters
    defaults = {
        key: p.default for key, p in parameters.items() if p.default is not p.empty
    } | defaults
    fields: Any = [
        (key, Any, defaults[key]) if key in defaults else (key, Any)
        for key in (order.split() if order else list(parameters)[1:])
    ]
    namespace = {
        "_function": staticmethod(function),
        "_keeps_errors": "return_errors" in parameters and function is not _tucker.tucker,
        "__doc__": f"The options of `{function.__name__}`.",
    }
    kind = dataclasses.make_dataclass(
        name, fields, bases=(Decomposition,), namespace=namespace, eq=False
    )
    kind.__module__ = __name__
    return kind


_START = "rank n_iter_max init svd"

CP = _wrapping(
    "CP",
    _cp.parafac,
    f"{_START} normalize_factors orthogonalise tol random_state verbose sparsity l2_reg mask "
    "cvg_criterion fixed_modes svd_mask_repeats linesearch callback",
)
CP_NN = _wrapping(
    "CP_NN",
    _cp.non_negative_parafac,
    f"{_START} tol random_state verbose normalize_factors mask cvg_criterion fixed_modes",
)
CP_NN_HALS = _wrapping(
    "CP_NN_HALS",
    _cp.non_negative_parafac_hals,
    f"{_START} tol sparsity_coefficients fixed_modes nn_modes exact verbose normalize_factors "
    "cvg_criterion random_state",
)
ConstrainedCP = _wrapping("ConstrainedCP", _cp.constrained_parafac)
RandomizedCP = _wrapping("RandomizedCP", _cp.randomised_parafac)
CPPower = _wrapping("CPPower", _power.parafac_power_iteration)
SymmetricCP = _wrapping("SymmetricCP", _power.symmetric_parafac_power_iteration)
Parafac2 = _wrapping("Parafac2", _others.parafac2, linesearch=False)
Tucker = _wrapping(
    "Tucker",
    _tucker.tucker,
    "rank n_iter_max init return_errors svd tol fixed_factors random_state mask verbose",
    rank=None,
)
TensorTrain = _wrapping("TensorTrain", _chains.tensor_train)
TensorTrainMatrix = _wrapping("TensorTrainMatrix", _chains.tensor_train_matrix)
TensorRing = _wrapping("TensorRing", _chains.tensor_ring, "rank mode svd verbose")
TensorRingALS = _wrapping("TensorRingALS", _chains.tensor_ring_als)
TensorRingALSSampled = _wrapping("TensorRingALSSampled", _chains.tensor_ring_als_sampled)
