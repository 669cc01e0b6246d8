import runpy
from pathlib import Path

from numpy.testing import assert_allclose

SCRIPT = Path(__file__).parents[2] / "docs/examples/fluorescence.py"


def test_spectra_and_concentrations(real_data, tmp_path):
    main = runpy.run_path(str(SCRIPT))["main"]
    figures = main(real_data / "chemometrics/claus.mat", tmp_path / "plot.png")
    assert figures["error"] < 0.02  # With the scatter, no model of rank 3 gets below 0.025.
    assert_allclose(list(figures["peaks"].values()), [[276, 358], [274, 305], [256, 286]], atol=4)
    misses = abs(figures["concentrations"] / figures["true concentrations"] - 1)
    assert (misses < [0.04, 0.04, 0.2]).all()  # Phenylalanine comes out 11% and 15% high.
    assert (tmp_path / "plot.png").exists()
