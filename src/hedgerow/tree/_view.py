"""A tree as the arrays that scikit-learn calls ``tree_``."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from hedgerow._jit.typing import Array, Floats, Int32s
from hedgerow._table.schema import Schema
from hedgerow._table.summary import Summary
from hedgerow._table.tables import Table
from hedgerow.tree._format import FIRST_BRANCH, THRESHOLD, Tree, compute_impurity_importances
from hedgerow.tree._nodes import NO_NODE, Nodes
from hedgerow.tree._predict.split_predicate import compute_level_branches

_UNDEFINED = -2  # scikit-learn's `feature` and `threshold` at a leaf


def _make_read_only(array: Array) -> Array:
    """Return a read-only view of `array`. It is derived from the model, so a write to it would have no effect."""
    view = array.view()
    view.flags.writeable = False
    return view


class TreeView:
    """A fitted tree as read-only arrays, with one entry for each node in preorder. It is a tree's ``tree_``.

    ``threshold`` is NaN at a split on an unordered category, and a cut between level codes at a split on an ordered
    one. `left_levels` lists the levels in both cases. A node of an ID3 or C4.5 tree may have more than two children,
    so use `children` for those trees instead of ``children_left`` and ``children_right``.

    ``feature`` and ``n_features`` cover the input columns followed by any derived features. `feature_names` names them.
    """

    def __init__(
        self, tree: Tree, schema: Schema, classes: list[Array], find_leaves: Callable[[Table], Int32s]
    ) -> None:
        """`find_leaves` returns the index of the node at which each row of a table ends."""
        self._tree = tree
        self._schema = schema
        self._find_leaves = find_leaves
        self._nodes = Nodes(tree)
        self.node_count = len(self._nodes)
        self.capacity = self.node_count
        self.n_leaves = len(tree.leaves)
        self.max_depth = int(self._nodes.depth.max())
        self.n_features = schema.n_columns
        self.n_classes = np.array([len(labels) for labels in classes] or [1] * tree.values.shape[1])
        self.n_outputs = len(self.n_classes)
        self.max_n_classes = int(self.n_classes.max())

    def _expand_to_nodes(self, split_items: Array, leaf_item: float) -> Array:
        """Return a read-only array that has `split_items` at the internal nodes and `leaf_item` at the leaves."""
        return _make_read_only(self._nodes.interleave_items(split_items, leaf_item))

    @property
    def parent(self) -> Array:
        """Each node's parent, or -1 at the root."""
        return _make_read_only(self._nodes.parent)

    def children(self, node: int) -> list[int]:
        """Return the indices of the children of `node`, in the order of its branches."""
        return self._nodes.list_children(node)

    @cached_property
    def split_score(self) -> Floats:
        """The score that selected each split: ID3's gain, C4.5's gain ratio, or CART's weighted impurity decrease."""
        return self._expand_to_nodes(self._tree.selection_scores, np.nan)

    def surrogates(self, node: int) -> Summary:
        """Return the surrogate columns of `node`, best first. `export.to_text` shows their splits."""
        tree = self._tree
        surrogates = tree.get_surrogates(self._nodes.split_index[node]) if tree.is_split[node] else tree.surrogates[:0]
        return Summary(
            column=self._schema.labels[surrogates["column"]],
            agreement=surrogates["agreement"].copy(),
            adjusted=surrogates["adjusted"].copy(),
        )

    @cached_property
    def children_left(self) -> Array:
        """Each node's first child, or -1 at a leaf."""
        if (self._nodes.n_children > 2).any():
            raise ValueError("This tree has nodes with more than two children. Use tree_.children(node).")
        return self._expand_to_nodes(np.flatnonzero(self._tree.is_split) + 1, NO_NODE)

    @cached_property
    def children_right(self) -> Array:
        """Each node's second child, or -1 at a leaf."""
        left = self.children_left[self._tree.is_split]
        return self._expand_to_nodes(left + self._nodes.size[left], NO_NODE)

    @cached_property
    def feature(self) -> Array:
        """The index of the column that each node splits on, or -2 at a leaf."""
        return self._expand_to_nodes(self._tree.splits["column"].astype(np.intp), _UNDEFINED)

    @property
    def feature_names(self) -> Array:
        """The name for each index in ``feature``: the input columns, followed by any derived features."""
        return _make_read_only(self._schema.labels)

    @cached_property
    def threshold(self) -> Floats:
        """Each node's threshold, or -2 at a leaf. A row goes left if its value is at most the threshold."""
        splits = self._tree.splits
        return self._expand_to_nodes(np.where(splits["kind"] == THRESHOLD, splits["threshold"], np.nan), _UNDEFINED)

    @cached_property
    def missing_go_to_left(self) -> Array:
        """1 at the nodes where a missing value takes the first branch, and otherwise 0."""
        return self._expand_to_nodes((self._tree.splits["missing"] == FIRST_BRANCH).astype(np.uint8), 0)

    @cached_property
    def n_node_samples(self) -> Array:
        """The number of training rows at each node."""
        return _make_read_only(self._nodes.n_rows)

    @cached_property
    def weighted_n_node_samples(self) -> Floats:
        """The total weight of the training rows at each node."""
        return _make_read_only(self._nodes.weight)

    @cached_property
    def impurity(self) -> Floats:
        """Each node's impurity under the tree's criterion."""
        weight = self._nodes.weight
        return _make_read_only(self._nodes.cost / np.where(weight > 0, weight, np.inf))

    @cached_property
    def value(self) -> Floats:
        """Each node's class probabilities or predicted value, with shape (node_count, n_outputs, max_n_classes)."""
        value = np.zeros((self.node_count, self.n_outputs, self.max_n_classes))
        is_class = np.arange(self.max_n_classes) < self.n_classes[:, None]
        value[:, is_class] = self._nodes.value
        return _make_read_only(value)

    def left_levels(self, node: int) -> list[Any]:
        """Return the levels that `node` sends to its left child."""
        column = self._schema.get_column(int(self.feature[node]))
        if not column.has_levels or not self._tree.is_split[node]:
            raise ValueError(f"Node {node} does not split on a categorical column.")
        split = self._tree.splits[self._nodes.split_index[node]]
        branches = compute_level_branches(self._tree, split, len(column.levels), routes_all_levels=True)
        return [column.levels[code] for code in np.flatnonzero(branches == 0)]

    def compute_node_depths(self) -> Array:
        """Return each node's depth. The root has depth 1, as in scikit-learn."""
        return self._nodes.depth.astype(np.int64) + 1

    def compute_feature_importances(self, normalize: bool = True) -> Floats:
        """Return each input column's impurity decrease: per unit weight or, if `normalize`, as a fraction."""
        if normalize:
            importances = compute_impurity_importances([self._tree], self.n_features)
        else:
            importances = self._tree.compute_column_gains(self.n_features) / self._nodes.weight[0]
        return self._schema.credit_inputs(importances)

    def apply(self, X: Any) -> Array:
        """Return the index of the node at which each row of `X` ends."""
        table, _ = self._schema.encode(X)
        return self._find_leaves(table).astype(np.intp)

    def decision_path(self, X: Any) -> sparse.csr_matrix:
        """Return an indicator matrix of the nodes through which each row of `X` passes."""
        return self.paths_to(self.apply(X))

    def paths_to(self, nodes: Array) -> sparse.csr_matrix:
        """Return an indicator matrix whose row i marks the nodes from the root to ``nodes[i]``."""
        # Indexing checks the bounds of `nodes`, which the kernel does not.
        return self._nodes.build_path_matrix(np.arange(self.node_count, dtype=np.int32)[nodes])

    def predict(self, X: Any) -> Floats:
        """Return the ``value`` of the node at which each row of `X` ends."""
        values = self.value[self.apply(X)]
        return values[:, 0] if self.n_outputs == 1 else values
