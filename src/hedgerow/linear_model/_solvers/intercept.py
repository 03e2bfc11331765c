"""Fits the model that has only an intercept, which is where the solvers and the regularization paths start."""

from dataclasses import replace
from functools import reduce

import numpy as np

from hedgerow._jit.typing import Floats
from hedgerow._loss.empirical_risk import PointwiseRisk
from hedgerow._loss.links import LinkFunction
from hedgerow._loss.losses import LOSS_SPECS, SQUARED_ERROR
from hedgerow._loss.penalties import Penalty
from hedgerow._loss.tweedie_risk import TweedieRisk
from hedgerow._parallel.row_blocks import Span, map_row_blocks
from hedgerow.linear_model._column_statistics import find_first_weighted_row
from hedgerow.linear_model._design_matrix import DesignMatrix
from hedgerow.linear_model._solvers.multinomial import make_design_operator
from hedgerow.linear_model._solvers.newton import minimize_newton

_TOLERANCE = 1e-10
_MAX_STEP_COUNT = 100


def fit_intercepts(risk: PointwiseRisk) -> Floats:
    """Return the constant raw prediction of each output that minimizes `risk`."""
    communicator = risk.communicator
    has_identity_link = isinstance(risk, TweedieRisk) and not risk.link.is_logarithmic
    loss_id = SQUARED_ERROR if has_identity_link else risk.loss_id
    if risk.offsets is None:
        return _apply_link_to_mean(risk, LOSS_SPECS[loss_id].link)
    if isinstance(risk, TweedieRisk) and risk.link.is_logarithmic:
        return _solve_log_link_intercept(risk, risk.offsets)
    intercepts = fit_intercepts(replace(risk, offsets=None))
    if has_identity_link:  # every mean must start positive
        intercepts[-1] -= communicator.min(risk.offsets[risk.row_weights > 0].min(initial=np.inf))
    else:
        intercepts[-1] -= communicator.sum(risk.offsets @ risk.row_weights) / communicator.sum(risk.row_weights.sum())
    return _refine_intercepts(risk, intercepts)


def _apply_link_to_mean(risk: PointwiseRisk, link: LinkFunction) -> Floats:
    """Return the raw predictions that `link` gives for the weighted mean of `risk.y`, or for its class frequencies.

    The mean is measured from one of the values, so that it is exact if they are all equal.
    """
    row = find_first_weighted_row(risk.row_weights)
    origin = risk.communicator.max(-np.inf if row is None else risk.y[row])

    def sum_span(span: Span) -> Floats:
        y = risk.y[slice(*span)]
        weights = risk.row_weights[slice(*span)]
        if link.is_for_classes:
            return np.bincount(y.astype(np.intp), weights, max(2, risk.n_outputs))
        return np.array([weights @ (y - origin), weights.sum()])

    work = len(risk.y) * (4 if link.is_for_classes else 1)
    sums = risk.communicator.sum(reduce(np.add, map_row_blocks(risk.pool, sum_span, len(risk.y), work)))
    means = sums / sums.sum() if link.is_for_classes else origin + sums[:1] / sums[1]
    return link.apply(means[None])[0]


def _solve_log_link_intercept(risk: TweedieRisk, offsets: Floats) -> Floats:
    """Return the logarithm of ``sum(w y exp((1 - p) o)) / sum(w exp((2 - p) o))``, for the power p and `offsets` o."""
    communicator = risk.communicator
    shift = communicator.sum(offsets @ risk.row_weights) / communicator.sum(risk.row_weights.sum())
    shifted_offsets = offsets - shift
    weights = risk.row_weights * np.exp((1 - risk.power) * shifted_offsets)
    rate = communicator.sum(weights @ risk.y) / communicator.sum(weights @ np.exp(shifted_offsets))
    return risk.link.apply(np.array([[rate]]))[0] - shift


def _refine_intercepts(risk: PointwiseRisk, intercepts: Floats) -> Floats:
    """Minimize `risk` over constant raw predictions by Newton's method, starting from `intercepts`."""
    matrix = DesignMatrix(
        dense=np.empty((len(risk.y), 0)),
        terms=np.zeros(0, np.intp),
        intercept_scaling=1.0,
        pool=risk.pool,
        communicator=risk.communicator,
    )
    operator = make_design_operator(matrix, risk.n_outputs)
    penalty = Penalty.from_strengths(1, 0.0, 0.0, has_free_intercept=True).tile(risk.n_outputs)
    return minimize_newton(operator, risk, penalty, intercepts, _TOLERANCE, _MAX_STEP_COUNT).weights
