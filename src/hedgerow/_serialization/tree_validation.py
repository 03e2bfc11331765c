"""Validates the trees of a model file in one pass, so that no kernel that reads them leaves an array's bounds."""

from dataclasses import dataclass

from hedgerow._jit.decorators import kernel, subroutine
from hedgerow._jit.typing import Array, Int32s, Int64s, Records
from hedgerow._parallel.thread_pool import ThreadPool
from hedgerow._serialization.validation import require
from hedgerow.tree._format import EVERY_BRANCH, LAST_BRANCH, LEVEL_ORDER, LEVEL_SET, MULTIWAY, THRESHOLD

# The arrays that a file concatenates over the trees, in the order of the offsets of `ConcatenatedTrees`.
_IS_SPLIT, _SPLITS, _LEAVES, _VALUES, _SPLIT_VALUES, _SURROGATES, _SPLIT_SCORES, _SET_STARTS, _SET_LEVELS = range(9)
_ARRAY_COUNT = 9
# The results of the kernel.
_VALID, _BAD_SIZE, _BAD_SHAPE, _BAD_COLUMN, _BAD_SPLIT = range(5)
_BAD_OPERAND, _BAD_SET, _BAD_LEAF, _BAD_WEIGHT, _BAD_SURROGATE = range(5, 10)
_SUBJECT_BY_ERROR = {
    _BAD_SIZE: "a tree's size",
    _BAD_SHAPE: "a tree's shape",
    _BAD_COLUMN: "a split's column",
    _BAD_SPLIT: "a split",
    _BAD_OPERAND: "a category split",
    _BAD_SET: "a level set",
    _BAD_LEAF: "a leaf",
    _BAD_WEIGHT: "a node's weight or cost",
    _BAD_SURROGATE: "a surrogate",
}
_NANOSECONDS_PER_NODE = 2


@dataclass
class ConcatenatedTrees:
    """The arrays of a model's trees, end to end, and the limits that the model sets for them."""

    offsets: Int64s  # (tree_count + 1, _ARRAY_COUNT), flattened; each column ascends from 0 to its array's length
    is_split: Array  # uint8
    splits: Records
    leaves: Records
    surrogates: Records
    set_starts: Int64s
    set_levels: Int32s
    ordering_starts: Int64s  # already validated
    n_levels: Int32s  # of each column
    min_value_index: int  # negative if a leaf may be pure
    may_divide_rows: bool  # whether surrogates, NO_BRANCH and EVERY_BRANCH are allowed


def check_trees(trees: ConcatenatedTrees) -> None:
    """Raise a ValueError unless the structure and every index of `trees` are valid."""
    work = _NANOSECONDS_PER_NODE * len(trees.is_split)
    tree_count = len(trees.offsets) // _ARRAY_COUNT - 1
    errors = ThreadPool(None, work).parallel_for(lambda span: _find_error(trees, *span), tree_count, work)
    for error in errors:
        require(error == _VALID, _SUBJECT_BY_ERROR.get(error, ""))


@kernel
def _find_error(trees: ConcatenatedTrees, start: int, stop: int) -> int:
    """Return the first error in the trees from index `start` to `stop`, or _VALID."""
    for index in range(start, stop):
        error = _find_tree_error(trees, trees.offsets[index * _ARRAY_COUNT :])
        if error != _VALID:
            return error
    return _VALID


@subroutine
def _slice_tree(array: Array, offsets: Int64s, array_index: int) -> Array:
    """Return one tree's part of `array`. `offsets` starts at that tree's row."""
    return array[offsets[array_index] : offsets[_ARRAY_COUNT + array_index]]


@subroutine
def _count_items(offsets: Int64s, array_index: int) -> int:
    return offsets[_ARRAY_COUNT + array_index] - offsets[array_index]


@subroutine
def _find_tree_error(trees: ConcatenatedTrees, offsets: Int64s) -> int:
    """Return the first error in the tree at whose row `offsets` starts. Each check relies on those before it."""
    splits = _slice_tree(trees.splits, offsets, _SPLITS)
    set_starts = _slice_tree(trees.set_starts, offsets, _SET_STARTS)
    set_levels = _slice_tree(trees.set_levels, offsets, _SET_LEVELS)
    if _count_items(offsets, _IS_SPLIT) != len(splits) + _count_items(offsets, _LEAVES):
        return _BAD_SIZE
    if not _is_absent_or_complete(offsets, _SPLIT_VALUES) & _is_absent_or_complete(offsets, _SPLIT_SCORES):
        return _BAD_SIZE
    if not _are_level_sets_valid(set_starts, set_levels):
        return _BAD_SET
    error = _find_split_error(trees, splits, set_starts, set_levels)
    if error != _VALID:
        return error
    if not _is_shape_valid(_slice_tree(trees.is_split, offsets, _IS_SPLIT), splits):
        return _BAD_SHAPE
    surrogates = _slice_tree(trees.surrogates, offsets, _SURROGATES)
    if not _are_surrogates_valid(trees, surrogates, splits, set_starts, set_levels):
        return _BAD_SURROGATE
    leaves = _slice_tree(trees.leaves, offsets, _LEAVES)
    return _find_leaf_error(leaves, trees.min_value_index, _count_items(offsets, _VALUES))


