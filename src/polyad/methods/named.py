"""The methods that are not alternating, with their options, and every method by its name."""

import dataclasses
from typing import Any, ClassVar, TypeAlias

from polyad.algebra.arguments import as_choice, as_count, as_number
from polyad.methods.options import ADMM, ALS, HALS, Method


@dataclasses.dataclass(frozen=True)
class SGD:
    """Stochastic gradient descent, for the `method` of `cp`, `tucker` and `tensor_train`.

    Parameters
    ----------
    optimizer : {"adam", "adagrad"}
    batch_size : int, optional
        By default from 256 to 4096, with the size of the data.
    learning_rate : float, optional
        The first size of a step, relative to the model's entries. It falls by itself.
    held_out : float
        The share of the entries of incomplete data that only judge the model, and are never
        fitted. With 0, or complete data, a fixed sample of the fitted entries judges it.

    Examples
    --------
    >>> pa.cp([[1, 2], [2, 5]], 1, method=pa.SGD("adagrad")).method
    'sgd with adagrad'
    """

    optimizer: str = "adam"
    batch_size: int | None = None
    learning_rate: float | None = None
    held_out: float = 0.1
    name: ClassVar[str] = "sgd"

    def __post_init__(self) -> None:
        as_choice(self.optimizer, ("adam", "adagrad"), "optimizer")
        as_number(self.held_out, "held_out", below=1)
        if self.batch_size is not None:
            as_count(self.batch_size, "batch_size")
        if self.learning_rate is not None:
            as_number(self.learning_rate, "learning_rate", least=1e-12)


@dataclasses.dataclass(frozen=True)
class LBFGS:
    """Limited-memory BFGS on all factors at once, for the `method` of `cp`.

    Parameters
    ----------
    memory : int
        How many steps to remember. Each takes two copies of the factors.

    Examples
    --------
    >>> pa.cp([[1, 2], [2, 5]], 1, method=pa.LBFGS(memory=3)).converged
    True
    """

    memory: int = 8
    name: ClassVar[str] = "lbfgs"

    def __post_init__(self) -> None:
        as_count(self.memory, "memory")


@dataclasses.dataclass(frozen=True)
class GaussNewton:
    """Gauss-Newton with the damping of Levenberg and Marquardt."""

    name: ClassVar[str] = "gauss-newton"


@dataclasses.dataclass(frozen=True)
class GradientDescent:
    """Preconditioned gradient descent, with an exact line search."""

    name: ClassVar[str] = "gd"


@dataclasses.dataclass(frozen=True)
class ConjugateGradients(GradientDescent):
    """Preconditioned nonlinear conjugate gradients, with an exact line search."""

    name: ClassVar[str] = "ncg"


@dataclasses.dataclass(frozen=True)
class FibreSampling:
    """ALS on fibres drawn by leverage scores, for the `method` of `cp`.

    Parameters
    ----------
    fibres : int, optional
        How many each update draws; by default 200, and 40 more for each component.

    Examples
    --------
    >>> pa.cp(np.ones((9, 8, 7)), 1, method=pa.FibreSampling(fibres=10)).error < 1e-12
    True
    """

    fibres: int | None = None
    name: ClassVar[str] = "sampled"

    def __post_init__(self) -> None:
        if self.fibres is not None:
            as_count(self.fibres, "fibres")


@dataclasses.dataclass(frozen=True)
class BlockSampling:
    """ALS on one random sub-tensor at a time, for the `method` of `cp`.

    Parameters
    ----------
    size : int, optional
        The most rows of each mode in a block. By default a block has about 30,000 entries, and
        twice as many rows as there are components.

    Examples
    --------
    >>> pa.cp(np.ones((9, 8, 7)), 1, method=pa.BlockSampling(size=4)).error < 1e-12
    True
    """

    size: int | None = None
    name: ClassVar[str] = "blocks"

    def __post_init__(self) -> None:
        if self.size is not None:
            as_count(self.size, "size")


@dataclasses.dataclass(frozen=True)
class ParCube:
    """Fit sub-tensors drawn by the density of each slice, and merge; for the `method` of `cp`.

    Parameters
    ----------
    share : float
        The share of each mode's non-empty rows in a sample. A third of those are in every sample.
    samples : int
        How many to fit. A row that is in none is zero in the result.

    Examples
    --------
    >>> pa.cp(np.ones((19, 18, 17)), 1, method=pa.ParCube(share=0.6, samples=3)).error < 1e-12
    True
    """

    share: float = 0.5
    samples: int = 4
    name: ClassVar[str] = "parcube"

    def __post_init__(self) -> None:
        as_number(self.share, "share", least=1e-9, below=1)
        as_count(self.samples, "samples")


Sampling: TypeAlias = FibreSampling | BlockSampling | ParCube
AnyMethod: TypeAlias = Method | GaussNewton | LBFGS | GradientDescent | SGD | Sampling

_CLASSES = (Method, ALS, HALS, ADMM, GaussNewton, LBFGS, ConjugateGradients, GradientDescent)
_KINDS: dict[str, Any] = {
    kind.name: kind for kind in (*_CLASSES, SGD, FibreSampling, BlockSampling, ParCube)
}


def as_method(method: Any) -> AnyMethod:
    """Return a method's options, from its name or from themselves."""
    if not isinstance(method, tuple(_KINDS.values())):
        method = _KINDS[as_choice(method, _KINDS, "method")]()
    return method  # type: ignore[no-any-return]
