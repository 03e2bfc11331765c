"""Infers which rows are copies of one another or describe one entity, so that no split separates them.

This module reads and samples the rows, and `link_patterns` decides whether they form groups. No result depends on how
the rows are partitioned among processes.
"""

import math

import numpy as np
from scipy import sparse

from hedgerow._jit.typing import Array, Floats, Int64s
from hedgerow._parallel.communicator import LOCAL, Communicator
from hedgerow._parallel.thread_pool import ThreadPool, split_range
from hedgerow._table.link_patterns import (
    MAX_GROUP_FRACTION,
    MIN_ROW_COUNT,
    WORK_PER_VALUE,
    LinkageSample,
    RowGrouping,
    find_grouping,
    find_roots,
    hash_rows,
)
from hedgerow._table.tables import SparseTable, Table

MAX_LINKED_ROW_COUNT = 200_000  # a longer table is grouped by a hash of the key columns that a sample reveals
_HASH_GROUP_BITS = 18
_HASH_BLOCK_ROW_COUNT = 2**15
_MIN_SAMPLE_SIZE = 1024
_MAX_COLUMN_COUNT = 128
_SPARSE_PROJECTION_WIDTH = 64


def infer_groups(
    table: Table, y: Array, weights: Floats, communicator: Communicator = LOCAL, n_jobs: int | None = 1
) -> Int64s | None:
    """Return a non-negative group index for each row of `table`, or None if the rows seem independent.

    `y` contains values or class indices. Rows whose `weights` are zero are ignored. It uses `n_jobs` threads.
    """
    rows = np.flatnonzero(weights > 0)
    row_count = communicator.sum(len(rows))
    if row_count < MIN_ROW_COUNT:
        return None

    def find_sample_grouping(sampled_rows: Array) -> RowGrouping | None:
        columns = communicator.gather(_read_compared_columns(table, sampled_rows), sampled_rows)
        targets = communicator.gather(y[sampled_rows], sampled_rows)
        with ThreadPool(n_jobs, columns.size * WORK_PER_VALUE).keep_alive() as pool:
            grouping = find_grouping(LinkageSample(columns, targets, row_count), pool)
        return communicator.broadcast(grouping)  # processors may round logarithms differently

    # A sample of c sqrt(n) rows contains about c^2 / 2 pairs from a table in which every row has a copy.
    sample_size = max(_MIN_SAMPLE_SIZE, 20 * math.sqrt(row_count))
    if row_count > 1.5 * sample_size:
        is_sampled = communicator.draw_row_uniforms(len(weights), 0)[rows] < sample_size / row_count
        grouping = find_sample_grouping(rows[is_sampled])
        if grouping is None:
            return None
        if row_count > MAX_LINKED_ROW_COUNT:
            return _group_by_hash(table, grouping.key_columns, rows, row_count, communicator, n_jobs)
    grouping = find_sample_grouping(rows)
    if grouping is None:
        return None
    groups = np.zeros(len(weights), np.int64)
    groups[rows] = find_roots(grouping.parents)[communicator.compute_global_ranks(rows)]
    return groups


def _read_compared_columns(table: Table, rows: Array, indices: Array | None = None) -> Floats:
    """Return `rows` of the columns that are compared, or of those at `indices`, with infinity for missing values."""
    column_count = table.shape[1]
    selection = slice(None) if indices is None else indices
    if isinstance(table, SparseTable):
        columns = _project_sparse(table.matrix[rows])[selection]
    elif column_count <= _MAX_COLUMN_COUNT and indices is None:
        columns = table.read_columns(0, column_count, rows)
    else:
        step = math.ceil(column_count / _MAX_COLUMN_COUNT)
        starts = np.arange(0, column_count, step)[selection].tolist()
        columns = np.concatenate([table.read_columns(start, start + 1, rows) for start in starts])
    return np.fmin(columns, np.inf)


def _project_sparse(matrix: sparse.csr_array) -> Floats:
    """Add each column of `matrix`, times its own constant, to one of a few sums, and return a row for each sum.

    Rows that agree in the columns of a sum have equal values of it.
    """
    row_count, column_count = matrix.shape
    width = min(column_count, _SPARSE_PROJECTION_WIDTH)
    columns = matrix.indices.astype(np.int64)
    rows = np.repeat(np.arange(row_count), np.diff(matrix.indptr))
    sum_indices = (columns % width) * row_count + rows
    terms = matrix.data * np.sqrt(2.0 + columns)
    return np.bincount(sum_indices, terms, width * row_count).reshape(width, row_count)


def _group_by_hash(
    table: Table, key_columns: Array | None, rows: Array, row_count: int, communicator: Communicator, n_jobs: int | None
) -> Int64s:
    """Give `rows` one group if they agree in `key_columns`, or in all if that is None. Unrelated rows may collide."""
    groups = np.zeros(table.shape[0], np.int64)

    def hash_block(span: tuple[int, int]) -> None:
        block = rows[slice(*span)]
        groups[block] = hash_rows(_read_compared_columns(table, block, key_columns)) >> (64 - _HASH_GROUP_BITS)

    ThreadPool(n_jobs, len(rows) * WORK_PER_VALUE).map(hash_block, split_range(len(rows), _HASH_BLOCK_ROW_COUNT))
    sizes = communicator.sum(np.bincount(groups[rows], minlength=2**_HASH_GROUP_BITS))
    ungrouped_rows = rows[sizes[groups[rows]] > MAX_GROUP_FRACTION * row_count]
    groups[ungrouped_rows] = communicator.to_global_rows(ungrouped_rows) % 2**_HASH_GROUP_BITS
    return groups
