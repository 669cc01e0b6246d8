"""Mixtures of spherical Gaussians, from their first three moments and by EM."""

from typing import Any, NamedTuple

import numpy as np
from scipy.special import logsumexp

from polyad.engine.driver import announce
from polyad.errors import ConvergenceWarning
from polyad.methods.learners.moments import leading_eigenpairs, symmetric_terms

# A share of the data's variance. It keeps the density of a repeated point finite.
_LEAST_VARIANCE = 1e-12


class Mixture(NamedTuple):
    """A weight, a row of means and one variance for each component."""

    weights: Any
    means: Any
    variances: Any

    def log_joint(self, X: Any) -> Any:
        """Return the log density of each sample with each component, for centred data."""
        squares = _squares(X)[:, None] - X @ (2 * self.means.T) + _squares(self.means)
        constant = np.log(self.weights) - X.shape[1] / 2 * np.log(2 * np.pi * self.variances)
        return constant - np.maximum(squares, 0) / (2 * self.variances)


class UnidentifiedError(Exception):
    """The moments do not determine the mixture, for the reason given."""


def _squares(rows: Any) -> Any:
    return np.einsum("ij,ij->i", rows, rows)


def _span_of_means(X: Any, rank: int, random: np.random.RandomState) -> tuple[Any, Any, float]:
    """Return the variances of the means along their axes, the axes, and the noise's variance."""
    n, size = X.shape
    if size <= rank:
        raise UnidentifiedError(f"that takes as many features, and there are {size}")
    if not X.any():
        raise UnidentifiedError("all samples are equal")
    chain = [X.T @ X] if size <= min(n, 500) else [X.T, X]
    values, axes = leading_eigenpairs(
        lambda V: np.linalg.multi_dot([*chain, V]) / n, size, rank, random
    )
    noise = max((_squares(X).mean() - values.sum()) / (size - rank), _LEAST_VARIANCE)
    # The largest eigenvalue of pure noise is at the edge of the Marchenko-Pastur law, give or take
    # a few of these widths.
    edge = 1 + np.sqrt((size - rank + 1) / n)
    width = edge ** (4 / 3) / np.sqrt(n) / (size - rank + 1) ** (1 / 6)
    if found := np.count_nonzero(values <= noise * (edge**2 + 2 * width)):
        raise UnidentifiedError(
            f"their means must span {rank} directions, and {rank - found} stand above the noise"
        )
    return values - noise, axes, noise


def by_moments(X: Any, count: int, random: np.random.RandomState) -> Mixture:
    """Solve the moment equations of centred data.

    Centred means are linearly dependent. With a constant coordinate put before the whitened ones
    they are orthogonal instead, wherever the origin was, and that coordinate fixes their scale.
    """
    n, size = X.shape
    spreads, axes, noise = _span_of_means(X, count - 1, random)
    inside = X @ axes
    points = np.column_stack([np.ones(n), inside / np.sqrt(spreads)])
    # Outside the span there is only noise, so this is the sum of weight * variance * mean.
    tilt = (_squares(X) - _squares(inside)) @ points / (n * (size - count + 1))
    excess = np.multiply.outer(tilt, np.diag(np.r_[0, 1 / spreads]))
    cube = np.stack([(points.T * column) @ points / n for column in points.T])
    cube -= excess + excess.transpose(1, 0, 2) + excess.transpose(1, 2, 0)
    sizes, factor = symmetric_terms(cube, random)
    weights = sizes * factor[0] ** 3
    if weights.min() < 0.1 / n:
        raise UnidentifiedError("they give a component no weight")
    factor = factor / factor[0]
    variances = np.linalg.lstsq(factor * weights, tilt)[0]
    means = (factor[1:].T * np.sqrt(spreads)) @ axes.T
    return Mixture(weights / weights.sum(), means, np.where(variances > 0, variances, noise))


def from_shares(X: Any, shares: Any) -> Mixture:
    """Return the likeliest mixture, given each component's share in each sample."""
    totals = shares.sum(axis=0) + 1e-15
    means = shares.T @ X / totals[:, None]
    variances = (_squares(X) @ shares / totals - _squares(means)) / X.shape[1]
    return Mixture(totals / totals.sum(), means, np.maximum(variances, _LEAST_VARIANCE))


def refined(X: Any, mixture: Mixture, tol: float, most: int) -> tuple[Mixture, int]:
    """Run EM until a step gains under `tol` in the mean log-likelihood. Count the steps too."""
    previous = -np.inf
    for step in range(1, most + 1):
        joint = mixture.log_joint(X)
        density = logsumexp(joint, axis=1, keepdims=True)
        mixture = from_shares(X, np.exp(joint - density))
        if density.mean() - previous < tol:
            return mixture, step
        previous = density.mean()
    announce([ConvergenceWarning(f"EM has not converged in {most} steps; raise max_iter or tol")])
    return mixture, most
