"""Fits a regularization path on each fold of scikit-learn's cross-validation."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from sklearn.model_selection import check_cv

from hedgerow._jit.typing import Array, Floats
from hedgerow._parallel.thread_pool import ThreadPool
from hedgerow._table.dataset import Dataset
from hedgerow._table.folds import make_folds
from hedgerow._table.tables import take_rows
from hedgerow._utils.param_validation import is_integer
from hedgerow.linear_model._encoder import DesignEncoder
from hedgerow.linear_model._fit_context import FitContext
from hedgerow.linear_model._learner import LinearLearner
from hedgerow.linear_model._model import compute_raw_predictions
from hedgerow.linear_model._solvers.newton import SolverResult

_DEFAULT_FOLD_COUNT = 5

type Fold = tuple[Array, Array]  # the training rows and the validation rows


@dataclass(frozen=True, eq=False)
class FoldPath:
    """The models that were fitted without `validation_rows`, one for each value of the penalty's parameter."""

    validation_rows: Array
    encoder: DesignEncoder
    weights: Floats  # (n_values, n_outputs, n_terms + 1), as in `LinearModel`
    step_counts: Array  # (n_values,)

    def iterate_raw_predictions(self, dataset: Dataset) -> Iterator[Floats]:
        """Yield each model's raw predictions for the validation rows of `dataset`."""
        matrix = self.encoder.transform(take_rows(dataset.table, self.validation_rows))
        for model_weights in self.weights:
            yield compute_raw_predictions(matrix, model_weights, 1)


def make_sklearn_folds(cv: Any, dataset: Dataset) -> list[Fold]:
    """Return the folds that scikit-learn makes of `dataset` for `cv`. A number of folds follows any groups or times."""
    constraints = dataset.constraints
    cv = _DEFAULT_FOLD_COUNT if cv is None else cv
    if is_integer(cv) and not constraints.to_arguments():
        cv = check_cv(cv, dataset.y, classifier=bool(dataset.classes))
    elif isinstance(cv, Iterator):
        cv = list(cv)
    folds = make_folds(cv, dataset.y, dataset.weights, 0, constraints=constraints)
    # A fold whose validation rows are all excluded has no score.
    folds = [(training, validation) for training, validation in folds if dataset.weights[validation].any()]
    if not folds:
        raise ValueError("cv gives no fold with a validation row of positive weight.")
    return folds


def fit_fold_paths(learner: LinearLearner, dataset: Dataset, folds: list[Fold], values: Floats) -> list[FoldPath]:
    """Return the path of `learner` through `values`, which may be in any order, on each of the `folds` of `dataset`."""
    with learner._open_context(dataset, is_penalized=True) as context:
        outcomes = context.matrix.map_collective_tasks(partial(_fit_fold, learner, context, values), folds)
    learner._warn_unless_converged([result for _, results in outcomes for result in results])
    return [path for path, _ in outcomes]


def _fit_fold(
    learner: LinearLearner, context: FitContext, values: Floats, fold: Fold, pool: ThreadPool
) -> tuple[FoldPath, list[SolverResult]]:
    """Return the path through `values` on one `fold`, and the result of each of its solves."""
    training_rows, validation_rows = fold
    dataset = context.dataset
    row_weights = dataset.weights * np.bincount(training_rows, minlength=dataset.row_count)
    strengths = learner._to_strength(values, row_weights.sum())
    order = np.argsort(-strengths, kind="stable")
    solvers = context.make_fold_solvers(row_weights, pool)
    results_by_solver = [solver.solve_path(strengths[order]) for solver in solvers]
    results_by_value = [[results[rank] for results in results_by_solver] for rank in np.argsort(order)]
    weights = [
        learner._postprocess_weights(context.to_model_weights(results), context, strength > 0)
        for results, strength in zip(results_by_value, strengths, strict=True)
    ]
    step_counts = [max(result.n_steps for result in results) for results in results_by_value]
    path = FoldPath(validation_rows, context.preprocessor.encoder, np.array(weights), np.array(step_counts))
    return path, [result for results in results_by_solver for result in results]
