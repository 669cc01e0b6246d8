"""Each cell of the support table gives back a planted truth, or is refused by name."""

import functools
import itertools

import numpy as np
import pytest
import support_table as table
from support_table import METHODS, shaped

import planted
import polyad as pa
import reference as ref

NOISE, SHAPE = 0.01, (10, 9, 8)
ROWS = np.arange(SHAPE[0])[:, None]
HUMPS = np.maximum(1 - abs(ROWS - [2, 6]) / 4, 0)
RAMPS = np.hstack([np.minimum(ROWS, 3) / 3, np.maximum(ROWS - 5, 0) / 4])
APART = np.hstack([ROWS < 5, ROWS >= 5]) * (1 + ROWS % 3) / 3


def decays(rates):
    return np.exp(-rates * ROWS)


def same(found, wanted):
    return np.allclose(found, wanted, atol=1e-4)


def has_one_peak(factor):
    steps = np.diff(factor, axis=0) * np.where(ROWS[:-1] < factor.argmax(axis=0), 1, -1)
    return steps.min() > -1e-6


def in_the_span(factor):
    return same(HUMPS @ np.linalg.lstsq(HUMPS, factor)[0], factor)


# For mode 0: the constraint, a factor that meets it, and a test that noise fails without it.
CONSTRAINTS = {
    "NonNegative": (pa.NonNegative(), HUMPS, lambda f: f.min() >= 0),
    "Bounds": (pa.Bounds(0.2, 1), 0.2 + 0.8 * HUMPS, lambda f: same(f, f.clip(0.2, 1))),
    "Fixed": (pa.Fixed(HUMPS), HUMPS, lambda f: same(f, HUMPS)),
    "Simplex": (pa.Simplex("column"), HUMPS, lambda f: f.min() >= 0 and same(f.sum(axis=0), 1)),
    "Monotone": (pa.Monotone(), RAMPS, lambda f: np.diff(f, axis=0).min() > -1e-6),
    "Unimodal": (pa.Unimodal(), HUMPS, has_one_peak),
    "UnitNorm": (pa.UnitNorm(), HUMPS, lambda f: same(np.linalg.norm(f, axis=0), 1)),
    "Orthogonal": (pa.Orthogonal(), APART, lambda f: same(f.conj().T @ f, np.eye(2))),
    "Cardinality": (pa.Cardinality(7), HUMPS, lambda f: np.count_nonzero(f, axis=0).max() <= 7),
    "Linear": (pa.Linear(HUMPS), HUMPS, in_the_span),
    "Real": (pa.Real(), HUMPS, lambda f: not f.imag.any()),
    "Proximal": (pa.Proximal(lambda v, _: (v + abs(v)) / 2), HUMPS, lambda f: f.min() >= 0),
    "Vandermonde": (pa.Vandermonde(), [0.9, -0.7] ** ROWS, lambda f: same(f, f[1] ** ROWS)),
    "Toeplitz": (pa.Toeplitz(), np.cos((ROWS - [0, 1]) ** 2), lambda f: same(f[:-1, 0], f[1:, 1])),
    "UnitModulus": (pa.UnitModulus(), np.exp(1j * ROWS ** [1, 2]), lambda f: same(abs(f), 1)),
    "Parametric": (
        pa.Parametric(decays, [0.05, 0.8]),
        decays(np.array([0.1, 0.7])),
        lambda f: same(f, f[1] ** ROWS),
    ),
} | {
    name: (getattr(pa, name)(0.05 if name == "Smooth" else 0.005), HUMPS, None)
    for name in table.PENALTIES
}

WORDS = {
    "NaN": "missing",
    "mask": "mask|missing",
    "sparse": "sparse",
    "listed": "sparse|unlisted|missing",
    **dict.fromkeys(["Dask", "Dask NaN"], "Dask|in blocks"),
    **dict.fromkeys(["table", "listed table"], "table|in blocks|sparse"),
}
"""What the refusal of a kind of data must say, if not the kind's own name."""


@functools.cache
def tensors(dtype, constraint=None):
    """Return a tensor of rank 2 with some zeros, and a noisy copy in a dtype."""
    rng = np.random.default_rng(0)
    others = [
        rng.uniform(0.2, 1, (n, 2)) * (np.arange(n)[:, None] % 3 != [0, 1]) for n in SHAPE[1:]
    ]
    if np.dtype(dtype).kind == "c":
        others = [each * np.exp(1j * rng.random(each.shape)) for each in others]
    first = CONSTRAINTS[constraint][1] if constraint else HUMPS + 0.1
    clean = ref.cp_dense(np.array([900, 700]), [first, *others])
    noise = ref.noisy(rng, clean, NOISE) - clean
    return clean, (clean + noise * (clean != 0).any(axis=0)).astype(dtype)


