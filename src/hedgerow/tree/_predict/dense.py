"""Traverses packed trees with dense rows.

One traversal is a chain of dependent loads. So about a thousand lanes, each a pair of a row and a tree, advance in
turn, and their memory latencies overlap. Every few steps, the lanes that have reached a leaf are removed.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from hedgerow._jit.decorators import inline, kernel
from hedgerow._jit.intrinsics import prefetch, select
from hedgerow._jit.types import CachedType
from hedgerow._jit.typing import Array, Int64s, Record, Records
from hedgerow.tree._predict.output import TraversalOutput, is_tree_used, write_tree_output
from hedgerow.tree._predict.packing import (
    LEVEL_BIT,
    LEVEL_RANK,
    MISSING_BIT,
    MISSING_CODE,
    MISSING_KEY,
    SORTABLE_FLOAT,
    PackedForest,
    find_threshold_branch,
    to_sortable_key,
)
from hedgerow.tree._predict.split_predicate import DenseRowValues, contains_code

_MAX_LANE_COUNT = 1280
_MAX_LANE_COUNT_OF_LARGE_FOREST = 5120  # more rows share each cache line of a tree that is loaded from memory
_LARGE_FOREST_NODE_COUNT = 2**16  # a forest with more nodes does not stay in the cache, so prefetching is profitable
_BLOCK_KEY_COUNT = 2**15  # the keys of a block of rows stay in the L2 cache
_MIN_BLOCK_SIZE = 16
_MIN_BLOCK_SIZE_OF_LARGE_FOREST = 64


@dataclass(slots=True)
class DenseTraversal(CachedType):
    """A forest, and the buffers of one thread that traverses it with dense rows."""

    packed: PackedForest
    keys: Int64s  # (block_size * n_keys,), row-major
    # (3 * max_lanes,), three arrays over the active lanes: the current node, the row's offset in `keys`, the lane ID.
    lanes: Array
    leaf_payloads: Int64s  # (max_lanes,), the `test` field of the leaf that each lane ID has reached

    @classmethod
    def allocate(cls, packed: PackedForest, n_rows: int) -> Self:
        n_keys = len(packed.key_specs)
        is_large = len(packed.nodes) > _LARGE_FOREST_NODE_COUNT
        lane_limit = _MAX_LANE_COUNT_OF_LARGE_FOREST if is_large else _MAX_LANE_COUNT
        min_block_size = _MIN_BLOCK_SIZE_OF_LARGE_FOREST if is_large else _MIN_BLOCK_SIZE
        block_size = min(n_rows, lane_limit, max(_BLOCK_KEY_COUNT // n_keys, min_block_size), 2**30 // n_keys)
        max_lanes = min(max(block_size, _MAX_LANE_COUNT), block_size * len(packed.roots))
        return cls(
            packed=packed,
            keys=np.empty(block_size * n_keys, np.int64),
            lanes=np.empty(3 * max_lanes, np.uint32),
            leaf_payloads=np.empty(max_lanes, np.int64),
        )

    def run(self, rows: DenseRowValues, output: TraversalOutput) -> None:
        """Traverse every tree with `rows`, and write the results to `output`."""
        _traverse_dense(self, rows, output)


@kernel
def _traverse_dense(traversal: DenseTraversal, rows: DenseRowValues, output: TraversalOutput) -> None:
    packed = traversal.packed
    n_keys = len(packed.key_specs)
    n_trees = len(packed.roots)
    max_lanes = len(traversal.leaf_payloads)
    node_indices = traversal.lanes
    key_offsets = traversal.lanes[max_lanes:]
    lane_ids = traversal.lanes[2 * max_lanes :]
    block_size = len(traversal.keys) // n_keys
    for first_row in range(0, output.n_rows, block_size):
        n_rows = min(block_size, output.n_rows - first_row)
        has_missing = False
        for row in range(n_rows):
            has_missing |= _compute_row_keys(packed, rows, first_row + row, traversal.keys[row * n_keys :])
        trees_per_batch = max_lanes // n_rows
        for first_tree in range(0, n_trees, trees_per_batch):
            stop_tree = min(first_tree + trees_per_batch, n_trees)
            n_lanes = 0
            for tree in range(first_tree, stop_tree):
                root = packed.roots[tree]
                first_lane_id = (tree - first_tree) * n_rows
                for row in range(n_rows):
                    node_indices[n_lanes] = root
                    key_offsets[n_lanes] = row * n_keys
                    lane_ids[n_lanes] = first_lane_id + row
                    n_lanes += is_tree_used(output.skipped, first_row + row, tree)
            _advance_lanes_to_leaves(traversal, n_lanes, has_missing)
            for tree in range(first_tree, stop_tree):
                leaf_payloads = traversal.leaf_payloads[(tree - first_tree) * n_rows :]
                write_tree_output(output, packed, leaf_payloads, tree, first_row, n_rows)


@inline
def _compute_row_keys(packed: PackedForest, rows: DenseRowValues, row: int, keys: Int64s) -> bool:
    """Write the keys of `row` of `rows` to `keys`. Return whether any of them is that of a missing value."""
    key_specs = packed.key_specs
    float_columns = packed.float_columns
    values = rows.values[row * rows.row_stride :]
    column_stride = rows.column_stride
    keys[0] = 0  # the minimum, which keeps a row at a self-loop
    missing_count = 0
    for index in range(len(float_columns)):  # without the other encodings, this loop is vectorized
        value = values[float_columns[index] * column_stride]
        keys[1 + index] = to_sortable_key(value)
        missing_count += value != value
    for index in range(1 + len(float_columns), len(key_specs)):
        value = values[key_specs[index].column * column_stride]
        keys[index] = compute_key(packed, key_specs[index], value)
        missing_count += value != value
    return missing_count > 0


@inline
def compute_key(packed: PackedForest, key_spec: Record, value: float) -> int:
    """Return the key of `value` in the encoding of `key_spec`."""
    if key_spec.encoding == SORTABLE_FLOAT:
        return to_sortable_key(value)
    if key_spec.encoding == LEVEL_RANK:
        if value != value:
            return MISSING_KEY
        return to_sortable_key(float(packed.level_ranks[key_spec.ordering_start + int(value) + 1]))
    if key_spec.encoding == LEVEL_BIT:
        return 1 << (MISSING_BIT if value != value else int(value))
    return MISSING_CODE if value != value else int(value)


@inline
def _advance_lanes_to_leaves(traversal: DenseTraversal, n_lanes: int, has_missing: bool) -> None:
    """Advance the first `n_lanes` lanes until each is at a leaf, and write ``traversal.leaf_payloads``.

    `has_missing` is whether any of their rows has a missing value.
    """
    packed = traversal.packed
    nodes = packed.nodes
    keys = traversal.keys
    leaf_payloads = traversal.leaf_payloads
    node_indices = traversal.lanes
    key_offsets = traversal.lanes[len(leaf_payloads) :]
    lane_ids = traversal.lanes[2 * len(leaf_payloads) :]
    # The first pass is skipped if the root is a self-loop, as in ID3, which has only slow splits.
    has_bitmaps = len(packed.set_bitmaps) > 0
    n_steps = packed.balanced_depth if n_lanes and (has_bitmaps or nodes[node_indices[0]].key) else 0
    while n_lanes:
        for _ in range(n_steps):
            if has_bitmaps:
                _advance_lanes_with_bitmaps(packed, keys, node_indices[:n_lanes], key_offsets)
            elif packed.has_bitsets:  # the constant arguments make the compiler specialize the loop for each case
                _advance_lanes(nodes, keys, node_indices[:n_lanes], key_offsets, True, True, True)
            elif has_missing:
                _advance_lanes(nodes, keys, node_indices[:n_lanes], key_offsets, False, True, True)
            elif len(nodes) > _LARGE_FOREST_NODE_COUNT:
                _advance_lanes(nodes, keys, node_indices[:n_lanes], key_offsets, False, False, True)
            else:
                _advance_lanes(nodes, keys, node_indices[:n_lanes], key_offsets, False, False, False)
        if len(packed.slow_splits):
            for lane in range(n_lanes):
                while nodes[node_indices[lane]].key == 0 and nodes[node_indices[lane]].test < 0:
                    slow_split = packed.slow_splits[~nodes[node_indices[lane]].test]
                    node_indices[lane] = follow_slow_split(packed, slow_split, keys[key_offsets[lane] + slow_split.key])

        # Branchless compaction: every lane is copied, but only an active one advances `n_active`.
        n_active = 0
        for lane in range(n_lanes):
            node_index = node_indices[lane]
            key_offset = key_offsets[lane]
            lane_id = lane_ids[lane]
            payload = nodes[node_index].test
            is_active = nodes[node_index].key != 0
            leaf_payloads[lane_id] = payload
            node_indices[n_active] = node_index
            key_offsets[n_active] = key_offset
            lane_ids[n_active] = lane_id
            n_active += is_active
        n_steps = 8 if 8 * n_active > 7 * n_lanes else 4  # compact less often while few lanes finish
        n_lanes = n_active


@inline
def _advance_lanes(
    nodes: Records,
    keys: Int64s,
    node_indices: Array,
    key_offsets: Array,
    has_bitsets: bool,
    has_missing: bool,
    prefetches: bool,
) -> None:
    """Replace each of `node_indices` by the index of the child that its row goes to."""
    for lane in range(len(node_indices)):
        node = nodes[node_indices[lane]]
        key = keys[key_offsets[lane] + node.key]
        child = (
            follow_node(node, key, has_bitsets) if has_missing else node.left + find_threshold_branch(node, key, False)
        )
        node_indices[lane] = child
        if prefetches:
            prefetch(nodes, child)


@inline
def _advance_lanes_with_bitmaps(packed: PackedForest, keys: Int64s, node_indices: Array, key_offsets: Array) -> None:
    """Like `_advance_lanes`, but follow slow splits too. To avoid a branch, any other node evaluates slow split 0."""
    nodes = packed.nodes
    slow_splits = packed.slow_splits
    set_bitmaps = packed.set_bitmaps
    for lane in range(len(node_indices)):
        node = nodes[node_indices[lane]]
        is_slow = (node.key == 0) & (node.test < 0)
        slow_split = slow_splits[~node.test & -int(is_slow)]
        slow_child = _follow_bitmap(set_bitmaps, slow_split, keys[key_offsets[lane] + slow_split.key])
        child = follow_node(node, keys[key_offsets[lane] + node.key], True)
        node_indices[lane] = child ^ ((child ^ slow_child) & -int(is_slow))


@inline
def _follow_bitmap(set_bitmaps: Int64s, slow_split: Record, code: int) -> int:
    """Return the index of the child of `slow_split` that the level `code`, or MISSING_CODE, goes to."""
    bit_index = min(code, slow_split.missing_bit)
    is_in_set = (set_bitmaps[slow_split.bitmap_start + (bit_index >> 6)] >> (bit_index & 63)) & 1
    return slow_split.left + (slow_split.missing_branch ^ is_in_set)


@inline
def follow_node(node: Record, key: int, has_bitsets: bool) -> int:
    """Return the index of the child of `node` that `key` goes to. A self-loop returns its own index."""
    goes_right = find_threshold_branch(node, key, True)
    if has_bitsets:
        goes_right = select(node.is_bitset != 0, (key & node.test) != 0, goes_right)
    return node.left + goes_right


@inline
def follow_slow_split(packed: PackedForest, slow_split: Record, code: int) -> int:
    """Return the index of the child of `slow_split` that the level `code` goes to."""
    if len(packed.set_bitmaps):
        return _follow_bitmap(packed.set_bitmaps, slow_split, code)
    if code == MISSING_CODE:
        return slow_split.left + slow_split.missing_branch
    if slow_split.is_multiway:
        return slow_split.left + code
    is_in_set = contains_code(packed.set_levels, slow_split.set_start, slow_split.set_stop, code)
    return slow_split.left + (slow_split.missing_branch ^ is_in_set)
