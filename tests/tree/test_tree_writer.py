"""Tests the tree writer and the row partition, which the tree builders share."""

import numpy as np

from hedgerow._jit.decorators import kernel
from hedgerow.tree._format import FIRST_BRANCH, LEVEL_SET, RaggedArray
from hedgerow.tree._writer import (
    TreeWriter,
    append_leaf,
    append_level_set,
    append_split,
    append_value_row,
    begin_tree,
    end_tree,
)


@kernel
def write_two_trees(writer, first_tree, levels):
    """Write a stump that splits by `levels` at index `first_tree`, and then a tree that is a single leaf."""
    begin_tree(writer, first_tree)
    append_split(writer, 0, LEVEL_SET, FIRST_BRANCH, 0.0, append_level_set(writer, levels), 1.0)
    for leaf in range(3):
        writer.values[writer.n_value_rows] = 10 * len(levels) + leaf
        append_leaf(writer, 1.0, 0.0, 1, append_value_row(writer))
        if leaf > 0:
            end_tree(writer)


def test_each_tree_indexes_its_own_values_and_level_sets():
    writer = TreeWriter.allocate(
        n_trees=9, n_nodes=20, n_splits=9, n_leaves=9, n_value_rows=9, value_width=1, n_level_sets=9, n_levels=9
    )
    write_two_trees(writer, 0, np.array([4], np.int32))
    write_two_trees(writer, 2, np.array([4, 7], np.int32))

    trees = writer.copy_trees(4, RaggedArray())

    assert [tree.is_split.tolist() for tree in trees] == [[True, False, False], [False]] * 2
    assert [tree.compute_leaf_values().ravel().tolist() for tree in trees] == [[10, 11], [12], [20, 21], [22]]
    assert [len(tree.level_sets) for tree in trees] == [1, 0, 1, 0]
    assert [tree.level_sets[tree.splits["operand"][0]].tolist() for tree in trees[::2]] == [[4], [4, 7]]
