"""Fits within JAX's transformations."""

import re

import numpy as np
import pytest
from numpy.testing import assert_allclose

import polyad as pa
import reference as ref

pytestmark = pytest.mark.only("jax")

FITS = {
    "cp": lambda x: pa.cp(x, 2, tol=1e-12),
    "als": lambda x: pa.cp(x, 2, method="als", init="svd"),
    "non-negative": lambda x: pa.cp(abs(x), 2, constraints=pa.NonNegative(), tol=1e-12),
    "masked": lambda x: pa.cp(x, 2, mask=np.arange(120).reshape(6, 5, 4) % 7 > 0, tol=1e-12),
    "fixed": lambda x: pa.cp(x, 2, constraints={2: pa.Fixed(np.eye(4, 2) + 1)}, tol=1e-12),
    "tucker": lambda x: pa.tucker(x, 2, tol=1e-12),
    "train": lambda x: pa.tensor_train(x, 2),
}


@pytest.fixture
def jax(xp):
    import jax

    return jax


@pytest.fixture
def x(rng):
    factors = (rng.uniform(size=(3, size, 2)) ** 2 for size in (6, 5, 4))
    return np.einsum("bir,bjr,bkr->bijk", *factors) + 0.003 * rng.normal(size=(3, 6, 5, 4))


@pytest.mark.parametrize("name", FITS)
def test_jit_of_vmap_equals_eager(xp, jax, x, name):
    fits = jax.jit(jax.vmap(FITS[name]))(xp.put(x))
    for at, each in enumerate(x):
        fit, eager = fits[at], FITS[name](each)
        assert isinstance(fit, pa.Fit)
        assert (bool(fit.converged), int(fit.status)) == (True, 0)
        assert_allclose(fit.error, eager.error, rtol=1e-7)
        assert ref.error(eager.model.to_dense(), xp.get(fit.model.to_dense())) < 1e-5
        assert name != "als" or int(fit.iterations) == eager.iterations


def test_jit_alone_and_a_closed_over_constant(xp, jax, x):
    tensor, eager = xp.put(x[0]), FITS["als"](x[0])
    for fit in (jax.jit(FITS["als"])(tensor), jax.jit(lambda: FITS["als"](tensor))()):
        assert_allclose(fit.model.factors[1], eager.model.factors[1], atol=1e-9)
        assert "came to rest" in repr(fit)
    assert_allclose(fit.transform(tensor), eager.transform(x[0]), atol=1e-8)


def test_vmap_over_starts_alone(xp, jax, rng, x):
    def error(factors):
        return pa.cp(x[0], 2, init=pa.CPTensor(None, factors), method="als").error

    starts = [rng.uniform(size=(3, size, 2)) for size in x.shape[1:]]
    assert_allclose(jax.vmap(error)(xp.put(starts)), pa.cp(x[0], 2).error, rtol=1e-5)


def test_the_program_does_not_grow_with_max_iter(xp, jax, x):
    def length(most):
        return str(jax.make_jaxpr(lambda x: pa.cp(x, 2, max_iter=most))(x[0])).count("\n")

    assert length(10**9) < 1.02 * length(5)


def test_errors_about_values_are_a_status(xp, jax, x):
    x[0, 0, 0, 0], x[1, 0, 0, 0] = np.nan, np.inf
    fits = jax.vmap(lambda x: pa.cp(x, 2, method="als", max_iter=2))(xp.put(x))
    assert fits.status.tolist() == [pa.Status.BAD_DATA] * 2 + [pa.Status.UNCONVERGED]
    assert not fits.converged.any()
    assert np.isnan(fits.error[:2]).all()
    assert np.isnan(fits[0].model.to_dense()).all()
    assert "NaN without a mask" in fits[0].reason


def test_models_and_fits_are_pytrees(xp, jax, x):
    for name in ("als", "tucker", "train"):
        fit = FITS[name](x[0])
        moved = jax.tree.map(jax.numpy.asarray, fit)
        assert isinstance(moved.model.arrays[0], jax.Array)
        assert (moved.reason, moved.method) == (fit.reason, fit.method)
        dense = jax.jit(lambda fit: fit.model.to_dense())(fit)
        assert_allclose(dense, fit.model.to_dense(), atol=1e-12)


