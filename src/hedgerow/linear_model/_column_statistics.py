"""The weighted means and variances of the columns of a design matrix, and the imputation of its missing values."""

from dataclasses import replace

import numpy as np
from scipy import sparse

from hedgerow._jit.typing import Array, Bools, Floats
from hedgerow._parallel.row_blocks import Span, map_blocks
from hedgerow.linear_model._chunked_array import map_chunks, split_chunks
from hedgerow.linear_model._design_matrix import DesignMatrix

_MIN_DIVISOR = 1e-300  # its reciprocal is finite


def find_first_weighted_row(row_weights: Floats) -> int | None:
    """Return the first row whose item of `row_weights` is positive. A worker may have none."""
    if len(row_weights) and row_weights[0] > 0:
        return 0
    rows = np.flatnonzero(row_weights)
    return int(rows[0]) if len(rows) else None


def compute_column_means(matrix: DesignMatrix, row_weights: Floats, total_weight: float) -> Floats:
    """Return the mean of each centered column of `matrix` under `row_weights`, which sum to `total_weight`.

    The weights are normalized first, so that their products with the values cannot overflow.
    """
    divisor = max(total_weight, _MIN_DIVISOR)
    return matrix.rmatvec(row_weights, 1 / divisor)[:-1] * (divisor / total_weight)


def compute_observed_means(matrix: DesignMatrix, row_weights: Floats, total_weight: float) -> tuple[Floats, Bools]:
    """Return the mean of the non-missing values in each column of `matrix`, and whether the column has missing values.

    `row_weights` sum to `total_weight`. Each dense column is measured from one of its own values, so the mean of a
    constant column is exact. A matrix with missing values must be entirely dense or entirely sparse.
    """
    width = matrix.n_dense_columns
    row = find_first_weighted_row(row_weights)
    first_values = np.full(width, -np.inf) if row is None else matrix.dense[row : row + 1][0].astype(np.float64)
    origin = matrix.communicator.max(first_values)
    means = compute_column_means(replace(matrix, center=origin), row_weights, total_weight)
    means[:width] += origin
    has_missing = np.isnan(means)
    if has_missing.any():
        columns = np.flatnonzero(has_missing)
        measure = _measure_observed_dense_values if matrix.sparse is None else _measure_observed_sparse_values
        origin, sums = measure(matrix, columns, row_weights / total_weight)
        shifts, missing_fractions = matrix.communicator.sum(sums)
        means[columns] = origin + shifts / np.where(missing_fractions < 1 - 1e-12, 1 - missing_fractions, np.inf)
    return means, has_missing


def _measure_observed_dense_values(matrix: DesignMatrix, columns: Array, row_weights: Floats) -> tuple[Floats, Floats]:
    """Return an origin for each of `columns` of `matrix`, and two rows of local sums under `row_weights`.

    The first sums the non-missing values minus the origin, and the second counts the missing values.
    """

    def read_weighted_rows(span: Span) -> tuple[Floats, Floats]:
        weights = row_weights[slice(*span)]
        values = np.ascontiguousarray(matrix.dense[slice(*span)].take(columns, axis=1).T, np.float64)
        return (values, weights) if weights.all() else (values[:, weights > 0], weights[weights > 0])

    def find_maxima(span: Span) -> Floats:
        return np.fmax.reduce(read_weighted_rows(span)[0], axis=1, initial=np.nan)

    def sum_span(span: Span) -> Floats:
        values, weights = read_weighted_rows(span)
        is_missing = np.isnan(values)
        return np.array([np.where(is_missing, 0, values - origin[:, None]) @ weights, is_missing @ weights])

    spans = split_chunks(matrix.dense)
    maxima = np.fmax.reduce(map_blocks(matrix.pool, find_maxima, spans))
    origin = np.nan_to_num(matrix.communicator.allreduce(maxima, np.fmax))
    return origin, np.sum(map_blocks(matrix.pool, sum_span, spans), axis=0)


def _measure_observed_sparse_values(matrix: DesignMatrix, columns: Array, row_weights: Floats) -> tuple[Floats, Floats]:
    """Do the work of `_measure_observed_dense_values` for a sparse `matrix`, from an origin of zero."""
    imputed = impute_missing_values(matrix, np.zeros(len(matrix.terms)))
    sums = np.array([row_weights @ imputed.sparse, row_weights @ mark_missing_entries(matrix.sparse)])
    return np.zeros(len(columns)), sums[:, columns]


def mark_missing_entries(block: sparse.csr_array) -> sparse.csr_array:
    """Return a matrix that is 1 where `block` is NaN."""
    entries = np.flatnonzero(np.isnan(block.data))
    rows = np.searchsorted(block.indptr, entries, "right") - 1
    return sparse.csr_array((np.ones(len(rows)), (rows, block.indices[entries])), block.shape)


def impute_missing_values(matrix: DesignMatrix, fill_values: Floats) -> DesignMatrix:
    """Return a copy of `matrix` with each column's entry of `fill_values` in place of NaN.

    `matrix` must be entirely dense or entirely sparse.
    """
    if matrix.sparse is None:
        dense = map_chunks(matrix.dense, lambda chunk: np.where(np.isnan(chunk), fill_values, chunk), matrix.pool)
        return replace(matrix, dense=dense)
    block = matrix.sparse.copy()
    entries = np.flatnonzero(np.isnan(block.data))
    block.data[entries] = fill_values[block.indices[entries]]
    return replace(matrix, sparse=block)


def compute_moments(matrix: DesignMatrix, row_weights: Floats) -> tuple[Floats, Floats]:
    """Return the mean and the variance of each term of `matrix` under `row_weights`, in the encoder's order."""
    width = matrix.n_dense_columns
    total_weight = float(matrix.communicator.sum(row_weights.sum()))
    weight_fractions = row_weights / total_weight
    means, _ = compute_observed_means(matrix, row_weights, total_weight)
    variances = replace(matrix, center=means[:width]).compute_gram_diagonal(weight_fractions)[:-1]
    variances[width:] -= means[width:] ** 2
    # That difference suffers cancellation in a sparse column with a large offset. Such a column has almost no zeros,
    # so it is measured again as a dense one.
    has_offset = variances[width:] < 1e-6 * means[width:] ** 2
    if has_offset.any():
        columns = width + np.flatnonzero(has_offset)
        offset_matrix = DesignMatrix(
            dense=np.ascontiguousarray(matrix.sparse[:, has_offset].toarray()),
            terms=np.arange(len(columns)),
            pool=matrix.pool,
            communicator=matrix.communicator,
        )
        means[columns], variances[columns] = compute_moments(offset_matrix, row_weights)
    order = np.argsort(matrix.terms)
    return means[order], variances[order]
