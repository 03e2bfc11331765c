"""Moves the selected lanes of a vector to its front, to filter or partition rows eight at a time."""

import numpy as np

from hedgerow._jit.decorators import inline
from hedgerow._jit.intrinsics import count_ones
from hedgerow._jit.simd import (
    VECTOR_WIDTH,
    Vector,
    extract_lane,
    insert_lane,
    load,
    make_lane_indices,
    store,
    to_bitmask,
)
from hedgerow._jit.types import extend_into_padding
from hedgerow._jit.typing import Int32s

_IS_BIT_CLEAR = (np.arange(2**VECTOR_WIDTH)[:, None] >> np.arange(VECTOR_WIDTH)) % 2 == 0
# A vector for each bit mask, which starts with the indices of its set bits. Kernels take it as `lane_table`.
LANE_TABLE = _IS_BIT_CLEAR.argsort(kind="stable").astype(np.int32).ravel()


@inline
def list_lanes(lane_table: Int32s, lane_mask: int) -> Vector:
    """Return a vector that starts with the indices of the set bits of `lane_mask`."""
    return load(lane_table, lane_mask * VECTOR_WIDTH)


@inline
def _compact_lanes(lane_table: Int32s, lanes: Vector, lane_mask: int) -> Vector:
    """Return a vector that starts with the `lanes` in `lane_mask`. LLVM makes this one permutation where it can."""
    # The maximum changes no index. It keeps LLVM from loading them one by one, which would hide the permutation.
    indices = max(list_lanes(lane_table, lane_mask), 0)
    result = lanes
    for lane in range(VECTOR_WIDTH):
        result = insert_lane(result, lane, extract_lane(lanes, extract_lane(indices, lane)))
    return result


@inline
def partition_node_rows(lane_table: Int32s, rows: Int32s, branches: Int32s, right_rows: Int32s) -> int:
    """Move the `rows` whose item of `branches` is 0 before the others, keeping their order, and return their number.

    `right_rows` is scratch. Each array must have a vector of padding, and that of `rows` is restored.
    """
    n_rows = len(rows)
    padded_rows = extend_into_padding(rows, VECTOR_WIDTH)
    following_rows = load(padded_rows, n_rows)
    n_left = n_right = 0
    for start in range(0, n_rows, VECTOR_WIDTH):
        row_vector = load(padded_rows, start)
        entry_mask = to_bitmask(make_lane_indices() < n_rows - start)
        left_mask = to_bitmask(load(branches, start) == 0) & entry_mask
        store(padded_rows, n_left, _compact_lanes(lane_table, row_vector, left_mask))
        store(right_rows, n_right, _compact_lanes(lane_table, row_vector, entry_mask ^ left_mask))
        n_left += count_ones(left_mask)
        n_right += count_ones(entry_mask ^ left_mask)
    for start in range(0, n_right, VECTOR_WIDTH):
        store(padded_rows, n_left + start, load(right_rows, start))
    store(padded_rows, n_rows, following_rows)
    return n_left
