"""C4.5's error-based pruning. A leaf's errors are estimated by an upper confidence limit on its error rate."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import scipy

from hedgerow._jit.decorators import inline, kernel, subroutine
from hedgerow._jit.intrinsics import load_acquire
from hedgerow._jit.types import CachedType
from hedgerow._jit.typing import Array, Bools, Floats, Int32s, Int64s
from hedgerow._parallel.thread_pool import ThreadPool
from hedgerow._table.dataset import Dataset
from hedgerow._utils.param_validation import BOOLEAN, require_number
from hedgerow.tree._format import LAST_BRANCH
from hedgerow.tree._impurity import fill_tree_statistics
from hedgerow.tree._predict.split_predicate import NO_SPLIT, RoutingTable, find_branch, get_children, make_row_values
from hedgerow.tree._pruning.base import Pruner, prune_bottom_up
from hedgerow.tree._pruning.context import PruningContext, PruningResult
from hedgerow.tree._pruning.record import KEEP, PRUNE, RAISE
from hedgerow.tree._row_stack import RowStack, partition_rows, pop_rows, push_rows, retry_with_more_capacity

CONFIDENCE_CONSTRAINT = require_number("(0, 0.5]")
_EPSILON = 1e-6
_ERROR_TOLERANCE = 0.1 + _EPSILON  # the simpler tree is preferred unless it has this many more estimated errors
_RULE = "Error-based pruning, from the bottom: prune where the estimated errors as_leaf <= as_subtree + 0.1"


class ErrorBased(Pruner, name="ebp"):
    """Error-based pruning (Quinlan, 1993), as in C4.5.

    Parameters
    ----------
    confidence : float in (0, 0.5]
        The confidence factor. A smaller value prunes more.
    subtree_raising : bool
        Also try replacing a node by its branch of largest weight. This needs the training set.
    """

    _parameter_constraints = {"confidence": CONFIDENCE_CONSTRAINT, "subtree_raising": BOOLEAN}  # noqa: RUF012
    _supports_regression = False

    def __init__(self, confidence: float = 0.25, *, subtree_raising: bool = True) -> None:
        self.confidence = confidence
        self.subtree_raising = subtree_raising

    def _compute_pruning(self, context: PruningContext) -> PruningResult:
        level = _ConfidenceLevel(float(self.confidence), -float(scipy.special.ndtri(self.confidence)))
        if self.subtree_raising:
            if context.training is None:
                raise ValueError("Subtree raising needs the training rows. Pass X and y, or set subtree_raising=False.")
            return _prune_with_subtree_raising(context, context.training, level)
        as_leaf = np.empty(len(context.nodes))
        _estimate_node_errors(level, context.nodes.weight, context.training_errors, as_leaf)
        as_subtree, is_pruned = prune_bottom_up(context.nodes, as_leaf, _ERROR_TOLERANCE)
        return PruningResult(
            rule=f"{_RULE}.",
            actions=is_pruned,
            statistics={"as_leaf": as_leaf, "as_subtree": as_subtree},
            resolved_params={"confidence": level.confidence},
        )


@dataclass(slots=True)
class _ConfidenceLevel:
    """A confidence factor, and the standard normal quantile that has that probability above it."""

    confidence: float
    z_score: float


@inline
def _compute_wilson_bound(level: _ConfidenceLevel, weight: float, errors: float) -> float:
    """Return `weight` times Wilson's upper limit on the rate `errors` / `weight`, with a continuity correction."""
    if errors + 0.5 >= weight:
        return max(weight, errors)
    rate = (errors + 0.5) / weight
    z_squared = level.z_score**2 / weight
    half_width = math.sqrt(z_squared * (rate * (1 - rate) + z_squared / 4))
    return weight * (rate + z_squared / 2 + half_width) / (1 + z_squared)


@subroutine
def _estimate_errors(level: _ConfidenceLevel, weight: float, errors: float) -> float:
    """Return the estimated errors of a leaf. Below one error, it interpolates from the exact binomial limit for 0."""
    if weight < _EPSILON:
        return 0.0
    if errors >= 1:
        return _compute_wilson_bound(level, weight, errors)
    zero_error_bound = -weight * math.expm1(math.log(level.confidence) / weight)
    if errors <= 0:
        return zero_error_bound
    return (1 - errors) * zero_error_bound + errors * _compute_wilson_bound(level, weight, 1.0)


@kernel
def _estimate_node_errors(level: _ConfidenceLevel, weights: Floats, errors: Floats, estimates: Floats) -> None:
    """Write each node's estimated errors as a leaf to `estimates`."""
    for node in range(len(weights)):
        estimates[node] = _estimate_errors(level, weights[node], errors[node])


