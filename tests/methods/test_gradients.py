"""Derivatives in torch and JAX, beside central differences of NumPy fits."""

import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose

import polyad as pa
import reference as ref
from polyad.backend import arrays_in, backend_of, with_arrays

pytestmark = pytest.mark.only("torch", "jax")

SHAPE, TIGHT = (6, 5, 4), {"tol": 1e-22, "max_iter": 5000}
MASK = np.random.default_rng(1).uniform(size=SHAPE) > 0.15


def gradients(xp, function, arrays):
    """Return the directions of steepest ascent, in NumPy."""
    if xp.name == "jax":
        import jax

        return [xp.get(each).conj() for each in jax.grad(function)(xp.put(arrays))]
    arrays = [each.requires_grad_() for each in xp.put(arrays)]
    function(arrays).backward()
    return [xp.get(each.grad) for each in arrays]


def probe(arrays):
    """A fixed linear function of some arrays, in any library."""
    total, rng = 0, np.random.default_rng(7)
    for array in arrays:
        backend, shape = backend_of(array), tuple(array.shape)
        weights = ref.gaussian(rng, shape, "complex128" if backend.is_complex(array) else "float64")
        total = total + backend.dot(backend.from_numpy(weights, array), array)
    return total


def check(xp, rng, function, arrays, tolerance=1e-5, step=1e-5):
    found = gradients(xp, function, arrays)
    for _ in range(2):
        moves = [ref.gaussian(rng, each.shape, each.dtype) for each in arrays]
        ends = [
            [a + sign * step * m for a, m in zip(arrays, moves, strict=True)] for sign in (1, -1)
        ]
        expected = (function(ends[0]) - function(ends[1])) / (2 * step)
        slope = sum(np.vdot(g, m).real for g, m in zip(found, moves, strict=True))
        assert_allclose(slope, expected, rtol=tolerance)


def models(rng, dtype):
    """Models with a pruned weight, a column of zeros, and deficient ranks."""
    factors = [ref.gaussian(rng, (size, 3), dtype) for size in SHAPE]
    factors[0][:, 1], factors[1][:, 2] = 0, factors[1][:, 0]
    cp = pa.CPTensor([2.0, 1.0, 0.0], factors)
    return [cp, pa.TuckerTensor(ref.gaussian(rng, (3, 3, 3), dtype), factors), cp.to_train()]


@pytest.mark.parametrize("dtype", ["float64", "complex128"])
@pytest.mark.parametrize("kind", range(3))
def test_models(xp, rng, kind, dtype):
    model, coords = models(rng, dtype)[kind], rng.integers(4, size=(9, 3))

    def function(arrays):
        own = with_arrays(model, arrays)
        return probe([own.to_dense(), own.at(coords), own.norm(), own[1, :, 1:3]])

    check(xp, rng, function, arrays_in(model))
    zeros = [each * 0 for each in arrays_in(model)]
    assert all(np.isfinite(each).all() for each in gradients(xp, function, zeros))


FITS = {
    "cp": lambda x: pa.cp(x, 2, **TIGHT),
    "masked cp": lambda x: pa.cp(x, 2, mask=MASK, **TIGHT),
    "hooi": lambda x: pa.tucker(x, (3, 2, 2), **TIGHT),
    "masked hooi": lambda x: pa.tucker(x, 2, mask=MASK, **TIGHT),
    "partial hooi": lambda x: pa.tucker(x, 2, modes=(0, 1), **TIGHT),
    "hosvd": lambda x: pa.tucker(x, 2, method="hosvd"),
    "st-hosvd": lambda x: pa.tucker(x, (2, 3, 2), method="st-hosvd"),
    "to a bound": lambda x: pa.tucker(x, error=0.2),
    "train": lambda x: pa.tensor_train(x, 3),
}


@pytest.mark.parametrize("dtype", ["float64", "complex128"])
@pytest.mark.parametrize("name", FITS)
def test_decompositions(xp, rng, name, dtype):
    def function(arrays):
        fit = FITS[name](arrays[0])
        return probe(fit.model.arrays) + 3 * fit.error + fit.loss

    check(xp, rng, function, [ref.planted(rng, SHAPE, 2, noise=0.1, dtype=dtype)[0]], 2e-4, 1e-4)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize(
    ("name", "tol"), [("cp", None), ("cp", 1e-8), ("matrix", 1e-8), ("noise", None)]
)
def test_at_ordinary_tolerances(xp, name, tol, seed):
    rng = np.random.default_rng(seed)
    shape = {"cp": (8, 7, 6), "matrix": (8, 7), "noise": (9, 9, 9)}[name]
    x = ref.planted(rng, shape, 3, noise=30 if name == "noise" else 0.1)[0]
    fit = pa.tucker if name == "noise" else pa.cp

    def function(arrays):
        options = TIGHT if isinstance(arrays[0], np.ndarray) else {"tol": tol}
        return probe([fit(arrays[0], 3, **options).model.to_dense()])

    check(xp, rng, function, [x], 1e-3 if (name, tol) == ("cp", None) else 2e-2, 1e-3)


@pytest.mark.filterwarnings("ignore::polyad.FitWarning")
@pytest.mark.parametrize("seed", range(4))
def test_moderate_at_an_excess_rank(xp, seed):
    x = ref.planted(np.random.default_rng(seed), (8, 7, 6), 2, dtype="float32")[0]
    (found,) = gradients(xp, lambda a: probe([pa.cp(a[0], 4).model.to_dense()]), [x])
    # The derivative of a projection is no longer than the probe.
    assert np.linalg.norm(found) < x.size**0.5


