"""The rows of each node of a growing tree, as sparse bit sets.

Rows are numbered within a row group, and 64 consecutive ones form a word. A set lists the words in which it has rows,
each with a mask of those. A split compares all 64 bins of a word at once, so a large node costs about a tenth of a
cycle for each row, and a small one a few cycles.

Each row also has a label, which identifies its leaf. Only a split's smaller child gets a new one.
"""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from hedgerow._jit.decorators import inline, subroutine
from hedgerow._jit.intrinsics import count_ones, count_trailing_zeros, wrapping_subtract
from hedgerow._jit.simd import VECTOR_WIDTH, make_lane_indices, match_byte_range, store
from hedgerow._jit.typing import Array, Int32s, Int64s, Record
from hedgerow._utils.sorting import copy_items

ROWS_PER_WORD = 64
_ALL_ROWS = -1  # a mask
_LISTING_STEP = 4  # rows that are listed between two tests of the loop's condition, which is hard to predict


@dataclass(slots=True, kw_only=True)
class RowSets:
    """One thread's sets. A NODE's is the range from its `start` to its `stop` in `words` and `masks`."""

    in_bag_masks: Int64s  # shared by the row group: a mask for each word
    has_out_of_bag_rows: bool  # other than padding
    words: Int32s
    masks: Int64s
    n_used_items: int = 0
    right_words: Int32s  # these two are scratch, with an item for each word
    right_masks: Int64s
    labels: Array
    listed_rows: Int32s  # the result of `list_in_bag_rows`
    listed_node: int = -1

    @classmethod
    def allocate(cls, in_bag_masks: Int64s, has_out_of_bag_rows: bool, max_leaves: int) -> Self:
        """Return storage for the sets of a tree with `max_leaves`, over the words of `in_bag_masks`."""
        word_count = len(in_bag_masks)
        row_count = word_count * ROWS_PER_WORD
        # A split appends the shorter of its children. That has at most `word_count` items, and no more than the smaller
        # child has rows. Over a tree, the smaller children have at most n log2(leaves) / 2 rows.
        capacity = word_count + min(max_leaves * word_count, math.ceil(row_count * math.log2(max_leaves) / 2))
        return cls(
            in_bag_masks=in_bag_masks,
            has_out_of_bag_rows=has_out_of_bag_rows,
            words=np.empty(capacity, np.int32),
            masks=np.empty(capacity, np.int64),
            right_words=np.empty(word_count, np.int32),
            right_masks=np.empty(word_count, np.int64),
            labels=np.zeros(row_count, np.uint16 if max_leaves <= 2**16 else np.int32),
            listed_rows=np.empty(row_count + _LISTING_STEP, np.int32),
        )


@inline
def assign_all_rows(sets: RowSets, root: Record) -> None:
    """Discard all the `sets`, and give `root` every row, with the label 0."""
    in_bag_count = 0
    for word in range(len(sets.in_bag_masks)):
        sets.words[word] = word
        sets.masks[word] = _ALL_ROWS
        in_bag_count += count_ones(sets.in_bag_masks[word])
    labels = sets.labels
    for row in range(len(labels)):
        labels[row] = 0
    sets.n_used_items = len(sets.in_bag_masks)
    sets.listed_node = -1
    root.start = 0
    root.stop = sets.n_used_items
    root.n_group_rows = in_bag_count
    root.label = 0


