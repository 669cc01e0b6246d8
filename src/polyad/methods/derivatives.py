"""The derivatives of decompositions by their data.

A fit runs on detached values. Its rule, which runs only when a derivative is asked for, rebuilds
the model to first order: a minimum by the implicit function theorem, and a truncated SVD by the
perturbation of its vectors. So the cost does not depend on the number of iterations.
"""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from polyad.algebra.arguments import as_floating, as_like
from polyad.algebra.contractions import mode_product
from polyad.algebra.implicit import adjoint
from polyad.algebra.perturbation import inverse_root, leading_vectors, turning
from polyad.algebra.scaling import leading_phases, safe_root, scaled_to_one
from polyad.algebra.tree import others_gram
from polyad.algebra.unfolding import unfold
from polyad.backend import Array, Operator, T, arrays_in, backend_of, map_arrays, with_arrays
from polyad.engine.fit import Fit
from polyad.engine.staged import StagedFit
from polyad.models.base import Model
from polyad.models.cp import CPTensor
from polyad.models.pairs import inner
from polyad.models.train import TensorTrain
from polyad.models.tucker import TuckerTensor
from polyad.optim.branchless import ratio
from polyad.optim.conjugate import conjugate_gradients


class Target(NamedTuple):
    """What is fitted: an array, with zeros where it is missing, or a model; and any weights."""

    values: Any
    weights: Array | None


Rule = Callable[[Any, Target], Model]
"""Gives a fitted model again, as a function of its target. Both are of moderate scale."""


def _squared_error(model: Model, target: Target) -> Array:
    backend, values = model.backend, target.values
    residual = model.to_dense() - (values.to_dense() if isinstance(values, Model) else values)
    return backend.dot(residual, residual if target.weights is None else residual * target.weights)


def _solve(times: Operator, rhs: Array) -> Array:
    """Solve with a scaled Hessian, under the damping that has the least say in the result.

    Where a decomposition is not unique, the Hessian is singular only to within the fit's accuracy.
    Too little damping would magnify that, and too much would bias the rest.
    """
    backend, (rhs, peak) = backend_of(rhs), scaled_to_one(rhs)
    xp, eps = backend.xp, float(backend.xp.finfo(rhs.dtype).eps)

    def attempt(_: Any, state: Any, _fixed: Any) -> Any:
        best, least, damping, done = state

        def damped(step: Array) -> Array:
            return times(step) + damping * step

        most = min(10 * rhs.shape[0], 2000)
        found = conjugate_gradients(damped, lambda each: each, rhs, most, eps, waits=True)
        missed, work = damped(found) - rhs, backend.dot(found, rhs)
        doubt = ratio(damping * backend.dot(found, found), work) + backend.dot(missed, missed)
        doubt = xp.where((work > 0) & (doubt < 1), doubt, 1.0)
        better = ~done & ((doubt < least) | (least > 0.3))
        done = ~better | (doubt < eps**0.4) | (damping > 1e-2)
        return xp.where(better, found, best), xp.where(better, doubt, least), damping * 40, done

    one = xp.ones_like(peak)
    first = (rhs * 0, one, one * eps**0.8, backend.dot(rhs, rhs) == 0)
    return peak * backend.iterate(10, lambda state: state[3], attempt, first)[0]


def _minimum(build: Callable[[list[Array]], Model], likes: Sequence[Array], target: Target) -> Any:
    """Return the least-squares model ``build(steps)``, whose steps are zeros like some arrays."""
    backend = backend_of(likes[0])
    xp, parts = backend.xp, 2 if backend.is_complex(likes[0]) else 1
    edges = list(itertools.accumulate((math.prod(like.shape) for like in likes), initial=0))

    def model(flat: Array) -> Model:
        flat = flat[: edges[-1]] + 1j * flat[edges[-1] :] if parts == 2 else flat
        pieces = zip(itertools.pairwise(edges), likes, strict=True)
        return build([xp.reshape(flat[a:b], tuple(like.shape)) for (a, b), like in pieces])

    def objective(flat: Array, arrays: list[Array]) -> Array:
        trial, own = model(flat), with_arrays(target, arrays)
        if own.weights is not None:
            return _squared_error(trial, own) / 2
        return backend.real(inner(trial, trial) / 2 - inner(trial, own.values))

    zeros = xp.zeros_like(xp.concat([xp.reshape(backend.real(a), (-1,)) for a in likes] * parts))
    return model(backend.moving_minimum(objective, zeros, arrays_in(target), _solve))


