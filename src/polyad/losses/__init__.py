"""Losses, entry by entry."""

from typing import Any

from polyad.algebra.arguments import as_choice
from polyad.losses.base import Loss
from polyad.losses.likelihoods import Bernoulli, Gamma, KullbackLeibler, Logistic, Poisson
from polyad.losses.residuals import Absolute, Huber

__all__ = ["Loss", "as_loss", "is_built_in"]

_NAMED = (Absolute(), Huber(), Poisson(), KullbackLeibler(), Bernoulli(), Logistic(), Gamma())
_BY_NAME: dict[str, Loss | None] = {"gaussian": None} | {loss.name: loss for loss in _NAMED}


def is_built_in(loss: Loss) -> bool:
    """Return whether a loss is one that its name stands for."""
    return type(loss) is type(_BY_NAME.get(loss.name))


def as_loss(loss: Any) -> Loss | None:
    """Return a loss, or None for least squares."""
    if not isinstance(loss, Loss):
        return _BY_NAME[as_choice(loss, _BY_NAME, "loss")]
    if not hasattr(loss, "name") or (loss.name in _BY_NAME and not is_built_in(loss)):
        raise ValueError(f"the loss {type(loss).__name__} needs a name of its own; set its name")
    return loss
