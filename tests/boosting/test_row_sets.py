"""The bit sets of a tree's nodes, against boolean masks in NumPy."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from hedgerow._boosting.nodes import NODE
from hedgerow._boosting.row_sets import ROWS_PER_WORD, RowSets, assign_all_rows, split_rows, write_labels
from hedgerow._jit.decorators import kernel

RANGE_SIZE = 4  # of two ranges of bins


@kernel
def run_splits(sets, nodes, parents, bins, left_ranges, range_sizes):
    """Split each of `parents` in turn by its own `bins`, and label its right child with the split's number."""
    assign_all_rows(sets, nodes[0])
    for index in range(len(parents)):
        ranges = left_ranges[RANGE_SIZE * index :][: range_sizes[index]]
        right = nodes[2 * index + 2]
        split_rows(sets, nodes[parents[index]], bins[index * len(sets.labels) :], ranges, nodes[2 * index + 1], right)
        right.label = index + 1
        write_labels(sets, right, 2 * index + 2)
    return sets.n_used_items


@settings(max_examples=40)
@given(seed=st.integers(0, 10**6), word_count=st.integers(1, 9), split_count=st.integers(1, 70))
def test_splits_match_boolean_masks(seed, word_count, split_count):
    rng = np.random.default_rng(seed)
    row_count = word_count * ROWS_PER_WORD
    is_in_bag = rng.random(row_count) < rng.choice([0.5, 1])
    bins = rng.integers(256, size=(split_count, row_count), dtype=np.uint8)
    ranges = np.sort(rng.integers(256, size=(split_count, RANGE_SIZE), dtype=np.uint8), axis=1)
    range_sizes = rng.choice([2, RANGE_SIZE], split_count)
    masks = [np.ones(row_count, bool)]
    leaves = [0]
    parents = []
    expected_labels = np.zeros(row_count)
    for index in range(split_count):
        parents.append(leaves.pop(rng.integers(len(leaves))))
        bounds = ranges[index, : range_sizes[index]].reshape(-1, 2, 1)
        goes_left = ((bounds[:, 0] <= bins[index]) & (bins[index] <= bounds[:, 1])).any(axis=0)
        leaves += [len(masks), len(masks) + 1]
        masks += [masks[parents[-1]] & goes_left, masks[parents[-1]] & ~goes_left]
        expected_labels[masks[-1]] = index + 1

    sets = RowSets.allocate(np.packbits(is_in_bag, bitorder="little").view(np.int64), True, split_count + 1)
    nodes = np.zeros(len(masks), NODE)
    used_count = run_splits(sets, nodes, np.array(parents), bins.ravel(), ranges.ravel(), range_sizes)

    assert used_count <= len(sets.masks)
    np.testing.assert_array_equal(sets.labels, expected_labels)
    assert nodes["n_group_rows"].tolist() == [np.count_nonzero(mask & is_in_bag) for mask in masks]
