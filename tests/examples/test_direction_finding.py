import runpy
from pathlib import Path

SCRIPT = Path(__file__).parents[2] / "docs/examples/direction_finding.py"


def test_within_a_decibel_of_the_bound(tmp_path):
    figures = runpy.run_path(str(SCRIPT))["main"](None, tmp_path / "plot.png", levels=[30])
    assert abs(figures["above the bound, dB"][0]) < 1
    assert figures["symbol error rate"][0] == 0
    assert (tmp_path / "plot.png").exists()
