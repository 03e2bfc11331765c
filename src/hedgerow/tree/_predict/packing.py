"""Packs trees into 16-byte nodes that can be traversed without data-dependent branches.

Each row is first converted to int64 keys, one for each pair of a column and an encoding that the trees use. A node
reads one key:

- A threshold node compares two keys that, as unsigned integers, are ordered as their floats are. The carry flag of that
  comparison is then added to the index of the left child. A missing value has the maximum key, so it goes right. To
  send it left, the node adds 1 to both sides, which wraps that key around to the minimum.
- For a categorical column with few levels, the key has one bit set, and the node tests it against a bitset.
- Any other node is a self-loop: it reads key 0, which is the minimum, and its left child is itself. A leaf is a
  self-loop. So is a slow split (multiway, or a set of many levels), which is evaluated between passes over the rows.
"""

from dataclasses import dataclass

import numpy as np

from hedgerow._jit.decorators import inline, kernel
from hedgerow._jit.intrinsics import float_from_bits, float_to_bits, select, wrapping_add
from hedgerow._jit.types import CachedType
from hedgerow._jit.typing import Bools, Floats, Int32s, Int64s, Record, Records
from hedgerow.tree._format import FIRST_BRANCH, LEVEL_ORDER, LEVEL_SET, MULTIWAY, THRESHOLD, RaggedArray, Tree
from hedgerow.tree._predict.split_predicate import get_missing_branch

MISSING_KEY = -1  # the maximum, as an unsigned integer
ZERO_KEY = -(2**63)  # the key of 0.0, in which only the highest bit is set
MISSING_CODE = 2**63 - 1  # the LEVEL_CODE key of a missing value
MISSING_BIT = 62  # the bit of a missing value in a bitset; the levels use the bits below it

# The encodings by which a key is computed from a value.
SORTABLE_FLOAT = 0  # `to_sortable_key` of the value
LEVEL_BIT = 1  # 1 << level code
LEVEL_CODE = 2  # the level code itself
LEVEL_RANK = 3  # `to_sortable_key` of the level's rank in an ordering


def _make_node_dtype(key_dtype: str) -> np.dtype[np.void]:
    fields = [
        # A threshold key, a bitset, or ~(index of a slow split). In a leaf, the high 32 bits are its node index in the
        # tree, and the low 32 bits are its value index.
        ("test", "i8"),
        ("left", "u4"),  # the index of the left child, which the other children follow
        ("key", key_dtype),  # the index of the key to read
        ("missing_goes_left", "u1"),
        ("is_bitset", "u1"),
    ]
    return np.dtype(fields, align=True)


_NARROW_NODE = _make_node_dtype("u2")
_WIDE_NODE = _make_node_dtype("u4")
_KEY_SPEC = np.dtype([("column", "i4"), ("encoding", "i4"), ("ordering_start", "i8")], align=True)
_SLOW_SPLIT = np.dtype(
    [
        ("key", "i8"),
        ("left", "i8"),
        ("missing_branch", "i8"),
        ("is_multiway", "i8"),
        ("set_start", "i8"),  # offsets into `PackedForest.set_levels`
        ("set_stop", "i8"),
        ("bitmap_start", "i8"),  # the set's offset in `PackedForest.set_bitmaps`, if that is not empty
        ("missing_bit", "i8"),  # the bit after the levels' bits, which is never set
    ],
    align=True,
)
_MAX_BITMAP_WORD_COUNT = 2**24  # with more, a level is found in its set by binary search

# The items of the array in which `_pack_tree` counts the records that are in use.
_KEY_COUNT = 0
_SLOW_SPLIT_COUNT = 1


@dataclass(slots=True, kw_only=True)
class PackedForest(CachedType):
    """Trees that have direct routing, in the form that the traversal kernels read."""

    nodes: Records  # the children of a split are adjacent
    roots: Int32s  # (n_trees,), indices into `nodes`
    key_specs: Records  # one _KEY_SPEC for each key of a row. After key 0, they are sorted by encoding and column
    float_columns: Int32s  # the column of each SORTABLE_FLOAT key
    slow_splits: Records
    set_levels: Int32s  # the items of every tree's level sets
    set_bitmaps: Int64s  # the sets of the slow splits again, with one bit for each level of their columns
    level_ranks: Int32s  # the items of the orderings
    values: Floats  # every tree's values, flattened
    value_width: int
    n_groups: int  # tree t adds its values to group t mod n_groups of a row's sums
    has_bitsets: bool
    balanced_depth: int  # the depth of a balanced tree of the mean size; few rows reach a leaf in fewer steps
    # The index of each possible key, or 0 if it is unused. Item encoding * n_columns + column is for the first three
    # encodings, and item LEVEL_RANK * n_columns + i is for ordering i.
    key_indices: Int32s


@dataclass(slots=True, kw_only=True)
class _TreeToPack:
    """The arrays of one tree, and its offsets in the arrays of a `PackedForest`."""

    is_split: Bools
    splits: Records
    leaves: Records
    level_sets: RaggedArray
    node_offset: int
    value_offset: int
    level_offset: int


