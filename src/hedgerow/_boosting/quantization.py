"""Quantizes each row's negative gradient and hessian to integers that a histogram adds in one instruction.

Integer sums are exact, so a model does not depend on how its rows are sharded. A row has one int64 in each channel,
with these bit fields from the highest to the lowest:

    packed     channel 0: negative gradient | hessian | count
    unpacked   channel 0: negative gradient                      channel 1: hessian | count

The count is present only if a leaf needs a minimum number of rows, and a last channel holds the weights if it needs a
minimum weight. These sums only choose splits. Leaf values come from sums of higher precision.
"""

import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from hedgerow._boosting.parameters import BoosterParams
from hedgerow._boosting.row_sampling import MAX_REPEAT_COUNT, RowSample
from hedgerow._jit.decorators import inline, subroutine
from hedgerow._jit.intrinsics import float_from_bits, float_to_bits
from hedgerow._jit.simd import VECTOR_WIDTH, Vector, absolute, load, reduce_max, reduce_sum, splat, store, where
from hedgerow._jit.typing import Floats, Int64s
from hedgerow._loss.losses import LossSpec
from hedgerow._parallel.communicator import Communicator
from hedgerow._parallel.reductions import compute_exact_sum
from hedgerow._parallel.thread_collective import ThreadContext, allreduce_max, allreduce_sum
from hedgerow._table.dataset import Dataset
from hedgerow._table.folds import sample_rows
from hedgerow._utils.fixed_point import compute_fixed_point_scale, round_products, round_to_integer, round_to_integers
from hedgerow._utils.sorting import copy_items

type FourArrays = tuple[Floats, Floats, Floats, Floats]

MAX_CHANNEL_COUNT = 3
_SCALE_COUNT = 4
_MEDIAN_SAMPLE_ROW_COUNT = 10_000
_MIN_PACKED_BITS_PER_ROW = 6  # a typical row's packed gradient is at least 2^6 quantization steps
_MIN_PACKED_TABLE_SIZE = 20_000  # in rows times features; below it, a second channel costs nothing that matters


@dataclass(slots=True, kw_only=True)
class QuantizedGradients:
    """A shard's quantized rows for the current tree, with their bit layout and scales."""

    values: Int64s  # shared by the row group: all its rows in each channel, with 0 for those out of the bag
    first_row: int = 0  # of this shard among those
    totals: Int64s  # the sum of each channel over this shard's rows
    previous_scales: Floats  # the last four fields, in the previous tree of each output

    n_channels: int
    hessian_channel: int  # 0 if packed, and 1 if unpacked
    has_weight_channel: bool
    gradient_bits: int
    gradient_shift: int
    hessian_bits: int
    count_bits: int
    row_bits: int  # the precision of a row in a high-precision sum, which cannot overflow over all the rows

    # A weighted value is multiplied by its scale before it is rounded. Only `weight_scale` is the same for every tree.
    weight_scale: float
    gradient_scale: float = 1.0
    hessian_scale: float = 1.0
    precise_gradient_scale: float = 1.0
    precise_hessian_scale: float = 1.0

    @classmethod
    def choose_layout(
        cls,
        n_rows: int,
        n_features: int,
        dynamic_range: float,
        max_weight: float,
        *,
        has_counts: bool,
        has_weight_channel: bool,
    ) -> Self:
        """Return the bit layout for `n_rows` in all processes, with no rows allocated.

        `dynamic_range` is the factor by which the mean weighted gradient may exceed one that still matters.
        """
        row_count_bits = n_rows.bit_length()
        count_bits = row_count_bits if has_counts else 0
        hessian_bits = (63 - count_bits) // 2
        packed_bits_per_row = hessian_bits - 1 - row_count_bits - math.log2(dynamic_range)
        if packed_bits_per_row >= _MIN_PACKED_BITS_PER_ROW and n_rows * n_features >= _MIN_PACKED_TABLE_SIZE:
            hessian_channel = 0
            gradient_shift = hessian_bits + count_bits
            gradient_bits = 62 - gradient_shift
        else:
            hessian_channel = 1
            gradient_shift = 0
            gradient_bits = 50
            hessian_bits = min(50, 62 - count_bits)
        row_bits = min(50, 61 - row_count_bits)
        _, weight_exponent = math.frexp(max_weight * MAX_REPEAT_COUNT)
        return cls(
            values=np.zeros(0, np.int64),
            totals=np.zeros(0, np.int64),
            previous_scales=np.zeros(0),
            n_channels=1 + hessian_channel + int(has_weight_channel),
            hessian_channel=hessian_channel,
            has_weight_channel=has_weight_channel,
            gradient_bits=gradient_bits,
            gradient_shift=gradient_shift,
            hessian_bits=hessian_bits,
            count_bits=count_bits,
            row_bits=row_bits,
            weight_scale=2.0 ** min(1000, row_bits - weight_exponent),
        )

    def allocate(self, group_values: Int64s, first_row: int, n_outputs: int) -> Self:
        """Return a copy of this layout for the shard that starts at `first_row` in its row group's `group_values`."""
        totals = np.zeros(MAX_CHANNEL_COUNT, np.int64)
        previous_scales = np.zeros(_SCALE_COUNT * n_outputs)
        return replace(self, values=group_values, first_row=first_row, totals=totals, previous_scales=previous_scales)

    def get_scratch_buffer(self, stride: int) -> Floats:
        """Return a float for each of this shard's `stride` rows. They last only until the next tree is started."""
        return self.values[self.first_row : self.first_row + stride].view(np.float64)


