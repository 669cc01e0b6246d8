"""Fill the gaps in the counts of cars in 30 car parks, and compare with published errors.

Run ``python docs/examples/traffic.py tensor.mat [plot.png]``, with the ``tensor.mat`` of
``datasets/Birmingham-data-set`` in https://github.com/xinychen/transdim, which Xinyu Chen and Lijun
Sun made from the UCI set "Parking Birmingham". The masks, rank and published errors are those of
that project's notebook on Bayesian Gaussian CP, ``imputer/BGCP.ipynb``.
"""

import sys
import warnings

import numpy as np
from matplotlib.figure import Figure
from scipy.io import loadmat

import polyad as pa

RANK = 20
# The MAPE and RMSE with 40% of the entries, or of the days, hidden.
PUBLISHED = {"entries": (0.0770, 25.57), "days": (0.1216, 74.29)}


def fill_entries(data, seen):
    """Complete a tensor with scattered gaps. The penalty is chosen on some of the seen entries."""
    return pa.complete(data, RANK, mask=seen).model.to_dense()


def fill_days(data, seen):
    """Complete a tensor that lacks whole days, so the penalty is chosen on whole seen days."""

    def fill(ridge, mask):
        # A strong penalty removes components, as it is meant to.
        with warnings.catch_warnings(action="ignore", category=pa.DegeneracyWarning):
            fit = pa.cp(data, RANK, mask=mask, constraints=pa.Ridge(ridge), tol=1e-4)
        return fit.model.to_dense()

    held = seen & (np.random.default_rng(0).random((*data.shape[:2], 1)) < 0.15)
    ridges = [1e-3, 3e-4, 1e-4, 3e-5]
    errors = [np.linalg.norm((fill(ridge, seen & ~held) - data)[held]) for ridge in ridges]
    return fill(ridges[np.argmin(errors)], seen)


def main(data_path, plot_path=None):
    """Return the errors on the hidden entries, beside the published ones, for each kind of gap."""
    whole = loadmat(data_path)["tensor"].astype(float)  # Place, day and time of day.
    recorded = whole.any(axis=(0, 2))
    truth = whole[:, recorded]
    figure = Figure(figsize=(11, 5), layout="constrained")
    results = {}
    tasks = [("entries", whole.shape, fill_entries), ("days", (*whole.shape[:2], 1), fill_days)]
    for axes, (gaps, shape, fill) in zip(figure.subplots(2), tasks, strict=True):
        kept = np.random.RandomState(1000).rand(*shape)[:, recorded] > 0.4
        seen, hidden = kept & (truth > 0), ~kept & (truth > 0)  # A zero is a failed reading.

        # The noise of a count grows with it, and square roots even it out.
        guess = fill(np.sqrt(truth), seen) ** 2

        errors = np.abs(guess - truth)[hidden]
        results[gaps] = {
            "hidden": len(errors),
            "mape": float(np.mean(errors / truth[hidden])),
            "rmse": float(np.sqrt(np.mean(errors**2))),
            "published_mape": PUBLISHED[gaps][0],
            "published_rmse": PUBLISHED[gaps][1],
        }
        axes.plot(guess[0, :10].ravel(), color="C0", label="model")
        for mask, colour, name in [(seen, "0.4", "seen"), (hidden, "C1", "hidden")]:
            axes.plot(np.where(mask, truth, np.nan)[0, :10].ravel(), ".", color=colour, label=name)
        title = "RMSE {rmse:.1f}, published {published_rmse:.1f}".format(**results[gaps])
        axes.set(title=f"40% of {gaps} hidden: {title}", ylabel="count")
    axes.set_xlabel("readings at the first place, over ten days")
    figure.legend(*axes.get_legend_handles_labels(), loc="outside right")
    if plot_path:
        figure.savefig(plot_path)
    return results


if __name__ == "__main__":
    print(main(*sys.argv[1:]))
