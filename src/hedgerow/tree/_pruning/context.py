"""The input and the output of a pruner.

A `PruningContext` holds a tree with its training statistics and its losses on a validation set. A `PruningResult`
holds the action for each node, and turns into the pruned model and its `PruningRecord`.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from hedgerow._jit.decorators import inline, kernel
from hedgerow._jit.typing import Array, Bools, Floats, Int32s, Int64s
from hedgerow._table.dataset import Dataset
from hedgerow._table.summary import Summary
from hedgerow.tree._format import Tree
from hedgerow.tree._impurity import recount_leaf_rows
from hedgerow.tree._model import TreeModel
from hedgerow.tree._nodes import NO_NODE, Nodes
from hedgerow.tree._predict.fractional import FractionalPredictor, LeafAssignments
from hedgerow.tree._pruning.record import REMOVED_NODE, PruningRecord

NO_MIN_SPLIT_COST = -1.0

_ZERO_ONE_LOSS, _SQUARED_LOSS, _ABSOLUTE_LOSS, _POISSON_LOSS = range(4)
_LOSS_IDS = {"squared_error": _SQUARED_LOSS, "absolute_error": _ABSOLUTE_LOSS, "poisson": _POISSON_LOSS}
# A node's sums are those of the loss and of its square, first over all its rows and then over its unrouted rows.
_SUMS_PER_NODE = 4


@dataclass(frozen=True)
class NodeLosses:
    """A weighted sum of losses for each node, with the node's own value as the prediction."""

    as_leaf: Floats  # over all the rows that reach the node
    unrouted: Floats  # over the rows that reach a split and take none of its branches

    def compute_split_deltas(self, nodes: Nodes) -> Floats:
        """Return the increase in loss from making each node's split and none below it. It is 0 for a leaf."""
        return np.where(nodes.tree.is_split, nodes.sum_children(self.as_leaf) + self.unrouted - self.as_leaf, 0.0)

    def compute_path(self, nodes: Nodes, strengths: Floats, thresholds: Floats) -> Floats:
        """Return, for each of the ascending `thresholds`, the loss of the tree of the splits that exceed it.

        `strengths` has an item for each node, and no split's may exceed its parent's.
        """
        split_strengths = strengths[nodes.tree.is_split]
        deltas = self.compute_split_deltas(nodes)[nodes.tree.is_split]
        interval_deltas = np.bincount(np.searchsorted(thresholds, split_strengths), deltas, len(thresholds) + 1)
        return np.maximum(self.as_leaf[0] + np.cumsum(interval_deltas[::-1])[-2::-1], 0)


@dataclass(frozen=True, kw_only=True)
class PruningContext:
    """A single-tree `model`, and the data that a pruner may use. Derived arrays have an item for each node."""

    model: TreeModel
    criterion: str
    training: Dataset | None = None
    validation: Dataset | None = None
    # regrow(weights, cancel_flag, min_split_cost) grows a tree with the same parameters on reweighted training rows.
    regrow: Callable[[Floats, Int64s, float], Tree] | None = None
    seed: int = 0

    def with_tree(self, tree: Tree) -> Self:
        """Return the context of another `tree` on the same data."""
        return replace(self, model=replace(self.model, trees=[tree]))

    @property
    def tree(self) -> Tree:
        return self.model.trees[0]

    @cached_property
    def nodes(self) -> Nodes:
        return Nodes(self.tree)

    @cached_property
    def training_errors(self) -> Floats:
        """Each node's training error as a leaf: the misclassified weight or, in regression, the node's cost."""
        nodes = self.nodes
        if not self.model.classes:
            return nodes.cost
        errors = nodes.weight - nodes.weight * nodes.max_value
        rounded = np.rint(errors)
        return np.where(np.abs(errors - rounded) < 1e-12 * np.abs(errors), rounded, errors)

    @property
    def validation_errors(self) -> NodeLosses:
        """The misclassified weight of the validation set or, in regression, its loss under `criterion`."""
        return NodeLosses(self._validation_sums[0], self._validation_sums[2])

    @property
    def validation_squared_errors(self) -> NodeLosses:
        """Like `validation_errors`, but each row's loss is squared before it is weighted."""
        return NodeLosses(self._validation_sums[1], self._validation_sums[3])

    @cached_property
    def _validation_sums(self) -> Floats:
        """The sums of `_accumulate_losses`, with shape (_SUMS_PER_NODE, n_nodes)."""
        validation = self.validation
        assert validation is not None
        nodes = self.nodes
        predictions = self.model.to_encoded_predictions(nodes.value)
        y_true = validation.y.astype(np.float64, copy=False)
        loss_id = _LOSS_IDS.get(self.criterion, _ZERO_ONE_LOSS)
        sums = np.zeros((len(nodes), _SUMS_PER_NODE))
        for assignments in FractionalPredictor(nodes).assign_leaves(validation.table, validation.weights > 0):
            _accumulate_losses(
                assignments, y_true, validation.weights, nodes.parent, predictions, loss_id, sums.ravel()
            )
        sums[~self.tree.is_split, 2:] = 0
        return sums.T

    def count_path_leaves(self, strengths: Floats, thresholds: Floats) -> Int64s:
        """Return the leaf count of each tree of the path that `NodeLosses.compute_path` describes."""
        unit_losses = NodeLosses(np.ones(len(self.nodes)), np.zeros(len(self.nodes)))
        return unit_losses.compute_path(self.nodes, strengths, thresholds).astype(np.int64)

    def compute_path_errors(self, strengths: Floats, thresholds: Floats) -> Floats:
        """Return the training error of each tree of the path that `NodeLosses.compute_path` describes."""
        losses = NodeLosses(self.training_errors, np.zeros(len(self.nodes)))
        return losses.compute_path(self.nodes, strengths, thresholds)

    def recount_rows(self, model: TreeModel) -> TreeModel:
        """Return `model` with each training row counted in one leaf, even if the tree splits it into fractions."""
        if self.training is None:
            return model
        return replace(model, trees=[recount_leaf_rows(model.trees[0], self.training.table, self.training.weights)])


