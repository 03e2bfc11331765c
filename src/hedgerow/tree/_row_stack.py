"""A stack of weighted row sets, for a depth-first traversal in which a missing value takes a fraction of every branch.

A node's rows are contiguous in one long array. They are partitioned by branch in place, with the unrouted rows last.
A child that gets no fraction of the unrouted rows uses its rows where they are. Any other child gets a merged copy,
above all the rows that are still in use.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np

from hedgerow._jit.decorators import inline, subroutine
from hedgerow._jit.simd import VECTOR_WIDTH
from hedgerow._jit.typing import Floats, Int32s, Records

_ROW_SET = np.dtype(
    [
        ("shared_fraction", "f8"),
        ("tag", "i8"),  # the caller's identifier of the set
        ("start", "i8"),  # rows[start:stop] have their full weights
        ("stop", "i8"),
        ("shared_start", "i8"),  # rows[shared_start:shared_stop] have `shared_fraction` of their weights
        ("shared_stop", "i8"),
        ("top", "i8"),  # the first free index of the rows, when the set was pushed
    ]
)


@dataclass(slots=True, kw_only=True)
class RowStack:
    """The pending row sets of a traversal, and the current one, which `pop_rows` removed last."""

    rows: Int32s  # ascending within each set
    weights: Floats
    pending: Records
    n_pending: int = 0
    n_rows: int  # of the root

    # The current set.
    tag: int = 0  # its tag
    start: int = 0
    stop: int = 0
    top: int = 0  # the first free index of `rows`
    branches: Int32s  # the caller writes each row's branch here, or -1 for an unrouted row

    scratch_rows: Int32s
    scratch_weights: Floats
    branch_offsets: Int32s  # for each branch, and then for the unrouted rows
    branch_weights: Floats  # likewise

    @classmethod
    def allocate(cls, weights: Floats, max_branches: int, max_pending: int, capacity_factor: int) -> Self:
        """Allocate a stack with capacity for `capacity_factor` copies of the rows whose `weights` are not zero."""
        rows = np.flatnonzero(weights)
        n_rows = len(rows)
        stack = cls(
            rows=np.zeros(capacity_factor * n_rows + VECTOR_WIDTH, np.int32),
            weights=np.empty(capacity_factor * n_rows),
            pending=np.empty(max_pending, _ROW_SET),
            n_rows=n_rows,
            branches=np.empty(n_rows, np.int32),
            scratch_rows=np.empty(n_rows, np.int32),
            scratch_weights=np.empty(n_rows),
            branch_offsets=np.empty(max_branches + 1, np.int32),
            branch_weights=np.empty(max_branches + 1),
        )
        stack.rows[:n_rows] = rows
        stack.weights[:n_rows] = weights[rows]
        return stack


def retry_with_more_capacity[Result](function: Callable[[int], Result]) -> Result:
    """Call `function` with increasing capacity factors until it raises no OverflowError, and return its result.

    Kernels cannot allocate, so they raise OverflowError when an array is full.
    """
    capacity_factor = 16
    while True:
        try:
            return function(capacity_factor)
        except OverflowError:
            capacity_factor *= 8


@inline
def push_rows(
    stack: RowStack, tag: int, start: int, stop: int, shared_start: int, shared_stop: int, shared_fraction: float
) -> None:
    """Push the rows from `start` to `stop`, with `shared_fraction` of those from `shared_start` to `shared_stop`."""
    if stack.n_pending == len(stack.pending):
        raise OverflowError
    row_set = stack.pending[stack.n_pending]
    row_set.tag = tag
    row_set.start = start
    row_set.stop = stop
    row_set.shared_start = shared_start
    row_set.shared_stop = shared_stop
    row_set.shared_fraction = shared_fraction
    row_set.top = max(stack.top, stack.n_rows)
    stack.n_pending += 1


@subroutine
def pop_rows(stack: RowStack) -> None:
    """Make the last pending set the current one. If it has shared rows, merge them with its own at the top."""
    stack.n_pending -= 1
    row_set = stack.pending[stack.n_pending]
    rows = stack.rows
    weights = stack.weights
    stack.tag = row_set.tag
    stack.start = row_set.start
    stack.stop = row_set.stop
    stack.top = row_set.top
    if row_set.shared_start == row_set.shared_stop or row_set.shared_fraction == 0:
        return
    index = row_set.start
    shared_index = row_set.shared_start
    top = row_set.top
    if top + (row_set.stop - index) + (row_set.shared_stop - shared_index) > len(weights):
        raise OverflowError
    while index < row_set.stop or shared_index < row_set.shared_stop:
        if shared_index == row_set.shared_stop or (index < row_set.stop and rows[index] < rows[shared_index]):
            rows[top] = rows[index]
            weights[top] = weights[index]
            index += 1
        else:
            rows[top] = rows[shared_index]
            weights[top] = weights[shared_index] * row_set.shared_fraction
            shared_index += 1
        top += 1
    stack.start = row_set.top
    stack.stop = top
    stack.top = top


@subroutine
def partition_rows(stack: RowStack, n_branches: int, first_tag: int, skips_empty: bool) -> None:
    """Partition the current set by its rows' branches, and push a set for each of the `n_branches`.

    The sets are popped in order of branch, and have consecutive tags from `first_tag` on. Each shares the unrouted rows
    in proportion to its weight. If `skips_empty`, a branch that gets no weight is not pushed.
    """
    start = stack.start
    size = stack.stop - start
    rows = stack.rows[start:]
    weights = stack.weights[start:]
    branches = stack.branches
    offsets = stack.branch_offsets
    branch_weights = stack.branch_weights
    scratch_rows = stack.scratch_rows
    scratch_weights = stack.scratch_weights
    for branch in range(n_branches + 1):
        offsets[branch] = 0
        branch_weights[branch] = 0.0
    for entry in range(size):
        branch = n_branches if branches[entry] < 0 else branches[entry]
        weight = weights[entry]
        branches[entry] = branch
        scratch_rows[entry] = rows[entry]
        scratch_weights[entry] = weight
        offsets[branch] += 1
        branch_weights[branch] += weight
    n_routed = 0
    routed_weight = 0.0
    for branch in range(n_branches):
        count = offsets[branch]
        offsets[branch] = n_routed
        n_routed += count
        routed_weight += branch_weights[branch]
    offsets[n_branches] = n_routed
    for entry in range(size):  # this advances each branch's offset from its start to its end
        branch = branches[entry]
        index = offsets[branch]
        rows[index] = scratch_rows[entry]
        weights[index] = scratch_weights[entry]
        offsets[branch] = index + 1
    for branch in range(n_branches - 1, -1, -1):
        fraction = branch_weights[branch] / routed_weight if routed_weight > 0 else 1 / n_branches
        if fraction > 0 or not skips_empty:
            branch_start = start + (offsets[branch - 1] if branch else 0)
            branch_stop = start + offsets[branch]
            push_rows(stack, first_tag + branch, branch_start, branch_stop, start + n_routed, start + size, fraction)
