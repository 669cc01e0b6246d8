"""A CP problem, with its arguments checked."""

import dataclasses
import functools
from typing import Any

import numpy as np

from polyad.constraints.form import Form
from polyad.constraints.stack import Stack
from polyad.engine.driver import Controls
from polyad.losses import Loss
from polyad.losses.likelihoods import Gamma, KullbackLeibler, Poisson
from polyad.methods.cp.symmetry import Group
from polyad.methods.measures import typical_size
from polyad.methods.named import AnyMethod


@dataclasses.dataclass(frozen=True)
class Problem:
    """What is to be fitted, and how. No loss means least squares."""

    data: Any  # Any kind.
    rank: int
    method: AnyMethod
    stacks: tuple[Stack, ...]
    loss: Loss | None
    generator: np.random.Generator
    controls: Controls
    groups: tuple[Group, ...] = ()  # Of modes that share a factor.
    forms: tuple[Form | None, ...] = ()  # For each group.

    @property
    def structured(self) -> bool:
        """Whether a factor is shared or parametric."""
        return any(self.forms) or any(len(group) > 1 for group in self.groups)

    @functools.cached_property
    def mean(self) -> float:
        """The size of a typical entry at unit norm, where a loss needs it."""
        return 1.0 if self.loss is None else typical_size(self.data, self.loss)

    @property
    def free(self) -> bool:
        """Whether there is neither a constraint nor a penalty."""
        return not any(stack.terms or stack.penalized for stack in self.stacks)

    @property
    def only_positive(self) -> bool:
        """Whether every mode is non-negative, and no more."""
        return all(stack.only_non_negative and not stack.penalized for stack in self.stacks)

    @property
    def multiplies(self) -> bool:
        """Whether "auto" takes multiplicative updates."""
        suited = type(self.loss) in (Poisson, KullbackLeibler, Gamma)
        return suited and self.method.name == "auto" and self.only_positive

    @property
    def columns_alike(self) -> bool:
        """Whether it is least squares, with constraints that treat each column alone and alike."""
        plain = self.loss is None and not self.structured
        return plain and all(
            s.all("columnwise") and s.all("scale_free") and not (s.penalized or s.held)
            for s in self.stacks
        )

    @property
    def native(self) -> bool:
        """Whether the user's own code runs, and so must see the arrays of the user's library."""
        custom = self.loss is not None and self.loss.calls_user
        return custom or any(stack.calls_user for stack in self.stacks)
