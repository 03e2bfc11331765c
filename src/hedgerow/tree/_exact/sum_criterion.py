"""The base of the criteria that need only sums: Gini impurity, entropy, squared error and Poisson deviance.

Each has channels, which are the classes or the outputs. With S a side's sum in a channel and W its weight,
a cut scores, over both sides and all channels,

    sum S^2 / W          for Gini impurity and squared error,
    sum S ln(S / W)      for entropy and Poisson deviance.

An accumulator holds one sum for each bucket. There is an accumulator for each channel, one for the weight and one for
the row count. An entry contributes a few terms, each of which is an amount and the accumulator to add it to.

The most common case takes half the work. With one channel, integer weights and nothing else to track, a node is
packed: accumulator 0 holds the weight in its low bits and the channel in the others, and an entry has one term.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from hedgerow._jit.decorators import inline, subroutine, variant
from hedgerow._jit.simd import (
    VECTOR_WIDTH,
    Vector,
    extract_last_lane,
    load,
    make_lane_indices,
    prefix_sum,
    reduce_max,
    splat,
    store,
    to_float,
    where,
)
from hedgerow._jit.simd_math import log
from hedgerow._jit.typing import Int32s, Int64s
from hedgerow.tree._exact.accumulators import AccumulatorTable, EntryTerms, NodeTotals, SavedTotals
from hedgerow.tree._exact.buckets import KEY_SENTINEL, NodeKeys
from hedgerow.tree._exact.criterion import (
    INVALID_SCORE,
    Criterion,
    accumulate_levels,
    add_implicit_zeros,
    clear_levels,
    compute_level_sort_key,
    compute_max_buckets,
    compute_max_key_span,
    exclude_missing,
    has_quadratic_score,
    make_criterion_fields,
    restore_missing,
    score_cuts,
    score_moves,
)
from hedgerow.tree._exact.training_context import TrainingContext


@dataclass(slots=True, kw_only=True)
class SumCriterion(Criterion):
    """A criterion that scores a cut from each side's sums. A subclass summarizes nodes and computes their values."""

    is_logarithmic: bool
    needs_positive_sums: bool  # a Poisson mean of zero is not a valid prediction
    table: AccumulatorTable
    totals: NodeTotals
    saved_totals: SavedTotals
    row_terms: EntryTerms  # with an entry for each row of the node
    scratch_terms: EntryTerms  # for a column whose entries are not the node's rows
    terms: EntryTerms  # an alias of whichever of those two describes the current column


def make_sum_criterion_fields(
    context: TrainingContext, max_levels: int, has_weight_accumulator: bool
) -> dict[str, Any]:
    """Return the constructor arguments for the fields that `SumCriterion` declares or inherits."""
    params = context.params
    n_rows = context.n_rows
    n_channels = context.value_width
    n_accumulators = n_channels + 2
    max_buckets = compute_max_buckets(context, max_levels)
    fields = make_criterion_fields(context, max_buckets)
    n_terms = fields["n_outputs"] + has_weight_accumulator + (params.min_samples_leaf > 1)
    term_capacity = n_terms * (n_rows + n_accumulators) + VECTOR_WIDTH
    row_terms = EntryTerms.allocate(term_capacity)
    return fields | {
        "is_logarithmic": params.criterion in ("entropy", "log_loss", "poisson"),
        "needs_positive_sums": params.criterion == "poisson",
        "table": AccumulatorTable.allocate(n_rows, n_channels, has_weight_accumulator, max_buckets, max_levels),
        "totals": NodeTotals.allocate(n_accumulators),
        "saved_totals": SavedTotals(sums=np.zeros(n_accumulators, np.int64)),
        "row_terms": row_terms,
        "scratch_terms": EntryTerms.allocate(term_capacity),
        "terms": row_terms,
    }


# The layout of a node, which a subclass sets when it summarizes the node.


@inline
def can_pack(criterion: SumCriterion) -> bool:
    """Return whether the parameters and the weights allow a node with one channel to be packed."""
    needs_unpacked_scan = criterion.is_logarithmic or criterion.tracks_values or criterion.min_samples_leaf > 1
    return not needs_unpacked_scan and criterion.has_integer_weights and criterion.n_outputs == 1


@inline
def set_packed_layout(criterion: SumCriterion, weight_bits: int, packed_total: int) -> None:
    """Use one accumulator, whose low `weight_bits` hold the weight and whose sum over the node is `packed_total`."""
    totals = criterion.totals
    totals.weight_bits = weight_bits
    totals.accumulators[0] = 0
    totals.sums[0] = packed_total
    totals.n_channels = totals.n_accumulators = totals.n_terms = 1
    criterion.summary.n_level_orders = 1
    criterion.summary.max_enumerated_levels = 0


