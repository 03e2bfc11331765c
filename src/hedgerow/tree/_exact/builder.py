"""The kernel that grows binary trees, depth first or best first, and writes them in the fitted format."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from hedgerow._jit.decorators import inline, kernel, subroutine
from hedgerow._jit.intrinsics import load_acquire
from hedgerow._jit.simd import VECTOR_WIDTH
from hedgerow._jit.types import CachedType
from hedgerow._jit.typing import Array, Floats, Int32s, Int64s, Record, Records
from hedgerow._utils.heap import EMPTY_HEAP, SkewHeaps, pop_heap, push_heap
from hedgerow._utils.rng import mix64
from hedgerow._utils.sorting import copy_items
from hedgerow.tree._exact.column_search import find_best_split
from hedgerow.tree._exact.compaction import partition_node_rows
from hedgerow.tree._exact.criterion import get_pure_class, prepare_tree, summarize_node, write_node_value
from hedgerow.tree._exact.feature_access import fetch_row_keys
from hedgerow.tree._exact.feature_sampler import activate_allowed_columns
from hedgerow.tree._exact.splitter import (
    ExactSplitter,
    compute_threshold,
    convert_keys_to_branches,
    route_missing_values,
)
from hedgerow.tree._exact.training_context import TrainingContext
from hedgerow.tree._format import LEVEL_SET
from hedgerow.tree._writer import TreeWriter, append_leaf, append_level_set, append_split, append_value_row, end_tree

NODE = np.dtype(
    [
        ("weight", "f8"),
        ("cost", "f8"),
        ("threshold", "f8"),
        ("middle_value", "f8"),  # separates the children's values, under a monotonic constraint
        ("lower_bound", "f8"),  # on the node's value, under monotonic constraints
        ("upper_bound", "f8"),
        ("start", "i4"),  # the left child has rows[start:middle], and the right child rows[middle:stop]
        ("middle", "i4"),
        ("stop", "i4"),
        ("depth", "i4"),
        ("n_active_columns", "i4"),
        ("pure_class", "i4"),  # -1 if a leaf here needs a row of values
        ("column", "i4"),
        ("operand", "i4"),  # the index of an ordering, or the start of a level set in `BuilderState.levels`
        ("n_levels", "i4"),
        ("left_child", "i4"),  # 0 in a leaf; the right child follows the left
        ("kind", "u1"),
        ("missing_branch", "u1"),
    ],
    align=True,
)
_TREE_SIZE = np.dtype([("n_nodes", "i8"), ("n_value_rows", "i8"), ("n_level_sets", "i8"), ("n_levels", "i8")])
_NO_SPLIT_GAIN = -1.0


@dataclass(slots=True, kw_only=True)
class BuilderState(CachedType):
    """The stopping rules and the memory of a growing tree."""

    splitter: ExactSplitter
    seed: int = 0  # below 2^31

    max_depth: int
    min_samples_split: int
    max_leaf_nodes: int  # 0 for no limit
    min_weight_fraction: float
    min_impurity_decrease: float
    min_gain: float = 0.0  # `min_impurity_decrease` times the root's weight
    requires_positive_gain: bool
    min_split_cost: float  # pruning is certain to remove the split of a node whose cost is no greater

    rows: Int32s  # each node's rows are contiguous and ascending; every item is a valid row, the padding included
    scratch_rows: Int32s
    nodes: Records
    tree_size: Records  # one _TREE_SIZE, of the last tree grown
    stack: Int32s  # the nodes to visit
    split_queue: SkewHeaps  # in best-first growth, the nodes that have a split but no children yet, by gain
    levels: Int32s  # the level sets, concatenated
    n_levels: int = 0
    is_in_set: Array  # indexed by key; all zero between uses

    @classmethod
    def allocate(cls, context: TrainingContext, splitter: ExactSplitter, max_nodes: int, min_split_cost: float) -> Self:
        params = context.params
        n_rows = context.n_rows
        return cls(
            splitter=splitter,
            max_depth=params.max_depth,
            min_samples_split=max(params.min_samples_split, 2 * params.min_samples_leaf),
            max_leaf_nodes=params.max_leaf_nodes,
            min_weight_fraction=params.min_weight_fraction,
            min_impurity_decrease=params.min_impurity_decrease,
            requires_positive_gain=params.uses_surrogates,
            min_split_cost=min_split_cost,
            rows=np.zeros(n_rows + VECTOR_WIDTH, np.int32),
            scratch_rows=np.empty(n_rows + VECTOR_WIDTH, np.int32),
            nodes=np.empty(max_nodes, NODE),
            tree_size=np.zeros(1, _TREE_SIZE),
            stack=np.empty(max_nodes, np.int32),
            split_queue=SkewHeaps.allocate(max_nodes if params.max_leaf_nodes else 0),
            levels=np.empty(4 * n_rows if splitter.max_levels else 0, np.int32),
            is_in_set=np.zeros(splitter.max_levels + 1, np.uint8),
        )


@dataclass(slots=True, kw_only=True)
class TreeBatch:
    """What differs between the trees that one kernel call grows."""

    seeds: Int64s
    weights: Floats  # (n_trees, n_rows), flattened
    ordered_columns: Int64s
    orderings: Int64s  # (n_trees, n_ordered_columns), flattened: the index of each column's ordering


@kernel
def grow_trees(
    state: BuilderState, batch: TreeBatch, first_tree: int, is_grown: bool, writer: TreeWriter, split_values: Floats
) -> int:
    """Append the trees of `batch` from `first_tree` on to the empty `writer`, and return how many it took.

    A tree that exceeds the capacity of `writer` stays in `state.nodes`. The next call writes it, if `is_grown` is true.
    Raise OverflowError if an array of levels is too short.
    """
    splitter = state.splitter
    n_rows = len(batch.weights) // len(batch.seeds)
    n_ordered_columns = len(batch.ordered_columns)
    for tree in range(first_tree, len(batch.seeds)):
        splitter.criterion.row_weights = batch.weights[tree * n_rows : (tree + 1) * n_rows]
        if tree > first_tree or not is_grown:
            state.seed = batch.seeds[tree]
            for index in range(n_ordered_columns):
                rule = splitter.column_rules[batch.ordered_columns[index]]
                rule.ordering = batch.orderings[tree * n_ordered_columns + index]
            _grow_nodes(state)
        if load_acquire(splitter.cancel_flag, 0) or not _has_capacity(writer, state.tree_size[0]):
            break
        _write_nodes(state, writer, split_values)
        end_tree(writer)
    return writer.n_trees


@inline
def _has_capacity(writer: TreeWriter, size: Record) -> bool:
    """Return whether one more tree of `size` fits in `writer`."""
    return (
        (writer.n_trees + 1 < len(writer.tree_offsets))
        & (writer.n_splits + size.n_nodes // 2 <= len(writer.splits))
        & ((writer.n_value_rows + size.n_value_rows) * writer.value_width <= len(writer.values))
        & (writer.n_level_sets + size.n_level_sets < len(writer.set_starts))
        & (writer.set_starts[writer.n_level_sets] + size.n_levels <= len(writer.set_levels))
    )


@subroutine
def _grow_nodes(state: BuilderState) -> None:
    """Grow a tree in `state.nodes`, and write `state.tree_size`."""
    nodes = state.nodes
    stack = state.stack
    _initialize_root(state)
    stack[0] = 0
    stack_size = 1
    queue_top = EMPTY_HEAP
    n_nodes = 1
    n_value_rows = n_level_sets = n_levels = 0
    while not load_acquire(state.splitter.cancel_flag, 0):
        if stack_size:
            stack_size -= 1
            node_index = stack[stack_size]
            state.splitter.rng.state = mix64((state.seed << 32) | node_index)
            gain = _find_node_split(state, nodes[node_index])
            n_value_rows += nodes[node_index].pure_class < 0
            if gain < 0:
                continue
            _apply_split(state, node_index)
            if state.max_leaf_nodes:
                queue_top = push_heap(state.split_queue, queue_top, node_index, gain)
                continue
        elif queue_top != EMPTY_HEAP and n_nodes < 2 * state.max_leaf_nodes - 1:
            node_index = queue_top
            queue_top = pop_heap(state.split_queue, queue_top)
        else:
            break
        node = nodes[node_index]
        _add_children(state, node, n_nodes)
        stack[stack_size] = n_nodes + 1
        stack[stack_size + 1] = n_nodes
        stack_size += 2
        n_nodes += 2
        n_value_rows -= 1
        n_level_sets += node.kind == LEVEL_SET
        n_levels += node.n_levels
    size = state.tree_size[0]
    size.n_nodes = n_nodes
    size.n_value_rows = n_value_rows
    size.n_level_sets = n_level_sets
    size.n_levels = n_levels


@inline
def _initialize_root(state: BuilderState) -> None:
    """Give node 0 the rows with positive weight, and set the limits that depend on their total weight."""
    criterion = state.splitter.criterion
    rows = state.rows
    row_weights = criterion.row_weights
    n_rows = 0
    weight = 0.0
    are_integers = True
    for row in range(len(row_weights)):
        rows[n_rows] = row
        n_rows += row_weights[row] > 0
        weight += row_weights[row]
        are_integers &= np.floor(row_weights[row]) == row_weights[row]
    criterion.has_integer_weights = are_integers and weight < 2**31
    criterion.min_leaf_weight = state.min_weight_fraction * weight
    prepare_tree(criterion)
    state.min_gain = state.min_impurity_decrease * weight
    state.n_levels = 0
    root = state.nodes[0]
    root.start = 0
    root.stop = n_rows
    root.depth = 0
    root.n_active_columns = activate_allowed_columns(state.splitter.sampler)
    root.lower_bound = -np.inf
    root.upper_bound = np.inf


@inline
def _find_node_split(state: BuilderState, node: Record) -> float:
    """Write the statistics of `node`, and return the gain of its best split, or -1 if it must stay a leaf."""
    splitter = state.splitter
    criterion = splitter.criterion
    summary = criterion.summary
    rows = state.rows[node.start : node.stop]
    summarize_node(criterion, rows)
    node.weight = summary.weight
    node.cost = summary.cost
    node.left_child = 0
    node.pure_class = -1 if criterion.tracks_values else get_pure_class(criterion)
    if summary.is_pure or node.depth >= state.max_depth or len(rows) < state.min_samples_split:
        return _NO_SPLIT_GAIN
    if summary.cost <= state.min_split_cost or summary.scaled_weight < 2 * summary.min_scaled_weight:
        return _NO_SPLIT_GAIN
    if not find_best_split(splitter, node, rows):
        return _NO_SPLIT_GAIN
    scaled_gain = max(0.0, splitter.best_split.score - summary.baseline_score)
    gain = scaled_gain * summary.cost_per_score
    if state.requires_positive_gain and gain <= 1e-10 * summary.cost:
        return _NO_SPLIT_GAIN
    return gain if (scaled_gain + summary.tolerance) * summary.cost_per_score >= state.min_gain else _NO_SPLIT_GAIN


@inline
def _apply_split(state: BuilderState, node_index: int) -> None:
    """Copy the splitter's best split to the node at `node_index`, and partition its rows."""
    node = state.nodes[node_index]
    splitter = state.splitter
    best_split = splitter.best_split
    rows = state.rows[node.start : node.stop]
    node.column = best_split.column
    node.kind = best_split.kind
    node.missing_branch = best_split.missing_branch
    node.operand = best_split.ordering
    node.middle_value = best_split.middle_value
    node.n_levels = 0
    if not state.max_leaf_nodes:  # in best-first order, other nodes permute the columns before the children are split
        node.n_active_columns = splitter.sampler.n_active
    if best_split.kind == LEVEL_SET:
        levels = splitter.level_search.levels[: splitter.level_search.n_levels]
        if state.n_levels + len(levels) > len(state.levels):
            raise OverflowError
        node.operand = state.n_levels
        node.n_levels = len(levels)
        copy_items(levels, state.levels[state.n_levels :])
        state.n_levels += len(levels)

    fetch_row_keys(splitter.ranks, splitter.row_lookup, best_split.column, rows, splitter.node_keys)
    convert_keys_to_branches(splitter, state.is_in_set)
    route_missing_values(splitter.missing_policy, splitter, node_index, rows)
    branches = splitter.node_keys.keys
    node.middle = node.start + partition_node_rows(splitter.row_lookup.lane_table, rows, branches, state.scratch_rows)
    node.threshold = compute_threshold(splitter)  # last, so that its prefetch has had time to complete


