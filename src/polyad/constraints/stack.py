"""All the constraints of one mode, arranged for the solvers.

Two proximal operators in turn are in general not the operator of both. So constraints are grouped
into chains, within which they are, and ADMM keeps one copy of the factor for each chain.
"""

import dataclasses
import itertools
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from polyad.algebra.arguments import as_mode
from polyad.backend import Array, backend_of, record, static
from polyad.constraints.base import Constraint, Penalty
from polyad.constraints.known import Affine, Held
from polyad.constraints.norms import NonNegativeOrthogonal, Orthogonal, Ridge
from polyad.constraints.ranges import Bounds, NonNegative, Real, Simplex
from polyad.constraints.shapes import NonNegativeUnimodal, Unimodal

Chain = tuple[Constraint, ...]


def public_names(terms: Iterable[Constraint]) -> list[str]:
    """Return the names under which a caller gave some prepared constraints."""
    given: dict[type, str] = {
        Held: "Fixed",
        Affine: "Linear",
        NonNegativeOrthogonal: "Orthogonal",
        NonNegativeUnimodal: "Unimodal",
    }
    return sorted({given.get(type(term), type(term).__name__) for term in terms})


@record
class Stack:
    """The constraints of one mode.

    Attributes
    ----------
    chains : tuple of tuples of Constraint
        The last chain's result is the one that is kept.
    held : Held or None
        Columns that meet the chains' sets already, and are exempt from their penalties.
    ridges : tuple of Ridge
        They act on the scale alone, so solvers add them to the Gram matrix of every mode.
    gauges : tuple of Constraint
        Those that were relaxed, and are restored at the end.
    """

    chains: tuple[Chain, ...] = ()
    held: Held | None = None
    ridges: tuple[Ridge, ...] = ()
    gauges: tuple[Constraint, ...] = ()
    penalized: bool = static(default=False)

    @property
    def terms(self) -> list[Constraint]:
        """Every constraint that has a proximal operator."""
        return [term for chain in self.chains for term in chain] + [self.held] * bool(self.held)  # type: ignore[list-item]

    @property
    def calls_user(self) -> bool:
        """Whether an operator is the user's own."""
        return any(term.calls_user for term in self.terms)

    @property
    def only_non_negative(self) -> bool:
        """Whether the operators do nothing but clip at zero."""
        return {type(term) for term in self.terms} == {NonNegative}

    def all(self, quality: str) -> bool:
        """Return whether every term has a quality, such as ``"scale_free"``."""
        return all(getattr(term, quality) for term in self.terms)

    def prox(self, index: int, block: Array, step: Any, scales: Array, hard: bool = False) -> Array:
        """Apply one chain, or only its `hard` constraints."""
        result = block
        for term in self.chains[index]:
            if term.hard or not hard:
                result = term.prox(result, step, scales)
        if self.held is None:
            return result
        return backend_of(block).xp.where(
            self.held.mask, self.held.prox(block, step, scales), result
        )

    def project(self, block: Array, scales: Array) -> Array:
        """Project on each chain's set in turn."""
        for index in range(len(self.chains)):
            block = self.prox(index, block, 1.0, scales, hard=True)
        return block

    def extrapolated(self, factor: Array, previous: Array, momentum: Array) -> Array:
        """Go on beyond a factor, within the last chain's set. Zeros stay zero."""
        beyond, backend = factor + momentum * (factor - previous), backend_of(factor)
        if not self.chains:
            return beyond
        beyond = backend.xp.where(factor == 0, factor, beyond)
        return self.prox(
            -1, beyond, 1.0, backend.xp.ones_like(backend.real(factor[0, :])), hard=True
        )

    def times(self, multiplier: Any) -> "Stack":
        """Return the constraints with every penalty's strength multiplied."""
        chains = tuple(tuple(term.times(multiplier) for term in chain) for chain in self.chains)
        ridges: Any = tuple(ridge.times(multiplier) for ridge in self.ridges)
        return dataclasses.replace(self, chains=chains, ridges=ridges)

    def column(self, index: Any) -> "Stack":
        """Return the constraints on one column."""
        chains = tuple(tuple(term.column(index) for term in chain) for chain in self.chains)
        return Stack(chains, self.held and self.held.column(index))

    def penalty(self, block: Array, *, chained: bool = True) -> tuple[Any, Any]:
        """Return the penalty, and its derivative by the logarithm of each component's scale.

        Without `chained`, only the ridges count.
        """
        xp, value, shares = backend_of(block).xp, 0, 0
        for term in (*self.ridges, *(self.terms if chained else ())):
            if isinstance(term, Penalty):
                own = term.shares(block)
                if self.held is not None and not isinstance(term, Ridge):
                    own = xp.where(self.held.mask[0, :], 0.0, own)
                value, shares = value + xp.sum(own) / term.degree, shares + own
        return value, shares


def _composes(chain: Sequence[Constraint], term: Constraint) -> bool:
    return all(type(each).__name__ in term.follows or isinstance(each, Real) for each in chain)


