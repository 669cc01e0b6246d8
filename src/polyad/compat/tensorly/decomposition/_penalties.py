"""TensorLy's constraints on CP factors, as polyad's."""

from collections.abc import Mapping
from typing import Any

import polyad as pa
from polyad.compat.tensorly.tenalg.proximal import OPERATORS
from polyad.constraints.base import Constraint

_DEGREES = {"l1_reg": 1, "group_lasso": 1, "l2_reg": 1, "l2_square_reg": 2, "smoothness": 2}
_PENALTIES: dict[str, Any] = {
    "l1_reg": pa.L1,
    "group_lasso": pa.GroupSparse,
    "l2_square_reg": lambda strength: pa.Ridge(2 * strength),
    "smoothness": pa.Smooth,
}
_SETS: dict[str, Any] = {
    "non_negative": pa.NonNegative,
    "unimodality": pa.Unimodal,
    "monotonicity": pa.Monotone,
    "simplex": pa.Simplex,
}

SETTING_SCALE = ("normalize", "simplex", "normalized_sparsity", "soft_sparsity")


def as_constraint(name: str, value: Any) -> Constraint:
    """Return a constraint with the same operator. A simplex gets the sum of one."""
    if name in _PENALTIES or name in _SETS:
        return _PENALTIES[name](value) if name in _PENALTIES else _SETS[name]()  # type: ignore[no-any-return]
    operator, weighs = OPERATORS[name], name in _DEGREES
    return pa.Proximal(lambda values, step: operator(values, value * step if weighs else value))


def as_constraints(
    given: Mapping[int, tuple[str, Any]], norm: float
) -> dict[int, list[Constraint]]:
    """Return each mode's constraint, for data whose norm the penalised modes share."""
    count = sum(name in _DEGREES for name, _ in given.values())
    return {
        mode: [
            as_constraint(
                name, value * norm ** (_DEGREES[name] / count - 2) if name in _DEGREES else value
            )
        ]
        for mode, (name, value) in given.items()
    }


def is_penalty(name: str) -> bool:
    """Return whether a constraint has a strength."""
    return name in _DEGREES
