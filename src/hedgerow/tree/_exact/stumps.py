"""Grows a sequence of classification stumps on the same rows, each with new weights.

All that a stump needs from a column is the weight of each pair of key and class. So the rows are sorted into those bins
once, and the splitter then gets an entry for each bin instead of each row. If a column's most frequent key covers many
rows, those rows are never visited: their weight in each class is the class's total minus that of the other bins.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from hedgerow._jit.decorators import inline, kernel, variant
from hedgerow._jit.simd import VECTOR_WIDTH
from hedgerow._jit.typing import Array, Floats, Int32s, Records
from hedgerow._parallel.thread_collective import ThreadContext
from hedgerow._parallel.thread_pool import ThreadPool
from hedgerow._table.ranks import DenseRanks
from hedgerow._utils.sorting import copy_items
from hedgerow.tree._exact.buckets import NodeKeys
from hedgerow.tree._exact.builder import NODE
from hedgerow.tree._exact.classification_criterion import ClassificationCriterion
from hedgerow.tree._exact.column_search import find_best_split
from hedgerow.tree._exact.criterion import summarize_node
from hedgerow.tree._exact.feature_access import SparseRowLookup, fetch_dense_keys, fetch_entry_keys, fetch_row_keys
from hedgerow.tree._exact.feature_sampler import activate_allowed_columns
from hedgerow.tree._exact.score_bounds import write_score_bounds
from hedgerow.tree._exact.splitter import (
    ExactSplitter,
    LearnedMissingDirection,
    compute_threshold,
    convert_keys_to_branches,
)
from hedgerow.tree._exact.training_context import TrainingContext
from hedgerow.tree._format import LEVEL_SET, Tree
from hedgerow.tree._impurity import entropy, gini
from hedgerow.tree._writer import (
    TreeWriter,
    append_leaf,
    append_level_set,
    append_split,
    append_value_row,
    begin_tree,
    end_tree,
)

_NO_DEFAULT_KEY = -1
_COLUMN_BINS = np.dtype(
    [
        ("first_bin", "i8"),
        ("n_bins", "i8"),
        ("first_row", "i8"),  # an index into `sorted_rows`
        ("n_rows", "i8"),
        ("default_key", "i8"),  # the most frequent key, whose rows are in no bin, or _NO_DEFAULT_KEY
    ]
)
# `stop` is the end of the bin's rows among the sorted rows of its column.
_BIN = np.dtype([("key", "i4"), ("label", "i4"), ("stop", "i4")])


@dataclass(slots=True)
class StumpHistogram(DenseRanks):
    """Dense ranks whose rows are also grouped into bins, in order of column, key and class."""

    column_bins: Records
    bins: Records
    sorted_rows: Int32s  # the rows of each bin, as indices into the rows in use

    @classmethod
    def from_ranks(cls, ranks: DenseRanks, labels: Int32s, rows: Int32s, pool: ThreadPool) -> Self:
        """Group `rows` by `ranks` and `labels`, using the threads of `pool`.

        The arrays are allocated for the worst case, but the operating system backs only the pages that are written.
        """
        n_columns = len(ranks.columns)
        capacity = len(rows) * n_columns
        histogram = cls(
            ranks.columns,
            ranks.ranks8,
            ranks.ranks16,
            ranks.ranks32,
            ranks.values,
            column_bins=np.zeros(n_columns, _COLUMN_BINS),
            bins=np.empty(capacity, _BIN),
            sorted_rows=np.empty(capacity, np.int32),
        )
        row_labels = labels[rows]
        narrow_labels = row_labels.astype(np.min_scalar_type(labels.max()))  # NumPy radix-sorts narrow integers
        class_order = narrow_labels.argsort(kind="stable").astype(np.int32)
        rows_by_class = _pad_rows(rows[class_order])

        def bin_columns(column_range: tuple[int, int]) -> None:
            node_keys = NodeKeys.allocate(len(rows))
            key_offsets = np.empty(ranks.max_rank_count + 1, np.int32)
            _bin_rows(histogram, *column_range, rows_by_class, class_order, row_labels, node_keys, key_offsets)

        pool.parallel_for(bin_columns, n_columns, 5 * capacity)
        return histogram


def _pad_rows(rows: Int32s) -> Int32s:
    """Return a copy of `rows` that is followed in memory by a vector of valid rows, as `fetch_dense_keys` requires."""
    return np.pad(rows, (0, VECTOR_WIDTH))[: len(rows)]


@kernel
def _bin_rows(
    histogram: StumpHistogram,
    start_column: int,
    stop_column: int,
    rows: Int32s,
    row_indices: Int32s,
    labels: Int32s,
    node_keys: NodeKeys,
    key_offsets: Int32s,
) -> None:
    """Write the bins of a range of columns to `histogram`, by a counting sort of `rows`, which are in order of class.

    `row_indices` holds the index of each of `rows` among the rows in use, by which `labels` is indexed. `node_keys` and
    `key_offsets` are scratch memory.
    """
    next_bin = next_row = start_column * len(rows)
    for column in range(start_column, stop_column):
        n_keys = histogram.columns[column].rank_count
        keys = node_keys.keys
        sorted_keys = node_keys.compressed
        sorted_rows = histogram.sorted_rows[next_row:]
        fetch_dense_keys(histogram, column, rows, node_keys)
        for key in range(n_keys):
            key_offsets[key] = 0
        for entry in range(len(rows)):
            key_offsets[keys[entry]] += 1
        default_key = _NO_DEFAULT_KEY
        max_count = len(rows) // 4
        for key in range(n_keys):
            if key_offsets[key] > max_count:
                default_key = key
                max_count = key_offsets[key]
        n_sorted = 0
        for key in range(n_keys):
            count = key_offsets[key]
            key_offsets[key] = n_sorted
            n_sorted += count * (key != default_key)
        for entry in range(len(rows)):
            key = keys[entry]
            if key != default_key:
                index = key_offsets[key]
                sorted_rows[index] = row_indices[entry]
                sorted_keys[index] = key
                key_offsets[key] = index + 1

        column_bins = histogram.column_bins[column]
        column_bins.first_bin = next_bin
        column_bins.first_row = next_row
        column_bins.n_rows = n_sorted
        column_bins.default_key = default_key
        previous_key = previous_label = -1
        for index in range(n_sorted):
            key = sorted_keys[index]
            label = labels[sorted_rows[index]]
            next_bin += (key != previous_key) | (label != previous_label)
            previous_key = key
            previous_label = label
            current_bin = histogram.bins[next_bin - 1]
            current_bin.key = key
            current_bin.label = label
            current_bin.stop = index + 1
        column_bins.n_bins = next_bin - column_bins.first_bin
        next_row += n_sorted


@variant(fetch_entry_keys, StumpHistogram)
def _fetch_bin_keys(
    histogram: StumpHistogram,
    lookup: SparseRowLookup,
    column: int,
    rows: Int32s,
    node_keys: NodeKeys,
    criterion: ClassificationCriterion,
) -> None:
    """Write an entry for each bin of `column` to `node_keys`, and the bin's weight to the terms of `criterion`."""
    column_bins = histogram.column_bins[column]
    bins = histogram.bins[column_bins.first_bin :]
    sorted_rows = histogram.sorted_rows[column_bins.first_row :]
    default_key = column_bins.default_key
    size = column_bins.n_bins
    keys = node_keys.keys
    offsets = criterion.scratch_terms.offsets
    amounts = criterion.scratch_terms.amounts
    row_amounts = criterion.row_terms.amounts
    stride = criterion.table.stride

    # A bin's weight is a difference of prefix sums. With a loop for each bin, every loop exit would be mispredicted.
    prefix_sum = 0
    for index in range(column_bins.n_rows):
        prefix_sum += row_amounts[sorted_rows[index]]
        amounts[index] = prefix_sum
    previous_sum = 0
    for entry in range(size):
        current_bin = bins[entry]
        prefix_sum = amounts[current_bin.stop - 1]
        keys[entry] = current_bin.key
        offsets[entry] = current_bin.label * stride
        amounts[entry] = prefix_sum - previous_sum
        previous_sum = prefix_sum
    node_keys.min_key = keys[0] if size else default_key
    node_keys.max_key = keys[size - 1] if size else default_key

    if default_key != _NO_DEFAULT_KEY:
        node_keys.min_key = min(node_keys.min_key, default_key)
        node_keys.max_key = max(node_keys.max_key, default_key)
        remainders = criterion.table.carry
        copy_items(criterion.totals.sums[: criterion.value_width], remainders)
        for entry in range(size):
            remainders[bins[entry].label] -= amounts[entry]
        for label in range(criterion.value_width):
            remainder = remainders[label]
            keys[size] = default_key
            offsets[size] = label * stride
            amounts[size] = remainder
            size += remainder > 0
    node_keys.size = size
    criterion.terms = criterion.scratch_terms


