"""Regression with coefficients in CP form."""

import dataclasses
from typing import Any, Self

from polyad.compat.tensorly.regression._base import Regressor
from polyad.methods.supervised.regression import fit_cp


@dataclasses.dataclass(eq=False)
class CPRegressor(Regressor):
    """Ridge regression on the factors of a CP, which `fit` leaves in `cp_weight_`."""

    weight_rank: int
    tol: float = 1e-6
    reg_W: float = 1
    n_iter_max: int = 100
    random_state: Any = None
    verbose: int = 1

    def fit(self, X: Any, y: Any) -> Self:
        """Learn from samples and their targets, which may be tensors too."""
        model = self._fitted(fit_cp, X, y, self.weight_rank)
        self.cp_weight_ = model.weights, list(model.factors)
        return self
