"""Records the splits that a run chooses, so that another run on the same bins can repeat them without a search.

A replayed round only partitions the rows and computes leaf values. It builds no histogram.
"""

from dataclasses import dataclass, field

import numpy as np

from hedgerow._boosting.grower import TreeGrower, create_children, initialize_root
from hedgerow._boosting.nodes import ROOT, GrowingTree
from hedgerow._jit.decorators import inline, subroutine
from hedgerow._jit.typing import Records

# A node of a tree. A log has the nodes of consecutive trees, each in preorder.
LOGGED_NODE = np.dtype([("cut", "i8"), ("gain", "f8"), ("feature", "i4"), ("missing_branch", "i4")])
_LEAF = -1  # in place of a feature


@dataclass(slots=True)
class SplitLog:
    """One shard's view of the `nodes` that a batch of rounds writes or, if `is_replayed`, reads."""

    nodes: Records = field(default_factory=lambda: np.zeros(0, LOGGED_NODE))  # empty if nothing is recorded
    is_replayed: bool = False
    position: int = 0


@inline
def record_tree(log: SplitLog, tree: GrowingTree) -> None:
    """Append the finished `tree` to `log`."""
    for index in range(tree.n_reachable_nodes):
        node_index = tree.preorder[index]
        split = tree.splits[node_index]
        entry = log.nodes[log.position + index]
        entry.feature = split.feature if tree.nodes[node_index].left_child else _LEAF
        entry.cut = split.cut
        entry.gain = split.gain
        entry.missing_branch = split.missing_branch
    log.position += tree.n_reachable_nodes


@subroutine
def replay_tree(log: SplitLog, grower: TreeGrower) -> None:
    """Make `grower.tree` the next tree of `log`, and partition the rows by it."""
    tree = grower.tree
    initialize_root(grower, 0)
    stack = tree.preorder  # as scratch
    stack[0] = ROOT
    stack_size = 1
    while stack_size:
        stack_size -= 1
        node_index = stack[stack_size]
        entry = log.nodes[log.position]
        log.position += 1
        if entry.feature != _LEAF:
            split = tree.splits[node_index]
            split.feature = entry.feature
            split.cut = entry.cut
            split.gain = entry.gain
            split.missing_branch = entry.missing_branch
            left = create_children(grower, node_index, False)
            tree.nodes[node_index].left_child = left
            stack[stack_size] = left + 1
            stack[stack_size + 1] = left
            stack_size += 2