@variant(write_score_bounds, StumpHistogram)
def _write_no_score_bounds(histogram: StumpHistogram, splitter: ExactSplitter, rows: Int32s, columns: Int32s) -> bool:
    """Return False: a stump is never packed, so the bounds of dense ranks would only add compile time."""
    return False


@dataclass(slots=True, kw_only=True)
class StumpBuilder:
    """One thread's memory for a batch of stumps, which have no stopping rule but their depth."""

    splitter: ExactSplitter[ClassificationCriterion]
    rows: Int32s  # the rows in use
    labels: Int32s  # of those rows
    root: Records  # one node
    is_in_set: Array  # indexed by key; all zero between uses
    writer: TreeWriter
    leaf_class_weights: Floats  # (batch_size, 2, n_classes), flattened: the weight of each class in each leaf

    @classmethod
    def allocate(cls, context: TrainingContext, rows: Int32s, thread_context: ThreadContext, batch_size: int) -> Self:
        """Allocate a builder for `batch_size` stumps. `context.ranks` must be the `StumpHistogram` of `rows`.

        The threads in the group of `thread_context` divide the columns among them.
        """
        schema = context.schema
        splitter = ExactSplitter.allocate(
            context,
            ClassificationCriterion,
            LearnedMissingDirection(),
            schema.categorical_indices,
            thread_context.cancel_flag,
        )
        splitter.thread_context = thread_context
        splitter.sampler.is_allowed[:] = np.arange(schema.n_columns) % thread_context.group_size == thread_context.rank
        writer = TreeWriter.allocate(
            n_trees=batch_size,
            n_nodes=3 * batch_size,
            n_splits=batch_size,
            n_leaves=2 * batch_size,
            n_value_rows=2 * batch_size,
            value_width=context.value_width,
            n_level_sets=batch_size,
            n_levels=batch_size * splitter.max_levels,
        )
        return cls(
            splitter=splitter,
            rows=_pad_rows(rows),
            labels=splitter.criterion.row_channels[rows],
            root=np.zeros(1, NODE),
            is_in_set=np.zeros(splitter.max_levels + 1, np.uint8),
            writer=writer,
            leaf_class_weights=np.zeros(len(writer.values)),
        )

    def finalize_trees(self, n_stumps: int) -> list[Tree]:
        """Complete the first `n_stumps` of the batch with the statistics of their class weights, and return them."""
        writer = self.writer
        compute_impurity = entropy if self.splitter.criterion.is_logarithmic else gini
        class_weights = self.leaf_class_weights.reshape(-1, 2, writer.value_width)[:n_stumps]
        leaf_weights = class_weights.sum(axis=2)
        leaf_costs = compute_impurity(class_weights) * leaf_weights
        root_costs = compute_impurity(class_weights.sum(axis=1)) * leaf_weights.sum(axis=1)
        writer.splits["gain"][:n_stumps] = np.maximum(root_costs - leaf_costs.sum(axis=1), 0)
        writer.leaves["weight"][: 2 * n_stumps] = leaf_weights.ravel()
        writer.leaves["cost"][: 2 * n_stumps] = leaf_costs.ravel()
        writer.values[: class_weights.size] = (class_weights / leaf_weights[..., None]).ravel()
        return writer.copy_trees(n_stumps, self.splitter.orderings)


