"""Row-by-row traversal of a tree that may divide a row among branches, stop it at a split, or use surrogates."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from hedgerow._jit.decorators import inline, kernel
from hedgerow._jit.typing import Array, Bools, Floats, Int32s
from hedgerow._parallel.thread_pool import ThreadPool, split_range
from hedgerow._table.tables import SparseTable, Table, slice_rows
from hedgerow.tree._format import NO_BRANCH
from hedgerow.tree._nodes import Nodes
from hedgerow.tree._predict.split_predicate import (
    NO_SPLIT,
    UNROUTED,
    RoutingTable,
    RowValues,
    find_branch,
    get_children,
    make_row_values,
)

_MAX_BLOCK_ROW_COUNT = 2**14
_MAX_BLOCK_VALUE_COUNT = 2**18  # of a dense table


@dataclass(slots=True)
class LeafAssignments:
    """Parallel arrays which state that the fraction ``fractions[i]`` of row ``rows[i]`` ends at ``nodes[i]``."""

    rows: Int32s
    nodes: Int32s
    fractions: Floats


def compute_node_values(nodes: Nodes, is_smoothed: bool) -> Floats:
    """Return the values predicted for a row that ends at each of `nodes`, with Laplace smoothing if `is_smoothed`."""
    if not is_smoothed:
        return nodes.value
    weight = np.where(nodes.weight > 0, nodes.weight, nodes.weight[nodes.parent])[:, None]
    return (nodes.value * weight + 1) / (weight + nodes.value.shape[1])


class FractionalPredictor:
    """Predicts with one tree, under any missing value rule. It is thread-safe."""

    def __init__(self, nodes: Nodes, is_smoothed: bool = False) -> None:
        self._nodes = nodes
        self._routes = RoutingTable.from_nodes(nodes)
        self._is_smoothed = is_smoothed
        self._work_per_row = 20 * np.log2(len(nodes) + 1)  # in nanoseconds

    @cached_property
    def values(self) -> Floats:
        """The values that each node predicts."""
        return compute_node_values(self._nodes, self._is_smoothed)

    def assign_leaves(
        self, table: Table, row_mask: Bools | None = None, divide_rows: bool = True
    ) -> Iterator[LeafAssignments]:
        """Yield the assignments of the rows of `table` that `row_mask` selects, one block of rows at a time.

        If `divide_rows` is False, a row that a split would divide takes only the branch with the most training weight.
        """
        block_size = _MAX_BLOCK_ROW_COUNT
        if not isinstance(table, SparseTable):
            block_size = min(block_size, _MAX_BLOCK_VALUE_COUNT // table.shape[1] + 1)
        for start, stop in split_range(table.shape[0], block_size):
            row_values = make_row_values(table, start, stop)
            capacity = 2 * (stop - start) + 64
            rows = np.arange(stop - start) if row_mask is None else np.flatnonzero(row_mask[start:stop])
            while len(rows):
                buffer = LeafAssignments(np.empty(capacity, np.int32), np.empty(capacity, np.int32), np.empty(capacity))
                n_rows, count = _traverse_rows(self._routes, row_values, rows, divide_rows, buffer)
                yield LeafAssignments(buffer.rows[:count] + start, buffer.nodes[:count], buffer.fractions[:count])
                rows = rows[n_rows:]
                if n_rows < 64 and capacity < 8 * len(self._nodes):
                    capacity *= 8

    def add_values(self, table: Table, sums: Floats, n_jobs: int | None) -> None:
        """Add the predicted values of the rows of `table` to `sums`."""
        values = self.values

        def add_range(row_range: tuple[int, int]) -> None:
            start, stop = row_range
            for assignments in self.assign_leaves(slice_rows(table, start, stop)):
                _add_assigned_values(assignments, values.ravel(), values.shape[1], sums[start:stop].ravel())

        pool = ThreadPool(n_jobs, len(sums) * self._work_per_row)
        pool.map(add_range, split_range(len(sums), _MAX_BLOCK_ROW_COUNT))

    def find_leaves(self, table: Table, n_jobs: int | None) -> Int32s:
        """Return the node at which each row of `table` ends if it is never divided, with shape (n_rows, 1)."""
        blocks = self.assign_leaves(table, divide_rows=False)
        return np.concatenate([assignments.nodes for assignments in blocks])[:, None]


@kernel
def _traverse_rows(
    routes: RoutingTable, row_values: RowValues, rows: Array, divide_rows: bool, buffer: LeafAssignments
) -> tuple[int, int]:
    """Write the assignments of `rows` to `buffer`. Return the number of rows that fit, and of their assignments.

    The fractions of the current row that have not yet reached a leaf are queued in `buffer`, after the finished ones.
    """
    n_finished = 0
    for row_index in range(len(rows)):
        row_start = n_finished
        queue_stop = n_finished + 1
        if row_start == len(buffer.nodes):
            return row_index, row_start
        buffer.nodes[row_start] = 0
        buffer.fractions[row_start] = 1.0
        while n_finished < queue_stop:
            node = buffer.nodes[n_finished]
            branch = 0
            while routes.split_indices[node] != NO_SPLIT:
                branch = find_branch(routes, routes.split_indices[node], row_values, rows[row_index])
                if branch == UNROUTED:
                    break
                node = routes.children[routes.first_child[routes.split_indices[node]] + branch]
            if branch != UNROUTED or routes.splits[routes.split_indices[node]].missing == NO_BRANCH:
                buffer.rows[n_finished] = rows[row_index]
                buffer.nodes[n_finished] = node
                n_finished += 1
                continue

            # The heaviest child replaces the current entry, and the other children join the queue.
            children = get_children(routes, routes.split_indices[node])
            fraction = buffer.fractions[n_finished]
            n_divided_branches = len(children) if divide_rows else 0
            if queue_stop + n_divided_branches > len(buffer.nodes):
                return row_index, row_start
            heaviest_child = _find_heaviest_child(routes, children)
            buffer.nodes[n_finished] = heaviest_child
            for branch in range(n_divided_branches):
                child = children[branch]
                if child == heaviest_child:
                    buffer.fractions[n_finished] = fraction * (routes.weight[child] / routes.weight[node])
                elif routes.weight[child] > 0:
                    buffer.nodes[queue_stop] = child
                    buffer.fractions[queue_stop] = fraction * (routes.weight[child] / routes.weight[node])
                    queue_stop += 1
    return len(rows), n_finished


@inline
def _find_heaviest_child(routes: RoutingTable, children: Int32s) -> int:
    """Return the first of `children` that has the most training weight, ignoring rounding error."""
    heaviest_child = children[0]
    for branch in range(1, len(children)):
        if routes.weight[children[branch]] > routes.weight[heaviest_child] * (1 + 1e-12):
            heaviest_child = children[branch]
    return heaviest_child


@kernel
def _add_assigned_values(assignments: LeafAssignments, values: Floats, width: int, sums: Floats) -> None:
    """For each of `assignments`, add its fraction of its node's `width` `values` to its row of `sums`."""
    for index in range(len(assignments.rows)):
        row_sums = sums[assignments.rows[index] * width :]
        node_values = values[assignments.nodes[index] * width :]
        fraction = assignments.fractions[index]
        for item in range(width):
            row_sums[item] += fraction * node_values[item]
