"""TreeSHAP: exact Shapley values of a sum of trees, in time linear in their size.

At a split on a column outside the coalition, a row takes every branch in proportion to the training weights (Lundberg
et al., 2020). Along the path to a leaf of value v, let o_j be the fraction of the row that passes column j's splits
(the "one fraction"), and z_j the fraction of the training weight that does (the "zero fraction"). As the Shapley
weights are Beta integrals, the leaf contributes to column i

    v (o_i - z_i) times the integral from 0 to 1 of the product over j != i of f_j(t),   f_j = z_j + (o_j - z_j) t.

The integrand is a polynomial, so Gauss-Legendre quadrature is exact with half as many points as the path has columns.
On descent, each point carries the product of all the f_j. On ascent, it carries G, the sum of v times that product over
the leaves below. An edge contributes G (o - z) / f to its column, minus the same for that column's previous edge on the
path. Eight rows are processed together, one in each SIMD lane.

The interaction value of columns i and j is half of the same integral with (o_i - z_i) (o_j - z_j) in place of both f_i
and f_j. So an edge of column i adds its integrand, times (o_j - z_j) / f_j, to the pair (i, j) for each other column j
on the path above it. Each pair of edges is counted once, at the deeper one.
"""

import math
from dataclasses import dataclass
from functools import cache, partial

import numpy as np

from hedgerow._analysis.additive_model import MergedTrees
from hedgerow._analysis.edges import list_edges
from hedgerow._jit.decorators import inline, kernel
from hedgerow._jit.intrinsics import load_acquire
from hedgerow._jit.simd import VECTOR_WIDTH, load, splat, store, where
from hedgerow._jit.typing import Floats, Int32s, Int64s, Record, Records
from hedgerow._parallel.thread_pool import ThreadPool, split_range
from hedgerow._table.tables import Table
from hedgerow.tree._predict.split_predicate import UNROUTED, RoutingTable, RowValues, find_branch, make_row_values

_MIN_ZERO_FRACTION = 1e-30  # replaces z = 0, so that f is never 0
_NO_COLUMN = -1
_MAX_TASK_VALUE_COUNT = 2**18
_MAX_TASK_WORK = 2e7  # in nanoseconds


@dataclass(slots=True, kw_only=True)
class _TreeShapState:
    """The inputs and buffers of one thread.

    Most buffers are indexed by the depth of an edge on the current path. Depth 0 holds the neutral values that stand
    for the previous edge of a column that has none.
    """

    routes: RoutingTable
    edges: Records
    quadrature_points: Floats  # the rule with n points starts at n * max_points
    quadrature_weights: Floats
    max_points: int
    path_edges: Int32s  # (depth,), indices into `edges`
    evaluated_splits: Int32s  # (depth,), the split whose results are in `branches`
    branches: Floats  # (depth, lane)
    one_fractions: Floats  # (depth, lane), o
    zero_fractions: Floats  # (depth,), z
    products: Floats  # (depth, point, lane), the product of the f_j
    inverse_factors: Floats  # (depth, point, lane), 1 / f
    log_derivatives: Floats  # (depth, point, lane), (o - z) / f
    subtree_sums: Floats  # (depth, point, lane), G
    contributions: Floats  # (column, lane)
    cancel_flag: Int64s
    # The next two are for interaction values.
    path_columns: Int32s  # (depth,), the edge's column, or _NO_COLUMN if a deeper edge on the path has the same one
    pair_sums: Floats  # (deeper edge's column, other column, lane); empty if only SHAP values are computed