@dataclass(frozen=True, kw_only=True)
class PruningResult:
    """A pruner's decisions. `actions` and the arrays in `statistics` have an item for each node."""

    rule: str
    actions: Array  # KEEP, PRUNE or RAISE; a boolean array is true for PRUNE
    statistics: dict[str, Array]
    resolved_params: dict[str, float] | None = None
    path: Summary | None = None
    is_top_down: bool = False  # if true, the nodes below a pruned node were not evaluated
    # From a pruner that does more than collapse subtrees: the new tree, and a mask of the nodes that it keeps.
    rebuilt_tree: tuple[Tree, Bools] | None = None

    def apply(self, context: PruningContext) -> TreeModel:
        """Return the model of `context` with the pruned tree and its `PruningRecord`."""
        nodes = context.nodes
        is_split = context.tree.is_split
        if self.rebuilt_tree is None:
            is_pruned = is_split & (self.actions != 0)
            tree = nodes.collapse(is_pruned)
            is_kept = nodes.find_nodes_not_below(is_pruned)
        else:
            tree, is_kept = self.rebuilt_tree
        evaluated_nodes = np.flatnonzero((is_split & is_kept) if self.is_top_down else is_split)
        columns = {
            "depth": nodes.depth,
            "column": nodes.interleave_items(context.tree.splits["column"], 0),
            "weight": nodes.weight,
            **self.statistics,
            "action": self.actions.astype(np.uint8),
            "now": np.where(is_kept, np.cumsum(is_kept) - 1, REMOVED_NODE),
        }
        record = PruningRecord(
            rule=self.rule,
            chosen={name: float(value) for name, value in (self.resolved_params or {}).items()},
            n_leaves_before=len(context.tree.leaves),
            n_leaves_after=len(tree.leaves),
            path=self.path or Summary(),
            column_labels=context.model.schema.labels,
            encoded_decisions={"node": evaluated_nodes}
            | {name: column[evaluated_nodes] for name, column in columns.items()},
        )
        return replace(context.model, trees=[tree], pruning=record)


@inline
def _compute_row_loss(loss_id: int, y_true: float, prediction: float) -> float:
    if loss_id == _POISSON_LOSS:
        log_term = y_true * np.log(y_true / prediction) if y_true > 0 else 0.0
        return log_term - y_true + prediction
    residual = abs(y_true - prediction)
    if loss_id == _ZERO_ONE_LOSS:
        return 1.0 * (residual != 0)
    return residual if loss_id == _ABSOLUTE_LOSS else residual**2


@kernel
def _accumulate_losses(
    assignments: LeafAssignments,
    y_true: Floats,
    weights: Floats,
    parent: Int32s,
    predictions: Floats,
    loss_id: int,
    sums: Floats,
) -> None:
    """Add each row's weighted loss and squared loss to `sums`, at every node on its path.

    The last two sums of a node include only the rows whose path ends there.
    """
    for index in range(len(assignments.rows)):
        node = assignments.nodes[index]
        target = y_true[assignments.rows[index]]
        weight = weights[assignments.rows[index]] * assignments.fractions[index]
        while node != NO_NODE:
            loss = _compute_row_loss(loss_id, target, predictions[node])
            sum_count = _SUMS_PER_NODE if node == assignments.nodes[index] else 2
            for offset in range(_SUMS_PER_NODE * node, _SUMS_PER_NODE * node + sum_count, 2):
                sums[offset] += weight * loss
                sums[offset + 1] += weight * loss * loss
            node = parent[node]
