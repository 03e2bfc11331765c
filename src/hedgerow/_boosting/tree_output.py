"""Converts a finished tree of the histogram grower to the fitted format."""

import numpy as np

from hedgerow._boosting.bin_mapper import MAX_SUBSET_LEVEL_COUNT
from hedgerow._boosting.grower import TreeGrower
from hedgerow._boosting.leaf_values import LeafUpdater
from hedgerow._jit.decorators import inline
from hedgerow._jit.typing import Floats
from hedgerow._utils.sorting import copy_items
from hedgerow.tree._format import LEVEL_ORDER, LEVEL_SET
from hedgerow.tree._writer import (
    TreeWriter,
    append_leaf,
    append_level_set,
    append_split,
    append_value_row,
    begin_tree,
    end_tree,
    get_free_levels,
)


def allocate_tree_writer(n_trees: int, max_leaves: int, value_width: int, has_categories: bool) -> TreeWriter:
    """Return a writer for `n_trees` of up to `max_leaves`, with capacity for level sets if `has_categories`."""
    capacity = n_trees * max_leaves
    max_level_sets = capacity if has_categories else 0
    return TreeWriter.allocate(
        n_trees=n_trees,
        n_nodes=2 * capacity,
        n_splits=capacity,
        n_leaves=capacity,
        n_value_rows=capacity,
        value_width=value_width,
        n_level_sets=max_level_sets,
        n_levels=max_level_sets * MAX_SUBSET_LEVEL_COUNT,
    )


@inline
def write_tree(
    writer: TreeWriter, tree_index: int, grower: TreeGrower, updater: LeafUpdater, thresholds: Floats
) -> None:
    """Write the finished tree of `grower` and `updater` to `writer`, which holds `tree_index` trees so far.

    `thresholds` are those of the `BinMapper`. Only the shard of rank 0 calls this.
    """
    tree = grower.tree
    width = updater.value_width
    leaf_index = 0
    begin_tree(writer, tree_index)
    for position in range(tree.n_reachable_nodes):
        node_index = tree.preorder[position]
        node = tree.nodes[node_index]
        if not node.left_child:
            value_row = updater.value_rows[leaf_index * width : (leaf_index + 1) * width]
            copy_items(value_row, writer.values[writer.n_value_rows * width :])
            leaf_index += 1
            append_leaf(writer, updater.node_weights[node_index], 0.0, node.n_rows, append_value_row(writer))
            continue
        split = tree.splits[node_index]
        feature = grower.splitter.features[split.feature]
        if feature.kind == LEVEL_SET:
            levels = get_free_levels(writer)
            n_levels = 0
            for bin_index in range(1, feature.n_bins):
                levels[n_levels] = bin_index - 1  # it is kept only if the bin is in the set
                n_levels += (split.cut >> bin_index) & 1
            threshold = 0.0
            operand = append_level_set(writer, levels[:n_levels])
        else:
            threshold = thresholds[feature.start + split.cut] if split.cut else -np.inf
            operand = feature.ordering if feature.kind == LEVEL_ORDER else 0
        append_split(writer, feature.column, feature.kind, split.missing_branch, threshold, operand, split.gain)
    end_tree(writer)
