"""Optimal pruning, by dynamic programming.

A node's error table holds the minimum training error of any pruning of its subtree, for each number of leaves. The
tables of its children are merged one at a time by min-plus convolution, indexed by their extra leaves, which are those
beyond one for each child. Each merge stores backpointers: how many of the extra leaves belong to the merged child.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from hedgerow._jit.decorators import inline, kernel, subroutine
from hedgerow._jit.typing import Floats, Int32s, Int64s
from hedgerow._table.summary import Summary
from hedgerow._utils.param_validation import NONE, require_integer, require_number
from hedgerow.tree._nodes import Nodes
from hedgerow.tree._pruning.base import Pruner, select_best_candidate
from hedgerow.tree._pruning.context import PruningContext, PruningResult

_MAX_WORK = 4e9  # the tree's leaf count times `max_leaves`; this much takes a few seconds
_MAX_BACKPOINTER_COUNT = 5e8


class Optimal(Pruner, name="opp"):
    """Optimal pruning (Bohanec and Bratko, 1994): for each size, the pruned tree with the minimum training error.

    With neither parameter, or with X_val, the size is selected on a validation set. A tie goes to the smaller tree.

    Parameters
    ----------
    max_leaves : int, optional
        Select the best tree with at most this many leaves.
    min_score : float, optional
        Select the smallest tree whose training accuracy, or fraction of the root's loss removed, is at least this.
    """

    _parameter_constraints = {  # noqa: RUF012
        "max_leaves": require_integer(1) | NONE,
        "min_score": require_number("[0, 1]") | NONE,
    }

    def __init__(self, max_leaves: int | None = None, *, min_score: float | None = None) -> None:
        self.max_leaves = max_leaves
        self.min_score = min_score

    @property
    def _requires_validation_set(self) -> bool:
        return self.max_leaves is None and self.min_score is None

    @property
    def _accepts_validation_set(self) -> bool:
        return self.min_score is None

    def _compute_pruning(self, context: PruningContext) -> PruningResult:
        nodes = context.nodes
        node_errors = context.training_errors
        leaf_count = len(context.tree.leaves)
        state = _OptimalPruningState.allocate(nodes, node_errors, min(self.max_leaves or leaf_count, leaf_count))
        table_length = _fill_error_tables(state)
        leaf_counts = np.flatnonzero(state.error_table[:table_length] < np.inf) + 1
        errors = state.error_table[leaf_counts - 1]
        baseline_error = nodes.weight[0] if context.model.classes else (node_errors[0] or 1.0)
        scores = 1 - errors / baseline_error
        path = Summary(n_leaves=leaf_counts, training_error=errors, training_score=scores)
        if self.min_score is not None:
            is_sufficient = scores >= self.min_score - 1e-12
            if not is_sufficient.any():
                raise ValueError(
                    f"No pruning reaches min_score={self.min_score}: the best training score is {scores.max():.6g}."
                )
            best_index = int(is_sufficient.argmax())
        elif context.validation is not None:
            total_deltas = np.empty(len(leaf_counts))
            _backtrack(state, leaf_counts, context.validation_errors.compute_split_deltas(nodes), total_deltas)
            path["validation_error"] = np.maximum(total_deltas + context.validation_errors.as_leaf[0], 0)
            best_index = select_best_candidate(path["validation_error"], leaf_counts)
        else:
            best_index = select_best_candidate(errors, leaf_counts)
        state.assigned_leaves[:] = 0
        _backtrack(state, leaf_counts[best_index : best_index + 1], node_errors, np.empty(1))
        return PruningResult(
            rule="Optimal pruning: of all the prunings with n_leaves, the one with the least training error.",
            actions=state.assigned_leaves <= 1,
            statistics={"as_leaf": node_errors, "leaves_allotted": state.assigned_leaves},
            resolved_params={"n_leaves": leaf_counts[best_index]},
            path=path,
            is_top_down=True,
        )


@dataclass(slots=True, kw_only=True)
class _OptimalPruningState:
    """The inputs and the working arrays of the dynamic program."""

    max_leaves: int
    # The inputs, for each node.
    parent: Int32s
    n_children: Int32s
    subtree_size: Int64s
    errors: Floats
    leaf_children_errors: Floats  # the total error of the children that are leaves
    backpointer_starts: Int64s
    # Indexed by the extra leaves of a child and its later siblings: how many of them are the child's.
    backpointers: Int32s
    error_table: Floats  # of the current node; item j is for j + 1 leaves
    stack: Floats  # the partly merged tables of its ancestors
    merge_buffer: Floats
    merged_length: Int32s  # for each node; 0 until a child's table is merged
    # For each node, written by `_backtrack`.
    assigned_leaves: Int32s
    remaining_leaves: Int32s

    @classmethod
    def allocate(cls, nodes: Nodes, errors: Floats, max_leaves: int) -> Self:
        """Return the state for trees of up to `max_leaves`. `errors` holds each node's training error as a leaf."""
        is_split = nodes.tree.is_split
        leaves_before = np.append(0, np.cumsum(~is_split))
        subtree_stops = np.arange(len(nodes)) + nodes.size
        sibling_leaf_counts = leaves_before[subtree_stops[nodes.parent]] - leaves_before[:-1]
        backpointer_counts = np.where(is_split, np.minimum(sibling_leaf_counts, max_leaves), 0)
        leaf_count = len(nodes.tree.leaves)
        if leaf_count * max_leaves > _MAX_WORK or backpointer_counts.sum() > _MAX_BACKPOINTER_COUNT:
            raise ValueError(
                f"Optimal pruning of {leaf_count:,} leaves to every size up to {max_leaves:,} exceeds the time or "
                "memory limit. Set a smaller max_leaves, or use CostComplexity."
            )
        return cls(
            max_leaves=max_leaves,
            parent=nodes.parent,
            n_children=nodes.n_children,
            subtree_size=nodes.size,
            errors=errors,
            leaf_children_errors=nodes.sum_children(np.where(is_split, 0.0, errors)),
            backpointer_starts=np.cumsum(backpointer_counts) - backpointer_counts,
            backpointers=np.empty(backpointer_counts.sum(), np.int32),
            error_table=np.empty(max_leaves),
            stack=np.empty(len(nodes) + 1),
            merge_buffer=np.empty(max_leaves),
            merged_length=np.zeros(len(nodes), np.int32),
            assigned_leaves=np.empty(len(nodes), np.int32),
            remaining_leaves=np.empty(len(nodes), np.int32),
        )


