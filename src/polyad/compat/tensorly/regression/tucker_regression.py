"""Regression with coefficients in Tucker form."""

import dataclasses
from typing import Any, Self

import numpy as np

from polyad.compat.tensorly.regression._base import Regressor
from polyad.methods.supervised.regression import fit_tucker


@dataclasses.dataclass(eq=False)
class TuckerRegressor(Regressor):
    """Ridge regression on a core and factors, which `fit` leaves in `tucker_weight_`."""

    weight_ranks: Any
    tol: float = 1e-6
    reg_W: float = 1
    n_iter_max: int = 100
    random_state: Any = None
    verbose: int = 1

    def fit(self, X: Any, y: Any) -> Self:
        """Learn from samples and one target for each."""
        if np.ndim(y) != 1:
            raise ValueError(f"y must be a vector; got {np.ndim(y)} modes")
        model = self._fitted(fit_tucker, X, y, self.weight_ranks)
        self.tucker_weight_ = model.core, list(model.factors)
        return self