def is_hessian_row_count(params: BoosterParams, sample: RowSample) -> bool:
    """Return whether every in-bag row of `sample` has a weighted hessian of 1, so that no count field is needed."""
    return params.loss.constant_hessian and not sample.is_weighted


def estimate_dynamic_range(dataset: Dataset, loss: LossSpec, is_weighted: bool) -> float:
    """Return the mean weight of `dataset` over its least, times its mean |residual| over the median under `loss`.

    Unless it `is_weighted`, every positive weight is 1.
    """
    weights = dataset.weights
    communicator = dataset.communicator
    dynamic_range = 1.0
    if is_weighted:
        min_weight = communicator.min(weights.min(where=weights > 0, initial=np.inf))
        dynamic_range = compute_exact_sum(weights, communicator) / communicator.count(weights) / float(min_weight)
    if loss.gradient_scales_with_y:
        dynamic_range *= max(_estimate_residual_range(y, weights, communicator) for y in dataset.targets)
    return min(dynamic_range, 1e300)


def _estimate_residual_range(y: Floats, weights: Floats, communicator: Communicator) -> float:
    """Return the mean deviation of `y` from its median over the median nonzero one, or 1 if that is more."""
    sampled_rows = sample_rows(weights, communicator, _MEDIAN_SAMPLE_ROW_COUNT)
    sampled_y = communicator.gather(y[sampled_rows], sampled_rows)
    median = np.median(sampled_y)
    deviations = np.abs(sampled_y - median)
    if not deviations.any():
        return 1.0
    mean_deviation = compute_exact_sum(np.abs(y - median), communicator) / communicator.sum(len(y))
    return max(1.0, mean_deviation / np.median(deviations[deviations > 0]))


