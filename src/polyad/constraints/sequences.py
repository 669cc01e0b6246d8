"""Fits to sequences that take one pass along them, in the subset of Python that compiles.

Each function takes a matrix whose rows are the sequences, and one number for each row.
"""

from typing import Any

import numpy as np


def unimodal_rows(rows: Any, floors: Any) -> Any:
    """Return the nearest rows that rise and then fall, and stay above a floor of 0 or −inf.

    Pooling adjacent violators gives the best rising fit to every prefix in one pass (Stout, 2008).
    """
    count, size = rows.shape
    result = np.empty_like(rows)
    # For each direction and prefix: its last pool's start and level, and the energy it explains.
    starts = np.zeros((2, size + 1), np.int64)
    levels, gains = np.zeros((2, size + 1)), np.zeros((2, size + 1))
    for row in range(count):
        for side in range(2):
            for stop in range(1, size + 1):
                start, total = stop - 1, float(rows[row, size - stop if side else stop - 1])
                while start > 0 and levels[side, start] * (stop - start) >= total:
                    total += levels[side, start] * (start - starts[side, start])
                    start = starts[side, start]
                starts[side, stop], levels[side, stop] = start, total / (stop - start)
                level = max(levels[side, stop], floors[row])
                gains[side, stop] = gains[side, start] + level * level * (stop - start)
        peak = 0
        for cut in range(size + 1):
            if gains[0, cut] + gains[1, size - cut] > gains[0, peak] + gains[1, size - peak]:
                peak = cut
        for side in range(2):
            stop = size - peak if side else peak
            while stop > 0:
                for at in range(starts[side, stop], stop):
                    result[row, size - 1 - at if side else at] = max(
                        levels[side, stop], floors[row]
                    )
                stop = starts[side, stop]
    return result


def total_variation_rows(rows: Any, strengths: Any) -> Any:
    """Return the proximal operator of total variation, by dynamic programming (Johnson, 2013).

    The derivative of the least cost of a prefix, by its last value, is piecewise linear. Its knots
    lie in a queue, each with its change of slope and of intercept.
    """
    count, size = rows.shape
    result = np.empty_like(rows)
    knots, slopes, intercepts = np.zeros(2 * size), np.zeros(2 * size), np.zeros(2 * size)
    lows, highs = np.zeros(size), np.zeros(size)
    for row in range(count):
        strength, left, right = float(strengths[row]), size, size - 1
        for at in range(size):
            edge = strength if at > 0 else 0.0
            level = -strength if at < size - 1 else 0.0
            slope, intercept = 1.0, -float(rows[row, at]) - edge
            while left <= right and slope * knots[left] + intercept < level:
                slope, intercept = slope + slopes[left], intercept + intercepts[left]
                left += 1
            lows[at] = (level - intercept) / slope
            if at == size - 1:
                break
            left -= 1
            knots[left], slopes[left], intercepts[left] = lows[at], slope, intercept + strength
            slope, intercept = 1.0, -float(rows[row, at]) + edge
            while right > left and slope * knots[right] + intercept > strength:
                slope, intercept = slope - slopes[right], intercept - intercepts[right]
                right -= 1
            highs[at] = (strength - intercept) / slope
            right += 1
            knots[right], slopes[right], intercepts[right] = highs[at], -slope, strength - intercept
        value = lows[size - 1]
        for at in range(size - 1, -1, -1):
            if at < size - 1:
                value = min(max(value, lows[at]), highs[at])
            result[row, at] = value
    return result
