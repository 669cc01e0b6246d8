"""The ``polyad`` command."""

from polyad.cli.commands import main

__all__ = ["main"]
