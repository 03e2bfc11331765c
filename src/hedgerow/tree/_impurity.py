"""Computes impurities from class counts, and from those counts the leaves and gains of a classification tree."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import scipy
from numpy.typing import ArrayLike

from hedgerow._jit.decorators import kernel
from hedgerow._jit.typing import Array, Bools, Floats, Int32s, Int64s, Records
from hedgerow._table.tables import Table
from hedgerow.tree._format import LEAF, Tree
from hedgerow.tree._nodes import Nodes
from hedgerow.tree._predict.fractional import FractionalPredictor

# A split with children still to visit. `source` is the index of its statistics.
_ANCESTOR = np.dtype(
    [("cost", "f8"), ("children_cost", "f8"), ("split", "i8"), ("source", "i8"), ("remaining_children", "i8")]
)


def _normalize_counts(counts: ArrayLike) -> Floats:
    """Validate `counts`, and divide them by their sums along the last axis."""
    counts = np.asarray(counts)
    if counts.dtype.kind not in "iuf" or counts.ndim == 0 or not (np.isfinite(counts) & (counts >= 0)).all():
        raise ValueError(
            "counts must hold a finite, non-negative count or probability for each class, such as [9, 5], "
            "not the labels."
        )
    totals = counts.sum(axis=-1, keepdims=True, dtype=np.float64)
    return counts / np.where(totals > 0, totals, 1)


def entropy(counts: ArrayLike) -> Any:
    """Return the entropy, in bits, of the class counts or probabilities along the last axis of `counts`.

    ``entropy([9, 5])`` is 0.940.
    """
    return _compute_entropy(_normalize_counts(counts))


def gini(counts: ArrayLike) -> Any:
    """Return the Gini impurity of the class counts or probabilities along the last axis of `counts`.

    ``gini([9, 5])`` is 0.459.
    """
    return _compute_gini(_normalize_counts(counts))


def _compute_entropy(probabilities: Floats) -> Any:
    return scipy.special.entr(probabilities).sum(axis=-1) / np.log(2) + 0.0  # adding 0.0 turns -0.0 into 0.0


def _compute_gini(probabilities: Floats) -> Any:
    return (probabilities * (1 - probabilities)).sum(axis=-1)


def fill_tree_statistics(structure: Tree, counts: Floats, n_rows: Array, uses_entropy: bool) -> Tree:
    """Return the splits of `structure` with the leaves and gains that follow from each node's class `counts`.

    `n_rows` holds each node's number of rows. Costs use entropy if `uses_entropy`, and otherwise Gini impurity.
    """
    nodes = (counts.sum(axis=1) > 0).nonzero()[0]
    return fill_nonempty_nodes(structure, nodes, counts[nodes], n_rows[nodes], uses_entropy)


def fill_nonempty_nodes(structure: Tree, nodes: Array, counts: Floats, n_rows: Array, uses_entropy: bool) -> Tree:
    """Do as `fill_tree_statistics` does, from the `counts` and `n_rows` of the nonempty `nodes`, in preorder.

    A split on many levels has mostly empty leaves. Each takes its parent's value, and needs no memory but its record.
    """
    compute_impurity = _compute_entropy if uses_entropy else _compute_gini
    weights = counts.sum(axis=1)
    probabilities = counts / np.where(weights > 0, weights, 1)[:, None]
    n_splits = len(structure.splits)
    statistics = _NonemptyNodeStatistics(
        nodes=nodes.astype(np.int64),
        weights=weights,
        costs=weights * compute_impurity(probabilities),
        row_counts=n_rows.astype(np.int32),
        needs_value=np.zeros(len(nodes), np.bool_),
        value_indices=np.empty(len(nodes), np.int32),
    )
    splits = structure.splits.copy()
    leaves = np.zeros(len(structure.is_split) - n_splits, LEAF)
    _fill_records(structure.is_split, structure.n_branches, statistics, np.empty(n_splits, _ANCESTOR), splits, leaves)
    values = probabilities[statistics.needs_value]
    return replace(structure, splits=splits, leaves=leaves, values=values, split_values=values[:0])


@dataclass(slots=True, kw_only=True)
class _NonemptyNodeStatistics:
    """Each array has an item for each node that has weight. `_fill_records` writes the last two."""

    nodes: Int64s
    weights: Floats
    costs: Floats
    row_counts: Int32s
    needs_value: Bools  # whether some leaf predicts this node's class probabilities
    value_indices: Int32s  # if so, their row in the tree's values


@kernel
def _fill_records(
    is_split: Bools,
    branch_counts: Int32s,
    statistics: _NonemptyNodeStatistics,
    stack: Records,
    splits: Records,
    leaves: Records,
) -> None:
    """Write the gains of `splits`, and `leaves`, which start as zeros. `stack` is scratch for a node's ancestors."""
    next_index = depth = n_splits = n_leaves = 0
    for node in range(len(is_split)):
        has_weight = next_index < len(statistics.nodes) and statistics.nodes[next_index] == node
        source = next_index if has_weight or not depth else stack[depth - 1].source
        cost = statistics.costs[source] if has_weight else 0.0
        next_index += has_weight
        if depth:
            parent = stack[depth - 1]
            parent.children_cost += cost
            parent.remaining_children -= 1
            if not parent.remaining_children:
                splits[parent.split].gain = max(parent.cost - parent.children_cost, 0.0)
                depth -= 1
        if is_split[node]:
            ancestor = stack[depth]
            ancestor.split = n_splits
            ancestor.source = source
            ancestor.cost = cost
            ancestor.children_cost = 0.0
            ancestor.remaining_children = branch_counts[n_splits]
            depth += 1
            n_splits += 1
            continue
        leaf = leaves[n_leaves]
        n_leaves += 1
        leaf.value = source
        statistics.needs_value[source] = True
        if has_weight:
            leaf.weight = statistics.weights[source]
            leaf.cost = cost
            leaf.n_rows = statistics.row_counts[source]
    n_values = 0
    for index in range(len(statistics.nodes)):
        statistics.value_indices[index] = n_values
        n_values += statistics.needs_value[index]
    for index in range(n_leaves):
        leaves[index].value = statistics.value_indices[leaves[index].value]


def recount_leaf_rows(tree: Tree, table: Table, weights: Floats) -> Tree:
    """Return `tree` with each row of `table` that has positive `weights` counted in exactly one leaf.

    A row that was divided among several leaves is counted in the one that it reaches by taking the heaviest branches.
    """
    if tree.has_direct_routing or tree.leaves["n_rows"].sum(dtype=np.int64) == np.count_nonzero(weights):
        return tree
    blocks = FractionalPredictor(Nodes(tree)).assign_leaves(table, weights > 0, divide_rows=False)
    leaf_nodes = np.concatenate([assignments.nodes for assignments in blocks])
    leaves = tree.leaves.copy()
    leaves["n_rows"] = np.bincount(leaf_nodes, minlength=len(tree.is_split))[~tree.is_split]
    return replace(tree, leaves=leaves)
