import tracemalloc

import numpy as np
import pytest
from scipy.special import logsumexp
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.utils import estimator_checks

import polyad as pa
from polyad.estimators import KnowledgeBase
from polyad.methods.learners.triples import SCORES, Softmax, Tables


def cycle(rng, size=48):
    """Return shuffled facts of six groups, in which relation r leads r + 1 groups onward."""
    every = np.argwhere(np.ones((size, 2, size)))
    return rng.permutation(every[(every[:, 2] - every[:, 0]) % 6 == every[:, 1] + 1])


def problem(rng, model, size):
    score = SCORES[model]
    shapes = zip((score.roles * size, 3), score.widths(3), strict=True)
    return (
        score,
        Tables(*(0.7 * rng.normal(size=s) for s in shapes)),
        rng.integers((size, 3, size), size=(9, 3)),
    )


@pytest.mark.parametrize("negatives", [5, 100])
@pytest.mark.parametrize("model", SCORES)
def test_gradient_matches_finite_differences(rng, model, negatives):
    score, tables, batch = problem(rng, model, 30)
    ways = [rng.normal(size=table.shape) for table in tables]

    def at(length):
        moved = Tables(*(table + length * way for table, way in zip(tables, ways, strict=True)))
        return Softmax(score, 30, 0.2, negatives)(moved, batch, np.random.default_rng(0))

    slope = sum(np.vdot(way[rows], g) for way, (rows, g) in zip(ways, at(0)[1:], strict=True))
    assert slope == pytest.approx((at(1e-6)[0] - at(-1e-6)[0]) / 2e-6, rel=1e-6)


@pytest.mark.parametrize("model", SCORES)
def test_objective_is_the_published_one_and_sampling_estimates_it(rng, model):
    score, tables, batch = problem(rng, model, 400)
    entities, relations = (t.view(complex) if model == "complex" else t for t in tables)
    heads, between, tails = entities[-400:][batch[:, 0]], relations[batch[:, 1]], entities[:400]
    if model == "rescal":
        scores = np.einsum("na,nab,eb->ne", heads, between.reshape(-1, 3, 3), tails)
    else:
        scores = np.einsum("na,na,ea->ne", heads, between, tails.conj()).real
    expected = np.sum(logsumexp(scores, axis=1) - scores[np.arange(9), batch[:, 2]])
    expected += 0.2 * sum(np.sum(abs(each) ** 3) for each in (heads, between, tails[batch[:, 2]]))
    assert Softmax(score, 400, 0.2, 400)(tables, batch, rng)[0] == pytest.approx(expected)
    # Without the weight on the sampled entities, this would be lower by 9 log 2, or 6.
    sampled = [Softmax(score, 400, 0.2, 200)(tables, batch, rng)[0] for _ in range(100)]
    assert np.std(sampled) > 0
    assert np.mean(sampled) == pytest.approx(expected, abs=1)


@pytest.mark.parametrize("model", SCORES)
def test_hidden_facts_are_inferred(rng, model):
    facts = cycle(rng)
    base = KnowledgeBase(8, model=model).fit(facts[60:])
    assert base.score(facts[:60]) > 0.95
    assert base.ranks(facts[:60, ::-1]).mean() > 8  # Reversed facts are false.
    assert base.score_samples(facts[:60]).min() > base.score_samples(facts[:60, ::-1]).max()
    tails, heads = base.top_tails(facts[:60, :2], 1), base.top_heads(facts[:60, 1:], 1)
    hidden = set(map(tuple, facts[:60].tolist()))
    for found in (np.hstack([facts[:60, :2], tails.ids]), np.hstack([heads.ids, facts[:60, 1:]])):
        assert set(map(tuple, found.tolist())) <= hidden


def test_ranks_match_a_count_with_filters_ties_and_unseen_ids(rng):
    facts = cycle(rng, 18)
    train, known, test = facts[:70], facts[70:90], facts[90:]
    base = KnowledgeBase(2, model="cp", tol=0, max_iter=1).fit(train)
    for table in (base.head_factor_, base.relation_factor_, base.tail_factor_):
        table[:] = rng.integers(-1, 2, table.shape)
    true, expected = set(map(tuple, facts.tolist())), []
    for h, r, t in test.tolist():
        for given, relation, answer, fact in (
            (h, r, t, lambda e, h=h, r=r: (h, r, e)),
            (t, r + 2, h, lambda e, r=r, t=t: (e, r, t)),
        ):
            scores = base.tail_factor_ @ (
                base.head_factor_[given] * base.relation_factor_[relation]
            )
            rivals = scores[[e for e in range(18) if fact(e) not in true]]
            expected.append(1 + sum(rivals > scores[answer]) + sum(rivals == scores[answer]) / 2)
    np.testing.assert_array_equal(base.ranks(test, known).ravel(), expected)
    assert base.score([["who", 0, 1], [0, "what", 1]]) == 0
    assert base.score_samples([["who", 0, 1]]) == 0
    base.tail_factor_[:] = 0
    assert base.score(test, known=known) == pytest.approx(1 / 8.5)  # 15 rivals, all tied.


def test_memory_is_linear(rng):
    facts = rng.integers((10**6, 5, 10**6), size=(10_000, 3))
    tracemalloc.start()
    KnowledgeBase(2, tol=0, max_iter=1).fit(facts).score(facts[:1000])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 40e6  # Entities × entities would be 1.6 GB, and all the test's scores 160 MB.


def test_pipeline_and_grid_search(rng):
    steps = make_pipeline(FunctionTransformer(lambda x: x.astype(str)), KnowledgeBase(tol=0.01))
    search = GridSearchCV(
        steps, {"knowledgebase__rank": [1, 6], "knowledgebase__model": ["cp"]}, cv=KFold(2)
    )
    assert search.fit(cycle(rng)).best_params_["knowledgebase__rank"] == 6


@pytest.mark.parametrize(
    "check",
    [
        "check_estimator_cloneable",
        "check_estimators_unfitted",
        "check_get_params_invariance",
        "check_no_attributes_set_in_init",
        "check_parameters_default_constructible",
        "check_set_params",
        "check_valid_tag_types",
    ],
)
def test_scikit_learn_checks_that_need_no_triples(check):
    getattr(estimator_checks, check)("KnowledgeBase", KnowledgeBase())


def test_bad_input_and_early_stops(rng):
    facts = cycle(rng, 12)
    bad = {"rank": 0, "model": "x", "n3": -1, "negatives": 0, "batch_size": 0, "learning_rate": 0}
    for name, value in bad.items():
        with pytest.raises(ValueError, match=name):
            KnowledgeBase(**{name: value}).fit(facts)
    with pytest.raises(ValueError, match="3 columns"):
        KnowledgeBase().fit(facts[:, :2])
    with pytest.raises(ValueError, match="true fact"):
        KnowledgeBase().fit(facts, np.ones(len(facts)))
    with pytest.warns(pa.ConvergenceWarning, match="max_iter"):
        base = KnowledgeBase(max_iter=2).fit(facts)
    with pytest.raises(ValueError, match="'who'"):
        base.top_tails([["who", 0]])
    with pytest.raises(ValueError, match="at most 12"):
        base.top_tails([[0, 0]], 13)
