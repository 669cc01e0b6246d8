"""Measures of predictions, factors and density matrices."""

from polyad.compat.tensorly.metrics import entropy, factors, leverage_scores, regression, similarity
from polyad.compat.tensorly.metrics.entropy import (
    cp_vonneumann_entropy,
    tt_vonneumann_entropy,
    vonneumann_entropy,
)
from polyad.compat.tensorly.metrics.factors import congruence_coefficient
from polyad.compat.tensorly.metrics.leverage_scores import leverage_score_dist
from polyad.compat.tensorly.metrics.regression import MSE, RMSE
from polyad.compat.tensorly.metrics.similarity import correlation_index
