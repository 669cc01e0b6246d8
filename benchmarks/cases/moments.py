"""Topics beside scikit-learn's LDA, and Gaussian mixtures beside its EM.

A call fits the data once for each seed. For topics it also assigns the documents, and the error is
one minus the mean normalised mutual information with the labels. That leaves out the validation
split, on which the constants of `TopicModel` were set for the BBC corpus. For mixtures the error is
the root mean square distance from the planted means.
"""

import functools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import scipy.sparse
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist

from benchmarks import inputs
from benchmarks.case import Case
from benchmarks.platform import Platform

SEEDS = 3


def corpus(name: str) -> tuple[Any, Any]:
    import pandas as pd
    from sklearn.feature_extraction.text import CountVectorizer

    path = inputs.data_file(f"text/{name}.tsv.gz")
    table = pd.read_csv(path, sep="\t", names=["text", "split", "label"])
    return CountVectorizer(analyzer=str.split).fit_transform(table.text), table


def planted_corpus(documents: int, words: int, count: int, length: int = 100) -> tuple[Any, Any]:
    """Draw from LDA's own model. A document's label is its largest topic."""
    import pandas as pd

    rng = np.random.default_rng(0)
    shares = rng.dirichlet(np.full(count, 1 / count), documents)
    rows = [np.repeat(np.arange(documents), each) for each in rng.multinomial(length, shares).T]
    columns = [rng.choice(words, len(row), p=rng.dirichlet(np.full(words, 0.05))) for row in rows]
    entries = np.ones(documents * length), (np.concatenate(rows), np.concatenate(columns))
    table = pd.DataFrame({"split": "test", "label": shares.argmax(axis=1)})
    return scipy.sparse.csr_matrix(entries, (documents, words)), table


def each_seed(learner: Any, problem: Any, seeds: int = SEEDS, **options: Any) -> Callable[[], Any]:
    counts, table = problem
    models = [learner(table.label.nunique(), random_state=s, **options) for s in range(seeds)]
    return lambda: [model.fit_transform(counts) for model in models]


def ours(problem: Any, platform: Platform, **options: Any) -> Callable[[], Any]:
    from polyad.estimators import TopicModel

    return each_seed(TopicModel, problem, **options)


def lda(problem: Any, platform: Platform, **options: Any) -> Callable[[], Any]:
    from sklearn.decomposition import LatentDirichletAllocation

    return each_seed(LatentDirichletAllocation, problem, **options)


def disagreement(problem: Any, answers: Any) -> float:
    from sklearn.metrics import normalized_mutual_info_score as agreement

    scored = (problem[1].split != "val").to_numpy()
    labels = problem[1].label[scored]
    return 1 - float(np.mean([agreement(labels, each[scored].argmax(axis=1)) for each in answers]))


def planted_mixture(n: int, size: int, count: int) -> tuple[Any, Any]:
    """Draw spheres of unequal weights and widths, whose means are about 8 widths apart."""
    rng = np.random.default_rng(0)
    means = rng.normal(size=(count, size)) * 8 / np.sqrt(2 * size)
    labels = rng.choice(count, n, p=rng.dirichlet(np.full(count, 10)))
    widths = rng.uniform(0.7, 1.3, (count, 1))
    return means[labels] + widths[labels] * rng.normal(size=(n, size)), means


def fitted_means(learner: Any, problem: Any, **options: Any) -> Callable[[], Any]:
    X, means = problem
    models = [learner(len(means), random_state=s, **options) for s in range(SEEDS)]
    return lambda: [model.fit(X).means_ for model in models]


def by_moments(problem: Any, platform: Platform, **options: Any) -> Callable[[], Any]:
    from polyad.estimators import MomentMixture

    return fitted_means(MomentMixture, problem, **options)


def by_em(problem: Any, platform: Platform) -> Callable[[], Any]:
    from sklearn.mixture import GaussianMixture

    return fitted_means(GaussianMixture, problem, covariance_type="spherical")


def distance(problem: Any, answers: Any) -> float:
    squares = [cdist(means, problem[1], "sqeuclidean") for means in answers]
    return float(np.mean([np.sqrt(each[linear_sum_assignment(each)].mean()) for each in squares]))


def topic_cases() -> Iterator[Case]:
    case = functools.partial(Case, check=disagreement, accept=lambda a, b: a <= b, target=5)
    online = functools.partial(lda, learning_method="online")
    others = {f"polyad {m}": functools.partial(ours, method=m) for m in ("cp", "tucker")}
    short = {"LDA": lda, "online LDA": online, **others}
    long = {"LDA": functools.partial(lda, max_iter=50)}
    bbc = functools.partial(corpus, "bbc_news")
    for passes, peers in [(10, short), (50, long)]:
        yield case(f"topics of BBC news, beside {passes} passes", bbc, ours, peers, repeats=SEEDS)
    yield case(
        "topics 20000x10000 rank 20, beside 1 pass",
        functools.partial(planted_corpus, 20000, 10000, 20),
        functools.partial(ours, seeds=1),
        {"online LDA": functools.partial(online, seeds=1, max_iter=1)},
    )


def cases(platform: Platform) -> Iterator[Case]:
    if platform.backend != "numpy":
        return
    yield from topic_cases()
    peers = {"EM": by_em, "polyad unrefined": functools.partial(by_moments, refine=False)}
    for n, size, count in [(2000, 20, 4), (50000, 300, 20)]:
        make = functools.partial(planted_mixture, n, size, count)
        title = f"mixture {n}x{size} rank {count}"
        yield Case(title, make, by_moments, peers, distance, lambda a, b: a <= 1.02 * b, 1, SEEDS)
