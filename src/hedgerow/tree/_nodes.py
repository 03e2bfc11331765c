"""The topology and the statistics of every node of a tree, for code that inspects or prunes it."""

from dataclasses import replace
from functools import cached_property, reduce

import numpy as np
from numpy.typing import DTypeLike
from scipy import sparse

from hedgerow._jit.decorators import kernel
from hedgerow._jit.typing import Array, Bools, Floats, Int32s, Int64s
from hedgerow.tree._format import LEAF, Tree

NO_NODE = -1

type _ArrayOrScalar = Array | np.generic | float


class Nodes:
    """Per-node arrays derived from `tree`. Each has one entry for each node, in preorder.

    `parent` is NO_NODE at the root, and `branch` is a node's index among the children of its parent.
    """

    def __init__(self, tree: Tree) -> None:
        self.tree = tree
        self._is_leaf = ~tree.is_split
        self.n_children = self.interleave_items(tree.n_branches, 0)
        self.parent, self.depth, self.branch = np.empty((3, len(self.n_children)), np.int32)
        _compute_topology(self.n_children, self.n_children.copy(), self.parent, self.depth, self.branch)

    def __len__(self) -> int:
        return len(self.parent)

    def interleave_items(self, split_items: _ArrayOrScalar, leaf_items: _ArrayOrScalar) -> Array:
        """Interleave `split_items` and `leaf_items` into one array in preorder. A scalar is broadcast."""
        return self._interleave_as(np.result_type(split_items, leaf_items), split_items, leaf_items)

    def _interleave_as(self, dtype: DTypeLike, split_items: _ArrayOrScalar, leaf_items: _ArrayOrScalar) -> Array:
        """Do as `interleave_items` does, with a result of `dtype`."""
        node_items = np.empty(self._is_leaf.shape + getattr(leaf_items, "shape", ())[1:], dtype)
        node_items[self.tree.is_split] = split_items
        node_items[self._is_leaf] = leaf_items
        return node_items

    def sum_subtrees(self, split_items: _ArrayOrScalar, leaf_items: _ArrayOrScalar) -> Floats:
        """Return the sum of `split_items` and `leaf_items` over the subtree of each node, the node included."""
        sums = self._interleave_as(np.float64, split_items, leaf_items)
        _accumulate_into_parents(self.parent, sums.reshape(-1), sums.size // len(sums))
        return sums

    @cached_property
    def size(self) -> Int64s:
        """The node count of each subtree. That of node t spans t to t + size[t] - 1, and t's next sibling follows."""
        return self.sum_subtrees(1, 1).astype(np.int64)

    @cached_property
    def weight(self) -> Floats:
        """The total weight of the training rows at each node."""
        return self.sum_subtrees(0, self.tree.leaves["weight"])

    @cached_property
    def n_rows(self) -> Int64s:
        """The number of training rows at each node."""
        return self.sum_subtrees(0, self.tree.leaves["n_rows"]).astype(np.int64)

    @cached_property
    def cost(self) -> Floats:
        """The weight times the impurity that each node would have as a leaf."""
        return self.sum_subtrees(self.tree.splits["gain"], self.tree.leaves["cost"])

    @cached_property
    def value(self) -> Floats:
        """The row of values that each node would predict as a leaf."""
        tree = self.tree
        leaf_values = tree.compute_leaf_values()
        if len(tree.split_values):
            return self.interleave_items(tree.split_values, leaf_values)
        # A recounted leaf may have no rows. A tiny weight keeps the mean of such leaves defined.
        leaf_fractions = np.maximum(tree.leaves["weight"] / self.weight[0], 1e-200)
        weighted_sums = self.sum_subtrees(0, leaf_values * leaf_fractions[:, None])
        split_fractions = self.sum_subtrees(0, leaf_fractions)[tree.is_split]
        means = weighted_sums[tree.is_split] / split_fractions[:, None]
        if means.shape[1] > 1:  # rounding error must not break a tie between classes
            maxima = _compute_row_maxima(means)[:, None]
            means = np.where(means >= maxima - 1e-13 * np.abs(maxima), maxima, means)
        return self.interleave_items(means, leaf_values)

    @cached_property
    def max_value(self) -> Floats:
        """The maximum of each row of `value`. In classification, it is the probability of the majority class."""
        return _compute_row_maxima(self.value)

    @cached_property
    def split_index(self) -> Array:
        """The index in ``tree.splits`` of each internal node. The entries of leaves have no meaning."""
        return self.tree.is_split.cumsum() - 1

    def list_children(self, node: int) -> list[int]:
        """Return the indices of the children of `node`, in the order of its branches."""
        children = []
        child = node + 1
        for _ in range(self.n_children[node]):
            children.append(child)
            child += int(self.size[child])
        return children

    def sum_children(self, node_items: Floats) -> Floats:
        """Return the sum of `node_items` over the children of each node."""
        return np.bincount(self.parent[1:], node_items[1:], len(self)).astype(np.float64)

    def find_nodes_not_below(self, is_marked: Bools) -> Bools:
        """Return a mask of the nodes that have no proper ancestor in the mask `is_marked`."""
        marked = is_marked.nonzero()[0]
        n_entered = np.bincount(marked + 1, minlength=len(self) + 1)
        n_exited = np.bincount(marked + self.size[marked], minlength=len(self) + 1)
        n_marked_ancestors = (n_entered - n_exited).cumsum()[:-1]
        return n_marked_ancestors == 0

    def build_path_matrix(self, end_nodes: Int32s) -> sparse.csr_matrix:
        """Return an indicator matrix whose row i marks the nodes from the root to ``end_nodes[i]``."""
        row_starts = np.concatenate([[0], np.cumsum(self.depth[end_nodes] + 1, dtype=np.int64)])
        path_nodes = np.empty(row_starts[-1], np.int32)
        _fill_paths(self.parent, np.ascontiguousarray(end_nodes), row_starts, path_nodes)
        indicators = np.ones(len(path_nodes), np.intp)
        return sparse.csr_matrix((indicators, path_nodes, row_starts), (len(end_nodes), len(self)))

    def collapse(self, becomes_leaf: Bools) -> Tree:
        """Return a new tree in which the nodes in the mask `becomes_leaf` are leaves."""
        tree = self.tree
        is_kept = self.find_nodes_not_below(becomes_leaf & tree.is_split)
        is_split = tree.is_split & ~becomes_leaf & is_kept
        is_leaf = is_kept & ~is_split

        leaves = np.empty(np.count_nonzero(is_leaf), LEAF)
        leaves["weight"] = self.weight[is_leaf]
        leaves["cost"] = self.cost[is_leaf]
        leaves["n_rows"] = self.n_rows[is_leaf]
        # A pure leaf keeps its negative value index. Every other leaf gets a new row of values.
        previous_value_indices = self.interleave_items(0, tree.leaves["value"])[is_leaf]
        has_values = previous_value_indices >= 0
        leaves["value"] = np.where(has_values, has_values.cumsum() - 1, previous_value_indices)
        return replace(
            tree,
            is_split=is_split[is_kept],
            leaves=leaves,
            values=self.value.take(is_leaf.nonzero()[0][has_values], axis=0),
            **tree.select_split_fields(is_split[tree.is_split]),
        )


def _compute_row_maxima(values: Floats) -> Floats:
    """Return ``values.max(axis=1)``, which NumPy computes slowly when the rows are short."""
    return reduce(np.maximum, values.T)


@kernel
def _compute_topology(
    n_children: Int32s, n_unvisited: Int32s, parents: Int32s, depths: Int32s, branches: Int32s
) -> None:
    """Write `parents`, `depths` and `branches`. `n_unvisited` starts as a copy of `n_children` and is overwritten."""
    parents[0] = NO_NODE
    depths[0] = 0
    branches[0] = 0
    for node in range(1, len(n_children)):
        parent = node - 1
        while n_unvisited[parent] == 0:
            parent = parents[parent]
        branches[node] = n_children[parent] - n_unvisited[parent]
        n_unvisited[parent] -= 1
        depths[node] = depths[parent] + 1
        parents[node] = parent


@kernel
def _accumulate_into_parents(parents: Int32s, sums: Floats, width: int) -> None:
    """Add each node's `width` items of `sums` to those of its parent, from the leaves up."""
    for node in range(len(parents) - 1, 0, -1):
        for item in range(width):
            sums[parents[node] * width + item] += sums[node * width + item]


@kernel
def _fill_paths(parents: Int32s, end_nodes: Int32s, row_starts: Int64s, path_nodes: Int32s) -> None:
    """Write the path from the root to ``end_nodes[row]`` into `path_nodes`, starting at ``row_starts[row]``."""
    for row in range(len(end_nodes)):
        node = end_nodes[row]
        for index in range(row_starts[row + 1] - 1, row_starts[row] - 1, -1):
            path_nodes[index] = node
            node = parents[node]
