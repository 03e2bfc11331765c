"""Absolute error. A leaf predicts its weighted median.

A side's error is S_above - S_below - m (W_above - W_below), where S and W are the sums of weight * target and of weight
on either side of its median m. Fenwick trees over the node's distinct targets give those in O(log n) per cut.

A side is described by two coefficients: its sums are `node_factor` times the node's plus `left_factor` times the left
side's. So the whole node is (1, 0), the left side is (0, 1) and the right side is (1, -1).
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from hedgerow._jit.decorators import inline, subroutine, variant
from hedgerow._jit.typing import Floats, Int32s, Int64s
from hedgerow._table.targets import get_outputs
from hedgerow._utils.fixed_point import compute_fixed_point_scale, round_to_integer
from hedgerow.tree._exact.buckets import KEY_SENTINEL, NodeKeys, assign_buckets
from hedgerow.tree._exact.criterion import (
    INVALID_SCORE,
    SUM_BITS,
    Criterion,
    accumulate_levels,
    compute_level_sort_key,
    compute_max_buckets,
    compute_weight_scale,
    make_criterion_fields,
    scale_weight,
    score_cuts,
    score_moves,
    set_node_weight,
    set_score_range,
    summarize_node,
    write_node_value,
)
from hedgerow.tree._exact.training_context import TrainingContext

_MAX_ENUMERATED_LEVELS = 8  # no sort order of the levels is guaranteed to have the best subset as a prefix
_END_OF_LIST = -1


@dataclass(slots=True, kw_only=True)
class FenwickSums:
    """The sums of a set of entries, as Fenwick trees over the target's ranks in the node."""

    weights: Int64s
    amounts: Int64s
    total_amounts: Int64s  # for each output

    @classmethod
    def allocate(cls, n_outputs: int, size: int) -> Self:
        return cls(
            weights=np.zeros(size, np.int64),
            amounts=np.zeros(size, np.int64),
            total_amounts=np.empty(n_outputs, np.int64),
        )


@dataclass(slots=True, kw_only=True)
class MaeCriterion(Criterion):
    """Mean absolute error.

    In the Fenwick trees, `entry_ranks`, `entry_amounts` and `sorted_targets`, each output has a segment of n + 1 items,
    where n is the number of rows in the node. Ranks in the node start at 1.
    """

    targets: Floats  # (n_outputs, n_rows), flattened
    target_ranks: Int32s  # the same layout; ranks in the whole table

    # The current node.
    target_keys: NodeKeys  # converts `target_ranks` to ranks in the node
    entry_weights: Int64s  # scaled
    entry_ranks: Int32s
    entry_amounts: Int64s  # weight times the target's deviation from the median, scaled
    sorted_targets: Floats  # indexed by rank in the node
    medians: Floats  # for each output
    target_scale: float = 1.0
    node_sums: FenwickSums

    # The current column. The entries of each bucket form a linked list.
    left_sums: FenwickSums
    first_entries: Int32s
    next_entries: Int32s
    ascending_moves: Int32s  # 0, 1, 2, ...

    @classmethod
    def allocate(cls, context: TrainingContext, max_levels: int) -> Self:
        targets = get_outputs(context.target)
        n_outputs, n_rows = targets.shape
        size = n_outputs * (n_rows + 1)
        max_buckets = compute_max_buckets(context, max_levels)
        target_ranks = np.array([np.unique(output, return_inverse=True)[1] for output in targets], np.int32)
        return cls(
            targets=targets.ravel(),
            target_ranks=target_ranks.ravel(),
            target_keys=NodeKeys.allocate(n_rows),
            entry_weights=np.empty(n_rows, np.int64),
            entry_ranks=np.empty(size, np.int32),
            entry_amounts=np.zeros(size, np.int64),
            sorted_targets=np.empty(size),
            medians=np.empty(n_outputs),
            node_sums=FenwickSums.allocate(n_outputs, size),
            left_sums=FenwickSums.allocate(n_outputs, size),
            first_entries=np.empty(max_buckets, np.int32),
            next_entries=np.empty(n_rows, np.int32),
            ascending_moves=np.arange(max_buckets, dtype=np.int32),
            **make_criterion_fields(context, max_buckets),
        )


@inline
def _add_to_fenwick_tree(tree: Int64s, size: int, rank: int, amount: int) -> None:
    while rank <= size:
        tree[rank] += amount
        rank += rank & -rank


@subroutine
def _find_weight_quantile(
    criterion: MaeCriterion, output: int, node_factor: int, left_factor: int, max_weight: int
) -> tuple[int, int, int]:
    """Find the first target at which a side's cumulative weight exceeds `max_weight`.

    Return its index in `criterion.sorted_targets`, and the side's weight and amount below it.
    """
    node_sums = criterion.node_sums
    left_sums = criterion.left_sums
    n_rows = criterion.summary.n_rows
    start = output * (n_rows + 1)
    step = 1
    while 2 * step <= n_rows:
        step *= 2
    rank = weight = amount = 0
    while step:
        if rank + step <= n_rows:
            index = start + rank + step
            step_weight = node_factor * node_sums.weights[index] + left_factor * left_sums.weights[index]
            if weight + step_weight <= max_weight:
                rank += step
                weight += step_weight
                amount += node_factor * node_sums.amounts[index] + left_factor * left_sums.amounts[index]
        step >>= 1
    return start + rank + 1, weight, amount


