"""The result of a fit."""

import dataclasses
import math
from collections.abc import Callable, Mapping
from typing import Any, Generic, Self, TypeVar

import numpy as np
from numpy.typing import NDArray

from polyad.backend import Array, backend_of, record, replaced, static
from polyad.engine.markup import html_table
from polyad.errors import FitWarning, Status
from polyad.models.base import Model

M = TypeVar("M", bound=Model)


def _number(value: Any) -> float:
    return float(backend_of(value).detach(value) if hasattr(value, "dtype") else value)


@record
class Fit(Generic[M]):
    """A fitted model, and how it came about. Its repr is a short report.

    Attributes
    ----------
    model : Model
    error : float
        ``‖data − model‖ / ‖data‖``, over the observed entries and with their weights. Where the
        model holds odds, log-odds or the like, go by `loss` instead.
    loss : float
        The loss reached, summed over those entries, in the data's units and without penalties.
        For least squares it is the sum of squared residuals. It is NaN in a callback.
    loss_name : str
    converged : bool
    reason : str
        Why the fit stopped.
    status : Status
        What was warned about, as flags. Under tracing there are only these.
    history : numpy.ndarray
        The error after each iteration.
    seconds : float
    method : str
        What was run.
    warnings : tuple of FitWarning
        What was warned about.
    starts, agreeing : int
        How many starts were asked for, and how many of them reached this fit's objective.
    parameters : dict
        For each mode with a parametric factor, its parameters: such as Vandermonde's generators.
    singular_values : dict, or None
        For the higher-order SVD, all singular values of the data's unfolding, by mode.

    Examples
    --------
    >>> fit = pa.cp(np.ones((4, 3, 2)), rank=1)
    >>> fit.converged, fit.error < 1e-14
    (True, True)
    """

    model: M
    error: float
    converged: bool
    reason: str = static()
    history: NDArray[np.float64]
    seconds: float
    method: str = static()
    warnings: tuple[FitWarning, ...] = static(default=())
    singular_values: Mapping[int, NDArray[np.float64]] | None = None
    scorer: Callable[..., Array] | None = None
    loss: float = math.nan
    loss_name: str = static(default="gaussian")
    starts: int = static(default=1)
    agreeing: int = 1
    parameters: Mapping[int, Array] = dataclasses.field(default_factory=dict)

    def transform(
        self, new_samples: Any, mode: int | str = 0, *, mask: Any = None, weights: Any = None
    ) -> Array:
        """Return the scores of new samples, under the fit's constraints and loss.

        Parameters
        ----------
        new_samples : array
            Like the data but for the size of `mode`, or a single sample without that mode.
        mode : int or str
            The mode of the samples. For a tensor train, the first or the last.
        mask, weights : array, optional
            As in `cp`.

        Returns
        -------
        array of shape (samples, rank)
            The rows that the samples would have in the factor of `mode`.

        Examples
        --------
        >>> fit = pa.cp([[3, 6], [4, 8]], 1)
        >>> fit.transform([[30, 60], [3, np.nan]]).round(6)
        array([[6. ],
               [0.6]])
        """
        if self.scorer is None:
            raise ValueError(
                "this fit cannot transform: it is unfinished, was saved without your functions, "
                "or has a model without scores"
            )
        return self.scorer(self.model, new_samples, mode, mask, weights)

    def _with(self, **fields: Any) -> Self:
        return replaced(self, **fields)

    def _unmeasured(self) -> "Fit[M]":
        """Return the fit with its error marked as still to be measured."""
        return self._with(error=math.nan)

    @property
    def iterations(self) -> int:
        """The number of iterations run."""
        return len(self.history)

    @property
    def status(self) -> Any:
        """What was warned about, as flags."""
        flags = (Status.UNCONVERGED, Status.DEGENERATE, Status.UNOBSERVED)
        kinds = set(map(type, self.warnings))
        return Status(sum(flag for flag in flags if flag.warning in kinds))

    def _facts(self) -> list[tuple[str, str]]:
        """Return the rows of the report."""
        stored, error, count = self.model.n_parameters, _number(self.error), int(self.iterations)
        labels = self.model.labels
        return [
            *([("modes", ", ".join(labels.names))] if labels else []),
            ("method", self.method),
            ("error", f"{error:.6g} (1 - error = {1 - error:.6f})"),
            *[("loss", f"{_number(self.loss):.8g} ({self.loss_name})")]
            * (self.loss_name != "gaussian"),
            ("converged" if self.converged else "stopped", self.reason),
            *[("starts", f"{int(self.agreeing)} of {self.starts} agree")] * (self.starts > 1),
            ("time", f"{_number(self.seconds):.3g} s" + f", {count} iterations" * (count > 0)),
            ("parameters", f"{stored:,}, for {self.model.size:,} entries"),
            *(("warning", str(warning)) for warning in self.warnings),
        ]

    def __repr__(self) -> str:
        return "\n".join([f"Fit of {self.model!r}", *(f"  {k:<11} {v}" for k, v in self._facts())])

    def _repr_html_(self) -> str:
        return html_table(self._facts(), f"Fit of {self.model!r}")
