"""A tree in Graphviz's DOT language. `plot.tree` renders the same text."""

import html
import textwrap
from typing import Any

import numpy as np

from hedgerow._analysis.conditions import BranchConditions, Condition
from hedgerow._analysis.decision_path import compute_path_fractions
from hedgerow._analysis.formatting import OR_MISSING, format_condition, format_level, shorten_thresholds
from hedgerow._analysis.palette import ACCENT, INK, MUTED, get_class_colors, tint_color
from hedgerow._jit.typing import Bools, Floats
from hedgerow._utils.param_validation import NONE, require_integer, require_one_of
from hedgerow._utils.text import escape_unprintable, format_rounded, truncate_text
from hedgerow.tree._base import BaseDecisionTree, get_single_tree_model
from hedgerow.tree._model import TreeModel
from hedgerow.tree._nodes import Nodes
from hedgerow.tree._predict.fractional import compute_node_values

_FONT_ATTRIBUTES = f'fontname="Helvetica", fontcolor="{INK}", fontsize=10'
_HEADER_LINES = [
    "digraph tree {",
    "graph [nodesep=0.14, ranksep=0.22, ordering=out, pad=0.1];",
    f'node [shape=box, style="rounded,filled", color="#c3c9d1", margin="0.07,0.04", {_FONT_ATTRIBUTES}];',
    f'edge [color="#9aa3ad", arrowhead=none, {_FONT_ATTRIBUTES}];',
]
_OPERATOR_SYMBOLS = {"<=": "≤", "!=": "≠"}
# These two limits apply if max_depth is "auto".
_MAX_DISPLAYED_LEAF_COUNT = 16
_MAX_DISPLAYED_BRANCH_COUNT = 24  # of one split
_MAX_LISTED_LEVEL_COUNT = 6
_MAX_LISTED_CLASS_COUNT = 3
_LINE_LENGTH = 22  # in characters
_BAR_WIDTH = 84  # in points


def to_dot(model: BaseDecisionTree, *, max_depth: int | str | None = None, row: Any = None) -> str:
    """Return a tree as DOT text. A node shows its class probabilities or its value, and a branch its condition.

    Parameters
    ----------
    model : ID3, C4.5 or CART tree
        For an ensemble, pass one of its ``estimators_``.
    max_depth : int or "auto", optional
        Collapse the subtrees below this depth. "auto" expands the nodes with the most weight, as far as fits a page.
    row : one row, optional
        Highlight this row's decision path, which is shown in full regardless of `max_depth`.
    """
    tree_model = get_single_tree_model(model, "to_dot")
    (require_integer(0) | require_one_of("auto") | NONE).check(max_depth, "max_depth", "to_dot")
    path_fractions = None if row is None else compute_path_fractions(tree_model, row)
    writer = _DotWriter(shorten_thresholds(tree_model), path_fractions)
    return "\n".join(writer.format_lines(max_depth)) + "\n"


