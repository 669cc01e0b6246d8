"""Predict film ratings, with and without the month, and suggest films to a new user.

Run ``python docs/examples/recommender.py ratings.csv [plot.png]``, with ``movies.csv`` beside it.
Both are in MovieLens "latest-small", https://grouplens.org/datasets/movielens/ (Harper and Konstan,
2015), which is free for research but not for commercial use.
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from polyad.estimators import Recommender

COLUMNS = ["userId", "title", "month"]
NEWCOMER = {
    "Toy Story (1995)": 5.0,
    "Lion King, The (1994)": 5.0,
    "Beauty and the Beast (1991)": 5.0,
    "Aladdin (1992)": 5.0,
    "Pulp Fiction (1994)": 1.0,
    "Fight Club (1999)": 1.0,
    "Reservoir Dogs (1992)": 1.0,
    "Clockwork Orange, A (1971)": 1.0,
}


def main(data_path, plot_path=None):
    """Return each model's RMSE on a tenth of the ratings, and what two new users should see."""
    path = Path(data_path)
    films = pd.read_csv(path.with_name(path.name.replace("ratings", "movies")))
    table = pd.read_csv(path).merge(films, on="movieId")
    table["month"] = table["timestamp"].to_numpy().astype("M8[s]").astype("M8[M]")
    hidden = np.random.default_rng(0).permutation(len(table)) % 10 == 0
    train, test = table[~hidden], table[hidden]

    # Each model chooses its penalties on a part of the training ratings.
    plain = Recommender().fit(train[COLUMNS[:2]], train["rating"])
    model = Recommender(time="month").fit(train[COLUMNS], train["rating"])
    guesses = {
        "mean rating": train["rating"].mean(),
        "user × film": plain.predict(test[COLUMNS[:2]]),
        "user × film × month": model.predict(test[COLUMNS]),
    }
    squares = pd.DataFrame({name: (test["rating"] - each) ** 2 for name, each in guesses.items()})

    now = table["month"].max()
    rated = pd.DataFrame({"userId": -1, "title": list(NEWCOMER), "month": now})
    wider = model.fold_in(rated, list(NEWCOMER.values()))
    found = wider.recommend(pd.DataFrame({"userId": [-1, -2], "month": now}), k=8)
    # So few ratings leave the favourites on top, but they do move the films that are like them.
    others = pd.DataFrame({"userId": -1, "title": np.setdiff1d(model.ids_[1], list(NEWCOMER))})
    others["month"] = now
    shifts = pd.Series(wider.predict(others) - model.predict(others), others["title"]).sort_values()

    figure = Figure(figsize=(12, 4), layout="constrained")
    left, right = figure.subplots(1, 2)
    counts = test["title"].map(train["title"].value_counts()).fillna(0)
    names = ["0", "1-3", "4-10", "11-30", "31-100", ">100"]
    groups = pd.cut(counts, [-1, 0, 3, 10, 30, 100, np.inf], labels=names)
    for name, errors in np.sqrt(squares.groupby(groups, observed=False).mean()).items():
        left.plot(names, errors, "o-", label=f"{name}: {squares[name].mean() ** 0.5:.3f}")
    left.set(xlabel="the film's training ratings", ylabel="test RMSE")
    left.legend()
    moved = pd.concat([shifts[:6], shifts[-6:]]) - shifts.median()
    right.barh([title[:40] for title in moved.index], moved)
    right.set(xlabel="shift in prediction, less the median", title="Likes cartoons, not violence")
    if plot_path:
        figure.savefig(plot_path)
    return {
        "rmse": np.sqrt(squares.mean()).to_dict(),
        "for the newcomer": found.ids[0].tolist(),
        "for a stranger": found.ids[1].tolist(),
        "raised most": shifts.index[-6:].tolist(),
        "lowered most": shifts.index[:6].tolist(),
    }


if __name__ == "__main__":
    print(main(*sys.argv[1:]))
