"""Recover the classes of a primary school from who met whom, by sparse non-negative CP.

Run ``python docs/examples/school.py primaryschool.csv.gz [plot.png]``. The contacts are published
by the SocioPatterns collaboration at www.sociopatterns.org, under CC BY-NC-SA 3.0; see Stehlé et
al., PLoS ONE 6, e23176, 2011. The classes in the file only score the result.
"""

import sys

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from scipy.optimize import linear_sum_assignment

import polyad as pa


def main(data_path, plot_path=None):
    """Return the share of pupils, in all and by class, who are put in their class's component."""
    contacts = pd.read_csv(data_path, sep="\t", names=["t", "i", "j", "ci", "cj"])
    _, first, people = np.unique(contacts[["i", "j"]], return_index=True, return_inverse=True)
    classes = contacts[["ci", "cj"]].to_numpy().ravel()[first]
    periods = np.unique(contacts.t // 780, return_inverse=True)[1]

    # An entry is 1 if two people met within a period of 13 minutes.
    met = np.unique(np.column_stack([people, periods]), axis=0)
    met = np.vstack([met, met[:, [1, 0, 2]]])
    tensor = pa.SparseTensor(met, np.ones(len(met)), tuple(met.max(axis=0) + 1))

    # Three components beyond the ten classes leave room for the breaks, when classes mix.
    few = [pa.NonNegative(), pa.L1(0.001)]
    fit = pa.cp(tensor, 13, constraints={0: few, 1: few, 2: pa.NonNegative()}, starts=5, tol=1e-6)
    membership = (fit.model.factors[0] + fit.model.factors[1]) / 2

    pupils = classes != "Teachers"
    table = pd.crosstab(classes[pupils], membership[pupils].argmax(axis=1))
    rows, columns = linear_sum_assignment(table, maximize=True)
    right = pd.Series(table.to_numpy()[rows, columns], table.index[rows])
    if plot_path:
        matched = list(table.columns[columns])
        order = matched + [r for r in range(13) if r not in matched]
        names, sizes = np.unique(classes, return_counts=True)
        figure = Figure(figsize=(11, 4), layout="constrained")
        left, beside = figure.subplots(1, 2, sharey=True, width_ratios=[2, 1])
        style = {"aspect": "auto", "cmap": "Blues", "interpolation": "none"}
        left.imshow(membership[classes.argsort()][:, order].T, **style)
        left.set_xticks(sizes.cumsum() - sizes / 2, names)
        left.set(xlabel="people, by true class", ylabel="component", title="Membership")
        beside.imshow(fit.model.factors[2][:, order].T, **style)
        beside.set(xlabel="period, over two school days", title="Activity")
        figure.savefig(plot_path)
    return {
        "accuracy": float(right.sum() / pupils.sum()),
        "by_class": (right / table.sum(axis=1)).round(3).to_dict(),
        "share_of_zeros": float(np.mean(membership == 0)),
    }


if __name__ == "__main__":
    print(main(*sys.argv[1:]))
