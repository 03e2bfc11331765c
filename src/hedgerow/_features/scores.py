"""Cross-fitted ridge regression, which turns many weak inputs into one score for each target.

Conjugate gradients solve the problem for every fold at once, and stop when the out-of-fold error no longer decreases.
The first iterations fit the strongest directions, so stopping early acts as a penalty that adapts to the noise.

Only sparse products and NumPy's sums are used, because the rounding of BLAS depends on its thread count.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from hedgerow._features.sample import FeatureSample
from hedgerow._jit.typing import Array, Floats
from hedgerow._table.column_reader import compact_indices
from hedgerow._table.expressions import DerivedFeature
from hedgerow._table.folds import CROSS_FITTING_FOLD_COUNT

_MAX_ITERATION_COUNT = 40
_MIN_RELATIVE_DECREASE = 1e-3
_MIN_Z_SCORE = 3.5  # of the out-of-fold correlation with the target; noise exceeds it about once in a thousand


@dataclass(frozen=True)
class CrossFittedFeature:
    """A feature that is fitted to the target. A training row gets its value from the fit that excluded its fold."""

    feature: DerivedFeature
    fold_features: list[DerivedFeature]

    @property
    def fits(self) -> list[DerivedFeature]:
        """The feature for each fold. The last is the final one, which the index NO_FOLD selects."""
        return [*self.fold_features, self.feature]


def fit_scores(
    sample: FeatureSample,
    matrix: sparse.csr_array,
    penalty: float,
    make_feature: Callable[[str, Floats, float], DerivedFeature],
    rows: Array | slice = slice(None),
    matrix_rows: Array | None = None,
) -> list[CrossFittedFeature]:
    """Return a score for each of the targets that `matrix`, which has the `rows` of `sample`, clearly predicts.

    If `matrix_rows` is given, `matrix` has only distinct rows, and that is the index among them of each of `rows`.
    ``make_feature(suffix, coefficients, intercept)`` returns the feature of one fit. `suffix` names its target.
    """
    names, targets = sample.target_names_and_values
    targets = targets[:, rows].T
    weights = sample.weights[rows]
    folds = sample.gather(sample.row_folds)[rows]
    # Clipping keeps a few extreme targets from deciding the coefficients.
    lower_bounds, upper_bounds = np.quantile(targets, [0.001, 0.999], axis=0)
    targets = np.where(lower_bounds < upper_bounds, np.clip(targets, lower_bounds, upper_bounds), targets)
    target_means = np.average(targets, axis=0, weights=weights)
    scales = np.maximum(np.abs(targets - target_means).max(axis=0), 1e-300)
    deviations = (targets - target_means) / scales
    if matrix_rows is None:
        column_means = matrix.T @ weights / weights.sum()
        coefficients, scores = _solve_ridge(matrix, column_means, deviations, weights, folds, penalty)
    else:
        column_means = matrix.T @ np.bincount(matrix_rows, weights) / weights.sum()
        coefficients, scores = _solve_merged_rows(
            matrix, matrix_rows, column_means, deviations, weights, folds, penalty
        )

    products = weights[:, None] * deviations * (scores - np.average(scores, axis=0, weights=weights))
    if sample.constraints.groups is not None:  # the rows of a group are one observation
        groups = sample.gather(sample.constraints.groups)[rows]
        products = np.column_stack([np.bincount(groups, column) for column in products.T])
    is_significant = products.sum(axis=0) > _MIN_Z_SCORE * np.sqrt((products**2).sum(axis=0))
    coefficients *= scales
    intercepts = target_means - np.einsum("i,ijk->jk", column_means, coefficients)
    coefficients, intercepts, is_significant = sample.dataset.communicator.broadcast(
        (coefficients, intercepts, is_significant)
    )
    results = []
    for target in np.flatnonzero(is_significant):
        suffix = f", {names[target]}" if len(names) > 1 else ""
        *fold_features, feature = [
            make_feature(suffix, coefficients[:, fit, target], float(intercepts[fit, target]))
            for fit in range(CROSS_FITTING_FOLD_COUNT + 1)
        ]
        results.append(CrossFittedFeature(feature, fold_features))
    return results


def _solve_merged_rows(
    matrix: sparse.csr_array,
    matrix_rows: Array,
    column_means: Floats,
    targets: Floats,
    weights: Floats,
    folds: Array,
    penalty: float,
) -> tuple[Floats, Floats]:
    """Return the result of `_solve_ridge` for ``matrix[matrix_rows]``.

    Equal rows in one fold are merged into one row with their total weight and their mean target. That changes the
    squared error only by a constant.
    """
    merged_ids, merged_rows = compact_indices(matrix_rows * CROSS_FITTING_FOLD_COUNT + folds)
    merged_matrix_rows, merged_folds = np.divmod(merged_ids, CROSS_FITTING_FOLD_COUNT)
    merged_weights = np.bincount(merged_rows, weights)
    target_sums = np.column_stack([np.bincount(merged_rows, weights * target) for target in targets.T])
    means = target_sums / np.maximum(merged_weights, 1e-300)[:, None]
    constant_error = float((weights[:, None] * (targets - means[merged_rows]) ** 2).sum())
    coefficients, scores = _solve_ridge(
        matrix[merged_matrix_rows], column_means, means, merged_weights, merged_folds, penalty, constant_error
    )
    return coefficients, scores[merged_rows]


def _solve_ridge(
    matrix: sparse.csr_array,
    column_means: Floats,
    targets: Floats,
    weights: Floats,
    folds: Array,
    penalty: float,
    constant_error: float = 0.0,
) -> tuple[Floats, Floats]:
    """Return the coefficients, of shape (n_columns, n_fits, n_targets), and each row's out-of-fold scores.

    Fit i excludes fold i, and the last fit has all the rows. `targets` are centered, and `column_means` center
    `matrix`. `constant_error` is added to the out-of-fold error.
    """
    row_count, target_count = targets.shape
    shape = (-1, CROSS_FITTING_FOLD_COUNT + 1, target_count)
    fit_weights = (weights[:, None] * (folds[:, None] != np.arange(shape[1])))[:, :, None]

    transposed_matrix = matrix.T

    def multiply(vectors: Floats) -> Floats:
        products = matrix @ vectors.reshape(len(vectors), -1)
        return products.reshape(shape) - np.einsum("i,ijk->jk", column_means, vectors)

    def multiply_transposed(vectors: Floats) -> Floats:
        products = transposed_matrix @ vectors.reshape(row_count, -1)
        return products.reshape(shape) - column_means[:, None, None] * vectors.sum(axis=0)

    residuals = multiply_transposed(fit_weights * targets[:, None, :])
    directions = residuals
    squared_norms = (residuals**2).sum(axis=0)
    coefficients = np.zeros_like(residuals)
    scores = np.zeros_like(targets)
    error = constant_error + float((weights[:, None] * targets**2).sum())
    for iteration in range(_MAX_ITERATION_COUNT):
        row_directions = multiply(directions)
        hessian_products = multiply_transposed(fit_weights * row_directions) + penalty * directions
        steps = squared_norms / np.maximum((directions * hessian_products).sum(axis=0), 1e-300)
        new_scores = scores + steps[folds] * row_directions[np.arange(row_count), folds]
        new_error = constant_error + float((weights[:, None] * (targets - new_scores) ** 2).sum())
        if iteration and new_error > error:
            break
        coefficients += steps * directions
        scores = new_scores
        if iteration and new_error > error * (1 - _MIN_RELATIVE_DECREASE):
            break
        error = new_error
        residuals = residuals - steps * hessian_products
        new_squared_norms = (residuals**2).sum(axis=0)
        directions = residuals + new_squared_norms / np.maximum(squared_norms, 1e-300) * directions
        squared_norms = new_squared_norms
    return coefficients, scores
