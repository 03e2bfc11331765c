"""A tree as if-then decision rules."""

from typing import Any

import numpy as np

from hedgerow._analysis.conditions import BranchConditions, Condition
from hedgerow._analysis.derived_features import list_free_text_columns
from hedgerow._analysis.formatting import format_condition, format_conjunction
from hedgerow._jit.typing import Floats
from hedgerow._table.alignment import check_index_alignment
from hedgerow._table.schema import Schema
from hedgerow._table.summary import Summary
from hedgerow.tree._base import BaseDecisionTree, get_single_tree_model
from hedgerow.tree._format import EVERY_BRANCH, NO_BRANCH
from hedgerow.tree._model import TreeModel
from hedgerow.tree._nodes import Nodes
from hedgerow.tree._predict.fractional import FractionalPredictor


def rules(model: BaseDecisionTree, X: Any = None, y: Any = None, sample_weight: Any = None) -> Summary:
    """Return one if-then rule for each leaf of a tree, with one condition for each column on the leaf's path.

    Parameters
    ----------
    model : ID3, C4.5 or CART tree
        For an ensemble, pass one of its ``estimators_``.
    X, y, sample_weight : optional
        The rows on which to evaluate the rules. The default is the training set.

    Returns
    -------
    Summary
        For each leaf, its ``node`` index, its ``if`` and ``then``, and its ``support``: the total weight of the rows
        that reach it. The last column is the ``accuracy`` on those rows or, in regression, their root mean squared
        error, ``rmse``.
    """
    check_index_alignment(X, y=y, sample_weight=sample_weight)
    tree_model = get_single_tree_model(model, "rules")
    if (X is None) != (y is None) or (X is None and sample_weight is not None):
        raise ValueError("To evaluate the rules on other rows than the training set, pass both X and y.")
    nodes = Nodes(tree_model.trees[0])
    if X is None:
        support = nodes.weight
        losses = _get_training_losses(model, tree_model, nodes)
    else:
        support, losses = _evaluate_nodes(model, tree_model, nodes, X, y, sample_weight)

    leaves = np.flatnonzero(~nodes.tree.is_split)
    leaf_conditions = BranchConditions(tree_model.schema, nodes).iterate_leaves()
    antecedents = [_format_antecedent(tree_model.schema, conditions) for _, conditions in leaf_conditions]
    predictions = tree_model.to_predictions(nodes.value)
    summary = Summary(
        {"node": leaves, "if": np.array(antecedents, object), "then": predictions[leaves], "support": support[leaves]}
    )
    if losses is not None:
        mean_losses = losses[leaves] / np.where(support[leaves] > 0, support[leaves], np.nan)
        summary |= {"accuracy": 1 - mean_losses} if tree_model.classes else {"rmse": np.sqrt(mean_losses)}
    notes = _list_missing_value_notes(tree_model)
    if X is None and getattr(model, "class_weight", None) is not None:
        notes.append("These statistics are weighted by class_weight. For unweighted ones, pass X and y.")
    summary.notes = notes
    return summary


def _format_antecedent(schema: Schema, conditions: list[Condition]) -> str:
    """Return the conjunction of `conditions` as text."""
    return format_conjunction([format_condition(schema, condition) for condition in conditions]) or "always"


def _get_training_losses(estimator: BaseDecisionTree, model: TreeModel, nodes: Nodes) -> Floats | None:
    """Return the weighted 0-1 loss or squared error of each of `nodes` on the training set.

    The result is None unless the tree's statistics determine it. They do if it has one output, its values are means,
    and in regression its costs are squared errors.
    """
    if estimator.n_outputs_ > 1 or len(nodes.tree.split_values):
        return None
    if model.classes:
        return nodes.weight * (1 - nodes.max_value)
    return nodes.cost if estimator.get_params()["criterion"] == "squared_error" and model.has_costs else None


def _evaluate_nodes(
    estimator: BaseDecisionTree, model: TreeModel, nodes: Nodes, X: Any, y: Any, sample_weight: Any
) -> tuple[Floats, Floats]:
    """Return the total weight, and the weighted 0-1 loss or squared error, of the rows of `X` that end at each node."""
    dataset = estimator._read_new_rows(model, X, y, sample_weight)
    predictions = model.to_encoded_predictions(nodes.value)
    support = np.zeros(len(nodes))
    losses = np.zeros(len(nodes))
    for assignments in FractionalPredictor(nodes).assign_leaves(dataset.table):
        weights = assignments.fractions * dataset.weights[assignments.rows]
        errors = predictions[assignments.nodes] - dataset.y[assignments.rows]
        row_losses = errors != 0 if model.classes else errors**2
        support += np.bincount(assignments.nodes, weights, len(nodes))
        losses += np.bincount(assignments.nodes, weights * row_losses, len(nodes))
    return support, losses


def _list_missing_value_notes(model: TreeModel) -> list[str]:
    """Return notes on the handling of missing values that the rules of `model` do not show."""
    tree = model.trees[0]
    if len(tree.surrogates):
        return ["A row with a missing value is routed by surrogate splits, which export.to_text shows."]
    if (tree.splits["missing"] == EVERY_BRANCH).any():
        return ["A row with a missing value is divided among several rules."]
    if (tree.splits["missing"] == NO_BRANCH).any():
        return ["A row with a missing value matches no rule, and gets the majority class of the split that needs it."]
    if set(model.schema.inputs.categorical_indices).difference(list_free_text_columns(model.schema)):
        return ["A level that was not seen in training counts as missing."]
    return []
