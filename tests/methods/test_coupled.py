import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import planted
import polyad as pa
import reference as ref

NAMES = [["a", "b", "c"], ["a", "d"], ["c", "b"]]
SIZES = {"a": 12, "b": 9, "c": 8, "d": 10}


def plant(draw):
    factors = {name: draw(size, 3) for name, size in SIZES.items()}
    return [ref.cp_dense(abs(draw(3)) + 0.5, [factors[n] for n in own]) for own in NAMES]


def named(arrays):
    return list(zip(arrays, NAMES, strict=True))


def error(xp, arrays, fit, weights=(1, 1, 1)):
    rebuilt = [ref.rebuild(xp, part) for part in fit.model.parts]
    flat = (
        np.concat([w**0.5 * each.ravel() for w, each in zip(weights, side, strict=True)])
        for side in (arrays, rebuilt)
    )
    return ref.error(*flat)


@pytest.fixture
def arrays(rng):
    return plant(planted.drawing(rng, "float64"))


@pytest.mark.parametrize("dtype", ["float64", "complex128", "float32"])
def test_recovers_a_planted_truth(xp, rng, dtype):
    arrays = [each.astype(dtype) for each in plant(planted.drawing(rng, dtype))]
    fit = pa.coupled(named(xp.put(arrays)), 3)
    assert max(fit.error, error(xp, arrays, fit)) < (1e-4 if dtype == "float32" else 1e-8)
    assert_array_equal(*xp.get([fit.model[0].factors[0], fit.model[1].factors[0]]))


def test_weights_and_the_noise_floor(xp, rng, arrays):
    noisy, weights = [ref.noisy(rng, each, 0.1) for each in arrays], (1, 30, 0.2)
    fit, plain = (pa.coupled(named(xp.put(noisy)), 3, weights=w) for w in (weights, None))
    assert_allclose(fit.error, error(xp, noisy, fit, weights))
    assert fit.error < error(xp, noisy, plain, weights)
    assert plain.error < min(0.0995, error(xp, noisy, fit))


def test_equal_weights_ignore_units(rng, arrays):
    x, y, z = (ref.noisy(rng, each, 0.1) for each in arrays)
    a, b = (pa.coupled(named([x, y * unit, z]), 3, weights="equal") for unit in (1, 1e12))
    assert_allclose(a.model[1].to_dense() * 1e12, b.model[1].to_dense(), rtol=1e-5)


def test_each_has_its_own_kind_and_a_lost_sample_comes_from_another(xp, rng, arrays):
    x, y, z = arrays
    holed, coords = np.where(rng.random(y.shape) < 0.2, np.nan, y), np.argwhere(x)
    holed[0] = np.nan
    sparse = pa.SparseTensor(xp.put(coords), xp.put(x[tuple(coords.T)]), x.shape)
    with pytest.warns(pa.MissingDataWarning, match="a"):
        fit = pa.coupled(named([sparse, xp.put(holed), xp.put(z)]), 3)
    assert error(xp, arrays, fit) < 1e-6


def test_constraints_by_name(xp, rng):
    arrays = plant(lambda *shape: rng.random(shape) ** 2)
    noisy = [ref.noisy(rng, each, 0.05) for each in arrays]
    fit = pa.coupled(named(xp.put(noisy)), 3, constraints=dict.fromkeys("abd", pa.NonNegative()))
    assert min(xp.get(fit.model.factor(name)).min() for name in "abd") >= 0
    assert error(xp, arrays, fit) < 0.03


def test_labels_in_any_order_and_saving(rng, tmp_path, arrays):
    x, y, _ = arrays
    samples, order = np.array(list("abcdefghijkl")), rng.permutation(12)
    first = pa.Labelled(x, {"a": samples, "b": None, "c": None})
    fit = pa.coupled([first, pa.Labelled(y[order], {"a": samples[order], "d": None})], 3)
    assert ref.error(y, fit.model[1].to_dense()) < 1e-8
    assert_allclose(fit.model.norm(), np.hypot(np.linalg.norm(x), np.linalg.norm(y)))
    pa.save(tmp_path / "fit.npz", fit)
    loaded = pa.load(tmp_path / "fit.npz")
    assert (repr(loaded), loaded.model.labels) == (repr(fit), fit.model.labels)
    assert_array_equal(loaded.model[1].to_dense(), fit.model[1].to_dense())


def test_errors_name_the_mode_and_the_data_set(arrays):
    x, y, z = arrays
    with pytest.raises(
        ValueError, match="mode 'a' has size 12 in data set 0, and 11 in data set 1"
    ):
        pa.coupled(named([x, y[1:], z]), 3)
    with pytest.raises(ValueError, match=r"data set 2: .*inf"):
        pa.coupled(named([x, y, z * np.inf]), 3)
    with pytest.raises(TypeError, match="data set 0 must be labelled"):
        pa.coupled(arrays, 3)
    with pytest.raises(ValueError, match="3 numbers"):
        pa.coupled(named(arrays), 3, weights=[1, 2])


@pytest.mark.parametrize("unit", [1e-4, 0.1])
@pytest.mark.parametrize("seed", range(3))
def test_a_component_that_only_a_light_data_set_has(seed, unit):
    rng = np.random.default_rng(seed)
    a, b, c, d = (rng.normal(size=(size, 3)) for size in (20, 9, 8, 12))
    x, y = ref.cp_dense([1, 1, 0], [a, b, c]), unit * a @ d.T
    assert ref.error(y, pa.coupled([(x, NAMES[0]), (y, NAMES[1])], 3).model[1].to_dense()) < 1e-5