@kernel
def _fill_error_tables(state: _OptimalPruningState) -> int:
    """Write ``state.backpointers``, leave the root's table in ``state.error_table``, and return that table's length."""
    table = state.error_table
    stack_top = 0
    length = 1
    table[0] = state.errors[0]
    for node in range(len(state.parent) - 1, -1, -1):
        if not state.n_children[node]:
            continue
        stack_top -= state.merged_length[node]
        if not state.merged_length[node]:
            state.stack[stack_top] = 0.0
        min_index = state.n_children[node] - 1  # a split has at least one leaf for each child
        length = min(min_index + max(1, state.merged_length[node]), state.max_leaves)
        for index in range(length):
            if index >= min_index:
                table[index] = state.stack[stack_top + index - min_index] + state.leaf_children_errors[node]
            else:
                table[index] = np.inf
        table[0] = state.errors[node]
        if node:
            stack_top = _merge_child_table(state, node, table[:length], stack_top)
    return length


@inline
def _merge_child_table(state: _OptimalPruningState, child: int, table: Floats, stack_top: int) -> int:
    """Merge the `table` of `child` into its parent's, which is on top of the stack. Return the new `stack_top`."""
    previous_length = state.merged_length[state.parent[child]]
    merged = state.merge_buffer
    backpointers = state.backpointers[state.backpointer_starts[child] :]
    if not previous_length:
        state.stack[stack_top] = 0.0
        previous_length = 1
        stack_top += 1
    previous = state.stack[stack_top - previous_length :]
    length = min(previous_length + len(table) - 1, state.max_leaves)
    for index in range(length):
        merged[index] = np.inf
        backpointers[index] = 0
    if previous_length < len(table):  # the longer loop goes inside, where it is vectorized
        for offset in range(previous_length):
            _update_minima(table[: length - offset], previous[offset], 0, 1, merged[offset:], backpointers[offset:])
    else:
        for offset in range(len(table)):
            errors = previous[: min(previous_length, length - offset)]
            _update_minima(errors, table[offset], offset, 0, merged[offset:], backpointers[offset:])
    for index in range(length):
        previous[index] = merged[index]
    state.merged_length[state.parent[child]] = length
    return stack_top - previous_length + length


@subroutine
def _update_minima(
    errors: Floats, added_error: float, first_pointer: int, pointer_step: int, minima: Floats, backpointers: Int32s
) -> None:
    """Lower ``minima[i]`` to ``errors[i] + added_error`` where that is smaller, and set ``backpointers[i]`` there."""
    for index in range(len(errors)):
        error = errors[index] + added_error
        is_better = error < minima[index]
        minimum = error if is_better else minima[index]
        pointer = first_pointer + pointer_step * index if is_better else backpointers[index]
        minima[index] = minimum
        backpointers[index] = pointer


@kernel
def _backtrack(state: _OptimalPruningState, leaf_counts: Int64s, node_values: Floats, totals: Floats) -> None:
    """Trace the best tree for each of `leaf_counts`, and write the sum of `node_values` over its splits to `totals`.

    ``state.assigned_leaves`` is left with the leaf count below each node of the last tree.
    """
    for index in range(len(leaf_counts)):
        node = 0
        totals[index] = 0.0
        while node < len(state.parent):
            leaf_count = 1 if node else leaf_counts[index]
            if node and state.n_children[node]:
                parent = state.parent[node]
                leaf_count += state.backpointers[state.backpointer_starts[node] + state.remaining_leaves[parent]]
                state.remaining_leaves[parent] -= leaf_count - 1
            state.assigned_leaves[node] = leaf_count
            state.remaining_leaves[node] = leaf_count - state.n_children[node]
            totals[index] += node_values[node] * (leaf_count > 1)
            node += 1 if leaf_count > 1 else state.subtree_size[node]
