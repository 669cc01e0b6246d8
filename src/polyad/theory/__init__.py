"""What theory says about a shape, a tensor or a fit. It computes on the host."""

from polyad.theory.accuracy import StandardErrors, cramer_rao
from polyad.theory.generic import generic_rank, maximal_rank, symmetric_generic_rank, typical_ranks
from polyad.theory.kruskal import kruskal_bounds, kruskal_rank
from polyad.theory.ranks import Bounds, multilinear_rank, rank_bounds, real_rank
from polyad.theory.unique import Verdict, generic_uniqueness, uniqueness

__all__ = [
    "Bounds",
    "StandardErrors",
    "Verdict",
    "cramer_rao",
    "generic_rank",
    "generic_uniqueness",
    "kruskal_bounds",
    "kruskal_rank",
    "maximal_rank",
    "multilinear_rank",
    "rank_bounds",
    "real_rank",
    "symmetric_generic_rank",
    "typical_ranks",
    "uniqueness",
]