@inline
def to_sortable_key(value: float) -> int:
    """Return an integer whose unsigned value is ordered as `value` is among floats. NaN becomes MISSING_KEY."""
    bits = float_to_bits(value + 0.0)  # adding zero turns -0.0 into 0.0
    return select(value != value, MISSING_KEY, bits ^ ((bits >> 63) | ZERO_KEY))


@inline
def from_sortable_key(key: int) -> float:
    """Return the number whose `to_sortable_key` is `key`."""
    return float_from_bits(key ^ ((~key >> 63) | ZERO_KEY))


@inline
def find_threshold_branch(node: Record, key: int, may_be_missing: bool) -> int:
    """Return 1 if `key` goes right at the threshold `node`, and otherwise 0."""
    shift = node.missing_goes_left if may_be_missing else 0
    return int(np.uint64(wrapping_add(key, shift)) > np.uint64(wrapping_add(node.test, shift)))


@inline
def get_leaf_value_index(payload: int) -> int:
    """Return the value index in `payload`, the `test` field of a leaf: its low 32 bits, sign-extended."""
    return ((payload & 0xFFFFFFFF) ^ 0x80000000) - 0x80000000


def pack_forest(trees: list[Tree], n_levels: Int32s, n_groups: int) -> PackedForest:
    """Pack `trees`, which must share their orderings. `n_levels` holds the number of levels of each column."""
    node_offsets = np.cumsum([0, *(len(tree.is_split) for tree in trees)])
    value_offsets = np.cumsum([0, *(len(tree.values) for tree in trees)])
    level_offsets = np.cumsum([0, *(len(tree.level_sets.items) for tree in trees)])
    n_nodes = int(node_offsets[-1])
    if n_nodes >= 2**31:
        raise ValueError(f"The model has {n_nodes:,} nodes, and the limit is {2**31 - 1:,}.")
    orderings = trees[0].orderings
    n_possible_keys = LEVEL_RANK * len(n_levels) + len(orderings)
    max_key_count = n_possible_keys - 2 * np.count_nonzero(n_levels == 0)  # a numeric column has only one encoding
    # This is an upper bound. Most of the array's pages are never touched.
    max_slow_split_count = sum(len(tree.splits) for tree in trees) if n_levels.any() else 0
    packed = PackedForest(
        nodes=np.empty(n_nodes, _NARROW_NODE if max_key_count < 2**16 else _WIDE_NODE),
        roots=node_offsets[:-1].astype(np.int32),
        key_specs=np.zeros(n_possible_keys + 1, _KEY_SPEC),
        float_columns=np.zeros(0, np.int32),
        slow_splits=np.empty(max_slow_split_count, _SLOW_SPLIT),
        set_levels=np.concatenate([tree.level_sets.items for tree in trees]),
        set_bitmaps=np.zeros(0, np.int64),
        level_ranks=orderings.items,
        values=np.concatenate([tree.values for tree in trees]).ravel(),
        value_width=trees[0].values.shape[1],
        n_groups=n_groups,
        has_bitsets=False,
        balanced_depth=(n_nodes // len(trees)).bit_length() - 1,
        key_indices=np.zeros(n_possible_keys, np.int32),
    )
    counts = np.array([1, 0], np.int64)  # key 0 is reserved for self-loops
    stack = np.empty(np.diff(node_offsets).max(), np.int32)
    for tree_index, tree in enumerate(trees):
        source = _TreeToPack(
            is_split=tree.is_split,
            splits=tree.splits,
            leaves=tree.leaves,
            level_sets=tree.level_sets,
            node_offset=node_offsets[tree_index],
            value_offset=value_offsets[tree_index],
            level_offset=level_offsets[tree_index],
        )
        _pack_tree(packed, source, n_levels, orderings.starts, counts, stack)
    packed.slow_splits = packed.slow_splits[: counts[_SLOW_SPLIT_COUNT]]
    _sort_keys(packed, len(n_levels))
    packed.has_bitsets = bool((packed.key_specs["encoding"] == LEVEL_BIT).any())
    _add_set_bitmaps(packed, n_levels)
    return packed


def _sort_keys(packed: PackedForest, n_columns: int) -> None:
    """Renumber the keys of `packed`, which are in order of first use, so that they read a row sequentially."""
    key_ids = np.flatnonzero(packed.key_indices)
    old_indices = np.append(0, packed.key_indices[key_ids])
    new_indices = np.argsort(old_indices).astype(packed.nodes["key"].dtype)
    packed.key_specs = packed.key_specs[old_indices]
    packed.float_columns = key_ids[key_ids < n_columns].astype(np.int32)
    packed.key_indices[key_ids] = np.arange(1, len(old_indices))
    packed.nodes["key"] = new_indices[packed.nodes["key"]]
    packed.slow_splits["key"] = new_indices[packed.slow_splits["key"]]


def _add_set_bitmaps(packed: PackedForest, n_levels: Int32s) -> None:
    """Write ``packed.set_bitmaps`` and each slow split's offset in it, if all are sets and it is small enough."""
    slow_splits = packed.slow_splits
    if not len(slow_splits) or slow_splits["is_multiway"].any():
        return
    level_counts = n_levels[packed.key_specs["column"][slow_splits["key"]]]
    word_counts = level_counts // 64 + 1
    if word_counts.sum() <= _MAX_BITMAP_WORD_COUNT:
        slow_splits["bitmap_start"] = np.cumsum(word_counts) - word_counts
        slow_splits["missing_bit"] = level_counts
        packed.set_bitmaps = np.zeros(word_counts.sum(), np.int64)
        _fill_set_bitmaps(slow_splits, packed.set_levels, packed.set_bitmaps)


@kernel
def _fill_set_bitmaps(slow_splits: Records, set_levels: Int32s, set_bitmaps: Int64s) -> None:
    """Set the bit in `set_bitmaps` of each level in the set of each of `slow_splits`."""
    for split_index in range(len(slow_splits)):
        slow_split = slow_splits[split_index]
        for index in range(slow_split.set_start, slow_split.set_stop):
            code = set_levels[index]
            set_bitmaps[slow_split.bitmap_start + (code >> 6)] |= 1 << (code & 63)


@kernel
def _pack_tree(
    packed: PackedForest, tree: _TreeToPack, n_levels: Int32s, ordering_starts: Int64s, counts: Int64s, stack: Int32s
) -> None:
    """Write the nodes, new keys and slow splits of `tree` to `packed`, and update `counts`.

    `stack` is scratch space for the packed indices of the nodes that the preorder has yet to visit.
    """
    stack[0] = tree.node_offset
    stack_size = 1
    next_free_node = tree.node_offset + 1
    split_index = 0
    for node_index in range(len(tree.is_split)):
        stack_size -= 1
        node = packed.nodes[stack[stack_size]]
        node.key = 0
        node.left = stack[stack_size]
        node.missing_goes_left = 0
        node.is_bitset = 0
        if not tree.is_split[node_index]:
            value_index = tree.leaves[node_index - split_index].value
            value_offset = select(value_index >= 0, tree.value_offset, 0)  # a pure leaf keeps its ~class
            node.test = (node_index << 32) | ((value_index + value_offset) & 0xFFFFFFFF)
            continue

        split = tree.splits[split_index]
        n_branches = split.operand if split.kind == MULTIWAY else 2
        set_start = 0
        set_stop = 0
        encoding = LEVEL_CODE
        if split.kind == THRESHOLD:
            encoding = SORTABLE_FLOAT
        elif split.kind == LEVEL_ORDER:
            encoding = LEVEL_RANK
        elif split.kind == LEVEL_SET:
            set_start = tree.level_sets.starts[split.operand]
            set_stop = tree.level_sets.starts[split.operand + 1]
            if n_levels[split.column] <= MISSING_BIT:
                encoding = LEVEL_BIT

        key_id = encoding * len(n_levels) + (split.operand if encoding == LEVEL_RANK else split.column)
        if not packed.key_indices[key_id]:
            packed.key_indices[key_id] = counts[_KEY_COUNT]
            key_spec = packed.key_specs[counts[_KEY_COUNT]]
            key_spec.column = split.column
            key_spec.encoding = encoding
            key_spec.ordering_start = ordering_starts[split.operand] if encoding == LEVEL_RANK else 0
            counts[_KEY_COUNT] += 1
        key_index = packed.key_indices[key_id]

        missing_goes_left = split.missing == FIRST_BRANCH
        if encoding == LEVEL_CODE:
            slow_split = packed.slow_splits[counts[_SLOW_SPLIT_COUNT]]
            node.test = ~counts[_SLOW_SPLIT_COUNT]
            slow_split.key = key_index
            slow_split.left = next_free_node
            slow_split.is_multiway = split.kind == MULTIWAY
            slow_split.missing_branch = get_missing_branch(split.missing, n_branches)
            slow_split.set_start = tree.level_offset + set_start
            slow_split.set_stop = tree.level_offset + set_stop
            counts[_SLOW_SPLIT_COUNT] += 1
        elif encoding == LEVEL_BIT:
            bitset = 0
            for index in range(set_start, set_stop):
                bitset |= 1 << tree.level_sets.items[index]
            node.test = bitset if missing_goes_left else ~bitset  # the set bits go right
            node.key = key_index
            node.left = next_free_node
            node.is_bitset = 1
        else:
            node.key = key_index
            node.left = next_free_node
            node.missing_goes_left = missing_goes_left
            node.test = to_sortable_key(split.threshold)

        for branch in range(n_branches):  # in reverse, so that the first branch is popped first
            stack[stack_size + branch] = next_free_node + n_branches - 1 - branch
        stack_size += n_branches
        next_free_node += n_branches
        split_index += 1
