"""A fit of simulated fluorescence data, checked against what was simulated."""

import numpy as np

from polyad.methods.cp.api import cp
from polyad.models.cp import CPTensor

_PEAKS = {"A": (280, 355), "B": (272, 310), "C": (255, 285)}  # Excitation and emission, nm.
_SAMPLES, _NOISE = 12, 0.02


def run_demo() -> int:
    """Simulate mixtures of three fluorophores, fit them, and print what was recovered."""
    generator = np.random.default_rng(0)
    excitation, emission = np.arange(240, 301), np.arange(250, 451)
    peaks = np.array(list(_PEAKS.values()))
    amounts = generator.uniform(size=(_SAMPLES, len(peaks)))
    emitted = np.exp(-(((emission[:, None] - peaks[:, 1]) / 28) ** 2))
    absorbed = np.exp(-(((excitation[:, None] - peaks[:, 0]) / 14) ** 2))
    clean = CPTensor(None, (amounts, emitted, absorbed)).to_dense()
    noise = _NOISE * np.sqrt(np.mean(clean**2)) * generator.standard_normal(clean.shape)

    print(
        f"Simulated data, not measured: {_SAMPLES} mixtures of {len(peaks)} fluorophores, "
        f"with {_NOISE:.0%} noise.\n"
    )
    fit = cp(clean + noise, len(peaks))
    print(fit, end="\n\n")
    scores, emitted, absorbed = fit.model.factors
    correlations = np.corrcoef(amounts.T, scores.T)[: len(peaks), len(peaks) :]
    print("fluorophore  true peak, nm  found peak, nm  correlation of scores with true amounts")
    for (name, true), row in zip(_PEAKS.items(), correlations, strict=True):
        at = row.argmax()
        found = excitation[absorbed[:, at].argmax()], emission[emitted[:, at].argmax()]
        print(f"{name:<12} {true[0]}/{true[1]:<10} {found[0]}/{found[1]:<11} {row[at]:.5f}")
    return 0
