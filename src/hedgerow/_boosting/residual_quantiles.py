"""Finds weighted quantiles of the residuals in several segments of rows at once, over all the shards.

This is a radix select: a quantile's sortable key is found a byte at a time, from weights summed over the shards.
`compute_weighted_quantile` is the same algorithm outside kernels. It sums float weights with more precision than the
fixed-point ones here, so the two can break a near tie differently.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from hedgerow._jit.decorators import inline, subroutine
from hedgerow._jit.typing import Array, Floats, Int32s, Int64s, Record, Records
from hedgerow._loss.losses import LossState
from hedgerow._parallel.thread_collective import REDUCE_BUFFER_SIZE, ThreadContext, allreduce_sum
from hedgerow._utils.fixed_point import round_to_integer
from hedgerow.tree._predict.packing import from_sortable_key, to_sortable_key

_RADIX = 256
_FIRST_SHIFT = 56
MAX_SEGMENT_COUNT = REDUCE_BUFFER_SIZE // _RADIX

QUANTILE_SEGMENT = np.dtype(
    [
        ("start", "i8"),  # of its group's rows
        ("value", "f8"),  # the result
        ("prefix", "i8"),  # the bytes of the result's key that have been found
        ("n_keys", "i8"),  # of this shard that have that prefix
        ("remaining_weight", "f8"),  # that those keys must still reach, in all shards
    ]
)


@dataclass(slots=True, kw_only=True)
class QuantileSelector:
    """One shard's state for `select_residual_quantiles`."""

    context: ThreadContext
    row_weights: Floats
    weight_scale: float  # converts `row_weights` to fixed point
    segments: Records  # QUANTILE_SEGMENT
    rows: Int32s  # the in-bag rows, as `group_rows` has ordered them
    group_bounds: Int64s  # of each group in `rows`
    # Scratch, with an item for each row.
    keys: Int64s
    key_weights: Int64s

    @classmethod
    def allocate(
        cls, context: ThreadContext, row_weights: Floats, weight_scale: float, capacity: int, max_groups: int
    ) -> Self:
        """Return a selector for `capacity` rows in `max_groups`. It refers to `row_weights`, which may change."""
        return cls(
            context=context,
            row_weights=row_weights,
            weight_scale=weight_scale,
            segments=np.zeros(MAX_SEGMENT_COUNT, QUANTILE_SEGMENT),
            rows=np.empty(capacity, np.int32),
            group_bounds=np.empty(max_groups + 2, np.int64),
            keys=np.empty(capacity, np.int64),
            key_weights=np.empty(capacity, np.int64),
        )


@subroutine
def group_rows(selector: QuantileSelector, labels: Array, group_by_label: Int32s, n_groups: int) -> None:
    """Write the `rows` and `group_bounds` of `selector`, by a counting sort on the groups of the rows' `labels`.

    If `n_groups` is 1, no label is read.
    """
    weights = selector.row_weights
    bounds = selector.group_bounds
    for group in range(n_groups + 2):
        bounds[group] = 0
    for row in range(len(weights)):
        bounds[2 + (group_by_label[labels[row]] if n_groups > 1 else 0)] += weights[row] > 0
    for group in range(n_groups):
        bounds[group + 2] += bounds[group + 1]
    # Item g + 1 is now the start of group g, and ends as its stop.
    for row in range(len(weights)):
        if weights[row] > 0:
            group = group_by_label[labels[row]] if n_groups > 1 else 0
            selector.rows[bounds[group + 1]] = row
            bounds[group + 1] += 1


@subroutine
def select_residual_quantiles(
    selector: QuantileSelector,
    loss_state: LossState,
    output: int,
    first_group: int,
    n_segments: int,
    quantile: float,
    is_absolute: bool,
) -> None:
    """Write the `value` of the first `n_segments` of `selector.segments`, for the groups from `first_group` on.

    It is the least residual of `output`, or |residual| if `is_absolute`, at which the segment's cumulative weight
    reaches the fraction `quantile` of its total.
    """
    segments = selector.segments
    buffer = selector.context.reduce_buffer
    weight_scale = selector.weight_scale
    y_true = loss_state.y_true[output * loss_state.stride :]
    raw_prediction = loss_state.raw_prediction[output * loss_state.stride :]
    for segment_index in range(n_segments):
        segment = segments[segment_index]
        stop = selector.group_bounds[first_group + segment_index + 1]
        segment.start = selector.group_bounds[first_group + segment_index]
        segment.prefix = 0
        segment.n_keys = stop - segment.start
        segment.remaining_weight = 0.0
        for index in range(segment.start, stop):
            row = selector.rows[index]
            residual = y_true[row] - raw_prediction[row]
            selector.keys[index] = to_sortable_key(abs(residual) if is_absolute else residual)
            selector.key_weights[index] = max(1, round_to_integer(selector.row_weights[row] * weight_scale))
    for shift in range(_FIRST_SHIFT, -1, -8):
        for index in range(_RADIX * n_segments):
            buffer[index] = 0
        for segment_index in range(n_segments):
            segment = segments[segment_index]
            digit_weights = buffer[_RADIX * segment_index :]
            keys = selector.keys[segment.start :]
            key_weights = selector.key_weights[segment.start :]
            for index in range(segment.n_keys):
                digit_weights[(keys[index] >> shift) & (_RADIX - 1)] += key_weights[index]
        allreduce_sum(selector.context, _RADIX * n_segments)
        for segment_index in range(n_segments):
            _select_digit(selector, segments[segment_index], buffer[_RADIX * segment_index :], quantile, shift)


@inline
def _select_digit(
    selector: QuantileSelector, segment: Record, digit_weights: Int64s, quantile: float, shift: int
) -> None:
    """Extend the prefix of `segment` by its byte at `shift`, from `digit_weights`, and drop the keys that lack it."""
    remaining_weight = segment.remaining_weight
    if shift == _FIRST_SHIFT:
        for digit in range(_RADIX):
            remaining_weight += digit_weights[digit] * quantile * (1 - 1e-12)
    selected_digit = 0
    for digit in range(_RADIX):
        if digit_weights[digit]:
            selected_digit = digit
            if digit_weights[digit] >= remaining_weight:
                break
            remaining_weight -= digit_weights[digit]

    keys = selector.keys[segment.start :]
    key_weights = selector.key_weights[segment.start :]
    n_kept = 0
    for index in range(segment.n_keys):
        key = keys[index]
        keys[n_kept] = key
        key_weights[n_kept] = key_weights[index]
        n_kept += ((key >> shift) & (_RADIX - 1)) == selected_digit
    segment.n_keys = n_kept
    segment.remaining_weight = remaining_weight
    segment.prefix = segment.prefix | (selected_digit << shift)
    segment.value = from_sortable_key(segment.prefix)
