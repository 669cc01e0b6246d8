import runpy
from pathlib import Path

main = runpy.run_path(str(Path(__file__).parents[2] / "docs/examples/enron.py"))["main"]


def test_small_groups_hold_much_of_the_mail(real_data, tmp_path):
    figures = main(real_data / "sparse/enron_monthly.tns.gz", tmp_path / "plot.png")
    assert all(3 <= size <= 30 for size in figures["senders"] + figures["receivers"])
    assert figures["share_of_cells"] < 0.025
    assert figures["share_of_messages"] > 0.4
    assert "2001-10" in figures["peaks"]
    assert (tmp_path / "plot.png").stat().st_size > 10_000
