"""Which modes share a factor."""

import dataclasses
import numbers
from collections.abc import Sequence
from typing import Any

from polyad.algebra.arguments import as_choice, as_mode, as_modes

Group = tuple[tuple[int, bool], ...]
"""The modes that have one factor, each with whether it has the conjugate."""


@dataclasses.dataclass(frozen=True)
class Conjugate:
    """In a group of `symmetric` modes, one that has the conjugate of the group's factor.

    Examples
    --------
    >>> a = np.array([1, 2j])
    >>> A, B = pa.cp(np.outer(a, a.conj()), 1, symmetric=(0, pa.Conjugate(1))).model.factors
    >>> bool(np.all(B == A.conj()))
    True
    """

    mode: int | str


def as_groups(symmetric: Any, shape: tuple[int, ...]) -> list[Group]:
    """Return groups that cover the modes, of which most may be alone."""
    order = len(shape)
    if isinstance(symmetric, str):
        as_choice(symmetric, ["hermitian"], "symmetric, as a name,")
        symmetric = (0, Conjugate(1))
    elif symmetric is None or isinstance(symmetric, bool):
        symmetric = range(order if symmetric else 0)
    if not isinstance(symmetric, Sequence):
        raise TypeError(
            f"symmetric must be True, 'hermitian', or modes such as (0, 1); got {symmetric!r}"
        )
    flat = all(isinstance(each, numbers.Integral | Conjugate) for each in symmetric)
    groups = []
    for given in [symmetric] * bool(symmetric) if flat else symmetric:
        if not isinstance(given, Sequence) or len(given) < 2:
            raise ValueError(f"each group in symmetric must list two modes or more; got {given!r}")
        modes = [
            as_mode(getattr(each, "mode", each), order, "each mode in symmetric") for each in given
        ]
        if len({shape[mode] for mode in modes}) > 1:
            raise ValueError(
                f"the symmetric modes {modes} must have one size; the shape is {shape}"
            )
        flips = (isinstance(each, Conjugate) != isinstance(given[0], Conjugate) for each in given)
        groups.append(tuple(zip(modes, flips, strict=True)))
    tied = as_modes([mode for group in groups for mode, _ in group], order, "symmetric")
    return groups + [((mode, False),) for mode in range(order) if mode not in tied]
