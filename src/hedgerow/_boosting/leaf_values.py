"""The leaf step: prunes a grown tree, computes its leaf values, and adds them to the rows' raw predictions."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from hedgerow._boosting.grower import TreeGrower
from hedgerow._boosting.monotonic import VALUE_BOUNDS, enforce_monotonic_cst
from hedgerow._boosting.nodes import find_leaf_by_label, list_nodes_in_preorder, prune_tree
from hedgerow._boosting.parameters import BoosterParams
from hedgerow._boosting.quantization import choose_precise_scales
from hedgerow._boosting.residual_quantiles import (
    MAX_SEGMENT_COUNT,
    QuantileSelector,
    group_rows,
    select_residual_quantiles,
)
from hedgerow._jit.decorators import inline, subroutine
from hedgerow._jit.simd import VECTOR_WIDTH, add_pair, extract_lane, gather, load, splat, store, where
from hedgerow._jit.typing import Array, Floats, Int32s, Int64s, Records
from hedgerow._loss.losses import LossState, center_gradient, compute_leaf_value, get_leaf_quantile
from hedgerow._loss.penalties import soft_threshold
from hedgerow._parallel.thread_collective import REDUCE_BUFFER_SIZE, allreduce_sum
from hedgerow._utils.fixed_point import LOW_LIMB_SCALE, extract_low_limbs, round_to_integers
from hedgerow._utils.sorting import copy_items

# The offsets of a leaf's fixed-point sums, in three pairs. The negative gradient and the hessian have two limbs each.
# The low limbs stay 0 if the gradients are packed, because their range is then narrow enough for the high ones.
_GRADIENT_HIGH = 0
_HESSIAN_HIGH = 1
_GRADIENT_LOW = 2
_HESSIAN_LOW = 3
_WEIGHT = 4
_ROW_COUNT = 5
_SUMS_PER_LEAF = 6
_COPY_COUNT = 4  # of a label's pair of sums, so that consecutive rows of one leaf do not wait for each other
_SUMS_PER_LABEL = 2 * _COPY_COUNT


@dataclass(slots=True, kw_only=True)
class LeafUpdater:
    """One shard's state for the leaf step."""

    learning_rate: float
    ccp_alpha: float
    quantile_selector: QuantileSelector
    # By label.
    leaf_by_label: Int32s
    label_sums: Int64s
    label_values: Floats
    # By leaf index, which counts the leaves in preorder.
    leaf_sums: Int64s
    leaf_values: Floats
    value_width: int
    value_rows: Floats  # the result: `value_width` values for each leaf
    # By node index. The last two are empty unless their parameter is set.
    leaf_by_node: Int32s
    node_values: Floats
    node_weights: Floats
    net_gains: Floats  # for `ccp_alpha`
    value_bounds: Records  # for `monotonic_cst`

    @classmethod
    def allocate(cls, params: BoosterParams, grower: TreeGrower) -> Self:
        """Return an updater for the trees of `grower`."""
        max_nodes = len(grower.tree.nodes)
        max_labels = (max_nodes + 1) // 2
        sample = grower.sample
        needs_quantiles = params.loss.has_quantile_leaves or params.loss.has_adaptive_delta
        n_keys = len(sample.weights) if needs_quantiles else 0
        weight_scale = grower.splitter.quantized.weight_scale
        return cls(
            learning_rate=params.learning_rate,
            ccp_alpha=params.ccp_alpha,
            quantile_selector=QuantileSelector.allocate(
                grower.context, sample.weights, weight_scale, n_keys, max_labels
            ),
            leaf_by_label=np.empty(max_labels, np.int32),
            label_sums=np.empty(_SUMS_PER_LABEL * max_labels, np.int64),
            label_values=np.empty(max_labels),
            leaf_sums=np.empty(_SUMS_PER_LEAF * grower.max_leaves, np.int64),
            leaf_values=np.empty(grower.max_leaves),
            value_width=params.value_width,
            value_rows=np.empty(grower.max_leaves * params.value_width),
            leaf_by_node=np.empty(max_nodes, np.int32),
            node_values=np.empty(max_nodes),
            node_weights=np.empty(max_nodes),
            net_gains=np.empty(max_nodes if params.ccp_alpha else 0),
            value_bounds=np.empty(max_nodes if params.monotonic_cst.any() else 0, VALUE_BOUNDS),
        )


