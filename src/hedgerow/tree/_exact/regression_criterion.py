"""Squared error and Poisson deviance. Each output is a channel, and a leaf predicts its mean."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from hedgerow._jit.decorators import inline, variant
from hedgerow._jit.simd import (
    VECTOR_WIDTH,
    Vector,
    insert_lane,
    load,
    make_lane_indices,
    reduce_sum,
    splat,
    store,
    to_bitmask,
    to_float,
    where,
)
from hedgerow._jit.types import extend_into_padding
from hedgerow._jit.typing import Floats, Int32s
from hedgerow._table.targets import get_outputs
from hedgerow._utils.fixed_point import compute_fixed_point_scale, round_to_integers
from hedgerow.tree._exact.criterion import (
    MAX_ENUMERATED_LEVELS,
    SUM_BITS,
    compute_row_cost,
    compute_weight_scale,
    scale_weight,
    set_node_weight,
    set_score_range,
    summarize_node,
    write_node_value,
)
from hedgerow.tree._exact.packed_node import compute_best_score, compute_packed_row_cost
from hedgerow.tree._exact.sum_criterion import (
    SumCriterion,
    can_pack,
    make_sum_criterion_fields,
    set_packed_layout,
    set_unpacked_layout,
)
from hedgerow.tree._exact.training_context import TrainingContext

_MAX_TINY_NODE_SIZE = 6  # with more rows, a column seldom gives the best of all partitions


@dataclass(slots=True, kw_only=True)
class RegressionCriterion(SumCriterion):
    """Squared error or, if `is_logarithmic`, half the Poisson deviance."""

    targets: Floats  # (n_outputs, n_rows), flattened
    centered_targets: Floats  # the same layout, for the rows of the current node
    entry_weights: Floats  # scaled, for the rows of the current node, and 0 in the rest of the last vector

    @classmethod
    def allocate(cls, context: TrainingContext, max_levels: int) -> Self:
        targets = get_outputs(context.target).ravel()
        fields = make_sum_criterion_fields(context, max_levels, has_weight_accumulator=True)
        return cls(
            targets=targets,
            centered_targets=np.empty(len(targets) + VECTOR_WIDTH),
            entry_weights=np.empty(context.n_rows + VECTOR_WIDTH),
            **fields,
        )


@variant(summarize_node, RegressionCriterion)
def _summarize_node(criterion: RegressionCriterion, rows: Int32s) -> None:
    """Summarize `rows`, which must be followed by a vector of valid rows.

    A vector's store may overwrite the start of the next output or term, so those are written in ascending order.
    """
    summary = criterion.summary
    totals = criterion.totals
    terms = criterion.row_terms
    weights = criterion.entry_weights
    n_outputs = criterion.n_outputs
    n_rows = len(rows)
    weight_scale = compute_weight_scale(criterion, rows)
    if n_rows == 1:  # as half the nodes of a full tree have
        set_node_weight(criterion, 1, scale_weight(criterion.row_weights[rows[0]], weight_scale), weight_scale)
        summary.is_pure = True
        summary.cost = 0.0
        return
    weight = _gather_weights(criterion, rows, weight_scale)
    set_node_weight(criterion, n_rows, weight, weight_scale)
    magnitude = 0.0
    summary.is_pure = True
    for output in range(n_outputs):
        magnitude = max(magnitude, _center_targets(criterion, rows, output))
    if summary.is_pure:
        summary.cost = 0.0
        return

    # A packed node's weight takes bits from its channel, which keeps at least 46.
    weight_bits = 0
    if can_pack(criterion) and weight < 2**16:
        weight_bits = 12 if weight < 2**12 else 16
    if weight_bits == 16:
        magnitude *= 16
    target_scale = compute_fixed_point_scale(magnitude, SUM_BITS)
    baseline_score = 0.0
    scaled_cost = 0.0
    totals.n_channels = n_outputs
    totals.value_unit = 1 / target_scale
    for output in range(n_outputs):
        total, sum_of_squares = _write_target_terms(criterion, output, target_scale, weight_bits)
        totals.accumulators[output] = output
        totals.sums[output] = total
        if not criterion.is_logarithmic:
            baseline_score += total * (total / weight)
            scaled_cost += sum_of_squares - total * (total / weight)
        elif total > 0:
            centered = criterion.centered_targets[output * n_rows :]
            mean = total / weight / target_scale
            baseline_score += total * math.log(total / weight)
            scaled_cost += _compute_half_deviance(centered, weights, n_rows, mean) * target_scale

    summary.n_level_orders = n_outputs
    summary.max_enumerated_levels = MAX_ENUMERATED_LEVELS if n_outputs > 1 else 0
    if weight_bits:
        set_packed_layout(criterion, weight_bits, (totals.sums[0] << weight_bits) | weight)
        baseline_score = 0.0
    else:
        weight_offset = criterion.table.weight_accumulator * criterion.table.stride
        for start in range(0, n_rows, VECTOR_WIDTH):  # an entry's weight is the term after those of the outputs
            store(terms.offsets, n_outputs * n_rows + start, weight_offset)
            store(terms.amounts, n_outputs * n_rows + start, round_to_integers(load(weights, start)))
        set_unpacked_layout(criterion)
    cost_per_score = 1 / weight_scale / target_scale / n_outputs
    if criterion.is_logarithmic:
        set_score_range(summary, baseline_score, max(scaled_cost, 0.0), cost_per_score)
        summary.tolerance += 4.0  # sums near 2^50, times logarithms that have an error of one ulp
    else:
        set_score_range(summary, baseline_score, max(scaled_cost, 0.0), cost_per_score / target_scale)
    if weight_bits and 2 < n_rows <= _MAX_TINY_NODE_SIZE and criterion.min_leaf_weight == 0:
        # The best of all partitions is a cut of the targets themselves (Fisher, 1958).
        summary.max_score = compute_best_score(criterion, criterion.centered_targets)


@inline
def _gather_floats(source: Floats, rows: Int32s, start: int, default: float) -> Vector:
    """Return ``source[rows[start + i]]`` in each lane i, or `default` in the lanes past the end of `rows`."""
    padded_rows = extend_into_padding(rows, VECTOR_WIDTH)
    lanes = splat(default)
    for lane in range(VECTOR_WIDTH):
        lanes = insert_lane(lanes, lane, source[padded_rows[start + lane]])
    return where(make_lane_indices() < len(rows) - start, lanes, default)


@inline
def _gather_weights(criterion: RegressionCriterion, rows: Int32s, weight_scale: float) -> int:
    """Write `criterion.entry_weights` for `rows`, as `scale_weight` converts them, and return their sum."""
    row_weights = criterion.row_weights
    entry_weights = criterion.entry_weights
    sums = splat(0)
    for start in range(0, len(rows), VECTOR_WIDTH):
        weights = _gather_floats(row_weights, rows, start, 0.0)
        scaled_weights = round_to_integers(where(weights > 0.0, max(weights * weight_scale, 1.0), 0.0))
        store(entry_weights, start, to_float(scaled_weights))
        sums += scaled_weights
    return reduce_sum(sums)


@inline
def _center_targets(criterion: RegressionCriterion, rows: Int32s, output: int) -> float:
    """Write `criterion.centered_targets` for `output`, and return the weighted sum of their absolute values.

    Squared error is measured from the node's mean, so that a large offset costs no precision. If the targets vary, this
    clears `criterion.summary.is_pure`.
    """
    weights = criterion.entry_weights
    targets = criterion.targets[output * len(criterion.row_weights) :]
    centered = criterion.centered_targets[output * len(rows) :]
    first_target = targets[rows[0]]
    shifted_sums = splat(0.0)
    differing_lanes = 0
    for start in range(0, len(rows), VECTOR_WIDTH):
        target_vector = _gather_floats(targets, rows, start, first_target)
        store(centered, start, target_vector)
        shifted_sums += load(weights, start) * (target_vector - first_target)
        differing_lanes |= to_bitmask(target_vector != first_target)
    criterion.summary.is_pure &= differing_lanes == 0
    origin = first_target + reduce_sum(shifted_sums) / criterion.summary.scaled_weight
    if criterion.is_logarithmic:
        origin = 0.0
    criterion.totals.value_origin = origin
    absolute_sums = splat(0.0)
    for start in range(0, len(rows), VECTOR_WIDTH):
        deviations = load(centered, start) - origin
        store(centered, start, deviations)
        absolute_sums += load(weights, start) * max(deviations, 0.0 - deviations)
    return reduce_sum(absolute_sums)


@inline
def _write_target_terms(
    criterion: RegressionCriterion, output: int, target_scale: float, weight_bits: int
) -> tuple[int, float]:
    """Write the terms of `output`, and return the weighted sums of its scaled targets and of their squares."""
    n_rows = criterion.summary.n_rows
    weights = criterion.entry_weights
    centered = criterion.centered_targets[output * n_rows :]
    offsets = criterion.row_terms.offsets[output * n_rows :]
    amounts = criterion.row_terms.amounts[output * n_rows :]
    channel_offset = output * criterion.table.stride
    weight_mask = (1 << weight_bits) - 1
    sums = splat(0)
    sums_of_squares = splat(0.0)
    for start in range(0, n_rows, VECTOR_WIDTH):
        weight_vector = load(weights, start)
        scaled_targets = load(centered, start) * target_scale
        products = weight_vector * scaled_targets
        channel_amounts = round_to_integers(products)
        store(offsets, start, channel_offset)
        store(amounts, start, (channel_amounts << weight_bits) | (round_to_integers(weight_vector) & weight_mask))
        sums += channel_amounts
        sums_of_squares += products * scaled_targets
    return reduce_sum(sums), reduce_sum(sums_of_squares)


@variant(compute_row_cost, RegressionCriterion)
def _compute_row_cost(criterion: RegressionCriterion, entry: int, row: int) -> tuple[float, float]:
    if criterion.totals.weight_bits:
        return compute_packed_row_cost(criterion, entry)
    weight = criterion.entry_weights[entry]
    mean = criterion.totals.sums[0] / criterion.summary.scaled_weight
    deviation = criterion.row_terms.amounts[entry] - weight * mean
    return weight, deviation * deviation / weight


@inline
def _compute_half_deviance(counts: Floats, weights: Floats, n_rows: int, mean: float) -> float:
    """Return half the Poisson deviance of the first `n_rows` of `counts` from `mean`, their weighted mean."""
    half_deviance = 0.0
    for entry in range(n_rows):
        if counts[entry] > 0:
            half_deviance += weights[entry] * counts[entry] * math.log(counts[entry] / mean)
    return half_deviance


@variant(write_node_value, RegressionCriterion)
def _write_node_value(criterion: RegressionCriterion, rows: Int32s, value: Floats) -> None:
    """Write the mean of `rows` to `value`, measured from the first target so that equal targets give it exactly."""
    row_weights = criterion.row_weights
    weight = 0.0
    for entry in range(len(rows)):
        weight += row_weights[rows[entry]]
    weight_scale = compute_fixed_point_scale(weight, SUM_BITS)
    for output in range(criterion.n_outputs):
        targets = criterion.targets[output * len(row_weights) :]
        first_target = targets[rows[0]]
        shifted_sum = 0.0
        for entry in range(1, len(rows)):
            shifted_sum += row_weights[rows[entry]] * weight_scale * (targets[rows[entry]] - first_target)
        value[output] = first_target + shifted_sum / (weight * weight_scale)
