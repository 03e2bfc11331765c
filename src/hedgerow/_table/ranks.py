"""Replaces each value by its rank among its column's distinct values, so that no tree node sorts floats.

In a column with missing values, they have rank 0 and the other values start at rank 1.
"""

import threading
from dataclasses import dataclass, replace

import numpy as np

from hedgerow._jit.decorators import inline, kernel
from hedgerow._jit.intrinsics import float_to_bits, prefetch, select, shift_right_unsigned, wrapping_multiply
from hedgerow._jit.typing import Array, Floats, Int32s, Int64s, Records
from hedgerow._parallel.thread_pool import ThreadPool, split_range
from hedgerow._table.schema import Schema
from hedgerow._table.tables import DenseTable, SparseTable, Table, map_column_blocks
from hedgerow._utils.sorting import copy_items, sort_by_key

NO_MISSING_RANK = -1  # the missing rank of a column that has no missing values
SPARSE_PADDING = 16  # the zeros that follow `SparseRanks.rows`, so that a kernel may read past the end of a column

_RANKED_COLUMN = np.dtype(
    [
        ("start", "i8"),  # the offset of the column's ranks, in the view that has its width
        ("width", "i8"),  # bytes per rank
        ("first_value", "i8"),  # the offset of the column's distinct values
        ("rank_count", "i8"),
        ("missing_rank", "i8"),
    ]
)
_MAX_BATCH_SORTED_ROW_COUNT = 2000
_SORTED_BATCH_SIZE = 2**15  # in values, so that a batch stays in the CPU cache
_MAX_HASHED_VALUE_COUNT = 2**15  # beyond this the hash table exceeds the cache, and sorting is as fast
_PREFETCH_DISTANCE = 32
_MAX_INT64 = 2**63 - 1


@dataclass(slots=True)
class DenseRanks:
    """The ranks of a dense table, each column in the narrowest integer type. The three arrays view the same memory."""

    columns: Records  # of _RANKED_COLUMN
    ranks8: Array
    ranks16: Array
    ranks32: Int32s
    values: Floats  # the value of a rank is values[column.first_value + rank]

    @property
    def max_rank_count(self) -> int:
        return int(self.columns["rank_count"].max())


@dataclass(slots=True)
class SparseRanks:
    """The ranks of a sparse table in CSC format, and its CSR structure. All columns share one ranking."""

    column_starts: Int64s
    rows: Int32s
    ranks: Int32s
    row_starts: Int64s
    row_columns: Int32s
    values: Floats  # the value of each rank
    zero_rank: int
    missing_rank: int

    @property
    def max_rank_count(self) -> int:
        return len(self.values)


Ranks = DenseRanks | SparseRanks


@dataclass(slots=True, kw_only=True)
class _RankedBlock:
    """Consecutive columns of a dense table. The first three arrays have shape (n_columns, n_rows), flattened."""

    values: Floats
    ranks: Int32s  # this and `uniques` are not written for a categorical column
    uniques: Floats
    rank_counts: Int64s
    level_counts: Int64s  # 0 for a numeric column


def rank_table(table: Table, schema: Schema, n_jobs: int | None) -> Ranks:
    """Rank the columns of `table`, which `schema` has encoded, using `n_jobs` threads."""
    return _rank_sparse(table) if isinstance(table, SparseTable) else _rank_dense(table, schema, n_jobs)