@subroutine
def quantize_gradients(
    quantized: QuantizedGradients,
    context: ThreadContext,
    negative_gradients: Floats,
    hessians: Floats,
    sample: RowSample,
    output: int,
) -> None:
    """Choose scales at which no sum can overflow, and write the `values` and `totals` of `quantized`.

    The precise scales follow from the largest terms, and the others from sums at the precise scales. All are powers
    of two, so they seldom change from one tree of `output` to the next. One pass therefore quantizes at the previous
    scales while it measures the terms, and is repeated only if they call for others.
    """
    buffer = context.reduce_buffer
    scales = quantized.previous_scales[_SCALE_COUNT * output :]
    # The margin allows for each row's rounding, in the precise sums and in the quantized ones.
    n_rows = sample.n_training_rows
    margin = 1.001 + 4 * n_rows / (1 << min(quantized.gradient_bits, quantized.hessian_bits))
    while True:
        quantized.precise_gradient_scale = scales[0]
        quantized.precise_hessian_scale = scales[1]
        quantized.gradient_scale = scales[2]
        quantized.hessian_scale = scales[3]
        if quantized.hessian_channel or quantized.count_bits:
            statistics = _quantize_rows(quantized, negative_gradients, hessians, sample.weights, False)
        else:
            statistics = _quantize_rows(quantized, negative_gradients, hessians, sample.weights, True)
        max_gradient, max_hessian, gradient_sum, hessian_sum = statistics
        buffer[0] = float_to_bits(max_gradient)
        buffer[1] = float_to_bits(max_hessian)
        if _update_scales(context, quantized.row_bits, scales[:2]):
            continue
        buffer[0] = gradient_sum
        buffer[1] = hessian_sum
        allreduce_sum(context, 2)
        scales[2] = compute_fixed_point_scale((buffer[0] + n_rows) * margin / scales[0], quantized.gradient_bits)
        scales[3] = compute_fixed_point_scale((buffer[1] + n_rows) * margin / scales[1], quantized.hessian_bits)
        if scales[2] == quantized.gradient_scale and scales[3] == quantized.hessian_scale:
            return


@inline
def _quantize_rows(
    quantized: QuantizedGradients, negative_gradients: Floats, hessians: Floats, weights: Floats, is_plain: bool
) -> tuple[float, float, int, int]:
    """Write the `values` and `totals` of `quantized` at its current scales.

    Return the largest magnitudes of the weighted gradients and hessians, and the sums of those at the precise scales.
    `is_plain` is a constant, which says that the values are packed and have no count.
    """
    channel_stride = len(quantized.values) // quantized.n_channels
    gradient_values = quantized.values[quantized.first_row :]
    hessian_values = gradient_values[quantized.hessian_channel * channel_stride :]
    is_packed = is_plain or quantized.hessian_channel == 0
    gradient_scale = quantized.gradient_scale
    hessian_scale = quantized.hessian_scale
    precise_gradient_scale = quantized.precise_gradient_scale
    precise_hessian_scale = quantized.precise_hessian_scale
    gradient_shift = quantized.gradient_shift
    count_bits = 0 if is_plain else quantized.count_bits
    count = min(count_bits, 1)
    max_gradients = splat(0.0)
    max_hessians = splat(0.0)
    precise_gradient_sums = splat(0)
    precise_hessian_sums = splat(0)
    gradient_sums = splat(0)
    hessian_sums = splat(0)
    for row in range(0, len(weights), VECTOR_WIDTH):
        weight = load(weights, row)
        gradient = load(negative_gradients, row) * weight
        hessian = load(hessians, row) * weight
        magnitude = absolute(gradient)
        max_gradients = max(max_gradients, magnitude)
        max_hessians = max(max_hessians, hessian)
        precise_gradient_sums += round_products(magnitude, precise_gradient_scale)
        precise_hessian_sums += round_products(hessian, precise_hessian_scale)
        gradient_field = round_products(gradient, gradient_scale) << gradient_shift
        # Every in-bag row's hessian is at least 1, so a child whose sum is 0 has no rows.
        hessian_field = (round_to_integers(max(hessian * hessian_scale, 1.0)) << count_bits) | count
        hessian_field = where(weight > 0.0, hessian_field, 0)
        if is_packed:
            gradient_field += hessian_field
        else:
            store(hessian_values, row, hessian_field)
            hessian_sums += hessian_field
        store(gradient_values, row, gradient_field)
        gradient_sums += gradient_field
    totals = quantized.totals
    totals[0] = reduce_sum(gradient_sums)
    totals[1] = reduce_sum(hessian_sums)
    totals[2] = 0

    if quantized.has_weight_channel:
        weight_values = gradient_values[(quantized.n_channels - 1) * channel_stride :]
        weight_sum = 0
        for row in range(len(weights)):
            weight_values[row] = round_to_integer(weights[row] * quantized.weight_scale)
            weight_sum += weight_values[row]
        totals[quantized.n_channels - 1] = weight_sum
    return (
        reduce_max(max_gradients),
        reduce_max(max_hessians),
        reduce_sum(precise_gradient_sums),
        reduce_sum(precise_hessian_sums),
    )