def test_a_batch_is_a_pytree_too(xp, jax, x):
    fits = pa.tensor_train(xp.put(x), 2, batch=True)
    assert_allclose(jax.vmap(lambda fit: fit.model.norm())(fits), fits.model.norm())


def test_traced_coordinates(xp, jax, x):
    model, coords = FITS["train"](x[0]).model, np.array([[1, 2, 3], [-1, 0, 0], [6, 0, 0]])
    found = jax.jit(lambda model, coords: model.at(coords))(model, coords)
    assert_allclose(found, [*model.at(coords[:2]), np.nan])


def test_large_subspaces_by_shapes_alone(xp, jax, rng):
    for shape, call in [
        ((400, 30, 40), lambda x: pa.tucker(x, 3)),
        ((2,) * 17, lambda x: pa.tensor_train(x, 3)),
        ((900, 3, 4), lambda x: pa.tucker(x, 3, method="hosvd")),
    ]:
        tensor = ref.planted(rng, shape, 3, noise=0.01)[0]
        assert_allclose(jax.jit(call)(xp.put(tensor)).error, call(tensor).error, rtol=1e-3)


def test_products_keep_full_precision_on_a_gpu(xp, jax, x):
    def lowered():
        traced = jax.jit(lambda x: jax.grad(lambda x: pa.cp(x, 2).model.norm())(x)).trace(tensor)
        text = traced.lower(lowering_platforms=("cuda",)).as_text()
        assert not re.search(r"(?<!buffer_)python_gpu_callback", text)
        return [line for line in text.splitlines() if "dot_general" in line]

    tensor = x[0].astype(np.float32)
    assert all("HIGHEST" in line for line in lowered())
    with jax.default_matmul_precision("tensorfloat32"):
        assert not any("HIGHEST" in line for line in lowered())
    assert jax.config.jax_default_matmul_precision is None


@pytest.fixture
def with_cuda_kernels(jax, monkeypatch):
    """Trace as in a process that has an NVIDIA GPU and NVRTC."""
    monkeypatch.setattr("polyad_backends.cuda.jax_support._can_lower_kernels", lambda: True)
    jax.clear_caches()
    yield
    jax.clear_caches()


@pytest.mark.usefixtures("with_cuda_kernels")
def test_shard_map_takes_the_generic_hooks(xp, jax, x):
    mesh = jax.make_mesh((1,), ("batch",), devices=[xp.put(x).device])
    specification = jax.sharding.PartitionSpec("batch")
    fit_each = jax.vmap(lambda tensor: pa.tensor_train(tensor, 2).error)
    mapped = jax.shard_map(fit_each, mesh=mesh, in_specs=specification, out_specs=specification)
    sharded = jax.device_put(x, jax.sharding.NamedSharding(mesh, specification))
    assert_allclose(jax.jit(mapped)(sharded), [pa.tensor_train(t, 2).error for t in x], rtol=1e-7)


@pytest.mark.usefixtures("with_cuda_kernels")
def test_a_fit_lowers_with_the_kernels_for_cuda_only(jax, x):
    traced = jax.jit(lambda x: pa.cp(x, 2, constraints={0: pa.NonNegative()}).error).trace(x[0])
    for_cuda, for_cpu = (traced.lower(lowering_platforms=(p,)).as_text() for p in ("cuda", "cpu"))
    assert "buffer_python_gpu_callback" in for_cuda
    assert not re.search("cusolver|getrf", for_cuda)
    assert "callback" not in for_cpu
    assert "lapack_dgetrf" in for_cpu


@pytest.mark.parametrize("name", ["non-negative", "tucker", "train"])
def test_a_second_fit_compiles_nothing(xp, jax, x, caplog, name):
    first, second = xp.put(x[:2]), xp.put(x[1:])
    for options in ({}, {"batch": True}):

        def fit(x, options=options):
            function = {"tucker": pa.tucker, "train": pa.tensor_train}.get(name)
            x = x if options else x[0]
            if function:
                return function(
                    x, 2, **options, **({"tol": 0, "max_iter": 4} if name == "tucker" else {})
                )
            return pa.cp(x, 2, constraints=pa.NonNegative(), **options)

        fit(first)
        caplog.clear()
        with jax.log_compiles():
            fit(second)
        assert "Compiling" not in caplog.text