@inline
def set_unpacked_layout(criterion: SumCriterion) -> None:
    """Append the accumulators of the weight and of the row count, where they are needed, to those of the channels."""
    table = criterion.table
    totals = criterion.totals
    n_rows = criterion.summary.n_rows
    counts_rows = criterion.min_samples_leaf > 1
    totals.n_accumulators = totals.n_channels
    totals.weight_bits = 0
    totals.n_terms = criterion.n_outputs + table.has_weight_accumulator + counts_rows
    if table.has_weight_accumulator:
        totals.accumulators[totals.n_accumulators] = table.weight_accumulator
        totals.sums[table.weight_accumulator] = int(criterion.summary.scaled_weight)
        totals.n_accumulators += 1
    if counts_rows:
        totals.accumulators[totals.n_accumulators] = table.count_accumulator
        totals.sums[table.count_accumulator] = n_rows
        totals.n_accumulators += 1
        offsets = criterion.row_terms.offsets
        amounts = criterion.row_terms.amounts
        count_offset = table.count_accumulator * table.stride
        for index in range((totals.n_terms - 1) * n_rows, totals.n_terms * n_rows):
            offsets[index] = count_offset
            amounts[index] = 1


@variant(has_quadratic_score, SumCriterion)
def _has_quadratic_score(criterion: SumCriterion) -> bool:
    return criterion.n_outputs == 1 and not criterion.is_logarithmic


# Ordered columns.


@variant(compute_max_key_span, SumCriterion)
def _compute_max_key_span(criterion: SumCriterion, n_entries: int) -> int:
    if n_entries > 2**16:  # the table no longer fits the cache, and a bitmap does
        return n_entries + n_entries // 2
    # The more a bucket costs to scan, the fewer empty ones are worth scanning.
    n_accumulators = criterion.totals.n_accumulators
    log2_scan_cost = (n_accumulators > 1) + (n_accumulators > 3) + criterion.is_logarithmic
    return 16 + n_entries + ((2 * n_entries) >> log2_scan_cost)


@variant(score_cuts, SumCriterion)
def _score_cuts(criterion: SumCriterion, node_keys: NodeKeys) -> float:
    table = criterion.table
    best_score = INVALID_SCORE
    for window_start in range(0, node_keys.n_buckets, table.stride):
        _accumulate_window(criterion, node_keys, table.sums, window_start)
        window_size = min(table.stride, node_keys.n_buckets - window_start)
        best_score = max(best_score, _scan_window(criterion, window_start, window_size))
    return best_score


@subroutine
def _accumulate_window(criterion: SumCriterion, node_keys: NodeKeys, sums: Int64s, window_start: int) -> None:
    """Add the entries' terms to `sums`, whose accumulators hold the buckets from index `window_start` on."""
    totals = criterion.totals
    terms = criterion.terms
    stride = criterion.table.stride
    buckets = node_keys.buckets
    size = node_keys.size
    origin = node_keys.first_bucket + window_start
    if node_keys.n_buckets == 2 and totals.weight_bits:
        # For a binary column or a random cut, sum in registers: in memory each addition would wait for the previous.
        amounts = terms.amounts
        total = 0
        second_sum = 0
        for entry in range(size):
            total += amounts[entry]
            second_sum += amounts[entry] & (origin - buckets[entry])  # the mask is 0 or -1
        lanes = make_lane_indices()
        store(sums, 0, where(lanes == 0, total - second_sum, where(lanes == 1, splat(second_sum), 0)))
        return
    for term in range(totals.n_terms):
        offsets = terms.offsets[term * size :]
        amounts = terms.amounts[term * size :]
        if node_keys.n_buckets <= stride and totals.weight_bits:
            for entry in range(size):
                sums[buckets[entry] - origin] += amounts[entry]
        elif node_keys.n_buckets <= stride:
            for entry in range(size):
                sums[offsets[entry] + buckets[entry] - origin] += amounts[entry]
        else:
            for entry in range(size):
                if 0 <= buckets[entry] - origin < stride:
                    offset = 0 if totals.weight_bits else offsets[entry]
                    sums[offset + buckets[entry] - origin] += amounts[entry]


