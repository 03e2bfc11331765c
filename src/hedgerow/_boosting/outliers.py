"""Clips regression targets that are separated from the tail of the distribution, as typing errors are.

Under a loss with an unbounded gradient, one such row spoils the predictions for its neighbors, and so ends the trials.

Sort the deviations from the median, largest first. In a tail with index xi, k ln(d_k / d_(k+1)) is about exponential
with mean xi (Renyi's representation), and the mean of those terms further down is Hill's estimate of xi. A much
larger term marks the first k deviations as not from that tail. A heavy tail has a large xi, so it is not clipped.
"""

from dataclasses import replace

import numpy as np

from hedgerow._boosting.baseline import fit_baseline
from hedgerow._boosting.booster import Booster
from hedgerow._boosting.data import BoostingData
from hedgerow._boosting.parameters import BoosterParams
from hedgerow._boosting.training import BoostingTrainer
from hedgerow._jit.typing import Bools, Floats
from hedgerow._loss.losses import LOSS_SPECS, SQUARED_ERROR, LossSpec
from hedgerow._parallel.communicator import Communicator
from hedgerow._parallel.reductions import compute_exact_mean
from hedgerow._table.dataset import Dataset
from hedgerow._table.folds import assign_folds, sample_rows

_MIN_DEVIATION_RATIO = 4.0  # of the smallest outlier's deviation to the largest of the others
_MIN_TAIL_INDEX_MULTIPLE = 5.5  # a term exceeds this by chance with a probability under 1%
_MAX_OUTLIER_FRACTION = 0.01
# More outliers than both of these are real, as large insurance claims are, and count in the mean.
_MAX_ERROR_COUNT = 3
_MAX_ERROR_FRACTION = 0.002
_MIN_TAIL_SIZE = 20
_TAIL_SIZE = 50
_PREDICTABILITY_ROUND_COUNT = 15
_MAX_PREDICTABLE_LOSS_RATIO = 0.75


def clip_unpredictable_outliers(trainer: BoostingTrainer, params: BoosterParams) -> tuple[BoostingTrainer, float]:
    """Return `trainer` with isolated outliers clipped in its training set and ignored in its validation set.

    If a booster with `params` can predict them from their features, they are fitted and validated like any other row.
    Also return the part of the mean target that was clipped and that the predictions must still include.
    """
    if not (params.loss.is_built_in and params.loss.gradient_scales_with_y) or params.n_outputs > 1:
        return trainer, 0.0
    data = trainer.data
    communicator = data.training.communicator
    is_outlier = _find_outlier_rows(data.training)
    has_outliers = communicator.any(is_outlier)
    if has_outliers and _are_predictable(is_outlier, data.training, params, trainer.estimator_params["n_jobs"]):
        return replace(trainer, validates_outliers=True), 0.0
    if validation := data.validation:
        is_inlier = ~_find_outlier_rows(validation)
        data = replace(data, validation=validation.with_weights(validation.weights * is_inlier))
    if not has_outliers:
        return replace(trainer, data=data), 0.0

    training, clipped_mean = _clip_targets(data.training, is_outlier, params.loss)
    data = replace(data, training=training)
    model = trainer.initial_model
    if trainer.estimator_params["init"] is None:
        baseline = fit_baseline(training, params.loss, params.quantiles)
        model = replace(model, baseline_prediction=baseline)
        data = replace(data, initial_raw_predictions=[model.predict_start(None, rows, 1) for rows in data.datasets])
    return replace(trainer, initial_model=model, data=data), clipped_mean


def _find_outlier_rows(dataset: Dataset) -> Bools:
    """Return which targets of `dataset` are isolated outliers, once their offsets are allowed for."""
    rates = dataset.absorb_offsets()
    if dataset.offsets is not None and dataset.log_link_power is not None:
        # The deviation of a count from its expected value, however the loss weighs the exposure.
        return find_isolated_outliers(rates.y, dataset.weights * np.exp(dataset.offsets), dataset.communicator)
    return find_isolated_outliers(rates.y, rates.weights, dataset.communicator)


