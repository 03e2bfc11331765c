"""Half the deviance of a Tweedie family, summed over weighted rows: the data term of a generalized linear model.

The variance of y is proportional to its mean to the `power` p. `losses.py` gives the loss and its derivatives with
respect to the logarithm of the mean. Those for the identity link follow by the chain rule.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import override

import numpy as np
import scipy

from hedgerow._jit.typing import Floats
from hedgerow._loss.empirical_risk import NO_DIRECTION, LossEvaluation, PointwiseRisk
from hedgerow._loss.links import LinkFunction
from hedgerow._parallel.row_blocks import Span, map_row_blocks

_RELATIVE_ROUNDING_ERROR = 1e-14  # of a sum of losses, relative to the magnitudes of its terms
# Gamma's second derivative is y / mean. This lower bound on it limits the step of a level whose y are all tiny.
_MIN_HESSIAN_RATIO = 1e-3
_BOUNDARY_MEAN_RATIO = 1e-4  # relative to the mean of y
_ALL_ROWS = slice(None)


@dataclass(frozen=True, kw_only=True)
class TweedieRisk(PointwiseRisk):
    """Half the weighted deviance, for the loss `select_tweedie_loss(power)` and the log or the identity `link`.

    It is infinite where a row with positive weight has a mean that is not positive.
    """

    link: LinkFunction
    uses_expected_hessian: bool = False  # even if `has_exact_hessian`

    @property
    def has_exact_hessian(self) -> bool:
        """Whether `evaluate` gives the second derivative, which it does if that is positive for every y."""
        return self.link.is_logarithmic and 1 <= self.power <= 2

    @cached_property
    def mean_target(self) -> float:
        """The weighted mean of y."""
        return float(self.communicator.sum(self.y @ self.row_weights) / self.communicator.sum(self.row_weights.sum()))

    @override
    def evaluate(self, origin: Floats, direction: Floats = NO_DIRECTION, length: float = 0.0) -> LossEvaluation:
        """Return the value and the derivatives at the raw prediction `origin`, plus `length` times any `direction`.

        Unless `has_exact_hessian`, the hessian is the expected one, so that Newton's method is Fisher scoring.
        """
        evaluation = super().evaluate(origin, direction, length)
        if evaluation.value == np.inf:
            return evaluation
        min_value, rounding_error = self._minimum
        return replace(evaluation, value=max(0.0, evaluation.value - min_value), rounding_error=rounding_error)

    def evaluate_expected(self, raw_prediction: Floats) -> LossEvaluation:
        """Return the value, the gradient and the expected hessian at `raw_prediction`."""
        return replace(self, uses_expected_hessian=True).evaluate(raw_prediction)

    @override
    def _evaluate_rows(self, rows: slice, raw_prediction: Floats, gradient: Floats, hessian: Floats) -> float:
        if self.link.is_logarithmic:
            value = self._evaluate_loss(rows, raw_prediction, gradient, hessian, adds_offsets=True)
            # Under Poisson's log link, the two hessians are equal.
            if self.has_exact_hessian and self.power != 1 and not self.uses_expected_hessian:
                np.maximum(self._observe_log_link_hessian(gradient, hessian), _MIN_HESSIAN_RATIO * hessian, out=hessian)
            return value
        means = self.compute_identity_means(raw_prediction, rows)
        if (means <= 0).any():
            gradient[:] = 0
            hessian[:] = 0
            return np.inf
        value = self._evaluate_loss(rows, np.log(means), gradient, hessian, adds_offsets=False)
        gradient /= means
        hessian /= means**2
        return value

    def compute_observed_hessian(self, evaluation: LossEvaluation) -> Floats:
        """Return each row's second derivative, which may be negative, given the `evaluation` of `evaluate_expected`."""
        if self.link.is_logarithmic:
            return self._observe_log_link_hessian(evaluation.gradient, evaluation.hessian)
        means = self.compute_identity_means(evaluation.raw_prediction)
        return evaluation.hessian - self.power * evaluation.gradient / means

    def _observe_log_link_hessian(self, gradient: Floats, expected_hessian: Floats) -> Floats:
        return (1 - self.power) * gradient + expected_hessian

    def is_on_boundary(self, raw_prediction: Floats) -> bool:
        """Return whether the identity link gives a mean near zero to a row whose loss does not keep it from zero."""
        if self.link.is_logarithmic:
            return False
        is_near_zero = self.compute_identity_means(raw_prediction) < _BOUNDARY_MEAN_RATIO * self.mean_target
        return self.communicator.any(is_near_zero & (self.row_weights > 0) & ((self.y <= 0) | (self.power < 0)))

    def compute_identity_means(self, raw_prediction: Floats, rows: slice = _ALL_ROWS) -> Floats:
        """Return the means of `rows`, whose `raw_prediction` is given, under the identity link.

        A row of weight zero gets 1, which is always valid.
        """
        means = raw_prediction if self.offsets is None else raw_prediction + self.offsets[rows]
        return np.where(self.row_weights[rows] > 0, means, 1.0)

    @cached_property
    def _minimum(self) -> tuple[float, float]:
        """The summed loss of perfect predictions, and a bound on the rounding error of a difference from that sum."""

        def sum_span(span: Span) -> Floats:
            y = self.y[slice(*span)]
            rows = np.flatnonzero(y if self.power == 0 else y > 0)  # the other rows' minimum is zero
            y = y[rows]
            min_losses = compute_min_losses(y, self.power)
            magnitudes = np.abs(min_losses) + y ** (2 - self.power)
            return np.array([min_losses, magnitudes]) @ self.row_weights[slice(*span)][rows]

        span_sums = map_row_blocks(self.pool, sum_span, len(self.y), 10 * len(self.y))
        min_value, magnitude = self.communicator.sum(np.sum(span_sums, axis=0))
        return float(min_value), _RELATIVE_ROUNDING_ERROR * float(magnitude)


def compute_min_losses(y: Floats, power: float) -> Floats:
    """Return the Tweedie loss of `power` where each mean equals its item of `y`. The deviance is measured from it."""
    if power == 1:
        return y - scipy.special.xlogy(y, y)
    if power == 2:
        return 1 + np.log(y)
    return y ** (2 - power) / ((power - 1) * (2 - power))
