"""Selects a traversal kernel for a table, and distributes the table's rows among threads."""

import copy
from collections.abc import Callable
from functools import cached_property, partial

import numpy as np

from hedgerow._jit.simd import BYTE_VECTOR_WIDTH
from hedgerow._jit.typing import Array, Floats, Int32s
from hedgerow._parallel.thread_pool import ThreadPool, split_range
from hedgerow._table.schema import Schema
from hedgerow._table.tables import MatrixTable, SparseTable, Table
from hedgerow.tree._format import Tree
from hedgerow.tree._predict.dense import DenseTraversal
from hedgerow.tree._predict.output import TraversalOutput
from hedgerow.tree._predict.packing import pack_forest
from hedgerow.tree._predict.sparse import SparseTraversal
from hedgerow.tree._predict.split_predicate import DenseRowValues, RowValues, make_row_values
from hedgerow.tree._predict.vectorized import MAX_NODE_COUNT, VectorizedForest, VectorizedTraversal

MAX_SKIPPED_TREE_COUNT = 16  # the number of bits in an item of `skipped`

_MIN_VECTORIZED_ROW_COUNT = 32
_MAX_TASK_VALUE_COUNT = 2**18  # of a dense table
_MAX_TASK_WORK = 1e8  # all estimates of work are in nanoseconds
_NO_SKIPPED_TREES = np.empty(0, np.uint16)
_NO_SUMS = np.empty(0)
_NO_LEAVES = np.empty(0, np.int32)

type _Traversal = DenseTraversal | SparseTraversal | VectorizedTraversal
type _Arguments = tuple[_Traversal, RowValues, TraversalOutput]


class Predictor:
    """Predicts with trees that have direct routing. It is thread-safe."""

    def __init__(self, trees: list[Tree], schema: Schema, n_groups: int = 1) -> None:
        """Tree t adds to group t mod `n_groups` of a row's sums. Multiclass boosting has one group for each class."""
        packed = pack_forest(trees, schema.n_levels, n_groups)
        self._packed = packed
        # The arguments that no thread is using, for one dense row and for one sparse row.
        self._single_row_arguments: tuple[list[_Arguments], list[_Arguments]] = [], []
        self._work_per_row = len(trees) * (2 * packed.balanced_depth + 5)
        self._vectorized_work_per_row = np.inf
        if max(len(tree.is_split) for tree in trees) <= MAX_NODE_COUNT and not len(packed.slow_splits):
            self._vectorized_work_per_row = (
                len(packed.nodes) / 120 + len(trees) * packed.value_width / 2 + 4 * len(packed.key_specs)
            )

    @cached_property
    def _vectorized(self) -> VectorizedForest:
        return VectorizedForest.from_packed(self._packed)

    def add_values(self, table: Table, sums: Floats, n_jobs: int | None, skipped: Array = _NO_SKIPPED_TREES) -> None:
        """Add every tree's leaf values for the rows of `table` to `sums`.

        If bit t of ``skipped[row]`` is set, tree t is skipped for that row.
        """
        if len(sums) == 1 and not len(skipped):
            self._add_single_row(table, sums[0])
        else:
            self._traverse_table(table, n_jobs, skipped, sums, _NO_LEAVES)

    def find_leaves(self, table: Table, n_jobs: int | None) -> Int32s:
        """Return the node index of the leaf that each row of `table` reaches, with shape (n_rows, n_trees)."""
        leaves = np.empty((table.shape[0], len(self._packed.roots)), np.int32)
        self._traverse_table(table, n_jobs, _NO_SKIPPED_TREES, _NO_SUMS, leaves)
        return leaves

    def _add_single_row(self, table: Table, sums: Floats) -> None:
        """Add the leaf values for the one row of `table` to `sums`. Buffers are reused, as allocation is slow."""
        unused_arguments = self._single_row_arguments[type(table) is SparseTable]
        try:
            traversal, rows, output = unused_arguments.pop()
        except IndexError:
            traversal = self._select_kernel(table, False)[0]()
            rows = copy.deepcopy(make_row_values(table, 0, 1))  # so that it shares no memory with the user's X
            output = TraversalOutput(1, _NO_SKIPPED_TREES, sums, _NO_LEAVES)
        if isinstance(rows, DenseRowValues):
            rows.values[:] = table.matrix if type(table) is MatrixTable else table.read_rows(0, 1)
        else:
            rows.starts, rows.columns, rows.values = table.read_rows(0, 1)
        output.sums = sums
        traversal.run(rows, output)  # type: ignore[arg-type]
        unused_arguments.append((traversal, rows, output))

    def _select_kernel(self, table: Table, has_skipped_trees: bool) -> tuple[Callable[[], _Traversal], float]:
        """Return the allocator of the fastest traversal for `table`, and the estimated work for each row."""
        packed = self._packed
        n_rows, n_columns = table.shape
        if isinstance(table, SparseTable):
            if packed.has_bitsets or len(packed.slow_splits):
                raise TypeError("This model splits on categorical columns, which a sparse matrix cannot hold.")
            return partial(SparseTraversal.allocate, packed, n_rows), 4 * self._work_per_row
        key_work = 2 * len(packed.key_specs) + n_columns / 2
        # The vectorized kernel takes as long for one row as for a full vector of rows.
        vectorized_work = self._vectorized_work_per_row * max(1, BYTE_VECTOR_WIDTH / n_rows)
        if not has_skipped_trees and n_rows >= _MIN_VECTORIZED_ROW_COUNT and vectorized_work < self._work_per_row:
            return partial(VectorizedTraversal.allocate, packed, self._vectorized), vectorized_work + key_work
        return partial(DenseTraversal.allocate, packed, n_rows), self._work_per_row + key_work

    def _traverse_table(self, table: Table, n_jobs: int | None, skipped: Array, sums: Floats, leaves: Int32s) -> None:
        """Traverse the trees with every row of `table`, and write to whichever of `sums` and `leaves` is not empty."""
        n_rows, n_columns = table.shape
        allocate_traversal, work_per_row = self._select_kernel(table, len(skipped) > 0)

        def traverse_range(row_range: tuple[int, int], traversal: _Traversal) -> None:
            start, stop = row_range
            output = TraversalOutput(
                stop - start, skipped[start:stop], sums[start:stop].ravel(), leaves[start:stop].ravel()
            )
            # For the other kernels, a copy in float64 costs too little to justify compiling a second signature.
            rows = make_row_values(table, start, stop, allows_float32=isinstance(traversal, VectorizedTraversal))
            traversal.run(rows, output)  # type: ignore[arg-type]

        task_row_limit = _MAX_TASK_WORK / work_per_row
        if not isinstance(table, SparseTable):
            task_row_limit = min(task_row_limit, _MAX_TASK_VALUE_COUNT / n_columns)
        max_task_rows = max(BYTE_VECTOR_WIDTH, int(task_row_limit))
        pool = ThreadPool(n_jobs, n_rows * work_per_row)
        tasks_per_thread = _divide_rounding_up(n_rows, pool.size * max_task_rows)
        rows_per_task = _divide_rounding_up(n_rows, pool.size * tasks_per_thread)
        pool.map(traverse_range, split_range(n_rows, rows_per_task), scratch=allocate_traversal)


def _divide_rounding_up(dividend: int, divisor: int) -> int:
    return -(-dividend // divisor)
