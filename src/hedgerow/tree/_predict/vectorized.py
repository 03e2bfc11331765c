"""Traverses many small trees by evaluating each split for 128 rows at once, with SIMD instructions.

All that a split needs to know about a row fits in one byte. A byte feature holds such a byte for each row: either the
bin of a key among up to 254 thresholds, or seven bits of a LEVEL_BIT key.

A row's position in a tree fits in one byte too. Each split has a default child, which inherits the split's state, and
a jump child, which has a state of its own. So the states correspond to the leaves. A tree becomes a list of
instructions, parents first, and each changes the state of the rows that jump at its split. The work is proportional
to a tree's size instead of its depth, but a whole vector of rows shares it.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from hedgerow._jit.decorators import inline, kernel
from hedgerow._jit.intrinsics import select
from hedgerow._jit.simd import BYTE_VECTOR_WIDTH, VECTOR_WIDTH, Vector, insert_lane, load, splat, store, where
from hedgerow._jit.types import CachedType
from hedgerow._jit.typing import Array, Floats, Int32s, Int64s, Record, Records
from hedgerow._table.link_patterns import find_roots
from hedgerow.tree._predict.dense import compute_key
from hedgerow.tree._predict.output import TraversalOutput
from hedgerow.tree._predict.packing import (
    MISSING_BIT,
    MISSING_KEY,
    SORTABLE_FLOAT,
    ZERO_KEY,
    PackedForest,
    to_sortable_key,
)
from hedgerow.tree._predict.split_predicate import DenseRowValues

MAX_NODE_COUNT = 511  # in one tree, which then has 256 states
_MAX_BIN_EDGE_COUNT = 254  # with the bin of a missing value, that makes 256 bins
_PADDED_BIN_EDGE_COUNT = 256
_BITS_PER_FEATURE = 7
_MAX_LINEAR_SEARCH_STEP = 8  # a feature with a smaller binary search is compared with all its edges instead

# A feature has two vectors of bytes. In the first, its bins end at 127, which is the bin of a missing value. The second
# is the first plus 1, which wraps that bin around to the minimum, for the splits that send a missing value left.
_FEATURE_SIZE = 2 * BYTE_VECTOR_WIDTH
_BYTE_FEATURE = np.dtype(
    [
        ("key", "i4"),
        ("shift", "i4"),  # the first of the key's bits that the byte holds, or -1 if it holds a bin
        ("search_step", "i4"),  # the first step of the binary search among the bin edges: a power of two
    ]
)
# The rows in `state` change to `new_state` if (byte & mask) > test. Their bytes start at `offset`.
_INSTRUCTION = np.dtype([("offset", "u4"), ("mask", "i1"), ("test", "i1"), ("state", "i1"), ("new_state", "i1")])


@dataclass(slots=True, kw_only=True)
class VectorizedForest(CachedType):
    """The byte features and instructions of a `PackedForest` that has small trees and no slow splits."""

    features: Records
    bin_edges: Int64s  # _PADDED_BIN_EDGE_COUNT signed keys for each binned feature
    instructions: Records
    first_instruction: Int64s  # (n_trees + 1,), offsets into `instructions`
    first_state: Int64s  # (n_trees,), offsets into `leaves`
    leaves: Int32s  # (n_states,), the node index in its tree of the leaf at which a row in each state ends
    values: Floats  # (value_width * n_states,), indexed by item of the leaf value and then by state

    @classmethod
    def from_packed(cls, packed: PackedForest) -> Self:
        nodes = packed.nodes
        is_bitset = nodes["is_bitset"] > 0
        split_nodes = np.flatnonzero(nodes["key"])
        threshold_nodes = split_nodes[~is_bitset[split_nodes]]
        bitset_nodes = np.flatnonzero(is_bitset)
        bin_features, bin_edges, threshold_instructions = _compile_thresholds(nodes[threshold_nodes])
        bit_features, bitset_splits, bitset_instructions = _compile_bitsets(nodes[bitset_nodes])
        bitset_instructions["offset"] += len(bin_features) * _FEATURE_SIZE
        instruction_nodes = np.concatenate([threshold_nodes, bitset_nodes[bitset_splits]])
        order = np.argsort(instruction_nodes, kind="stable")
        instruction_nodes = instruction_nodes[order]
        instructions = np.concatenate([threshold_instructions, bitset_instructions])[order]

        # The jump child is the right one, except that at a bitset it is the one that a missing value does not take.
        jumps_left = is_bitset & ((nodes["test"] >> MISSING_BIT) & 1 > 0)
        states = _assign_states(len(nodes), split_nodes, (nodes["left"] + jumps_left)[split_nodes])
        tree_offsets = np.append(packed.roots, len(nodes))
        first_state = states[packed.roots]
        tree_states = states - np.repeat(first_state, np.diff(tree_offsets))
        instructions["state"] = tree_states[instruction_nodes]
        instructions["new_state"] = tree_states[(nodes["left"] + ~jumps_left)[instruction_nodes]]

        leaf_nodes = np.flatnonzero(nodes["key"] == 0)
        payloads = np.empty(len(leaf_nodes), np.int64)
        payloads[states[leaf_nodes]] = nodes["test"][leaf_nodes]
        return cls(
            features=np.concatenate([bin_features, bit_features]),
            bin_edges=bin_edges.ravel() ^ ZERO_KEY,
            instructions=instructions,
            first_instruction=np.searchsorted(instruction_nodes, tree_offsets).astype(np.int64),
            first_state=first_state,
            leaves=(payloads >> 32).astype(np.int32),
            values=_expand_leaf_values(packed, payloads.astype(np.int32)).ravel(),
        )


def _assign_states(n_nodes: int, split_nodes: Array, default_children: Array) -> Int64s:
    """Return the state of each packed node. Each tree's states are consecutive, and its root has the first."""
    parents = np.arange(n_nodes)
    parents[default_children] = split_nodes
    has_own_state = parents == np.arange(n_nodes)
    return (np.cumsum(has_own_state, dtype=np.int64) - 1)[find_roots(parents)]


