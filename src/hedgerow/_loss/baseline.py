"""Finds the best constant raw prediction where it has no closed form: for a user's loss, or log odds with offsets."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from hedgerow._jit.typing import Floats
from hedgerow._loss.custom import NonFiniteDerivativeError
from hedgerow._loss.objective import RowDerivatives
from hedgerow._parallel.communicator import Communicator
from hedgerow._parallel.reductions import compute_exact_sum

_MAX_STEP_COUNT = 60
_GRADIENT_TOLERANCE = 1e-6  # relative to the sum of the rows' |gradient|
_ROOT_TOLERANCE = 1e-7  # relative to the width of a bracket
_STEP_FACTOR = 4.0


@dataclass(frozen=True)
class DerivativeSums:
    """For each output, weighted sums over the rows of all processes."""

    gradient: Floats
    absolute_gradient: Floats
    hessian: Floats

    @property
    def is_stationary(self) -> bool:
        return bool(np.abs(self.gradient).sum() <= _GRADIENT_TOLERANCE * self.absolute_gradient.sum())


@dataclass(frozen=True)
class ShiftedLoss:
    """A loss as a function of a constant that is added to each output's raw predictions."""

    compute_derivatives: Callable[[Floats], RowDerivatives]  # of each row, given the constants
    weights: Floats
    communicator: Communicator

    def evaluate(self, constants: Floats) -> DerivativeSums:
        """Return the sums of the derivatives at `constants`."""
        return self._sum_derivatives(self.compute_derivatives(constants))

    def evaluate_if_finite(self, constants: Floats) -> DerivativeSums | None:
        """Like `evaluate`, but return None if a derivative overflows in any process."""
        try:
            with np.errstate(all="ignore"):
                derivatives = self.compute_derivatives(constants)
        except NonFiniteDerivativeError:
            derivatives = None
        if self.communicator.any(derivatives is None):
            return None
        assert derivatives is not None
        return self._sum_derivatives(derivatives)

    def _sum_derivatives(self, derivatives: RowDerivatives) -> DerivativeSums:
        sums = [
            np.array([compute_exact_sum(output, self.communicator, self.weights) for output in values.T])
            for values in (derivatives.gradient, np.abs(derivatives.gradient), derivatives.hessian)
        ]
        return DerivativeSums(*sums)


def solve_baseline_prediction(loss: ShiftedLoss, n_outputs: int, typical_value: float) -> Floats:
    """Return the constants at which the summed gradient of `loss` vanishes. `typical_value` is that of the targets."""
    constants, sums = _find_root(loss, typical_value) if n_outputs == 1 else _iterate_newton_steps(loss, n_outputs)
    if (sums.hessian < 0).any() or not sums.hessian.any():
        raise ValueError(
            "The loss function returned a hessian whose sum is not positive. Return the derivatives of a loss that is "
            "to be minimized, with a positive constant in place of a hessian that is zero."
        )
    return constants


def _find_root(loss: ShiftedLoss, typical_value: float) -> tuple[Floats, DerivativeSums]:
    """Return where the gradient of the one output of `loss` changes its sign, and the sums there.

    Far from the targets, a robust loss has a hessian that is zero or negative, so it only suggests the first step.
    """
    from scipy.optimize import brentq

    start = np.zeros(1)
    sums = loss.evaluate(start)
    if not sums.absolute_gradient.any():  # the gradient of a bounded loss underflows far from the targets
        start = np.array([typical_value])
        sums = loss.evaluate_if_finite(start) or sums
    direction = -np.sign(sums.gradient)
    distance = max(1.0, 2 * abs(typical_value))
    if abs(sums.gradient[0]) < distance * sums.hessian[0]:
        distance = abs(sums.gradient[0]) / sums.hessian[0]
    for _ in range(_MAX_STEP_COUNT):
        if sums.is_stationary:
            return start, sums
        stop = start + direction * distance
        stop_sums = loss.evaluate_if_finite(stop)
        if stop_sums is None:
            distance /= _STEP_FACTOR**2
        elif stop_sums.gradient * direction < 0 or stop_sums.is_stationary:
            start = stop
            sums = stop_sums
            distance *= _STEP_FACTOR
        else:
            root = brentq(
                lambda value: loss.evaluate(np.array([value])).gradient[0],
                start[0],
                stop[0],
                xtol=_ROOT_TOLERANCE * distance,
                disp=False,
            )
            return np.array([root]), loss.evaluate(np.array([root]))
    raise ValueError(
        "No constant prediction minimizes the loss function: its summed gradient never changes its sign. It may "
        "return the negative gradient: for the squared error, the gradient is raw_prediction - y_true."
    )


def _iterate_newton_steps(loss: ShiftedLoss, n_outputs: int) -> tuple[Floats, DerivativeSums]:
    """Return the log odds that Newton's method reaches from zero, and the sums there. Each step lowers them."""
    constants = np.zeros(n_outputs)
    sums = loss.evaluate(constants)
    step_size = 1.0
    for _ in range(_MAX_STEP_COUNT):
        if sums.is_stationary:
            break
        candidate = constants - step_size * sums.gradient / np.where(sums.hessian > 0, sums.hessian, np.inf)
        new_sums = loss.evaluate_if_finite(candidate)
        if new_sums is None or np.abs(new_sums.gradient).sum() >= np.abs(sums.gradient).sum():
            step_size /= 2
        else:
            constants = candidate
            sums = new_sums
    return constants, sums


def measure_secant_hessian(loss: ShiftedLoss) -> float | None:
    """Return the difference quotient of the summed gradient of `loss` around zero, over about a typical residual.

    That is the distance over which the sum changes by about the sum of the rows' |gradient|. A bisection on its
    logarithm finds it. Return None if there is none.
    """
    center = loss.evaluate(np.zeros(1))
    total = center.absolute_gradient[0]
    if not total:
        return None
    distance = total / 2 / (abs(center.hessian[0]) or total)
    lower_bound = 0.0
    upper_bound = np.inf
    for _ in range(_MAX_STEP_COUNT):
        below = loss.evaluate_if_finite(np.array([-distance]))
        above = loss.evaluate_if_finite(np.array([distance]))
        change = above.gradient[0] - below.gradient[0] if below and above else np.inf
        if total / 3 <= change <= 1.2 * total:
            return float(change / (2 * distance))
        if change < total and above and above.absolute_gradient[0] > total / 2:
            lower_bound = distance
        else:  # a loss with a bounded influence also has a small change, and small gradients, far away
            upper_bound = distance
        distance = min(max(np.sqrt(lower_bound * upper_bound) if lower_bound else 0, distance / 16), distance * 16)
    return None