@subroutine
def update_leaves(updater: LeafUpdater, grower: TreeGrower, loss_state: LossState, first_output: int) -> None:
    """Finish `grower.tree`, and add its values to the raw predictions in `loss_state`, from `first_output` on.

    Each leaf gets its `n_rows`, and its items of `updater.value_rows` and `updater.node_weights`.
    """
    tree = grower.tree
    if updater.ccp_alpha:
        prune_tree(tree, updater.ccp_alpha * grower.root_weight, updater.net_gains)
    leaves = list_nodes_in_preorder(tree)
    # The passes below take the rows in order. Leaf by leaf, they would fetch each cache line several times.
    leaf_by_label = find_leaf_by_label(tree, leaves, updater.leaf_by_node, updater.leaf_by_label)
    first_row = grower.splitter.quantized.first_row
    labels = grower.row_sets.labels[first_row : first_row + loss_state.stride]
    for item in range(updater.value_width):
        output = first_output + item
        if updater.value_width > 1:  # the scales are still those of the projected derivatives
            gradients = loss_state.negative_gradient[output * loss_state.stride :]
            hessians = loss_state.hessian[output * loss_state.stride :]
            choose_precise_scales(grower.splitter.quantized, grower.context, gradients, hessians, grower.sample.weights)
        _update_output(updater, grower, loss_state, output, leaves, labels, leaf_by_label)
        for leaf_index in range(len(leaves)):
            updater.value_rows[leaf_index * updater.value_width + item] = updater.leaf_values[leaf_index]


@inline
def _update_output(
    updater: LeafUpdater,
    grower: TreeGrower,
    loss_state: LossState,
    output: int,
    leaves: Int32s,
    labels: Array,
    leaf_by_label: Int32s,
) -> None:
    """Write the values of `leaves` for `output` to `updater.leaf_values`, and add them to the raw predictions."""
    tree = grower.tree
    leaf_values = updater.leaf_values
    for leaf_index in range(len(leaves)):
        leaf_values[leaf_index] = 0.0
    if get_leaf_quantile(loss_state, output):
        _center_leaves(updater, loss_state, output, len(leaves), labels, leaf_by_label)
    _compute_leaf_sums(updater, grower, loss_state, output, leaves, labels, leaf_by_label)
    _compute_node_values(updater, grower, loss_state, leaves)
    if len(updater.value_bounds):
        features = grower.splitter.features
        enforce_monotonic_cst(tree, features, updater.node_values, updater.node_weights, updater.value_bounds)

    for leaf_index in range(len(leaves)):
        leaf_values[leaf_index] = updater.node_values[leaves[leaf_index]]
    label_values = updater.label_values
    for label in range(len(leaf_by_label)):
        label_values[label] = leaf_values[leaf_by_label[label]]
    raw_prediction = loss_state.raw_prediction[output * loss_state.stride :]
    for row in range(0, len(labels), VECTOR_WIDTH):
        store(raw_prediction, row, load(raw_prediction, row) + gather(label_values, labels, row))


@inline
def _center_leaves(
    updater: LeafUpdater, loss_state: LossState, output: int, n_leaves: int, labels: Array, leaf_by_label: Int32s
) -> None:
    """Write the residual quantile of each of `n_leaves` to `updater.leaf_values`, and the gradients at that value."""
    selector = updater.quantile_selector
    centers = updater.leaf_values
    quantile = get_leaf_quantile(loss_state, output)
    group_rows(selector, labels, leaf_by_label, n_leaves)
    for first_leaf in range(0, n_leaves, MAX_SEGMENT_COUNT):
        n_segments = min(MAX_SEGMENT_COUNT, n_leaves - first_leaf)
        select_residual_quantiles(selector, loss_state, output, first_leaf, n_segments, quantile, False)
        for index in range(n_segments):
            centers[first_leaf + index] = selector.segments[index].value
    for row in range(len(labels)):
        center_gradient(loss_state, output * loss_state.stride + row, centers[leaf_by_label[labels[row]]])


@inline
def _get_gradient_scale(grower: TreeGrower, loss_state: LossState) -> float:
    """Return the fixed-point scale of the weighted gradients in the leaf sums."""
    quantized = grower.splitter.quantized
    if loss_state.has_adaptive_delta:
        # The centered gradients are bounded by delta like the original ones, but may belong to heavier rows.
        return quantized.weight_scale / max(loss_state.delta, 1e-150)
    return quantized.precise_gradient_scale


