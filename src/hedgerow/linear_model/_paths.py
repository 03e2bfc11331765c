"""Regularization paths: fits at a sequence of penalty strengths with warm starts, and their cross-validation."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from hedgerow._jit.typing import Array, Floats
from hedgerow._loss.losses import SOFTMAX
from hedgerow._parallel.thread_pool import ThreadPool
from hedgerow._table.folds import make_folds
from hedgerow._table.summary import Summary
from hedgerow.linear_model._design_matrix import DesignMatrix
from hedgerow.linear_model._fit_context import FitContext
from hedgerow.linear_model._solvers.dispatch import PenalizedSolver
from hedgerow.linear_model._solvers.multinomial import make_design_operator


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Path:
    """The models of a regularization path, from the strongest penalty to the weakest.

    Attributes
    ----------
    parameter : {"alpha", "C"}
        The parameter that varies along the path.
    values : array of shape (n_values,)
        Its values.
    names : array of shape (n_terms,)
        The names of the terms.
    coefs : array of shape (n_values, n_outputs, n_terms)
        The coefficients, in the units of X.
    intercepts : array of shape (n_values, n_outputs)
    held_out_loss, standard_error : array of shape (n_values,), or None
        The cross-validated mean squared error, log loss or mean deviance, and its standard error over the folds.
    """

    parameter: str
    values: Floats
    names: Array
    coefs: Floats
    intercepts: Floats
    held_out_loss: Floats | None = None
    standard_error: Floats | None = None

    def summary(self) -> Summary:
        """Return a table of each value, its number of nonzero coefficients, and its validation loss if there is one."""
        table = Summary({self.parameter: self.values, "n_nonzero": np.count_nonzero(self.coefs, axis=(1, 2))})
        if self.held_out_loss is not None and self.standard_error is not None:
            table.update(held_out_loss=self.held_out_loss, standard_error=self.standard_error)
        return table

    def __repr__(self) -> str:
        return repr(self.summary())


def make_strength_grid(context: FitContext, count: int) -> Floats:
    """Return `count` decreasing penalty strengths for `context`, evenly spaced on a log scale.

    With an L1 term, the grid starts where the first weight becomes nonzero. A pure L2 penalty has no such strength, so
    its grid spans the sums of squares of the columns.
    """
    matrix = context.matrix
    row_weights = context.dataset.weights
    l1_ratio = context.solver_params.l1_ratio
    if l1_ratio:
        max_strength = max(solver.compute_max_l1_strength() for solver in context.make_solvers()) / l1_ratio
        max_strength *= 1 + 1e-12  # a solver sums in another order, and must still find every weight zero
        has_more_rows = matrix.communicator.sum(len(matrix)) > matrix.n_columns
        min_strength = max_strength * (1e-3 if has_more_rows else 1e-2)
        min_strength *= _compute_scale_correction(matrix, row_weights / context.total_weight)
    else:
        if context.targets.link is not None:  # the second derivative of a deviance depends on the units of y
            row_weights = context.make_solvers()[0].null_evaluation.hessian
        squares = matrix.compute_gram_diagonal(row_weights)[:-1]
        squares = squares[squares > 0] if squares.any() else np.ones(1)
        max_strength = 10 * squares.max()
        min_strength = min(1e-6 * squares.max(), 1e-3 * np.median(squares))
    return np.geomspace(max_strength or 1, min_strength or 1e-3, count)


def _compute_scale_correction(matrix: DesignMatrix, weight_fractions: Floats) -> float:
    """Return the factor, at most 1, that extends an L1 path for the differences in scale between columns of `matrix`.

    A column of large scale enters the path long before the others, so the path must continue that much further.
    """
    if not matrix.n_dense_columns:
        return 1.0
    variances = matrix.compute_gram_diagonal(weight_fractions)[: matrix.n_dense_columns]
    if not variances.any():
        return 1.0
    typical_variance = float(np.quantile(variances[variances > 0], 0.5, method="lower"))
    if matrix.sparse is not None:
        typical_variance = min(typical_variance, 0.25)  # the maximum for an indicator
    return min(1.0, 10 * float(np.sqrt(typical_variance / variances.max())))


def cross_validate_path(
    context: FitContext, cv: Any, get_strengths: Callable[[float], Floats]
) -> tuple[Floats, Floats]:
    """Return the mean validation loss at each point of a path, and its standard error over the folds of `cv`.

    `get_strengths` returns the path's strengths for a fold, given the total weight of that fold's training rows.
    """
    dataset = context.dataset
    communicator = context.matrix.communicator
    y = context.targets.values[0]
    constraints = dataset.constraints.resolve(dataset.table, y, dataset.weights, communicator, dataset.n_jobs)
    folds = make_folds(cv, y, dataset.weights, 0, communicator, constraints)

    def mask_weights(rows: Array) -> Floats:
        return dataset.weights * np.bincount(rows, minlength=len(y))

    def score_fold(fold: tuple[Array, Array], pool: ThreadPool) -> tuple[Floats, float]:
        training_weights, validation_weights = map(mask_weights, fold)
        losses = _score_fold(context, get_strengths, training_weights, validation_weights, pool)
        return losses, validation_weights.sum()

    fold_scores = context.matrix.map_collective_tasks(score_fold, folds)
    loss_sums = np.array([losses for losses, _ in fold_scores])
    weight_sums = communicator.sum(np.array([weight_sum for _, weight_sum in fold_scores]))
    mean_loss = loss_sums.sum(axis=0) / weight_sums.sum()
    with np.errstate(invalid="ignore"):  # a deviance is infinite if the identity link predicts a negative mean
        deviations = loss_sums / np.maximum(weight_sums, 1e-300)[:, None] - mean_loss
    scale = np.ldexp(1.0, np.frexp(mean_loss)[1])  # unscaled, the square of a squared error could overflow or underflow
    variance = np.average((deviations / scale) ** 2, axis=0, weights=weight_sums)
    return mean_loss, scale * np.sqrt(variance / max(1, len(folds) - 1))


def _score_fold(
    context: FitContext,
    get_strengths: Callable[[float], Floats],
    training_weights: Floats,
    validation_weights: Floats,
    pool: ThreadPool,
) -> Floats:
    """Fit a path under `training_weights`, and return the summed loss under `validation_weights` at each strength."""
    matrix = context.matrix
    targets = context.targets
    solvers = context.make_fold_solvers(training_weights, pool)
    strengths = get_strengths(matrix.communicator.sum(training_weights.sum()))
    if targets.loss_id == SOFTMAX:
        # No penalty helps a class that is absent from the training rows, so its validation rows are excluded.
        class_indices = targets.values[0].astype(np.intp)
        class_totals = matrix.communicator.sum(np.bincount(class_indices, training_weights, targets.n_outputs))
        validation_weights = np.where(class_totals[class_indices] > 0, validation_weights, 0.0)
    solver_losses = [_compute_validation_losses(solver, matrix, validation_weights, strengths) for solver in solvers]
    losses = np.mean(solver_losses, axis=0)
    return losses if context.dataset.classes else 2 * losses  # a regression's empirical risk is half the deviance


def _compute_validation_losses(
    solver: PenalizedSolver, matrix: DesignMatrix, validation_weights: Floats, strengths: Floats
) -> Floats:
    """Return the empirical risk on `matrix` under `validation_weights`, of the result of `solver` at each strength."""
    rows = np.flatnonzero(validation_weights)
    risk = solver.risk.take_rows(rows, validation_weights[rows])
    operator = make_design_operator(replace(matrix.take(rows), pool=risk.pool), risk.n_outputs)
    return np.array([risk.evaluate(operator.matvec(result.weights)).value for result in solver.solve_path(strengths)])
