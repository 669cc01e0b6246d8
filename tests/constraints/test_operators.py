"""Each proximal operator, and each chain of them, minimises its own objective."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import isotonic_regression, minimize

import polyad as pa
import reference as ref
from polyad.constraints.stack import arrange

SHAPE, STEP = (6, 2), 0.7
SCALES = np.array([0.5, 2.0])
BASIS = np.vander(np.arange(6.0), 3)


def slopes(x, order=1):
    return np.diff(np.pad(x, ((order - 1,) * 2, (0, 0)), "edge"), order, axis=0)


def smoothed_abs(x):
    return np.sqrt(x * x + 1e-14)


# Each constraint, as a penalty on the block, or as (kind, function) of the factor.
CONVEX = {
    "non-negative": (pa.NonNegative(), "ineq", lambda a: a),
    "bounds": (pa.Bounds(-0.2, 0.5), "ineq", lambda a: np.r_[a + 0.2, 0.5 - a]),
    "rising": (pa.Monotone(), "ineq", slopes),
    "falling": (pa.Monotone(increasing=False), "ineq", lambda a: -slopes(a)),
    "columns": (pa.Simplex(), "simplex", lambda a: a.sum(axis=0) - 1),
    "rows": (pa.Simplex("row"), "simplex", lambda a: a.sum(axis=1) - 1),
    "equal": (pa.Linear(matrix=BASIS.T, equals=[1, 2, 3]), "eq", lambda a: a.T @ BASIS - [1, 2, 3]),
    "basis": (pa.Linear(BASIS), "eq", lambda a: np.diff(a, 3, axis=0)),
    "fixed": (pa.Fixed(np.arange(6), 1), "eq", lambda a: a[:, 1] - np.arange(6)),
    "l1": (pa.L1(0.4), "penalty", lambda b: 0.4 * smoothed_abs(b).sum()),
    "group": (
        pa.GroupSparse(0.9),
        "penalty",
        lambda b: 0.9 * np.sqrt((b * b).sum(1) + 1e-14).sum(),
    ),
    "variation": (pa.TotalVariation(0.5), "penalty", lambda b: 0.5 * smoothed_abs(slopes(b)).sum()),
    "smooth": (pa.Smooth(2), "penalty", lambda b: (slopes(b) ** 2).sum()),
    "smoother": (pa.Smooth(2, order=2), "penalty", lambda b: (slopes(b, 2) ** 2).sum()),
}
CHAINS = [
    *((name,) for name in CONVEX),
    ("l1", "non-negative"),
    ("variation", "l1", "bounds"),
    ("rising", "bounds"),
    ("l1", "non-negative", "group"),
    ("rows", "non-negative"),
]


def prox(xp, terms, values):
    stack = arrange(terms, values.shape, xp.put(values), relax=False)
    assert len(stack.chains) == 1
    return xp.get(stack.prox(0, xp.put(values), STEP, xp.put(SCALES)))


@pytest.mark.parametrize("names", CHAINS, ids="+".join)
def test_against_a_general_optimiser(xp, rng, names):
    values, rows = rng.normal(size=SHAPE), [CONVEX[name] for name in names]
    found = prox(xp, [row[0] for row in rows], values)

    def objective(flat):
        block = flat.reshape(SHAPE)
        penalty = sum(function(block) for _, kind, function in rows if kind == "penalty")
        return ((block - values) ** 2).sum() / 2 + STEP * penalty

    sets = [(kind, function) for _, kind, function in rows if kind != "penalty"]
    sets += [("ineq", lambda a: a) for kind, _ in sets if kind == "simplex"]
    conditions = [
        {
            "type": "ineq" if kind == "ineq" else "eq",
            "fun": lambda x, f=f: f(x.reshape(SHAPE) / SCALES).ravel(),
        }
        for kind, f in sets
    ]
    best = minimize(
        objective,
        values.ravel(),
        constraints=conditions,
        method="SLSQP",
        tol=1e-13,
        options={"maxiter": 1000},
    )
    assert objective(found) <= best.fun + 1e-6
    assert_allclose(found.ravel(), best.x, atol=2e-3)
    for each in conditions:
        result = each["fun"](found.ravel())
        assert (result if each["type"] == "ineq" else -np.abs(result)).min() > -1e-12


@pytest.mark.parametrize("floor", [-np.inf, 0])
def test_unimodal_against_every_peak(xp, rng, floor):
    for _ in range(10):
        values = rng.normal(size=(9, 2))
        found = prox(xp, [pa.Unimodal(), *[pa.NonNegative()] * (floor == 0)], values)
        for column, ours in zip(values.T, found.T, strict=True):
            halves = ((column[:cut], column[cut:][::-1]) for cut in range(1, 9))
            fits = [
                np.r_[isotonic_regression(a).x, isotonic_regression(b).x[::-1]] for a, b in halves
            ]
            best = min(np.maximum(fits, floor), key=lambda fit: np.linalg.norm(fit - column))
            assert_allclose(ours, best, atol=1e-12)


@pytest.mark.parametrize("each", ["column", "row"])
def test_cardinality_against_every_support(xp, rng, each):
    values = rng.normal(size=SHAPE)
    count = 2 if each == "column" else 1
    found = prox(xp, [pa.Cardinality(count, each), pa.NonNegative()], values)
    for line, ours in zip(
        *((values.T, found.T) if each == "column" else (values, found)), strict=True
    ):
        supports = itertools.combinations(range(len(line)), count)
        fits = [np.where(np.isin(range(len(line)), s), line.clip(0), 0) for s in supports]
        assert_allclose(ours, min(fits, key=lambda fit: np.linalg.norm(fit - line)))


@pytest.mark.parametrize("dtype", ["float64", "complex128"])
@pytest.mark.parametrize("term", [pa.Orthogonal(), pa.UnitNorm()], ids=repr)
def test_norms_against_nearby_feasible_points(xp, rng, term, dtype):
    values = ref.gaussian(rng, SHAPE, dtype)
    factor = prox(xp, [term], values) / SCALES
    gram = factor.conj().T @ factor
    assert_allclose(
        gram if isinstance(term, pa.Orthogonal) else np.diag(np.diag(gram)), np.eye(2), atol=1e-14
    )
    for _ in range(50):
        left, _, right = np.linalg.svd(np.eye(6) + 0.01 * ref.gaussian(rng, (6, 6), dtype))
        assert np.linalg.norm(left @ right @ factor * SCALES - values) > np.linalg.norm(
            factor * SCALES - values
        )


@pytest.mark.parametrize("name", [name for name, row in CONVEX.items() if row[1] == "penalty"])
def test_shares_are_derivatives(xp, rng, name):
    (term, _, penalty), block = CONVEX[name], rng.normal(size=SHAPE)
    nudges = 1e-6 * np.eye(2)
    expected = [(penalty(block * np.exp(h)) - penalty(block * np.exp(-h))) / 2e-6 for h in nudges]
    assert_allclose(xp.get(term.shares(xp.put(block))), expected, rtol=1e-6)


def test_complex_operators_keep_the_phase(xp, rng):
    values, phase = rng.normal(size=SHAPE), np.exp(0.7j)
    for term in (pa.L1(0.4), pa.GroupSparse(0.9), pa.Smooth(2), pa.Cardinality(2)):
        assert_allclose(
            prox(xp, [term], values * phase), prox(xp, [term], values) * phase, atol=1e-14
        )
