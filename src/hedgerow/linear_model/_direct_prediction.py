"""Computes a linear model's raw predictions from a dense table or a CSR matrix, without building a design matrix."""

import math
from collections.abc import Iterator

import numpy as np
from scipy import sparse

from hedgerow._jit.decorators import kernel
from hedgerow._jit.typing import Array, Floats
from hedgerow._parallel.row_blocks import Span, map_blocks, map_row_blocks, split_row_blocks
from hedgerow._parallel.thread_pool import ThreadPool
from hedgerow._table.sparse_validation import has_consistent_arrays
from hedgerow._table.tables import ColumnTable, DenseTable
from hedgerow.linear_model._column_blocks import iterate_column_blocks
from hedgerow.linear_model._encoder import CATEGORICAL, NUMERIC, ColumnTerms, DesignEncoder
from hedgerow.linear_model._matrix_kernels import dot_sparse_row

_MIN_IN_PLACE_ROW_COUNT = 4096  # from this size on, a kernel call for each column is faster than copying the columns
_IN_PLACE_BLOCK_ROW_COUNT = 2**15  # the raw predictions of a block stay in cache


def predict_from_columns(encoder: DesignEncoder, table: DenseTable, weights: Floats, n_jobs: int | None) -> Floats:
    """Return the raw predictions for `table`, as (n_rows, n_outputs). `weights` is as in `LinearModel`."""
    row_count, column_count = table.shape
    column_terms = encoder.column_terms
    weights = np.ascontiguousarray(weights)
    raw_prediction = np.empty((len(weights), row_count))

    def predict_span(span: Span) -> None:
        for rows, first_column, values in _iterate_column_groups(table, span):
            for output in range(len(weights)):
                _add_column_terms(column_terms, first_column, values, weights[output], raw_prediction[output, rows])

    work = raw_prediction.size * column_count
    map_row_blocks(ThreadPool(n_jobs, work), predict_span, row_count, work)
    return np.ascontiguousarray(raw_prediction.T)


def _iterate_column_groups(table: DenseTable, span: Span) -> Iterator[tuple[slice, int, Floats]]:
    """Yield some rows in `span`, a column index, and the flat (n_columns, n_rows) values from that column on."""
    start, stop = span
    if not isinstance(table, ColumnTable) or stop - start < _MIN_IN_PLACE_ROW_COUNT:
        for rows, values in iterate_column_blocks(table, span):
            yield rows, 0, values.ravel()
        return
    for block_start in range(start, stop, _IN_PLACE_BLOCK_ROW_COUNT):
        rows = slice(block_start, min(block_start + _IN_PLACE_BLOCK_ROW_COUNT, stop))
        for column, array in enumerate(table.arrays):
            yield rows, column, np.ascontiguousarray(array[rows], np.float64)


@kernel
def _add_column_terms(
    column_terms: ColumnTerms, first_column: int, values: Floats, weights: Floats, raw_prediction: Floats
) -> None:
    """Add the terms of the flat (n_columns, n_rows) `values`, times one output's `weights`, to `raw_prediction`.

    `values` starts at `first_column`. If that is 0, `raw_prediction` is first set to the intercept.
    """
    row_count = len(raw_prediction)
    if first_column == 0:
        intercept = weights[len(weights) - 1]
        for row in range(row_count):
            raw_prediction[row] = intercept
    for column in range(first_column, first_column + len(values) // row_count):
        column_values = values[(column - first_column) * row_count :]
        column_weights = weights[column_terms.first_terms[column] :]
        indicator_term = column_terms.indicator_terms[column]
        missing_contribution = weights[indicator_term] if indicator_term >= 0 else 0.0
        if column_terms.kinds[column] == NUMERIC:
            coefficient = column_weights[0]
            missing_contribution += coefficient * column_terms.means[column]
            for row in range(row_count):
                value = column_values[row]
                raw_prediction[row] += coefficient * value if value == value else missing_contribution
        elif column_terms.kinds[column] == CATEGORICAL:
            for row in range(row_count):
                code = column_values[row]
                raw_prediction[row] += column_weights[int(code)] if code == code else missing_contribution


def predict_from_csr(
    matrix: sparse.csr_array | sparse.csr_matrix, weights: Floats, n_jobs: int | None
) -> Floats | None:
    """Return the raw predictions of one output's `weights` for the unvalidated float64 `matrix`, as (n_rows, 1).

    The columns of `matrix` are the first terms. Return None if it is empty or malformed, or a result is not finite. A
    NaN or infinity makes its row's result so even if its coefficient is zero, so the product also validates the values.
    """
    row_count, column_count = matrix.shape
    if not row_count or not has_consistent_arrays(matrix):
        return None
    arrays = matrix.indptr.ravel(), matrix.indices.ravel(), matrix.data.ravel(), weights.ravel()
    raw_prediction = np.empty(row_count)

    def predict_span(span: Span) -> bool:
        return _multiply_csr_rows(*arrays, column_count, *span, raw_prediction)

    work = row_count + len(matrix.data)
    spans = split_row_blocks(row_count, work)
    if len(spans) == 1:  # a pool takes longer to create than one row takes to predict
        is_valid = predict_span(spans[0])
    else:
        is_valid = all(map_blocks(ThreadPool(n_jobs, work), predict_span, spans))
    return raw_prediction[:, None] if is_valid else None


@kernel
def _multiply_csr_rows(
    indptr: Array,
    indices: Array,
    data: Floats,
    weights: Floats,
    column_count: int,
    start: int,
    stop: int,
    raw_prediction: Floats,
) -> bool:
    """Write the rows from `start` to `stop` of `raw_prediction`. Return whether they are well-formed and finite."""
    first_entry = indptr[start]
    stop_entry = indptr[stop]
    if not 0 <= first_entry <= stop_entry <= len(data):
        return False
    is_out_of_range = False
    for entry in range(first_entry, stop_entry):  # a separate loop is vectorized
        is_out_of_range |= bool(np.uint64(indices[entry]) >= np.uint64(column_count))  # true for a negative index too
    if is_out_of_range:
        return False
    intercept = weights[len(weights) - 1]
    for row in range(start, stop):
        if not indptr[row] <= indptr[row + 1] <= stop_entry:
            return False
        total = dot_sparse_row(indices, data, indptr[row], indptr[row + 1], weights)
        if not math.isfinite(total):
            return False
        raw_prediction[row] = total + intercept
    return True
