"""The cases. Each module here has a function ``cases(platform)`` that yields its own."""

import importlib
import pkgutil

from benchmarks.case import Case
from benchmarks.platform import Platform


def all_cases(platform: Platform) -> dict[str, Case]:
    """Return every case that applies to a platform, by name."""
    modules = (
        importlib.import_module(f"{__name__}.{m.name}") for m in pkgutil.iter_modules(__path__)
    )
    return {case.name: case for module in modules for case in module.cases(platform)}