@inline
def _add_children(state: BuilderState, node: Record, left_index: int) -> None:
    """Initialize the children of `node` at `left_index` and the next index of `state.nodes`."""
    node.left_child = left_index
    left = state.nodes[left_index]
    right = state.nodes[left_index + 1]
    left.start = node.start
    left.stop = right.start = node.middle
    right.stop = node.stop
    left.depth = right.depth = node.depth + 1
    left.n_active_columns = right.n_active_columns = node.n_active_columns
    left.lower_bound = right.lower_bound = node.lower_bound
    left.upper_bound = right.upper_bound = node.upper_bound
    monotonic_cst = state.splitter.column_rules[node.column].monotonic_cst
    if monotonic_cst > 0:
        left.upper_bound = right.lower_bound = node.middle_value
    elif monotonic_cst < 0:
        left.lower_bound = right.upper_bound = node.middle_value


@subroutine
def _write_nodes(state: BuilderState, writer: TreeWriter, split_values: Floats) -> None:
    """Append the grown nodes to `writer` in preorder, and write each split's value to `split_values` unless empty."""
    nodes = state.nodes
    stack = state.stack
    width = writer.value_width
    stack[0] = 0
    stack_size = 1
    while stack_size:
        stack_size -= 1
        node = nodes[stack[stack_size]]
        if node.left_child:
            needs_value = len(split_values) > 0
            value = split_values[writer.n_splits * width :]
            operand = node.operand
            if node.kind == LEVEL_SET:
                operand = append_level_set(writer, state.levels[node.operand : node.operand + node.n_levels])
            gain = max(0.0, node.cost - nodes[node.left_child].cost - nodes[node.left_child + 1].cost)
            append_split(writer, node.column, node.kind, node.missing_branch, node.threshold, operand, gain)
            stack[stack_size] = node.left_child + 1
            stack[stack_size + 1] = node.left_child
            stack_size += 2
        else:
            needs_value = node.pure_class < 0
            value = writer.values[writer.n_value_rows * width :]
            value_index = append_value_row(writer) if needs_value else ~node.pure_class
            append_leaf(writer, node.weight, node.cost, node.stop - node.start, value_index)
        if needs_value:
            write_node_value(state.splitter.criterion, state.rows[node.start : node.stop], value)
            # Monotonic constraints bound one number: the only output, or the probability of the second of two classes.
            if not node.lower_bound <= value[width - 1] <= node.upper_bound:
                value[width - 1] = min(max(value[width - 1], node.lower_bound), node.upper_bound)
                if width == 2:
                    value[0] = 1 - value[1]
