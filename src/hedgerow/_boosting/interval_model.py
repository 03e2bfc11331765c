"""Conformal prediction intervals for a regression booster.

A row's error y - prediction is divided by a scale, which estimates its expected magnitude. On rows that neither the
booster nor the scale was fitted to, those scaled errors are exchangeable with a new row's. So two of their order
statistics, times the new row's scale, bound its error with the probability that their ranks give.
"""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from hedgerow._jit.typing import Floats
from hedgerow._loss.losses import LossSpec
from hedgerow._table.tables import Table
from hedgerow.tree._model import FittedTrees
from hedgerow.tree._predict.predictor import Predictor


def compute_variance_term(loss: LossSpec, raw_prediction: Floats) -> Floats:
    """Return the logarithm of the standard deviation that `loss` assumes at `raw_prediction`, up to a constant."""
    return loss.power / 2 * raw_prediction


@dataclass(frozen=True, eq=False, kw_only=True)
class IntervalModel(FittedTrees):
    """The logarithm of a row's scale is the variance term, plus a curve of its raw prediction, plus the `trees`."""

    knots: Floats  # the ascending raw predictions between which the curve is linear
    log_scales: Floats  # the curve at each knot
    scaled_errors: Floats  # ascending, and each with the same probability

    @cached_property
    def _predictor(self) -> Predictor:
        return Predictor(self.trees, self.schema)

    def compute_bounds(
        self, loss: LossSpec, table: Table, raw_prediction: Floats, coverage: float, n_jobs: int | None
    ) -> Floats:
        """Return the lower and upper bounds for the rows of `table`, whose `raw_prediction` has one column."""
        error_count = len(self.scaled_errors)
        # Of the n + 1 equally likely gaps around n errors, this many are left out on each side.
        tail_count = math.floor((error_count + 1) * (1 - coverage) / 2 + 1e-9)
        if tail_count < 1:
            max_coverage = math.floor(1000 * (error_count - 1) / (error_count + 1)) / 1000
            raise ValueError(
                f"coverage={coverage} is above {max_coverage}, which is the most that the model's {error_count:,} "
                "held-out errors can support."
            )
        log_scales = compute_variance_term(loss, raw_prediction)
        log_scales += np.interp(raw_prediction, self.knots, self.log_scales)
        self._predictor.add_values(table, log_scales, n_jobs)
        errors = self.scaled_errors[[tail_count - 1, -tail_count]]
        bounds = loss.link.apply_inverse(raw_prediction) + np.exp(log_scales) * errors
        return np.maximum(bounds, 0) if loss.link.is_logarithmic else bounds
