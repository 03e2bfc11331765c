"""The textbook split criteria of every column at one node of a classification tree."""

from typing import Any, NamedTuple

import numpy as np

from hedgerow._analysis.conditions import list_predicates
from hedgerow._analysis.derived_features import list_free_text_columns
from hedgerow._analysis.formatting import format_condition, format_level_set
from hedgerow._jit.typing import Bools, Floats
from hedgerow._table.alignment import check_index_alignment
from hedgerow._table.ranks import rank_table
from hedgerow._table.schema import Schema
from hedgerow._table.summary import Summary
from hedgerow._table.tables import ColumnTable, Table, make_column_reader
from hedgerow._table.targets import Labels
from hedgerow._utils.param_validation import require_integer
from hedgerow.tree._base import BaseDecisionTree
from hedgerow.tree._exact.training_context import BuilderParams, TrainingContext
from hedgerow.tree._exact.workspace import TreeBuilder
from hedgerow.tree._format import LEVEL_SET
from hedgerow.tree._id3_c45 import BaseMultiwayTree
from hedgerow.tree._impurity import entropy, gini
from hedgerow.tree._nodes import Nodes
from hedgerow.tree._predict.fractional import FractionalPredictor


class _ColumnSplit(NamedTuple):
    """The best split of one column."""

    class_counts: Floats  # (n_branches, n_classes), weighted
    description: str = ""
    threshold: float = np.nan


class _ColumnScores(NamedTuple):
    """One row of the result. The field names are those of its columns."""

    gain: float
    split_information: float
    gain_ratio: float
    gini: float
    known: float
    threshold: float


def split_scores(model: BaseDecisionTree, X: Any, y: Any, node: int = 0, *, sample_weight: Any = None) -> Summary:
    """Score every column on the rows of `X` that reach `node` of a classification tree.

    Each column gets the kind of split that the tree uses: one branch for each level in ID3 and C4.5, and otherwise
    the best binary split under the tree's criterion. The scores follow the textbook definitions, without a minimum
    branch size or C4.5's penalty for a threshold, so the tree may have selected a different split. The tree's derived
    features follow the input columns, and free text appears only as its text scores.

    Returns
    -------
    Summary
        For each ``column``: the information ``gain`` in bits, computed on the rows where it is not missing and
        multiplied by their ``known`` fraction; the ``split_information``, with the missing values as one more branch;
        the ``gain_ratio`` of those two; the weighted ``gini`` impurity of the branches; and the ``split``, with its
        ``threshold`` if it has one.
    """
    check_index_alignment(X, y=y, sample_weight=sample_weight)
    if not isinstance(model, BaseDecisionTree) or len(model._model.classes) != 1:
        raise TypeError(
            f"split_scores takes a single classification tree with one output, not this {type(model).__name__}."
        )
    tree_model = model._model
    nodes = Nodes(tree_model.trees[0])
    require_integer(0, len(nodes) - 1).check(node, "node", "split_scores")
    dataset = model._apply_class_weight(tree_model, model._read_new_rows(tree_model, X, y, sample_weight))
    if (dataset.y < 0).any():
        raise ValueError(f"y holds a class that the tree was not fitted on, in row {np.argmax(dataset.y < 0)}.")
    weights_at_node = _compute_fractions_at_node(nodes, node, dataset.table) * dataset.weights
    rows = np.flatnonzero(weights_at_node)
    if not len(rows):
        raise ValueError(f"No row of X reaches node {node}.")
    weights = weights_at_node[rows]
    class_indices = dataset.y[rows].astype(np.int32)
    read_column = make_column_reader(dataset.table, rows)

    columns = np.delete(np.arange(tree_model.schema.n_columns), list_free_text_columns(tree_model.schema))
    scores = []
    descriptions = []
    for column_index in columns.tolist():
        values = read_column(column_index)
        is_known = ~np.isnan(values)
        labels = Labels(tree_model.classes, class_indices[None, is_known])
        split = _find_column_split(model, column_index, values[is_known], labels, weights[is_known])
        scores.append(_score_split(split, weights, is_known))
        descriptions.append(split.description)
    score_columns = dict(zip(_ColumnScores._fields, np.array(scores).T.copy(), strict=True))
    return Summary(column=tree_model.schema.labels[columns], **score_columns, split=np.array(descriptions, object))


def _compute_fractions_at_node(nodes: Nodes, node: int, table: Table) -> Floats:
    """Return the fraction of each row of `table` that passes through `node`."""
    fractions = np.zeros(table.shape[0])
    for assignments in FractionalPredictor(nodes).assign_leaves(table):
        is_in_subtree = (assignments.nodes >= node) & (assignments.nodes < node + nodes.size[node])
        fractions += np.bincount(assignments.rows[is_in_subtree], assignments.fractions[is_in_subtree], len(fractions))
    return fractions


