"""Grows an ID3 or C4.5 tree, which has a branch for each level and sends fractions of a row down several branches."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from hedgerow._jit.decorators import inline, kernel
from hedgerow._jit.intrinsics import load_acquire
from hedgerow._jit.types import CachedType
from hedgerow._jit.typing import Array, Floats, Int32s, Int64s, Records
from hedgerow.tree._exact.classification_criterion import ClassificationCriterion
from hedgerow.tree._exact.criterion import summarize_node
from hedgerow.tree._exact.feature_access import fetch_row_keys, get_key_values
from hedgerow.tree._exact.feature_sampler import activate_allowed_columns
from hedgerow.tree._exact.gain_ratio import C45_EPSILON, NO_COLUMN, GainRatioSplitter, find_best_column
from hedgerow.tree._exact.splitter import ExactSplitter, LearnedMissingDirection
from hedgerow.tree._exact.training_context import TrainingContext
from hedgerow.tree._format import EVERY_BRANCH, LEVEL_SET, MULTIWAY, NO_BRANCH, SPLIT_SCORE, THRESHOLD, Tree
from hedgerow.tree._impurity import fill_nonempty_nodes
from hedgerow.tree._row_stack import RowStack, partition_rows, pop_rows, push_rows, retry_with_more_capacity
from hedgerow.tree._writer import (
    TreeWriter,
    append_leaf_without_record,
    append_level_set,
    append_split,
    end_tree,
    get_free_levels,
)

MAX_NODE_COUNT = 50_000_000
_MAX_NODE_CLASS_PRODUCT = 400_000_000
# What the children of a split inherit from it.
_PARENT = np.dtype([("depth", "i8"), ("n_active_columns", "i8")])
# One for each class that a node holds. Most nodes of a large tree are empty, and have none.
_CLASS_COUNT = np.dtype([("weight", "f8"), ("node", "i4"), ("label", "i4"), ("n_node_rows", "i4")], align=True)


@dataclass(frozen=True, kw_only=True)
class MultiwayParams:
    """The parameters of ID3 and C4.5. The defaults are ID3's."""

    uses_gain_ratio: bool = False  # whether splits are chosen by gain ratio, and missing values take every branch
    min_gain: float = 0.0
    min_branch_weight: float = 0.0
    n_classes: int = 2  # including declared classes that have no rows
    mdl_correction: bool = False  # whether a threshold's description length is subtracted from its gain
    binary_splits: bool = False  # whether a categorical split separates one level from all the others


