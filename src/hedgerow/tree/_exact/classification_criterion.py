"""Gini impurity and entropy. Each class of each output is a channel, and classes absent from a node are skipped."""

import math
from dataclasses import dataclass
from typing import Self, cast

import numpy as np

from hedgerow._jit.decorators import inline, variant
from hedgerow._jit.intrinsics import select
from hedgerow._jit.typing import Floats, Int32s, Int64s
from hedgerow._table.targets import Labels
from hedgerow._utils.fixed_point import round_to_integer
from hedgerow.tree._exact.criterion import (
    MAX_ENUMERATED_LEVELS,
    compute_row_cost,
    compute_weight_scale,
    get_pure_class,
    prepare_tree,
    scale_weight,
    set_node_weight,
    set_score_range,
    summarize_node,
    write_node_value,
)
from hedgerow.tree._exact.packed_node import compute_packed_row_cost
from hedgerow.tree._exact.sum_criterion import (
    SumCriterion,
    can_pack,
    make_sum_criterion_fields,
    set_packed_layout,
    set_unpacked_layout,
)
from hedgerow.tree._exact.training_context import TrainingContext

_WEIGHT_BITS = 32  # of a packed node


@dataclass(slots=True, kw_only=True)
class ClassificationCriterion(SumCriterion):
    """Gini impurity or, if `is_logarithmic`, entropy."""

    row_channels: Int32s  # (n_outputs, n_rows), flattened
    # With one output and integer weights: each row's term in a packed node, or else its class and its weight.
    row_amounts: Int64s
    last_class: int = 0  # the greatest class in the current node

    @classmethod
    def allocate(cls, context: TrainingContext, max_levels: int) -> Self:
        labels = cast(Labels, context.target)
        first_channels = np.cumsum([0, *map(len, labels.classes[:-1])], dtype=np.int32)
        fields = make_sum_criterion_fields(context, max_levels, has_weight_accumulator=len(labels.codes) > 1)
        row_channels = labels.codes if len(labels.codes) == 1 else labels.codes + first_channels[:, None]
        return cls(
            row_channels=np.ascontiguousarray(row_channels, np.int32).ravel(),
            row_amounts=np.empty(context.n_rows if len(labels.codes) == 1 else 0, np.int64),
            **fields,
        )


@inline
def _pack_row(weight: int, is_first_class: bool) -> int:
    """Return the term of a row in a packed node, whose channel is the indicator of the first of its two classes."""
    return weight + select(is_first_class, weight << _WEIGHT_BITS, 0)


@variant(prepare_tree, ClassificationCriterion)
def _prepare_tree(criterion: ClassificationCriterion) -> None:
    row_weights = criterion.row_weights
    row_channels = criterion.row_channels
    row_amounts = criterion.row_amounts
    is_packed = criterion.value_width == 2 and can_pack(criterion)
    for row in range(len(row_amounts) if criterion.has_integer_weights else 0):
        weight = round_to_integer(row_weights[row])
        channel = row_channels[row]
        row_amounts[row] = _pack_row(weight, channel == 0) if is_packed else weight | (channel << _WEIGHT_BITS)


@variant(summarize_node, ClassificationCriterion)
def _summarize_node(criterion: ClassificationCriterion, rows: Int32s) -> None:
    amounts = criterion.row_terms.amounts
    packed_total = 0
    if criterion.value_width == 2 and can_pack(criterion):
        row_amounts = criterion.row_amounts
        for entry in range(len(rows)):
            amount = row_amounts[rows[entry]]
            amounts[entry] = amount
            packed_total += amount
        criterion.last_class = int(packed_total >> _WEIGHT_BITS == 0)
    else:
        _summarize_unpacked_node(criterion, rows)
        # Most small nodes of a multiclass tree have only two classes.
        if criterion.totals.n_channels != 2 or criterion.min_leaf_weight > 0 or not can_pack(criterion):
            return
        offsets = criterion.row_terms.offsets
        first_offset = criterion.totals.accumulators[0] * criterion.table.stride
        for entry in range(len(rows)):
            amount = _pack_row(amounts[entry], offsets[entry] == first_offset)
            amounts[entry] = amount
            packed_total += amount
    _summarize_packed_node(criterion, len(rows), packed_total)


@inline
def _summarize_packed_node(criterion: ClassificationCriterion, n_rows: int, packed_total: int) -> None:
    """Summarize a node with one channel: Gini impurity is twice the squared error of the first class's indicator."""
    first_class_weight = packed_total >> _WEIGHT_BITS
    weight = packed_total & ((1 << _WEIGHT_BITS) - 1)
    set_node_weight(criterion, n_rows, weight, 1.0)
    set_packed_layout(criterion, _WEIGHT_BITS, packed_total)
    set_score_range(criterion.summary, 0.0, first_class_weight * ((weight - first_class_weight) / weight), 2.0)
    criterion.summary.is_pure = first_class_weight == 0 or first_class_weight == weight