def as_table(tensor, listed, unlisted):
    import dask.dataframe as dd
    import pandas as pd

    modes = list("ijk")[: tensor.ndim]
    # A listed zero in every slice keeps its label.
    listed = listed | (np.indices(tensor.shape).sum(axis=0) % 5 == 0) & (unlisted == "zero")
    frame = pd.DataFrame(np.argwhere(listed), columns=modes).assign(value=tensor[listed])
    return pa.from_table(dd.from_pandas(frame, npartitions=2), modes, "value", unlisted)


def given_as(xp, kind, tensor):
    """Return a tensor as a kind of data, the options that go with it, and each entry's weight."""
    rng = np.random.default_rng(1)
    seen, everything = rng.random(tensor.shape) < 0.85, np.ones(tensor.shape)
    spoilt = functools.partial(np.where, seen, tensor)
    match kind:
        case "dense":
            return xp.put(tensor), {}, everything
        case "labelled":
            axes = {f"m{mode}": np.arange(size) * 2 for mode, size in enumerate(tensor.shape)}
            return pa.Labelled(xp.put(tensor), axes), {}, everything
        case "model":
            flips = [np.eye(size, dtype=tensor.dtype)[::-1] for size in tensor.shape]
            return pa.TuckerTensor(xp.put(np.flip(tensor)), xp.put(flips)), {}, everything
        case "NaN":
            return xp.put(spoilt(np.nan)), {}, seen
        case "mask":
            return xp.put(spoilt(30_000)), {"mask": xp.put(seen)}, seen
        case "weights":
            weights = seen * rng.uniform(0.3, 3, tensor.shape)
            return xp.put(spoilt(30_000)), {"weights": xp.put(weights)}, weights
        case "sparse" | "listed":
            listed, unlisted = (seen, "missing") if kind == "listed" else (tensor != 0, "zero")
            entries = xp.put(np.argwhere(listed)), xp.put(tensor[listed])
            data = pa.SparseTensor(*entries, tensor.shape, unlisted=unlisted)
            return data, {}, seen if kind == "listed" else everything
        case "table":
            return as_table(tensor, tensor != 0, "zero"), {}, everything
        case "listed table":
            return as_table(tensor, seen, "missing"), {}, seen
    import dask.array as da

    values, weights = (tensor, everything) if kind == "Dask" else (spoilt(np.nan), seen)
    return da.from_array(values, (6, *tensor.shape[1:])), {}, weights


@pytest.fixture(autouse=True, scope="module")
def _without_threads():
    import dask

    with dask.config.set(scheduler="synchronous"):
        yield


def first_factor(xp, model):
    terms = model.terms if isinstance(model, pa.BlockTerms) else [model]
    return np.hstack([xp.get(term.factors[0]) for term in terms])


def by_sgd(method, kind):
    default = {"tucker": {"listed"}, "tensor_train": table.ENTRIES}.get(method, ())
    return "sgd" in method or kind in default


def check(xp, method, kind="dense", dtype="float64", constraint=None):
    """Judge a fit by the truth in all entries, and its reported error by the true one."""
    clean, tensor = (shaped(method, each) for each in tensors(dtype, constraint))
    data, options, weights = given_as(xp, kind, tensor)
    if constraint:
        options["constraints"] = {0: CONSTRAINTS[constraint][0]}
    if kind in table.IN_BLOCKS and method.startswith("cp"):
        options["tol"] = 1e-2  # Each pass costs milliseconds in the scheduler.
    elif by_sgd(method, kind) and (constraint or kind != "dense" or xp.name != "numpy"):
        # Whole runs would double this file's time.
        epochs = 20 if constraint in table.PENALTIES else 6 if xp.name == "numpy" else 2
        options |= {"tol": 0, "max_iter": epochs}
    fit = METHODS[method].fit(data, 2, **options)
    dense = planted.rebuild(xp, planted.main_part(fit.model))
    assert fit.converged or "max_iter" in options
    assert np.result_type(*xp.get(fit.model.arrays)) == table.DTYPES[dtype]
    rough = METHODS[method].rough or by_sgd(method, kind) or constraint in table.PENALTIES
    assert ref.error(clean, dense) < NOISE * (6 if rough else 1)
    true = ref.error(tensor * weights**0.5, dense * weights**0.5)
    assert fit.error == pytest.approx(true, rel=0.01, abs=1e-5)
    assert kind != "labelled" or fit.model.labels is not None
    if constraint in table.PENALTIES:
        # Least squares leaves a residual at right angles to the model, and a penalty shrinks that.
        assert np.vdot(dense, weights * (tensor - dense)).real > 1e-4 * np.vdot(dense, dense).real
    elif constraint:
        assert CONSTRAINTS[constraint][2](first_factor(xp, fit.model))


