import runpy
from pathlib import Path

import pytest

SCRIPT = Path(__file__).parents[2] / "docs/examples/knowledge_base.py"


@pytest.mark.parametrize(("graph", "wanted"), [("umls", 0.90), ("kinship", 0.84)])
def test_hidden_facts_rank_first(real_data, tmp_path, graph, wanted):
    main = runpy.run_path(str(SCRIPT))["main"]
    figures = main(real_data / "knowledge_graphs" / graph, tmp_path / "plot.png")
    assert figures["mrr"]["complex"] > wanted
    assert min(figures["mrr"].values()) > wanted - 0.06
    assert sum(list(figures["answers"].values())[:5]) >= 4
    assert (tmp_path / "plot.png").stat().st_size > 10_000
