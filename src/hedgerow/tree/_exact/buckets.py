"""Orders the keys of one column at one node without sorting them.

An entry is one of the node's rows or, in a sparse column or a stump, a group of rows. Its key is the rank of its value.
Each entry is assigned a bucket: a small integer that increases with the key and is equal for equal keys. Buckets may be
empty. A criterion sums the entries by bucket, and there is a cut after each bucket but the last.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from hedgerow._jit.decorators import inline, subroutine
from hedgerow._jit.intrinsics import count_ones
from hedgerow._jit.simd import VECTOR_WIDTH, load, make_lane_indices, reduce_max, reduce_min, store, where
from hedgerow._jit.typing import Int32s, Int64s

KEY_SENTINEL = 2**31 - 1  # greater than every key
_MAX_PAIRWISE_SIZE = 64  # comparing all pairs takes size^2 / 8 steps


@dataclass(slots=True, kw_only=True)
class NodeKeys:
    """The key and the bucket of each entry of the current column."""

    keys: Int32s
    size: int = 0  # the number of entries
    min_key: int = 0
    max_key: int = 0
    buckets: Int32s  # an alias of either the keys or `compressed`
    first_bucket: int = 0
    n_buckets: int = 0
    compressed: Int32s
    bitmap: Int64s  # all zero between uses
    bitmap_prefix_counts: Int32s  # for each word of `bitmap`, the number of set bits in the previous words

    @classmethod
    def allocate(cls, max_entries: int) -> Self:
        keys, compressed = np.zeros((2, max_entries + VECTOR_WIDTH), np.int32)
        return cls(
            keys=keys,
            buckets=keys,
            compressed=compressed,
            bitmap=np.zeros(2 * max_entries + 1, np.int64),
            bitmap_prefix_counts=np.empty(2 * max_entries + 1, np.int32),
        )


@subroutine
def assign_buckets(node_keys: NodeKeys, max_key_span: int) -> None:
    """Use the keys as buckets if they span at most `max_key_span` values, and otherwise compress them."""
    key_span = node_keys.max_key - node_keys.min_key + 1
    if key_span <= max_key_span:
        node_keys.buckets = node_keys.keys
        node_keys.first_bucket = node_keys.min_key
        node_keys.n_buckets = key_span
        return
    node_keys.buckets = node_keys.compressed
    node_keys.first_bucket = 0
    if node_keys.size <= _MAX_PAIRWISE_SIZE:
        node_keys.n_buckets = _compress_by_comparison(node_keys)
    else:
        node_keys.n_buckets = _compress_by_bitmap(node_keys)


@inline
def _compress_by_comparison(node_keys: NodeKeys) -> int:
    """Write the number of smaller keys to each entry of `node_keys.compressed`, and return the number of buckets."""
    keys = node_keys.keys
    compressed = node_keys.compressed
    size = node_keys.size
    for start in range(0, size, VECTOR_WIDTH):
        key_vector = load(keys, start)
        n_smaller = make_lane_indices() * 0
        for other in range(size):
            n_smaller = where(key_vector > keys[other], n_smaller + 1, n_smaller)
        store(compressed, start, n_smaller)
    return size


@inline
def _compress_by_bitmap(node_keys: NodeKeys) -> int:
    """Write the number of distinct smaller keys to `node_keys.compressed`, and return the number of buckets.

    Each key sets one bit, and its bucket is the number of set bits below that one. If the bitmap would be long for so
    few keys, the first pass uses only their leading bits. Each further pass gives one word to every group that the
    previous pass found, for the next six bits.
    """
    keys = node_keys.keys
    compressed = node_keys.compressed
    size = node_keys.size
    min_key = node_keys.min_key
    bitmap = node_keys.bitmap
    prefix_counts = node_keys.bitmap_prefix_counts
    n_words = ((node_keys.max_key - min_key) >> 6) + 1
    shift = 0
    while n_words > 2 * size:
        n_words = (n_words >> 6) + 1
        shift += 6
    for entry in range(size):
        compressed[entry] = (keys[entry] - min_key) >> (shift + 6)
    while shift >= 0:
        for entry in range(size):
            bitmap[compressed[entry]] |= 1 << (((keys[entry] - min_key) >> shift) & 63)
        n_groups = 0
        for word in range(n_words):
            prefix_counts[word] = n_groups
            n_groups += count_ones(bitmap[word])
        for entry in range(size):
            word = compressed[entry]
            lower_bits = ~(-1 << (((keys[entry] - min_key) >> shift) & 63))
            compressed[entry] = prefix_counts[word] + count_ones(bitmap[word] & lower_bits)
        for word in range(n_words):
            bitmap[word] = 0
        n_words = n_groups
        shift -= 6
    return n_words


@inline
def write_bucket_keys(node_keys: NodeKeys, bucket_keys: Int32s) -> None:
    """Write the key of each nonempty bucket to `bucket_keys`, which is indexed from the first bucket."""
    keys = node_keys.keys
    buckets = node_keys.buckets
    first_bucket = node_keys.first_bucket
    for entry in range(node_keys.size):
        bucket_keys[buckets[entry] - first_bucket] = keys[entry]


@inline
def find_keys_around_cut(node_keys: NodeKeys, cut: int) -> tuple[int, int]:
    """Return the greatest key in the first `cut` + 1 buckets, and the least key in the other buckets."""
    keys = node_keys.keys
    buckets = node_keys.buckets
    size = node_keys.size
    last_left_bucket = node_keys.first_bucket + cut
    left_keys = make_lane_indices() * 0 + node_keys.min_key
    right_keys = make_lane_indices() * 0 + node_keys.max_key
    for start in range(0, size, VECTOR_WIDTH):
        key_vector = load(keys, start)
        bucket_vector = load(buckets, start)
        is_entry = make_lane_indices() < size - start
        left_keys = max(left_keys, where(is_entry & (bucket_vector <= last_left_bucket), key_vector, left_keys))
        right_keys = min(right_keys, where(is_entry & (bucket_vector > last_left_bucket), key_vector, right_keys))
    return reduce_max(left_keys), reduce_min(right_keys)


@subroutine
def replace_key(node_keys: NodeKeys, old_key: int, new_key: int) -> None:
    """Replace every `old_key` by `new_key`, and update the range of the keys."""
    keys = node_keys.keys
    size = node_keys.size
    min_keys = make_lane_indices() * 0 + KEY_SENTINEL
    max_keys = make_lane_indices() * 0 - 1
    for start in range(0, size, VECTOR_WIDTH):
        key_vector = load(keys, start)
        is_entry = make_lane_indices() < size - start
        key_vector = where(key_vector == old_key, new_key, key_vector)
        store(keys, start, key_vector)
        min_keys = min(min_keys, where(is_entry, key_vector, min_keys))
        max_keys = max(max_keys, where(is_entry, key_vector, max_keys))
    node_keys.min_key = reduce_min(min_keys)
    node_keys.max_key = reduce_max(max_keys)


@subroutine
def densify_keys(node_keys: NodeKeys, row_indices: Int32s, zero_key: int, n_rows: int) -> None:
    """Expand a sparse column to one entry for each of the node's `n_rows` rows.

    Entry i moves to index ``row_indices[i]``, and the other indices get `zero_key`.
    """
    keys = node_keys.keys
    stored_keys = node_keys.compressed
    for entry in range(node_keys.size):
        stored_keys[entry] = keys[entry]
    for entry in range(n_rows):
        keys[entry] = zero_key
    for entry in range(node_keys.size):
        keys[row_indices[entry]] = stored_keys[entry]
    node_keys.size = n_rows