def in_turn(choices, *names):
    """Pick a choice by a cell's place, so that each comes up along a row or a column."""
    everything = [*METHODS, *table.KINDS, *table.CONSTRAINTS]
    return choices[sum(map(everything.index, names)) % len(choices)]


def cells(columns, field, taken):
    pairs = itertools.product(METHODS, columns)
    return [(m, column) for m, column in pairs if (column in getattr(METHODS[m], field)) == taken]


def dtype_for(*names):
    constraint = names[-1]
    real, complex_ = ["float64", "float32"], ["complex128", "complex64"]
    if constraint in table.ONLY_COMPLEX | {"Real"}:
        return in_turn(complex_, *names)
    is_real = constraint in table.ONLY_REAL | {"Proximal"} or any("table" in n for n in names)
    return in_turn(real if is_real else real + complex_, *names)


@pytest.mark.only("numpy")
@pytest.mark.parametrize(("method", "kind"), cells(table.KINDS, "kinds", True))
def test_a_kind_is_fitted(xp, method, kind):
    check(xp, method, kind, dtype_for(method, kind))


@pytest.mark.only("numpy")
@pytest.mark.parametrize(("method", "constraint"), cells(table.CONSTRAINTS, "constraints", True))
def test_a_constraint_is_met(xp, method, constraint):
    kinds = sorted(METHODS[method].kinds - table.IN_BLOCKS)
    check(xp, method, in_turn(kinds, method, constraint), dtype_for(method, constraint), constraint)


@pytest.mark.only("numpy")
@pytest.mark.parametrize("dtype", ["int64", "float16"])
@pytest.mark.parametrize("method", METHODS)
def test_a_dtype_is_converted(xp, method, dtype):
    check(xp, method, "dense", dtype)


def on_a_library(method, turn):
    kinds = sorted(METHODS[method].kinds - table.IN_BLOCKS)
    kind = in_turn(kinds[turn:] + kinds[:turn], method)
    return kind, dtype_for(method, kind)


@pytest.mark.only("torch", "jax", "strict", "cupy")
@pytest.mark.parametrize("method", METHODS)
def test_another_library_s_own_arrays(xp, method):
    check(xp, method, *on_a_library(method, 0))


@pytest.mark.only("torch", "jax", "strict", "cupy")
@pytest.mark.shortcuts
@pytest.mark.parametrize("method", METHODS)
def test_a_model_stays_in_its_library(xp, method):
    check(xp, method, "model")


@pytest.mark.only("torch", "jax")
@pytest.mark.shortcuts
@pytest.mark.parametrize("turn", [1, 2, 3])
@pytest.mark.parametrize("method", METHODS)
def test_another_library_as_on_a_cpu(xp, method, turn):
    check(xp, method, *on_a_library(method, turn))


@pytest.mark.only("numpy")
@pytest.mark.parametrize(("method", "kind"), cells(table.KINDS, "kinds", False))
def test_a_kind_is_refused_by_name(xp, method, kind):
    data, options, _ = given_as(xp, kind, shaped(method, tensors("float64")[1]))
    with pytest.raises((ValueError, TypeError), match=WORDS.get(kind, kind)):
        METHODS[method].fit(data, 2, **options)


@pytest.mark.parametrize(("method", "constraint"), cells(table.CONSTRAINTS, "constraints", False))
def test_a_constraint_is_refused_by_name(method, constraint):
    tensor = shaped(method, tensors(dtype_for(method, constraint))[1])
    words = constraint if METHODS[method].constraints else f"{constraint}|constraints"
    with pytest.raises((ValueError, TypeError), match=words):
        METHODS[method].fit(tensor, 2, constraints={0: CONSTRAINTS[constraint][0]})


@pytest.mark.parametrize("constraint", sorted(table.ONLY_REAL | table.ONLY_COMPLEX))
@pytest.mark.parametrize("method", [name for name in METHODS if METHODS[name].constraints])
def test_a_constraint_is_refused_on_the_wrong_field(method, constraint):
    tensor = tensors("complex128" if constraint in table.ONLY_REAL else "float64")[1]
    with pytest.raises(ValueError, match=constraint):
        METHODS[method].fit(tensor, 2, constraints={0: CONSTRAINTS[constraint][0]})


def test_the_page_is_the_table():
    assert table.PAGE.read_text(encoding="utf-8") == table.page(), "run tests/support_table.py"
