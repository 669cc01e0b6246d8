"""Going through a large tensor a block at a time."""

import itertools
import math
from collections.abc import Iterator, Sequence


def spans(size: int, step: int) -> Iterator[slice]:
    """Yield consecutive slices of at most `step`, nearly equal in length, that cover a range."""
    step = -(-size // -(-size // max(step, 1)))
    return (slice(start, min(start + step, size)) for start in range(0, size, step))


def blocks(shape: Sequence[int], entries: int) -> Iterator[tuple[slice, ...]]:
    """Yield indices that cut a C-ordered tensor into contiguous blocks of at most `entries`."""
    cuts = [spans(size, entries // math.prod(shape[axis + 1 :])) for axis, size in enumerate(shape)]
    return itertools.product(*cuts)
