"""Traverses packed trees with sparse rows.

A tree fitted on sparse data consists of long chains, along which all the rows that have a zero go the same way. So a
block of 64 rows moves together as a bitset in one word, and a split reads only the rows that store a value in its
column.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from hedgerow._jit.decorators import inline, kernel
from hedgerow._jit.intrinsics import count_trailing_zeros
from hedgerow._jit.types import CachedType
from hedgerow._jit.typing import Int64s
from hedgerow.tree._predict.output import TraversalOutput, is_tree_used, write_tree_output
from hedgerow.tree._predict.packing import ZERO_KEY, PackedForest, find_threshold_branch, to_sortable_key
from hedgerow.tree._predict.split_predicate import SparseRowValues

_BLOCK_SIZE = 64


@dataclass(slots=True)
class SparseTraversal(CachedType):
    """A forest, and the buffers of one thread that traverses it with sparse rows."""

    packed: PackedForest
    nonzero_rows: Int64s  # (n_keys,), the bitset of the block's rows that store a value; all 0 between blocks
    keys: Int64s  # (block_size * n_keys,), row-major; only the keys of stored values are valid
    stack: Int64s  # pairs of a node index and the bitset of the rows that are pending there
    leaf_payloads: Int64s  # (_BLOCK_SIZE,), the `test` field of each row's leaf

    @classmethod
    def allocate(cls, packed: PackedForest, n_rows: int) -> Self:
        n_keys = len(packed.key_specs)
        return cls(
            packed=packed,
            nonzero_rows=np.zeros(n_keys, np.int64),
            keys=np.empty(n_keys * min(n_rows, _BLOCK_SIZE), np.int64),
            stack=np.empty(2 * _BLOCK_SIZE, np.int64),
            leaf_payloads=np.empty(_BLOCK_SIZE, np.int64),
        )

    def run(self, rows: SparseRowValues, output: TraversalOutput) -> None:
        """Traverse every tree with `rows`, and write the results to `output`."""
        _traverse_sparse(self, rows, output)


@kernel
def _traverse_sparse(traversal: SparseTraversal, row_values: SparseRowValues, output: TraversalOutput) -> None:
    packed = traversal.packed
    row_starts = row_values.starts
    columns = row_values.columns
    values = row_values.values
    nonzero_rows = traversal.nonzero_rows
    key_indices = packed.key_indices
    for first_row in range(0, output.n_rows, _BLOCK_SIZE):
        n_rows = min(_BLOCK_SIZE, output.n_rows - first_row)
        for row in range(n_rows):
            for nonzero in range(row_starts[first_row + row], row_starts[first_row + row + 1]):
                key_index = key_indices[columns[nonzero]]  # 0 for a column that no tree uses
                nonzero_rows[key_index] |= 1 << row
                traversal.keys[row * len(nonzero_rows) + key_index] = to_sortable_key(values[nonzero])
        for tree in range(len(packed.roots)):
            rows = 0
            for row in range(n_rows):
                rows |= int(is_tree_used(output.skipped, first_row + row, tree)) << row
            _traverse_block(packed, traversal, packed.roots[tree], rows)
            write_tree_output(output, packed, traversal.leaf_payloads, tree, first_row, n_rows)
        for nonzero in range(row_starts[first_row], row_starts[first_row + n_rows]):
            nonzero_rows[key_indices[columns[nonzero]]] = 0


@inline
def _traverse_block(packed: PackedForest, traversal: SparseTraversal, node_index: int, rows: int) -> None:
    """Move the bitset `rows` from `node_index` to the leaves, and write ``traversal.leaf_payloads``."""
    nodes = packed.nodes
    nonzero_rows = traversal.nonzero_rows
    keys = traversal.keys
    stack = traversal.stack
    stack_size = 0
    while True:
        node = nodes[node_index]
        if node.key:
            zero_branch = find_threshold_branch(node, ZERO_KEY, False)
            untested_rows = nonzero_rows[node.key] & rows
            diverging_rows = 0  # those that do not take `zero_branch`
            node_index = node.left + zero_branch
            if not untested_rows:
                continue
            while untested_rows:
                row = count_trailing_zeros(untested_rows)
                untested_rows ^= 1 << row
                branch = find_threshold_branch(node, keys[row * len(nonzero_rows) + node.key], True)
                diverging_rows |= (branch ^ zero_branch) << row
            if diverging_rows == rows:
                node_index = node.left + 1 - zero_branch
            elif diverging_rows:
                stack[stack_size] = node.left + 1 - zero_branch
                stack[stack_size + 1] = diverging_rows
                stack_size += 2
                rows ^= diverging_rows
            continue
        while rows:
            traversal.leaf_payloads[count_trailing_zeros(rows)] = node.test
            rows ^= 1 << count_trailing_zeros(rows)
        if not stack_size:
            return
        stack_size -= 2
        node_index = stack[stack_size]
        rows = stack[stack_size + 1]