@inline
def grow_stump(builder: StumpBuilder, stump_index: int, weights: Floats) -> bool:
    """Write a stump for `weights` at `stump_index` of the batch, and return whether there is a valid split.

    After a valid split, the splitter's keys hold the branch of each row.
    """
    splitter = builder.splitter
    criterion = splitter.criterion
    best_split = splitter.best_split
    writer = builder.writer
    rows = builder.rows
    criterion.row_weights = weights
    builder.root[0].n_active_columns = activate_allowed_columns(splitter.sampler)
    summarize_node(criterion, rows)
    if criterion.summary.is_pure or not find_best_split(splitter, builder.root[0], rows):
        return False
    fetch_row_keys(splitter.ranks, splitter.row_lookup, best_split.column, rows, splitter.node_keys)
    convert_keys_to_branches(splitter, builder.is_in_set)

    branches = splitter.node_keys.keys
    labels = builder.labels
    n_classes = criterion.value_width
    class_weights = builder.leaf_class_weights[stump_index * 2 * n_classes :]
    for index in range(2 * n_classes):
        class_weights[index] = 0.0
    n_right = 0
    for entry in range(len(rows)):
        class_weights[branches[entry] * n_classes + labels[entry]] += weights[rows[entry]]
        n_right += branches[entry]

    # The gain, and the leaves' weights, costs and values, are computed in NumPy for the whole batch.
    begin_tree(writer, stump_index)
    operand = 0
    if best_split.kind == LEVEL_SET:
        operand = append_level_set(writer, splitter.level_search.levels[: splitter.level_search.n_levels])
    threshold = compute_threshold(splitter)
    append_split(writer, best_split.column, best_split.kind, best_split.missing_branch, threshold, operand, 0.0)
    append_leaf(writer, 0.0, 0.0, len(rows) - n_right, append_value_row(writer))
    append_leaf(writer, 0.0, 0.0, n_right, append_value_row(writer))
    end_tree(writer)
    return True
