"""Converts trees with explicit child indices to the fitted format, which is in preorder."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np

from hedgerow._importing.errors import ModelImportError
from hedgerow._jit.typing import Array, Bools, Floats
from hedgerow._serialization.validation import require
from hedgerow.tree._format import FIRST_BRANCH, LAST_BRANCH, LEAF, LEVEL_SET, SPLIT, THRESHOLD, RaggedArray, Tree

_MAX_LEVEL_SET_ITEM_COUNT = 2**28  # in one model
_NO_ORDERINGS = RaggedArray()


@dataclass(frozen=True, kw_only=True)
class SourceTree:
    """A binary tree whose arrays have an item for each node. Node 0 is the root, and some may be unreachable."""

    left_children: Array  # negative at a leaf
    right_children: Array
    columns: Array
    thresholds: Floats  # a float64 value goes left if it is <= the threshold
    missing_goes_left: Bools
    is_categorical: Bools
    find_left_levels: Callable[[int], Bools]  # maps a categorical node to a mask of its column's levels
    gains: Array
    weights: Array
    values: Floats  # (n_nodes, value_width)
    row_counts: Array | None = None
    costs: Floats | None = None
    has_split_values: bool = False  # whether an internal node's value may differ from the mean of its leaves' values
    has_class_values: bool = False  # whether a row of `values` holds the class probabilities of a single output


def widen_float32_thresholds(thresholds: Array) -> Floats:
    """Return the float64 b for each of `thresholds` t, such that ``x <= b`` exactly if ``float32(x) <= t``.

    Let l be the largest float32 that is at most t. Rounding is monotonic, so the values that round to l or below end at
    the midpoint between l and its successor. The midpoint itself is among them if its tie is rounded down.
    """
    with np.errstate(over="ignore"):
        lower = thresholds.astype(np.float32)
        lower = np.where(lower > thresholds, np.nextafter(lower, np.float32(-np.inf)), lower)
        upper = np.nextafter(lower, np.float32(np.inf))
        midpoints = (lower.astype(np.float64) + upper) / 2
        return np.where(midpoints.astype(np.float32) > lower, np.nextafter(midpoints, -np.inf), midpoints)


def unpack_bitset(words: Array, codes: Array) -> Bools:
    """Return whether each of the non-negative `codes` is in the bitset `words`, which has 32 bits in each item."""
    padded_words = np.append(words.astype(np.int64), 0)
    return (padded_words[np.minimum(codes // 32, len(words))] >> (codes % 32)) & 1 == 1


def convert_trees(source_trees: Iterable[SourceTree]) -> list[Tree]:
    """Return `source_trees` in the fitted format. The caller validates the result before a kernel reads it."""
    trees = []
    item_count = 0
    for source in source_trees:
        trees.append(_convert_tree(source, _MAX_LEVEL_SET_ITEM_COUNT - item_count))
        item_count += len(trees[-1].level_sets.items)
    if not trees:
        raise ModelImportError("it has no trees.")
    return trees


def _convert_tree(source: SourceTree, max_item_count: int) -> Tree:
    """Return `source` in the fitted format, if its level sets have at most `max_item_count` items."""
    order = _list_nodes_in_preorder(source)
    is_split = source.left_children[order] >= 0
    split_nodes = order[is_split]
    leaf_nodes = order[~is_split]

    is_categorical = source.is_categorical[split_nodes]
    splits = np.zeros(len(split_nodes), SPLIT)
    splits["column"] = source.columns[split_nodes]
    splits["gain"] = np.maximum(source.gains[split_nodes], 0)
    splits["kind"] = np.where(is_categorical, LEVEL_SET, THRESHOLD)
    splits["missing"] = np.where(source.missing_goes_left[split_nodes], FIRST_BRANCH, LAST_BRANCH)
    splits["threshold"] = np.where(is_categorical, 0, source.thresholds[split_nodes])
    splits["operand"][is_categorical] = np.arange(np.count_nonzero(is_categorical))
    level_sets = _list_level_sets(source, split_nodes[is_categorical], max_item_count)

    leaves = np.zeros(len(leaf_nodes), LEAF)
    leaves["weight"] = np.maximum(source.weights[leaf_nodes], 0)
    if not leaves["weight"].any():  # node means and SHAP values divide by the root's weight
        leaves["weight"] = 1
    if source.row_counts is not None:
        leaves["n_rows"] = source.row_counts[leaf_nodes]
    if source.costs is not None:
        leaves["cost"] = np.maximum(source.costs[leaf_nodes], 0)
    values = source.values[leaf_nodes]
    is_pure = (np.count_nonzero(values, axis=1) == 1) & (values.max(axis=1) == 1) & source.has_class_values
    leaves["value"] = np.where(is_pure, ~values.argmax(axis=1), np.cumsum(~is_pure) - 1)
    split_values = source.values[split_nodes if source.has_split_values else split_nodes[:0]]
    return Tree(is_split, splits, leaves, values[~is_pure], split_values, level_sets, _NO_ORDERINGS)


def _list_nodes_in_preorder(source: SourceTree) -> Array:
    """Return the indices of the reachable nodes of `source`. Raise a ValueError if one is reached twice."""
    left_children = source.left_children.tolist()
    right_children = source.right_children.tolist()
    order = []
    stack = [0]
    for _ in left_children:  # this bound ends the traversal of a cycle
        node = stack.pop()
        order.append(node)
        if left_children[node] >= 0:
            stack.append(right_children[node])
            stack.append(left_children[node])
        elif not stack:
            break
    nodes = np.array(order)
    require(not stack and nodes.min() == 0 and np.bincount(nodes).max() == 1, "a tree's shape")
    return nodes


def _list_level_sets(source: SourceTree, nodes: Array, max_item_count: int) -> RaggedArray:
    """Return, for each of the categorical `nodes`, the levels that do not take the branch of a missing value."""
    level_sets = []
    item_count = 0
    for node in nodes.tolist():
        level_sets.append(np.flatnonzero(source.find_left_levels(node) != source.missing_goes_left[node]))
        item_count += len(level_sets[-1])
        if item_count > max_item_count:
            raise ModelImportError(f"its categorical splits list more than {_MAX_LEVEL_SET_ITEM_COUNT:,} levels.")
    return RaggedArray.from_lists(level_sets)
