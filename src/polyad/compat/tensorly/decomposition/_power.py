"""What TensorLy finds by power iteration. All components are fitted together, by `polyad.cp`."""

from typing import Any

import polyad as pa
from polyad.backend import Array
from polyad.compat.tensorly._options import checked, errors_of
from polyad.compat.tensorly.cp_tensor import validate_cp_rank


def _model(tensor: Any, rank: Any, verbose: Any, symmetric: Any = None) -> pa.CPTensor:
    tensor = checked(tensor)[0]
    errors_of(
        fit := pa.cp(tensor, validate_cp_rank(tensor.shape, rank), symmetric=symmetric), verbose
    )
    return fit.model


def _best(
    tensor: Any, starts: int, verbose: Any, symmetric: Any = None
) -> tuple[Array, list[Array], Array]:
    tensor = checked(tensor)[0]
    errors_of(fit := pa.cp(tensor, 1, symmetric=symmetric, starts=starts), verbose)
    return fit.model.weights[0], [f[:, 0] for f in fit.model.factors], tensor - fit.model.to_dense()


def power_iteration(
    tensor: Any, n_repeat: int = 10, n_iteration: int = 10, verbose: bool = False
) -> tuple[Array, list[Array], Array]:
    """Return the weight and the vectors of the best term of rank one, and what it leaves."""
    return _best(tensor, n_repeat, verbose)


def symmetric_power_iteration(
    tensor: Any, n_repeat: int = 10, n_iteration: int = 10, verbose: bool = False
) -> tuple[Array, Array, Array]:
    """Return the same for a symmetric tensor, with one vector."""
    weight, vectors, rest = _best(tensor, n_repeat, verbose, True)
    return weight, vectors[0], rest


def parafac_power_iteration(
    tensor: Any, rank: Any, n_repeat: int = 10, n_iteration: int = 10, verbose: int = 0
) -> tuple[Array, list[Array]]:
    """Return the weights and the unit factors of a CP."""
    model = _model(tensor, rank, verbose)
    return model.weights, list(model.factors)


def symmetric_parafac_power_iteration(
    tensor: Any, rank: Any, n_repeat: int = 10, n_iteration: int = 10, verbose: bool = False
) -> tuple[Array, Array]:
    """Return the weights and the one factor of a symmetric CP."""
    model = _model(tensor, rank, verbose, True)
    return model.weights, model.factors[0]