@subroutine
def _is_absent_or_complete(offsets: Int64s, array_index: int) -> bool:
    """Return whether the tree's optional array is empty or has an item for each split."""
    count = _count_items(offsets, array_index)
    return (count == 0) | (count == _count_items(offsets, _SPLITS))


@subroutine
def _are_level_sets_valid(starts: Int64s, levels: Int32s) -> bool:
    """Return whether `starts` divides `levels` into sets that are not empty, and that ascend from 0 or more."""
    if len(starts) == 0 or (starts[0] != 0) | (starts[len(starts) - 1] != len(levels)):
        return False
    for index in range(1, len(starts)):
        if (starts[index] <= starts[index - 1]) | (starts[index] > len(levels)):
            return False
        previous_level = -1
        for level_index in range(starts[index - 1], starts[index]):
            if levels[level_index] <= previous_level:
                return False
            previous_level = levels[level_index]
    return True


@subroutine
def _is_set_of_column(starts: Int64s, levels: Int32s, set_index: int, level_count: int) -> bool:
    """Return whether the set `set_index` exists, and holds only levels below `level_count`."""
    if (set_index < 0) | (set_index >= len(starts) - 1):
        return False
    return levels[starts[set_index + 1] - 1] < level_count


@subroutine
def _find_split_error(trees: ConcatenatedTrees, splits: Records, set_starts: Int64s, set_levels: Int32s) -> int:
    max_missing = EVERY_BRANCH if trees.may_divide_rows else LAST_BRANCH
    ordering_starts = trees.ordering_starts
    for index in range(len(splits)):
        split = splits[index]
        if (split.column < 0) | (split.column >= len(trees.n_levels)):
            return _BAD_COLUMN
        if (split.kind > MULTIWAY) | (split.missing > max_missing) | (split.threshold != split.threshold):
            return _BAD_SPLIT
        if not split.gain >= 0:
            return _BAD_WEIGHT
        if split.kind == THRESHOLD:
            continue
        level_count = trees.n_levels[split.column]
        operand = split.operand
        if (level_count <= 0) | (operand < 0):
            return _BAD_OPERAND
        if split.kind == LEVEL_SET:
            if not _is_set_of_column(set_starts, set_levels, operand, level_count):
                return _BAD_SET
        elif split.kind == LEVEL_ORDER:
            if operand >= len(ordering_starts) - 1:
                return _BAD_OPERAND
            if ordering_starts[operand + 1] - ordering_starts[operand] != level_count + 1:
                return _BAD_OPERAND
        elif (operand < level_count) | (operand < 2):
            return _BAD_OPERAND
    return _VALID


@subroutine
def _is_shape_valid(is_split: Array, splits: Records) -> bool:
    """Return whether in preorder the count of unvisited nodes reaches zero at the last node, and no sooner.

    Whether a node is a split is unpredictable, so no branch of the loop depends on it.
    """
    unvisited_count = 1
    split_index = 0
    for node in range(len(is_split)):
        flag = is_split[node]
        if (unvisited_count <= 0) | (flag > 1):
            return False
        branch_count = 2
        if split_index < len(splits) and splits[split_index].kind == MULTIWAY:
            branch_count = splits[split_index].operand
        unvisited_count += flag * branch_count - 1
        split_index += flag
    return (unvisited_count == 0) & (split_index == len(splits))


@subroutine
def _find_leaf_error(leaves: Records, min_value_index: int, value_count: int) -> int:
    for index in range(len(leaves)):
        leaf = leaves[index]
        if (leaf.value < min_value_index) | (leaf.value >= value_count):
            return _BAD_LEAF
        if not (leaf.weight >= 0) & (leaf.cost >= 0) & (leaf.n_rows >= 0):
            return _BAD_WEIGHT
    return _VALID


@subroutine
def _are_surrogates_valid(
    trees: ConcatenatedTrees, surrogates: Records, splits: Records, set_starts: Int64s, set_levels: Int32s
) -> bool:
    """Check the order, column and level sets of each of `surrogates`, and the second set of its primary split."""
    previous_split = 0
    for index in range(len(surrogates)):
        surrogate = surrogates[index]
        if (surrogate.split < previous_split) | (surrogate.split >= len(splits)) | (not trees.may_divide_rows):
            return False
        previous_split = surrogate.split
        primary = splits[surrogate.split]
        if (surrogate.column < 0) | (surrogate.column >= len(trees.n_levels)):
            return False
        if (surrogate.kind > LEVEL_SET) | (surrogate.branch > LAST_BRANCH) | (primary.kind == MULTIWAY):
            return False
        if not _has_set_pair(trees, set_starts, set_levels, surrogate.kind, surrogate.operand, surrogate.column):
            return False
        if not _has_set_pair(trees, set_starts, set_levels, primary.kind, primary.operand, primary.column):
            return False
    return True


@subroutine
def _has_set_pair(
    trees: ConcatenatedTrees, starts: Int64s, levels: Int32s, kind: int, operand: int, column: int
) -> bool:
    """Return whether, if `kind` is LEVEL_SET, the sets `operand` and `operand` + 1 are valid for `column`."""
    level_count = trees.n_levels[column]
    has_first_set = _is_set_of_column(starts, levels, operand, level_count)
    has_second_set = _is_set_of_column(starts, levels, operand + 1, level_count)
    return (kind != LEVEL_SET) | (has_first_set & has_second_set)
