"""Evaluates a model on its training rows, such that no row is predicted from a copy of itself or from its own group.

The functions take the caller's `X` and `y`, which the models are fitted on, and the `dataset` that was read from them.
"""

import contextlib
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, clone
from sklearn.utils.validation import has_fit_parameter

from hedgerow._analysis.evaluation import OUT_OF_BAG_BASIS, Evaluation
from hedgerow._base.estimator import Estimator
from hedgerow._boosting.model import BoostingModel
from hedgerow._jit.typing import Array
from hedgerow._parallel.thread_pool import ThreadPool
from hedgerow._table.containers import take_container_rows
from hedgerow._table.dataset import Dataset
from hedgerow._table.folds import make_folds
from hedgerow._table.groups import infer_groups
from hedgerow._table.split_constraints import SplitConstraints
from hedgerow.ensemble._out_of_bag import OutOfBagMixin

_GROUPS_FOUND_MESSAGE = "Found groups of duplicate or related rows, such as several for one customer."
GROUPS_HELD_OUT_MESSAGE = f"{_GROUPS_FOUND_MESSAGE} Each group is held out as a unit."
GROUP_LEAKAGE_MESSAGE = (
    f"{_GROUPS_FOUND_MESSAGE} If other rows of these groups were used in training, the scores are optimistic."
)
_FOLD_COUNT = 5
_MAX_ROWS_FOR_ALL_FOLDS = 10_000  # beyond this, one fold gives a precise enough score
_MAX_VALUES_FOR_PARALLEL_FOLDS = 20_000


@dataclass(frozen=True)
class FoldFit:
    """A copy of a model that was fitted on one fold, and the rows that were held out from it."""

    model: Estimator
    test_rows: Array


def select_fit_arguments(model: BaseEstimator, constraints: SplitConstraints) -> dict[str, Array]:
    """Return those keyword arguments for `constraints` that the `fit` of `model` takes."""
    if constraints.times is not None and not np.ptp(constraints.times):  # the earliest fold may have only one time
        return {}
    return {name: values for name, values in constraints.to_arguments().items() if has_fit_parameter(model, name)}


def fit_on_rows(model: Estimator, X: Any, y: Any, dataset: Dataset, rows: Array) -> Estimator:
    """Return a copy of `model` that is fitted on `rows` of `X` and `y`, with their weights and split constraints."""
    arguments = select_fit_arguments(model, dataset.constraints.take_rows(rows))
    X_train = take_container_rows(X, rows)
    y_train = take_container_rows(y, rows)
    return clone(model).fit(X_train, y_train, dataset.weights[rows], **arguments)


def format_basis(fold_count: int, constraints: SplitConstraints) -> str:
    """Return the `Evaluation.basis` of scores from `fold_count` folds that follow `constraints`."""
    if constraints.times is not None:
        return f"held-out ({fold_count} folds by time)" if fold_count > 1 else "held-out (latest rows)"
    if constraints.groups is not None:
        return f"held-out ({fold_count} folds by group)" if fold_count > 1 else f"held-out (1 group in {_FOLD_COUNT})"
    return f"held-out ({fold_count} folds)" if fold_count > 1 else f"held-out (1 row in {_FOLD_COUNT})"


def cross_validate(model: Estimator, X: Any, y: Any, dataset: Dataset, seed: int) -> tuple[Evaluation, FoldFit]:
    """Return the held-out predictions of copies of the fitted `model`, and the last copy.

    The folds follow the constraints of `dataset`.
    """
    row_count = np.count_nonzero(dataset.weights)
    if row_count < _FOLD_COUNT:
        raise ValueError(f"Cross-validation requires at least {_FOLD_COUNT} rows.")
    constraints = dataset.constraints
    folds = make_folds(_FOLD_COUNT, dataset.y, dataset.weights, seed, constraints=constraints)
    if row_count > _MAX_ROWS_FOR_ALL_FOLDS and len(folds) == _FOLD_COUNT:
        folds = folds[:1] if constraints.times is None else folds[-1:]
    basis = format_basis(len(folds), constraints)

    def evaluate_fold(fold: tuple[Array, Array]) -> tuple[Evaluation, FoldFit]:
        training_rows, test_rows = fold
        fold_model = fit_on_rows(model, X, y, dataset, training_rows)
        evaluation = Evaluation.from_model(fold_model, take_container_rows(X, test_rows), dataset, test_rows, basis)
        return evaluation, FoldFit(fold_model, test_rows)

    # A booster fits a small table on one thread and takes many rounds, so its folds run in parallel.
    is_small = row_count * model.n_features_in_ < _MAX_VALUES_FOR_PARALLEL_FOLDS
    n_jobs = model.n_jobs if is_small and isinstance(model._model, BoostingModel) else 1
    results = ThreadPool(n_jobs, 1e7).map(evaluate_fold, folds)
    _, last_fold_fit = results[-1]
    return Evaluation.concatenate([evaluation for evaluation, _ in results]), last_fold_fit


def evaluate_out_of_bag(model: Estimator, X: Any, y: Any, dataset: Dataset) -> Evaluation | None:
    """Return the out-of-bag predictions of `model`, or None unless it has some and these are its training rows."""
    values = model._try_predict_out_of_bag(X, y) if isinstance(model, OutOfBagMixin) else None
    if values is None:
        return None
    rows = np.flatnonzero(~np.isnan(values[:, 0]) & (dataset.weights > 0))
    if len(rows) < 2:
        return None
    if not dataset.classes:
        return Evaluation.from_predictions(dataset, rows, values[rows, 0], basis=OUT_OF_BAG_BASIS)
    probabilities = values[rows]
    return Evaluation.from_predictions(
        dataset, rows, probabilities.argmax(axis=1), probabilities, has_probabilities=True, basis=OUT_OF_BAG_BASIS
    )


def evaluate_given_rows(
    model: Estimator, X: Any, y: Any, dataset: Dataset
) -> tuple[Evaluation, FoldFit | None, list[str]]:
    """Evaluate `model` on rows that may or may not be its training rows. The last result holds warnings on groups.

    A bootstrapped ensemble recognizes its training rows, and scores them out of bag. If they form groups, a member has
    nearly always drawn another row of an out-of-bag row's group, so the ensemble is cross-validated instead.
    """
    groups = infer_groups(dataset.without_derived_features().table, dataset.y, dataset.weights)
    out_of_bag_evaluation = evaluate_out_of_bag(model, X, y, dataset)
    if out_of_bag_evaluation is not None:
        if groups is None:
            return out_of_bag_evaluation, None, []
        grouped_dataset = replace(dataset, constraints=SplitConstraints(groups))
        with contextlib.suppress(ValueError):  # a fold may lack a class that a parameter names
            evaluation, fold_fit = cross_validate(model, X, y, grouped_dataset, seed=0)
            return evaluation, fold_fit, [GROUPS_HELD_OUT_MESSAGE]
    warnings = [] if groups is None else [GROUP_LEAKAGE_MESSAGE]
    return Evaluation.from_model(model, X, dataset), None, warnings