def _rank_dense(table: DenseTable, schema: Schema, n_jobs: int | None) -> DenseRanks:
    row_count, column_count = table.shape
    # The capacity is for the worst case. The operating system commits only the pages that are written.
    words = np.empty(column_count * (row_count + 1), np.int32)
    values = np.empty(column_count * (row_count + 1) + int(schema.n_levels.sum()))
    columns = np.empty(column_count, _RANKED_COLUMN)
    result = DenseRanks(columns, words.view(np.uint8), words.view(np.uint16), words, values)
    lock = threading.Lock()
    used_counts = np.zeros(2, np.int64)  # of words and of values
    level_counts = schema.n_levels.astype(np.int64)

    def rank_block(column_range: tuple[int, int]) -> None:
        start, stop = column_range
        block = _rank_columns(table.read_columns(start, stop), level_counts[start:stop])
        with lock:
            _allocate_columns(block.rank_counts, row_count, used_counts, columns[start:stop])
        _store_columns(block, columns[start:stop], result)

    if row_count > _MAX_BATCH_SORTED_ROW_COUNT:
        map_column_blocks(rank_block, table, n_jobs)
    else:  # a block of short columns takes only a few calls, so threads do not contend for the GIL
        pool = ThreadPool(n_jobs, work=10 * row_count * column_count)
        pool.map(rank_block, split_range(column_count, _SORTED_BATCH_SIZE // row_count))
    return replace(result, values=values[: used_counts[1]])


def _rank_sparse(table: SparseTable) -> SparseRanks:
    csr_matrix = table.matrix
    csc_matrix = table.matrix.tocsc()
    values = np.append(csc_matrix.data, 0.0)
    ranks = np.empty(len(values), np.int32)
    uniques = np.empty(len(values))
    uniques = uniques[: _rank_numbers(values, ranks, uniques)]
    return SparseRanks(
        column_starts=csc_matrix.indptr.astype(np.int64),
        rows=np.concatenate([csc_matrix.indices, np.zeros(SPARSE_PADDING, np.int32)], dtype=np.int32),
        ranks=ranks[:-1],
        row_starts=csr_matrix.indptr.astype(np.int64),
        row_columns=np.ascontiguousarray(csr_matrix.indices, np.int32),
        values=uniques,
        zero_rank=int(ranks[-1]),
        missing_rank=0 if np.isnan(uniques[0]) else NO_MISSING_RANK,
    )


def _rank_columns(values: Floats, level_counts: Int64s) -> _RankedBlock:
    """Rank the numeric columns in `values`, which has a row for each column.

    Short columns are sorted in one call, as separate calls would take longer than the sorting.
    """
    ranks = np.empty(values.shape, np.int32)
    uniques = np.empty(values.shape)
    rank_counts = level_counts + 1
    numeric_columns = np.flatnonzero(level_counts == 0)
    if values.shape[1] > _MAX_BATCH_SORTED_ROW_COUNT:
        for column in numeric_columns:
            rank_counts[column] = _rank_numbers(values[column], ranks[column], uniques[column])
    elif len(numeric_columns):
        rank_counts[numeric_columns] = _rank_by_sorting(values, ranks, uniques)[numeric_columns]
    return _RankedBlock(
        values=values.ravel(),
        ranks=ranks.ravel(),
        uniques=uniques.ravel(),
        rank_counts=rank_counts,
        level_counts=level_counts,
    )


def _rank_numbers(values: Floats, ranks: Int32s, uniques: Floats) -> int:
    """Write the rank of each of `values` and the value of each rank, and return the number of ranks.

    If few of `values` are distinct, only those are sorted.
    """
    unsorted_uniques = np.empty(min(len(values) // 4 + 1, _MAX_HASHED_VALUE_COUNT))
    hash_table = np.zeros(4 << len(unsorted_uniques).bit_length(), np.int32)
    unique_count = _factorize_floats(values, hash_table, ranks, unsorted_uniques)
    if unique_count < 0:
        return int(_rank_by_sorting(values[None], ranks, uniques)[0])
    rank_by_code = np.empty(unique_count, np.int32)
    [rank_count] = _rank_by_sorting(unsorted_uniques[None, :unique_count], rank_by_code, uniques)
    _translate_codes(ranks, rank_by_code)
    return int(rank_count)


def _rank_by_sorting(values: Floats, ranks: Int32s, uniques: Floats) -> Int64s:
    """Write `ranks` and `uniques` for each row of the matrix `values`, and return each one's number of ranks.

    A sort key holds a value's leading bits and then its index, because NumPy sorts several times faster than it
    argsorts.
    """
    column_count, row_count = values.shape
    index_bits = row_count.bit_length()
    sort_keys = np.empty(values.shape, np.int64)
    rank_counts = np.empty(column_count, np.int64)
    _write_sort_keys(values.ravel(), row_count, index_bits, sort_keys.ravel())
    sort_keys.sort()
    _assign_ranks(values.ravel(), sort_keys.ravel(), index_bits, ranks.ravel(), uniques.ravel(), rank_counts)
    return rank_counts


@kernel
def _allocate_columns(rank_counts: Int64s, row_count: int, used_counts: Int64s, columns: Records) -> None:
    """Give each of `columns` the next free words and values, and add their numbers to `used_counts`."""
    for index in range(len(columns)):
        column = columns[index]
        column.rank_count = rank_counts[index]
        column.width = 1 + (column.rank_count > 2**8) + 2 * (column.rank_count > 2**16)
        column.start = used_counts[0] * 4 // column.width
        column.first_value = used_counts[1]
        used_counts[0] += row_count * column.width // 4 + 1
        used_counts[1] += column.rank_count


@kernel
def _store_columns(block: _RankedBlock, columns: Records, result: DenseRanks) -> None:
    """Copy `block` to the memory of `columns` in `result`. The rank of a level is its code plus one."""
    row_count = len(block.values) // len(columns)
    for index in range(len(columns)):
        column = columns[index]
        start = index * row_count
        ranks = block.ranks[start : start + row_count]
        uniques = result.values[column.first_value :]
        if block.level_counts[index]:
            codes = block.values[start:]
            for row in range(row_count):
                ranks[row] = int(select(codes[row] >= 0, codes[row] + 1, 0.0))
            for rank in range(column.rank_count):
                uniques[rank] = rank - 1.0
            uniques[0] = np.nan
        else:
            copy_items(block.uniques[start : start + column.rank_count], uniques)
        column.missing_rank = 0 if uniques[0] != uniques[0] else NO_MISSING_RANK
        if column.width == 1:
            copy_items(ranks, result.ranks8[column.start :])
        elif column.width == 2:
            copy_items(ranks, result.ranks16[column.start :])
        else:
            copy_items(ranks, result.ranks32[column.start :])


@kernel
def _translate_codes(codes: Int32s, rank_by_code: Int32s) -> None:
    """Replace each of `codes` by its item of `rank_by_code`."""
    for row in range(len(codes)):
        codes[row] = rank_by_code[codes[row]]


@kernel
def _factorize_floats(values: Floats, hash_table: Int32s, codes: Int32s, uniques: Floats) -> int:
    """Write the distinct bit patterns of `values` to `uniques`, and each row's index among them to `codes`.

    Return their number, or -1 if `uniques` is too short. `hash_table` starts as zeros, and stores a code plus one.
    """
    unique_count = 0
    slot_mask = len(hash_table) - 1
    for row in range(len(values)):
        bits = float_to_bits(values[row])
        hash_value = wrapping_multiply(bits ^ shift_right_unsigned(bits, 32), 0x2545F4914F6CDD1D)
        slot = shift_right_unsigned(hash_value, 44) & slot_mask
        while hash_table[slot] and float_to_bits(uniques[hash_table[slot] - 1]) != bits:
            slot = (slot + 1) & slot_mask
        if not hash_table[slot]:
            if unique_count == len(uniques):
                return -1
            uniques[unique_count] = values[row]
            unique_count += 1
            hash_table[slot] = unique_count
        codes[row] = hash_table[slot] - 1
    return unique_count


@inline
def _to_ordered_bits(value: float) -> int:
    """Return an integer that increases with `value`, and is the same for both zeros."""
    bits = float_to_bits(value + 0.0)
    return bits ^ ((bits >> 63) & _MAX_INT64)


@kernel
def _write_sort_keys(values: Floats, row_count: int, index_bits: int, sort_keys: Int64s) -> None:
    """Write `sort_keys` for the concatenated columns in `values`. The low `index_bits` of a key hold its row.

    The other bits, the prefix, are 0 for a missing value. Otherwise they are positive and do not decrease with the
    value: they hold as many leading bits of its distance from the column's minimum as fit.
    """
    for start in range(0, len(values), row_count):
        column_values = values[start : start + row_count]
        column_keys = sort_keys[start:]
        min_bits = _MAX_INT64
        max_bits = -_MAX_INT64
        for row in range(row_count):
            value = column_values[row]
            min_bits = min(min_bits, _to_ordered_bits(value) if value == value else _MAX_INT64)
            max_bits = max(max_bits, _to_ordered_bits(value) if value == value else -_MAX_INT64)
        max_bits = max(max_bits, min_bits)
        shift = 0
        for _ in range(index_bits + 2):
            shift += (max_bits >> (shift + 1)) - (min_bits >> (shift + 1)) >= 1 << (61 - index_bits)
        for row in range(row_count):
            value = column_values[row]
            prefix = (_to_ordered_bits(value) >> shift) - (min_bits >> shift) + 1 if value == value else 0
            column_keys[row] = (prefix << index_bits) | row


@kernel
def _assign_ranks(
    values: Floats, sort_keys: Int64s, index_bits: int, ranks: Int32s, uniques: Floats, rank_counts: Int64s
) -> None:
    """Write `ranks`, `uniques` and `rank_counts` for the concatenated columns in `values`, from their sorted keys."""
    row_count = len(values) // len(rank_counts)
    for column in range(len(rank_counts)):
        start = column * row_count
        column_keys = sort_keys[start : start + row_count]
        rank_counts[column] = _assign_column_ranks(
            values[start:], column_keys, index_bits, ranks[start:], uniques[start:]
        )


@inline
def _assign_column_ranks(values: Floats, sort_keys: Int64s, index_bits: int, ranks: Int32s, uniques: Floats) -> int:
    """Write `ranks` and `uniques` for one column's `values` and sorted `sort_keys`. Return the number of ranks."""
    row_mask = (1 << index_bits) - 1
    rank = 0
    previous_value = values[sort_keys[0] & row_mask]
    index = 0
    while index < len(sort_keys):
        prefetched_row = sort_keys[min(index + _PREFETCH_DISTANCE, len(sort_keys) - 1)] & row_mask
        prefetch(values, prefetched_row)
        prefetch(ranks, prefetched_row)
        row = sort_keys[index] & row_mask
        value = values[row]
        if value < previous_value:  # the two have the same prefix, so their run is sorted and ranked again
            index = _sort_equal_prefixes(values, sort_keys, index_bits, index)
            previous_row = sort_keys[max(index - 1, 0)] & row_mask
            rank = ranks[previous_row] if index else 0
            previous_value = values[previous_row]
            continue
        rank += (value != previous_value) & (value == value)  # every NaN has rank 0
        ranks[row] = rank
        uniques[rank] = value + 0.0  # adding zero turns -0.0 into 0.0
        previous_value = value
        index += 1
    return rank + 1


@inline
def _sort_equal_prefixes(values: Floats, sort_keys: Array, index_bits: int, index: int) -> int:
    """Sort by `values` the run of `sort_keys` that share the prefix at `index`, and return the start of the run.

    The run's keys lose their prefix.
    """
    prefix = sort_keys[index] >> index_bits
    start = index
    while start and sort_keys[start - 1] >> index_bits == prefix:
        start -= 1
    stop = start
    while stop < len(sort_keys) and sort_keys[stop] >> index_bits == prefix:
        sort_keys[stop] -= prefix << index_bits
        stop += 1
    sort_by_key(sort_keys[start:], stop - start, values)
    return start
