"""Tucker models with constraints."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np

from polyad.algebra.contractions import mode_product
from polyad.algebra.implicit import adjoint
from polyad.algebra.pivots import most_independent
from polyad.algebra.scaling import unit_columns
from polyad.backend import Array, backend_of
from polyad.constraints.base import Constraint
from polyad.constraints.ranges import NonNegative
from polyad.constraints.sparsity import Cardinality
from polyad.constraints.stack import Stack, arrange_modes, by_mode
from polyad.engine.fit import Fit
from polyad.methods.cp.feasible import exactly_within, nearest_side, with_misses
from polyad.methods.cp.settling import work_of
from polyad.methods.options import Method
from polyad.methods.tucker.direct import Task
from polyad.methods.tucker.oblique import Oblique
from polyad.models.tucker import TuckerTensor


def _within(basis: Array, stack: Stack) -> Array:
    """Return a factor that meets the constraints, and keeps much of a basis's span."""
    backend, factor = backend_of(basis), nearest_side(basis, stack)[0]
    if backend.hides_values(basis) or not any(isinstance(t, Cardinality) for t in stack.terms):
        return factor
    # Descent hardly moves zeros, so try the basis that is the identity in its most telling rows.
    host = backend.to_numpy(basis)
    rows = most_independent(host.T, host.shape[1])
    if len(rows) < host.shape[1]:
        return factor
    rival = nearest_side(backend.from_numpy(host @ np.linalg.pinv(host[rows]), basis), stack)[0]

    def lost(candidate: Array) -> float:
        own = backend.to_numpy(candidate)
        return float(np.linalg.norm(host - own @ np.linalg.lstsq(own, host)[0]))

    return rival if lost(rival) < lost(factor) - 1e-3 * np.linalg.norm(host) else factor


@dataclasses.dataclass(frozen=True)
class Limits:
    """The constraints of a Tucker fit."""

    given: list[list[Constraint]]
    stacks: dict[int, Stack]
    non_negative_core: bool
    holds_core: bool = False

    @classmethod
    def of(cls, constraints: Any, task: Task) -> "Limits":
        """Check the constraints. Non-negativity that is asked of everything covers the core."""
        shape, like = task.data.shape, task.data.like
        if isinstance(constraints, Mapping):
            on_core = by_mode(constraints.get("core"), 1)[0]
            constraints = {mode: terms for mode, terms in constraints.items() if mode != "core"}
        else:
            on_core = [term for term in by_mode(constraints, 1)[0] if isinstance(term, NonNegative)]
            constraints = dict.fromkeys(task.ranks, constraints)
        if not all(isinstance(term, NonNegative) for term in on_core):
            raise ValueError(f"the core can only be NonNegative; got {on_core}")
        given = by_mode(constraints, len(shape))
        shapes = [(size, task.ranks.get(mode, size)) for mode, size in enumerate(shape)]
        stacks = dict(enumerate(arrange_modes(given, shapes, like, relax=False)))
        if on_core and task.data.backend.is_complex(like):
            raise ValueError("a NonNegative core needs real data, and the data is complex")
        for mode, stack in stacks.items():
            if given[mode] and mode not in task.ranks:
                raise ValueError(f"mode {mode} has constraints, but no factor; add it to modes")
            if stack.penalized:
                raise ValueError(
                    f"this model takes no penalties, since the core would escape them; got "
                    f"{given[mode]} on mode {mode}"
                )
        return cls(
            given, {mode: stack for mode, stack in stacks.items() if stack.terms}, bool(on_core)
        )

    def __bool__(self) -> bool:
        return bool(self.stacks) or self.non_negative_core

    @property
    def calls_user(self) -> bool:
        """Whether an operator is the user's own."""
        return any(stack.calls_user for stack in self.stacks.values())

    def updates(self, data: Any, ranks: Any) -> dict[int, Any]:
        """Return an update for each mode's constraints."""
        work, each = work_of(data), self.stacks.items()
        return {m: Method().update(stack, m, data.shape, ranks[m], work) for m, stack in each}

    def turned(self, model: TuckerTensor) -> TuckerTensor:
        """Return a model with the same core, and factors that meet the constraints."""
        factors = list(model.factors)
        for mode, stack in self.stacks.items():
            factors[mode] = nearest_side(model.matrices[mode], stack)[0]
        return model._with(factors=tuple(factors))

    def solver(self, task: Task, *, masked: bool) -> Oblique:
        """Return the oblique solver."""
        updates = self.updates(task.data, task.ranks)
        name = "constrained als" if self else "als"
        return Oblique(updates, self.non_negative_core, name, bool(self) and not masked)

    def start_from(self, model: TuckerTensor) -> TuckerTensor:
        """Return a model near another that meets the constraints."""
        backend, factors, changes = model.backend, list(model.factors), {}
        for mode, stack in self.stacks.items():
            before = model.matrices[mode]
            factor = factors[mode] = _within(before, stack)
            # Damped, since projected columns may coincide.
            unit, lengths = unit_columns(factor)
            gram = adjoint(unit) @ unit + 1e-4 * backend.eye(unit.shape[1], unit)
            changes[mode] = (
                backend.inverse(gram)
                @ adjoint(unit)
                @ before
                / backend.at_least(lengths, 1e-12)[:, None]
            )
        core = mode_product(model.core, list(changes.values()), list(changes))
        return TuckerTensor(
            backend.at_least(core, 0.0) if self.non_negative_core else core, tuple(factors)
        )

    def finish(self, fit: Fit[TuckerTensor]) -> Fit[TuckerTensor]:
        """Meet the constraints exactly, with unit columns where they leave the scale free."""
        core, factors, gaps = fit.model.core, list(fit.model.factors), {}
        for mode, factor in fit.model.matrices.items():
            stack = self.stacks.get(mode, Stack())
            factors[mode], gaps[mode] = exactly_within(factor, stack)
            if stack.all("scale_free") and not self.holds_core:
                factors[mode], lengths = unit_columns(factors[mode])
                core = core * lengths[(..., *[None] * (core.ndim - 1 - mode))]
        return with_misses(fit._with(model=TuckerTensor(core, tuple(factors)))._unmeasured(), gaps)
