"""Judging a model: its rank, its stability, and the samples that it suits least."""

from polyad.diagnostics.consistency import core_consistency
from polyad.diagnostics.matching import Match, factor_match
from polyad.diagnostics.ranks import RankSelection, select_rank
from polyad.diagnostics.resampling import cross_validate, split_half
from polyad.diagnostics.samples import explained_variance, leverage, residuals
from polyad.diagnostics.spectra import singular_values

__all__ = [
    "Match",
    "RankSelection",
    "core_consistency",
    "cross_validate",
    "explained_variance",
    "factor_match",
    "leverage",
    "residuals",
    "select_rank",
    "singular_values",
    "split_half",
]