@inline
def _scan_window(criterion: SumCriterion, window_start: int, window_size: int) -> float:
    """Score `window_size` cuts from index `window_start` on, eight at a time, and return the best score.

    This writes `criterion.cuts` and clears `criterion.table.sums`.
    """
    if criterion.totals.weight_bits:
        return _scan_packed_window(criterion, window_start, window_size)
    return _scan_unpacked_window(criterion, window_start, window_size)


@subroutine
def _scan_packed_window(criterion: SumCriterion, window_start: int, window_size: int) -> float:
    """Scan a node that has one accumulator."""
    sums = criterion.table.sums
    carry = criterion.table.carry
    scores = criterion.cuts.scores[window_start:]
    left_weights = criterion.cuts.left_weights[window_start:]
    best_scores = splat(INVALID_SCORE)
    previous_sum = splat(carry[0] if window_start else 0)
    constants = get_packed_constants(criterion)  # read once, as the loop's stores could alias them
    for bucket in range(0, window_size, VECTOR_WIDTH):
        prefix_sums = prefix_sum(load(sums, bucket))
        store(sums, bucket, 0)
        score, left_weight = score_packed_cuts(constants, prefix_sums + previous_sum)
        previous_sum = previous_sum + extract_last_lane(prefix_sums)
        store(scores, bucket, score)
        store(left_weights, bucket, left_weight)
        best_scores = max(best_scores, score)
    carry[0] = extract_last_lane(previous_sum)
    return reduce_max(best_scores)


@inline
def get_packed_constants(criterion: SumCriterion) -> tuple[int, float, float, float]:
    """Return a packed node's weight bits, channel sum, scaled weight and minimum weight for a side."""
    summary = criterion.summary
    weight_bits = criterion.totals.weight_bits
    return weight_bits, float(criterion.totals.sums[0] >> weight_bits), summary.scaled_weight, summary.min_scaled_weight


@inline
def score_packed_cuts(constants: tuple[int, float, float, float], left_sums: Vector) -> tuple[Vector, Vector]:
    """Return the scores and the left weights of the cuts whose left sides have the packed `left_sums`.

    A score is the decrease in squared error: (S_left - W_left mean)^2 W / (W_left W_right).
    """
    weight_bits, total, weight, min_weight = constants
    left_weight = to_float(left_sums & ((1 << weight_bits) - 1))
    right_weight = weight - left_weight
    deviation = to_float(left_sums >> weight_bits) * weight - left_weight * total
    score = deviation * deviation / (left_weight * right_weight * weight)
    return where(min(left_weight, right_weight) >= min_weight, score, INVALID_SCORE), left_weight


@subroutine
def _scan_unpacked_window(criterion: SumCriterion, window_start: int, window_size: int) -> float:
    """Scan a node that has an accumulator for each channel, by the formulas in the module's docstring."""
    table = criterion.table
    totals = criterion.totals
    cuts = criterion.cuts
    summary = criterion.summary
    weight = summary.scaled_weight
    best_scores = splat(INVALID_SCORE)
    for bucket in range(0, window_size, VECTOR_WIDTH):
        cut = window_start + bucket
        left = right = left_score = right_score = left_sum = right_sum = splat(0.0)
        for channel in range(totals.n_channels):
            accumulator = totals.accumulators[channel]
            left = _consume_buckets(table, accumulator, bucket, cut == 0)
            right = float(totals.sums[accumulator]) - left
            left_sum += left
            if criterion.is_logarithmic:
                right_sum += right
                left_score += left * log(max(left, 0.5) * (1 / weight))
                right_score += right * log(max(right, 0.5) * (1 / weight))
                if criterion.needs_positive_sums:
                    left_score = where(min(left, right) > 0.0, left_score, INVALID_SCORE)
            else:
                left_score += left * left
                right_score += right * right
        if table.has_weight_accumulator:
            left_weight = _consume_buckets(table, table.weight_accumulator, bucket, cut == 0)
        else:
            left_weight = left_sum
        right_weight = weight - left_weight
        if criterion.is_logarithmic:
            left_score -= left_sum * log(left_weight * (1 / weight))
            score = left_score + (right_score - right_sum * log(right_weight * (1 / weight)))
        else:
            score = (left_score * right_weight + right_score * left_weight) / (left_weight * right_weight)
        score = where(min(left_weight, right_weight) >= summary.min_scaled_weight, score, INVALID_SCORE)
        if criterion.min_samples_leaf > 1:
            n_left = _consume_buckets(table, table.count_accumulator, bucket, cut == 0)
            score = where(min(n_left, summary.n_rows - n_left) >= criterion.min_samples_leaf, score, INVALID_SCORE)
        if criterion.tracks_values:
            store(cuts.left_values, cut, totals.value_origin + totals.value_unit * (left / left_weight))
            store(cuts.right_values, cut, totals.value_origin + totals.value_unit * (right / right_weight))
        store(cuts.scores, cut, score)
        store(cuts.left_weights, cut, left_weight)
        best_scores = max(best_scores, score)  # a lane past the end repeats the last cut, so it needs no mask
    return reduce_max(best_scores)


