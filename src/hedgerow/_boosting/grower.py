"""Grows one tree on all the shards at once. They all see the same sums, so they all make the same splits.

To expand a node is to partition its rows, build its children's histograms and find each child's best split. The
`HistogramReducer` says how those histograms become sums over all the rows. The one here is for a single process, and
`data_parallel` has the one for several.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from hedgerow._boosting.bin_mapper import MAX_SUBSET_LEVEL_COUNT
from hedgerow._boosting.binned_data import BinnedRows, get_feature_bins
from hedgerow._boosting.feature_sampling import ConstrainedFeatureSampler, sample_columns, sample_tree_columns
from hedgerow._boosting.histograms import (
    NO_SLOT,
    HistogramPool,
    build_histogram,
    free_all_slots,
    free_slot,
    get_stored_histogram,
)
from hedgerow._boosting.nodes import ROOT, GrowingTree
from hedgerow._boosting.parameters import BoosterParams
from hedgerow._boosting.quantization import MAX_CHANNEL_COUNT, unpack_hessian
from hedgerow._boosting.row_sampling import RowSample
from hedgerow._boosting.row_sets import RowSets, assign_all_rows, list_in_bag_rows, split_rows, write_labels
from hedgerow._boosting.splitting import SPLIT_INFO, HistogramSplitter, find_best_split, list_left_ranges
from hedgerow._jit.decorators import generic, inline, subroutine
from hedgerow._jit.typing import Array, Int32s, Int64s, Records
from hedgerow._parallel.thread_collective import (
    ThreadContext,
    allreduce_sum,
    allreduce_sum_in_process,
    get_barrier_parity,
    wait_at_barrier,
)
from hedgerow._utils.heap import EMPTY_HEAP, SkewHeaps, pop_heap, push_heap
from hedgerow._utils.rng import mix64
from hedgerow._utils.sorting import copy_items

NO_NODE = -1
# A shard's items of `shard_splits`: two nodes for each parity of the barriers, and padding that separates the shards.
_SPLITS_PER_SHARD = 8


@dataclass(slots=True, kw_only=True)
class HistogramReducer:
    """The reducer of a fit in one process, whose histograms are complete as soon as they are built.

    Its methods are the generic functions `register_node`, `reduce_histograms` and `flush_reducer`.
    """

    max_pending_nodes: int = 0  # nodes whose histograms can wait for `flush_reducer`
    max_speculative_nodes: int = 0  # nodes that it can create beyond those of the finished tree


@dataclass(slots=True, kw_only=True)
class TreeGrower:
    """One shard's state for growing trees."""

    context: ThreadContext
    binned: BinnedRows
    sample: RowSample
    row_sets: RowSets
    is_first_in_row_group: bool
    splitter: HistogramSplitter
    feature_sampler: ConstrainedFeatureSampler
    histograms: HistogramPool
    reducer: HistogramReducer
    tree: GrowingTree

    max_depth: int
    max_leaves: int
    is_best_first: bool  # with no limit on the leaves any order gives the same tree, and depth first needs least memory
    min_samples_split: int
    min_impurity_decrease: float
    root_weight: float = 0.0  # of the in-bag rows; the caller sets it for each round
    n_remaining_splits: int = 0

    # The nodes that wait to be split. An item is a node's order of arrival, so a tie goes to the earliest.
    queue: SkewHeaps
    node_by_arrival: Int32s
    left_ranges: Array  # scratch
    shard_splits: Records  # shared SPLIT_INFO: each shard's best for the nodes that it has just searched

    @classmethod
    def allocate_group(
        cls,
        params: BoosterParams,
        max_leaves: int,
        *,
        contexts: list[ThreadContext],
        binned_shards: list[BinnedRows],
        in_bag_masks: list[Int64s],
        has_out_of_bag_rows: bool,
        samples: list[RowSample],
        splitters: list[HistogramSplitter],
        histogram_pools: list[HistogramPool],
        reducers: list[HistogramReducer],
    ) -> list[Self]:
        """Return a grower of up to `max_leaves` for each shard. The other lists have an item for each shard too."""
        max_nodes = 2 * max_leaves + reducers[0].max_speculative_nodes
        shard_splits = np.zeros(_SPLITS_PER_SHARD * len(contexts), SPLIT_INFO)
        return [
            cls(
                context=context,
                binned=binned_shards[rank],
                sample=samples[rank],
                row_sets=RowSets.allocate(in_bag_masks[rank], has_out_of_bag_rows, (max_nodes + 1) // 2),
                is_first_in_row_group=splitters[rank].quantized.first_row == 0,
                splitter=splitters[rank],
                feature_sampler=ConstrainedFeatureSampler.allocate(params, len(splitters[rank].is_column_allowed)),
                histograms=histogram_pools[rank],
                reducer=reducers[rank],
                tree=GrowingTree.allocate(max_nodes),
                max_depth=params.max_depth,
                max_leaves=max_leaves,
                is_best_first=bool(params.max_leaf_nodes),
                min_samples_split=max(params.min_samples_split, 2 * params.min_samples_leaf),
                min_impurity_decrease=params.min_impurity_decrease,
                queue=SkewHeaps.allocate(max_nodes),
                node_by_arrival=np.zeros(max_nodes, np.int32),
                left_ranges=np.zeros(MAX_SUBSET_LEVEL_COUNT + 2, np.uint8),
                shard_splits=shard_splits,
            )
            for rank, context in enumerate(contexts)
        ]


def count_histogram_slots(params: BoosterParams, max_leaves: int, reducer: HistogramReducer) -> int:
    """Return how many histograms a tree of `max_leaves` needs, for none to be built twice under `reducer`."""
    max_waiting_nodes = max_leaves
    if not params.max_leaf_nodes:  # depth first
        max_waiting_nodes = min(max_leaves, (params.max_depth + 1) * max(1, reducer.max_pending_nodes))
    return max_waiting_nodes + reducer.max_pending_nodes + 1


@subroutine
def grow_tree(grower: TreeGrower, seed: int) -> None:
    """Grow `grower.tree` on the quantized gradients, with `seed` for the columns that its nodes draw."""
    tree = grower.tree
    nodes = tree.nodes
    initialize_root(grower, seed)
    sample_tree_columns(grower.feature_sampler, seed)
    register_node(grower.reducer, grower, ROOT)
    if can_split(grower, ROOT):
        _process_histograms(grower, ROOT, NO_NODE)
    flush_reducer(grower.reducer, grower)

    queue_top = EMPTY_HEAP
    n_arrivals = 0
    first_new_node = ROOT
    n_new_nodes = 1
    while True:
        for node_index in range(first_new_node, first_new_node + n_new_nodes):
            if nodes[node_index].has_valid_split:
                priority = tree.splits[node_index].gain if grower.is_best_first else float(n_arrivals)
                queue_top = push_heap(grower.queue, queue_top, n_arrivals, priority)
                grower.node_by_arrival[n_arrivals] = node_index
                n_arrivals += 1
        if queue_top == EMPTY_HEAP or not grower.n_remaining_splits:
            return
        node_index = grower.node_by_arrival[queue_top]
        queue_top = pop_heap(grower.queue, queue_top)
        grower.n_remaining_splits -= 1
        node = nodes[node_index]
        if not node.expanded_child:  # the reducer may have expanded it in advance
            expand_node(grower, node_index)
            flush_reducer(grower.reducer, grower)
        node.left_child = node.expanded_child
        first_new_node = node.left_child
        n_new_nodes = 2


@inline
def initialize_root(grower: TreeGrower, seed: int) -> None:
    """Reset `grower.tree` to a root that has all the rows and the random `seed`."""
    tree = grower.tree
    sample = grower.sample
    splitter = grower.splitter
    buffer = grower.context.reduce_buffer
    root = tree.nodes[ROOT]

    copy_items(splitter.quantized.totals, buffer)
    buffer[MAX_CHANNEL_COUNT] = sample.n_in_bag
    allreduce_sum(grower.context, MAX_CHANNEL_COUNT + 1)
    copy_items(buffer[:MAX_CHANNEL_COUNT], tree.node_totals)
    root.n_rows = buffer[MAX_CHANNEL_COUNT]
    scaled_weight = buffer[splitter.quantized.n_channels - 1]  # it is used only if there is a weight channel
    splitter.scaled_min_weight = splitter.min_weight_fraction * scaled_weight * (1 - 1e-12)

    # This barrier must be the last: until it, a shard may still be reading the sums above from `context.message`, to
    # which the reducer writes the root's histogram. After it, the row group's bag and values can be read.
    buffer[0] = sample.n_in_bag
    allreduce_sum_in_process(grower.context, 1)
    root.n_local_rows = buffer[0]
    assign_all_rows(grower.row_sets, root)

    root.depth = 0
    root.seed = seed
    root.slot = NO_SLOT
    root.has_valid_split = 0
    root.expanded_child = 0
    root.left_child = 0
    tree.n_nodes = 1
    grower.n_remaining_splits = grower.max_leaves - 1
    free_all_slots(grower.histograms)


@inline
def can_split(grower: TreeGrower, node_index: int) -> bool:
    """Return whether the limits on the tree and on a node's size allow the node `node_index` to be split."""
    node = grower.tree.nodes[node_index]
    quantized = grower.splitter.quantized
    packed_total = grower.tree.node_totals[node_index * MAX_CHANNEL_COUNT + quantized.hessian_channel]
    return (
        (grower.n_remaining_splits > 0)
        & (node.depth < grower.max_depth)
        & (node.n_rows >= grower.min_samples_split)
        & (unpack_hessian(quantized, packed_total) >= 1.999 * grower.splitter.min_hessian * quantized.hessian_scale)
    )


@subroutine
def expand_node(grower: TreeGrower, node_index: int) -> None:
    """Create the children of the node `node_index`, and hand their histograms to the reducer."""
    nodes = grower.tree.nodes
    may_split_children = grower.n_remaining_splits > 0 and nodes[node_index].depth + 1 < grower.max_depth
    left = create_children(grower, node_index, may_split_children)
    for child in range(left, left + 2):
        register_node(grower.reducer, grower, child)
    smaller_child = left + (nodes[left].n_local_rows > nodes[left + 1].n_local_rows)
    larger_child = 2 * left + 1 - smaller_child
    if nodes[node_index].slot != NO_SLOT and can_split(grower, larger_child):
        nodes[larger_child].slot = nodes[node_index].slot
        _process_histograms(grower, smaller_child, larger_child)
    else:
        free_slot(grower.histograms, nodes[node_index])
        for child in range(left, left + 2):
            if can_split(grower, child):
                _process_histograms(grower, child, NO_NODE)


@subroutine
def _process_histograms(grower: TreeGrower, node_index: int, sibling: int) -> None:
    """Build the histogram of the node `node_index` from its rows, and hand it to the reducer.

    Unless `sibling` is NO_NODE, its slot holds the parent's histogram, from which its own is found by subtraction.
    """
    histograms = grower.histograms
    nodes = grower.tree.nodes
    node = nodes[node_index]
    rows = list_in_bag_rows(grower.row_sets, node, node_index)
    parent_slot = NO_SLOT if sibling == NO_NODE else nodes[sibling].slot
    values = grower.splitter.quantized.values
    node.slot = build_histogram(histograms, grower.context, rows, values, parent_slot)
    reduce_histograms(grower.reducer, grower, node_index, sibling)
    for index in (node_index, sibling):
        # One slot must stay free for the next histogram.
        if index != NO_NODE and (histograms.n_free_slots == 0 or not can_split(grower, index)):
            free_slot(histograms, nodes[index])


@generic
def register_node(reducer: HistogramReducer, grower: TreeGrower, node_index: int) -> None:
    """Tell `reducer` of the new node `node_index`, and set its `n_rows` to at least the true count."""
    node = grower.tree.nodes[node_index]
    node.n_rows = node.n_local_rows


@generic
def reduce_histograms(reducer: HistogramReducer, grower: TreeGrower, node_index: int, sibling: int) -> None:
    """Take the stored histograms of `node_index` and `sibling`, which may be NO_NODE, and pass a barrier.

    The nodes' best splits are set by the time that `flush_reducer` returns. This body sets them at once.
    """
    nodes = grower.tree.nodes
    n_nodes = 1 if sibling == NO_NODE else 2
    first_split = get_first_shard_split(grower)
    for offset in range(n_nodes):
        index = sibling if offset else node_index
        find_shard_split(
            grower, index, get_stored_histogram(grower.histograms, nodes[index].slot), first_split + offset
        )
    wait_at_barrier(grower.context)
    for offset in range(n_nodes):
        select_node_split(grower, sibling if offset else node_index, first_split + offset)


@generic
def flush_reducer(reducer: HistogramReducer, grower: TreeGrower) -> None:
    """Set the best split of every node whose histogram is pending in `reducer`. In one process, none is."""


@inline
def get_first_shard_split(grower: TreeGrower) -> int:
    """Return the first of the shard's two items of `shard_splits` that no other shard reads before the next barrier."""
    return 2 * get_barrier_parity(grower.context)


@subroutine
def find_shard_split(grower: TreeGrower, node_index: int, histogram: Int64s, split_index: int) -> None:
    """Search this shard's features in the `histogram` of the node `node_index`.

    The result goes to the shard's item `split_index` of `grower.shard_splits`.
    """
    tree = grower.tree
    splitter = grower.splitter
    pool = grower.histograms
    split = tree.splits[node_index]
    split.score = 0.0
    if can_split(grower, node_index):
        sample_columns(grower.feature_sampler, tree, splitter.features, node_index, splitter.is_column_allowed)
        splitter.node_totals = tree.node_totals[node_index * MAX_CHANNEL_COUNT :]
        splitter.n_rows = tree.nodes[node_index].n_rows
        splitter.node_seed = tree.nodes[node_index].seed
        find_best_split(splitter, histogram, pool.channel_size, pool.first_feature, pool.stop_feature, split)
    grower.shard_splits[_SPLITS_PER_SHARD * grower.context.rank + split_index] = split


@subroutine
def select_node_split(grower: TreeGrower, node_index: int, split_index: int) -> None:
    """Give the node `node_index` the best of the shards' splits `split_index`. A barrier must follow their search."""
    node = grower.tree.nodes[node_index]
    shard_splits = grower.shard_splits
    best_index = split_index
    for index in range(split_index, len(shard_splits), _SPLITS_PER_SHARD):
        split = shard_splits[index]
        best_score = shard_splits[best_index].score
        if split.score > best_score or (split.score == best_score and split.feature < shard_splits[best_index].feature):
            best_index = index
    best = shard_splits[best_index]
    grower.tree.splits[node_index] = best
    node.has_valid_split = best.score > 0 and best.gain >= grower.min_impurity_decrease * grower.root_weight
    if not node.has_valid_split:
        free_slot(grower.histograms, node)


@subroutine
def create_children(grower: TreeGrower, node_index: int, may_split_children: bool) -> int:
    """Partition the rows of the node `node_index` by its split into two new nodes, and return the left one's index.

    Unless `may_split_children`, their `n_local_rows` count only this shard's row group, which saves a barrier.
    """
    tree = grower.tree
    node = tree.nodes[node_index]
    split = tree.splits[node_index]
    feature = grower.splitter.features[split.feature]
    left_index = tree.n_nodes
    left = tree.nodes[left_index]
    right = tree.nodes[left_index + 1]
    bins = get_feature_bins(grower.binned, split.feature, feature)
    split_rows(grower.row_sets, node, bins, list_left_ranges(feature, split, grower.left_ranges), left, right)
    left.n_local_rows = left.n_group_rows
    right.n_local_rows = right.n_group_rows
    if may_split_children and grower.histograms.row_group_count > 1:
        buffer = grower.context.reduce_buffer
        buffer[0] = left.n_group_rows * grower.is_first_in_row_group
        allreduce_sum_in_process(grower.context, 1)
        left.n_local_rows = buffer[0]
        right.n_local_rows = node.n_local_rows - buffer[0]

    left.label = node.label
    right.label = node.label
    smaller_index = left_index + (left.n_local_rows > right.n_local_rows)
    tree.nodes[smaller_index].label = (left_index + 1) // 2
    write_labels(grower.row_sets, tree.nodes[smaller_index], smaller_index)
    for branch in range(2):
        child = tree.nodes[left_index + branch]
        child.depth = node.depth + 1
        child.parent = node_index
        child.seed = mix64(node.seed ^ (branch + 1))
        child.slot = NO_SLOT
        child.has_valid_split = 0
        child.expanded_child = 0
        child.left_child = 0

    parent_totals = tree.node_totals[node_index * MAX_CHANNEL_COUNT :]
    child_totals = tree.node_totals[left_index * MAX_CHANNEL_COUNT :]
    child_totals[0] = split.left_sum_0
    child_totals[1] = split.left_sum_1
    child_totals[2] = split.left_sum_2
    for channel in range(MAX_CHANNEL_COUNT):
        child_totals[MAX_CHANNEL_COUNT + channel] = parent_totals[channel] - child_totals[channel]
    node.expanded_child = left_index
    tree.n_nodes = left_index + 2
    return left_index