def cp_minimum(positive: Sequence[bool], model: CPTensor, target: Target) -> Model:
    """Move a CP model in standard form. In the `positive` modes, zeros stay zero."""
    backend, factors = model.backend, model.factors
    xp = backend.xp
    terms = [*factors, xp.astype(model.weights, model.dtype)[None, :]]
    roots = [adjoint(inverse_root(others_gram(terms, mode, {}))) for mode in range(model.ndim)]

    def build(steps: list[Array]) -> Model:
        moved: list[Array] = []
        for factor, step, root, bounded in zip(factors, steps, roots, positive, strict=True):
            change = xp.where(factor > 0, step @ root, 0.0) if bounded else step @ root
            # The first mode alone takes the scale, which is otherwise free to move between them.
            along = xp.sum(backend.conj(factor) * change, axis=0) if moved else 0
            moved.append(factor + change - factor * along)
        return model._with(factors=tuple(moved))

    moved = _minimum(build, factors, target)
    first, *others = moved.factors
    lengths = [safe_root(xp.sum(backend.real(f * backend.conj(f)), axis=0)) for f in moved.factors]
    if backend.is_complex(first):
        phases = list(map(leading_phases, others))
        first = first * math.prod(phases)
        others = [f / p for f, p in zip(others, phases, strict=True)]
    units = (f / xp.where(n > 0, n, 1.0) for f, n in zip((first, *others), lengths, strict=True))
    return model._with(weights=model.weights * math.prod(lengths), factors=tuple(units))


def tucker_minimum(model: TuckerTensor, target: Target) -> Model:
    """Move a Tucker model whose factors are orthonormal, and whose core has orthogonal slices."""
    bases, backend = model.matrices, model.backend
    rows = {mode: unfold(model.core, mode) for mode in bases}
    roots = {mode: adjoint(inverse_root(each @ adjoint(each))) for mode, each in rows.items()}

    def build(steps: list[Array]) -> Model:
        factors = list(model.factors)
        for (mode, basis), step in zip(bases.items(), steps[1:], strict=True):
            factors[mode] = basis + (step - basis @ (adjoint(basis) @ step)) @ roots[mode]
        return model._with(core=model.core + steps[0], factors=tuple(factors))

    moved = _minimum(build, model.arrays, target)
    turns = {mode: turning(unfold(moved.core, mode)) for mode in bases}
    core = mode_product(moved.core, list(map(adjoint, turns.values())), list(turns))
    factors = (f if f is None else f @ turns[mode] for mode, f in enumerate(moved.factors))
    return moved._with(core=backend.contiguous(core), factors=tuple(factors)).signed()  # type: ignore[no-any-return]


def tucker_by_svd(order: Sequence[int] | None, model: TuckerTensor, target: Target) -> Model:
    """Move a higher-order SVD. With an `order`, each mode saw what the earlier ones left."""
    core, factors = target.values, list(model.factors)
    for mode in order or model.matrices:
        seen = target.values if order is None else core
        basis = factors[mode] = leading_vectors(unfold(seen, mode), factors[mode])
        core = mode_product(core, adjoint(basis), mode)
    return model._with(core=core, factors=tuple(factors)).signed()


def train_by_svd(model: TensorTrain, target: Target) -> Model:
    """Move a TT-SVD."""
    xp, rest, cores = model.backend.xp, target.values, []
    for core in model.cores[:-1]:
        rest = xp.reshape(rest, (core.shape[0] * core.shape[1], -1))
        basis = leading_vectors(rest, xp.reshape(core, (-1, core.shape[2])))
        rest = adjoint(basis) @ rest
        cores.append(xp.reshape(basis, tuple(core.shape)))
    return model._with(cores=(*cores, rest[:, :, None])).signed()


