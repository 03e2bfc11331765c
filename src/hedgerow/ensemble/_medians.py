"""Weighted medians: for each row, the lowest member prediction at which the cumulative weight reaches half."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from hedgerow._jit.decorators import kernel
from hedgerow._jit.simd import VECTOR_WIDTH, load, splat, store, where
from hedgerow._jit.typing import Array, Floats, Int64s
from hedgerow._parallel.thread_pool import split_range
from hedgerow.tree._format import Tree

MEDIAN_FRACTION = 0.5 * (1 - 1e-12)
_VALUES_PER_BLOCK = 2**18


def compute_weighted_medians(predictions: Floats, vote_weights: Floats) -> Floats:
    """Return the median of each row of `predictions`, whose columns have the weights `vote_weights`."""
    order = predictions.argsort(axis=1)
    cumulative_weights = vote_weights[order].cumsum(axis=1)
    median_ranks = np.argmax(cumulative_weights >= MEDIAN_FRACTION * vote_weights.sum(), axis=1)
    rows = np.arange(len(predictions))
    return predictions[rows, order[rows, median_ranks]]


def compute_staged_medians(predictions: Floats, vote_weights: Floats) -> Floats:
    """Return an array whose column t has the weighted medians of the first t + 1 columns of `predictions`.

    `vote_weights` are positive. Each row is sorted once, so T columns take O(T log T) steps a row.
    """
    medians = np.empty(predictions.shape)
    thresholds = MEDIAN_FRACTION * np.cumsum(vote_weights)
    for start, stop in split_range(len(predictions), _VALUES_PER_BLOCK // len(vote_weights) + 1):
        order = predictions[start:stop].argsort(axis=1)
        ranks = np.empty(order.shape, np.int64)
        np.put_along_axis(ranks, order, np.arange(len(vote_weights)), axis=1)
        _replace_with_median_ranks(ranks.ravel(), vote_weights, thresholds, np.empty(len(vote_weights) + 1))
        medians[start:stop] = np.take_along_axis(predictions[start:stop], np.take_along_axis(order, ranks, 1), 1)
    return medians


@kernel
def _replace_with_median_ranks(ranks: Int64s, vote_weights: Floats, thresholds: Floats, fenwick_tree: Floats) -> None:
    """Replace member t's rank, in each row of `ranks`, by the lowest at which members 0 to t reach `thresholds[t]`.

    `fenwick_tree` is scratch. It holds the `vote_weights` of the members so far, by rank.
    """
    member_count = len(vote_weights)
    first_stride = 1
    while 2 * first_stride <= member_count:
        first_stride *= 2
    for row_start in range(0, len(ranks), member_count):
        for node in range(member_count + 1):
            fenwick_tree[node] = 0.0
        for member in range(member_count):
            node = ranks[row_start + member] + 1
            while node <= member_count:
                fenwick_tree[node] += vote_weights[member]
                node += node & -node
            rank = 0
            weight_below = 0.0
            stride = first_stride
            while stride:
                if rank + stride < member_count and weight_below + fenwick_tree[rank + stride] < thresholds[member]:
                    rank += stride
                    weight_below += fenwick_tree[rank]
                stride >>= 1
            ranks[row_start + member] = rank


@dataclass(slots=True, kw_only=True)
class SortedLeafValues:
    """The distinct leaf values of some trees, in order. A row's median is found by bisection over their ranks."""

    node_offsets: Int64s  # of each tree's first node in `node_ranks`
    vote_weights: Floats  # of each tree
    node_ranks: Floats  # for each leaf, the index of its value in `values`
    values: Floats

    @classmethod
    def from_trees(cls, trees: list[Tree], vote_weights: Floats) -> Self:
        leaf_values = np.concatenate([tree.compute_leaf_values()[:, 0] for tree in trees])
        values, leaf_ranks = np.unique(leaf_values, return_inverse=True)
        is_leaf = ~np.concatenate([tree.is_split for tree in trees])
        node_offsets = np.cumsum([0, *(len(tree.is_split) for tree in trees[:-1])], dtype=np.int64)
        node_ranks = np.zeros(len(is_leaf))
        node_ranks[is_leaf] = leaf_ranks
        return cls(node_offsets=node_offsets, vote_weights=vote_weights, node_ranks=node_ranks, values=values)

    def compute_medians(self, leaves: Array) -> Floats:
        """Return each row's weighted median. `leaves` has shape (n_rows, n_trees), and holds node indices."""
        median_ranks = np.empty(len(leaves) + VECTOR_WIDTH)
        first_stride = (1 << (len(self.values) - 1).bit_length()) >> 1
        threshold = MEDIAN_FRACTION * self.vote_weights.sum()
        scratch = np.zeros(VECTOR_WIDTH * len(self.vote_weights))
        _bisect_median_ranks(self, leaves.ravel(), threshold, first_stride, scratch, median_ranks)
        return self.values[median_ranks[: len(leaves)].astype(np.intp)]


@kernel
def _bisect_median_ranks(
    sorted_values: SortedLeafValues,
    leaves: Array,
    threshold: float,
    first_stride: int,
    block_ranks: Floats,
    median_ranks: Floats,
) -> None:
    """Write to `median_ranks` each row's highest rank below which the weight is less than `threshold`.

    One SIMD vector of rows is searched at a time. `block_ranks` is scratch, and `median_ranks` has a vector of padding.
    """
    vote_weights = sorted_values.vote_weights
    n_trees = len(vote_weights)
    n_rows = len(median_ranks) - VECTOR_WIDTH
    for first_row in range(0, n_rows, VECTOR_WIDTH):
        for lane in range(min(VECTOR_WIDTH, n_rows - first_row)):
            row_leaves = leaves[(first_row + lane) * n_trees :]
            for tree in range(n_trees):
                node = sorted_values.node_offsets[tree] + row_leaves[tree]
                block_ranks[tree * VECTOR_WIDTH + lane] = sorted_values.node_ranks[node]
        ranks = splat(0.0)
        stride = first_stride
        while stride:
            candidates = ranks + stride
            weight_below = splat(0.0)
            for tree in range(n_trees):
                is_below = load(block_ranks, tree * VECTOR_WIDTH) < candidates
                weight_below += where(is_below, splat(vote_weights[tree]), 0.0)
            ranks = where(weight_below < threshold, candidates, ranks)
            stride >>= 1
        store(median_ranks, first_row, ranks)
