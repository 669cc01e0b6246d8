"""Find the directions of three radio sources, and separate their signals, with no training data.

A 5 x 4 array of antennas, half a wavelength apart, takes 30 snapshots. They form a complex CP model
whose first two factors are Vandermonde. The data is simulated, so there is no file to give.
From 0 dB up the error is within a decibel of the Cramér-Rao bound.

    python docs/examples/direction_finding.py [plot.png]
"""

import sys

import numpy as np
from matplotlib.figure import Figure

import polyad as pa

ROWS, COLUMNS, SNAPSHOTS = 5, 4, 30
DIRECTIONS = np.radians([[20.0, 45.0, 110.0], [30.0, 50.0, 40.0]])  # Azimuths; zenith angles.
LEVELS = [0, 10, 20, 30]  # Each source's power over the noise at one antenna, in dB.


def steering(directions):
    """Return each antenna's response to each source, as (antennas, sources)."""
    azimuth, zenith = directions
    row, column = np.indices((ROWS, COLUMNS)).reshape(2, -1, 1)
    return np.exp(1j * np.pi * np.sin(zenith) * (row * np.cos(azimuth) + column * np.sin(azimuth)))


def estimate(snapshots):
    """Return the directions, by rising azimuth, and the signals."""
    wave = pa.Vandermonde(undamped=True)
    fit = pa.cp(snapshots.reshape(ROWS, COLUMNS, -1), 3, constraints={0: wave, 1: wave})
    x, y = (np.angle(fit.parameters[mode]) / np.pi for mode in (0, 1))
    directions = np.array([np.arctan2(y, x), np.arcsin(np.minimum(np.hypot(x, y), 1))])
    order = directions[0].argsort()
    return directions[:, order], (fit.model.factors[2] * fit.model.weights)[:, order]


def bound(signals):
    """Return the Cramér-Rao bound on the mean squared angle, at unit noise and unknown signals."""
    # The Fisher information comes from the derivative by each real unknown. It uses no polyad.
    steps = 1e-6 * np.eye(DIRECTIONS.size).reshape(-1, *DIRECTIONS.shape)
    turns = [(steering(DIRECTIONS + h) - steering(DIRECTIONS - h)) / 2e-6 for h in steps]
    by_angle = np.stack([(turn @ signals.T).ravel() for turn in turns], axis=1)
    by_signal = np.kron(steering(DIRECTIONS), np.eye(SNAPSHOTS))
    jacobian = np.hstack([by_angle, by_signal, 1j * by_signal])
    information = 2 * (jacobian.conj().T @ jacobian).real
    return np.linalg.inv(information).diagonal()[: DIRECTIONS.size].mean()


def main(data_path=None, plot_path=None, trials=100, levels=LEVELS):
    """Return, for each noise level, the angles' error, its bound, and the symbols' error rate."""
    rng = np.random.default_rng(0)
    signals = np.exp(1j * np.pi / 4 * rng.choice([1, 3, 5, 7], (SNAPSHOTS, 3)))  # QPSK.
    clean, powers = steering(DIRECTIONS) @ signals.T, 10 ** (-np.array(levels) / 10)
    errors, wrong = np.zeros((2, len(levels)))
    for at, power in enumerate(powers):
        for _ in range(trials):
            noise = rng.normal(size=(*clean.shape, 2)) @ [1, 1j] * np.sqrt(power / 2)
            directions, separated = estimate(clean + noise)
            errors[at] += np.mean((directions - DIRECTIONS) ** 2) / trials
            wrong[at] += np.mean(abs(np.angle(separated / signals)) > np.pi / 4) / trials
    errors, bounds = np.degrees(np.sqrt([errors, bound(signals) * powers]))

    if plot_path:
        figure = Figure(figsize=(8.5, 3.6), layout="constrained")
        left, right = figure.subplots(1, 2)
        left.semilogy(levels, bounds, color="0.5", label="Cramér-Rao bound")
        left.semilogy(levels, errors, "o", label="CP with Vandermonde factors")
        left.set(xlabel="Signal to noise, dB", ylabel="Root-mean-square error, degrees")
        left.legend()
        mixed = (clean + noise)[-1]
        right.plot(mixed.real, mixed.imag, "x", color="0.6", label="One antenna")
        right.plot(separated.real.ravel(), separated.imag.ravel(), ".", label="Separated")
        right.set(xlabel="In phase", ylabel="Quadrature", title=f"{levels[-1]} dB", aspect=1)
        right.legend(loc="upper left", bbox_to_anchor=(1, 1))
        figure.savefig(plot_path)

    return {
        "signal to noise, dB": levels,
        "error, degrees": errors,
        "bound, degrees": bounds,
        "above the bound, dB": 20 * np.log10(errors / bounds),
        "symbol error rate": wrong,
    }


if __name__ == "__main__":
    for name, value in main(None, (*sys.argv, "direction_finding.png")[1]).items():
        print(f"{name}: {value}")
