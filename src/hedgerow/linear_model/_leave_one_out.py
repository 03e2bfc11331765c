"""The exact leave-one-out residuals of ridge regression, for many alphas from one decomposition.

A ridge fit is linear in y, with predictions H y. Row i's residual in the fit to all the other rows is its residual in
the fit to all rows, divided by 1 - H[i, i] (Allen's PRESS). Both methods below take singular values of a square root of
the Gram matrix. Its own small eigenvalues would be lost next to a column of large scale, such as a timestamp.
"""

from collections.abc import Iterator

import numpy as np
from scipy import linalg

from hedgerow._jit.typing import Floats
from hedgerow._parallel.thread_pool import split_range
from hedgerow.linear_model._design_matrix import DesignMatrix

MAX_DECOMPOSED_SIZE = 10_000
_BLOCK_VALUE_COUNT = 2**19
_MIN_ALPHA_BATCH_SIZE = 16


def iterate_leave_one_out_residuals(
    matrix: DesignMatrix, y: Floats, row_weights: Floats, alphas: Floats
) -> Iterator[Floats]:
    """Yield the residuals for each of the positive `alphas`. They have the shape of `y`, (n_rows, n_targets)."""
    term_count = len(matrix.terms)
    if np.count_nonzero(row_weights) < 2:
        raise ValueError("Leave-one-out validation needs at least 2 rows of positive weight, but n_samples=1.")
    if min(len(matrix), term_count) > MAX_DECOMPOSED_SIZE:
        raise ValueError(
            f"Leave-one-out validation needs at most {MAX_DECOMPOSED_SIZE:,} rows or at most that many terms, but "
            f"there are {len(matrix):,} and {term_count:,}. Set cv to a number of folds."
        )
    if matrix.intercept_scaling:
        y = y - np.average(y, axis=0, weights=row_weights)
    iterate_residuals = _iterate_wide_residuals if term_count >= len(matrix) else _iterate_tall_residuals
    return iterate_residuals(matrix, y, row_weights, alphas)


def _compute_square_root(gram: Floats) -> Floats:
    """Return R such that R' R is the positive semidefinite `gram`. Each column is accurate relative to its own norm."""
    norms = np.sqrt(np.maximum(gram.diagonal(), 0))
    divisors = np.where(norms > 0, norms, 1)
    eigenvalues, eigenvectors = np.linalg.eigh(gram / divisors / divisors[:, None])
    return np.sqrt(np.maximum(eigenvalues, 0))[:, None] * eigenvectors.T * norms


def _iterate_tall_residuals(matrix: DesignMatrix, y: Floats, row_weights: Floats, alphas: Floats) -> Iterator[Floats]:
    """Use X' W X = V S^2 V', by which H = X V (S^2 + alpha)^-1 V' X' W, plus the intercept's term."""
    full_gram = matrix.compute_gram(row_weights)
    inverse_total_weight = 1 / row_weights.sum() if matrix.intercept_scaling else 0.0
    term_sums = full_gram[-1, :-1]
    term_means = term_sums * inverse_total_weight  # the sparse block is not centered
    root = _compute_square_root(full_gram[:-1, :-1] - np.outer(term_sums, term_means))
    _, singular_values, right_vectors = np.linalg.svd(root)
    basis = right_vectors.T
    rotated_rhs = right_vectors @ np.column_stack([matrix.rmatvec(row_weights * target)[:-1] for target in y.T])
    row_count, target_count = y.shape
    term_count = len(basis)

    # A batch of alphas shares the rotation of the rows, and its residuals take about as much memory as X.
    for first_alpha, stop_alpha in split_range(len(alphas), max(_MIN_ALPHA_BATCH_SIZE, term_count // target_count)):
        inverses = 1 / (singular_values[:, None] ** 2 + alphas[first_alpha:stop_alpha])
        coefficients = (inverses[:, :, None] * rotated_rhs[:, None]).reshape(term_count, -1)
        residuals = np.empty((inverses.shape[1], row_count, target_count))
        for start, stop in split_range(row_count, max(1, _BLOCK_VALUE_COUNT // term_count)):
            rotated_rows = _multiply_terms(matrix.take(slice(start, stop)), basis) - term_means @ basis
            leverages = row_weights[start:stop, None] * (rotated_rows**2 @ inverses + inverse_total_weight)
            predictions = (rotated_rows @ coefficients).reshape(stop - start, -1, target_count)
            # A row that alone determines a coefficient has a leverage that can round to 1.
            divisors = np.maximum(1 - leverages, np.finfo(np.float64).eps)
            residuals[:, start:stop] = ((y[start:stop, None] - predictions) / divisors[:, :, None]).swapaxes(0, 1)
        yield from residuals


def _multiply_terms(matrix: DesignMatrix, factors: Floats) -> Floats:
    """Return the product of `matrix`, without its intercept column, and `factors`."""
    product = (matrix.dense - matrix.dense_center) @ factors[: matrix.n_dense_columns]
    return product if matrix.sparse is None else product + matrix.sparse @ factors[matrix.n_dense_columns :]


def _iterate_wide_residuals(matrix: DesignMatrix, y: Floats, row_weights: Floats, alphas: Floats) -> Iterator[Floats]:
    """Use the weighted rows' X X' = U S^2 U', by which I - H = U alpha (S^2 + alpha)^-1 U'.

    With an intercept, U spans only the complement of the weighted intercept column.
    """
    sqrt_weights = np.sqrt(row_weights)[:, None]
    rows = matrix.dense - matrix.dense_center
    if matrix.sparse is not None:  # it is replaced by a square block whose rows have the same inner products
        rows = np.hstack([rows, _compute_square_root((matrix.sparse @ matrix.sparse.T).toarray()).T])
    complement = linalg.qr(sqrt_weights)[0][:, 1:] if matrix.intercept_scaling else np.eye(len(rows))
    triangle = np.linalg.qr((rows * sqrt_weights).T, mode="r")
    left_vectors, singular_values, _ = np.linalg.svd(complement.T @ triangle.T, full_matrices=False)
    basis = complement @ left_vectors
    squared_basis = basis**2
    rotated_y = basis.T @ (y * sqrt_weights)
    for alpha in alphas:
        inverses = 1 / (singular_values[:, None] ** 2 + alpha)
        weighted_residuals = basis @ (inverses * rotated_y) / (squared_basis @ inverses)
        yield weighted_residuals / np.where(sqrt_weights > 0, sqrt_weights, np.inf)