class TreeShap:
    """Computes the SHAP values of value `item` of `trees`, for tables of `n_columns` columns. It is thread-safe."""

    def __init__(self, trees: MergedTrees, item: int, n_columns: int) -> None:
        end_values = trees.compute_end_values(item)
        self._routes = trees.routes
        self._edges, _ = list_edges(trees, end_values, trees.find_nonzero_subtrees(end_values))
        self._n_depths = int(self._edges["depth"].max(initial=0)) + 1
        column_depths = np.zeros(n_columns, np.int32)
        path_edges, path_column_counts = np.zeros((2, self._n_depths), np.int32)
        _link_repeated_columns(self._edges, column_depths, path_edges, path_column_counts)
        self._max_points = int(self._edges["n_points"].max(initial=1))

        nodes = trees.nodes
        weighted_leaf_values = np.where(nodes.tree.is_split, 0.0, end_values * nodes.weight)
        root_weights = np.repeat(nodes.weight[trees.roots], nodes.size[trees.roots])
        self.expected_value = float(np.sum(weighted_leaf_values[1:] / root_weights))

    def write_contributions(self, table: Table, contributions: Floats, n_jobs: int | None) -> None:
        """Write the SHAP values of the rows of `table` to `contributions`, which has the same shape.

        If its shape is (n_rows, n_columns, n_columns) instead, write the interaction values.
        """
        n_rows, n_columns = table.shape
        row_shape = contributions.shape[1:]
        pair_count = n_columns**2 if len(row_shape) == 2 else 0
        work_per_row = len(self._edges) * (3 + self._max_points) * (2 if pair_count else 1) + pair_count
        pool = ThreadPool(n_jobs, n_rows * work_per_row)

        def explain_range(row_range: tuple[int, int], state: _TreeShapState) -> None:
            start, stop = row_range
            output = np.empty((stop - start, *row_shape))
            _compute_contributions(state, make_row_values(table, start, stop), stop - start, output.ravel())
            contributions[start:stop] = output

        row_limit = min(
            _MAX_TASK_VALUE_COUNT / math.prod(row_shape), _MAX_TASK_WORK / (work_per_row + 1), n_rows / pool.size
        )
        rows_per_task = int(row_limit // VECTOR_WIDTH + 1) * VECTOR_WIDTH
        allocate_state = partial(self._allocate_state, n_columns, pair_count, pool.cancel_flag)
        pool.map(explain_range, split_range(n_rows, rows_per_task), scratch=allocate_state)

    def _allocate_state(self, n_columns: int, pair_count: int, cancel_flag: Int64s) -> _TreeShapState:
        n_depths = self._n_depths
        points, weights = _compute_quadrature_rules(self._max_points)
        point_buffers = np.empty((4, n_depths * self._max_points * VECTOR_WIDTH))
        return _TreeShapState(
            routes=self._routes,
            edges=self._edges,
            quadrature_points=points,
            quadrature_weights=weights,
            max_points=self._max_points,
            path_edges=np.empty(n_depths, np.int32),
            evaluated_splits=np.empty(n_depths, np.int32),
            branches=np.zeros(n_depths * VECTOR_WIDTH),
            one_fractions=np.ones(n_depths * VECTOR_WIDTH),
            zero_fractions=np.ones(n_depths),
            products=point_buffers[0],
            inverse_factors=point_buffers[1],
            log_derivatives=point_buffers[2],
            subtree_sums=point_buffers[3],
            contributions=np.zeros(n_columns * VECTOR_WIDTH),
            cancel_flag=cancel_flag,
            path_columns=np.empty(n_depths, np.int32),
            pair_sums=np.zeros(pair_count * VECTOR_WIDTH),
        )


@cache
def _compute_quadrature_rules(max_points: int) -> tuple[Floats, Floats]:
    """Return the points and weights of the Gauss-Legendre rules on [0, 1] with up to `max_points` points."""
    points, weights = np.zeros((2, max_points + 1, max_points))
    for n_points in range(1, max_points + 1):
        points[n_points, :n_points], weights[n_points, :n_points] = np.polynomial.legendre.leggauss(n_points)
    return (points.ravel() + 1) / 2, weights.ravel() / 2


@kernel
def _link_repeated_columns(
    edges: Records, column_depths: Int32s, path_edges: Int32s, path_column_counts: Int32s
) -> None:
    """Write the fields `previous_depth` and `n_points` of `edges`.

    The other arguments are zeroed scratch arrays. They hold the depth of each column's last edge on the current path,
    the edge at each depth, and the number of distinct columns down to each depth.
    """
    depth = 0
    for edge_index in range(len(edges)):
        edge = edges[edge_index]
        while depth >= edge.depth:
            popped_edge = edges[path_edges[depth]]
            column_depths[popped_edge.column] = popped_edge.previous_depth
            depth -= 1
        depth += 1
        edge.previous_depth = column_depths[edge.column]
        column_depths[edge.column] = depth
        path_edges[depth] = edge_index
        n_path_columns = path_column_counts[depth - 1] + (edge.previous_depth == 0)
        path_column_counts[depth] = n_path_columns
        # Beyond 64 columns, the error with 4 sqrt(n) points is already below the rounding error.
        n_points = min((n_path_columns + 1) // 2, int(4 * np.sqrt(n_path_columns)) + 1)
        root_edge = edges[path_edges[1]]
        root_edge.n_points = max(root_edge.n_points, n_points)


@kernel
def _compute_contributions(state: _TreeShapState, row_values: RowValues, n_rows: int, output: Floats) -> None:
    """Write the SHAP or interaction values of the first `n_rows` rows of `row_values` to the row-major `output`."""
    edges = state.edges
    n_columns = len(state.contributions) // VECTOR_WIDTH
    has_pairs = len(state.pair_sums) > 0
    for index in range(state.max_points * VECTOR_WIDTH):
        state.inverse_factors[index] = 1.0
        state.log_derivatives[index] = 0.0
    for first_row in range(0, n_rows, VECTOR_WIDTH):
        depth = 0
        n_points = 0
        n_lanes = min(VECTOR_WIDTH, n_rows - first_row)
        for index in range(len(state.evaluated_splits)):
            state.evaluated_splits[index] = -1
        for edge_index in range(len(edges) + 1):  # the extra iteration ascends from the last leaf
            while depth >= (edges[edge_index].depth if edge_index < len(edges) else 1):
                _ascend_edge(state, edges[state.path_edges[depth]], n_points)
                if has_pairs:
                    _add_pair_sums(state, edges[state.path_edges[depth]], n_points)
                depth -= 1
            if edge_index == len(edges):
                break
            edge = edges[edge_index]
            depth += 1
            if depth == 1:
                n_points = edge.n_points
                for point in range(n_points):
                    weight = state.quadrature_weights[n_points * state.max_points + point]
                    store(state.products, point * VECTOR_WIDTH, weight)
                    store(state.subtree_sums, point * VECTOR_WIDTH, 0.0)
            if state.evaluated_splits[depth] != edge.split:
                state.evaluated_splits[depth] = edge.split
                for lane in range(n_lanes):
                    branch = find_branch(state.routes, edge.split, row_values, first_row + lane)
                    state.branches[depth * VECTOR_WIDTH + lane] = branch
            state.path_edges[depth] = edge_index
            _descend_edge(state, edge, n_points)
            if has_pairs:
                state.path_columns[edge.previous_depth] = _NO_COLUMN
                state.path_columns[depth] = edge.column
        if has_pairs:
            _write_interactions(state, n_lanes, output[first_row * n_columns * n_columns :])
        else:
            for column in range(n_columns):
                for lane in range(n_lanes):
                    output[(first_row + lane) * n_columns + column] = state.contributions[column * VECTOR_WIDTH + lane]
        for column in range(n_columns):
            store(state.contributions, column * VECTOR_WIDTH, 0.0)
        if load_acquire(state.cancel_flag, 0):
            return


@inline
def _descend_edge(state: _TreeShapState, edge: Record, n_points: int) -> None:
    """Write the buffers of `state` at the depth of `edge`, for `n_points` quadrature points."""
    branches = load(state.branches, edge.depth * VECTOR_WIDTH)
    stride = state.max_points * VECTOR_WIDTH
    unrouted_fraction = where(branches == UNROUTED, splat(edge.unrouted_fraction), 0.0)
    row_fraction = where(branches == edge.branch, 1.0, unrouted_fraction)
    one_fraction = load(state.one_fractions, edge.previous_depth * VECTOR_WIDTH) * row_fraction
    zero_fraction = state.zero_fractions[edge.previous_depth] * edge.weight_fraction
    store(state.one_fractions, edge.depth * VECTOR_WIDTH, one_fraction)
    zero_fraction = max(zero_fraction, _MIN_ZERO_FRACTION)
    state.zero_fractions[edge.depth] = zero_fraction
    current = edge.depth * stride
    previous = edge.previous_depth * stride
    points = state.quadrature_points[n_points * state.max_points :]
    products = state.products
    inverse_factors = state.inverse_factors
    log_derivatives = state.log_derivatives
    subtree_sums = state.subtree_sums
    value = edge.value
    for point in range(n_points):
        offset = point * VECTOR_WIDTH
        factor = (one_fraction - zero_fraction) * points[point] + zero_fraction
        # This factor replaces that of the column's previous edge.
        product = load(products, current - stride + offset) * (factor * load(inverse_factors, previous + offset))
        inverse_factor = 1.0 / factor
        store(products, current + offset, product)
        store(inverse_factors, current + offset, inverse_factor)
        store(log_derivatives, current + offset, (one_fraction - zero_fraction) * inverse_factor)
        store(subtree_sums, current + offset, product * value)


@inline
def _ascend_edge(state: _TreeShapState, edge: Record, n_points: int) -> None:
    """Add the contribution of `edge` to ``state.contributions``, and its ``state.subtree_sums`` to its parent's."""
    stride = state.max_points * VECTOR_WIDTH
    log_derivatives = state.log_derivatives
    subtree_sums = state.subtree_sums
    current = edge.depth * stride
    previous = edge.previous_depth * stride
    contribution = splat(0.0)
    for offset in range(0, n_points * VECTOR_WIDTH, VECTOR_WIDTH):
        subtree_sum = load(subtree_sums, current + offset)
        difference = load(log_derivatives, current + offset) - load(log_derivatives, previous + offset)
        contribution += subtree_sum * difference
        store(subtree_sums, current - stride + offset, load(subtree_sums, current - stride + offset) + subtree_sum)
    column_offset = edge.column * VECTOR_WIDTH
    store(state.contributions, column_offset, load(state.contributions, column_offset) + contribution)


@inline
def _add_pair_sums(state: _TreeShapState, edge: Record, n_points: int) -> None:
    """Add the terms of `edge` to ``state.pair_sums``. It follows `_ascend_edge`, and overwrites the edge's G."""
    stride = state.max_points * VECTOR_WIDTH
    log_derivatives = state.log_derivatives
    integrands = state.subtree_sums[edge.depth * stride :]
    current = edge.depth * stride
    previous = edge.previous_depth * stride
    for offset in range(0, n_points * VECTOR_WIDTH, VECTOR_WIDTH):
        difference = load(log_derivatives, current + offset) - load(log_derivatives, previous + offset)
        store(integrands, offset, load(integrands, offset) * difference)
    pair_sums = state.pair_sums[edge.column * len(state.contributions) :]
    path_columns = state.path_columns
    for depth in range(1, edge.depth):
        column = path_columns[depth]
        if column == _NO_COLUMN:
            continue
        pair_sum = load(pair_sums, column * VECTOR_WIDTH)
        for offset in range(0, n_points * VECTOR_WIDTH, VECTOR_WIDTH):
            pair_sum += load(integrands, offset) * load(log_derivatives, depth * stride + offset)
        store(pair_sums, column * VECTOR_WIDTH, pair_sum)
    path_columns[edge.previous_depth] = edge.column


@inline
def _write_interactions(state: _TreeShapState, n_lanes: int, output: Floats) -> None:
    """Write a symmetric matrix for each of `n_lanes` rows to `output`, and reset ``state.pair_sums`` to zero.

    The diagonal gets the rest of each column's SHAP value, which is subtracted in ``state.contributions``.
    """
    pair_sums = state.pair_sums
    contributions = state.contributions
    n_columns = len(contributions) // VECTOR_WIDTH
    matrix_size = n_columns * n_columns
    for first in range(n_columns):
        for second in range(first + 1, n_columns):
            upper = first * n_columns + second
            lower = second * n_columns + first
            interactions = (load(pair_sums, upper * VECTOR_WIDTH) + load(pair_sums, lower * VECTOR_WIDTH)) * 0.5
            store(contributions, first * VECTOR_WIDTH, load(contributions, first * VECTOR_WIDTH) - interactions)
            store(contributions, second * VECTOR_WIDTH, load(contributions, second * VECTOR_WIDTH) - interactions)
            store(pair_sums, upper * VECTOR_WIDTH, interactions)
            for lane in range(n_lanes):
                output[lane * matrix_size + upper] = pair_sums[upper * VECTOR_WIDTH + lane]
                output[lane * matrix_size + lower] = pair_sums[upper * VECTOR_WIDTH + lane]
            store(pair_sums, upper * VECTOR_WIDTH, 0.0)
            store(pair_sums, lower * VECTOR_WIDTH, 0.0)
        for lane in range(n_lanes):
            output[lane * matrix_size + first * (n_columns + 1)] = contributions[first * VECTOR_WIDTH + lane]
