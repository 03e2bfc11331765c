"""A tree as indented text."""

import numpy as np

from hedgerow._analysis.conditions import BranchConditions
from hedgerow._analysis.formatting import format_condition, format_level, format_weight
from hedgerow._jit.typing import Array
from hedgerow._utils.param_validation import NONE, require_integer
from hedgerow.tree._base import BaseDecisionTree, get_single_tree_model
from hedgerow.tree._model import TreeModel
from hedgerow.tree._nodes import Nodes

_INDENT = "|   "
_MAX_INDENT_LEVEL = 30  # a deeper line states its depth, so that the text's size is linear in the tree's


def to_text(model: BaseDecisionTree, *, max_depth: int | None = None, node_numbers: bool = False) -> str:
    """Return a tree as text, with one line for each branch.

    The line of a leaf ends with its prediction and, in parentheses, its training weight and errors.

    Parameters
    ----------
    model : ID3, C4.5 or CART tree
        For an ensemble, pass one of its ``estimators_``.
    max_depth : int, optional
        Show the internal nodes at this depth as leaves, marked with an ellipsis.
    node_numbers : bool
        End each line with its node's index, as used by ``tree_``, ``apply`` and `explain.split_scores`.
    """
    tree_model = get_single_tree_model(model, "to_text")
    (require_integer(0) | NONE).check(max_depth, "max_depth", "to_text")
    nodes = Nodes(tree_model.trees[0])
    depth_limit = np.inf if max_depth is None else max_depth
    predictions = tree_model.to_predictions(nodes.value)
    branch_conditions = BranchConditions(tree_model.schema, nodes)
    lines = []
    branch_texts: dict[int, list[str]] = {}
    for node in np.flatnonzero(nodes.depth <= depth_limit).tolist():
        depth = int(nodes.depth[node])
        is_split = nodes.tree.is_split[node]
        parts = []
        if node:
            parts.append(_format_indent(depth - 1) + branch_texts[nodes.parent[node]][nodes.branch[node]])
        if is_split and depth < depth_limit:
            branch_texts[node] = _format_branches(branch_conditions, node)
        else:
            leaf_text = _format_leaf(tree_model, nodes, node, np.atleast_1d(predictions[node]))
            parts.append(f"{leaf_text} ..." if is_split else leaf_text)
        if parts:
            line = ": ".join(parts)
            lines.append(f"{line}  #{node}" if node_numbers else line)
    return "\n".join(lines) + "\n"


def _format_indent(level: int) -> str:
    if level <= _MAX_INDENT_LEVEL:
        return _INDENT * level
    return _INDENT * _MAX_INDENT_LEVEL + f"[depth {level + 1}] "


def _format_branches(branch_conditions: BranchConditions, node: int) -> list[str]:
    """Return the condition of each branch of `node`, followed by those of its surrogates."""
    schema = branch_conditions.schema
    texts = [format_condition(schema, condition) for _, condition in branch_conditions.list_branches(node)]
    _, *surrogates = branch_conditions.list_predicates(node)
    if not surrogates:
        return texts
    for branch in range(2):
        fallbacks = [format_condition(schema, surrogate.make_condition(branch)) for surrogate in surrogates]
        if branch == branch_conditions.get_default_branch(node):
            fallbacks.append("here")
        texts[branch] += f" [if unknown: {'; then '.join(fallbacks)}]"
    return texts


def _format_leaf(model: TreeModel, nodes: Nodes, node: int, predictions: Array) -> str:
    """Return the `predictions` of `node` for each output, followed by its training weight and errors."""
    weight = nodes.weight[node]
    counts = format_weight(weight)
    if not model.classes:
        return f"{', '.join(f'{value:.6g}' for value in predictions)} ({counts})"
    errors = weight * (1 - nodes.max_value[node]) if len(predictions) == 1 else 0.0
    if errors > 1e-9 * weight:
        counts += f"/{format_weight(errors)}"
    return f"{', '.join(map(format_level, predictions))} ({counts})"
