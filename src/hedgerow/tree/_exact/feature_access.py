"""Fetches the keys of a node's rows from dense or sparse ranks."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from hedgerow._jit.decorators import generic, inline, subroutine, variant
from hedgerow._jit.intrinsics import count_ones, select
from hedgerow._jit.simd import (
    VECTOR_WIDTH,
    Vector,
    gather,
    insert_lane,
    make_lane_indices,
    reduce_max,
    reduce_min,
    store,
    to_bitmask,
    where,
)
from hedgerow._jit.types import extend_into_padding
from hedgerow._jit.typing import Array, Floats, Int32s
from hedgerow._table.ranks import DenseRanks, Ranks, SparseRanks
from hedgerow._utils.sorting import find_upper_bound
from hedgerow.tree._exact.buckets import KEY_SENTINEL, NodeKeys, densify_keys
from hedgerow.tree._exact.compaction import LANE_TABLE, list_lanes
from hedgerow.tree._exact.criterion import Criterion, add_implicit_zeros
from hedgerow.tree._exact.feature_sampler import MAX_BATCH_SIZE, NodeFeatureSampler, swap_columns
from hedgerow.tree._exact.packed_node import try_merge_equal_keys

MAX_SHORT_COLUMN_LENGTH = 64  # in nonzeros
_MAX_STAMP = 2**31 - 1


@dataclass(slots=True, kw_only=True)
class SparseRowLookup:
    """Maps a row of a sparse table to its index in the current node.

    Each node stamps its rows with the next consecutive integers, so the stamps of previous nodes need no reset.
    """

    stamps: Int32s  # the latest stamp of each row
    next_stamp: int = 0
    row_indices: Int32s  # for each stored entry of the current column, the index of its row in the node

    lane_table: Int32s

    # For a batch of columns. A hit is a nonzero that a short column has in the node.
    hit_entries: Int32s  # the index of the hit's row in the node
    hit_columns: Int32s  # the index of the hit's column in the batch
    batch_weights: Floats  # the scaled weight of each column's hits

    @classmethod
    def allocate(cls, n_rows: int, max_entries: int) -> Self:
        hit_entries, hit_columns = np.empty((2, MAX_BATCH_SIZE * MAX_SHORT_COLUMN_LENGTH + VECTOR_WIDTH), np.int32)
        return cls(
            stamps=np.empty(n_rows, np.int32),
            row_indices=np.empty(max_entries + VECTOR_WIDTH, np.int32),
            lane_table=LANE_TABLE,
            hit_entries=hit_entries,
            hit_columns=hit_columns,
            batch_weights=np.empty(MAX_BATCH_SIZE),
        )


# The interface, with a variant for each class of ranks.


@generic
def get_missing_key(ranks: Ranks, column: int) -> int:
    """Return the key of a missing value in `column`, or `NO_MISSING_RANK` if it has none."""
    raise NotImplementedError


@generic
def get_key_values(ranks: Ranks, column: int) -> Floats:
    """Return the values of `column`, indexed by key."""
    raise NotImplementedError


@generic
def prepare_node(
    ranks: Ranks, lookup: SparseRowLookup, sampler: NodeFeatureSampler, rows: Int32s, max_features: int
) -> None:
    """Prepare to fetch about `max_features` columns for `rows`. This may deactivate constant columns in `sampler`."""


@generic
def fetch_row_keys(ranks: Ranks, lookup: SparseRowLookup, column: int, rows: Int32s, node_keys: NodeKeys) -> None:
    """Write the key of ``rows[i]`` in `column` to entry i of `node_keys`."""
    raise NotImplementedError


@generic
def fetch_entry_keys(
    ranks: Ranks, lookup: SparseRowLookup, column: int, rows: Int32s, node_keys: NodeKeys, criterion: Criterion
) -> None:
    """Write the keys of `column` to `node_keys`, for `criterion` to score. An entry may stand for several `rows`."""
    raise NotImplementedError


# Dense ranks.


@variant(get_missing_key, DenseRanks)
def _get_dense_missing_key(ranks: DenseRanks, column: int) -> int:
    return ranks.columns[column].missing_rank


@variant(get_key_values, DenseRanks)
def _get_dense_key_values(ranks: DenseRanks, column: int) -> Floats:
    return ranks.values[ranks.columns[column].first_value :]


@variant(fetch_row_keys, DenseRanks)
def _fetch_dense_row_keys(
    ranks: DenseRanks, lookup: SparseRowLookup, column: int, rows: Int32s, node_keys: NodeKeys
) -> None:
    fetch_dense_keys(ranks, column, rows, node_keys)


@variant(fetch_entry_keys, DenseRanks)
def _fetch_dense_entry_keys(
    ranks: DenseRanks, lookup: SparseRowLookup, column: int, rows: Int32s, node_keys: NodeKeys, criterion: Criterion
) -> None:
    if not try_merge_equal_keys(criterion, ranks, column, rows, node_keys):
        fetch_dense_keys(ranks, column, rows, node_keys)


@inline
def fetch_dense_keys(ranks: DenseRanks, column: int, rows: Int32s, node_keys: NodeKeys) -> None:
    """Write the key of ``rows[i]`` to entry i of `node_keys`. `rows` must be followed by a vector of valid rows.

    It loads four bytes for a rank of any width and masks them, as a branch on the width would be mispredicted.
    """
    layout = ranks.columns[column]
    width = layout.width
    rank_bytes = ranks.ranks8[layout.start * width :]
    rank_mask = (1 << (8 * width)) - 1
    padded_rows = extend_into_padding(rows, VECTOR_WIDTH)
    keys = node_keys.keys
    min_keys = make_lane_indices() * 0 + KEY_SENTINEL
    max_keys = make_lane_indices() * 0
    for start in range(0, len(rows), VECTOR_WIDTH):
        words = make_lane_indices()
        for lane in range(VECTOR_WIDTH):
            words = insert_lane(words, lane, _load_word(rank_bytes[padded_rows[start + lane] * width :]))
        min_keys, max_keys = _store_keys(keys, start, len(rows), words & rank_mask, min_keys, max_keys)
    _set_key_range(node_keys, len(rows), min_keys, max_keys)


@inline
def _load_word(data: Array) -> int:
    """Return the first four bytes of `data` as a little-endian integer. LLVM combines them into one load."""
    return data[0] | (data[1] << 8) | (data[2] << 16) | (data[3] << 24)


@inline
def gather_keys(source: Array, indices: Int32s, size: int, node_keys: NodeKeys) -> None:
    """Write ``source[indices[i]]`` to entry i of `node_keys`. The seven `indices` after `size` must be valid too."""
    keys = node_keys.keys
    min_keys = make_lane_indices() * 0 + KEY_SENTINEL
    max_keys = make_lane_indices() * 0
    for start in range(0, size, VECTOR_WIDTH):
        min_keys, max_keys = _store_keys(keys, start, size, gather(source, indices, start), min_keys, max_keys)
    _set_key_range(node_keys, size, min_keys, max_keys)


@inline
def _store_keys(
    keys: Int32s, start: int, size: int, key_vector: Vector, min_keys: Vector, max_keys: Vector
) -> tuple[Vector, Vector]:
    """Store `key_vector` at `start`, and return `min_keys` and `max_keys` updated by its entries below `size`."""
    is_entry = make_lane_indices() < size - start
    store(keys, start, key_vector)
    return min(min_keys, where(is_entry, key_vector, KEY_SENTINEL)), max(max_keys, where(is_entry, key_vector, 0))


@inline
def _set_key_range(node_keys: NodeKeys, size: int, min_keys: Vector, max_keys: Vector) -> None:
    node_keys.size = size
    node_keys.min_key = reduce_min(min_keys)
    node_keys.max_key = reduce_max(max_keys)


# Sparse ranks.


@variant(get_missing_key, SparseRanks)
def _get_sparse_missing_key(ranks: SparseRanks, column: int) -> int:
    return ranks.missing_rank


@variant(get_key_values, SparseRanks)
def _get_sparse_key_values(ranks: SparseRanks, column: int) -> Floats:
    return ranks.values


@variant(prepare_node, SparseRanks)
def _prepare_sparse_node(
    ranks: SparseRanks, lookup: SparseRowLookup, sampler: NodeFeatureSampler, rows: Int32s, max_features: int
) -> None:
    """Stamp `rows`. If they have fewer nonzeros than the search would read, deactivate their all-zero columns."""
    stamps = lookup.stamps
    row_starts = ranks.row_starts
    row_columns = ranks.row_columns
    first_stamp = lookup.next_stamp
    if first_stamp == 0 or first_stamp + len(rows) > _MAX_STAMP:  # it is 0 at the start of a kernel call
        first_stamp = 0
        for row in range(len(stamps)):
            stamps[row] = -1
    lookup.next_stamp = first_stamp + len(rows)
    for entry in range(len(rows)):
        stamps[rows[entry]] = first_stamp + entry

    nonzeros_per_row = len(row_columns) / len(stamps)
    nonzeros_per_column = len(row_columns) / len(sampler.columns)
    if 5 * len(rows) * nonzeros_per_row > max_features * (nonzeros_per_column + 8):
        return
    n_nonzero_columns = 0
    n_active = sampler.n_active
    for entry in range(len(rows)):
        for nonzero in range(row_starts[rows[entry]], row_starts[rows[entry] + 1]):
            index = sampler.column_indices[row_columns[nonzero]]
            is_new = (n_nonzero_columns <= index) & (index < n_active)
            swap_columns(sampler, index, select(is_new, n_nonzero_columns, index))
            n_nonzero_columns += is_new
    sampler.n_active = n_nonzero_columns


@subroutine
def _fetch_stored_keys(
    ranks: SparseRanks, lookup: SparseRowLookup, column: int, rows: Int32s, node_keys: NodeKeys
) -> None:
    """Write an entry to `node_keys` and `lookup.row_indices` for each nonzero of `column` in the ascending `rows`."""
    start = ranks.column_starts[column]
    n_nonzeros = ranks.column_starts[column + 1] - start
    nonzero_rows = ranks.rows[start:]
    nonzero_keys = ranks.ranks[start:]
    n_rows = len(rows)
    keys = node_keys.keys
    stamps = lookup.stamps
    first_stamp = lookup.next_stamp - n_rows

    # `indices` first holds the index of each selected nonzero, and then the index of its row in the node.
    indices = lookup.row_indices
    size = 0
    if n_nonzeros > 32 * n_rows:
        for entry in range(n_rows):
            nonzero = max(0, find_upper_bound(nonzero_rows, 0, n_nonzeros, rows[entry]) - 1)
            indices[size] = nonzero
            size += nonzero_rows[nonzero] == rows[entry]
    else:
        for first in range(0, n_nonzeros, VECTOR_WIDTH):
            is_nonzero = make_lane_indices() < n_nonzeros - first
            lane_mask = to_bitmask(is_nonzero & (gather(stamps, nonzero_rows, first) >= first_stamp))
            store(indices, size, list_lanes(lookup.lane_table, lane_mask) + first)
            size += count_ones(lane_mask)
    for entry in range(size):
        nonzero = indices[entry]
        keys[entry] = nonzero_keys[nonzero]
        indices[entry] = stamps[nonzero_rows[nonzero]] - first_stamp

    min_key = KEY_SENTINEL
    max_key = 0
    if size < n_rows:
        min_key = max_key = ranks.zero_rank
    for entry in range(size):
        min_key = min(min_key, keys[entry])
        max_key = max(max_key, keys[entry])
    node_keys.size = size
    node_keys.min_key = min_key
    node_keys.max_key = max_key


@variant(fetch_row_keys, SparseRanks)
def _fetch_sparse_row_keys(
    ranks: SparseRanks, lookup: SparseRowLookup, column: int, rows: Int32s, node_keys: NodeKeys
) -> None:
    _fetch_stored_keys(ranks, lookup, column, rows, node_keys)
    densify_keys(node_keys, lookup.row_indices, ranks.zero_rank, len(rows))


@variant(fetch_entry_keys, SparseRanks)
def _fetch_sparse_entry_keys(
    ranks: SparseRanks, lookup: SparseRowLookup, column: int, rows: Int32s, node_keys: NodeKeys, criterion: Criterion
) -> None:
    _fetch_stored_keys(ranks, lookup, column, rows, node_keys)
    if node_keys.min_key < node_keys.max_key:
        # If the column has no zeros in the node, the empty entries that stand for them take a key that it does have.
        zero_key = ranks.zero_rank if node_keys.size < len(rows) else node_keys.max_key
        add_implicit_zeros(criterion, node_keys, lookup.row_indices, zero_key)
