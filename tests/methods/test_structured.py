"""Symmetric and parametric factors."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import polyad as pa
import reference as ref

C = pa.Conjugate
SYMMETRIES = {
    "full": (True, "aaa", "float64"),
    "even, with a negative weight": (True, "aaaa", "float64"),
    "partial": ((0, 2), "aba", "float64"),
    "two groups": ([(0, 1), (2, 3)], "aabb", "float64"),
    "complex": (True, "aaa", "complex128"),
    "hermitian": ("hermitian", "aAb", "complex128"),
    "hermitian of order 4": ((0, C(1), C(2), 3), "aAAa", "complex128"),
}


@pytest.mark.parametrize("name", SYMMETRIES)
def test_symmetric(xp, rng, name):
    symmetric, pattern, dtype = SYMMETRIES[name]
    own = {"a": ref.gaussian(rng, (6, 4), dtype) + 1, "b": ref.gaussian(rng, (5, 4), dtype)}
    factors = [own[key] if key in own else own["a"].conj() for key in pattern]
    tensor = ref.cp_dense(np.array([3.0, 2, -1, 1]), factors)
    for noise in (0, 0.01):
        noisy = ref.noisy(rng, tensor, noise)
        fit = pa.cp(xp.put(noisy), 4, symmetric=symmetric)
        assert ref.true_error(xp, noisy, fit) < max(1e-10, ref.error(noisy, tensor))
        found, weights = xp.get(fit.model.factors), xp.get(fit.model.weights)
        for key, factor in zip(pattern, found, strict=True):
            first = found[pattern.index(key.lower())]
            assert_array_equal(factor, first if key.islower() else first.conj())
            assert_allclose(np.linalg.norm(factor, axis=0), 1)
        assert weights.dtype == float
        assert (np.diff(abs(weights)) <= 0).all()
        assert (weights < 0).sum() == (len(pattern) == 4)


def test_symmetric_above_the_size_with_holes_and_non_negative(xp, rng):
    factor = rng.random((6, 7)) ** 2
    tensor = ref.cp_dense(np.ones(7), [factor] * 4)
    options = {"constraints": pa.NonNegative(), "mask": rng.random(tensor.shape) < 0.8}
    fit = pa.cp(xp.put(tensor), 7, symmetric=True, **options)
    assert ref.true_error(xp, tensor, fit) < 1e-10
    assert xp.get(fit.model.factors[0]).min() >= 0


@pytest.mark.parametrize("undamped", [False, True])
@pytest.mark.parametrize("layout", ["snapshots", "hankel", "hankel of order 3"])
def test_close_tones_are_resolved(xp, rng, layout, undamped):
    tones, form = np.exp(2j * np.pi * np.array([0.10, 0.11])), pa.Vandermonde(undamped)
    signal = (tones ** np.arange(40)[:, None]) @ [1, 0.5j]
    tensor = signal[sum(np.ogrid[:8, :9, :10] if "3" in layout else np.ogrid[:12, :12])]
    constraints = form
    if layout == "snapshots":
        tensor = tones ** np.arange(10)[:, None] @ ref.gaussian(rng, (2, 6), "complex128")
        constraints = {0: form}
    fit = pa.cp(xp.put(tensor), 2, constraints=constraints)
    for mode, generators in fit.parameters.items():
        generators = xp.get(generators)
        assert_allclose(np.sort(np.angle(generators)) / 2 / np.pi, [0.10, 0.11], atol=1e-8, rtol=0)
        assert_allclose(
            xp.get(fit.model.factors[mode]), generators ** np.arange(tensor.shape[mode])[:, None]
        )
    assert len(fit.parameters) == (1 if layout == "snapshots" else tensor.ndim)
    assert ref.true_error(xp, tensor, fit) < 1e-10


@pytest.mark.parametrize("start", ["auto", "the truth"])
def test_no_source_is_lost_in_noise_as_strong_as_itself(rng, start):
    angles, wave = np.array([[1.48, 1.7, -0.69], [0.54, 1.7, 1.9]]), pa.Vandermonde(undamped=True)
    factors = [np.exp(1j * angles[mode] * np.arange(5 - mode)[:, None]) for mode in (0, 1)]
    factors.append(np.exp(2j * np.pi * rng.random((30, 3))))
    clean = ref.cp_dense(np.ones(3), factors)
    init = "auto" if start == "auto" else pa.CPTensor(None, factors)
    for _ in range(10):
        tensor = clean + ref.gaussian(rng, clean.shape, "complex128") * 0.5**0.5
        model = pa.cp(tensor, 3, constraints={0: wave, 1: wave}, init=init).model
        assert ref.error(tensor, model.to_dense()) < ref.error(tensor, clean)


TIMES = np.arange(14.0)[:, None]


def peaks(parameters):
    return np.exp(-(((TIMES - parameters[0]) / parameters[1]) ** 2))


@pytest.mark.parametrize("kind", ["decays", "toeplitz", "complex toeplitz", "unit modulus", "own"])
def test_forms_reach_the_noise_floor(xp, rng, kind):
    dtype = "complex128" if kind in ("complex toeplitz", "unit modulus") else "float64"
    truth, sequence = np.array([[3.0, 7, 10], [2, 1.5, 2.5]]), ref.gaussian(rng, (16,), dtype)
    form, build, parameters = {
        "decays": (pa.Vandermonde(), lambda z: z**TIMES, np.array([0.9, 0.5, -0.7])),
        "unit modulus": (pa.UnitModulus(), lambda a: np.exp(1j * a), 6 * rng.random((14, 3))),
        "own": (pa.Parametric(peaks, [[4, 6, 11], [2, 2, 2]]), peaks, truth),
    }.get(kind, (pa.Toeplitz(), lambda s: s[np.arange(14)[:, None] - np.arange(3) + 2], sequence))
    others = ref.planted(rng, (7, 6), 3, dtype)[1]
    clean = ref.cp_dense(np.ones(3), [others[0], build(parameters), others[1]])
    tensor = ref.noisy(rng, clean, 0.01)
    fit = pa.cp(xp.put(tensor), 3, constraints={1: form})
    assert ref.true_error(xp, tensor, fit) <= ref.error(tensor, clean)
    assert_allclose(xp.get(fit.model.factors[1]), build(xp.get(fit.parameters[1])), atol=1e-12)
    assert_allclose(
        xp.get(fit.transform(xp.put(tensor[:2]))), xp.get(fit.model.factors[0])[:2], atol=1e-4
    )


X = np.ones((3, 3, 4))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: pa.cp(X, 1, symmetric=True), "must have one size"),
        (lambda: pa.cp(X, 1, symmetric=[(0, 1), (1, 0)]), "twice"),
        (lambda: pa.cp(X, 1, symmetric=(0, 5)), "each mode in symmetric"),
        (lambda: pa.cp(X, 1, symmetric="yes"), "'hermitian'"),
        (lambda: pa.cp(X, 1, constraints=pa.UnitModulus()), "needs complex data"),
        (lambda: pa.cp(X, 1, constraints=[pa.Toeplitz(), pa.NonNegative()]), "no other constraint"),
        (lambda: pa.cp(X, 2, constraints={0: pa.Parametric(np.exp, [1.0])}), r"shape \(3, 2\)"),
        (lambda: pa.tucker(X, 1, constraints=pa.Vandermonde()), "for cp alone"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_a_constraint_on_the_conjugate_holds_there(xp, rng):
    first, third = ref.planted(rng, (6, 5), 2, "complex128")[1]
    tensor = ref.cp_dense(np.ones(2), [first, first.conj(), third])
    fit = pa.cp(xp.put(tensor), 2, symmetric="hermitian", constraints={1: pa.Fixed(first.conj())})
    assert ref.true_error(xp, tensor, fit) < 1e-10
    assert_array_equal(xp.get(fit.model.factors[1]), first.conj())


@pytest.mark.parametrize("undamped", [False, True])
@pytest.mark.parametrize("mixing", [[[1, 1], [1, -1], [1, 2]], np.ones((3, 8)), np.ones((3, 1))])
def test_few_or_coherent_snapshots(mixing, undamped):
    tensor = np.exp(2j * np.pi * np.arange(64)[:, None] * [0.1, 0.23, 0.4]) @ mixing
    fit = pa.cp(tensor, 3, constraints={0: pa.Vandermonde(undamped)})
    assert_allclose(np.sort(np.angle(fit.parameters[0])) / 2 / np.pi, [0.1, 0.23, 0.4])


def test_equal_forms_on_tied_modes_and_growing_generators():
    factor = np.array([1.5, 0.5]) ** np.arange(100)[:, None]
    factor /= factor.max(axis=0)
    constraints = {0: pa.Vandermonde(), 1: pa.Vandermonde()}
    fit = pa.cp(factor @ factor.T, 2, symmetric=True, constraints=constraints)
    assert_allclose(np.sort(fit.parameters[1]), [0.5, 1.5])


@pytest.mark.shortcuts
@pytest.mark.parametrize(
    ("origin", "start"), [(1.7e9, [12, 22]), (np.array([-12, -22]), [12 + 1e-12, 22])]
)
def test_own_parameters_of_any_size(xp, rng, origin, start):
    def bumps(centres):
        return np.exp(-((np.arange(40.0)[:, None] - (centres - origin)) ** 2) / 20)

    tensor = bumps(np.add(origin, [10, 25])) @ rng.random((2, 6))
    fit = pa.cp(
        xp.put(tensor), 2, constraints={0: pa.Parametric(bumps, np.add(origin, start))}, tol=1e-6
    )
    assert_allclose(xp.get(fit.parameters[0]) - origin, [10, 25], atol=1e-5)