def find_isolated_outliers(y: Floats, weights: Floats, communicator: Communicator) -> Bools:
    """Return whether each of the targets `y`, with `weights`, is an isolated outlier."""
    sampled_rows = sample_rows(weights, communicator)
    max_outlier_count = _MAX_ERROR_COUNT + int(_MAX_OUTLIER_FRACTION * communicator.count(weights))
    median = np.median(communicator.gather(y[sampled_rows], sampled_rows))
    # Weights are included, so that a claim frequency over a short exposure counts as the one claim that it is.
    deviations = np.abs(y - median) * weights
    n_largest = max_outlier_count + _TAIL_SIZE
    local_largest = np.sort(deviations[deviations > 0])[-n_largest:]
    largest = np.sort(communicator.allreduce(local_largest, np.append))[::-1][:n_largest]
    log_ratios = np.log(largest[:-1]) - np.log(largest[1:])
    ranks = np.arange(1, len(largest))
    threshold = np.inf
    for index in np.flatnonzero(log_ratios[:max_outlier_count] >= np.log(_MIN_DEVIATION_RATIO)):
        tail = slice(index + 1, index + 1 + _TAIL_SIZE)
        tail_terms = (ranks[tail] - ranks[index]) * log_ratios[tail]
        if len(tail_terms) < _MIN_TAIL_SIZE:
            break
        # The largest term is left out, as it may be the step down from another cluster of large values.
        tail_index = np.sort(tail_terms)[:-1].mean()
        if ranks[index] * log_ratios[index] > _MIN_TAIL_INDEX_MULTIPLE * tail_index:
            threshold = largest[index]
    return deviations >= communicator.broadcast(threshold)


def _clip_targets(dataset: Dataset, is_outlier: Bools, loss: LossSpec) -> tuple[Dataset, float]:
    """Return `dataset` with its targets clipped to the range of the rows that are not marked by `is_outlier`.

    Also return the decrease in the mean target, or 0 if the outliers are few enough to be errors under `loss`.
    """
    communicator = dataset.communicator
    rates = dataset.absorb_offsets().y
    inliers = rates[(dataset.weights > 0) & ~is_outlier]
    lower_bound = communicator.min(inliers.min(initial=np.inf))
    upper_bound = communicator.max(inliers.max(initial=-np.inf))
    if dataset.offsets is not None and dataset.log_link_power is not None:
        lower_bound = lower_bound * np.exp(dataset.offsets)
        upper_bound = upper_bound * np.exp(dataset.offsets)
    elif dataset.offsets is not None:
        lower_bound = lower_bound + dataset.offsets
        upper_bound = upper_bound + dataset.offsets
    clipped_y = np.where(is_outlier, np.clip(dataset.y, lower_bound, upper_bound), dataset.y)
    max_error_count = max(_MAX_ERROR_COUNT, _MAX_ERROR_FRACTION * communicator.count(dataset.weights))
    clipped_mean = 0.0
    # A price must cover the largest claims, however few they are.
    preserves_mean = dataset.log_link_power is not None or loss.power > 1
    if preserves_mean or communicator.count(is_outlier) > max_error_count:
        clipped_mean = compute_exact_mean(dataset.y - clipped_y, dataset.weights, communicator)
    return replace(dataset, targets=clipped_y[None]), clipped_mean


def _are_predictable(is_outlier: Bools, dataset: Dataset, params: BoosterParams, n_jobs: int | None) -> bool:
    """Return whether a booster that is fitted to `is_outlier` on half of `dataset` predicts it on the other half."""
    communicator = dataset.communicator
    indicator = is_outlier.astype(np.float64)
    weights = (dataset.weights > 0).astype(np.float64)
    constraints = replace(dataset.constraints, times=None)
    is_validation = assign_folds(indicator, weights, 0.5, params.seed, communicator, constraints) == 0
    if not (communicator.any(is_outlier & is_validation) and communicator.any(is_outlier & ~is_validation)):
        return False
    dataset = replace(dataset, targets=indicator[None], weights=weights, offsets=None, constraints=constraints)
    data = BoostingData(training=dataset, initial_raw_predictions=[np.zeros((1, 1))]).hold_out(is_validation)
    params = replace(
        params,
        loss=LOSS_SPECS[SQUARED_ERROR],
        learning_rate=0.3,
        min_samples_leaf=1,
        l1_regularization=0.0,
        l2_regularization=0.0,
        subsample=1.0,
        max_features_per_tree=dataset.schema.n_columns,
        max_features=dataset.schema.n_columns,
    )
    booster = Booster(data, params, n_jobs)
    booster.run_until(_PREDICTABILITY_ROUND_COUNT)
    initial_loss = compute_exact_mean(indicator, weights * is_validation, communicator)
    return bool(booster.round_losses["validation"].min() < _MAX_PREDICTABLE_LOSS_RATIO * initial_loss)
