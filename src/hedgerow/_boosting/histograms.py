"""Builds histograms, and stores those of the nodes that wait to be split.

Each shard adds its row group's rows to a local histogram of its feature group. It then sums the row groups' histograms
over the features that it owns, and stores that. The sibling's histogram is the parent's minus this one.

A stored histogram is cumulative, because a search needs the sums up to each cut, and those can be subtracted too. Each
channel has a zero, and then the sum modulo 2^64 of all the bins up to each one. So the sum of any range of bins is a
difference of two items.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from hedgerow._boosting.accumulation import RowAccumulator, accumulate_rows
from hedgerow._boosting.bin_mapper import BinMapper
from hedgerow._boosting.quantization import MAX_CHANNEL_COUNT
from hedgerow._boosting.thread_layout import ThreadLayout
from hedgerow._jit.decorators import inline, subroutine
from hedgerow._jit.intrinsics import wrapping_subtract
from hedgerow._jit.simd import VECTOR_WIDTH, extract_last_lane, insert_lane, load, prefix_sum, splat, store
from hedgerow._jit.typing import Int32s, Int64s, Record
from hedgerow._parallel.thread_collective import ThreadContext, wait_at_barrier

NO_SLOT = -1
BIN_PADDING = MAX_CHANNEL_COUNT * VECTOR_WIDTH
_MIN_SLOT_COUNT = 3
_MAX_POOL_BYTES = 2**28  # beyond this, some histograms are dropped and built from their rows again


@dataclass(slots=True, kw_only=True)
class HistogramPool:
    """One shard's histograms. All shards allocate and free the same slots."""

    n_channels: int
    first_feature: int  # this shard sums and searches the features from here to `stop_feature` - 1
    stop_feature: int
    first_bin: int  # of those features, in the BinMapper's layout
    n_bins: int
    channel_size: int  # of a stored histogram
    stored_histograms: Int64s  # one in each slot, and a last one as scratch
    free_slots: Int32s  # a stack
    n_free_slots: int = 0

    accumulator: RowAccumulator
    local_histograms: Int64s  # shared by the feature group: one for each row group
    row_group: int
    row_group_count: int
    first_local_bin: int  # the index of `first_bin` in those

    @classmethod
    def allocate_group(
        cls,
        bin_mapper: BinMapper,
        layout: ThreadLayout,
        accumulators: list[RowAccumulator],
        n_channels: int,
        n_slots: int,
    ) -> list[Self]:
        """Return a pool of `n_slots`, or as many as fit in memory, for each shard of `layout` and `accumulators`."""
        n_slots = max(
            _MIN_SLOT_COUNT, min(n_slots, _MAX_POOL_BYTES // (8 * n_channels * bin_mapper.histogram_size + 1))
        )
        local_size = n_channels * max(accumulator.bin_count for accumulator in accumulators) + BIN_PADDING
        local_histograms = np.zeros((layout.feature_group_count, layout.row_group_count * local_size), np.int64)
        pools = []
        for rank, accumulator in enumerate(accumulators):
            row_group, feature_group = divmod(rank, layout.feature_group_count)
            features = layout.get_searched_features(rank)
            first_bin = bin_mapper.get_histogram_offset(features.start)
            n_bins = bin_mapper.get_histogram_offset(features.stop) - first_bin
            channel_size = (n_bins // VECTOR_WIDTH + 2) * VECTOR_WIDTH
            pool = cls(
                n_channels=n_channels,
                first_feature=features.start,
                stop_feature=features.stop,
                first_bin=first_bin,
                n_bins=n_bins,
                channel_size=channel_size,
                stored_histograms=_allocate_aligned((n_slots + 1) * n_channels * channel_size),
                free_slots=np.zeros(n_slots, np.int32),
                accumulator=accumulator,
                local_histograms=local_histograms[feature_group],
                row_group=row_group,
                row_group_count=layout.row_group_count,
                first_local_bin=first_bin - bin_mapper.get_histogram_offset(layout.get_summed_features(rank).start),
            )
            pools.append(pool)
        return pools


def _allocate_aligned(size: int) -> Int64s:
    """Return `size` zeros, of which the second, a histogram's first sum, starts a cache line."""
    items = np.zeros(size + VECTOR_WIDTH, np.int64)
    start = -(items.ctypes.data // items.itemsize + 1) % VECTOR_WIDTH
    return items[start : start + size]


@inline
def free_all_slots(pool: HistogramPool) -> None:
    pool.n_free_slots = len(pool.free_slots)
    for index in range(pool.n_free_slots):
        pool.free_slots[index] = pool.n_free_slots - 1 - index


@inline
def free_slot(pool: HistogramPool, node: Record) -> None:
    """Return the slot of `node` to `pool`, if it has one."""
    if node.slot != NO_SLOT:
        pool.free_slots[pool.n_free_slots] = node.slot
        node.slot = NO_SLOT
        pool.n_free_slots += 1


@inline
def get_stored_histogram(pool: HistogramPool, slot: int) -> Int64s:
    size = pool.n_channels * pool.channel_size
    return pool.stored_histograms[slot * size : (slot + 1) * size]


@inline
def get_scratch_histogram(pool: HistogramPool) -> Int64s:
    return get_stored_histogram(pool, len(pool.free_slots))


@inline
def build_histogram(pool: HistogramPool, context: ThreadContext, rows: Int32s, values: Int64s, parent_slot: int) -> int:
    """Build the histogram of the quantized `values` of every row group's `rows` in a free slot, and return the slot.

    Unless `parent_slot` is NO_SLOT, the new histogram is subtracted from that one, which becomes the sibling's. A
    barrier must precede the next call.
    """
    local_size = len(pool.local_histograms) // pool.row_group_count
    accumulate_rows(
        pool.accumulator, rows, values, pool.n_channels, pool.local_histograms[pool.row_group * local_size :]
    )
    owned_bins = pool.local_histograms[pool.first_local_bin * pool.n_channels :]
    bins = owned_bins[pool.row_group * local_size :]
    if pool.row_group_count > 1:
        wait_at_barrier(context)
        for row_group in range(pool.row_group_count):
            other_bins = owned_bins[row_group * local_size :]
            for index in range(0 if row_group == pool.row_group else pool.n_bins * pool.n_channels):
                bins[index] += other_bins[index]

    pool.n_free_slots -= 1
    slot = pool.free_slots[pool.n_free_slots]
    histogram = get_stored_histogram(pool, slot)
    store_cumulative_sums(pool, bins, histogram)
    if parent_slot != NO_SLOT:
        parent = get_stored_histogram(pool, parent_slot)
        for index in range(1, len(parent) - VECTOR_WIDTH, VECTOR_WIDTH):
            store(parent, index, load(parent, index) - load(histogram, index))
    return slot


@subroutine
def store_cumulative_sums(pool: HistogramPool, bins: Int64s, histogram: Int64s) -> None:
    """Write to the stored `histogram` the `bins` of the features of `pool`, each of which has all its channels.

    `bins` must be followed by BIN_PADDING items.
    """
    n_channels = pool.n_channels
    for channel in range(n_channels):
        sums = histogram[channel * pool.channel_size + 1 :]
        totals = splat(0)
        for start in range(0, pool.n_bins, VECTOR_WIDTH):
            lanes = load(bins, start)
            if n_channels > 1:
                for lane in range(VECTOR_WIDTH):
                    lanes = insert_lane(lanes, lane, bins[(start + lane) * n_channels + channel])
            lanes = prefix_sum(lanes)
            store(sums, start, totals + lanes)
            totals += extract_last_lane(lanes)


@inline
def sum_bins(cumulative_sums: Int64s, start: int, stop: int) -> int:
    """Return the sum of the bins from `start` to `stop` - 1, given one channel's `cumulative_sums` from bin 0 on."""
    return wrapping_subtract(cumulative_sums[stop], cumulative_sums[start])