@inline
def _consume_buckets(table: AccumulatorTable, accumulator: int, bucket: int, is_first: bool) -> Vector:
    """Clear eight buckets of `accumulator` from `bucket` on, and return the left side's sum at the cut after each."""
    bucket_sums = load(table.sums, accumulator * table.stride + bucket)
    store(table.sums, accumulator * table.stride + bucket, 0)
    left_sums = prefix_sum(bucket_sums) + (0 if is_first else table.carry[accumulator])
    table.carry[accumulator] = extract_last_lane(left_sums)
    return to_float(left_sums)


@inline
def score_channel(criterion: SumCriterion, channel_sum: float, weight: float) -> float:
    """Return the part of a score that comes from one channel of one side, whose sums are the two arguments."""
    if criterion.is_logarithmic:
        return channel_sum * math.log(channel_sum / weight) if channel_sum > 0 else 0.0
    return channel_sum * (channel_sum / weight)


# Categorical columns.


@inline
def compute_level_weight(table: AccumulatorTable, totals: NodeTotals, bucket: int) -> int:
    """Return the scaled weight of `bucket`, after `accumulate_levels`."""
    if totals.weight_bits:
        return table.level_sums[bucket] & ((1 << totals.weight_bits) - 1)
    if table.has_weight_accumulator:
        return table.level_sums[table.weight_accumulator * table.stride + bucket]
    weight = 0
    for channel in range(totals.n_channels):
        weight += table.level_sums[totals.accumulators[channel] * table.stride + bucket]
    return weight


@variant(accumulate_levels, SumCriterion)
def _accumulate_levels(criterion: SumCriterion, node_keys: NodeKeys, is_occupied: Int32s) -> None:
    table = criterion.table
    totals = criterion.totals
    _accumulate_window(criterion, node_keys, table.level_sums, 0)
    for bucket in range(node_keys.n_buckets):
        is_occupied[bucket] = compute_level_weight(table, totals, bucket) > 0


@variant(compute_level_sort_key, SumCriterion)
def _compute_level_sort_key(criterion: SumCriterion, order: int, bucket: int) -> float:
    """Return the mean of channel `order` in `bucket`. For a class, that is its fraction of the weight."""
    table = criterion.table
    totals = criterion.totals
    channel_sum = table.level_sums[totals.accumulators[order] * table.stride + bucket] >> totals.weight_bits
    return channel_sum / compute_level_weight(table, totals, bucket)


@variant(score_moves, SumCriterion)
def _score_moves(criterion: SumCriterion, moves: Int32s, n_moves: int) -> float:
    """Scan each move like a bucket, which adds a level's sums to the left side or subtracts them."""
    table = criterion.table
    totals = criterion.totals
    sums = table.sums
    level_sums = table.level_sums
    best_score = INVALID_SCORE
    for window_start in range(0, n_moves, table.stride):
        window_size = min(table.stride, n_moves - window_start)
        for index in range(totals.n_accumulators):
            offset = totals.accumulators[index] * table.stride
            for step in range(window_size):
                move = moves[window_start + step]
                sign = move >> 63  # 0 or -1: x ^ sign undoes a ~, and (x ^ sign) - sign negates
                sums[offset + step] = (level_sums[offset + (move ^ sign)] ^ sign) - sign
        best_score = max(best_score, _scan_window(criterion, window_start, window_size))
    return best_score


@variant(clear_levels, SumCriterion)
def _clear_levels(criterion: SumCriterion, buckets: Int32s, n_buckets: int) -> None:
    table = criterion.table
    totals = criterion.totals
    for index in range(totals.n_accumulators):
        level_sums = table.level_sums[totals.accumulators[index] * table.stride :]
        for level in range(n_buckets):
            level_sums[buckets[level]] = 0


# Sparse columns and missing values.


