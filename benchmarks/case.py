"""What a benchmark declares."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

from benchmarks.platform import Platform

Contender = Callable[[Any, Platform], Callable[[], Any]]
"""Given the input, set up without being timed, and return the call to time."""


@dataclasses.dataclass(frozen=True)
class Case:
    """One job, done by polyad and by its peers.

    Attributes
    ----------
    name : str
    make : callable
        Builds the input, the same each time, from NumPy arrays.
    ours, peers : Contender, and a mapping of names to them
        The timed calls return nested lists or tuples of arrays. A peer whose name begins with
        "polyad" is another way to call us: it is listed, but enters no ratio.
    check : callable
        Given the input and an answer in NumPy arrays, returns its error, using plain NumPy.
    accept : callable
        Given our error and a peer's, says whether ours is good enough to compare.
    target : float
        The speed-up aimed at, over the fastest peer.
    repeats : int
        How many units of work (sweeps, say) one call does. Times are given for one.
    work : (float, float), optional
        The flops and bytes that a unit needs at least, for the distance from the limit.
    dtype : str
    """

    name: str
    make: Callable[[], Any]
    ours: Contender
    peers: Mapping[str, Contender]
    check: Callable[[Any, Any], float]
    accept: Callable[[float, float], bool]
    target: float = 1.0
    repeats: int = 1
    work: tuple[float, float] | None = None
    dtype: str = "float64"


class UnavailableError(Exception):
    """A case cannot run here, for the reason given."""
