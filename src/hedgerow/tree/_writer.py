"""Writes trees in the fitted format from inside a kernel.

A builder appends its nodes in preorder, with `append_split` and `append_leaf`. If it knows the tree's exact size, it
allocates that size and takes the arrays with `TreeWriter.to_tree`. Otherwise, or for several trees, it allocates an
upper bound, calls `end_tree` after each tree, and takes the results with `TreeWriter.copy_trees`. To continue after the
trees of a previous kernel call, it calls `begin_tree`.
"""

import itertools
from dataclasses import dataclass
from typing import Self

import numpy as np

from hedgerow._jit.decorators import inline
from hedgerow._jit.typing import Bools, Floats, Int32s, Int64s, Records
from hedgerow._utils.sorting import copy_items
from hedgerow.tree._format import LEAF, SPLIT, RaggedArray, Tree

_TREE_OFFSETS = np.dtype([("splits", "i8"), ("leaves", "i8"), ("value_rows", "i8"), ("level_sets", "i8")])


@dataclass(slots=True, kw_only=True)
class TreeWriter:
    """The arrays of one or more trees, concatenated. Nothing checks their capacity.

    A kernel's assignments to the counts last only for that call, so each call starts at tree 0.
    """

    is_split: Bools
    splits: Records
    leaves: Records
    values: Floats  # (n_value_rows, value_width), flattened; initially zero
    value_width: int
    set_starts: Int64s
    set_levels: Int32s
    tree_offsets: Records  # item i holds the counts before tree i

    n_trees: int = 0
    n_splits: int = 0
    n_leaves: int = 0
    n_value_rows: int = 0
    n_level_sets: int = 0

    @classmethod
    def allocate(
        cls,
        *,
        n_trees: int = 1,
        n_nodes: int,
        n_splits: int,
        n_leaves: int,
        n_value_rows: int,
        value_width: int,
        n_level_sets: int,
        n_levels: int,
    ) -> Self:
        """Allocate a writer with the given capacities, which are totals over all the trees."""
        return cls(
            is_split=np.empty(n_nodes, np.bool_),
            splits=np.empty(n_splits, SPLIT),
            leaves=np.empty(n_leaves, LEAF),
            values=np.zeros(n_value_rows * value_width),
            value_width=value_width,
            set_starts=np.zeros(n_level_sets + 1, np.int64),
            set_levels=np.empty(n_levels, np.int32),
            tree_offsets=np.zeros(n_trees + 1, _TREE_OFFSETS),
        )

    def to_tree(self, split_values: Floats, orderings: RaggedArray) -> Tree:
        """Return the one tree that fills the arrays exactly, without copying them."""
        values = self.values.reshape(-1, self.value_width)
        level_sets = RaggedArray(self.set_starts, self.set_levels)
        return Tree(self.is_split, self.splits, self.leaves, values, split_values, level_sets, orderings)

    def copy_trees(self, n_trees: int, orderings: RaggedArray) -> list[Tree]:
        """Return the first `n_trees` trees. They view one copy of the used part of each array."""
        offsets = self.tree_offsets[: n_trees + 1].tolist()
        n_splits, n_leaves, n_value_rows, _ = offsets[-1]
        is_split = self.is_split[: n_splits + n_leaves].copy()
        splits = self.splits[:n_splits].copy()
        leaves = self.leaves[:n_leaves].copy()
        values = self.values.reshape(-1, self.value_width)[:n_value_rows].copy()
        no_split_values = values[:0]
        no_level_sets = RaggedArray()
        trees = []
        for start, stop in itertools.pairwise(offsets):
            split_start, leaf_start, value_start, set_start = start
            split_stop, leaf_stop, value_stop, set_stop = stop
            tree = Tree(
                is_split[split_start + leaf_start : split_stop + leaf_stop],
                splits[split_start:split_stop],
                leaves[leaf_start:leaf_stop],
                values[value_start:value_stop],
                no_split_values,
                self._copy_level_sets(set_start, set_stop) if set_start < set_stop else no_level_sets,
                orderings,
            )
            trees.append(tree)
        return trees

    def _copy_level_sets(self, start: int, stop: int) -> RaggedArray:
        starts = self.set_starts[start : stop + 1]
        return RaggedArray(starts - starts[0], self.set_levels[starts[0] : starts[-1]].copy())


@inline
def begin_tree(writer: TreeWriter, tree_index: int) -> None:
    """Set the counts of `writer` to the start of the tree at `tree_index`. All the previous trees must have ended."""
    offsets = writer.tree_offsets[tree_index]
    writer.n_trees = tree_index
    writer.n_splits = offsets.splits
    writer.n_leaves = offsets.leaves
    writer.n_value_rows = offsets.value_rows
    writer.n_level_sets = offsets.level_sets


@inline
def append_split(
    writer: TreeWriter, column: int, kind: int, missing_branch: int, threshold: float, operand: int, gain: float
) -> None:
    """Append a node that splits. For a level set, `operand` is the result of `append_level_set`."""
    writer.is_split[writer.n_splits + writer.n_leaves] = True
    split = writer.splits[writer.n_splits]
    split.column = column
    split.kind = kind
    split.missing = missing_branch
    split.threshold = threshold
    split.operand = operand
    split.gain = gain
    writer.n_splits += 1


@inline
def append_leaf(writer: TreeWriter, weight: float, cost: float, n_rows: int, value_index: int) -> None:
    """Append a leaf. `value_index` is the result of `append_value_row`, or ~k if the leaf holds only class k."""
    writer.is_split[writer.n_splits + writer.n_leaves] = False
    leaf = writer.leaves[writer.n_leaves]
    leaf.weight = weight
    leaf.cost = cost
    leaf.n_rows = n_rows
    leaf.value = value_index
    writer.n_leaves += 1


@inline
def append_leaf_without_record(writer: TreeWriter) -> None:
    """Append a leaf to `writer.is_split` only, for a builder that computes all its leaf records afterwards."""
    writer.is_split[writer.n_splits + writer.n_leaves] = False
    writer.n_leaves += 1


@inline
def append_value_row(writer: TreeWriter) -> int:
    """Reserve the next row of `writer.values`, which the caller writes, and return its index in the current tree."""
    value_index = writer.n_value_rows - writer.tree_offsets[writer.n_trees].value_rows
    writer.n_value_rows += 1
    return value_index


@inline
def append_level_set(writer: TreeWriter, levels: Int32s) -> int:
    """Append the set of the ascending codes in `levels`, and return its index in the current tree."""
    set_index = writer.n_level_sets - writer.tree_offsets[writer.n_trees].level_sets
    start = writer.set_starts[writer.n_level_sets]
    copy_items(levels, writer.set_levels[start:])
    writer.n_level_sets += 1
    writer.set_starts[writer.n_level_sets] = start + len(levels)
    return set_index


@inline
def get_free_levels(writer: TreeWriter) -> Int32s:
    """Return the unused part of `writer.set_levels`, in which a caller may build its argument to `append_level_set`."""
    return writer.set_levels[writer.set_starts[writer.n_level_sets] :]


@inline
def end_tree(writer: TreeWriter) -> None:
    """Record the end of the current tree in `writer.tree_offsets`. The next node is the root of another tree."""
    writer.n_trees += 1
    offsets = writer.tree_offsets[writer.n_trees]
    offsets.splits = writer.n_splits
    offsets.leaves = writer.n_leaves
    offsets.value_rows = writer.n_value_rows
    offsets.level_sets = writer.n_level_sets