def _derived(value: T, inputs: Any, surrogate: Callable[[T, Any], Any]) -> T:
    """Return a tree of arrays, with the derivative by other arrays that a surrogate has."""
    # Only the shapes of the trees are kept, since their arrays may belong to a trace.
    frames = map_arrays(lambda _: _Slot(), (value, inputs))

    def flat(values: list[Array], arrays: list[Array]) -> list[Array]:
        return arrays_in(surrogate(*with_arrays(frames, values + arrays)))

    values = arrays_in(value)
    return with_arrays(
        value, backend_of(values[0]).with_derivative(values, arrays_in(inputs), flat)
    )


class _Slot:
    dtype = None


def _target(data: Any, mask: Array | None, weights: Array | None) -> tuple[Target, Array]:
    """Return the target at a moderate scale, and what it was divided by."""
    if isinstance(data, Model) and mask is None and weights is None:
        size = data.backend.detach(data.norm())
        size = data.backend.xp.where(size > 0, size, 1.0)
        return Target(data.scaled(1 / size), None), size
    data = data.to_dense() if isinstance(data, Model) else data
    xp = backend_of(data).xp
    if mask is not None or weights is not None:
        seen = ~xp.isnan(data) if mask is None else ~xp.isnan(data) & (mask != 0)
        weights = xp.where(seen, xp.ones_like(mask) if weights is None else weights, 0.0)
        data = xp.where(seen & xp.isfinite(data), data, 0.0)
    peak = scaled_to_one(data if weights is None else xp.where(weights > 0, data, 0.0))[1]
    return Target(data / peak, weights), peak


def differentiable(fit: Fit[Any], rule: Rule | str, data: Any, mask: Any, weights: Any) -> Fit[Any]:
    """Return a fit whose model, error and loss have derivatives by the data and the weights."""
    backend, like = fit.model.backend, fit.model.arrays[0]
    real = backend.real_like(like)
    data = data if isinstance(data, Model) else as_floating(data, "data")
    given = (data, *(v if v is None else as_like(v, real, "weights") for v in (mask, weights)))

    if not isinstance(fit, StagedFit) and not fit.converged and fit.iterations:
        rule = rule if isinstance(rule, str) else "its ending before it converged"
    # Under tracing, that cannot be an error.
    valid = (
        as_like(fit.converged, real, "converged") if isinstance(fit, StagedFit) else real * 0 + 1
    )

    def model_of(model: Model, inputs: Any) -> Model:
        if isinstance(rule, str):
            raise NotImplementedError(f"this fit has no derivative, because of {rule}")
        target, peak = _target(*inputs[0])
        if target.weights is not None:
            target = target._replace(weights=scaled_to_one(target.weights)[0])
        return (
            rule(model.scaled(1 / peak), target)
            ._mapped(lambda a: a / inputs[1] * inputs[1])
            .scaled(peak)
        )

    def measures(_: Any, inputs: Any) -> tuple[Array, Array]:
        target, peak = _target(*inputs[1])
        model = inputs[0].scaled(1 / peak)
        missed, whole = (_squared_error(each, target) for each in (model, model.scaled(0.0)))
        return safe_root(missed / backend.xp.where(whole > 0, whole, 1.0)), missed * peak * peak

    def spectra(values: dict[int, Array], data: Array) -> dict[int, Array]:
        return {mode: backend.xp.linalg.svdvals(unfold(data, mode)) for mode in values}

    model = _derived(fit.model, (given, valid), model_of)
    numbers = tuple(as_like(each, real, "error") for each in (fit.error, fit.loss))
    error, loss = _derived(numbers, (model, given), measures)
    values = fit.singular_values and _derived(
        {mode: as_like(each, real, "values") for mode, each in fit.singular_values.items()},
        data,
        spectra,
    )
    return fit._with(model=model, error=error, loss=loss, singular_values=values)
