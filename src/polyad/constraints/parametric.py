"""Factors that are functions of fewer, or other, parameters than their entries."""

from typing import Any, ClassVar

import numpy as np

from polyad.backend import Array, backend_of, record, static
from polyad.constraints.base import squares
from polyad.constraints.form import Form, Linearised, Shape, matching, real_part, unit_on_host


def _tamed(generators: Any, factor: Any) -> Any:
    """Draw in generators whose powers would overflow in a host factor."""
    largest = float(np.finfo(factor.dtype).max) ** (0.2 / len(factor))
    return generators / np.maximum(abs(generators) / largest, 1)


@record
class Vandermonde(Form):
    """Columns ``1, z, z², …``: tones, decays, or the steering vectors of a uniform array.

    ``fit.parameters[mode]`` holds each component's generator ``z``. Real data gets real ones.

    Parameters
    ----------
    undamped : bool
        Whether the generators lie on the unit circle. The data must then be complex.

    Examples
    --------
    >>> X = np.outer(0.5 ** np.arange(6), [1, 2, 3])
    >>> pa.cp(X, 1, constraints={0: pa.Vandermonde()}).parameters[0].round(9)
    array([0.5])
    """

    undamped: bool = static(default=False)

    @property
    def needs_complex(self) -> bool:  # type: ignore[override]
        """Whether the data must be complex."""
        return self.undamped

    def estimate(self, factor: Any, signal: Any) -> Any:
        """Use the shift invariance of the signal (ESPRIT), which holds even if CP is not unique.

        Shifted copies of the signal restore the rank that few or coherent snapshots lack.
        """
        size, rank = factor.shape
        if size <= rank:
            return self._by_column(factor)
        shifts = max(min(size - rank, max(rank, min(size // 3, 16))), 1)
        windows = np.hstack([signal[at : size - shifts + 1 + at] for at in range(shifts)])
        basis = np.linalg.svd(windows, full_matrices=False)[0][:, :rank]
        values = np.linalg.eigvals(np.linalg.lstsq(basis[:-1], basis[1:])[0])
        # A complex pair stands for two real generators that are near each other.
        found = _tamed(values if np.iscomplexobj(factor) else values.real + values.imag / 2, factor)
        columns = unit_on_host(found ** np.arange(size)[:, None])
        found = found[matching(unit_on_host(factor).conj().T @ columns)]
        return np.angle(found) if self.undamped else found

    def _by_column(self, factor: Any) -> Any:
        above, below = unit_on_host(factor)[:-1], unit_on_host(factor)[1:]
        found = _tamed(np.vecdot(above.T, below.T) / (np.sum(abs(above) ** 2, 0) + 1e-30), factor)
        return np.angle(found) if self.undamped else found

    def estimates(self, factor: Any, signal: Any) -> list[Any]:
        """Add each column's own ratio. In noise, ESPRIT on few rows can miss a source."""
        size, rank = factor.shape
        return [self.estimate(factor, signal), *[self._by_column(factor)] * (size > rank)]

    def factor(self, parameters: Array, shape: Shape) -> Array:
        """Return the powers."""
        xp = backend_of(parameters).xp
        generators = xp.exp(1j * parameters) if self.undamped else parameters
        rows = xp.broadcast_to(generators, (shape[0] - 1, shape[1]))
        return xp.cumulative_prod(xp.concat([xp.ones_like(generators)[None, :], rows]), axis=0)

    def linearised(self, parameters: Array, factor: Array) -> Linearised:
        """Return the derivative of each column by its own generator."""
        backend = backend_of(factor)
        xp, powers = backend.xp, backend.xp.arange(factor.shape[0], device=backend.device(factor))
        slopes = 1j * factor if self.undamped else xp.roll(factor, 1, axis=0)
        slopes = slopes * xp.astype(powers, factor.dtype)[:, None]

        def backward(gradient: Array) -> Array:
            sums = xp.sum(backend.conj(slopes) * gradient, axis=0)
            return real_part(sums) if self.undamped else sums

        return Linearised(slopes.__mul__, backward, xp.sum(squares(slopes), axis=0).__mul__)

    def reported(self, parameters: Array, factor: Array) -> Array:
        """Return the generators."""
        return factor[min(1, factor.shape[0] - 1), :]


def _diagonals(shape: Shape, like: Array) -> Array:
    xp, device = backend_of(like).xp, backend_of(like).device(like)
    rows, columns = (xp.arange(size, device=device) for size in shape)
    return xp.reshape(rows[:, None] - columns + shape[1] - 1, (-1,))


@record
class Toeplitz(Form):
    """Constant diagonals: each column is the one before, delayed by a row.

    ``fit.parameters[mode]`` is the sequence ``s`` with ``factor[i, r] = s[i − r + rank − 1]``.

    Examples
    --------
    >>> X = np.array([[2.0, 1], [3, 2], [5, 3]]) @ [[1, 2, 0], [0, 1, 4]]
    >>> A = pa.cp(X, 2, constraints={0: pa.Toeplitz()}).model.factors[0]
    >>> bool(np.all(A[:-1, 0] == A[1:, 1]))
    True
    """

    tells_columns_apart: ClassVar[bool] = True

    def arrangement(self, factor: Any) -> Any:
        """Chain the columns, each to the one most like its delay."""
        likeness = abs(unit_on_host(factor[:-1]).conj().T @ unit_on_host(factor[1:]))
        rank = factor.shape[1]
        chains = [[first] for first in range(rank)]
        for chain in chains:
            while len(chain) < rank:
                chain.append(
                    max(set(range(rank)) - set(chain), key=likeness[chain[-1]].__getitem__)
                )
        return np.array(max(chains, key=lambda chain: likeness[chain[:-1], chain[1:]].sum()))

    def estimate(self, factor: Any, signal: Any) -> Any:
        """Scale each column to the one before, and average the diagonals."""
        factor, places = unit_on_host(factor), _diagonals(factor.shape, factor)
        for r in range(1, factor.shape[1]):
            ratio = np.linalg.lstsq(factor[1:, r : r + 1], factor[:-1, r - 1])[0][0]
            factor[:, r] *= ratio if 1e-3 < abs(ratio) < 1e3 else 1
        sums = backend_of(factor).segment_sum(factor.reshape(-1, 1), places, sum(factor.shape) - 1)
        return sums[:, 0] / np.bincount(places)

    def factor(self, parameters: Array, shape: Shape) -> Array:
        """Return the delayed copies."""
        xp = backend_of(parameters).xp
        return xp.reshape(xp.take(parameters, _diagonals(shape, parameters)), shape)

    def linearised(self, parameters: Array, factor: Array) -> Linearised:
        """Return the copying itself, whose adjoint sums the diagonals."""
        backend, shape, places = backend_of(factor), factor.shape, _diagonals(factor.shape, factor)

        def sums(matrix: Array) -> Array:
            column = backend.xp.reshape(backend.xp.broadcast_to(matrix, shape), (-1, 1))
            return backend.segment_sum(column, places, parameters.shape[0])[:, 0]

        return Linearised(lambda step: self.factor(step, shape), sums, sums)

    def reported(self, parameters: Array, factor: Array) -> Array:
        """Return the sequence."""
        return parameters


@record
class UnitModulus(Form):
    """Complex entries of magnitude one. ``fit.parameters[mode]`` holds their angles.

    Examples
    --------
    >>> X = np.outer([1, 1j, -1], [3, 4j])
    >>> abs(pa.cp(X, 1, constraints={0: pa.UnitModulus()}).model.factors[0].T).round(12)
    array([[1., 1., 1.]])
    """

    needs_complex: ClassVar[bool] = True

    def estimate(self, factor: Any, signal: Any) -> Any:
        """Keep the angles."""
        return np.angle(factor).ravel()

    def factor(self, parameters: Array, shape: Shape) -> Array:
        """Return the phases."""
        xp = backend_of(parameters).xp
        return xp.reshape(xp.exp(1j * parameters), shape)

    def linearised(self, parameters: Array, factor: Array) -> Linearised:
        """Return the derivative of each entry by its own angle."""
        backend, slopes = backend_of(factor), 1j * factor
        return Linearised(
            lambda step: slopes * backend.reshape(step, factor.shape),
            lambda gradient: backend.xp.reshape(real_part(backend.conj(slopes) * gradient), (-1,)),
            lambda weights: backend.xp.reshape(squares(factor) * weights, (-1,)),
        )

    def reported(self, parameters: Array, factor: Array) -> Array:
        """Return the angles."""
        xp = backend_of(factor).xp
        return xp.atan2(xp.imag(factor), xp.real(factor))
