"""A user's loss: a function of the targets and the raw predictions that returns the gradient and the hessian."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from hedgerow._jit.typing import Array, Floats, Int64s
from hedgerow._loss.objective import RowDerivatives

type LossFunction = Callable[[Floats, Floats], Any]


@dataclass(frozen=True)
class CustomObjective:
    """The `Objective` of ``function(y_true, raw_prediction)``."""

    function: LossFunction
    # Unless `min_hessian` is 0, a hessian h becomes max(hessian_scale * |h|, min_hessian).
    hessian_scale: float = 1.0
    min_hessian: float = 0.0

    def bind_rows(self, y: Array, groups: Int64s | None, n_jobs: int | None) -> _CustomRowObjective:
        y_true = y.astype(np.float64)
        y_true.flags.writeable = False
        return _CustomRowObjective(self, y_true)


@dataclass(frozen=True)
class _CustomRowObjective:
    objective: CustomObjective
    y_true: Floats

    def compute_derivatives(self, raw_prediction: Floats) -> RowDerivatives:
        """Call the function, with a 1D array if there is one output, and validate its result."""
        if not len(raw_prediction):  # a process of a cluster may have no validation rows
            return RowDerivatives(gradient=raw_prediction, hessian=raw_prediction)
        objective = self.objective
        argument = raw_prediction[:, 0] if raw_prediction.shape[1] == 1 else raw_prediction
        result = objective.function(self.y_true, argument.copy())  # it may write to its argument
        if not isinstance(result, tuple | list) or len(result) != 2:
            raise TypeError(f"The loss function must return (gradient, hessian), not a {type(result).__name__}.")
        gradient = _read_derivative(result[0], "gradient", argument.shape)
        hessian = _read_derivative(result[1], "hessian", argument.shape)
        if objective.min_hessian:
            hessian = np.maximum(objective.hessian_scale * np.abs(hessian), objective.min_hessian)
        return RowDerivatives(gradient=gradient, hessian=hessian)


class NonFiniteDerivativeError(ValueError):
    """A loss function has returned NaN or infinity."""


def _read_derivative(values: Any, name: str, expected_shape: tuple[int, ...]) -> Floats:
    """Return `values`, which errors call `name`, with a column for each output. They must have `expected_shape`."""
    array = np.asarray(values, np.float64)
    if array.shape != expected_shape:
        raise ValueError(
            f"The loss function returned a {name} of shape {array.shape}. It must have the shape of raw_prediction, "
            f"{expected_shape}."
        )
    array = array.reshape(len(array), -1)
    is_finite = np.isfinite(array)
    if not is_finite.all():
        row = np.argwhere(~is_finite)[0, 0]
        raise NonFiniteDerivativeError(f"The loss function returned a {name} that is NaN or infinite in row {row}.")
    return array
