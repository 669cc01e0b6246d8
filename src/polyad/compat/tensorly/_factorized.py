"""What the factorised tensors share: they unpack, and leave their algebra to polyad's models."""

import math
import numbers
from collections.abc import Iterator
from typing import Any, ClassVar, Self

from polyad.algebra.arguments import as_choice, as_count, as_number
from polyad.backend import Array
from polyad.compat.tensorly.backend._functions import narrowed
from polyad.compat.tensorly.base import tensor_to_vec, unfold


class FactorizedTensor:
    """A mutable tuple of the attributes in `_FIELDS`."""

    _FIELDS: ClassVar[tuple[str, ...]]

    def __init__(self, parts: Any) -> None:
        if not hasattr(parts, "__len__") or len(parts) != len(self._FIELDS):
            raise ValueError(f"{type(self).__name__} takes ({', '.join(self._FIELDS)})")
        for name, part in zip(self._FIELDS, parts, strict=True):
            setattr(self, name, list(part) if name in ("factors", "projections") else part)
        self._native()

    def _native(self) -> Any:
        raise NotImplementedError

    def __iter__(self) -> Iterator[Any]:
        return (getattr(self, name) for name in self._FIELDS)

    def __len__(self) -> int:
        return len(self._FIELDS)

    def __getitem__(self, index: Any) -> Any:
        return tuple(self)[index]

    def __setitem__(self, index: int, value: Any) -> None:
        setattr(self, self._FIELDS[index], value)

    def __repr__(self) -> str:
        return f"{type(self).__name__}(shape={self.shape}, rank={self.rank})"

    @property
    def shape(self) -> Any:
        """The shape of the full tensor."""
        return self._native().shape

    @property
    def rank(self) -> Any:
        """The rank, or the ranks."""
        return self._native().rank

    def to_tensor(self) -> Array:
        """Build the full tensor."""
        return narrowed(self._native().to_dense(), vars(self)["factors"][0])

    def to_unfolded(self, mode: int) -> Array:
        """Build one of its unfoldings."""
        return unfold(self.to_tensor(), mode)

    def to_vec(self) -> Array:
        """Build it as a vector."""
        return tensor_to_vec(self.to_tensor())

    def norm(self) -> Array:
        """Return its Frobenius norm."""
        return self._native().norm()

    def mode_dot(self, matrix_or_vector: Array, mode: int) -> Any:
        """Refuse, for the kinds that have no such product."""
        raise NotImplementedError(f"{type(self).__name__} has no mode_dot; use to_tensor first")


class Chain(FactorizedTensor):
    """A mutable list of cores."""

    _KIND: ClassVar[Any]

    def __init__(self, factors: Any, inplace: bool = False) -> None:
        self.factors = factors if inplace else list(factors)
        self._native()

    @classmethod
    def _of(cls, model: Any) -> Self:
        return cls(model.cores)

    def _native(self) -> Any:
        return self._KIND(tuple(self.factors))

    def __iter__(self) -> Iterator[Array]:
        return iter(self.factors)

    def __len__(self) -> int:
        return len(self.factors)

    def __getitem__(self, index: Any) -> Any:
        return self.factors[index]

    def __setitem__(self, index: int, value: Any) -> None:
        self.factors[index] = value

    def to_unfolding(self, mode: int) -> Array:
        """Build one of the full tensor's unfoldings."""
        return self.to_unfolded(mode)


def budget(shape: Any, rank: Any) -> float | None:
    """Return how many parameters a rank of "same" or a float allows, or None for any other."""
    if isinstance(rank, str):
        as_choice(rank, ["same"], "rank")
        return float(math.prod(shape))
    if isinstance(rank, numbers.Real) and not isinstance(rank, numbers.Integral):
        return math.prod(shape) * as_number(rank, "a rank that is a share", 1e-300)
    return None


def rounded(rank: float, rounding: str) -> int:
    """Return a whole rank of one or more."""
    ways: dict[str, Any] = {"round": round, "floor": math.floor, "ceil": math.ceil}
    return max(int(ways[as_choice(rounding, ways, "rounding")](rank)), 1)


def listed(rank: Any, count: int) -> list[int]:
    """Return so many ranks, from one for all or one for each."""
    ranks = [rank] * count if isinstance(rank, numbers.Integral) else list(rank)
    if len(ranks) != count:
        raise ValueError(f"rank must have {count} entries; got {rank}")
    return [as_count(each, "each rank") for each in ranks]


def root(coefficients: dict[int, float], total: float) -> float:
    """Return where a sum of positive multiples of powers reaches a total."""
    from scipy.optimize import brentq

    def excess(x: float) -> float:
        return sum(c * x**power for power, c in coefficients.items()) - total

    high = 2 * min((total / c) ** (1 / power) for power, c in coefficients.items() if c)
    return float(brentq(excess, 0, high))
