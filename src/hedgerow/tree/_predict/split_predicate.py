"""The meaning of a split: the branch that a value takes, for every split kind and every missing value rule.

`find_branch` evaluates a split for one row inside a kernel. `compute_level_branches` evaluates it for every level of
a categorical column in NumPy, so that ``tree_``, the explainers and the exporters compile nothing. `packing` translates
the same rules into a branchless form. A new split kind needs a case in each of the three.
"""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from hedgerow._jit.decorators import generic, inline, subroutine, variant
from hedgerow._jit.types import CachedType
from hedgerow._jit.typing import Array, Floats, Int32s, Int64s, Record, Records
from hedgerow._table.tables import SparseTable, Table, read_strided_rows
from hedgerow._utils.sorting import find_upper_bound
from hedgerow.tree._format import LAST_BRANCH, LEVEL_ORDER, LEVEL_SET, MULTIWAY, THRESHOLD, RaggedArray, Tree
from hedgerow.tree._nodes import Nodes

UNROUTED = -1  # no single branch takes the row, so the split's NO_BRANCH or EVERY_BRANCH rule applies
NO_SPLIT = -1  # the split index of a leaf


@dataclass(slots=True, kw_only=True)
class RoutingTable(CachedType):
    """A tree with explicit child indices, for kernels that traverse it one row at a time."""

    split_indices: Int32s  # (n_nodes,), the index in `splits`, or NO_SPLIT
    splits: Records
    first_child: Int64s  # (n_splits + 1,), offsets into `children`
    children: Int32s  # (n_nodes,), node indices; the last item is the root
    level_sets: RaggedArray
    orderings: RaggedArray
    surrogates: Records
    first_surrogate: Int64s  # (n_splits + 1,), offsets into `surrogates`
    weight: Floats  # (n_nodes,), the training weight

    @classmethod
    def from_nodes(cls, nodes: Nodes) -> Self:
        tree = nodes.tree
        n_splits = len(tree.splits)
        split_indices = nodes.interleave_items(np.arange(n_splits, dtype=np.int32), np.int32(NO_SPLIT))
        first_child = np.append(0, np.cumsum(tree.n_branches, dtype=np.int64))
        children = np.zeros(len(nodes), np.int32)
        parent_splits = split_indices[nodes.parent[1:]]
        children[first_child[parent_splits] + nodes.branch[1:]] = np.arange(1, len(nodes))
        surrogate_counts = np.bincount(tree.surrogates["split"], minlength=n_splits)
        return cls(
            split_indices=split_indices,
            splits=tree.splits,
            first_child=first_child,
            children=children,
            level_sets=tree.level_sets,
            orderings=tree.orderings,
            surrogates=tree.surrogates,
            first_surrogate=np.append(0, np.cumsum(surrogate_counts, dtype=np.int64)),
            weight=nodes.weight,
        )


@dataclass(slots=True)
class DenseRowValues(CachedType):
    """Rows of a dense table. A value is at ``row * row_stride + column * column_stride``."""

    values: Array
    row_stride: int
    column_stride: int


@dataclass(slots=True)
class SparseRowValues(CachedType):
    """Rows of a sparse table in CSR format. Each row's `columns` are sorted."""

    starts: Int64s
    columns: Int32s
    values: Floats


type RowValues = DenseRowValues | SparseRowValues


def make_row_values(table: Table, start: int, stop: int, allows_float32: bool = False) -> RowValues:
    """Return the rows of `table` from `start` to `stop`, in the form that `get_row_value` reads."""
    if isinstance(table, SparseTable):
        return SparseRowValues(*table.read_rows(start, stop))
    return DenseRowValues(*read_strided_rows(table, start, stop, allows_float32))


@generic
def get_row_value(row_values: Any, row: int, column: int) -> float:
    """Return the value at `row` and `column` of `row_values`. This default body reads `DenseRowValues`."""
    return row_values.values[row * row_values.row_stride + column * row_values.column_stride]


@variant(get_row_value, SparseRowValues)
def _get_sparse_row_value(row_values: SparseRowValues, row: int, column: int) -> float:
    start = row_values.starts[row]
    index = start + find_upper_bound(row_values.columns, start, row_values.starts[row + 1], column) - 1
    return row_values.values[index] if index >= start and row_values.columns[index] == column else 0.0


@inline
def get_children(routes: RoutingTable, split_index: int) -> Int32s:
    """Return the node indices of the children of the split `split_index`."""
    return routes.children[routes.first_child[split_index] : routes.first_child[split_index + 1]]


