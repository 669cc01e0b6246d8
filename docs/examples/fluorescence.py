"""Resolve the spectra and concentrations of three amino acids from five fluorescence landscapes.

The data is claus.mat of the N-way Toolbox, by R. Bro and C. A. Andersson; there is a copy in
https://github.com/andrewssobral/nway. Samples 1 to 3 are pure, and 4 and 5 are mixtures.

    python docs/examples/fluorescence.py claus.mat [plot.png]
"""

import sys

import numpy as np
from matplotlib.figure import Figure
from scipy.io import loadmat

import polyad as pa

NAMES = ["tryptophan", "tyrosine", "phenylalanine"]


def main(data_path, plot_path=None):
    """Return the fit's error, each acid's peaks in nm, and the mixtures' molar concentrations."""
    file = loadmat(data_path, squeeze_me=True)
    emission, excitation, known = file["EmAx"] * 1.0, file["ExAx"] * 1.0, file["y"]

    # Rayleigh scatter lies where the two wavelengths meet, and is not trilinear.
    scatter = abs(emission[:, None] - excitation) <= 10
    fit = pa.cp(np.where(scatter, np.nan, file["X"]), 3, constraints=pa.NonNegative())

    # Each pure sample names one component, and gives its units.
    order = fit.model.factors[0][:3].argmax(axis=1)
    scores, emitted, absorbed = (factor[:, order] for factor in fit.model.factors)
    found = scores * known.diagonal() / scores.diagonal()

    if plot_path:
        figure = Figure(figsize=(11, 3.4), layout="constrained")
        left, middle, right = figure.subplots(1, 3)
        left.plot(excitation, absorbed)
        left.set(xlabel="Excitation, nm", ylabel="Spectrum, at unit norm")
        middle.plot(emission, emitted, label=NAMES)
        middle.set(xlabel="Emission, nm")
        middle.legend()
        right.axline((1, 1), (10, 10), color="0.8")
        right.loglog(known[3:] * 1e6, found[3:] * 1e6, "o")
        right.set(xlabel="True concentration, µM", ylabel="Found in the mixtures, µM")
        figure.savefig(plot_path)

    peaks = np.stack([excitation[absorbed.argmax(axis=0)], emission[emitted.argmax(axis=0)]], 1)
    return {
        "error": fit.error,
        "peaks": dict(zip(NAMES, peaks.tolist(), strict=True)),
        "concentrations": found[3:],
        "true concentrations": known[3:],
    }


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    for name, value in main(sys.argv[1], (*sys.argv, "fluorescence.png")[2]).items():
        print(f"{name}: {value}")
