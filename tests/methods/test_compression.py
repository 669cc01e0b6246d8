"""What Tucker and the tensor train both promise."""

import functools

import numpy as np
import pytest

import polyad as pa
import reference as ref


def tucker_size(tensor, error):
    core, factors = ref.st_hosvd(tensor, error=error)
    return core.size + sum(factor.size for factor in factors)


def train_size(tensor, error):
    return sum(core.size for core in ref.tt_svd(tensor, error=error))


@pytest.fixture(params=["tucker", "train"])
def kind(request):
    return (pa.tucker, tucker_size) if request.param == "tucker" else (pa.tensor_train, train_size)


@pytest.mark.parametrize("dtype", ref.DTYPES)
def test_the_bound_is_met_without_waste(xp, rng, kind, dtype):
    single = np.finfo(dtype).bits == 32
    tensor = ref.graded(rng, (30, 28, 26), dtype, 8 if single else 16)
    exponents = range(1, 6 if single else 14)
    # JAX compiles anew for each rank.
    for exponent in exponents[::4] if xp.name == "jax" else exponents:
        error, scale = 10.0**-exponent, 2.0 ** ((80 if single else 660) * (exponent % 3 - 1))
        fit = kind[0](xp.put(tensor * scale), error=error)
        assert fit.converged
        assert ref.true_error(xp, tensor * scale, fit) <= error
        assert fit.model.n_parameters <= 1.05 * kind[1](tensor, error)


@pytest.mark.only("numpy", "torch", "strict", "cupy")
@pytest.mark.parametrize(
    "shape",
    [(2,) * 17, (7,) * 6, (700, 12, 11), (11, 700, 12), (3, 200, 220), (300, 1, 280), (64, 64, 64)],
)
@pytest.mark.parametrize("layout", "CF")
@pytest.mark.parametrize("error", [3e-2, 1e-6, 1e-12])
def test_the_bound_on_other_shapes(xp, rng, kind, shape, layout, error):
    tensor = np.asarray(ref.graded(rng, shape, "complex128"), order=layout)
    fit = kind[0](xp.put(tensor), error=error)
    assert fit.error == pytest.approx(ref.true_error(xp, tensor, fit), rel=0.01, abs=1e-14)
    assert fit.error <= error
    assert fit.model.n_parameters <= 1.05 * kind[1](tensor, error)


def test_a_rank_that_forbids_the_bound_is_reported(xp, rng, kind):
    tensor = xp.put(ref.graded(rng, (12, 12, 12)))
    with pytest.warns(pa.ConvergenceWarning, match="misses the bound of 1e-09; raise the rank"):
        fit = kind[0](tensor, 2, error=1e-9)
    assert (fit.converged, max(fit.model.rank)) == (False, 2)
    assert max(kind[0](tensor, 11, error=1e-2).model.rank) < 4


def test_a_bound_beyond_the_precision_is_reported(rng, kind):
    with pytest.warns(pa.ConvergenceWarning, match="precision"):
        kind[0](ref.graded(rng, (12, 12, 12), "float32"), error=1e-10)


@pytest.mark.parametrize("shape", [(6, 5, 4), (20, 2, 3), (3, 1, 4, 2), (90, 4)])
def test_ranks_are_clipped(xp, rng, kind, shape):
    tensor = rng.normal(size=shape)
    fit = kind[0](xp.put(tensor), 100)
    assert ref.true_error(xp, tensor, fit) < 1e-14
    assert fit.model.n_parameters == kind[1](tensor, 0)


@pytest.mark.parametrize("error", [None, -0.1, 1, np.nan, "0.1"])
def test_bad_bounds(kind, error):
    with pytest.raises((ValueError, TypeError), match="error"):
        kind[0](np.ones((3, 3)), error=error)


@functools.lru_cache(maxsize=1)
def of_tucker_rank(shape, ranks):
    rng = np.random.default_rng(0)
    factors = [np.linalg.qr(rng.normal(size=pair))[0] for pair in zip(shape, ranks, strict=True)]
    return ref.tucker_dense(rng.normal(size=ranks), factors)


@pytest.mark.parametrize(
    ("shape", "ranks"),
    [
        ((150, 150, 150), (10, 10, 10)),
        ((150, 150, 150), (32, 32, 32)),
        ((150, 150, 150), (66, 66, 66)),
        ((150, 150, 150), (100, 100, 20)),
        ((150, 150, 150), (10, 140, 140)),
        ((44, 44, 44, 44), (9, 9, 9, 9)),
        ((640, 3, 3, 640), (40, 3, 3, 40)),
        ((30000, 11, 11), (8, 5, 5)),
    ],
    ids=str,
)
def test_memory_stays_under_half_the_input(shape, ranks):
    for layout in "CF":
        tensor = np.asarray(of_tucker_rank(shape, ranks), order=layout)
        for call in (
            functools.partial(pa.tucker, tensor, ranks),
            functools.partial(pa.tucker, tensor, error=1e-10),
            functools.partial(pa.tensor_train, tensor, error=1e-10),
        ):
            peak, fit = ref.peak_bytes(call)
            assert fit.error < 1e-10
            assert peak / tensor.nbytes < 0.5 or fit.model.n_parameters > tensor.size / 10


def test_structure_confined_to_late_columns_is_found(rng, kind):
    tensor = np.zeros((400, 100, 100))
    tensor[200:, 50:, 50:] = 1
    tensor[:200, :50, :50] = 0.01 * rng.normal(size=(200, 50, 50))
    assert ref.error(tensor, kind[0](tensor, 1).model.to_dense()) < 0.0101


def test_residuals_whose_squares_would_underflow(xp, rng, kind):
    tensor = ref.planted(rng, (60, 60, 60), 3, noise=3e-5)[0]
    tensor = (tensor * (1e-12 / np.linalg.norm(tensor))).astype(np.float32)
    fit = kind[0](xp.put(tensor), 3)
    assert fit.error == pytest.approx(ref.true_error(xp, tensor, fit), rel=0.01)
