"""Learners with scikit-learn's interface."""

from polyad.errors import needing

needing("sklearn", "sklearn")

# ruff: noqa: E402
from polyad.estimators.decomposition import CP, Tucker
from polyad.estimators.discriminant import MultilinearDiscriminant
from polyad.estimators.knowledge import KnowledgeBase
from polyad.estimators.machines import (
    FactorizationMachineClassifier,
    FactorizationMachineRegressor,
    MultilinearClassifier,
)
from polyad.estimators.mixture import MomentMixture
from polyad.estimators.recommender import Recommender
from polyad.estimators.regression import NPLS, CPRegressor, TuckerRegressor
from polyad.estimators.topics import TopicModel

__all__ = [
    "CP",
    "NPLS",
    "CPRegressor",
    "FactorizationMachineClassifier",
    "FactorizationMachineRegressor",
    "KnowledgeBase",
    "MomentMixture",
    "MultilinearClassifier",
    "MultilinearDiscriminant",
    "Recommender",
    "TopicModel",
    "Tucker",
    "TuckerRegressor",
]
