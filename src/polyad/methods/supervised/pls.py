"""N-way partial least squares (Bro, 1996)."""

import dataclasses
from typing import Any

from polyad.algebra.arguments import as_count
from polyad.algebra.products import khatri_rao, khatri_rao_rows
from polyad.algebra.scaling import leading_phases, phases_of
from polyad.algebra.subspace import eigenpairs
from polyad.backend import Array, backend_of
from polyad.engine.driver import Controls
from polyad.methods.supervised.pairs import Pairs, Standard, as_pairs, predicted
from polyad.methods.tucker.api import tucker


@dataclasses.dataclass(frozen=True)
class PartialLeastSquares:
    """The two means, each mode's unit weights, the targets' loadings, and the inner regression."""

    sample_mean: Array
    target_mean: Array
    weights: tuple[Array, ...]
    loadings: Array
    coefficients: Array
    iterations: int

    def rotations(self) -> Array:
        """Return the tensors whose products with a centred sample are its scores.

        A component's score is taken on what the earlier ones leave of the sample.
        """
        backend, flat = backend_of(self.loadings), khatri_rao(self.weights)
        xp, eye = backend.xp, backend.eye(flat.shape[1], flat)
        undone = flat @ xp.linalg.inv(eye + xp.triu(flat.mT @ flat, k=1))
        return xp.reshape(undone, (*self.sample_mean.shape, -1))

    def scores(self, samples: Any) -> Array:
        """Return each component's score."""
        rotations = self.rotations()
        return predicted(samples, rotations) - predicted(self.sample_mean[None, ...], rotations)

    def target_scores(self, scores: Array, targets: Array) -> Array:
        """Return the same for a matrix of targets, given the samples' scores."""
        earlier = backend_of(scores).xp.triu(self.loadings.mT @ self.loadings, k=1)
        return (targets - self.target_mean) @ self.loadings - scores @ self.coefficients @ earlier

    def predict(self, samples: Any) -> Array:
        """Return a matrix of targets."""
        return self.scores(samples) @ self.coefficients @ self.loadings.mT + self.target_mean


def _best_of_rank_one(tensor: Array, controls: dict[str, Any]) -> tuple[list[Array], int]:
    """Return a unit column for each mode, and the iterations taken. A matrix takes one."""
    xp, shape = backend_of(tensor).xp, tuple(tensor.shape)
    long = sorted((mode for mode, size in enumerate(shape) if size > 1), key=shape.__getitem__)
    if len(long) > 2:
        fit = tucker(tensor, 1, **controls)
        columns = list(fit.model.matrices.values())
        columns[0] = columns[0] * phases_of(xp.sum(fit.model.core))
        return columns, fit.iterations
    short, other = [*long, *(mode for mode in range(len(shape)) if mode not in long)][:2]
    short, other = sorted((short, other), key=shape.__getitem__)
    matrix = xp.reshape(xp.moveaxis(tensor, short, 0), (shape[short], -1))
    columns = [xp.ones_like(matrix[:1, :1])] * len(shape)
    columns[short] = eigenpairs(matrix @ matrix.mT)[0][:, :1]
    columns[short] = columns[short] * leading_phases(columns[short])
    image = matrix.mT @ columns[short]
    columns[other] = image / (float(xp.linalg.vector_norm(image)) or 1)
    return columns, 1


def partial_least_squares(
    samples: Any, targets: Any, count: int, **controls: Any
) -> PartialLeastSquares:
    """Find components in turn, each the best of rank one of the covariance that is left."""
    samples, targets = as_pairs(samples, targets)
    if targets.ndim > 2:
        raise ValueError(f"Y must be a vector or a matrix; got the shape {tuple(targets.shape)}")
    Controls(controls.get("tol"), controls.get("max_iter"))  # Checks them, used or not.
    backend, (size, *shape) = backend_of(samples), samples.shape
    x, y = Standard.of(samples, "X"), Standard.of(backend.reshape(targets, (size, -1)), "y")
    xp, pairs = backend.xp, Pairs.standard(x, y, 0.0)
    flat, rest = backend.reshape(pairs.samples, (size, -1)), pairs.targets
    scores, patterns, found, columns, most = flat[:, :0], flat[:0, :], [], [], 1
    with backend.numerics(samples):
        for left in range(as_count(count, "the number of components"))[::-1]:
            # The samples are centred and deflated only implicitly.
            covariance = (rest.mT * pairs.gain) @ flat - rest.mT @ scores @ patterns
            parts, taken = _best_of_rank_one(xp.reshape(covariance, (-1, *shape)), controls)
            loading, pattern, most = parts[0], khatri_rao_rows(parts[1:]), max(most, taken)
            score = pairs.treated(flat @ pattern.mT) - scores @ (patterns @ pattern.mT)
            scores, patterns = xp.concat([scores, score], axis=1), xp.concat([patterns, pattern])
            column = xp.linalg.pinv(scores) @ (rest @ loading)
            rest = rest - scores @ column @ loading.mT
            found.append(parts)
            columns.append(xp.concat([column, *[column[:1, :] * 0] * left]))
    loadings, *factors = (xp.concat(each, axis=1) for each in zip(*found, strict=True))
    coefficients = xp.concat(columns, axis=1) * (y.spread / x.spread)
    return PartialLeastSquares(x.mean, y.mean, tuple(factors), loadings, coefficients, most)
