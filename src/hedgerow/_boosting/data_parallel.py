"""The histogram reducer for rows that are divided among several processes.

A histogram must be summed over the processes before it is searched, and that takes a round trip. So the histograms of
many nodes travel in one message, and nodes that the tree is likely to split soon are expanded speculatively to fill it.
The tree takes its splits in the same order as in one process, and a node that was expanded needlessly stays a leaf.

For each pending node, the message holds its local row count and then each channel of each of its bins.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from hedgerow._boosting.bin_mapper import BinMapper
from hedgerow._boosting.grower import (
    NO_NODE,
    HistogramReducer,
    TreeGrower,
    can_split,
    expand_node,
    find_shard_split,
    flush_reducer,
    get_first_shard_split,
    reduce_histograms,
    register_node,
    select_node_split,
)
from hedgerow._boosting.histograms import (
    BIN_PADDING,
    get_scratch_histogram,
    get_stored_histogram,
    store_cumulative_sums,
    sum_bins,
)
from hedgerow._boosting.nodes import ROOT
from hedgerow._jit.decorators import inline, variant
from hedgerow._jit.typing import Floats, Int32s, Int64s
from hedgerow._parallel.thread_collective import allreduce_message, wait_at_barrier
from hedgerow._utils.heap import EMPTY_HEAP, SkewHeaps, pop_heap, push_heap

_MAX_MESSAGE_BYTES = 2**24
_MAX_PENDING_NODE_COUNT = 256
_VALUES_PER_ROUND_TRIP = 2_000_000  # about as many table values as a process adds to histograms during two


@dataclass(slots=True, kw_only=True)
class DataParallelReducer(HistogramReducer):
    """One shard's view of the batch of nodes that share a message."""

    node_message_size: int  # the items of one node in the message
    pending_nodes: Int32s
    n_pending_nodes: int = 0
    batch_index_by_node: Int32s  # each pending node's index in `pending_nodes`

    max_speculative_rows: int  # expanding a larger node needlessly costs more than a round trip
    # The least gain from the root to each node. A best-first tree splits its nodes in descending order of that.
    path_gains: Floats
    candidates: SkewHeaps  # the nodes that have a valid split
    candidates_top: int = EMPTY_HEAP

    @classmethod
    def allocate_group(
        cls,
        bin_mapper: BinMapper,
        n_shards: int,
        n_channels: int,
        *,
        n_processes: int,
        max_leaves: int,
        is_best_first: bool,
    ) -> list[Self]:
        """Return a reducer for each of `n_shards`. The message's layout does not depend on their number."""
        histogram_size = n_channels * bin_mapper.histogram_size
        max_pending_nodes = min(_MAX_PENDING_NODE_COUNT, max(2, _MAX_MESSAGE_BYTES // (8 * histogram_size + 1)))
        max_speculative_nodes = 4 * max_leaves if is_best_first else 0  # a depth-first tree takes every valid split
        max_nodes = 2 * max_leaves + max_speculative_nodes
        return [
            cls(
                max_pending_nodes=max_pending_nodes,
                max_speculative_nodes=max_speculative_nodes,
                node_message_size=1 + histogram_size,
                pending_nodes=np.zeros(max_pending_nodes, np.int32),
                batch_index_by_node=np.zeros(max_nodes, np.int32),
                max_speculative_rows=_VALUES_PER_ROUND_TRIP * n_processes // (len(bin_mapper.features) + 10),
                path_gains=np.zeros(max_nodes),
                candidates=SkewHeaps.allocate(max_nodes),
            )
            for _ in range(n_shards)
        ]

    @property
    def message_capacity(self) -> int:
        return self.max_pending_nodes * self.node_message_size + BIN_PADDING


@variant(register_node, DataParallelReducer)
def _add_to_batch(reducer: DataParallelReducer, grower: TreeGrower, node_index: int) -> None:
    """Reserve a part of the message for the new node `node_index`, if it may be split."""
    nodes = grower.tree.nodes
    if node_index == ROOT:
        reducer.candidates_top = EMPTY_HEAP
    else:  # an upper bound, until the local counts are summed
        nodes[node_index].n_rows = nodes[nodes[node_index].parent].n_rows - 1
    if can_split(grower, node_index):
        reducer.batch_index_by_node[node_index] = reducer.n_pending_nodes
        reducer.pending_nodes[reducer.n_pending_nodes] = node_index
        reducer.n_pending_nodes += 1


@variant(reduce_histograms, DataParallelReducer)
def _write_to_message(reducer: DataParallelReducer, grower: TreeGrower, node_index: int, sibling: int) -> None:
    """Copy the row counts and histograms of `node_index` and `sibling`, which may be NO_NODE, to the message."""
    for index in (node_index, sibling):
        if index != NO_NODE and can_split(grower, index):
            node = grower.tree.nodes[index]
            node_message = grower.context.message[reducer.batch_index_by_node[index] * reducer.node_message_size :]
            node_message[0] = node.n_local_rows
            pool = grower.histograms
            message_bins = _get_shard_bins(grower, node_message)
            for channel in range(pool.n_channels):
                sums = get_stored_histogram(pool, node.slot)[channel * pool.channel_size :]
                for bin_index in range(pool.n_bins):
                    message_bins[bin_index * pool.n_channels + channel] = sum_bins(sums, bin_index, bin_index + 1)
    wait_at_barrier(grower.context)


@variant(flush_reducer, DataParallelReducer)
def _exchange_and_search(reducer: DataParallelReducer, grower: TreeGrower) -> None:
    """Fill the batch, sum the message over all processes, and find the best split of each pending node."""
    if not reducer.n_pending_nodes:
        return
    _expand_speculatively(reducer, grower)
    context = grower.context
    tree = grower.tree
    allreduce_message(context, reducer.n_pending_nodes * reducer.node_message_size, False)
    histogram = get_scratch_histogram(grower.histograms)
    for batch_index in range(reducer.n_pending_nodes):
        node_index = reducer.pending_nodes[batch_index]
        node = tree.nodes[node_index]
        node_message = context.message[batch_index * reducer.node_message_size :]
        node.n_rows = node_message[0]
        store_cumulative_sums(grower.histograms, _get_shard_bins(grower, node_message), histogram)
        split_index = get_first_shard_split(grower)
        find_shard_split(grower, node_index, histogram, split_index)
        wait_at_barrier(context)
        select_node_split(grower, node_index, split_index)
        if node.has_valid_split:
            path_gain = tree.splits[node_index].gain
            if node_index != ROOT:
                path_gain = min(path_gain, reducer.path_gains[node.parent])
            reducer.path_gains[node_index] = path_gain
            priority = path_gain if grower.is_best_first else float(node_index)
            reducer.candidates_top = push_heap(reducer.candidates, reducer.candidates_top, node_index, priority)
    reducer.n_pending_nodes = 0


@inline
def _expand_speculatively(reducer: DataParallelReducer, grower: TreeGrower) -> None:
    """Expand the most promising candidates into the batch. The fewer splits remain, the fewer of them are tried."""
    tree = grower.tree
    n_attempts = reducer.max_pending_nodes
    if grower.is_best_first:
        n_expanded = (tree.n_nodes - 1) // 2
        n_taken_splits = grower.max_leaves - 1 - grower.n_remaining_splits
        n_attempts = max(1, grower.n_remaining_splits // 2 - (n_expanded - n_taken_splits))
    while (
        n_attempts and reducer.candidates_top != EMPTY_HEAP and reducer.n_pending_nodes + 2 <= reducer.max_pending_nodes
    ):
        if grower.is_best_first and tree.n_nodes + 2 * grower.n_remaining_splits + 2 > len(tree.nodes):
            return  # the remaining nodes are reserved for splits that the tree takes
        node_index = reducer.candidates_top
        reducer.candidates_top = pop_heap(reducer.candidates, node_index)
        node = tree.nodes[node_index]
        if not node.expanded_child:
            n_attempts -= 1
            if not grower.is_best_first or node.n_rows <= reducer.max_speculative_rows:
                expand_node(grower, node_index)


@inline
def _get_shard_bins(grower: TreeGrower, node_message: Int64s) -> Int64s:
    """Return the part of `node_message` that starts with the features which the shard of `grower` searches."""
    return node_message[1 + grower.histograms.first_bin * grower.histograms.n_channels :]