def _expand_leaf_values(packed: PackedForest, value_indices: Int32s) -> Floats:
    """Return the values of the leaves of `packed` that have `value_indices`, with shape (value_width, n_leaves)."""
    is_pure = value_indices < 0
    values = np.zeros((packed.value_width, len(value_indices)))
    values[:, ~is_pure] = packed.values.reshape(-1, packed.value_width)[value_indices[~is_pure]].T
    values[~value_indices[is_pure], is_pure] = 1.0
    return values


def _compile_thresholds(nodes: Records) -> tuple[Records, Int64s, Records]:
    """Return the byte features, their bin edges and one instruction for each of the threshold `nodes`.

    A key that has more than _MAX_BIN_EDGE_COUNT distinct thresholds gets several features.
    """
    keys = nodes["key"].astype(np.int64)
    thresholds, threshold_ranks = np.unique(nodes["test"].astype(np.uint64), return_inverse=True)
    # A bin edge is a distinct pair of a key and a threshold.
    edge_ids, node_edges = np.unique(keys * len(thresholds) + threshold_ranks, return_inverse=True)
    edge_keys, edge_ranks = np.divmod(edge_ids, max(1, len(thresholds)))
    edge_bins = (np.arange(len(edge_ids)) - np.searchsorted(edge_keys, edge_keys)) % _MAX_BIN_EDGE_COUNT
    starts_feature = edge_bins == 0
    edge_features = np.cumsum(starts_feature) - 1

    features = np.full(np.count_nonzero(starts_feature), -1, _BYTE_FEATURE)
    features["key"] = edge_keys[starts_feature]
    # A search covers 2 * search_step - 1 edges. At least the last is padding, which only a missing value exceeds.
    features["search_step"] = 1 << np.log2(np.bincount(edge_features) + 1).astype(int)
    bin_edges = np.full((len(features), _PADDED_BIN_EDGE_COUNT), MISSING_KEY - 1)
    bin_edges[edge_features, edge_bins] = thresholds[edge_ranks].astype(np.int64)

    node_features = edge_features[node_edges]
    first_bins = 128 - 2 * features["search_step"][node_features]
    missing_goes_left = nodes["missing_goes_left"].astype(np.int64)
    instructions = np.zeros(len(nodes), _INSTRUCTION)
    instructions["offset"] = node_features * _FEATURE_SIZE + missing_goes_left * BYTE_VECTOR_WIDTH
    instructions["mask"] = -1  # which keeps the whole byte
    instructions["test"] = first_bins + edge_bins[node_edges] + missing_goes_left
    return features, bin_edges, instructions


def _compile_bitsets(nodes: Records) -> tuple[Records, Array, Records]:
    """Return the byte features of the bitset `nodes`, the index in `nodes` of each instruction, and the instructions.

    A node gets one instruction for each byte feature that holds a level of its set.
    """
    missing_goes_right = (nodes["test"] >> MISSING_BIT) & 1
    level_sets = nodes["test"] ^ -missing_goes_right  # the levels that go the opposite way to a missing value
    shifts = np.arange(0, MISSING_BIT, _BITS_PER_FEATURE)
    masks = (level_sets[:, None] >> shifts) & (2**_BITS_PER_FEATURE - 1)
    splits, shift_indices = np.nonzero(masks)
    feature_ids, feature_indices = np.unique(
        nodes["key"][splits].astype(np.int64) * len(shifts) + shift_indices, return_inverse=True
    )
    features = np.zeros(len(feature_ids), _BYTE_FEATURE)
    features["key"] = feature_ids // len(shifts)
    features["shift"] = shifts[feature_ids % len(shifts)]

    instructions = np.zeros(len(splits), _INSTRUCTION)
    instructions["offset"] = feature_indices * _FEATURE_SIZE
    instructions["mask"] = masks[splits, shift_indices]
    return features, splits, instructions