def _merged(terms: list[Constraint]) -> list[Constraint]:
    """Drop non-negativity where another operator enforces it exactly."""
    others = [term for term in terms if not isinstance(term, NonNegative)]
    both: dict[type, Constraint] = {
        Unimodal: NonNegativeUnimodal(),
        Orthogonal: NonNegativeOrthogonal(),
    }
    if len(others) < len(terms) and any(type(term) in (*both, Simplex) for term in others):
        return [both.get(type(term), term) for term in others]
    return terms


def _check_held(terms: Sequence[Constraint]) -> None:
    """Refuse fixed columns that break the mode's other constraints."""
    helds = [term for term in terms if isinstance(term, Held)]
    if len(helds) > 1:
        raise ValueError("a mode takes one Fixed; give it all the columns")
    for held, term in itertools.product(helds, terms):
        backend, columns = backend_of(held.values), list(held.columns)
        if term.hard and (term.columnwise or len(columns) == held.values.shape[1]):
            ones = backend.xp.ones_like(backend.real(held.values[0, :]))
            given, moved = (
                backend.to_numpy(each)[:, columns]
                for each in (held.values, term.prox(held.values * 1, 1.0, ones))
            )
            if (
                abs(moved - given).max()
                > 1000 * backend.xp.finfo(held.values.dtype).eps * abs(given).max()
            ):
                (name,) = public_names([term])
                raise ValueError(f"Fixed's values break {name}; change them, or leave {name} out")


def arrange(
    given: Sequence[Constraint], shape: tuple[int, int], like: Array, *, relax: bool = True
) -> Stack:
    """Check one mode's constraints against its factor, and group them."""
    complex_ = backend_of(like).is_complex(like)
    for term in given:
        if term.real_only and complex_:
            raise ValueError(f"{type(term).__name__} needs real data, and the data is complex")
    lows = [0.0 if isinstance(t, NonNegative | Simplex) else getattr(t, "low", None) for t in given]
    for high in (term.high for term in given if isinstance(term, Bounds)):
        if high is not None and any(low is not None and low > high for low in lows):
            raise ValueError(f"the bounds of {list(given)} cross; no value meets them all")
    terms = [term.prepared(shape, like) for term in given if complex_ or not isinstance(term, Real)]
    ridges = tuple(term for term in terms if isinstance(term, Ridge))
    terms = sorted((term for term in terms if term not in ridges), key=lambda term: term.stage)
    _check_held(terms)

    # Where a single constraint sets the scale, the solver can leave the scale free until the end.
    setters, gauges = [term for term in terms if not term.scale_free], Chain()
    alone = sum(not isinstance(term, Held) for term in setters) <= 1
    if relax and alone and all(term.relaxed() is not None for term in setters):
        relaxed = (each for term in setters for each in term.relaxed() or ())
        terms, gauges = [*(term for term in terms if term.scale_free), *relaxed], tuple(setters)
    held = next((term for term in terms if isinstance(term, Held)), None)
    if held is not None and len(held.columns) == shape[1]:
        terms = []
    elif all(term.columnwise for term in terms):
        terms = [term for term in terms if term is not held]
    else:
        held = None

    chains: list[list[Constraint]] = []
    for term in sorted(_merged(terms), key=lambda term: term.stage):
        chain = next((chain for chain in reversed(chains) if _composes(chain, term)), None)
        chains = [*(other for other in chains if other is not chain), [*(chain or ()), term]]
    chains.sort(key=lambda chain: any(term.hard for term in chain))
    ordered = tuple(map(tuple, chains)) or (((),) if held else ())
    penalized = bool(ridges) or not all(term.hard for term in terms)
    return Stack(ordered, held, ridges, gauges, penalized)


def by_mode(constraints: Any, order: int) -> list[list[Constraint]]:
    """Return each mode's constraints, from those for every mode or a mapping from modes."""
    each_mode = dict.fromkeys(range(order), constraints)
    modes: list[list[Constraint]] = [[] for _ in range(order)]
    for key, value in (constraints if isinstance(constraints, Mapping) else each_mode).items():
        terms = value if isinstance(value, list | tuple) else [] if value is None else [value]
        for term in terms:
            if not isinstance(term, Constraint):
                raise TypeError(
                    "constraints must be such as pa.NonNegative(), a list of them, or a dict from "
                    f"modes to either; got {term!r}"
                )
        modes[as_mode(key, order, "each mode in constraints")] += terms
    sharing = sum(any(isinstance(t, Ridge) and t.strength > 0 for t in terms) for terms in modes)
    return [[t.shared_by(sharing or 1) if isinstance(t, Ridge) else t for t in ts] for ts in modes]


def arrange_modes(
    given: Sequence[Sequence[Constraint]],
    shapes: Sequence[tuple[int, int]],
    like: Array,
    *,
    relax: bool = True,
) -> tuple[Stack, ...]:
    """Arrange each mode's constraints. An error names its mode."""
    stacks = []
    for mode, (terms, shape) in enumerate(zip(given, shapes, strict=True)):
        try:
            with backend_of(like).untraced(like) as constant:
                stacks.append(arrange(terms, shape, constant, relax=relax))
        except (ValueError, TypeError) as error:
            error.args = (f"constraints of mode {mode}: {error}",)
            raise
    return tuple(stacks)
