"""The values that parameters left at "auto" take."""

import math
from typing import Any

import numpy as np

from hedgerow._loss.losses import LossSpec
from hedgerow._table.dataset import Dataset

# With an integer `n_estimators`, the defaults are scikit-learn's.
FIXED_ROUND_DEFAULTS: dict[str, Any] = {
    "learning_rate": 0.1,
    "max_depth": 3,
    "max_leaf_nodes": None,
    "min_samples_leaf": 1,
    "min_child_weight": 0.0,
    "l2_regularization": 0.0,
    "max_bins": 255,
    "subsample": 1.0,
    "max_features": None,
    "validation_fraction": 0.1,
    "n_iter_no_change": None,
    "tol": 1e-4,
}
MAX_AUTO_ROUND_COUNT = 5000
UNVALIDATED_ROUND_COUNT = 30  # for a dataset that is too small to hold out any rows
_SMALL_DATASET_ROW_COUNT = 2000
_TARGET_VALIDATION_ROW_COUNT = 2000  # over all the runs of a trial
_MAX_TRIAL_RUN_COUNT = 5
_TRIAL_LEARNING_RATE = 0.12
_VECTOR_TRIAL_LEARNING_RATE = 0.25  # one tree for all the outputs makes less progress in a round
_MIN_LEARNING_RATE = 0.02
MIN_CLASS_COUNT_FOR_VECTOR_LEAVES = 5  # with fewer, a tree for each class is as fast and more accurate


def list_candidate_params(
    dataset: Dataset, loss: LossSpec, quantiles: tuple[float, ...], row_hessian: float, has_vector_leaves: bool
) -> list[dict[str, Any]]:
    """Return the parameters to try on `dataset` under `loss`, from the smallest trees to the largest.

    Penalties are in units of `row_hessian`, so that they follow the scale of the weights and of counts.
    """
    communicator = dataset.communicator
    weights = dataset.weights
    n_rows = communicator.count(weights)
    n_columns = dataset.schema.n_columns
    is_classification = loss.link.is_for_classes

    min_samples_leaf = 1 if is_classification else int(np.clip(n_rows // 50, 1, 4))
    if loss.predicts_quantile:  # the least of n values estimates the quantile 1 / (n + 1), and no lower one
        rows_per_tail_row = round(1 / min(quantiles[0], 1 - quantiles[-1]))
        min_samples_leaf = max(min_samples_leaf, min(rows_per_tail_row, n_rows // 20))

    tree_sizes: list[tuple[int | None, int | None]]  # max_depth and max_leaf_nodes
    if n_rows < _SMALL_DATASET_ROW_COUNT:
        subsample = 0.6
        max_features = 0.3
        tree_sizes = [(3, None), (6, None)]
    else:
        subsample = 0.9
        # A node that draws one column has no choice, and fits it to what a stronger column would have explained.
        max_features = 0.5 if n_columns > 3 else min(2, n_columns)
        tree_sizes = [(4, None), (7, 48), (None, int(min(n_rows**0.5, 255)))]

    l2_row_count = 0.5 if is_classification else 3.0
    if 1 <= loss.power < 2:  # a leaf with only zeros would otherwise predict a rate far below its neighbors'
        l2_row_count = 10.0
        min_samples_leaf = 1  # the penalty does its work, and counting rows would slow the histograms

    common_params = {
        "learning_rate": _VECTOR_TRIAL_LEARNING_RATE if has_vector_leaves else _TRIAL_LEARNING_RATE,
        "min_samples_leaf": min_samples_leaf,
        "min_child_weight": 0.01 * row_hessian if is_classification else 0.0,
        "l2_regularization": l2_row_count * row_hessian,
        "max_bins": 255,
        "subsample": subsample,
        "max_features": max_features,
        "validation_fraction": 0.2 if n_rows < 20_000 else 0.125,
        "n_iter_no_change": 20,
        "tol": 0.0,
    }
    return [common_params | {"max_depth": depth, "max_leaf_nodes": n_leaves} for depth, n_leaves in tree_sizes]


def adapt_to_additive_model(candidates: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Return the parameters to try in place of `candidates` if a path of a tree may use only one column.

    Such a tree refines one curve, so it needs few leaves, and the best column of all. A round that refines a weak
    column says little about the next, so a trial waits longer for an improvement.
    """
    overrides = {"max_depth": None, "max_features": 1.0, "learning_rate": 0.2, "n_iter_no_change": 60}
    return [candidates[0] | overrides | {"max_leaf_nodes": 3}]


def choose_final_learning_rate(trial_rate: float, n_trial_rounds: int, target_round_count: int) -> float:
    """Return a refit's learning rate, given that its trial needed `n_trial_rounds` at `trial_rate`.

    A lower rate with proportionally more rounds is nearly always better, so it is as low as `target_round_count`
    allows.
    """
    learning_rate = trial_rate * n_trial_rounds / target_round_count
    return round(float(np.clip(learning_rate, _MIN_LEARNING_RATE, trial_rate)), 3)


def count_trial_runs(n_rows: int, validation_fraction: float) -> int:
    """Return the number of disjoint validation sets that a trial uses. With few `n_rows`, one would be too noisy."""
    n_needed = math.ceil(_TARGET_VALIDATION_ROW_COUNT / (n_rows * validation_fraction))
    return max(1, min(_MAX_TRIAL_RUN_COUNT, int(1 / validation_fraction), n_needed))