def test_a_weight_of_zero(xp, rng):
    x, weights = ref.planted(rng, SHAPE, 2, noise=0.1)[0], np.ones(SHAPE)
    weights[0, 0, 0] = 0
    (found,) = gradients(xp, lambda a: pa.cp(xp.put(x), 2, weights=a[0]).loss, [weights])
    residual = x - pa.cp(x, 2, weights=weights, **TIGHT).model.to_dense()
    assert_allclose(found, residual**2, atol=1e-6)


def test_an_unconverged_member_of_a_batch(xp, rng):
    x = np.stack([ref.planted(rng, SHAPE, 2, noise=0.1)[0] for _ in range(2)])
    with warnings.catch_warnings(action="ignore", category=pa.FitWarning):
        found = gradients(
            xp, lambda a: probe(pa.cp(a[0], 2, batch=True, max_iter=1).model.arrays), [x]
        )
    assert np.isnan(found[0]).all()


def test_non_negative_cp_and_its_weights(xp, rng):
    factors = [np.maximum(rng.normal(0.5, 1, (size, 2)), 0) for size in SHAPE]
    x = pa.CPTensor(None, factors).to_dense() + 0.05 * rng.normal(size=SHAPE)

    def function(arrays):
        fit = pa.cp(arrays[0], 2, weights=arrays[1], constraints=pa.NonNegative(), **TIGHT)
        assert bool((fit.model.factors[0] == 0).any())
        return probe(fit.model.arrays) + fit.error

    check(xp, rng, function, [x, rng.uniform(0.5, 2, SHAPE)], 2e-4, 1e-4)


def test_a_batch_and_a_model_as_data(xp, rng):
    x = np.stack([ref.planted(rng, SHAPE, 2, noise=0.1)[0] for _ in range(3)])
    check(
        xp, rng, lambda a: probe(pa.cp(a[0], 2, batch=True, **TIGHT).model.arrays), [x], 2e-4, 1e-4
    )
    check(xp, rng, lambda a: probe(pa.tensor_train(a[0], 2, batch=True).model.arrays), [x])
    tucker = pa.tucker(x[0], 3).model

    def function(arrays):
        return probe(pa.cp(with_arrays(tucker, arrays), 2, **TIGHT).model.arrays)

    check(xp, rng, function, arrays_in(tucker), 2e-4, 1e-4)


@pytest.mark.filterwarnings("ignore::polyad.FitWarning")
@pytest.mark.parametrize("dtype", ["float64", "float32"])
@pytest.mark.parametrize("function", [pa.cp, pa.tucker, pa.tensor_train])
def test_finite_where_there_is_no_derivative(xp, rng, function, dtype):
    repeated = np.einsum("ir,jr,kr->ijk", *(np.eye(size, 4) for size in SHAPE))
    for x in (ref.planted(rng, SHAPE, 1)[0], repeated, np.zeros(SHAPE)):

        def of_all(arrays):
            fit = function(arrays[0], 3)
            return probe([*fit.model.arrays, fit.model.to_dense()]) + fit.error

        assert np.isfinite(gradients(xp, of_all, [x.astype(dtype)])[0]).all()


@pytest.mark.parametrize("function", [pa.tucker, pa.tensor_train])
def test_right_where_the_kept_singular_values_repeat(xp, rng, function):
    bases = (np.linalg.qr(rng.normal(size=(size, 2)))[0] for size in SHAPE)
    x = np.einsum("ir,jr,kr->ijk", *bases)
    check(xp, rng, lambda arrays: probe([function(arrays[0], 2).model.to_dense()]), [x], 1e-4)


@pytest.mark.parametrize(
    "options", [{"loss": "l1"}, {"constraints": pa.L1(0.01)}, {"tol": 0}, {"method": "als"}]
)
@pytest.mark.filterwarnings("ignore::polyad.FitWarning")
def test_no_derivative_is_an_error(xp, rng, options):
    x = ref.planted(rng, SHAPE, 2, noise=0.1)[0]
    with pytest.raises(NotImplementedError, match="no derivative"):
        gradients(xp, lambda a: pa.cp(a[0], 2, max_iter=3, **options).model.norm(), [x])


def test_a_second_derivative_is_an_error(xp, rng):
    x = xp.put(ref.planted(rng, SHAPE, 2, noise=0.1)[0])
    hessian = pytest.importorskip(xp.name)
    hessian = hessian.hessian if xp.name == "jax" else lambda f: lambda x: hessian_of(f, x)
    with pytest.raises(NotImplementedError, match="only first"):
        hessian(lambda x: pa.tensor_train(x, 2).error)(x)


def hessian_of(function, x):
    import torch

    return torch.autograd.functional.hessian(function, x)


@pytest.mark.only("jax")
@pytest.mark.parametrize("name", ["cp", "hooi", "train"])
def test_under_jit_and_forwards(xp, rng, name):
    import jax

    def function(x):
        return probe(FITS[name](x).model.arrays)

    x = xp.put(ref.planted(rng, SHAPE, 2, noise=0.1)[0])
    eager = jax.grad(function)(x)
    assert ref.error(*xp.get([eager, jax.grad(jax.jit(function))(x)])) < 1e-6
    assert_allclose(jax.jvp(function, (x,), (x * x,))[1], (eager * x * x).sum(), rtol=1e-6)