@inline
def _compute_leaf_sums(
    updater: LeafUpdater,
    grower: TreeGrower,
    loss_state: LossState,
    output: int,
    leaves: Int32s,
    labels: Array,
    leaf_by_label: Int32s,
) -> None:
    """Write the sums of each of `leaves` over all the shards to `updater.leaf_sums`, for `output`."""
    leaf_sums = updater.leaf_sums
    label_sums = updater.label_sums[: _SUMS_PER_LABEL * len(leaf_by_label)]
    for index in range(_SUMS_PER_LEAF * len(leaves)):
        leaf_sums[index] = 0
    for offset in (_GRADIENT_HIGH, _GRADIENT_LOW, _WEIGHT):
        if offset == _GRADIENT_LOW and not grower.splitter.quantized.hessian_channel:
            continue
        if offset == _WEIGHT and not grower.sample.is_weighted:
            continue
        _sum_by_label(grower, loss_state, output, offset, labels, label_sums)
        for index in range(len(label_sums)):
            leaf_index = leaf_by_label[index // _SUMS_PER_LABEL]
            leaf_sums[_SUMS_PER_LEAF * leaf_index + offset + index % 2] += label_sums[index]
    for leaf_index in range(len(leaves) if grower.is_first_in_row_group else 0):
        leaf_sums[_SUMS_PER_LEAF * leaf_index + _ROW_COUNT] = grower.tree.nodes[leaves[leaf_index]].n_group_rows

    used_sums = leaf_sums[: _SUMS_PER_LEAF * len(leaves)]
    buffer = grower.context.reduce_buffer
    for start in range(0, len(used_sums), REDUCE_BUFFER_SIZE):
        chunk = used_sums[start : start + REDUCE_BUFFER_SIZE]
        copy_items(chunk, buffer)
        allreduce_sum(grower.context, len(chunk))
        copy_items(buffer[: len(chunk)], chunk)


@subroutine
def _sum_by_label(
    grower: TreeGrower, loss_state: LossState, output: int, offset: int, labels: Array, label_sums: Int64s
) -> None:
    """Write to `label_sums` this shard's pair of sums at `offset` for `output`, by the rows' `labels`."""
    quantized = grower.splitter.quantized
    weights = grower.sample.weights
    negative_gradients = loss_state.negative_gradient[output * loss_state.stride :]
    hessians = loss_state.hessian[output * loss_state.stride :]
    gradient_scale = _get_gradient_scale(grower, loss_state)
    hessian_scale = quantized.precise_hessian_scale
    weight_scale = quantized.weight_scale
    for index in range(len(label_sums)):
        label_sums[index] = 0
    for row in range(0, len(labels), VECTOR_WIDTH):
        weight = load(weights, row)
        first_terms = load(negative_gradients, row) * weight * gradient_scale
        second_terms = load(hessians, row) * weight * hessian_scale
        if offset == _GRADIENT_LOW:
            first_terms = extract_low_limbs(first_terms)
            second_terms = extract_low_limbs(second_terms)
        elif offset == _WEIGHT:  # a positive weight must not round to zero, and the row count is set elsewhere
            first_terms = where(weight > 0.0, max(weight * weight_scale, 1.0), 0.0)
            second_terms = splat(0.0)
        firsts = round_to_integers(first_terms)
        seconds = round_to_integers(second_terms)
        for lane in range(VECTOR_WIDTH):
            start = _SUMS_PER_LABEL * labels[row + lane] + 2 * (lane % _COPY_COUNT)
            add_pair(label_sums, start, extract_lane(firsts, lane), extract_lane(seconds, lane))


@inline
def _compute_node_values(updater: LeafUpdater, grower: TreeGrower, loss_state: LossState, leaves: Int32s) -> None:
    """Write the value, weight and row count of each of `leaves`, from its sums and its center."""
    quantized = grower.splitter.quantized
    is_weighted = grower.sample.is_weighted
    gradient_scale = _get_gradient_scale(grower, loss_state)
    for leaf_index in range(len(leaves)):
        node_index = leaves[leaf_index]
        sums = updater.leaf_sums[_SUMS_PER_LEAF * leaf_index :]
        n_rows = sums[_ROW_COUNT]
        grower.tree.nodes[node_index].n_rows = n_rows
        updater.node_weights[node_index] = sums[_WEIGHT] / quantized.weight_scale if is_weighted else float(n_rows)
        negative_gradient = (sums[_GRADIENT_HIGH] + sums[_GRADIENT_LOW] / LOW_LIMB_SCALE) / gradient_scale
        hessian = (sums[_HESSIAN_HIGH] + sums[_HESSIAN_LOW] / LOW_LIMB_SCALE) / quantized.precise_hessian_scale
        denominator = grower.splitter.l2_regularization + hessian
        negative_gradient = soft_threshold(negative_gradient, grower.splitter.l1_regularization)
        step = negative_gradient / denominator if denominator > 0 else 0.0
        value = compute_leaf_value(loss_state, updater.leaf_values[leaf_index], step, updater.learning_rate)
        updater.node_values[node_index] = updater.learning_rate * value