@dataclass(slots=True, kw_only=True)
class _SubtreeRaisingState(CachedType):
    """The state of a depth-first traversal that sends the training rows down the tree while it is pruned.

    The address of an entry of `row_stack` is the index in ``routing.children`` that holds its node. The entry for the
    visit after the node's children has the bitwise complement of that index.
    """

    level: _ConfidenceLevel
    routing: RoutingTable
    row_values: Any  # dense or sparse, from `make_row_values`
    labels: Floats
    row_stack: RowStack
    has_fractional_rows: bool
    cancel_flag: Int64s
    n_classes: int
    scratch_counts: Floats  # (n_classes,)
    # For each node. `routing.weight` and `routing.split_of` are updated too.
    class_counts: Floats  # (n_nodes * n_classes,)
    row_counts: Int32s
    row_starts: Int64s  # in `row_stack`
    estimated_errors: Floats
    as_leaf: Floats
    as_subtree: Floats
    as_raised: Floats
    actions: Array
    is_kept: Bools


def _prune_with_subtree_raising(context: PruningContext, training: Dataset, level: _ConfidenceLevel) -> PruningResult:
    """Return the result of error-based pruning with subtree raising, which recounts `training` at every node."""
    nodes = context.nodes
    tree = context.tree
    n_classes = context.model.value_width
    n_nodes = len(nodes)
    labels = training.y.astype(np.float64)
    row_values = make_row_values(training.table, 0, training.row_count)
    pool = ThreadPool(1, 2000 * training.row_count)
    has_fractional_rows = bool((tree.splits["missing"] > LAST_BRANCH).any() and np.isnan(row_values.values).any())

    def run_traversal(capacity: int) -> _SubtreeRaisingState:
        state = _SubtreeRaisingState(
            level=level,
            routing=replace(RoutingTable.from_nodes(nodes), weight=np.zeros(n_nodes)),
            row_values=row_values,
            labels=labels,
            row_stack=RowStack.allocate(training.weights, int(nodes.n_children.max()), 2 * n_nodes + 2, capacity),
            has_fractional_rows=has_fractional_rows,
            cancel_flag=pool.cancel_flag,
            n_classes=n_classes,
            scratch_counts=np.zeros(n_classes),
            class_counts=np.zeros(n_nodes * n_classes),
            row_counts=np.zeros(n_nodes, np.int32),
            row_starts=np.zeros(n_nodes, np.int64),
            estimated_errors=np.zeros(n_nodes),
            as_leaf=np.full(n_nodes, np.nan),
            as_subtree=np.full(n_nodes, np.nan),
            as_raised=np.full(n_nodes, np.nan),
            actions=np.full(n_nodes, PRUNE, np.uint8),
            is_kept=np.zeros(n_nodes, np.bool_),
        )
        _traverse_and_prune(state)
        return state

    state: _SubtreeRaisingState = pool.map(retry_with_more_capacity, [run_traversal])[0]
    is_kept = state.is_kept
    is_split = (state.routing.split_indices != NO_SPLIT) & is_kept
    structure = replace(tree, is_split=is_split[is_kept], **tree.select_split_fields(is_split[tree.is_split]))
    class_counts = state.class_counts.reshape(-1, n_classes)[is_kept]
    pruned_tree = fill_tree_statistics(structure, class_counts, state.row_counts[is_kept], context.criterion != "gini")
    return PruningResult(
        rule=f"{_RULE} and <= as_raised + 0.1. Else raise the heaviest branch where as_raised <= as_subtree + 0.1.",
        actions=state.actions,
        statistics={"as_leaf": state.as_leaf, "as_subtree": state.as_subtree, "as_raised": state.as_raised},
        resolved_params={"confidence": level.confidence},
        rebuilt_tree=(pruned_tree, is_kept),
    )


@kernel
def _traverse_and_prune(state: _SubtreeRaisingState) -> None:
    """Prune the tree in ``state.routing``, and write all the per-node arrays of `state`."""
    row_stack = state.row_stack
    routing = state.routing
    root_address = len(routing.children) - 1
    push_rows(row_stack, root_address, 0, row_stack.n_rows, 0, 0, 1.0)
    while row_stack.n_pending and not load_acquire(state.cancel_flag, 0):
        pop_rows(row_stack)
        if row_stack.tag < 0:
            _choose_action(state, ~row_stack.tag)
            continue
        node = routing.children[row_stack.tag]
        class_counts = state.class_counts[node * state.n_classes :]
        weight, estimate = _count_classes(state, class_counts[:0], class_counts)
        routing.weight[node] = weight
        state.estimated_errors[node] = estimate
        state.row_starts[node] = row_stack.start
        state.row_counts[node] = row_stack.stop - row_stack.start
        if row_stack.start == row_stack.stop:
            routing.split_indices[node] = NO_SPLIT
        if routing.split_indices[node] != NO_SPLIT:
            push_rows(row_stack, ~row_stack.tag, row_stack.start, row_stack.stop, 0, 0, 1.0)
            _route_rows(state, node, False)
    state.is_kept[routing.children[root_address]] = True
    for node in range(len(state.is_kept)):
        if state.is_kept[node] and routing.split_indices[node] != NO_SPLIT:
            children = get_children(routing, routing.split_indices[node])
            for branch in range(len(children)):
                state.is_kept[children[branch]] = True


