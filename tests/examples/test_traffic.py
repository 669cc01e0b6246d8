import runpy
from pathlib import Path

main = runpy.run_path(str(Path(__file__).parents[2] / "docs/examples/traffic.py"))["main"]


def test_the_errors_are_near_the_published_ones(real_data, tmp_path):
    figures = main(real_data / "traffic/birmingham/tensor.mat", tmp_path / "plot.png")
    assert figures["entries"]["hidden"] == 14150  # So the mask is the published one.
    for gaps, (mape, rmse) in {"entries": (0.0770, 25.57), "days": (0.1216, 74.29)}.items():
        assert figures[gaps]["mape"] < mape
        assert figures[gaps]["rmse"] < 1.06 * rmse
    assert (tmp_path / "plot.png").stat().st_size > 10_000
