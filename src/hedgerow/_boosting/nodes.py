"""The tree that is being grown. Every shard has its own copy, and the copies differ only in their rows and labels."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from hedgerow._boosting.quantization import MAX_CHANNEL_COUNT
from hedgerow._boosting.splitting import SPLIT_INFO
from hedgerow._jit.decorators import inline
from hedgerow._jit.typing import Floats, Int32s, Int64s, Records

ROOT = 0
# A child's index is greater than its parent's, and the right child follows the left. No child has the index 0.
NODE = np.dtype(
    [
        ("start", "i8"),  # its range of the shard's RowSets
        ("stop", "i8"),
        ("label", "i8"),  # of its rows, until it is expanded
        ("n_rows", "i8"),  # in the bag, in all processes
        ("n_local_rows", "i8"),  # in the bag, in this process
        ("n_group_rows", "i8"),  # in the bag, in the shard's row group
        ("depth", "i8"),
        ("parent", "i8"),
        ("seed", "i8"),
        ("slot", "i8"),  # of its histogram
        ("has_valid_split", "i8"),
        ("expanded_child", "i8"),  # the left child once the node is expanded, or 0
        ("left_child", "i8"),  # the same once the split is part of the tree, or 0 for a leaf
    ]
)


@dataclass(slots=True, kw_only=True)
class GrowingTree:
    """The nodes of the current tree."""

    nodes: Records  # NODE
    splits: Records  # SPLIT_INFO: each node's best split
    node_totals: Int64s  # MAX_CHANNEL_COUNT quantized sums for each node
    n_nodes: int = 0
    # `list_nodes_in_preorder` writes these for the finished tree.
    preorder: Int32s
    leaves: Int32s
    n_reachable_nodes: int = 0

    @classmethod
    def allocate(cls, max_nodes: int) -> Self:
        """Return a tree with capacity for `max_nodes`."""
        return cls(
            nodes=np.zeros(max_nodes, NODE),
            splits=np.zeros(max_nodes, SPLIT_INFO),
            node_totals=np.zeros(max_nodes * MAX_CHANNEL_COUNT, np.int64),
            preorder=np.zeros(max_nodes, np.int32),
            leaves=np.zeros(max_nodes, np.int32),
        )


@inline
def prune_tree(tree: GrowingTree, leaf_cost: float, net_gains: Floats) -> None:
    """Remove each subtree that, once pruned itself, gains no more than `leaf_cost` for each leaf that it adds.

    `net_gains` is scratch, with an item for each node.
    """
    for node_index in range(tree.n_nodes - 1, -1, -1):
        node = tree.nodes[node_index]
        left = node.left_child
        net_gain = 0.0
        if left:
            net_gain = max(0.0, tree.splits[node_index].gain - leaf_cost + net_gains[left] + net_gains[left + 1])
            if not net_gain > 0:
                node.left_child = 0
        net_gains[node_index] = net_gain


@inline
def list_nodes_in_preorder(tree: GrowingTree) -> Int32s:
    """Write the `preorder`, `leaves` and `n_reachable_nodes` of `tree`, and return the indices of its leaves."""
    preorder = tree.preorder
    n_leaves = 0
    n_listed = 0
    # The stack grows down from the end of the same array.
    stack_top = len(preorder) - 1
    preorder[stack_top] = ROOT
    while stack_top < len(preorder):
        node_index = preorder[stack_top]
        stack_top += 1
        preorder[n_listed] = node_index
        n_listed += 1
        left = tree.nodes[node_index].left_child
        if left:
            stack_top -= 2
            preorder[stack_top] = left
            preorder[stack_top + 1] = left + 1
        else:
            tree.leaves[n_leaves] = node_index
            n_leaves += 1
    tree.n_reachable_nodes = n_listed
    return tree.leaves[:n_leaves]


@inline
def find_leaf_by_label(tree: GrowingTree, leaves: Int32s, leaf_by_node: Int32s, leaf_by_label: Int32s) -> Int32s:
    """Return, in `leaf_by_label`, the index in `leaves` of each label's rows. `leaf_by_node` is scratch.

    A leaf has several labels if it was expanded, and its split was then pruned or never taken.
    """
    for node_index in range(tree.n_nodes):
        leaf_by_node[node_index] = -1
    for leaf_index in range(len(leaves)):
        leaf_by_node[leaves[leaf_index]] = leaf_index
    for node_index in range(tree.n_nodes):
        node = tree.nodes[node_index]
        if not node.expanded_child:
            leaf_by_label[node.label] = leaf_by_node[node_index]
        elif leaf_by_node[node_index] >= 0:
            leaf_by_node[node.expanded_child] = leaf_by_node[node_index]
            leaf_by_node[node.expanded_child + 1] = leaf_by_node[node_index]
    return leaf_by_label[: (tree.n_nodes + 1) // 2]
