"""`hedgerow show`: describes a saved model."""

import argparse

import numpy as np

from hedgerow._analysis.formatting import format_level
from hedgerow._analysis.overview import format_size, has_coefficients, list_trees, summarize_coefficients
from hedgerow._analysis.prediction_spec import get_prediction_spec
from hedgerow._base.estimator import Estimator
from hedgerow._cli.printing import (
    MAX_PRINTED_NAMES,
    MAX_PRINTED_TERMS,
    format_names,
    print_columns,
    print_derived_features,
    print_objective,
    print_settings,
)
from hedgerow._importing.sources import load_or_import_model
from hedgerow._table.summary import Summary
from hedgerow._utils.text import escape_unprintable
from hedgerow.explain import rules
from hedgerow.export import to_text
from hedgerow.tree._base import BaseDecisionTree
from hedgerow.tree._nodes import Nodes

_MAX_PRINTED_NODES = 100


def run_command(options: argparse.Namespace) -> None:
    """Print the rules of the model that `options` name, or else its description and structure."""
    model = load_or_import_model(options.model)
    if options.rules:
        print(rules(select_tree(model, options.member)).whole_text())
        return
    shows_tree = isinstance(model, BaseDecisionTree) or options.member is not None or options.max_depth is not None
    tree = select_tree(model, options.member) if shows_tree else None
    _print_description(model)
    if tree is not None:
        _print_tree(tree, options.max_depth)
    elif has_coefficients(model._model):
        _print_coefficients(model)
    elif hasattr(model, "feature_importances_"):
        _print_importances(model)


def select_tree(model: Estimator, member_index: int | None) -> BaseDecisionTree:
    """Return the tree of `model` at `member_index`, which may be None if there is only one."""
    trees = list_trees(model)
    if not trees:
        raise ValueError(f"A {type(model).__name__} has no tree.")
    if member_index is None and len(trees) == 1:
        return trees[0]
    if member_index is None or not 0 <= member_index < len(trees):
        raise ValueError(
            f"This model has {len(trees):,} tree(s). Choose one with --member, from 0 to {len(trees) - 1}."
        )
    return trees[member_index]


def _print_description(model: Estimator) -> None:
    one_line_repr = escape_unprintable(" ".join(repr(model).split()))
    print(f"{one_line_repr} with {format_size(model._model)}.")
    print_objective(model)
    for classes in model._model.classes:
        print(f"Classes: {format_names([format_level(label) for label in classes])}")
    print("Columns:")
    print_columns(model._model.schema)
    print_settings(model)
    print_derived_features(model)


def _print_tree(tree: BaseDecisionTree, max_depth: int | None) -> None:
    """Print `tree` down to `max_depth`, by default the greatest depth that keeps the output short."""
    if max_depth is None:
        cumulative_node_counts = np.cumsum(np.bincount(Nodes(tree._model.trees[0]).depth))
        max_depth = max(1, int(np.searchsorted(cumulative_node_counts, _MAX_PRINTED_NODES)) - 1)
    print(to_text(tree, max_depth=max_depth), end="")
    if max_depth < tree.get_depth():
        print(f"That is down to depth {max_depth} of {tree.get_depth()}. For more, use --max-depth.")


def _print_coefficients(model: Estimator) -> None:
    table = summarize_coefficients(model._model, MAX_PRINTED_TERMS)
    if get_prediction_spec(model).has_log_link:
        table["factor"] = np.exp(table["estimate"])
        table.notes = [*table.notes, "A unit of a term multiplies the prediction by its factor."]
    print(table)


def _print_importances(model: Estimator) -> None:
    importances = model.feature_importances_
    order = np.argsort(-importances, kind="stable")
    order = order[~np.isin(order, model._model.schema.offset_indices)][:MAX_PRINTED_NAMES]
    column_names = model._model.schema.inputs.labels[order]
    print(Summary({"column": column_names, "impurity-based importance": importances[order].round(4)}))
