"""The options that several estimators have, and the record of how a fit went."""

from typing import Any

import numpy as np
from sklearn.utils import check_random_state

from polyad.algebra.arguments import as_count, as_number
from polyad.engine.driver import announce
from polyad.errors import ConvergenceWarning
from polyad.methods.learners.stepping import Run


def random_state_of(estimator: Any) -> np.random.RandomState:
    """Return an estimator's source of random numbers. A `Generator` lends its stream."""
    seed = estimator.random_state
    if isinstance(seed, np.random.Generator):
        return np.random.RandomState(seed.bit_generator)
    state: np.random.RandomState = check_random_state(seed)
    return state


def begin(estimator: Any) -> np.random.Generator:
    """Check the options of a learner that iterates, and return a generator."""
    as_count(estimator.max_iter, "max_iter")
    as_number(estimator.tol, "tol", below=1)
    return np.random.default_rng(random_state_of(estimator).randint(2**31 - 1))


def conclude(estimator: Any, run: Run[Any]) -> None:
    """Record how a fit went, and warn if it stopped short."""
    estimator.n_iter_, estimator.loss_curve_ = len(run.objectives), run.objectives
    if estimator.tol and not run.converged:
        text = f"{type(estimator).__name__} has not converged in {estimator.max_iter} iterations"
        announce([ConvergenceWarning(f"{text}; raise max_iter or tol")])


def as_penalty(value: Any, name: str) -> float | None:
    """Return a positive weight, or None for "auto"."""
    if isinstance(value, str) and value == "auto":
        return None
    if isinstance(value, str) or as_number(value, name) == 0:
        raise ValueError(f"{name} must be 'auto' or a positive number; got {value!r}")
    return float(value)
