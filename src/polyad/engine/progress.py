"""The progress bar."""

import sys
import time
import warnings
from typing import Any

_PATIENCE_SECONDS = 1.0


def _someone_is_watching() -> bool:
    return "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())


class Progress:
    """A bar that appears at once, never, or (for None) once a watched fit has run a second."""

    def __init__(self, wanted: bool | None, label: str, total: int) -> None:
        shown = _someone_is_watching() if wanted is None else wanted
        delay = _PATIENCE_SECONDS if wanted is None else 0.0
        self._due = time.perf_counter() + delay if shown else float("inf")
        self._label, self._total = label, total
        self._bar: Any = None

    def update(self, iteration: int, error: float) -> None:
        """Show the state after an iteration."""
        if self._bar is None:
            if time.perf_counter() < self._due:
                return
            with warnings.catch_warnings(action="ignore"):  # tqdm asks for ipywidgets.
                from tqdm.auto import tqdm
            self._bar = tqdm(desc=self._label, total=self._total, initial=iteration, leave=False)
        self._bar.set_postfix_str(f"error {error:.4g}", refresh=False)
        self._bar.update(iteration - self._bar.n)

    def close(self) -> None:
        """Remove the bar."""
        if self._bar is not None:
            self._bar.close()