@dataclass(slots=True)
class VectorizedTraversal(CachedType):
    """A forest, and the buffers of one thread that traverses it with blocks of BYTE_VECTOR_WIDTH rows."""

    packed: PackedForest
    forest: VectorizedForest
    column_values: Floats  # one value of each row
    keys: Int64s  # their keys with the highest bit flipped, as SIMD instructions compare signed integers
    edge_counts: Int64s  # the number of bin edges below each of `keys`
    feature_bytes: Array  # _FEATURE_SIZE for each feature
    states: Array  # each row's state in one tree; the int8 is read as unsigned
    sums: Floats  # indexed by output and then by row

    @classmethod
    def allocate(cls, packed: PackedForest, forest: VectorizedForest) -> Self:
        return cls(
            packed=packed,
            forest=forest,
            column_values=np.zeros(BYTE_VECTOR_WIDTH),
            keys=np.zeros(BYTE_VECTOR_WIDTH, np.int64),
            edge_counts=np.zeros(BYTE_VECTOR_WIDTH, np.int64),
            feature_bytes=_allocate_aligned(_FEATURE_SIZE * (len(forest.features) + 1), np.int8),
            states=_allocate_aligned(BYTE_VECTOR_WIDTH, np.int8),
            sums=_allocate_aligned(BYTE_VECTOR_WIDTH * packed.value_width * packed.n_groups, np.float64),
        )

    def run(self, rows: DenseRowValues, output: TraversalOutput) -> None:
        """Traverse every tree with `rows`, and write the results to `output`."""
        _traverse_vectorized(self, rows, output)


def _allocate_aligned(size: int, dtype: type[np.number]) -> Array:
    """Return `size` zeros that start at a cache line, so that no vector load spans two lines."""
    array = np.zeros(size + 64, dtype)
    start = -array.__array_interface__["data"][0] % 64 // array.itemsize
    return array[start : start + size]


@kernel
def _traverse_vectorized(traversal: VectorizedTraversal, rows: DenseRowValues, output: TraversalOutput) -> None:
    packed = traversal.packed
    forest = traversal.forest
    n_trees = len(packed.roots)
    states = traversal.states
    block_sums = traversal.sums
    output_sums = output.sums
    width = packed.value_width
    n_sums = width * packed.n_groups if len(output_sums) else 0
    for first_row in range(0, output.n_rows, BYTE_VECTOR_WIDTH):
        n_rows = min(BYTE_VECTOR_WIDTH, output.n_rows - first_row)
        for index in range(n_sums):
            for row in range(n_rows):
                block_sums[index * BYTE_VECTOR_WIDTH + row] = output_sums[(first_row + row) * n_sums + index]
        _compute_feature_bytes(traversal, rows, first_row, n_rows)
        group = 0
        for tree in range(n_trees):
            instructions = forest.instructions[forest.first_instruction[tree] : forest.first_instruction[tree + 1]]
            if packed.has_bitsets:  # the constant argument makes the compiler specialize the loop
                _run_instructions(instructions, traversal.feature_bytes, states, True)
            else:
                _run_instructions(instructions, traversal.feature_bytes, states, False)
            if not n_sums:
                tree_leaves = forest.leaves[forest.first_state[tree] :]
                leaves = output.leaves[first_row * n_trees + tree :]
                for row in range(n_rows):
                    leaves[row * n_trees] = tree_leaves[states[row] & 255]
                continue
            for item in range(width):
                values = forest.values[item * len(forest.leaves) + forest.first_state[tree] :]
                sums = block_sums[(group * width + item) * BYTE_VECTOR_WIDTH :]
                # The padding rows of the last block are in valid states too, and their sums are never read.
                for row in range(0, BYTE_VECTOR_WIDTH, VECTOR_WIDTH):
                    store(sums, row, load(sums, row) + _gather_values(values, states, row))
            group = group + 1 if group + 1 < packed.n_groups else 0
        for index in range(n_sums):
            for row in range(n_rows):
                output_sums[(first_row + row) * n_sums + index] = block_sums[index * BYTE_VECTOR_WIDTH + row]


@inline
def _gather_values(values: Floats, states: Array, first_row: int) -> Vector:
    """Return the `values` at the `states` of VECTOR_WIDTH rows from `first_row`."""
    gathered = splat(0.0)
    for lane in range(VECTOR_WIDTH):
        gathered = insert_lane(gathered, lane, values[states[first_row + lane] & 255])
    return gathered


