"""The kernels that run boosting rounds. Every thread calls the same one, on its own shard.

A round draws its rows, and then has three steps:

    gradient   compute each row's negative gradient and hessian
    grow       quantize them, and grow a tree for each output or for all (`quantize_gradients`, `grow_tree`)
    leaf       compute each tree's leaf values, and update the raw predictions (`update_leaves`)

`run_fused_rounds` runs many whole rounds of a built-in loss. `run_external_steps` leaves the gradient step to an
`Objective`.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from hedgerow._boosting.external_rows import ExternalRows, load_derivatives, store_raw_predictions
from hedgerow._boosting.grower import TreeGrower, grow_tree
from hedgerow._boosting.leaf_values import LeafUpdater, update_leaves
from hedgerow._boosting.parameters import BoosterParams
from hedgerow._boosting.projection import GradientProjection, project_derivatives
from hedgerow._boosting.quantization import choose_precise_scales, compute_weighted_sums, quantize_gradients
from hedgerow._boosting.replay import SplitLog, record_tree, replay_tree
from hedgerow._boosting.residual_quantiles import group_rows, select_residual_quantiles
from hedgerow._boosting.row_sampling import draw_rows
from hedgerow._boosting.tree_output import write_tree
from hedgerow._jit.decorators import inline, kernel
from hedgerow._jit.types import CachedType
from hedgerow._jit.typing import Floats, Record, Records
from hedgerow._loss.losses import LossState, update_derivatives
from hedgerow._parallel.thread_collective import wait_at_barrier
from hedgerow._utils.rng import RandomGenerator, mix64
from hedgerow.tree._writer import TreeWriter

# The indices in a shard's `start_sums` and `end_sums`.
_IN_BAG = 0
_VALIDATION = 1
_OUT_OF_BAG = 2
_OUT_OF_BAG_LOSS = 3


@dataclass(slots=True, kw_only=True)
class Shard(CachedType):
    """All the state of one thread."""

    grower: TreeGrower
    leaf_updater: LeafUpdater
    loss_state: LossState
    projection: GradientProjection
    split_log: SplitLog
    trees_per_round: int
    thresholds: Floats  # of the BinMapper
    seed: int
    rng: RandomGenerator
    # Sums over all shards. Before a round: the weights of the in-bag, validation and out-of-bag rows, and the weighted
    # loss of the last. After it: the weighted losses of the same three.
    start_sums: Floats
    end_sums: Floats
    start_scales: Floats  # the fixed-point scales of those sums
    end_scales: Floats

    @classmethod
    def allocate(cls, params: BoosterParams, grower: TreeGrower, loss_state: LossState, thresholds: Floats) -> Self:
        return cls(
            grower=grower,
            leaf_updater=LeafUpdater.allocate(params, grower),
            loss_state=loss_state,
            projection=GradientProjection.allocate(loss_state, params.has_vector_leaves),
            split_log=SplitLog(),
            trees_per_round=params.trees_per_round,
            thresholds=thresholds,
            seed=params.seed,
            rng=RandomGenerator(0),
            start_sums=np.zeros(4),
            end_sums=np.zeros(3),
            start_scales=np.zeros(4),
            end_scales=np.zeros(3),
        )


@kernel
def run_fused_rounds(shard: Shard, first_round: int, trees: TreeWriter, round_losses: Records) -> None:
    """Run a round for each of `round_losses`, numbered from `first_round`. Write those and `trees`."""
    loss_state = shard.loss_state
    if len(round_losses):
        update_derivatives(loss_state)
    for index in range(len(round_losses)):
        has_new_sample = index == 0 or shard.grower.sample.is_subsampled
        _start_round(shard, first_round + index, has_new_sample)
        if loss_state.has_adaptive_delta:
            _update_delta(shard)
            update_derivatives(loss_state)
        if has_new_sample:
            _compute_start_sums(shard)
        _fit_trees(shard, trees, index * shard.trees_per_round)
        update_derivatives(loss_state)  # for this round's losses, and the next round's gradient step
        _record_losses(shard, round_losses[index])


@kernel
def run_external_steps(
    shard: Shard,
    rows: ExternalRows,
    first_round: int,
    trees: TreeWriter,
    round_losses: Records,
    first_step: int,
    stop_step: int,
) -> None:
    """Run the steps from `first_step` to `stop_step` - 1 of a batch, with the arguments of `run_fused_rounds`.

    Step i reads the derivatives in `rows` and records the losses of round i - 1. It then runs round i, and writes its
    raw predictions to `rows`. Between steps, the thread of rank 0 evaluates the objective, and the others wait here.
    """
    context = shard.grower.context
    for step in range(first_step, stop_step):
        wait_at_barrier(context)
        load_derivatives(rows, context.rank, shard.loss_state, step > 0)
        if step:
            _record_losses(shard, round_losses[step - 1])
        if step < len(round_losses):
            _start_round(shard, first_round + step, True)
            if step == 0 or shard.grower.sample.is_subsampled:
                _compute_start_sums(shard)
            # A field that the previous step assigned has lasted only for that call.
            shard.grower.root_weight = shard.start_sums[_IN_BAG]
            preceding_counts = trees.tree_offsets[step * shard.trees_per_round]
            shard.split_log.position = preceding_counts.splits + preceding_counts.leaves
            _fit_trees(shard, trees, step * shard.trees_per_round)
            store_raw_predictions(rows, context.rank, shard.loss_state)
            wait_at_barrier(context)


@inline
def _start_round(shard: Shard, round_index: int, has_new_sample: bool) -> None:
    """Seed `shard.rng` for the round `round_index`, and draw its rows if it `has_new_sample`."""
    shard.rng.state = mix64((shard.seed << 32) | round_index)
    if has_new_sample:
        draw_rows(shard.grower.sample, shard.rng)


@inline
def _update_delta(shard: Shard) -> None:
    """Set the loss's adaptive delta to its quantile of |residual| over the in-bag rows."""
    loss_state = shard.loss_state
    updater = shard.leaf_updater
    selector = updater.quantile_selector
    segment = selector.segments[0]
    group_rows(selector, shard.grower.row_sets.labels, updater.leaf_by_label, 1)
    select_residual_quantiles(selector, loss_state, 0, 0, 1, loss_state.quantiles[0], True)
    if segment.value == 0:  # nearly all rows are fitted exactly, and a delta of 0 would zero the others' gradients
        select_residual_quantiles(selector, loss_state, 0, 0, 1, 1.0, True)
    loss_state.delta = segment.value


