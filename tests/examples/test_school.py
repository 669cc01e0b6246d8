import runpy
from pathlib import Path

main = runpy.run_path(str(Path(__file__).parents[2] / "docs/examples/school.py"))["main"]


def test_the_ten_classes_are_recovered(real_data, tmp_path):
    figures = main(real_data / "sparse/primaryschool.csv.gz", tmp_path / "plot.png")
    assert len(figures["by_class"]) == 10
    assert min(figures["by_class"].values()) > 0.85
    assert figures["accuracy"] > 0.95
    assert figures["share_of_zeros"] > 0.7
    assert (tmp_path / "plot.png").stat().st_size > 10_000