def _score_split(split: _ColumnSplit, weights: Floats, is_known: Bools) -> _ColumnScores:
    """Score `split` on rows with `weights`, of which those in the mask `is_known` have a value in its column."""
    counts = split.class_counts
    branch_weights = counts.sum(axis=1)
    branch_fractions = branch_weights / (branch_weights.sum() or 1)
    known_fraction = weights[is_known].sum() / weights.sum()
    gain = known_fraction * max(0.0, entropy(counts.sum(axis=0)) - branch_fractions @ entropy(counts))
    split_information = entropy(np.append(branch_weights, weights[~is_known].sum()))
    return _ColumnScores(
        gain=gain,
        split_information=split_information,
        gain_ratio=gain / split_information if split_information else 0.0,
        gini=branch_fractions @ gini(counts) if branch_weights.any() else np.nan,
        known=known_fraction,
        threshold=split.threshold,
    )


def _find_column_split(
    estimator: BaseDecisionTree, column_index: int, values: Floats, labels: Labels, weights: Floats
) -> _ColumnSplit:
    """Return the split that `estimator` would make on the non-missing `values` of the column `column_index`."""
    schema = estimator._model.schema
    if len(np.unique(values)) < 2:
        class_counts = np.bincount(labels.codes[0], weights, len(labels.classes[0]))
        return _ColumnSplit(class_counts[None].astype(np.float64))
    if isinstance(estimator, BaseMultiwayTree) and schema.get_column(column_index).has_levels:
        is_binary = getattr(estimator, "binary_splits", False)
        return _split_by_level(schema, column_index, values, labels, weights, is_binary)
    return _fit_stump(schema, column_index, values, labels, weights, getattr(estimator, "criterion", "entropy"))


def _split_by_level(
    schema: Schema, column_index: int, codes: Floats, labels: Labels, weights: Floats, is_binary: bool
) -> _ColumnSplit:
    """Return the multiway split of the level `codes` or, if `is_binary`, the one-vs-rest split of best gain ratio."""
    n_levels = len(schema.get_column(column_index).levels)
    n_classes = len(labels.classes[0])
    flat_counts = np.bincount(codes.astype(np.intp) * n_classes + labels.codes[0], weights, n_levels * n_classes)
    level_counts = flat_counts.reshape(n_levels, n_classes).astype(np.float64, copy=False)
    if not is_binary:
        return _ColumnSplit(level_counts, f"{n_levels:,} levels")
    total_counts = level_counts.sum(axis=0)
    candidate_counts = np.stack([level_counts, np.maximum(total_counts - level_counts, 0)], axis=1)
    branch_weights = candidate_counts.sum(axis=2)
    gains = entropy(total_counts) - (entropy(candidate_counts) * branch_weights).sum(axis=1) / weights.sum()
    gain_ratios = gains / np.maximum(entropy(branch_weights), 1e-9)
    best_code = np.argmax(np.round(gain_ratios, 6))
    return _ColumnSplit(candidate_counts[best_code], format_level_set(schema, column_index, np.array([best_code])))


def _fit_stump(
    schema: Schema, column_index: int, values: Floats, labels: Labels, weights: Floats, criterion: str
) -> _ColumnSplit:
    """Return the best binary split of `values` under `criterion`, by fitting a tree of depth 1 to that column."""
    column = schema.get_column(column_index)
    stump_schema = Schema(1, (schema.labels[column_index],), column_specs={0: column})
    params = BuilderParams(
        criterion=criterion,
        max_features=1,
        max_depth=1,
        min_samples_split=2,
        min_samples_leaf=1,
        monotonic_cst=np.zeros(1, np.int8),
    )
    context = TrainingContext(rank_table(ColumnTable([values]), stump_schema, 1), stump_schema, labels, params)
    stump = TreeBuilder(context, np.zeros(1, np.int64)).grow(weights, 0)
    class_counts = stump.compute_leaf_values() * stump.leaves["weight"][:, None]
    if not len(stump.splits):
        return _ColumnSplit(class_counts)
    [predicate] = list_predicates(stump_schema, stump, 0)
    # A LEVEL_SET is described by the branch of the levels in its set.
    branch = 1 - predicate.base_branch if stump.splits["kind"][0] == LEVEL_SET else 0
    description = format_condition(stump_schema, predicate.make_condition(branch))
    return _ColumnSplit(class_counts, description, np.nan if column.has_levels else predicate.threshold)