@inline
def _compute_start_sums(shard: Shard) -> None:
    """Write `shard.start_sums` and the grower's root weight for the current sample."""
    grower = shard.grower
    sample = grower.sample
    loss = shard.loss_state.loss
    empty = loss[:0]
    values = (empty, empty, empty, loss)
    weights = (sample.weights, sample.validation_weights, sample.out_of_bag_weights, sample.out_of_bag_weights)
    row_bits = grower.splitter.quantized.row_bits
    compute_weighted_sums(grower.context, row_bits, values, weights, shard.start_scales, shard.start_sums)
    grower.root_weight = shard.start_sums[_IN_BAG]


@inline
def _fit_trees(shard: Shard, trees: TreeWriter, first_tree: int) -> None:
    """Run the grow and leaf steps for each tree of a round, and write the results to `trees` from `first_tree` on."""
    grower = shard.grower
    loss_state = shard.loss_state
    quantized = grower.splitter.quantized
    log = shard.split_log
    for output in range(shard.trees_per_round):
        negative_gradients = loss_state.negative_gradient[output * loss_state.stride :]
        hessians = loss_state.hessian[output * loss_state.stride :]
        if log.is_replayed:
            choose_precise_scales(quantized, grower.context, negative_gradients, hessians, grower.sample.weights)
            replay_tree(log, grower)
        else:
            if len(shard.projection.direction):
                project_derivatives(shard.projection, loss_state, shard.rng)
                negative_gradients = shard.projection.negative_gradient
                hessians = shard.projection.hessian
            quantize_gradients(quantized, grower.context, negative_gradients, hessians, grower.sample, output)
            grow_tree(grower, mix64(mix64(shard.rng.state) ^ output))
        update_leaves(shard.leaf_updater, grower, loss_state, output)
        if grower.context.rank == 0:
            write_tree(trees, first_tree + output, grower, shard.leaf_updater, shard.thresholds)
            if len(log.nodes) and not log.is_replayed:
                record_tree(log, grower.tree)


@inline
def _record_losses(shard: Shard, record: Record) -> None:
    """Write the mean losses after the current round to `record`, a ROUND_LOSSES."""
    grower = shard.grower
    sample = grower.sample
    loss = shard.loss_state.loss
    empty = loss[:0]
    values = (loss, loss, loss, empty)
    weights = (sample.weights, sample.validation_weights, sample.out_of_bag_weights, empty)
    row_bits = grower.splitter.quantized.row_bits
    compute_weighted_sums(grower.context, row_bits, values, weights, shard.end_scales, shard.end_sums)
    if grower.context.rank == 0:
        start_sums = shard.start_sums
        end_sums = shard.end_sums
        record.training = end_sums[_IN_BAG] / start_sums[_IN_BAG]
        record.validation = end_sums[_VALIDATION] / start_sums[_VALIDATION]
        record.out_of_bag_before = start_sums[_OUT_OF_BAG_LOSS] / start_sums[_OUT_OF_BAG]
        record.out_of_bag = end_sums[_OUT_OF_BAG] / start_sums[_OUT_OF_BAG]
        record.rate = shard.leaf_updater.learning_rate
