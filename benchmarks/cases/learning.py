"""Learners on ratings, triples and sparse features. Errors are on samples that no fit has seen."""

import functools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from benchmarks.case import Case
from benchmarks.platform import Platform


def movielens() -> tuple[Any, Any, Any]:
    import pandas as pd

    from benchmarks import ratings

    *seen, test = ratings.split()
    return pd.concat(seen), test, ratings.TUNED


def planted_ratings(count: int) -> tuple[Any, Any, Any]:
    """Return ratings of rank 4 that drift over 12 months, and the baseline's rank and ridges."""
    import pandas as pd

    rng, sizes = np.random.default_rng(0), (count // 100, count // 200, 12)
    ids = rng.integers(sizes, size=(count, 3))
    users, items = (0.6 * rng.normal(size=(size, 4)) for size in sizes[:2])
    months = 1 + 0.5 * np.sin(np.arange(12)[:, None] / 2 + np.arange(4))
    clean = 3 + np.vecdot(users[ids[:, 0]] * items[ids[:, 1]], months[ids[:, 2]])
    table = pd.DataFrame(ids, columns=["user", "item", "month"])
    table["rating"] = np.clip(clean + 0.5 * rng.normal(size=count), 0.5, 5)
    # The true rank, and the noise's variance over the factors'. There are no biases to find.
    return table[count // 10 :], table[: count // 10], (4, 1, 100)


def recommender(options: dict[str, Any], problem: Any, platform: Platform) -> Callable[[], Any]:
    from polyad.estimators import Recommender

    (train, test, _), columns = problem, ["user", "item", "month"]
    model = Recommender(time="month", **options)
    return lambda: model.fit(train[columns], train["rating"]).predict(test[columns])


def factorization(problem: Any, platform: Platform) -> Callable[[], Any]:
    from benchmarks import ratings

    return lambda: ratings.factorization(*problem[:2], *problem[2])


def rating_error(problem: Any, answer: Any) -> float:
    return float(np.sqrt(np.mean((problem[1]["rating"].to_numpy() - answer) ** 2)))


def umls() -> tuple[Any, Any, dict[str, Any]]:
    from benchmarks import knowledge

    train, *rest = knowledge.splits("umls")
    facts = np.concat([train, *rest])
    ends = np.unique(facts[:, ::2], return_inverse=True)[1].reshape(-1, 2)
    facts = np.insert(ends, 1, np.unique(facts[:, 1], return_inverse=True)[1], axis=1)
    options = {"rank": 64, "n3": 0.01, "batch_size": 256, "learning_rate": 0.1, "max_iter": 20}
    return facts[: len(train)], facts[len(train) :], options


def families(size: int) -> tuple[Any, Any, dict[str, Any]]:
    """Return facts of families of four: one relation within each, and one between pairs of them."""
    heads, relations, members = np.indices((size, 2, 4)).reshape(3, -1)
    facts = np.stack([heads, relations, (heads // 4 ^ relations) * 4 + members], axis=1)
    facts = np.random.default_rng(0).permutation(facts)
    options = {"rank": 16, "n3": 0.01, "batch_size": 512, "learning_rate": 0.5, "max_iter": 2}
    return facts[500:], facts[:500], options


def inverses(facts: Any, count: int) -> Any:
    return np.concat([facts, facts[:, ::-1] + (0, count, 0)])


def knowledge_base(problem: Any, platform: Platform) -> Callable[[], Any]:
    from polyad.estimators import KnowledgeBase

    def call() -> Any:
        base = KnowledgeBase(tol=0, **problem[2]).fit(problem[0])
        return [table.view(np.complex64) for table in (base.tail_factor_, base.relation_factor_)]

    return call


def torch_complex(problem: Any, platform: Platform) -> Callable[[], Any]:
    """Train the same model for the same epochs, by autograd on the full softmax."""
    import torch

    train, _, options = problem
    size, count = train[:, ::2].max() + 1, train[:, 1].max() + 1
    facts = torch.from_numpy(inverses(train, count))

    def call() -> Any:
        torch.manual_seed(0)
        shapes = ((n, options["rank"], 2) for n in (size, 2 * count))
        tables = [(1e-3 * torch.randn(shape)).requires_grad_() for shape in shapes]
        optimiser = torch.optim.Adagrad(tables, options["learning_rate"])
        for _ in range(options["max_iter"]):
            for batch in facts[torch.randperm(len(facts))].split(options["batch_size"]):
                rows = [tables[at % 2][batch[:, at]] for at in range(3)]
                queries = torch.view_as_complex(rows[0]) * torch.view_as_complex(rows[1])
                scores = torch.view_as_real(queries).flatten(1) @ tables[0].flatten(1).T
                loss = torch.nn.functional.cross_entropy(scores, batch[:, 2], reduction="sum")
                penalty = sum((each.square().sum(-1) ** 1.5).sum() for each in rows)
                optimiser.zero_grad()
                (loss + options["n3"] * penalty).backward()
                optimiser.step()
        return [torch.view_as_complex(table.detach()).numpy() for table in tables]

    return call


def rank_error(problem: Any, answer: Any) -> float:
    """Return one minus the filtered mean reciprocal rank."""
    entities, relations = answer
    train, test = (inverses(facts, len(relations) // 2) for facts in problem[:2])
    true, reciprocals = np.concat([train, test]), []
    for head, relation, tail in test:
        scores = (entities.conj() @ (entities[head] * relations[relation])).real
        rivals = np.delete(scores, true[(true[:, 0] == head) & (true[:, 1] == relation), 2])
        reciprocals.append(1 / (1 + np.sum(~(rivals < scores[tail]))))
    return float(1 - np.mean(reciprocals))


def interaction(count: int, levels: int, classes: bool) -> tuple[Any, Any, Any, Any]:
    """Return indicators of two categories, and a noisy target that is their product of rank 2."""
    from sklearn.preprocessing import OneHotEncoder

    rng = np.random.default_rng(0)
    ids, factors = rng.integers(levels, size=(count, 2)), rng.normal(size=(2, levels, 2))
    y = np.vecdot(factors[0, ids[:, 0]], factors[1, ids[:, 1]]) + 0.2 * rng.normal(size=count)
    X, y, cut = OneHotEncoder().fit_transform(ids), y > 0 if classes else y, count // 5
    return X[cut:], y[cut:], X[:cut], y[:cut]


def machine(name: str, problem: Any, platform: Platform) -> Callable[[], Any]:
    from polyad import estimators

    return lambda: getattr(estimators, name)().fit(*problem[:2]).predict(problem[2])


def network(problem: Any, platform: Platform) -> Callable[[], Any]:
    from sklearn.neural_network import MLPClassifier, MLPRegressor

    kind = MLPClassifier if problem[1].dtype == bool else MLPRegressor
    model = kind(learning_rate_init=0.01, early_stopping=True, random_state=0)
    return lambda: model.fit(*problem[:2]).predict(problem[2])


def target_error(problem: Any, answer: Any) -> float:
    """Return the share of wrong classes, or the RMSE."""
    y = problem[3]
    return float(np.mean(y != answer) if y.dtype == bool else np.sqrt(np.mean((y - answer) ** 2)))


def cases(platform: Platform) -> Iterator[Case]:
    if platform.backend != "numpy":
        return
    partial, given = functools.partial, {"ridge": 13.0, "context_ridge": 0.3}
    for name, make, options, more in [
        ("MovieLens", movielens, {}, {"polyad, penalties given": partial(recommender, given)}),
        ("500k planted", partial(planted_ratings, 500_000), {"rank": 4}, {}),
    ]:
        ours, peers = partial(recommender, options), {"NumPy ALS, tuned before": factorization}
        yield Case(f"learning ratings {name}", make, ours, peers | more, rating_error, float.__le__)
    for name, make in [("UMLS", umls), ("6400 planted entities", partial(families, 6400))]:
        yield Case(
            f"learning triples {name}",
            make,
            knowledge_base,
            {"torch, full softmax": torch_complex},
            rank_error,
            lambda ours, theirs: ours <= theirs + 0.01,
            dtype="float32",
        )
    for name in (
        "FactorizationMachineRegressor",
        "FactorizationMachineClassifier",
        "MultilinearClassifier",
    ):
        for count, levels in [(4000, 30), (40_000, 300)]:
            yield Case(
                f"learning features {name} {count}x{2 * levels}",
                partial(interaction, count, levels, name.endswith("Classifier")),
                partial(machine, name),
                {"scikit-learn MLP": network},
                target_error,
                lambda ours, theirs: ours <= theirs * 1.02,
            )
