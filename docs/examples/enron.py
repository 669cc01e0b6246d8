"""Find groups of Enron staff who wrote to each other, and when, by sparse non-negative CP.

Run ``python docs/examples/enron.py enron_monthly.tns.gz [plot.png]``. Each line of the file is a
sender, a receiver and a month from November 1998, all numbered from 1, and a count of messages.
The messages are published as ``enronEmails`` in the CRAN package networkDynamicData, and come from
Priebe, Conroy, Marchette and Park, "Scan Statistics on Enron Graphs", 2005.
"""

import sys

import numpy as np
from matplotlib.figure import Figure

import polyad as pa


def main(data_path, plot_path=None):
    """Return the co-clusters' sizes and peaks, and their share of the cells and of the messages."""
    table = np.loadtxt(data_path, dtype=int)
    shape = tuple(table[:, :3].max(axis=0))
    table = table[table[:, 0] != table[:, 1]]  # Notes to oneself link nobody.
    coords, messages = table[:, :3] - 1, table[:, 3]

    # Logarithms keep one busy pair from taking a whole component.
    tensor = pa.SparseTensor(coords, np.log1p(messages), shape)
    few = [pa.NonNegative(), pa.L1(0.01)]
    fit = pa.cp(tensor, 4, constraints={0: few, 1: few, 2: pa.NonNegative()}, starts=5)

    # A co-cluster is the senders, receivers and months that a component does not set to zero.
    senders, receivers, months = fit.model.factors
    inside = np.einsum("ir,jr,kr->ijk", senders > 0, receivers > 0, months > 0)
    dates = np.datetime64("1998-11") + np.arange(shape[2])
    if plot_path:
        figure = Figure(figsize=(11, 6), layout="constrained")
        grid = figure.subplots(4, 3, sharex="col")
        for r, row in enumerate(grid):
            row[0].vlines(range(shape[0]), 0, senders[:, r], f"C{r}")
            row[1].vlines(range(shape[1]), 0, receivers[:, r], f"C{r}")
            row[2].plot(dates, months[:, r], f"C{r}")
            row[0].set_ylabel(f"co-cluster {r + 1}")
        for axes, name in zip(grid[-1], ("sender", "receiver", "month"), strict=True):
            axes.set_xlabel(name)
        grid[-1, 2].tick_params(axis="x", rotation=45)
        figure.savefig(plot_path)
    return {
        "senders": np.count_nonzero(senders, axis=0).tolist(),
        "receivers": np.count_nonzero(receivers, axis=0).tolist(),
        "peaks": dates[months.argmax(axis=0)].astype(str).tolist(),
        "share_of_cells": float(inside.mean()),
        "share_of_messages": float(messages[inside[*coords.T]].sum() / messages.sum()),
    }


if __name__ == "__main__":
    print(main(*sys.argv[1:]))