@inline
def _summarize_unpacked_node(criterion: ClassificationCriterion, rows: Int32s) -> None:
    """Summarize `rows` with one channel for each class that they contain."""
    summary = criterion.summary
    table = criterion.table
    totals = criterion.totals
    terms = criterion.row_terms
    row_weights = criterion.row_weights
    row_amounts = criterion.row_amounts
    has_row_amounts = criterion.has_integer_weights and criterion.n_outputs == 1
    class_weights = totals.sums
    stride = table.stride
    n_rows = len(rows)
    weight_scale = compute_weight_scale(criterion, rows)
    for channel in range(criterion.value_width):
        class_weights[channel] = 0
    weight = 0
    for output in range(criterion.n_outputs):
        row_channels = criterion.row_channels[output * len(row_weights) :]
        offsets = terms.offsets[output * n_rows :]
        amounts = terms.amounts[output * n_rows :]
        weight = 0
        for entry in range(n_rows):
            if has_row_amounts:  # one load in place of two, which may miss the cache
                amount = row_amounts[rows[entry]] & ((1 << _WEIGHT_BITS) - 1)
                channel = row_amounts[rows[entry]] >> _WEIGHT_BITS
            else:
                amount = scale_weight(row_weights[rows[entry]], weight_scale)
                channel = row_channels[rows[entry]]
            offsets[entry] = channel * stride
            amounts[entry] = amount
            class_weights[channel] += amount
            weight += amount
    if table.has_weight_accumulator:
        for entry in range(n_rows):
            terms.offsets[criterion.n_outputs * n_rows + entry] = table.weight_accumulator * stride
            terms.amounts[criterion.n_outputs * n_rows + entry] = terms.amounts[entry]
    set_node_weight(criterion, n_rows, weight, weight_scale)

    n_present = 0
    for channel in range(criterion.value_width):
        totals.accumulators[n_present] = channel
        n_present += class_weights[channel] > 0
    totals.n_channels = n_present
    summary.is_pure = n_present == criterion.n_outputs
    criterion.last_class = totals.accumulators[n_present - 1]
    set_unpacked_layout(criterion)
    if summary.is_pure:
        set_score_range(summary, 0.0, 0.0, 1.0)
        return

    baseline_score = 0.0
    scaled_cost = 0.0
    for index in range(n_present):
        class_weight = class_weights[totals.accumulators[index]]
        if criterion.is_logarithmic:
            scaled_cost += class_weight * math.log1p((weight - class_weight) / class_weight)
        else:
            baseline_score += class_weight * (class_weight / weight)
            scaled_cost += class_weight * ((weight - class_weight) / weight)
    cost_per_score = 1 / weight_scale / criterion.n_outputs
    if criterion.is_logarithmic:
        set_score_range(summary, -scaled_cost, scaled_cost, cost_per_score / math.log(2))
        summary.tolerance += 4e-15 * weight  # each logarithm has an error of one ulp of 1
    else:
        set_score_range(summary, baseline_score, scaled_cost, cost_per_score)

    # With two classes, the best subset of levels is a prefix in order of class fraction. A minimum leaf size can
    # invalidate that prefix, so under one a multiclass target enumerates subsets even at a node with two classes.
    has_min_leaf_size = criterion.min_samples_leaf > 1 or criterion.min_leaf_weight > 0
    n_classes = criterion.value_width if has_min_leaf_size else n_present
    is_binary = criterion.n_outputs == 1 and n_classes == 2
    summary.n_level_orders = 1 if n_present == 2 else n_present
    summary.max_enumerated_levels = 0 if is_binary else MAX_ENUMERATED_LEVELS


@variant(compute_row_cost, ClassificationCriterion)
def _compute_row_cost(criterion: ClassificationCriterion, entry: int, row: int) -> tuple[float, float]:
    """With class fractions p, the squared distance of class c's indicator is 1 - 2 p_c + sum p^2."""
    if criterion.totals.weight_bits:
        return compute_packed_row_cost(criterion, entry)
    summary = criterion.summary
    weight = float(criterion.row_terms.amounts[entry])
    class_weight = criterion.totals.sums[criterion.row_channels[row]]
    squared_distance = (summary.scaled_weight - 2 * class_weight + summary.baseline_score) / summary.scaled_weight
    return weight, weight * (squared_distance + 1e-15)  # the addition covers the cancellation in a nearly pure node


@variant(get_pure_class, ClassificationCriterion)
def _get_pure_class(criterion: ClassificationCriterion) -> int:
    return criterion.last_class if criterion.summary.is_pure and criterion.n_outputs == 1 else -1


@variant(write_node_value, ClassificationCriterion)
def _write_node_value(criterion: ClassificationCriterion, rows: Int32s, value: Floats) -> None:
    """Write each class's fraction of the weight of `rows` to `value`."""
    weight = 0.0
    for entry in range(len(rows)):
        row_weight = criterion.row_weights[rows[entry]]
        weight += row_weight
        for output in range(criterion.n_outputs):
            value[criterion.row_channels[output * len(criterion.row_weights) + rows[entry]]] += row_weight
    for channel in range(criterion.value_width):
        value[channel] /= weight
