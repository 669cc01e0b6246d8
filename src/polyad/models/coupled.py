"""CP models that share factors."""

import math
from collections.abc import Sequence
from typing import Any, NoReturn, Self

from polyad.algebra.arguments import as_companions
from polyad.algebra.labels import Labels, numbered
from polyad.algebra.products import shapes_of
from polyad.algebra.scaling import safe_root, scaled_to_one
from polyad.backend import Array, record, static
from polyad.models.base import plain_scalar
from polyad.models.cp import CPTensor
from polyad.models.derived import Derived


@record
class CoupledTensors(Derived):
    """Several CP models, which have one factor for each name of a mode.

    ``model[i]`` is the `CPTensor` of one data set. `shape` and `to_dense` give one for each.

    Parameters
    ----------
    weights : array of shape (data sets, rank)
    factors : sequence of arrays
        One (size, rank) matrix for each name in `labels`.
    modes : sequence of sequences of int
        For each data set, which factors are its modes.

    Examples
    --------
    >>> factors = [np.ones((size, 1)) for size in (4, 3, 2)]
    >>> pa.CoupledTensors(np.ones((2, 1)), factors, [(0, 1), (0, 2)])[1].shape
    (4, 2)
    """

    weights: Array
    factors: tuple[Array, ...]
    modes: tuple[tuple[int, ...], ...] = static()
    labels: Labels | None = static(default=None, kw_only=True)

    def __post_init__(self) -> None:
        *factors, weights = as_companions([*self.factors, self.weights], "the weights and factors")
        modes = tuple(tuple(map(int, own)) for own in self.modes)
        shapes = shapes_of([weights, *factors])
        regular = all(len(s) == 2 and all(s) and s[1] == shapes[0][-1] for s in shapes)
        if not regular or len(modes) != shapes[0][0] or {*sum(modes, ())} != {*range(len(factors))}:
            raise ValueError(
                f"weights and factors of the shapes {shapes} do not suit modes {modes}"
            )
        vars(self).update(weights=weights, factors=tuple(factors), modes=modes)

    @property
    def parts(self) -> list[CPTensor]:
        """The model of each data set."""
        return [self[at] for at in range(len(self.modes))]

    def __getitem__(self, key: Any) -> Any:
        """Return the model of one data set."""
        at = range(len(self.modes))[key.__index__()]
        factors, labels = (self.factors[m] for m in self.modes[at]), self.labels
        return CPTensor(
            self.weights[at, :], tuple(factors), labels=labels and labels.of_modes(self.modes[at])
        )

    def factor(self, mode: int | str) -> Array:
        """Return the factor of a mode, by its name."""
        return self.factors[numbered(mode, self.labels)]

    @property
    def shape(self) -> Any:
        """The shape of each data set."""
        return tuple(tuple(self._sizes[mode] for mode in own) for own in self.modes)

    @property
    def _sizes(self) -> tuple[int, ...]:
        return tuple(factor.shape[0] for factor in self.factors)

    @property
    def size(self) -> int:
        """The number of entries of all data sets."""
        return sum(map(math.prod, self.shape))

    @property
    def rank(self) -> int:
        """The number of components."""
        return int(self.weights.shape[1])

    def scaled(self, multiplier: Any) -> Self:
        """Return every model times a scalar."""
        weights = self.weights * plain_scalar(multiplier)
        return type(self)(weights, self.factors, self.modes, labels=self.labels)

    def norm(self) -> Array:
        """Return the Frobenius norm of all data sets together."""
        norms, peak = scaled_to_one(self.backend.xp.stack([part.norm() for part in self.parts]))
        return peak * safe_root(self.backend.dot(norms, norms))

    def to_dense(self) -> list[Array]:
        """Build each data set's tensor."""
        return [part.to_dense() for part in self.parts]

    def at(self, coords: Sequence[Any]) -> list[Array]:
        """Return each data set's entries, given an (n, order) array of indices for each."""
        if len(coords) != len(self.modes):
            raise ValueError(
                f"give coords for each of {len(self.modes)} data sets, or use model[i].at"
            )
        return [part.at(own) for part, own in zip(self.parts, coords, strict=True)]

    def _factor(self, mode: int) -> Array:
        return self.factors[mode]

    def _basic(self) -> NoReturn:
        raise TypeError("a coupled model is several tensors; choose one, as model[0]")

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        return self._basic()