@inline
def get_missing_branch(missing: int, n_branches: int) -> int:
    """Return the branch that the rule `missing` selects among `n_branches`, or UNROUTED. Python may call it too."""
    return UNROUTED if missing > LAST_BRANCH else missing * (n_branches - 1)


@inline
def find_branch(routes: RoutingTable, split_index: int, row_values: RowValues, row: int) -> int:
    """Return the branch that `row` of `row_values` takes at the split `split_index`, or UNROUTED."""
    split = routes.splits[split_index]
    value = get_row_value(row_values, row, split.column)
    if value == value and split.kind == THRESHOLD:
        return int(value > split.threshold)
    if value == value and split.kind == MULTIWAY:
        return int(value)
    return _find_branch_slow_path(routes, split_index, row_values, row, value)


@subroutine
def _find_branch_slow_path(
    routes: RoutingTable, split_index: int, row_values: RowValues, row: int, value: float
) -> int:
    """Complete `find_branch` for a LEVEL_ORDER or LEVEL_SET split, or for a missing `value`."""
    split = routes.splits[split_index]
    surrogate_start = routes.first_surrogate[split_index]
    surrogate_stop = routes.first_surrogate[split_index + 1]
    if value == value:
        if split.kind == LEVEL_ORDER:
            rank = routes.orderings.items[routes.orderings.starts[split.operand] + int(value) + 1]
            return int(rank > split.threshold)
        if _is_in_level_set(routes.level_sets, split.operand, value):
            return 1 - split.missing % 2
        if surrogate_start == surrogate_stop or _is_in_level_set(routes.level_sets, split.operand + 1, value):
            return split.missing % 2
    for surrogate_index in range(surrogate_start, surrogate_stop):
        surrogate = routes.surrogates[surrogate_index]
        branch = find_surrogate_branch(surrogate, routes.level_sets, get_row_value(row_values, row, surrogate.column))
        if branch != UNROUTED:
            return branch
    return get_missing_branch(split.missing, len(get_children(routes, split_index)))


@inline
def find_surrogate_branch(surrogate: Record, level_sets: RaggedArray, value: float) -> int:
    """Return the branch to which `surrogate` sends `value`, or UNROUTED."""
    if value != value:
        return UNROUTED
    if surrogate.kind == THRESHOLD:
        return surrogate.branch ^ int(value > surrogate.threshold)
    if _is_in_level_set(level_sets, surrogate.operand, value):
        return 1 - surrogate.branch
    return int(surrogate.branch) if _is_in_level_set(level_sets, surrogate.operand + 1, value) else UNROUTED


@subroutine
def _is_in_level_set(level_sets: RaggedArray, set_index: int, code: float) -> bool:
    return contains_code(level_sets.items, level_sets.starts[set_index], level_sets.starts[set_index + 1], code)


@inline
def contains_code(sorted_codes: Int32s, start: int, stop: int, code: float) -> bool:
    """Return whether `code` is in ``sorted_codes[start:stop]``."""
    n_at_most = find_upper_bound(sorted_codes, start, stop, code)
    return n_at_most > 0 and sorted_codes[start + n_at_most - 1] == code


def get_base_branch(split: Record) -> int:
    """Return the branch of the values <= threshold or, for a LEVEL_SET, of the levels outside the set `operand`.

    `split` is a SPLIT or a SURROGATE record.
    """
    if "branch" in split.dtype.fields:
        return int(split["branch"])
    return int(split["missing"]) % 2 if split["kind"] == LEVEL_SET else 0


def compute_level_branches(tree: Tree, split: Record, n_levels: int, routes_all_levels: bool) -> Array:
    """Return the branch that each of `n_levels` levels takes at `split`, a SPLIT or SURROGATE record of `tree`.

    Unless `routes_all_levels`, a level that is in neither of the two sets of a LEVEL_SET gets UNROUTED.
    """
    kind = int(split["kind"])
    operand = int(split["operand"])
    if kind == MULTIWAY:
        return np.arange(n_levels)
    base_branch = get_base_branch(split)
    if kind == LEVEL_SET:
        branches = np.full(n_levels, base_branch if routes_all_levels else UNROUTED)
        if not routes_all_levels:
            branches[tree.level_sets[operand + 1]] = base_branch
        branches[tree.level_sets[operand]] = 1 - base_branch
        return branches
    ranks = tree.orderings[operand][1:] if kind == LEVEL_ORDER else np.arange(n_levels)
    return (ranks > split["threshold"]).astype(np.int8) ^ base_branch
