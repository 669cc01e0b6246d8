"""Constraints and penalties on the factors, as proximal operators."""

from polyad.constraints.base import Constraint, Penalty, Regular

__all__ = ["Constraint", "Penalty", "Regular"]