class _DotWriter:
    """Formats the single tree `model`. `path_fractions` is the fraction of a highlighted row at each node."""

    def __init__(self, model: TreeModel, path_fractions: Floats | None) -> None:
        self._model = model
        self._nodes = Nodes(model.trees[0])
        self._branch_conditions = BranchConditions(model.schema, self._nodes)
        self._values = compute_node_values(self._nodes, model.is_smoothed)
        self._path_fractions = np.zeros(len(self._nodes)) if path_fractions is None else path_fractions
        self._predictions = model.to_predictions(self._values)
        self._class_colors = get_class_colors(len(model.classes[0])) if len(model.classes) == 1 else []
        self._value_range = np.quantile(self._values[:, 0], [0.02, 0.98])

    def format_lines(self, max_depth: int | str | None) -> list[str]:
        """Return the lines of the graph, with its nodes in preorder."""
        lines = list(_HEADER_LINES)
        is_expanded = self._find_expanded_nodes(max_depth)
        stack = [(0, "")]
        while stack:
            node, incoming_edge = stack.pop()
            lines.append(self._format_node(node, bool(is_expanded[node])))
            if incoming_edge:
                lines.append(incoming_edge)
            if not is_expanded[node]:
                continue
            branches = self._branch_conditions.list_branches(node)
            if max_depth == "auto" and len(branches) > _MAX_DISPLAYED_BRANCH_COUNT:
                n_hidden = len(branches) - _MAX_DISPLAYED_LEAF_COUNT
                branches = self._select_heaviest_branches(branches)
                lines.append(f'more{node} [label="{n_hidden:,} more branches", style=dashed];')
                lines.append(f"{node} -> more{node};")
            stack += [(child, self._format_edge(node, child, condition)) for child, condition in reversed(branches)]
        return [*lines, "}"]

    def _find_expanded_nodes(self, max_depth: int | str | None) -> Bools:
        """Return a mask of the internal nodes whose branches are displayed."""
        nodes = self._nodes
        is_expanded = nodes.tree.is_split.copy()
        if max_depth == "auto":
            # A parent precedes its children in this order, since it has at least their weight and a lower index.
            order = np.argsort(np.where(is_expanded, -nodes.weight, 0.0), kind="stable")
            leaf_counts = 1 + np.cumsum(np.maximum(nodes.n_children[order] - 1, 0))
            is_expanded[order[1:][leaf_counts[1:] > _MAX_DISPLAYED_LEAF_COUNT]] = False
        elif max_depth is not None:
            is_expanded &= nodes.depth < int(max_depth)
        return is_expanded | (nodes.tree.is_split & (self._path_fractions > 0))

    def _select_heaviest_branches(self, branches: list[tuple[int, Condition]]) -> list[tuple[int, Condition]]:
        """Return those of `branches` that have most of the highlighted row, and then the most weight, in order."""
        ranked = sorted(branches, key=lambda branch: (-self._path_fractions[branch[0]], -self._nodes.weight[branch[0]]))
        return sorted(ranked[:_MAX_DISPLAYED_LEAF_COUNT], key=lambda branch: branch[0])

    def _format_edge(self, node: int, child: int, condition: Condition) -> str:
        schema = self._model.schema
        column_name = escape_unprintable(schema.labels[condition.column])
        text = format_condition(schema, condition, _MAX_LISTED_LEVEL_COUNT).removeprefix(f"{column_name} ")
        takes_missing = text.endswith(OR_MISSING)
        text = text.removeprefix("= ").removesuffix(OR_MISSING)
        if text[:2] in _OPERATOR_SYMBOLS:
            text = _OPERATOR_SYMBOLS[text[:2]] + text[2:]
        rows = [_format_row(line) for line in _wrap_text(text)]
        if takes_missing:
            rows.append(_format_caption("or missing"))
        path_fraction = self._path_fractions[child]
        if 0 < path_fraction < 1 - 1e-9:
            rows.append(_format_caption(f"{path_fraction:.0%} of the row", ACCENT))
        if path_fraction:
            style = f'penwidth=2.60, color="{ACCENT}"'
        else:
            style = f"penwidth={0.7 + 2.3 * np.sqrt(self._nodes.weight[child] / self._nodes.weight[0]):.2f}"
        return f"{node} -> {child} [label=<{_format_table(rows)}>, {style}];"

    def _format_node(self, node: int, is_expanded: bool) -> str:
        nodes = self._nodes
        title = self._format_title(node, is_expanded)
        rows = [_format_row(line, size=11, is_bold=True) for line in _wrap_text(title)]
        if self._class_colors:
            rows += self._format_class_probabilities(self._values[node])
        elif is_expanded and not self._model.classes:
            rows.append(_format_row(", ".join(map(format_rounded, self._values[node]))))
        rows.append(_format_caption(f"n = {format_rounded(nodes.weight[node])}"))
        if is_expanded and (missing_rule := self._branch_conditions.describe_missing_rule(node)):
            rows += [_format_caption(line) for line in _wrap_text(f"if missing: {missing_rule}")]

        fill_color = "white" if is_expanded else self._compute_fill_color(node)
        style = f'fillcolor="{fill_color}"'
        if nodes.tree.is_split[node] and not is_expanded:
            n_leaves = np.count_nonzero(~nodes.tree.is_split[node : node + nodes.size[node]])
            rows.append(_format_caption(f"{n_leaves:,} leaves below"))
            style += ', style="rounded,filled,dashed"'
        if self._path_fractions[node]:
            style += f', color="{ACCENT}", penwidth=2'
        return f"{node} [label=<{_format_table(rows)}>, {style}];"

    def _format_title(self, node: int, is_expanded: bool) -> str:
        """Return the name of the column that `node` splits on if `is_expanded`, and otherwise its prediction."""
        if is_expanded:
            return self._model.schema.labels[self._branch_conditions.get_split(node)["column"]]
        predictions = np.atleast_1d(self._predictions[node])
        return ", ".join(format_level(item) if self._model.classes else format_rounded(item) for item in predictions)

    def _format_class_probabilities(self, probabilities: Floats) -> list[str]:
        """Return table rows that hold a stacked bar of `probabilities`, and a legend of the largest ones."""
        widths = np.diff(np.round(np.cumsum(probabilities) * _BAR_WIDTH), prepend=0).astype(int)
        segments = "".join(
            f'<TD WIDTH="{widths[index]}" HEIGHT="6" FIXEDSIZE="TRUE" BGCOLOR="{self._class_colors[index]}"></TD>'
            for index in np.flatnonzero(widths)
        )
        attributes = f'BORDER="0" CELLSPACING="0" CELLPADDING="0" FIXEDSIZE="TRUE" WIDTH="{_BAR_WIDTH}" HEIGHT="6"'
        rows = [f"<TR><TD><TABLE {attributes}><TR>{segments}</TR></TABLE></TD></TR>"]
        n_listed = min(_MAX_LISTED_CLASS_COUNT, np.count_nonzero(probabilities))
        for index in np.argsort(-probabilities, kind="stable")[:n_listed]:
            label = truncate_text(format_level(self._model.classes[0][index]), _LINE_LENGTH)
            text = f"{label}  {_format_percentage(probabilities[index])}"
            rows.append(_format_row(text, size=9, marker_color=self._class_colors[index]))
        return rows

    def _compute_fill_color(self, node: int) -> str:
        """Return a tint that shows the class and purity of `node` or, in regression, its value."""
        if self._class_colors:
            [class_index] = self._model.argmax_class(self._values[[node]])
            return tint_color(self._class_colors[class_index], 0.3 * self._values[node].max())
        strength = 0.05
        if not self._model.classes:
            normalized_value = (self._values[node, 0] - self._value_range[0]) / (np.ptp(self._value_range) or 1)
            strength += 0.4 * float(np.clip(normalized_value, 0, 1))
        return tint_color(get_class_colors(1)[0], strength)