@inline
def _compute_feature_bytes(traversal: VectorizedTraversal, rows: DenseRowValues, first_row: int, n_rows: int) -> None:
    """Write ``traversal.feature_bytes`` for `n_rows` of `rows`, from `first_row`."""
    forest = traversal.forest
    keys = traversal.keys
    edge_counts = traversal.edge_counts
    for index in range(len(forest.features)):
        feature = forest.features[index]
        if index == 0 or feature.key != forest.features[index - 1].key:
            key_spec = traversal.packed.key_specs[feature.key]
            values = rows.values[first_row * rows.row_stride + key_spec.column * rows.column_stride :]
            _compute_column_keys(traversal, key_spec, values, rows.row_stride, n_rows)
        feature_bytes = traversal.feature_bytes[index * _FEATURE_SIZE :]
        shift = feature.shift
        if shift >= 0:
            for row in range(BYTE_VECTOR_WIDTH):
                feature_bytes[row] = keys[row] >> shift
            continue
        bin_edges = forest.bin_edges[index * _PADDED_BIN_EDGE_COUNT :]
        step = feature.search_step
        if step <= _MAX_LINEAR_SEARCH_STEP:
            _count_edges_linearly(bin_edges[: 2 * step - 1], keys, edge_counts)
        else:
            _count_edges_by_bisection(bin_edges, step, keys, edge_counts)
        for row in range(BYTE_VECTOR_WIDTH):
            feature_bytes[row] = edge_counts[row] + 128 - 2 * step
        store(feature_bytes, BYTE_VECTOR_WIDTH, load(feature_bytes, 0) + 1)


@inline
def _compute_column_keys(
    traversal: VectorizedTraversal, key_spec: Record, values: Array, stride: int, n_rows: int
) -> None:
    """Write ``traversal.keys`` for `n_rows` of `values` that are `stride` apart, in the encoding of `key_spec`."""
    column_values = traversal.column_values
    keys = traversal.keys
    for row in range(n_rows):
        column_values[row] = values[row * stride]
    if key_spec.encoding == SORTABLE_FLOAT:
        for row in range(n_rows):  # with contiguous values and one encoding, this loop is vectorized
            keys[row] = to_sortable_key(column_values[row]) ^ ZERO_KEY
    else:
        for row in range(n_rows):
            keys[row] = compute_key(traversal.packed, key_spec, column_values[row]) ^ ZERO_KEY


@inline
def _count_edges_linearly(bin_edges: Int64s, keys: Int64s, counts: Int64s) -> None:
    """Write to `counts` the number of `bin_edges` that are below each of `keys`."""
    for row in range(0, BYTE_VECTOR_WIDTH, VECTOR_WIDTH):
        row_keys = load(keys, row)
        row_counts = splat(0)
        for index in range(len(bin_edges)):
            row_counts += where(row_keys > bin_edges[index], splat(1), 0)
        store(counts, row, row_counts)


@inline
def _count_edges_by_bisection(bin_edges: Int64s, first_step: int, keys: Int64s, counts: Int64s) -> None:
    """Like `_count_edges_linearly`, by binary searches. Four are interleaved, so that their loads overlap."""
    for row in range(0, BYTE_VECTOR_WIDTH, 4):
        count_0 = count_1 = count_2 = count_3 = 0
        step = int(first_step)
        while step:
            count_0 = _advance_search(bin_edges, count_0, step, keys[row])
            count_1 = _advance_search(bin_edges, count_1, step, keys[row + 1])
            count_2 = _advance_search(bin_edges, count_2, step, keys[row + 2])
            count_3 = _advance_search(bin_edges, count_3, step, keys[row + 3])
            step >>= 1
        counts[row] = count_0
        counts[row + 1] = count_1
        counts[row + 2] = count_2
        counts[row + 3] = count_3


@inline
def _advance_search(bin_edges: Int64s, count: int, step: int, key: int) -> int:
    """Return ``count + step`` if that many `bin_edges` are below `key`, and otherwise `count`."""
    return select(key > bin_edges[count + step - 1], count + step, count)


@inline
def _run_instructions(instructions: Records, feature_bytes: Array, states: Array, has_masks: bool) -> None:
    """Run one tree's `instructions` from its root, and write each row's final state to `states`."""
    current = load(feature_bytes, 0) & 0  # a vector of zero bytes
    for index in range(len(instructions)):
        instruction = instructions[index]
        operands = load(feature_bytes, instruction.offset) & (instruction.mask if has_masks else -1)
        jumps = (operands > instruction.test) & (current == instruction.state)
        current = where(jumps, instruction.new_state, current)
    store(states, 0, current)