@subroutine
def _compute_median(criterion: MaeCriterion, output: int, node_factor: int, left_factor: int, weight: int) -> float:
    """Return the median of a side of scaled `weight`.

    If half of the weight ends exactly at a target, to within rounding, that is the midpoint of two targets.
    """
    rounding_error = 0 if criterion.has_integer_weights else criterion.summary.n_rows
    lower_weight = max(0, (weight - 1) // 2 - rounding_error)
    upper_weight = min(weight - 1, weight // 2 + rounding_error)
    lower = _find_weight_quantile(criterion, output, node_factor, left_factor, lower_weight)[0]
    upper = _find_weight_quantile(criterion, output, node_factor, left_factor, upper_weight)[0]
    return (criterion.sorted_targets[lower] + criterion.sorted_targets[upper]) / 2


@subroutine
def _compute_error(criterion: MaeCriterion, output: int, node_factor: int, left_factor: int, weight: int) -> float:
    """Return the scaled absolute error of a side of scaled `weight`, about its median."""
    index, weight_below, amount_below = _find_weight_quantile(criterion, output, node_factor, left_factor, weight // 2)
    amount = node_factor * criterion.node_sums.total_amounts[output]
    amount += left_factor * criterion.left_sums.total_amounts[output]
    median = (criterion.sorted_targets[index] - criterion.medians[output]) * criterion.target_scale
    return amount - 2 * amount_below - median * (weight - 2 * weight_below)


@variant(summarize_node, MaeCriterion)
def _summarize_node(criterion: MaeCriterion, rows: Int32s) -> None:
    summary = criterion.summary
    node_sums = criterion.node_sums
    n_rows = len(rows)
    weight_scale = compute_weight_scale(criterion, rows)
    weight = 0
    for entry in range(n_rows):
        criterion.entry_weights[entry] = scale_weight(criterion.row_weights[rows[entry]], weight_scale)
        weight += criterion.entry_weights[entry]
    set_node_weight(criterion, n_rows, weight, weight_scale)

    cost = 0.0
    for output in range(criterion.n_outputs):
        _rank_targets(criterion, rows, output)
        criterion.medians[output] = _compute_median(criterion, output, 1, 0, weight)
        for entry in range(n_rows):
            cost += abs(_compute_weighted_deviation(criterion, output, entry))
    summary.is_pure = cost == 0
    target_scale = compute_fixed_point_scale(cost, SUM_BITS)
    criterion.target_scale = target_scale
    for output in range(criterion.n_outputs):
        start = output * (n_rows + 1)
        node_sums.total_amounts[output] = 0
        for entry in range(n_rows):
            amount = round_to_integer(_compute_weighted_deviation(criterion, output, entry) * target_scale)
            criterion.entry_amounts[start + entry] = amount
            node_sums.total_amounts[output] += amount
            _add_to_fenwick_tree(node_sums.amounts[start:], n_rows, criterion.entry_ranks[start + entry], amount)
    scaled_cost = cost * target_scale
    set_score_range(summary, -scaled_cost, scaled_cost, 1 / weight_scale / target_scale / criterion.n_outputs)
    summary.tolerance += 2 * n_rows  # each amount is rounded, and ties are common
    summary.n_level_orders = criterion.n_outputs
    summary.max_enumerated_levels = _MAX_ENUMERATED_LEVELS


@inline
def _compute_weighted_deviation(criterion: MaeCriterion, output: int, entry: int) -> float:
    """Return the scaled weight of `entry` times the deviation of its target from the node's median."""
    start = output * (criterion.summary.n_rows + 1)
    target = criterion.sorted_targets[start + criterion.entry_ranks[start + entry]]
    return criterion.entry_weights[entry] * (target - criterion.medians[output])


@inline
def _rank_targets(criterion: MaeCriterion, rows: Int32s, output: int) -> None:
    """Write the segment of `output` in `entry_ranks`, `sorted_targets` and the node's Fenwick tree of weights."""
    target_keys = criterion.target_keys
    node_sums = criterion.node_sums
    n_rows = len(rows)
    output_offset = output * len(criterion.row_weights)
    min_key = KEY_SENTINEL
    max_key = 0
    for entry in range(n_rows):
        key = criterion.target_ranks[output_offset + rows[entry]]
        target_keys.keys[entry] = key
        min_key = min(min_key, key)
        max_key = max(max_key, key)
    target_keys.size = n_rows
    target_keys.min_key = min_key
    target_keys.max_key = max_key
    assign_buckets(target_keys, n_rows)

    start = output * (n_rows + 1)
    for index in range(start, start + n_rows + 1):
        node_sums.weights[index] = node_sums.amounts[index] = 0
    for entry in range(n_rows):
        rank = target_keys.buckets[entry] - target_keys.first_bucket + 1
        criterion.entry_ranks[start + entry] = rank
        criterion.sorted_targets[start + rank] = criterion.targets[output_offset + rows[entry]]
        _add_to_fenwick_tree(node_sums.weights[start:], n_rows, rank, criterion.entry_weights[entry])


@variant(write_node_value, MaeCriterion)
def _write_node_value(criterion: MaeCriterion, rows: Int32s, value: Floats) -> None:
    summarize_node(criterion, rows)
    for output in range(criterion.n_outputs):
        value[output] = criterion.medians[output]


@subroutine
def _link_bucket_entries(criterion: MaeCriterion, node_keys: NodeKeys) -> None:
    """Write `criterion.first_entries` and `criterion.next_entries` for the buckets of `node_keys`."""
    for bucket in range(node_keys.n_buckets):
        criterion.first_entries[bucket] = _END_OF_LIST
    for entry in range(node_keys.size):
        bucket = node_keys.buckets[entry] - node_keys.first_bucket
        criterion.next_entries[entry] = criterion.first_entries[bucket]
        criterion.first_entries[bucket] = entry


@variant(score_cuts, MaeCriterion)
def _score_cuts(criterion: MaeCriterion, node_keys: NodeKeys) -> float:
    _link_bucket_entries(criterion, node_keys)
    return score_moves(criterion, criterion.ascending_moves, node_keys.n_buckets)


@variant(accumulate_levels, MaeCriterion)
def _accumulate_levels(criterion: MaeCriterion, node_keys: NodeKeys, is_occupied: Int32s) -> None:
    _link_bucket_entries(criterion, node_keys)
    for bucket in range(node_keys.n_buckets):
        is_occupied[bucket] = criterion.first_entries[bucket] != _END_OF_LIST


@variant(compute_level_sort_key, MaeCriterion)
def _compute_level_sort_key(criterion: MaeCriterion, order: int, bucket: int) -> float:
    """Return the weighted mean sign of the deviations in `bucket` from the node's median, which ignores outliers."""
    entry = criterion.first_entries[bucket]
    weight = 0
    signed_weight = 0
    while entry != _END_OF_LIST:
        deviation = _compute_weighted_deviation(criterion, order, entry)
        sign = int(deviation > 0) - int(deviation < 0)
        weight += criterion.entry_weights[entry]
        signed_weight += criterion.entry_weights[entry] * sign
        entry = criterion.next_entries[entry]
    return signed_weight / weight


@variant(score_moves, MaeCriterion)
def _score_moves(criterion: MaeCriterion, moves: Int32s, n_moves: int) -> float:
    summary = criterion.summary
    cuts = criterion.cuts
    left_sums = criterion.left_sums
    n_rows = summary.n_rows
    for index in range(criterion.n_outputs * (n_rows + 1)):
        left_sums.weights[index] = left_sums.amounts[index] = 0
    for output in range(criterion.n_outputs):
        left_sums.total_amounts[output] = 0

    best_score = INVALID_SCORE
    left_weight = 0
    n_left = 0
    for cut in range(n_moves):
        sign = 1 if moves[cut] >= 0 else -1
        entry = criterion.first_entries[max(moves[cut], ~moves[cut])]
        is_occupied = entry != _END_OF_LIST
        while entry != _END_OF_LIST:
            weight = sign * criterion.entry_weights[entry]
            left_weight += weight
            n_left += sign
            for output in range(criterion.n_outputs):
                start = output * (n_rows + 1)
                rank = criterion.entry_ranks[start + entry]
                amount = sign * criterion.entry_amounts[start + entry]
                _add_to_fenwick_tree(left_sums.weights[start:], n_rows, rank, weight)
                _add_to_fenwick_tree(left_sums.amounts[start:], n_rows, rank, amount)
                left_sums.total_amounts[output] += amount
            entry = criterion.next_entries[entry]

        right_weight = int(summary.scaled_weight) - left_weight
        score = INVALID_SCORE
        has_min_weight = min(left_weight, right_weight) >= summary.min_scaled_weight
        if is_occupied and has_min_weight and min(n_left, n_rows - n_left) >= criterion.min_samples_leaf:
            score = 0.0
            for output in range(criterion.n_outputs):
                left_error = _compute_error(criterion, output, 0, 1, left_weight)
                right_error = _compute_error(criterion, output, 1, -1, right_weight)
                score -= left_error + right_error
            if criterion.tracks_values:
                cuts.left_values[cut] = _compute_median(criterion, 0, 0, 1, left_weight)
                cuts.right_values[cut] = _compute_median(criterion, 0, 1, -1, right_weight)
        cuts.scores[cut] = score
        cuts.left_weights[cut] = left_weight
        best_score = max(best_score, score)
    return best_score
