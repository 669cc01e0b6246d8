"""What the regressors share."""

import dataclasses
from collections.abc import Callable
from typing import Any, Self

from polyad.backend import Array
from polyad.compat.tensorly._options import generator_of, stopping
from polyad.compat.tensorly.base import tensor_to_vec
from polyad.engine.driver import Controls
from polyad.methods.supervised.pairs import Pairs, predicted


@dataclasses.dataclass(eq=False)
class Estimator:
    """Options that can be read and set by name."""

    def get_params(self, **kwargs: Any) -> dict[str, Any]:
        """Return the options."""
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}

    def set_params(self, **parameters: Any) -> Self:
        """Set some options."""
        if unknown := parameters.keys() - self.get_params():
            raise ValueError(f"{type(self).__name__} has no option {sorted(unknown)}")
        vars(self).update(parameters)
        return self


class Regressor(Estimator):
    """A linear model, whose coefficients are in `weight_tensor_` after `fit`."""

    def _fitted(self, method: Callable[..., Any], X: Any, y: Any, rank: Any) -> Any:
        options, norms = self.get_params(), list[Array]()
        controls = Controls(
            **stopping(options["tol"], options["n_iter_max"]),
            callback=lambda fit: norms.append(fit.model.norm()),
        )
        pairs = Pairs.plain(X, y, options["reg_W"])
        fit = method(pairs, rank, generator_of(options["random_state"]), controls)
        self.weight_tensor_, self.n_iterations_, self.norm_W_ = (
            fit.model.to_dense(),
            fit.iterations,
            norms,
        )
        self.vec_W_ = tensor_to_vec(self.weight_tensor_)
        if options["verbose"]:
            print(f"{fit.iterations} iterations: {fit.reason}")
        return fit.model

    def predict(self, X: Any) -> Array:
        """Return the targets of some samples."""
        return predicted(X, self.weight_tensor_)