@subroutine
def split_rows(sets: RowSets, node: Record, bins: Array, left_ranges: Array, left: Record, right: Record) -> None:
    """Divide the set of `node` between `left` and `right`, and write their `n_group_rows`.

    A row goes left if its item of `bins` is in one of `left_ranges`, which has a first and a last bin for each.
    """
    words = sets.words[node.start : node.stop]
    masks = sets.masks[node.start : node.stop]
    if len(left_ranges) == 2:  # a threshold, for which the constant removes the loop over the ranges
        left_length, right_length, left_count = _partition_masks(sets, words, masks, bins, left_ranges, 1)
    else:
        range_count = len(left_ranges) // 2
        left_length, right_length, left_count = _partition_masks(sets, words, masks, bins, left_ranges, range_count)
    left.n_group_rows = left_count
    right.n_group_rows = node.n_group_rows - left_count

    # The longer child takes the parent's storage.
    if left_length >= right_length:
        left.start = node.start
        right.start = sets.n_used_items
    else:
        left.start = sets.n_used_items
        right.start = node.start
        copy_items(words[:left_length], sets.words[left.start :])
        copy_items(masks[:left_length], sets.masks[left.start :])
    copy_items(sets.right_words[:right_length], sets.words[right.start :])
    copy_items(sets.right_masks[:right_length], sets.masks[right.start :])
    left.stop = left.start + left_length
    right.stop = right.start + right_length
    sets.n_used_items += min(left_length, right_length)


@inline
def _partition_masks(
    sets: RowSets, words: Int32s, masks: Int64s, bins: Array, left_ranges: Array, range_count: int
) -> tuple[int, int, int]:
    """Compact the left rows within `words` and `masks`, and write the others to the scratch arrays of `sets`.

    Return the lengths of both sets, and the left one's number of in-bag rows.
    """
    right_words = sets.right_words
    right_masks = sets.right_masks
    in_bag_masks = sets.in_bag_masks
    first_bin = left_ranges[0]
    last_bin = left_ranges[1]
    left_length = 0
    right_length = 0
    left_count = 0
    for index in range(len(words)):
        word = words[index]
        mask = masks[index]
        first_row = word * ROWS_PER_WORD
        left_mask = match_byte_range(bins, first_row, first_bin, last_bin)
        for other in range(1, range_count):
            left_mask |= match_byte_range(bins, first_row, left_ranges[2 * other], left_ranges[2 * other + 1])
        left_mask &= mask
        # Both items are written and then kept only if they have a row, so there is no branch to mispredict.
        words[left_length] = word
        masks[left_length] = left_mask
        right_words[right_length] = word
        right_masks[right_length] = mask ^ left_mask
        left_length += left_mask != 0
        right_length += left_mask != mask
        left_count += count_ones(left_mask & in_bag_masks[word])
    return left_length, right_length, left_count


@subroutine
def write_labels(sets: RowSets, node: Record, node_index: int) -> None:
    """Give every row of `node`, which has `node_index`, that node's label."""
    labels = sets.labels
    label = node.label
    for is_in_bag in range(1 - sets.has_out_of_bag_rows, 2):
        rows = _list_rows(sets, node, is_in_bag)
        for index in range(len(rows)):
            labels[rows[index]] = label
    sets.listed_node = node_index


@inline
def list_in_bag_rows(sets: RowSets, node: Record, node_index: int) -> Int32s:
    """Return the in-bag rows of `node`, which has `node_index`, in ascending order. They last until the next call."""
    if sets.listed_node != node_index:
        _list_rows(sets, node, 1)
        sets.listed_node = node_index
    return sets.listed_rows[: node.n_group_rows]


@subroutine
def _list_rows(sets: RowSets, node: Record, is_in_bag: int) -> Int32s:
    """Write the rows of `node` that are in the bag if `is_in_bag` is 1, or out of it if 0, and return them."""
    words = sets.words[node.start : node.stop]
    masks = sets.masks[node.start : node.stop]
    in_bag_masks = sets.in_bag_masks
    rows = sets.listed_rows
    row_count = 0
    for index in range(len(words)):
        mask = masks[index] & (in_bag_masks[words[index]] ^ (is_in_bag - 1))
        first_row = words[index] * ROWS_PER_WORD
        position = row_count
        row_count += count_ones(mask)
        if mask == _ALL_ROWS:
            for offset in range(0, ROWS_PER_WORD, VECTOR_WIDTH):
                store(rows, position + offset, make_lane_indices() + (first_row + offset))
            continue
        while True:
            for offset in range(_LISTING_STEP):
                rows[position + offset] = first_row + count_trailing_zeros(mask)
                mask &= wrapping_subtract(mask, 1)
            position += _LISTING_STEP
            if position >= row_count:
                break
    return rows[:row_count]
