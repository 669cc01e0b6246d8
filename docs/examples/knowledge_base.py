"""Infer the missing facts of a knowledge base, with three scores.

Run ``python docs/examples/knowledge_base.py folder [plot.png]``. The folder holds ``train.txt``,
``valid.txt`` and ``test.txt``, which may be compressed: unpack ``umls.tar.gz`` (McCray's medical
ontology) or ``kinship.tar.gz`` (Denham's Alyawarra kin terms) from
https://github.com/TimDettmers/ConvE (Dettmers et al., 2018).
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from polyad.estimators import KnowledgeBase

RANKS = {"complex": (16, 64), "cp": (32, 128), "rescal": (8, 24)}


def read(folder, part):
    """Return a table of head, relation and tail."""
    for path in sorted(Path(folder).glob(f"{part}.txt*")):
        return pd.read_csv(path, sep="\t", header=None, dtype=str).to_numpy()
    raise FileNotFoundError(f"{folder} holds no {part}.txt")


def main(data_path, plot_path=None):
    """Return each score's filtered MRR on the test facts, and the answers to one question."""
    train, validation, test = (read(data_path, part) for part in ("train", "valid", "test"))
    figure = Figure(figsize=(11, 4), layout="constrained")
    left, right = figure.subplots(1, 2)
    best, mrr, places = {}, {}, np.arange(1, 21)
    for model, choices in RANKS.items():
        fits = (KnowledgeBase(rank, model=model).fit(train) for rank in choices)
        best[model] = max(fits, key=lambda base: base.score(validation))
        ranks = best[model].ranks(test, known=validation).ravel()
        mrr[model] = float(np.mean(1 / ranks))
        label = f"{model}, rank {best[model].rank}: MRR {mrr[model]:.3f}"
        left.plot(places, np.mean(ranks[:, None] <= places, axis=0), ".-", label=label)
    left.set(xlabel="k", ylabel="test answers among the best k", xticks=[1, 5, 10, 15, 20])
    left.legend()

    # Ask for the tails of the head and relation that has most of them hidden from training.
    hidden = pd.DataFrame(np.concatenate([validation, test])).groupby([0, 1])[2]
    question = hidden.size().idxmax()
    (tails,), (scores,) = best["complex"].top_tails([question], k=12)
    true = np.isin(tails, hidden.get_group(question))
    right.barh(tails[::-1], scores[::-1], color=np.where(true, "C0", "0.75")[::-1])
    right.set(title="{}\n{} …".format(*question), xlabel="score (blue: a hidden true fact)")
    if plot_path:
        figure.savefig(plot_path)
    return {
        "mrr": mrr,
        "question": question,
        "answers": dict(zip(tails, true.tolist(), strict=True)),
    }


if __name__ == "__main__":
    print(main(*sys.argv[1:]))