@variant(add_implicit_zeros, SumCriterion)
def _add_implicit_zeros(criterion: SumCriterion, node_keys: NodeKeys, row_indices: Int32s, zero_key: int) -> None:
    """Represent all the zeros by one entry for each accumulator, which holds its total minus the stored entries."""
    totals = criterion.totals
    row_terms = criterion.row_terms
    offsets = criterion.scratch_terms.offsets
    amounts = criterion.scratch_terms.amounts
    remainders = criterion.table.sums
    stride = criterion.table.stride
    n_rows = criterion.summary.n_rows
    n_stored = node_keys.size
    size = n_stored + totals.n_accumulators
    for index in range(totals.n_accumulators):
        accumulator = totals.accumulators[index]
        remainders[accumulator * stride] = totals.sums[accumulator]
    for term in range(totals.n_terms):
        for entry in range(n_stored):
            source = term * n_rows + row_indices[entry]
            offset = 0 if totals.weight_bits else row_terms.offsets[source]
            amount = row_terms.amounts[source]
            offsets[term * size + entry] = offset
            amounts[term * size + entry] = amount
            remainders[offset] -= amount
    for index in range(totals.n_accumulators):
        offset = totals.accumulators[index] * stride
        node_keys.keys[n_stored + index] = zero_key
        for term in range(totals.n_terms):
            offsets[term * size + n_stored + index] = offset
            amounts[term * size + n_stored + index] = remainders[offset]
            remainders[offset] = 0
    node_keys.size = size
    criterion.terms = criterion.scratch_terms


@variant(exclude_missing, SumCriterion)
def _exclude_missing(criterion: SumCriterion, node_keys: NodeKeys, missing_key: int) -> float:
    table = criterion.table
    totals = criterion.totals
    summary = criterion.summary
    saved = criterion.saved_totals
    missing_sums = table.sums
    _remove_missing_entries(criterion, node_keys, missing_key, missing_sums)

    saved.scaled_weight = summary.scaled_weight
    saved.n_rows = summary.n_rows
    channel_total = 0
    for index in range(totals.n_accumulators):
        accumulator = totals.accumulators[index]
        saved.sums[accumulator] = totals.sums[accumulator]
        totals.sums[accumulator] -= missing_sums[accumulator * table.stride]
        missing_sums[accumulator * table.stride] = 0
        if index < totals.n_channels:
            channel_total += totals.sums[accumulator]
    if totals.weight_bits:
        summary.scaled_weight = channel_total & ((1 << totals.weight_bits) - 1)
        return 0.0  # a packed node's scores are gains, so their baseline is always 0
    summary.scaled_weight = totals.sums[table.weight_accumulator] if table.has_weight_accumulator else channel_total
    if criterion.min_samples_leaf > 1:
        summary.n_rows = totals.sums[table.count_accumulator]
    baseline_score = 0.0
    for channel in range(totals.n_channels):
        baseline_score += score_channel(criterion, totals.sums[totals.accumulators[channel]], summary.scaled_weight)
    return summary.baseline_score - baseline_score


@inline
def _remove_missing_entries(
    criterion: SumCriterion, node_keys: NodeKeys, missing_key: int, missing_sums: Int64s
) -> None:
    """Remove the entries with `missing_key` from `node_keys` and from the terms, and add them to `missing_sums`."""
    totals = criterion.totals
    keys = node_keys.keys
    size = node_keys.size
    offsets = criterion.terms.offsets
    amounts = criterion.terms.amounts
    kept_offsets = criterion.scratch_terms.offsets
    kept_amounts = criterion.scratch_terms.amounts
    n_kept = 0
    for term in range(totals.n_terms):
        for entry in range(size):
            offset = 0 if totals.weight_bits else offsets[term * size + entry]
            amount = amounts[term * size + entry]
            if keys[entry] == missing_key:
                missing_sums[offset] += amount
            else:
                kept_offsets[n_kept] = offset
                kept_amounts[n_kept] = amount
                n_kept += 1
    criterion.terms = criterion.scratch_terms

    n_kept = 0
    min_key = KEY_SENTINEL
    for entry in range(size):
        key = keys[entry]
        keys[n_kept] = key
        n_kept += key != missing_key
        min_key = min(min_key, KEY_SENTINEL if key == missing_key else key)
    node_keys.size = n_kept
    node_keys.min_key = min_key


@variant(restore_missing, SumCriterion)
def _restore_missing(criterion: SumCriterion) -> None:
    totals = criterion.totals
    saved = criterion.saved_totals
    for index in range(totals.n_accumulators):
        accumulator = totals.accumulators[index]
        totals.sums[accumulator] = saved.sums[accumulator]
    criterion.summary.scaled_weight = saved.scaled_weight
    criterion.summary.n_rows = saved.n_rows
    criterion.terms = criterion.row_terms
