"""A batch gives what a loop over its tensors gives."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import polyad as pa
import reference as ref
from polyad.backend import arrays_in

SHAPE = (6, 5, 4)


def tensors(rng, count=5, dtype="float64"):
    """Tensors of very different scales and difficulties."""
    each = (
        ref.planted(rng, SHAPE, 2, noise=0.02 * (1 + at), dtype=dtype)[0] for at in range(count)
    )
    return np.stack([x * 100.0 ** (at - 2) for at, x in enumerate(each)])


def positive(rng, count=4):
    factors = (rng.uniform(size=(count, size, 2)) ** 2 for size in SHAPE)
    clean = np.einsum("bir,bjr,bkr->bijk", *factors)
    return clean + 0.003 * rng.normal(size=clean.shape)


FITS = {
    "cp": lambda x, **more: pa.cp(x, 2, tol=1e-12, **more),
    "als": lambda x, **more: pa.cp(x, 2, method="als", init="svd", **more),
    "hooi": lambda x, **more: pa.tucker(x, (3, 2, 2), tol=1e-12, **more),
    "st-hosvd": lambda x, **more: pa.tucker(x, 2, method="st-hosvd", modes=(0, 2), **more),
    "hosvd": lambda x, **more: pa.tucker(x, 2, method="hosvd", **more),
    "train": lambda x, **more: pa.tensor_train(x, 3, **more),
}


def assert_same(xp, fit, singles, tolerance):
    dense = xp.get(fit.model.to_dense())
    for at, single in enumerate(singles):
        assert ref.error(single.model.to_dense(), dense[at]) < tolerance
    assert_allclose(xp.get(fit.error), [single.error for single in singles], rtol=tolerance)
    assert xp.get(fit.converged).all()
    assert not xp.get(fit.status).any()


@pytest.mark.parametrize("dtype", ["float64", "complex128"])
@pytest.mark.parametrize("name", FITS)
def test_equal_to_a_loop(xp, rng, name, dtype):
    x = tensors(rng, dtype=dtype)
    fit, singles = FITS[name](xp.put(x), batch=True), [FITS[name](each) for each in x]
    assert_same(xp, fit, singles, 1e-5)
    for found, expected in zip(fit[-2].model.arrays, singles[-2].model.arrays, strict=True):
        assert ref.error(expected, xp.get(found)) < 1e-4
    if name == "als":
        assert_array_equal(xp.get(fit.iterations), [single.iterations for single in singles])
        assert_allclose(xp.get(fit[1].history)[: singles[1].iterations], singles[1].history)


@pytest.mark.parametrize(
    "constraints",
    [
        pa.NonNegative(),
        [pa.NonNegative(), pa.L1(0.001)],
        {0: pa.Simplex(), 1: pa.Bounds(0, 0.6)},
        {0: [pa.Smooth(0.01), pa.NonNegative()], 1: pa.TotalVariation(0.001)},
        {2: pa.Fixed(np.eye(4, 2) + 1)},
        {0: pa.Orthogonal()},
    ],
)
def test_constraints(xp, rng, constraints):
    x, start = positive(rng), pa.CPTensor(None, [rng.uniform(0.1, 0.5, (n, 2)) for n in SHAPE])
    options = {"constraints": constraints, "init": start, "tol": 0, "max_iter": 15}
    fit = pa.cp(xp.put(x), 2, batch=True, **options)
    for each, dense in zip(x, xp.get(fit.model.to_dense()), strict=True):
        assert ref.error(pa.cp(each, 2, **options).model.to_dense(), dense) < 1e-6


@pytest.mark.parametrize("function", [pa.cp, pa.tucker, pa.tensor_train])
@pytest.mark.parametrize("weighted", [False, True])
def test_missing_entries(xp, rng, function, weighted):
    x = positive(rng)
    x[rng.uniform(size=x.shape) < 0.1] = np.nan
    weights = rng.uniform(0.5, 2, x.shape) if weighted else [None] * len(x)
    fit = function(xp.put(x), 2, batch=True, tol=1e-11, weights=weights if weighted else None)
    singles = [function(a, 2, tol=1e-11, weights=w) for a, w in zip(x, weights, strict=True)]
    assert_same(xp, fit, singles, 1e-4)


def test_constrained_tucker(xp, rng):
    x, options = positive(rng), {"constraints": pa.NonNegative(), "tol": 0, "max_iter": 10}
    fit = pa.tucker(xp.put(x), 2, batch=True, **options)
    assert_allclose(xp.get(fit.error), [pa.tucker(a, 2, **options).error for a in x], rtol=1e-5)
    assert min(each.min() for each in xp.get(fit.model.arrays)) >= 0


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("function", [pa.cp, pa.tucker, pa.tensor_train])
def test_exact_data_and_zeros(xp, rng, function, dtype):
    x = np.stack([ref.planted(rng, SHAPE, 2, dtype=dtype)[0] * s for s in (1e-30, 0, 1, 1e30)])
    fit = function(xp.put(x), 2, batch=True)
    dense = xp.get(fit.model.to_dense())
    assert dense.dtype == dtype
    assert not dense[1].any()
    for at in (0, 2, 3):
        assert ref.error(ref.wide(x[at]), ref.wide(dense[at])) < 300 * np.finfo(dtype).eps


def test_starts_and_a_batch_as_the_start(xp, rng):
    x = xp.put(tensors(rng))
    fit = pa.cp(x, 2, batch=True, starts=3)
    assert fit.starts == 3
    assert xp.get(fit.agreeing).max() == 3
    again = pa.cp(x, 2, batch=True, init=fit.model, method="als")
    assert xp.get(again.iterations).max() <= 2
    assert_allclose(xp.get(again.error), xp.get(fit.error), rtol=1e-6)


def test_a_batch_of_models(xp, rng):
    x = tensors(rng)
    for name in ("cp", "hooi", "train"):
        fit = FITS[name](xp.put(x), batch=True)
        model, dense = fit.model, xp.get(fit.model.to_dense())
        assert (model.batch_shape, model.shape, fit[0].model.batch_shape) == ((5,), SHAPE, ())
        assert_allclose(xp.get(model.norm()), np.linalg.norm(dense.reshape(5, -1), axis=1))
        coords = rng.integers(4, size=(7, 3))
        assert_allclose(xp.get(model.at(coords)), dense[:, *coords.T])
        assert "5 of 5 fits have converged" in repr(fit)
        assert "converged " in repr(fit[0])
        assert xp.get(fit[3].transform(xp.put(x[3]))).shape[0] == 6
        assert len(fit[1:3]) == 2
        assert {leaf.shape[0] for leaf in arrays_in(fit)} == {5}
        with pytest.raises(ValueError, match="one number"):
            model.scaled(xp.put(np.ones(2)))
        for call in (lambda m: m[0], lambda m: pa.inner(m, m), lambda m: pa.cp(m, 2)):
            with pytest.raises(ValueError, match="batch of"):
                call(model)


def test_faults_name_their_tensors(xp, rng):
    x = tensors(rng)
    with pytest.warns(pa.ConvergenceWarning, match=r"5 of 5 tensors \(0, 1, 2, 3, 4\)"):
        fit = pa.cp(xp.put(x), 2, batch=True, max_iter=1)
    assert not xp.get(fit.converged).any()
    mask = np.ones(x.shape, bool)
    mask[2, 0] = False
    with pytest.warns(pa.MissingDataWarning, match=r"\(2\)"):
        pa.cp(xp.put(x), 2, batch=True, mask=mask)
    mask[3] = False
    with pytest.raises(ValueError, match=r"\(3\).*nothing is observed"):
        pa.cp(xp.put(x), 2, batch=True, mask=mask)
    x[1, 0, 0, 0] = np.inf
    with pytest.raises(ValueError, match=r"\(1\), data holds inf"):
        pa.cp(xp.put(x), 2, batch=True)


@pytest.mark.parametrize(
    ("function", "options", "named"),
    [
        (pa.cp, {"loss": "l1"}, "l1 loss"),
        (pa.cp, {"method": "sgd"}, "'sgd'"),
        (pa.cp, {"symmetric": (0, 1)}, "symmetric"),
        (pa.cp, {"callback": print}, "callback"),
        (pa.cp, {"constraints": pa.Proximal(lambda v, _: v)}, "own functions"),
        (pa.cp, {"mask": np.ones((3, 3, 3))}, "mask has shape"),
        (pa.tucker, {"error": 0.1}, "error="),
        (pa.tucker, {"method": "cur"}, "'cur'"),
        (pa.tensor_train, {"error": 0.1}, "error="),
    ],
)
def test_refusals(function, options, named):
    with pytest.raises(ValueError, match=named):
        function(np.ones((2, 3, 3, 3)), 1, batch=True, **options)
