"""Every public feature, on a small and a large input."""

from collections.abc import Iterator

from benchmarks.case import Case
from benchmarks.features import every_feature
from benchmarks.platform import Platform


def cases(platform: Platform) -> Iterator[Case]:
    for size in ("small", "large"):
        yield from (each.case(size) for each in every_feature())
