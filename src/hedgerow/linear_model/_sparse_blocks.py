"""Builds the sparse block of a design matrix, from levels and missing values or from dense columns of mostly zeros."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from hedgerow._jit.decorators import kernel
from hedgerow._jit.typing import Array, Floats, Int32s, Int64s
from hedgerow._parallel.row_blocks import Span, map_blocks, map_row_blocks
from hedgerow._parallel.thread_pool import ThreadPool, split_range
from hedgerow._table.tables import DenseTable
from hedgerow.linear_model._column_blocks import iterate_column_blocks

_BLOCK_VALUE_COUNT = 2**16  # dense values whose nonzeros are listed together


class _SparseRows(NamedTuple):
    """Some consecutive `rows` of a CSR matrix."""

    rows: slice
    row_ends: Int32s  # within `indices`
    indices: Int32s
    data: Floats | float


def encode_indicators(
    table: DenseTable, first_indices: Int64s, missing_indices: Int64s, width: int, pool: ThreadPool
) -> sparse.csr_array:
    """Return a matrix of `width` columns, in which each value of `table` sets at most one entry of its row to 1.

    The entry of a level is at its column's item of `first_indices` plus its code, and that of a missing value is at the
    item of `missing_indices`. A negative item means no entry. The indices must ascend from column to column.
    """
    row_count, column_count = table.shape

    def encode_span(span: Span) -> list[_SparseRows]:
        parts = []
        for rows, values in iterate_column_blocks(table, span):
            row_ends = np.empty(values.shape[1], np.int32)
            indices = np.empty(values.size, np.int32)
            count = _list_indicator_entries(values.ravel(), first_indices, missing_indices, row_ends, indices)
            parts.append(_SparseRows(rows, row_ends, indices[:count].copy(), 1.0))
        return parts

    span_parts = map_row_blocks(pool, encode_span, row_count, 3 * row_count * column_count)
    return _concatenate_rows(span_parts, (row_count, width), pool)


def split_dense_block(
    dense: Array, dense_columns: Int64s, sparse_columns: Int64s, pool: ThreadPool
) -> tuple[Array, sparse.csr_array]:
    """Return the `dense_columns` of the C-ordered `dense` as an array, and its `sparse_columns` as a CSR matrix."""
    row_count, width = dense.shape
    block_row_count = _BLOCK_VALUE_COUNT // width + 1
    kept_values = np.empty((row_count, len(dense_columns)), dense.dtype)

    def split_span(span: Span) -> list[_SparseRows]:
        indices = np.empty(block_row_count * width, np.int32)
        data = np.empty(block_row_count * width)
        parts = []
        for start, stop in split_range(span[1] - span[0], block_row_count):
            rows = slice(span[0] + start, span[0] + stop)
            row_ends = np.empty(stop - start, np.int32)
            count = _list_nonzeros(dense[rows].ravel(), sparse_columns, row_ends, indices, data)
            parts.append(_SparseRows(rows, row_ends, indices[:count].copy(), data[:count].copy()))
            kept_values[rows] = dense[rows].take(dense_columns, axis=1)
        return parts

    span_parts = map_row_blocks(pool, split_span, row_count, dense.size)
    return kept_values, _concatenate_rows(span_parts, (row_count, len(sparse_columns)), pool)


def _concatenate_rows(
    span_parts: list[list[_SparseRows]], shape: tuple[int, int], pool: ThreadPool
) -> sparse.csr_array:
    """Return the matrix of `shape` whose rows are in `span_parts`, in order."""
    offsets = np.cumsum([0, *(sum(len(part.indices) for part in parts) for parts in span_parts)])
    entry_count = int(offsets[-1])
    dtype = sparse.get_index_dtype(maxval=max(entry_count, *shape))  # or SciPy would convert the arrays
    indptr = np.zeros(shape[0] + 1, dtype)
    all_indices = np.empty(entry_count, dtype)
    data = np.empty(entry_count)

    def copy_span(span_index: int) -> None:
        offset = offsets[span_index]
        for part in span_parts[span_index]:
            entries = slice(offset, offset + len(part.indices))
            indptr[1:][part.rows] = part.row_ends + offset
            all_indices[entries] = part.indices
            data[entries] = part.data
            offset = entries.stop

    map_blocks(pool, copy_span, range(len(span_parts)))
    return sparse.csr_array((data, all_indices, indptr), shape)


@kernel
def _list_nonzeros(values: Array, columns: Int64s, row_ends: Int32s, indices: Int32s, data: Floats) -> int:
    """Write the nonzeros in `columns` of the row-major `values` to `row_ends`, `indices` and `data`. Count them."""
    width = len(values) // len(row_ends)
    count = 0
    for row in range(len(row_ends)):
        row_values = values[row * width :]
        first_entry = count
        for index in range(len(columns)):
            indices[count] = index
            count += row_values[columns[index]] != 0
        for entry in range(first_entry, count):
            data[entry] = row_values[columns[indices[entry]]]
        row_ends[row] = count
    return count


@kernel
def _list_indicator_entries(
    values: Floats, first_indices: Int64s, missing_indices: Int64s, row_ends: Int32s, indices: Int32s
) -> int:
    """Write the entries of the flat (n_columns, n_rows) `values` to `indices` and `row_ends`. Return their count."""
    row_count = len(row_ends)
    count = 0
    for row in range(row_count):
        for column in range(len(first_indices)):
            value = values[column * row_count + row]
            index = first_indices[column]
            if value != value:
                index = missing_indices[column]
            elif index >= 0:
                index += int(value)
            indices[count] = index
            count += index >= 0
        row_ends[row] = count
    return count
