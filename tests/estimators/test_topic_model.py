import itertools
import tracemalloc

import numpy as np
import pytest
import scipy.sparse
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist
from scipy.special import softmax
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import parametrize_with_checks

import polyad as pa
from polyad.estimators import TopicModel
from polyad.methods.learners.cooccurrence import Cooccurrence

METHODS = ["cp", "tucker", "anchor-free"]


def planted(n, length=40, *, mixed):
    """Each word is in two of the four topics, so none is an anchor."""
    rng = np.random.default_rng(0)
    topics = np.zeros((4, 120))
    for word, pair in zip(range(120), itertools.cycle(itertools.combinations(range(4), 2))):
        topics[pair, word] = rng.gamma(1, size=2)
    topics /= topics.sum(axis=1, keepdims=True)
    shares = np.eye(4)[rng.choice(4, n, p=[0.4, 0.3, 0.2, 0.1])]
    if mixed:
        logits = 2 * rng.normal(size=(n, 4))
        logits[:, 1] = (logits[:, 0] + logits[:, 1]) / 2**0.5
        shares = softmax(logits, axis=1)
    return scipy.sparse.csr_array(rng.multinomial(length, shares @ topics)), topics, shares


def matched(model, topics):
    """Return the worst distance in the 1-norm, and the true topic for each fitted one."""
    distances = cdist(model.components_, topics, "cityblock")
    pairs = linear_sum_assignment(distances)
    return distances[pairs].max(), pairs[1]


@pytest.mark.filterwarnings("ignore::polyad.FitWarning")  # The checks' data is mostly noise.
@parametrize_with_checks(
    [TopicModel(method="anchor-free"), *(TopicModel(2, method=m) for m in METHODS[:2])]
)
def test_scikit_learn_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("order", [2, 3])
def test_moments_equal_a_count_of_every_tuple_of_words(rng, order):
    counts, expected = rng.poisson(0.8, (12, 5)), np.zeros((5,) * order)
    for row in counts:
        tuples = list(itertools.permutations(np.repeat(np.arange(5), row), order))
        for words in tuples:
            expected[words] += row.sum() / len(tuples)
    moments = Cooccurrence(scipy.sparse.csr_array(counts, dtype=float), order, whole=True)
    undo = np.diag(moments.spread)
    found = moments.cube(undo) if order == 3 else undo @ moments.pairs(undo)
    np.testing.assert_allclose(found, expected / expected.sum(), atol=1e-14)


@pytest.mark.parametrize("method", METHODS)
def test_single_topics_are_recovered_from_short_documents(method):
    counts, topics, shares = planted(30000, 5, mixed=False)
    model = TopicModel(4, method=method).fit(counts)
    assert matched(model, topics)[0] < 0.15
    np.testing.assert_allclose(model.weights_, shares.mean(axis=0), atol=0.02)


@pytest.mark.parametrize(("method", "core"), [("tucker", "na,nb,nc"), ("anchor-free", "na,nb")])
def test_correlated_topics_without_anchors_are_recovered(method, core):
    counts, topics, shares = planted(10000, 100, mixed=True)
    model = TopicModel(4, method=method).fit(counts)
    distance, order = matched(model, topics)
    shares = shares[:, order]
    assert distance < 0.08
    expected = np.einsum(core, *[shares] * model.core_.ndim) / len(shares)
    np.testing.assert_allclose(model.core_, expected, atol=0.012)
    assert np.abs(model.transform(counts[:500]) - shares[:500]).mean() < 0.05


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("unit", [1e-9, 1, 3.7e5])
def test_exact_frequencies_give_exact_topics_at_any_scale(method, unit):
    _, topics, shares = planted(200, mixed=method != "cp")
    model = TopicModel(4, method=method).fit(unit * shares @ topics)
    assert matched(model, topics)[0] < 0.02


@pytest.mark.parametrize("method", METHODS)
def test_a_large_vocabulary_takes_little_memory(rng, method):
    words = rng.integers(25000, size=(3000, 30)) % rng.choice([100, 25000], (3000, 30))
    words[::2] += 25000
    documents = np.repeat(np.arange(3000), 30)
    counts = scipy.sparse.coo_array((np.ones(words.size), (documents, words.ravel())))
    tracemalloc.start()
    chosen = TopicModel(2, method=method).fit_transform(counts).argmax(axis=1)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 40e6  # The pairs would take 20 GB, and the dense counts 1.2 GB.
    assert len(set(chosen[::2])) == 1
    assert np.all(chosen[::2] != chosen[1::2])


def test_the_input_is_kept_and_empty_documents_get_the_prior():
    counts = scipy.sparse.csr_array(np.pad(planted(500, mixed=False)[0].toarray(), (0, 1)) * 1.0)
    before = counts.copy()
    model = TopicModel(4).fit(counts)
    np.testing.assert_allclose(model.transform(counts)[-1], model.weights_)
    assert np.isfinite(model.score(counts + np.eye(501, 121)))
    assert (before != counts).nnz == 0


@pytest.mark.parametrize("method", METHODS)
def test_too_many_topics_warn(method):
    counts = planted(2000, mixed=False)[0]
    with pytest.warns(pa.FitWarning) as caught:
        model = TopicModel(5, method=method).fit(counts)
    assert any("4 stand above the noise" in str(each.message) for each in caught)
    assert not model.identified_


def test_bad_input_is_refused():
    with pytest.raises(ValueError, match="at least 3 words"):
        TopicModel(2, method="cp").fit(2 * np.eye(4))
    with pytest.raises(ValueError, match="method"):
        TopicModel(2, method="lda").fit(np.ones((4, 4)))
    with pytest.raises(ValueError, match="n_components"):
        TopicModel(0).fit(np.ones((4, 4)))


@pytest.mark.filterwarnings("ignore::polyad.DegeneracyWarning")
def test_searches_and_pipelines():
    counts, _, shares = planted(1000, mixed=False)
    search = GridSearchCV(TopicModel(), {"n_components": [1, 2, 4, 8]}, cv=2, error_score="raise")
    assert search.fit(counts).best_params_ == {"n_components": 4}
    pipeline = make_pipeline(TopicModel(4), LogisticRegression())
    assert cross_val_score(pipeline, counts, shares.argmax(axis=1), cv=2).min() > 0.98
