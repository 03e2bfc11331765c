"""Assembles the shards of one process, and runs a kernel on all of them at once."""

import contextlib
import time
from collections.abc import Callable
from itertools import accumulate, batched, pairwise
from typing import Concatenate

import numpy as np

from hedgerow._boosting.accumulation import RowAccumulator
from hedgerow._boosting.bin_mapper import BinMapper
from hedgerow._boosting.binned_data import bin_row_groups
from hedgerow._boosting.data import BoostingData
from hedgerow._boosting.data_parallel import DataParallelReducer
from hedgerow._boosting.grower import HistogramReducer, TreeGrower, count_histogram_slots
from hedgerow._boosting.histograms import HistogramPool
from hedgerow._boosting.parameters import BoosterParams
from hedgerow._boosting.quantization import QuantizedGradients, estimate_dynamic_range, is_hessian_row_count
from hedgerow._boosting.row_sampling import RowSample
from hedgerow._boosting.row_sets import ROWS_PER_WORD
from hedgerow._boosting.sharding import gather_from_shards, partition_into_shards
from hedgerow._boosting.splitting import HistogramSplitter
from hedgerow._boosting.thread_layout import ThreadLayout
from hedgerow._boosting.training_loop import Shard
from hedgerow._jit.typing import Floats
from hedgerow._loss.losses import LossState, count_target_arrays
from hedgerow._parallel.thread_collective import AllreduceCallback, ThreadContext
from hedgerow._parallel.thread_pool import ThreadPool
from hedgerow._table.dataset import Dataset
from hedgerow._table.folds import sample_rows

# A target value is a heavy tie if it has more than one in this many parts of the weight, and this many sampled rows.
_HEAVY_TIE_WEIGHT_DIVISOR = 5
_MIN_HEAVY_TIE_ROW_COUNT = 10


