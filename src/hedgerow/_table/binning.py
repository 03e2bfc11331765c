"""Divides each column into at most 255 bins of about equal weight. Bin 0 is for missing values.

A value is in bin 1 + (the number of the column's edges below it), so ``value <= edges[b - 1]`` means bin <= b.
"""

import numpy as np

from hedgerow._jit.decorators import inline, kernel, subroutine
from hedgerow._jit.intrinsics import count_ones, select
from hedgerow._jit.simd import VECTOR_WIDTH, load, to_bitmask
from hedgerow._jit.typing import Array, Floats, Int64s
from hedgerow._utils.sorting import copy_items, search_sorted

MAX_BIN_COUNT = 255
# The nodes of a search tree over the edges: the leaves, the nodes above them, and the root.
_LEAF_ITEM_COUNT = MAX_BIN_COUNT + 1
_INNER_ITEM_COUNT = _LEAF_ITEM_COUNT // VECTOR_WIDTH
SEARCH_TREE_SIZE = _LEAF_ITEM_COUNT + _INNER_ITEM_COUNT + VECTOR_WIDTH


def compute_bin_edges(values: Floats, weights: Floats | None, max_bins: int) -> Floats:
    """Return the edges of at most `max_bins` bins for the `values` of one column. `weights` of None are all 1."""
    if weights is None:
        values = np.sort(values)
        weights = np.ones(len(values))
    else:
        order = np.argsort(values)
        values = values[order]
        weights = weights[order]
    _, edges = compute_sorted_bin_edges(np.array([0, len(values)], np.int64), values, weights, max_bins)
    return edges


def compute_sorted_bin_edges(offsets: Int64s, values: Floats, weights: Floats, max_bins: int) -> tuple[Int64s, Floats]:
    """Return the offset of each column's edges, and the concatenated edges of at most `max_bins` bins for each.

    Column c is ``values[offsets[c]:offsets[c + 1]]``, ascending with NaN last. `values` and `weights` are overwritten.
    """
    edge_offsets = np.zeros(len(offsets), np.int64)
    edges = np.empty(min(len(values), max_bins * len(offsets)))
    _find_edges(offsets, values, weights, max_bins, edge_offsets, edges)
    return edge_offsets, edges[: edge_offsets[-1]]


@kernel
def _find_edges(
    offsets: Int64s, all_values: Floats, all_weights: Floats, max_bins: int, edge_offsets: Int64s, edges: Floats
) -> None:
    """Write `edge_offsets` and `edges`. Equal values are merged in place in `all_values` and `all_weights`."""
    edge_count = 0
    for column in range(len(offsets) - 1):
        values = all_values[offsets[column] :]
        weights = all_weights[offsets[column] :]
        size = offsets[column + 1] - offsets[column]
        while size and values[size - 1] != values[size - 1]:  # NaN
            size -= 1
        distinct_count = 0
        previous_value = np.nan
        weight = 0.0
        for index in range(size):
            is_new = values[index] != previous_value
            previous_value = values[index]
            distinct_count += is_new
            weight = select(is_new, 0.0, weight) + weights[index]
            values[distinct_count - 1] = previous_value
            weights[distinct_count - 1] = weight

        # A value that outweighs a bin fills only one, which leaves more bins for the others. So the weight of a bin is
        # the fixed point of sum(min(weights, bin_weight)) / max_bins.
        max_weight = 0.0
        for index in range(distinct_count):
            max_weight = select(weights[index] > max_weight, weights[index], max_weight)
        bin_weight = np.inf
        for _ in range(8 if distinct_count > max_bins else 0):
            total_weight = 0.0
            for index in range(distinct_count):
                total_weight += weights[index] if weights[index] < bin_weight else bin_weight
            bin_weight = total_weight / max_bins
            if max_weight <= bin_weight:
                break

        cumulative_weight = 0.0
        bin_count = 1
        for index in range(distinct_count - 1):
            cumulative_weight += min(weights[index], bin_weight)
            next_weight = min(weights[index + 1], bin_weight)
            is_full = cumulative_weight + next_weight / 2 > bin_count * bin_weight * (1 + 1e-9)
            if distinct_count <= max_bins or (is_full and bin_count < max_bins):
                edges[edge_count] = compute_midpoint(values[index], values[index + 1])
                edge_count += 1
                bin_count += 1
        edge_offsets[column + 1] = edge_count


@inline
def compute_midpoint(lower: float, upper: float) -> float:
    """Return the midpoint of `lower` and `upper`, or `lower` if rounding puts it outside [lower, upper)."""
    midpoint = lower / 2 + upper / 2
    return midpoint if lower <= midpoint < upper else lower


@inline
def find_bin(value: float, edges: Floats, edge_count: int) -> int:
    """Return the bin of `value`, given its column's ``edges[:edge_count]``."""
    return select(value != value, 0, search_sorted(edges, 0, edge_count, value, False) + 1)


def bin_values(values: Floats, edges: Floats) -> Array:
    """Return the uint8 bin of each of `values`, given their column's `edges`."""
    bins = np.empty(len(values), np.uint8)
    _bin_values(values, edges, np.empty(SEARCH_TREE_SIZE), bins)
    return bins


@kernel
def _bin_values(values: Floats, edges: Floats, search_tree: Floats, bins: Array) -> None:
    find_bins(values, edges, search_tree, bins)


@subroutine
def find_bins(values: Floats, edges: Floats, search_tree: Floats, bins: Array) -> None:
    """Do `find_bin` for each of `values`, and write the results to `bins`. `search_tree` is scratch.

    A node of the tree is a vector, which has the last edge of each child. So a search takes at most three comparisons.
    """
    inner_nodes = search_tree[_LEAF_ITEM_COUNT:]
    root = inner_nodes[_INNER_ITEM_COUNT:]
    for index in range(SEARCH_TREE_SIZE):
        search_tree[index] = np.inf
    copy_items(edges, search_tree)
    for index in range(_INNER_ITEM_COUNT):
        inner_nodes[index] = search_tree[VECTOR_WIDTH * (index + 1) - 1]
    for index in range(_INNER_ITEM_COUNT // VECTOR_WIDTH):
        root[index] = inner_nodes[VECTOR_WIDTH * (index + 1) - 1]
    for index in range(len(values)):
        value = values[index]
        position = 0
        if len(edges) >= VECTOR_WIDTH**2:
            position = _descend(root, position, value)
        if len(edges) >= VECTOR_WIDTH:
            position = _descend(inner_nodes, position, value)
        bins[index] = _descend(search_tree, position, value) + (value == value)  # a NaN is above no edge


@inline
def _descend(nodes: Floats, position: int, value: float) -> int:
    """Return the position in the next level of the child of `nodes[position]` in which `value` belongs."""
    return VECTOR_WIDTH * position + count_ones(to_bitmask(load(nodes, VECTOR_WIDTH * position) < value))