@dataclass(slots=True, kw_only=True)
class _MultiwayState(CachedType):
    """The stopping rules and the memory of a growing multiway tree."""

    splitter: GainRatioSplitter
    row_stack: RowStack
    n_levels: Int32s  # for each column
    max_depth: int
    min_samples_split: int
    min_gain: float
    max_nodes: int

    # The results, in preorder.
    writer: TreeWriter
    split_scores: Records
    parents: Records  # for each split
    class_counts: Records
    n_class_counts: int = 0

    @classmethod
    def allocate(
        cls,
        context: TrainingContext,
        params: MultiwayParams,
        weights: Floats,
        cancel_flag: Int64s,
        max_nodes: int,
        capacity_factor: int,
    ) -> Self:
        """Allocate a state whose arrays of unknown size are proportional to `capacity_factor` times the row count."""
        n_levels = context.schema.n_levels
        categorical_columns = n_levels.nonzero()[0].tolist()
        base = ExactSplitter.allocate(
            context, ClassificationCriterion, LearnedMissingDirection(), categorical_columns, cancel_flag
        )
        base.criterion.row_weights = np.zeros(len(weights))
        splitter = GainRatioSplitter.allocate(
            base,
            n_levels,
            weights.sum(),
            uses_gain_ratio=params.uses_gain_ratio,
            min_branch_weight=params.min_branch_weight,
            n_classes=params.n_classes,
            mdl_correction=params.mdl_correction,
            binary_splits=params.binary_splits,
        )
        max_branches = max(2, int(n_levels.max()))
        max_pending = capacity_factor * (max_branches + len(weights) // 16)
        row_capacity = capacity_factor * context.n_rows
        max_splits = min(row_capacity // 8, max_nodes // 2) + 1
        max_level_sets = max_splits if params.binary_splits else 0
        writer = TreeWriter.allocate(
            n_nodes=min(max_nodes, max_splits * max_branches + 1),
            n_splits=max_splits,
            n_leaves=0,
            n_value_rows=0,
            value_width=context.value_width,
            n_level_sets=max_level_sets,
            n_levels=max_level_sets,
        )
        return cls(
            splitter=splitter,
            row_stack=RowStack.allocate(weights, max_branches, max_pending, capacity_factor),
            n_levels=n_levels,
            max_depth=context.params.max_depth,
            min_samples_split=context.params.min_samples_split,
            min_gain=params.min_gain,
            max_nodes=max_nodes,
            writer=writer,
            split_scores=np.empty(max_splits, SPLIT_SCORE),
            parents=np.empty(max_splits, _PARENT),
            class_counts=np.empty(min(row_capacity // 2, max_nodes * context.value_width), _CLASS_COUNT),
        )


def grow_multiway(
    context: TrainingContext, params: MultiwayParams, weights: Floats, cancel_flag: Int64s, is_allowed: bool | Array
) -> tuple[Tree, Floats]:
    """Grow a tree on the rows whose `weights` are not zero, and on the columns that `is_allowed` flags.

    Return the tree and, for each column, the least distance between two values that C4.5 would cut between.
    """
    n_classes = context.value_width
    max_nodes = min(MAX_NODE_COUNT, _MAX_NODE_CLASS_PRODUCT // n_classes)

    def grow_with_capacity(capacity_factor: int) -> tuple[_MultiwayState, int, int]:
        state = _MultiwayState.allocate(context, params, weights, cancel_flag, max_nodes, capacity_factor)
        state.splitter.base.sampler.is_allowed[:] = is_allowed
        return state, *_grow_nodes(state)

    state, n_nodes, n_class_counts = retry_with_more_capacity(grow_with_capacity)
    if cancel_flag[0]:
        raise InterruptedError
    if n_nodes > max_nodes:
        n_levels = context.schema.n_levels
        column_title = context.schema.format_column_title(int(n_levels.argmax()))
        raise ValueError(
            f"The tree would have over {max_nodes:,} nodes, because every level gets a branch. {column_title} has "
            f"{n_levels.max():,} levels: drop it, set max_depth, or use DecisionTreeClassifier."
        )

    [structure] = state.writer.copy_trees(1, context.orderings)
    structure = replace(structure, split_scores=state.split_scores[: len(structure.splits)].copy())
    class_counts = state.class_counts[:n_class_counts]
    is_first_class = np.ones(n_class_counts, np.bool_)
    is_first_class[1:] = class_counts["node"][1:] > class_counts["node"][:-1]
    nonempty_nodes = class_counts[is_first_class]
    counts = np.zeros((len(nonempty_nodes), n_classes))
    counts[is_first_class.cumsum() - 1, class_counts["label"]] = class_counts["weight"]
    tree = fill_nonempty_nodes(
        structure, nonempty_nodes["node"], counts, nonempty_nodes["n_node_rows"], uses_entropy=True
    )
    return tree, state.splitter.candidates["min_cut_distance"]


@kernel
def _grow_nodes(state: _MultiwayState) -> tuple[int, int]:
    """Write the results in `state`, and return the numbers of nodes and of class counts.

    Growth stops as soon as the number of nodes is certain to exceed `state.max_nodes`. In the row stack, a node's tag
    holds the index of its parent among the splits in the high 32 bits, and its branch in the low 32 bits.
    """
    row_stack = state.row_stack
    writer = state.writer
    base = state.splitter.base
    n_nodes = 0
    push_rows(row_stack, -1, 0, row_stack.n_rows, 0, 0, 1.0)
    while row_stack.n_pending and not load_acquire(base.cancel_flag, 0):
        if n_nodes + row_stack.n_pending > state.max_nodes:  # every pending row set becomes a node
            break
        split_index = writer.n_splits
        if split_index == len(writer.splits):
            raise OverflowError
        pop_rows(row_stack)
        rows = row_stack.rows[row_stack.start : row_stack.stop]
        if n_nodes:
            parent = state.parents[row_stack.tag >> 32]
            depth = parent.depth + 1
            base.sampler.n_active = parent.n_active_columns
        else:
            depth = 0
            base.sampler.n_active = activate_allowed_columns(base.sampler)

        column = NO_COLUMN
        if _record_class_counts(state, n_nodes, rows) and depth < state.max_depth:
            column = find_best_column(state.splitter, rows)
        n_nodes += 1
        if column != NO_COLUMN and state.splitter.candidates[column].gain >= state.min_gain - 1e-12:
            state.parents[split_index].depth = depth
            state.parents[split_index].n_active_columns = base.sampler.n_active
            kind = _write_split(state, column)
            _push_children(state, column, kind, rows, split_index << 32)
        else:
            append_leaf_without_record(writer)
    end_tree(writer)
    return n_nodes + row_stack.n_pending, state.n_class_counts


@inline
def _record_class_counts(state: _MultiwayState, node_index: int, rows: Int32s) -> bool:
    """Summarize `rows`, append to `state.class_counts`, and return whether the node is eligible for a split."""
    if not len(rows):
        return False
    splitter = state.splitter
    criterion = splitter.base.criterion
    summary = criterion.summary
    totals = criterion.totals
    weights = state.row_stack.weights[state.row_stack.start :]
    for entry in range(len(rows)):
        criterion.row_weights[rows[entry]] = weights[entry]
    summarize_node(criterion, rows)
    if state.n_class_counts + totals.n_channels > len(state.class_counts):
        raise OverflowError
    majority_weight = 0.0
    for channel in range(totals.n_channels):
        class_count = state.class_counts[state.n_class_counts + channel]
        class_count.node = node_index
        class_count.n_node_rows = len(rows)
        class_count.label = totals.accumulators[channel]
        class_count.weight = totals.sums[class_count.label] / summary.weight_scale
        majority_weight = max(majority_weight, class_count.weight)
    state.n_class_counts += totals.n_channels
    if len(rows) < state.min_samples_split or summary.is_pure:
        return False
    is_too_light = summary.weight < 2 * splitter.min_branch_weight - C45_EPSILON
    is_nearly_pure = summary.weight - majority_weight < C45_EPSILON
    return not (splitter.uses_gain_ratio and (is_too_light or is_nearly_pure))


@inline
def _write_split(state: _MultiwayState, column: int) -> int:
    """Append the candidate split of `column` to `state.writer` and `state.split_scores`, and return its kind."""
    splitter = state.splitter
    writer = state.writer
    candidate = splitter.candidates[column]
    split_score = state.split_scores[writer.n_splits]
    split_score.improvement = candidate.gain * splitter.base.criterion.summary.weight
    split_score.score = candidate.gain_ratio if splitter.uses_gain_ratio else candidate.gain
    threshold = 0.0
    operand = state.n_levels[column]
    if not state.n_levels[column]:
        kind = THRESHOLD
        threshold = candidate.cut_value
    elif splitter.binary_splits:
        kind = LEVEL_SET
        levels = get_free_levels(writer)[:1]
        levels[0] = int(candidate.cut_value)
        operand = append_level_set(writer, levels)
    else:
        kind = MULTIWAY
    missing_branch = EVERY_BRANCH if splitter.uses_gain_ratio else NO_BRANCH
    append_split(writer, column, kind, missing_branch, threshold, operand, 0.0)  # the gain is filled in with the leaves
    return kind


@inline
def _push_children(state: _MultiwayState, column: int, kind: int, rows: Int32s, first_tag: int) -> None:
    """Partition `rows` by the candidate split of `column`, and push each branch, with tags from `first_tag` on."""
    base = state.splitter.base
    branches = state.row_stack.branches
    cut_value = state.splitter.candidates[column].cut_value
    fetch_row_keys(base.ranks, base.row_lookup, column, rows, base.node_keys)
    values = get_key_values(base.ranks, column)
    keys = base.node_keys.keys
    for entry in range(len(rows)):
        value = values[keys[entry]]
        if value != value:  # it is NaN
            branches[entry] = -1
        elif kind == MULTIWAY:
            branches[entry] = int(value)
        elif kind == THRESHOLD:
            branches[entry] = value > cut_value
        else:
            branches[entry] = value != cut_value
    n_branches = state.n_levels[column] if kind == MULTIWAY else 2
    partition_rows(state.row_stack, n_branches, first_tag, False)
