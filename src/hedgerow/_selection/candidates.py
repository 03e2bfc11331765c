"""Configures and fits the estimator that represents each family in a comparison."""

import math
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, clone

from hedgerow._analysis.holdout import select_fit_arguments
from hedgerow._base.estimator import Estimator
from hedgerow._features.stage import may_derive_features
from hedgerow._registry import FAMILIES_WITH_AUTO_FEATURES, FAMILIES_WITH_OFFSETS
from hedgerow._selection.calibration import SoftmaxCalibrator
from hedgerow._selection.factory import make_deviance_estimator, make_estimator
from hedgerow._table.dataset import Dataset
from hedgerow._table.expressions import SINGLE_COLUMN_KINDS
from hedgerow._table.split_constraints import SplitConstraints

_MIN_ROWS_TO_PRUNE = 20


def make_candidate(
    family: str,
    dataset: Dataset,
    metric: str,
    training_row_count: int,
    shared_params: dict[str, Any],
    power: float | None = None,
) -> BaseEstimator | None:
    """Return the unfitted estimator of `family` for `dataset`, or None if the family does not support its task.

    It takes those `shared_params` that it has. Otherwise it departs from scikit-learn's defaults only where they would
    not represent the family fairly on `metric`, when it is fitted on `training_row_count` rows. With a `power`, a
    family that can minimize that Tweedie deviance does so.
    """
    task = "classification" if dataset.classes else "regression"
    needs_probabilities = metric == "log-loss"
    params = shared_params | {"probability": needs_probabilities}
    if family == "bagging":
        params["n_estimators"] = 50
    if family == "cart" and training_row_count >= _MIN_ROWS_TO_PRUNE:
        if metric in ("log-loss", "auc"):
            params |= _get_probability_tree_params(training_row_count)
        else:
            params["pruning"] = "ccp"
    if family in FAMILIES_WITH_AUTO_FEATURES and may_derive_features(dataset, SINGLE_COLUMN_KINDS):
        params["derived_features"] = "auto"
    if family in ("logistic", "linear-svm"):
        params["standardize"] = True
    if family in ("svm", "linear-svm") and task == "regression":  # equivalent to standardizing y
        target_scale = float(f"{np.std(dataset.y) or 1:.3g}")
        params["C"] = target_scale
        if family == "svm":
            params["epsilon"] = target_scale / 10
            params["tol"] = target_scale / 1000
    if power is not None and family in FAMILIES_WITH_OFFSETS:
        # No fixed penalty suits every unit of y. Without one, a level whose targets are all 0 has no finite estimate.
        glm_params = {"alpha": "cv", "standardize": True} if family == "linear" else {}
        return make_deviance_estimator(family, power, **params, **glm_params)
    estimator = make_estimator(family, task, **params)
    if estimator is not None and family == "linear-svm" and needs_probabilities:
        return SoftmaxCalibrator(estimator)
    return estimator


def _get_probability_tree_params(row_count: int) -> dict[str, Any]:
    """Return parameters for a tree whose leaves estimate probabilities from `row_count` training rows.

    Pruning by cross-validated error would remove every split that only isolates a higher rate of a rare class. Here a
    split must save log2(row_count) bits, the cost of stating its threshold, and large leaves are seldom pure by chance.
    """
    return {
        "criterion": "entropy",
        "min_samples_leaf": math.isqrt(row_count) // 2,
        "ccp_alpha": float(f"{math.log2(row_count) / row_count:.3g}"),
    }


def fit_candidate(
    candidate: BaseEstimator, X: Any, y: Any, sample_weight: Any, constraints: SplitConstraints
) -> Estimator:
    """Fit a copy of `candidate` on `X` and `y` under `constraints`, and return it as one of hedgerow's estimators."""
    model = clone(candidate).fit(X, y, sample_weight, **select_fit_arguments(candidate, constraints))
    return model.model_ if isinstance(model, SoftmaxCalibrator) else model