@subroutine
def _update_scales(context: ThreadContext, row_bits: int, scales: Floats) -> bool:
    """Write the `scales` that give `row_bits` to the largest terms of all shards, and return whether any has changed.

    The reduce buffer holds the bit pattern of each of this shard's largest terms. Those are ordered as the floats are.
    """
    allreduce_max(context, len(scales))
    has_changed = False
    for index in range(len(scales)):
        scale = compute_fixed_point_scale(float_from_bits(context.reduce_buffer[index]), row_bits)
        has_changed |= scale != scales[index]
        scales[index] = scale
    return has_changed


@inline
def choose_precise_scales(
    quantized: QuantizedGradients, context: ThreadContext, gradients: Floats, hessians: Floats, weights: Floats
) -> None:
    """Set the precise scales of `quantized` from the largest weighted `gradients` and `hessians` of all shards."""
    buffer = context.reduce_buffer
    buffer[0] = _measure_terms(gradients, weights, 0.0)[0]
    buffer[1] = _measure_terms(hessians, weights, 0.0)[0]
    allreduce_max(context, 2)
    quantized.precise_gradient_scale = compute_fixed_point_scale(float_from_bits(buffer[0]), quantized.row_bits)
    quantized.precise_hessian_scale = compute_fixed_point_scale(float_from_bits(buffer[1]), quantized.row_bits)


@inline
def unpack_hessian(quantized: QuantizedGradients, packed: int) -> int:
    """Return the hessian field of `packed`, which is a value or a sum from the hessian channel."""
    return (packed >> quantized.count_bits) & ((1 << quantized.hessian_bits) - 1)


@subroutine
def compute_weighted_sums(
    context: ThreadContext, row_bits: int, values: FourArrays, weights: FourArrays, scales: Floats, sums: Floats
) -> None:
    """Write to `sums[i]` the sum of `values[i]` times `weights[i]` over all shards, keeping `row_bits` of each row.

    An empty item of `values` stands for ones. The sums are computed together to save round trips. `scales` keeps the
    fixed-point scale of each for the next call, which takes one pass if they still apply.
    """
    buffer = context.reduce_buffer
    local_sums = buffer[len(sums) :]
    while True:
        for index in range(len(sums)):
            buffer[index], local_sums[index] = _measure_terms(values[index], weights[index], scales[index])
        if not _update_scales(context, row_bits, scales):
            break
    copy_items(local_sums[: len(sums)], buffer)
    allreduce_sum(context, len(sums))
    for index in range(len(sums)):
        sums[index] = buffer[index] / scales[index]


@inline
def _load_terms(values: Floats, weights: Floats, row: int) -> Vector:
    """Return a vector of `values` times `weights`, starting at `row`. Empty `values` stand for ones."""
    return load(values, row) * load(weights, row) if len(values) else load(weights, row)


@subroutine
def _measure_terms(values: Floats, weights: Floats, scale: float) -> tuple[int, int]:
    """Return the bit pattern of the largest |value * weight|, and the sum of the rounded value * weight * `scale`."""
    maxima = splat(0.0)
    sums = splat(0)
    for row in range(0, len(weights), VECTOR_WIDTH):
        terms = _load_terms(values, weights, row)
        maxima = max(maxima, absolute(terms))
        sums += round_products(terms, scale)
    return float_to_bits(reduce_max(maxima)), reduce_sum(sums)
