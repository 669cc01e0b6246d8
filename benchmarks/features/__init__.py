"""Every public feature as one line, beside a peer or plain NumPy, at any size.

A call names what it needs in its parameters: `pa`, `tl`, another library, or an attribute
of `Inputs`.
"""

from benchmarks.features import analysis, constrained, files, fits, tools
from benchmarks.features.feature import Feature


def every_feature() -> list[Feature]:
    """Return the features, in the order of their table."""
    groups = (fits, constrained, tools, analysis, files)
    return [feature for group in groups for feature in group.features()]
