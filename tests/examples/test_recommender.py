import runpy
from pathlib import Path

import pandas as pd

from benchmarks import ratings

SCRIPT = Path(__file__).parents[2] / "docs/examples/recommender.py"


def test_context_beats_a_tuned_factorisation(real_data, tmp_path):
    main = runpy.run_path(str(SCRIPT))["main"]
    figures = main(real_data / "ratings/ratings.csv.gz", tmp_path / "plot.png")
    *seen, test = ratings.split()  # The same test ratings.
    baseline = ratings.rmse(test, ratings.factorization(pd.concat(seen), test, *ratings.TUNED))
    errors = figures["rmse"]
    assert errors["user × film × month"] < min(baseline, errors["user × film"])
    assert max(baseline, errors["user × film"]) < 0.85 * errors["mean rating"]
    assert figures["for the newcomer"] != figures["for a stranger"]
    films = pd.read_csv(real_data / "ratings/movies.csv.gz")
    mild = set(films["title"][films["genres"].str.contains("Children|Romance")])
    assert len(mild & set(figures["raised most"])) > len(mild & set(figures["lowered most"])) + 1
    assert (tmp_path / "plot.png").stat().st_size > 10_000
