"""`KnowledgeBase` on the test facts of standard graphs: ``python -m benchmarks.knowledge [names]``.

The options were chosen on the validation facts. Ranks are filtered by all three splits, and a fact
with an entity that training lacks counts as a miss.
"""

import sys
import time
from typing import Any

import numpy as np
import pandas as pd

from benchmarks import inputs

OPTIONS: dict[str, dict[str, Any]] = {
    "umls": {},
    "kinship": {},
    "wn18rr": {
        "rank": 25,
        "n3": 0.1,
        "batch_size": 512,
        "learning_rate": 0.5,
        "tol": 0,
        "max_iter": 50,
    },
}


def splits(name: str) -> list[Any]:
    """Return a graph's training, validation and test facts, as arrays of strings."""
    files = (f"knowledge_graphs/{name}/{part}.txt.gz" for part in ("train", "valid", "test"))
    tables = (pd.read_csv(inputs.data_file(f), sep="\t", header=None, dtype=str) for f in files)
    return [table.to_numpy() for table in tables]


if __name__ == "__main__":
    from polyad.estimators import KnowledgeBase

    for name in sys.argv[1:] or OPTIONS:
        train, validation, test = splits(name)
        began, base = time.process_time(), KnowledgeBase(**OPTIONS[name]).fit(train)
        print(f"{name}: {base.n_iter_} epochs, {time.process_time() - began:.1f} s of CPU")
        for part, asked, known in [("validation", validation, test), ("test", test, validation)]:
            ranks = base.ranks(asked, known)
            hits = f"hits@1 {np.mean(ranks <= 1):.3f}, hits@10 {np.mean(ranks <= 10):.3f}"
            print(f"  {part}: MRR {np.mean(1 / ranks):.4f}, {hits}", flush=True)