def _format_percentage(probability: float) -> str:
    """Return the positive `probability` as a percentage, without rounding it to 0% or 100%."""
    if 0.995 <= probability < 1 - 1e-9:
        return ">99%"
    return "<1%" if probability < 0.005 else f"{probability:.0%}"


def _wrap_text(text: str) -> list[str]:
    truncated = truncate_text(escape_unprintable(text), 5 * _LINE_LENGTH)
    return textwrap.wrap(truncated, _LINE_LENGTH + 4, break_on_hyphens=False) or ["''"]


def _format_table(rows: list[str]) -> str:
    return f'<TABLE BORDER="0" CELLSPACING="0" CELLPADDING="1">{"".join(rows)}</TABLE>'


def _format_caption(text: str, color: str = MUTED) -> str:
    return _format_row(text, color, size=8)


def _format_row(text: str, color: str = INK, size: int = 10, is_bold: bool = False, marker_color: str = "") -> str:
    """Return a table row that shows `text`, after a legend marker if `marker_color` is given."""
    # Graphviz expands escapes such as \N even in HTML labels, unless the backslash is doubled.
    markup = html.escape(text.replace("\\", "\\\\"))
    if is_bold:
        markup = f"<B>{markup}</B>"
    if marker_color:
        markup = f'<FONT COLOR="{marker_color}">● </FONT>{markup}'
    return f'<TR><TD><FONT COLOR="{color}" POINT-SIZE="{size}">{markup}</FONT></TD></TR>'