@subroutine
def _count_classes(state: _SubtreeRaisingState, initial_counts: Floats, class_counts: Floats) -> tuple[float, float]:
    """Write the class weights of the current rows, plus `initial_counts` unless that is empty, to `class_counts`.

    Return the total weight, and the estimated errors of a leaf with those counts.
    """
    row_stack = state.row_stack
    weight = 0.0
    max_count = 0.0
    for label in range(state.n_classes):
        class_counts[label] = initial_counts[label] if len(initial_counts) else 0.0
    for index in range(row_stack.start, row_stack.stop):
        class_counts[int(state.labels[row_stack.rows[index]])] += row_stack.weights[index]
    for label in range(state.n_classes):
        weight += class_counts[label]
        max_count = max(max_count, class_counts[label])
    return weight, _estimate_errors(state.level, weight, weight - max_count)


@subroutine
def _route_rows(state: _SubtreeRaisingState, node: int, skips_empty: bool) -> None:
    """Partition the current rows by the split of `node`, and push each branch's. `skips_empty` omits empty ones."""
    row_stack = state.row_stack
    routing = state.routing
    row_values = state.row_values
    split_index = routing.split_indices[node]
    rows = row_stack.rows[row_stack.start : row_stack.stop]
    branches = row_stack.branches
    for index in range(len(rows)):
        branches[index] = find_branch(routing, split_index, row_values, rows[index])
    partition_rows(row_stack, len(get_children(routing, split_index)), routing.first_child[split_index], skips_empty)


@inline
def _choose_action(state: _SubtreeRaisingState, address: int) -> None:
    """Prune, keep or replace the node at `address`. A raised branch is pushed, to be counted and pruned again.

    The node's rows must be current, its children already pruned, and its estimated errors still those of a leaf.
    """
    routing = state.routing
    row_stack = state.row_stack
    node = routing.children[address]
    children = get_children(routing, routing.split_indices[node])
    largest_branch = 0
    largest_weight = 0.0
    as_subtree = 0.0
    for branch in range(len(children)):
        as_subtree += state.estimated_errors[children[branch]]
        if routing.weight[children[branch]] >= largest_weight - _EPSILON:
            largest_branch = branch
            largest_weight = routing.weight[children[branch]]
    start = row_stack.start
    stop = row_stack.stop
    stack_top = row_stack.top
    as_leaf = state.estimated_errors[node]
    as_raised = as_leaf
    if routing.split_indices[children[largest_branch]] != NO_SPLIT:
        as_raised = _estimate_raised_errors(state, routing.first_child[routing.split_indices[node]] + largest_branch)
    state.as_leaf[node] = as_leaf
    state.as_subtree[node] = as_subtree
    state.as_raised[node] = as_raised
    if as_leaf <= min(as_subtree, as_raised) + _ERROR_TOLERANCE:
        state.actions[node] = PRUNE
        routing.split_indices[node] = NO_SPLIT
    elif as_raised <= as_subtree + _ERROR_TOLERANCE:
        state.actions[node] = RAISE
        routing.children[address] = children[largest_branch]
        row_stack.top = stack_top
        push_rows(row_stack, address, start, stop, 0, 0, 1.0)
    else:
        state.actions[node] = KEEP
        state.estimated_errors[node] = as_subtree


@inline
def _estimate_raised_errors(state: _SubtreeRaisingState, address: int) -> float:
    """Return the estimated errors of the subtree at `address` if it received all the current rows, its parent's.

    Without fractional rows, the subtree's own rows reach the same leaves as before, so only the other rows are routed.
    That keeps a deep tree from taking cubic time.
    """
    routing = state.routing
    row_stack = state.row_stack
    initial_pending_count = row_stack.n_pending
    total = 0.0
    if state.has_fractional_rows:
        push_rows(row_stack, address, row_stack.start, row_stack.stop, 0, 0, 1.0)
    else:
        child = routing.children[address]
        child_start = state.row_starts[child]
        child_stop = child_start + state.row_counts[child]
        total = state.estimated_errors[child]
        push_rows(row_stack, address, row_stack.start, child_start, child_stop, row_stack.stop, 1.0)
    while row_stack.n_pending > initial_pending_count:
        pop_rows(row_stack)
        node = routing.children[row_stack.tag]
        if routing.split_indices[node] != NO_SPLIT:
            _route_rows(state, node, True)
        elif state.has_fractional_rows:
            total += _count_classes(state, state.class_counts[:0], state.scratch_counts)[1]
        else:
            leaf_counts = state.class_counts[node * state.n_classes :]
            total += _count_classes(state, leaf_counts, state.scratch_counts)[1] - state.estimated_errors[node]
    return total
