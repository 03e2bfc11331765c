"""Clips a finished tree's leaf values so that they satisfy `monotonic_cst`."""

import numpy as np

from hedgerow._boosting.nodes import GrowingTree
from hedgerow._jit.decorators import inline
from hedgerow._jit.typing import Floats, Records

VALUE_BOUNDS = np.dtype([("lower", "f8"), ("upper", "f8")])


@inline
def enforce_monotonic_cst(
    tree: GrowingTree, features: Records, node_values: Floats, node_weights: Floats, bounds: Records
) -> None:
    """Clip the leaves' `node_values`, so that under a constrained split none on the low side exceeds any on the high.

    The items of `node_values` and `node_weights` for the other nodes are written too. `bounds` is scratch.
    """
    # Bottom up, find each node's mean value and the range of its leaves' values.
    for position in range(tree.n_reachable_nodes - 1, -1, -1):
        node_index = tree.preorder[position]
        left = tree.nodes[node_index].left_child
        node_bounds = bounds[node_index]
        if left:
            right = left + 1
            node_weights[node_index] = node_weights[left] + node_weights[right]
            right_fraction = node_weights[right] / node_weights[node_index]
            node_values[node_index] = node_values[left] + (node_values[right] - node_values[left]) * right_fraction
            node_bounds.lower = min(bounds[left].lower, bounds[right].lower)
            node_bounds.upper = max(bounds[left].upper, bounds[right].upper)
        else:
            node_bounds.lower = node_values[node_index]
            node_bounds.upper = node_values[node_index]

    # Top down, a node's range of values becomes the range that it is allowed.
    for position in range(tree.n_reachable_nodes):
        node_index = tree.preorder[position]
        left = tree.nodes[node_index].left_child
        lower = bounds[node_index].lower
        upper = bounds[node_index].upper
        if not left:
            node_values[node_index] = min(max(node_values[node_index], lower), upper)
            continue
        monotonic_cst = features[tree.splits[node_index].feature].monotonic_cst
        low_child = left + (monotonic_cst < 0)
        high_child = left + (monotonic_cst >= 0)
        low = bounds[low_child]
        high = bounds[high_child]
        if monotonic_cst and low.upper > high.lower:
            midpoint = (node_values[low_child] + node_values[high_child]) / 2
            boundary = min(max(midpoint, high.lower), low.upper)
            low.lower = min(low.lower, boundary)
            low.upper = boundary
            high.lower = boundary
            high.upper = max(high.upper, boundary)
        for child_bounds in (low, high):
            child_bounds.lower = min(max(child_bounds.lower, lower), upper)
            child_bounds.upper = min(max(child_bounds.upper, lower), upper)
