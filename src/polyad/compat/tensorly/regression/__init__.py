"""Predicting from tensors."""

from polyad.compat.tensorly.regression.cp_plsr import CP_PLSR
from polyad.compat.tensorly.regression.cp_regression import CPRegressor
from polyad.compat.tensorly.regression.tucker_regression import TuckerRegressor