class ShardGroup:
    """The shards of one process, and a thread for each."""

    def __init__(self, data: BoostingData, bin_mapper: BinMapper, params: BoosterParams, layout: ThreadLayout) -> None:
        """Divide the rows of `data` among the threads of `layout`, and bin them. Every process must call it."""
        self.data = data
        self.layout = layout
        self.pool = ThreadPool.from_size(layout.thread_count)
        self.partition = partition_into_shards(data, layout.thread_count)
        self.idle_seconds = 0.0  # of wall time in `run_kernel`, beyond the CPU time of the least busy thread
        self._callback: AllreduceCallback | None = None
        ignores_exact_fits = params.loss.is_nonsmooth and _has_heavy_ties(data.training)
        target_count = count_target_arrays(params.loss, params.n_outputs)
        targets = [dataset.targets.T for dataset in data.datasets]

        def allocate_shard(grower: TreeGrower) -> Shard:
            shard_rows = self.partition[grower.context.rank]
            loss_state = LossState.allocate(
                params.loss,
                params.quantiles,
                y_true=shard_rows.take(targets, target_count),
                raw_prediction=shard_rows.take(data.initial_raw_predictions, params.n_outputs),
                # The row losses are needed only between trees, and the quantized gradients only within one.
                loss_buffer=grower.splitter.quantized.get_scratch_buffer(shard_rows.stride),
                ignores_exact_fits=ignores_exact_fits,
            )
            return Shard.allocate(params, grower, loss_state, bin_mapper.thresholds)

        with self.pool.keep_alive():
            self.shards = self.pool.map(allocate_shard, self._allocate_growers(bin_mapper, params))

    def _allocate_growers(self, bin_mapper: BinMapper, params: BoosterParams) -> list[TreeGrower]:
        """Return a grower for each shard."""
        training = self.data.training
        communicator = training.communicator
        layout = self.layout
        row_groups = [list(shards) for shards in batched(self.partition, layout.feature_group_count, strict=True)]
        binned_groups = bin_row_groups(self.data, bin_mapper, row_groups, self.pool)
        ranks = range(layout.thread_count)
        group_by_rank = [rank // layout.feature_group_count for rank in ranks]

        def build_accumulator(rank: int) -> RowAccumulator:
            binned = binned_groups[group_by_rank[rank]]
            return RowAccumulator.build(binned, bin_mapper, layout.get_summed_features(rank), layout.row_group_count)

        accumulators = self.pool.map(build_accumulator, ranks)

        # Each shard's range of the rows of its row group.
        row_ranges = [
            span for shards in row_groups for span in pairwise(accumulate((rows.stride for rows in shards), initial=0))
        ]
        masks = [np.zeros(binned.n_rows // ROWS_PER_WORD, "<i8") for binned in binned_groups]
        in_bag_bits = [
            masks[group].view(np.uint8)[start // 8 : stop // 8]
            for group, (start, stop) in zip(group_by_rank, row_ranges, strict=True)
        ]
        samples = RowSample.allocate_group(self.data, self.partition, params, in_bag_bits, self.pool)
        row_count = communicator.sum(sum(shard_rows.n_rows for shard_rows in self.partition))
        hessian_is_count = is_hessian_row_count(params, samples[0])
        bit_layout = QuantizedGradients.choose_layout(
            row_count,
            len(bin_mapper.features),
            estimate_dynamic_range(training, params.loss, samples[0].is_weighted),
            float(communicator.max(training.weights.max())),
            has_counts=params.min_samples_leaf > 1 and not hessian_is_count,
            has_weight_channel=params.min_weight_fraction_leaf > 0,
        )
        n_channels = bit_layout.n_channels
        values = [np.zeros(n_channels * binned.n_rows, np.int64) for binned in binned_groups]
        splitters = [
            HistogramSplitter.allocate(
                bit_layout.allocate(values[group], start, params.n_outputs),
                bin_mapper.features,
                params,
                hessian_is_count,
            )
            for group, (start, _) in zip(group_by_rank, row_ranges, strict=True)
        ]

        max_leaves = params.count_max_leaves(samples[0].n_training_rows)
        reducers = self._allocate_reducers(bin_mapper, n_channels, max_leaves, bool(params.max_leaf_nodes))
        n_slots = count_histogram_slots(params, max_leaves, reducers[0])
        return TreeGrower.allocate_group(
            params,
            max_leaves,
            contexts=ThreadContext.make_group(layout.thread_count, self.pool.cancel_flag, self._callback),
            binned_shards=[binned_groups[group].share() for group in group_by_rank],
            in_bag_masks=[masks[group] for group in group_by_rank],
            has_out_of_bag_rows=samples[0].is_subsampled or samples[0].n_training_rows < row_count,
            samples=samples,
            splitters=splitters,
            histogram_pools=HistogramPool.allocate_group(bin_mapper, layout, accumulators, n_channels, n_slots),
            reducers=reducers,
        )

    def _allocate_reducers(
        self, bin_mapper: BinMapper, n_channels: int, max_leaves: int, is_best_first: bool
    ) -> list[HistogramReducer]:
        """Return a reducer for each shard, and set `_callback` if there are other processes."""
        communicator = self.data.training.communicator
        if communicator.is_local:
            return [HistogramReducer()] * self.layout.thread_count
        reducers = DataParallelReducer.allocate_group(
            bin_mapper,
            self.layout.thread_count,
            n_channels,
            n_processes=communicator.size,
            max_leaves=max_leaves,
            is_best_first=is_best_first,
        )
        self._callback = AllreduceCallback(communicator, reducers[0].message_capacity, self.pool.cancel_flag)
        return [*reducers]

    def run_kernel[**P](self, kernel: Callable[Concatenate[Shard, P], None], *args: P.args, **kwargs: P.kwargs) -> None:
        """Call `kernel` with each shard and the other arguments, each on its own thread."""

        def run_shard(shard: Shard) -> float:
            start_cpu_time = time.thread_time()
            with contextlib.suppress(InterruptedError):  # whatever set the cancel flag raises the cause
                kernel(shard, *args, **kwargs)
            return time.thread_time() - start_cpu_time

        start_time = time.perf_counter()
        min_cpu_seconds = min(self.pool.map(run_shard, self.shards))
        self.idle_seconds += time.perf_counter() - start_time - min_cpu_seconds
        if self._callback and self._callback.errors:
            raise self._callback.errors.pop()

    def gather_raw_predictions(self) -> list[Floats]:
        """Return a copy of the current raw predictions, with an array of shape (n_rows, n_outputs) for each dataset."""
        return gather_from_shards(self.partition, [shard.loss_state.raw_prediction for shard in self.shards])


def _has_heavy_ties(dataset: Dataset) -> bool:
    """Return whether many targets of `dataset` are equal.

    A nonsmooth loss gives such rows, once they are fitted exactly, the same gradient as the rows above them, so no
    split could separate the two.
    """
    communicator = dataset.communicator
    sampled_rows = sample_rows(dataset.weights, communicator)
    y = communicator.gather(dataset.y[sampled_rows], sampled_rows)
    weights = communicator.gather(dataset.weights[sampled_rows], sampled_rows)
    _, value_indices = np.unique(y, return_inverse=True)
    is_heavy = np.bincount(value_indices, weights) > weights.sum() / _HEAVY_TIE_WEIGHT_DIVISOR
    return bool((is_heavy & (np.bincount(value_indices) >= _MIN_HEAVY_TIE_ROW_COUNT)).any())
