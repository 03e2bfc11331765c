"""The constant raw prediction from which a fit starts, and the scale of a user's hessian there."""

from dataclasses import replace

import numpy as np

from hedgerow._boosting.parameters import count_raw_outputs
from hedgerow._boosting.scored_rows import evaluate_loss
from hedgerow._jit.typing import Floats
from hedgerow._loss.baseline import ShiftedLoss, measure_secant_hessian, solve_baseline_prediction
from hedgerow._loss.custom import CustomObjective
from hedgerow._loss.losses import LAMBDARANK, LossSpec, compute_baseline_prediction
from hedgerow._loss.objective import Objective, RowDerivatives
from hedgerow._parallel.reductions import compute_exact_mean, compute_exact_sum
from hedgerow._table.dataset import Dataset

_MAX_HESSIAN_RATIO = 2.0
_MIN_HESSIAN_FRACTION = 0.25


def fit_baseline(
    dataset: Dataset, loss: LossSpec, quantiles: tuple[float, ...], objective: Objective | None = None
) -> Floats:
    """Return the constant of each output that, with the offsets of `dataset`, minimizes `loss` or `objective`."""
    n_outputs = count_raw_outputs(dataset, loss, quantiles)
    if loss.kind == LAMBDARANK:  # a constant changes no order
        return np.zeros(1)
    if objective is None and (dataset.offsets is None or not dataset.classes):
        rates = dataset.absorb_offsets()
        baselines = [
            compute_baseline_prediction(loss.kind, quantile, y, rates.weights, n_outputs, dataset.communicator)
            for y in rates.targets
            for quantile in quantiles
        ]
        return np.concatenate(baselines)

    offsets = np.zeros(1) if dataset.offsets is None else dataset.offsets
    shifted_loss = _make_shifted_loss(dataset, loss, objective, offsets[:, None])
    typical_value = 0.0
    if not dataset.classes:
        typical_value = compute_exact_mean(dataset.y - offsets, dataset.weights, dataset.communicator)
    return solve_baseline_prediction(shifted_loss, n_outputs, typical_value)


def calibrate_hessian(dataset: Dataset, loss: LossSpec, objective: CustomObjective, start: Floats) -> CustomObjective:
    """Return `objective` with a hessian that gives steps of the right size from the raw predictions `start`.

    A constant hessian ignores the scale of the targets, and a robust loss's vanishes in a leaf of large residuals.
    """
    shifted_loss = _make_shifted_loss(dataset, loss, objective, start)
    secant_hessian = measure_secant_hessian(shifted_loss)
    if secant_hessian is None:
        return objective
    hessian_sum = abs(shifted_loss.evaluate(np.zeros(1)).hessian[0]) or secant_hessian
    scale = secant_hessian / hessian_sum
    is_consistent = 1 / _MAX_HESSIAN_RATIO < scale < _MAX_HESSIAN_RATIO
    min_hessian = _MIN_HESSIAN_FRACTION * secant_hessian / compute_exact_sum(dataset.weights, dataset.communicator)
    return replace(objective, hessian_scale=1.0 if is_consistent else scale, min_hessian=min_hessian)


def _make_shifted_loss(dataset: Dataset, loss: LossSpec, objective: Objective | None, start: Floats) -> ShiftedLoss:
    """Return `objective`, or else `loss`, on `dataset` as a function of constants that are added to `start`."""
    row_objective = objective.bind_rows(dataset.y, None, 1) if objective else None

    def compute_derivatives(constants: Floats) -> RowDerivatives:
        raw_prediction = np.zeros((dataset.row_count, len(constants))) + (start + constants)
        if row_objective:
            return row_objective.compute_derivatives(raw_prediction)
        return evaluate_loss(loss, dataset.targets, raw_prediction)

    return ShiftedLoss(compute_derivatives, dataset.weights, dataset.communicator)
