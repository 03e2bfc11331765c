"""The distribution and the link of a generalized linear model, and the statistics that depend only on those."""

from dataclasses import dataclass

import numpy as np
from scipy import special

from hedgerow._jit.typing import Floats
from hedgerow._loss.empirical_risk import PointwiseRisk
from hedgerow._loss.links import LinkFunction
from hedgerow._loss.losses import LOSS_SPECS, SQUARED_ERROR, select_tweedie_loss
from hedgerow._loss.tweedie_risk import compute_min_losses
from hedgerow._parallel.communicator import LOCAL
from hedgerow._parallel.thread_pool import ThreadPool
from hedgerow.linear_model._fit_context import LossTargets
from hedgerow.linear_model._solvers.intercept import fit_intercepts


@dataclass(frozen=True)
class TweedieFamily:
    """The variance of y is proportional to its mean to `power`, and `link` maps that mean to the raw prediction."""

    power: float
    link: LinkFunction

    @property
    def name(self) -> str:
        """The name of the loss: "poisson", "gamma" or "tweedie"."""
        return LOSS_SPECS[select_tweedie_loss(self.power).kind].name

    @property
    def domain_power(self) -> float:
        """The power to pass to `check_target_sign`. One between 0 and 1 has no distribution, but Poisson's domain."""
        return 1.0 if 0 < self.power < 1 else self.power

    def make_targets(self, values: Floats, offsets: Floats | None) -> LossTargets:
        """Return the loss for the target `values`, of shape (1, n_rows), whose raw predictions include `offsets`."""
        if self.power == 0 and not self.link.is_logarithmic:
            return LossTargets(SQUARED_ERROR, values if offsets is None else values - offsets)
        loss_id = select_tweedie_loss(self.power).kind
        return LossTargets(loss_id, values, offsets=offsets, power=self.power, link=self.link)

    def compute_deviance(self, y: Floats, weights: Floats, raw_prediction: Floats) -> float:
        """Return the deviance of `raw_prediction` from `y`, summed under `weights`. Rounding error counts as zero."""
        return _evaluate_deviance(self._make_risk(y, weights, None), raw_prediction)

    def compute_null_deviance(self, y: Floats, weights: Floats, offsets: Floats | None = None) -> float:
        """Return the deviance of the best model that has only an intercept and `offsets`."""
        risk = self._make_risk(y, weights, offsets)
        return _evaluate_deviance(risk, np.full(len(y), fit_intercepts(risk)[0]))

    def _make_risk(self, y: Floats, weights: Floats, offsets: Floats | None) -> PointwiseRisk:
        targets = self.make_targets(y[None], offsets)
        return targets.make_risk(targets.values[0], weights, ThreadPool(1, 0), LOCAL)


def _evaluate_deviance(risk: PointwiseRisk, raw_prediction: Floats) -> float:
    evaluation = risk.evaluate(raw_prediction)
    return 2 * evaluation.value if evaluation.value > evaluation.rounding_error else 0.0


def compute_saturated_log_densities(y: Floats, power: float, dispersions: Floats) -> Floats:
    """Return the log density of each item of `y` under the Tweedie distribution whose mean is that item.

    A row's log-likelihood is this minus its deviance over twice its item of `dispersions`. It is NaN for a `power`
    whose density has no formula here.
    """
    if power in (0, 3):  # normal and inverse Gaussian
        return -np.log(2 * np.pi * dispersions * y**power) / 2
    if power == 1:
        return -(compute_min_losses(y, power) + special.gammaln(y + 1)) / dispersions
    if power == 2:
        shapes = 1 / dispersions
        return shapes * (np.log(shapes) - 1) - special.gammaln(shapes) - np.log(y)
    if not 1 < power < 2:
        return np.full(len(y), np.nan)
    # A Poisson sum of gamma variables. Its density at y > 0 is a series, which is Wright's Bessel function.
    is_positive = y > 0
    y = y[is_positive]
    dispersions = dispersions[is_positive]
    shape = (2 - power) / (power - 1)
    arguments = (y / ((power - 1) * dispersions)) ** shape / ((2 - power) * dispersions)
    log_series = special.log_wright_bessel(shape, 0, arguments)
    log_densities = np.zeros(len(is_positive))
    log_densities[is_positive] = log_series - np.log(y) - compute_min_losses(y, power) / dispersions
    return log_densities
