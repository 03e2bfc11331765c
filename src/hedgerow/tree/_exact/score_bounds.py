"""Cheap upper bounds on the scores of a batch of columns, so that most of them need no search.

Searching a column takes several passes, each with a loop exit or a comparison that the processor mispredicts. With few
entries those take longer than the arithmetic, and most nodes of a deep tree and most columns of a sparse table have few
entries. The bounds do not change which split is chosen.
"""

import numpy as np

from hedgerow._jit.decorators import generic, inline, variant
from hedgerow._jit.intrinsics import prefetch, select
from hedgerow._jit.simd import VECTOR_WIDTH, gather, load, store
from hedgerow._jit.typing import Int32s
from hedgerow._table.ranks import NO_MISSING_RANK, SPARSE_PADDING, DenseRanks, Ranks, SparseRanks
from hedgerow.tree._exact.criterion import INVALID_SCORE, compute_row_cost, has_quadratic_score
from hedgerow.tree._exact.feature_access import MAX_SHORT_COLUMN_LENGTH, fetch_dense_keys
from hedgerow.tree._exact.packed_node import compute_best_score, is_packed
from hedgerow.tree._exact.splitter import ExactSplitter
from hedgerow.tree._format import THRESHOLD

_MAX_SMALL_NODE_SIZE = 24
_ROUNDING_MARGIN = 1 + 1e-9


@generic
def write_score_bounds(ranks: Ranks, splitter: ExactSplitter, rows: Int32s, columns: Int32s) -> bool:
    """Write a bound for each of `columns` to `splitter.sampler.score_bounds`, or return False if there are none.

    A column whose bound is lower than its score cannot be the best of `columns`.
    """
    raise NotImplementedError


@variant(write_score_bounds, DenseRanks)
def _write_dense_score_bounds(ranks: DenseRanks, splitter: ExactSplitter, rows: Int32s, columns: Int32s) -> bool:
    """In a small node, compute each numeric column's exact score, and exclude all but the best columns."""
    criterion = splitter.criterion
    if len(rows) > _MAX_SMALL_NODE_SIZE or not is_packed(criterion):
        return False
    summary = criterion.summary
    node_keys = splitter.node_keys
    score_bounds = splitter.sampler.score_bounds
    sufficient_score = summary.max_score - summary.tolerance if splitter.shuffles_columns else np.inf
    best_score = INVALID_SCORE
    for index in range(len(columns)):
        column = columns[index]
        if best_score >= sufficient_score:
            score_bounds[index] = INVALID_SCORE
        elif splitter.column_rules[column].kind != THRESHOLD:
            score_bounds[index] = np.inf
        else:
            fetch_dense_keys(ranks, column, rows, node_keys)
            score = compute_best_score(criterion, node_keys.keys)
            has_missing = node_keys.min_key == ranks.columns[column].missing_rank
            score_bounds[index] = select(has_missing, np.inf, score)
            best_score = select((score > best_score) & (not has_missing), score, best_score)
    min_score = best_score - 2 * summary.tolerance
    for index in range(len(columns)):
        score_bounds[index] = select(score_bounds[index] >= min_score, score_bounds[index], INVALID_SCORE)
    return True


@variant(write_score_bounds, SparseRanks)
def _write_sparse_score_bounds(ranks: SparseRanks, splitter: ExactSplitter, rows: Int32s, columns: Int32s) -> bool:
    """Bound each short column by the cost of the rows in which it is not zero.

    One side L of any cut has none of the zeros. With row weights w, deviations d from the node's mean and node weight
    W, the gain is |sum_L w d|^2 / W_L * W / (W - W_L). By the Cauchy-Schwarz inequality the first factor is at most
    sum_L w |d|^2, and both factors are greatest if L has all the nonzeros.
    """
    criterion = splitter.criterion
    if ranks.missing_rank != NO_MISSING_RANK or not has_quadratic_score(criterion):
        return False
    summary = criterion.summary
    lookup = splitter.row_lookup
    costs = splitter.sampler.score_bounds
    weights = lookup.batch_weights
    for hit in range(_list_short_column_hits(ranks, splitter, len(rows), columns)):
        entry = lookup.hit_entries[hit]
        weight, cost = compute_row_cost(criterion, entry, rows[entry])
        weights[lookup.hit_columns[hit]] += weight
        costs[lookup.hit_columns[hit]] += cost
    for index in range(len(columns)):
        zero_weight = summary.scaled_weight - weights[index]
        max_gain = costs[index] * (summary.scaled_weight / zero_weight) * _ROUNDING_MARGIN
        score_bound = select(zero_weight > 0, summary.baseline_score + max_gain + summary.tolerance, np.inf)
        costs[index] = select(weights[index] > 0, score_bound, INVALID_SCORE)
    return True


@inline
def _list_short_column_hits(ranks: SparseRanks, splitter: ExactSplitter, n_rows: int, columns: Int32s) -> int:
    """List the nonzeros that the short `columns` have in the node, and return their number.

    This also initializes each column's cost and weight. A long column gets the node's weight, and so no bound.
    """
    lookup = splitter.row_lookup
    stamps = lookup.stamps
    hit_entries = lookup.hit_entries
    hit_columns = lookup.hit_columns
    column_starts = ranks.column_starts
    nonzero_rows = ranks.rows
    first_stamp = lookup.next_stamp - n_rows
    for index in range(len(columns)):  # without branches, so that the cache misses overlap
        start = column_starts[columns[index]]
        prefetch(nonzero_rows, start)
        prefetch(nonzero_rows, start + 15)
        is_long = column_starts[columns[index] + 1] - start > MAX_SHORT_COLUMN_LENGTH
        lookup.batch_weights[index] = select(is_long, splitter.criterion.summary.scaled_weight, 0.0)
        splitter.sampler.score_bounds[index] = 0.0
    n_nonzeros = 0
    for index in range(len(columns)):
        start = column_starts[columns[index]]
        length = column_starts[columns[index] + 1] - start
        length = select(length > MAX_SHORT_COLUMN_LENGTH, 0, length)
        offset = 0
        while True:  # most columns take one iteration, so its exit is predicted
            for part in range(offset, offset + SPARSE_PADDING, VECTOR_WIDTH):
                store(hit_entries, n_nonzeros + part, load(nonzero_rows, start + part))
                store(hit_columns, n_nonzeros + part, index)
            offset += SPARSE_PADDING
            if offset >= length:
                break
        n_nonzeros += length
    store(hit_entries, n_nonzeros, 0)  # the padding must hold valid rows
    n_hits = 0
    for start in range(0, n_nonzeros, VECTOR_WIDTH):
        store(hit_entries, start, gather(stamps, hit_entries, start) - first_stamp)
    for nonzero in range(n_nonzeros):
        entry = hit_entries[nonzero]
        hit_entries[n_hits] = entry
        hit_columns[n_hits] = hit_columns[nonzero]
        n_hits += entry >= 0
    return n_hits
